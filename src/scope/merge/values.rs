//! The values that some calls leave in the arrays, as nodes over what the arrays held before.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::parts::{self, Effects, Part};
use super::patch::Patch;
use crate::element::Scalar;
use crate::error::{Error, Result};
use crate::graph::{Args, Node, NodeRef, Operation, Source};
use crate::layout::{Dims, IndexMap};

const OP: &str = "fuse";

/// What a placeholder stands for.
pub(super) enum Leaf {
    /// What a part held before the first call. Of a sharded array it is always the whole.
    Memory(Box<Part>),
    /// A constant, by its number among those of all the calls.
    Parameter(usize),
}

/// A part that has been written. No two overlap.
pub(super) struct Written {
    pub part: Part,
    pub value: NodeRef,
    /// Whether the part is all of an array that one of the calls has made.
    pub is_new: bool,
}

/// What a write does to the parts that were written before.
enum Overwrite {
    /// It replaces all those that it overlaps, which may be none.
    Replaces,
    /// It has the very elements of the one at this position, which is this view of it.
    Rewrites(usize, (Dims, IndexMap)),
    /// It is a slice of the one at this position.
    Patches(usize, Patch),
}

pub(super) struct Values {
    may_patch: bool,
    pub has_patched: bool,
    pub written: Vec<Written>,
    /// By the address of each placeholder, which the entry keeps alive.
    pub leaves: FxHashMap<*const Node, (NodeRef, Leaf)>,
    /// The nodes that can find bad input, and so must be computed whether or not they are read.
    pub checks: Vec<NodeRef>,
}

impl Values {
    pub fn new(may_patch: bool) -> Self {
        let (written, leaves, checks) = Default::default();
        Self { may_patch, has_patched: false, written, leaves, checks }
    }

    /// Has a part written with the values that it holds. Nothing else of its slot has been written.
    pub fn rewrite(&mut self, part: Part) {
        let placeholder = Node::placeholder(part.dtype, part.layout.shape.clone());
        let value = self.leaf(placeholder, Leaf::Memory(Box::new(part.clone())));
        self.written.push(Written { part, value, is_new: false });
    }

    /// Whether a call can be added. It cannot if it reads a part of which only some has been written, or
    /// writes across the border of a written part.
    pub fn takes(&self, call: &Effects) -> bool {
        let can_read = |part: &Part| {
            self.holder(part).is_some() || !self.written.iter().any(|x| x.part.overlaps(part))
        };
        call.read_parts().all(can_read) && call.writes.iter().all(|x| self.overwrite(x).is_some())
    }

    /// The written value that has all of a part, and how to view it.
    fn holder(&self, part: &Part) -> Option<(usize, (Dims, IndexMap))> {
        let mut overlapping = self.written.iter().enumerate().filter(|x| x.1.part.overlaps(part));
        overlapping.find_map(|(at, written)| Some((at, part.within(&written.part)?)))
    }

    fn overwrite(&self, part: &Part) -> Option<Overwrite> {
        if let Some((at, (shape, map))) = self.holder(part) {
            let old = &self.written[at].part;
            if let Some(view) = old.within(part) {
                return Some(Overwrite::Rewrites(at, view));
            }
            let patch = Patch::new(&shape, &map);
            let patch = patch.filter(|_| self.may_patch && shape == old.layout.shape)?;
            return Some(Overwrite::Patches(at, patch));
        }
        let mut overlapping = self.written.iter().filter(|old| old.part.overlaps(part));
        overlapping.all(|old| old.part.within(part).is_some()).then_some(Overwrite::Replaces)
    }

    /// Adds a call that this [takes](Self::takes). All its reads come before all its writes.
    pub fn add(&mut self, call: &Effects, whole: &dyn Fn(usize) -> Dims) -> Result<()> {
        let mut nodes = Vec::<Option<NodeRef>>::with_capacity(call.graph.nodes.len());
        for (node, read) in call.graph.nodes.iter().zip(&call.reads) {
            let args = call.graph.args_of(node).iter();
            let args = || args.filter_map(|&arg| nodes[arg as usize].clone()).collect::<Args>();
            let new = match (read, &node.source) {
                (Some(part), _) => Some(self.read(part, whole)?),
                // This sharded array is only read through views, which have parts of their own.
                (None, Source::Input(_)) => None,
                (None, &Source::Parameter(number, dtype)) => {
                    let earliest = call.call.earliest.get(number).copied();
                    let leaf =
                        Leaf::Parameter(earliest.unwrap_or(call.call.parameters.start + number));
                    Some(self.leaf(Node::placeholder(dtype, Dims::new()), leaf))
                }
                (None, &Source::Iota(len)) => Some(Node::iota(OP, len, None)?),
                (None, Source::Operation(Operation::View(map))) => {
                    Some(Node::view(OP, args().remove(0), IndexMap::clone(map))?)
                }
                (None, Source::Operation(operation)) => {
                    Some(Node::apply(operation.clone(), args()))
                }
            };
            self.checks.extend(new.clone().filter(|_| parts::can_fail(&node.source)));
            nodes.push(new);
        }
        for (root, part) in call.graph.roots.iter().zip(&call.writes).filter(|x| !x.1.is_empty()) {
            let value = nodes[root.node as usize].clone().expect("a root is read as a whole");
            // Two writes of one call are disjoint, but their regions may not show that.
            match self.overwrite(part).ok_or_else(|| Error::unsupported(OP, "writes interleave"))? {
                Overwrite::Replaces => {
                    self.written.retain(|old| !old.part.overlaps(part));
                    let is_new = call.call.results.contains(&part.slot);
                    self.written.push(Written { part: part.clone(), value, is_new });
                }
                Overwrite::Rewrites(at, view) => self.written[at].value = viewed(value, view)?,
                Overwrite::Patches(at, patch) => {
                    let old = self.written[at].value.clone();
                    let is_own =
                        |read: &Option<Part>| read.as_ref().is_some_and(|x| x.is_same(part));
                    let own = call.reads.iter().zip(&nodes).filter(|(read, _)| is_own(read));
                    let new = patch.lifted(value, own.flat_map(|(_, node)| node), &old)?;
                    (self.written[at].value, self.has_patched) = (patch.apply(old, new)?, true);
                }
            }
        }
        Ok(())
    }

    fn read(&mut self, part: &Part, whole: &dyn Fn(usize) -> Dims) -> Result<NodeRef> {
        if part.is_empty() {
            return Node::broadcast(OP, Node::scalar(Scalar::zero(part.dtype)), &part.layout.shape);
        }
        if let Some((at, view)) = self.holder(part) {
            return viewed(self.written[at].value.clone(), view);
        }
        let shape = if part.view.is_some() { whole(part.slot) } else { part.layout.shape.clone() };
        let memory =
            self.leaf(Node::placeholder(part.dtype, shape), Leaf::Memory(Box::new(part.clone())));
        part.view.clone().map_or(Ok(memory.clone()), |view| Node::view(OP, memory, view))
    }

    fn leaf(&mut self, placeholder: NodeRef, leaf: Leaf) -> NodeRef {
        self.leaves.insert(Arc::as_ptr(&placeholder), (placeholder.clone(), leaf));
        placeholder
    }
}

fn viewed(value: NodeRef, (shape, map): (Dims, IndexMap)) -> Result<NodeRef> {
    let value = Node::reshape(OP, value, &shape)?;
    if map.shape == shape && map.only_reshapes(&shape) {
        return Ok(value);
    }
    Node::view(OP, value, map)
}
