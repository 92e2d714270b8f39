//! One step of a plan on a device: what it needs, and queueing it alone.

use std::mem::MaybeUninit;

use smallvec::SmallVec;

use super::kernels::{ModuleCell, ScheduledKernel};
use super::library_calls::{BlasCell, FftCell};
use super::profile::{self, PROFILING};
use super::routines::RoutinesCell;
use super::run_memory::RunMemory;
use super::{Access, Work};
use crate::element::{DType, Scalar};
use crate::error::Result;
use crate::ir::{
    Address, Gemm, Holder, IndexFault, Kernel, KernelCall, KernelOperand, Matrix, Op, Output, Plan,
    Step, Task, Touch,
};
use crate::layout::{self, ByteRegion, Dims};
use crate::runtime::caches::{CachedFftPlan, Shortcut};
use crate::runtime::device::Device;

pub(super) const FILLED: &str = "a run starts by filling its cells";

/// What some work does with one allocation.
#[derive(Clone, Copy)]
pub(super) struct HolderUse {
    pub holder: Holder,
    pub writes: bool,
    /// Whether it gives every byte of the region a new value, and reads none.
    pub overwrites: bool,
    /// The part of one of the caller's arrays that it stays within, counted from the holder's
    /// address. A temporary has none, as nothing but the run uses it.
    pub region: Option<ByteRegion>,
    /// At most how many bytes it touches.
    pub bytes: usize,
}

impl HolderUse {
    fn of(plan: &Plan, touch: &Touch) -> Self {
        let (elements, (holder, span)) = (&touch.elements, plan.locate(&touch.elements));
        let region = matches!(holder, Holder::Array(_)).then(|| {
            let offset = plan.buffers[elements.buffer].offset;
            ByteRegion::of(&elements.layout, elements.dtype.size()).shifted(offset)
        });
        let is_exact = region.is_some_and(|region| region.bytes() == elements.bytes());
        let overwrites = touch.writes && !touch.reads && touch.in_step && is_exact;
        let bytes = elements.bytes().min(span.len());
        Self { holder, writes: touch.writes, overwrites, region, bytes }
    }

    /// Adds this to a short list. A holder's reads stay apart from its writes if their regions
    /// differ, so that work can read a part which others read too, and write its own.
    pub fn join(self, uses: &mut Vec<Self>) {
        let suits = |known: &&mut Self| {
            known.holder == self.holder
                && (known.writes == self.writes || known.region == self.region)
        };
        let Some(known) = uses.iter_mut().find(suits) else { return uses.push(self) };
        known.writes |= self.writes;
        known.overwrites &= self.overwrites && known.region == self.region;
        known.region = known.region.zip(self.region).map(|(one, other)| one.joined(&other));
        known.bytes = known.bytes.saturating_add(self.bytes);
    }
}

pub(super) struct BoundStep {
    pub uses: Vec<HolderUse>,
    /// A step that zeros has one too, which stands for it in a launch graph. The driver's manual
    /// rules out its own nodes for that in memory from a pool.
    pub kernel: Option<Box<ScheduledKernel>>,
    fft_plan: Shortcut<CachedFftPlan>,
    /// Where memory is got step by step, the temporaries that are allocated before this one, and
    /// those that are released after it.
    pub births: Vec<usize>,
    pub deaths: Vec<usize>,
}

/// What a step needs of the device's caches. Holding it keeps it from being evicted.
#[derive(Clone)]
pub(super) enum Tool {
    /// It may still have to be loaded.
    Module(ModuleCell),
    Fft(FftCell),
    Blas(BlasCell),
    /// With the scratch memory that the step needs.
    Routines(RoutinesCell, usize),
    None,
}

impl Tool {
    /// The scratch memory that a library asks for.
    #[inline]
    pub fn scratch_bytes(&self) -> usize {
        match self {
            Self::Fft(cell) => cell.get().map_or(0, |plan| plan.work_bytes),
            Self::Routines(_, bytes) => *bytes,
            Self::Module(_) | Self::Blas(_) | Self::None => 0,
        }
    }
}

