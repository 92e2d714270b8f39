//! Putting stored items in groups, from the roots down.
//!
//! By the time that an item is visited, all its readers have been, so it is known which kernels want
//! which of its elements. It is then either stored, or computed in those kernels. In the second case
//! it hands its uses on to its arguments.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::arrangements;
use super::choice::{Arrangement, Choice};
use super::groups::{COPIES, GroupDraft, GroupKind, Grouping, ROOTS, Turn};
use super::reductions::{self, long_axes, row_axes};
use super::storing;
use super::transforms::{self, Along};
use super::uses::{self, MAX_USES, StageId, Use, Uses};
use crate::graph::Operation;
use crate::graph::ops::{ArgReduce, Effort, Reduce};
use crate::ir::{Edge, Reason, TABLE_TERMS, Workload};
use crate::layout::{self, AxisSet, Dims};
use crate::plan::items::{Id, Items};

/// Members with the same key can run at the same time and walk the same domain, so they share a
/// group. The `Id` keeps apart those that would seldom read the same memory.
type GroupKey = (Turn, Id, Dims);

/// What is known about an item from the items under it.
#[derive(Clone, Copy, Default)]
struct Ancestry {
    /// The most reductions on any path from the item down to a leaf.
    level: usize,
    /// One more than the last item under it that takes a step of its own, or 0 if there is none.
    /// Reductions do not count, as their results are too small to say what memory a kernel reads.
    after: Id,
    /// The reduction over rows that it is an elementwise function of. For `x.sum(Keep(1)).sqrt()`,
    /// that is the sum.
    row_total: Option<Id>,
}

struct Assigner<'a> {
    items: &'a Items,
    choices: &'a mut [Choice],
    ancestry: Vec<Ancestry>,
    /// For each item, the pass that it [ends](transforms::ended_passes).
    ended: Vec<Option<Id>>,
    uses: Vec<Uses>,
    grouping: Grouping,
    /// The newest group with each key.
    latest: FxHashMap<GroupKey, usize>,
    /// The keys of the reductions. A root with one of these is stored by that reduction's kernel.
    reductions: FxHashSet<GroupKey>,
    /// The items that go to outlets, each with whether it is a copy that ends the call.
    outlets: FxHashMap<Id, bool>,
    /// For a scatter that shares the kernel of the next one, the group that reads that one's terms.
    series: FxHashMap<Id, usize>,
}

pub(super) fn assign(items: &Items, choices: &mut [Choice]) -> Grouping {
    let count = items.list.len();
    let outlets = items.outlets.iter().filter_map(|outlet| Some((outlet.item?, outlet.last)));
    let mut assigner = Assigner {
        items,
        ancestry: ancestry(items),
        ended: transforms::ended_passes(items, choices),
        choices,
        uses: vec![Uses::new(); count],
        grouping: Grouping { drafts: Vec::new(), computed_in: vec![0; count] },
        latest: FxHashMap::default(),
        reductions: FxHashSet::default(),
        outlets: outlets.collect(),
        series: FxHashMap::default(),
    };
    for id in 0..count {
        if assigner.choices[id].readers > 0 && reduced_axes(items, id).is_some() {
            assigner.reductions.insert(assigner.key(id, &items[items[id].args[0]].shape));
        }
    }
    (0..count).rev().for_each(|id| assigner.visit(id));
    assigner.grouping
}

/// The long axes of its argument that a reduction or a search is over.
fn reduced_axes(items: &Items, id: Id) -> Option<AxisSet> {
    let (Operation::Reduce(Reduce { axes, .. }) | Operation::ArgReduce(ArgReduce { axes, .. })) =
        items[id].operation()?
    else {
        return None;
    };
    Some(long_axes(*axes, &items[items[id].args[0]].shape))
}

/// Whether a use is at the sum of an index that a group's kernel keeps and one that it reduces.
fn is_in_windows(used: &Use, draft: &GroupDraft) -> bool {
    let reduced = draft.group.reduced.unwrap_or(AxisSet::NONE);
    used.point.iter().any(|term| {
        let axes = || term.parts.iter().filter(|part| part.0 < draft.domain.len());
        let overlaps = |inner: &(usize, isize)| {
            let reach = inner.1.unsigned_abs() * draft.domain[inner.0];
            axes().any(|outer| !reduced.has(outer.0) && outer.1.unsigned_abs() < reach)
        };
        axes().filter(|part| reduced.has(part.0)).any(overlaps)
    })
}

