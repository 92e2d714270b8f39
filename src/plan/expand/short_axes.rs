//! Finding the short axes that a thread could hold whole.
//!
//! One axis of the mathematics runs through many items. In `d = x - y; d * d.square().sum(Keep(1))`
//! with `x` of `[n, 3]`, the last axes of `d`, its square and the product are all the same one. They
//! make a *class*, which is split into [components](super::components) everywhere or nowhere, so that
//! nothing is computed in both ways.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::graph::Operation;
use crate::graph::ops::Concat;
use crate::layout::AxisSet;
use crate::plan::cost;
use crate::plan::items::{Id, Item, Items, MAX_COMPONENTS, is_interior};
use crate::shared_sort::SharedSort;

/// The longest axis that is split. A warp's threads can all be busy along any longer one.
const MAX_LEN: usize = 32;
/// A part of a concatenation that is shorter than this is taken for a vector, and not for a grid.
const LEAST_INTERIOR: usize = 8;
/// A component has at least an element for each thread of a warp.
const LEAST_ELEMENTS: usize = 32;
/// Splitting makes at most this many items for each one that there was, beyond the first
/// `FREE_ITEMS`. That keeps the time to plan in proportion to the graph.
const GROWTH: usize = 8;
const FREE_ITEMS: usize = 4096;
/// The most sets of classes that are offered, each of which takes a plan to judge.
const MAX_SETS: usize = 3;

/// For each item, the axes along which it is split. If it [cannot be](can_split), its readers take views
/// of it along those.
pub(in crate::plan) type SplitAxes = Vec<AxisSet>;

/// What is known about a class. Only the entry of its representative is kept up to date.
#[derive(Clone, Copy, Default)]
struct Class {
    /// Whether its components could share work or loads, or differ in how they are computed.
    is_promising: bool,
    /// Whether it has an axis that must stay whole.
    is_barred: bool,
    /// The length of its longest axis.
    len: usize,
    /// The elements in one component of its largest item.
    elements: usize,
}

/// The classes, as a forest of all the axes of all the items.
struct Classes<'a> {
    items: &'a Items,
    /// The number of each item's first axis.
    first: Vec<usize>,
    parents: Vec<usize>,
    classes: Vec<Class>,
}

/// Whether an item can be computed one component at a time. Any other stays whole, and its readers
/// take views of it.
pub(super) fn can_split(item: &Item) -> bool {
    matches!(
        item.operation(),
        Some(
            Operation::Map(_)
                | Operation::View(_)
                | Operation::Extend(_)
                | Operation::Concat(_)
                | Operation::Reduce(_)
                | Operation::Gather(_)
        )
    )
}

/// A few ways to split the `live` items, which can be combined. Each has the axes of one class, or, if
/// there are many, of all the classes of one length.
pub(super) fn offers(items: &Items, live: &[bool]) -> Vec<SplitAxes> {
    let mut classes = Classes::new(items);
    let ids = || (0..items.list.len()).filter(|&id| live[id]);
    ids().filter(|&id| can_split(&items[id])).for_each(|id| classes.link(id));

    // Each axis that could be split, under its class's length and representative.
    let (mut axes, mut promising) = (Vec::new(), FxHashSet::default());
    for id in ids() {
        for axis in 0..items[id].shape.len() {
            let Some(root) = classes.root(id, axis) else { continue };
            let Class { is_promising, is_barred, len, elements } = classes.classes[root];
            if !is_barred && elements >= LEAST_ELEMENTS.max(len) {
                axes.push(((len, root), id, axis));
                if is_promising {
                    promising.insert((len, root));
                }
            }
        }
    }
    let are_many = promising.len() > MAX_SETS;
    let lens = FxHashSet::from_iter(promising.iter().map(|class| class.0));
    axes.retain(|(class, ..)| promising.contains(class) || (are_many && lens.contains(&class.0)));
    let mut sets = FxHashMap::<_, (usize, SplitAxes)>::default();
    for ((len, root), id, axis) in axes {
        let (weight, set) = sets
            .entry((len, if are_many { 0 } else { root }))
            .or_insert_with(|| (0, vec![AxisSet::NONE; items.list.len()]));
        *weight = weight.saturating_add(items[id].bytes());
        set[id] = set[id].or([axis].into_iter().collect());
    }
    let mut sets = Vec::from_iter(sets.into_iter().filter(|(_, set)| fits(items, &set.1)));
    sets.order_by_key(|&(key, (weight, _))| (Reverse(weight), key));
    sets.into_iter().take(MAX_SETS).map(|(_, (_, set))| set).collect()
}

/// Whether the components of these axes are within the limits.
pub(super) fn fits(items: &Items, split: &[AxisSet]) -> bool {
    let all = || items.list.iter().zip(split).filter(|(item, _)| can_split(item));
    let counts = || all().map(|(item, axes)| axes.count(&item.shape));
    counts().all(|count| count <= MAX_COMPONENTS)
        && counts().sum::<usize>() <= FREE_ITEMS + GROWTH * split.len()
}

