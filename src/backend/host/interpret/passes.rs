//! Kernels with Fourier transforms, on the host.
//!
//! Each stage becomes a kernel of its own, which is run on a few lines at a time. Between stages
//! those lines lie in buffers, where RustFFT transforms them.

use std::ops::Range;

use smallvec::smallvec;

use super::launch::Launch;
use super::lower::{self, Steps};
use super::registers::{LINE_BYTES, Registers};
use super::worker::Worker;
use crate::backend::Outcome;
use crate::backend::host::faults::Faults;
use crate::backend::host::fft::{self, HostFftPlan};
use crate::backend::host::threads;
use crate::ir::{
    Address, BorderIndex, Kernel, KernelOperand, Line, LinePart, Op, Output, Pass, Program, Slot,
    Stage, StageSink, Value, is_shared,
};
use crate::layout::{self, Dims};

/// A pass, ready to run.
pub(super) struct Staged {
    stages: Vec<Part>,
    line: Line,
    /// The size of each buffer for one line.
    line_bytes: usize,
}

/// A stage as a program without transforms.
struct Part {
    line: Line,
    part: LinePart,
    program: Program,
    compiled: Steps,
    /// What each of that program's operands is, and the size of its elements.
    operands: Vec<(Source, usize)>,
    /// The transform that takes its result.
    transform: Option<(Op, HostFftPlan)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Operand(Slot),
    /// A buffer of lines of `pitch` elements, or of one total for each line. Stage `n` leaves its
    /// value in buffer `n + 1`, and buffer 0 has the argument of a transform.
    Buffer {
        number: usize,
        pitch: Option<usize>,
    },
}

impl Staged {
    pub fn new(program: &Program, pass: &Pass) -> Outcome<Self> {
        let stages = pass.stages(program);
        let parts = stages.iter().map(|stage| Part::new(program, pass, &stages, stage));
        let stages: Vec<Part> = parts.collect::<Outcome<_>>()?;
        // A buffer holds either side of a transform, or one total, which is at most 16 bytes.
        let sides = [
            pass.line.len * pass.line.dtype.size(),
            (pass.line.len / 2 + 1) * pass.line.dtype.complex().size(),
        ];
        Ok(Self {
            stages,
            line: pass.line,
            line_bytes: sides[0].max(sides[1]).next_multiple_of(16),
        })
    }
}

/// A pass over one shape. Its lines are taken in *groups*, which follow each other along the last
/// outer axis.
struct Sweep<'a> {
    pass: &'a Staged,
    whole: &'a Kernel,
    /// How many groups there are along each outer axis.
    groups: Dims,
    /// How many lines a group has, and how many the last one along its axis has.
    lines: [usize; 2],
    /// Each stage on a whole group, and then on the last one if that is shorter.
    kernels: Vec<Kernel>,
}

impl<'a> Sweep<'a> {
    fn new(pass: &'a Staged, whole: &'a Kernel, shape: &[usize]) -> Self {
        let (mut groups, last) = (Dims::from_slice(&shape[..shape.len() - 1]), shape.len() - 2);
        let is_column =
            |own: &KernelOperand| own.strides[last].abs() == 1 && own.strides[last + 1] != 0;
        let has_columns = pass.stages.iter().flat_map(|part| &part.operands).any(|(source, _)| {
            matches!(source, Source::Operand(slot) if is_column(&whole.operands[usize::from(*slot)]))
        });
        let count = groups[last];
        let together =
            fft::lines_together(pass.line.len, pass.line.dtype.size(), has_columns).min(count);
        groups[last] = count.div_ceil(together);
        let lines = [together, count - (groups[last] - 1) * together];
        let sizes = &lines[..1 + usize::from(lines[0] != lines[1])];
        let kernels = sizes
            .iter()
            .flat_map(|&lines| pass.stages.iter().map(move |part| part.kernel(whole, lines)));
        Self { pass, whole, groups, lines, kernels: kernels.collect() }
    }

    fn launches(&self) -> Vec<Launch<'_>> {
        let parts = self.pass.stages.iter().cycle().zip(&self.kernels);
        parts.map(|(part, kernel)| Launch::new(&part.compiled, kernel)).collect()
    }

    /// About how long one core takes for one group.
    fn nanos(&self, launches: &[Launch]) -> f64 {
        let Line { dtype, len } = self.pass.line;
        let transform = fft::nanos(len, dtype.size()) * self.lines[0] as f64;
        let each = self.pass.stages.iter().zip(launches);
        each.map(|(part, launch)| launch.nanos + part.transform.as_ref().map_or(0.0, |_| transform))
            .sum()
    }
}

/// One thread's share of a sweep.
struct SweepWorker<'a> {
    sweep: &'a Sweep<'a>,
    /// One for each of the sweep's kernels.
    workers: Vec<Worker<'a>>,
    buffers: Registers,
    buffer_bytes: usize,
    scratch: fft::Scratch,
}

