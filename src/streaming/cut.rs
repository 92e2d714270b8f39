//! The shapes and sizes of a stream's chunks. Nothing here touches a device.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::{Chunks, OP};
use crate::array::Region;
use crate::element::{DType, Element};
use crate::error::{Error, Result};
use crate::expr::{Pad, check_axis};
use crate::graph::ops::Border;
use crate::layout::{self, Dims};

/// The slots that keep a device busy: one chunk comes in, one is computed, and one goes out.
const SLOTS: usize = 3;
/// The bytes that a copy moves in the time that it takes to start one more chunk, about 5 µs.
const OVERHEAD_BYTES: usize = 256 << 10;
/// Copies gain nothing from larger chunks than this, and pinned buffers are slow to allocate.
const LARGE_BYTES: usize = 32 << 20;
/// A chunk of any axis but the first lies in separate runs, each of which costs a seek or a system
/// call. To make them this long, a chunk may grow to `LARGEST_BYTES`.
const RUN_BYTES: usize = 64 << 10;
const LARGEST_BYTES: usize = 128 << 20;

/// The source or the sink.
pub(super) struct End {
    pub dtype: DType,
    pub shape: Dims,
    pub axis: usize,
    /// Whether a slot has a pinned buffer for it, besides the one on the device.
    pub is_staged: bool,
}

impl End {
    pub fn new(dtype: DType, shape: &[usize], axis: i128, is_staged: bool) -> Result<Self> {
        layout::check_shape(OP, shape, dtype)?;
        Ok(Self { dtype, shape: shape.into(), axis: check_axis(OP, axis, shape.len())?, is_staged })
    }

    /// The shape of `len` indices.
    pub fn shape_of(&self, len: usize) -> Dims {
        let mut shape = self.shape.clone();
        shape[self.axis] = len;
        shape
    }

    /// The number of elements in `len` indices.
    pub fn count(&self, len: usize) -> usize {
        layout::count(&self.shape_of(1)).saturating_mul(len)
    }

    pub fn region(&self, indices: Range<usize>) -> Region {
        let mut region: Region = self.shape.iter().map(|&len| 0..len).collect();
        region[self.axis] = indices;
        region
    }

    fn bytes(&self, len: usize) -> usize {
        self.count(len).saturating_mul(self.dtype.size())
    }

    /// The fewest indices whose runs have `RUN_BYTES`, or 1 if a chunk has no gaps.
    fn len_of_long_runs(&self) -> usize {
        let run = layout::count(&self.shape[self.axis + 1..]) * self.dtype.size();
        if layout::count(&self.shape[..self.axis]) > 1 { RUN_BYTES.div_ceil(run.max(1)) } else { 1 }
    }
}

pub(super) struct Cut {
    pub source: End,
    pub sink: End,
    /// The length of the chunks' axis.
    pub len: usize,
    /// The size that the user has asked for.
    pub fixed: Option<usize>,
    pub halo: usize,
    pub border: Border,
    wraps: bool,
}

/// Where the elements of a chunk and its halo come from.
pub(super) struct Fetch {
    /// The ranges of the source's axis that are read, one after another.
    pub ranges: SmallVec<[Range<usize>; 2]>,
    /// How many indices padding adds before and after them.
    pub padding: (usize, usize),
}

/// How much of one device's memory a stream takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Sizes {
    /// The indices in a chunk.
    pub chunk: usize,
    pub slots: usize,
    /// The bytes that are left for the temporaries of the work.
    pub spare: usize,
}

impl Cut {
    pub fn new<T: Element>(source: End, sink: End, chunks: &Chunks<T>) -> Result<Self> {
        let len = source.shape[source.axis];
        if sink.shape[sink.axis] != len {
            let why = format!(
                "the sink's axis {} must be as long as the source's axis {}; if the work moves that \
                 axis, name it with `Chunks::sink_axis`",
                sink.axis, source.axis
            );
            return Err(Error::misfit(OP, &source.shape, &sink.shape, &why));
        }
        if chunks.size == Some(0) {
            return Err(Error::invalid(OP, "the size of a chunk must not be 0"));
        }
        let (halo, mode) = chunks.halo;
        let padded = source.shape_of(len.saturating_add(halo.saturating_mul(2)));
        layout::check_shape(OP, &padded, source.dtype)?;
        let (border, wraps) = (mode.border(), matches!(mode, Pad::Wrap));
        Ok(Self { source, sink, len, fixed: chunks.size, halo, border, wraps })
    }

