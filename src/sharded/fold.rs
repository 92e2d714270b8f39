//! Reductions and running sums over the split axis.

use smallvec::smallvec;

use super::value::Value;
use super::{Team, local};
use crate::array::{DeviceArray, Spread};
use crate::element::{DType, Number};
use crate::error::{Error, Result};
use crate::graph::{Args, Node, NodeRef};
use crate::id::Site;
use crate::ir::{Binary, Extreme, Fold};
use crate::layout;
use crate::plan;
use crate::runtime::Devices;

impl Team<'_> {
    /// The devices' partial results, of one shape, as the rows of a matrix. `held` says which
    /// devices have one.
    pub(super) fn partials(
        &self,
        dtype: DType,
        shape: &[usize],
        held: &Spread,
        mut partial: impl FnMut(usize) -> Result<NodeRef>,
    ) -> Result<Value> {
        let has = |place: usize| held.along().is_none_or(|(_, ranges)| !ranges[place].is_empty());
        let rows = || (0..self.count()).map(|place| usize::from(has(place)));
        let shape = [rows().sum(), layout::count(shape)];
        self.build(dtype, &shape, Spread::from_lengths(0, rows()), |slot, row| {
            self.reshape(&partial(slot)?, &row)
        })
    }

    /// Folds the rows of `partials`, and gives every device the result.
    ///
    /// Each device folds a share of the columns and sends that to the others. So none holds more
    /// than the result, and all get the same bits.
    pub(super) fn all_reduce(&self, fold: Fold, partials: Value, to: &Node) -> Result<Value> {
        self.fold_rows(&[partials], to, |mut rows| Node::reduce(fold, rows.remove(0), &[0]))
    }

    /// The same for several matrices, of whose columns `fold` makes one row.
    fn fold_rows(
        &self,
        partials: &[Value],
        to: &Node,
        fold: impl Fn(Args) -> NodeRef,
    ) -> Result<Value> {
        let shares = Spread::even(&partials[0].shape, 1, self.count());
        let columns = partials.iter().map(|partial| self.respread(partial, &shares));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let share =
            |slot: usize, _| Ok(fold(columns.iter().map(|x| x.parts[slot].clone()).collect()));
        let folded = self.settle(self.build(to.dtype, &[1, to.len()], shares, share)?)?;
        drop(columns);
        let all = self.respread(&folded, &Spread::Copies)?;
        self.build(to.dtype, &to.shape, Spread::Copies, |slot, shape| {
            self.reshape(&all.parts[slot], &shape)
        })
    }

    pub(super) fn reduce(&self, node: &Node, fold: Fold, x: Value) -> Result<Value> {
        if x.spread.axis().is_none_or(|axis| node.shape[axis] != 1) {
            return self.each(node, std::slice::from_ref(&x), x.spread.clone());
        }
        let partials = self.partials(node.dtype, &node.shape, &x.spread, |slot| {
            self.rebuild(node, node.shape.clone(), smallvec![x.parts[slot].clone()])
        })?;
        self.all_reduce(fold, partials, node)
    }

    pub(super) fn arg_reduce(
        &self,
        node: &Node,
        extreme: Extreme,
        args: &[Value],
    ) -> Result<Value> {
        let spread = super::rule::first_split(args);
        let args = [self.respread(&args[0], &spread)?, self.respread(&args[1], &spread)?];
        if spread.axis().is_none_or(|axis| node.shape[axis] != 1) {
            return self.each(node, &args, spread);
        }
        let mut found = Vec::new();
        for (slot, place) in self.places().enumerate() {
            let [x, index] = args.each_ref().map(|arg| arg.parts[slot].clone());
            found.push(match x.len() {
                0 => Vec::new(),
                _ => {
                    let at = self.rebuild(node, node.shape.clone(), smallvec![x, index])?;
                    self.compute(place, &[Node::later_result(at.clone(), 1), at])?
                }
            });
        }
        let partials = |which: usize| {
            let partial = |slot: usize| Ok(Node::array(found[slot][which].clone()));
            self.partials(args[which].dtype, &node.shape, &spread, partial)
        };
        let search = |rows: Args| Node::arg_reduce(extreme, rows[0].clone(), rows[1].clone(), &[0]);
        self.fold_rows(&[partials(0)?, partials(1)?], node, search)
    }

    /// Each device adds to its own running sums the totals of those that come before it.
    pub(super) fn cumsum(&self, node: &Node, x: Value, axis: usize) -> Result<Value> {
        let own = self.each(node, std::slice::from_ref(&x), x.spread.clone())?;
        let Some((_, ranges)) = x.spread.along().filter(|&(split, _)| split == axis) else {
            return Ok(own);
        };
        let own = self.settle(own)?;
        let filled = || ranges.iter().filter(|range| !range.is_empty());
        let turns = ranges.iter().map(|range| {
            let before = filled().filter(|other| other.start < range.start).count();
            before..before + usize::from(!range.is_empty())
        });
        let turns = Spread::Along { axis, ranges: turns.collect() };
        let mut shape = node.shape.clone();
        shape[axis] = filled().count();
        let totals = self.build(node.dtype, &shape, turns.clone(), |slot, _| {
            let len = own.parts[slot].shape[axis];
            self.narrow(&own.parts[slot], axis, len - 1..len)
        })?;
        let earlier = self.fetch(&totals, |place| {
            let mut region = turns.region(&shape, place);
            region[axis] = 0..if local::is_empty(&region) { 0 } else { region[axis].start };
            region
        })?;
        self.build(node.dtype, &node.shape, own.spread.clone(), |slot, _| {
            let (sums, earlier) = (&own.parts[slot], earlier[slot].clone());
            if earlier.len() == 0 {
                return Ok(sums.clone());
            }
            // Added one by one, these give just the last sum of the shard before, so the sums do not
            // step back where shards meet.
            let mut totals =
                (0..earlier.shape[axis]).map(|at| self.narrow(&earlier, axis, at..at + 1));
            let first = totals.next().expect("there is an earlier shard")?;
            let before =
                totals.try_fold(first, |sum, total| self.binary(Binary::Add, &sum, &total?))?;
            self.binary(Binary::Add, &before, sums)
        })
    }
}

