//! Routines, whose core axes are whole on each device, and counting into a small table.

use super::value::Value;
use super::{Team, rule};
use crate::array::Spread;
use crate::error::Result;
use crate::graph::{Args, Node};
use crate::ir::{Binary, Fold, Routine};

impl Team<'_> {
    /// The value of each result.
    pub(super) fn routine(
        &self,
        node: &Node,
        routine: Routine,
        args: &[Value],
    ) -> Result<Vec<Value>> {
        let spread = rule::spread(node, args, self.count());
        let args = args.iter().map(|arg| self.respread(arg, &spread));
        let first = self.each(node, &args.collect::<Result<Vec<_>>>()?, spread.clone())?;
        let results = routine.results_of(node.args.iter().map(|arg| arg.signature()));
        if results.len() == 1 && !routine.can_fail() {
            return Ok(vec![first]);
        }
        // One call gives all the results, and finds bad input before any device writes.
        let mut computed = Vec::new();
        for (place, part) in self.places().zip(first.parts) {
            computed.push(match part.len() {
                0 => Vec::new(),
                _ => self.compute(place, &Node::all_results(part))?,
            });
        }
        let results = results.iter().enumerate().map(|(number, (dtype, shape))| {
            let part = |slot: usize, _| Ok(Node::array(computed[slot][number].clone()));
            let value = self.build(*dtype, shape, spread.clone(), part)?;
            Ok(Value { fresh: computed.iter().all(|views| !views.is_empty()), ..value })
        });
        results.collect()
    }

    /// An `AddAt` node, which histograms are made of. Each device adds its share of the values to
    /// zeros, and all get the sum of those tables.
    pub(super) fn tally(&self, node: &Node, mut args: Vec<Value>) -> Result<Value> {
        let source = self.respread(&args.remove(0), &Spread::Copies)?;
        let shape = &args[0].shape;
        let spread = match (rule::first_split(&args), rule::longest(shape, 0..shape.len())) {
            (Spread::Copies, Some(axis)) => Spread::even(shape, axis, self.count()),
            (spread, _) => spread,
        };
        let args = args.iter().map(|arg| self.respread(arg, &spread));
        let args = args.collect::<Result<Vec<_>>>()?;
        let add_to = |table, slot: usize| {
            let mut parts: Args = args.iter().map(|arg| arg.parts[slot].clone()).collect();
            let values = parts.pop().expect("the values come last");
            Ok(Node::add_at(table, parts, values))
        };
        if self.count() == 1 || spread == Spread::Copies {
            let whole = |slot: usize, _| add_to(source.parts[slot].clone(), slot);
            return self.settle(self.build(node.dtype, &node.shape, Spread::Copies, whole)?);
        }
        let tables = self.partials(node.dtype, &node.shape, &spread, |slot| {
            add_to(self.zeros(node.dtype, &node.shape)?, slot)
        })?;
        let sums = self.all_reduce(Fold::Sum, tables, node)?;
        self.build(node.dtype, &node.shape, Spread::Copies, |slot, _| {
            self.binary(Binary::Add, &source.parts[slot], &sums.parts[slot])
        })
    }
}
