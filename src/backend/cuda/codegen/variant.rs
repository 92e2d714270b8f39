//! The choices that, with the program, decide a kernel's source.

use smallvec::SmallVec;

use super::passes::Tiling;
use crate::ir::{Edge, Op, Program, Slot, Value};
use crate::layout::Dims;

/// How threads are laid over a kernel's shape. Each has a file in `device/`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Frame {
    Map,
    /// A block takes `across` indices of `axis` and `along` of the last, both powers of two. Each
    /// of its rows starts less than `slack` indices early, if that aligns the row's stores.
    Tile {
        axis: usize,
        across: usize,
        along: usize,
        slack: usize,
    },
    /// A thread walks along the axis `march`, and a block's rows of threads lie along `across`.
    /// With `carries`, what a later step will need stays in registers.
    Stencil {
        march: usize,
        across: usize,
        carries: bool,
    },
    Reduce,
    Scan,
    LongScan,
    Scatter(Table),
    /// Blocks of `block` threads, `blocks` of which should fit on a multiprocessor, take the lines
    /// of each pass as its tiling says.
    Passes {
        block: usize,
        blocks: usize,
        shared_bytes: usize,
        link: Link,
    },
}

/// How the passes of one launch follow each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Link {
    /// There is only one.
    Alone,
    /// A block takes one plane through them all.
    OneBlock,
    /// A block takes one tile of one pass, and waits until its plane is ready.
    Tickets,
}

/// Where a block adds up its share of a scatter before it adds that to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Table {
    None,
    /// In shared memory with a cell for each element of the target.
    Whole,
    /// In shared memory with fewer cells, each of which serves the first element to ask for it.
    Tagged,
}

/// A stride, as far as the source knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Stride {
    Fixed(isize),
    /// A parameter.
    Given,
}

/// How a patch's lanes reach an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Width {
    /// One by one.
    Single,
    /// In aligned packs of as many elements as there are lanes. The element for a patch's first
    /// lane is number `phase` of its pack. If the lanes run along an axis with an edge, `even` says
    /// whether its length is a whole number of packs.
    Packed { phase: usize, even: bool },
    /// Through a tile in shared memory.
    Staged,
}

/// How one operand is reached.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Reach {
    /// The operand whose address, strides and width it is reached by: its own, unless the two are
    /// neighbours in one array, whose loads can then be shared.
    pub leader: Slot,
    /// It has the leader's element from this much further along each axis, and then `rest` on.
    pub shift: SmallVec<[isize; 4]>,
    pub rest: isize,
    /// A position in [`Variant::layouts`].
    pub layout: usize,
    pub width: Width,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Variant {
    pub(super) frame: Frame,
    /// Whether positions and places need 64 bits.
    pub(super) wide: bool,
    /// How many axes are not reduced or scanned.
    pub(super) outer: usize,
    /// The axis along which neighbouring threads run: the last, or the last outer one.
    pub(super) lane_axis: usize,
    /// How many indices of each axis a thread takes together. Those of the lane axis are its *lanes*.
    pub(super) patch: Dims,
    /// How far before index 0 the first patch's lanes start, which aligns the stores.
    pub(super) skew: usize,
    /// The patches that a thread loads at once.
    pub(super) unroll: usize,
    /// The different lists of strides among the operands.
    pub(super) layouts: Vec<SmallVec<[Stride; 4]>>,
    /// One for each operand.
    pub(super) reaches: Vec<Reach>,
    /// One for each of the program's passes.
    pub(super) tilings: Vec<Tiling>,
}

/// A move that is a roll or a pad of one of the kernel's axes, and the operand's only one along it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Border {
    pub axis: usize,
    pub edge: Edge,
    /// The operand whose base is added to the kernel's index.
    pub start: Slot,
    /// The scalar that is the axis's length.
    pub len: Value,
}

impl Variant {
    pub(super) fn rank(&self) -> usize {
        self.patch.len()
    }

    pub(super) fn lanes(&self) -> usize {
        self.patch[self.lane_axis]
    }

    /// Whether lanes run along an axis that is not reduced or scanned, in a kernel that has such.
    pub(super) fn columns(&self) -> bool {
        self.lane_axis < self.outer
            && matches!(self.frame, Frame::Reduce | Frame::Scan | Frame::LongScan)
    }

    /// How many results of each reduction a patch has a part in.
    pub(super) fn kept(&self) -> usize {
        if self.outer == self.rank() && !self.columns() {
            1
        } else {
            self.patch[..self.outer].iter().product()
        }
    }

    pub(super) fn reach(&self, slot: Slot) -> &Reach {
        &self.reaches[usize::from(slot)]
    }

    pub(super) fn strides(&self, slot: Slot) -> &[Stride] {
        &self.layouts[self.reach(slot).layout]
    }

    /// How many patches cover an axis.
    pub(super) fn patches(&self, shape: &[usize], axis: usize) -> usize {
        (shape[axis] + if axis == self.lane_axis { self.skew } else { 0 })
            .div_ceil(self.patch[axis])
    }

    /// For each of an operand's moves, the border that it is, if it is one.
    pub(super) fn borders(&self, program: &Program, slot: Slot) -> SmallVec<[Option<Border>; 3]> {
        let mut taken: SmallVec<[bool; 4]> =
            self.strides(slot).iter().map(|&by| by != Stride::Fixed(0)).collect();
        let mut border = |by: Value| {
            if !program.passes.is_empty() {
                return None;
            }
            let Op::Bounded(edge, index, len) = program.op(by) else { return None };
            let Op::Index(start) = program.op(index) else { return None };
            let mut moving =
                self.strides(start).iter().enumerate().filter(|(_, by)| **by != Stride::Fixed(0));
            let (Some((axis, Stride::Fixed(1))), None) = (moving.next(), moving.next()) else {
                return None;
            };
            let is_plain =
                program.moves_of(start).len() == 0 && !std::mem::replace(&mut taken[axis], true);
            is_plain.then_some(Border { axis, edge, start, len })
        };
        program.moves_of(slot).map(&mut border).collect()
    }
}
