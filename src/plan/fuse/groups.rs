//! Putting stored items in groups, from the roots down.
//!
//! When an item's turn comes, all its readers have been placed, so it is known which kernels want
//! which of its elements. It is then either stored, or it passes those uses on to its arguments.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::cost::{self, Recipe};
use super::passes::{self, Addition, Stage, Transforms};
use super::reductions::{long_axes, rearranges, row_axes, terms};
use super::uses::{self, Along, At, MAX_USES, Use, Uses};
use super::{Arrangement, Choice, Group};
use crate::graph::Operation;
use crate::graph::ops::{ArgReduce, Effort, Reduce};
use crate::ir::{Edge, Line, Reason};
use crate::layout::{self, AxisSet, Dims};
use crate::plan::items::{Id, Items};

/// The most reductions and results in one group.
const MAX_MEMBERS: usize = 16;
/// A roll of a value that takes this many operations, or several loads, moves to the store.
const COSTLY: f64 = 4.0;
/// A scatter with this many terms for each element of its target sums them in a table first, which
/// a kernel with transforms has no room for.
const BUSY_TARGET: usize = 64;

/// When a group runs: after the reductions of lower levels, and before the groups of its own level
/// that are fewer steps from the level's end.
type Turn = (usize, Reverse<usize>);

/// The level of the roots that nothing else reads, and that of the copies which end a call.
const FINAL: usize = usize::MAX - 1;
const LAST: usize = usize::MAX;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sort {
    /// One kernel over the domain, which other items can join.
    Open,
    /// The kernel that puts the argument of a library call in memory.
    Library,
    Closed,
}

struct Draft {
    group: Group,
    sort: Sort,
    turn: Turn,
    /// The long lengths of the shape that its kernel walks.
    domain: Dims,
    transforms: Transforms,
}

/// Groups with this in common read much the same memory, and can run at the same time.
type Likeness = (Turn, Id, Dims);

pub(super) struct Grouping {
    drafts: Vec<Draft>,
    /// For each item that is computed, one of the groups that do so.
    pub computed_in: Vec<usize>,
    /// For each group, how many temporaries it reads.
    pub temporaries: Vec<usize>,
}

/// What an item's arguments say about it.
#[derive(Clone, Copy, Default)]
struct Lineage {
    /// The longest chain of reductions under it.
    level: usize,
    /// One past the last item under it that takes a pass of its own.
    after: Id,
    /// The reduction over rows that it is a function of, with that reduction's shape.
    row_total: Option<Id>,
}

struct Assigner<'a> {
    items: &'a Items,
    choices: &'a mut [Choice],
    lineage: Vec<Lineage>,
    /// See [`passes::sources`].
    sources: Vec<Option<Id>>,
    uses: Vec<Uses>,
    grouping: Grouping,
    latest: FxHashMap<Likeness, usize>,
    /// Those of the reductions, whose pass a root can share.
    reductions: FxHashSet<Likeness>,
    /// For each outlet's item, whether it is a last copy.
    outlets: FxHashMap<Id, bool>,
}

pub(super) fn assign(items: &Items, choices: &mut [Choice]) -> Grouping {
    let count = items.list.len();
    let outlets = items.outlets.iter().filter_map(|outlet| Some((outlet.item?, outlet.last)));
    let mut assigner = Assigner {
        items,
        lineage: lineage(items, choices),
        sources: passes::sources(items, choices),
        choices,
        uses: vec![Uses::new(); count],
        grouping: Grouping {
            drafts: Vec::new(),
            computed_in: vec![0; count],
            temporaries: Vec::new(),
        },
        latest: FxHashMap::default(),
        reductions: FxHashSet::default(),
        outlets: outlets.collect(),
    };
    for id in 0..count {
        if assigner.choices[id].readers > 0 && reduced_axes(items, id).is_some() {
            assigner.reductions.insert(assigner.likeness(id, &items[items[id].args[0]].shape));
        }
    }
    (0..count).rev().for_each(|id| assigner.place(id));
    assigner.grouping
}

