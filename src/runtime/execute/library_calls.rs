//! Running transforms and matrix products, through a device's cache of plans and handles.

use std::sync::Arc;

use once_cell::sync::OnceCell;

use super::Work;
use crate::error::Result;
use crate::ir::{Address, Direction, FftSpec, Gemm};
use crate::layout;
use crate::runtime::caches::{CachedFftPlan, Shortcut};
use crate::runtime::device::Device;
use crate::runtime::memory::OwnedHandle;
use crate::runtime::order::Queue;
use crate::runtime::process::lane::{self, LANES};
use crate::runtime::process::shutdown::{self, Milestone};
use crate::runtime::sync::Mutex;
use crate::runtime::sync::atomic::Ordering::Relaxed;

/// Up to this many elements each lane has its own plan, so that threads do not queue for one.
/// Larger plans can hold much memory, and take far longer to run than to queue for.
const OWN_PLAN_LEN: usize = 1 << 20;

/// Places in the caches that have been filled.
pub(super) type FftCell = Arc<OnceCell<CachedFftPlan>>;
pub(super) type BlasCell = Arc<OnceCell<Mutex<OwnedHandle>>>;

impl Device {
    /// This thread's plan for a transform. No other device has used `shortcut`.
    #[inline]
    pub(super) fn fft_plan(
        &self,
        spec: &FftSpec,
        shortcut: &mut Shortcut<CachedFftPlan>,
        op: &'static str,
    ) -> Result<FftCell> {
        let state = self.state();
        let cell = shortcut.or(|| {
            let small = layout::count(&spec.lengths) * spec.batch <= OWN_PLAN_LEN;
            let owner = if small { lane::current() } else { LANES };
            let is_key = |key: &(FftSpec, usize)| key.0 == *spec && key.1 == owner;
            state.caches.fft_plans.cell((spec, owner), is_key, || (spec.clone(), owner))
        });
        if cell.get().is_none() {
            let bytes = state.context.backend.fft_plan_bytes(spec);
            let mut charge = (bytes > 0).then(|| state.memory.charge(bytes, op)).transpose()?;
            let mut plan = || {
                let _span = tracing::info_span!("plan_fft", device = %self.id(), ?spec).entered();
                let planned = state.context.call(op, |context| context.plan_fft(spec));
                shutdown::reached(Milestone::Fft);
                planned.map(|planned| CachedFftPlan {
                    handle: Mutex::new(OwnedHandle::new(planned.plan, &state.memory.mailbox)),
                    work_bytes: planned.work_bytes,
                    _charge: charge.take(),
                })
            };
            state.memory.with_memory(op, || cell.get_or_try_init(&mut plan).map(drop))?;
        }
        Ok(cell)
    }

    /// Runs a transform on this thread's compute stream.
    ///
    /// # Safety
    ///
    /// The plan is this device's. The buffers are its input, output and work area, and lie in
    /// memory of `work`, which says what is written.
    #[inline]
    pub(super) unsafe fn fft(
        &self,
        plan: &CachedFftPlan,
        direction: Direction,
        buffers: [Address; 3],
        work: Work,
    ) -> Result<()> {
        self.state().counters.transforms.fetch_add(1, Relaxed);
        // SAFETY: the caller's promise. A plan is destroyed only after all work queued by the time
        // that its last holder lets go.
        self.submit(work, |context, stream| unsafe {
            context.run_fft(&mut **plan.handle.lock(), direction, buffers, stream)
        })
    }

    /// The handle for matrix products on this thread's compute stream.
    pub(super) fn blas(&self, op: &'static str) -> Result<BlasCell> {
        let (state, lane) = (self.state(), lane::current());
        let stream = state.stream(lane, Queue::Compute, op)?.raw;
        let cell = state.caches.blas.cell(lane, |key| *key == lane, || lane);
        let create = || {
            // SAFETY: the stream lives as long as the device.
            let blas = state.context.call(op, |context| unsafe { context.create_blas(stream) });
            shutdown::reached(Milestone::Blas);
            Ok(Mutex::new(OwnedHandle::new(blas?, &state.memory.mailbox)))
        };
        state.memory.with_memory(op, || cell.get_or_try_init(create).map(drop))?;
        Ok(cell)
    }

    /// Runs a batch of matrix products on this thread's compute stream.
    ///
    /// # Safety
    ///
    /// The handle is this thread's on this device. The matrices lie in memory of `work`, which says
    /// what is written.
    pub(super) unsafe fn gemm(
        &self,
        blas: &Mutex<OwnedHandle>,
        gemm: &Gemm,
        work: Work,
    ) -> Result<()> {
        self.state().memory.with_memory(work.site.op, || {
            // SAFETY: the caller's promise.
            self.submit(work.long(true), |context, stream| unsafe {
                context.gemm(&mut **blas.lock(), gemm, stream)
            })
        })
    }
}
