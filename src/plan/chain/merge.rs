//! Joining the kernels of several passes into the one kernel of a chain.

use smallvec::{SmallVec, smallvec};

use super::planes::{Cut, Link};
use crate::element::{DType, Scalar};
use crate::ir::{Kernel, KernelCall, KernelOperand, LinePart, Op, Pass, Slot, Step, Task, Value};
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

/// A pass whose first two axes have become one, so that planes can be counted along both.
///
/// Only operands that it loads can keep those axes apart, as a potential does that a batch of volumes shares.
/// Such an operand is moved back by a jump each time that the second axis starts again.
pub(super) fn flattened(link: &Link) -> Option<Step> {
    let own = &link.call.kernel;
    let [outer, inner, _, ..] = own.shape[..] else { return None };
    let jump = |operand: &KernelOperand| operand.strides[0] - operand.strides[1] * inner as isize;
    let uneven = Vec::from_iter((0..).zip(&own.operands).filter(|own| jump(own.1) != 0));
    let is_loaded = |slot: Slot| own.program.values.iter().any(|instr| instr.op == Op::Load(slot));
    if !uneven.iter().all(|own| is_loaded(own.0)) {
        return None;
    }

    // The new kernel starts with one operand and one scalar, which give the index along the first axis.
    let rank = own.shape.len() - 1;
    let strides = (0..rank).map(|axis| isize::from(axis == 0)).collect();
    let mut kernel = Kernel { shape: smallvec![1; rank], inner: 1, ..Kernel::default() };
    kernel.operands.push(KernelOperand { strides, ..KernelOperand::default() });
    kernel.scalars.push(Scalar::new(inner as i64));
    kernel.max_position = outer * inner;
    let [both, len] = [Op::Index(0), Op::Scalar(0)].map(|op| kernel.program.push(op, DType::I64));
    let first = kernel.program.push(Op::Quotient(both, len), DType::I64);
    let others = (2..=rank).map(|axis| (own.shape[axis], axis, 1));
    append(&mut kernel, own, &Vec::from_iter([(outer * inner, 1, 1)].into_iter().chain(others)));
    kernel.chain.clear();
    kernel.program.passes[0].values.start = 0;
    for (slot, operand) in uneven {
        kernel.add_move(slot + 1, first, jump(operand), operand.offsets.clone());
    }
    let later = |list: &[(Slot, usize)]| list.iter().map(|&(slot, at)| (slot + 1, at)).collect();
    let (operands, parameters) = (later(&link.call.operands), later(&link.call.parameters));
    let call = KernelCall { kernel, operands, parameters, fault: link.call.fault };
    Some(Step::new(Task::Kernel(Box::new(call)), link.step.touches.clone()))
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
