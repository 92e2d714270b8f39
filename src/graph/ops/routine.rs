//! Sorts, selections and factorisations: see [`Routine`].

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::{Effort, Family, Known, Map, Operation, Signature, bounds};
use crate::element::DType;
use crate::error::Result;
use crate::graph::{Args, Node, NodeRef};
use crate::ir::routine::RoutineResults;
use crate::ir::{Indexing, Routine};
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
    pub(super) fn bounds(self, args: &[NodeRef]) -> Option<(i128, i128)> {
        args[0].shape.last().filter(|_| self == Self::Argsort).map(|&len| (0, len as i128 - 1))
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
    /// A node for each result. The arguments have equal batch shapes. If one result is empty then all
    /// are, and otherwise no argument is.
    pub(crate) fn routine(op: &'static str, routine: Routine, args: Args) -> Result<Args> {
        let results = routine.results_of(args.iter().map(|arg| arg.signature()));
        results.iter().try_for_each(|(dtype, shape)| layout::check_shape(op, shape, *dtype))?;
        if layout::count(&results[0].1) == 0 {
            let empty =
                |(dtype, shape): &(DType, Dims)| Self::zeros_near(op, *dtype, shape, &args[0]);
            return results.iter().map(empty).collect();
        }
        Ok(Self::all_results(Self::apply(Operation::Routine(Arc::new(routine)), args)))
    }

    /// Zeros that are computed where the first array under `near` lives.
    pub(crate) fn zeros_near(
        op: &'static str,
        dtype: DType,
        shape: &[usize],
        near: &NodeRef,
    ) -> Result<NodeRef> {
        let zero = Self::reshape(op, Self::iota(op, 1, Some(near))?, &[])?;
        Self::broadcast(op, Self::cast(op, zero, dtype)?, shape)
    }

    /// Indices for an axis of length `len` that are checked, unless they are known to be in range.
    /// A gather or a scatter would check them too, but its error would not tell their purpose.
    pub(crate) fn checked_index(
        op: &'static str,
        index: NodeRef,
        len: usize,
        purpose: Indexing,
    ) -> Result<NodeRef> {
        let lowest =
            if matches!(purpose, Indexing::Bin | Indexing::SignedBin) { 0 } else { -(len as i128) };
        // No index suits an empty axis, which the gather or scatter sees without running.
        if len == 0
            || bounds::of(&index).is_some_and(|(low, high)| lowest <= low && high < len as i128)
        {
            return Ok(index);
        }
        let index =
            if purpose == Indexing::SignedBin { Self::cast(op, index, DType::U64)? } else { index };
        let position = Map::Position { len, known: Known::Nothing, purpose };
        Self::checked(op, Operation::Map(position), smallvec![index])
    }

    /// The node of a routine, and then one for each of its later results.
    pub(crate) fn all_results(first: NodeRef) -> Args {
        let Some(Operation::Routine(routine)) = first.operation() else { unreachable!() };
        let count = routine.results_of(first.args.iter().map(|arg| arg.signature())).len();
        let later = (1..count).map(|number| Self::later_result(first.clone(), number));
        [first.clone()].into_iter().chain(later).collect()
    }
}