impl<'a> SweepWorker<'a> {
    fn new(sweep: &'a Sweep<'a>, launches: &'a [Launch<'a>]) -> Self {
        let buffer_bytes = (sweep.lines[0] * sweep.pass.line_bytes).next_multiple_of(LINE_BYTES);
        let buffers = Registers::new(buffer_bytes * (sweep.pass.stages.len() + 1));
        let workers = launches.iter().map(Worker::new).collect();
        Self { sweep, workers, buffers, buffer_bytes, scratch: fft::Scratch::default() }
    }

    /// Takes some groups through all the stages. `order` places their faults among the kernel's.
    ///
    /// # Safety
    ///
    /// That of [`Compiled::run`](super::Compiled::run), for these groups.
    unsafe fn run(&mut self, numbers: Range<usize>, faults: &Faults, order: usize) {
        let Sweep { pass, whole, ref groups, lines, .. } = *self.sweep;
        let (last, stages) = (groups.len() - 1, pass.stages.len());
        let (start, apart) = (self.buffers.start, self.buffer_bytes);
        let buffer = |number: usize| start + (number * apart) as Address;
        let mut corner = groups.clone();
        for group in numbers {
            let places = corner.iter_mut().zip(groups).rev();
            places.fold(group, |rest, (at, count)| {
                *at = rest % count;
                rest / count
            });
            let is_short = usize::from(corner[last] + 1 == groups[last] && lines[0] != lines[1]);
            corner[last] *= lines[0];
            let shift = |&(source, size): &(Source, usize)| match source {
                Source::Operand(slot) => {
                    let steps = corner.iter().zip(&whole.operands[usize::from(slot)].strides);
                    steps.map(|(&at, &by)| at as i64 * by as i64).sum()
                }
                Source::Buffer { number, .. } => (buffer(number) / size as Address) as i64,
            };
            let workers = &mut self.workers[is_short * stages..];
            for (number, (part, worker)) in pass.stages.iter().zip(workers).enumerate() {
                // SAFETY: the stage's kernel covers a part of what the caller vouches for, and
                // buffers that have room for these lines and that nothing else uses.
                unsafe {
                    worker.run_shifted(part.operands.iter().map(shift));
                    if let Some((Op::Transform(form, _, scale), plan)) = &part.transform {
                        let scale = scale.map(|scale| match whole.program.op(scale) {
                            Op::Scalar(slot) => &whole.scalars[usize::from(slot)],
                            op => unreachable!("a transform's scale is {op:?}"),
                        });
                        let ends = [buffer(0), buffer(number + 1)];
                        plan.run_lines(*form, ends, lines[is_short], scale, &mut self.scratch);
                    }
                }
                faults.take(order + group, &mut worker.fault);
            }
        }
    }
}

/// Runs a kernel's passes. Those of a chain take each plane in turn, as on a GPU, so that it stays
/// in the cache. Threads share the planes if there are enough, and else the groups of each.
///
/// # Safety
///
/// That of [`Compiled::run`](super::Compiled::run).
pub(super) unsafe fn run(passes: &[Staged], kernel: &Kernel, faults: &Faults) {
    let sweep = |(number, pass)| Sweep::new(pass, kernel, kernel.pass_shape(number));
    let sweeps = Vec::from_iter(passes.iter().enumerate().map(sweep));
    let launches = Vec::from_iter(sweeps.iter().map(Sweep::launches));
    let planes = if passes.len() > 1 { kernel.shape[0] } else { 1 };
    let groups = |pass: usize| layout::count(&sweeps[pass].groups) / planes;
    let scatters = passes.iter().flat_map(|pass| &pass.stages).any(|part| part.compiled.scatters());
    let nanos = |pass: usize| match scatters {
        true => 0.0,
        false => sweeps[pass].nanos(&launches[pass]) * groups(pass) as f64,
    };
    let worker = |pass: usize| SweepWorker::new(&sweeps[pass], &launches[pass]);
    let run = |worker: &mut SweepWorker, pass: usize, plane: usize, part: Range<usize>| {
        let first = plane * groups(pass);
        let order = (0..pass).map(groups).sum::<usize>() * planes;
        // SAFETY: the caller's promise. Different groups write different elements, and the passes
        // before this one have finished the plane.
        unsafe { worker.run(first + part.start..first + part.end, faults, order) }
    };
    if planes >= 4 * threads::most_threads(planes) {
        let all = (0..passes.len()).map(nanos).sum::<f64>() * planes as f64;
        return threads::share(planes, all, &|claims| {
            let mut workers = Vec::from_iter((0..passes.len()).map(worker));
            for plane in claims.flatten() {
                for (pass, worker) in workers.iter_mut().enumerate() {
                    run(worker, pass, plane, 0..groups(pass));
                }
            }
        });
    }
    for (plane, pass) in
        (0..planes).flat_map(|plane| (0..passes.len()).map(move |pass| (plane, pass)))
    {
        threads::share(groups(pass), nanos(pass), &|claims| {
            let mut worker = worker(pass);
            claims.for_each(|part| run(&mut worker, pass, plane, part));
        });
    }
}

