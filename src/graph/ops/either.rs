//! A choice of algorithm, which is left to the planner.

use super::{Effort, Family, Operation, Signature};
use crate::element::DType;
use crate::graph::{Args, Node, NodeRef};
use crate::layout::{self, AxisSet, Dims};

/// Its arguments are *ways* to compute the same values, but for rounding. The planner keeps the one that
/// it predicts to be fastest, before it does anything else. A sharded result is split as the first is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Either;

impl Family for Either {
    fn result(&self, args: &[Signature], _: usize) -> (DType, Dims) {
        (args[0].dtype, layout::copied(args[0].shape))
    }

    fn effort(&self, _: &[Signature]) -> Effort {
        Effort::Fused(0)
    }

    fn batch_axes(&self, args: &[Signature]) -> AxisSet {
        (0..args[0].shape.len()).collect()
    }
}

impl Node {
    /// Any one of some ways, which have one type and shape. There is at least one, and none of them can
    /// find bad input that the others would not.
    pub(crate) fn either(mut ways: Args) -> NodeRef {
        debug_assert!(ways.iter().all(|x| (x.dtype, &x.shape) == (ways[0].dtype, &ways[0].shape)));
        if ways.len() == 1 { ways.remove(0) } else { Self::apply(Operation::Either(Either), ways) }
    }
}
