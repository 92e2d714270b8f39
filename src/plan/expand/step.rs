//! Putting the step of a recurrence together.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::builder::Builder;
use crate::element::{DType, Scalar};
use crate::graph::Operation;
use crate::graph::ops::{LaterResult, Map, Recurrence};
use crate::ir::{Binary, Fold, Unary};
use crate::layout::Dims;
use crate::plan::items::{Id, Ids};

/// A value of a step, by its number among those of its kind.
#[derive(Clone, Copy)]
pub(super) enum StepValue {
    State(usize),
    Input(usize),
    Work(usize),
}

struct State {
    start: Id,
    next: StepValue,
    is_final: bool,
}

/// A recurrence under way, whose results have `shape`.
pub(super) struct StepBuilder<'a> {
    builder: &'a mut Builder,
    shape: &'a [usize],
    axis: usize,
    is_reversed: bool,
    states: Vec<State>,
    inputs: Vec<Id>,
    work: Vec<(Map, SmallVec<[StepValue; 3]>)>,
}

impl<'a> StepBuilder<'a> {
    pub fn new(
        builder: &'a mut Builder,
        shape: &'a [usize],
        axis: usize,
        is_reversed: bool,
    ) -> Self {
        let (states, inputs, work) = Default::default();
        Self { builder, shape, axis, is_reversed, states, inputs, work }
    }

    /// The element of an item, which is broadcast to the results' shape.
    pub fn input(&mut self, id: Id) -> StepValue {
        self.inputs.push(self.builder.broadcast(id, self.shape));
        StepValue::Input(self.inputs.len() - 1)
    }

    pub fn work(&mut self, map: Map, args: &[StepValue]) -> StepValue {
        self.work.push((map, args.into()));
        StepValue::Work(self.work.len() - 1)
    }

    fn binary(&mut self, op: Binary, x: StepValue, y: StepValue) -> StepValue {
        self.work(Map::Binary(op), &[x, y])
    }

    /// A state that keeps its value, until it is told how to [advance](Self::advance).
    fn state(&mut self, start: Id) -> StepValue {
        let own = StepValue::State(self.states.len());
        self.states.push(State { start, next: own, is_final: false });
        own
    }

    /// A state that starts as a constant, cast to a type.
    fn state_from(&mut self, start: Scalar, dtype: DType) -> StepValue {
        let start = self.builder.filled(start, dtype, &self.slice_shape());
        self.state(start)
    }

    fn advance(&mut self, state: StepValue, next: StepValue) -> StepValue {
        let StepValue::State(number) = state else { unreachable!("only states advance") };
        self.states[number].next = next;
        next
    }

    fn slice_shape(&self) -> Dims {
        let mut shape = Dims::from_slice(self.shape);
        shape[self.axis] = 1;
        shape
    }

    /// Takes in the step of another recurrence, and gives that one's states after it.
    pub fn recurrence(
        &mut self,
        other: &Recurrence,
        starts: impl Iterator<Item = Id>,
        inputs: &[StepValue],
    ) -> Vec<StepValue> {
        let mut values = Vec::from_iter(starts.map(|start| self.state(start)));
        values.extend(inputs);
        for (map, args) in &other.work {
            let args = Vec::from_iter(args.iter().map(|&arg| values[arg]));
            values.push(self.work(*map, &args));
        }
        values
            .iter()
            .zip(&other.next)
            .map(|(&state, &next)| self.advance(state, values[next]))
            .collect()
    }

    /// The sum, minimum or maximum of the terms so far, which are not `Complex<f64>`.
    ///
    /// A sum's rounding error must not grow with the length. So single precision is added up in double,
    /// and in double precision a second state collects what each addition loses (Knuth's two-sum).
    pub fn running(&mut self, fold: Fold, term: StepValue, dtype: DType) -> StepValue {
        let (least, most) = match dtype.bounds() {
            Some((least, most)) => (Scalar::new(least as i64), Scalar::new(most as u64)),
            None => (Scalar::new(f64::NEG_INFINITY), Scalar::new(f64::INFINITY)),
        };
        let (start, wide) = match (fold, dtype) {
            (Fold::Min, _) => (most, dtype),
            (Fold::Max, _) => (least, dtype),
            (_, DType::F32) => (Scalar::new(false), DType::F64),
            (_, DType::C32) => (Scalar::new(false), DType::C64),
            _ => (Scalar::new(false), dtype),
        };
        let (before, term) = (self.state_from(start, wide), self.work(Map::Cast(wide), &[term]));
        let total = self.binary(fold.join(), before, term);
        self.advance(before, total);
        if (fold, dtype) != (Fold::Sum, DType::F64) {
            return self.work(Map::Cast(dtype), &[total]);
        }
        let taken = self.binary(Binary::Sub, total, before);
        let kept = self.binary(Binary::Sub, total, taken);
        let [one, other] =
            [(before, kept), (term, taken)].map(|(x, y)| self.binary(Binary::Sub, x, y));
        let (lost, earlier) = (self.binary(Binary::Add, one, other), self.state_from(start, wide));
        let lost = self.binary(Binary::Add, earlier, lost);
        self.advance(earlier, lost);
        // After an infinity, what is lost is NaN.
        let is_finite = self.work(Map::Unary(Unary::IsFinite), &[lost]);
        let mended = self.binary(Binary::Add, total, lost);
        self.work(Map::Select, &[is_finite, mended, total])
    }

    /// Has a value stored at each step, or if it `is_final`, only at the last. It gives a state's number.
    pub fn result(&mut self, value: StepValue, dtype: DType, is_final: bool) -> usize {
        let start = self.builder.constant(Scalar::zero(dtype));
        let start = self.builder.broadcast(start, &self.slice_shape());
        self.states.push(State { start, next: value, is_final });
        self.states.len() - 1
    }

    /// Adds the recurrence, and gives the item of each state.
    pub fn finish(self) -> Vec<Id> {
        let Self { builder, shape, axis, is_reversed, states, inputs, work } = self;
        let number = |value: StepValue| match value {
            StepValue::State(at) => at,
            StepValue::Input(at) => states.len() + at,
            StepValue::Work(at) => states.len() + inputs.len() + at,
        };
        let work =
            work.into_iter().map(|(map, args)| (map, args.into_iter().map(number).collect()));
        let walk = Operation::Recurrence(Arc::new(Recurrence {
            axis,
            len: shape[axis],
            is_reversed,
            work: work.collect(),
            next: states.iter().map(|state| number(state.next)).collect(),
            finals: (0..states.len()).filter(|&at| states[at].is_final).collect(),
        }));
        let args: Ids = states.iter().map(|state| state.start).chain(inputs.clone()).collect();
        let first = builder.apply(walk.clone(), args.clone());
        let result = |number: usize| {
            let (dtype, shape) = walk.family().result(&builder.items.signatures(&args), number);
            let result = Operation::LaterResult(LaterResult::new(number, dtype, shape));
            builder.apply(result, smallvec![first])
        };
        (1..=states.len()).map(result).collect()
    }
}
