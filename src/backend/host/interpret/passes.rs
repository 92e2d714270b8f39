//! Kernels with Fourier transforms, on the host.
//!
//! Each stage becomes a kernel of its own, which is run on a few lines at a time. Between stages
//! those lines lie in buffers, where RustFFT transforms them.

use smallvec::smallvec;

use super::Compiled;
use crate::backend::Outcome;
use crate::backend::host::fft::HostFftPlan;
use crate::element::Complex;
use crate::ir::{
    Address, BorderIndex, Kernel, KernelOperand, Line, LinePart, Op, Output, Pass, Program, Slot,
    Stage, StageSink, Value, is_shared,
};
use crate::layout::{self, Dims};

/// The lines that are taken together have about this many samples, and are at least this many.
const SAMPLES: usize = 4096;
const LEAST_LINES: usize = 8;

/// A pass, ready to run.
pub(super) struct Staged {
    stages: Vec<Part>,
    len: usize,
}

/// A stage as a program without transforms.
struct Part {
    line: Line,
    part: LinePart,
    program: Program,
    compiled: Compiled,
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
        Ok(Self { stages: parts.collect::<Outcome<_>>()?, len: pass.line.len })
    }

    /// Runs the pass over a shape, or with `plane` over one index of its first axis.
    ///
    /// # Safety
    ///
    /// That of [`Compiled::run`], for a kernel that has this pass with this shape.
    unsafe fn run(&self, kernel: &Kernel, shape: &[usize], plane: Option<usize>) {
        let (mut outer, last) = (Dims::from_slice(&shape[..shape.len() - 1]), shape.len() - 2);
        let (count, together) = (outer[last], outer[last].min(LEAST_LINES.max(SAMPLES / self.len)));
        outer[last] = count.div_ceil(together);
        outer[0] = if plane.is_some() { 1 } else { outer[0] };
        // No element is wider than this type, or needs more alignment than a `u128`.
        const _: () = assert!(size_of::<Complex<f64>>() == size_of::<u128>());
        let mut memory = vec![0_u128; (self.stages.len() + 1) * together * self.len];
        let (start, apart) =
            (memory.as_mut_ptr() as Address, together * self.len * size_of::<u128>());
        let buffer = |number: usize| start + (number * apart) as Address;

        let mut index = Dims::from_elem(0, outer.len());
        for _ in 0..layout::count(&outer) {
            let mut corner = index.clone();
            corner[0] += plane.unwrap_or(0);
            corner[last] *= together;
            let lines = together.min(count - corner[last]);
            for (number, part) in self.stages.iter().enumerate() {
                // SAFETY: the stage's kernel covers a part of what the caller vouches for, and
                // buffers that have room for these lines and that nothing else uses.
                unsafe {
                    part.compiled.run(&part.kernel(kernel, &corner, lines, buffer));
                    if let Some((Op::Transform(form, _, scale), plan)) = &part.transform {
                        let scale = scale.map(|scale| match kernel.program.op(scale) {
                            Op::Scalar(slot) => &kernel.scalars[usize::from(slot)],
                            op => unreachable!("a transform's scale is {op:?}"),
                        });
                        plan.run_lines(*form, [buffer(0), buffer(number + 1)], lines, scale);
                    }
                }
            }
            layout::advance(&mut index, &outer);
        }
    }
}

/// Runs a kernel's passes. Those of a chain take each plane in turn, as on a GPU.
///
/// # Safety
///
/// That of [`Compiled::run`].
pub(super) unsafe fn run(passes: &[Staged], kernel: &Kernel) {
    let chained = passes.len() > 1;
    for plane in 0..if chained { kernel.shape[0] } else { 1 } {
        for (number, pass) in passes.iter().enumerate() {
            // SAFETY: the caller's promise.
            unsafe { pass.run(kernel, kernel.pass_shape(number), chained.then_some(plane)) };
        }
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
        let compiled = Compiled::new(&program)?;
        Ok(Self { line: pass.line, part: stage.part, program, compiled, operands, transform })
    }

    /// The stage on some lines that follow each other along the last outer axis, from `corner` on.
    fn kernel(
        &self,
        whole: &Kernel,
        corner: &[usize],
        lines: usize,
        buffer: impl Fn(usize) -> Address,
    ) -> Kernel {
        let indices = whole.indices(self.line, self.part);
        let start = indices.start;
        let operand = |&(source, size): &(Source, usize)| match source {
            Source::Operand(slot) => {
                let own = &whole.operands[usize::from(slot)];
                let steps = corner.iter().chain([&start]).zip(&own.strides);
                let skipped: isize = steps.map(|(&at, by)| at as isize * by).sum();
                KernelOperand {
                    base: own.base.wrapping_add_signed((skipped * size as isize) as i64),
                    strides: own.strides[corner.len() - 1..].into(),
                    offsets: own.offsets.start - skipped..own.offsets.end - skipped,
                    ..own.clone()
                }
            }
            Source::Buffer { number, pitch } => KernelOperand {
                base: buffer(number) + pitch.map_or(0, |_| start * size) as Address,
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
            fault: whole.fault,
            max_position: whole.max_position,
            ..Kernel::default()
        };
        kernel.simplify();
        kernel
    }
}
