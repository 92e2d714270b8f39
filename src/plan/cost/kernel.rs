//! The workload of a generated kernel.

use super::traffic::{traffic, varying};
use crate::element::DType;
use crate::ir::{
    Kernel, KernelCall, Line, Op, Output, StageSink, Step, Tuning, Value, Workload, is_shared,
};
use crate::layout::AxisSet;

/// About how many elements one thread takes at a time. It computes a value that they all share
/// once, and not once for each.
const PATCH: f64 = 8.0;

pub(super) fn workload(step: &Step, call: &KernelCall, _tuning: &Tuning) -> Workload {
    let (kernel, program) = (&call.kernel, &call.kernel.program);
    let mut work = Workload { launches: 1.0, ..Workload::default() };
    let all = traffic(step);
    for own in &all {
        // What one pass of a chain hands to the next stays in the cache.
        let buffer = own.first.elements.buffer;
        let is_handed_on = !kernel.chain.is_empty()
            && all.iter().filter(|other| other.first.elements.buffer == buffer).count() > 1;
        work.cache_bytes += own.sector_bytes;
        work.memory_bytes += if is_handed_on { 0.0 } else { own.sector_bytes };
    }

    let (varying, outer) = (varying(kernel), kernel.shape.len() - kernel.inner);
    let mut counter = Counter { kernel, varying, work };
    if program.passes.is_empty() {
        counter.values(&kernel.shape, 0..program.values.len() as Value);
        counter.outputs(&kernel.shape, program.outputs.iter().copied());
        // A block that folds a row takes all of it.
        if program.values.iter().any(|instr| matches!(instr.op, Op::Folded(..))) {
            counter.work.blocks = Some(product(&kernel.shape[..outer]));
        }
    }
    for (number, pass) in program.passes.iter().enumerate() {
        let mut shape = kernel.pass_shape(number).to_vec();
        let lines = product(&shape[..outer]);
        counter.work.blocks = Some(lines);
        for stage in pass.stages(program) {
            shape[outer] = kernel.indices(pass.line, stage.part).len();
            let own = stage.values.iter().copied().filter(|&value| !is_shared(program, value));
            counter.values(&shape, own);
            match stage.sink {
                StageSink::Value(value) if matches!(program.op(value), Op::Transform(..)) => {
                    counter.work = transforming(counter.work, pass.line, lines);
                }
                StageSink::Value(fold) => counter.values(&shape, [fold].into_iter()),
                StageSink::Outputs(numbers) => {
                    counter.outputs(&shape, numbers.iter().map(|&at| program.outputs[at]));
                }
            }
        }
    }
    counter.work
}

fn product(lengths: &[usize]) -> f64 {
    lengths.iter().map(|&len| len as f64).product()
}

/// Adds the Fourier transforms of some lines, which are done on the chip.
pub(super) fn transforming(mut work: Workload, line: Line, lines: f64) -> Workload {
    let (points, bits) = (lines * line.points() as f64, (line.points() as f64).log2());
    // A thread transforms 16 points by itself, and threads then swap them through shared memory.
    let swaps = ((bits / 4.0).ceil() - 1.0).max(0.0) + f64::from(line.is_real());
    work.access_bytes += 2.0 * swaps * lines * line.bytes() as f64;
    // With fused multiply-adds, a point takes about 3 operations for each halving of the length.
    work.computing(line.dtype, 3.0 * points * (bits + f64::from(line.is_real())))
}

/// Adds up the work of a kernel's values and outputs.
struct Counter<'a> {
    kernel: &'a Kernel,
    varying: Vec<AxisSet>,
    work: Workload,
}

impl Counter<'_> {
    fn values(&mut self, shape: &[usize], values: impl Iterator<Item = Value>) {
        let (program, all) = (&self.kernel.program, product(shape));
        for value in values {
            let instr = program.values[usize::from(value)];
            let distinct = self.varying[usize::from(value)].iter().map(|axis| shape[axis] as f64);
            let count = distinct.product::<f64>().max(all / PATCH);
            let cost = program.cost(instr) as f64;
            self.work = match instr.op {
                Op::Load(_) => {
                    self.work.access_bytes += count * instr.dtype.size().max(4) as f64;
                    continue;
                }
                Op::Unary(_, arg) | Op::Binary(_, arg, _) | Op::Cast(arg) => {
                    self.work.computing(program.dtype(arg), count * cost)
                }
                Op::Folded(..) => self.work.computing(instr.dtype, all),
                _ => self.work.computing(DType::I32, count * cost),
            };
        }
    }

    fn outputs(&mut self, shape: &[usize], outputs: impl Iterator<Item = Output>) {
        let all = product(shape);
        for output in outputs {
            let dtype = self.kernel.program.stored(output);
            match output {
                Output::Store { .. } | Output::Scatter { add: false, .. } => {
                    self.work.access_bytes += all * dtype.size() as f64;
                }
                Output::Scatter { .. } => self.work.atomics += all,
                Output::Reduce { .. } | Output::ArgReduce { .. } | Output::Scan { .. } => {
                    self.work = self.work.computing(dtype, all);
                }
            }
        }
    }
}
