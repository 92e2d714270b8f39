//! Short ways to build the nodes of a device's graph. An error names the call's operation.

use std::ops::Range;

use super::builder::Builder;
use crate::element::{DType, Scalar};
use crate::error::Result;
use crate::graph::{Args, Kind, Node, NodeRef, Operation};
use crate::ir::Binary;
use crate::layout::IndexMap;

impl Builder<'_> {
    pub fn zeros(&self, dtype: DType, shape: &[usize]) -> Result<NodeRef> {
        Node::broadcast(self.op, Node::scalar(Scalar::zero(dtype)), shape)
    }

    pub fn view(&self, node: &NodeRef, map: IndexMap) -> Result<NodeRef> {
        if map == IndexMap::identity(&node.shape) {
            return Ok(node.clone());
        }
        Node::view(self.op, node.clone(), map)
    }

    pub fn crop(&self, node: &NodeRef, region: &[Range<usize>]) -> Result<NodeRef> {
        self.view(node, IndexMap::crop(&node.shape, region))
    }

    pub fn narrow(&self, node: &NodeRef, axis: usize, to: Range<usize>) -> Result<NodeRef> {
        Node::narrow(self.op, node.clone(), axis, to)
    }

    /// A range of an axis, backwards.
    pub fn reversed(&self, node: &NodeRef, axis: usize, range: Range<usize>) -> Result<NodeRef> {
        Node::flip(self.op, self.narrow(node, axis, range)?, &[axis])
    }

    /// Concatenates the parts that have elements. At least one must have some.
    pub fn joined(&self, axis: usize, parts: impl IntoIterator<Item = NodeRef>) -> Result<NodeRef> {
        Node::concat(self.op, axis, parts.into_iter().filter(|part| part.len() > 0).collect())
    }

    pub fn reshape(&self, node: &NodeRef, shape: &[usize]) -> Result<NodeRef> {
        Node::reshape(self.op, node.clone(), shape)
    }

    pub fn binary(&self, op: Binary, x: &NodeRef, y: &NodeRef) -> Result<NodeRef> {
        Node::binary(self.op, op, x.clone(), y.clone())
    }

    pub fn scaled(&self, node: NodeRef, scale: f64) -> Result<NodeRef> {
        if scale == 1.0 {
            return Ok(node);
        }
        self.binary(Binary::Mul, &node, &Node::scalar(Scalar::real(node.dtype, scale)))
    }

    /// The operation of `node` on other arguments, which give it this shape.
    pub fn rebuild(&self, node: &NodeRef, shape: &[usize], args: Args) -> Result<NodeRef> {
        match &node.kind {
            _ if args.is_empty() => Ok(node.clone()),
            Kind::Operation(Operation::View(map)) => self.view(&args[0], IndexMap::clone(map)),
            Kind::Operation(Operation::Reshape(_)) => self.reshape(&args[0], shape),
            Kind::Operation(operation) => Ok(Node::apply(operation.clone(), args)),
            Kind::Array(_) | Kind::Sharded(_) | Kind::Scalar(_) | Kind::Iota => {
                unreachable!("these have no arguments")
            }
        }
    }
}
