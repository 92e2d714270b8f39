//! What a program asks of its operands and of the compiler.

use crate::ir::{Fold, Kernel, Op, Output, Program};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// Indexed or unused.
    Other,
    Loaded,
    /// Written at every index.
    Stored,
    /// Written once for each outer index.
    Folded,
    Scattered,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Use {
    pub role: Role,
    /// The bytes in an element.
    pub size: usize,
}

/// The hardest thing that a program does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Need {
    Map,
    /// A scatter that adds.
    Add,
    Reduce,
    /// A reduction whose result is used in the same kernel.
    Fold,
    Scan,
    Transform,
}

pub(super) struct Usage {
    pub need: Need,
    pub operands: Vec<Use>,
    /// Roughly how much code one copy of the program is, in additions.
    pub weight: usize,
}

impl Usage {
    pub fn of(kernel: &Kernel) -> Self {
        let (program, operands) =
            (&kernel.program, vec![Use { role: Role::Other, size: 0 }; kernel.operands.len()]);
        let mut usage = Self { need: Need::Map, operands, weight: 2 * program.outputs.len() };
        for &instr in &program.values {
            usage.weight += program.cost(instr);
            match instr.op {
                Op::Load(slot) => {
                    usage.operands[usize::from(slot)] =
                        Use { role: Role::Loaded, size: instr.dtype.size() };
                }
                Op::Folded(..) => usage.need = usage.need.max(Need::Fold),
                Op::Transform(..) => usage.need = usage.need.max(Need::Transform),
                _ => {}
            }
        }
        for &output in &program.outputs {
            let (need, role) = match output {
                Output::Store { .. } => (Need::Map, Role::Stored),
                Output::Scan { .. } => (Need::Scan, Role::Stored),
                Output::Reduce { .. } | Output::ArgReduce { .. } => (Need::Reduce, Role::Folded),
                Output::Scatter { add, .. } => {
                    (if add { Need::Add } else { Need::Map }, Role::Scattered)
                }
            };
            usage.need = usage.need.max(need);
            usage.operands[usize::from(output.target())] =
                Use { role, size: program.stored(output).size() };
        }
        usage
    }

    /// The slots of the operands that have a role.
    pub fn slots(&self, role: Role) -> impl Iterator<Item = usize> + Clone {
        (0..self.operands.len()).filter(move |&slot| self.operands[slot].role == role)
    }
}

/// A bound on the size of the device code's `Total`, padding included. Its source checks it.
pub(super) fn total_bytes(program: &Program) -> usize {
    let states = program.outputs.iter().map(|&output| match output {
        Output::Reduce { fold: Fold::Min | Fold::Max, .. } | Output::ArgReduce { .. } => 16,
        Output::Reduce { value, .. } | Output::Scan { value, .. } => {
            (2 * program.dtype(value).size()).max(16)
        }
        Output::Store { .. } | Output::Scatter { .. } => 0,
    });
    states.sum()
}
