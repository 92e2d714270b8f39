//! Running the routines that call cuSOLVER, through a handle for each lane.

use std::sync::Arc;

use once_cell::sync::OnceCell;

use super::Work;
use super::kernels::{ModuleCell, ScheduledKernel};
use super::steps::FILLED;
use crate::error::Result;
use crate::ir::{Address, RoutineCall};
use crate::runtime::device::Device;
use crate::runtime::memory::OwnedHandle;
use crate::runtime::order::Queue;
use crate::runtime::process::lane;
use crate::runtime::process::shutdown::{self, Milestone};
use crate::runtime::sync::Mutex;
use crate::runtime::sync::atomic::Ordering::Relaxed;

pub(super) type RoutinesCell = Arc<OnceCell<PreparedRoutine>>;

/// What a routine needs of its device's caches. The cells have been filled.
pub(super) struct PreparedRoutine {
    scheduled: Mutex<ScheduledKernel>,
    module: ModuleCell,
    solver: Option<Arc<OnceCell<Mutex<OwnedHandle>>>>,
}

impl Device {
    /// Gets a call ready for this thread's compute stream, and gives its bytes of scratch memory.
    pub(super) fn prepare_routine(
        &self,
        call: &Arc<RoutineCall>,
        op: &'static str,
    ) -> Result<(RoutinesCell, usize)> {
        let (state, lane) = (self.state(), lane::current());
        let mut scheduled = self.schedule_routine(call);
        let module = self.module_cell(&mut scheduled);
        self.load_modules(&[(&scheduled, &module)], op)?;
        let (mut solver, mut bytes) = (None, scheduled.schedule.scratch_bytes());
        if call.calls_library() {
            let stream = state.stream(lane, Queue::Compute, op)?.raw;
            let cell = solver.insert(state.caches.solvers.cell(lane, |key| *key == lane, || lane));
            let create = || {
                // SAFETY: the stream lives as long as the device.
                let made =
                    state.context.call(op, |context| unsafe { context.create_solver(stream) });
                shutdown::reached(Milestone::Blas);
                made.map(|handle| Mutex::new(OwnedHandle::new(handle, &state.memory.mailbox)))
            };
            bytes = state.memory.with_memory(op, || {
                let solver = cell.get_or_try_init(create)?;
                state.context.call(op, |context| context.solver_scratch(&mut **solver.lock(), call))
            })?;
        }
        let prepared = PreparedRoutine { scheduled: Mutex::new(scheduled), module, solver };
        Ok((Arc::new(OnceCell::with_value(prepared)), bytes))
    }

    /// Runs a routine on this thread's compute stream.
    ///
    /// # Safety
    ///
    /// This thread prepared the call on this device. The operands and the scratch memory lie in
    /// memory of `work`, which says what is written.
    pub(super) unsafe fn run_routine(
        &self,
        prepared: &PreparedRoutine,
        call: &Arc<RoutineCall>,
        operands: &[Address],
        scratch: Address,
        work: Work,
    ) -> Result<()> {
        let module = prepared.module.get().expect(FILLED);
        let Some(solver) = &prepared.solver else {
            let scheduled = &mut *prepared.scheduled.lock();
            scheduled.kernel.operands.iter_mut().zip(operands).for_each(|(own, &at)| own.base = at);
            // SAFETY: the caller's promise.
            return unsafe { self.launch(scheduled, module, scratch, work) };
        };
        let solver = solver.get().expect(FILLED);
        self.state().counters.kernels.fetch_add(1, Relaxed);
        // SAFETY: the caller's promise. A handle is destroyed only after all work queued by the
        // time that its last holder lets go.
        self.submit(work.long(true), |context, _| unsafe {
            context.run_solver(&mut **solver.lock(), &**module, call, operands, scratch)
        })
    }
}
