//! Small tools for graphs of nodes, and for regions.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::builder::Builder;
use crate::array::Region;
use crate::element::{DType, Scalar};
use crate::error::Result;
use crate::graph::{Args, Kind, Node, NodeRef, Operation};
use crate::ir::Binary;
use crate::layout::{Dims, IndexMap};

/// A node's identity. Whoever keeps one also keeps the node.
pub(super) type Key = *const Node;

pub(super) fn key(node: &NodeRef) -> Key {
    Arc::as_ptr(node)
}

/// Nodes, each after its arguments.
#[derive(Default)]
pub(super) struct Order {
    pub nodes: Vec<NodeRef>,
    positions: FxHashMap<Key, usize>,
}

impl Order {
    pub fn of<'a>(roots: impl IntoIterator<Item = &'a NodeRef>) -> Self {
        let mut order = Self::default();
        roots.into_iter().for_each(|root| _ = order.add(root, |_| false));
        order
    }

    /// Adds what is new under `root`, but nothing under a node that `is_end`, and gives its position.
    pub fn add(&mut self, root: &NodeRef, is_end: impl Fn(&NodeRef) -> bool) -> usize {
        let mut stack = vec![(root, false)];
        while let Some((node, expanded)) = stack.pop() {
            if self.positions.contains_key(&key(node)) {
                continue;
            }
            if expanded || is_end(node) {
                self.positions.insert(key(node), self.nodes.len());
                self.nodes.push(node.clone());
            } else {
                stack.push((node, true));
                stack.extend(node.args.iter().rev().map(|arg| (arg, false)));
            }
        }
        self.position(root)
    }

    pub fn position(&self, node: &NodeRef) -> usize {
        self.positions[&key(node)]
    }
}

/// For each node, the position of its *join*: the first node that all ways from it to the roots go
/// through. It is `usize::MAX` if there is none, or none is near.
pub(super) fn joins(order: &Order, roots: &[NodeRef]) -> Vec<usize> {
    const NEAR: usize = 256;
    let mut joins = vec![None; order.nodes.len()];
    roots.iter().for_each(|root| joins[order.position(root)] = Some(usize::MAX));
    for (at, node) in order.nodes.iter().enumerate().rev() {
        for arg in node.args.iter().map(|arg| order.position(arg)) {
            let (mut first, mut last) = (at, joins[arg].unwrap_or(at));
            for _ in 0..NEAR {
                if first == last || last == usize::MAX {
                    break;
                }
                let next = joins[first].unwrap_or(usize::MAX);
                (first, last) = (next.min(last), next.max(last));
            }
            joins[arg] = Some(if first == last { last } else { usize::MAX });
        }
    }
    joins.into_iter().map(|join| join.unwrap_or(usize::MAX)).collect()
}

pub(super) fn whole(shape: &[usize]) -> Region {
    shape.iter().map(|&len| 0..len).collect()
}

pub(crate) fn lengths(region: &[Range<usize>]) -> Dims {
    region.iter().map(Range::len).collect()
}

pub(super) fn volume(region: &[Range<usize>]) -> usize {
    region.iter().map(Range::len).product()
}

/// The part of `range` that lies in `within`.
pub(super) fn clamped(range: &Range<usize>, within: &Range<usize>) -> Range<usize> {
    range.start.clamp(within.start, within.end)..range.end.clamp(within.start, within.end)
}

/// The same, counted from the start of `within`.
pub(super) fn overlap(range: &Range<usize>, within: &Range<usize>) -> Range<usize> {
    let part = clamped(range, within);
    part.start - within.start..part.end - within.start
}

/// The view of a region of something with this shape.
pub(crate) fn cropping(shape: &[usize], region: &[Range<usize>]) -> IndexMap {
    let ranges = region.iter().cloned().enumerate();
    ranges.fold(IndexMap::identity(shape), |map, (axis, range)| map.narrow(axis, range))
}

/// The map of one region of a view, from the smallest region of the source that it reads.
pub(super) fn localise(map: &IndexMap, region: &[Range<usize>]) -> (IndexMap, Region) {
    let ranges = region.iter().cloned().enumerate();
    let mut map = ranges.fold(map.clone(), |map, (axis, range)| map.narrow(axis, range));
    let reach = |axis| match map.reach(axis) {
        reach if reach.is_empty() => 0..0,
        reach => reach.start as usize..reach.end as usize,
    };
    let source: Region = (0..map.origin.len()).map(reach).collect();
    map.origin.iter_mut().zip(&source).for_each(|(index, range)| *index -= range.start as isize);
    (map, source)
}

pub(super) fn bytes(node: &Node) -> usize {
    node.len() * node.dtype.size()
}

/// The operation of a node that is no placeholder.
pub(super) fn operation(node: &Node) -> Option<&Operation> {
    node.operation().filter(|_| !node.args.is_empty())
}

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
        self.view(node, cropping(&node.shape, region))
    }

    pub fn narrow(&self, node: &NodeRef, axis: usize, to: Range<usize>) -> Result<NodeRef> {
        Node::narrow(self.op, node.clone(), axis, to)
    }

    /// A range of an axis, backwards.
    pub fn reversed(&self, node: &NodeRef, axis: usize, range: Range<usize>) -> Result<NodeRef> {
        Node::flip(self.op, self.narrow(node, axis, range)?, &[axis])
    }

    /// The parts that have elements, of which there is one at least, end to end.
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
