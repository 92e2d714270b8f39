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
    /// By the hash of the graph, and by device. A collision replaces the older one.
    pub known: FxHashMap<(u64, u64), (Arc<Graph>, Executable)>,
    pub bytes: usize,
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
        let key = (FxBuildHasher.hash_one(graph), device.serial());
        if let Some((known, executable)) = self.known.get_mut(&key)
            && **known == *graph
        {
            return Ok(run(executable));
        }
        let keyed = shared(graph)?;
        let bytes = footprint(&keyed) + keyed.1.footprint();
        let mut executable = Executable::new(keyed.1, device);
        let result = run(&mut executable);
        if bytes <= BOUND_BYTES {
            if self.bytes + bytes > BOUND_BYTES {
                *self = Self::default();
            }
            self.bytes += bytes;
            self.known.insert(key, (keyed.0, executable));
        }
        Ok(result)
    }
}
