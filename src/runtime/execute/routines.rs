//! Running routines, through a handle for each lane that holds what they have loaded.

use std::sync::Arc;

use once_cell::sync::OnceCell;

use super::Work;
use crate::error::Result;
use crate::ir::{Address, RoutineCall};
use crate::runtime::device::Device;
use crate::runtime::memory::OwnedHandle;
use crate::runtime::order::Queue;
use crate::runtime::process::lane;
use crate::runtime::process::shutdown::{self, Milestone};
use crate::runtime::sync::Mutex;
use crate::runtime::sync::atomic::Ordering::Relaxed;

/// A place in the cache that has been filled.
pub(super) type RoutinesCell = Arc<OnceCell<Mutex<OwnedHandle>>>;

impl Device {
    /// The handle for this thread's compute stream, ready for a call, and the bytes of scratch
    /// memory which that needs.
    pub(super) fn prepare_routine(
        &self,
        call: &RoutineCall,
        op: &'static str,
    ) -> Result<(RoutinesCell, usize)> {
        let (state, lane) = (self.state(), lane::current());
        let stream = state.stream(lane, Queue::Compute, op)?.raw;
        let cell = state.caches.routines.cell(lane, |key| *key == lane, || lane);
        let create = || {
            // SAFETY: the stream lives as long as the device.
            let made = state.context.call(op, |context| unsafe { context.create_routines(stream) });
            made.map(|handle| Mutex::new(OwnedHandle::new(handle, &state.memory.mailbox)))
        };
        let prepared = state.memory.with_memory(op, || {
            let routines = cell.get_or_try_init(create)?;
            state.context.call(op, |context| context.prepare_routine(&mut **routines.lock(), call))
        })?;
        if prepared.is_first {
            shutdown::reached(Milestone::Compiler);
        }
        Ok((cell, prepared.scratch_bytes))
    }

    /// Runs a routine on this thread's compute stream.
    ///
    /// # Safety
    ///
    /// The handle is this thread's on this device, and was prepared for the call. The operands and
    /// the scratch memory lie in memory of `work`, which says what is written.
    pub(super) unsafe fn run_routine(
        &self,
        routines: &Mutex<OwnedHandle>,
        call: &Arc<RoutineCall>,
        operands: &[Address],
        scratch: Address,
        work: Work,
    ) -> Result<()> {
        self.state().counters.kernels.fetch_add(1, Relaxed);
        // SAFETY: the caller's promise. A handle is destroyed only after all work queued by the
        // time that its last holder lets go.
        self.submit(work.long(true), |context, _| unsafe {
            context.run_routine(&mut **routines.lock(), call, operands, scratch)
        })
    }
}