impl Devices {
    /// Replaces each array with the sum of them all, for loops that keep a buffer on each device.
    ///
    /// There is one array for each device, in order, and all have one shape. Every device gets the
    /// same bits, and the same on every run. Under MPI it is collective, and sums over all ranks.
    ///
    /// ```
    /// use ndcuda::prelude::*;
    ///
    /// let devices = Devices::open("host:3")?;
    /// let mut sums = devices.par_map(|device| DeviceArray::from_slice(device, [2], &[1, 5]))?;
    /// devices.all_reduce_sum(&mut sums)?;
    /// assert_eq!(sums[2].to_vec()?, [3, 15]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn all_reduce_sum<T: Number>(&self, arrays: &mut [DeviceArray<T>]) -> Result<()> {
        let arrays: Vec<_> = arrays.iter().map(|array| array.data.clone()).collect();
        self.sum_in_place(&arrays, Site::here("all_reduce_sum"))
    }

    fn sum_in_place(&self, arrays: &[crate::array::View], site: Site) -> Result<()> {
        let request = arrays.first().map(|first| (first.dtype, first.shape()));
        Team::run(self, site, &request, |team| {
            team.check_owners(arrays)?;
            if let Some(other) = arrays.iter().find(|other| other.shape() != arrays[0].shape()) {
                return Err(Error::shapes(site.op, arrays[0].shape(), other.shape()));
            }
            let nodes: Vec<_> = arrays.iter().cloned().map(Node::array).collect();
            let first = &nodes[0];
            if team.count() == 1 || first.len() == 0 {
                return Ok(());
            }
            let partial = |slot: usize| Ok(nodes[slot].clone());
            let partials = team.partials(first.dtype, &first.shape, &Spread::Copies, partial)?;
            let sums = team.all_reduce(Fold::Sum, partials, first)?;
            let mut pairs = nodes.iter().zip(sums.parts);
            pairs.try_for_each(|(node, sum)| plan::assign(std::slice::from_ref(node), &[sum], site))
        })
    }
}
