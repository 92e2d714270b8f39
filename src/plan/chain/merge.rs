//! Joining the kernels of several passes into the one kernel of a chain.

use smallvec::{SmallVec, smallvec};

use super::planes::{Cut, Link};
use crate::ir::{Kernel, KernelCall, KernelOperand, LinePart, Pass, Slot, Step, Task, Value};
use crate::layout::{Dims, Strides};

/// An axis of a pass in a chain: its length, the axis of the pass's own kernel that it is a part of,
/// and how many indices of that axis one step along it takes.
type Axis = (usize, usize, isize);

pub(super) fn merged(links: &[Link], cuts: &[Cut]) -> Step {
    let mut axes: Vec<_> =
        links.iter().zip(cuts).map(|(link, &cut)| axes(&link.call.kernel, cut)).collect();
    // The passes share one list of strides, so axes of length 1 are added until all have the same
    // number. Each then has the planes, at least one other outer axis, and the line.
    let rank = axes.iter().map(Vec::len).fold(3, usize::max);
    axes.iter_mut().for_each(|axes| drop(axes.splice(1..1, vec![(1, 0, 0); rank - axes.len()])));

    let kernel = Kernel { shape: smallvec![1; rank], inner: 1, ..Kernel::default() };
    let mut call = KernelCall { kernel, operands: Vec::new(), parameters: Vec::new(), fault: None };
    let mut touches = SmallVec::new();
    for (link, axes) in links.iter().zip(&axes) {
        let (slots, scalars) =
            (call.kernel.operands.len() as Slot, call.kernel.scalars.len() as Slot);
        let own = link.call;
        call.operands.extend(
            own.operands.iter().map(|&(slot, touch)| (slots + slot, touches.len() + touch)),
        );
        call.parameters
            .extend(own.parameters.iter().map(|&(slot, number)| (scalars + slot, number)));
        call.fault = call.fault.or(own.fault.map(|touch| touches.len() + touch));
        touches.extend(link.step.touches.iter().cloned());
        append(&mut call.kernel, &own.kernel, axes);
    }
    Step::new(Task::Kernel(Box::new(call)), touches)
}

/// A pass's axes in a chain: first the planes, then the other outer axes in order, and last the line.
fn axes(kernel: &Kernel, cut: Cut) -> Vec<Axis> {
    let (mut axes, round) =
        (vec![(cut.planes, cut.axis, cut.inner as isize)], cut.planes * cut.inner);
    for (axis, &len) in kernel.shape.iter().enumerate() {
        let parts = match axis == cut.axis {
            true => [(len / round, axis, round as isize), (cut.inner, axis, 1)],
            false => [(1, axis, 1), (len, axis, 1)],
        };
        axes.extend(parts.into_iter().filter(|part| part.0 > 1));
    }
    axes
}

fn append(chain: &mut Kernel, kernel: &Kernel, axes: &[Axis]) {
    let (slots, scalars) = (chain.operands.len() as Slot, chain.scalars.len() as Slot);
    let (program, own) = (&mut chain.program, &kernel.program);
    let (values, outputs) = (program.values.len() as Value, program.outputs.len());
    let new = |value: Value| values + value;
    let crops = chain.crops.len();
    let new_part = |part: LinePart| LinePart { crop: part.crop.map(|crop| crops + crop), ..part };
    for instr in &own.values {
        program.push(
            instr.op.renumbered(new, [&|slot| slots + slot, &|slot| scalars + slot]),
            instr.dtype,
        );
    }
    program
        .outputs
        .extend(own.outputs.iter().map(|output| output.renumbered(new, slots + output.target())));
    program.moves.extend(own.moves.iter().map(|&(slot, by)| (slots + slot, new(by))));
    program.passes.extend(own.passes.iter().map(|pass| Pass {
        line: pass.line,
        values: new(pass.values.start)..new(pass.values.end),
        outputs:
            pass.outputs.iter().map(|&(number, part)| (outputs + number, new_part(part))).collect(),
        folds: pass.folds.iter().map(|&(value, part)| (new(value), new_part(part))).collect(),
    }));

    chain.operands.extend(kernel.operands.iter().map(|operand| {
        let strides: Strides =
            axes.iter().map(|&(_, old, step)| operand.strides[old] * step).collect();
        KernelOperand { strides, ..operand.clone() }
    }));
    chain.scalars.extend(kernel.scalars.iter().copied());
    chain.crops.extend(kernel.crops.iter().cloned());
    chain.max_position = chain.max_position.max(kernel.max_position);
    let shape: Dims = axes.iter().map(|axis| axis.0).collect();
    chain.shape.iter_mut().zip(&shape).for_each(|(most, &len)| *most = len.max(*most));
    chain.chain.push(shape);
}
