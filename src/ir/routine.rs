//! Routines: operations on whole trailing axes, which each backend implements by hand.
//!
//! All arguments and results of a routine have the same leading *batch* axes, followed by as many
//! *core* axes as [`Routine::core_axes`] says. Each index of the batch is a problem of its own.

use smallvec::SmallVec;

use super::Elements;
use crate::element::DType;
use crate::layout::{self, Dims};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Routine {
    /// Sorts rows, stably. NaN is greater than any number, and the two zeros are equal. The results
    /// are the values, and then the `i64` places that they came from.
    #[cfg_attr(not(test), expect(dead_code))]
    Sort,
}

/// The type and shape of each result.
pub(crate) type RoutineResults = SmallVec<[(DType, Dims); 3]>;

impl Routine {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sort => "sort",
        }
    }

    pub fn core_axes(self) -> usize {
        match self {
            Self::Sort => 1,
        }
    }

    /// Whether it can refuse its input. It then has the call's `IndexFault` to say so in.
    pub fn can_fail(self) -> bool {
        match self {
            Self::Sort => false,
        }
    }

    pub fn results(self, args: &[(DType, &[usize])]) -> RoutineResults {
        let (dtype, shape) = args[0];
        match self {
            Self::Sort => [dtype, DType::I64].map(|dtype| (dtype, layout::copied(shape))),
        }
        .into_iter()
        .collect()
    }
}

/// One run of a routine, on arguments and results that are not empty.
///
/// It comes with an address for each argument, each result and, if it can fail, the `IndexFault`.
/// Those are of the elements at index zero. No result overlaps anything else.
#[derive(Debug)]
pub(crate) struct RoutineCall {
    pub routine: Routine,
    /// What lies at each address. The results have no gaps, and are in row-major order.
    pub operands: Vec<Elements>,
}

impl RoutineCall {
    /// The batch axes and the core axes of an operand.
    pub fn shape(&self, operand: usize) -> (&[usize], &[usize]) {
        let shape = self.operands[operand].shape();
        shape.split_at(shape.len() - self.routine.core_axes())
    }
}
