//! Cutting a pass into *stages*.
//!
//! A stage does elementwise work at some of a line's indices, and hands the results to one transform,
//! to one reduction, or to outputs. For example, `(x.fft(0) * h).ifft(0)` has three stages: one loads
//! `x` for the `fft`, one loads `h` and multiplies for the `ifft`, and one stores.
//!
//! Stages share only the results of transforms and reductions. Loading or computing any other value
//! again costs less than the registers that would hold it during a transform.

use smallvec::{SmallVec, smallvec};

use super::{LinePart, Op, Pass, Program, Value};
use crate::shared_sort::SharedSort;

/// A stage stores at an index only after it, and all earlier stages, have loaded at that index.
#[derive(Debug)]
pub(crate) struct Stage {
    pub part: LinePart,
    pub sink: StageSink,
    /// The values that the sink takes.
    pub results: SmallVec<[Value; 4]>,
    /// All the values that the stage needs, in order. Any transforms and reductions among them have
    /// been made by earlier stages.
    pub values: Vec<Value>,
}

/// What takes a stage's results.
#[derive(Debug)]
pub(crate) enum StageSink {
    /// An `Op::Transform` or an `Op::Folded`.
    Value(Value),
    /// The program's outputs with these numbers.
    Outputs(SmallVec<[usize; 2]>),
}

impl Pass {
    /// The stages in the order in which they run. Each output is written as soon as the transforms
    /// that it needs are done, which frees their registers. Outputs that need none come last.
    pub fn stages(&self, program: &Program) -> Vec<Stage> {
        let mut outputs: Vec<(Value, Stage)> = Vec::new();
        for &(number, part) in &self.outputs {
            let output = program.outputs[number];
            let results = output.values().chain(program.moves_of(output.target())).collect();
            let own = Stage::new(program, part, StageSink::Outputs(smallvec![number]), results);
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
            all.push((value, Stage::new(program, part, StageSink::Value(value), smallvec![input])));
        }
        all.extend(outputs);
        all.order_by_key(|entry| entry.0);
        all.into_iter().map(|entry| entry.1).collect()
    }
}

/// Whether a value is a transform or a reduction, which one stage makes and later ones can use.
pub(crate) fn is_shared(program: &Program, value: Value) -> bool {
    matches!(program.op(value), Op::Transform(..) | Op::Folded(..))
}

impl Stage {
    fn new(
        program: &Program,
        part: LinePart,
        sink: StageSink,
        results: SmallVec<[Value; 4]>,
    ) -> Self {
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
        if let (StageSink::Outputs(own), StageSink::Outputs(more)) = (&mut self.sink, other.sink) {
            own.extend(more);
        }
        self.results.extend(other.results);
        self.values.extend(other.values);
        self.values.sort_unstable();
        self.values.dedup();
    }
}

/// The most transformed lines that are in registers at once for one outer index. A stage's result
/// reuses the registers of a line that no later stage needs. So `x.fft(0).ifft(0)` holds one line,
/// and `(x.fft(0) * y.fft(0)).ifft(0)` holds two.
pub(crate) fn most_held(program: &Program, stages: &[Stage]) -> usize {
    let made = stages.iter().enumerate().filter_map(|(at, stage)| match stage.sink {
        StageSink::Value(value) if matches!(program.op(value), Op::Transform(..)) => {
            let last = stages.iter().rposition(|stage| stage.values.binary_search(&value).is_ok());
            Some(at..last.unwrap_or(at).max(at + 1))
        }
        StageSink::Value(_) | StageSink::Outputs(_) => None,
    });
    let lives: Vec<_> = made.collect();
    let held = |at: usize| lives.iter().filter(|life| life.contains(&at)).count();
    (0..stages.len()).map(held).max().unwrap_or(0)
}
