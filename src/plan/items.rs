//! The graph that the passes work on. Unlike a `Graph`, it has every node's type and shape.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use crate::element::{DType, Scalar};
use crate::graph::ops::{Effort, Known, Map};
use crate::graph::{Operation, Signature};
use crate::ir::{Edge, Elements, Line, Tuning};
use crate::layout::{self, AxisSet, Dims, IndexMap};

/// A position in [`Items::list`].
pub(super) type Id = usize;
pub(super) type Ids = SmallVec<[Id; 2]>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum What {
    /// The old contents of one of the caller's arrays, whose number is that of the buffer.
    Input(Elements),
    Parameter(usize),
    /// Has no axes, or else no elements. Nothing reads an item that has no elements.
    Constant(Scalar),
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
    /// The item that is computed there; `None` if nothing is written.
    pub item: Option<Id>,
    /// The box of the item that goes there, if not all of it does. Only such outlets share an item,
    /// which nothing reads.
    pub part: Option<Arc<IndexMap>>,
    /// The destination, in the buffer of its old contents. A new array has none.
    pub destination: Option<Elements>,
    pub dtype: DType,
    /// The root's shape. The item's can differ by a reshape that the destination allows.
    pub shape: Dims,
    /// Whether the item only copies a temporary, after all else.
    pub last: bool,
}

#[derive(Default)]
pub(super) struct Items {
    /// Each after its arguments. Some are read by nothing.
    pub list: Vec<Item>,
    /// One for each root.
    pub outlets: Vec<Outlet>,
    /// The positions that must be checked, whether or not a result depends on them.
    pub checks: Vec<Id>,
    /// How many arrays the caller has.
    pub arrays: usize,
    pub tuning: Tuning,
    /// Transforms that a kernel could do, but the library does faster.
    pub library_transforms: FxHashSet<Id>,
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

    pub fn is_checked(&self) -> bool {
        matches!(
            self.operation(),
            Some(Operation::Map(Map::Position { known: Known::Nothing, .. }))
        )
    }

    /// Whether it makes new values, rather than being a leaf or showing another item's.
    pub fn is_computed(&self) -> bool {
        !matches!(self.operation(), None | Some(Operation::View(_) | Operation::Reshape(_)))
    }

    /// The axes longer than 1 along which it only repeats itself.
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

    /// `None` for a leaf.
    pub fn effort(&self, id: Id) -> Option<Effort> {
        // A concatenation's does not depend on its parts, which can be many.
        let args = &self[id].args[..self[id].args.len().min(3)];
        Some(self[id].operation()?.family().effort(&self.signatures(args)))
    }

    /// The axis and the lines of a transform that a kernel does, and not the library.
    pub fn pass(&self, id: Id) -> Option<(usize, Line)> {
        let Operation::Fft(transform) = self[id].operation()? else { return None };
        let (&[axis], arg) = (&transform.axes[..], &self[self[id].args[0]]) else { return None };
        let line = Line::of(transform.form, arg.dtype.complex(), arg.shape[axis]);
        let is_large = arg.len().max(self[id].len()) >= self.tuning.least_points as usize;
        let is_own = self.tuning.transforms(line) && !self.library_transforms.contains(&id);
        (is_large && is_own).then_some((axis, line))
    }

    /// Whether an item is elementwise work on an argument, or crops or rolls it. It then has the
    /// same axes, and a kernel that has a line of the argument can make that line of the item.
    pub fn follows(&self, id: Id, arg: Id) -> bool {
        let (item, shape) = (&self[id], &self[arg].shape);
        match item.operation() {
            Some(Operation::Map(_)) => item.shape == *shape && !item.is_checked(),
            Some(Operation::Extend(roll)) => roll.edge == Some(Edge::Wrap) && item.shape == *shape,
            Some(Operation::View(map)) => map.only_crops(),
            _ => false,
        }
    }

    /// The argument of a view that only adds or removes axes of length 1.
    pub fn under_unit_view(&self, id: Id) -> Option<Id> {
        let (map, arg) = (self[id].as_view()?, self[id].args[0]);
        let same = layout::long_lengths(&map.shape) == layout::long_lengths(&self[arg].shape);
        (same && map.only_reshapes(&self[arg].shape)).then_some(arg)
    }

    /// How many items, outlets and checks that count read each item.
    pub fn readers(&self) -> Vec<u32> {
        let mut readers = vec![0; self.list.len()];
        self.outlets.iter().filter_map(|outlet| outlet.item).for_each(|id| readers[id] += 1);
        self.checks.iter().for_each(|&id| readers[id] += 1);
        for (id, item) in self.list.iter().enumerate().rev() {
            if readers[id] > 0 {
                item.args.iter().for_each(|&arg| readers[arg] += 1);
            }
        }
        readers
    }
}