impl Part {
    fn new(whole: &Program, pass: &Pass, stages: &[Stage], stage: &Stage) -> Outcome<Self> {
        let (mut program, mut operands) = (Program::default(), Vec::new());
        let new = |value: Value| stage.values.partition_point(|&known| known < value) as Value;
        let mut operand = |program: &mut Program, source: Source, size: usize| {
            let slot = operands.len() as Slot;
            operands.push((source, size));
            if let Source::Operand(old) = source {
                program.moves.extend(whole.moves_of(old).map(|by| (slot, new(by))));
            }
            slot
        };
        let buffer_of = |value: Value| {
            let makes = |stage: &Stage| matches!(stage.sink, StageSink::Value(own) if own == value);
            let number = 1 + stages.iter().position(makes).expect("a shared value has a stage");
            let pitch = match whole.op(value) {
                Op::Transform(form, ..) => Some(pass.line.len_of(form.sides()[1])),
                _ => None,
            };
            Source::Buffer { number, pitch }
        };
        for &value in &stage.values {
            let dtype = whole.dtype(value);
            let op = match whole.op(value) {
                _ if is_shared(whole, value) => {
                    Op::Load(operand(&mut program, buffer_of(value), dtype.size()))
                }
                Op::Load(slot) => {
                    Op::Load(operand(&mut program, Source::Operand(slot), dtype.size()))
                }
                Op::Index(slot) => Op::Index(operand(&mut program, Source::Operand(slot), 1)),
                Op::Border(BorderIndex { edge, index, len }) => {
                    let index = operand(&mut program, Source::Operand(index), 1);
                    Op::Border(BorderIndex { edge, index, len: new(len) })
                }
                op => op.renumbered(new, [&|slot| slot; 2].map(|same| same as _)),
            };
            program.push(op, dtype);
        }

        let mut transform = None;
        match stage.sink {
            StageSink::Outputs(ref numbers) => {
                for output in numbers.iter().map(|&number| whole.outputs[number]) {
                    let (source, size) =
                        (Source::Operand(output.target()), whole.stored(output).size());
                    let to = operand(&mut program, source, size);
                    program.outputs.push(output.renumbered(new, to));
                }
            }
            StageSink::Value(own) => {
                let (value, size) = (new(stage.results[0]), whole.dtype(stage.results[0]).size());
                let output = match whole.op(own) {
                    Op::Folded(fold, _) => Output::Reduce {
                        fold,
                        value,
                        to: operand(&mut program, buffer_of(own), size),
                    },
                    op @ Op::Transform(form, ..) => {
                        transform = Some((op, HostFftPlan::for_line(form, pass.line)?));
                        let input = Source::Buffer {
                            number: 0,
                            pitch: Some(pass.line.len_of(stage.part.side)),
                        };
                        Output::Store { value, to: operand(&mut program, input, size) }
                    }
                    op => unreachable!("{op:?} has no stage of its own"),
                };
                program.outputs.push(output);
            }
        }
        let compiled = lower::lower(&program)?;
        Ok(Self { line: pass.line, part: stage.part, program, compiled, operands, transform })
    }

    /// The stage on the first group, with its buffers at address 0. A worker shifts the operands.
    fn kernel(&self, whole: &Kernel, lines: usize) -> Kernel {
        let indices = whole.indices(self.line, self.part);
        let start = indices.start;
        let operand = |&(source, size): &(Source, usize)| match source {
            Source::Operand(slot) => {
                let own = &whole.operands[usize::from(slot)];
                let strides = &own.strides[own.strides.len() - 2..];
                let skipped = start as isize * strides[1];
                KernelOperand {
                    base: own.base.wrapping_add_signed((skipped * size as isize) as i64),
                    strides: strides.into(),
                    offsets: own.offsets.start - skipped..own.offsets.end - skipped,
                    ..own.clone()
                }
            }
            Source::Buffer { pitch, .. } => KernelOperand {
                base: pitch.map_or(0, |_| start * size) as Address,
                strides: pitch.map_or(smallvec![1, 0], |pitch| smallvec![pitch as isize, 1]),
                ..KernelOperand::default()
            },
        };
        let folds =
            |output: &Output| matches!(output, Output::Reduce { .. } | Output::ArgReduce { .. });
        let mut kernel = Kernel {
            program: self.program.clone(),
            shape: smallvec![lines, indices.len()],
            inner: self.program.outputs.iter().any(folds).into(),
            operands: self.operands.iter().map(operand).collect(),
            scalars: whole.scalars.clone(),
            max_position: whole.max_position,
            ..Kernel::default()
        };
        kernel.simplify();
        kernel
    }
}
