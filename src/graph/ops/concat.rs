//! Parts laid end to end.

use super::{Effort, Family, Operation, Signature};
use crate::element::DType;
use crate::error::{Error, Result};
use crate::graph::{Args, Node, NodeRef};
use crate::layout::{self, AxisSet, Dims};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Concat {
    pub axis: usize,
}

impl Family for Concat {
    fn result(&self, args: &[Signature], _: usize) -> (DType, Dims) {
        let mut shape = layout::copied(args[0].shape);
        let lens = args.iter().map(|part| part.shape[self.axis]);
        shape[self.axis] = lens.fold(0, usize::saturating_add);
        (args[0].dtype, shape)
    }

    fn effort(&self, _: &[Signature]) -> Effort {
        Effort::Fused(1)
    }

    fn batch_axes(&self, args: &[Signature]) -> AxisSet {
        AxisSet::of(args[0].shape.len(), |axis| axis != self.axis)
    }
}

impl Node {
    /// `parts` is not empty, and the first one has `axis`.
    pub(crate) fn concat(op: &'static str, axis: usize, mut parts: Args) -> Result<NodeRef> {
        if parts.len() == 1 {
            return Ok(parts.remove(0));
        }
        let shape = &parts[0].shape;
        for part in &parts[1..] {
            let differs = |other: usize| other != axis && part.shape[other] != shape[other];
            if part.shape.len() != shape.len() || (0..shape.len()).any(differs) {
                return Err(Error::shapes(op, shape, &part.shape));
            }
        }
        Self::checked(op, Operation::Concat(Concat { axis }), parts)
    }
}
