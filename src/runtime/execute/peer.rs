//! Direct copies between two devices, for the pairs that can be trusted with them.

use std::sync::{Arc, Weak};

use super::{Access, Work};
use crate::error::Result;
use crate::id::{AllocKind, Site};
use crate::ir::Address;
use crate::runtime::device::{Allocation, Device};
use crate::runtime::order::{DeviceContext, Queue};
use crate::runtime::sync::atomic::Ordering::Relaxed;

/// The size of the trial copy.
const TRIAL_BYTES: usize = 4096;

impl Device {
    /// Whether copies from `source` to this device go straight from one to the other, rather than
    /// through pinned host memory.
    ///
    /// Some machines report peer access and then corrupt the copies, so the first call for a pair
    /// makes a trial copy and checks it.
    #[track_caller]
    pub fn copies_directly_from(&self, source: &Device) -> Result<bool> {
        self.is_direct(source, Site::here("copies_directly_from"))
    }

    /// With `false`, copies between this device and others always go through pinned host memory.
    pub fn set_direct_copies(&self, allowed: bool) {
        self.state().peers.disabled.store(!allowed, Relaxed);
    }

    pub(crate) fn allows_direct_copies(&self) -> bool {
        !self.state().peers.disabled.load(Relaxed)
    }

    pub(crate) fn is_direct(&self, source: &Device, site: Site) -> Result<bool> {
        self.state().context.check()?;
        if source == self {
            return Ok(true);
        }
        let (peers, context) = (&self.state().peers, &source.state().context);
        let disabled = !self.allows_direct_copies() || !source.allows_direct_copies();
        if disabled || source.backend() != self.backend() {
            return Ok(false);
        }
        let is_source =
            |known: &&(Weak<DeviceContext>, bool)| known.0.as_ptr() == Arc::as_ptr(context);
        if let Some(&(_, direct)) = peers.verdicts.lock().iter().find(is_source) {
            return Ok(direct);
        }
        drop(context.bind(site.op)?);
        let connected = self
            .state()
            .context
            .call(site.op, |backend| backend.connect(context.backend.as_peer()))?;
        let direct = connected && self.trial(source, site)?;
        if connected && !direct {
            tracing::warn!(from = %source.id(), to = %self.id(), "a direct copy came out wrong; using host memory");
        }
        let mut verdicts = peers.verdicts.lock();
        verdicts.retain(|known| known.0.strong_count() > 0);
        verdicts.push((Arc::downgrade(context), direct));
        Ok(direct)
    }

    fn trial(&self, source: &Device, site: Site) -> Result<bool> {
        // Different each time, so that what an earlier trial left in a block cannot pass.
        let salt = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0);
        let words = 1..=(TRIAL_BYTES / 8) as u64;
        let sent: Vec<u64> = words.map(|word| word.wrapping_mul(salt | 1)).collect();
        let mut received = vec![0_u64; sent.len()];
        let from = source.allocate(AllocKind::Device, TRIAL_BYTES, Queue::Upload, site)?;
        let to = self.allocate(AllocKind::Device, TRIAL_BYTES, Queue::Upload, site)?;
        let (upload, download) = ([Access::write(&from)], [Access::read(&to)]);
        // SAFETY: all four buffers have `TRIAL_BYTES`, and the copies on the vectors are waited for.
        unsafe {
            source.submit_and_wait(
                Work::new(site, &upload).on(Queue::Upload),
                |context, stream| {
                    context.copy(from.address(), sent.as_ptr() as Address, TRIAL_BYTES, stream)
                },
            )?;
            self.copy_from_peer((&to, to.address()), (&from, from.address()), TRIAL_BYTES, site)?;
            self.submit_and_wait(
                Work::new(site, &download).on(Queue::Upload),
                |context, stream| {
                    context.copy(
                        received.as_mut_ptr() as Address,
                        to.address(),
                        TRIAL_BYTES,
                        stream,
                    )
                },
            )?;
        }
        Ok(received == sent)
    }

    /// Copies from another device's memory to this one's, on this thread's upload stream.
    ///
    /// # Safety
    ///
    /// The devices are connected, and each address starts `bytes` bytes within its allocation.
    pub(crate) unsafe fn copy_from_peer(
        &self,
        to: (&Allocation, Address),
        from: (&Allocation, Address),
        bytes: usize,
        site: Site,
    ) -> Result<()> {
        let peer = from.0.device().state().context.backend.as_peer();
        let accesses = [Access::write(to.0), Access::read_remote(from.0)];
        // SAFETY: the caller's promise.
        self.submit(Work::new(site, &accesses).on(Queue::Upload), |context, stream| unsafe {
            context.copy_from_peer(to.1, peer, from.1, bytes, stream)
        })
    }
}
