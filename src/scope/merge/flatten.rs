//! From the values of some calls to one graph.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};

use super::parts::Part;
use super::sequence::{Operand, Parameter, Sequence};
use super::values::{Leaf, Values};
use crate::graph::{Aim, Graph, Input, Kind, Node, NodeId, Root, ShardedCall, Source};
use crate::ir::ALIGNMENT;
use crate::layout::Strides;
use crate::plan::shard::Order;

/// A graph, and what a [piece](super::Piece) needs beside its plan.
#[derive(Default)]
pub(super) struct Merged {
    pub graph: Graph,
    pub operands: Vec<Operand>,
    pub parameters: Vec<Parameter>,
    pub results: Vec<usize>,
}

#[derive(Default)]
struct Flattener {
    merged: Merged,
    is_sharded: bool,
    /// By its slot, the number of each of the graph's arrays.
    arrays: FxHashMap<usize, usize>,
    inputs: FxHashMap<Input, usize>,
    parameters: FxHashMap<Parameter, usize>,
    nodes: FxHashMap<(Source, SmallVec<[NodeId; 3]>), NodeId>,
}

/// The graph that stores those written parts whose slots are `needed`. `like` is the graph of one of
/// the calls, which says what the devices are. It is `None` if the graph would leave out a check.
pub(super) fn flatten(
    values: &Values,
    needed: impl Fn(usize) -> bool,
    like: &Graph,
    sequence: &Sequence,
) -> Option<Merged> {
    let stored = Vec::from_iter(values.written.iter().filter(|x| needed(x.part.slot)));
    let order = Order::of(stored.iter().map(|written| &written.value));
    let reached = FxHashSet::from_iter(order.nodes.iter().map(Arc::as_ptr));
    if !values.checks.iter().all(|check| reached.contains(&Arc::as_ptr(check))) {
        return None;
    }

    let mut flat = Flattener { is_sharded: like.sharded.is_some(), ..Flattener::default() };
    let mut destinations = Vec::new();
    for written in &stored {
        // A sharded call cannot both write arrays and give new ones, so its new ones are written.
        let is_result = written.is_new && !flat.is_sharded;
        let destination = (!is_result).then(|| flat.input(&written.part));
        flat.merged.results.extend(is_result.then_some(written.part.slot));
        destinations.extend(destination.map(|array| (array, written.part.view.clone())));
        let is_swappable = written.part.is_swappable;
        flat.merged.graph.roots.push(Root { node: 0, destination, is_swappable });
    }
    let mut ids = Vec::<NodeId>::with_capacity(order.nodes.len());
    for node in &order.nodes {
        let source = flat.source(node, values.leaves.get(&Arc::as_ptr(node)).map(|leaf| &leaf.1));
        let args = node.args.iter().map(|arg| ids[order.position(arg)]).collect();
        ids.push(flat.node(source, args));
    }

    let Merged { graph, operands, .. } = &mut flat.merged;
    for (root, written) in graph.roots.iter_mut().zip(&stored) {
        root.node = ids[order.position(&written.value)];
    }
    graph.tuning = like.tuning;
    graph.sharded = like.sharded.as_deref().map(|like| {
        let facts = operands.iter().filter_map(|x| sequence.slots[x.slot].sharded.as_deref());
        let arrays = facts.clone().map(|facts| facts.0.clone()).collect();
        let parts = facts.flat_map(|facts| facts.1.iter().copied()).collect();
        Box::new(ShardedCall { arrays, parts, aim: Aim::Assign(destinations), ..like.clone() })
    });
    Some(flat.merged)
}

impl Flattener {
    fn source(&mut self, node: &Node, leaf: Option<&Leaf>) -> Source {
        let parameter = match (leaf, &node.kind) {
            (Some(Leaf::Memory(part)), _) => return Source::Input(self.input(part)),
            (Some(&Leaf::Parameter(number)), _) => Parameter::Recorded(number),
            (None, &Kind::Scalar(value)) => Parameter::Constant(value),
            (None, Kind::Iota) => return Source::Iota(node.len()),
            (None, Kind::Operation(operation)) => return Source::Operation(operation.clone()),
            (None, Kind::Array(_) | Kind::Sharded(_)) => unreachable!("arrays have placeholders"),
        };
        let list = &mut self.merged.parameters;
        let number = self.parameters.entry(parameter).or_insert_with(|| {
            list.push(parameter);
            list.len() - 1
        });
        Source::Parameter(*number, node.dtype)
    }

    /// The number by which the graph names a part: that of an input, or that of a sharded array.
    fn input(&mut self, part: &Part) -> usize {
        let (Merged { graph, operands, .. }, size) = (&mut self.merged, part.dtype.size() as isize);
        let array = *self.arrays.entry(part.slot).or_insert_with(|| {
            // As in any graph, an array's anchor is at its first view. Pieces that differ only in
            // where that lies then share a plan.
            let start = part.layout.offset * size;
            let anchor = start - start.rem_euclid(ALIGNMENT as isize);
            let shift = if self.is_sharded { Strides::new() } else { smallvec![anchor] };
            graph.arrays.extend((!self.is_sharded).then_some(part.kind));
            operands.push(Operand { slot: part.slot, shift });
            operands.len() - 1
        });
        if self.is_sharded {
            return array;
        }
        let mut input = Input { array, dtype: part.dtype, layout: part.layout.clone() };
        input.layout.offset -= operands[array].shift[0] / size;
        *self.inputs.entry(input).or_insert_with_key(|input| {
            graph.inputs.push(input.clone());
            graph.inputs.len() - 1
        })
    }

    /// Adds a node, or gives an equal one that is already there.
    fn node(&mut self, source: Source, args: SmallVec<[NodeId; 3]>) -> NodeId {
        let graph = &mut self.merged.graph;
        let known = self.nodes.entry((source, args));
        *known.or_insert_with_key(|(source, args)| graph.push(source.clone(), args.iter().copied()))
    }
}