impl<'a> Classes<'a> {
    /// Each axis starts in a class of its own.
    fn new(items: &'a Items) -> Self {
        let (mut first, mut classes) = (Vec::new(), Vec::new());
        for item in &items.list {
            first.push(classes.len());
            let class =
                |&len: &usize| Class { len, elements: item.len() / len.max(1), ..Class::default() };
            classes.extend(item.shape.iter().map(class));
        }
        Self { items, first, parents: (0..classes.len()).collect(), classes }
    }

    /// The representative of an axis's class, if the axis is short.
    fn root(&mut self, id: Id, axis: usize) -> Option<usize> {
        if !(2..=MAX_LEN).contains(&self.items[id].shape[axis]) {
            return None;
        }
        let mut at = self.first[id] + axis;
        while self.parents[at] != at {
            self.parents[at] = self.parents[self.parents[at]];
            at = self.parents[at];
        }
        Some(at)
    }

    fn join(&mut self, (id, axis): (Id, usize), (arg, its_axis): (Id, usize)) {
        if let (Some(one), Some(other)) = (self.root(id, axis), self.root(arg, its_axis)) {
            let (a, b) = (self.classes[one], self.classes[other]);
            self.parents[one] = other;
            self.classes[other] = Class {
                is_promising: a.is_promising || b.is_promising,
                is_barred: a.is_barred || b.is_barred,
                len: a.len.max(b.len),
                elements: a.elements.max(b.elements),
            };
        }
    }

    fn promise(&mut self, id: Id, axis: usize) {
        self.root(id, axis).inspect(|&root| self.classes[root].is_promising = true);
    }

    fn bar(&mut self, id: Id, axis: usize) {
        self.root(id, axis).inspect(|&root| self.classes[root].is_barred = true);
    }

    /// Whether a thread would gain by having `arg` at hand for all the components of item `id`. It
    /// would if `arg` takes work, or if it has a different element for nearly every thread.
    fn is_worth_sharing(&self, arg: Id, id: Id) -> bool {
        let core = &self.items[self.items.under_view(arg)];
        let distinct = core.len() / core.repeats().count(&core.shape).max(1);
        distinct > 1 && (core.is_computed() || distinct >= self.items[id].len() / MAX_COMPONENTS)
    }

    /// Joins an item's axes to those of its arguments, and notes what speaks for or against them.
    fn link(&mut self, id: Id) {
        let (items, item) = (self.items, &self.items[id]);
        let (rank, source) = (item.shape.len(), item.args[0]);
        match item.operation() {
            Some(Operation::View(map)) => {
                for (axis, step) in map.steps.iter().enumerate() {
                    if step.by != 0 {
                        self.join((id, axis), (source, step.axis));
                    } else if self.is_worth_sharing(source, id) {
                        self.promise(id, axis);
                    }
                }
                for (axis, &len) in items[source].shape.iter().enumerate() {
                    let count: usize = map.moving(axis).map(|own| map.shape[own]).product();
                    if count < len && can_split(&items[source]) {
                        self.promise(source, axis);
                    } else if count > map.reach(axis).len() {
                        // The taps of windows are left to the reduction that reads them.
                        map.moving(axis).for_each(|own| self.bar(id, own));
                    }
                }
            }
            Some(Operation::Gather(_)) => {
                let (picking, picked) = (items[item.args[1]].shape.len(), item.args.len() - 1);
                for axis in 0..picking {
                    item.args[1..].iter().for_each(|&arg| self.join((id, axis), (arg, axis)));
                }
                for axis in picking..rank {
                    self.join((id, axis), (source, axis - picking + picked));
                    self.promise(id, axis);
                }
            }
            operation => {
                for &arg in &item.args {
                    let (added, repeats) = (rank - items[arg].shape.len(), items[arg].repeats());
                    for axis in 0..rank {
                        let own = axis.checked_sub(added);
                        let own = own.filter(|&own| items[arg].shape[own] > 1);
                        own.inspect(|&own| self.join((id, axis), (arg, own)));
                        if own.is_none_or(|own| repeats.has(own)) && self.is_worth_sharing(arg, id)
                        {
                            self.promise(id, axis);
                        }
                    }
                }
                match operation {
                    // A long part between thin borders, as a shard is between its halos, is left to
                    // lowering. That lets the work on it start before the borders have arrived.
                    Some(&Operation::Concat(Concat { axis })) => {
                        let mut lens = item.args.iter().map(|&part| items[part].shape[axis]);
                        match lens
                            .any(|len| len >= LEAST_INTERIOR && is_interior(len, item.shape[axis]))
                        {
                            true => self.bar(id, axis),
                            false => self.promise(id, axis),
                        }
                    }
                    // Its kernel shares more among a block's threads than one thread could hold.
                    Some(Operation::Reduce(_)) if cost::is_staged(items, id) => {
                        (0..rank).for_each(|axis| self.bar(source, axis));
                    }
                    Some(Operation::Extend(far)) if far.step != 0 => self.bar(id, far.axis),
                    Some(Operation::Extend(extension)) => self.promise(id, extension.axis),
                    _ => {}
                }
            }
        }
    }
}
