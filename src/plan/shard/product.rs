//! Matrix products of operands that are split.

use super::builder::Builder;
use super::value::Value;
use crate::array::Sharding;
use crate::error::Result;
use crate::graph::{Node, NodeRef};
use crate::ir::{Binary, Fold};

impl Builder<'_> {
    /// A matrix product, given the sharding that the rule gives its result.
    pub fn matmul(&mut self, node: &NodeRef, sharding: Sharding) -> Result<Value> {
        let (rows, columns) = (node.shape.len() - 2, node.shape.len() - 1);
        let (x, y) = (&node.args[0], &node.args[1]);
        match sharding.axis() {
            Some(axis) if axis < rows => self.each(node, sharding),
            Some(axis) => self.ring_product(node, axis == rows, sharding),
            None => {
                // The depth is split, so each device has a term of the sum.
                let (left, right) = (self.sharding_of(x), self.sharding_of(y));
                let x_leads =
                    left != Sharding::Replicated && (x.len() >= y.len() || right == sharding);
                let depths = if x_leads { left } else { right };
                let x = self.value_as(x, &depths.moved(|_| columns))?;
                let y = self.value_as(y, &depths.moved(|_| rows))?;
                let terms = self.partials((node.dtype, &node.shape), &depths, |b, place| {
                    Node::matmul(b.op, x.parts[place].clone(), y.parts[place].clone())
                })?;
                self.all_reduce(Fold::Sum, terms, &node.shape)
            }
        }
    }

    /// A product for which each device has its share of one operand, and needs all of the other. If
    /// the other is split, and larger than a shard of the first or of the result, its shards go
    /// round the devices in a ring, so that no device holds all of it.
    fn ring_product(
        &mut self,
        node: &NodeRef,
        left_stays: bool,
        sharding: Sharding,
    ) -> Result<Value> {
        let (op, rows, columns) = (self.op, node.shape.len() - 2, node.shape.len() - 1);
        let fixed = self.value_as(&node.args[usize::from(!left_stays)], &sharding)?;
        let other = &node.args[usize::from(left_stays)];
        // The depth, which is summed over, is the left operand's columns and the right one's rows.
        let (fixed_depth, other_depth) = if left_stays { (columns, rows) } else { (rows, columns) };
        let times = |fixed: NodeRef, other: NodeRef| match left_stays {
            true => Node::matmul(op, fixed, other),
            false => Node::matmul(op, other, fixed),
        };
        let is_large = other.len() > fixed.len().max(node.len()) / self.count;
        let Some(axis) = self.sharding_of(other).axis().filter(|_| is_large) else {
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
                let mut block = match axis {
                    _ if axis == other_depth => self.narrow(own, fixed_depth, range.clone())?,
                    _ if axis < rows => self.narrow(own, axis, range.clone())?,
                    _ => own.clone(),
                };
                block = times(block, visitor)?;
                if let Some((_, sum)) = blocks.pop_if(|_| axis == other_depth) {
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
            blocks[place].sort_by_key(|(start, _)| *start);
            Node::concat(op, axis, blocks[place].drain(..).map(|(_, x)| x).collect())
        })
    }
}
