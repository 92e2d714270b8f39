//! Stencils: loads that lie a few elements apart in one array, and the walk that reuses them.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::super::usage::Role;
use super::super::variant::{Border, Frame, Reach, Stride, Variant, Width};
use super::{CODE_BUDGET, Facts, LARGE, LOOP_BYTES};
use crate::ir::Slot;
use crate::layout;

/// Fewer loads than this are left apart: a loop over the distance between two, as in a
/// correlation, would otherwise compile a kernel for each distance.
const LEAST_LOADS: usize = 3;
const MAX_SHIFT: usize = 64;
/// The shortest axis that is worth walking along.
const LEAST_STEPS: usize = 16;
/// The registers, in bytes, for what a thread carries from step to step and what it loads in one.
const CARRIED_BYTES: usize = 288;
const STEP_BYTES: usize = 384;
const LEAST_CARRIED_BYTES: usize = 64;

impl Facts<'_> {
    /// Gives the loads of each stencil one leader, and says whether there were any.
    pub(super) fn share_neighbours(&self, variant: &mut Variant) -> bool {
        let mut groups: Vec<Vec<(usize, Reach)>> = Vec::new();
        for slot in self.usage.slots(Role::Loaded) {
            let near = groups
                .iter_mut()
                .find_map(|group| Some((self.relative(variant, group[0].0, slot)?, group)));
            match near {
                Some((reach, group)) => group.push((slot, reach)),
                None => groups.push(vec![(slot, variant.reaches[slot].clone())]),
            }
        }
        groups.retain(|group| group.len() >= LEAST_LOADS);
        let found = !groups.is_empty();
        groups.into_iter().flatten().for_each(|(slot, reach)| variant.reaches[slot] = reach);
        found
    }

    /// How to reach an operand from another, if it is a near neighbour.
    fn relative(&self, variant: &Variant, leader: usize, slot: usize) -> Option<Reach> {
        let (kernel, size) = (self.kernel, self.usage.operands[slot].size);
        let (first, own) = (&kernel.operands[leader], &kernel.operands[slot]);
        let is_alike = (first.allocation, &first.strides, &first.jumps)
            == (own.allocation, &own.strides, &own.jumps);
        if !is_alike || own.allocation.is_none() || size != self.usage.operands[leader].size {
            return None;
        }
        let mut shift: SmallVec<[isize; 4]> = smallvec![0; own.strides.len()];
        let [firsts, owns] =
            [leader, slot].map(|slot| variant.borders(&kernel.program, slot as Slot));
        for (first, own) in firsts.into_iter().zip(owns) {
            let (first, own) = first
                .zip(own)
                .filter(|(first, own)| Border { start: first.start, ..*own } == *first)?;
            let [from, to] =
                [first, own].map(|border| kernel.operands[usize::from(border.start)].base as isize);
            shift[own.axis] = to - from;
        }

        let mut rest = own.base.wrapping_sub(first.base) as isize / size as isize;
        let mut axes: Vec<usize> =
            (0..shift.len()).filter(|&axis| own.strides[axis] != 0).collect();
        axes.sort_by_key(|&axis| Reverse(own.strides[axis].unsigned_abs()));
        for axis in axes {
            let by = own.strides[axis];
            shift[axis] = (rest + by.abs() / 2).div_euclid(by.abs()) * by.signum();
            rest -= shift[axis] * by;
        }
        let is_near = shift
            .iter()
            .zip(&kernel.shape)
            .all(|(by, len)| by.unsigned_abs() <= MAX_SHIFT.min(len / 2));
        let takes_rest = rest == 0
            || matches!(variant.strides(slot as Slot)[variant.lane_axis], Stride::Fixed(2..));
        (is_near && takes_rest && rest.abs() < 4).then(|| Reach {
            leader: leader as Slot,
            shift,
            rest,
            ..variant.reaches[slot].clone()
        })
    }

    /// Has each thread walk along an axis, if there is a long one that its frame allows.
    pub(super) fn march(&self, variant: &mut Variant) {
        let (shape, lane_axis) = (&self.kernel.shape, variant.lane_axis);
        let is_reduction = variant.frame == Frame::Reduce;
        let axes = || {
            (if is_reduction { variant.outer } else { 0 }..lane_axis)
                .filter(|&axis| shape[axis] >= LEAST_STEPS)
        };
        let span = |axis: usize| {
            let shifts = || variant.reaches.iter().map(|reach| reach.shift[axis]);
            shifts().max().unwrap_or(0) - shifts().min().unwrap_or(0)
        };
        // The axis with the most neighbours, and among equals the one where they lie furthest apart.
        let march = axes().max_by_key(|&axis| {
            (span(axis), if span(axis) > 0 { -(axis as isize) } else { axis as isize })
        });
        let is_huge = layout::count(shape) >= 4 * LARGE * self.target.multiprocessors;
        let Some(march) = march.filter(|_| is_huge && lane_axis + 1 == shape.len()) else { return };
        let across = axes().rfind(|&axis| axis != march && span(axis) > 0).unwrap_or(march);

        // A walk leaves room for fewer threads, which a small window does not make up for.
        let steady = self.usage.slots(Role::Loaded).filter(|&slot| self.strides[slot][march] == 0);
        let steady: usize = steady.map(|slot| self.usage.operands[slot].size).sum();
        if self.window(variant, march).0 + steady < LEAST_CARRIED_BYTES {
            return;
        }

        // Fewer lanes make room for a long window.
        let mut narrower = variant.clone();
        while narrower.lanes() > 1 && self.window(&narrower, march).0 > CARRIED_BYTES {
            let lanes = narrower.lanes() / 2;
            self.fit_lanes(&mut narrower, lanes);
        }
        let carries = self.window(&narrower, march).0 <= CARRIED_BYTES;
        if carries {
            *variant = narrower;
        }

        // A step should have enough loads from memory under way, as few threads fit beside it.
        let (carried, loaded) = self.window(variant, march);
        let leaders = self
            .usage
            .slots(Role::Loaded)
            .filter(|&slot| usize::from(variant.reaches[slot].leader) == slot);
        let fresh: usize = leaders
            .filter(|&slot| self.strides[slot][march] != 0)
            .map(|slot| self.usage.operands[slot].size)
            .sum();
        let mut rows = (LOOP_BYTES / (fresh * variant.lanes()).max(1)).clamp(1, 4);
        let too_many = |rows: usize| {
            carried + rows * loaded > STEP_BYTES
                || rows * variant.lanes() * self.usage.weight > 3 * CODE_BUDGET
        };
        while rows > 1 && too_many(rows) {
            rows -= 1;
        }
        variant.patch[march] = rows;
        variant.frame = Frame::Stencil { march, across, carries };
    }

    /// The bytes that a thread would carry from one row to the next, and those that it would load.
    fn window(&self, variant: &Variant, march: usize) -> (usize, usize) {
        // For each line of packs along the axis, its least and its greatest shift.
        let mut lines = FxHashMap::<(Slot, SmallVec<[isize; 4]>), (isize, isize, usize)>::default();
        for slot in self.usage.slots(Role::Loaded).filter(|&slot| self.strides[slot][march] != 0) {
            let (reach, size) = (&variant.reaches[slot], self.usage.operands[slot].size);
            for lane in 0..variant.lanes() {
                let (mut line, step) =
                    (reach.shift.clone(), self.strides[slot][variant.lane_axis].clamp(-1, 4));
                let place = step * (line[variant.lane_axis] + lane as isize) + reach.rest;
                let (number, count) = match reach.width {
                    Width::Packed { phase, .. } => (
                        (place + phase as isize).div_euclid(variant.lanes() as isize),
                        variant.lanes(),
                    ),
                    Width::Single | Width::Staged => (place, 1),
                };
                let by = std::mem::take(&mut line[march]);
                line[variant.lane_axis] = number;
                let known = lines.entry((reach.leader, line)).or_insert((by, by, count * size));
                *known = (known.0.min(by), known.1.max(by), known.2);
            }
        }
        let carried = lines
            .values()
            .map(|&(least, greatest, bytes)| (greatest - least) as usize * bytes)
            .sum();
        (carried, lines.values().map(|line| line.2).sum())
    }
}
