//! The nodes of one call on sharded arrays.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHasher};

use super::team::Request;
use super::value::Value;
use super::{Split, local};
use crate::array::{Shards, Spread};
use crate::error::Result;
use crate::graph::{Args, Kind, Node, NodeRef, Operation};

/// The nodes of one call, each after its arguments.
pub(super) struct GlobalGraph<'a> {
    pub nodes: Vec<&'a NodeRef>,
    positions: FxHashMap<*const Node, usize>,
    pub roots: &'a [NodeRef],
    destinations: &'a [NodeRef],
    /// Whether the roots replace the destinations' contents.
    overwrites: bool,
    split: Option<Split>,
}

/// The array that a leaf, or a view of one, is of, or that some indices were made for.
pub(super) fn array_of(node: &NodeRef) -> Option<&Arc<Shards>> {
    let Kind::Sharded(shards) = &node.first_array()?.kind else { return None };
    Some(shards)
}

/// The same values, with rolls and pads as concatenations of views. The split of a result is
/// defined by the rules for those.
pub(super) fn in_parts(op: &'static str, roots: &[NodeRef]) -> Result<Args> {
    let graph = GlobalGraph::new(roots);
    let mut new: Vec<NodeRef> = Vec::with_capacity(graph.nodes.len());
    for &node in &graph.nodes {
        let args: Args = node.args.iter().map(|arg| new[graph.position(arg)].clone()).collect();
        new.push(match node.operation() {
            Some(Operation::Extend(extension)) => extension.as_parts(op, &args)?,
            Some(operation)
                if args.iter().zip(&node.args).any(|(new, old)| !Arc::ptr_eq(new, old)) =>
            {
                Node::apply(operation.clone(), args)
            }
            _ => node.clone(),
        });
    }
    Ok(roots.iter().map(|root| new[graph.position(root)].clone()).collect())
}

impl<'a> GlobalGraph<'a> {
    pub fn new(roots: &'a [NodeRef]) -> Self {
        let (mut nodes, mut positions) = (Vec::new(), FxHashMap::default());
        let mut stack: Vec<_> = roots.iter().rev().map(|root| (root, false)).collect();
        while let Some((node, expanded)) = stack.pop() {
            if positions.contains_key(&Arc::as_ptr(node)) {
                continue;
            }
            if expanded {
                positions.insert(Arc::as_ptr(node), nodes.len());
                nodes.push(node);
            } else {
                stack.push((node, true));
                stack.extend(node.args.iter().rev().map(|arg| (arg, false)));
            }
        }
        Self { nodes, positions, roots, destinations: &[], overwrites: false, split: None }
    }

    pub fn writing(self, destinations: &'a [NodeRef]) -> Self {
        Self { destinations, overwrites: true, ..self }
    }

    pub fn adding_to(self, destination: &'a NodeRef) -> Self {
        Self { destinations: std::slice::from_ref(destination), ..self }
    }

    /// Notes the split that the result was asked to have.
    pub fn noting(self, split: Split) -> Self {
        Self { split: Some(split), ..self }
    }

    pub fn position(&self, node: &NodeRef) -> usize {
        self.positions[&Arc::as_ptr(node)]
    }

    /// Every array that the call names.
    pub fn arrays(&self) -> impl Iterator<Item = &'a Arc<Shards>> {
        let leaves = self.nodes.iter().copied().filter(|node| node.args.is_empty());
        self.destinations.iter().chain(leaves).filter_map(|node| array_of(node))
    }

    /// The spread of a new array: the value's if an operand has those ranges, else an even one.
    pub fn tidied(&self, value: &Value, count: usize) -> Spread {
        let Some((axis, ranges)) = value.spread.along() else { return Spread::Copies };
        let mut operands = self.arrays().filter_map(|array| array.spread.along());
        match operands.any(|(_, known)| known == ranges) {
            true => value.spread.clone(),
            false => Spread::even(&value.shape, axis, count),
        }
    }

    /// The array that the one root will wholly replace, if nothing reads it meanwhile.
    pub fn scratch(&self) -> Option<&Shards> {
        let ([destination], true) = (self.destinations, self.overwrites) else { return None };
        let Kind::Sharded(array) = &destination.kind else { return None };
        let reads =
            |node: &&NodeRef| matches!(&node.kind, Kind::Sharded(x) if Arc::ptr_eq(x, array));
        (!self.nodes.iter().any(reads)).then_some(array)
    }

    /// How many readers each node has, and whether more than one call to the planner might come
    /// to compute it. That needs two paths from the roots, or from heavy nodes that are kept.
    pub fn readers(&self) -> (Vec<usize>, Vec<bool>) {
        let (mut counts, mut shared) = (vec![0; self.nodes.len()], vec![false; self.nodes.len()]);
        self.roots.iter().for_each(|root| counts[self.position(root)] += 1);
        for (at, node) in self.nodes.iter().enumerate().rev() {
            shared[at] |= counts[at] > 1;
            let repeated = shared[at] && !local::is_heavy(node);
            for arg in &node.args {
                counts[self.position(arg)] += 1;
                shared[self.position(arg)] |= repeated;
            }
        }
        (counts, shared)
    }
}

/// The operations, and all that decides what is exchanged. Ranks may differ in their constants.
impl Request for GlobalGraph<'_> {
    fn fingerprint(&self) -> u64 {
        let state = &mut FxHasher::default();
        for node in self.destinations.iter().chain(self.nodes.iter().copied()) {
            (node.dtype, &node.shape, std::mem::discriminant(&node.kind)).hash(state);
            // What is known of a gather's indices depends on constants.
            node.operation()
                .filter(|operation| {
                    !matches!(operation, Operation::Gather(_) | Operation::AddAt(_))
                })
                .hash(state);
        }
        let edges = self.nodes.iter().flat_map(|node| &node.args).chain(self.roots);
        edges.for_each(|node| self.position(node).hash(state));
        self.arrays().for_each(|array| (&array.shape, &array.spread).hash(state));
        self.split.hash(state);
        state.finish()
    }

    fn describe(&self) -> String {
        let arrays: Vec<_> = self.arrays().take(4).map(|array| &array.shape).collect();
        let results: Vec<_> = self.roots.iter().map(|root| &root.shape).collect();
        format!("{} steps from arrays of shapes {arrays:?} to {results:?}", self.nodes.len())
    }
}
