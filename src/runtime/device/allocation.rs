//! An array's hold on a block.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use super::Device;
use crate::backend::{Heap, UnifiedBacking};
use crate::error::Result;
use crate::id::{AllocKind, Site};
use crate::ir::Address;
use crate::runtime::memory::{Block, Deleter, Disposal, READBACK_BYTES};
use crate::runtime::order::{Completion, Queue, Use};
use crate::runtime::process::{lane, shutdown};
use crate::runtime::sync::Mutex;

/// Memory that knows its owner and how it was made.
///
/// It keeps its device alive. Dropping it sends the block to that device over a channel: no
/// backend call, no wait, and no panic.
pub(crate) struct Allocation {
    /// `Drop` moves it out, which spares two atomic operations.
    pub(in crate::runtime) block: ManuallyDrop<Arc<Block>>,
    /// How many bytes were asked for. The block can be larger.
    pub(in crate::runtime) bytes: usize,
    provider: Provider,
    device: Device,
    /// Whether other code lent it for reading only. No array has such memory, only expressions.
    pub read_only: bool,
}

enum Provider {
    /// From the device's allocator; it goes back to this lane's cache.
    Lane(usize),
    /// One of the device's buffers for small downloads. No array has one.
    Readback,
    /// From other code, which gets it back through the deleter.
    Foreign(Mutex<Option<Deleter>>),
}

impl Device {
    /// Memory with any contents, whose first use will be on this thread's `queue`.
    /// `bytes` has passed the check on shapes.
    pub(crate) fn allocate(
        &self,
        kind: AllocKind,
        bytes: usize,
        queue: Queue,
        site: Site,
    ) -> Result<Arc<Allocation>> {
        let lane = lane::current();
        let block = self.state().memory.allocate(kind, bytes, (lane, queue), site)?;
        Ok(Allocation::new(self, block, bytes, Provider::Lane(lane)))
    }

    /// The same for device memory and the compute stream, but `None` where something would have to
    /// be released for it.
    #[inline]
    pub(in crate::runtime) fn allocate_if_room(
        &self,
        bytes: usize,
        site: Site,
    ) -> Result<Option<Arc<Allocation>>> {
        let lane = lane::current();
        let block = self.state().memory.allocate_if_room(bytes, lane, site)?;
        Ok(block.map(|block| Allocation::new(self, block, bytes, Provider::Lane(lane))))
    }

    /// A pinned buffer for a small download, if one can be had at once.
    pub(in crate::runtime) fn readback_buffer(&self, site: Site) -> Option<Arc<Allocation>> {
        let block = self.state().memory.take_readback(site)?;
        Some(Allocation::new(self, block, READBACK_BYTES, Provider::Readback))
    }

    /// A block that nothing is using, if one can be had without releasing or waiting for anything.
    pub(crate) fn allocate_spare(
        &self,
        heap: Heap,
        bytes: usize,
        site: Site,
    ) -> Option<Arc<Allocation>> {
        let block = self.state().memory.allocate_spare(heap, bytes, site)?;
        Some(Allocation::new(self, block, bytes, Provider::Lane(lane::current())))
    }

    /// The same for a buffer that a copy passes through, which earlier copies may still be using.
    pub(crate) fn allocate_buffer(
        &self,
        kind: AllocKind,
        bytes: usize,
        site: Site,
    ) -> Option<Arc<Allocation>> {
        let lane = lane::current();
        let block = self.state().memory.allocate_buffer(kind, bytes, lane, site)?;
        Some(Allocation::new(self, block, bytes, Provider::Lane(lane)))
    }
}

impl Allocation {
    fn new(device: &Device, block: Arc<Block>, bytes: usize, provider: Provider) -> Arc<Self> {
        Arc::new(Self {
            block: ManuallyDrop::new(block),
            bytes,
            provider,
            device: device.clone(),
            read_only: false,
        })
    }

