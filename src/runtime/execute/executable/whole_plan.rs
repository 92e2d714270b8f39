//! Launching all of a small plan as one graph: on several devices, or for several turns of a loop.
//!
//! The plan's first device is the *leader*, whose stream gets the graph. Each kernel still runs on its
//! own device, and the plan's signals and waits become edges. Around the launch the other devices go
//! through the three steps that order [stores into peers](crate::runtime::execute::peer_stores).
//!
//! A graph for a loop has an even number of turns. In every other turn each array that the plan
//! [swaps](Plan::swaps) changes places with its second block, so the last turn ends in the first block.

use std::iter;
use std::sync::Arc;

use crate::error::Result;
use crate::id::Backend;
use crate::ir::{Holder, Plan, Task};
use crate::runtime::device::Device;
use crate::runtime::execute::launch_graphs::BoundBatch;
use crate::runtime::execute::memory_map::MemoryMap;
use crate::runtime::execute::run_memory::RunMemory;
use crate::runtime::execute::steps::BoundStep;

/// About how many kernels a loop's graph has for each device. A launch then costs little beside them,
/// and the graph is still quick to build.
const LOOP_KERNELS: usize = 64;
/// Each shorter graph has about this many times fewer turns than the one before it.
const SHORTER: usize = 4;
/// The most kernels in one turn. Finding the edges compares each kernel with every other.
const MOST_KERNELS: usize = 2048;

/// One thread's graphs of a whole plan. Each is bound when it is first wanted.
pub(super) struct WholePlan {
    /// How many turns a loop's longest graph has.
    pub turns: usize,
    /// Whether devices wait for each other. If none does, each one's own batch serves a single turn.
    has_signals: bool,
    once: Option<BoundBatch>,
    /// The graphs of loops: the longest, and shorter ones for the turns that it leaves over.
    repeated: Vec<BoundBatch>,
}

impl WholePlan {
    /// `None` unless the plan is packed, and has only batches and the signals and waits between them.
    pub fn new(plan: &Plan, map: &MemoryMap, devices: &[Device]) -> Option<Self> {
        let orders = |task: &Task| matches!(task, Task::Signal | Task::Wait { .. });
        let ordering = plan.steps.iter().filter(|step| orders(&step.task)).count();
        let kernels: usize = map.batches.ranges.iter().map(|batch| batch.len()).sum();
        // The leader keeps the graph, which must not outlive the context of any of its kernels.
        let lasts = |device: &Device| device.backend() == Backend::Host || device.id().context == 0;
        let joins = |device: &Device| lasts(device) && devices[0].is_known_to_store_with(device);
        let suits = map.is_packed
            && (1..=MOST_KERNELS).contains(&kernels)
            && kernels + ordering == plan.steps.len()
            && devices[1..].iter().all(joins);
        suits.then(|| Self {
            turns: (LOOP_KERNELS * devices.len())
                .div_ceil(kernels)
                .min(LOOP_KERNELS)
                .next_multiple_of(2),
            has_signals: ordering > 0,
            once: None,
            repeated: Vec::new(),
        })
    }

    /// Queues up to `most` turns as graphs, and gives their number, which is 1 or even. With 0 nothing is
    /// queued, and the caller takes the steps one by one.
    ///
    /// # Safety
    ///
    /// That of [`Executable::start`](super::Executable::start), and `memory` follows the map that this
    /// was made for.
    #[inline]
    pub unsafe fn queue(
        &mut self,
        most: usize,
        plan: &Arc<Plan>,
        steps: &mut [BoundStep],
        memory: &mut RunMemory,
    ) -> Result<usize> {
        let RunMemory { devices, map, inputs, .. } = *memory;
        let new = |turns: usize| BoundBatch::whole(turns, plan, steps, map);
        let shorter =
            |&turns: &usize| (turns > 2).then(|| turns.div_ceil(SHORTER).next_multiple_of(2));
        let batch = match iter::successors(Some(self.turns), shorter).find(|&turns| turns <= most) {
            Some(turns) => {
                let known = self.repeated.iter().position(|batch| batch.turns == turns);
                let at = known.unwrap_or(self.repeated.len());
                self.repeated.extend(known.is_none().then(|| new(turns)));
                &mut self.repeated[at]
            }
            None if self.has_signals => self.once.get_or_insert_with(|| new(1)),
            None => return Ok(0),
        };
        let turns = batch.turns;
        let Some(graph) = batch.graph(plan, steps, map, devices, inputs.site.op) else {
            return Ok(0);
        };
        if !memory.allocate_before(usize::MAX)? {
            return Ok(0);
        }
        let (leader, site) = (&devices[0], inputs.site);
        let mut stored_into = steps.iter().flat_map(|step| &step.uses).filter(|used| used.is_peers);
        if !stored_into.all(|used| memory.holder(used.holder).0.takes_stores()) {
            return Ok(0);
        }
        let mut claims = Vec::new();
        for (number, peer) in devices.iter().enumerate().skip(1) {
            batch.claim(number, memory)?;
            claims.push(peer.queued_work(site)?);
        }
        if !claims.is_empty() {
            leader.follow_work(claims.iter(), site)?;
            // If the run fails from here on, it waits for the graph before it releases any memory.
            let arrays = (0..plan.arrays.len()).map(Holder::Array);
            let all = arrays.chain((0..plan.temporaries.len()).map(Holder::Temporary));
            memory.peer_stores.get_mut().open.extend(all);
        }
        // All the launches have the same memory, so only the first patches the graph.
        let (mut done, most) = (0, if turns > 1 { most } else { 1 });
        // SAFETY: the caller's promise, and the claims order the graph's use of the peers' memory.
        while most - done >= turns && unsafe { batch.launch(&graph, steps, memory)? } {
            done += turns;
        }
        if !claims.is_empty() {
            let end = leader.queued_work(site)?;
            for (number, peer) in devices.iter().enumerate().skip(1) {
                peer.follow_work([&end].into_iter(), site)?;
                batch.claim(number, memory)?;
            }
            memory.peer_stores.get_mut().open.clear();
        }
        for step in &plan.steps {
            if let Task::Wait { received, .. } = step.task {
                devices[step.device].count_received(received * done);
            }
        }
        Ok(done)
    }
}
