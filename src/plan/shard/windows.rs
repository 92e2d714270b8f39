//! Reductions over windows that span more than a shard.
//!
//! Windows over the split axis are split along one of their two axes, and a device's region reads a
//! halo as long as the other axis spans. If that is longer than a shard, a reduction takes the
//! other axis in *turns*. Each turn fetches about one shard more, and folds it before the next is
//! sent.

use smallvec::smallvec;

use super::builder::Builder;
use super::fetch::Reader;
use super::nodes::{self, lengths};
use super::rule;
use crate::array::Sharding;
use crate::error::Result;
use crate::graph::ops::Reduce;
use crate::graph::{Node, NodeRef, Operation};

/// How to read a value without holding much more than a shard of its source at a time.
#[derive(Clone, Copy)]
pub(super) struct Turns {
    /// The axis to divide, counted from the last, so that broadcasting leaves it as it is.
    from_end: usize,
    count: usize,
}

impl Builder<'_> {
    /// The turns for a view that has such long windows, and otherwise `None`.
    pub fn turns_for(&self, view: &NodeRef) -> Option<Turns> {
        let (map, source) = (view.as_view()?, view.args.first()?);
        let split = self.sharding_of(source).axis()?;
        let (axis, len) = (*rule::by_span(map, split).get(1)?, source.shape[split]);
        let span = rule::span(map, axis);
        let count = span.div_ceil(len.div_ceil(self.count)).min(map.shape[axis]);
        let is_long = count > 1 && !self.costs.is_small(nodes::bytes(source) / len * span);
        is_long.then_some(Turns { from_end: map.shape.len() - axis, count })
    }

    /// Each device's reduction of its own region of `arg`, which is read in turns.
    pub fn reduced_in_turns(
        &mut self,
        arg: &NodeRef,
        reduce: Reduce,
        turns: Turns,
    ) -> Result<Vec<NodeRef>> {
        let (axis, sharding) = (arg.shape.len() - turns.from_end, self.sharding_of(arg));
        let reduced = |x| Node::apply(Operation::Reduce(reduce), smallvec![x]);
        let (mut results, mut earliest) = (vec![None::<NodeRef>; self.count], 0);
        for turn in 0..turns.count {
            let mut end = earliest;
            for (place, result) in results.iter_mut().enumerate() {
                let mut region = sharding.region(&arg.shape, place);
                region[axis] = Sharding::share(&region[axis], turn, turns.count);
                if nodes::volume(&region) == 0 {
                    continue;
                }
                let terms = self.read(arg, Reader { earliest, ..Reader::at(place) }, &region)?;
                let (mut own, is_folded) = (reduced(terms), reduce.axes.has(axis));
                if let Some(before) = result.take_if(|_| is_folded) {
                    own = Node::reduce(reduce.fold, self.joined(axis, [before, own])?, &[axis]);
                }
                let level = self.facts(&own).level.max(earliest);
                let own = self.make(level, place, own);
                let own = self.memory(own, level + 1);
                *result = Some(self.joined(axis, result.take().into_iter().chain([own]))?);
                end = end.max(level + 1);
            }
            earliest = end;
        }
        let empty = |place| self.zeros(arg.dtype, &lengths(&sharding.region(&arg.shape, place)));
        results.into_iter().enumerate().map(|(at, own)| own.map_or_else(|| empty(at), Ok)).collect()
    }
}
