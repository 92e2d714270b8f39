//! Recurrences: walks along an axis in which each step is elementwise work on the one before.

use smallvec::SmallVec;

use super::{Effort, Family, Map, Signature};
use crate::element::DType;
use crate::ir::MAX_VALUES;
use crate::layout::{self, AxisSet, Dims};

/// Some *states* that go from one index of an axis to the next.
///
/// The first arguments are where the states start, and have length 1 on the axis. The others are the
/// *inputs*, which have the results' shape. Result `k + 1` is state `k` after each step. Result 0 stands
/// for the walk itself and is never read, so that no state has to be stored unless it is wanted.
///
/// A step numbers its values: first the states before it, then the inputs' elements, and then the
/// results of `work`. For a running sum, `work` adds values 0 and 1, and `next` is `[2]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Recurrence {
    pub axis: usize,
    pub len: usize,
    /// Whether the walk goes from the last index to the first.
    pub is_reversed: bool,
    /// Each operation of a step, with the numbers of its arguments.
    pub work: Vec<(Map, SmallVec<[usize; 3]>)>,
    /// The number of the value that each state has after a step.
    pub next: Vec<usize>,
    /// The states whose results have length 1 on the axis, as they hold only what the last step leaves.
    pub finals: Vec<usize>,
}

impl Recurrence {
    /// The most operations and arguments of a step that a kernel surely has room for.
    pub const MAX_WORK: usize = MAX_VALUES / 2;
    pub const MAX_ARGUMENTS: usize = 128;
}

impl Family for Recurrence {
    fn result(&self, args: &[Signature], number: usize) -> (DType, Dims) {
        let mut shape = layout::copied(args[0].shape);
        if !self.finals.iter().any(|state| state + 1 == number) {
            shape[self.axis] = self.len;
        }
        (args[number.saturating_sub(1)].dtype, shape)
    }

    fn effort(&self, _: &[Signature]) -> Effort {
        Effort::Pass
    }

    fn batch_axes(&self, _: &[Signature]) -> AxisSet {
        // The later results are picked from the recurrence itself, which must not turn into a broadcast.
        AxisSet::NONE
    }
}
