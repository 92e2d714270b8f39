//! Giving a thread several indices along an axis on which much of a kernel's work does not depend.
//!
//! For example, a kernel that warps a stack of images has the same coordinates and weights for each
//! image. A thread that takes one pixel of four images finds them once, and not four times.

use super::super::target::{THREADS, WARP};
use super::super::usage::Role;
use super::super::variant::{KernelKind, Variant};
use super::facts::{CODE_BUDGET, KernelFacts};
use crate::ir::{Instr, Op, Slot};
use crate::layout;

/// The most indices that a thread takes along such an axis. More would spare little of the rest.
const MOST: usize = 4;
/// A GPU does about this many additions while it moves one byte to or from its L2 cache.
const ADDITIONS_FOR_A_BYTE: usize = 8;
/// An operand of up to this many bytes stays in the L1 cache.
const L1_BYTES: usize = 64 << 10;

impl KernelFacts<'_> {
    /// Extends the patch of a map or a scatter along the axis where that spares most, if it spares a
    /// noticeable part of the work and leaves enough threads to fill the GPU.
    pub(super) fn share_batches(&self, variant: &mut Variant) {
        let (program, shape, lanes) = (&self.kernel.program, &self.kernel.shape, variant.lanes());
        let depends = variant.dependencies(program);
        // The work and the code of one patch's values that depend on an axis, or that do not.
        let total = |axis: usize, varying: bool| {
            let values = program.values.iter().zip(&depends);
            let chosen = values.filter(|(_, axes)| !axes.is_empty() && axes.has(axis) == varying);
            chosen.fold((0, 0), |(work, code), (&instr, axes)| {
                let copies = if axes.has(variant.lane_axis) { lanes } else { 1 };
                (work + copies * self.effort(instr), code + copies * program.cost(instr))
            })
        };
        let stored = program.outputs.iter().map(|&output| program.stored(output).size());
        let storing = lanes * ADDITIONS_FOR_A_BYTE * stored.sum::<usize>();
        let threads = layout::count(shape) / lanes;
        let choice = |axis: usize| {
            let ((shared, shared_code), (own, own_code)) = (total(axis, false), total(axis, true));
            let fits = |&side: &usize| {
                shared_code + side * own_code <= 2 * CODE_BUDGET
                    && threads / side >= self.target.threads()
            };
            let work = |side: usize| shape[axis].div_ceil(side) * (shared + side * (own + storing));
            let side = (1..=MOST.min(shape[axis])).filter(fits).min_by_key(|&side| work(side))?;
            // Fewer and longer threads hide less of their latency, which a small gain would not pay for.
            (8 * work(side) < 7 * work(1)).then_some((1024 * work(side) / work(1), axis, side))
        };
        let axes = (0..shape.len()).filter(|&axis| axis != variant.lane_axis);
        if let Some((_, axis, side)) = axes.filter_map(choice).min() {
            variant.patch[axis] = side;
        }
    }

    /// Gives a block a compact box of indices, if a map samples images at coordinates that
    /// follow just its last two axes. Those of a long row cross the image at a slant, and use little of each
    /// sector that they load, while the rows of a box share their sectors. It is a stencil with no window.
    pub(super) fn box_gathers(&self, variant: &mut Variant) {
        let (kernel, program, last) = (self.kernel, &self.kernel.program, variant.lane_axis);
        let (shape, depends) = (&kernel.shape, variant.dependencies(program));
        let Some(across) = last.checked_sub(1) else { return };
        let samples = |slot: usize| {
            let moves = variant.indirect_moves(program, slot as Slot).into_iter();
            let slanted = moves
                .map(|by| depends[usize::from(by)])
                .filter(|axes| axes.iter().eq([across, last]));
            slanted.count() >= 2
                && kernel.offsets(slot as Slot).len() * self.usage.operands[slot].size > L1_BYTES
        };
        let batch = (0..last).find(|&axis| variant.patch[axis] > 1);
        let march = batch.unwrap_or(across.saturating_sub(1));
        let is_filled = shape[last] >= 4 * WARP
            && shape[across] >= 4 * THREADS / WARP
            && layout::count(shape) >= 4 * self.target.threads();
        if variant.kind == KernelKind::Map
            && is_filled
            && self.usage.slots(Role::Loaded).any(samples)
        {
            if batch.is_none() {
                variant.patch[march] =
                    (CODE_BUDGET / self.usage.cost).clamp(1, MOST.min(shape[march]));
            }
            variant.kind = KernelKind::Stencil { march, across, has_window: false };
        }
    }

    /// About how many additions a value takes as long as.
    fn effort(&self, instr: Instr) -> usize {
        let (kernel, cost) = (self.kernel, self.kernel.program.cost(instr));
        match instr.op {
            Op::Load(slot) if kernel.offsets(slot).len() * instr.dtype.size() > L1_BYTES => {
                // Loads from one array mostly find what the first of them has brought into the L1 cache.
                let own = kernel.operands[usize::from(slot)].allocation;
                let alike = kernel.operands.iter().filter(|other| other.allocation == own).count();
                cost + ADDITIONS_FOR_A_BYTE * instr.dtype.size() / alike
            }
            _ => cost,
        }
    }
}
