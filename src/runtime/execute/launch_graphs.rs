//! Launching a [batch](super::batches) as one graph.
//!
//! 1. A batch's first run is launched step by step. The next builds a graph, in the device's cache.
//! 2. A graph holds its kernels' modules, but no memory. It remembers the addresses and constants
//!    of its last launch, and each launch first patches the nodes for which any differ.
//! 3. It is submitted like one kernel that uses the memory of all its steps.
//! 4. The cache alone decides how long it lives. Once evicted it goes to the reclaimer.
//!
//! If the backend refuses to build, patch or launch it, the steps are launched one by one.

use std::ops::Range;
use std::sync::Arc;

use once_cell::sync::OnceCell;
use smallvec::SmallVec;

use super::memory_map::MemoryMap;
use super::run_memory::{HolderUse, RunMemory};
use super::steps::{BoundStep, FILLED, Tool};
use super::{Access, Work};
use crate::backend::{Context, Failure, LaunchNode, Outcome, RawStream};
use crate::element::{DType, Scalar};
use crate::error::Result;
use crate::ir::{Holder, Plan, Task};
use crate::runtime::caches::{CachedGraph, GraphState, Shortcut};
use crate::runtime::device::Device;
use crate::runtime::memory::OwnedHandle;
use crate::runtime::process::lane;
use crate::runtime::sync::Mutex;
use crate::runtime::sync::atomic::Ordering::Relaxed;

/// The most runs that go by before another try for a graph.
const LONGEST_PAUSE: u32 = 1024;
/// A graph that was launched this often has paid for its building.
const WORTHWHILE_LAUNCHES: u32 = 64;

/// A place in the cache that has been filled.
pub(super) type GraphCell = Arc<OnceCell<CachedGraph>>;

/// One thread's way to the graph of a batch.
pub(super) struct BoundBatch {
    pub steps: Range<usize>,
    /// All that its steps use. Here a temporary's number is that of its block.
    uses: Vec<HolderUse>,
    /// The numbers of the constants that its steps use.
    parameters: Vec<usize>,
    /// For each step, its positions in those two lists.
    needs: Vec<(Vec<usize>, Vec<usize>)>,
    /// How many of its steps count as kernels.
    kernels: u64,
    long: bool,
    graph: Shortcut<CachedGraph>,
    /// How many more runs are launched step by step.
    pause: u32,
    /// The last pause. Each graph that is refused, or lost before it has paid, doubles it.
    last_pause: u32,
    /// How often the graph has been handed out, or 0 if there is none.
    launches: u32,
}

impl BoundBatch {
    pub fn new(range: Range<usize>, plan: &Plan, steps: &[BoundStep], map: &MemoryMap) -> Self {
        let (mut uses, mut parameters, mut needs) = (Vec::new(), Vec::new(), Vec::new());
        let mut kernels = 0;
        for at in range.clone() {
            let in_blocks = steps[at].uses.iter().map(|&used| match used.holder {
                Holder::Array(_) => used,
                Holder::Temporary(number) => {
                    HolderUse { holder: Holder::Temporary(map.temporaries[number].block), ..used }
                }
            });
            let scratch = map.scratch(at).map(|place| HolderUse {
                holder: Holder::Temporary(place.block),
                writes: true,
                overwrites: false,
                region: None,
                bytes: 0,
                is_peers: false,
            });
            let own_uses = in_blocks.chain(scratch).filter_map(|used| {
                used.join(&mut uses);
                uses.iter().position(|known| known.holder == used.holder)
            });
            let (own_uses, first) = (own_uses.collect(), parameters.len());
            kernels += u64::from(!matches!(plan.steps[at].task, Task::Zero));
            if let Task::Kernel(call) = &plan.steps[at].task {
                parameters.extend(call.parameters.iter().map(|parameter| parameter.1));
            }
            needs.push((own_uses, (first..parameters.len()).collect()));
        }
        // Several kernels are not over in microseconds.
        let long =
            range.len() > 1 || steps[range.start].kernel.as_ref().is_some_and(|only| only.long);
        let graph = Shortcut::default();
        Self {
            steps: range,
            uses,
            parameters,
            needs,
            kernels,
            long,
            graph,
            pause: 1,
            last_pause: 1,
            launches: 0,
        }
    }

    /// The graph for this run, which is built if that is due. `None` means plain launches.
    #[inline]
    pub fn graph(
        &mut self,
        plan: &Arc<Plan>,
        steps: &mut [BoundStep],
        map: &MemoryMap,
        device: &Device,
        op: &'static str,
    ) -> Option<GraphCell> {
        if self.pause > 0 {
            self.pause -= 1;
            return None;
        }
        let cell = self.graph.or(|| {
            let (first, lane) = (self.steps.start, lane::current());
            device.state().caches.graphs.cell(
                (Arc::as_ptr(plan), first, lane),
                |key| key.0.as_ptr() == Arc::as_ptr(plan) && (key.1, key.2) == (first, lane),
                || (Arc::downgrade(plan), first, lane),
            )
        });
        if cell.get().is_none() {
            if self.launches > 0 {
                self.back_off();
                return None;
            }
            match self.build(steps, map, device, op) {
                // If another thread of the lane was quicker, its graph serves.
                Ok(graph) => drop(cell.set(graph)),
                Err(error) => {
                    tracing::debug!(%error, "a launch graph could not be built");
                    self.back_off();
                    return None;
                }
            }
        }
        self.launches = self.launches.saturating_add(1);
        Some(cell)
    }

