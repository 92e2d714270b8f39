//! Building one kernel: its values, its scalars, and its operands with the memory that they touch.

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::interior::Interior;
use super::passes::{Placement, Progress};
use super::{Lowered, Lowering, Stored};
use crate::element::{DType, Scalar};
use crate::ir::{
    Address, Binary, BorderIndex, BufferId, Elements, Kernel, KernelCall, KernelOperand,
    MAX_VALUES, MAX_WORDS, Op, Output, Slot, Task, Touch, Unary, Value,
};
use crate::layout::{AxisSet, Dims, Layout};
use crate::plan::TooManyOperands;
use crate::plan::items::Id;
use crate::plan::terms::{Atom, Atoms, Point, Term};

/// A kernel with transforms has code for each operand at each of a thread's points, and so has at
/// most this many.
const MAX_PASS_OPERANDS: usize = 64;

/// Why a kernel could not be written as it stands.
pub(super) enum Stall {
    /// It is past a limit, and storing this item would make it smaller.
    Full(Option<Id>),
    /// It reads an item that it cannot compute.
    Missing(Id),
    /// It would be better cut along this axis, at these indices, where a concatenation's parts meet.
    Split(usize, Dims),
    /// It reads a transform, which it can do if it is written as this pass.
    Pass(Placement),
    /// It was written as a pass, but has no transform.
    NoPass,
}

pub(super) type Written<T = ()> = Result<T, Stall>;

/// The positions that move an operand.
type Moves = SmallVec<[Value; 2]>;

pub(super) struct Writer<'l> {
    pub lowering: &'l Lowering<'l>,
    pub call: KernelCall,
    pub touches: SmallVec<[Touch; 2]>,
    pub atoms: Atoms,
    /// The axes along which it could become a pass.
    pub open_axes: AxisSet,
    /// `None` unless it is one.
    pub progress: Option<Progress>,
    /// How many pieces the kernel may be cut into.
    pub pieces: usize,
    pub interior: Interior,
    pub known: FxHashMap<(Id, Point), Value>,
    /// The checked positions that it computes, and where.
    pub checked: Vec<(Id, Point)>,
    /// How many items are being lowered.
    pub depth: usize,
    /// The inner item that has added most to the kernel, and how much.
    pub largest: (usize, Option<Id>),
    instrs: FxHashMap<(Op, DType), Value>,
    constants: FxHashMap<Scalar, Value>,
    /// The value of each atom that has been computed.
    positions: FxHashMap<usize, Value>,
    /// The slot of each operand that is loaded or gives indices, so that equal ones share it.
    reads: FxHashMap<(KernelOperand, Moves, DType), Slot>,
    /// At least [`Kernel::words`], which takes longer to find.
    words: usize,
}

/// A kernel, ready to become a step.
pub(super) struct Finished {
    call: KernelCall,
    touches: SmallVec<[Touch; 2]>,
    atoms: Atoms,
    checked: Vec<(Id, Point)>,
}

impl<'l> Writer<'l> {
    /// For outputs of this shape, with this many inner axes unless they are placed along a pass.
    pub fn new(
        lowering: &'l Lowering<'l>,
        shape: &[usize],
        inner: usize,
        placement: Option<Placement>,
    ) -> Self {
        let (shape, inner) =
            placement.map_or((shape.into(), inner), |placement| (placement.kernel_shape(shape), 1));
        let (atoms, kernel) = (Atoms::new(&shape), Kernel { shape, inner, ..Kernel::default() });
        Self {
            lowering,
            words: kernel.words(),
            call: KernelCall { kernel, operands: Vec::new(), parameters: Vec::new(), fault: None },
            touches: SmallVec::new(),
            atoms,
            open_axes: AxisSet::NONE,
            progress: placement.map(|placement| Progress::new(placement.line)),
            pieces: 1,
            interior: Interior::default(),
            known: FxHashMap::default(),
            checked: Vec::new(),
            depth: 0,
            largest: (0, None),
            instrs: FxHashMap::default(),
            constants: FxHashMap::default(),
            positions: FxHashMap::default(),
            reads: FxHashMap::default(),
        }
    }