fn reduced_axes(items: &Items, id: Id) -> Option<AxisSet> {
    let (Operation::Reduce(Reduce { axes, .. }) | Operation::ArgReduce(ArgReduce { axes, .. })) =
        items[id].operation()?
    else {
        return None;
    };
    Some(long_axes(*axes, &items[items[id].args[0]].shape))
}

fn lineage(items: &Items, choices: &[Choice]) -> Vec<Lineage> {
    let mut all: Vec<Lineage> = Vec::with_capacity(choices.len());
    for (id, item) in items.list.iter().enumerate() {
        let mut own = Lineage { row_total: row_axes(items, id).map(|_| id), ..Lineage::default() };
        for &arg in &item.args {
            let is_pass = items.effort(arg) == Some(Effort::Pass);
            let reduces = is_pass && reduced_axes(items, arg).is_some();
            own.level = own.level.max(all[arg].level + usize::from(reduces));
            own.after = own.after.max(if is_pass { arg + 1 } else { all[arg].after });
            if (item.is_map() || items.under_unit_view(id).is_some())
                && item.len() == items[arg].len()
            {
                own.row_total = own.row_total.or(all[arg].row_total);
            }
        }
        all.push(own);
    }
    all
}

impl Grouping {
    pub fn in_order(mut self) -> Vec<Group> {
        self.drafts.retain(|draft| !draft.group.members.is_empty());
        self.drafts.iter_mut().for_each(|draft| draft.group.members.reverse());
        self.drafts.sort_by_key(|draft| (draft.turn, draft.group.members[0]));
        self.drafts.into_iter().map(|draft| draft.group).collect()
    }
}

impl Draft {
    fn own_indices(&self) -> At {
        At::Axes((0..self.domain.len()).collect())
    }

    fn takes(&self, reduced: Option<AxisSet>) -> bool {
        let suits = reduced.is_none() || self.group.reduced.is_none_or(|own| Some(own) == reduced);
        let lines = self.transforms.along.map(|along| along.0);
        let folds_lines = reduced.zip(lines).is_none_or(|(axes, axis)| axes.iter().eq([axis]));
        self.sort == Sort::Open && self.group.members.len() < MAX_MEMBERS && suits && folds_lines
    }
}

