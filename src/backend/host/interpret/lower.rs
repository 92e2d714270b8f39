//! From a program to steps: checks its types and picks routines.

use smallvec::SmallVec;

use super::block::BlockRoutine;
use super::fold::{self, Folder};
use super::{binary, cast, memory, positions, unary};
use crate::backend::{Failure, Outcome};
use crate::element::{Class, Complex, DType, Scalar, with_type};
use crate::ir::{
    Binary, BorderIndex, Edge, Fold, IndexFault, Instr, Op, Output, Program, Slot, Unary, Value,
};

/// A program without passes, as loops over a block.
pub(super) struct Steps {
    pub steps: Vec<BlockStep>,
    pub sinks: Vec<BlockSink>,
    /// The step that gives each of the program's values.
    pub step_of: Vec<usize>,
    /// The size of the widest element in any register.
    pub widest: usize,
    /// How many steps are folds.
    pub inner_folds: usize,
}

impl Steps {
    /// The folds among the steps and the sinks.
    pub fn folders(&self) -> impl Iterator<Item = &Folder> {
        let steps = self.steps.iter().filter_map(|step| match &step.action {
            Action::Folded(folder, _) => Some(folder),
            _ => None,
        });
        steps.chain(self.sinks.iter().filter_map(|sink| match sink {
            BlockSink::Fold { folder, .. } => Some(folder),
            _ => None,
        }))
    }

    /// Whether several indices can write one element, so that their order matters.
    pub fn scatters(&self) -> bool {
        self.sinks.iter().any(|sink| matches!(sink, BlockSink::Scatter { is_store: false, .. }))
    }
}

/// How one block of values is found. Steps name each other by position.
pub(super) struct BlockStep {
    pub action: Action,
    pub inputs: SmallVec<[usize; 3]>,
    /// The size of an element of the result.
    pub size: usize,
    /// About how many additions it is worth.
    pub cost: usize,
}

#[derive(Clone, Copy)]
pub(super) enum Action {
    Scalar(Slot),
    Constant(Scalar),
    /// One of an operand's jumps.
    Jump(Slot, usize),
    /// With `in_place`, elements that are dense are not copied. An operand that has moves has its
    /// offsets as an input, which `fetch` takes unless the launch finds a quicker way.
    Load {
        slot: Slot,
        fetch: BlockRoutine,
        in_place: bool,
    },
    Index {
        slot: Slot,
        with_base: bool,
    },
    Call(BlockRoutine, Memory),
    /// Spreads the totals of the fold with this number along the inner axes.
    Folded(Folder, usize),
}

/// What a routine needs beside registers.
#[derive(Clone, Copy)]
pub(super) enum Memory {
    None,
    Fault,
    Operand(Slot),
}

/// What becomes of a block of values.
pub(super) enum BlockSink {
    Store {
        value: usize,
        to: Slot,
    },
    /// The inputs are offsets, values and conditions. In a store, each index has its own element.
    Scatter {
        routine: BlockRoutine,
        inputs: [usize; 3],
        is_store: bool,
        to: Slot,
    },
    /// The inputs are the value and its index or factor, or else the value again; `size` is the result's.
    Fold {
        folder: Folder,
        inputs: [usize; 2],
        to: Slot,
        size: usize,
    },
}

impl BlockSink {
    pub fn inputs(&self) -> &[usize] {
        match self {
            Self::Store { value, .. } => std::slice::from_ref(value),
            Self::Scatter { inputs, .. } => inputs,
            Self::Fold { inputs, .. } => inputs,
        }
    }
}

