//! What a kernel computes, apart from any size, stride, address or scalar value.
//!
//! A program is a list of instructions in static single assignment form, which is run at each index
//! of a shape. For example, this is `(&x * 2.0).sum(..)`:
//!
//! ```text
//! value 0: Load(operand 0)
//! value 1: Scalar(0)
//! value 2: Binary(Mul, value 0, value 1)
//! output:  Reduce { fold: Sum, value: 2, to: operand 1 }
//! ```

use smallvec::SmallVec;

use super::{Binary, Edge, Extreme, Fold, Form, Indexing, Pass, Slot, Unary, Value};
use crate::element::DType;
use crate::layout::AxisSet;

/// How one value is found at each index of a kernel's shape.
///
/// A *position* is an index that the kernel computes, as for a roll or a gather. Its type is `i64`, but
/// its size is at most the kernel's [`max_position`](super::Kernel::max_position), so a backend can use fewer bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    /// The operand's element at this index.
    Load(Slot),
    /// The operand's base plus its offset at this index, as `i64`. No memory is read. With a base of 0
    /// and a stride of 1 along one axis, it is the kernel's index along that axis.
    Index(Slot),
    Scalar(Slot),
    Unary(Unary, Value),
    Binary(Binary, Value, Value),
    /// A `bool`, the value where it is true, and the value where it is false.
    Select(Value, Value, Value),
    /// Rust's `as`: floats saturate into integers and NaN gives 0. Into `bool` it is `!= 0`; from
    /// complex to any other type but `bool`, the real part is taken first.
    Cast(Value),
    /// The product of two floats plus a third, with one rounding or with two. Only the terms of a sum
    /// of products are added in this way. One factor can be real and the rest complex.
    MulAdd(Value, Value, Value),
    /// The position that a roll or a pad reads.
    Border(BorderIndex),
    /// An `i64` from `-len` to `len - 1` as a position, where the second value is the scalar `len`.
    /// A negative one counts from the end.
    Wrapped(Value, Value),
    /// Whether a position is at least 0, and less than the second value.
    Inside(Value, Value),
    /// A position that is not negative, divided by a positive scalar and rounded down.
    Quotient(Value, Value),
    /// An integer checked against a positive scalar length, giving a position. Negative ones count
    /// from the end. One out of range gives 0, and fills in the kernel's `IndexFault`.
    Checked(Value, Value, Indexing),
    /// The reduction of a value over the inner axes, broadcast back along them, as the maximum of a
    /// row is in a softmax. Unless the kernel has passes, its outputs are only stores and reductions.
    Folded(Fold, Value),
    /// A Fourier transform along the kernel's one inner axis, times a real scalar if there is one.
    /// It belongs to one of the program's [`Pass`]es.
    Transform(Form, Value, Option<Value>),
    /// A state of a recurrence, as the step before this one has left it. The kernel has one inner
    /// axis, which it walks in order, and its outputs are all stores.
    Carried(Carry),
}

/// How a state goes from one index of a line to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Carry {
    /// The state before the first step. It is the same all along the line.
    pub first: Value,
    /// The state after a step. Alone among the values that an operation names, it can be a later one.
    pub next: Value,
    /// Whether the walk starts at the last index. All the states of a program agree on that.
    pub is_reversed: bool,
}

/// An index that can lie past the ends of an axis, with the rule that brings it back inside.
///
/// For example, `x.roll(0, 1)` reads `x` at `i - 1`, wrapped. Its border has `Edge::Wrap`, and an
/// `index` operand with base -1 and stride 1. Backends load whole packs through a border that
/// [follows one axis](super::Kernel::axis_border), which they cannot do for a gather.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct BorderIndex {
    pub edge: Edge,
    /// The operand that gives the index, as it would to `Op::Index`.
    pub index: Slot,
    /// The scalar that is the length of the axis.
    pub len: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Instr {
    pub op: Op,
    /// The type of the result.
    pub dtype: DType,
}

