//! Launching a [batch](super::batches), or some turns of a whole plan, as one graph.
//!
//! 1. A batch's first run is launched step by step. The next builds a graph, in the device's cache.
//! 2. A graph holds its kernels' modules, but no memory. It remembers the addresses and constants
//!    of its last launch, and each launch first patches the nodes for which any differ.
//! 3. It is submitted like one kernel that uses the memory of all its steps.
//! 4. The cache alone decides how long it lives. Once evicted it goes to the reclaimer.
//!
//! If the backend refuses to build, patch or launch it, the steps are launched one by one.

mod edges;

use std::ops::Range;
use std::sync::Arc;

use once_cell::sync::OnceCell;
use smallvec::SmallVec;

use super::memory_map::MemoryMap;
use super::run_memory::{HolderUse, RunMemory};
use super::steps::{BoundStep, FILLED, Tool};
use super::{Access, Work};
use crate::backend::{Context, Failure, LaunchNode, Outcome, RawStream, in_context_of_node};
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
    /// Those of them that are kernels.
    members: Vec<usize>,
    /// For each node of the graph, its position among the members.
    nodes: Vec<usize>,
    /// For each member, its nodes in the even turns and in the odd ones.
    places: Vec<[Vec<usize>; 2]>,
    pub turns: usize,
    /// If it is a whole plan, whose edges the memory map does not have, which steps are [invariant](edges).
    invariant: Option<Vec<bool>>,
    /// The device that launches it.
    device: usize,
    /// All that its steps use, and the device of each. Here a temporary's number is that of its block.
    uses: Vec<HolderUse>,
    owners: Vec<usize>,
    /// The numbers of the constants that its steps use.
    parameters: Vec<usize>,
    /// For each member, its positions in those two lists.
    needs: Vec<(Vec<usize>, Vec<usize>)>,
    /// For each device, how many of its nodes count as kernels.
    kernels: Vec<u64>,
    long: bool,
    graph: Shortcut<CachedGraph>,
    /// How many more runs are launched step by step.
    pause: u32,
    /// The last pause. Each graph that is refused, or lost before it has paid, doubles it.
    last_pause: u32,
    /// How often the graph has been handed out, or 0 if there is none.
    launches: u32,
}

/// For each device, how many of some steps count as its kernels.
fn count_kernels(plan: &Plan, steps: impl Iterator<Item = usize>) -> Vec<u64> {
    let mut counts = Vec::new();
    for step in steps.map(|at| &plan.steps[at]) {
        counts.resize(counts.len().max(step.device + 1), 0);
        counts[step.device] += u64::from(!matches!(step.task, Task::Zero));
    }
    counts
}

impl BoundBatch {
    pub fn new(range: Range<usize>, plan: &Plan, steps: &[BoundStep], map: &MemoryMap) -> Self {
        let (mut uses, mut parameters, mut needs) = (Vec::new(), Vec::new(), Vec::new());
        let members = Vec::from_iter(range.clone().filter(|&at| steps[at].kernel.is_some()));
        for &at in &members {
            let in_blocks = steps[at].uses.iter().map(|&used| match used.holder {
                Holder::Array(_) => used,
                Holder::Temporary(number) => {
                    HolderUse { holder: Holder::Temporary(map.temporaries[number].block), ..used }
                }
            });
            let scratch = map.scratch(at).map(|place| HolderUse::whole_block(place.block));
            let own_uses = in_blocks.chain(scratch).filter_map(|used| {
                used.join(&mut uses);
                uses.iter().position(|known| known.holder == used.holder)
            });
            let (own_uses, first) = (own_uses.collect(), parameters.len());
            if let Task::Kernel(call) = &plan.steps[at].task {
                parameters.extend(call.parameters.iter().map(|parameter| parameter.1));
            }
            needs.push((own_uses, (first..parameters.len()).collect()));
        }
        // Several kernels are not over in microseconds.
        let long =
            range.len() > 1 || steps[range.start].kernel.as_ref().is_some_and(|only| only.long);
        let (graph, nodes) = (Shortcut::default(), Vec::from_iter(0..members.len()));
        Self {
            device: plan.steps[range.start].device,
            steps: range,
            kernels: count_kernels(plan, members.iter().copied()),
            places: (0..members.len()).map(|node| [vec![node], Vec::new()]).collect(),
            members,
            nodes,
            turns: 1,
            invariant: None,
            owners: Vec::new(),
            uses,
            parameters,
            needs,
            long,
            graph,
            pause: 1,
            last_pause: 1,
            launches: 0,
        }
    }

