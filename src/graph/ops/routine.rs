//! Sorts, selections and factorisations: see [`Routine`].

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Effort, Family, Operation, Signature};
use crate::element::DType;
use crate::error::Result;
use crate::graph::{Args, Node, NodeRef};
use crate::ir::Routine;
use crate::ir::routine::RoutineResults;
use crate::layout::{self, AxisSet, Dims};

impl Routine {
    /// The type and shape of each result.
    pub(crate) fn results_of<'a>(
        self,
        args: impl IntoIterator<Item = Signature<'a>>,
    ) -> RoutineResults {
        let args: SmallVec<[_; 3]> = args.into_iter().map(|arg| (arg.dtype, arg.shape)).collect();
        self.results(&args)
    }

    /// The least and the greatest value of an integer first result, if its type does not say all.
    pub(super) fn bounds(self, _args: &[NodeRef]) -> Option<(i128, i128)> {
        match self {
            Self::Sort => None,
        }
    }
}

impl Family for Routine {
    fn result(&self, args: &[Signature], number: usize) -> (DType, Dims) {
        self.results_of(args.iter().copied()).swap_remove(number)
    }

    fn effort(&self, _: &[Signature]) -> Effort {
        Effort::Pass
    }

    fn batch_axes(&self, args: &[Signature]) -> AxisSet {
        // A later result is picked from the routine itself, which must not turn into a broadcast.
        let is_alone = self.results_of(args.iter().copied()).len() == 1;
        AxisSet::of(args[0].shape.len() - self.core_axes(), |_| is_alone)
    }
}

impl Node {
    /// A node for each result. The arguments have equal batch shapes, and nothing is empty.
    #[cfg_attr(not(test), expect(dead_code))]
    pub(crate) fn routine(op: &'static str, routine: Routine, args: Args) -> Result<Args> {
        let results = routine.results_of(args.iter().map(|arg| arg.signature()));
        results.iter().try_for_each(|(dtype, shape)| layout::check_shape(op, shape, *dtype))?;
        Ok(Self::all_results(Self::apply(Operation::Routine(Arc::new(routine)), args)))
    }

    /// The node of a routine, and then one for each of its later results.
    pub(crate) fn all_results(first: NodeRef) -> Args {
        let Some(Operation::Routine(routine)) = first.operation() else { unreachable!() };
        let count = routine.results_of(first.args.iter().map(|arg| arg.signature())).len();
        let later = (1..count).map(|number| Self::later_result(first.clone(), number));
        [first.clone()].into_iter().chain(later).collect()
    }
}