/// What a kernel does with a value. `to` is the operand that is written, which has the value's type
/// in all but `ArgReduce`.
///
/// One kernel can mix `Store`, `Reduce` and `ArgReduce`. `Scan` is alone in its kernel, and
/// `Scatter` goes only with others of its kind. Only the targets of `Store` and `Scatter` can have
/// [moves](Program::moves).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Output {
    /// Writes the value at each index, each to another element. Every load at an index comes
    /// before every store at that index, so `to` may be the same memory as an operand that is loaded.
    Store { value: Value, to: Slot },
    /// Folds the value over the inner axes, along which `to` has stride 0.
    Reduce { fold: Fold, value: Value, to: Slot },
    /// Finds where along the inner axes `value` is extreme, and writes what the `i64` value `index`
    /// is there.
    ArgReduce { extreme: Extreme, value: Value, index: Value, to: Slot },
    /// Writes the running sum along the one inner axis, as accurately as `Fold::Sum`. A term that
    /// is not negative never lowers it, and a zero leaves it as it was.
    Scan { value: Value, to: Slot },
    /// Where the `bool` `when` holds, writes the value, or with `add` adds it atomically. Every
    /// load at an index comes before every write at that index.
    Scatter { value: Value, when: Value, add: bool, to: Slot },
}

impl Op {
    /// The operation's name for people, unless it only fetches a value or computes a position.
    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::Load(_)
            | Self::Index(_)
            | Self::Scalar(_)
            | Self::Border(_)
            | Self::Wrapped(..)
            | Self::Inside(..)
            | Self::Quotient(..) => None,
            Self::Unary(op, _) => Some(op.name()),
            Self::Binary(op, ..) => Some(op.name()),
            Self::Select(..) => Some("select"),
            Self::MulAdd(..) => Some("mul_add"),
            Self::Cast(_) => Some("cast"),
            Self::Checked(..) => Some("check"),
            Self::Carried(_) => Some("carry"),
            Self::Folded(fold, _) => Some(fold.name()),
            Self::Transform(form, ..) => Some(form.name()),
        }
    }

    /// The operand that it loads, or takes an index from.
    pub fn operand(self) -> Option<Slot> {
        match self {
            Self::Load(slot)
            | Self::Index(slot)
            | Self::Border(BorderIndex { index: slot, .. }) => Some(slot),
            _ => None,
        }
    }

    /// The same operation, with other numbers for its values, its operand and its scalar.
    pub fn renumbered(
        self,
        value: impl Fn(Value) -> Value,
        [operand, scalar]: [&dyn Fn(Slot) -> Slot; 2],
    ) -> Self {
        match self {
            Self::Load(slot) => Self::Load(operand(slot)),
            Self::Index(slot) => Self::Index(operand(slot)),
            Self::Scalar(slot) => Self::Scalar(scalar(slot)),
            Self::Unary(op, a) => Self::Unary(op, value(a)),
            Self::Binary(op, a, b) => Self::Binary(op, value(a), value(b)),
            Self::Select(a, b, c) => Self::Select(value(a), value(b), value(c)),
            Self::MulAdd(a, b, c) => Self::MulAdd(value(a), value(b), value(c)),
            Self::Cast(a) => Self::Cast(value(a)),
            Self::Border(BorderIndex { edge, index, len }) => {
                Self::Border(BorderIndex { edge, index: operand(index), len: value(len) })
            }
            Self::Wrapped(a, b) => Self::Wrapped(value(a), value(b)),
            Self::Inside(a, b) => Self::Inside(value(a), value(b)),
            Self::Quotient(a, b) => Self::Quotient(value(a), value(b)),
            Self::Checked(a, b, purpose) => Self::Checked(value(a), value(b), purpose),
            Self::Folded(fold, a) => Self::Folded(fold, value(a)),
            Self::Carried(Carry { first, next, is_reversed }) => {
                Self::Carried(Carry { first: value(first), next: value(next), is_reversed })
            }
            Self::Transform(form, a, scale) => Self::Transform(form, value(a), scale.map(value)),
        }
    }
}