fn ancestry(items: &Items) -> Vec<Ancestry> {
    let mut all: Vec<Ancestry> = Vec::with_capacity(items.list.len());
    for (id, item) in items.list.iter().enumerate() {
        let row_total = row_axes(items, id).map(|_| id);
        let mut own = Ancestry { row_total, ..Ancestry::default() };
        for &arg in &item.args {
            let has_own_step = items.effort(arg) == Some(Effort::Pass);
            let reduces = has_own_step && reduced_axes(items, arg).is_some();
            own.level = own.level.max(all[arg].level + usize::from(reduces));
            own.after =
                own.after.max(if has_own_step && !reduces { arg + 1 } else { all[arg].after });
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

impl Assigner<'_> {
    /// Decides where an item is computed.
    fn visit(&mut self, id: Id) {
        let (items, mut uses) = (self.items, std::mem::take(&mut self.uses[id]));
        let choice = self.choices[id];
        let Some(effort) = items.effort(id).filter(|_| choice.readers > 0) else { return };
        if uses.is_empty() && choice.stored.is_none() {
            if !items[id].is_checked() {
                // It lies under a part of a concatenation that no kernel reaches.
                return;
            }
            // Nothing reads this position, so it gets a kernel that only checks it.
            let group = self.grouping.start(GroupKind::Closed, ROOTS, &items[id].shape);
            self.grouping.drafts[group].transforms.refused = true;
            uses.push(self.whole(group, id));
        }

        // The first kernel to read the total of a row can fold it even if others want it later. It then
        // stores the total for them, and each works out for itself what it needs of that.
        if let Some(first) = self.first_to_fold(id, &uses) {
            let first = uses.remove(first);
            if items.terms(id).is_some() {
                self.choices[id].stored.get_or_insert(Reason::Reused);
                self.grouping.drafts[first.group].group.members.push(id);
                return self.fold(id, &first);
            }
            self.inline(id, &[first]);
        }

        if choice.stored.is_none() && uses.len() <= MAX_USES {
            if let Some(pass) = self.ended[id] {
                match self.room_for_pass(id, &uses) {
                    Some(along) if pass == id => {
                        self.grouping.drafts[uses[0].group].transforms.add(along, &uses);
                        return self.inline(id, &uses);
                    }
                    // The pass's own kernel does this work, unless that leaves more to store.
                    None if items[id].bytes() <= items[pass].bytes() => {
                        return self.store(id, effort, &uses, Reason::Transform);
                    }
                    Some(_) | None => {}
                }
            }
            let can_inline = effort != Effort::Pass || choice.unrolled;
            if can_inline && !self.is_worth_storing(id, &uses) {
                return self.inline(id, &uses);
            }
            if self.row_group(id, &uses).is_some() && items.terms(id).is_some() {
                return self.fold(id, &uses[0]);
            }
        }
        let has_own_step = effort == Effort::Pass && !choice.unrolled;
        self.store(id, effort, &uses, if has_own_step { Reason::OwnStep } else { Reason::Reused });
    }

    /// Has a reduction done by the kernel that has this use of it, which then uses all the terms.
    fn fold(&mut self, id: Id, used: &Use) {
        (self.choices[id].folded, self.choices[id].unrolled) = (true, false);
        self.grouping.drafts[used.group].group.reduced = row_axes(self.items, id);
        self.grouping.computed_in[id] = used.group;
        let (arg, stage) = (self.items[id].args[0], used.stage.or(Some(StageId::Last)));
        let terms = Use { stage, ..self.whole(used.group, arg) };
        self.add_use(arg, terms);
    }

    /// The position of the use that comes before all others, if there is just one.
    fn first_use(&self, uses: &[Use]) -> Option<usize> {
        let turn = |used: &Use| self.grouping.drafts[used.group].turn;
        let first = (0..uses.len()).min_by_key(|&at| turn(&uses[at]))?;
        let is_alone = uses.iter().filter(|used| turn(used) == turn(&uses[first])).count() == 1;
        (is_alone && uses.len() <= MAX_USES).then_some(first)
    }

    /// The same, if that use's kernel can fold the rows under an item that is also needed afterwards.
    fn first_to_fold(&self, id: Id, uses: &[Use]) -> Option<usize> {
        let total = self.ancestry[id].row_total.filter(|&total| !self.choices[total].unrolled)?;
        let is_needed_later = uses.len() > 1 || self.choices[id].stored == Some(Reason::Result);
        let first = self.first_use(uses).filter(|_| is_needed_later)?;
        let draft = &self.grouping.drafts[self.row_group(id, &uses[first..=first])?];
        let is_free =
            matches!(self.choices[id].stored, None | Some(Reason::Result | Reason::Reused));
        // A root's kernel has no later one to leave the rest to.
        let is_early = draft.turn < ROOTS || id == total;
        (draft.transforms.along.is_none() && is_early && is_free).then_some(first)
    }

    /// The axis along which the one group that has these uses can do the pass that an item ends.
    fn room_for_pass(&self, id: Id, uses: &[Use]) -> Option<Along> {
        let GroupDraft { group, transforms, domain, atoms, .. } =
            &self.grouping.drafts[uses.first()?.group];
        let along =
            transforms.room_for((self.items, atoms), [self.ended[id]?, id], uses, domain.len());
        along.filter(|&along| transforms.suit(along, group.reduced))
    }

    fn is_worth_storing(&self, id: Id, uses: &[Use]) -> bool {
        let (item, drafts) = (&self.items[id], &self.grouping.drafts);
        // A loop over windows would work out a pad's border again for each of its terms.
        let is_pad = matches!(item.operation(), Some(Operation::Extend(_)));
        if is_pad && uses.iter().any(|used| is_in_windows(used, &drafts[used.group])) {
            return true;
        }
        // Otherwise moving elements about costs nothing that storing them would spare.
        if item.only_moves() || (item.is_map() && self.row_group(id, uses).is_some()) {
            return false;
        }
        let for_library =
            |used: &Use| used.written && drafts[used.group].kind == GroupKind::Library;
        let writer = || match uses.iter().find(|used| for_library(used)) {
            Some(used) => Some(used.group),
            None => self.reader_to_join(id, uses),
        };
        storing::is_faster_stored(self.items, self.choices, id, uses, drafts, writer)
    }

    /// The group that can fold the rows under an item, which is a function of their totals. That is
    /// the item's only reader, if it wants each total beside the elements of that total's row.
    fn row_group(&self, id: Id, uses: &[Use]) -> Option<usize> {
        let (items, total, [used]) = (self.items, self.ancestry[id].row_total?, uses) else {
            return None;
        };
        let (draft, axes) = (&self.grouping.drafts[used.group], row_axes(items, total)?);
        let rows = AxisSet::of(draft.domain.len(), |axis| !axes.has(axis));
        let domain = layout::long_lengths(&items[items[total].args[0]].shape);
        // The stages of a pass can have lines of other lengths than the group's. Their blocks take
        // whole lines anyway, so a fold leaves no more multiprocessors idle.
        let is_pass = draft.transforms.along.is_some();
        let outer = domain.len() - usize::from(is_pass);
        let can_fold =
            matches!(self.choices[total].stored, None | Some(Reason::Result | Reason::Reused))
                && draft.takes(Some(axes))
                && (!is_pass || axes.has(outer))
                && used.plain_axes(&draft.atoms, &items[id].shape) == Some(rows)
                && draft.domain.len() == domain.len()
                && draft.domain[..outer] == domain[..outer];
        (can_fold && (is_pass || reductions::is_faster_folded(items, total))).then_some(used.group)
    }

    /// The group that reads an item before all others, if its kernel could store the item too. It
    /// must then want each element just once, at that element's own index.
    fn reader_to_join(&self, id: Id, uses: &[Use]) -> Option<usize> {
        let (item, drafts) = (&self.items[id], &self.grouping.drafts);
        let first = &uses[self.first_use(uses)?];
        let draft = &drafts[first.group];
        let fits = first.plain_axes(&draft.atoms, &item.shape).is_some()
            && first.count == item.len() as f64
            && draft.domain == layout::long_lengths(&item.shape);
        let is_open = draft.takes(None) && draft.turn.0 != COPIES.0;
        let stored = || Use { stage: first.stage.map(StageId::also_stored), ..first.clone() };
        let has_room = self.ended[id].is_none() || self.room_for_pass(id, &[stored()]).is_some();
        (fits && is_open && has_room).then_some(first.group)
    }

    /// Has an item computed in the kernels that use it, which then use its arguments.
    fn inline(&mut self, id: Id, uses: &[Use]) {
        let (items, item) = (self.items, &self.items[id]);
        self.grouping.computed_in[id] = uses[0].group;
        if let (Some(Operation::Extend(extension)), [Use { written: true, group, .. }]) =
            (item.operation(), uses)
        {
            let arg = item.args[0];
            self.choices[id].shifts_store = extension.edge == Some(Edge::Wrap)
                && item.shape == items[arg].shape
                && self.grouping.drafts[*group].kind != GroupKind::Library
                && !self.choices[arg].is_in_memory(items, arg)
                && storing::takes_two_loads(items, self.choices, arg);
        }
        let arithmetic = storing::arithmetic(items, id);
        for used in uses {
            let draft = &mut self.grouping.drafts[used.group];
            draft.work = draft.work + arithmetic * storing::evaluations(items, id, used, draft);
        }
        let mut start = 0;
        for (number, &arg) in item.args.iter().enumerate() {
            for used in uses.iter().filter(|_| items[arg].operation().is_some()) {
                let atoms = &mut self.grouping.drafts[used.group].atoms;
                let new = used.of_argument((items, atoms), (id, self.choices[id]), (number, start));
                if new.count > 0.0 {
                    self.add_use(arg, new);
                }
            }
            if let Some(Operation::Concat(concat)) = item.operation() {
                start += items[arg].shape[concat.axis];
            }
        }
    }

    /// Makes an item a member of a group, whose kernel then uses the item's arguments.
    fn store(&mut self, id: Id, effort: Effort, uses: &[Use], reason: Reason) {
        let items = self.items;
        self.choices[id].stored.get_or_insert(reason);
        self.choices[id].unrolled =
            self.choices[id].unrolled && reductions::is_faster_unrolled(items, self.choices, id);
        let is_pass = items.pass(id).is_some();
        let is_elementwise = effort != Effort::Pass || self.choices[id].unrolled || is_pass;
        let along = self.ended[id].and_then(|pass| transforms::along(items, pass, id));
        let group = self.group_for(id, uses, is_elementwise, along);
        self.grouping.computed_in[id] = group;
        for used in uses.iter().filter(|_| !self.outlets.contains_key(&id)) {
            self.grouping.drafts[used.group].sources.insert(group);
        }
        let draft = &mut self.grouping.drafts[group];
        draft.group.members.push(id);
        // Its loads are not known yet, so they are taken to be as large as what it stores.
        draft.work = draft.work + Workload::streaming(2.0 * items[id].bytes() as f64);
        if !is_elementwise {
            return self.feed_own_step(id, group);
        }

        let mut own = Use::storing(group, &mut draft.atoms, items, id);
        // If it has joined a kernel that transforms it, its arguments are needed in that stage too.
        if let Some(used) = uses.iter().find(|used| used.group == group) {
            own.stage = used.stage.map(StageId::also_stored).or(own.stage);
        }
        if let Some(along) = along {
            own.stage = Some(StageId::Member(id));
            self.grouping.drafts[group].transforms.add_member(along, is_pass);
            self.arrange(id, uses);
        } else if let Some(innermost) =
            arrangements::axis_to_read_along(items, id, uses, &self.grouping.drafts)
        {
            self.choices[id].arrangement = Arrangement::Aligned { innermost };
        }
        self.inline(id, &[own]);
    }

    /// The group, old or new, that a stored item goes in.
    fn group_for(
        &mut self,
        id: Id,
        uses: &[Use],
        is_elementwise: bool,
        along: Option<Along>,
    ) -> usize {
        let (items, item) = (self.items, &self.items[id]);
        let drafts = &self.grouping.drafts;
        let reader = uses.iter().map(|used| used.group).min_by_key(|&group| drafts[group].turn);
        let turn = match reader.map(|group| drafts[group].turn) {
            Some((level, _)) if level == COPIES.0 => ROOTS,
            Some((level, Reverse(steps))) => (level, Reverse(steps + 1)),
            None if self.outlets.get(&id) == Some(&true) => COPIES,
            None => ROOTS,
        };
        // An item with one use is stored to keep that kernel small, or the peak low, so it leaves it.
        let is_outlet = self.outlets.contains_key(&id);
        let may_join = is_outlet || uses.len() > 1;
        let (reduced, stacked) = (reduced_axes(items, id), items.stacked_axes(id));
        let domain = layout::long_lengths(&stacked.collapse(&item.shape));
        let is_concat = matches!(item.operation(), Some(Operation::Concat(_)));
        if reduced.is_some() && !is_elementwise {
            self.shared(self.key(id, &items[item.args[0]].shape), reduced, None)
        } else if (is_concat && stacked.is_empty()) || !is_elementwise {
            self.grouping.start(GroupKind::Closed, turn, &domain)
        } else if let Some(group) = self.reader_to_join(id, uses).filter(|_| may_join && !is_concat)
        {
            group
        } else if turn == ROOTS && self.reductions.contains(&self.key(id, &domain)) {
            self.shared(self.key(id, &domain), None, along)
        } else if is_outlet || turn == ROOTS {
            self.shared((turn, 0, domain), None, along)
        } else if along.is_some() || self.choices[id].stored != Some(Reason::Peak) {
            // What feeds one reader is alive at one time anyway, and often shares loads and work.
            // Passes keep to themselves, as they have few registers to spare.
            let siblings = reader.map_or(0, |group| 2 * group + 1) + usize::from(along.is_some());
            self.shared((turn, siblings, domain), None, along)
        } else {
            self.grouping.start(GroupKind::Open, turn, &domain)
        }
    }

    /// Gives uses to the arguments of a reduction, scan, scatter or library call in `group`.
    fn feed_own_step(&mut self, id: Id, group: usize) {
        let (items, item) = (self.items, &self.items[id]);
        let terms = item.args.last().map_or(0, |&last| items[last].len());
        let (kind, refuses_transforms) = match item.operation() {
            Some(Operation::Fft(_) | Operation::Contraction(_) | Operation::Routine(_)) => {
                (GroupKind::Library, false)
            }
            Some(Operation::Cumsum(_) | Operation::Recurrence(_)) => (GroupKind::Closed, true),
            // Such a scatter sums its terms in shared memory, which leaves no room for lines.
            Some(Operation::AddAt(_)) => (GroupKind::Closed, terms / TABLE_TERMS >= item.len()),
            _ => (GroupKind::Closed, false),
        };
        // The kernel that reads the arguments walks the shape of the last.
        let (mut reader, written) =
            (self.series.remove(&id).unwrap_or(group), kind == GroupKind::Library);
        for (place, &arg) in item.args.iter().enumerate().rev() {
            if place == 0 && self.choices[arg].readers == 1 && items.scatter_together(arg, id) {
                self.series.insert(arg, reader);
                self.grouping.drafts[reader].transforms.refused = true;
            }
            let shape = &items[arg].shape;
            if written || layout::long_lengths(shape) != self.grouping.drafts[reader].domain {
                reader = self.grouping.start(kind, self.grouping.drafts[group].turn, shape);
            }
            self.grouping.drafts[reader].transforms.refused |= refuses_transforms;
            let whole = Use { written, ..self.whole(reader, arg) };
            self.add_use(arg, whole);
        }
    }

    /// Lays out an item that a pass stores, to suit that pass and the passes that read it.
    fn arrange(&mut self, id: Id, uses: &[Use]) {
        let (items, drafts) = (self.items, &self.grouping.drafts);
        let read_along = |used: &Use| {
            let GroupDraft { transforms, atoms, .. } = &drafts[used.group];
            let (own, line) = transforms.along?;
            let axis = (0..used.point.len()).find(|&axis| used.along(atoms, axis) == Some(own))?;
            Some((axis, line))
        };
        let is_dense_twin = |&member: &Id| {
            let is_dense = self.outlets.contains_key(&member)
                || matches!(self.choices[member].arrangement, Arrangement::Dense);
            let [one, other] = [member, id].map(|id| (items[id].dtype, &items[id].shape));
            is_dense && one == other
        };
        if uses.iter().all(|used| drafts[used.group].kind != GroupKind::Library) {
            let own = self.ended[id].and_then(|pass| items.pass(pass));
            let passes: Vec<_> = uses.iter().filter_map(read_along).chain(own).collect();
            let in_place =
                uses.len() == 1 && drafts[uses[0].group].group.members.iter().all(is_dense_twin);
            self.choices[id].arrangement = arrangements::arrangement(items, id, &passes, in_place);
        }
    }

    /// The key of the reductions over this shape that are as deep in the graph as an item.
    fn key(&self, id: Id, shape: &[usize]) -> GroupKey {
        let Ancestry { level, after, .. } = self.ancestry[id];
        ((level, Reverse(0)), after, layout::long_lengths(shape))
    }

    /// The newest group with this key if it can take the member, or else a new one.
    fn shared(&mut self, key: GroupKey, reduced: Option<AxisSet>, pass: Option<Along>) -> usize {
        let latest = self.latest.get(&key).copied().filter(|&group| {
            let draft = &self.grouping.drafts[group];
            draft.takes(reduced)
                && pass.is_none_or(|along| draft.transforms.suit(along, draft.group.reduced))
        });
        let group = latest.unwrap_or_else(|| self.grouping.start(GroupKind::Open, key.0, &key.2));
        self.latest.insert(key, group);
        let own = &mut self.grouping.drafts[group].group.reduced;
        *own = own.or(reduced);
        group
    }

    /// The use of all of an item by a group, at the group's own indices.
    fn whole(&mut self, group: usize, id: Id) -> Use {
        Use::whole(group, &mut self.grouping.drafts[group].atoms, &self.items[id].shape)
    }

    fn add_use(&mut self, id: Id, new: Use) {
        let drafts = &self.grouping.drafts;
        uses::add(&mut self.uses[id], new, |one, other| drafts[one].turn < drafts[other].turn);
    }
}