    /// What to read for a chunk.
    ///
    /// A halo that passes an end of the source is made by padding what was read. For example, the
    /// chunk `0..4` with a halo of 2 reads `0..6` and pads 2 before it. That always includes the
    /// elements that a mirror image shows. But `Pad::Wrap` needs those of the other end, so on an
    /// axis of 10 it reads `8..10` and `0..6`.
    pub fn fetch(&self, chunk: &Range<usize>) -> Fetch {
        let (before, after) = (
            self.halo.saturating_sub(chunk.start),
            (chunk.end + self.halo).saturating_sub(self.len),
        );
        let inside = chunk.start + before - self.halo..chunk.end + self.halo - after;
        let (ranges, padding) = match (before, after) {
            (1.., 0) if self.wraps => (smallvec![self.len - before..self.len, inside], (0, 0)),
            (0, 1..) if self.wraps => (smallvec![inside, 0..after], (0, 0)),
            _ => (smallvec![inside], (before, after)),
        };
        Fetch { ranges, padding }
    }

    /// The most indices that are read for a chunk of `size`.
    pub fn fetched(&self, size: usize) -> usize {
        (size + 2 * self.halo).min(if self.wraps { 2 * self.len } else { self.len })
    }

    /// The sizes for one of `devices` devices, which has `room` bytes left. The slots take up to
    /// half of them. If even one slot with one index takes more, the allocation decides.
    pub fn sizes(&self, devices: usize, room: usize) -> Sizes {
        let mut chunk = self.fixed.unwrap_or_else(|| self.fastest_size(devices)).min(self.len);
        while self.fixed.is_none() && chunk > 1 && self.slot_bytes(chunk) > room / 2 / SLOTS {
            chunk = power_of_two_below(chunk - 1);
        }
        let fitting = room / 2 / self.slot_bytes(chunk).max(1);
        // With few chunks, the devices that start first must not take them all.
        let slots = fitting.min(self.len.div_ceil(chunk).div_ceil(devices)).clamp(1, SLOTS);
        let left = room.saturating_sub(self.slot_bytes(chunk).saturating_mul(slots));
        // A quarter is kept for the rounding of blocks, and for the scratch memory of libraries.
        Sizes { chunk, slots, spare: left - left / 4 }
    }

    /// Each chunk has a fixed overhead, while the first chunk's way in and the last one's way out
    /// overlap nothing. The sum of both is least at the geometric mean of the overhead and a
    /// device's share: 16 MiB for a share of 1 GiB.
    fn fastest_size(&self, devices: usize) -> usize {
        let share = self.len.div_ceil(devices);
        let index = self.source.bytes(1).max(self.sink.bytes(1));
        if index == 0 {
            return self.len;
        }
        let bytes = (share * index).saturating_mul(OVERHEAD_BYTES).isqrt().min(LARGE_BYTES);
        let for_runs = self.source.len_of_long_runs().max(self.sink.len_of_long_runs());
        // No index should be read more than twice for the sake of halos.
        let wanted = for_runs.max(2 * self.halo).min(LARGEST_BYTES / index).min(share);
        // A power of two keeps every chunk as well aligned as the first.
        power_of_two_below((bytes / index).max(wanted))
    }

    fn slot_bytes(&self, size: usize) -> usize {
        let buffers = |side: &End, len| side.bytes(len) * (1 + usize::from(side.is_staged));
        buffers(&self.source, self.fetched(size)) + buffers(&self.sink, size)
    }
}

/// The greatest power of two that is at most `limit`, or 1.
pub(super) fn power_of_two_below(limit: usize) -> usize {
    1 << limit.max(1).ilog2()
}