    pub fn finish(mut self) -> Written<Finished> {
        if self.progress.is_some() {
            self.finish_pass()?;
            if self.call.kernel.words() > MAX_WORDS {
                return Err(self.full());
            }
        }
        let Self { call, touches, atoms, checked, .. } = self;
        Ok(Finished { call, touches, atoms, checked })
    }

    /// The kernel's own indices.
    pub fn own_point(&self) -> Point {
        (0..self.call.kernel.shape.len()).map(|axis| self.atoms.axis(axis)).collect()
    }

    /// The room taken so far, in which each limit alone comes to about `MAX_VALUES`.
    pub fn size(&self) -> usize {
        let kernel = &self.call.kernel;
        let operands = if self.progress.is_some() { MAX_PASS_OPERANDS } else { MAX_WORDS };
        kernel.program.values.len()
            + (kernel.operands.len() + kernel.scalars.len()) * MAX_VALUES / operands
    }

    fn full(&self) -> Stall {
        Stall::Full(self.largest.1.filter(|_| self.largest.0 >= MAX_VALUES / 4 || self.depth == 0))
    }

    /// Notes that the kernel has just got at most this many more words of parameters.
    fn grew(&mut self, words: usize) -> Written {
        self.words += words;
        if self.words > MAX_WORDS {
            self.words = self.call.kernel.words();
        }
        let crowded =
            self.progress.is_some() && self.call.kernel.operands.len() > MAX_PASS_OPERANDS;
        if self.words > MAX_WORDS || crowded { Err(self.full()) } else { Ok(()) }
    }

    pub fn push(&mut self, op: Op, dtype: DType) -> Written<Value> {
        if let Some(&value) = self.instrs.get(&(op, dtype)) {
            return Ok(value);
        }
        if self.call.kernel.program.values.len() >= MAX_VALUES {
            return Err(self.full());
        }
        let value = self.call.kernel.program.push(op, dtype);
        self.instrs.insert((op, dtype), value);
        Ok(value)
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.call.kernel.program.dtype(value)
    }

    pub fn unary(&mut self, op: Unary, x: Value) -> Written<Value> {
        self.push(Op::Unary(op, x), op.result(self.dtype(x)))
    }

    pub fn binary(&mut self, op: Binary, x: Value, y: Value) -> Written<Value> {
        self.push(Op::Binary(op, x, y), op.result(self.dtype(x), self.dtype(y)))
    }

    pub fn cast(&mut self, x: Value, dtype: DType) -> Written<Value> {
        if self.dtype(x) == dtype { Ok(x) } else { self.push(Op::Cast(x), dtype) }
    }

    pub fn select(&mut self, when: Value, yes: Value, no: Value) -> Written<Value> {
        self.push(Op::Select(when, yes, no), self.dtype(yes))
    }

    pub fn scaled(&mut self, value: Value, scale: f64) -> Written<Value> {
        if scale == 1.0 {
            return Ok(value);
        }
        let factor = self.constant(Scalar::real(self.dtype(value), scale))?;
        self.binary(Binary::Mul, value, factor)
    }

    fn scalar(&mut self, scalar: Scalar) -> Written<Value> {
        self.call.kernel.scalars.push(scalar);
        self.grew(2)?;
        self.push(Op::Scalar(self.call.kernel.scalars.len() as Slot - 1), scalar.dtype)
    }

    pub fn constant(&mut self, scalar: Scalar) -> Written<Value> {
        if let Some(&value) = self.constants.get(&scalar) {
            return Ok(value);
        }
        self.scalar(scalar).inspect(|&value| _ = self.constants.insert(scalar, value))
    }

    /// A constant that positions are compared with, or divided by.
    pub fn length(&mut self, len: usize) -> Written<Value> {
        self.call.kernel.reach = self.call.kernel.reach.max(len);
        self.constant(Scalar::new(len as i64))
    }

    /// One of the graph's parameters, whose value each run fills in.
    pub fn parameter(&mut self, number: usize, dtype: DType) -> Written<Value> {
        self.call.parameters.push((self.call.kernel.scalars.len() as Slot, number));
        self.scalar(Scalar::zero(dtype))
    }

