//! Recurrences: whether each thread loads for itself, and how many steps are loaded at once.

use super::super::recurrence::{HELPERS, RELAY_BLOCKS, StepValues};
use super::super::target::WARP;
use super::super::usage::Role;
use super::super::variant::{KernelKind, Variant};
use super::facts::{CODE_BUDGET, KernelFacts};
use crate::ir::SECTOR_BYTES;

/// The most steps that a thread loads for at once, and the most bytes that it loads for them.
const MOST_STEPS: usize = 16;
const ROUND_BYTES: usize = 256;
/// The bytes that each multiprocessor must have under way in order to keep the memory busy.
const BUSY_BYTES: usize = 32 << 10;
/// The threads that it needs to keep busy with arithmetic, if each has several lines.
const BUSY_THREADS: usize = 256;
/// The most shared memory of a block that relays. Five such blocks fit on a large multiprocessor.
const SHEET_BYTES: usize = 40 << 10;
/// The most bytes of inputs and results for the steps that a walker takes at once.
const WALKED_BYTES: usize = 128;
/// Lines that lie side by side are taken this many at a time, as memory is slow in narrower pieces.
const LEAST_COLUMNS: usize = 2 * SECTOR_BYTES / 4;
/// A chunk has at least the steps that fill a sector, if they are of four bytes.
const LEAST_STEPS: usize = SECTOR_BYTES / 4;

impl KernelFacts<'_> {
    pub(super) fn walk_lines(&self, variant: &mut Variant) {
        let (shape, last) = (&self.kernel.shape, self.kernel.shape.len() - 1);
        let (lines, processors) =
            (shape[..last].iter().product::<usize>(), self.target.multiprocessors);
        // A thread takes several lines side by side, which share their loads, if there are enough.
        if variant.lane_axis < last {
            self.pack(variant, 2 * CODE_BUDGET);
            if lines / variant.lanes() < BUSY_THREADS * processors {
                self.fit_lanes(variant, 1);
            }
        }
        let (lanes, axis) = (variant.lanes(), variant.lane_axis);
        let moving = self.usage.slots(Role::Loaded).filter(|&slot| self.spacings[slot][last] != 0);
        let loaded = |slot: usize| {
            self.usage.operands[slot].size * if self.spacings[slot][axis] != 0 { lanes } else { 1 }
        };
        let bytes = moving.map(loaded).sum::<usize>().max(1);
        let budget = if self.is_large { 2 * CODE_BUDGET } else { CODE_BUDGET };
        let steps = (ROUND_BYTES / bytes).min(budget / self.usage.cost / lanes);
        variant.kind = KernelKind::Recurrence;
        variant.unroll = 1 << steps.clamp(1, MOST_STEPS / lanes.min(2)).ilog2();

        let is_idle = lines.saturating_mul(variant.unroll * bytes) < BUSY_BYTES * processors;
        if shape[last] >= LEAST_STEPS && lanes == 1 && (axis == last || is_idle) {
            self.relay(variant, lines);
        }
    }

    /// Has blocks relay the lines, in the largest chunks that fit, if any do.
    fn relay(&self, variant: &mut Variant, all: usize) {
        let (program, last) = (&self.kernel.program, self.kernel.shape.len() - 1);
        let StepValues { inputs, results, .. } =
            StepValues::of(program, &variant.dependencies(program), last);
        let bytes: usize = inputs.iter().chain(&results).map(|&at| program.dtype(at).size()).sum();
        let bytes = bytes.max(1);
        // Few lines are spread over all the multiprocessors.
        let least = if variant.lane_axis == last { 1 } else { LEAST_COLUMNS.min(all) };
        let blocks = RELAY_BLOCKS * self.target.multiprocessors;
        let spread = (all / blocks).clamp(least, WARP).next_power_of_two();
        let len = self.kernel.shape[last].next_power_of_two();
        for each in (0..=MOST_STEPS.ilog2()).rev().map(|bits| 1 << bits) {
            let cells = each * HELPERS;
            let steps = (cells / spread).clamp(LEAST_STEPS, len);
            let lines = cells / steps;
            let is_filled = lines <= HELPERS.min(all.next_power_of_two());
            let fits = 2 * steps * (lines | 1) * bytes <= SHEET_BYTES;
            if fits && (each == 1 || (is_filled && each * self.usage.cost <= 2 * CODE_BUDGET)) {
                let walked =
                    variant.unroll.min(steps).min(1 << (WALKED_BYTES / bytes).max(1).ilog2());
                (variant.kind, variant.unroll) = (KernelKind::Relay { lines, steps, walked }, each);
                return;
            }
        }
    }
}
