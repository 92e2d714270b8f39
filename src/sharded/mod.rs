//! One array over several devices.
//!
//! A call is flattened to a graph, from which [`crate::plan::shard`] makes one plan for all this
//! process's devices. `call` runs that in step with the other processes.

mod array;
mod call;
mod collect;
mod links;
mod operands;
mod shard;
mod split;
mod weighted;

use std::mem::MaybeUninit;
use std::slice;
use std::sync::Arc;

pub(crate) use call::Call;
pub(crate) use operands::{Operands, facts, for_any_indices, planned_for};
pub use shard::{Shard, ShardMut};
pub use split::Split;

use crate::array::{DeviceArray, Holds, Sharded, Sharding, Shards, View};
use crate::element::{Element, Number};
use crate::error::{Error, Result};
use crate::expr::{Evaluate, Evaluated, Expr, Place, assign_rows, has_rows};
use crate::graph::{Aim, Node, NodeRef};
use crate::id::Site;
use crate::runtime::Devices;
pub(crate) use crate::runtime::Team;
use crate::scope;

impl Place for Sharded {}

impl Holds for Sharded {
    type Data = Arc<Shards>;
    type Leaf = NodeRef;

    fn shape(data: &Self::Data) -> &[usize] {
        &data.shape
    }
}

impl Evaluate for Sharded {
    fn leaf(data: &Arc<Shards>) -> NodeRef {
        Node::sharded(data.clone())
    }

    fn eval(roots: &[NodeRef], site: Site) -> Result<Evaluated<Arc<Shards>>> {
        scope::sharded(&Call::new(roots, site))
    }

    fn assign(destinations: &[NodeRef], values: &[NodeRef], site: Site) -> Result<()> {
        if has_rows(destinations) {
            return assign_rows::<Self>(destinations, values, site);
        }
        if destinations.iter().any(|node| node.first_array().and_then(|x| x.shards()).is_none()) {
            return Err(Error::invalid(site.op, "the destination is not a sharded array"));
        }
        scope::sharded(&Call { destinations, ..Call::new(values, site) }).map(drop)
    }

    fn download(root: &NodeRef, out: &mut [MaybeUninit<u8>], site: Site) -> Result<()> {
        if let Some(array) = root.shards() {
            array.settle(site.op)?;
            let download = |team: &Team| team.download(array, out);
            return Team::run(&array.devices, site, &array.identity(), download);
        }
        let call = Call { aim: Aim::Read, ..Call::new(slice::from_ref(root), site) };
        call.with_team(|team, prepared| team.download(&prepared.run(team)?[0], out))
    }
}

/// A new array with a given split. A `root` that reads no array, only constants and indices, is
/// computed shard by shard where it will lie.
pub(crate) fn eval_split(
    root: &NodeRef,
    devices: &Devices,
    split: Split,
    site: Site,
) -> Result<Arc<Shards>> {
    let (aim, on) = (Aim::EvalAs(split.along()), Some(devices));
    let call = Call { aim, on, ..Call::new(slice::from_ref(root), site) };
    match split.sharding(site.op, &root.shape, &devices.weights()) {
        Ok(_) => Ok(scope::sharded(&call)?.remove(0)),
        // The other processes have to hear of it.
        Err(error) => call.with_team(|_, _| Err(error)),
    }
}

impl<T: Element> Expr<'_, T, Sharded> {
    /// Says what [`eval`](Self::eval) would do, without doing it: each stage, with the bytes that it
    /// moves between devices and the steps of one device. It is meant for people, and its wording
    /// can change.
    ///
    /// Gathers are shown as for indices that can be anywhere. Under MPI it is not collective, and
    /// counts the bytes that this rank sends or receives.
    ///
    /// ```
    /// use ndcuda::prelude::*;
    ///
    /// let x = ShardedArray::<f32>::new(&Devices::open("host:4")?, [512, 256], Split::axis(0))?;
    /// let plan = (x.roll(0, 1) + x.roll(0, -1) - &x * 2.0).explain()?;
    /// assert!(plan.starts_with("2 stages on 4 devices, moving 8.0 KiB between them"));
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn explain(&self) -> Result<String> {
        let site = Site::here("explain");
        Call::new(slice::from_ref(self.root()?), site).explain()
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

    fn sum_in_place(&self, arrays: &[View], site: Site) -> Result<()> {
        arrays.iter().try_for_each(|array| array.settle(true, site.op))?;
        let request = arrays.first().map(|first| (first.dtype, first.shape()));
        Team::run(self, site, &request, |team| {
            team.check_owners(arrays)?;
            let shape = arrays[0].shape();
            if let Some(other) = arrays.iter().find(|other| other.shape() != shape) {
                return Err(Error::shapes(site.op, shape, other.shape()));
            }
            if team.count() == 1 || shape.contains(&0) {
                return Ok(());
            }
            let copies = [Node::sharded(team.array(shape, &Sharding::Replicated, arrays.to_vec()))];
            let call = Call { aim: Aim::SumCopies, ..Call::new(&copies, site) };
            call.prepare(|prepared| prepared.run(team)).map(drop)
        })
    }
}
