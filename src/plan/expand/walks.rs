//! Taking the work around recurrences and running sums into one walk along their axis.
//!
//! A recurrence stores each state that anything reads, and a later kernel loads it again. But work at
//! the same index can be part of the step, and a reduction along the axis can be one more state. So
//! `(x.cumsum(1).exp() * w).sum(1)` becomes one recurrence with two states, which stores only the last
//! value of the second. That pays if there are enough lines to keep the device busy.

use rustc_hash::FxHashMap;

use super::builder::Builder;
use super::step::StepBuilder;
use crate::element::DType;
use crate::graph::Operation;
use crate::graph::ops::{Map, Recurrence, Reduce};
use crate::ir::Fold;
use crate::layout::{AxisSet, Dims};
use crate::plan::items::{Id, Items};
use crate::shared_sort::SharedSort;

/// The most operations that a reduction or a running sum adds to a step, and the most arguments.
const TOTAL_SIZE: [usize; 2] = [12, 3];

/// What tells one walk from another.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Route {
    shape: Dims,
    axis: usize,
    is_reversed: bool,
    /// The most walks that must end, one after another, before this one can start.
    level: usize,
}

/// What an item is to the walk that computes it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// A recurrence, one of its results, or a running sum.
    Source,
    /// Elementwise work.
    Follower,
    /// A reduction along the axis, or a view of the last step. Nothing in the same walk can read it.
    End,
}

/// The walks of a graph.
pub(super) struct Walks {
    /// The items that a root or a check needs.
    live: Vec<Id>,
    routes: Vec<Route>,
    /// For each item that a walk computes, that walk's number.
    members: Vec<Option<(usize, Role)>>,
    /// For each item, the most walks that must end before it can be read outside its own.
    levels: Vec<usize>,
    /// Whether each item is a root, or is read outside its walk.
    is_wanted: Vec<bool>,
}

impl Walks {
    pub fn find(items: &Items, roots: impl Iterator<Item = Id> + Clone) -> Self {
        let (readers, count) = (items.readers_from(roots.clone()), items.list.len());
        let live = Vec::from_iter((0..count).filter(|&id| readers[id] > 0));
        let mut walks = Self {
            live: Vec::new(),
            routes: Vec::new(),
            members: vec![None; count],
            levels: vec![0; count],
            is_wanted: vec![false; count],
        };
        // The number of each route's newest walk, and how many operations and arguments each walk has.
        let (mut numbers, mut sizes) = (FxHashMap::default(), Vec::<[usize; 2]>::new());
        for &id in &live {
            let levels = items[id].args.iter().map(|&arg| walks.levels[arg]);
            walks.levels[id] = levels.max().unwrap_or(0);
            let Some((mut route, role, size)) = walks.place(items, id) else { continue };
            let limits = [Recurrence::MAX_WORK, Recurrence::MAX_ARGUMENTS];
            let is_full = |route: &Route| {
                let used = numbers.get(route).map(|&number: &usize| sizes[number]);
                used.is_some_and(|used| {
                    (0..2).any(|at| size[at] > 0 && used[at] + size[at] > limits[at])
                })
            };
            if role != Role::Source && is_full(&route) {
                continue;
            }
            while is_full(&route) {
                route.level += 1;
            }
            walks.levels[id] = route.level + 1;
            let number = *numbers.entry(route).or_insert_with_key(|route| {
                walks.routes.push(route.clone());
                sizes.push([0; 2]);
                sizes.len() - 1
            });
            sizes[number] = [0, 1].map(|at| sizes[number][at] + size[at]);
            walks.members[id] = Some((number, role));
        }
        walks.prune(items, &live, roots);
        Self { live, ..walks }
    }

    /// The walk that an item can be part of, and how many operations and arguments it would add to that.
    fn place(&self, items: &Items, id: Id) -> Option<(Route, Role, [usize; 2])> {
        let (item, operation) = (&items[id], items[id].operation()?);
        let of_argument = |arg: Id| match self.members[arg] {
            Some((number, Role::Source | Role::Follower)) => Some(&self.routes[number]),
            _ => None,
        };
        // The first walk along a route for which the arguments are ready. Of those, the first `starts` are
        // needed before the walk, and the others only at each step.
        let earliest = |axis: usize, is_reversed: bool, starts: usize| {
            let level = |(at, &arg): (usize, &Id)| match of_argument(arg) {
                Some(own)
                    if at >= starts
                        && (&own.shape, own.axis, own.is_reversed)
                            == (&item.shape, axis, is_reversed) =>
                {
                    own.level
                }
                _ => self.levels[arg],
            };
            let level = item.args.iter().enumerate().map(level).max().unwrap_or(0);
            Route { shape: item.shape.clone(), axis, is_reversed, level }
        };
        let has_total = |dtype: DType| dtype != DType::C64;
        match operation {
            Operation::Recurrence(own) => {
                let route = earliest(own.axis, own.is_reversed, own.next.len());
                Some((route, Role::Source, [own.work.len(), item.args.len() + own.next.len()]))
            }
            Operation::Cumsum(own) if item.shape[own.axis] > 1 && has_total(item.dtype) => {
                Some((earliest(own.axis, false, 0), Role::Source, TOTAL_SIZE))
            }
            Operation::LaterResult(_) => {
                Some((of_argument(item.args[0])?.clone(), Role::Source, [0; 2]))
            }
            Operation::Map(map) if !matches!(map, Map::Position { .. }) => {
                let mut routes = item.args.iter().filter_map(|&arg| of_argument(arg));
                let route = routes.find(|own| **own == earliest(own.axis, own.is_reversed, 0))?;
                Some((route.clone(), Role::Follower, [1, item.args.len()]))
            }
            &Operation::Reduce(Reduce { fold: Fold::Sum | Fold::Min | Fold::Max, axes }) => {
                let route = of_argument(item.args[0])?;
                let is_along = axes.has(route.axis) && has_total(item.dtype);
                is_along.then(|| (route.clone(), Role::End, TOTAL_SIZE))
            }
            Operation::View(map) => {
                let route = of_argument(item.args[0])?;
                let last = if route.is_reversed { 0 } else { route.shape[route.axis] as isize - 1 };
                (map.reach(route.axis) == (last..last + 1))
                    .then(|| (route.clone(), Role::End, [0, 1]))
            }
            _ => None,
        }
    }

