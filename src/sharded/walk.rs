//! The rewriting of a global graph into local ones, arguments first and without recursion.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::global::GlobalGraph;
use super::value::Value;
use super::{Team, local, rule};
use crate::array::{Region, Shards, Spread};
use crate::error::{Error, Result};
use crate::graph::{Kind, Node, NodeRef, Operation};

impl Team<'_> {
    /// The value of each root.
    pub(super) fn walk(&self, graph: &GlobalGraph) -> Result<Vec<Value>> {
        self.walk_from(graph, None)
    }

    /// Applies to a value the operations that `build` applies to a node.
    pub(super) fn expand(
        &self,
        value: Value,
        build: impl FnOnce(&NodeRef) -> Result<NodeRef>,
    ) -> Result<Value> {
        let input = Node::placeholder(value.dtype, value.shape.clone());
        let roots = [build(&input)?];
        Ok(self.walk_from(&GlobalGraph::new(&roots), Some((&input, value)))?.remove(0))
    }

    fn walk_from(
        &self,
        graph: &GlobalGraph,
        mut given: Option<(&NodeRef, Value)>,
    ) -> Result<Vec<Value>> {
        let (mut readers, shared) = graph.readers();
        let mut values: Vec<Option<Value>> = Vec::with_capacity(graph.nodes.len());
        // The last reader takes a value away, so that its temporaries go as soon as they can.
        let mut read = |values: &mut Vec<Option<Value>>, nodes: &[NodeRef]| -> Vec<Value> {
            let read = nodes.iter().map(|node| graph.position(node)).filter_map(|at| {
                readers[at] -= 1;
                if readers[at] == 0 { values[at].take() } else { values[at].clone() }
            });
            read.collect()
        };
        // The later results of routines, by the position of the first and their own numbers.
        let mut later = FxHashMap::default();
        for (&node, shared) in graph.nodes.iter().zip(shared) {
            let is_last = values.len() + 1 == graph.nodes.len();
            let given = given.take_if(|(input, _)| Arc::ptr_eq(input, node));
            let is_given = given.is_some();
            let mut value = match (given, node.operation()) {
                (Some((_, value)), _) => value,
                (_, Some(Operation::Routine(routine))) => {
                    let mut results =
                        self.routine(node, **routine, &read(&mut values, &node.args))?;
                    later
                        .extend((1..).map(|number| (values.len(), number)).zip(results.drain(1..)));
                    results.remove(0)
                }
                (_, Some(Operation::LaterResult(result))) => {
                    drop(read(&mut values, &node.args));
                    let key = (graph.position(&node.args[0]), result.number);
                    later.remove(&key).expect("each result has one node")
                }
                _ => {
                    let scratch = if is_last { graph.scratch() } else { None };
                    self.apply(node, read(&mut values, &node.args), scratch)?
                }
            };
            if shared && self.count() > 1 {
                if is_given {
                    value = self.settle_if_costly(value)?;
                } else if local::is_heavy(node) || self.has_grown(&value) {
                    value = self.settle(value)?;
                }
            }
            values.push(Some(value));
        }
        Ok(read(&mut values, graph.roots))
    }

    /// Whether a value is too long a graph to compute again at each exchange. Replicated ones are
    /// let be: they can be far larger than any device.
    fn has_grown(&self, value: &Value) -> bool {
        value.spread != Spread::Copies && local::is_long_or(&value.parts[0], |_| false)
    }

    fn apply(&self, node: &Node, mut args: Vec<Value>, scratch: Option<&Shards>) -> Result<Value> {
        match &node.kind {
            Kind::Sharded(shards) => return Ok(Value::of(shards)),
            Kind::Array(_) => {
                let reason = "an array on one device meets a sharded one; `replicate` it first";
                return Err(Error::invalid(self.site.op, reason));
            }
            Kind::Scalar(_) | Kind::Iota | Kind::Operation(_) => {}
        }
        if let Some(Operation::AddAt(_)) = node.operation() {
            return self.tally(node, args);
        }
        let spread = rule::spread(node, &args, self.count());
        // An operand with no elements is as good as everywhere.
        for arg in args.iter_mut().filter(|arg| arg.len() == 0) {
            *arg = self.respread(arg, &Spread::Copies)?;
        }
        let is_plain = self.count() == 1 || args.iter().all(|arg| arg.spread == Spread::Copies);
        let Some(operation) = node.operation().filter(|_| !is_plain && node.len() > 0) else {
            let value = self.each(node, &args, Spread::Copies)?;
            let value = self.respread(&value, &spread)?;
            // A bad index must be found before any device writes.
            let checks = matches!(node.operation(), Some(Operation::Gather(_))) && self.count() > 1;
            return if checks { self.settle(value) } else { Ok(value) };
        };
        match operation {
            Operation::Map(_) => self.map(node, &args, spread),
            Operation::View(map) => self.remap(&args[0], map, spread),
            Operation::Reshape(_) => self.reshaped(args.remove(0), &node.shape),
            Operation::Concat(concat) => self.concat(node, &args, concat.axis, spread),
            Operation::Reduce(reduce) => self.reduce(node, reduce.fold, args.remove(0)),
            Operation::ArgReduce(search) => self.arg_reduce(node, search.extreme, &args),
            Operation::Cumsum(cumsum) => self.cumsum(node, args.remove(0), cumsum.axis),
            Operation::Gather(_) => self.gather(node, args, spread),
            Operation::Fft(transform) => self.fft(node, transform, args.remove(0), scratch),
            Operation::Matmul(_) => self.matmul(node, args, spread),
            Operation::Extend(_)
            | Operation::AddAt(_)
            | Operation::Routine(_)
            | Operation::LaterResult(_) => {
                unreachable!("these have been dealt with")
            }
        }
    }

    /// An operation for which each device has all that it needs.
    pub(super) fn each(&self, node: &Node, args: &[Value], spread: Spread) -> Result<Value> {
        self.build(node.dtype, &node.shape, spread, |slot, shape| {
            self.rebuild(node, shape, args.iter().map(|arg| arg.parts[slot].clone()).collect())
        })
    }

    fn map(&self, node: &Node, args: &[Value], spread: Spread) -> Result<Value> {
        let mut fetched = Vec::new();
        for arg in args {
            let added = node.shape.len() - arg.shape.len();
            fetched.push(self.fetch(arg, |place| -> Region {
                let region = spread.region(&node.shape, place);
                let broadcast = 0..usize::from(!local::is_empty(&region));
                let axes = region[added..].iter().zip(&node.shape[added..]).zip(&arg.shape);
                axes.map(|((range, len), own)| if len == own { range } else { &broadcast }.clone())
                    .collect()
            })?);
        }
        self.build(node.dtype, &node.shape, spread, |slot, shape| {
            self.rebuild(node, shape, fetched.iter().map(|parts| parts[slot].clone()).collect())
        })
    }
}
