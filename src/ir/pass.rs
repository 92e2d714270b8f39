//! Kernels with Fourier transforms.
//!
//! Such a kernel has one inner axis, and a *line* is all of that axis at one outer index. A *pass*
//! takes each line through a row of *stages*. A stage does elementwise work at some of the line's
//! indices, and hands the result to a transform, to a fold or to outputs.
//!
//! Stages share only the results of transforms and folds. Loading or computing any other value
//! again costs less than the registers that would hold it during a transform.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::{Direction, Form, Op, Program, Value};
use crate::element::DType;

/// In a chain of passes, one block takes a whole plane if that has at most this many bytes.
pub(crate) const SMALL_PLANE: usize = 64 << 10;

/// What all the transforms of a pass have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Line {
    /// The type of the signal. If it is real, the transforms are to and from half a spectrum.
    pub dtype: DType,
    /// The length of the signal.
    pub len: usize,
}

/// Forward transforms go from signal to spectrum, and inverse ones back. A backend can hold the two
/// in different ways, so a stage uses the results of transforms of one direction only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Side {
    Signal,
    Spectrum,
}

/// The indices of a line at which a stage works. It reads no operand at any other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct LinePart {
    pub side: Side,
    /// A position in the kernel's [`crops`](super::Kernel::crops), or `None` for the whole line. The
    /// bounds are not here, so that `x.fft(0).slice(s![..k])` is one program for every `k`.
    pub crop: Option<usize>,
}

/// A part of a program that shares no value, operand or output with any other.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pass {
    pub line: Line,
    pub values: Range<Value>,
    /// For each of its outputs, the position in the program and the part of the line that it takes.
    pub outputs: Vec<(usize, LinePart)>,
    /// The part of the line that each `Op::Folded` reduces.
    pub folds: Vec<(Value, LinePart)>,
}

/// A stage stores only after it, and all earlier ones, have loaded at that index.
#[derive(Debug)]
pub(crate) struct Stage {
    pub part: LinePart,
    pub sink: Sink,
    /// What the sink takes.
    pub results: SmallVec<[Value; 4]>,
    /// All the values that it needs, in order. Transforms and folds among them are earlier stages'.
    pub values: Vec<Value>,
}

#[derive(Debug)]
pub(crate) enum Sink {
    /// An `Op::Transform` or an `Op::Folded`.
    Value(Value),
    Outputs(SmallVec<[usize; 2]>),
}

impl Line {
    /// The lines that a transform with this complex type works on, if its argument has this length.
    pub fn of(form: Form, complex: DType, len: usize) -> Self {
        match form {
            Form::Full(_) => Self { dtype: complex, len },
            Form::ToHalf => Self { dtype: complex.real(), len },
            Form::FromHalf { len } => Self { dtype: complex.real(), len },
        }
    }

    pub fn is_real(self) -> bool {
        !self.dtype.is_complex()
    }

    /// Whether two neighbouring samples make one complex point, as they do in a real signal of even length.
    pub fn is_paired(self) -> bool {
        self.is_real() && self.len.is_multiple_of(2)
    }

    /// How many complex points are transformed.
    pub fn points(self) -> usize {
        if self.is_paired() { self.len / 2 } else { self.len }
    }

    /// The bytes of those points.
    pub fn bytes(self) -> usize {
        self.points() * self.dtype.complex().size()
    }

    /// How many values a line has on one side. The spectrum of a real signal has only its first half.
    pub fn len_of(self, side: Side) -> usize {
        if self.is_real() && side == Side::Spectrum { self.len / 2 + 1 } else { self.len }
    }
}

impl Form {
    /// The side of the argument, and that of the result.
    pub fn sides(self) -> [Side; 2] {
        match self.direction() {
            Direction::Forward => [Side::Signal, Side::Spectrum],
            Direction::Inverse => [Side::Spectrum, Side::Signal],
        }
    }
}

impl Pass {
    /// The crop of each of its outputs and folds that has one.
    pub fn crops(&self) -> impl Iterator<Item = usize> {
        let parts = self.outputs.iter().map(|own| own.1).chain(self.folds.iter().map(|own| own.1));
        parts.filter_map(|part| part.crop)
    }

    /// Each output is written as soon as its transforms are done. Those that need none come last.
    pub fn stages(&self, program: &Program) -> Vec<Stage> {
        let mut outputs: Vec<(Value, Stage)> = Vec::new();
        for &(number, part) in &self.outputs {
            let output = program.outputs[number];
            let results = output.values().chain(program.moves_of(output.target())).collect();
            let own = Stage::new(program, part, Sink::Outputs(smallvec![number]), results);
            let after = own.values.iter().copied().rfind(|&value| is_shared(program, value));
            let after = after.unwrap_or(Value::MAX);
            match outputs.iter_mut().find(|known| known.0 == after && known.1.part == part) {
                Some((_, stage)) => stage.absorb(own),
                None => outputs.push((after, own)),
            }
        }
        let mut all: Vec<(Value, Stage)> = Vec::new();
        for value in self.values.clone() {
            let (part, input) = match program.op(value) {
                Op::Transform(form, input, _) => {
                    (LinePart { side: form.sides()[0], crop: None }, input)
                }
                Op::Folded(_, input) => {
                    let fold = self.folds.iter().find(|fold| fold.0 == value);
                    (fold.expect("each fold has a part").1, input)
                }
                _ => continue,
            };
            all.push((value, Stage::new(program, part, Sink::Value(value), smallvec![input])));
        }
        all.extend(outputs);
        all.sort_by_key(|entry| entry.0);
        all.into_iter().map(|entry| entry.1).collect()
    }
}

/// Whether a value is made by a stage of its own.
pub(crate) fn is_shared(program: &Program, value: Value) -> bool {
    matches!(program.op(value), Op::Transform(..) | Op::Folded(..))
}

impl Stage {
    fn new(program: &Program, part: LinePart, sink: Sink, results: SmallVec<[Value; 4]>) -> Self {
        let mut needed = vec![false; program.values.len()];
        results.iter().for_each(|&value| needed[usize::from(value)] = true);
        let mut values = Vec::new();
        for value in (0..needed.len() as Value).rev() {
            if needed[usize::from(value)] {
                values.push(value);
                if !is_shared(program, value) {
                    let inputs = program.inputs(program.op(value));
                    inputs.into_iter().for_each(|input| needed[usize::from(input)] = true);
                }
            }
        }
        values.reverse();
        Self { part, sink, results, values }
    }

    fn absorb(&mut self, other: Self) {
        if let (Sink::Outputs(own), Sink::Outputs(more)) = (&mut self.sink, other.sink) {
            own.extend(more);
        }
        self.results.extend(other.results);
        self.values.extend(other.values);
        self.values.sort_unstable();
        self.values.dedup();
    }
}

/// The most transformed lines that are held at once for one outer index. A stage's result takes
/// the place of one that it is the last to use.
pub(crate) fn most_held(program: &Program, stages: &[Stage]) -> usize {
    let made = stages.iter().enumerate().filter_map(|(at, stage)| match stage.sink {
        Sink::Value(value) if matches!(program.op(value), Op::Transform(..)) => {
            let last = stages.iter().rposition(|stage| stage.values.binary_search(&value).is_ok());
            Some(at..last.unwrap_or(at).max(at + 1))
        }
        Sink::Value(_) | Sink::Outputs(_) => None,
    });
    let lives: Vec<_> = made.collect();
    let held = |at: usize| lives.iter().filter(|life| life.contains(&at)).count();
    (0..stages.len()).map(held).max().unwrap_or(0)
}
