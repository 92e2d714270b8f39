//! Matrix products of operands that are split.

use super::Team;
use super::value::Value;
use crate::array::Spread;
use crate::error::Result;
use crate::graph::{Node, NodeRef};
use crate::ir::{Binary, Fold};

impl Team<'_> {
    pub(super) fn matmul(&self, node: &Node, args: Vec<Value>, spread: Spread) -> Result<Value> {
        let (rows, columns) = (node.shape.len() - 2, node.shape.len() - 1);
        let (x, y) = (&args[0], &args[1]);
        match spread.axis() {
            Some(axis) if axis < rows => {
                self.each(node, &[self.respread(x, &spread)?, self.respread(y, &spread)?], spread)
            }
            Some(axis) if axis == rows => self.ring_product(node, x, y, true, spread),
            Some(_) => self.ring_product(node, y, x, false, spread),
            None => {
                // The depth is split, so each device has a term of the sum.
                let x_leads =
                    x.spread != Spread::Copies && (x.len() >= y.len() || y.spread == spread);
                let depths = if x_leads { &x.spread } else { &y.spread };
                let x = self.respread(x, &depths.moved(|_| columns))?;
                let y = self.respread(y, &depths.moved(|_| rows))?;
                let terms = self.partials(node.dtype, &node.shape, depths, |slot| {
                    Node::matmul(self.site.op, x.parts[slot].clone(), y.parts[slot].clone())
                })?;
                self.all_reduce(Fold::Sum, terms, node)
            }
        }
    }

    /// A product for which each device has its share of one operand, `fixed`, and needs all of
    /// the other. If that is split and large, its shards go round the devices in turn.
    fn ring_product(
        &self,
        node: &Node,
        fixed: &Value,
        other: &Value,
        fixed_is_left: bool,
        spread: Spread,
    ) -> Result<Value> {
        let (rows, columns) = (node.shape.len() - 2, node.shape.len() - 1);
        // The other operand's depth axis is the same number as the fixed one's free axis.
        let (fixed_depth, other_depth) =
            if fixed_is_left { (columns, rows) } else { (rows, columns) };
        let times = |fixed: NodeRef, other: NodeRef| match fixed_is_left {
            true => Node::matmul(self.site.op, fixed, other),
            false => Node::matmul(self.site.op, other, fixed),
        };
        let is_large = other.len() > fixed.len().max(node.len()) / self.count();
        let Some(axis) = other.spread.axis().filter(|_| is_large) else {
            let other = self.respread(other, &Spread::Copies)?;
            return self.build(node.dtype, &node.shape, spread, |slot, _| {
                times(fixed.parts[slot].clone(), other.parts[slot].clone())
            });
        };

        let (fixed, mut other) = (self.settle(fixed.clone())?, self.settle(other.clone())?);
        let mut blocks: Vec<Vec<(usize, NodeRef)>> = vec![Vec::new(); self.devices.len()];
        for turn in 0..self.count() {
            if turn > 0 {
                other = self.respread(&other, &other.spread.rotated())?;
            }
            for (slot, place) in self.places().enumerate() {
                let (own, visitor) = (&fixed.parts[slot], other.parts[slot].clone());
                if own.len() == 0 || visitor.len() == 0 {
                    continue;
                }
                let range = other.spread.region(&other.shape, place)[axis].clone();
                let mut block = match axis {
                    _ if axis == other_depth => self.narrow(own, fixed_depth, range.clone())?,
                    _ if axis < rows => self.narrow(own, axis, range.clone())?,
                    _ => own.clone(),
                };
                block = times(block, visitor)?;
                if let Some((_, sum)) = blocks[slot].pop_if(|_| axis == other_depth) {
                    block = self.binary(Binary::Add, &sum, &block)?;
                }
                let block = self.compute(place, &[block])?.remove(0);
                blocks[slot].push((range.start, Node::array(block)));
            }
        }
        self.build(node.dtype, &node.shape, spread, |slot, _| {
            blocks[slot].sort_by_key(|(start, _)| *start);
            Node::concat(self.site.op, axis, blocks[slot].drain(..).map(|(_, x)| x).collect())
        })
    }
}
