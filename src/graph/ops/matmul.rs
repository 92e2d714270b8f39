//! Matrix products.

use smallvec::smallvec;

use super::{Effort, Family, Operation, Signature};
use crate::element::DType;
use crate::error::Result;
use crate::graph::{Node, NodeRef};
use crate::layout::{self, AxisSet, Dims};

/// `[batch.., m, k]` times `[batch.., k, n]`, with equal batch shapes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Matmul;

impl Family for Matmul {
    fn result(&self, args: &[Signature], _: usize) -> (DType, Dims) {
        let mut shape = layout::copied(args[0].shape);
        shape.pop();
        shape.extend(args[1].shape.last().copied());
        (args[0].dtype, shape)
    }

    fn effort(&self, _: &[Signature]) -> Effort {
        Effort::Pass
    }

    fn batch_axes(&self, args: &[Signature]) -> AxisSet {
        (0..args[0].shape.len() - 2).collect()
    }
}

impl Node {
    pub(crate) fn matmul(op: &'static str, x: NodeRef, y: NodeRef) -> Result<NodeRef> {
        Self::checked(op, Operation::Matmul(Matmul), smallvec![x, y])
    }
}
