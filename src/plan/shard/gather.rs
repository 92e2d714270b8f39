//! `gather` by global index. `index` defines the terms.

use super::builder::Builder;
use super::choose::PreferredSplit;
use super::fetch::Reader;
use super::index::{Indices, PaddedRange};
use super::nodes::{self, key, lengths};
use super::rule;
use super::value::Value;
use crate::array::Sharding;
use crate::error::Result;
use crate::graph::ops::Knowledge;
use crate::graph::{Args, Node, NodeId, NodeRef};
use crate::ir::{Indexing, SECTOR_BYTES, Workload};
use crate::layout::{self, IndexMap};

impl Builder<'_> {
    pub fn gather(
        &mut self,
        node: &NodeRef,
        known: Knowledge,
        preferred: &PreferredSplit,
        id: Option<NodeId>,
    ) -> Result<Value> {
        let (op, source, nodes) = (self.op, self.value_of(&node.args[0])?, &node.args[1..]);
        let (operands, rank) = ((&node.args[0], nodes), nodes[0].shape.len());
        let Some(axis) = source.sharding.axis().filter(|&axis| axis < nodes.len()) else {
            let shardings = Vec::from_iter(nodes.iter().map(|node| self.sharding_of(node)));
            let (wanted, sharding) = match source.sharding.axis() {
                Some(axis) => {
                    (Sharding::Replicated, source.sharding.moved(|_| axis - nodes.len() + rank))
                }
                None => (rule::first_split(&shardings), rule::first_split(&shardings)),
            };
            let indices = self.checked(operands, &wanted, known, Indexing::Gather)?;
            return self.build((node.dtype, &node.shape), sharding, |b, place, _| {
                let source = source.parts[place].clone();
                let indices = b.local_indices(&indices, place, &source.shape, |_, x| Ok(x))?;
                Node::gather(op, source, indices)
            });
        };
        let sharding = self.shared_out(nodes, Some(axis), preferred);
        let mut indices = self.checked(operands, &sharding, known, Indexing::Gather)?;
        if rank > 0 {
            return self.gather_split(source, indices, &node.shape, id);
        }
        for value in &mut indices.values {
            *value = self.with_leading_axis(value)?;
        }
        let found = self.gather_split(source, indices, &[&[1], &node.shape[..]].concat(), id)?;
        self.expand(found, |b, found| b.reshape(found, &node.shape))
    }

    /// A gather whose indices include the split axis. The result has this shape, and is split as
    /// the indices are.
    fn gather_split(
        &mut self,
        mut source: Value,
        mut indices: Indices,
        shape: &[usize],
        id: Option<NodeId>,
    ) -> Result<Value> {
        let (op, result) = (self.op, (source.dtype, shape));
        let axis = source.sharding.axis().expect("the indexed axis is split");
        let share = indices.share(layout::count(shape) * source.dtype.size(), self.count);
        if let Some(reach) = self.reach(&source, &indices, share, id)? {
            // A gather from a shard and its two halos loads from all three, and picks one value.
            let wasted = (layout::count(shape) / self.count) as f64 * (2 * SECTOR_BYTES) as f64;
            let is_busy = self.costs.kernel(2 * source.bytes() / self.count)
                < self.costs.time(Workload { cache_bytes: wasted, ..Workload::default() });
            return self.build(result, indices.sharding().clone(), |b, place, _| {
                let (padded, near) = b.padded_shard(&source, place, reach, is_busy)?;
                let indices = b.in_padded_shard(&indices, place, &near.shape, (axis, padded))?;
                Node::gather(op, near, indices)
            });
        }
        if self.are_few(&source, share) {
            return self.gather_few(&source, &indices, shape);
        }

        // In each turn of a ring a device picks what it can, and the smaller side moves on.
        let source_moves = source.bytes() / self.count < share;
        let levels = indices.values.iter().chain([&source]).map(|value| self.level(value));
        let (first, mut found) = (levels.max().unwrap_or(0), None::<Value>);
        for level in first..first + self.count {
            let after = self.build(result, indices.sharding().clone(), |b, place, region| {
                let before = match &found {
                    Some(found) => found.parts[place].clone(),
                    None => b.zeros(result.0, &lengths(&region))?,
                };
                let held = source.sharding.region(&source.shape, place);
                if nodes::volume(&held) == 0 {
                    return Ok(before);
                }
                let part = &source.parts[place];
                let (local, own) =
                    b.in_range(&indices, place, &part.shape, (axis, &held[axis]), shape.len())?;
                Node::select(op, own, Node::gather(op, part.clone(), local)?, before)
            })?;
            let is_last = level + 1 == first + self.count;
            found = Some(match (source_moves, is_last) {
                (true, true) => after,
                (true, false) => {
                    source = self.passed_on(&source, level)?;
                    self.keep(&after, level)
                }
                (false, _) => {
                    if !is_last {
                        self.pass_on(&mut indices, level)?;
                    }
                    self.passed_on(&after, level)?
                }
            });
        }
        Ok(found.expect("there is a turn for each device"))
    }

    /// A device's padded shard of a split value. If it `is_busy`, it is put together in one buffer.
    fn padded_shard(
        &mut self,
        source: &Value,
        place: usize,
        reach: usize,
        is_busy: bool,
    ) -> Result<(PaddedRange, NodeRef)> {
        let axis = source.sharding.axis().expect("the indexed axis is split");
        let (mut region, len) = (source.sharding.region(&source.shape, place), source.shape[axis]);
        let padded = PaddedRange::around(&region[axis], reach, len);
        let name = (key(&source.parts[place]), place, reach);
        if let Some(known) = self.indexed.padded.get(&name) {
            return Ok((padded, known.1.clone()));
        }
        let mut pieces = Args::new();
        for range in padded.ranges(len) {
            region[axis] = range;
            pieces.push(self.fetch(source, Reader::at(place), &region)?);
        }
        let mut near = Node::concat(self.op, axis, pieces)?;
        if is_busy && reach > 0 && self.elements_of(&near).is_none() && !near.args.is_empty() {
            let level = self.level(source) + 1;
            let kept = self.make(level, place, near);
            near = self.memory(kept, level + 1);
        }
        self.indexed.padded.insert(name, (source.clone(), near.clone()));
        Ok((padded, near))
    }

    /// Every device looks all the indices up in its own shard, and those that have the indices then
    /// pick the right answers. That is two exchanges, however many devices there are.
    fn gather_few(&mut self, source: &Value, indices: &Indices, shape: &[usize]) -> Result<Value> {
        let (op, (axis, held)) = (self.op, source.sharding.along().expect("the axis is split"));
        let mut all = indices.clone();
        for value in &mut all.values {
            *value = self.reshard(value, &Sharding::Replicated)?;
        }
        let holders = Vec::from_iter((0..self.count).filter(|&place| !held[place].is_empty()));
        let rows =
            Sharding::from_lengths(0, held.iter().map(|range| usize::from(!range.is_empty())));
        let stacked = [&[holders.len()], shape].concat();
        let answers = self.build((source.dtype, &stacked), rows, |b, place, region| {
            let part = &source.parts[place];
            let (local, _) = b.in_range(&all, place, &part.shape, (axis, &held[place]), 0)?;
            b.reshape(&Node::gather(op, part.clone(), local)?, &lengths(&region))
        })?;
        let answers = self.reshard(&answers, &indices.sharding().moved(|axis| axis + 1))?;
        self.build((source.dtype, shape), indices.sharding().clone(), |b, place, _| {
            let own = &answers.parts[place];
            let row = |row| b.view(own, IndexMap::identity(&own.shape).fix(0, row));
            holders.iter().enumerate().skip(1).try_fold(row(0)?, |picked, (number, &holder)| {
                let range = (axis, &held[holder]);
                let (_, has) = b.in_range(indices, place, &source.shape, range, shape.len())?;
                Node::select(op, has, row(number)?, picked)
            })
        })
    }
}