/// A kernel that zeros `bytes` bytes from `start` on.
fn zeroing(start: isize, bytes: usize) -> Kernel {
    let mut kernel = Kernel { shape: layout::copied(&[bytes]), ..Kernel::default() };
    let value = kernel.program.push(Op::Scalar(0), DType::U8);
    kernel.program.outputs.push(Output::Store { value, to: 0 });
    kernel.scalars.push(Scalar::zero(DType::U8));
    let (base, strides) = (start as Address, layout::copied(&[1]));
    kernel.operands.push(KernelOperand { base, strides, ..KernelOperand::default() });
    kernel
}

impl BoundStep {
    pub fn new(plan: &Plan, step: &Step, device: &Device) -> Self {
        let mut uses = Vec::new();
        step.touches.iter().for_each(|touch| HolderUse::of(plan, touch).join(&mut uses));
        let kernel = match &step.task {
            Task::Kernel(call) => Some(call.kernel.clone()),
            Task::Zero => {
                let zeroed = &step.touches[0].elements;
                (zeroed.bytes() > 0).then(|| zeroing(zeroed.start(), zeroed.bytes()))
            }
            Task::Fft { .. } | Task::Gemm { .. } | Task::Routine(_) | Task::Check => None,
        };
        let kernel = kernel.map(|kernel| Box::new(device.schedule(kernel)));
        Self { uses, kernel, fft_plan: Shortcut::default(), births: Vec::new(), deaths: Vec::new() }
    }

    #[inline]
    pub fn kernel_scratch_bytes(&self) -> usize {
        self.kernel.as_ref().map_or(0, |kernel| kernel.schedule.scratch_bytes())
    }

    #[inline]
    pub fn tool(&mut self, step: &Step, device: &Device, op: &'static str) -> Result<Tool> {
        Ok(match &step.task {
            Task::Kernel(_) => Tool::Module(device.module_cell(self.scheduled())),
            Task::Fft { spec, .. } => Tool::Fft(device.fft_plan(spec, &mut self.fft_plan, op)?),
            Task::Gemm { .. } => Tool::Blas(device.blas(op)?),
            Task::Routine(call) => {
                let (cell, bytes) = device.prepare_routine(call, op)?;
                Tool::Routines(cell, bytes)
            }
            Task::Zero | Task::Check => Tool::None,
        })
    }

    #[inline]
    pub fn scheduled(&mut self) -> &mut ScheduledKernel {
        self.kernel.as_mut().expect("the step has a kernel")
    }

    /// The step's kernel, with a run's addresses and constants in it.
    #[inline]
    pub fn bind(&mut self, step: &Step, memory: &RunMemory) -> &ScheduledKernel {
        let scheduled = self.scheduled();
        let kernel = &mut scheduled.kernel;
        if let Task::Kernel(call) = &step.task {
            let KernelCall { kernel: unbound, operands, parameters, fault } = &**call;
            for &(slot, touch) in operands {
                let slot = usize::from(slot);
                kernel.operands[slot].base =
                    memory.buffer(step, touch).wrapping_add(unbound.operands[slot].base);
            }
            for &(slot, number) in parameters {
                kernel.scalars[usize::from(slot)] = *memory.inputs.parameters[number];
            }
            kernel.fault = fault.map_or(0, |touch| memory.start(step, touch));
        } else {
            kernel.operands[0].base = memory.start(step, 0);
        }
        scheduled
    }

