//! Stencils: loads that lie a few elements apart in one array, and the march that reuses them.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};

use super::super::usage::Role;
use super::super::variant::{Addressing, KernelKind, Stride, Variant, Width};
use super::facts::{CODE_BUDGET, KernelFacts, LOOP_BYTES};
use crate::ir::{AxisBorder, Slot};
use crate::layout;
use crate::shared_sort::SharedSort;

/// Fewer loads than this are left apart: a loop over the distance between two, as in a
/// correlation, would otherwise compile a kernel for each distance.
const LEAST_LOADS: usize = 3;
/// A load belongs to a stencil only if another of its loads is at most this far away along each axis.
/// Loads that are further apart have little to share, so their distances stay out of the source.
const MAX_GAP: usize = 4;
/// No load of a stencil is further than this from its leader along any axis.
const MAX_SHIFT: usize = 64;
/// The shortest axis that is worth marching along.
const LEAST_STEPS: usize = 16;
/// The least and the most bytes of registers for a window.
const LEAST_CARRIED_BYTES: usize = 64;
const CARRIED_BYTES: usize = 288;
/// The most bytes of registers for the window and the loads of one step together.
const STEP_BYTES: usize = 384;

impl KernelFacts<'_> {
    /// Gives the loads of each stencil one leader, and says whether there were any.
    pub(super) fn share_neighbours(&self, variant: &mut Variant) -> bool {
        let mut groups: Vec<Vec<(usize, Addressing)>> = Vec::new();
        for slot in self.usage.slots(Role::Loaded) {
            let near = groups
                .iter_mut()
                .find_map(|group| Some((self.relative(variant, group[0].0, slot)?, group)));
            match near {
                Some((addressing, group)) => group.push((slot, addressing)),
                None => groups.push(vec![(slot, variant.operands[slot].clone())]),
            }
        }
        let mut found = false;
        for stencil in groups.into_iter().flat_map(split_at_gaps) {
            let near =
                stencil.iter().map(|&slot| Some((slot, self.relative(variant, stencil[0], slot)?)));
            let near: Vec<_> = near.flatten().collect();
            if near.len() >= LEAST_LOADS {
                found = true;
                near.into_iter().for_each(|(slot, addressing)| variant.operands[slot] = addressing);
            }
        }
        found
    }

    /// How to address an operand through another, if it is a near neighbour of that.
    fn relative(&self, variant: &Variant, leader: usize, slot: usize) -> Option<Addressing> {
        let (kernel, size) = (self.kernel, self.usage.operands[slot].size);
        let (first, own) = (&kernel.operands[leader], &kernel.operands[slot]);
        let is_alike = (first.allocation, &first.strides, &first.jumps)
            == (own.allocation, &own.strides, &own.jumps);
        if !is_alike || own.allocation.is_none() || size != self.usage.operands[leader].size {
            return None;
        }
        let mut shift: SmallVec<[isize; 4]> = smallvec![0; own.strides.len()];
        let [firsts, owns] = [leader, slot].map(|slot| &variant.operands[slot].borders);
        for (&first, &own) in firsts.iter().zip(owns) {
            shift[own?.axis] = self.distance(first?, own?)?;
        }

        let mut rest = own.base.wrapping_sub(first.base) as isize / size as isize;
        let mut axes: Vec<usize> =
            (0..shift.len()).filter(|&axis| own.strides[axis] != 0).collect();
        axes.order_by_key(|&axis| Reverse(own.strides[axis].unsigned_abs()));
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
        (is_near && takes_rest && rest.abs() < 4).then(|| Addressing {
            leader: leader as Slot,
            shift,
            rest,
            ..variant.operands[slot].clone()
        })
    }

    /// How far one border's index is ahead of another's, if that is all that they differ in.
    fn distance(&self, from: AxisBorder, to: AxisBorder) -> Option<isize> {
        let (program, slots) = (&self.kernel.program, [from, to].map(|along| along.border.index));
        let [first, second] = slots.map(|slot| &self.kernel.operands[usize::from(slot)]);
        let is_alike = (from.axis, from.border.edge, from.border.len, &first.jumps)
            == (to.axis, to.border.edge, to.border.len, &second.jumps)
            && program.moves_of(slots[0]).eq(program.moves_of(slots[1]));
        is_alike.then(|| second.base as isize - first.base as isize)
    }

    /// Has each thread march along an axis, if there is a long one that the kernel's kind allows.
    pub(super) fn march(&self, variant: &mut Variant) {
        let (shape, lane_axis) = (&self.kernel.shape, variant.lane_axis);
        let is_reduction = variant.kind == KernelKind::Reduce;
        let axes = || {
            (if is_reduction { variant.outer } else { 0 }..lane_axis)
                .filter(|&axis| shape[axis] >= LEAST_STEPS)
        };
        let span = |axis: usize| variant.stencil_span(axis);
        // The stencils addressing furthest along this axis. Among equals it is the outermost, where a
        // cache is least likely to hold the neighbours.
        let march = axes().max_by_key(|&axis| {
            (span(axis), if span(axis) > 0 { -(axis as isize) } else { axis as isize })
        });
        let is_huge = layout::count(shape) >= 4 * self.target.threads();
        let Some(march) = march.filter(|_| is_huge && lane_axis + 1 == shape.len()) else { return };
        let across = axes().rfind(|&axis| axis != march && span(axis) > 0).unwrap_or(march);

        // A march leaves room for fewer threads, which a small window does not make up for.
        let steady = self.usage.slots(Role::Loaded).filter(|&slot| self.strides[slot][march] == 0);
        let steady: usize = steady.map(|slot| self.usage.operands[slot].size).sum();
        // The cache serves short windows as well, however many arrays have one.
        let loaded = self.usage.slots(Role::Loaded).map(|slot| &variant.operands[slot]);
        let arrays = FxHashSet::from_iter(loaded.filter(|x| x.shift[march] != 0).map(|x| x.leader));
        if self.window(variant, march).0 / arrays.len().max(1) + steady < LEAST_CARRIED_BYTES {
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
            .filter(|&slot| usize::from(variant.operands[slot].leader) == slot);
        let fresh: usize = leaders
            .filter(|&slot| self.strides[slot][march] != 0)
            .map(|slot| self.usage.operands[slot].size)
            .sum();
        let mut rows = (LOOP_BYTES / (fresh * variant.lanes()).max(1)).clamp(1, 4);
        let too_many = |rows: usize| {
            carried + rows * loaded > STEP_BYTES
                || rows * variant.lanes() * self.usage.cost > 3 * CODE_BUDGET
        };
        while rows > 1 && too_many(rows) {
            rows -= 1;
        }
        variant.patch[march] = rows;
        variant.kind = KernelKind::Stencil { march, across, has_window: carries };
    }

    /// The bytes that a thread would carry from one row to the next, and those that it would load.
    fn window(&self, variant: &Variant, march: usize) -> (usize, usize) {
        // For each track of loads along the march, its least and greatest shift, and the bytes of a load.
        let mut tracks =
            FxHashMap::<(Slot, SmallVec<[isize; 4]>), (isize, isize, usize)>::default();
        for slot in self.usage.slots(Role::Loaded).filter(|&slot| self.strides[slot][march] != 0) {
            let (addressing, size) = (&variant.operands[slot], self.usage.operands[slot].size);
            for lane in 0..variant.lanes() {
                let (mut track, step) =
                    (addressing.shift.clone(), self.strides[slot][variant.lane_axis].clamp(-1, 4));
                let offset = step * (track[variant.lane_axis] + lane as isize) + addressing.rest;
                let (number, count) = match addressing.width {
                    Width::Packed { phase, .. } => (
                        (offset + phase as isize).div_euclid(variant.lanes() as isize),
                        variant.lanes(),
                    ),
                    Width::Single | Width::Staged => (offset, 1),
                };
                let by = std::mem::take(&mut track[march]);
                track[variant.lane_axis] = number;
                let known =
                    tracks.entry((addressing.leader, track)).or_insert((by, by, count * size));
                *known = (known.0.min(by), known.1.max(by), known.2);
            }
        }
        let carried = tracks
            .values()
            .map(|&(least, greatest, bytes)| (greatest - least) as usize * bytes)
            .sum();
        (carried, tracks.values().map(|track| track.2).sum())
    }
}

/// Splits some neighbours into the sets that have no gap wider than `MAX_GAP`. For example, loads at
/// -1, 0, 1, 20 and 21 make two sets. Each set has its slots in rising order.
fn split_at_gaps(mut rest: Vec<(usize, Addressing)>) -> Vec<Vec<usize>> {
    let mut sets = Vec::new();
    while let Some(first) = rest.pop() {
        let (mut set, mut visited) = (vec![first], 0);
        while let Some((_, member)) = set.get(visited) {
            let from = member.shift.clone();
            let is_close = |other: &mut (usize, Addressing)| {
                from.iter().zip(&other.1.shift).all(|(one, other)| one.abs_diff(*other) <= MAX_GAP)
            };
            set.extend(rest.extract_if(.., is_close));
            visited += 1;
        }
        let mut slots: Vec<_> = set.into_iter().map(|member| member.0).collect();
        slots.sort_unstable();
        sets.push(slots);
    }
    sets
}
