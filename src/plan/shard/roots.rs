//! From a call's graph to its values, and from those to new arrays and destinations.

use rustc_hash::{FxHashMap, FxHashSet};

use super::builder::{Builder, Leaf};
use super::choose::{self, PreferredSplit};
use super::fetch::Reader;
use super::fft::InPlace;
use super::nodes::{self, Key, Order, key};
use super::program::BufferOrigin;
use super::reuse::Reuse;
use super::rule;
use super::value::Value;
use super::walk::Traversal;
use crate::array::{Region, Sharding};
use crate::error::{Error, Result};
use crate::graph::{
    Aim, GlobalArray, Graph, Node, NodeId, NodeRef, Operation, Planner, Source, Ways,
};
use crate::ir::{Elements, Fold};
use crate::layout::IndexMap;

pub(super) type Results = Vec<(GlobalArray, Vec<Elements>)>;

/// Where the elements of a root go.
struct RootTarget {
    sharding: Option<Sharding>,
    /// For each place, the region that it gets and the memory for that. Empty for a new array.
    writes: Vec<(Region, Elements)>,
}

impl Builder<'_> {
    /// Queues all the call's work, and gives its new arrays.
    pub fn call(&mut self, planner: Planner) -> Result<Results> {
        let (graph, call) = (self.graph, self.call);
        let arrays = Vec::from_iter((0..call.arrays.len()).map(|array| self.parts_of(array)));
        if call.aim == Aim::SumCopies {
            return self.sum_copies(&arrays[0]).map(|()| Vec::new());
        }
        let (leaves, held) = self.global_leaves(&arrays)?;
        let ways = graph.fastest_ways(self.costs.tuning, planner);
        let (nodes, roots) = global_nodes(graph, &leaves, &ways);
        let order = Order::of(&roots);
        let leaf = |node: &NodeRef| held.get(&key(node)).cloned().unwrap_or(Sharding::Replicated);
        let by_rule = rule::of_all(&order, leaf, self.weights);
        let targets: Vec<RootTarget> = match &call.aim {
            Aim::Assign(destinations) => {
                let each = destinations.iter();
                each.map(|(array, map)| self.target(*array, &arrays[*array], map.as_ref()))
                    .collect::<Result<_>>()?
            }
            Aim::Eval => {
                // The split of a result does not depend on which ways are the fastest.
                let roots = global_nodes(graph, &leaves, &Ways::default()).1;
                let order = Order::of(&roots);
                let by_rule = rule::of_all(&order, leaf, self.weights);
                let of = |root| self.tidied(by_rule[order.position(root)].clone(), root);
                roots.iter().map(|root| RootTarget::new(Some(of(root)))).collect()
            }
            Aim::EvalAs(axis) => {
                let even = |axis| Sharding::balanced(&roots[0].shape, axis, self.weights);
                vec![RootTarget::new(Some(axis.map_or(Sharding::Replicated, even)))]
            }
            Aim::Read | Aim::SumCopies => vec![RootTarget::new(None)],
        };

        let (mut readers, mut preferences) =
            (vec![0; order.nodes.len()], vec![PreferredSplit::Any; order.nodes.len()]);
        let read = order.nodes.iter().flat_map(|node| &node.args).chain(&roots);
        read.for_each(|node| readers[order.position(node)] += 1);
        for (root, target) in roots.iter().zip(&targets) {
            preferences[order.position(root)] =
                target.sharding.clone().map_or(PreferredSplit::Any, PreferredSplit::Exactly);
        }
        let choices =
            choose::choose(&order, &readers, &by_rule, preferences, (self.weights, &self.costs));
        let mut walk = Traversal::default();
        walk.ids = nodes.iter().map(key).zip(0..).collect();
        if let ([root], [target]) = (&roots[..], &targets[..]) {
            walk.in_place = Some((key(root), self.in_place_for(target, &arrays)));
        }
        for node in &order.nodes {
            if let Some(Operation::Gather(_)) = node.operation() {
                *self.indexed.gathers.entry(key(&node.args[0])).or_default() += 1;
            }
        }
        self.reuse = Reuse::new(&order, &roots, &readers);
        for (node, choice) in order.nodes.iter().zip(&choices) {
            self.visit(&mut walk, node, choice)?;
            self.reuse.advance();
        }
        match call.aim {
            Aim::Assign(ref arrays) => self.assign(&roots, &targets, arrays).map(|()| Vec::new()),
            _ => self.new_arrays(&roots, &targets),
        }
    }

    /// The memory of one of the call's arrays, at each place.
    fn parts_of(&mut self, number: usize) -> Vec<Elements> {
        let GlobalArray { dtype, shape, sharding } = &self.call.arrays[number];
        let origin = BufferOrigin::Array(number);
        (0..self.count)
            .map(|at| self.buffer(at, origin, *dtype, &sharding.shape(shape, at)))
            .collect()
    }

    fn array_value(&mut self, number: usize, parts: &[Elements]) -> Result<Value> {
        let GlobalArray { dtype, shape, sharding } = &self.call.arrays[number];
        // An array with no elements, or on one device, is as good as everywhere.
        let is_everywhere = shape.contains(&0) || self.count == 1;
        let sharding = if is_everywhere { Sharding::Replicated } else { sharding.clone() };
        self.build((*dtype, shape), sharding, |b, place, _| Ok(b.memory(parts[place].clone(), 0)))
    }

    /// A node for each of the graph's leaves in turn, with placeholders for arrays and constants, and
    /// the shardings of those arrays.
    fn global_leaves(
        &mut self,
        arrays: &[Vec<Elements>],
    ) -> Result<(Vec<NodeRef>, FxHashMap<Key, Sharding>)> {
        let (graph, call) = (self.graph, self.call);
        let (mut nodes, mut held) = (Vec::<NodeRef>::new(), FxHashMap::default());
        for node in &graph.nodes {
            nodes.push(match &node.source {
                &Source::Input(number) => {
                    let array = &call.arrays[number];
                    let node = Node::placeholder(array.dtype, array.shape.clone());
                    let value = self.array_value(number, &arrays[number])?;
                    self.define(&node, value);
                    held.insert(key(&node), array.sharding.clone());
                    node
                }
                &Source::Parameter(number, dtype) => {
                    let node = self.placeholder(dtype, Default::default(), 0);
                    self.leaves.insert(key(&node), Leaf::Parameter(number));
                    node
                }
                &Source::Iota(len) => Node::iota(self.op, len, None)?,
                Source::Operation(_) => continue,
            });
        }
        Ok((nodes, held))
    }

    /// The sharding of a new array. It keeps these ranges if an operand has them, and otherwise
    /// gets balanced ones along the same axis.
    fn tidied(&self, sharding: Sharding, root: &Node) -> Sharding {
        let Some((axis, ranges)) = sharding.along() else { return sharding };
        let mut operands = self.call.arrays.iter().filter_map(|array| array.sharding.along());
        match operands.any(|(_, known)| known == ranges) {
            true => sharding,
            false => Sharding::balanced(&root.shape, axis, self.weights),
        }
    }

    /// Where a root goes that overwrites an array, or a view of it.
    fn target(
        &self,
        array: usize,
        parts: &[Elements],
        map: Option<&IndexMap>,
    ) -> Result<RootTarget> {
        let GlobalArray { shape, sharding, .. } = &self.call.arrays[array];
        let map = map.cloned().unwrap_or_else(|| IndexMap::identity(shape));
        let all = nodes::whole(&map.shape);
        let Some((axis, held)) = sharding.along().filter(|_| self.count > 1) else {
            let writes = parts.iter().map(|part| (all.clone(), part.mapped(&map))).collect();
            return Ok(RootTarget { sharding: Some(Sharding::Replicated), writes });
        };
        let sharding = match map.moving(axis).count() {
            0 => None,
            1 => Some(rule::view(sharding, &map, self.weights)),
            _ => {
                let reason = "this view cannot be written in a sharded array, as several of its \
                              axes run along the split one; `resplit` the array first";
                return Err(Error::unsupported(self.op, reason));
            }
        };
        // If every element has one index on the split axis, one device has them all.
        let has_all = |place: usize| held[place].contains(&(map.origin[axis] as usize));
        let writes = parts.iter().enumerate().map(|(place, part)| {
            let region = match &sharding {
                Some(sharding) => sharding.region(&map.shape, place),
                None if has_all(place) => all.clone(),
                None => Region::from_elem(0..0, 1),
            };
            if nodes::volume(&region) == 0 {
                return (region, part.clone());
            }
            let ranges = region.iter().cloned().enumerate();
            let mut own = ranges.fold(map.clone(), |map, (axis, range)| map.narrow(axis, range));
            own.origin[axis] -= held[place].start as isize;
            (region, part.mapped(&own))
        });
        Ok(RootTarget { writes: writes.collect(), sharding })
    }

    /// How the call's only root may work in place, should it be a transform.
    fn in_place_for(&self, target: &RootTarget, arrays: &[Vec<Elements>]) -> InPlace {
        let (graph, call) = (self.graph, self.call);
        let scratch = match &call.aim {
            Aim::Assign(all) if all[0].1.is_none() && !graph.reads(all[0].0) => {
                arrays[all[0].0].clone()
            }
            _ => Vec::new(),
        };
        InPlace { sharding: target.sharding.clone(), scratch }
    }

    /// All that moves between devices does so before any of them writes what the call reads, and
    /// the planner keeps each device's own reads ahead of its writes. So every read sees the old
    /// contents.
    fn assign(
        &mut self,
        roots: &[NodeRef],
        targets: &[RootTarget],
        arrays: &[(usize, Option<IndexMap>)],
    ) -> Result<()> {
        let (graph, margin, mut writes) = (self.graph, self.furthest_roll(roots), Vec::new());
        for ((root, target), (array, _)) in roots.iter().zip(targets).zip(arrays) {
            let value = target.sharding.as_ref().map(|to| self.value_with_margin(root, to, margin));
            let value = value.transpose()?;
            let level = match &value {
                _ if graph.reads(*array) => None,
                // A transform that works in its destination has written to it from the start.
                Some(value) if self.lies_in(value, target) => {
                    self.commit = Some((0, 0));
                    continue;
                }
                // A value that is also reduced, say, is written by the kernel that first makes it.
                // It would otherwise be kept until the last stage, and copied.
                Some(value) if self.reuse.is_shared(value) && !graph.can_find_bad_input() => {
                    Some(self.level(value))
                }
                _ => None,
            };
            for (place, (region, to)) in target.writes.iter().enumerate() {
                let reader = Reader { margin, ..Reader::at(place) };
                let node = match &value {
                    _ if nodes::volume(region) == 0 => continue,
                    Some(value) if margin > 0 && self.values.contains_key(&key(root)) => {
                        self.fetch(value, reader, region)?
                    }
                    Some(value) => value.parts[place].clone(),
                    None => self.read(root, reader, region)?,
                };
                writes.push((level, place, node, to.clone()));
            }
        }
        self.write_destinations(writes);
        Ok(())
    }

    /// Whether a value's parts are the memory of a destination.
    fn lies_in(&self, value: &Value, target: &RootTarget) -> bool {
        let mut pairs = value.parts.iter().zip(&target.writes).filter(|pair| pair.0.len() > 0);
        pairs.any(|(part, (_, to))| self.elements_of(part).is_some_and(|from| from.is_same(to)))
    }

    /// Queues writes to the caller's arrays. One without a level comes after all other work.
    fn write_destinations(&mut self, writes: Vec<(Option<usize>, usize, NodeRef, Elements)>) {
        let first = writes.iter().filter_map(|write| write.0).min().unwrap_or(self.end_level);
        self.stages.entry(*self.commit.get_or_insert((first, 0))).or_default();
        for (level, place, node, to) in writes {
            if self.elements_of(&node).is_none_or(|from| !from.is_same(&to)) {
                self.write((level.unwrap_or(self.end_level), 0), place, node, to);
            }
        }
    }

    /// Stores the roots in new arrays. One that already fills a new buffer takes that over.
    fn new_arrays(&mut self, roots: &[NodeRef], targets: &[RootTarget]) -> Result<Results> {
        let margin = self.furthest_roll(roots);
        let values = roots.iter().zip(targets).map(|(root, target)| {
            let sharding = target.sharding.clone().unwrap_or_else(|| self.sharding_of(root));
            self.value_with_margin(root, &sharding, margin)
        });
        let values = values.collect::<Result<Vec<_>>>()?;
        let level = values.iter().map(|value| self.level(value)).max().unwrap_or(0);
        let (mut taken, mut results) = (FxHashSet::default(), Results::new());
        for value in values {
            let is_taken = value.fresh && taken.insert(key(&value.parts[0]));
            let is_read_once = self.call.aim == Aim::Read && value.sharding == Sharding::Replicated;
            let places = self.call.places.clone().take(if is_read_once { 1 } else { self.count });
            let parts = places.map(|place| {
                let part = &value.parts[place];
                let own = self.elements_of(part).filter(|_| is_taken);
                own.unwrap_or_else(|| self.make(level, place, part.clone()))
            });
            let (shape, sharding) = (value.shape.clone(), value.sharding.clone());
            results.push((GlobalArray { dtype: value.dtype, shape, sharding }, parts.collect()));
        }
        Ok(results)
    }

    /// Replaces the different array that each device has with the sum of them all.
    fn sum_copies(&mut self, parts: &[Elements]) -> Result<()> {
        let copies = self.array_value(0, parts)?;
        let terms =
            self.partials((copies.dtype, &copies.shape), &Sharding::Replicated, |_, place| {
                Ok(copies.parts[place].clone())
            })?;
        let sums = self.all_reduce(Fold::Sum, terms, &copies.shape)?;
        let writes = sums.parts.iter().zip(parts).enumerate();
        let writes = writes.map(|(at, (sum, to))| (None, at, sum.clone(), to.clone()));
        self.write_destinations(writes.collect());
        Ok(())
    }
}

/// A node for each of a graph's, and its roots. A choice for which no way is given stays a choice.
fn global_nodes(graph: &Graph, leaves: &[NodeRef], ways: &Ways) -> (Vec<NodeRef>, Vec<NodeRef>) {
    let (mut nodes, mut leaves) = (Vec::<NodeRef>::new(), leaves.iter());
    for (id, node) in (0..).zip(&graph.nodes) {
        let made = |id: &NodeId| nodes[*id as usize].clone();
        nodes.push(match (&node.source, ways.get(&id)) {
            (_, Some(way)) => made(way),
            (Source::Operation(operation), None) => {
                Node::apply(operation.clone(), graph.args_of(node).iter().map(made).collect())
            }
            _ => leaves.next().expect("each leaf has a node").clone(),
        });
    }
    let roots = graph.roots.iter().map(|root| nodes[root.node as usize].clone()).collect();
    (nodes, roots)
}

impl RootTarget {
    fn new(sharding: Option<Sharding>) -> Self {
        Self { sharding, writes: Vec::new() }
    }
}
