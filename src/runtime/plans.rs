//! Running transforms and matrix products, through a device's cache of plans and handles.

use super::gate::{self, Milestone};
use super::lane::{self, LANES};
use super::lru::{Lru, Shortcut};
use super::mailbox::Resource;
use super::sync::Mutex;
use super::sync::atomic::Ordering::Relaxed;
use super::{Access, Device, Queue, Work};
use crate::error::Result;
use crate::id::Site;
use crate::ir::{Address, Direction, FftSpec, Gemm};
use crate::layout;

/// Up to this many elements each lane has its own plan, so that threads do not queue for one.
/// Larger plans can hold much memory, and take far longer to run than to queue for.
const OWN_PLAN_LEN: usize = 1 << 20;

#[derive(Default)]
pub(super) struct PlanCache {
    /// By transform, and by lane or [`LANES`] for a shared plan.
    fft: Lru<(FftSpec, usize), Plan, 256>,
    /// By lane.
    blas: Lru<usize, Mutex<Resource>, LANES>,
}

struct Plan {
    /// Locked, within a stream's turn, while its stream and work area are set and it is queued.
    handle: Mutex<Resource>,
    work_bytes: usize,
}

/// A transform on one device and thread. Keeping it spares the next run the search for its plan.
pub(crate) struct FftCall {
    spec: FftSpec,
    direction: Direction,
    plan: Shortcut<Plan>,
}

impl FftCall {
    pub fn new(spec: FftSpec, direction: Direction) -> Self {
        Self { spec, direction, plan: Shortcut::default() }
    }
}

impl PlanCache {
    pub fn len(&self) -> usize {
        self.fft.len()
    }

    pub fn clear(&self) {
        self.fft.clear();
        self.blas.clear();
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
        let core = self.core();
        core.link.check()?;
        let (spec, direction) = (&fft.spec, fft.direction);
        let cell = fft.plan.or(|| {
            let small = layout::count(&spec.lengths) * spec.batch <= OWN_PLAN_LEN;
            let owner = if small { lane::current() } else { LANES };
            let is_key = |key: &(FftSpec, usize)| key.0 == *spec && key.1 == owner;
            core.plans.fft.cell((spec, owner), is_key, || (spec.clone(), owner))
        });
        let plan = match cell.get() {
            Some(plan) => plan,
            None => core.with_memory(site.op, || {
                cell.get_or_try_init(|| {
                    let _span =
                        tracing::info_span!("plan_fft", device = %self.id(), ?spec).entered();
                    let planned = core.link.call(site.op, |context| context.plan_fft(spec));
                    gate::reached(Milestone::Fft);
                    planned.map(|planned| Plan {
                        handle: Mutex::new(Resource::new(planned.plan, &core.mailbox)),
                        work_bytes: planned.work_bytes,
                    })
                })
            })?,
        };

        core.counters.transforms.fetch_add(1, Relaxed);
        self.with_scratch(plan.work_bytes, Work::new(site, accesses), |work, area| {
            self.submit(work, |context, stream| {
                let handle = &mut *plan.handle.lock().object;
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
        let core = self.core();
        core.link.check()?;
        let lane = lane::current();
        let stream = core.stream(lane, Queue::Compute, site.op)?.raw;
        let cell = core.plans.blas.cell(lane, |key| *key == lane, || lane);
        let blas = core.with_memory(site.op, || {
            cell.get_or_try_init(|| {
                // SAFETY: the stream lives as long as the device.
                let blas =
                    core.link.call(site.op, |context| unsafe { context.create_blas(stream) });
                gate::reached(Milestone::Blas);
                Ok(Mutex::new(Resource::new(blas?, &core.mailbox)))
            })
        })?;
        core.with_memory(site.op, || {
            // SAFETY: the handle was made for this stream; the caller vouches for the matrices.
            self.submit(Work::new(site, accesses).long(true), |context, stream| unsafe {
                context.gemm(&mut *blas.lock().object, gemm, stream)
            })
        })
    }
}
