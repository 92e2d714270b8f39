//! Scatters by global index. `index` defines the terms.

use super::builder::Builder;
use super::choose::PreferredSplit;
use super::fetch::Reader;
use super::index::{Indices, PaddedRange};
use super::nodes::{self, clamped, overlap};
use super::value::Value;
use crate::array::Sharding;
use crate::element::{DType, Scalar};
use crate::error::Result;
use crate::graph::ops::{AddAt, Combine, Knowledge};
use crate::graph::{Args, Node, NodeId, NodeRef, Operation};
use crate::ir::{Binary, Fold, Indexing};

impl Builder<'_> {
    /// A scatter. Its result has the sharding of the array that is written.
    pub fn add_at(
        &mut self,
        node: &NodeRef,
        known: Knowledge,
        id: Option<NodeId>,
    ) -> Result<Value> {
        let (nodes, given) = (&node.args[1..node.args.len() - 1], &node.args[node.args.len() - 1]);
        let (target, rank) = (self.value_of(&node.args[0])?, nodes[0].shape.len());
        let (operands, split) = ((&node.args[0], nodes), target.sharding.axis());
        let result = (node.dtype, &node.shape[..]);
        let Some(&Operation::AddAt(AddAt(_, how))) = node.operation() else {
            unreachable!("it is a scatter")
        };
        if let Some(axis) = split.filter(|&axis| axis >= nodes.len() && given.len() > 0) {
            let indices =
                self.checked(operands, &Sharding::Replicated, known, Indexing::Scatter)?;
            let values =
                self.value_as(given, &target.sharding.moved(|_| axis - nodes.len() + rank))?;
            return self.build(result, target.sharding.clone(), |b, place, _| {
                let to = target.parts[place].clone();
                let indices = b.local_indices(&indices, place, &to.shape, |_, x| Ok(x))?;
                Ok(Node::scatter(how, to, indices, values.parts[place].clone()))
            });
        }
        if how == Combine::Replace && (nodes.len(), rank) == (1, 0) && given.len() > 0 {
            let index = self.checked(operands, &Sharding::Replicated, known, Indexing::Scatter)?;
            let row = self.value_as(given, &Sharding::Replicated)?;
            return self.put_row(&target, &index, &row);
        }
        // If each copy of a replicated array chose among several values for an element, the copies could
        // differ. So one device does the scatter, and the others get its result.
        let is_on_one = how == Combine::Replace && split.is_none() && given.len() > 0;
        let (target, split) = match is_on_one {
            true => {
                (self.reshard(&target, &Sharding::on_one(&node.shape, 0, self.weights))?, Some(0))
            }
            false => (target, split),
        };
        let preferred = match self.sharding_of(given) {
            sharding if sharding.axis().is_some_and(|axis| axis < rank) => {
                PreferredSplit::Exactly(sharding)
            }
            _ => PreferredSplit::Any,
        };
        let sharding = self.shared_out(nodes, split, &preferred);
        let mut indices = self.checked(operands, &sharding, known, Indexing::Scatter)?;
        if given.len() == 0 {
            return Ok(target);
        }
        let mut values = self.value_as(given, &sharding)?;
        if rank == 0 {
            for value in indices.values.iter_mut().chain([&mut values]) {
                *value = self.with_leading_axis(value)?;
            }
        }

        let Some(axis) = split else {
            // Atomic adds round differently each time, so each copy cannot do them for itself.
            let terms = self.partials(result, indices.sharding(), |b, place| {
                let indices = b.local_indices(&indices, place, &node.shape, |_, x| Ok(x))?;
                let nothing = b.nothing(node.dtype, &node.shape)?;
                Ok(Node::add_at(nothing, indices, values.parts[place].clone()))
            })?;
            let sums = self.all_reduce(Fold::Sum, terms, &node.shape)?;
            return self.build(result, Sharding::Replicated, |b, place, _| {
                b.binary(Binary::Add, &target.parts[place], &sums.parts[place])
            });
        };
        let share = indices.share(values.bytes(), self.count);
        let reach = if is_on_one { None } else { self.reach(&target, &indices, share, id)? };
        let scattered = match reach {
            Some(0) => self.scatter_own(how, &target, &indices, &values, false),
            Some(reach) if how == Combine::Add => {
                self.add_with_halos(&target, &indices, &values, (axis, reach))
            }
            _ if is_on_one || self.are_few(&target, share) => {
                for value in indices.values.iter_mut().chain([&mut values]) {
                    *value = self.reshard(value, &Sharding::Replicated)?;
                }
                self.scatter_own(how, &target, &indices, &values, true)
            }
            _ => {
                let all = indices.values.iter().chain([&target, &values]);
                let (first, mut sum) = (all.map(|x| self.level(x)).max().unwrap_or(0), target);
                for level in first..first + self.count - 1 {
                    sum = self.scatter_own(how, &sum, &indices, &values, true)?;
                    sum = self.keep(&sum, level);
                    self.pass_on(&mut indices, level)?;
                    values = self.passed_on(&values, level)?;
                }
                self.scatter_own(how, &sum, &indices, &values, true)
            }
        }?;
        if is_on_one { self.reshard(&scattered, &Sharding::Replicated) } else { Ok(scattered) }
    }

    /// Puts a row that every device has at an index of the first axis. If that axis is split, each device
    /// puts a row somewhere in its shard: the new one if the index is its own, or else the one that is there.
    fn put_row(&mut self, target: &Value, index: &Indices, row: &Value) -> Result<Value> {
        let level =
            [target, &index.values[0], row].map(|x| self.level(x)).into_iter().fold(0, usize::max);
        self.build((target.dtype, &target.shape), target.sharding.clone(), |b, place, region| {
            let (to, mut row) = (target.parts[place].clone(), row.parts[place].clone());
            let (local, own) =
                b.in_range(index, place, &to.shape, (0, &region[0]), row.shape.len())?;
            if target.sharding.axis().is_some() {
                // It is stored first, as a kernel that read the shard could not write it in place.
                let old = Node::gather(b.op, to.clone(), local.clone())?;
                let chosen = b.make(level, place, Node::select(b.op, own, row, old)?);
                row = b.memory(chosen, level + 1);
            }
            Ok(Node::scatter(Combine::Replace, to, local, row))
        })
    }

    /// Each device scatters its values into its own shard. If they are `is_mixed` with values for other
    /// shards, it leaves those out.
    fn scatter_own(
        &mut self,
        how: Combine,
        target: &Value,
        indices: &Indices,
        values: &Value,
        is_mixed: bool,
    ) -> Result<Value> {
        let axis = target.sharding.axis().expect("the indexed axis is split");
        self.build((target.dtype, &target.shape), target.sharding.clone(), |b, place, region| {
            let (to, given) = (target.parts[place].clone(), values.parts[place].clone());
            if given.len() == 0 {
                return Ok(to);
            }
            if !is_mixed {
                let padded = PaddedRange::around(&region[axis], 0, target.shape[axis]);
                let local = b.in_padded_shard(indices, place, &to.shape, (axis, padded))?;
                return Ok(Node::scatter(how, to, local, given));
            }
            let range = (axis, &region[axis]);
            if how == Combine::Add {
                let (local, own) =
                    b.in_range(indices, place, &to.shape, range, given.shape.len())?;
                let added = Node::select(b.op, own, given, b.nothing(to.dtype, &[])?)?;
                return Ok(Node::add_at(to, local, added));
            }
            // The others' values go to a spare slice after the shard, which is then cut off.
            let (mut local, own) = b.in_range(indices, place, &to.shape, range, 0)?;
            let len = to.shape[axis];
            let spare = Node::scalar(Scalar::new(len as i64));
            let index = Node::cast(b.op, local[axis].clone(), DType::I64)?;
            local[axis] = Node::select(b.op, own, index, spare)?;
            let longer = Node::concat(
                b.op,
                axis,
                [to.clone(), b.narrow(&to, axis, 0..1)?].into_iter().collect(),
            )?;
            b.narrow(&Node::scatter(how, longer, local, given), axis, 0..len)
        })
    }

    /// Each device adds its values into a padded shard of zeros. The halos then go to the devices
    /// that own those indices, and each device adds up all that lies over its shard.
    fn add_with_halos(
        &mut self,
        target: &Value,
        indices: &Indices,
        values: &Value,
        (axis, reach): (usize, usize),
    ) -> Result<Value> {
        let (len, mut shape) = (target.shape[axis], target.shape.clone());
        let all_padded =
            Vec::from_iter((0..self.count).map(|place| match values.parts[place].len() {
                0 => PaddedRange { start: 0, len: 0 },
                _ => PaddedRange::around(&target.sharding.region(&shape, place)[axis], reach, len),
            }));
        // The padded shards end to end, as one value.
        shape[axis] = all_padded.iter().map(|padded| padded.len).sum();
        let sharding = Sharding::from_lengths(axis, all_padded.iter().map(|padded| padded.len));
        let terms = self.build((target.dtype, &shape), sharding, |b, place, region| {
            let nothing = b.nothing(target.dtype, &nodes::lengths(&region))?;
            let local =
                b.in_padded_shard(indices, place, &nothing.shape, (axis, all_padded[place]))?;
            Ok(Node::add_at(nothing, local, values.parts[place].clone()))
        })?;
        // Ranges of the target, each with the index in `terms` of its start.
        let ranges = all_padded.iter().flat_map(|padded| padded.ranges(len));
        let runs = Vec::from_iter(
            ranges.scan(0, |at, range| Some((std::mem::replace(at, *at + range.len()), range))),
        );

        self.build(
            (target.dtype, &target.shape),
            target.sharding.clone(),
            |b, place, mut region| {
                let own = region[axis].clone();
                let ends = runs.iter().map(|run| clamped(&run.1, &own)).chain([own.clone()]);
                let mut cuts = Vec::from_iter(ends.flat_map(|range| [range.start, range.end]));
                cuts.sort_unstable();
                cuts.dedup();
                let mut sums = Args::new();
                for part in cuts.windows(2).map(|ends| ends[0]..ends[1]) {
                    let mut sum = b.narrow(&target.parts[place], axis, overlap(&part, &own))?;
                    for (at, run) in runs.iter().filter(|run| run.1.contains(&part.start)) {
                        region[axis] = at + part.start - run.start..at + part.end - run.start;
                        let term = b.fetch(&terms, Reader::at(place), &region)?;
                        sum = b.binary(Binary::Add, &sum, &term)?;
                    }
                    sums.push(sum);
                }
                Node::concat(b.op, axis, sums)
            },
        )
    }
}
