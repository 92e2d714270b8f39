//! The rewriting of global nodes into a graph for each device, arguments first.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::builder::Builder;
use super::choose::{self, Choice, PreferredSplit};
use super::fetch::Reader;
use super::fft::InPlace;
use super::nodes::{self, Key, Order, key, lengths};
use super::rule;
use super::value::Value;
use super::windows::Turns;
use crate::array::{Region, Sharding};
use crate::error::Result;
use crate::graph::{Args, Node, NodeId, NodeRef, Operation};
use crate::layout;

/// A read goes through at most this many nodes in a row that are not views, as it recurses.
const DEEPEST: usize = 8;

/// What one walk over a global graph knows of its nodes.
#[derive(Default)]
pub(super) struct Traversal {
    /// The numbers of the nodes in the call's graph. Nodes that the planner makes have none.
    pub ids: FxHashMap<Key, NodeId>,
    /// The call's only root, if that is a transform, and how it may work in place.
    pub in_place: Option<(Key, InPlace)>,
    /// For each node without a value, how many nodes a read may go through from there.
    depths: FxHashMap<Key, usize>,
    /// Long windows, and the elementwise nodes that read them.
    turns: FxHashMap<Key, Turns>,
    /// The later results of routines and recurrences, by the node of the first.
    later: FxHashMap<Key, Vec<Value>>,
}

