//! Seeded kernels of every form. Their numbers are small and whole, so results are exact in any
//! order of summation.

use fastrand::Rng;

use super::case::{Case, number};
use crate::element::{DType, Scalar};
use crate::ir::{Binary, Extreme, Fold, Indexing, Op, Output, Slot, Value};

/// How many seeds are run on a GPU.
pub const COUNT: u64 = 490;

struct CaseBuilder {
    rng: Rng,
    case: Case,
    /// The order of the axes in most operands' memory, outermost first.
    order: Vec<usize>,
    /// Whether rows are padded to a multiple of 16 elements.
    padded: bool,
    /// Out of ten operands, how many have some other layout.
    odd: u32,
}

pub fn case(seed: u64) -> Case {
    let mut rng = Rng::with_seed(seed);
    let (kind, dtype) = (seed % 7, DType::ALL[seed as usize / 7 % DType::ALL.len()]);
    // `F16` is only stored.
    let dtype = if dtype == DType::F16 && kind > 1 { DType::I16 } else { dtype };
    let transposes = kind == 1;
    let mut shape = Vec::new();
    let mut room =
        [300, 20_000, 20_000, 200_000][if kind == 5 { rng.usize(1..4) } else { rng.usize(..4) }];
    for _ in 0..rng.usize(1 + usize::from(transposes)..=4) {
        let len = match rng.u32(..4) {
            0 => rng.usize(1..6),
            1 => 1 << rng.u32(2..8),
            2 => rng.usize(6..140),
            _ => rng.usize(room / 2..=room),
        };
        shape.push(len.clamp(1, room));
        room = (room / len.max(1)).max(1);
    }
    if kind == 5 && dtype == DType::C64 {
        // Enough terms for a table of a target that shared memory cannot hold.
        shape = vec![rng.usize(400..450), rng.usize(400..450)];
    }
    if transposes {
        shape = vec![rng.usize(1..4), rng.usize(2..100), rng.usize(16..300)];
    }
    rng.shuffle(&mut shape);
    let inner = match kind {
        6 => rng.usize(1..=shape.len()),
        2 | 3 if rng.u32(..10) > 0 => rng.usize(1..=shape.len()),
        4 => usize::from(rng.u32(..10) > 0),
        _ => 0,
    };
    let mut order: Vec<_> = (0..shape.len()).collect();
    if rng.bool() {
        rng.shuffle(&mut order);
    }
    let case = Case::new(format!("seed {seed}"), &shape, inner);
    let (padded, odd) = (rng.bool(), [0, 2, 6][rng.usize(..3)]);
    let mut builder = CaseBuilder { rng, case, order, padded, odd };
    let numeric = if dtype == DType::Bool { DType::I64 } else { dtype };
    match kind {
        0 | 1 => builder.stores(dtype, transposes),
        2 | 3 => builder.reductions(dtype),
        4 => builder.scan(numeric),
        5 => builder.scatters(dtype),
        _ => builder.row_totals(numeric),
    }
    builder.case.kernel.simplify();
    builder.case
}

impl CaseBuilder {
    /// Strides that are 0 from axis `rank` on, and a skew. Outputs never overlap themselves.
    fn layout(&mut self, rank: usize, output: bool) -> (Vec<isize>, usize) {
        let odd = self.rng.u32(..10) < self.odd;
        let mut chance = |n: u32| odd && self.rng.u32(..n) == 0;
        let mut order = self.order.clone();
        if chance(3) {
            order.rotate_left(1);
        }
        let mut strides = vec![0; order.len()];
        let mut step: usize = if chance(6) { 2 } else { 1 };
        for &axis in order.iter().rev().filter(|&&axis| axis < rank) {
            if output || !chance(4) {
                strides[axis] = if chance(5) { -(step as isize) } else { step as isize };
                step *= self.case.kernel.shape[axis];
                if self.padded && step > 4 {
                    step = step.next_multiple_of(16);
                }
            }
        }
        (strides, usize::from(chance(3)))
    }