    /// The graph of some turns of a whole plan, which its first device launches.
    pub fn whole(turns: usize, plan: &Plan, steps: &[BoundStep], map: &MemoryMap) -> Self {
        let mut batch = Self::new(0..steps.len(), plan, steps, map);
        // An array that is swapped is the second block of every other turn.
        for &array in plan.swaps.iter().filter(|_| turns > 1) {
            let holder = Holder::Array(array);
            let written = HolderUse { holder, ..HolderUse::whole_block(0) };
            batch
                .uses
                .iter_mut()
                .filter(|used| used.holder == holder)
                .for_each(|used| *used = written);
            batch
                .uses
                .extend(batch.uses.iter().all(|used| used.holder != holder).then_some(written));
        }
        for used in &mut batch.uses {
            let owner = match used.holder {
                Holder::Array(array) => plan.arrays[array],
                Holder::Temporary(block) => map.blocks[block].device,
            };
            used.is_peers = owner != 0;
            batch.owners.push(owner);
        }
        let invariant = if turns > 1 { edges::invariant(plan, steps, map) } else { Vec::new() };
        for turn in 1..turns {
            for (member, _) in batch.members.iter().enumerate().filter(|own| !invariant[*own.1]) {
                batch.places[member][turn % 2].push(batch.nodes.len());
                batch.nodes.push(member);
            }
        }
        let kernels = count_kernels(plan, batch.nodes.iter().map(|&member| batch.members[member]));
        Self { turns, kernels, invariant: Some(invariant), device: 0, long: true, ..batch }
    }

    /// Puts a whole plan's use of one device's memory on record, as work of that device's own stream.
    pub fn claim(&self, device: usize, memory: &RunMemory) -> Result<()> {
        let own = self.uses.iter().zip(&self.owners).filter(|used| *used.1 == device);
        let accesses = SmallVec::<[Access; 8]>::from_iter(own.map(|(&used, _)| {
            HolderUse { is_peers: false, overwrites: false, ..used }
                .access(memory.whole(used.holder))
        }));
        memory.devices[device].submit(Work::new(memory.inputs.site, &accesses), |_, _| Ok(()))
    }