impl Builder<'_> {
    /// Gives a global node its value.
    pub fn define(&mut self, node: &NodeRef, value: Value) {
        self.reuse.note_if_shared(&value, node);
        self.shardings.insert(key(node), (node.clone(), value.sharding.clone()));
        self.values.insert(key(node), value);
    }

    /// Applies to a value the operations that `build` applies to a node.
    pub fn expand(
        &mut self,
        value: Value,
        build: impl FnOnce(&Self, &NodeRef) -> Result<NodeRef>,
    ) -> Result<Value> {
        let root = self.applied(value, build)?;
        self.value_of(&root)
    }

    /// Like [`expand`](Self::expand), but it gives the result as a global node, which can then be
    /// read under any sharding.
    pub fn applied(
        &mut self,
        value: Value,
        build: impl FnOnce(&Self, &NodeRef) -> Result<NodeRef>,
    ) -> Result<NodeRef> {
        let input = Node::placeholder(value.dtype, value.shape.clone());
        let (root, mut walk) = (build(self, &input)?, Traversal::default());
        self.define(&input, value);
        for node in &Order::of([&root]).nodes {
            self.visit(&mut walk, node, &Choice::default())?;
        }
        Ok(root)
    }

    /// Plans a node whose arguments have been planned.
    pub fn visit(&mut self, walk: &mut Traversal, node: &NodeRef, choice: &Choice) -> Result<()> {
        if self.shardings.contains_key(&key(node)) {
            return Ok(());
        }
        let shardings = Vec::from_iter(node.args.iter().map(|arg| self.sharding_of(arg)));
        let sharding = match node.len() == 0 || self.count == 1 {
            true => Sharding::Replicated,
            false => rule::of(node, &shardings, self.weights),
        };
        let sharding = match (sharding.axis(), choice.preferred.axis()) {
            (Some(own), Some(axis)) if own != axis && choose::is_divisible(node, axis) => {
                choice.preferred.along(&node.shape, axis, self.weights)
            }
            _ => sharding,
        };
        let id = walk.ids.get(&key(node)).copied();
        let turns = node.args.iter().find_map(|arg| walk.turns.get(&key(arg))).copied();
        let value = match nodes::operation(node) {
            Some(Operation::Routine(routine)) => {
                let mut results = self.routine(node, **routine, sharding)?;
                let first = results.remove(0);
                walk.later.insert(key(node), results);
                first
            }
            Some(Operation::Recurrence(recurrence)) => {
                let states = self.states(node, recurrence.next.len(), sharding)?;
                walk.later.entry(key(node)).or_insert(states)[0].clone()
            }
            Some(Operation::LaterResult(result)) => match walk.later.get(&key(&node.args[0])) {
                Some(later) => later[result.number - 1].clone(),
                None => unreachable!(
                    "only routines and recurrences have later results in a global graph"
                ),
            },
            _ if self.count == 1 => self.each(node, sharding)?,
            Some(Operation::AddAt(add_at)) => self.add_at(node, add_at.0, id)?,
            _ if node.len() == 0 => self.each(node, sharding)?,
            Some(Operation::Gather(gather)) => {
                self.gather(node, gather.0, &choice.preferred, id)?
            }
            None => self.each(node, sharding)?,
            Some(_) if shardings.iter().all(|x| *x == Sharding::Replicated) => {
                self.each(node, sharding)?
            }
            // Each device has the whole axis of such a roll by the rule, and only a choice further
            // down can have taken that away.
            Some(Operation::Extend(roll)) if roll.needs_whole_axis(self.count) => {
                let others = (0..node.shape.len()).filter(|&axis| axis != roll.axis);
                let balanced = |axis| Sharding::balanced(&node.shape, axis, self.weights);
                let other =
                    || rule::longest(&node.shape, others).map_or(Sharding::Replicated, balanced);
                self.map(node, if sharding.axis() == Some(roll.axis) { other() } else { sharding })?
            }
            Some(Operation::View(_) | Operation::Concat(_) | Operation::Extend(_)) => {
                return self.defer(walk, node, sharding, self.turns_for(node));
            }
            Some(Operation::Map(_)) if turns.is_some() => {
                return self.defer(walk, node, sharding, turns);
            }
            Some(Operation::Map(_)) => {
                let sharding = self.map_sharding(node, &shardings, &choice.preferred, sharding);
                self.map(node, sharding)?
            }
            Some(Operation::Reshape(_)) => {
                let source = self.value_of(&node.args[0])?;
                self.reshaped(source, &node.shape)?
            }
            Some(&Operation::Reduce(reduce)) => self.reduce(node, reduce, turns)?,
            Some(Operation::ArgReduce(search)) => self.arg_reduce(node, search.extreme)?,
            Some(Operation::Cumsum(cumsum)) => self.cumsum(node, cumsum.axis)?,
            Some(Operation::Fft(transform)) => {
                let in_place = walk.in_place.take_if(|root| root.0 == key(node));
                self.fft(node, transform, choice, in_place.map(|root| root.1))?
            }
            Some(Operation::Contraction(of)) => self.contraction(node, of.summed, sharding)?,
            Some(Operation::Either(_)) => unreachable!("a way has been taken"),
        };
        self.define(node, value);
        Ok(())
    }

    /// Gives a node no value, so that each reader [reads](Self::read) just the region that it
    /// needs.
    fn defer(
        &mut self,
        walk: &mut Traversal,
        node: &NodeRef,
        sharding: Sharding,
        turns: Option<Turns>,
    ) -> Result<()> {
        let below = node.args.iter().filter_map(|arg| walk.depths.get(&key(arg))).max();
        let depth = below.map_or(0, |&depth| depth) + usize::from(node.as_view().is_none());
        if depth > DEEPEST {
            let value = self.build((node.dtype, &node.shape), sharding, |b, place, region| {
                b.read_through(node, Reader::at(place), &region)
            })?;
            self.define(node, value);
            return Ok(());
        }
        walk.depths.insert(key(node), depth);
        walk.turns.extend(turns.map(|turns| (key(node), turns)));
        self.shardings.insert(key(node), (node.clone(), sharding));
        let values = node.args.iter().filter_map(|arg| self.values.get(&key(arg)));
        values.for_each(|value| self.reuse.note_if_shared(value, node));
        Ok(())
    }

    /// Has each device apply a node's operation to its own parts, with the arguments brought to the
    /// sharding of the result.
    pub fn each(&mut self, node: &NodeRef, sharding: Sharding) -> Result<Value> {
        let args = node.args.iter().filter(|_| node.len() > 0);
        let args = args.map(|arg| self.value_as(arg, &sharding)).collect::<Result<Vec<_>>>()?;
        self.build((node.dtype, &node.shape), sharding, |b, place, region| {
            let args = args.iter().map(|arg| arg.parts[place].clone());
            b.rebuild(node, &lengths(&region), args.collect())
        })
    }

    /// The states of a recurrence, whose lines each device walks by itself.
    fn states(&mut self, node: &NodeRef, count: usize, sharding: Sharding) -> Result<Vec<Value>> {
        let walks = self.each(node, sharding.clone())?;
        let state = |number: usize| {
            self.build((node.args[number].dtype, &node.shape), sharding.clone(), |_, place, _| {
                Ok(Node::later_result(walks.parts[place].clone(), number + 1))
            })
        };
        (0..count).map(state).collect()
    }

    /// The sharding of an elementwise node. It has the ranges that its readers prefer, so that all
    /// the terms of a stencil read the same halo. But if all the arguments lie together, and most
    /// of their elements would have to move, as for `x.flip(0) * y.flip(0)`, the node is computed
    /// where they lie, and only its result moves.
    fn map_sharding(
        &self,
        node: &NodeRef,
        args: &[Sharding],
        preferred: &PreferredSplit,
        by_rule: Sharding,
    ) -> Sharding {
        let Some(axis) = preferred.axis().filter(|_| by_rule != Sharding::Replicated) else {
            return by_rule;
        };
        let splits = node.args.iter().zip(args).filter(|(_, sharding)| sharding.axis().is_some());
        let splits = Vec::from_iter(splits.map(|(arg, sharding)| {
            (arg, sharding.moved(|own| own + node.shape.len() - arg.shape.len()))
        }));
        let fits = |(arg, sharding): &&(&NodeRef, Sharding)| {
            sharding.axis() == Some(axis) && nodes::aligned(node, arg, axis).is_some()
        };
        let Some((largest, own)) = splits.iter().filter(fits).min_by_key(|x| Reverse(x.0.len()))
        else {
            return preferred.along(&node.shape, axis, self.weights);
        };
        let lie_together = splits.iter().all(|(_, sharding)| sharding == own);
        let are_computed = splits.iter().all(|(arg, _)| self.values.contains_key(&key(arg)));
        let wanted = match preferred {
            PreferredSplit::Exactly(wanted) => wanted,
            PreferredSplit::Alike(wanted) if !(lie_together && are_computed) => wanted,
            _ => own,
        };
        let pairs = [own, wanted].map(|sharding| sharding.along().map_or(&[][..], |along| along.1));
        let staying: usize =
            pairs[0].iter().zip(pairs[1]).map(|(x, y)| nodes::overlap(x, y).len()).sum();
        let moves_as_one =
            2 * staying < node.shape[axis] && largest.len() == node.len() && lie_together;
        if moves_as_one { own } else { wanted }.clone()
    }

    /// An elementwise node. Every device reads the whole of an argument that is broadcast along the
    /// split axis.
    fn map(&mut self, node: &NodeRef, sharding: Sharding) -> Result<Value> {
        let mut moved = Vec::new();
        for arg in &node.args {
            let own = sharding.axis().and_then(|axis| nodes::aligned(node, arg, axis));
            moved.push(own.map(|own| self.value_as(arg, &sharding.moved(|_| own))).transpose()?);
        }
        self.build((node.dtype, &node.shape), sharding, |b, place, region| {
            let args = node.args.iter().zip(&moved).map(|(arg, moved)| match moved {
                Some(value) => Ok(value.parts[place].clone()),
                None => b.read(arg, Reader::at(place), &nodes::whole(&arg.shape)),
            });
            let args = args.collect::<Result<Args>>()?;
            b.rebuild(node, &lengths(&region), args)
        })
    }

    /// A value with another shape and sharding, for which each device only reshapes its own part.
    pub fn reshaped_locally(
        &mut self,
        value: &Value,
        shape: &[usize],
        sharding: Sharding,
    ) -> Result<Value> {
        self.build((value.dtype, shape), sharding, |b, place, region: Region| {
            b.reshape(&value.parts[place], &lengths(&region))
        })
    }

    /// Reshapes a split value. Both the source and the result can be seen as one matrix, whose rows
    /// run from the split axis to the last. So only the boundaries between devices move, along
    /// those rows. From `[3, 4]` to `[12]` on two devices, the boundary moves from element 8 to 6.
    pub fn reshaped(&mut self, mut source: Value, shape: &[usize]) -> Result<Value> {
        let split = source.sharding.axis().unwrap_or(0);
        let (from, to) = rule::reshape(&source.shape, split, shape);
        if from != split {
            source =
                self.reshard(&source, &Sharding::balanced(&source.shape, from, self.weights))?;
        }
        let matrix = [layout::count(&shape[..to]), layout::count(&shape[to..])];
        let columns = |sharding: &Sharding, shape: &[usize]| match sharding.along() {
            None => Sharding::Replicated,
            Some((axis, ranges)) => {
                let inner = layout::count(&shape[axis + 1..]);
                let ranges = ranges.iter().map(|range| range.start * inner..range.end * inner);
                Sharding::Along { axis: 1, ranges: ranges.collect() }
            }
        };
        let sharding = Sharding::balanced(shape, to, self.weights);
        let (held, wanted) = (columns(&source.sharding, &source.shape), columns(&sharding, shape));
        if held != wanted {
            let rows = self.reshaped_locally(&source, &matrix, held)?;
            source = self.reshard(&rows, &wanted)?;
        }
        self.reshaped_locally(&source, shape, sharding)
    }
}