    fn small(rng: &mut Rng, dtype: DType) -> Scalar {
        number(dtype, rng.i8(-2..=2).into(), rng.i8(-2..=2).into())
    }

    fn array(&mut self, dtype: DType, rank: usize, output: bool, spare: usize) -> Slot {
        let (strides, skew) = self.layout(rank, output);
        self.case.array(dtype, &strides, (skew, spare), |_| Self::small(&mut self.rng, dtype))
    }

    fn rank(&self) -> usize {
        self.case.kernel.shape.len()
    }

    fn load(&mut self, dtype: DType) -> Value {
        let slot = self.array(dtype, self.rank(), false, 0);
        self.case.push(Op::Load(slot), dtype)
    }

    /// An `i64` that differs from index to index, at times in steps too large for 32 bits.
    fn index(&mut self) -> Value {
        let (mut strides, _) = self.layout(self.rank(), true);
        if self.rng.bool() {
            strides.iter_mut().for_each(|stride| *stride *= (1 << 33) + 1);
        }
        self.case.index(self.rng.i64(-9..9), &strides)
    }

    fn leaf(&mut self, dtype: DType) -> Value {
        let value = match self.rng.u32(..6) {
            0 => self.case.scalar(Self::small(&mut self.rng, dtype)),
            1 => {
                let (index, three) = (self.index(), self.case.scalar(Scalar::new(3i64)));
                self.case.push(Op::Binary(Binary::Rem, index, three), DType::I64)
            }
            2 => {
                let index = self.load(DType::I64);
                let len = self.case.scalar(Scalar::new(5i64));
                let position =
                    self.case.push(Op::Checked(index, len, Indexing::Gather), DType::I64);
                // Sharded gathers compute with the position before they use it.
                let zero = self.case.scalar(Scalar::new(0i64));
                let position = match self.rank() % 2 {
                    0 => self.case.push(Op::Binary(Binary::Add, position, zero), DType::I64),
                    _ => position,
                };
                let table = self.array(dtype, self.rank(), false, 4);
                self.case.add_move(table, position, 1);
                self.case.push(Op::Load(table), dtype)
            }
            3 => {
                let other = [DType::Bool, DType::I32, DType::F32, DType::F64][self.rng.usize(..4)];
                self.load(other)
            }
            _ => self.load(dtype),
        };
        self.case.push(Op::Cast(value), dtype)
    }

    fn combine(&mut self, a: Value, b: Value) -> Value {
        let dtype = self.case.kernel.program.dtype(a);
        if dtype == DType::F16 {
            let condition = self.case.push(Op::Cast(b), DType::Bool);
            return self.case.push(Op::Select(condition, a, b), dtype);
        }
        let op = if dtype == DType::Bool { Binary::Xor } else { Binary::Sub };
        self.case.push(Op::Binary(op, a, b), dtype)
    }

    fn expression(&mut self, dtype: DType) -> Value {
        let mut value = self.load(dtype);
        for _ in 0..self.rng.u32(..3) {
            let leaf = self.leaf(dtype);
            value = self.combine(value, leaf);
        }
        value
    }

    /// A destination, and a value for it that at times reads it.
    fn destination(&mut self, mut value: Value) -> (Value, Slot) {
        let dtype = self.case.kernel.program.dtype(value);
        let to = self.array(dtype, self.rank(), true, 0);
        if self.rng.u32(..3) == 0 {
            let same = self.case.kernel.operands[usize::from(to)].clone();
            let slot = self.case.operand(same.base, &same.strides);
            let old = self.case.push(Op::Load(slot), dtype);
            value = self.combine(value, old);
        }
        (value, to)
    }

    fn stores(&mut self, dtype: DType, transposes: bool) {
        let first = self.expression(dtype);
        if transposes {
            self.order.rotate_left(self.rng.usize(1..3));
        }
        for extra in 0..self.rng.u32(1..3) {
            let leaf = self.leaf(dtype);
            let value = if extra > 0 { self.combine(first, leaf) } else { first };
            let (value, to) = self.destination(value);
            self.case.output(Output::Store { value, to });
        }
    }

