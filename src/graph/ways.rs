//! Choosing among the *ways* that a graph offers to compute a value: see [`Either`](super::ops::Either).
//!
//! Each way is planned by itself, from the values that all the ways read, and the least predicted time
//! wins. For example, a cosine transform is one pass if a block can hold its lines as complex numbers. If
//! not, a real transform of half the size is faster, though it needs a second kernel.

use std::borrow::Cow;
use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::slice;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Graph, Input, NodeId, Operation, Root, Signature, Source};
use crate::element::DType;
use crate::error::Result;
use crate::id::AllocKind;
use crate::ir::{Plan, Tuning};
use crate::layout::{Dims, Layout};

/// For each choice in a graph, the node of the way that is taken.
pub(crate) type Ways = FxHashMap<NodeId, NodeId>;

/// Gives the plan of a graph for one device, from the cache if it can.
pub(crate) type Planner<'a> = &'a dyn Fn(&Graph) -> Result<Arc<Plan>>;

impl Graph {
    /// The fastest way for each choice on a device with this tuning. The call can be a sharded one.
    pub fn fastest_ways(&self, tuning: Tuning, planner: Planner) -> Ways {
        let (signatures, mut chosen) = (LazyCell::new(|| signatures(self)), Ways::default());
        let micros = |plan: Arc<Plan>| plan.steps.iter().map(|step| step.estimate.micros).sum();
        for (id, node) in (0..).zip(&self.nodes) {
            let Source::Operation(Operation::Either(_)) = node.source else { continue };
            let (ways, readers) = (self.args_of(node), readers(self, self.args_of(node)));
            let timed = ways.iter().enumerate().map(|(number, &way)| {
                let own = readers.iter().filter(|(_, mask)| *mask >> number & 1 == 1);
                let own = own.map(|(&id, mask)| (id, mask.count_ones() as usize == ways.len()));
                let plan = planner(&Self { tuning, ..alone(self, &signatures, own) });
                (way, plan.map_or(f64::INFINITY, micros))
            });
            chosen.extend(timed.min_by(|x, y| x.1.total_cmp(&y.1)).map(|(way, _)| (id, way)));
        }
        chosen
    }

    /// A graph for one device with some ways in place of its choices, and without the others.
    pub fn with_ways(&self, ways: &Ways) -> Cow<'_, Self> {
        if ways.is_empty() {
            return Cow::Borrowed(self);
        }
        let mut is_live = vec![false; self.nodes.len()];
        self.roots.iter().for_each(|root| is_live[root.node as usize] = true);
        for (id, node) in self.nodes.iter().enumerate().rev() {
            if is_live[id] {
                let args = ways.get(&(id as NodeId)).map_or(self.args_of(node), slice::from_ref);
                args.iter().for_each(|&arg| is_live[arg as usize] = true);
            }
        }
        let mut new = Self { nodes: Vec::new(), args: Vec::new(), ..self.clone() };
        let mut ids = vec![NodeId::MAX; self.nodes.len()];
        for (id, node) in self.nodes.iter().enumerate().filter(|(id, _)| is_live[*id]) {
            let args = self.args_of(node).iter().map(|&arg| ids[arg as usize]);
            ids[id] = match ways.get(&(id as NodeId)) {
                Some(&way) => ids[way as usize],
                None => new.push(node.source.clone(), args),
            };
        }
        new.roots.iter_mut().for_each(|root| root.node = ids[root.node as usize]);
        Cow::Owned(new)
    }
}

/// The type and shape of each node.
fn signatures(graph: &Graph) -> Vec<(DType, Dims)> {
    let mut all = Vec::<(DType, Dims)>::with_capacity(graph.nodes.len());
    for node in &graph.nodes {
        all.push(match (&node.source, &graph.sharded) {
            (&Source::Input(at), Some(call)) => {
                (call.arrays[at].dtype, call.arrays[at].shape.clone())
            }
            (&Source::Input(at), None) => {
                (graph.inputs[at].dtype, graph.inputs[at].layout.shape.clone())
            }
            (&Source::Parameter(_, dtype), _) => (dtype, Dims::new()),
            (&Source::Iota(len), _) => (DType::I64, Dims::from_elem(len, 1)),
            (Source::Operation(operation), _) => {
                let args = graph.args_of(node).iter().map(|&arg| &all[arg as usize]);
                let args = args.map(|(dtype, shape)| Signature { dtype: *dtype, shape });
                operation.family().result(&SmallVec::<[_; 3]>::from_iter(args), 0)
            }
        });
    }
    all
}

/// The nodes under some ways, each with a bit for every way that reads it. The search stops at those that
/// all of them read.
fn readers(graph: &Graph, ways: &[NodeId]) -> BTreeMap<NodeId, u32> {
    let (mut open, mut found) = (BTreeMap::<NodeId, u32>::new(), BTreeMap::new());
    ways.iter().enumerate().for_each(|(number, &way)| *open.entry(way).or_default() |= 1 << number);
    while let Some((id, mask)) = open.pop_last() {
        if (mask.count_ones() as usize) < ways.len() {
            let args = graph.args_of(&graph.nodes[id as usize]);
            args.iter().for_each(|&arg| *open.entry(arg).or_default() |= mask);
        }
        found.insert(id, mask);
    }
    found
}

/// The graph of one way, from its nodes in order. Each comes with whether all the ways read it. Such an
/// operation, like any input, becomes a contiguous array.
fn alone(
    graph: &Graph,
    signatures: &[(DType, Dims)],
    nodes: impl Iterator<Item = (NodeId, bool)>,
) -> Graph {
    let (mut own, mut ids, mut parameters) = (Graph::default(), FxHashMap::default(), 0..);
    for (id, is_common) in nodes {
        let (node, (dtype, shape)) = (&graph.nodes[id as usize], &signatures[id as usize]);
        let (source, args) = match &node.source {
            Source::Operation(_) if !is_common => (node.source.clone(), graph.args_of(node)),
            Source::Iota(len) => (Source::Iota(*len), &[][..]),
            Source::Parameter(..) => {
                (Source::Parameter(parameters.next().unwrap_or(0), *dtype), &[][..])
            }
            Source::Operation(_) | Source::Input(_) => {
                let (array, layout) = (own.arrays.len(), Layout::contiguous(shape));
                own.arrays.push(AllocKind::Device);
                own.inputs.push(Input { array, dtype: *dtype, layout });
                (Source::Input(array), &[][..])
            }
        };
        let new = own.push(source, args.iter().map(|arg| ids[arg]));
        ids.insert(id, new);
    }
    let node = own.nodes.len() as NodeId - 1;
    own.roots.push(Root { node, destination: None, is_swappable: false });
    own
}
