//! The graph that the planner's phases work on. Its nodes are called *items*, to tell them from the
//! nodes of the caller's `Graph`. Unlike those, each item has its type and shape.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use crate::element::{DType, Scalar};
use crate::graph::ops::{AddAt, Combine, Effort, Known, Map};
use crate::graph::{Operation, Signature};
use crate::ir::{Edge, Elements, Line, Tuning};
use crate::layout::{self, AxisSet, Dims, IndexMap, Layout};

/// The most components of an item that one thread holds. It has registers for only a few values of each.
pub(super) const MAX_COMPONENTS: usize = 64;

/// Whether a part of this length is so much of an axis that the rest are only thin borders.
pub(super) fn is_interior(part: usize, len: usize) -> bool {
    4 * part > 3 * len
}

/// A position in [`Items::list`].
pub(super) type Id = usize;
pub(super) type Ids = SmallVec<[Id; 2]>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum What {
    /// A view of what one of the caller's arrays held before the call. Its buffer has the array's number.
    Input(Elements),
    /// A scalar that each run supplies, by its number among the call's.
    Parameter(usize),
    /// A scalar that is part of the plan. Any item with no elements is a constant too, which nothing reads.
    Constant(Scalar),
    /// The `i64` values 0, 1, 2 and so on, along one axis.
    Iota,
    Operation(Operation),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Item {
    pub what: What,
    pub dtype: DType,
    pub shape: Dims,
    pub args: Ids,
}

/// Where one of the graph's roots goes.
#[derive(Clone, Debug)]
pub(super) struct Outlet {
    /// The item that is computed there. It is `None` if the root is empty, or is already in place.
    pub item: Option<Id>,
    /// The box of the item that goes there, if not all of it does. Several outlets can take boxes of
    /// one item, as when a transform's result is split among devices. No other item reads that one.
    pub part: Option<Arc<IndexMap>>,
    /// The elements to overwrite, named by the buffer of their old contents, or `None` for a new array.
    pub destination: Option<Elements>,
    pub dtype: DType,
    /// The root's shape. The item's can differ by a reshape that the destination allows.
    pub shape: Dims,
    /// Whether the root is computed into a temporary, which the item copies after all other work.
    pub last: bool,
}

#[derive(Default)]
pub(super) struct Items {
    /// Each item comes after its arguments. Rewrites leave some that nothing reads.
    pub list: Vec<Item>,
    /// There is one outlet for each root.
    pub outlets: Vec<Outlet>,
    /// The items that check indices. They run even if no result depends on them, so that a bad index
    /// is always an error.
    pub checks: Vec<Id>,
    /// How many arrays the caller has.
    pub arrays: usize,
    pub tuning: Tuning,
    /// How many times wider than its axis the range of an index term can be, before an offset in the
    /// largest item could overflow.
    pub slack: usize,
    /// Transforms that a kernel could do, but the library does faster.
    pub library_transforms: FxHashSet<Id>,
    /// Whether the [wide sums of windows](Self::is_wide_filter) are loops, and never unrolled.
    pub loops_windows: bool,
    /// Whether fusion expects a tile to hold the items that a kernel reads at neighbours.
    pub holds_neighbours: bool,
}

impl std::ops::Index<Id> for Items {
    type Output = Item;

    fn index(&self, id: Id) -> &Item {
        &self.list[id]
    }
}

impl Item {
    pub fn len(&self) -> usize {
        layout::count(&self.shape)
    }

    pub fn bytes(&self) -> usize {
        self.len() * self.dtype.size()
    }

    pub fn operation(&self) -> Option<&Operation> {
        match &self.what {
            What::Operation(operation) => Some(operation),
            What::Input(_) | What::Parameter(_) | What::Constant(_) | What::Iota => None,
        }
    }

    pub fn as_view(&self) -> Option<&IndexMap> {
        let Some(Operation::View(map)) = self.operation() else { return None };
        Some(map)
    }

    pub fn is_map(&self) -> bool {
        matches!(self.operation(), Some(Operation::Map(_)))
    }

    /// Whether it checks indices against an axis's length.
    pub fn is_checked(&self) -> bool {
        matches!(
            self.operation(),
            Some(Operation::Map(Map::Position { known: Known::Nothing, .. }))
        )
    }

    /// Whether it is an operation that makes new values. Leaves, views and reshapes do not.
    pub fn is_computed(&self) -> bool {
        !matches!(self.operation(), None | Some(Operation::View(_) | Operation::Reshape(_)))
    }

    /// Whether it only moves its first argument's elements about, as a view or a pad does.
    pub fn only_moves(&self) -> bool {
        matches!(
            self.operation(),
            Some(Operation::View(_) | Operation::Reshape(_) | Operation::Extend(_))
        )
    }

    /// Whether it is a view that shows elements more than once, as windows do. Broadcasts do not count.
    pub fn overlaps(&self) -> bool {
        if let What::Input(elements) = &self.what {
            let distinct = self.len() / self.repeats().count(&self.shape);
            return distinct > elements.layout.extent().len();
        }
        self.as_view().is_some_and(|map| {
            (0..map.origin.len()).any(|axis| {
                map.moving(axis).map(|at| map.shape[at]).product::<usize>() > map.reach(axis).len()
            })
        })
    }

    /// The long axes along which it is broadcast, and so only repeats itself.
    pub fn repeats(&self) -> AxisSet {
        let still = |axis: usize| match (&self.what, self.as_view()) {
            (What::Input(elements), _) => elements.layout.strides[axis] == 0,
            (_, map) => map.is_some_and(|map| map.steps[axis].by == 0),
        };
        AxisSet::of(self.shape.len(), |axis| self.shape[axis] > 1 && still(axis))
    }
}

impl Items {
    pub fn signatures(&self, args: &[Id]) -> SmallVec<[Signature<'_>; 3]> {
        args.iter()
            .map(|&arg| Signature { dtype: self[arg].dtype, shape: &self[arg].shape })
            .collect()
    }

    /// How many terms an item has, if it is a reduction.
    pub fn terms(&self, id: Id) -> Option<usize> {
        let Operation::Reduce(reduce) = self[id].operation()? else { return None };
        Some(reduce.axes.count(&self[self[id].args[0]].shape))
    }

    /// Whether an item is a reduction of windows, or of a function of them, with so many terms that a
    /// loop may be faster than code for each. A loop shares its weights, and fuses its multiply-adds.
    pub fn is_wide_filter(&self, id: Id) -> bool {
        const LEAST_TERMS: usize = 16;
        self.terms(id).is_some_and(|terms| terms >= LEAST_TERMS) && {
            let terms = &self[self[id].args[0]];
            terms.overlaps()
                || (terms.is_map() && terms.args.iter().any(|&arg| self[arg].overlaps()))
        }
    }

    /// Whether two items are scatters that one kernel can do: both add, and have terms of one shape.
    pub fn scatter_together(&self, one: Id, other: Id) -> bool {
        let terms = |id: Id| match (self[id].operation(), self[id].args.last()) {
            (Some(Operation::AddAt(AddAt(_, Combine::Add))), Some(&values)) => {
                Some(&self[values].shape)
            }
            _ => None,
        };
        terms(one).is_some() && terms(one) == terms(other)
    }

    /// How an item would lie in memory, if whatever it is a view of were stored densely.
    pub fn layout(&self, id: Id) -> Layout {
        match (&self[id].what, self[id].as_view()) {
            (What::Input(elements), _) => elements.layout.clone(),
            (_, Some(map)) => Layout::contiguous(&self[self[id].args[0]].shape).mapped(map),
            (_, None) => Layout::contiguous(&self[id].shape),
        }
    }

    /// How an item's elements are computed, or `None` for a leaf.
    pub fn effort(&self, id: Id) -> Option<Effort> {
        // Only a concatenation has many arguments, and its effort does not depend on them.
        let args = &self[id].args[..self[id].args.len().min(3)];
        Some(self[id].operation()?.family().effort(&self.signatures(args)))
    }

    /// The axis and the lines of an item that is a *pass*: a transform along one axis that a generated
    /// kernel does, and not the library.
    pub fn pass(&self, id: Id) -> Option<(usize, Line)> {
        let Operation::Fft(transform) = self[id].operation()? else { return None };
        let (&[axis], arg) = (&transform.axes[..], &self[self[id].args[0]]) else { return None };
        let line = Line::of(transform.form, arg.dtype.complex(), arg.shape[axis]);
        let is_large = arg.len().max(self[id].len()) >= self.tuning.least_points as usize;
        let is_own = self.tuning.transforms(line) && !self.library_transforms.contains(&id);
        (is_large && is_own).then_some((axis, line))
    }

    /// Whether an item *follows* an argument: it is elementwise work on it, or crops or rolls it. A
    /// block that holds a line of the argument can then make the same line of the item.
    pub fn follows(&self, id: Id, arg: Id) -> bool {
        let (item, shape) = (&self[id], &self[arg].shape);
        match item.operation() {
            Some(Operation::Map(_)) => item.shape == *shape && !item.is_checked(),
            Some(Operation::Extend(roll)) => roll.edge == Some(Edge::Wrap) && item.shape == *shape,
            Some(Operation::View(map)) => map.only_crops(),
            _ => false,
        }
    }

    /// Where each part of a concatenation along `axis` starts, and where the last one ends.
    pub fn starts(&self, id: Id, axis: usize) -> Vec<usize> {
        let lens = self[id].args.iter().map(|&part| self[part].shape[axis]);
        let starts = lens.scan(0, |end, len| Some(std::mem::replace(end, *end + len)));
        starts.chain([self[id].shape[axis]]).collect()
    }

    /// The axes along which an item is a *stack*: a concatenation of parts that have length 1 along
    /// its axis. If those parts are all stacks along another axis, that one counts too. A kernel that
    /// stores a stack walks only the other axes, and stores all the parts at each index.
    pub fn stacked_axes(&self, id: Id) -> AxisSet {
        let (mut axes, mut parts) = (AxisSet::NONE, vec![id]);
        while let Some(first @ Operation::Concat(concat)) = self[parts[0]].operation() {
            let len = self[id].shape[concat.axis];
            let is_stack =
                |&part: &Id| self[part].operation() == Some(first) && self[part].args.len() == len;
            if parts.len() * len > MAX_COMPONENTS || !parts.iter().all(is_stack) {
                break;
            }
            axes = axes.or([concat.axis].into_iter().collect());
            parts = parts.iter().flat_map(|&part| self[part].args.iter().copied()).collect();
        }
        axes
    }

    /// Whether several views, rolls or pads read some elementwise work of the `live` items.
    pub fn has_neighbours(&self, live: &[bool]) -> bool {
        // For each item, the work that it only moves. Then for each work, how many moves of it are read.
        let (mut moved, mut reads) = (Vec::from_iter(0..live.len()), vec![0; live.len()]);
        for (id, item) in self.list.iter().enumerate().filter(|own| live[own.0]) {
            if item.only_moves() {
                moved[id] = moved[item.args[0]];
                continue;
            }
            let is_shifted = |&&arg: &&Id| moved[arg] != arg && self[arg].repeats().is_empty();
            item.args.iter().filter(is_shifted).for_each(|&arg| reads[moved[arg]] += 1);
        }
        (0..live.len()).any(|id| reads[id] > 1 && self[id].is_map())
    }

    /// The item that a view shows, or the item itself if it is no view.
    pub fn under_view(&self, id: Id) -> Id {
        if self[id].as_view().is_some() { self[id].args[0] } else { id }
    }

    /// The argument of a view that only adds or removes axes of length 1.
    pub fn under_unit_view(&self, id: Id) -> Option<Id> {
        let (map, arg) = (self[id].as_view()?, self[id].args[0]);
        let same = layout::long_lengths(&map.shape) == layout::long_lengths(&self[arg].shape);
        (same && map.only_reshapes(&self[arg].shape)).then_some(arg)
    }

    /// For each item, how many outlets, checks and other items read it. An item that nothing reads
    /// does not count as a reader of its own arguments.
    pub fn readers(&self) -> Vec<u32> {
        self.readers_from(self.outlets.iter().filter_map(|outlet| outlet.item))
    }

    /// The same before there are outlets, given the items that will get them.
    pub fn readers_from(&self, roots: impl Iterator<Item = Id>) -> Vec<u32> {
        let mut readers = vec![0; self.list.len()];
        roots.chain(self.checks.iter().copied()).for_each(|id| readers[id] += 1);
        for (id, item) in self.list.iter().enumerate().rev() {
            if readers[id] > 0 {
                item.args.iter().for_each(|&arg| readers[arg] += 1);
            }
        }
        readers
    }
}
