//! The arrays of a sharded call, and running a plan on them.

use std::cell::Cell;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use rustc_hash::FxHasher;
use smallvec::{SmallVec, smallvec};

use super::links;
use crate::array::{Shards, View, transfer};
use crate::element::Scalar;
use crate::error::{Error, Result};
use crate::expr::Evaluated;
use crate::graph::{Aim, GlobalArray, Graph, NodeId, PartFacts};
use crate::id::Site;
use crate::ir::{ALIGNMENT, Address, Elements};
use crate::layout::Strides;
use crate::plan::{self, Bound, BoundPlan, Planned, Workspace, shard};
use crate::runtime::{Devices, Request, RunInputs, Team};

/// The arrays of a call, in the order of [`ShardedCall::arrays`](crate::graph::ShardedCall), and its devices.
pub(crate) struct Operands<'a> {
    pub arrays: SmallVec<[&'a Arc<Shards>; 8]>,
    /// For each array, the index that the graph takes for that of its first element. An array past
    /// the end of this list has none.
    pub offsets: Vec<Strides>,
    pub devices: &'a Devices,
}

/// What processes compare and tell each other of a call. It is empty if there is only one.
#[derive(Default)]
pub(crate) struct Summary {
    fingerprint: u64,
    text: String,
}

impl<'a> Operands<'a> {
    /// Every part of every array, with the address that the graph's views of it count from.
    pub fn parts(&self) -> impl Iterator<Item = (&'a View, Address)> + Clone {
        self.arrays.iter().enumerate().flat_map(move |(number, array)| {
            array.parts.iter().map(move |part| {
                let offset = self.offsets.get(number).filter(|_| !part.shape().contains(&0));
                let steps = offset.into_iter().flatten().zip(&part.layout.strides);
                let elements: isize = steps.map(|(index, stride)| index * stride).sum();
                (part, part.address_at(part.layout.offset + elements))
            })
        })
    }

    pub fn facts(&self) -> Vec<PartFacts> {
        let facts = self.parts().map(|(part, address)| PartFacts {
            kind: part.memory.kind(),
            misalignment: (address % ALIGNMENT as Address) as usize,
            takes_stores: part.memory.takes_stores(),
            is_swappable: part.is_swappable(),
        });
        facts.collect()
    }

    pub fn check(&self, site: Site) -> Result<()> {
        let devices = self.devices;
        let Some(other) = self.arrays.iter().find(|x| !x.devices.has_members_of(devices)) else {
            return Ok(());
        };
        let reason = format!(
            "one array is sharded over {devices:?} and another over {:?}; the devices, their \
             order and any MPI ranks must be those of one `Devices`",
            other.devices
        );
        Err(Error::invalid(site.op, reason))
    }

    /// Runs a plan that is known, and gives its new arrays. `last` is as for [`Bound::position`].
    ///
    /// # Safety
    ///
    /// That of [`start`](Self::start).
    pub unsafe fn run_planned(
        &self,
        planned: &Arc<Planned>,
        last: &Cell<usize>,
        parameters: &[&Scalar],
        team: &Team,
    ) -> Result<Evaluated<Arc<Shards>>> {
        plan::with_workspace(|Workspace { bound, .. }| {
            let make = || make(&planned.graph, team.devices, team.site);
            let at = bound.position(planned, last, team.devices, make)?;
            // SAFETY: the caller's promise.
            unsafe { self.start(bound, at, parameters, false, team) }
        })
    }

    /// Runs the bound plan at a position, and gives its new arrays.
    ///
    /// # Safety
    ///
    /// These arrays and constants are those of a call with the plan's graph, and have passed
    /// [`check`](Self::check), so each shard is its device's own.
    pub unsafe fn start(
        &self,
        bound: &mut Bound,
        at: usize,
        parameters: &[&Scalar],
        for_download: bool,
        team: &Team,
    ) -> Result<Evaluated<Arc<Shards>>> {
        let (devices, site) = (team.devices, team.site);
        let make = |graph: &Graph| make(graph, devices, site);
        let anchor = |address: Address| address - address % ALIGNMENT as Address;
        let parts = self.parts().map(|(part, address)| (&part.memory, anchor(address)));
        let arrays: SmallVec<[_; 32]> = parts.collect();
        let inputs =
            RunInputs { arrays: &arrays, parameters, for_download, team: Some(team), site };
        let (mut at, check) = bound.skip_checks(at, devices, &inputs, make)?;
        loop {
            let BoundPlan { planned, executable, .. } = bound.take_turn(at);
            let (measures, mut results) = (!planned.outputs.probes.is_empty(), Vec::new());
            let inputs = RunInputs { for_download: inputs.for_download || measures, ..inputs };
            let result = |memory, elements: &Elements| results.push(View::of(memory, elements));
            // SAFETY: the caller's promise. The graph has the devices, and the shapes and alignment of the
            // shards. The plan stores only into peers that `links` has found to store directly,
            // between signals and waits. One that only measures indices swaps no array.
            unsafe { executable.start(devices, inputs, result)? };
            if measures {
                let graph = with_reaches(&planned.graph, reaches(planned, &results, team)?);
                at = bound.look_up(&graph, devices, || make(&graph))?;
                continue;
            }
            let mut results = results.into_iter();
            let arrays = planned.outputs.arrays.iter().map(|(array, parts)| {
                team.array(&array.shape, &array.sharding, results.by_ref().take(*parts).collect())
            });
            let arrays = arrays.collect();
            check.into_iter().for_each(|check| bound.passed(check));
            return Ok(arrays);
        }
    }

