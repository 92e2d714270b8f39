//! Several kernels as the *layers* of one, which takes its arrays tile by tile.
//!
//! A block of threads runs the layers in turn for one tile. What a layer gives to later ones is *held*
//! in the block's shared memory. They read it at neighbours, so the layer computes a *region* that is
//! the tile and a *halo* around it. For example, a blur of 5 × 5 with tiles of 32 × 128 has these layers:
//!
//! | Layer | Region | Reads | Writes |
//! |---|---|---|---|
//! | Down the columns | `0..32`, `-2..130` | The image | A held value |
//! | Along the rows | `0..32`, `0..128` | That value | The result |
//!
//! Each layer is an ordinary kernel, with its own shape and borders, and computes at each index just
//! what it would alone. It skips the part of its region that is outside its shape, except along a
//! *periodic* axis, where the region goes on from the other end.

use std::ops::Range;

use smallvec::SmallVec;

use super::{Slot, Tuning};
use crate::layout::{AxisSet, Dims, Strides};

/// The threads in a block of a tiled kernel.
pub(crate) const TILE_THREADS: usize = 256;
/// The rows of a held value start and end at multiples of this many indices, which is the most that
/// one instruction loads.
pub(crate) const ROW_GRAIN: usize = 4;

/// A range of indices along each axis.
pub(crate) type IndexBox = SmallVec<[Range<isize>; 4]>;

#[derive(Clone, Debug, Default)]
pub(crate) struct Tiles {
    /// The lengths of a tile, in a layer whose scale is 1.
    pub tile: Dims,
    /// How many tiles lie along each axis.
    pub counts: Dims,
    /// One for each of [`Program::layers`](super::Program::layers).
    pub layers: Vec<Layer>,
    pub shared_bytes: usize,
    /// How many blocks should fit on a multiprocessor at once.
    pub resident: usize,
    /// What [`Kernel::words`](super::Kernel::words) gives.
    pub words: usize,
    /// Whether indices and offsets need 64 bits.
    pub is_wide: bool,
}

/// One layer. Its first axes are those of the tiles. If it has more, it is *looped*: its outputs
/// are reductions over those further axes, and one thread adds up all the terms of a result.
#[derive(Clone, Debug, Default)]
pub(crate) struct Layer {
    pub shape: Dims,
    /// As [`Kernel::inner`](super::Kernel::inner). Only the last layer can reduce over axes that are tiled.
    pub inner: usize,
    /// Its part of the kernel's operands and scalars. Its program numbers them from 0.
    pub operands: Range<usize>,
    pub scalars: Range<usize>,
    /// How many of its indices stand for one of the tile's. It is 2 if a reader takes every other element.
    pub scale: Dims,
    pub periodic: AxisSet,
    /// The indices that it computes, counted from the tile's first.
    pub region: IndexBox,
    /// The indices that a thread takes at once in the [interior](super::Interior), along each of the
    /// layer's axes. Without it, every index is taken alone, which needs less code.
    pub patch: Option<Dims>,
    /// One for each output of its program.
    pub outputs: Vec<LayerOutput>,
    pub reads: Vec<HeldRead>,
}

/// Where an output of a layer goes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct LayerOutput {
    /// If it is held, where it starts in the shared memory, in bytes.
    pub held: Option<usize>,
    /// Whether the tile's own indices go to the output's operand. Those of the halo never do.
    pub is_stored: bool,
}

/// An axis of an array, and how many indices of it one step of something else takes.
pub(crate) type Along = (usize, isize);

/// A load of a held value. Its operand is not used.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct HeldRead {
    pub slot: Slot,
    /// The layer that gives the value, and the number of that output.
    pub layer: usize,
    pub output: usize,
    /// The index that is read is this, plus a part for each of the reader's `axes`, plus a part for each
    /// of the operand's `moves`.
    pub origin: Strides,
    pub axes: SmallVec<[Along; 4]>,
    pub moves: SmallVec<[Along; 2]>,
}

impl Tuning {
    /// Whether tiled kernels can be faster. They cannot where a patch is far longer than any of a
    /// layer's, as in a host device's interpreter, which keeps no values in registers.
    pub fn gains_by_tiles(&self) -> bool {
        self.patch as usize <= ROW_GRAIN
    }
}

impl Tiles {
    /// How many of a layer's indices a tile has along an axis.
    pub fn own_len(&self, layer: &Layer, axis: usize) -> usize {
        self.tile[axis] * layer.scale[axis]
    }

    /// Whether a layer's region reaches past its tile.
    pub fn has_halo(&self, layer: &Layer) -> bool {
        let is_own = |axis: usize| layer.region[axis] == (0..self.own_len(layer, axis) as isize);
        !(0..self.tile.len()).all(is_own)
    }
}

impl Layer {
    pub fn is_looped(&self) -> bool {
        self.shape.len() > self.scale.len()
    }
}

/// The indices that shared memory has room for, for a value that is computed in a region.
pub(crate) fn held_region(region: &IndexBox) -> IndexBox {
    let (mut held, last) = (region.clone(), region.len() - 1);
    held[last] = rounded_out(&region[last], ROW_GRAIN);
    held
}

/// The least range that has all of another, and starts and ends at multiples of `grain`.
pub(crate) fn rounded_out(range: &Range<isize>, grain: usize) -> Range<isize> {
    let down = |at: isize| at - at.rem_euclid(grain as isize);
    down(range.start)..-down(-range.end)
}
