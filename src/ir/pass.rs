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
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Window {
    pub side: Side,
    pub indices: Range<usize>,
}

/// A part of a program that shares no value, operand or output with any other.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pass {
    pub line: Line,
    pub values: Range<Value>,
    /// The window of each of its outputs, with that output's position in the program.
    pub outputs: Vec<(usize, Window)>,
    /// The window that each `Op::Folded` is over.
    pub folds: Vec<(Value, Window)>,
}

/// A stage stores only after it, and all earlier ones, have loaded at that index.
#[derive(Debug)]
pub(crate) struct Stage {
    pub window: Window,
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

    /// How many complex points are transformed. Two real samples make one if their number is even.
    pub fn points(self) -> usize {
        if self.is_real() && self.len.is_multiple_of(2) { self.len / 2 } else { self.len }
    }

    /// The bytes of those points.
    pub fn bytes(self) -> usize {
        self.points() * self.dtype.complex().size()
    }

    pub fn whole(self, side: Side) -> Window {
        let is_half = self.is_real() && side == Side::Spectrum;
        Window { side, indices: 0..if is_half { self.len / 2 + 1 } else { self.len } }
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
    /// Each output is written as soon as its transforms are done. Those that need none come last.
    pub fn stages(&self, program: &Program) -> Vec<Stage> {
        let mut outputs: Vec<(Value, Stage)> = Vec::new();
        for (number, window) in &self.outputs {
            let output = program.outputs[*number];
            let results = output.values().chain(program.moves_of(output.target())).collect();
            let own = Stage::new(program, window, Sink::Outputs(smallvec![*number]), results);
            let after = own.values.iter().copied().rfind(|&value| is_shared(program, value));
            let after = after.unwrap_or(Value::MAX);
            match outputs.iter_mut().find(|known| known.0 == after && known.1.window == *window) {
                Some((_, stage)) => stage.absorb(own),
                None => outputs.push((after, own)),
            }
        }
        let mut all: Vec<(Value, Stage)> = Vec::new();
        for value in self.values.clone() {
            let (window, input) = match program.op(value) {
                Op::Transform(form, input, _) => (self.line.whole(form.sides()[0]), input),
                Op::Folded(_, input) => {
                    let fold = self.folds.iter().find(|fold| fold.0 == value);
                    (fold.expect("each fold has a window").1.clone(), input)
                }
                _ => continue,
            };
            all.push((value, Stage::new(program, &window, Sink::Value(value), smallvec![input])));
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
    fn new(program: &Program, window: &Window, sink: Sink, results: SmallVec<[Value; 4]>) -> Self {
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
        Self { window: window.clone(), sink, results, values }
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
