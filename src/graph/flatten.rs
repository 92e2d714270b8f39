//! From nodes to a graph, with equal nodes merged.
//!
//! Constants are compared by value, so `(x * 2.0).fft(..)` is computed once however often it is
//! written. But each constant that is left is a parameter of its own, even if another has its
//! value: `x * a + y * b` is the same graph when `a` happens to equal `b`.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHasher};
use smallvec::SmallVec;

use super::{Graph, GraphNode, Input, Kind, Node, NodeId, NodeRef, Root, Source};
use crate::array::View;
use crate::element::Scalar;
use crate::ir::{ALIGNMENT, Address};
use crate::layout::{self, Layout};
use crate::runtime::Allocation;

/// Tables that grew past this many entries are not kept for the next call.
const KEPT: usize = 1 << 12;

/// A value that a call wants, and the view that it overwrites, if it is not to be a new array.
pub(crate) type Goal<'g> = (&'g NodeRef, Option<&'g View>);

/// What can differ between calls with equal graphs.
#[derive(Default)]
pub(crate) struct Bindings<'g> {
    /// Each allocation, with its anchor.
    pub arrays: SmallVec<[(&'g Allocation, Address); 8]>,
    pub parameters: SmallVec<[&'g Scalar; 16]>,
    /// An array that some indices were made for.
    pub near: Option<&'g View>,
}

/// A graph, and tables whose memory the next call uses again.
#[derive(Default)]
pub(crate) struct Flattener {
    pub graph: Graph,
    /// By the address of a node that has been flattened.
    visited: FxHashMap<usize, NodeId>,
    /// By the address of an allocation.
    arrays: FxHashMap<usize, usize>,
    /// By hash. If two nodes collide, the later one is merely not merged with its equals.
    distinct: FxHashMap<u64, NodeId>,
    /// The flattened arguments of the nodes that are under way.
    args: Vec<NodeId>,
}

/// Stands for a constant until its reader turns out to be new.
const CONSTANT: NodeId = NodeId::MAX;

impl Flattener {
    /// Fills in the graph, apart from its abilities, and the bindings. It gives `None` if an array
    /// is spread over several devices.
    #[inline]
    pub fn flatten<'g>(
        &mut self,
        goals: impl Iterator<Item = Goal<'g>> + Clone,
        bindings: &mut Bindings<'g>,
    ) -> Option<()> {
        self.clear();
        // Destinations come first, as the first array in device memory decides where work runs.
        for (_, destination) in goals.clone() {
            let destination = destination.map(|view| {
                let input = self.input(view, bindings);
                self.graph.inputs.push(input);
                self.graph.inputs.len() - 1
            });
            self.graph.roots.push(Root { node: 0, destination });
        }
        for (at, (root, _)) in goals.enumerate() {
            let id = self.visit(root, bindings)?;
            self.graph.roots[at].node = self.as_node(id, root, bindings);
        }
        Some(())
    }

    fn clear(&mut self) {
        if self.graph.nodes.len().max(self.visited.len()) > KEPT {
            *self = Self::default();
        }
        let Graph { nodes, inputs, arrays, roots, abilities: _ } = &mut self.graph;
        nodes.clear();
        inputs.clear();
        arrays.clear();
        roots.clear();
        self.visited.clear();
        self.arrays.clear();
        self.distinct.clear();
        self.args.clear();
    }

    fn visit<'g>(&mut self, root: &'g NodeRef, bindings: &mut Bindings<'g>) -> Option<NodeId> {
        // The operations under way, each with the number of its arguments that have been started.
        let mut path = SmallVec::<[(&NodeRef, usize); 32]>::new();
        let mut node = root;
        loop {
            match &node.kind {
                Kind::Array(_) | Kind::Sharded(_) => {
                    let id = self.array(node.elements()?, bindings);
                    self.args.push(id);
                }
                Kind::Scalar(_) => self.args.push(CONSTANT),
                Kind::Iota => {
                    bindings.near = bindings.near.or_else(|| node.first_array()?.elements());
                    let id = self.merge(Source::Iota(node.len()), node, bindings);
                    self.args.push(id);
                }
                Kind::Operation(_) => match self.visited.get(&Arc::as_ptr(node).addr()) {
                    Some(&id) => self.args.push(id),
                    None => path.push((node, 0)),
                },
            }
            node = loop {
                let Some((above, started)) = path.last_mut() else { return self.args.pop() };
                let above: &'g NodeRef = above;
                if let Some(arg) = above.args.get(*started) {
                    *started += 1;
                    break arg;
                }
                path.pop();
                let id = self.merge(Source::Operation(above.operation()?.clone()), above, bindings);
                self.visited.insert(Arc::as_ptr(above).addr(), id);
                self.args.push(id);
            };
        }
    }

    /// The node for `source` with the latest arguments, which this takes away.
    #[inline]
    fn merge<'g>(&mut self, source: Source, node: &'g Node, bindings: &mut Bindings<'g>) -> NodeId {
        let first = self.args.len() - node.args.len();
        let args = || self.args[first..].iter().zip(&node.args);
        let mut hasher = FxHasher::default();
        source.hash(&mut hasher);
        args().for_each(|(id, arg)| (id, constant(arg).map(Scalar::padded)).hash(&mut hasher));
        let hash = hasher.finish();

        let nodes = &self.graph.nodes;
        let is_equal = |known: &GraphNode| {
            let is_arg = |(&known, (&id, arg)): (&NodeId, (&NodeId, &NodeRef))| match nodes
                [known as usize]
                .source
            {
                Source::Parameter(number, _) => constant(arg) == Some(bindings.parameters[number]),
                Source::Input(_) | Source::Iota(_) | Source::Operation(_) => known == id,
            };
            known.source == source
                && known.args.len() == node.args.len()
                && known.args.iter().zip(args()).all(is_arg)
        };
        let constants = args().filter(|(id, _)| **id == CONSTANT).count();
        let new = (nodes.len() + constants) as NodeId;
        let mut id = *self.distinct.entry(hash).or_insert(new);
        if id == new || !is_equal(&nodes[id as usize]) {
            let mut args = SmallVec::new();
            for (at, arg) in node.args.iter().enumerate() {
                args.push(self.as_node(self.args[first + at], arg, bindings));
            }
            id = self.push(source, args);
        }
        self.args.truncate(first);
        id
    }

    /// Makes a new parameter of `node` if it is a constant.
    #[inline]
    fn as_node<'g>(&mut self, id: NodeId, node: &'g Node, bindings: &mut Bindings<'g>) -> NodeId {
        let Some(value) = constant(node) else { return id };
        bindings.parameters.push(value);
        self.push(Source::Parameter(bindings.parameters.len() - 1, value.dtype), SmallVec::new())
    }

    #[inline]
    fn array<'g>(&mut self, view: &'g View, bindings: &mut Bindings<'g>) -> NodeId {
        let input = self.input(view, bindings);
        let mut hasher = FxHasher::default();
        (input.array, input.layout.offset).hash(&mut hasher);
        input
            .layout
            .shape
            .iter()
            .zip(&input.layout.strides)
            .for_each(|axis| axis.hash(&mut hasher));
        let Graph { nodes, inputs, .. } = &mut self.graph;
        let id = *self.distinct.entry(hasher.finish()).or_insert(nodes.len() as NodeId);
        if let Some(GraphNode { source: Source::Input(known), .. }) = nodes.get(id as usize)
            && inputs[*known] == input
        {
            return id;
        }
        inputs.push(input);
        self.push(Source::Input(self.graph.inputs.len() - 1), SmallVec::new())
    }

    #[inline]
    fn input<'g>(&mut self, view: &'g View, bindings: &mut Bindings<'g>) -> Input {
        let (address, count) = (view.address(), bindings.arrays.len());
        let array = *self.arrays.entry(Arc::as_ptr(&view.memory).addr()).or_insert(count);
        if array == count {
            bindings.arrays.push((&view.memory, address - address % ALIGNMENT as Address));
            self.graph.arrays.push(view.memory.kind());
        }
        let Layout { shape, strides, offset: _ } = &view.layout;
        let distance = address.wrapping_sub(bindings.arrays[array].1) as isize;
        let offset = distance >> view.dtype.size().trailing_zeros();
        let layout =
            Layout { shape: layout::copied(shape), strides: layout::copied(strides), offset };
        Input { array, dtype: view.dtype, layout }
    }

    #[inline]
    fn push(&mut self, source: Source, args: SmallVec<[NodeId; 4]>) -> NodeId {
        self.graph.nodes.push(GraphNode { source, args });
        (self.graph.nodes.len() - 1) as NodeId
    }
}

#[inline]
fn constant(node: &Node) -> Option<&Scalar> {
    let Kind::Scalar(value) = &node.kind else { return None };
    Some(value)
}
