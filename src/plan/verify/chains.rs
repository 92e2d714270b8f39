//! What must hold of a chain, whose passes are at work on different planes at the same time.

use std::ops::Range;

use super::runs::{Verdict, overlapping, runs};
use crate::ir::{Holder, KernelCall, Op, Plan, Step, Task};

/// What one pass of a chain does with one operand in the first plane.
struct PlaneUse {
    pass: usize,
    holder: Holder,
    writes: bool,
    bytes: Vec<Range<isize>>,
    /// The bytes from one plane to the next.
    stride: isize,
}

/// Checks that no pass writes a byte which another pass uses for a different plane. It lists the
/// bytes themselves, so it does not rest on the reasoning with which the chain was made.
pub(super) fn check(plan: &Plan) -> Verdict {
    for (at, step) in plan.steps.iter().enumerate() {
        let Task::Kernel(call) = &step.task else { continue };
        if call.kernel.chain.is_empty() {
            continue;
        }
        let (planes, uses) = (call.kernel.shape[0] as isize, uses(plan, step, call));
        // Planes are evenly spaced, so the first of each operand stands for all of its others.
        let meets_later_plane = |one: &PlaneUse, other: &PlaneUse| {
            (1..planes).any(|plane| {
                let by = plane * other.stride;
                let moved = other.bytes.iter().map(|run| run.start + by..run.end + by);
                overlapping(&one.bytes, &Vec::from_iter(moved))
            })
        };
        for (one, other) in uses.iter().flat_map(|one| uses.iter().map(move |other| (one, other))) {
            let may_race = one.pass != other.pass && one.holder == other.holder;
            if may_race && (one.writes || other.writes) && meets_later_plane(one, other) {
                return Err((at, "has passes that race for the memory of different planes"));
            }
        }
    }
    Ok(())
}

fn uses(plan: &Plan, step: &Step, call: &KernelCall) -> Vec<PlaneUse> {
    let (kernel, program, mut all) = (&call.kernel, &call.kernel.program, Vec::new());
    for (number, pass) in program.passes.iter().enumerate() {
        let loads = pass.stages(program).into_iter().flat_map(|stage| {
            stage.values.into_iter().filter_map(move |value| match program.op(value) {
                Op::Load(slot) => Some((slot, stage.part, false)),
                _ => None,
            })
        });
        let stores =
            pass.outputs.iter().map(|&(at, part)| (program.outputs[at].target(), part, true));
        for (slot, part, writes) in loads.chain(stores) {
            let touch = call.operands.iter().find(|own| own.0 == slot).map(|own| own.1);
            let Some(elements) = touch.map(|touch| &step.touches[touch].elements) else { continue };
            let (operand, shape) = (&kernel.operands[usize::from(slot)], kernel.pass_shape(number));
            let (buffer, size) = (plan.buffers[elements.buffer], elements.dtype.size() as isize);
            let outer = shape[1..shape.len() - 1].iter().map(|&len| 0..len);
            let strided = outer.chain([kernel.indices(pass.line, part)]).zip(&operand.strides[1..]);
            let moves = program.moves_of(slot).map(|by| kernel.position_limit(by));
            let (origin, stride) = (operand.base as isize, operand.strides[0] * size);
            let bytes = match moves.collect::<Option<Vec<_>>>() {
                Some(limits) => {
                    let moved = limits.into_iter().map(|limit| 0..limit).zip(&operand.jumps);
                    let axes = strided.chain(moved).map(|(indices, by)| (indices, by * size));
                    runs(buffer.offset.wrapping_add(origin), size, axes)
                }
                // An index that is read from memory can lead anywhere in the touch.
                None => {
                    let (holder, span) = plan.locate(elements);
                    all.push(PlaneUse {
                        pass: number,
                        holder,
                        writes,
                        bytes: vec![span],
                        stride: 0,
                    });
                    continue;
                }
            };
            all.push(PlaneUse { pass: number, holder: buffer.holder, writes, bytes, stride });
        }
    }
    all
}
