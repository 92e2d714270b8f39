//! Launching kernels, through a device's cache of loaded modules.

use std::sync::Arc;

use once_cell::sync::OnceCell;
use rustc_hash::FxHashSet;

use super::Work;
use crate::backend::{KernelRun, Schedule};
use crate::error::Result;
use crate::ir::{Address, Kernel, KernelOperand, RoutineCall, Step, Task, Tuning};
use crate::layout;
use crate::runtime::caches::Shortcut;
use crate::runtime::device::Device;
use crate::runtime::memory::OwnedHandle;
use crate::runtime::process::shutdown::{self, Milestone};
use crate::runtime::sync::atomic::Ordering::Relaxed;

/// A kernel with more steps than this, over all its indices, is not over in microseconds.
const BRIEF_STEPS: usize = 1 << 24;

/// A place in the cache, which is filled when the module has been loaded.
pub(super) type ModuleCell = Arc<OnceCell<OwnedHandle>>;

/// A kernel or a routine, with the way in which one device runs it.
pub(in crate::runtime) struct ScheduledKernel {
    /// Only its scalars' values may be changed, and its addresses, by one multiple of the alignment
    /// for each allocation.
    pub kernel: Kernel,
    pub schedule: Schedule,
    pub long: bool,
    module: Shortcut<OwnedHandle>,
}

impl ScheduledKernel {
    #[inline]
    pub fn run<'a>(&'a self, module: &'a OwnedHandle, scratch: Address) -> KernelRun<'a> {
        KernelRun { module: &**module, kernel: &self.kernel, schedule: &self.schedule, scratch }
    }
}

impl Device {
    /// The figures that plans for this device depend on, unless it can run nothing any more.
    #[inline]
    pub(crate) fn tuning(&self) -> Result<Tuning> {
        #[cfg(test)]
        if let Some(&tuning) = self.state().tuning.get() {
            return Ok(tuning);
        }
        let context = &self.state().context;
        context.check().map(|()| context.backend.tuning())
    }

    /// Has all plans for a new device made for other figures, so that a test reaches certain kernels.
    #[cfg(test)]
    pub(crate) fn tuned(self, change: impl FnOnce(Tuning) -> Tuning) -> Self {
        self.state().tuning.set(change(self.tuning().unwrap())).unwrap();
        self
    }

    /// A number that no other device ever has, not even this GPU's after a reset.
    #[inline]
    pub(crate) fn serial(&self) -> u64 {
        self.state().serial
    }

    /// The kernel is not empty, and has been simplified.
    pub(in crate::runtime) fn schedule(&self, kernel: Kernel) -> ScheduledKernel {
        let steps = layout::count(&kernel.shape).saturating_mul(kernel.program.values.len());
        let schedule = self.state().context.backend.schedule(&kernel);
        ScheduledKernel { kernel, schedule, long: steps > BRIEF_STEPS, module: Shortcut::default() }
    }

    /// A routine runs as a kernel with no program, whose operands carry the call's addresses.
    pub(super) fn schedule_routine(&self, call: &Arc<RoutineCall>) -> ScheduledKernel {
        let operands = call.operands.iter().map(|_| KernelOperand::default()).collect();
        let kernel = Kernel { operands, ..Kernel::default() };
        let schedule = self.state().context.backend.schedule_routine(call);
        ScheduledKernel { kernel, schedule, long: true, module: Shortcut::default() }
    }

    #[inline]
    pub(in crate::runtime) fn module_cell(&self, scheduled: &mut ScheduledKernel) -> ModuleCell {
        let (program, variant) = (&scheduled.kernel.program, scheduled.schedule.variant());
        scheduled.module.or(|| {
            let listed = scheduled.schedule.routine_kernels();
            self.state().caches.kernels.cell(
                (program, variant, listed),
                |known| known.0 == *program && known.1.as_ref() == variant && known.2 == listed,
                || (program.clone(), variant.cloned(), listed.to_vec()),
            )
        })
    }

    /// Loads the kernels of steps that are about to run. A step whose kernel fails to load meets the same
    /// error when it runs, and reports it.
    #[cold]
    pub(crate) fn load_ahead<'a>(&self, steps: impl Iterator<Item = &'a Step>, op: &'static str) {
        let with_cell = |step: &Step| {
            let Task::Kernel(call) = &step.task else { return None };
            let mut scheduled = self.schedule(call.kernel.clone());
            Some((self.module_cell(&mut scheduled), scheduled))
        };
        let kernels = Vec::from_iter(steps.filter_map(with_cell));
        let kernels = Vec::from_iter(kernels.iter().map(|(cell, scheduled)| (scheduled, cell)));
        drop(self.load_modules(&kernels, op));
    }

    /// Fills the cells of some kernels, whose code is compiled side by side.
    #[cold]
    pub(in crate::runtime) fn load_modules(
        &self,
        kernels: &[(&ScheduledKernel, &ModuleCell)],
        op: &'static str,
    ) -> Result<()> {
        let (state, mut seen) = (self.state(), FxHashSet::default());
        let distinct = kernels
            .iter()
            .filter(|(_, cell)| cell.get().is_none() && seen.insert(Arc::as_ptr(cell)));
        let distinct: Vec<_> = distinct.collect();
        if distinct.len() > 1 {
            let code: Vec<_> =
                distinct.iter().map(|(own, _)| (&own.kernel, &own.schedule)).collect();
            state.context.call(op, |context| {
                context.compile_ahead(&code);
                Ok(())
            })?;
            shutdown::reached(Milestone::Compiler);
        }
        distinct.into_iter().try_for_each(|(ScheduledKernel { kernel, schedule, .. }, cell)| {
            let load = || {
                let module = state.context.call(op, |context| context.load(kernel, schedule));
                shutdown::reached(Milestone::Compiler);
                let module = OwnedHandle::new(module?, &state.memory.mailbox);
                state.counters.compiles.fetch_add(1, Relaxed);
                Ok(module)
            };
            state.memory.with_memory(op, || cell.get_or_try_init(load).map(drop))
        })
    }

    /// Runs a kernel on this thread's compute stream.
    ///
    /// # Safety
    ///
    /// This device scheduled the kernel and loaded the module for it. The kernel touches only
    /// memory of `work`, as that declares, and `scratch` has the bytes that the schedule asks for.
    #[inline]
    pub(in crate::runtime) unsafe fn launch(
        &self,
        scheduled: &ScheduledKernel,
        module: &OwnedHandle,
        scratch: Address,
        work: Work,
    ) -> Result<()> {
        self.state().counters.kernels.fetch_add(1, Relaxed);
        // SAFETY: the caller's promise. A module is destroyed only after all work queued by the
        // time that its last holder lets go.
        self.submit(work.long(scheduled.long), |context, stream| unsafe {
            context.launch(scheduled.run(module, scratch), stream)
        })
    }
}
