//! Small builders for the graphs of one device.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::Team;
use crate::array::{Region, View};
use crate::element::{DType, Scalar};
use crate::error::Result;
use crate::graph::ops::Effort;
use crate::graph::{Args, Kind, Node, NodeRef, Operation, Signature};
use crate::ir::Binary;
use crate::layout::{Dims, IndexMap};
use crate::plan;

/// A lazy graph of more nodes than this is worth computing once and keeping.
const LONG_GRAPH: usize = 256;

pub(super) fn whole(shape: &[usize]) -> Region {
    shape.iter().map(|&len| 0..len).collect()
}

pub(super) fn lengths(region: &[Range<usize>]) -> Dims {
    region.iter().map(Range::len).collect()
}

pub(super) fn is_empty(region: &[Range<usize>]) -> bool {
    region.iter().any(Range::is_empty)
}

/// The part of `range` that lies in `within`, counted from the start of that.
pub(super) fn overlap(range: &Range<usize>, within: &Range<usize>) -> Range<usize> {
    let clamped = |index: usize| index.clamp(within.start, within.end) - within.start;
    clamped(range.start)..clamped(range.end)
}

/// Whether computing this node takes a pass of its own, or a check of indices.
pub(super) fn is_heavy(node: &Node) -> bool {
    let args: SmallVec<[Signature; 3]> =
        node.args.iter().take(3).map(|arg| arg.signature()).collect();
    node.operation().is_some_and(|operation| {
        matches!(operation, Operation::Gather(_))
            || operation.family().effort(&args) == Effort::Pass
    })
}

/// Whether a graph is long, or has a node for which `test` holds.
pub(super) fn is_long_or(root: &NodeRef, test: fn(&Node) -> bool) -> bool {
    let (mut seen, mut stack) = (FxHashSet::default(), vec![root]);
    while let Some(node) = stack.pop() {
        if test(node) || seen.len() > LONG_GRAPH {
            return true;
        }
        stack.extend(node.args.iter().filter(|arg| seen.insert(Arc::as_ptr(arg))));
    }
    false
}

/// Whether reading a graph in several calls to the planner would repeat real work.
pub(super) fn is_costly(root: &NodeRef) -> bool {
    is_long_or(root, is_heavy)
}

/// The node's elements, if they lie in memory with no gaps.
pub(super) fn in_memory(node: &Node) -> Option<&View> {
    match &node.kind {
        Kind::Array(view) if view.layout.is_contiguous() => Some(view),
        _ => None,
    }
}

pub(super) fn integer(value: usize) -> NodeRef {
    Node::scalar(Scalar::new(value as i64))
}

impl Team<'_> {
    pub(super) fn zeros(&self, dtype: DType, shape: &[usize]) -> Result<NodeRef> {
        Node::broadcast(self.site.op, Node::scalar(Scalar::zero(dtype)), shape)
    }

    pub(super) fn view(&self, node: &NodeRef, map: IndexMap) -> Result<NodeRef> {
        if map == IndexMap::identity(&node.shape) {
            return Ok(node.clone());
        }
        Node::view(self.site.op, node.clone(), map)
    }

    pub(super) fn crop(&self, node: &NodeRef, region: &[Range<usize>]) -> Result<NodeRef> {
        let ranges = region.iter().cloned().enumerate();
        let map = IndexMap::identity(&node.shape);
        self.view(node, ranges.fold(map, |map, (axis, range)| map.narrow(axis, range)))
    }

    pub(super) fn narrow(&self, node: &NodeRef, axis: usize, to: Range<usize>) -> Result<NodeRef> {
        self.view(node, IndexMap::identity(&node.shape).narrow(axis, to))
    }

    pub(super) fn reshape(&self, node: &NodeRef, shape: &[usize]) -> Result<NodeRef> {
        Node::reshape(self.site.op, node.clone(), shape)
    }

    pub(super) fn binary(&self, op: Binary, x: &NodeRef, y: &NodeRef) -> Result<NodeRef> {
        Node::binary(self.site.op, op, x.clone(), y.clone())
    }

    pub(super) fn scaled(&self, node: NodeRef, scale: f64) -> Result<NodeRef> {
        if scale == 1.0 {
            return Ok(node);
        }
        self.binary(Binary::Mul, &node, &Node::scalar(Scalar::real(node.dtype, scale)))
    }

    /// The operation of `node` on other arguments, which give it this shape.
    pub(super) fn rebuild(&self, node: &Node, shape: Dims, mut args: Args) -> Result<NodeRef> {
        match &node.kind {
            Kind::Array(view) => Ok(Node::array((**view).clone())),
            Kind::Sharded(shards) => Ok(Node::sharded(shards.clone())),
            Kind::Scalar(value) => Ok(Node::scalar(*value)),
            Kind::Iota => Node::iota(self.site.op, shape[0], None),
            Kind::Operation(Operation::View(map)) => self.view(&args[0], IndexMap::clone(map)),
            Kind::Operation(Operation::Reshape(_)) => self.reshape(&args[0], &shape),
            // What was known of the indices need not hold of those that came from another process.
            Kind::Operation(Operation::Gather(_)) => {
                Node::gather(self.site.op, args.remove(0), args)
            }
            Kind::Operation(operation) => Ok(Node::apply(operation.clone(), args)),
        }
    }

    /// The nodes' values as contiguous views, in one call to the planner. Those that are in memory
    /// already are not copied.
    pub(super) fn compute(&self, place: usize, nodes: &[NodeRef]) -> Result<Vec<View>> {
        let lazy: Args = nodes.iter().filter(|node| in_memory(node).is_none()).cloned().collect();
        let computed = match lazy.is_empty() {
            true => Default::default(),
            false => plan::eval(&lazy, Some(self.device(place)), self.site)?,
        };
        let mut computed = computed.into_iter();
        let views = nodes.iter().map(|node| in_memory(node).cloned().or_else(|| computed.next()));
        Ok(views.flatten().collect())
    }
}
