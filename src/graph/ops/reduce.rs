//! Reductions and running sums.

use smallvec::smallvec;

use super::{Effort, Family, Operation, Signature};
use crate::element::DType;
use crate::graph::node::only;
use crate::graph::{Node, NodeRef};
use crate::ir::{Extreme, Fold};
use crate::layout::{self, AxisSet, Dims};

/// The reduced axes are kept, with length 1. Only sums and products can be over nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Reduce {
    pub fold: Fold,
    pub axes: AxisSet,
}

impl Family for Reduce {
    fn result(&self, args: &[Signature], _: usize) -> (DType, Dims) {
        (args[0].dtype, self.axes.collapse(args[0].shape))
    }

    fn effort(&self, _: &[Signature]) -> Effort {
        Effort::Pass
    }

    fn batch_axes(&self, args: &[Signature]) -> AxisSet {
        AxisSet::of(args[0].shape.len(), |axis| !self.axes.has(axis))
    }
}

/// Like a reduction, with a second argument of the first one's shape that has `i64` indices.
/// Result 0 is the index where the first is extreme, and result 1 is that extreme value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ArgReduce {
    pub extreme: Extreme,
    pub axes: AxisSet,
}

impl Family for ArgReduce {
    fn result(&self, args: &[Signature], number: usize) -> (DType, Dims) {
        ([DType::I64, args[0].dtype][number], self.axes.collapse(args[0].shape))
    }

    fn effort(&self, _: &[Signature]) -> Effort {
        Effort::Pass
    }

    fn batch_axes(&self, _: &[Signature]) -> AxisSet {
        AxisSet::NONE
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Cumsum {
    pub axis: usize,
}

impl Family for Cumsum {
    fn result(&self, args: &[Signature], _: usize) -> (DType, Dims) {
        (args[0].dtype, layout::copied(args[0].shape))
    }

    fn effort(&self, _: &[Signature]) -> Effort {
        Effort::Pass
    }

    fn batch_axes(&self, args: &[Signature]) -> AxisSet {
        AxisSet::of(args[0].shape.len(), |axis| axis != self.axis)
    }
}

impl Node {
    pub(crate) fn reduce(fold: Fold, x: NodeRef, axes: &[usize]) -> NodeRef {
        let axes = axes.iter().copied().collect();
        Self::apply(Operation::Reduce(Reduce { fold, axes }), only(x))
    }

    pub(crate) fn arg_reduce(
        extreme: Extreme,
        x: NodeRef,
        index: NodeRef,
        axes: &[usize],
    ) -> NodeRef {
        let axes = axes.iter().copied().collect();
        Self::apply(Operation::ArgReduce(ArgReduce { extreme, axes }), smallvec![x, index])
    }

    pub(crate) fn cumsum(x: NodeRef, axis: usize) -> NodeRef {
        Self::apply(Operation::Cumsum(Cumsum { axis }), only(x))
    }
}