pub(super) fn lower(program: &Program) -> Outcome<Steps> {
    let mut lowering = StepBuilder { program, steps: Vec::new(), values: Vec::new(), folds: 0 };
    let types = || program.values.iter().map(|instr| instr.dtype).collect::<Vec<_>>();
    let refuse = |what: &dyn std::fmt::Debug| {
        Failure::Unsupported(format!("{what:?} is not defined on values of types {:?}", types()))
    };
    for instr in &program.values {
        let step = lowering.value(*instr).ok_or_else(|| refuse(instr))?;
        lowering.steps[step].cost = lowering.steps[step].cost.max(program.cost(*instr));
        lowering.values.push((step, instr.dtype));
    }
    let mut sinks = Vec::new();
    for output in &program.outputs {
        sinks.push(lowering.sink(*output).ok_or_else(|| refuse(output))?);
    }

    lowering.join_pairs(&mut sinks);
    let mut steps = lowering.steps;
    // A load that is left in place must not be read once something may have overwritten it. A
    // reduction writes nothing until all sinks have taken the tile.
    let reduces = |sink: &&BlockSink| matches!(sink, BlockSink::Fold { folder, .. } if folder.finish.is_some());
    let first_to_write = sinks.iter().take_while(reduces).count();
    for (at, sink) in sinks.iter().enumerate() {
        for &input in sink.inputs() {
            if let Action::Load { in_place, .. } = &mut steps[input].action {
                *in_place &= at <= first_to_write && !matches!(sink, BlockSink::Scatter { .. });
            }
        }
    }
    let widest = steps.iter().map(|step| step.size).max().unwrap_or(1);
    let step_of = lowering.values.iter().map(|value| value.0).collect();
    Ok(Steps { steps, sinks, step_of, widest, inner_folds: lowering.folds })
}

/// Its methods give `None` for what is not defined.
struct StepBuilder<'a> {
    program: &'a Program,
    steps: Vec<BlockStep>,
    /// The step and type of each of the program's values so far.
    values: Vec<(usize, DType)>,
    /// How many of them are `Op::Folded`.
    folds: usize,
}