impl Output {
    /// The output's name for people.
    pub fn name(self) -> &'static str {
        match self {
            Self::Store { .. } => "store",
            Self::Reduce { fold, .. } => fold.name(),
            Self::ArgReduce { .. } => "search",
            Self::Scan { .. } => "cumsum",
            Self::Scatter { .. } => "scatter",
        }
    }

    /// The same output, with other numbers for its values and its target.
    pub fn renumbered(self, new: impl Fn(Value) -> Value, to: Slot) -> Self {
        match self {
            Self::Store { value, .. } => Self::Store { value: new(value), to },
            Self::Reduce { fold, value, .. } => Self::Reduce { fold, value: new(value), to },
            Self::ArgReduce { extreme, value, index, .. } => {
                Self::ArgReduce { extreme, value: new(value), index: new(index), to }
            }
            Self::Scan { value, .. } => Self::Scan { value: new(value), to },
            Self::Scatter { value, when, add, .. } => {
                Self::Scatter { value: new(value), when: new(when), add, to }
            }
        }
    }

    pub fn target(self) -> Slot {
        match self {
            Self::Store { to, .. }
            | Self::Reduce { to, .. }
            | Self::ArgReduce { to, .. }
            | Self::Scan { to, .. }
            | Self::Scatter { to, .. } => to,
        }
    }

    /// The value that is written or folded, and then any other that the output needs.
    pub fn values(self) -> impl Iterator<Item = Value> {
        let (value, other) = match self {
            Self::Store { value, .. } | Self::Reduce { value, .. } | Self::Scan { value, .. } => {
                (value, None)
            }
            Self::ArgReduce { value, index, .. } => (value, Some(index)),
            Self::Scatter { value, when, .. } => (value, Some(when)),
        };
        [value].into_iter().chain(other)
    }
}

/// Values in an order in which they can be computed, and what becomes of them.
///
/// An operand is loaded, or gives indices, or is the target of outputs, and never does two of those.
/// A program can have no outputs at all, when its point is to run `Checked`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Program {
    pub values: SmallVec<[Instr; 8]>,
    pub outputs: SmallVec<[Output; 2]>,
    /// Each *move* is a position that is added to an operand's offset, times one of that operand's
    /// [`jumps`](super::KernelOperand::jumps). Moves are in the order of the slots, and then of the
    /// jumps. Each position is computed before its slot is used.
    pub moves: Vec<(Slot, Value)>,
    /// This is empty unless the program has transforms. Then every value and output belongs to a pass.
    pub passes: Vec<Pass>,
    /// The programs of a [tiled kernel](super::Tiles). If it has any, it has nothing else.
    pub layers: Vec<Program>,
}

impl Program {
    pub fn push(&mut self, op: Op, dtype: DType) -> Value {
        self.values.push(Instr { op, dtype });
        (self.values.len() - 1) as Value
    }

    pub fn op(&self, value: Value) -> Op {
        self.values[usize::from(value)].op
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.values[usize::from(value)].dtype
    }

    /// The type of the elements that an output writes.
    pub fn stored(&self, output: Output) -> DType {
        match output {
            Output::ArgReduce { .. } => DType::I64,
            Output::Store { value, .. }
            | Output::Reduce { value, .. }
            | Output::Scan { value, .. }
            | Output::Scatter { value, .. } => self.dtype(value),
        }
    }

    /// The positions that move an operand.
    pub fn moves_of(&self, slot: Slot) -> impl ExactSizeIterator<Item = Value> + Clone {
        let [start, end] =
            [slot, slot + 1].map(|slot| self.moves.partition_point(|by| by.0 < slot));
        self.moves[start..end].iter().map(|by| by.1)
    }

