//! A kernel that could be a layer, with the axis that would be its rows.

use std::rc::Rc;

use crate::ir::{BufferId, Kernel, KernelCall, Op, Output, Slot, Step, Task, Touch};
use crate::layout::{Dims, Strides};

/// The most axes of a layer, which bounds the time to choose its patches.
const MAX_AXES: usize = 6;
/// A shorter axis is not cut into strips, as any panel could have all of it.
const LEAST_COLUMNS: usize = 16;

#[derive(Clone)]
pub(super) struct Member<'a> {
    /// The number of its step.
    pub at: usize,
    pub step: &'a Step,
    pub call: &'a KernelCall,
    /// The step's kernel, with an axis cut in two if the rows are only a part of that.
    pub kernel: Rc<Kernel>,
    /// Its axis of rows, and that of columns if it has one.
    pub banded: Dims,
}

/// The step's kernel, if it could be a layer: it only computes, stores and reduces, at addresses that
/// follow from its indices. It must not draw random numbers, whose bits a map's lanes share.
pub(super) fn layer_call(step: &Step) -> Option<&KernelCall> {
    let Task::Kernel(call) = &step.task else { return None };
    let (kernel, program) = (&call.kernel, &call.kernel.program);
    let is_plain = |op: Op| match op {
        Op::Binary(op, ..) => op.draw().is_none(),
        Op::Load(_) | Op::Index(_) | Op::Scalar(_) | Op::Unary(..) | Op::Select(..) => true,
        Op::Cast(_) | Op::MulAdd(..) | Op::Inside(..) | Op::Quotient(..) | Op::Folded(..) => true,
        _ => false,
    };
    let is_written = |output: &Output| {
        matches!(output, Output::Store { .. } | Output::Reduce { .. } | Output::ArgReduce { .. })
    };
    let can_be = program.moves.is_empty()
        && kernel.shape.len() < MAX_AXES
        && !program.outputs.is_empty()
        && program.values.iter().all(|instr| is_plain(instr.op))
        && program.outputs.iter().all(is_written);
    can_be.then_some(call)
}

impl<'a> Member<'a> {
    /// Each way in which a step can be a layer with so many rows. Its kernel has been simplified, so
    /// the rows may have become the slower or the faster part of a longer axis.
    pub fn all(at: usize, step: &'a Step, rows: usize) -> Vec<Self> {
        let Some(call @ KernelCall { kernel, .. }) = layer_call(step) else { return Vec::new() };
        let mut all = Vec::new();
        for (axis, &len) in kernel.shape.iter().enumerate().filter(|own| own.1 % rows == 0) {
            let mut add = |kernel: Kernel, row_axis: usize| {
                all.push(Self {
                    at,
                    step,
                    call,
                    kernel: Rc::new(kernel),
                    banded: [row_axis][..].into(),
                });
            };
            if len == rows {
                add(kernel.clone(), axis);
            } else {
                add(cut(kernel, axis, len / rows), axis);
                add(cut(kernel, axis, rows), axis + 1);
            }
        }
        // What is folded has to be in one band.
        let program = &kernel.program;
        let needs_whole = program.values.iter().any(|instr| matches!(instr.op, Op::Folded(..)));
        all.retain(|member| !needs_whole || !member.is_across());
        all
    }

    /// Each way in which it can have columns too.
    pub fn with_columns(&self) -> impl Iterator<Item = Self> + use<'a> {
        let (own, outer) = (self.clone(), self.kernel.shape.len() - self.kernel.inner);
        let axes = (0..outer)
            .filter(move |&axis| axis != own.banded[0] && own.kernel.shape[axis] >= LEAST_COLUMNS);
        let own = self.clone();
        axes.map(move |axis| Self { banded: [own.banded[0], axis][..].into(), ..own.clone() })
    }

    /// The number of its rows, and that of its columns if it has any.
    pub fn lens(&self) -> Dims {
        self.banded.iter().map(|&axis| self.kernel.shape[axis]).collect()
    }

    /// Whether it reduces across the rows.
    pub fn is_across(&self) -> bool {
        self.banded[0] >= self.kernel.shape.len() - self.kernel.inner
    }

    /// Its operands in memory, each with its touch.
    pub fn operands(&self) -> impl Iterator<Item = (Slot, &'a Touch)> + use<'a> {
        let step = self.step;
        self.call.operands.iter().map(move |&(slot, touch)| (slot, &step.touches[touch]))
    }

    /// The distance from one row of an operand to the next, and from one column to the next.
    pub fn steps(&self, slot: Slot) -> Strides {
        self.banded
            .iter()
            .map(|&axis| self.kernel.operands[usize::from(slot)].strides[axis])
            .collect()
    }

    /// The buffers that it goes through row by row, each with its steps.
    pub fn walks(&self) -> impl Iterator<Item = (BufferId, Strides)> {
        let all = self.operands().map(|(slot, touch)| (touch.elements.buffer, self.steps(slot)));
        all.filter(|walk| walk.1.iter().all(|&step| step != 0))
    }
}

/// The kernel with an axis cut in two, of which the second has this length.
fn cut(kernel: &Kernel, axis: usize, len: usize) -> Kernel {
    let mut kernel = kernel.clone();
    kernel.inner += usize::from(axis >= kernel.shape.len() - kernel.inner);
    kernel.shape[axis] /= len;
    kernel.shape.insert(axis + 1, len);
    for operand in &mut kernel.operands {
        operand.strides.insert(axis, operand.strides[axis] * len as isize);
    }
    kernel
}
