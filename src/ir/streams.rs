//! Where a layer's loads and stores lie in its interior, so that neighbours can share them.
//!
//! A *stream* is an array as a layer goes through it. Loads of one stream differ only by constant
//! *shifts*. For example, `x[i - 1] + x[i + 1]` has one stream, and a thread that takes four indices
//! needs six of its elements, not eight.

use std::cmp::Reverse;

use smallvec::{SmallVec, smallvec};

use super::interior::Interior;
use super::tiles::{Along, HeldRead, ROW_GRAIN};
use super::{ALIGNMENT, Kernel, Op, Slot};
use crate::element::DType;
use crate::layout::Strides;
use crate::shared_sort::SharedSort;

/// A load joins a stream in memory only if another of its loads is at most this far away along each
/// dimension. Loads that are further apart have little to share, so their distance stays a parameter.
const MAX_GAP: usize = 4;

#[derive(Clone, Debug)]
pub(crate) struct Stream {
    /// The operand of its first load, or of its store.
    pub slot: Slot,
    pub dtype: DType,
    /// If it is held, the layer that gives it and the number of that output.
    pub held: Option<(usize, usize)>,
    /// The elements from one index to the next along each of its *dimensions*. That of the last is 1.
    /// The dimensions of a held value are its axes, and all but the last are given as [`ROW_GRAIN`].
    pub pitches: Strides,
    /// For each of the layer's axes, the dimension that it goes along.
    pub axes: SmallVec<[Along; 4]>,
    /// In memory, the offset from its operand's base of the element at index 0 with no shift.
    pub offset: isize,
    /// The position of that element among those between two aligned addresses.
    pub phase: isize,
    /// Its operands, each with a shift along each dimension.
    pub shifts: Vec<(Slot, Strides)>,
}

impl Stream {
    /// The streams of the loads that a layer needs in its interior. A load whose offsets are uneven
    /// there, as a gather's are, is in none.
    pub fn loaded(kernel: &Kernel, interior: &Interior, reads: &[HeldRead]) -> Vec<Self> {
        let (mut streams, needed) = (Vec::<Self>::new(), interior.needed(kernel));
        for (instr, _) in kernel.program.values.iter().zip(needed).filter(|pair| pair.1) {
            let Op::Load(slot) = instr.op else { continue };
            let own = match reads.iter().find(|read| read.slot == slot) {
                Some(read) => Some(Self::held(kernel, interior, read, instr.dtype)),
                None => Self::in_memory(kernel, interior, slot, instr.dtype),
            };
            let Some(own) = own else { continue };
            match streams.iter_mut().find_map(|known| Some((known.shift_to(&own, kernel)?, known)))
            {
                Some((shift, known)) => known.shifts.push((slot, shift)),
                None => streams.push(own),
            }
        }
        streams
    }

    fn held(kernel: &Kernel, interior: &Interior, read: &HeldRead, dtype: DType) -> Self {
        let (mut shift, mut axes) = (read.origin.clone(), read.axes.clone());
        for (by, &(axis, step)) in kernel.program.moves_of(read.slot).zip(&read.moves) {
            let position = interior.position(by).expect("a held value is read evenly");
            shift[axis] += step * position.constant;
            axes[axis].1 += step * position.strides[axis];
        }
        let mut pitches: Strides = smallvec![ROW_GRAIN as isize; shift.len()];
        pitches[shift.len() - 1] = 1;
        let (slot, held) = (read.slot, Some((read.layer, read.output)));
        Self { slot, dtype, held, pitches, axes, offset: 0, phase: 0, shifts: vec![(slot, shift)] }
    }

