//! The rewriting of global nodes into graphs for each device, arguments first.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::builder::{Builder, Value};
use super::choose::{Choice, Wish};
use super::fft::Frugal;
use super::nodes::{self, Key, Order, key, lengths};
use super::rule;
use crate::array::{Region, Spread};
use crate::error::Result;
use crate::graph::{Args, Node, NodeId, NodeRef, Operation};
use crate::layout;

/// Reads go through at most this many joins, rolls and pads in a row, as they recurse.
const DEEPEST: usize = 8;

/// What is known of a node beyond itself.
#[derive(Default)]
pub(super) struct Context {
    pub choice: Choice,
    /// Its number in the call's graph.
    pub id: Option<NodeId>,
    pub frugal: Option<Frugal>,
}

#[derive(Default)]
pub(super) struct Walk {
    /// For each node that reads go through, how many joins, rolls and pads they may then meet.
    depths: FxHashMap<Key, usize>,
    /// The later results of routines, by the node of the first.
    later: FxHashMap<Key, Vec<Value>>,
}

impl Builder<'_> {
    pub fn define(&mut self, node: &NodeRef, value: Value) {
        self.spreads.insert(key(node), (node.clone(), value.spread.clone()));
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

    /// The same as a global node, which can then be read under any spread.
    pub fn applied(
        &mut self,
        value: Value,
        build: impl FnOnce(&Self, &NodeRef) -> Result<NodeRef>,
    ) -> Result<NodeRef> {
        let input = Node::placeholder(value.dtype, value.shape.clone());
        let (root, mut walk) = (build(self, &input)?, Walk::default());
        self.define(&input, value);
        for node in &Order::of([&root]).nodes {
            self.visit(&mut walk, node, Context::default())?;
        }
        Ok(root)
    }

    pub fn visit(&mut self, walk: &mut Walk, node: &NodeRef, context: Context) -> Result<()> {
        if self.spreads.contains_key(&key(node)) {
            return Ok(());
        }
        let spreads = Vec::from_iter(node.args.iter().map(|arg| self.spread_of(arg)));
        let spread = match node.len() == 0 || self.count == 1 {
            true => Spread::Copies,
            false => rule::of(node, &spreads, self.weights),
        };
        let is_plain = spreads.iter().all(|spread| *spread == Spread::Copies);
        let join = self.joins.get(&key(node)).copied();
        let value = match nodes::operation(node) {
            Some(Operation::Routine(routine)) => {
                let mut results = self.routine(node, **routine, spread)?;
                let first = results.remove(0);
                walk.later.insert(key(node), results);
                first
            }
            Some(Operation::LaterResult(result)) => match walk.later.get(&key(&node.args[0])) {
                Some(later) => later[result.number - 1].clone(),
                None => unreachable!("only routines have later results in a global graph"),
            },
            _ if self.count == 1 => self.each(node, spread)?,
            Some(Operation::AddAt(add_at)) => self.add_at(node, add_at.0, &context)?,
            _ if node.len() == 0 => self.each(node, spread)?,
            Some(Operation::Gather(gather)) => self.gather(node, gather.0, &context)?,
            None => self.each(node, spread)?,
            Some(_) if is_plain => self.each(node, spread)?,
            Some(Operation::View(_) | Operation::Concat(_) | Operation::Extend(_)) => {
                let below = node.args.iter().filter_map(|arg| walk.depths.get(&key(arg))).max();
                let depth = below.map_or(0, |&depth| depth) + usize::from(node.as_view().is_none());
                if depth <= DEEPEST {
                    walk.depths.insert(key(node), depth);
                    self.spreads.insert(key(node), (node.clone(), spread));
                    node.args.iter().for_each(|arg| self.share(arg, join));
                    return Ok(());
                }
                self.build((node.dtype, &node.shape), spread, |b, place, region| {
                    b.read_through(node, place, &region)
                })?
            }
            Some(Operation::Map(_)) => {
                let spread = self.map_spread(node, &spreads, &context.choice.wish, spread);
                self.map(node, spread)?
            }
            Some(Operation::Reshape(_)) => {
                let source = self.value_of(&node.args[0])?;
                self.reshaped(source, &node.shape)?
            }
            Some(Operation::Reduce(reduce)) => self.reduce(node, reduce.fold)?,
            Some(Operation::ArgReduce(search)) => self.arg_reduce(node, search.extreme)?,
            Some(Operation::Cumsum(cumsum)) => self.cumsum(node, cumsum.axis)?,
            Some(Operation::Fft(transform)) => self.fft(node, transform, context)?,
            Some(Operation::Matmul(_)) => self.matmul(node, spread)?,
        };
        self.define(node, value);
        self.share(node, join);
        Ok(())
    }

    fn share(&mut self, node: &NodeRef, join: Option<usize>) {
        if let Some((value, join)) = self.values.get(&key(node)).cloned().zip(join) {
            self.note_shared(&value, join);
        }
    }

    /// An operation whose arguments are all spread as its result is.
    pub fn each(&mut self, node: &NodeRef, spread: Spread) -> Result<Value> {
        let args = node.args.iter().filter(|_| node.len() > 0);
        let args = args.map(|arg| self.value_as(arg, &spread)).collect::<Result<Vec<_>>>()?;
        self.build((node.dtype, &node.shape), spread, |b, place, region| {
            let args = args.iter().map(|arg| arg.parts[place].clone());
            b.rebuild(node, &lengths(&region), args.collect())
        })
    }

    /// The ranges that are wished for, so that all the terms of a stencil read the same halo. But
    /// arguments that lie together, far from there, are combined first and move as one.
    fn map_spread(&self, node: &NodeRef, args: &[Spread], wish: &Wish, natural: Spread) -> Spread {
        let Some(axis) = wish.axis().filter(|_| natural != Spread::Copies) else { return natural };
        let splits = node.args.iter().zip(args).filter(|(_, spread)| spread.axis().is_some());
        let splits = Vec::from_iter(splits.map(|(arg, spread)| {
            (arg, spread.moved(|own| own + node.shape.len() - arg.shape.len()))
        }));
        let fits = |(arg, spread): &&(&NodeRef, Spread)| {
            spread.axis() == Some(axis)
                && arg.shape[axis + arg.shape.len() - node.shape.len()] == node.shape[axis]
        };
        let wished = wish.along(&node.shape, axis, self.weights);
        let Some((largest, own)) = splits.iter().filter(fits).min_by_key(|x| Reverse(x.0.len()))
        else {
            return wished;
        };
        let pairs = [own, &wished].map(|spread| spread.along().map_or(&[][..], |along| along.1));
        let staying: usize =
            pairs[0].iter().zip(pairs[1]).map(|(x, y)| nodes::overlap(x, y).len()).sum();
        let moves_as_one = 2 * staying < node.shape[axis]
            && largest.len() == node.len()
            && splits.iter().all(|(_, spread)| spread == own);
        if moves_as_one || !matches!(wish, Wish::Exactly(_)) { own.clone() } else { wished }
    }

    fn map(&mut self, node: &NodeRef, spread: Spread) -> Result<Value> {
        let mut moved = Vec::new();
        for arg in &node.args {
            let added = node.shape.len() - arg.shape.len();
            let runs =
                |axis: &usize| *axis >= added && arg.shape[axis - added] == node.shape[*axis];
            moved.push(match spread.axis().filter(runs) {
                Some(axis) => Some(self.value_as(arg, &spread.moved(|_| axis - added))?),
                None => None,
            });
        }
        self.build((node.dtype, &node.shape), spread, |b, place, region| {
            let args = node.args.iter().zip(&moved).map(|(arg, moved)| match moved {
                Some(value) => Ok(value.parts[place].clone()),
                None => b.read(arg, place, &nodes::whole(&arg.shape)),
            });
            let args = args.collect::<Result<Args>>()?;
            b.rebuild(node, &lengths(&region), args)
        })
    }

    /// A value with another shape, where each device's part is just reshaped.
    pub fn relaid(&mut self, value: &Value, shape: &[usize], spread: Spread) -> Result<Value> {
        self.build((value.dtype, shape), spread, |b, place, region: Region| {
            b.reshape(&value.parts[place], &lengths(&region))
        })
    }

    /// Source and result are both a matrix whose rows run from the split axis to the last, so a
    /// reshape only moves the boundaries between devices along those rows.
    pub fn reshaped(&mut self, mut source: Value, shape: &[usize]) -> Result<Value> {
        let split = source.spread.axis().unwrap_or(0);
        let (from, to) = rule::reshape(&source.shape, split, shape);
        if from != split {
            source =
                self.respread(&source, &Spread::balanced(&source.shape, from, self.weights))?;
        }
        let matrix = [layout::count(&shape[..to]), layout::count(&shape[to..])];
        let columns = |spread: &Spread, shape: &[usize]| match spread.along() {
            None => Spread::Copies,
            Some((axis, ranges)) => {
                let inner = layout::count(&shape[axis + 1..]);
                let ranges = ranges.iter().map(|range| range.start * inner..range.end * inner);
                Spread::Along { axis: 1, ranges: ranges.collect() }
            }
        };
        let spread = Spread::balanced(shape, to, self.weights);
        let (held, wanted) = (columns(&source.spread, &source.shape), columns(&spread, shape));
        if held != wanted {
            let rows = self.relaid(&source, &matrix, held)?;
            source = self.respread(&rows, &wanted)?;
        }
        self.relaid(&source, shape, spread)
    }

    /// The value of each result of a routine, whose core axes are whole on each device. They are
    /// kept at once, so that bad input is found before any device writes.
    fn routine(
        &mut self,
        node: &NodeRef,
        routine: crate::ir::Routine,
        spread: Spread,
    ) -> Result<Vec<Value>> {
        let first = self.each(node, spread.clone())?;
        let results = routine.results_of(node.args.iter().map(|arg| arg.signature()));
        if results.len() == 1 && !routine.can_fail() {
            return Ok(vec![first]);
        }
        let results = results.iter().enumerate().map(|(number, (dtype, shape))| {
            let value = self.build((*dtype, shape), spread.clone(), |_, place, _| {
                let first = first.parts[place].clone();
                Ok(if number == 0 { first } else { Node::later_result(first, number) })
            })?;
            Ok(self.keep(&value, 0))
        });
        results.collect()
    }
}