    /// The graph for this run, which is built if that is due. `None` means plain launches.
    #[inline]
    pub fn graph(
        &mut self,
        plan: &Arc<Plan>,
        steps: &mut [BoundStep],
        map: &MemoryMap,
        devices: &[Device],
        op: &'static str,
    ) -> Option<GraphCell> {
        if self.pause > 0 {
            self.pause -= 1;
            return None;
        }
        let cell = self.graph.or(|| {
            let part = [self.steps.start, self.steps.end, self.turns, lane::current()];
            devices[self.device].state().caches.graphs.cell(
                (Arc::as_ptr(plan), part),
                |key| key.0.as_ptr() == Arc::as_ptr(plan) && key.1 == part,
                || (Arc::downgrade(plan), part),
            )
        });
        if cell.get().is_none() {
            if self.launches > 0 {
                self.back_off();
                return None;
            }
            match self.build(plan, steps, map, devices, op) {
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
        plan: &Plan,
        steps: &mut [BoundStep],
        map: &MemoryMap,
        devices: &[Device],
        op: &'static str,
    ) -> Result<CachedGraph> {
        let (launcher, members) = (&devices[self.device], &self.members);
        let (state, count) = (launcher.state(), members.len());
        let _span =
            tracing::debug_span!("build_graph", device = %launcher.id(), steps = count).entered();
        // The nodes of the first turn are the members.
        let device_of = |node: usize| plan.steps[members[self.nodes[node]]].device;
        let modules =
            Vec::from_iter((0..count).map(|node| {
                devices[device_of(node)].module_cell(steps[members[node]].scheduled())
            }));
        let kernels = members.iter().filter_map(|&at| steps[at].kernel.as_deref());
        let kernels = Vec::from_iter(kernels.zip(&modules));
        for (number, device) in devices.iter().enumerate() {
            let own = (0..count).filter(|&node| device_of(node) == number);
            device.load_modules(&Vec::from_iter(own.map(|node| kernels[node])), op)?;
        }
        let after = match &self.invariant {
            Some(invariant) => edges::edges(plan, steps, map, self.turns, invariant),
            None => members.iter().map(|&at| map.batches.after(at)).collect(),
        };
        let nodes = after.iter().enumerate().map(|(node, after)| {
            let (scheduled, module) = kernels[self.nodes[node]];
            let follows_peer = after.iter().any(|&earlier| device_of(earlier) != device_of(node));
            let context = &*devices[device_of(node)].state().context.backend;
            LaunchNode {
                run: scheduled.run(module.get().expect(FILLED), 0),
                after,
                follows_peer,
                context,
            }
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
        graph: &GraphCell,
        steps: &mut [BoundStep],
        memory: &RunMemory,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        if unsafe { self.launch(graph, steps, memory)? } {
            return Ok(());
        }
        self.steps.clone().zip(&graph.get().expect(FILLED).modules).try_for_each(|(at, module)| {
            // SAFETY: the caller's promise. A step that zeros ignores its tool.
            unsafe { steps[at].queue(at, &Tool::Module(module.clone()), memory) }
        })
    }

    /// Queues the graph, or gives `false` if the backend refuses it.
    ///
    /// # Safety
    ///
    /// That of [`queue`](Self::queue). The caller orders any use of other devices' memory.
    #[inline]
    pub unsafe fn launch(
        &mut self,
        graph: &GraphCell,
        steps: &mut [BoundStep],
        memory: &RunMemory,
    ) -> Result<bool> {
        let graph = graph.get().expect(FILLED);
        let mut accesses = SmallVec::<[Access; 8]>::new();
        for used in &self.uses {
            accesses.push(used.access(memory.whole(used.holder)));
        }
        let work = Work::new(memory.inputs.site, &accesses).long(self.long);
        let launched = memory.devices[self.device].submit(work, |context, stream| {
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
        if !launched {
            self.back_off();
            return Ok(false);
        }
        for (device, &kernels) in memory.devices.iter().zip(&self.kernels).filter(|own| *own.1 > 0)
        {
            device.state().counters.kernels.fetch_add(kernels, Relaxed);
        }
        Ok(true)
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
            let all = all || self.turns > 1 && (0..addresses.len()).any(moved);
            // Patches the turns from `first` on that have the same addresses, which is every other one.
            let mut patch = |first: usize, memory: &RunMemory| {
                for (member, (&at, (uses, constants))) in
                    self.members.iter().zip(&self.needs).enumerate()
                {
                    if all
                        || uses.iter().copied().any(moved)
                        || constants.iter().copied().any(changed)
                    {
                        let scratch = memory.scratch(at).map_or(0, |scratch| scratch.1);
                        let module = graph.modules[member].get().expect(FILLED);
                        let run =
                            steps[at].bind(&memory.plan.steps[at], memory).run(module, scratch);
                        let device = memory.plan.steps[at].device;
                        let own = &*memory.devices[device].state().context.backend;
                        let mut nodes = self.places[member][first].iter().copied();
                        let mut each =
                            || nodes.try_for_each(|node| own.patch_graph(&mut **handle, node, run));
                        if device == self.device { each()? } else { in_context_of_node(own, each)? }
                    }
                }
                Outcome::Ok(())
            };
            patch(0, memory)?;
            if self.turns > 1 {
                memory.in_next_turn(|memory| patch(1, memory))?;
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
