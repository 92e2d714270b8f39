//! Lanes: how many neighbours a thread takes, and which operands it reaches in one instruction.

use super::super::body::dependencies;
use super::super::usage::{Need, Role, total_bytes};
use super::super::variant::{Frame, Stride, Table, Variant, Width};
use super::Facts;
use crate::element::DType;
use crate::ir::{ALIGNMENT, Slot};
use crate::layout::AxisSet;

/// Bounds the state that a thread keeps for its lanes' results.
const STATE_BYTES: usize = 128;

impl Facts<'_> {
    /// Gives a thread the most lanes that suit the operands, and keep its code within a weight.
    pub(super) fn pack(&self, variant: &mut Variant, budget: usize) {
        let (kernel, usage, axis) = (self.kernel, &self.usage, variant.lane_axis);
        let roles = [Role::Loaded, Role::Stored, Role::Scattered];
        let moving = roles.into_iter().flat_map(|role| usage.slots(role));
        // An index that a whole row shares does not narrow the packs of that row.
        let largest = moving
            .filter(|&slot| self.strides[slot][axis] != 0)
            .map(|slot| usage.operands[slot].size)
            .max();
        let mut lanes = largest.map_or(1, |size| ALIGNMENT / size);
        let state = if variant.columns() { total_bytes(&kernel.program) } else { 0 };
        // Rows shorter than a pack would leave lanes idle.
        let is_short = |lanes: usize| variant.rank() > 1 && lanes > kernel.shape[axis];
        while lanes > 1
            && (lanes * usage.weight > budget || lanes * state > STATE_BYTES || is_short(lanes))
        {
            lanes /= 2;
        }
        self.fit_lanes(variant, lanes);
    }

    /// Gives a thread this many lanes, or just one if no operand gains or some would lose.
    pub(super) fn fit_lanes(&self, variant: &mut Variant, lanes: usize) {
        let (usage, axis) = (&self.usage, variant.lane_axis);
        variant.reaches.iter_mut().for_each(|reach| reach.width = Width::Single);
        (variant.patch[axis], variant.skew) = (1, 0);
        if lanes == 1 {
            return;
        }
        let depends = dependencies(&self.kernel.program, variant);
        let skews = self.is_large && usage.need != Need::Scan;
        let first_store = usage.slots(Role::Stored).next().filter(|_| skews);
        let skew = match first_store.and_then(|slot| self.width(variant, &depends, slot, lanes, 0))
        {
            Some(Width::Packed { phase, .. }) => phase,
            _ => 0,
        };

        let (mut widths, mut gains) = (Vec::new(), false);
        for (slot, used) in usage.operands.iter().enumerate() {
            let width = self.width(variant, &depends, slot, lanes, skew);
            let is_aligned = matches!(width, Some(Width::Packed { phase: 0, .. }));
            let is_plain = is_aligned && variant.strides(slot as Slot)[axis] == Stride::Fixed(1);
            let packs = match used.role {
                Role::Other => false,
                Role::Loaded => width.is_some() && (is_plain || self.is_large),
                Role::Folded => is_plain && variant.columns(),
                Role::Stored => is_plain,
                Role::Scattered => is_plain && self.has_wide_atomics(variant, lanes),
            };
            // The cache gathers a pack's separate loads, unless they are all over the place, but
            // separate stores each cost a write.
            let loses = match used.role {
                Role::Loaded => self.wanders(variant, &depends, slot),
                Role::Stored | Role::Scattered => !packs,
                Role::Other | Role::Folded => false,
            };
            if loses {
                return;
            }
            gains |= packs && used.role != Role::Folded;
            widths.push(width.filter(|_| packs).unwrap_or(Width::Single));
        }
        if gains {
            (variant.patch[axis], variant.skew) = (lanes, skew);
            for reach in &mut variant.reaches {
                reach.width = widths[usize::from(reach.leader)];
            }
        }
    }

    fn has_wide_atomics(&self, variant: &Variant, lanes: usize) -> bool {
        let program = &self.kernel.program;
        let is_f32 = program.outputs.iter().all(|&output| program.stored(output) == DType::F32);
        variant.frame == Frame::Scatter(Table::None)
            && is_f32
            && lanes == 4
            && self.target.architecture >= 90
    }

    /// Whether an operand has a computed move that differs from lane to lane.
    fn wanders(&self, variant: &Variant, depends: &[AxisSet], slot: usize) -> bool {
        let program = &self.kernel.program;
        let mut moves = program.moves_of(slot as Slot).zip(variant.borders(program, slot as Slot));
        moves
            .any(|(by, border)| border.is_none() && depends[usize::from(by)].has(variant.lane_axis))
    }

    /// How packs lie in an operand, if they lie alike for every patch.
    fn width(
        &self,
        variant: &Variant,
        depends: &[AxisSet],
        slot: usize,
        lanes: usize,
        skew: usize,
    ) -> Option<Width> {
        let (kernel, axis, size) = (self.kernel, variant.lane_axis, self.usage.operands[slot].size);
        let operand = &kernel.operands[slot];
        if size == 0 || size * lanes > ALIGNMENT || self.wanders(variant, depends, slot) {
            return None;
        }
        let keeps_phase = |by: isize| by % lanes as isize == 0;
        let mut others = operand.strides.iter().enumerate().filter(|&(other, _)| other != axis);
        let mut along = None;
        for (border, &jump) in
            variant.borders(&kernel.program, slot as Slot).into_iter().zip(&operand.jumps)
        {
            match border.filter(|border| border.axis == axis) {
                Some(border) if jump == 1 => along = Some(border),
                None if keeps_phase(jump) => {}
                _ => return None,
            }
        }
        if !others.all(|(_, &by)| keeps_phase(by)) {
            return None;
        }
        let first = (operand.base as isize).div_euclid(size as isize);
        let phase = |index: isize| index.rem_euclid(lanes as isize) as usize;
        if let Some(border) = along {
            let start = kernel.operands[usize::from(border.start)].base as isize;
            let even = kernel.constant(border.len).is_some_and(|len| len % lanes as i128 == 0);
            return keeps_phase(first)
                .then_some(Width::Packed { phase: phase(start - skew as isize), even });
        }
        // A longer step pays only if other operands take the elements in between.
        let sharing =
            variant.reaches.iter().filter(|reach| usize::from(reach.leader) == slot).count();
        match variant.strides(slot as Slot)[axis] {
            Stride::Fixed(step) if step != 0 && step <= 2 * sharing as isize => {
                Some(Width::Packed { phase: phase(first - skew as isize * step), even: true })
            }
            Stride::Fixed(_) | Stride::Given => None,
        }
    }
}
