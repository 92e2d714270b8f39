//! The plans that have been made, by their graphs.
//!
//! All threads and devices share one cache. A thread also keeps the plans that it has bound to
//! devices lately, so that a loop takes no lock, flattens nothing and schedules no kernel again.

use std::hash::BuildHasher;
use std::sync::Arc;

use once_cell::sync::Lazy;
use quick_cache::Weighter;
use quick_cache::sync::{Cache, DefaultLifecycle};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::TooManyOperands;
use crate::graph::{Bindings, Goal, Graph, Pattern};
use crate::ir::Plan;
use crate::runtime::{Device, Executable};

/// About the most memory that the shared plans take, with their graphs.
pub(super) const SHARED_BYTES: usize = 64 << 20;
/// The same for one thread's bound plans. Past it they are all bound afresh.
pub(super) const BOUND_BYTES: usize = 32 << 20;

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
    pub device: u64,
    pub executable: Executable,
    pattern: Option<Pattern>,
    /// How often it has been found by flattening.
    pub flattened: u64,
    /// The positions of the last two that have run after it, the later first. A loop finds its plans
    /// by these, unhashed.
    next: [usize; 2],
}

impl Bound {
    /// The position of a plan that is likely to run next, and whose pattern the goals match. It fills
    /// in the bindings, and leaves them empty if there is no such plan or it is not `wanted`.
    #[inline]
    pub fn recognise<'g>(
        &self,
        goals: impl Iterator<Item = Goal<'g>> + Clone,
        bindings: &mut Bindings<'g>,
        wanted: impl Fn(&BoundPlan, &Bindings<'g>) -> bool,
    ) -> Option<usize> {
        for at in self.known.get(self.last)?.next {
            let plan = &self.known[at];
            if let Some(pattern) = &plan.pattern {
                if pattern.bind(goals.clone(), &plan.graph, bindings) && wanted(plan, bindings) {
                    return Some(at);
                }
                *bindings = Bindings::default();
            }
        }
        None
    }

    /// The position of the plan for a graph on a device. The graph was flattened from the goals.
    pub fn look_up<'g>(
        &mut self,
        goals: impl Iterator<Item = Goal<'g>>,
        graph: &Graph,
        device: &Device,
    ) -> Result<usize, TooManyOperands> {
        let key = (FxBuildHasher.hash_one(graph), device.serial());
        let at = match self.positions.get(&key) {
            Some(&at) if *self.known[at].graph == *graph => at,
            _ => {
                let (keyed, at) = (shared(graph)?, self.known.len());
                self.bytes += footprint(&keyed) + 2 * keyed.1.footprint();
                let (graph, executable) =
                    (keyed.0, Executable::new(keyed.1, std::slice::from_ref(device)));
                let (pattern, flattened, next) = (None, 0, [at; 2]);
                self.known.push(BoundPlan {
                    graph,
                    device: key.1,
                    executable,
                    pattern,
                    flattened,
                    next,
                });
                self.positions.insert(key, at);
                at
            }
        };
        // Other nodes can have the same graph, so the pattern is made anew, but ever more seldom.
        let plan = &mut self.known[at];
        plan.flattened += 1;
        if plan.flattened > 1 && plan.flattened.is_power_of_two() {
            self.bytes -= plan.pattern.as_ref().map_or(0, Pattern::footprint);
            plan.pattern = Pattern::new(goals, graph);
            self.bytes += plan.pattern.as_ref().map_or(0, Pattern::footprint);
        }
        Ok(at)
    }

    /// Calls `run` with the executable at a position. Positions are of no use afterwards.
    #[inline(always)]
    pub fn with<R>(&mut self, at: usize, run: impl FnOnce(&mut Executable) -> R) -> R {
        let next = &mut self.known[self.last].next;
        if next[0] != at {
            *next = [at, next[0]];
        }
        self.last = at;
        let result = run(&mut self.known[at].executable);
        if self.bytes > BOUND_BYTES {
            *self = Self::default();
        }
        result
    }
}