    fn reductions(&mut self, dtype: DType) {
        let outer = self.rank() - self.case.kernel.inner;
        let value = self.expression(dtype);
        for _ in 0..self.rng.u32(1..4) {
            let ordered = dtype == DType::Bool || (!dtype.is_complex() && self.rng.bool());
            if ordered && self.rng.bool() {
                let extreme = if self.rng.bool() { Extreme::Min } else { Extreme::Max };
                let (index, to) = (self.index(), self.array(DType::I64, outer, true, 0));
                self.case.output(Output::ArgReduce { extreme, value, index, to });
                continue;
            }
            let (fold, value) = match (ordered, self.rng.u32(..4)) {
                (true, coin) => (if coin < 2 { Fold::Min } else { Fold::Max }, value),
                (false, 0) => (Fold::Prod, self.unit(value)),
                (false, _) => (Fold::Sum, value),
            };
            let to = self.array(dtype, outer, true, 0);
            self.case.output(Output::Reduce { fold, value, to });
        }
        if self.rng.u32(..4) == 0 {
            let (value, to) = self.destination(value);
            self.case.output(Output::Store { value, to });
        }
    }

    /// 1 or -1, whose products neither vanish nor overflow.
    fn unit(&mut self, value: Value) -> Value {
        let dtype = self.case.kernel.program.dtype(value);
        let condition = self.case.push(Op::Cast(value), DType::Bool);
        let [yes, no] = [1.0, -1.0].map(|sign| self.case.scalar(number(dtype, sign, 0.0)));
        self.case.push(Op::Select(condition, yes, no), dtype)
    }

    fn scan(&mut self, dtype: DType) {
        let value = self.expression(dtype);
        let (value, to) = self.destination(value);
        self.case.output(Output::Scan { value, to });
    }

    /// A value less its row's total, stored or reduced.
    fn row_totals(&mut self, dtype: DType) {
        let mut value = self.expression(dtype);
        for fold in [Fold::Max, Fold::Sum] {
            if fold == Fold::Sum || (!dtype.is_complex() && self.rng.bool()) {
                let total = self.case.push(Op::Folded(fold, value), dtype);
                value = self.combine(value, total);
            }
        }
        if !dtype.is_complex() && self.rng.bool() {
            let to = self.array(dtype, self.rank() - self.case.kernel.inner, true, 0);
            self.case.output(Output::Reduce { fold: Fold::Min, value, to });
        } else {
            let (value, to) = self.destination(value);
            self.case.output(Output::Store { value, to });
        }
    }

    fn scatters(&mut self, dtype: DType) {
        let (value, when) = (self.expression(dtype), self.load(DType::Bool));
        if dtype == DType::Bool || self.rng.u32(..4) == 0 {
            let to = self.array(dtype, self.rank(), true, 0);
            return self.case.output(Output::Scatter { value, when, add: false, to });
        }
        // Whole rows at one place each, or single elements anywhere in a short or a long target.
        let whole_rows = self.rng.u32(..3) == 0;
        let len = if whole_rows {
            7
        } else {
            [7, 2500][usize::from(dtype == DType::C64 || self.rng.bool())]
        };
        let (mut strides, skew) = self.layout(self.rank() - usize::from(whole_rows), false);
        let index = |_| Scalar::new(self.rng.i64(-len..len));
        let from = self.case.array(DType::I64, &strides, (skew, 0), index);
        let (index, length) =
            (self.case.push(Op::Load(from), DType::I64), self.case.scalar(Scalar::new(len)));
        let position = self.case.push(Op::Checked(index, length, Indexing::Scatter), DType::I64);
        let last = self.rank() - 1;
        let row = if whole_rows { self.case.kernel.shape[last].next_multiple_of(4) } else { 1 };
        strides.fill(0);
        strides[last] = whole_rows.into();
        let to = self.case.array(dtype, &strides, (0, (len as usize - 1) * row), |_| {
            Self::small(&mut self.rng, dtype)
        });
        self.case.add_move(to, position, row as isize);
        self.case.output(Output::Scatter { value, when, add: true, to });
    }
}
