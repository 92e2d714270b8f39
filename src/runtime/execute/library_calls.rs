//! Running transforms and matrix products, through a device's cache of plans and handles.

use super::{Access, Work};
use crate::error::Result;
use crate::id::Site;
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

/// A transform on one device and thread. Keeping it spares the next run the search for its plan.
pub(crate) struct FftCall {
    spec: FftSpec,
    direction: Direction,
    plan: Shortcut<CachedFftPlan>,
}

impl FftCall {
    pub fn new(spec: FftSpec, direction: Direction) -> Self {
        Self { spec, direction, plan: Shortcut::default() }
    }
}

impl Device {
    /// Runs a transform on this thread's compute stream.
    ///
    /// # Safety
    ///
    /// `input` and `output` suit the transform and lie in memory of `accesses`, which say what is
    /// written. No other device has run `fft`.
    pub(crate) unsafe fn fft(
        &self,
        fft: &mut FftCall,
        [input, output]: [Address; 2],
        accesses: &[Access],
        site: Site,
    ) -> Result<()> {
        let state = self.state();
        state.context.check()?;
        let (spec, direction) = (&fft.spec, fft.direction);
        let cell = fft.plan.or(|| {
            let small = layout::count(&spec.lengths) * spec.batch <= OWN_PLAN_LEN;
            let owner = if small { lane::current() } else { LANES };
            let is_key = |key: &(FftSpec, usize)| key.0 == *spec && key.1 == owner;
            state.caches.fft_plans.cell((spec, owner), is_key, || (spec.clone(), owner))
        });
        let plan = match cell.get() {
            Some(plan) => plan,
            None => state.memory.with_memory(site.op, || {
                cell.get_or_try_init(|| {
                    let _span =
                        tracing::info_span!("plan_fft", device = %self.id(), ?spec).entered();
                    let planned = state.context.call(site.op, |context| context.plan_fft(spec));
                    shutdown::reached(Milestone::Fft);
                    planned.map(|planned| CachedFftPlan {
                        handle: Mutex::new(OwnedHandle::new(planned.plan, &state.memory.mailbox)),
                        work_bytes: planned.work_bytes,
                    })
                })
            })?,
        };

        state.counters.transforms.fetch_add(1, Relaxed);
        self.with_scratch(plan.work_bytes, Work::new(site, accesses), |work, area| {
            self.submit(work, |context, stream| {
                let handle = &mut **plan.handle.lock();
                // SAFETY: the plan is for `spec` and has its work area, and is retired only after
                // all work queued by then. The caller vouches for the buffers.
                unsafe { context.run_fft(handle, direction, [input, output, area], stream) }
            })
        })
    }

    /// Runs a batch of matrix products on this thread's compute stream.
    ///
    /// # Safety
    ///
    /// The matrices lie in memory of `accesses`, which say what is written.
    pub(crate) unsafe fn gemm(&self, gemm: &Gemm, accesses: &[Access], site: Site) -> Result<()> {
        let state = self.state();
        state.context.check()?;
        let lane = lane::current();
        let stream = state.stream(lane, Queue::Compute, site.op)?.raw;
        let cell = state.caches.blas.cell(lane, |key| *key == lane, || lane);
        let blas = state.memory.with_memory(site.op, || {
            cell.get_or_try_init(|| {
                // SAFETY: the stream lives as long as the device.
                let blas =
                    state.context.call(site.op, |context| unsafe { context.create_blas(stream) });
                shutdown::reached(Milestone::Blas);
                Ok(Mutex::new(OwnedHandle::new(blas?, &state.memory.mailbox)))
            })
        })?;
        state.memory.with_memory(site.op, || {
            // SAFETY: the handle was made for this stream; the caller vouches for the matrices.
            self.submit(Work::new(site, accesses).long(true), |context, stream| unsafe {
                context.gemm(&mut **blas.lock(), gemm, stream)
            })
        })
    }
}