    /// The operand whose place is a term, less its constant.
    fn operand(&mut self, place: &Term) -> Written<(KernelOperand, Moves)> {
        let strides = smallvec![0; self.call.kernel.shape.len()];
        let (mut operand, mut moves) =
            (KernelOperand { strides, ..KernelOperand::default() }, Moves::new());
        for &(atom, factor) in &place.parts {
            let value = match self.atoms.get(atom).clone() {
                _ if self.positions.contains_key(&atom) => self.positions[&atom],
                Atom::Axis => {
                    operand.strides[atom] = factor;
                    continue;
                }
                Atom::Line(_) => {
                    operand.strides[self.call.kernel.shape.len() - 1] = factor;
                    continue;
                }
                Atom::Given(value) => value,
                Atom::Stretched(_) | Atom::Unknown(_) => unreachable!("only fusion makes these"),
                Atom::Parameter(number) => self.parameter(number, DType::I64)?,
                Atom::Bounded(edge, index, len) => {
                    self.reaches(&index);
                    let (index, len) = (self.index_operand(&index)?, self.length(len)?);
                    self.push(Op::Border(BorderIndex { edge, index, len }), DType::I64)?
                }
                Atom::Quotient(index, by) => {
                    let op = Op::Quotient(self.position(&index)?, self.length(by)?);
                    self.push(op, DType::I64)?
                }
            };
            self.positions.insert(atom, value);
            operand.jumps.push(factor);
            moves.push(value);
        }
        if !moves.is_empty() {
            self.reaches(&Term { constant: 0, ..place.clone() });
        }
        Ok((operand, moves))
    }

    fn reaches(&mut self, term: &Term) {
        let ((low, high), reach) = (self.atoms.range(term), &mut self.call.kernel.reach);
        *reach = (*reach).max(low.unsigned_abs()).max(high.unsigned_abs());
    }

    fn slot(&mut self, operand: KernelOperand, moves: &[Value]) -> Written<Slot> {
        let kernel = &mut self.call.kernel;
        let slot = kernel.operands.len() as Slot;
        kernel.operands.push(operand);
        kernel.program.moves.extend(moves.iter().map(|&by| (slot, by)));
        let words = 1 + moves.len() + kernel.shape.len() + 1;
        self.grew(words).map(|()| slot)
    }

    /// The operand that gives a term as an index.
    fn index_operand(&mut self, term: &Term) -> Written<Slot> {
        let (operand, moves) = self.operand(term)?;
        let key = (KernelOperand { base: term.constant as Address, ..operand }, moves, DType::I64);
        if let Some(&slot) = self.reads.get(&key) {
            return Ok(slot);
        }
        self.slot(key.0.clone(), &key.1).inspect(|&slot| _ = self.reads.insert(key, slot))
    }

    /// A term as an `i64` value.
    pub fn index(&mut self, term: &Term) -> Written<Value> {
        let slot = self.index_operand(term)?;
        self.push(Op::Index(slot), DType::I64)
    }

    /// The same, for use as a position.
    pub fn position(&mut self, term: &Term) -> Written<Value> {
        self.reaches(term);
        self.index(term)
    }

    /// The operand for some elements at a point, and what of them it touches.
    fn memory(
        &mut self,
        elements: &Elements,
        point: &[Term],
    ) -> Written<(KernelOperand, Moves, Touch)> {
        let place = Term::place(point, &elements.layout.strides) + elements.layout.offset;
        let (mut operand, moves) = self.operand(&place)?;
        let touch = if moves.is_empty() {
            let (shape, strides) = (self.call.kernel.shape.clone(), operand.strides.clone());
            let mut layout = Layout { shape, strides, offset: place.constant };
            if let (Some(Progress { range, .. }), Some(len)) =
                (&self.progress, layout.shape.last_mut())
            {
                *len = range.indices.len();
                layout.offset +=
                    range.indices.start as isize * layout.strides[layout.strides.len() - 1];
            }
            Touch::read(elements.with_layout(layout), true)
        } else {
            Touch::read(elements.clone(), false)
        };
        if !moves.is_empty() || self.progress.is_some() {
            let extent = touch.elements.layout.extent();
            operand.places = extent.start - place.constant..extent.end - place.constant;
        }
        let base = (place.constant * elements.dtype.size() as isize) as Address;
        Ok((
            KernelOperand { base, allocation: Some(allocation(elements.buffer)), ..operand },
            moves,
            touch,
        ))
    }

