//! The choices that, with the program, decide a kernel's source.

use std::ops::Range;

use smallvec::SmallVec;

use super::target::THREADS;
use super::tiling::Tiling;
use crate::ir::{AxisBorder, Program, Slot, StagedProduct, Value};
use crate::layout::{AxisSet, Dims};

/// How threads are laid over a kernel's shape. Each kind has a file in `device/`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum KernelKind {
    Map,
    /// A block transposes a tile of `across` indices of `axis` and `along` indices of the last axis,
    /// both powers of two. Each row of the tile can start up to `slack - 1` indices early, so that
    /// its stores start on a sector.
    Tile {
        axis: usize,
        across: usize,
        along: usize,
        slack: usize,
    },
    /// A thread marches along the axis `march`, and a block's rows of threads lie along `across`.
    /// With `has_window`, the loads that later steps will need stay in registers.
    Stencil {
        march: usize,
        across: usize,
        has_window: bool,
    },
    Reduce,
    /// A reduction that is like a product of matrices. The compiler is told to leave registers for
    /// `resident` blocks on a multiprocessor. If it `is_split`, several blocks share each result.
    Product {
        product: StagedProduct,
        resident: usize,
        is_split: bool,
    },
    Scan,
    LongScan,
    /// A thread walks a line of a recurrence, and loads and stores for itself.
    Recurrence,
    /// Some threads walk a block's `lines` in shared memory, while others load and store `steps` of each
    /// at a time. The loop of a walk is unrolled `walked` times.
    Relay {
        lines: usize,
        steps: usize,
        walked: usize,
    },
    Scatter(ScatterTable),
    /// A kernel with tiles or bands. It `reduces` if its blocks leave totals for a second launch to merge.
    Layers {
        reduces: bool,
    },
    /// Blocks of `block` threads take the lines of each pass as its tiling says. The compiler is
    /// told to leave registers for `blocks` of them on a multiprocessor.
    Fft {
        block: usize,
        blocks: usize,
        shared_bytes: usize,
        chaining: Chaining,
    },
}

/// How the passes of one launch follow each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Chaining {
    /// There is only one pass.
    Alone,
    /// A block takes one plane through all the passes.
    OneBlock,
    /// A block takes one tile of one pass, and waits until the pass before has finished its plane.
    Tickets,
}

/// Where a block adds up its share of a scatter before it adds that to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum ScatterTable {
    None,
    /// In shared memory with a cell for each element of the target.
    Whole,
    /// The same, in a block of the most threads, which has so many bytes of shared memory to itself.
    Large(usize),
    /// In shared memory with fewer cells, each of which serves the first element to ask for it.
    Tagged,
}

impl ScatterTable {
    /// The shared memory of a block whose table is not a large one.
    pub const BYTES: usize = 32 << 10;

    pub fn bytes(self) -> usize {
        match self {
            Self::None => 0,
            Self::Whole | Self::Tagged => Self::BYTES,
            Self::Large(bytes) => bytes,
        }
    }

    /// The threads in a block.
    pub fn block(self) -> usize {
        if matches!(self, Self::Large(_)) { 4 * THREADS } else { THREADS }
    }
}

/// A stride, as far as the source knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Stride {
    Fixed(isize),
    Parameter,
}

/// A crop of a transform's line, as far as the source knows it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Crop {
    Fixed(Range<usize>),
    /// Its bounds are parameters. With `keeps_pairs`, both are known to be even. With `from_start`, the
    /// first is known to be 0, which spares a comparison at each index.
    Parameter {
        keeps_pairs: bool,
        from_start: bool,
    },
}

/// How many of an operand's elements one instruction moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Width {
    /// Each element is loaded or stored alone.
    Single,
    /// Packs have as many elements as a patch has lanes. If the lane axis has a border, `even` says
    /// whether the length of that axis is a whole number of packs.
    Packed { phase: usize, even: bool },
    /// The elements come through a tile in shared memory.
    Staged,
}

