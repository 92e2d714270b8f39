//! Loads through rolls and pads. Each of their moves follows one axis, so a tile's offsets are sums
//! of one short list for each axis, and the steps that would compute the moves need not run.

use smallvec::SmallVec;

use super::Compiled;
use super::lower::{Action, BlockSink, Memory};
use super::tile::Tile;
use crate::ir::{AxisBorder, Edge, Kernel, Slot};

/// A move by `jump` for each step of `start + stride * index`, which `edge` keeps under `len`.
pub(super) struct BorderMove {
    axis: usize,
    edge: Edge,
    start: i64,
    stride: i64,
    len: i64,
    jump: i64,
}

/// How one launch runs a step.
pub(super) enum Route {
    Skipped,
    Plain,
    Bordered(SmallVec<[BorderMove; 1]>),
}

/// A route for each step, or none at all if every one is plain.
pub(super) fn routes(compiled: &Compiled, kernel: &Kernel) -> Vec<Route> {
    let steps = &compiled.steps;
    if !steps.iter().any(|step| matches!(step.action, Action::Fetch(..))) {
        return Vec::new();
    }
    let mut routes: Vec<_> = steps.iter().map(|_| Route::Skipped).collect();
    compiled
        .sinks
        .iter()
        .flat_map(BlockSink::inputs)
        .for_each(|&input| routes[input] = Route::Plain);
    for (at, step) in steps.iter().enumerate().rev() {
        let has_effect = matches!(step.action, Action::Call(_, Memory::Fault) | Action::Folded(..));
        if matches!(routes[at], Route::Skipped) && !has_effect {
            continue;
        }
        if let Action::Fetch(_, slot) = step.action
            && let Some(borders) = borders(kernel, slot)
        {
            routes[at] = Route::Bordered(borders);
        } else {
            routes[at] = Route::Plain;
            step.inputs.iter().for_each(|&input| routes[input] = Route::Plain);
        }
    }
    routes
}

/// An operand's moves, if they are all borders.
fn borders(kernel: &Kernel, slot: Slot) -> Option<SmallVec<[BorderMove; 1]>> {
    let (program, operand) = (&kernel.program, |slot: Slot| &kernel.operands[usize::from(slot)]);
    let border = |(by, &jump)| {
        let AxisBorder { border, axis, stride } = kernel.axis_border(by)?;
        let mut shifts = program.moves_of(border.index).zip(&operand(border.index).jumps);
        let start = shifts.try_fold(operand(border.index).base as i64, |start, (by, &jump)| {
            Some(start + kernel.constant(by)? as i64 * jump as i64)
        })?;
        let (edge, len) = (border.edge, kernel.position_limit(by)? as i64);
        Some(BorderMove { axis, edge, start, stride: stride as i64, len, jump: jump as i64 })
    };
    program.moves_of(slot).zip(&operand(slot).jumps).map(border).collect()
}

/// Gives each of a tile's elements its offset, in the order of a register.
pub(super) fn fill(offsets: &mut [i64], tile: &Tile, strides: &[isize], borders: &[BorderMove]) {
    // The first `known` offsets have the parts of all axes so far.
    let mut known = 1;
    offsets[0] = 0;
    for (axis, indices) in tile.axes() {
        let part = |index: i64| {
            let moves = borders.iter().filter(|border| border.axis == axis).map(|border| {
                let unbounded = border.start.wrapping_add(border.stride.wrapping_mul(index));
                border.edge.apply(unbounded, border.len).wrapping_mul(border.jump)
            });
            moves.fold(index.wrapping_mul(strides[axis] as i64), i64::wrapping_add)
        };
        let (first, rest) = offsets[..known * indices.len()].split_at_mut(known);
        for (row, index) in rest.chunks_exact_mut(known).zip(indices.start + 1..) {
            let part = part(index as i64);
            row.iter_mut().zip(&*first).for_each(|(offset, own)| *offset = own.wrapping_add(part));
        }
        let part = part(indices.start as i64);
        first.iter_mut().for_each(|offset| *offset = offset.wrapping_add(part));
        known *= indices.len();
    }
}
