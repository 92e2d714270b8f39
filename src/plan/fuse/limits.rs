//! Storing more items, from the leaves up, where a kernel would be too large or hold too much.

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::Choice;
use super::groups::Grouping;
use super::reductions::{overlaps, terms};
use crate::graph::Operation;
use crate::ir::Reason;
use crate::plan::items::{Id, Items, What};

/// The largest expression in one kernel. At this size it has at most about as many values, or a
/// third as many words of parameters, as a kernel can.
pub(super) const MAX_SIZE: usize = 900;
/// The longest chain of items in one kernel, which bounds the recursion of lowering.
const MAX_DEPTH: usize = 96;

/// A kernel that reads more temporaries than this is cut wherever that frees [`FREED`] times the
/// memory that it takes. So a long sum of heavy terms holds its total and two terms at a time.
const MAX_TEMPORARIES: usize = 8;
const FREED: usize = 3;

/// How much of a kernel an item takes, apart from its arguments.
pub(super) fn own_size(items: &Items, id: Id, is_loaded: bool) -> usize {
    match &items[id].what {
        _ if is_loaded => 5,
        What::Input(_) | What::Iota => 5,
        What::Parameter(_) | What::Constant(_) => 3,
        What::Operation(Operation::View(_)) => 0,
        What::Operation(Operation::Extend(_) | Operation::Reshape(_)) => 4,
        What::Operation(Operation::Fft(_)) => 20,
        What::Operation(_) => 1,
    }
}

/// What a kernel that reads an item takes in with it.
#[derive(Clone, Default)]
struct Load {
    /// What is read twice can count twice.
    size: usize,
    depth: usize,
    /// The first few of the temporaries.
    temporaries: SmallVec<[Id; 4]>,
}

struct Limiter<'a> {
    items: &'a Items,
    choices: &'a mut [Choice],
    loads: Vec<Load>,
    last_reader: Vec<Id>,
    changed: bool,
}

/// It says whether it stored anything.
pub(super) fn enforce(items: &Items, choices: &mut [Choice], grouping: &Grouping) -> bool {
    let mut last_reader = vec![0; choices.len()];
    for (id, item) in items.list.iter().enumerate().filter(|(id, _)| choices[*id].readers > 0) {
        item.args.iter().for_each(|&arg| last_reader[arg] = id);
    }
    items.outlets.iter().filter_map(|outlet| outlet.item).for_each(|id| last_reader[id] = Id::MAX);

    let mut limiter = Limiter { items, choices, loads: Vec::new(), last_reader, changed: false };
    for (id, item) in items.list.iter().enumerate() {
        if limiter.choices[id].readers == 0 {
            limiter.loads.push(Load::default());
            continue;
        }
        for &arg in &item.args {
            if limiter.loads[arg].depth >= MAX_DEPTH {
                limiter.store(arg, Reason::KernelSize);
            }
        }
        if item.is_map() && grouping.temporaries[grouping.computed_in[id]] > MAX_TEMPORARIES {
            limiter.free_temporaries(id);
        }
        let load = limiter.fit(id);
        limiter.loads.push(load);
        if limiter.choices[id].stored.is_some() {
            limiter.loads[id] = limiter.loaded(id);
        }
    }
    limiter.changed
}

impl Limiter<'_> {
    fn loaded(&self, id: Id) -> Load {
        Load { size: own_size(self.items, id, true), depth: 0, temporaries: [id][..].into() }
    }

    /// Stores an item, or the one that it is a view of.
    fn store(&mut self, id: Id, reason: Reason) {
        let core = if self.items[id].as_view().is_some() { self.items[id].args[0] } else { id };
        self.changed |= self.choices[core].stored.is_none();
        self.choices[core].stored.get_or_insert(reason);
        self.loads[core] = self.loaded(core);
        self.loads[id] = self.loaded(core);
    }

    fn combined(&self, id: Id) -> Load {
        let (item, mut load) = (&self.items[id], Load::default());
        // A kernel seldom has more than one of a concatenation's parts at an index.
        let is_concat = matches!(item.operation(), Some(Operation::Concat(_)));
        for arg in item.args.iter().map(|&arg| &self.loads[arg]) {
            load.size = if is_concat { load.size.max(arg.size) } else { load.size + arg.size };
            load.depth = load.depth.max(arg.depth + 1);
            for temporary in &arg.temporaries {
                if load.temporaries.len() <= FREED && !load.temporaries.contains(temporary) {
                    load.temporaries.push(*temporary);
                }
            }
        }
        load.size = (load.size + own_size(self.items, id, false)) * self.copies(id);
        load
    }

    fn copies(&self, id: Id) -> usize {
        terms(self.items, id).filter(|_| self.choices[id].unrolled).unwrap_or(1)
    }

    fn free_temporaries(&mut self, id: Id) {
        if self.combined(id).temporaries.len() <= FREED {
            return;
        }
        for &arg in &self.items[id].args {
            let ending =
                self.loads[arg].temporaries.iter().filter(|&&held| self.last_reader[held] <= arg);
            let freed = ending.map(|&held| self.items[held].bytes()).fold(0, usize::saturating_add);
            let is_sum = self.loads[arg].temporaries.len() >= FREED;
            if is_sum && freed / FREED >= self.items[arg].bytes() {
                self.store(arg, Reason::Peak);
            }
        }
    }

    /// The load of an item, once enough of its largest arguments are stored.
    fn fit(&mut self, id: Id) -> Load {
        loop {
            let mut load = self.combined(id);
            if load.size > MAX_SIZE {
                load.size = load.size.min(self.exact_size(id));
            }
            // The terms of a sum over windows are many times the size of what they are windows of.
            if load.size > MAX_SIZE
                && self.choices[id].unrolled
                && self.store_under_windows(self.items[id].args[0], &mut FxHashSet::default())
            {
                continue;
            }
            let args = self.items[id].args.iter().copied().filter(|&arg| self.loads[arg].depth > 1);
            match args.max_by_key(|&arg| self.loads[arg].size) {
                Some(largest) if load.size > MAX_SIZE => self.store(largest, Reason::KernelSize),
                _ => return load,
            }
        }
    }

    /// Stores the work that an item reads through windows, and says whether there was any.
    fn store_under_windows(&mut self, id: Id, seen: &mut FxHashSet<Id>) -> bool {
        if self.loads[id].depth <= 1 || !seen.insert(id) {
            return false;
        }
        if overlaps(&self.items[id]) {
            self.store(id, Reason::KernelSize);
            return true;
        }
        let args = self.items[id].args.iter();
        let any = args.filter(|&&arg| self.store_under_windows(arg, seen)).count() > 0;
        self.loads[id] = self.combined(id);
        any
    }

    /// The size with each item counted once, or any number past the limit. Among the terms of a sum
    /// that is written out, an item counts once for each view of it, as each has loads of its own.
    fn exact_size(&self, id: Id) -> usize {
        let (mut size, mut seen, mut stack) = (0, FxHashSet::default(), vec![(id, 1, None)]);
        while let Some((next, copies, view)) = stack.pop().filter(|_| size <= MAX_SIZE) {
            let is_loaded = next != id && self.choices[next].stored.is_some();
            let copies = if is_loaded { copies } else { copies * self.copies(next) };
            size += copies * own_size(self.items, next, is_loaded);
            let view =
                if copies > 1 && self.items[next].as_view().is_some() { Some(next) } else { view };
            let args = self.items[next].args.iter().take(MAX_SIZE);
            stack.extend(
                args.filter(|&&arg| !is_loaded && seen.insert((arg, view)))
                    .map(|&arg| (arg, copies, view)),
            );
        }
        size
    }
}
