//! Runs the plan of a sharded call.

use std::cell::RefCell;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Team;
use super::flatten::Flat;
use crate::array::{Shards, View, transfer};
use crate::error::Result;
use crate::expr::Evaluated;
use crate::ir::{ALIGNMENT, Address};
use crate::plan::shard::{Aim, ShardedProgram};
use crate::runtime::{Executable, RunInputs};

/// About the most memory of the plans that one thread keeps bound. Past it they all go.
const BOUND_BYTES: usize = 16 << 20;

pub(super) enum Outcome {
    Arrays(Evaluated<Arc<Shards>>),
    /// One for each of the program's probes: the largest on any device.
    Reaches(Vec<u64>),
}

thread_local! {
    /// By the plan's address, with the sum of their sizes. One that is running is taken out.
    static BOUND: RefCell<(FxHashMap<usize, Executable>, usize)> = RefCell::default();
}

pub(super) fn run(team: &Team, program: &ShardedProgram, flat: &Flat) -> Result<Outcome> {
    let ((plan, outputs), site) = (program, team.site);
    let address = Arc::as_ptr(plan).addr();
    // Both accesses fail only while the thread is ending.
    let known = BOUND.try_with(|bound| bound.borrow_mut().0.remove(&address)).ok().flatten();
    let is_new = known.is_none();
    let mut executable = known.unwrap_or_else(|| Executable::new(plan.clone(), team.devices));
    let slots = 0..team.devices.len();
    let parts = (0..flat.arrays.len()).flat_map(|at| slots.clone().map(move |x| flat.part(at, x)));
    let arrays: SmallVec<[_; 32]> =
        parts.map(|(part, start)| (&part.memory, start - start % ALIGNMENT as Address)).collect();
    let for_download = !outputs.probes.is_empty()
        || (flat.graph.aim == Aim::Read && team.devices.ranks().is_none());
    let parameters = &flat.parameters;
    let inputs = RunInputs { arrays: &arrays, parameters, for_download, team: Some(team), site };
    let mut results = Vec::new();
    // SAFETY: the plan is that of this call's key, which has the devices, the shards' shapes and
    // their alignment. Each shard is its device's own, and the plan stores only into linked peers.
    let started = unsafe {
        executable.start(team.devices, inputs, |memory, elements| {
            results.push(View::of(memory, elements))
        })
    };
    let _ = BOUND.try_with(|all| {
        let (known, bytes) = &mut *all.borrow_mut();
        if is_new && *bytes + executable.footprint() > BOUND_BYTES {
            (*known, *bytes) = Default::default();
        }
        *bytes += if is_new { executable.footprint() } else { 0 };
        known.insert(address, executable);
    });
    started?;
    if outputs.probes.is_empty() {
        let mut results = results.into_iter();
        let arrays = outputs.arrays.iter().map(|(array, count)| {
            team.array(&array.shape, &array.spread, results.by_ref().take(*count).collect())
        });
        return Ok(Outcome::Arrays(arrays.collect()));
    }
    let mut reaches = vec![0; outputs.probes.len()];
    for (result, probes) in results.iter().zip(&outputs.readings) {
        for (reach, &probe) in transfer::download_vec::<i64>(result, site)?.into_iter().zip(probes)
        {
            reaches[probe] = reaches[probe].max(reach.max(0) as u64);
        }
    }
    if let Some(ranks) = team.devices.ranks() {
        team.agree("reaches", 0)?;
        ranks.maximum(&mut reaches);
    }
    Ok(Outcome::Reaches(reaches))
}