    /// The stream of one operand in memory, if its offsets are even in the interior.
    pub fn in_memory(
        kernel: &Kernel,
        interior: &Interior,
        slot: Slot,
        dtype: DType,
    ) -> Option<Self> {
        let offset = interior.offset(kernel, slot)?;
        // Short strides all go along the last dimension, so that one load can serve several steps.
        let is_short = |stride: isize| stride.unsigned_abs() <= ROW_GRAIN;
        let long = offset.strides.iter().filter(|&&stride| !is_short(stride));
        let mut pitches: Strides = long.map(|stride| stride.abs()).chain([1]).collect();
        pitches.order_by_key(|&pitch| Reverse(pitch));
        pitches.dedup();
        let along = |&stride: &isize| {
            let pitch = if is_short(stride) { 1 } else { stride.abs() };
            (pitches.partition_point(|&own| own > pitch), stride / pitch)
        };
        let axes = offset.strides.iter().map(along).collect();
        let base = kernel.operands[usize::from(slot)].base as isize / dtype.size() as isize;
        let phase = (base + offset.constant).rem_euclid(ROW_GRAIN as isize);
        let (offset, shifts) = (offset.constant, vec![(slot, smallvec![0; pitches.len()])]);
        Some(Self { slot, dtype, held: None, pitches, axes, offset, phase, shifts })
    }

    /// The shift with which the one load of another stream can join this.
    fn shift_to(&self, other: &Self, kernel: &Kernel) -> Option<Strides> {
        let form = |own: &Self| (own.dtype, own.held);
        if form(self) != form(other) || self.pitches != other.pitches || self.axes != other.axes {
            return None;
        }
        if self.held.is_some() {
            return Some(other.shifts[0].1.clone());
        }
        let [first, own] = [self, other].map(|own| &kernel.operands[usize::from(own.slot)]);
        if own.allocation.is_none()
            || first.allocation != own.allocation
            || is_nested(kernel, self.slot) != is_nested(kernel, other.slot)
        {
            return None;
        }
        let bytes = own.base.wrapping_sub(first.base) as isize;
        let mut rest = bytes / self.dtype.size() as isize + other.offset - self.offset;
        let nearest = |&pitch: &isize| {
            let steps = (rest + pitch / 2).div_euclid(pitch);
            rest -= steps * pitch;
            steps
        };
        let shift: Strides = self.pitches.iter().map(nearest).collect();
        let is_near = |(_, known): &(Slot, Strides)| {
            known.iter().zip(&shift).all(|(one, other)| one.abs_diff(*other) <= MAX_GAP)
        };
        self.shifts.iter().any(is_near).then_some(shift)
    }

    /// How many elements one load moves, for patches of this shape in a kernel with `rank` tiled axes.
    pub fn pack_len(&self, patch: &[usize], rank: usize) -> usize {
        let last = self.pitches.len() - 1;
        // A patch starts at a multiple of its length along the last tiled axis and the looped ones.
        let grain = |(axis, &(dimension, step)): (usize, &Along)| match dimension == last {
            true if axis + 1 >= rank => step * patch[axis] as isize,
            true => step,
            false => self.pitches[dimension],
        };
        let is_alone = self.shifts.len() == 1
            && self.axes.iter().all(|&(dimension, step)| dimension != last || step == 0);
        let most = if is_alone { 1 } else { ROW_GRAIN.min(ALIGNMENT / self.dtype.size()) };
        let bits =
            self.axes.iter().enumerate().map(grain).fold(most as isize, |all, own| all | own);
        1 << bits.trailing_zeros()
    }

    /// Likewise for a store, whose packs must have no gaps.
    pub fn stored_pack_len(&self, patch: &[usize], rank: usize) -> usize {
        let (bits, dense) = (self.pack_len(patch, rank) as isize, (self.pitches.len() - 1, 1));
        if self.axes[rank - 1] == dense { 1 << (bits | self.phase).trailing_zeros() } else { 1 }
    }

    /// The position along each dimension of a load with this shift, at a distance from a patch's corner.
    pub fn position(&self, shift: &Strides, delta: &[isize]) -> Strides {
        let mut position = shift.clone();
        for (&(dimension, step), by) in self.axes.iter().zip(delta) {
            position[dimension] += step * by;
        }
        position
    }
}

/// Whether an operand is read through a border of a border, as a slice of a padded array is under a
/// filter. Loops move such slices, so their distance from the plain array stays a parameter too.
fn is_nested(kernel: &Kernel, slot: Slot) -> bool {
    let program = &kernel.program;
    let has_moves = |slot: Slot| program.moves_of(slot).len() > 0;
    program.moves_of(slot).any(|by| program.op(by).operand().is_some_and(has_moves))
}
