//! The one executor: runs a plan on a device, the first time and every other.
//!
//! A run first gets every module, library plan and handle that it needs. It then takes the steps in
//! turn, allocating and releasing temporaries as it goes, until the [commit](Plan::commit), where it
//! allocates all that is left. So a run that fails for memory has written none of the caller's arrays.

use std::cmp::Ordering;
use std::sync::Arc;

use smallvec::SmallVec;

use super::kernels::{ModuleCell, ScheduledKernel};
use super::library_calls::{BlasCell, FftCell};
use super::routines::RoutinesCell;
use super::{Access, Work};
use crate::element::Scalar;
use crate::error::Result;
use crate::id::{AllocKind, Site};
use crate::ir::{
    Address, Buffer, Elements, Gemm, Holder, IndexFault, Matrix, Plan, Step, Task, Temporary,
};
use crate::layout::{self, Dims};
use crate::runtime::caches::{CachedFftPlan, Shortcut};
use crate::runtime::device::{Allocation, Device};
use crate::runtime::order::Queue;

/// A plan, bound to one device and thread.
pub(crate) struct Executable {
    plan: Arc<Plan>,
    steps: Vec<BoundStep>,
    /// The temporaries that no step touches, which are empty results.
    untouched: Vec<usize>,
}

struct BoundStep {
    /// Each allocation that it touches, whether it writes there, and at most how many bytes.
    uses: SmallVec<[(Holder, bool, usize); 4]>,
    kernel: Option<Box<ScheduledKernel>>,
    fft_plan: Shortcut<CachedFftPlan>,
    /// The temporaries that are allocated before it, and those that are released after it.
    births: Vec<usize>,
    deaths: Vec<usize>,
}

/// What a step needs of the device's caches. Holding it keeps it from being evicted.
enum Tool {
    Module(ModuleCell),
    Fft(FftCell),
    Blas(BlasCell),
    /// With the scratch memory that the step needs.
    Routines(RoutinesCell, usize),
    None,
}

/// What a call's graph leaves out.
pub(crate) struct RunInputs<'a> {
    /// Each of the caller's allocations, with the address that the plan's offsets count from.
    pub arrays: &'a [(&'a Allocation, Address)],
    pub parameters: &'a [&'a Scalar],
    pub site: Site,
}

/// A run under way.
struct Run<'a> {
    device: &'a Device,
    plan: &'a Plan,
    inputs: &'a RunInputs<'a>,
    temporaries: SmallVec<[Option<Arc<Allocation>>; 4]>,
    /// Work space for the current step, or from the commit on for all that are left.
    scratch: Option<Arc<Allocation>>,
}

impl Executable {
    pub fn new(plan: Arc<Plan>, device: &Device) -> Self {
        let bind = |step: &Step| {
            let mut uses = SmallVec::<[(Holder, bool, usize); 4]>::new();
            for touch in &step.touches {
                let (holder, span) = plan.locate(&touch.elements);
                let bytes = touch.elements.bytes().min(span.len());
                match uses.iter_mut().find(|known| known.0 == holder) {
                    Some(known) => *known = (holder, known.1 | touch.writes, known.2 + bytes),
                    None => uses.push((holder, touch.writes, bytes)),
                }
            }
            let kernel = match &step.task {
                Task::Kernel(call) => Some(Box::new(device.schedule(call.kernel.clone()))),
                Task::Fft { .. }
                | Task::Gemm { .. }
                | Task::Routine(_)
                | Task::Zero
                | Task::Check => None,
            };
            BoundStep {
                uses,
                kernel,
                fft_plan: Shortcut::default(),
                births: Vec::new(),
                deaths: Vec::new(),
            }
        };
        let (mut steps, mut untouched): (Vec<_>, _) =
            (plan.steps.iter().map(bind).collect(), Vec::new());
        for (number, Temporary { live, .. }) in plan.temporaries.iter().enumerate() {
            steps
                .get_mut(live.start)
                .map_or(&mut untouched, |first| &mut first.births)
                .push(number);
            steps.get_mut(live.end - 1).into_iter().for_each(|last| last.deaths.push(number));
        }
        Self { plan, steps, untouched }
    }