    #[cold]
    fn back_off(&mut self) {
        let paid = std::mem::take(&mut self.launches) >= WORTHWHILE_LAUNCHES;
        self.last_pause = if paid { 1 } else { LONGEST_PAUSE.min(2 * self.last_pause) };
        self.pause = self.last_pause - 1;
    }

    /// A graph whose nodes all have yet to be patched.
    #[cold]
    fn build(
        &self,
        steps: &mut [BoundStep],
        map: &MemoryMap,
        device: &Device,
        op: &'static str,
    ) -> Result<CachedGraph> {
        let (state, steps) = (device.state(), &mut steps[self.steps.clone()]);
        let _span = tracing::debug_span!("build_graph", device = %device.id(), steps = steps.len())
            .entered();
        let modules: Vec<_> =
            steps.iter_mut().map(|step| device.module_cell(step.scheduled())).collect();
        let kernels: Vec<_> =
            steps.iter().filter_map(|step| step.kernel.as_deref()).zip(&modules).collect();
        device.load_modules(&kernels, op)?;
        let after: Vec<_> = self.steps.clone().map(|at| map.batches.after(at)).collect();
        let nodes = kernels.iter().zip(&after).map(|(&(scheduled, module), after)| LaunchNode {
            run: scheduled.run(module.get().expect(FILLED), 0),
            after,
        });
        let nodes: Vec<_> = nodes.collect();
        let handle = state.context.call(op, |context| context.build_graph(&nodes))?;
        let state = GraphState {
            handle: OwnedHandle::new(handle, &state.memory.mailbox),
            patched: false,
            addresses: vec![0; self.uses.len()],
            parameters: vec![Scalar::zero(DType::Bool); self.parameters.len()],
        };
        Ok(CachedGraph { state: Mutex::new(state), modules })
    }

    /// Queues the batch.
    ///
    /// # Safety
    ///
    /// That of [`BoundStep::queue`] for each step. The graph is this batch's, and `memory` follows
    /// the memory map that the batch was made for.
    #[inline]
    pub unsafe fn queue(
        &mut self,
        graph: &CachedGraph,
        steps: &mut [BoundStep],
        memory: &RunMemory,
    ) -> Result<()> {
        let mut accesses = SmallVec::<[Access; 8]>::new();
        for used in &self.uses {
            accesses.push(used.access(memory.whole(used.holder)));
        }
        let work = Work::new(memory.inputs.site, &accesses).long(self.long);
        let device = &memory.devices[memory.plan.steps[self.steps.start].device];
        let launched = device.submit(work, |context, stream| {
            // SAFETY: the caller's promise, and all that the steps use is declared.
            match unsafe { self.patch_and_launch(graph, steps, memory, context, stream) } {
                Ok(()) => Ok(true),
                Err(failure @ (Failure::Fatal(_) | Failure::Reset)) => Err(failure),
                // A call that fails without breaking the context has queued nothing.
                Err(failure) => {
                    tracing::debug!(?failure, "a launch graph was refused");
                    Ok(false)
                }
            }
        })?;
        if launched {
            device.state().counters.kernels.fetch_add(self.kernels, Relaxed);
            return Ok(());
        }
        self.back_off();
        self.steps.clone().zip(&graph.modules).try_for_each(|(at, module)| {
            // SAFETY: the caller's promise. A step that zeros ignores its tool.
            unsafe { steps[at].queue(at, &Tool::Module(module.clone()), memory) }
        })
    }

    /// # Safety
    ///
    /// That of `queue`, within a submission that declares the batch's uses.
    #[inline]
    unsafe fn patch_and_launch(
        &self,
        graph: &CachedGraph,
        steps: &mut [BoundStep],
        memory: &RunMemory,
        context: &dyn Context,
        stream: RawStream,
    ) -> Outcome<()> {
        let state = &mut *graph.state.lock();
        let address = |at: usize| memory.whole(self.uses[at].holder).1;
        let constant = |at: usize| memory.parameter(self.parameters[at]);
        let GraphState { handle, patched, addresses, parameters } = state;
        let (moved, changed) =
            (|at: usize| addresses[at] != address(at), |at: usize| parameters[at] != *constant(at));
        if !*patched || (0..addresses.len()).any(moved) || (0..parameters.len()).any(changed) {
            // If a patch fails, the next launch patches every node.
            let all = !std::mem::take(patched);
            for (node, (at, (uses, constants))) in self.steps.clone().zip(&self.needs).enumerate() {
                if all || uses.iter().copied().any(moved) || constants.iter().copied().any(changed)
                {
                    let scratch = memory.scratch(at).map_or(0, |scratch| scratch.1);
                    let module = graph.modules[node].get().expect(FILLED);
                    let run = steps[at].bind(&memory.plan.steps[at], memory).run(module, scratch);
                    context.patch_graph(&mut **handle, node, run)?;
                }
            }
            addresses.iter_mut().enumerate().for_each(|(at, known)| *known = address(at));
            parameters.iter_mut().enumerate().for_each(|(at, known)| *known = *constant(at));
            *patched = true;
        }
        // SAFETY: every node has this run's addresses. The graph and its modules are destroyed only
        // after all work queued by the time that their last holder lets go.
        unsafe { context.launch_graph(&mut **handle, stream) }
    }
}