    pub fn summary(&self, graph: &Graph) -> Summary {
        if self.devices.ranks().is_none() {
            return Summary::default();
        }
        let mut state = FxHasher::default();
        graph.hash_for_ranks(&mut state);
        // A call that a pattern has recognised has no list of offsets, and all of them are zero.
        for (array, offsets) in self.offsets.iter().enumerate() {
            if offsets.iter().any(|&offset| offset != 0) {
                (array, offsets).hash(&mut state);
            }
        }
        let shapes = Vec::from_iter(self.arrays.iter().take(4).map(|array| &array.shape));
        let outcome = match graph.sharded.as_ref().map(|call| &call.aim) {
            Some(Aim::EvalAs(split)) => format!(", to be split along {split:?}"),
            _ => String::new(),
        };
        let text = format!("{} steps on arrays of shapes {shapes:?}{outcome}", graph.nodes.len());
        Summary { fingerprint: state.finish(), text }
    }
}

impl Request for Summary {
    fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    fn describe(&self) -> String {
        self.text.clone()
    }
}

/// A call's graph, once it is known how far its indices reach.
pub(super) fn with_reaches(graph: &Graph, reaches: Vec<(NodeId, usize)>) -> Graph {
    let mut graph = graph.clone();
    graph.sharded.as_mut().expect("the call is sharded").reaches = Some(reaches);
    graph
}

/// The plan for a graph on some devices.
pub(crate) fn planned_for(graph: &Graph, devices: &Devices, site: Site) -> Result<Arc<Planned>> {
    plan::shared(graph, || make(graph, devices, site))
}

/// A plan, or if that only measures indices, the one for indices that can be anywhere.
pub(crate) fn for_any_indices(
    planned: &Arc<Planned>,
    devices: &Devices,
    site: Site,
) -> Result<Arc<Planned>> {
    if planned.outputs.probes.is_empty() {
        return Ok(planned.clone());
    }
    planned_for(&with_reaches(&planned.graph, Vec::new()), devices, site)
}

pub(super) fn global(array: &Shards) -> GlobalArray {
    GlobalArray { dtype: array.dtype, shape: array.shape.clone(), sharding: array.sharding.clone() }
}

/// What a graph says of an array that has this offset.
pub(crate) fn facts(array: &Arc<Shards>, offset: &Strides) -> (GlobalArray, Vec<PartFacts>) {
    let (arrays, offsets) = (smallvec![array], vec![offset.clone()]);
    (global(array), Operands { arrays, offsets, devices: &array.devices }.facts())
}

pub(super) fn make(graph: &Graph, devices: &Devices, site: Site) -> Result<Planned> {
    let (links, lasts) = links::find(devices, site)?;
    let planner = |job: &Graph| Ok(plan::planned_for(job, site)?.plan.clone());
    let (plan, outputs) = shard::plan(graph, &links, &planner, site)?;
    Ok(Planned { graph: Arc::new(graph.clone()), plan: Arc::new(plan), outputs, lasts })
}

/// Waits for the results of a plan that only measures indices. It gives the reach of each probe: the
/// largest on any device of any process, rounded up so that indices which drift seldom need a new plan.
fn reaches(planned: &Planned, results: &[View], team: &Team) -> Result<Vec<(NodeId, usize)>> {
    let mut reaches = vec![0; planned.outputs.probes.len()];
    for (result, probes) in results.iter().zip(&planned.outputs.readbacks) {
        let measured = transfer::download_vec::<i64>(result, team.site)?;
        for (reach, &probe) in measured.into_iter().zip(probes) {
            reaches[probe] = reaches[probe].max(reach.max(0) as u64);
        }
    }
    if let Some(ranks) = team.devices.ranks() {
        team.agree("reaches", 0)?;
        ranks.maximum(&mut reaches);
    }
    let rounded = |reach: u64| if reach == 0 { 0 } else { (reach as usize).next_power_of_two() };
    Ok(planned.outputs.probes.iter().copied().zip(reaches.into_iter().map(rounded)).collect())
}