    /// Queues the plan's work, and hands over the memory of each result in turn.
    ///
    /// # Safety
    ///
    /// This was made for `device`, which reaches the arrays. The inputs are those of a call whose
    /// graph the plan was made from.
    #[inline]
    pub unsafe fn run(
        &mut self,
        device: &Device,
        inputs: &RunInputs,
        mut result: impl FnMut(Arc<Allocation>, &Elements),
    ) -> Result<()> {
        let mut tools = SmallVec::new();
        self.gather_tools(device, inputs.site.op, &mut tools)?;
        let plan = &*self.plan;
        let mut run = Run { device, plan, inputs, temporaries: SmallVec::new(), scratch: None };
        plan.temporaries.iter().for_each(|_| run.temporaries.push(None));
        let tools = &tools[..];
        for (at, step) in plan.steps.iter().enumerate() {
            run.allocate_temporaries(&self.steps[at].births)?;
            let scratch = match at.cmp(&plan.commit) {
                Ordering::Less => scratch_bytes(&self.steps[at], &tools[at]),
                Ordering::Equal => (at..tools.len())
                    .fold(0, |most, at| scratch_bytes(&self.steps[at], &tools[at]).max(most)),
                Ordering::Greater => 0,
            };
            if scratch > 0 {
                run.scratch = Some(run.allocate(scratch)?);
            }
            let bound = &mut self.steps[at];
            // SAFETY: the caller's promise, and the step's tool and memory are at hand.
            unsafe { run.step(step, bound, &tools[at])? };
            if at < plan.commit {
                run.scratch = None;
            }
            bound.deaths.iter().for_each(|&number| run.temporaries[number] = None);
        }
        run.allocate_temporaries(&self.untouched)?;
        for elements in &plan.results {
            let Holder::Temporary(number) = plan.buffers[elements.buffer].holder else {
                unreachable!("a result is new")
            };
            result(run.temporaries[number].take().expect("results share no memory"), elements);
        }
        Ok(())
    }

    #[inline]
    fn gather_tools(
        &mut self,
        device: &Device,
        op: &'static str,
        tools: &mut SmallVec<[Tool; 8]>,
    ) -> Result<()> {
        let mut loaded = true;
        for (bound, step) in self.steps.iter_mut().zip(&self.plan.steps) {
            tools.push(match (&mut bound.kernel, &step.task) {
                (Some(kernel), _) => {
                    let cell = device.module_cell(kernel);
                    loaded &= cell.get().is_some();
                    Tool::Module(cell)
                }
                (_, Task::Fft { spec, .. }) => {
                    Tool::Fft(device.fft_plan(spec, &mut bound.fft_plan, op)?)
                }
                (_, Task::Gemm { .. }) => Tool::Blas(device.blas(op)?),
                (_, Task::Routine(call)) => {
                    let (cell, bytes) = device.prepare_routine(call, op)?;
                    Tool::Routines(cell, bytes)
                }
                (_, Task::Kernel(_) | Task::Zero | Task::Check) => Tool::None,
            });
        }
        if loaded {
            return Ok(());
        }
        let kernels = self.steps.iter().zip(&*tools).filter_map(|(bound, tool)| match tool {
            Tool::Module(cell) => Some((bound.kernel.as_deref()?, cell)),
            Tool::Fft(_) | Tool::Blas(_) | Tool::Routines(..) | Tool::None => None,
        });
        device.load_modules(&kernels.collect::<Vec<_>>(), op)
    }
}

#[inline]
fn scratch_bytes(bound: &BoundStep, tool: &Tool) -> usize {
    match tool {
        Tool::Fft(cell) => cell.get().map_or(0, |plan| plan.work_bytes),
        Tool::Routines(_, bytes) => *bytes,
        _ => bound.kernel.as_ref().map_or(0, |kernel| kernel.schedule.scratch_bytes()),
    }
}

