//! Reductions and running sums over the split axis.

use smallvec::smallvec;

use super::builder::Builder;
use super::fetch::Reader;
use super::rule;
use super::value::Value;
use super::windows::Turns;
use crate::array::Sharding;
use crate::element::DType;
use crate::error::Result;
use crate::graph::ops::Reduce;
use crate::graph::{Args, Node, NodeRef, Operation};
use crate::ir::{Binary, Extreme, Fold};
use crate::layout;

impl Builder<'_> {
    /// The devices' partial results, of one shape, as the rows of a matrix. `held` says which
    /// devices have one.
    pub fn partials(
        &mut self,
        (dtype, shape): (DType, &[usize]),
        held: &Sharding,
        mut partial: impl FnMut(&mut Self, usize) -> Result<NodeRef>,
    ) -> Result<Value> {
        let has = |place: usize| held.along().is_none_or(|(_, ranges)| !ranges[place].is_empty());
        let rows = (0..self.count).map(|place| usize::from(has(place)));
        let shape = [rows.clone().sum(), layout::count(shape)];
        self.build((dtype, &shape), Sharding::from_lengths(0, rows), |b, place, _| {
            let partial = partial(b, place)?;
            b.reshape(&partial, &[1, shape[1]])
        })
    }

    /// Folds the rows of `partials`, and gives every device the result.
    ///
    /// Each column is folded by one device, which sends it to the others. So none holds much more
    /// than the result, and all get the same bits.
    pub fn all_reduce(&mut self, fold: Fold, partials: Value, to: &[usize]) -> Result<Value> {
        self.fold_rows(&[partials], to, |mut rows| Node::reduce(fold, rows.remove(0), &[0]))
    }

    /// An all-reduce of several matrices together, such as values and their indices. From some
    /// columns of each, `fold` makes one row, which has the type of the last matrix.
    fn fold_rows(
        &mut self,
        partials: &[Value],
        to: &[usize],
        fold: impl Fn(Args) -> NodeRef,
    ) -> Result<Value> {
        let last = &partials[partials.len() - 1];
        // If one device folds them all, there are as many messages as devices, and not their
        // square.
        let shares = match self.costs.message(last.bytes()) <= self.costs.all_to_all(last.bytes()) {
            true => Sharding::on_one(&last.shape, 1, self.weights),
            false => Sharding::balanced(&last.shape, 1, self.weights),
        };
        let columns = partials.iter().map(|partial| self.reshard(partial, &shares));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let folded = self.build((last.dtype, &[1, last.shape[1]]), shares, |_, place, _| {
            Ok(fold(columns.iter().map(|x| x.parts[place].clone()).collect()))
        })?;
        let all = self.copied_everywhere(&folded);
        self.reshaped_locally(&all, to, Sharding::Replicated)
    }

    /// A reduction. If it includes the split axis, the devices' results are folded once more.
    pub fn reduce(
        &mut self,
        node: &NodeRef,
        reduce: Reduce,
        turns: Option<Turns>,
    ) -> Result<Value> {
        let (arg, result) = (&node.args[0], (node.dtype, &node.shape[..]));
        let own = match turns {
            Some(turns) => self.reduced_in_turns(arg, reduce, turns)?,
            None => {
                let reduced =
                    |x: &NodeRef| Node::apply(Operation::Reduce(reduce), smallvec![x.clone()]);
                self.value_of(arg)?.parts.iter().map(reduced).collect()
            }
        };
        let sharding = self.sharding_of(arg);
        if sharding.axis().is_none_or(|axis| node.shape[axis] != 1) {
            return self.build(result, sharding, |_, place, _| Ok(own[place].clone()));
        }
        let partials = self.partials(result, &sharding, |_, place| Ok(own[place].clone()))?;
        self.all_reduce(reduce.fold, partials, &node.shape)
    }

    pub fn arg_reduce(&mut self, node: &NodeRef, extreme: Extreme) -> Result<Value> {
        let sharding = rule::first_split(&[0, 1].map(|at| self.sharding_of(&node.args[at])));
        if sharding.axis().is_none_or(|axis| node.shape[axis] != 1) {
            return self.each(node, sharding);
        }
        let x = self.value_as(&node.args[0], &sharding)?;
        let index = self.value_as(&node.args[1], &sharding)?;
        let mut found = vec![None; self.count];
        let indices = self.partials((node.dtype, &node.shape), &sharding, |b, place| {
            let args = smallvec![x.parts[place].clone(), index.parts[place].clone()];
            Ok(found[place].insert(b.rebuild(node, &node.shape, args)?).clone())
        })?;
        let values = self.partials((x.dtype, &node.shape), &sharding, |_, place| {
            Ok(Node::later_result(found[place].take().expect("the same devices have both"), 1))
        })?;
        let search = |rows: Args| Node::arg_reduce(extreme, rows[0].clone(), rows[1].clone(), &[0]);
        self.fold_rows(&[values, indices], &node.shape, search)
    }

    /// Each device adds to its own running sums the totals of those that come before it.
    pub fn cumsum(&mut self, node: &NodeRef, axis: usize) -> Result<Value> {
        let sharding = self.sharding_of(&node.args[0]);
        let own = self.each(node, sharding.clone())?;
        let Some((_, ranges)) = sharding.along().filter(|&(split, _)| split == axis) else {
            return Ok(own);
        };
        let filled = Vec::from_iter(ranges.iter().map(|range| usize::from(!range.is_empty())));
        let (turns, mut shape) = (sharding.resized(&filled), node.shape.clone());
        shape[axis] = filled.iter().sum();
        let totals = self.build((node.dtype, &shape), turns.clone(), |b, place, _| {
            let len = own.parts[place].shape[axis];
            b.narrow(&own.parts[place], axis, len - 1..len)
        })?;
        self.reuse.note_always(&own);
        self.build((node.dtype, &node.shape), sharding.clone(), |b, place, _| {
            let (sums, mut region) = (&own.parts[place], turns.region(&shape, place));
            region[axis] = 0..region[axis].start;
            let earlier = b.fetch(&totals, Reader::at(place), &region)?;
            // The totals are added one by one, which rounds exactly as the last sum of the shard
            // before did. So running sums of positive numbers do not fall where two shards meet.
            let mut totals = region[axis].clone().map(|at| b.narrow(&earlier, axis, at..at + 1));
            let Some(first) = totals.next() else { return Ok(sums.clone()) };
            let before =
                totals.try_fold(first?, |sum, next| b.binary(Binary::Add, &sum, &next?))?;
            b.binary(Binary::Add, &before, sums)
        })
    }
}
