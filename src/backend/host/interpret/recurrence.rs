//! Kernels that carry states along their lines.
//!
//! One step of many lines is an ordinary kernel, which loads the states from buffers and stores them
//! there again. Threads share *groups* of lines, and run that kernel on a group for each index in turn.

use super::launch::Launch;
use super::lower::{Steps, lower};
use super::registers::CacheLine;
use super::worker::Worker;
use crate::backend::Outcome;
use crate::backend::host::faults::Faults;
use crate::backend::host::threads;
use crate::ir::{Address, Kernel, KernelOperand, Op, Output, Program, Slot};
use crate::layout::{self, Layout};

/// A group has about this many lines if they lie side by side in memory. If they do not, each keeps a
/// line of the cache in use for each operand, so there are fewer.
const DENSE_LINES: usize = 2048;
const SPREAD_LINES: usize = 128;

/// The first step, which computes the states that it begins with, and any later one.
pub(super) struct Stepper([(Program, Steps); 2]);

impl Stepper {
    pub fn new(whole: &Program) -> Outcome<Self> {
        let step = |is_first: bool| {
            let mut program = whole.clone();
            // Each state has two more operands: one that is loaded, and one that is stored.
            for ((value, carry), slot) in whole.carries().zip((first_free_slot(whole)..).step_by(2))
            {
                program.values[usize::from(value)].op =
                    if is_first { Op::Cast(carry.first) } else { Op::Load(slot) };
                program.outputs.push(Output::Store { value: carry.next, to: slot + 1 });
            }
            lower(&program).map(|steps| (program, steps))
        };
        Ok(Self([step(true)?, step(false)?]))
    }

    /// # Safety
    ///
    /// That of [`Compiled::run`](super::Compiled::run).
    pub unsafe fn run(&self, whole: &Kernel, faults: &Faults) {
        let last = whole.shape.len() - 1;
        let is_dense = whole.main_strides().is_some_and(|strides| strides[last].abs() != 1);
        let lines = if is_dense { DENSE_LINES } else { SPREAD_LINES };
        // Groups are cut along the first axis.
        let rows = (lines / layout::count(&whole.shape[1..last])).clamp(1, whole.shape[0]);
        let groups = whole.shape[0].div_ceil(rows);
        let sample = self.kernel(whole, 1, rows, &mut Vec::new());
        let nanos = Launch::new(&self.0[1].1, &sample).nanos * (groups * whole.shape[last]) as f64;
        threads::share(groups, nanos, &|claims| {
            for first in claims.flatten().map(|group| group * rows) {
                // SAFETY: the caller's promise. Different groups write different elements.
                unsafe { self.walk(whole, first, rows.min(whole.shape[0] - first), faults) };
            }
        });
    }

    /// Takes all the steps of the lines at `rows` indices of the first axis, from `first` on.
    unsafe fn walk(&self, whole: &Kernel, first: usize, rows: usize, faults: &Faults) {
        let (last, mut buffers) = (whole.shape.len() - 1, Vec::new());
        let kernels = [0, 1].map(|number| self.kernel(whole, number, rows, &mut buffers));
        let launches = [0, 1].map(|number| Launch::new(&self.0[number].1, &kernels[number]));
        let mut workers = launches.each_ref().map(Worker::new);
        let (len, own) =
            (whole.shape[last], &whole.operands[..first_free_slot(&whole.program).into()]);
        for step in 0..len {
            let index = if whole.program.is_reversed() { len - 1 - step } else { step };
            let shift = |operand: &KernelOperand| {
                (first as isize * operand.strides[0] + index as isize * operand.strides[last])
                    as i64
            };
            let worker = &mut workers[step.min(1)];
            // SAFETY: the step covers a part of what the caller vouches for, and the buffers, which
            // have room for a state of each line. The first step writes them before any reads them.
            unsafe { worker.run_shifted(own.iter().map(shift)) };
            faults.take(first, &mut worker.fault);
        }
    }

    /// The kernel of a step for a group. It makes the buffers of the states, unless they are there.
    fn kernel(
        &self,
        whole: &Kernel,
        number: usize,
        rows: usize,
        buffers: &mut Vec<Vec<CacheLine>>,
    ) -> Kernel {
        let mut kernel = Kernel { program: self.0[number].0.clone(), inner: 0, ..whole.clone() };
        kernel.shape.pop();
        kernel.shape[0] = rows;
        kernel.operands.truncate(first_free_slot(&whole.program).into());
        kernel.operands.iter_mut().for_each(|operand| _ = operand.strides.pop());
        let states = Layout::contiguous(&kernel.shape);
        for (at, (value, _)) in whole.program.carries().enumerate() {
            if at == buffers.len() {
                let bytes = states.len() * whole.program.dtype(value).size();
                buffers.push(vec![CacheLine::ZERO; bytes.div_ceil(size_of::<CacheLine>())]);
            }
            let (base, strides) = (buffers[at].as_mut_ptr() as Address, states.strides.clone());
            let buffer = KernelOperand { base, strides, ..KernelOperand::default() };
            kernel.operands.extend([buffer.clone(), buffer]);
        }
        kernel
    }
}

/// The number after those of all the operands that a program uses.
fn first_free_slot(program: &Program) -> Slot {
    let read = program.values.iter().filter_map(|instr| instr.op.operand());
    read.chain(program.outputs.iter().map(|output| output.target()))
        .max()
        .map_or(0, |slot| slot + 1)
}
