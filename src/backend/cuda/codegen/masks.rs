//! Finding the work that a mask makes needless.
//!
//! In `mask.select(x.exp().sin(), 0.0)`, nothing else reads the exponential and the sine, so they can go
//! inside `if (mask)`. A warp then skips them if the mask is false for all its threads. The `&` and `|` of
//! masks are choices of the same kind. Loads stay outside the branch, where they overlap with each other.

use std::collections::BTreeMap;

use crate::element::DType;
use crate::ir::{Binary, Op, Program, Value};
use crate::layout::AxisSet;

/// A branch takes about as long as this many additions.
const BRANCH_COST: f64 = 4.0;
/// The share of warps that are expected to skip an arm. The mask's values are not known: a smooth
/// region or a checkerboard lets about half of them skip, and noise lets none.
const SKIPPING_SHARE: f64 = 0.25;
/// The most branches inside each other, which bounds the time to compile.
const MAX_DEPTH: u8 = 8;

/// A value that is computed by an `if` and an `else`.
pub(super) struct Branch {
    pub mask: Value,
    /// The result where the mask is true, and where it is false. `None` stands for the mask itself.
    pub arms: [Option<Value>; 2],
    /// The values that are computed inside the arms, and those that they need from before the branch.
    pub inside: Vec<Value>,
    pub before: Vec<Value>,
}

/// For each value, the branch that computes it, if one is expected to save time. `depends` has the axes
/// along which each value can differ, and a value that `is_shared` by several indices stays outside.
pub(super) fn branches(
    program: &Program,
    depends: &[AxisSet],
    is_shared: impl Fn(Value) -> bool,
) -> Vec<Option<Branch>> {
    let mut readers = vec![0_usize; program.values.len()];
    let read = program.values.iter().flat_map(|instr| program.inputs(instr.op));
    let written = program.outputs.iter().flat_map(|output| output.values());
    for value in read.chain(written).chain(program.moves.iter().map(|by| by.1)) {
        readers[usize::from(value)] += 1;
    }
    let mut depths = vec![0_u8; program.values.len()];
    let mut found = Vec::from_iter(program.values.iter().map(|_| None));
    for (number, instr) in program.values.iter().enumerate().rev() {
        let forms = match (instr.op, instr.dtype) {
            _ if depths[number] == MAX_DEPTH => continue,
            (Op::Select(mask, yes, no), _) => vec![(mask, [Some(yes), Some(no)])],
            (Op::Binary(Binary::And, a, b), DType::Bool) => {
                vec![(a, [Some(b), None]), (b, [Some(a), None])]
            }
            (Op::Binary(Binary::Or, a, b), DType::Bool) => {
                vec![(a, [None, Some(b)]), (b, [None, Some(a)])]
            }
            _ => continue,
        };
        let can_move = |value: Value, reads: usize| {
            reads == readers[usize::from(value)]
                && depends[usize::from(value)] == depends[number]
                && !is_shared(value)
                && matches!(
                    program.op(value),
                    Op::Unary(..) | Op::Binary(..) | Op::Select(..) | Op::Cast(_) | Op::MulAdd(..)
                )
        };
        let cost = |branch: &Branch| -> usize {
            branch.inside.iter().map(|&at| program.cost(program.values[usize::from(at)])).sum()
        };
        let options = forms.into_iter().map(|(mask, arms)| branch(program, mask, arms, can_move));
        found[number] = options
            .max_by_key(cost)
            .filter(|best| cost(best) as f64 * SKIPPING_SHARE >= BRANCH_COST)
            .inspect(|best| best.inside.iter().for_each(|&at| depths[usize::from(at)] += 1));
    }
    found
}

/// Moves into each arm all that can go there. `can_move` is told how often the arm reads a value.
fn branch(
    program: &Program,
    mask: Value,
    arms: [Option<Value>; 2],
    can_move: impl Fn(Value, usize) -> bool,
) -> Branch {
    let (mut inside, mut before) = (Vec::new(), Vec::new());
    for arm in arms.into_iter().flatten() {
        // The latest value is taken first, so all its readers in the arm have been counted by then.
        let mut reads = BTreeMap::from([(arm, 1)]);
        while let Some((value, count)) = reads.pop_last() {
            if !can_move(value, count) {
                before.push(value);
                continue;
            }
            inside.push(value);
            for input in program.inputs(program.op(value)) {
                *reads.entry(input).or_default() += 1;
            }
        }
    }
    before.sort_unstable();
    Branch { mask, arms, inside, before }
}