    /// Wraps other code's memory. `deleter` runs once, after every use, with the context bound.
    ///
    /// # Safety
    ///
    /// The memory is of this kind, `device` can reach it, and it stays valid until `deleter` runs.
    pub unsafe fn foreign(
        device: &Device,
        kind: AllocKind,
        address: Address,
        bytes: usize,
        read_only: bool,
        deleter: Box<dyn FnOnce() + Send>,
        site: Site,
    ) -> Arc<Self> {
        let provider = Provider::Foreign(Mutex::new(Some(deleter)));
        // Other code's device memory may well be a pool's, so peers are kept away from it.
        let block = ManuallyDrop::new(Block::new(address, bytes, Heap::of(kind, true), site));
        Arc::new(Self { block, bytes, provider, device: device.clone(), read_only })
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn kind(&self) -> AllocKind {
        self.block.kind()
    }

    pub fn address(&self) -> Address {
        self.block.address
    }

    pub(in crate::runtime) fn is_readback(&self) -> bool {
        matches!(self.provider, Provider::Readback)
    }

    pub(in crate::runtime) fn is_foreign(&self) -> bool {
        matches!(self.provider, Provider::Foreign(_))
    }

    /// Whether a GPU that has peer access to the owner can use this device memory.
    pub fn is_mapped_to_peers(&self) -> bool {
        self.block.heap == Heap::Plain
    }

    /// Whether the driver knows the memory as managed. Pinned memory can stand in for unified.
    pub fn is_managed(&self) -> bool {
        let stands_in = self.device.state().context.info().unified == UnifiedBacking::Pinned;
        self.kind() == AllocKind::Unified && (!stands_in || self.is_foreign())
    }

    /// Notes that the driver has lasting advice about the memory, which must not reach another
    /// array. The block is then freed rather than reused.
    pub fn note_advice(&self) {
        self.block.retire();
    }

    /// Blocks until the host may read the memory, or with `write`, write it. Where the wait for an
    /// event fails, it waits for the whole stream. After an error, work may still use the memory.
    ///
    /// It fails if any device whose work the values were computed from has faulted.
    pub fn finish(&self, write: bool, op: &'static str) -> Result<()> {
        self.finish_for(&Use::whole(write), op)
    }

    /// A future that is ready when the host may read the memory, as far as the work that has been
    /// queued until now goes. It fails as [`finish`](Self::finish) does.
    pub fn written(&self, op: &'static str) -> impl Future<Output = Result<()>> + Send + use<> {
        let completion = self.completion(op);
        async move { completion?.await }
    }

    /// Whether that future would be ready at once.
    pub fn is_written(&self, op: &'static str) -> Result<bool> {
        self.completion(op)?.is_done()
    }

    fn completion(&self, op: &'static str) -> Result<Completion> {
        // Binding finds out whether the memory has been lost to a reset.
        drop(self.device.state().context.bind(op)?);
        Ok(Completion::new(self.block.unfinished(false), op))
    }

    /// [`finish`](Self::finish) for a part of the memory.
    pub(in crate::runtime) fn finish_for(&self, usage: &Use, op: &'static str) -> Result<()> {
        // Binding finds out whether the memory has been lost to a reset.
        drop(self.device.state().context.bind(op)?);
        self.block.unfinished_for(usage).iter().try_for_each(|point| {
            point.finish(op).or_else(|error| {
                tracing::debug!(%error, "waiting for a whole stream, as its event failed");
                point.stream.finish_without_event(point.ticket, op)
            })
        })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let (block, state) = (unsafe { ManuallyDrop::take(&mut self.block) }, self.device.state());
        match &self.provider {
            Provider::Lane(_) | Provider::Readback if shutdown::is_forked() => {}
            Provider::Readback => state.memory.readbacks.lock().put_back(block),
            Provider::Lane(lane) => state.memory.take_back(block, *lane),
            Provider::Foreign(deleter) => {
                if let Some(deleter) = deleter.lock().take() {
                    state.memory.mailbox.post(Disposal::Foreign(block, deleter));
                }
            }
        }
    }
}
