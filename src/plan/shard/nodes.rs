//! Small tools for graphs of nodes, and for regions.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::array::Region;
use crate::graph::{Kind, Node, NodeRef, Operation};
use crate::layout::{AxisSet, Dims, IndexMap};

/// A node's address, as its identity in a table. Whoever keeps a key must also keep the node alive.
pub(super) type Key = *const Node;

pub(super) fn key(node: &NodeRef) -> Key {
    Arc::as_ptr(node)
}

/// The regions of nodes that have been made. It keeps those nodes alive.
pub(super) type Crops = FxHashMap<(Key, Region), (NodeRef, NodeRef)>;

/// Nodes in topological order: each comes after its arguments.
#[derive(Default)]
pub(crate) struct Order {
    pub nodes: Vec<NodeRef>,
    positions: FxHashMap<Key, usize>,
}

impl Order {
    pub fn of<'a>(roots: impl IntoIterator<Item = &'a NodeRef>) -> Self {
        let mut order = Self::default();
        roots.into_iter().for_each(|root| _ = order.add(root, |_| false));
        order
    }

    /// Adds `root` and the nodes under it that are new, and gives its position. It does not look
    /// under a node for which `is_end` holds.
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

pub(in crate::plan) fn whole(shape: &[usize]) -> Region {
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

/// The part of `range` that lies in `within`, counted from the start of `within`.
pub(super) fn overlap(range: &Range<usize>, within: &Range<usize>) -> Range<usize> {
    let part = clamped(range, within);
    part.start - within.start..part.end - within.start
}

/// The smallest region of its source that a region of a view reads, and the map from that region.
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

/// The operation of a node. A placeholder has none here, though `Node::operation` calls it a cast.
pub(super) fn operation(node: &Node) -> Option<&Operation> {
    node.operation().filter(|_| !node.args.is_empty())
}

/// Every place once, going round from `first`.
pub(super) fn starting_at(first: usize, count: usize) -> impl Iterator<Item = usize> {
    (first..count).chain(0..first)
}

/// The axis of an argument that runs along an axis of an elementwise result, unless the argument is
/// broadcast along that.
pub(super) fn aligned(node: &Node, arg: &Node, axis: usize) -> Option<usize> {
    let own = (axis + arg.shape.len()).checked_sub(node.shape.len())?;
    (arg.shape[own] > 1 || node.shape[axis] == 1).then_some(own)
}

/// The axes along which a part of a node can be computed from a part of its arguments.
pub(in crate::plan) fn independent_axes(node: &Node) -> AxisSet {
    match (&node.kind, operation(node)) {
        (Kind::Iota, _) | (_, Some(Operation::View(_))) => (0..node.shape.len()).collect(),
        (_, Some(operation)) => {
            let args = Vec::from_iter(node.args.iter().map(|arg| arg.signature()));
            operation.family().batch_axes(&args)
        }
        _ => AxisSet::NONE,
    }
}

/// The region of an argument that a node reads to compute a region of its own, which is whole along all
/// but its [independent axes](independent_axes).
pub(in crate::plan) fn wanted(node: &Node, computed: &[Range<usize>], arg: &Node) -> Region {
    if let Some(map) = node.as_view().filter(|_| node.len() > 0) {
        return localise(map, computed).1;
    }
    let mut region = whole(&arg.shape);
    let axes = region.iter_mut().rev().zip(computed.iter().zip(&node.shape).rev());
    for (own, (range, &len)) in axes {
        if range.len() < len && own.len() == len {
            *own = range.clone();
        }
    }
    region
}
