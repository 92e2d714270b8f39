//! Contractions of factors that are split.

use std::cmp::Reverse;

use super::builder::Builder;
use super::choose::is_even;
use super::nodes::bytes;
use super::value::Value;
use crate::array::Sharding;
use crate::error::Result;
use crate::graph::{Node, NodeRef};
use crate::ir::{Binary, Fold};
use crate::layout::AxisSet;
use crate::shared_sort::SharedSort;

impl Builder<'_> {
    /// A contraction, given the sharding that the rule gives its result.
    pub fn contraction(
        &mut self,
        node: &NodeRef,
        summed: AxisSet,
        sharding: Sharding,
    ) -> Result<Value> {
        if let Some(axis) = sharding.axis() {
            return match node.args.iter().position(|x| x.shape[axis] != node.shape[axis]) {
                Some(broadcast) => self.ring_product(node, summed, broadcast == 1, sharding),
                None => self.each(node, sharding),
            };
        }
        let splits = node.args.iter().map(|x| (x.len(), self.sharding_of(x)));
        let splits = splits.filter(|(_, own)| own.axis().is_some_and(|axis| summed.has(axis)));
        let Some((_, depths)) = splits.min_by_key(|split| Reverse(split.0)) else {
            return self.each(node, sharding);
        };
        if let Some(axis) = self.kept_axis(node) {
            return self.contraction(
                node,
                summed,
                Sharding::balanced(&node.shape, axis, self.weights),
            );
        }
        // A summed axis is split, so each device has a term of the sum.
        let x = self.value_as(&node.args[0], &depths)?;
        let y = self.value_as(&node.args[1], &depths)?;
        let terms = self.partials((node.dtype, &node.shape), &depths, |b, place| {
            Node::contraction(b.op, [&x, &y].map(|factor| factor.parts[place].clone()), summed)
        })?;
        self.all_reduce(Fold::Sum, terms, &node.shape)
    }

    /// An axis of the result to move the split of the factors to, if that is quicker than adding up the
    /// devices' terms. It is for a short sum, as when a small matrix is applied along the split axis of a
    /// large array, where every device would otherwise get all of a result as large as that.
    fn kept_axis(&self, node: &NodeRef) -> Option<usize> {
        let splits = node.args.iter().filter(|x| self.sharding_of(x).axis().is_some());
        let moving: f64 = splits.clone().map(|x| self.costs.all_to_all(bytes(x))).sum();
        let suits = |&axis: &usize| {
            is_even(node.shape[axis], self.count) && splits.clone().all(|x| x.shape[axis] > 1)
        };
        (0..node.shape.len()).find(suits).filter(|_| moving < self.costs.exchange(bytes(node)))
    }

    /// A product for which each device has its share of one factor, and needs all of the other. If
    /// the other is split, and larger than a shard of the first or of the result, its shards go
    /// round the devices in a ring, so that no device holds all of it.
    fn ring_product(
        &mut self,
        node: &NodeRef,
        summed: AxisSet,
        left_stays: bool,
        sharding: Sharding,
    ) -> Result<Value> {
        let op = self.op;
        let fixed = self.value_as(&node.args[usize::from(!left_stays)], &sharding)?;
        let other = &node.args[usize::from(left_stays)];
        let times = |fixed: NodeRef, other: NodeRef| {
            Node::contraction(op, if left_stays { [fixed, other] } else { [other, fixed] }, summed)
        };
        let is_large = other.len() > fixed.len().max(node.len()) / self.count;
        let split = self.sharding_of(other).axis();
        let Some(axis) = split.filter(|&axis| is_large && other.shape[axis] > 1) else {
            let other = self.value_as(other, &Sharding::Replicated)?;
            return self.build((node.dtype, &node.shape), sharding, |_, place, _| {
                times(fixed.parts[place].clone(), other.parts[place].clone())
            });
        };

        let mut other = self.value_of(other)?;
        let mut blocks: Vec<Vec<(usize, NodeRef)>> = vec![Vec::new(); self.count];
        let first = self.level(&fixed).max(self.level(&other));
        for level in first..first + self.count {
            for (place, blocks) in blocks.iter_mut().enumerate() {
                let (own, visitor) = (&fixed.parts[place], other.parts[place].clone());
                if own.len() == 0 || visitor.len() == 0 {
                    continue;
                }
                let range = other.sharding.region(&other.shape, place)[axis].clone();
                let mut block = match own.shape[axis] {
                    1 => own.clone(),
                    _ => self.narrow(own, axis, range.clone())?,
                };
                block = times(block, visitor)?;
                if let Some((_, sum)) = blocks.pop_if(|_| summed.has(axis)) {
                    block = self.binary(Binary::Add, &sum, &block)?;
                }
                let block = self.make(level, place, block);
                blocks.push((range.start, self.memory(block, level + 1)));
            }
            if level + 1 < first + self.count {
                other = self.passed_on(&other, level)?;
            }
        }
        self.build((node.dtype, &node.shape), sharding, |_, place, _| {
            blocks[place].order_by_key(|(start, _)| *start);
            Node::concat(op, axis, blocks[place].drain(..).map(|(_, x)| x).collect())
        })
    }
}
