//! The one executor: runs a plan on a device, the first time and every other.
//!
//! [`Executable::start`] first gets every module, launch graph, library plan and handle that the run
//! needs. It then queues the work up to the [commit](Plan::commit), and has all its memory by then.
//! So a run that fails for memory or a bad index has written none of the caller's arrays.
//! [`Run::finish`] queues the rest.
//!
//! | Plan | Its memory | Its kernels |
//! |---|---|---|
//! | Small, while there is room | All at once, [packed](super::packing) | In [launch graphs](super::launch_graphs), from the second run on |
//! | Any other | Allocated and released step by step | One by one |

use std::sync::Arc;

use smallvec::SmallVec;

use super::launch_graphs::{BoundBatch, GraphCell};
use super::packing::Packing;
use super::readback::DIRECT_BYTES;
use super::reserve::Reserve;
use super::run_memory::{RunInputs, RunMemory};
use super::steps::{BoundStep, FILLED, Tool};
use crate::error::Result;
use crate::ir::{Elements, Holder, Plan, Task, Temporary};
use crate::runtime::device::{Allocation, Device};

/// After a small plan has found no room for all its memory, so many runs do not ask for it.
const CRAMPED_RUNS: u32 = 64;

/// A plan, bound to one device and thread.
pub(crate) struct Executable {
    plan: Arc<Plan>,
    work: BoundWork,
    packing: Option<Packing>,
    /// How many more runs go without the packing.
    cramped: u32,
    /// The temporaries that no step touches, which are empty results.
    untouched: Vec<usize>,
    /// Whether there is one result, which its kernel could store straight in a readback buffer.
    direct: bool,
}

struct BoundWork {
    steps: Vec<BoundStep>,
    batches: Vec<BoundBatch>,
}

/// What is queued with one submission, or a few of one kind.
enum Action {
    Step(usize, Tool),
    Batch(usize, GraphCell),
}

type Actions = SmallVec<[Action; 4]>;

/// A run that has all its memory, has found no bad index, and has written none of the caller's
/// arrays. Dropping it leaves them so.
pub(crate) struct Run<'a> {
    work: &'a mut BoundWork,
    memory: RunMemory<'a>,
    actions: Actions,
    /// How many of the actions have been queued.
    queued: usize,
}

/// The number of each result's temporary.
pub(super) fn result_temporaries(plan: &Plan) -> impl Iterator<Item = usize> {
    plan.results.iter().map(|elements| match plan.buffers[elements.buffer].holder {
        Holder::Temporary(number) => number,
        Holder::Array(_) => unreachable!("a result is new"),
    })
}

/// Whether the plan has one tiny result, which one kernel writes and nothing else touches.
fn stores_one_tiny_result(plan: &Plan) -> bool {
    let [number] = result_temporaries(plan).collect::<Vec<_>>()[..] else { return false };
    let mut touches = plan.steps.iter().flat_map(|step| {
        let own = step
            .touches
            .iter()
            .filter(|touch| plan.locate(&touch.elements).0 == Holder::Temporary(number));
        own.map(|touch| matches!(step.task, Task::Kernel(_)) && !touch.reads)
    });
    plan.temporaries[number].bytes <= DIRECT_BYTES
        && touches.next() == Some(true)
        && touches.next().is_none()
}

impl Executable {
    pub fn new(plan: Arc<Plan>, device: &Device) -> Self {
        device.count_plan();
        let mut steps: Vec<_> =
            plan.steps.iter().map(|step| BoundStep::new(&plan, step, device)).collect();
        let mut untouched = Vec::new();
        for (number, Temporary { live, .. }) in plan.temporaries.iter().enumerate() {
            steps
                .get_mut(live.start)
                .map_or(&mut untouched, |first| &mut first.births)
                .push(number);
            steps.get_mut(live.end - 1).into_iter().for_each(|last| last.deaths.push(number));
        }
        let packing = Packing::new(&plan, &steps);
        let batches = packing.iter().flat_map(|packing| {
            let ranges = packing.batches.ranges.iter();
            ranges.map(|range| BoundBatch::new(range.clone(), &plan, &steps, packing))
        });
        let (batches, direct) = (batches.collect(), stores_one_tiny_result(&plan));
        Self { plan, work: BoundWork { steps, batches }, packing, cramped: 0, untouched, direct }
    }

    /// Loads the kernels of several executables for one device, which compiles them side by side.
    #[cold]
    pub fn load_together<'a>(
        all: impl Iterator<Item = &'a mut Self>,
        device: &Device,
        op: &'static str,
    ) -> Result<()> {
        let steps = all.flat_map(|own| own.plan.steps.iter().zip(&mut own.work.steps));
        let kernels = steps.filter(|(step, _)| matches!(step.task, Task::Kernel(_)));
        let cells =
            kernels.map(|(_, bound)| (device.module_cell(bound.scheduled()), &*bound.scheduled()));
        let cells: Vec<_> = cells.collect();
        device.load_modules(&Vec::from_iter(cells.iter().map(|(cell, own)| (*own, cell))), op)
    }

    /// Does all of a run that can fail for lack of memory or for a bad index.
    ///
    /// # Safety
    ///
    /// This was made for `device`, which reaches the arrays. The inputs are those of a call whose
    /// graph the plan was made from.
    #[inline(always)]
    pub unsafe fn start<'a>(
        &'a mut self,
        device: &'a Device,
        inputs: RunInputs<'a>,
    ) -> Result<Run<'a>> {
        let Self { plan, work, packing, cramped, untouched, direct } = self;
        let blocks = SmallVec::new();
        let memory =
            RunMemory { device, plan, inputs, packing: None, blocks, shared_scratch: None };
        let mut run = Run { work, memory, actions: Actions::new(), queued: 0 };
        if *cramped > 0 {
            *cramped -= 1;
        } else if let (Some(packing), None) = (packing, inputs.reserve) {
            let library_bytes = run.gather(plan, Some(packing))?;
            if run.memory.allocate_packed(packing, library_bytes, *direct && inputs.for_download)? {
                run.memory.packing = Some(packing);
                // SAFETY: the caller's promise, and the run has its tools and its memory.
                unsafe { run.queue_until(plan.commit)? };
                return Ok(run);
            }
            *cramped = CRAMPED_RUNS;
        }
        // SAFETY: the caller's promise.
        unsafe { run.start_step_by_step(plan, untouched)? };
        Ok(run)
    }
}

