//! Launching kernels, through a device's cache of loaded modules.

use smallvec::SmallVec;

use super::{Access, Work};
use crate::backend::Schedule;
use crate::element::DType;
use crate::error::Result;
use crate::id::{AllocKind, Site};
use crate::ir::Kernel;
use crate::layout;
use crate::runtime::caches::Shortcut;
use crate::runtime::device::Device;
use crate::runtime::memory::OwnedHandle;
use crate::runtime::order::Queue;
use crate::runtime::process::shutdown::{self, Milestone};
use crate::runtime::sync::atomic::Ordering::Relaxed;

/// A kernel with more steps than this, over all its indices, is not over in microseconds.
const BRIEF_STEPS: usize = 1 << 24;

/// How one device runs a kernel. Keeping it spares the next launch the search for its module.
pub(crate) struct Prepared {
    schedule: Schedule,
    long: bool,
    module: Shortcut<OwnedHandle>,
}

impl Device {
    /// Whether kernels should do the transforms of signals of this type and length themselves.
    pub(crate) fn fuses_transforms(&self, signal: DType, len: usize) -> bool {
        self.state().context.backend.fuses_transforms(signal, len)
    }

    /// A number that no other device ever has, not even this GPU's after a reset.
    pub(crate) fn serial(&self) -> u64 {
        self.state().serial
    }

    /// Simplifies a kernel and decides how to run it. An empty one has nothing to run.
    pub(crate) fn prepare_kernel(&self, kernel: &mut Kernel) -> Result<Option<Prepared>> {
        let context = &self.state().context;
        context.check()?;
        let len = layout::count(&kernel.shape);
        Ok((len > 0).then(|| {
            kernel.simplify();
            let long = len.saturating_mul(kernel.program.values.len()) > BRIEF_STEPS;
            Prepared {
                schedule: context.backend.schedule(kernel),
                long,
                module: Shortcut::default(),
            }
        }))
    }

    /// Runs a kernel on this thread's compute stream.
    ///
    /// # Safety
    ///
    /// The kernel touches only memory of `accesses`, and writes only what they say it does. This
    /// device prepared it. Since then only its scalars' values can have changed, and its addresses
    /// by multiples of 16 bytes.
    pub(crate) unsafe fn launch(
        &self,
        kernel: &Kernel,
        prepared: &mut Prepared,
        accesses: &[Access],
        site: Site,
    ) -> Result<()> {
        let state = self.state();
        state.context.check()?;
        let Prepared { schedule, long, module } = prepared;
        let cell = module.or(|| {
            state.caches.kernels.cell(
                (&kernel.program, &schedule.key),
                |(program, key)| *program == kernel.program && *key == schedule.key,
                || (kernel.program.clone(), schedule.key.clone()),
            )
        });
        let module = match cell.get() {
            Some(module) => module,
            None => state.memory.with_memory(site.op, || {
                cell.get_or_try_init(|| {
                    let module =
                        state.context.call(site.op, |context| context.load(kernel, schedule));
                    shutdown::reached(Milestone::Compiler);
                    Ok(OwnedHandle::new(module?, &state.memory.mailbox))
                })
            })?,
        };

        state.counters.kernels.fetch_add(1, Relaxed);
        self.with_scratch(
            schedule.scratch_bytes,
            Work::new(site, accesses).long(*long),
            |work, scratch| {
                // SAFETY: the module was loaded for this kernel and schedule, and is retired only
                // after all work queued by then. The caller vouches for the addresses.
                self.submit(work, |context, stream| unsafe {
                    context.launch(&**module, kernel, schedule, scratch, stream)
                })
            },
        )
    }

    /// Adds `bytes` of scratch memory to some work. It comes from the cache and goes straight
    /// back, so all work on one stream shares it.
    pub(super) fn with_scratch(
        &self,
        bytes: usize,
        work: Work,
        run: impl FnOnce(Work, crate::ir::Address) -> Result<()>,
    ) -> Result<()> {
        if bytes == 0 {
            return run(work, 0);
        }
        let scratch = self.allocate(AllocKind::Device, bytes, Queue::Compute, work.site)?;
        let mut accesses = SmallVec::<[Access; 8]>::from_slice(work.accesses);
        accesses.push(Access::write(&scratch));
        run(work.with(&accesses), scratch.address())
    }
}
