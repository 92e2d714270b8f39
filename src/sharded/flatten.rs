//! From nodes over sharded arrays to a graph that is plain data, with equal nodes merged.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHasher};
use smallvec::SmallVec;

use crate::array::{Shards, View};
use crate::element::Scalar;
use crate::error::{Error, Result};
use crate::graph::{GraphNode, Kind, Node, NodeId, NodeRef, Operation, Source};
use crate::id::Site;
use crate::ir::Address;
use crate::layout::Strides;
use crate::plan::shard::{Aim, GlobalArray, GlobalGraph};
use crate::runtime::Request;

/// A graph, and what it leaves out.
#[derive(Default)]
pub(super) struct Flat<'a> {
    pub graph: GlobalGraph,
    pub arrays: Vec<&'a Arc<Shards>>,
    pub parameters: Vec<&'a Scalar>,
    /// For each array, the index that the graph takes for that of its first element.
    offsets: Vec<Strides>,
    /// By the address of an array, its number and the node that reads it.
    known_arrays: FxHashMap<*const Shards, (usize, Option<NodeId>)>,
}

/// An argument. A constant becomes a parameter only if its reader turns out to be new.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Arg<'a> {
    Node(NodeId),
    Constant(&'a Scalar),
}

/// The array that a leaf, or a view of one, is of, or that some indices were made for.
fn array_of(node: &NodeRef) -> Option<&Arc<Shards>> {
    let Kind::Sharded(shards) = &node.first_array()?.kind else { return None };
    Some(shards)
}

impl<'a> Flat<'a> {
    /// The roots overwrite the destinations, or if there are none, become new arrays.
    pub fn new(roots: &'a [NodeRef], destinations: &'a [NodeRef], site: Site) -> Result<Self> {
        let mut flat = Self::default();
        if !destinations.is_empty() {
            let each = destinations.iter().map(|node| {
                let refusal = || Error::invalid(site.op, "the destination is not a sharded array");
                Ok((flat.array(array_of(node).ok_or_else(refusal)?), node.as_view().cloned()))
            });
            flat.graph.aim = Aim::Assign(each.collect::<Result<_>>()?);
        }
        // Ranks may differ in their constants, and must still come to the same graph.
        let first = destinations.iter().chain(roots).find_map(array_of);
        let merges_constants = first.is_none_or(|array| array.devices.ranks().is_none());
        let mut visited = FxHashMap::<*const Node, NodeId>::default();
        let mut known = FxHashMap::<(&Operation, SmallVec<[Arg; 3]>), NodeId>::default();
        let mut iotas = FxHashMap::default();
        let mut stack = Vec::from_iter(roots.iter().rev().map(|root| (root, false)));
        let mut args = Vec::new();
        while let Some((node, expanded)) = stack.pop() {
            let arg = match &node.kind {
                Kind::Array(_) => {
                    let reason = "an array on one device meets a sharded one; `replicate` it first";
                    return Err(Error::invalid(site.op, reason));
                }
                Kind::Sharded(shards) => Arg::Node(flat.input(shards)),
                Kind::Scalar(value) => Arg::Constant(value),
                Kind::Iota => {
                    array_of(node).map(|array| flat.array(array));
                    let new = || flat.push(Source::Iota(node.len()), &[]);
                    Arg::Node(*iotas.entry(node.len()).or_insert_with(new))
                }
                Kind::Operation(operation) if expanded => {
                    let own: SmallVec<_> = args.drain(args.len() - node.args.len()..).collect();
                    let mut new = |own: &[_]| flat.push(Source::Operation(operation.clone()), own);
                    let id = match merges_constants || own.iter().all(|x| matches!(x, Arg::Node(_)))
                    {
                        true => {
                            *known.entry((operation, own)).or_insert_with_key(|key| new(&key.1))
                        }
                        false => new(&own),
                    };
                    visited.insert(Arc::as_ptr(node), id);
                    Arg::Node(id)
                }
                Kind::Operation(_) => match visited.get(&Arc::as_ptr(node)) {
                    Some(&id) => Arg::Node(id),
                    None => {
                        stack.push((node, true));
                        stack.extend(node.args.iter().rev().map(|arg| (arg, false)));
                        continue;
                    }
                },
            };
            args.push(arg);
        }
        flat.graph.roots = args.into_iter().map(|root| flat.node(root)).collect();
        flat.offsets = flat.graph.take_offsets();
        Ok(flat)
    }

    /// An array's part on one of this process's devices, and the address that the graph's views of
    /// it count from.
    pub fn part(&self, array: usize, slot: usize) -> (&'a View, Address) {
        let part = &self.arrays[array].parts[slot];
        let offset = self.offsets.get(array).filter(|_| !part.shape().contains(&0));
        let steps = offset.into_iter().flatten().zip(&part.layout.strides);
        let elements: isize = steps.map(|(index, stride)| index * stride).sum();
        (part, part.address() + (elements as usize * part.dtype.size()) as Address)
    }

    /// The number of an array, which is added if it is new.
    pub fn array(&mut self, array: &'a Arc<Shards>) -> usize {
        let entry = self.known_arrays.entry(Arc::as_ptr(array)).or_insert_with(|| {
            let (shape, spread) = (array.shape.clone(), array.spread.clone());
            self.graph.arrays.push(GlobalArray { dtype: array.dtype, shape, spread });
            self.arrays.push(array);
            (self.arrays.len() - 1, None)
        });
        entry.0
    }

    fn input(&mut self, array: &'a Arc<Shards>) -> NodeId {
        if let Some(&(_, Some(id))) = self.known_arrays.get(&Arc::as_ptr(array)) {
            return id;
        }
        let number = self.array(array);
        let id = self.push(Source::Input(number), &[]);
        self.known_arrays.insert(Arc::as_ptr(array), (number, Some(id)));
        id
    }

    fn node(&mut self, arg: Arg<'a>) -> NodeId {
        match arg {
            Arg::Node(id) => id,
            Arg::Constant(value) => {
                self.parameters.push(value);
                self.push(Source::Parameter(self.parameters.len() - 1, value.dtype), &[])
            }
        }
    }

    fn push(&mut self, source: Source, args: &[Arg<'a>]) -> NodeId {
        let start = self.graph.args.len() as u32;
        for &arg in args {
            let id = self.node(arg);
            self.graph.args.push(id);
        }
        self.graph.nodes.push(GraphNode { source, args: start..self.graph.args.len() as u32 });
        self.graph.nodes.len() as NodeId - 1
    }
}

impl Request for Flat<'_> {
    fn fingerprint(&self) -> u64 {
        let mut state = FxHasher::default();
        self.graph.hash_for_ranks(&mut state);
        self.offsets.hash(&mut state);
        state.finish()
    }

    fn describe(&self) -> String {
        let shapes = Vec::from_iter(self.graph.arrays.iter().take(4).map(|array| &array.shape));
        let outcome = match &self.graph.aim {
            Aim::EvalAs(split) => format!(", to be split along {split:?}"),
            Aim::Eval | Aim::Read | Aim::Assign(_) | Aim::SumCopies => String::new(),
        };
        format!("{} steps on arrays of shapes {shapes:?}{outcome}", self.graph.nodes.len())
    }
}
