//! Operations whose work the lanes of a patch can share.
//!
//! For example, four random `f32` at positions in a row come from one Philox block, and four divisions
//! by one value need one reciprocal. Each is then one call that gives all the lanes' values.

use super::values::{draws_function, type_name};
use super::variant::{Stride, Variant};
use crate::ir::{Binary, Instr, Op, Program, Slot, Value};

/// How the lanes of a binary operation share their work. Its right operand is the same in all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sharing {
    /// Random numbers whose positions rise by 1 from lane to lane. The call takes the first position.
    Draws,
    /// A division or a remainder. The call takes a pack of dividends.
    Divisor,
}

impl Sharing {
    /// The function in `device/` that gives a pack of an operation's values.
    pub fn function(self, op: Binary, instr: Instr, lanes: usize) -> String {
        let (kind, is_remainder) = (type_name(instr.dtype), op == Binary::Rem);
        match self {
            Self::Draws => draws_function(op, instr.dtype, lanes),
            Self::Divisor if instr.dtype.is_float() => {
                format!("real_divide_lanes<{kind}, {lanes}>")
            }
            Self::Divisor => format!("int_divide_lanes<{kind}, {lanes}, {is_remainder}>"),
        }
    }
}

/// Whether a value is a division that `device/divide.cuh` has a function for.
pub(super) fn is_division(instr: &Instr) -> bool {
    match instr.op {
        Op::Binary(Binary::Div, ..) => true,
        Op::Binary(Binary::FloorDiv | Binary::Rem, ..) => !instr.dtype.is_float(),
        _ => false,
    }
}

/// For each value, how the lanes of a patch would share its work, if the patch had several.
pub(super) fn sharings(program: &Program, variant: &Variant) -> Vec<Option<Sharing>> {
    let stride = |slot: Slot, steps: &[Option<isize>]| {
        let is_even = program.moves_of(slot).all(|by| steps[usize::from(by)] == Some(0));
        match variant.strides(slot)[variant.lane_axis] {
            Stride::Fixed(stride) if is_even => Some(stride),
            Stride::Fixed(_) | Stride::Parameter => None,
        }
    };
    let varies = variant.dependencies(program).into_iter().map(|axes| axes.has(variant.lane_axis));
    sharings_of(program, varies, stride)
}

/// The same, given whether each value `varies` from lane to lane. `stride` says how much the index that an
/// operand gives grows from one lane to the next, given that for the values so far.
pub(super) fn sharings_of(
    program: &Program,
    varies: impl Iterator<Item = bool>,
    stride: impl Fn(Slot, &[Option<isize>]) -> Option<isize>,
) -> Vec<Option<Sharing>> {
    let steps = lane_steps(program, varies, stride);
    let sharing = |instr: &Instr| {
        let Op::Binary(op, left, right) = instr.op else { return None };
        match (steps[usize::from(left)], steps[usize::from(right)]) {
            (Some(1), Some(0)) if op.draw().is_some_and(|draw| draw.values > 1) => {
                Some(Sharing::Draws)
            }
            (left, Some(0))
                if left != Some(0) && is_division(instr) && !instr.dtype.is_complex() =>
            {
                Some(Sharing::Divisor)
            }
            _ => None,
        }
    };
    program.values.iter().map(sharing).collect()
}

/// For each value, how much it grows from one lane to the next, if the source knows that. It is 0 for
/// any value that all lanes have in common. Only 64-bit integers have other steps, and those wrap.
fn lane_steps(
    program: &Program,
    varies: impl Iterator<Item = bool>,
    stride: impl Fn(Slot, &[Option<isize>]) -> Option<isize>,
) -> Vec<Option<isize>> {
    let mut steps: Vec<Option<isize>> = Vec::with_capacity(program.values.len());
    for (instr, varies) in program.values.iter().zip(varies) {
        let step = |value: Value| steps[usize::from(value)];
        let own = match instr.op {
            _ if !varies => Some(0),
            _ if instr.dtype.is_float() || instr.dtype.size() < 8 => None,
            Op::Index(slot) => stride(slot, &steps),
            Op::Cast(from) => step(from),
            Op::Binary(Binary::Add, a, b) => {
                step(a).zip(step(b)).and_then(|(a, b)| a.checked_add(b))
            }
            _ => None,
        };
        steps.push(own);
    }
    steps
}
