//! The parts of a recurrence's program, and how a block [relays](super::variant::KernelKind::Relay) them.

use crate::ir::{Op, Program, Value};
use crate::layout::AxisSet;

/// The threads of a block that load and store for those that walk.
pub(super) const HELPERS: usize = 128;

/// A multiprocessor needs this many such blocks, as the helpers of each wait for one chunk at a time.
pub(super) const RELAY_BLOCKS: usize = 4;

/// The values that pass between a step and the rest of a program.
pub(super) struct StepValues {
    /// Those that a step needs and that do not depend on the states. The inputs differ from one step to
    /// the next, and the steady ones do not.
    pub inputs: Vec<Value>,
    pub steady: Vec<Value>,
    /// Those that a step gives to the rest: they are stored, or the stored values are made from them.
    pub results: Vec<Value>,
}

impl StepValues {
    /// `depends` has the axes along which each value can differ, and `axis` is that of the walk.
    pub fn of(program: &Program, depends: &[AxisSet], axis: usize) -> Self {
        // A value is part of the step if it depends on the states, and the next states depend on it.
        let mut follows = Vec::new();
        for instr in &program.values {
            let is_later =
                program.inputs(instr.op).iter().any(|&input| follows[usize::from(input)]);
            follows.push(is_later || matches!(instr.op, Op::Carried(_)));
        }
        let [mut is_in_step, mut is_after] = [(); 2].map(|()| vec![false; follows.len()]);
        for (value, carry) in program.carries() {
            [value, carry.next].into_iter().for_each(|at| is_in_step[usize::from(at)] = true);
        }
        let stored = program.outputs.iter().flat_map(|output| output.values());
        stored.for_each(|value| is_after[usize::from(value)] = true);
        let mut parts = Self { inputs: Vec::new(), steady: Vec::new(), results: Vec::new() };
        for (at, instr) in program.values.iter().enumerate().rev() {
            let inputs = program.inputs(instr.op).into_iter().map(usize::from);
            match (is_in_step[at], follows[at]) {
                (true, true) => {
                    parts.results.extend(is_after[at].then_some(at as Value));
                    inputs
                        .for_each(|input| is_in_step[input] |= !matches!(instr.op, Op::Carried(_)));
                }
                (true, false) if depends[at].has(axis) => parts.inputs.push(at as Value),
                (true, false) => parts.steady.push(at as Value),
                (false, _) => inputs.for_each(|input| is_after[input] |= is_after[at]),
            }
        }
        parts
    }
}