    fn touching(&mut self, operand: KernelOperand, moves: &[Value], touch: Touch) -> Written<Slot> {
        let slot = self.slot(operand, moves)?;
        self.call.operands.push((slot, self.touches.len()));
        self.touches.push(touch);
        Ok(slot)
    }

    pub fn load(&mut self, stored: &Stored, point: &[Term]) -> Written<Value> {
        let (operand, moves, touch) = self.memory(&stored.elements, point)?;
        let key = (operand, moves, stored.elements.dtype);
        let slot = match self.reads.get(&key) {
            Some(&slot) => slot,
            None => {
                let slot = self.touching(key.0.clone(), &key.1, touch)?;
                self.reads.insert(key, slot);
                slot
            }
        };
        let value = self.push(Op::Load(slot), stored.elements.dtype)?;
        self.scaled(value, stored.scale)
    }

    /// Adds an output to some elements at a point.
    pub fn output(
        &mut self,
        to: &Elements,
        point: &[Term],
        output: impl FnOnce(Slot) -> Output,
    ) -> Written {
        let (operand, moves, touch) = self.memory(to, point)?;
        let output = output(self.call.kernel.operands.len() as Slot);
        let touch = match output {
            Output::Store { .. } | Output::Scan { .. } => {
                Touch::write(touch.elements, touch.in_step)
            }
            Output::Reduce { .. } | Output::ArgReduce { .. } => Touch::write(touch.elements, false),
            Output::Scatter { .. } => Touch::change(touch.elements),
        };
        self.touching(operand, &moves, touch)?;
        let (part, outputs) = (self.line_part(), &mut self.call.kernel.program.outputs);
        if let Some((progress, part)) = self.progress.as_mut().zip(part) {
            progress.pass.outputs.push((outputs.len(), part));
        }
        outputs.push(output);
        Ok(())
    }

    pub fn store(&mut self, value: Value, to: &Elements, point: &[Term]) -> Written {
        let value = self.cast(value, to.dtype)?;
        self.output(to, point, |to| Output::Store { value, to })
    }
}

fn allocation(buffer: BufferId) -> u32 {
    buffer.try_into().expect("a plan has fewer buffers than a graph can have nodes")
}

impl Lowering<'_> {
    /// One kernel that `write` writes, given its indices. It is asked again after each item that has
    /// to be stored. The kernel can become a pass along one of `open_axes`.
    pub(super) fn run_kernel(
        &mut self,
        shape: &[usize],
        open_axes: AxisSet,
        write: impl Fn(&mut Writer, Point) -> Written,
    ) -> Lowered {
        let mut placement = None;
        loop {
            let mut writer = Writer { open_axes, ..Writer::new(self, shape, 0, placement) };
            let own = writer.enter(shape, placement.take());
            match write(&mut writer, own).and_then(|()| writer.finish()) {
                Ok(finished) => break self.emit_kernel(finished),
                Err(Stall::Pass(found)) => placement = Some(found),
                Err(stall) => self.clear(&stall)?,
            }
        }
        Ok(())
    }

    /// Stores the item that stopped a kernel from being written.
    pub(super) fn clear(&mut self, stall: &Stall) -> Lowered {
        match *stall {
            // Not in its target, where the kernel that is being written may put it too.
            Stall::Full(Some(id)) | Stall::Missing(id) => self.compute(id, None, false),
            Stall::NoPass => Ok(()),
            Stall::Full(None) | Stall::Split(..) | Stall::Pass(_) => Err(TooManyOperands),
        }
    }

    pub(super) fn emit_kernel(
        &mut self,
        Finished { mut call, mut touches, atoms, checked }: Finished,
    ) {
        if call.kernel.program.checks() {
            call.fault = Some(touches.len());
            touches.push(Touch::change(self.fault_record()));
        }
        let kernel = &mut call.kernel;
        let only_checks = kernel.program.outputs.is_empty();
        kernel.simplify();
        let late = self.emit(Task::Kernel(Box::new(call)), touches);
        if only_checks || (!late && !checked.is_empty()) {
            self.draft.checking.push(self.draft.steps.len() - 1);
            checked
                .iter()
                .for_each(|(id, point)| self.coverage.note(self.items, *id, point, &atoms));
        }
    }
}