impl Run<'_> {
    /// Queues the rest of the work, and hands over the memory of each result in turn.
    #[inline(always)]
    pub fn finish(mut self, mut result: impl FnMut(Arc<Allocation>, &Elements)) -> Result<()> {
        let plan = self.memory.plan;
        // SAFETY: the promise made to `start`, which got the tools and all the memory.
        unsafe { self.queue_until(plan.steps.len())? };
        for (number, elements) in result_temporaries(plan).zip(&plan.results) {
            let block = self.memory.place(number).block;
            result(self.memory.blocks[block].take().expect("results share no memory"), elements);
        }
        Ok(())
    }

    /// Lists the actions with what they need, and gives the most scratch memory that a library
    /// asks for. Only a packing has batches.
    #[inline]
    fn gather(&mut self, plan: &Arc<Plan>, packing: Option<&Packing>) -> Result<usize> {
        let (device, op) = (self.memory.device, self.memory.inputs.site.op);
        let BoundWork { steps, batches } = self.work;
        let (mut at, mut number, mut loaded, mut library_bytes) = (0, 0, true, 0);
        while at < steps.len() {
            if let (Some(batch), Some(packing)) = (batches.get_mut(number), packing)
                && batch.steps.start == at
            {
                number += 1;
                if let Some(graph) = batch.graph(plan, steps, packing, device, op) {
                    self.actions.push(Action::Batch(number - 1, graph));
                    at = batch.steps.end;
                    continue;
                }
            }
            let mut get = || steps[at].tool(&plan.steps[at], device, op);
            let tool = match self.memory.inputs.reserve {
                Some(reserve) => reserve.tool((device, plan, at), get)?,
                None => get()?,
            };
            loaded &= !matches!(&tool, Tool::Module(cell) if cell.get().is_none());
            library_bytes = tool.scratch_bytes().max(library_bytes);
            self.actions.push(Action::Step(at, tool));
            at += 1;
        }
        if !loaded {
            let kernels = self.actions.iter().filter_map(|action| match action {
                Action::Step(at, Tool::Module(cell)) => Some((steps[*at].kernel.as_deref()?, cell)),
                Action::Step(..) | Action::Batch(..) => None,
            });
            device.load_modules(&kernels.collect::<Vec<_>>(), op)?;
        }
        Ok(library_bytes)
    }

    /// Gets the tools, and queues the steps before the commit, each with the memory that it needs.
    /// It then allocates all that is left.
    ///
    /// # Safety
    ///
    /// That of [`Executable::start`]. Nothing has been queued.
    unsafe fn start_step_by_step(&mut self, plan: &Arc<Plan>, untouched: &[usize]) -> Result<()> {
        self.actions.clear();
        self.memory.blocks.clear();
        self.memory.blocks.resize(plan.temporaries.len(), None);
        self.gather(plan, None)?;
        for at in 0..plan.steps.len().min(plan.commit + 1) {
            let steps = &self.work.steps;
            self.memory.allocate_temporaries(&steps[at].births)?;
            let served =
                if at < plan.commit { &self.actions[at..=at] } else { &self.actions[at..] };
            let scratch = served.iter().map(|action| match action {
                Action::Step(at, tool) => {
                    tool.scratch_bytes().max(steps[*at].kernel_scratch_bytes())
                }
                Action::Batch(..) => unreachable!("only a packing has batches"),
            });
            if let Some(bytes @ 1..) = scratch.max() {
                self.memory.shared_scratch = Some(self.memory.allocate(bytes)?);
            }
            if at < plan.commit {
                // SAFETY: the caller's promise, and the step's tool and memory are at hand.
                unsafe { self.queue_until(at + 1)? };
                self.memory.shared_scratch = None;
            }
        }
        self.memory.allocate_temporaries(untouched)
    }

    /// Queues the actions that are left, as far as they lie wholly before step `end`.
    ///
    /// # Safety
    ///
    /// That of [`Executable::start`]. The run has the memory of those actions.
    #[inline]
    unsafe fn queue_until(&mut self, end: usize) -> Result<()> {
        let Self { work: BoundWork { steps, batches }, memory, actions, queued } = self;
        for action in &actions[*queued..] {
            match *action {
                Action::Step(at, ref tool) if at < end => {
                    if !memory.inputs.reserve.is_some_and(Reserve::is_rehearsing) {
                        // SAFETY: the caller's promise.
                        unsafe { steps[at].queue(at, tool, memory)? };
                    }
                    if memory.packing.is_none() {
                        steps[at].deaths.iter().for_each(|&number| memory.blocks[number] = None);
                    }
                }
                Action::Batch(number, ref graph) if batches[number].steps.end <= end => {
                    // SAFETY: the caller's promise.
                    unsafe { batches[number].queue(graph.get().expect(FILLED), steps, memory)? };
                }
                Action::Step(..) | Action::Batch(..) => break,
            }
            *queued += 1;
        }
        Ok(())
    }
}
