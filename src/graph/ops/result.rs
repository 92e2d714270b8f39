//! The results of an operation after its first.

use smallvec::SmallVec;

use super::{Effort, Family, Operation, Signature};
use crate::element::DType;
use crate::graph::node::only;
use crate::graph::{Node, NodeRef};
use crate::layout::{self, AxisSet, Dims};

/// Another result of the operation of the argument, whose own value is result 0. One step
/// computes them all.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct LaterResult {
    pub number: usize,
    signature: std::sync::Arc<(DType, Dims)>,
}

impl LaterResult {
    pub fn new(number: usize, dtype: DType, shape: Dims) -> Self {
        Self { number, signature: (dtype, shape).into() }
    }
}

impl Family for LaterResult {
    fn result(&self, _: &[Signature], _: usize) -> (DType, Dims) {
        (self.signature.0, layout::copied(&self.signature.1))
    }

    fn effort(&self, _: &[Signature]) -> Effort {
        Effort::Pass
    }

    fn batch_axes(&self, _: &[Signature]) -> AxisSet {
        AxisSet::NONE
    }
}

impl Node {
    /// A result that the operation of `first` has, other than number 0.
    pub(crate) fn later_result(first: NodeRef, number: usize) -> NodeRef {
        let operation = first.operation().expect("only an operation has several results");
        let args: SmallVec<[Signature; 3]> = first.args.iter().map(|arg| arg.signature()).collect();
        let signature = operation.family().result(&args, number).into();
        drop(args);
        Self::apply(Operation::LaterResult(LaterResult { number, signature }), only(first))
    }
}
