//! The plans that have been made, by their graphs.
//!
//! All threads and devices share one cache. A thread also keeps the plans that it has bound to
//! devices lately, so that a loop takes no lock and schedules no kernel again.

use std::hash::BuildHasher;
use std::sync::Arc;

use once_cell::sync::Lazy;
use quick_cache::Weighter;
use quick_cache::sync::{Cache, DefaultLifecycle};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::TooManyOperands;
use crate::graph::Graph;
use crate::ir::Plan;
use crate::runtime::{Device, Executable};

/// About the most memory that the shared plans take, with their graphs.
pub(super) const SHARED_BYTES: usize = 64 << 20;
/// The same for one thread's bound plans. Past it they are all bound afresh.
pub(super) const BOUND_BYTES: usize = 8 << 20;

/// A plan with the graph that it was made from.
pub(super) type Keyed = (Arc<Graph>, Arc<Plan>);

#[derive(Clone)]
pub(super) struct Footprint;

impl Weighter<Arc<Graph>, Keyed> for Footprint {
    fn weight(&self, _: &Arc<Graph>, keyed: &Keyed) -> u64 {
        footprint(keyed) as u64
    }
}

fn footprint((graph, plan): &Keyed) -> usize {
    graph.footprint() + plan.footprint()
}

pub(super) static SHARED: Lazy<Cache<Arc<Graph>, Keyed, Footprint, FxBuildHasher>> =
    Lazy::new(|| {
        // So few entries are expected that the cache has one shard, and a large plan fits in it.
        Cache::with(32, SHARED_BYTES as u64, Footprint, FxBuildHasher, DefaultLifecycle::default())
    });

/// Threads that miss at the same time each make the plan, and none waits for another.
pub(super) fn shared(graph: &Graph) -> Result<Keyed, TooManyOperands> {
    if let Some(keyed) = SHARED.get(graph) {
        return Ok(keyed);
    }
    let plan =
        tracing::debug_span!("plan", nodes = graph.nodes.len()).in_scope(|| super::plan(graph))?;
    let keyed = (Arc::new(graph.clone()), Arc::new(plan));
    SHARED.insert(keyed.0.clone(), keyed.clone());
    Ok(keyed)
}

/// One thread's executables.
#[derive(Default)]
pub(super) struct Bound {
    pub known: Vec<BoundPlan>,
    /// Positions in `known`, by the hash of the graph and by device. A collision hides the older.
    positions: FxHashMap<(u64, u64), usize>,
    /// The position of the one that ran last.
    last: usize,
    pub bytes: usize,
}

pub(super) struct BoundPlan {
    pub graph: Arc<Graph>,
    device: u64,
    executable: Executable,
    /// The position of the one that ran after it last time. A loop finds its plans by this, unhashed.
    next: usize,
}

impl Bound {
    /// Calls `run` with the executable for a graph on a device.
    #[inline]
    pub fn with<R>(
        &mut self,
        graph: &Graph,
        device: &Device,
        run: impl FnOnce(&mut Executable) -> R,
    ) -> Result<R, TooManyOperands> {
        let expected = self.known.get(self.last).map(|last| last.next);
        self.last = match expected.filter(|&at| self.known[at].is_for(graph, device)) {
            Some(at) => at,
            None => self.look_up(graph, device)?,
        };
        let result = run(&mut self.known[self.last].executable);
        if self.bytes > BOUND_BYTES {
            *self = Self::default();
        }
        Ok(result)
    }

    fn look_up(&mut self, graph: &Graph, device: &Device) -> Result<usize, TooManyOperands> {
        let key = (FxBuildHasher.hash_one(graph), device.serial());
        let at = match self.positions.get(&key) {
            Some(&at) if self.known[at].is_for(graph, device) => at,
            _ => {
                let (keyed, next) = (shared(graph)?, self.known.len());
                self.bytes += footprint(&keyed) + keyed.1.footprint();
                let executable = Executable::new(keyed.1, device);
                self.known.push(BoundPlan { graph: keyed.0, device: key.1, executable, next });
                self.positions.insert(key, next);
                next
            }
        };
        self.known[self.last].next = at;
        Ok(at)
    }
}

impl BoundPlan {
    #[inline]
    fn is_for(&self, graph: &Graph, device: &Device) -> bool {
        self.device == device.serial() && *self.graph == *graph
    }
}
