//! Tiles, for inputs that are contiguous along another axis than the output.

use super::super::usage::Role;
use super::super::variant::{Frame, Variant, Width};
use super::Facts;
use crate::ir::Slot;

/// Bounds the tiles of a block. With their padding they stay under 48 KiB.
const TILE_BYTES: usize = 40 << 10;

impl Facts<'_> {
    /// Makes the frame a tile if that would pay, and says whether it did.
    pub(super) fn tile(&self, variant: &mut Variant) -> bool {
        let (kernel, last) = (self.kernel, self.kernel.shape.len() - 1);
        let size = |slot: usize| self.usage.operands[slot].size;
        let dense_axis = |slot: usize| {
            let reach = |axis: usize| self.strides[slot][axis].unsigned_abs();
            let axis =
                (0..last).filter(|&axis| reach(axis) != 0).min_by_key(|&axis| reach(axis))?;
            // Steps of up to a sector still share their memory transactions.
            let dense = reach(axis) < reach(last) && reach(axis).saturating_mul(size(slot)) <= 32;
            (dense && variant.borders(&kernel.program, slot as Slot).iter().all(Option::is_some))
                .then_some(axis)
        };
        let Some(axis) = self.usage.slots(Role::Loaded).find_map(dense_axis) else { return false };
        let staged: Vec<usize> =
            self.usage.slots(Role::Loaded).filter(|&slot| dense_axis(slot) == Some(axis)).collect();

        let (across_len, along_len) = (kernel.shape[axis], kernel.shape[last]);
        let roomy = staged.iter().copied().map(size).sum::<usize>() <= 4 && along_len >= 64;
        let side = if roomy { 64 } else { 32 };
        let across = across_len.next_power_of_two().min(side);
        let along = side * side / across;
        // Short rows leave most of a tile empty, and the cache holds what they skip over.
        if along_len * 2 < along || self.usage.slots(Role::Scattered).next().is_some() {
            return false;
        }
        let mut bytes = 0;
        for slot in staged {
            bytes += size(slot) * side * side;
            if bytes <= TILE_BYTES {
                variant.reaches[slot].width = Width::Staged;
            }
        }
        variant.frame = Frame::Tile { axis, across, along };
        true
    }
}