    /// Leaves elementwise work to the kernels that read it, unless it leads to a root or to more of its
    /// own walk. Then finds which members are wanted outside.
    fn prune(&mut self, items: &Items, live: &[Id], roots: impl Iterator<Item = Id>) {
        roots.for_each(|root| self.is_wanted[root] = true);
        let mut is_kept = self.is_wanted.clone();
        for &id in live.iter().rev() {
            self.members[id].take_if(|member| member.1 == Role::Follower && !is_kept[id]);
            for &arg in &items[id].args {
                let is_inside = self.walk_of(id).is_some() && self.walk_of(id) == self.walk_of(arg);
                *if is_inside { &mut is_kept[arg] } else { &mut self.is_wanted[arg] } = true;
            }
        }
    }

    fn walk_of(&self, id: Id) -> Option<usize> {
        self.members[id].map(|member| member.0)
    }

    /// The members of each walk. The list is empty for one that is only a recurrence or a running sum.
    fn lists(&self, items: &Items) -> Vec<Vec<Id>> {
        let mut lists = vec![Vec::new(); self.routes.len()];
        for id in 0..self.members.len() {
            self.walk_of(id).into_iter().for_each(|number| lists[number].push(id));
        }
        let is_work =
            |id: &&Id| !matches!(items[**id].operation(), Some(Operation::LaterResult(_)));
        lists
            .iter_mut()
            .filter(|list| list.iter().filter(is_work).count() == 1)
            .for_each(Vec::clear);
        lists
    }

    /// Whether any walk does more than one of the graph's operations.
    pub fn any(&self, items: &Items) -> bool {
        self.lists(items).iter().any(|list| !list.is_empty())
    }

    /// The live items with a recurrence for each walk, and the new number of each that is still there.
    pub fn joined(&self, old: &Builder) -> (Builder, Vec<Id>) {
        let (items, mut lists) = (&old.items, self.lists(&old.items));
        let (mut new, mut ids) = (old.emptied(), vec![Id::MAX; self.members.len()]);
        // A walk comes after all that it reads, and before all other items that have to wait for it.
        let mut order = self.live.clone();
        order.order_by_key(|&id| (self.levels[id], self.members[id].is_none()));
        let is_joined = Vec::from_iter(lists.iter().map(|list| !list.is_empty()));
        for id in order {
            let Some(number) = self.walk_of(id).filter(|&number| is_joined[number]) else {
                ids[id] = new.carry_over(old, id, items[id].args.iter().map(|&x| ids[x]).collect());
                continue;
            };
            let list = std::mem::take(&mut lists[number]);
            if !list.is_empty() {
                self.join(items, &list, &self.routes[number], &mut new, &mut ids);
            }
        }
        (new, ids)
    }

    /// Adds the recurrence of one walk, and notes the new numbers of the members that are wanted.
    fn join(
        &self,
        items: &Items,
        members: &[Id],
        route: &Route,
        new: &mut Builder,
        ids: &mut [Id],
    ) {
        let mut step = StepBuilder::new(new, &route.shape, route.axis, route.is_reversed);
        // A recurrence has the values of all its states, and any other member has one.
        let (mut values, mut results) = (FxHashMap::<Id, Vec<_>>::default(), Vec::new());
        for &id in members {
            let (item, is_end) = (&items[id], matches!(self.members[id], Some((_, Role::End))));
            let mut argument = |step: &mut StepBuilder, arg: Id| {
                values.entry(arg).or_insert_with(|| vec![step.input(ids[arg])])[0]
            };
            let own = match item.operation().expect("a member has an operation") {
                Operation::Recurrence(own) => {
                    let (starts, inputs) = item.args.split_at(own.next.len());
                    let inputs = Vec::from_iter(inputs.iter().map(|&x| argument(&mut step, x)));
                    step.recurrence(own, starts.iter().map(|&start| ids[start]), &inputs)
                }
                Operation::LaterResult(own) => vec![values[&item.args[0]][own.number - 1]],
                operation => {
                    let args = Vec::from_iter(item.args.iter().map(|&x| argument(&mut step, x)));
                    vec![match operation {
                        Operation::Map(map) => step.work(*map, &args),
                        Operation::Cumsum(_) => step.running(Fold::Sum, args[0], item.dtype),
                        Operation::Reduce(own) => step.running(own.fold, args[0], item.dtype),
                        _ => args[0],
                    }]
                }
            };
            if self.is_wanted[id] {
                results.push((id, step.result(own[0], item.dtype, is_end)));
            }
            values.insert(id, own);
        }
        let states = step.finish();
        for (id, state) in results {
            ids[id] = match items[id].operation() {
                Some(Operation::View(map)) => {
                    let mut map = (**map).clone();
                    map.origin[route.axis] = 0;
                    new.view(states[state], &map)
                }
                Some(&Operation::Reduce(Reduce { fold, axes })) => {
                    let axes: AxisSet = axes.iter().filter(|&axis| axis != route.axis).collect();
                    new.operation(
                        &Operation::Reduce(Reduce { fold, axes }),
                        [states[state]][..].into(),
                    )
                }
                _ => states[state],
            };
        }
    }
}

#[cfg(test)]
mod tests;
