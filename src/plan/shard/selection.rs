//! Routines: sorts, selections and factorisations.
//!
//! A routine needs whole rows, so the split moves to a batch axis, or every device gets everything.
//! A selection has a second way, in which each device first picks the few elements of its own shard
//! that can matter, its *candidates*. That way is taken if it is quicker, or if whole rows
//! would be many shards.

use smallvec::smallvec;

use super::builder::Builder;
use super::nodes::lengths;
use super::value::Value;
use crate::array::Sharding;
use crate::element::{DType, Scalar};
use crate::error::Result;
use crate::graph::{Args, Node, NodeRef};
use crate::ir::{Binary, Fold, Routine, Unary};
use crate::layout::{self, IndexMap};
use crate::shared_sort::SharedSort;

fn integer(number: usize) -> NodeRef {
    Node::scalar(Scalar::new(number as i64))
}

impl Builder<'_> {
    /// The value of each result of a routine, under the sharding that the rule gives them.
    pub fn routine(
        &mut self,
        node: &NodeRef,
        routine: Routine,
        sharding: Sharding,
    ) -> Result<Vec<Value>> {
        if self.is_better_by_candidates(node, routine, &sharding) {
            let results = match routine {
                Routine::Largest { count } => Vec::from(self.largest(&node.args[0], count)?),
                _ => vec![self.selected(node, routine)?],
            };
            return results.iter().map(|result| self.reshard(result, &sharding)).collect();
        }
        let first = self.each(node, sharding.clone())?;
        let results = routine.results_of(node.args.iter().map(|arg| arg.signature()));
        if results.len() == 1 && !routine.can_fail() {
            return Ok(vec![first]);
        }
        // The results are stored at once, so that bad input is found before any device writes.
        let results = results.iter().enumerate().map(|(number, (dtype, shape))| {
            let value = self.build((*dtype, shape), sharding.clone(), |_, place, _| {
                let first = first.parts[place].clone();
                Ok(if number == 0 { first } else { Node::later_result(first, number) })
            })?;
            Ok(self.keep(&value, 0))
        });
        results.collect()
    }

    /// Compares the two ways for a selection whose rows are split. `whole_rows` is the sharding
    /// under which the first way would run it.
    fn is_better_by_candidates(
        &self,
        node: &NodeRef,
        routine: Routine,
        whole_rows: &Sharding,
    ) -> bool {
        let (x, costs) = (&node.args[0], self.costs);
        let (sharding, batch) = (self.sharding_of(x), x.shape.len() - routine.core_axes());
        // A selection reads overlapping windows where they lie, but a sort would store each one.
        let overlaps = x.as_view().is_some() && x.len() > x.args[0].len();
        if sharding.axis().is_none_or(|axis| axis < batch) || overlaps || node.len() == 0 {
            return false;
        }
        let most_held = |sharding: &Sharding| {
            (0..self.count)
                .map(|at| layout::count(&sharding.shape(&x.shape, at)))
                .max()
                .unwrap_or(0)
        };
        let (rows, size) = (layout::count(&x.shape[..batch]), x.dtype.size());
        let (local, candidates_in_row) = match routine {
            Routine::Largest { count } => (routine, count),
            Routine::Select { .. } => (Routine::Sort, (x.len() / rows).isqrt()),
            _ => return false,
        };
        let candidates = (rows * candidates_in_row).saturating_mul(self.count).min(x.len());
        let (shard, held) = (most_held(&sharding), most_held(whole_rows));
        // Candidates take about three more shards of memory, so whole rows must not take more.
        if held / 3 > shard && !costs.is_small(held * size) {
            return true;
        }
        let by_candidates = costs.routine(local, x.dtype, shard)
            + 2.0 * costs.exchange(candidates.saturating_mul(size + size_of::<i64>()))
            + costs.routine(Routine::Sort, x.dtype, candidates);
        by_candidates < costs.exchange(held * size) + costs.routine(routine, x.dtype, held)
    }

    /// The `count` greatest elements of rows that are split, and their indices, by a tournament.
    ///
    /// Each device picks its own greatest. Neighbours then put theirs together, as many as fit in a
    /// shard, and pick again, until one device is left. Candidates stay in the order of their
    /// shards, and so among equal elements the first wins, as it does on one device.
    fn largest(&mut self, x: &NodeRef, count: usize) -> Result<[Value; 2]> {
        let (x, op, last) = (self.value_of(x)?, self.op, x.shape.len() - 1);
        let mut picks = Vec::new();
        for (place, part) in x.parts.iter().enumerate() {
            let own = x.sharding.region(&x.shape, place)[last].clone();
            let routine = Routine::Largest { count: count.min(own.len()) };
            let mut both = Node::routine(op, routine, smallvec![part.clone()])?;
            both[1] = self.binary(Binary::Add, &both[1], &integer(own.start))?;
            picks.push(both);
        }
        let mut holders = Vec::from_iter((0..self.count).filter(|&at| x.parts[at].len() > 0));
        holders.order_by_key(|&place| x.sharding.region(&x.shape, place)[last].start);
        let group_len = (x.shape[last] / self.count / count).max(2);
        let collected = |b: &mut Self, picks: &[Args], number: usize| {
            let lens = Vec::from_iter(picks.iter().map(|both| both[number].shape[last]));
            let shape = [&x.shape[..last], &[lens.iter().sum()]].concat();
            let result = (picks[0][number].dtype, &shape[..]);
            b.build(result, x.sharding.resized(&lens), |_, at, _| Ok(picks[at][number].clone()))
        };
        loop {
            let mut lens = vec![0; self.count];
            for group in holders.chunks(group_len) {
                lens[group[0]] = group.iter().map(|&place| picks[place][0].shape[last]).sum();
            }
            let (merged, mut both) = (x.sharding.resized(&lens), Vec::new());
            for number in 0..2 {
                let candidates = collected(self, &picks, number)?;
                both.push(self.reshard(&candidates, &merged)?);
            }
            for (place, pick) in picks.iter_mut().enumerate() {
                let args = both.iter().map(|value| value.parts[place].clone()).collect();
                let sorted = Node::routine(op, Routine::SortDown, args)?;
                let best = sorted.iter().map(|x| self.narrow(x, last, 0..count.min(lens[place])));
                *pick = best.collect::<Result<_>>()?;
            }
            holders = holders.into_iter().step_by(group_len).collect();
            if holders.len() == 1 {
                return Ok([collected(self, &picks, 0)?, collected(self, &picks, 1)?]);
            }
        }
    }

    /// The elements of two neighbouring ranks in rows that are split, by regular sampling.
    ///
    /// Each of the P devices sorts its shard, and cuts it into blocks of `s` elements. The last
    /// element of every block goes to all devices, which put the blocks in the order of those. For
    /// the rank `r`, the first `t = r / s - P` blocks cannot matter: what is less than the last of
    /// them lies in those blocks, or in at most one more on each device, so has a rank below `r`.
    /// Among what is left the wanted rank is `r - t * s`, which is less than `(P + 1) * s`, so the
    /// candidates are that many elements of each shard, and one more for the next rank.
    ///
    /// With `s` the root of a row's length over P, both samples and candidates are about P times
    /// that root.
    fn selected(&mut self, node: &NodeRef, routine: Routine) -> Result<Value> {
        let Routine::Select { axes, skips_nan } = routine else {
            unreachable!("it is a selection")
        };
        let (x, op, count) = (self.value_of(&node.args[0])?, self.op, self.count);
        let rows = layout::count(&x.shape[..x.shape.len() - axes]);
        let (len, lens) = (x.len() / rows, Vec::from_iter(x.parts.iter().map(|x| x.len() / rows)));
        let block = (len.isqrt() / count).max(1);
        // A matrix with some elements of each row on each device, given how many its shard yields.
        let divided = |share: &dyn Fn(usize) -> usize| {
            let shares = lens.iter().map(|&len| share(len));
            ([rows, shares.clone().sum()], Sharding::from_lengths(1, shares))
        };

        let (shape, sharding) = divided(&|len| len);
        let sorted = self.build((x.dtype, &shape), sharding, |b, place, region| {
            let own = b.reshape(&x.parts[place], &lengths(&region))?;
            Ok(Node::routine(op, Routine::Sort, smallvec![own])?.remove(0))
        })?;
        let (shape, blocks) = divided(&|len| len / block);
        let samples = self.build((x.dtype, &shape), blocks.clone(), |b, place, region| {
            let (own, all) = (&sorted.parts[place], IndexMap::identity(&sorted.parts[place].shape));
            b.view(own, all.stride(1, block - 1, region[1].len(), block as isize))
        })?;
        let samples = self.copied_everywhere(&samples);

        let given =
            node.args.get(1).map(|rank| self.value_as(rank, &Sharding::Replicated)).transpose()?;
        // Each row's rank, and the number of blocks that cannot matter to it.
        let rank_and_skipped = |b: &Self, place: usize| -> Result<[NodeRef; 2]> {
            let rank = match &given {
                Some(given) => b.reshape(&given.parts[place], &[rows, 1])?,
                None => Node::broadcast(op, integer((len - 1) / 2), &[rows, 1])?,
            };
            // Taken as unsigned, a negative rank is past the end too, and so means the last.
            let last = Node::scalar(Scalar::new(len as u64 - 1));
            let rank = b.binary(Binary::Min, &Node::cast(op, rank, DType::U64)?, &last)?;
            let rank = Node::cast(op, rank, DType::I64)?;
            let blocks = b.binary(Binary::Div, &rank, &integer(block))?;
            let skipped = b.binary(Binary::Sub, &blocks, &integer(count))?;
            Ok([rank, b.binary(Binary::Max, &skipped, &integer(0))?])
        };

        let (shape, sharding) = divided(&|len| len.min((count + 1) * block + 1));
        let candidates = self.build((x.dtype, &shape), sharding, |b, place, region| {
            let (own, samples) = (&sorted.parts[place], &samples.parts[place]);
            let order = Node::routine(op, Routine::Argsort, smallvec![samples.clone()])?.remove(0);
            let own_blocks = blocks.region(&samples.shape, place)[1].clone();
            let [_, skipped] = rank_and_skipped(b, place)?;
            let is_skipped =
                b.binary(Binary::Lt, &Node::iota(op, order.shape[1], None)?, &skipped)?;
            let is_own = b.binary(
                Binary::And,
                &b.binary(Binary::Le, &integer(own_blocks.start), &order)?,
                &b.binary(Binary::Lt, &order, &integer(own_blocks.end))?,
            )?;
            let steps = b.binary(Binary::And, &is_skipped, &is_own)?;
            let steps = Node::select(op, steps, integer(block), integer(0))?;
            b.run_of(own, Node::reduce(Fold::Sum, steps, &[1]), region[1].len(), skips_nan)
        })?;
        let candidates = self.copied_everywhere(&candidates);

        self.build((node.dtype, &node.shape), Sharding::Replicated, |b, place, _| {
            let [rank, skipped] = rank_and_skipped(b, place)?;
            let left =
                b.binary(Binary::Sub, &rank, &b.binary(Binary::Mul, &skipped, &integer(block))?)?;
            let (routine, all) = (Routine::Select { axes: 1, skips_nan }, &candidates.parts[place]);
            let pair = Node::routine(op, routine, smallvec![all.clone(), left])?.remove(0);
            // The last element is its own successor, and not the padding that follows it.
            let is_last = b.binary(Binary::Eq, &rank, &integer(len - 1))?;
            b.reshape(&Node::select(op, is_last, b.narrow(&pair, 1, 0..1)?, pair)?, &node.shape)
        })
    }

    /// `len` elements of each sorted row, from that row's `start` on. Past the end of a row comes a
    /// value that no element exceeds. Unless NaN is skipped, a row that has one gives only NaN.
    fn run_of(
        &self,
        sorted: &NodeRef,
        start: NodeRef,
        len: usize,
        skips_nan: bool,
    ) -> Result<NodeRef> {
        let (op, rows, last) = (self.op, sorted.shape[0], sorted.shape[1] - 1);
        let at = self.binary(Binary::Add, &start, &Node::iota(op, len, None)?)?;
        let clamped = self.binary(Binary::Max, &at, &integer(0))?;
        let clamped = self.binary(Binary::Min, &clamped, &integer(last))?;
        let row = self.reshape(&Node::iota(op, rows, None)?, &[rows, 1])?;
        let found = Node::gather(op, sorted.clone(), smallvec![row, clamped.clone()])?;
        // A cast to an integer type saturates.
        let is_float = sorted.dtype.is_float();
        let top =
            Node::scalar(Scalar::new(if is_float && skips_nan { f64::NAN } else { f64::INFINITY }));
        let is_inside = self.binary(Binary::Eq, &at, &clamped)?;
        let run = Node::select(op, is_inside, found, Node::cast(op, top, sorted.dtype)?)?;
        if skips_nan || !is_float {
            return Ok(run);
        }
        let greatest = self.narrow(sorted, 1, last..last + 1)?;
        Node::select(op, Node::unary(Unary::IsNan, greatest.clone()), greatest, run)
    }
}