impl Assigner<'_> {
    fn place(&mut self, id: Id) {
        let (items, mut uses) = (self.items, std::mem::take(&mut self.uses[id]));
        let Some(effort) = items.effort(id).filter(|_| self.choices[id].readers > 0) else {
            return;
        };
        if uses.is_empty() && self.choices[id].stored.is_none() {
            // Nothing reads this position, so it gets a kernel that only checks it.
            let group = self.draft(Sort::Closed, (FINAL, Reverse(0)), &items[id].shape);
            self.grouping.drafts[group].transforms.refused = true;
            uses.push(self.whole(group, id));
        }

        let choice = self.choices[id];
        if choice.stored.is_none() && uses.len() <= MAX_USES {
            if let Some(pass) = self.sources[id] {
                match self.addition(id, &uses) {
                    Some(addition) if pass == id => {
                        let transforms = &mut self.grouping.drafts[uses[0].group].transforms;
                        transforms.add(&addition, uses.iter().map(|used| used.stage));
                        return self.pass_on(id, &uses);
                    }
                    // The pass's own kernel does this work, unless that leaves more to store.
                    None if items[id].bytes() <= items[pass].bytes() => {
                        return self.store(id, effort, &uses, Reason::Transform);
                    }
                    Some(_) | None => {}
                }
            }
            let can_fuse = effort != Effort::Pass || choice.unrolled;
            if can_fuse && !self.is_worth_storing(id, &uses) {
                return self.pass_on(id, &uses);
            }
            if let Some(group) = self.row_group(id, &uses).filter(|_| terms(items, id).is_some()) {
                (self.choices[id].folded, self.choices[id].unrolled) = (true, false);
                self.grouping.drafts[group].group.reduced = row_axes(items, id);
                self.grouping.computed_in[id] = group;
                let arg = items[id].args[0];
                return self.add_use(arg, Use { stage: uses[0].stage, ..self.whole(group, arg) });
            }
        }
        let reason = match effort {
            _ if items.pass(id).is_some() => Reason::Transform,
            Effort::Pass if !choice.unrolled => Reason::OwnStep,
            _ => Reason::Reused,
        };
        self.store(id, effort, &uses, reason);
    }

    /// What the one group that has these uses would need to do the pass that an item is or follows.
    fn addition(&self, id: Id, uses: &[Use]) -> Option<Addition> {
        let Draft { group, transforms, domain, .. } = &self.grouping.drafts[uses.first()?.group];
        let addition =
            transforms.addition(self.items, [self.sources[id]?, id], uses, domain.len())?;
        transforms.suit(addition.along, group.reduced).then_some(addition)
    }

    fn is_worth_storing(&self, id: Id, uses: &[Use]) -> bool {
        let item = &self.items[id];
        // Moving elements about costs nothing that storing them would spare.
        let only_moves =
            !item.is_computed() || matches!(item.operation(), Some(Operation::Extend(_)));
        if only_moves || (item.is_map() && self.row_group(id, uses).is_some()) {
            return false;
        }
        let drafts = &self.grouping.drafts;
        let to_library =
            uses.iter().any(|used| used.written && drafts[used.group].sort == Sort::Library);
        let spared =
            if to_library { 2 } else { usize::from(self.reader_to_join(id, uses).is_some()) };
        let is_broadcast =
            |used: &Use| matches!(used.at, At::Axes(_)) && used.count > item.len() as f64;
        cost::should_store(self.items, self.choices, id, uses, spared, is_broadcast)
    }

    /// The one group that uses a function of a reduction over rows, if it uses it on those rows.
    fn row_group(&self, id: Id, uses: &[Use]) -> Option<usize> {
        let (total, [used]) = (self.lineage[id].row_total?, uses) else { return None };
        let (draft, axes) = (&self.grouping.drafts[used.group], row_axes(self.items, total)?);
        let rows = At::Axes(AxisSet::of(draft.domain.len(), |axis| !axes.has(axis)));
        let domain = layout::long_lengths(&self.items[self.items[total].args[0]].shape);
        let is_free = self.choices[total].stored.is_none() && draft.takes(Some(axes));
        // A pass's stages can have rows of other lengths than the group's.
        let outer = domain.len() - usize::from(draft.transforms.along.is_some());
        let is_same =
            draft.domain.len() == domain.len() && draft.domain[..outer] == domain[..outer];
        (is_free && used.at == rows && is_same).then_some(used.group)
    }

    /// The group that reads an item before all others, if that has each element at its own index.
    fn reader_to_join(&self, id: Id, uses: &[Use]) -> Option<usize> {
        let drafts = &self.grouping.drafts;
        let first = uses.iter().min_by_key(|used| drafts[used.group].turn)?;
        let draft = &drafts[first.group];
        let is_alone =
            uses.iter().filter(|used| drafts[used.group].turn == draft.turn).count() == 1;
        let fits = first.at == draft.own_indices() && first.count == self.items[id].len() as f64;
        let same = draft.domain == layout::long_lengths(&self.items[id].shape);
        let is_open = draft.takes(None) && draft.turn.0 != LAST && uses.len() <= MAX_USES;
        let stage = first.stage.also_stored();
        let has_room =
            self.sources[id].is_none() || self.addition(id, &[Use { stage, ..*first }]).is_some();
        (is_alone && fits && same && is_open && has_room).then_some(first.group)
    }

    fn pass_on(&mut self, id: Id, uses: &[Use]) {
        let item = &self.items[id];
        self.grouping.computed_in[id] = uses[0].group;
        if let (Some(Operation::Extend(extension)), [Use { written: true, group, .. }]) =
            (item.operation(), uses)
        {
            let arg = item.args[0];
            let is_roll = extension.edge == Some(Edge::Wrap) && item.shape == self.items[arg].shape;
            let is_costly = || {
                let recipe = Recipe::of(self.items, self.choices, arg);
                recipe.is_none_or(|recipe| recipe.operations >= COSTLY || recipe.loads > 1.0)
            };
            self.choices[id].shifts_store = is_roll
                && self.grouping.drafts[*group].sort != Sort::Library
                && !self.choices[arg].is_in_memory(self.items, arg)
                && is_costly();
        }
        for (place, &arg) in item.args.iter().enumerate() {
            if self.items[arg].operation().is_some() {
                uses.iter().for_each(|used| {
                    self.add_use(arg, used.of_argument(self.items, self.choices[id], id, place))
                });
            }
        }
    }

    fn store(&mut self, id: Id, effort: Effort, uses: &[Use], reason: Reason) {
        let (items, item) = (self.items, &self.items[id]);
        // An item that is stored only to keep a kernel small, or the peak low, must leave it.
        let may_join = self.outlets.contains_key(&id) || uses.len() > 1;
        let choice = &mut self.choices[id];
        choice.stored.get_or_insert(reason);
        let (is_pass, is_unrolled) = (items.pass(id).is_some(), choice.unrolled);
        let keeps_terms = |count| rearranges(items, self.choices, id, count) == Some(true);
        let is_unrolled = is_unrolled && terms(items, id).is_some_and(keeps_terms);
        self.choices[id].unrolled = is_unrolled;
        if !self.outlets.contains_key(&id) {
            uses.iter().for_each(|used| self.grouping.temporaries[used.group] += 1);
        }

        let first_reader = uses.iter().map(|used| self.grouping.drafts[used.group].turn).min();
        let turn = match first_reader {
            Some((LAST, _)) => (FINAL, Reverse(0)),
            Some((level, Reverse(steps))) => (level, Reverse(steps + 1)),
            None if self.outlets.get(&id) == Some(&true) => (LAST, Reverse(0)),
            None => (FINAL, Reverse(0)),
        };
        let is_concat = |id: Id| matches!(items[id].operation(), Some(Operation::Concat(_)));
        let reduced = reduced_axes(items, id).filter(|_| !is_unrolled);
        let is_fused = effort != Effort::Pass || is_unrolled || is_pass;
        let along = self.sources[id].and_then(|pass| passes::along(items, pass, id));
        let group = if reduced.is_some() {
            self.shared(self.likeness(id, &items[item.args[0]].shape), reduced, None)
        } else if is_concat(id) || !is_fused {
            self.draft(Sort::Closed, turn, &item.shape)
        } else if let Some(group) = self.reader_to_join(id, uses).filter(|_| may_join) {
            group
        } else if turn == (FINAL, Reverse(0))
            && self.reductions.contains(&self.likeness(id, &item.shape))
        {
            self.shared(self.likeness(id, &item.shape), None, along)
        } else if self.outlets.contains_key(&id) || turn == (FINAL, Reverse(0)) {
            self.shared((turn, 0, layout::long_lengths(&item.shape)), None, along)
        } else if along.is_some() {
            // Passes for one reader are siblings. They often load the same arrays.
            let reader = uses.iter().min_by_key(|used| self.grouping.drafts[used.group].turn);
            let reader = reader.map_or(0, |used| used.group + 1);
            self.shared((turn, reader, layout::long_lengths(&item.shape)), None, along)
        } else {
            self.draft(Sort::Open, turn, &item.shape)
        };
        self.grouping.drafts[group].group.members.push(id);
        self.grouping.computed_in[id] = group;

        if is_fused {
            let mut own = Use { written: true, ..self.whole(group, id) };
            // If it has joined a kernel that transforms it, its arguments are needed there too.
            if let Some(used) = uses.iter().find(|used| used.group == group) {
                own.stage = used.stage.also_stored();
            }
            if let Some(along) = along {
                own.stage = Stage::Member(id);
                let transforms = &mut self.grouping.drafts[group].transforms;
                transforms.along = Some(along);
                if is_pass {
                    transforms.add_member(along);
                }
                self.arrange(id, uses);
            }
            return self.pass_on(id, &[own]);
        }
        let terms = item.args.last().map_or(0, |&last| items[last].len());
        let refused = match item.operation() {
            Some(Operation::Cumsum(_)) => true,
            Some(Operation::AddAt(_)) => terms / BUSY_TARGET >= item.len(),
            _ => false,
        };
        let is_library = matches!(
            item.operation(),
            Some(Operation::Fft(_) | Operation::Matmul(_) | Operation::Routine(_))
        );
        // The kernel that reads the arguments walks the shape of the last.
        let mut reader = group;
        for &arg in item.args.iter().rev() {
            let shape = &items[arg].shape;
            if is_library || layout::long_lengths(shape) != self.grouping.drafts[reader].domain {
                let sort = if is_library { Sort::Library } else { Sort::Closed };
                reader = self.draft(sort, self.grouping.drafts[group].turn, shape);
            }
            self.grouping.drafts[reader].transforms.refused |= refused;
            self.add_use(arg, Use { written: is_library, ..self.whole(reader, arg) });
        }
    }

    /// Lays out an item that a pass stores, for that pass and those that read it.
    fn arrange(&mut self, id: Id, uses: &[Use]) {
        let drafts = &self.grouping.drafts;
        let read_along = |used: &Use| {
            let (own, line) = drafts[used.group].transforms.along?;
            Some((
                (0..self.items[id].shape.len()).find(|&axis| used.along.of(axis) == Some(own))?,
                line,
            ))
        };
        let is_dense_twin = |&member: &Id| {
            let is_dense = self.outlets.contains_key(&member)
                || matches!(self.choices[member].arrangement, Arrangement::Dense);
            let [one, other] = [member, id].map(|id| (self.items[id].dtype, &self.items[id].shape));
            is_dense && one == other
        };
        if uses.iter().all(|used| drafts[used.group].sort != Sort::Library) {
            let own = self.sources[id].and_then(|pass| self.items.pass(pass));
            let passes: Vec<_> = uses.iter().filter_map(read_along).chain(own).collect();
            let in_place = matches!(uses, [used] if drafts[used.group].group.members.iter().all(is_dense_twin));
            self.choices[id].arrangement = passes::arrangement(self.items, id, &passes, in_place);
        }
    }

    fn likeness(&self, id: Id, domain: &[usize]) -> Likeness {
        let Lineage { level, after, .. } = self.lineage[id];
        ((level, Reverse(0)), after, layout::long_lengths(domain))
    }

    /// The latest group of this likeness if it has room, or else a new one.
    fn shared(
        &mut self,
        likeness: Likeness,
        reduced: Option<AxisSet>,
        pass: Option<(usize, Line)>,
    ) -> usize {
        let latest = self.latest.get(&likeness).filter(|&&group| {
            let draft = &self.grouping.drafts[group];
            draft.takes(reduced)
                && pass.is_none_or(|along| draft.transforms.suit(along, draft.group.reduced))
        });
        let group =
            latest.copied().unwrap_or_else(|| self.draft(Sort::Open, likeness.0, &likeness.2));
        self.latest.insert(likeness, group);
        let own = &mut self.grouping.drafts[group].group.reduced;
        *own = own.or(reduced);
        group
    }

    fn draft(&mut self, sort: Sort, turn: Turn, shape: &[usize]) -> usize {
        let (group, domain) =
            (Group { members: Vec::new(), reduced: None }, layout::long_lengths(shape));
        self.grouping.drafts.push(Draft {
            group,
            sort,
            turn,
            domain,
            transforms: Transforms::default(),
        });
        self.grouping.temporaries.push(0);
        self.grouping.drafts.len() - 1
    }

    /// The use of an item that has a group's own indices.
    fn whole(&self, group: usize, id: Id) -> Use {
        let (at, item) = (self.grouping.drafts[group].own_indices(), &self.items[id]);
        let (count, along) = (item.len() as f64, Along::whole(&item.shape));
        Use { group, at, count, written: false, along, stage: Stage::Last }
    }

    fn add_use(&mut self, id: Id, new: Use) {
        let drafts = &self.grouping.drafts;
        uses::add(&mut self.uses[id], new, |one, other| drafts[one].turn < drafts[other].turn);
    }
}
