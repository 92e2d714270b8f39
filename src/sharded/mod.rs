//! One array over several devices.
//!
//! A global graph is rewritten node by node (`walk`) into a [`Value`](value::Value): a spread,
//! which `rule` chooses from shapes alone, and a lazy graph for each of this process's devices.
//! Those graphs go to the one-device planner only where data has to move, and at the end, so work
//! in between stays fused. All that moves goes through [`Team::exchange`].

mod array;
mod collect;
mod exchange;
mod fft;
mod fold;
mod global;
mod index;
mod local;
mod product;
mod routine;
mod rule;
mod shard;
mod split;
mod staged;
mod team;
mod transpose;
mod value;
mod views;
mod walk;
mod write;

use std::mem::MaybeUninit;
use std::sync::Arc;

pub use shard::{Shard, ShardMut};
pub use split::Split;
pub(crate) use team::Team;

use crate::array::{Holds, Sharded, Shards, Spread};
use crate::error::{Error, Result};
use crate::expr::{Evaluate, Evaluated, Place};
use crate::graph::{Args, Kind, Node, NodeRef};
use crate::id::Site;
use crate::plan;
use crate::runtime::Devices;
use global::{GlobalGraph, in_parts};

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
        let roots = in_parts(site.op, roots)?;
        let graph = GlobalGraph::new(&roots);
        Team::run_graph(&graph, None, site, |team| {
            let mut values = team.walk(&graph)?;
            for value in &mut values {
                *value = team.respread(value, &graph.tidied(value, team.count()))?;
            }
            team.arrays(&values)
        })
    }

    fn assign(destinations: &[NodeRef], values: &[NodeRef], site: Site) -> Result<()> {
        // Arrays with one shard need no rewriting, which for small ones takes longer than the work.
        // If an operand turns out to lie elsewhere, the planner refuses before it does anything.
        if destinations
            .iter()
            .all(|node| matches!(node.kind, Kind::Sharded(_)) && node.elements().is_some())
        {
            match plan::assign(destinations, values, site) {
                Err(Error::InvalidArgument { .. } | Error::WrongDevice { .. }) => {}
                outcome => return outcome,
            }
        }
        let values = in_parts(site.op, values)?;
        let graph = GlobalGraph::new(&values).writing(destinations);
        Team::run_graph(&graph, None, site, |team| team.assign(destinations, team.walk(&graph)?))
    }

    fn add_at(destination: &NodeRef, indices: Args, values: NodeRef, site: Site) -> Result<()> {
        let roots: Args = indices.into_iter().chain([values]).collect();
        let roots = in_parts(site.op, &roots)?;
        let graph = GlobalGraph::new(&roots).adding_to(destination);
        Team::run_graph(&graph, None, site, |team| team.add_at(destination, team.walk(&graph)?))
    }

    fn download(root: &NodeRef, out: &mut [MaybeUninit<u8>], site: Site) -> Result<()> {
        let roots = in_parts(site.op, std::slice::from_ref(root))?;
        let graph = GlobalGraph::new(&roots);
        Team::run_graph(&graph, None, site, |team| team.download(&team.walk(&graph)?[0], out))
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
    let roots = in_parts(site.op, std::slice::from_ref(root))?;
    let graph = GlobalGraph::new(&roots).noting(split);
    Team::run_graph(&graph, Some(devices), site, |team| {
        let spread = split.spread(site.op, &root.shape, team.count())?;
        let value = team.walk(&graph)?.remove(0);
        let value = match (&value.spread, &spread) {
            (Spread::Along { axis: from, .. }, Spread::Along { axis: to, .. })
                if from != to && team.count() > 1 && root.len() > 0 =>
            {
                team.transpose(value, None, 1.0, spread, None)?
            }
            _ => team.respread(&value, &spread)?,
        };
        Ok(team.arrays(&[value])?.remove(0))
    })
}
