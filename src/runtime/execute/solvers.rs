//! Running the routines that call cuSOLVER, through a handle for each lane. All other routines are
//! launched as kernels.

use std::sync::Arc;

use once_cell::sync::OnceCell;

use super::Work;
use super::kernels::ModuleCell;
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

/// What one such routine needs. The cells are places in its device's caches that have been filled.
pub(super) struct PreparedSolver {
    handle: Arc<OnceCell<Mutex<OwnedHandle>>>,
    /// The kernels that surround the library's calls.
    module: ModuleCell,
    pub scratch_bytes: usize,
}

impl Device {
    /// Gets a routine ready for this thread's compute stream.
    pub(super) fn prepare_solver(
        &self,
        call: &Arc<RoutineCall>,
        op: &'static str,
    ) -> Result<PreparedSolver> {
        let (state, lane) = (self.state(), lane::current());
        let stream = state.stream(lane, Queue::Compute, op)?.raw;
        let handle = state.caches.solvers.cell(lane, |key| *key == lane, || lane);
        let create = || {
            // SAFETY: the stream lives as long as the device.
            let made = state.context.call(op, |context| unsafe { context.create_solver(stream) });
            shutdown::reached(Milestone::Blas);
            made.map(|handle| Mutex::new(OwnedHandle::new(handle, &state.memory.mailbox)))
        };
        let scratch_bytes = state.memory.with_memory(op, || {
            let solver = handle.get_or_try_init(create)?;
            state.context.call(op, |context| context.solver_scratch(&mut **solver.lock(), call))
        })?;
        let mut scheduled = self.schedule_routine(call);
        let module = self.module_cell(&mut scheduled);
        if module.get().is_none() {
            self.load_modules(&[(&scheduled, &module)], op)?;
        }
        Ok(PreparedSolver { handle, module, scratch_bytes })
    }

    /// Runs a routine on this thread's compute stream.
    ///
    /// # Safety
    ///
    /// This thread prepared the call on this device. The operands and the scratch memory lie in
    /// memory of `work`, which says what is written.
    pub(super) unsafe fn run_solver(
        &self,
        prepared: &PreparedSolver,
        call: &Arc<RoutineCall>,
        operands: &[Address],
        scratch: Address,
        work: Work,
    ) -> Result<()> {
        let module = prepared.module.get().expect(FILLED);
        let solver = prepared.handle.get().expect(FILLED);
        self.state().counters.kernels.fetch_add(1, Relaxed);
        // SAFETY: the caller's promise. A handle is destroyed only after all work queued by the
        // time that its last holder lets go.
        self.submit(work.long(true), |context, _| unsafe {
            context.run_solver(&mut **solver.lock(), &**module, call, operands, scratch)
        })
    }
}