impl StepBuilder<'_> {
    fn value(&mut self, Instr { op, dtype }: Instr) -> Option<usize> {
        Some(match op {
            Op::Scalar(slot) => self.push(Action::Scalar(slot), &[], dtype),
            Op::Load(slot) => {
                let is_moved = self.program.moves_of(slot).len() > 0;
                let offsets = if is_moved { Some(self.offsets(slot, false)?) } else { None };
                let action = Action::Load { slot, fetch: memory::fetch(dtype), in_place: true };
                let loaded = self.push(action, offsets.as_slice(), dtype);
                self.tidy(loaded, dtype)?
            }
            Op::Index(slot) if dtype == DType::I64 => self.offsets(slot, true)?,
            Op::Unary(op, value) => {
                let (input, from) =
                    self.get(value).filter(|got| op.takes(got.1) && op.result(got.1) == dtype)?;
                if op == Unary::Conj && from.is_complex() {
                    return self.conjugate(input, dtype);
                }
                self.call(unary::routine(op, from)?, &[input], dtype)
            }
            Op::Binary(op, left, right) => self.binary(op, left, right, dtype)?,
            Op::Select(when, yes, no) => {
                let when = self.typed(when, DType::Bool)?;
                let inputs = [when, self.typed(yes, dtype)?, self.typed(no, dtype)?];
                self.call(memory::select(dtype), &inputs, dtype)
            }
            Op::MulAdd(left, right, sum) => {
                let inputs =
                    [self.binary(Binary::Mul, left, right, dtype)?, self.typed(sum, dtype)?];
                self.call(binary::routine(Binary::Add, dtype)?, &inputs, dtype)
            }
            Op::Cast(value) => self.cast(self.get(value)?, dtype)?,
            Op::Border(BorderIndex { edge, index, len }) if dtype == DType::I64 => {
                let inputs = [self.offsets(index, true)?, self.typed(len, dtype)?];
                self.call(positions::bounded(edge), &inputs, dtype)
            }
            Op::Wrapped(index, len) if dtype == DType::I64 => {
                self.on_positions(positions::bounded(Edge::Wrap), [index, len], dtype)?
            }
            Op::Inside(index, len) if dtype == DType::Bool => {
                self.on_positions(positions::inside(), [index, len], dtype)?
            }
            Op::Quotient(index, by) if dtype == DType::I64 => {
                self.on_positions(positions::quotient(), [index, by], dtype)?
            }
            Op::Checked(index, len, purpose) if dtype == DType::I64 => {
                let index = self.get(index).filter(|got| Binary::Shl.takes(got.1))?;
                let tag = self.constant(Scalar::new(IndexFault::tag(purpose, index.1)));
                let inputs = [self.cast(index, dtype)?, self.typed(len, dtype)?, tag];
                let check = positions::checked(index.1.class() == Class::Signed);
                self.push(Action::Call(check, Memory::Fault), &inputs, dtype)
            }
            Op::Folded(kind, value) => {
                self.folds += 1;
                let action = Action::Folded(fold::reduce(kind, dtype)?, self.folds - 1);
                self.push(action, &[self.typed(value, dtype)?], dtype)
            }
            Op::Index(_)
            | Op::Border(_)
            | Op::Wrapped(..)
            | Op::Inside(..)
            | Op::Quotient(..)
            | Op::Checked(..)
            | Op::Carried(_)
            | Op::Transform(..) => return None,
        })
    }

    fn binary(&mut self, op: Binary, left: Value, right: Value, dtype: DType) -> Option<usize> {
        let (left, right) = (self.get(left)?, self.get(right)?);
        let mixed = op.mixes() && left.1.real() == right.1.real();
        if !op.takes(left.1) || op.result(left.1, right.1) != dtype || (left.1 != right.1 && !mixed)
        {
            return None;
        }
        if op == Binary::Mul && left.1 != right.1 {
            let inputs = if left.1 == dtype { [left.0, right.0] } else { [right.0, left.0] };
            return Some(self.call(binary::scale(dtype)?, &inputs, dtype));
        }
        // As in NumPy, a real operand is made complex first, which decides the signs of zeros.
        let common = if mixed { dtype } else { left.1 };
        let inputs = [self.cast(left, common)?, self.cast(right, common)?];
        Some(self.call(binary::routine(op, common)?, &inputs, dtype))
    }

    /// Makes one step of two operations, where only the second needs the result of the first. That saves
    /// a store and a load for each element. The first is left with no use, so no launch runs it.
    fn join_pairs(&mut self, sinks: &mut [BlockSink]) {
        let mut uses = vec![0; self.steps.len()];
        let inputs = self
            .steps
            .iter()
            .map(|step| &step.inputs[..])
            .chain(sinks.iter().map(BlockSink::inputs));
        inputs.flatten().for_each(|&input| uses[input] += 1);
        // The operation of each step that still does only one.
        let mut single = vec![None; self.steps.len()];
        for (instr, &(at, dtype)) in self.program.values.iter().zip(&self.values) {
            let Op::Binary(second, left, _) = instr.op else { continue };
            if self.program.dtype(left) != dtype || dtype.class() != Class::Real {
                continue;
            }
            let own = [0, 1].map(|side| self.steps[at].inputs[side]);
            let pair = [1, 0].into_iter().find_map(|side| {
                let first = single[own[side]].filter(|_| uses[own[side]] == 1)?;
                Some((binary::pair(first, second, side == 1, dtype)?, side))
            });
            let Some((routine, side)) = pair else {
                single[at] = Some(second);
                continue;
            };
            self.steps[at].inputs =
                self.steps[own[side]].inputs.iter().copied().chain([own[1 - side]]).collect();
            self.steps[at].action = Action::Call(routine, Memory::None);
            self.steps[at].cost += 1;
        }
        // Likewise a sum takes in the product that gives its terms. It names that step twice.
        for (sink, output) in sinks.iter_mut().zip(&self.program.outputs) {
            if let BlockSink::Fold { folder, inputs, .. } = sink
                && let Output::Reduce { fold: Fold::Sum, value, .. } = *output
                && (single[inputs[0]], uses[inputs[0]]) == (Some(Binary::Mul), 2)
                && let Some(dot) = fold::dot(self.program.dtype(value))
            {
                (*folder, *inputs) = (dot, [0, 1].map(|side| self.steps[inputs[0]].inputs[side]));
            }
        }
    }

    fn cast(&mut self, (step, from): (usize, DType), to: DType) -> Option<usize> {
        let is_integer = |own: DType| matches!(own.class(), Class::Signed | Class::Unsigned);
        if from == to || (is_integer(from) && is_integer(to) && from.size() == to.size()) {
            return Some(step);
        }
        // The compiler vectorises this only if it does not know that the imaginary parts are zeros.
        if to.is_complex() && from == to.real() {
            let zero =
                self.constant(with_type!(from, T in real => Some(Scalar::new(T::default())))?);
            return Some(self.call(binary::routine(Binary::Complex, from)?, &[step, zero], to));
        }
        if to.is_complex() && !from.is_complex() {
            let real = self.cast((step, from), to.real())?;
            return self.cast((real, to.real()), to);
        }
        let Some(routine) = cast::routine(from, to) else {
            let between = cast::halfway(from, to);
            let halfway = self.call(cast::routine(from, between)?, &[step], between);
            return Some(self.call(cast::routine(between, to)?, &[halfway], to));
        };
        Some(self.call(routine, &[step], to))
    }

    /// Flips the bits that a constant has, as the compiler does not vectorise a negation of every other part.
    fn conjugate(&mut self, step: usize, dtype: DType) -> Option<usize> {
        let sign =
            with_type!(dtype.real(), T in real => Some(Scalar::new(Complex::<T>::new(0.0, -0.0))))?;
        let inputs = [step, self.constant(sign)];
        Some(self.call(binary::flip_bits(dtype)?, &inputs, dtype))
    }

    fn sink(&mut self, output: Output) -> Option<BlockSink> {
        let fold = |folder, inputs, to, result: DType| {
            Some(BlockSink::Fold { folder, inputs, to, size: result.size() })
        };
        match output {
            Output::Store { value, to } if self.program.moves_of(to).len() == 0 => {
                Some(BlockSink::Store { value: self.get(value)?.0, to })
            }
            Output::Store { value, to } => {
                let ((value, dtype), always) = (self.get(value)?, self.constant(Scalar::new(true)));
                let inputs = [self.offsets(to, false)?, value, always];
                let routine = memory::scatter(dtype, false)?;
                Some(BlockSink::Scatter { routine, inputs, is_store: true, to })
            }
            Output::Reduce { fold: kind, value, to } => {
                let (value, dtype) = self.get(value)?;
                fold(fold::reduce(kind, dtype)?, [value; 2], to, dtype)
            }
            Output::ArgReduce { extreme, value, index, to } => {
                let ((value, dtype), index) = (self.get(value)?, self.typed(index, DType::I64)?);
                fold(fold::arg_reduce(extreme, dtype)?, [value, index], to, DType::I64)
            }
            Output::Scan { value, to } => {
                let (value, dtype) = self.get(value)?;
                fold(fold::scan(dtype)?, [value; 2], to, dtype)
            }
            Output::Scatter { value, when, add, to } => {
                let (value, dtype) = self.get(value)?;
                let inputs = [self.offsets(to, false)?, value, self.typed(when, DType::Bool)?];
                let routine = memory::scatter(dtype, add)?;
                Some(BlockSink::Scatter { routine, inputs, is_store: false, to })
            }
        }
    }

    /// Makes a `bool` that came from memory 0 or 1.
    fn tidy(&mut self, step: usize, dtype: DType) -> Option<usize> {
        if dtype == DType::Bool { self.cast((step, DType::U8), dtype) } else { Some(step) }
    }

    /// An operand's place at each index, with its moves.
    fn offsets(&mut self, slot: Slot, with_base: bool) -> Option<usize> {
        let unmoved = self.push(Action::Index { slot, with_base }, &[], DType::I64);
        self.program.moves_of(slot).enumerate().try_fold(unmoved, |offsets, (number, by)| {
            let inputs = [
                offsets,
                self.typed(by, DType::I64)?,
                self.push(Action::Jump(slot, number), &[], DType::I64),
            ];
            Some(self.call(positions::moved(), &inputs, DType::I64))
        })
    }

    fn on_positions(
        &mut self,
        routine: BlockRoutine,
        [a, b]: [Value; 2],
        dtype: DType,
    ) -> Option<usize> {
        Some(self.call(routine, &[self.typed(a, DType::I64)?, self.typed(b, DType::I64)?], dtype))
    }

    fn constant(&mut self, value: Scalar) -> usize {
        self.push(Action::Constant(value), &[], value.dtype)
    }

    fn get(&self, value: Value) -> Option<(usize, DType)> {
        self.values.get(usize::from(value)).copied()
    }

    fn typed(&self, value: Value, dtype: DType) -> Option<usize> {
        self.get(value).filter(|got| got.1 == dtype).map(|got| got.0)
    }

    fn call(&mut self, routine: BlockRoutine, inputs: &[usize], dtype: DType) -> usize {
        self.push(Action::Call(routine, Memory::None), inputs, dtype)
    }

    fn push(&mut self, action: Action, inputs: &[usize], dtype: DType) -> usize {
        // A load waits for memory, or for a cache further out than the registers are.
        let cost = if matches!(action, Action::Load { .. }) { 3 } else { 1 };
        let inputs = SmallVec::from_slice(inputs);
        self.steps.push(BlockStep { action, inputs, size: dtype.size(), cost });
        self.steps.len() - 1
    }
}
