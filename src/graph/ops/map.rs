//! Elementwise work.

use smallvec::smallvec;

use super::{Effort, Family, Known, Operation, Signature};
use crate::element::DType;
use crate::error::Result;
use crate::graph::node::only;
use crate::graph::{Args, Node, NodeRef};
use crate::ir::{Binary, Indexing, Unary};
use crate::layout::{self, AxisSet, Dims};

/// The arguments are broadcast together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Map {
    Unary(Unary),
    Binary(Binary),
    /// A mask, the values where it is true, and those where it is false.
    Select,
    /// To the argument's own type, this is a copy.
    Cast(DType),
    /// Turns integers into positions on an axis, as `i64`. The planner makes these for the indices
    /// of gathers and scatters, and has them checked unless they are known to be in range.
    Position {
        len: usize,
        known: Known,
        purpose: Indexing,
    },
}

impl Family for Map {
    fn result(&self, args: &[Signature], _: usize) -> (DType, Dims) {
        let dtype = match *self {
            Self::Unary(op) => op.result(args[0].dtype),
            Self::Binary(op) => op.result(args[0].dtype, args[1].dtype),
            Self::Select => args[1].dtype,
            Self::Cast(dtype) => dtype,
            Self::Position { .. } => DType::I64,
        };
        let rank = args.iter().map(|arg| arg.shape.len()).max().unwrap_or(0);
        let len = |back: usize| {
            let mut lens = args.iter().filter_map(|arg| arg.shape.iter().nth_back(back));
            lens.find(|&&len| len != 1).map_or(1, |&len| len)
        };
        (dtype, layout::listed((0..rank).rev().map(len)))
    }

    fn effort(&self, args: &[Signature]) -> Effort {
        Effort::Fused(match *self {
            Self::Unary(op) => op.cost(args[0].dtype),
            Self::Binary(op) => op.cost(op.result(args[0].dtype, args[1].dtype)),
            Self::Select | Self::Cast(_) | Self::Position { .. } => 1,
        })
    }

    fn batch_axes(&self, args: &[Signature]) -> AxisSet {
        (0..args.iter().map(|arg| arg.shape.len()).max().unwrap_or(0)).collect()
    }
}

impl Node {
    #[inline]
    fn map(op: &'static str, map: Map, args: Args, dtype: DType, shape: Dims) -> Result<NodeRef> {
        layout::check_shape(op, &shape, dtype)?;
        Ok(Self::with_result(Operation::Map(map), args, dtype, shape))
    }

    pub(crate) fn unary(op: Unary, x: NodeRef) -> NodeRef {
        let (dtype, shape) = (op.result(x.dtype), layout::copied(&x.shape));
        Self::with_result(Operation::Map(Map::Unary(op)), only(x), dtype, shape)
    }

    pub(crate) fn binary(
        name: &'static str,
        op: Binary,
        x: NodeRef,
        y: NodeRef,
    ) -> Result<NodeRef> {
        let dtype = op.result(x.dtype, y.dtype);
        // Most results are like one of their arguments, whose size has been checked.
        let (large, small) = if x.shape.is_empty() { (&y, &x) } else { (&x, &y) };
        let is_like = dtype.size() <= large.dtype.size()
            && (small.shape.is_empty() || layout::equal(&x.shape, &y.shape));
        let shape = if is_like {
            layout::copied(&large.shape)
        } else {
            let shape = layout::broadcast_shapes(name, &x.shape, &y.shape)?;
            layout::check_shape(name, &shape, dtype).map(|()| shape)?
        };
        Ok(Self::with_result(Operation::Map(Map::Binary(op)), Args::from_buf([x, y]), dtype, shape))
    }

    pub(crate) fn select(
        op: &'static str,
        mask: NodeRef,
        x: NodeRef,
        y: NodeRef,
    ) -> Result<NodeRef> {
        let shape = layout::broadcast_shapes(op, &x.shape, &y.shape)?;
        let (dtype, shape) = (x.dtype, layout::broadcast_shapes(op, &mask.shape, &shape)?);
        Self::map(op, Map::Select, smallvec![mask, x, y], dtype, shape)
    }

    pub(crate) fn cast(op: &'static str, x: NodeRef, dtype: DType) -> Result<NodeRef> {
        if x.dtype == dtype {
            return Ok(x);
        }
        let shape = layout::copied(&x.shape);
        Self::map(op, Map::Cast(dtype), only(x), dtype, shape)
    }
}