impl Run<'_> {
    #[inline]
    fn allocate(&self, bytes: usize) -> Result<Arc<Allocation>> {
        self.device.allocate(AllocKind::Device, bytes, Queue::Compute, self.inputs.site)
    }

    #[inline(always)]
    fn allocate_temporaries(&mut self, numbers: &[usize]) -> Result<()> {
        for &number in numbers {
            self.temporaries[number] = Some(self.allocate(self.plan.temporaries[number].bytes)?);
        }
        Ok(())
    }

    #[inline]
    fn memory(&self, holder: Holder) -> (&Allocation, Address) {
        match holder {
            Holder::Array(number) => self.inputs.arrays[number],
            Holder::Temporary(number) => {
                let memory =
                    self.temporaries[number].as_ref().expect("a temporary outlives its uses");
                (memory, memory.address())
            }
        }
    }

    /// The address of the buffer of one of a step's touches.
    #[inline]
    fn address(&self, step: &Step, touch: usize) -> Address {
        let Buffer { holder, offset } = self.plan.buffers[step.touches[touch].elements.buffer];
        self.memory(holder).1.wrapping_add_signed(offset as i64)
    }

    /// The address of the first element of one of a step's touches.
    #[inline]
    fn start(&self, step: &Step, touch: usize) -> Address {
        self.address(step, touch).wrapping_add_signed(step.touches[touch].elements.start() as i64)
    }

    /// # Safety
    ///
    /// That of [`Executable::run`]. The tool and the scratch memory are the step's.
    ///
    /// The planner keeps a step within its touches, and those within the graph's inputs and the
    /// plan's temporaries. Equal graphs have inputs with the same layouts, distances and alignment.
    #[inline]
    unsafe fn step(&self, step: &Step, bound: &mut BoundStep, tool: &Tool) -> Result<()> {
        let (device, site) = (self.device, self.inputs.site);
        let mut accesses = SmallVec::<[Access; 8]>::new();
        for &(holder, writes, bytes) in &bound.uses {
            accesses.push(Access::new(self.memory(holder).0, writes).touching(bytes));
        }
        let scratch = self.scratch.as_deref().map_or(0, |scratch| {
            accesses.push(Access::write(scratch));
            scratch.address()
        });
        let work = Work::new(site, &accesses);
        const FILLED: &str = "a run starts by filling its cells";
        match (&step.task, tool, &mut bound.kernel) {
            (Task::Kernel(call), Tool::Module(module), Some(scheduled)) => {
                let kernel = &mut scheduled.kernel;
                for &(slot, touch) in &call.operands {
                    let slot = usize::from(slot);
                    kernel.operands[slot].base =
                        self.address(step, touch).wrapping_add(call.kernel.operands[slot].base);
                }
                for &(slot, number) in &call.parameters {
                    kernel.scalars[usize::from(slot)] = *self.inputs.parameters[number];
                }
                kernel.fault = call.fault.map_or(0, |touch| self.start(step, touch));
                // SAFETY: the caller's promise.
                unsafe { device.launch(scheduled, module.get().expect(FILLED), scratch, work) }
            }
            (&Task::Fft { direction, calls, .. }, Tool::Fft(plan), _) => {
                (0..calls).try_for_each(|call| {
                    let [input, output] = [0, 1].map(|touch| {
                        let skipped = if call == 0 {
                            0
                        } else {
                            step.touches[touch].elements.bytes() / calls * call
                        };
                        self.start(step, touch) + skipped as Address
                    });
                    // SAFETY: the caller's promise.
                    unsafe {
                        device.fft(
                            plan.get().expect(FILLED),
                            direction,
                            [input, output, scratch],
                            work,
                        )
                    }
                })
            }
            (Task::Gemm { gemm, repeats }, Tool::Blas(blas), _) => {
                let mut index = Dims::from_elem(0, repeats[0].shape.len());
                (0..repeats[0].len()).try_for_each(|_| {
                    let moved = |touch: usize, matrix: Matrix| {
                        let steps = index
                            .iter()
                            .zip(&repeats[touch].strides)
                            .map(|(&at, by)| at as isize * by);
                        let bytes = steps.sum::<isize>() * gemm.dtype.size() as isize;
                        let base = self.address(step, touch).wrapping_add(matrix.base);
                        Matrix { base: base.wrapping_add_signed(bytes as i64), ..matrix }
                    };
                    let gemm = Gemm {
                        left: moved(0, gemm.left),
                        right: moved(1, gemm.right),
                        out: moved(2, gemm.out),
                        ..*gemm
                    };
                    layout::advance(&mut index, &repeats[0].shape);
                    // SAFETY: the caller's promise.
                    unsafe { device.gemm(blas.get().expect(FILLED), &gemm, work) }
                })
            }
            (Task::Routine(call), Tool::Routines(routines, _), _) => {
                let starts = (0..step.touches.len()).map(|touch| self.start(step, touch));
                let (routines, starts) =
                    (routines.get().expect(FILLED), starts.collect::<Vec<_>>());
                // SAFETY: the caller's promise.
                unsafe { device.run_routine(routines, call, &starts, scratch, work) }
            }
            // SAFETY: the caller's promise.
            (Task::Zero, ..) => device.submit(work, |context, stream| unsafe {
                context.zero(self.start(step, 0), step.touches[0].elements.bytes(), stream)
            }),
            (Task::Check, ..) => self.check(self.memory(bound.uses[0].0).0),
            (Task::Kernel(_) | Task::Fft { .. } | Task::Gemm { .. } | Task::Routine(_), ..) => {
                unreachable!("each task has its tool")
            }
        }
    }

    /// Waits for the kernels that check indices, and for no later work.
    fn check(&self, record: &Allocation) -> Result<()> {
        let (site, mut fault) = (self.inputs.site, IndexFault::default());
        record.finish(false, site.op)?;
        let (accesses, to) = ([Access::read(record)], &raw mut fault as Address);
        let work = Work::new(site, &accesses).on(Queue::Download);
        // SAFETY: the allocation starts with an `IndexFault`, and the copy is over when this returns.
        self.device.submit_and_wait(work, |context, stream| unsafe {
            context.copy(to, record.address(), size_of::<IndexFault>(), stream)
        })?;
        fault.error(site.op).map_or(Ok(()), Err)
    }
}