/// How the source finds one operand's elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Addressing {
    /// The operand whose address, strides and width are used for it. That is its own slot, unless it
    /// is one of several neighbours in a stencil, which share their loads.
    pub leader: Slot,
    /// Its element at an index is the leader's at that index plus `shift`, and then `rest` elements
    /// further on. For example, the green of an RGB image has the red for its leader, and a `rest` of 1.
    pub shift: SmallVec<[isize; 4]>,
    pub rest: isize,
    /// A position in [`Variant::layouts`].
    pub layout: usize,
    pub width: Width,
    /// For each of its moves, the border that it is, or `None` if it is indirect. A border has a
    /// stride of 1, and is all that moves the operand along its axis.
    pub borders: SmallVec<[Option<AxisBorder>; 3]>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Variant {
    pub(super) kind: KernelKind,
    /// Whether indices and offsets need 64 bits.
    pub(super) wide: bool,
    /// How many axes are not reduced, scanned or transformed.
    pub(super) outer: usize,
    /// The last axis, or else the last outer one.
    pub(super) lane_axis: usize,
    /// How many indices a patch has along each axis.
    pub(super) patch: Dims,
    pub(super) skew: usize,
    /// How many patches a thread loads before it computes the first.
    pub(super) unroll: usize,
    /// The different lists of strides among the operands.
    pub(super) layouts: Vec<SmallVec<[Stride; 4]>>,
    pub(super) operands: Vec<Addressing>,
    /// One for each of the program's passes.
    pub(super) tilings: Vec<Tiling>,
    /// One for each of the kernel's crops. At most one in each pass is a parameter.
    pub(super) crops: Vec<Crop>,
    /// For a tiled kernel, the function that writes its totals, and then its entry point. For one with
    /// bands, all its code as one text.
    pub(super) code: Vec<String>,
}

impl Variant {
    pub(super) fn rank(&self) -> usize {
        self.patch.len()
    }

    pub(super) fn lanes(&self) -> usize {
        self.patch[self.lane_axis]
    }

    /// Whether this is a reduction or a scan whose lanes run along an outer axis, as when the
    /// columns of a row-major matrix are summed.
    pub(super) fn columns(&self) -> bool {
        self.lane_axis < self.outer
            && matches!(self.kind, KernelKind::Reduce | KernelKind::Scan | KernelKind::LongScan)
    }

    /// How many results of each reduction a patch adds to. A patch of four columns adds to four.
    pub(super) fn results(&self) -> usize {
        if self.outer == self.rank() && !self.columns() {
            1
        } else {
            self.patch[..self.outer].iter().product()
        }
    }

    /// Whether the kernel can use scratch memory, and so has a second entry point that merges or
    /// clears what is there.
    pub fn has_assist(&self) -> bool {
        matches!(
            self.kind,
            KernelKind::Reduce
                | KernelKind::Stencil { .. }
                | KernelKind::Product { .. }
                | KernelKind::LongScan
                | KernelKind::Layers { reduces: true }
                | KernelKind::Fft { chaining: Chaining::Tickets, .. }
        )
    }

    pub(super) fn operand(&self, slot: Slot) -> &Addressing {
        &self.operands[usize::from(slot)]
    }

    /// Whether an operand comes through a tile that is transposed in shared memory.
    pub(super) fn is_staged(&self, slot: Slot) -> bool {
        matches!(self.kind, KernelKind::Tile { .. }) && self.operand(slot).width == Width::Staged
    }

    pub(super) fn strides(&self, slot: Slot) -> &[Stride] {
        &self.layouts[self.operand(slot).layout]
    }

    /// How many elements one load or store of an operand moves.
    pub(super) fn pack_len(&self, slot: Slot) -> usize {
        if let Width::Packed { .. } = self.operand(slot).width { self.lanes() } else { 1 }
    }

    /// How many patches cover an axis.
    pub(super) fn patches(&self, shape: &[usize], axis: usize) -> usize {
        (shape[axis] + if axis == self.lane_axis { self.skew } else { 0 })
            .div_ceil(self.patch[axis])
    }

    /// How far apart the furthest neighbours of the stencils lie along an axis.
    pub(super) fn stencil_span(&self, axis: usize) -> usize {
        let shifts = || self.operands.iter().map(|operand| operand.shift[axis]);
        shifts().max().unwrap_or(0).abs_diff(shifts().min().unwrap_or(0))
    }

    /// The positions of an operand's indirect moves.
    pub(super) fn indirect_moves(&self, program: &Program, slot: Slot) -> SmallVec<[Value; 4]> {
        let moves = program.moves_of(slot).zip(&self.operand(slot).borders);
        moves.filter(|(_, border)| border.is_none()).map(|(by, _)| by).collect()
    }

    /// For each value, the axes along which it can differ.
    pub(super) fn dependencies(&self, program: &Program) -> Vec<AxisSet> {
        program.dependencies(self.outer, |slot| {
            AxisSet::of(self.rank(), |axis| self.strides(slot)[axis] != Stride::Fixed(0))
        })
    }
}