    /// The values that an operation needs.
    pub fn inputs(&self, op: Op) -> SmallVec<[Value; 4]> {
        match op {
            Op::Load(slot) | Op::Index(slot) => self.moves_of(slot).collect(),
            Op::Border(BorderIndex { index, len, .. }) => {
                self.moves_of(index).chain([len]).collect()
            }
            Op::Scalar(_) => SmallVec::new(),
            Op::Carried(carry) => [carry.first][..].into(),
            Op::Unary(_, a) | Op::Cast(a) | Op::Folded(_, a) => [a][..].into(),
            Op::Binary(_, a, b)
            | Op::Wrapped(a, b)
            | Op::Inside(a, b)
            | Op::Quotient(a, b)
            | Op::Checked(a, b, _) => [a, b][..].into(),
            Op::Select(a, b, c) | Op::MulAdd(a, b, c) => [a, b, c][..].into(),
            Op::Transform(_, a, scale) => [a].into_iter().chain(scale).collect(),
        }
    }

    /// For each value, the axes along which it can differ. The kernel has `outer` outer axes, and
    /// `strided` gives the axes along which an operand's stride is not 0.
    pub fn dependencies(&self, outer: usize, strided: impl Fn(Slot) -> AxisSet) -> Vec<AxisSet> {
        let mut all: Vec<AxisSet> = Vec::with_capacity(self.values.len());
        for instr in &self.values {
            let inputs = self.inputs(instr.op).into_iter().map(|input| all[usize::from(input)]);
            let inherited = inputs.fold(AxisSet::NONE, AxisSet::or);
            all.push(match instr.op {
                Op::Folded(..) => (0..outer).collect(),
                Op::Transform(..) | Op::Carried(_) => (0..=outer).collect(),
                op => op.operand().map_or(inherited, |slot| inherited.or(strided(slot))),
            });
        }
        all
    }

    /// About how many additions a value is worth, in time and in code.
    pub fn cost(&self, instr: Instr) -> usize {
        match instr.op {
            Op::Unary(op, a) => op.cost(self.dtype(a)),
            Op::Binary(op, ..) => op.cost(instr.dtype),
            Op::Quotient(..) => Binary::Div.cost(DType::I32),
            Op::MulAdd(a, b, _) => {
                [a, b].map(|x| 1 + usize::from(self.dtype(x).is_complex())).iter().product()
            }
            Op::Checked(..) => 4,
            Op::Scalar(_) | Op::Index(_) | Op::Carried(_) => 0,
            Op::Load(_)
            | Op::Select(..)
            | Op::Cast(_)
            | Op::Border(_)
            | Op::Wrapped(..)
            | Op::Inside(..)
            | Op::Folded(..)
            | Op::Transform(..) => 1,
        }
    }

    /// The name of each operation, values first and then outputs, as plans and profiles show them.
    /// Loads, scalars and the arithmetic on positions are left out.
    pub fn operations(&self) -> impl Iterator<Item = &'static str> {
        self.parts().iter().flat_map(|part| {
            let values = part.values.iter().filter_map(|instr| instr.op.name());
            values.chain(part.outputs.iter().map(|output| output.name()))
        })
    }

    /// Its layers, or else itself.
    pub fn parts(&self) -> &[Self] {
        if self.layers.is_empty() { std::slice::from_ref(self) } else { &self.layers }
    }

    /// The values that are states of a recurrence.
    pub fn carries(&self) -> impl Iterator<Item = (Value, Carry)> {
        (0..).zip(&self.values).filter_map(|(value, instr)| match instr.op {
            Op::Carried(carry) => Some((value, carry)),
            _ => None,
        })
    }

    pub fn is_recurrence(&self) -> bool {
        self.carries().next().is_some()
    }

    /// Whether it is a recurrence that starts at the last index of its lines.
    pub fn is_reversed(&self) -> bool {
        self.carries().any(|(_, carry)| carry.is_reversed)
    }

    /// Whether it checks any indices, and so needs an `IndexFault`.
    pub fn checks(&self) -> bool {
        self.values.iter().any(|instr| matches!(instr.op, Op::Checked(..)))
    }

    /// The slot and type of each operand that is in memory.
    pub fn memory_operands(&self) -> impl Iterator<Item = (Slot, DType)> {
        let loaded = self.values.iter().filter_map(|instr| match instr.op {
            Op::Load(slot) => Some((slot, instr.dtype)),
            _ => None,
        });
        loaded.chain(self.outputs.iter().map(|&output| (output.target(), self.stored(output))))
    }
}
