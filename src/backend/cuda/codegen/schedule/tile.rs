//! Tiles, for inputs that are contiguous along another axis than the output.

use super::super::target::WARP;
use super::super::usage::Role;
use super::super::variant::{KernelKind, Variant, Width};
use super::facts::KernelFacts;
use crate::ir::SECTOR_BYTES;

/// Bounds the tiles of a block. With their padding they stay under 48 KiB.
const TILE_BYTES: usize = 40 << 10;

impl KernelFacts<'_> {
    /// Makes the kernel a tile if that would pay, and says whether it did.
    pub(super) fn tile(&self, variant: &mut Variant) -> bool {
        let (kernel, last) = (self.kernel, self.kernel.shape.len() - 1);
        let size = |slot: usize| self.usage.operands[slot].size;
        let dense_axis = |slot: usize| {
            let step = |axis: usize| self.strides[slot][axis].unsigned_abs();
            let axis = (0..last).filter(|&axis| step(axis) != 0).min_by_key(|&axis| step(axis))?;
            // Radices of up to a sector still share their memory transactions.
            let dense =
                step(axis) < step(last) && step(axis).saturating_mul(size(slot)) <= SECTOR_BYTES;
            (dense && variant.operands[slot].borders.iter().all(Option::is_some)).then_some(axis)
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
        let slack = self.sector_of_odd_rows().filter(|&len| across >= WARP && 4 * len <= along);
        let (slack, mut bytes) = (slack.unwrap_or(0), 0);
        for slot in staged {
            bytes += size(slot) * across * (along + slack);
            if bytes <= TILE_BYTES {
                variant.operands[slot].width = Width::Staged;
            }
        }
        variant.kind = KernelKind::Tile { axis, across, along, slack };
        true
    }

    /// The elements in a sector of a large kernel's first output, if its rows start within sectors.
    /// A sector that two blocks each write a part of costs far more than one that is written whole.
    fn sector_of_odd_rows(&self) -> Option<usize> {
        let slot = usize::from(self.kernel.program.outputs[0].target());
        let (output, len) =
            (&self.kernel.operands[slot], SECTOR_BYTES / self.usage.operands[slot].size);
        let (&step, rows) = output.strides.split_last()?;
        let is_odd = rows.iter().any(|by| !by.unsigned_abs().is_multiple_of(len));
        (self.is_large && step == 1 && output.jumps.is_empty() && is_odd).then_some(len)
    }
}