    /// Queues step number `at`.
    ///
    /// # Safety
    ///
    /// That of [`Executable::start`](super::Executable::start). The tool is the step's, and `memory`
    /// has all that the step needs.
    ///
    /// The planner keeps a step within its touches, and those within the graph's inputs and the
    /// plan's temporaries. Equal graphs have inputs with the same layouts, distances and alignment.
    #[inline]
    pub unsafe fn queue(&mut self, at: usize, tool: &Tool, memory: &RunMemory) -> Result<()> {
        // SAFETY: the caller's promise.
        let mut queue = || unsafe { self.queue_untimed(at, tool, memory) };
        match *PROFILING {
            true => {
                profile::timed(memory.device, &memory.plan.steps[at], memory.inputs.site, queue)
            }
            false => queue(),
        }
    }

    /// # Safety
    ///
    /// That of [`queue`](Self::queue).
    #[inline]
    unsafe fn queue_untimed(&mut self, at: usize, tool: &Tool, memory: &RunMemory) -> Result<()> {
        let (device, site, step) = (memory.device, memory.inputs.site, &memory.plan.steps[at]);
        let mut accesses = SmallVec::<[Access; 8]>::new();
        for used in &self.uses {
            accesses.push(memory.access(memory.holder(used.holder), used));
        }
        let scratch = memory.scratch(at).map_or(0, |(scratch, address)| {
            accesses.push(Access::write(scratch));
            address
        });
        let work = Work::new(site, &accesses);
        match (&step.task, tool) {
            // SAFETY: the caller's promise.
            (Task::Kernel(_), Tool::Module(module)) => unsafe {
                device.launch(self.bind(step, memory), module.get().expect(FILLED), scratch, work)
            },
            (&Task::Fft { direction, calls, .. }, Tool::Fft(plan)) => {
                (0..calls).try_for_each(|call| {
                    let [input, output] = [0, 1].map(|touch| {
                        let skipped = if call == 0 {
                            0
                        } else {
                            step.touches[touch].elements.bytes() / calls * call
                        };
                        memory.start(step, touch) + skipped as Address
                    });
                    let (plan, buffers) = (plan.get().expect(FILLED), [input, output, scratch]);
                    // SAFETY: the caller's promise.
                    unsafe { device.fft(plan, direction, buffers, work) }
                })
            }
            (Task::Gemm { gemm, repeats }, Tool::Blas(blas)) => {
                let mut index = Dims::from_elem(0, repeats[0].shape.len());
                (0..repeats[0].len()).try_for_each(|_| {
                    let moved = |touch: usize, matrix: Matrix| {
                        let steps = index
                            .iter()
                            .zip(&repeats[touch].strides)
                            .map(|(&at, by)| at as isize * by);
                        let bytes = steps.sum::<isize>() * gemm.dtype.size() as isize;
                        let base = memory.buffer(step, touch).wrapping_add(matrix.base);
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
            (Task::Routine(call), Tool::Routines(routines, _)) => {
                let starts = (0..step.touches.len()).map(|touch| memory.start(step, touch));
                let (routines, starts) =
                    (routines.get().expect(FILLED), starts.collect::<Vec<_>>());
                // SAFETY: the caller's promise.
                unsafe { device.run_routine(routines, call, &starts, scratch, work) }
            }
            // SAFETY: the caller's promise.
            (Task::Zero, _) => device.submit(work, |context, stream| unsafe {
                context.zero(memory.start(step, 0), step.touches[0].elements.bytes(), stream)
            }),
            // This waits for the kernels that check indices, and for no later work.
            (Task::Check, _) => {
                let (record, address) = memory.holder(self.uses[0].holder);
                let mut fault = IndexFault::default();
                let out = (&raw mut fault).cast::<[MaybeUninit<u8>; size_of::<IndexFault>()]>();
                // SAFETY: the temporary starts with an `IndexFault`, of which any bytes are one.
                unsafe { record.download(address, &mut *out, site)? };
                fault.error(site.op).map_or(Ok(()), Err)
            }
            (Task::Kernel(_) | Task::Fft { .. } | Task::Gemm { .. } | Task::Routine(_), _) => {
                unreachable!("each task has its tool")
            }
        }
    }
}
