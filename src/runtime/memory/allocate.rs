//! Finding a block: in the cache if possible, else from the backend.

use std::cell::Cell;
use std::sync::Arc;

use super::{Allocator, Block};
use crate::backend::host::physical_memory;
use crate::error::{Error, Result};
use crate::id::{AllocKind, Backend, Site};
use crate::runtime::order::{self, Queue, Stream};

const SMALLEST: usize = 512;
/// The coarsest step between size classes, so that nearly all of a device can be asked for.
const LARGEST_STEP: usize = 2 << 20;

/// The size of the block for `bytes`: eight classes to a doubling, so at most 12.5% is wasted.
pub(in crate::runtime) fn size_class(bytes: usize) -> usize {
    let bytes = bytes.max(SMALLEST);
    bytes.next_multiple_of(((1 << bytes.ilog2()) / 8).min(LARGEST_STEP))
}

impl Allocator {
    /// A block with any contents, whose first use will be on this lane's `queue`.
    #[inline]
    pub fn allocate(
        &self,
        kind: AllocKind,
        bytes: usize,
        (lane, queue): (usize, Queue),
        site: Site,
    ) -> Result<Arc<Block>> {
        self.context.check()?;
        let stream = self.streams.get(lane, queue);
        let cached = self.block_cache(lane).open().take((kind, size_class(bytes)), stream, site);
        cached.map_or_else(|| self.allocate_slowly(kind, bytes, stream, site), Ok)
    }

    /// A block that nothing is using, if one can be had without releasing or waiting for anything.
    pub fn allocate_spare(&self, kind: AllocKind, bytes: usize, site: Site) -> Option<Arc<Block>> {
        self.context.check().ok()?;
        let cached = self.search((kind, size_class(bytes)), None, site);
        cached.or_else(|| self.obtain(kind, size_class(bytes), site, &Cell::new(false)).ok())
    }

    #[cold]
    fn allocate_slowly(
        &self,
        kind: AllocKind,
        bytes: usize,
        stream: Option<&Arc<Stream>>,
        site: Site,
    ) -> Result<Arc<Block>> {
        let class = (kind, size_class(bytes));
        if let Some(block) = self.search(class, stream, site) {
            return Ok(block);
        }
        let exact = bytes.max(1);
        if exact > self.capacity(kind) {
            return Err(self.out_of_memory(site.op, Some((kind, bytes))));
        }
        if self.throttle(site.op)?
            && let Some(block) = self.search(class, stream, site)
        {
            return Ok(block);
        }
        let at_limit = Cell::new(false);
        let obtain = |bytes: usize| self.obtain(kind, bytes, site, &at_limit);
        let obtained = self.retry_releasing(site.op, &at_limit, || {
            self.search(class, stream, site).map_or_else(|| obtain(class.1), Ok)
        });
        // The rounding to a size class must not be what makes a request fail.
        match obtained {
            Err(Error::OutOfMemory { .. }) if exact < class.1 => obtain(exact),
            other => other,
        }
        .map_err(|error| match error {
            Error::OutOfMemory { .. } => self.out_of_memory(site.op, Some((kind, bytes))),
            other => other,
        })
    }

    /// Looks for a block in every lane's cache, asking the backend how far its users have got.
    fn search(
        &self,
        class: (AllocKind, usize),
        stream: Option<&Arc<Stream>>,
        site: Site,
    ) -> Option<Arc<Block>> {
        let mut users = Vec::new();
        for cache in self.block_caches() {
            let mut bins = cache.open();
            if let Some(block) = bins.take(class, stream, site) {
                return Some(block);
            }
            users.extend(bins.candidates(class).flat_map(|block| block.unfinished(true)));
        }
        if users.is_empty() {
            return None;
        }
        order::poll(&users);
        self.block_caches().find_map(|cache| cache.open().take(class, stream, site))
    }

    /// The most that one block of this kind could ever be.
    fn capacity(&self, kind: AllocKind) -> usize {
        let accounts = self.accounts.lock();
        let on_device = self.context.info().total_memory;
        let physical = match kind {
            AllocKind::HostPinned => physical_memory(),
            AllocKind::Unified
                if accounts.oversubscribe && self.context.id.backend == Backend::Cuda =>
            {
                on_device.saturating_add(physical_memory())
            }
            AllocKind::Device | AllocKind::Unified => on_device,
        };
        physical.min(accounts.limit.unwrap_or(usize::MAX))
    }

    /// Waits while too many dropped blocks are still in use, and says whether it did.
    fn throttle(&self, op: &'static str) -> Result<bool> {
        let limit = self.accounts.lock().limit.unwrap_or(usize::MAX);
        let cap = (self.context.info().total_memory / 16).min(limit / 4);
        if self.dropped_bytes() <= cap {
            return Ok(false);
        }
        order::poll(self.pending().iter().flat_map(|(_, points)| points));
        let pending = self.pending();
        let mut total: usize = pending.iter().map(|(bytes, _)| bytes).sum();
        for (bytes, points) in &pending {
            if total <= cap {
                break;
            }
            points.iter().try_for_each(|point| point.wait_or_dead(op))?;
            total -= bytes;
        }
        Ok(true)
    }

    /// One attempt to get a new block from the backend. It notes whether the limit refused it.
    fn obtain(
        &self,
        kind: AllocKind,
        bytes: usize,
        site: Site,
        at_limit: &Cell<bool>,
    ) -> Result<Arc<Block>> {
        let refused = || crate::backend::Failure::OutOfMemory.into_error(site.op, self.context.id);
        at_limit.set(!self.accounts.lock().reserve(kind, bytes));
        if at_limit.get() {
            return Err(refused());
        }
        let address = match self.has_room(kind, bytes, site.op) {
            Ok(true) => self.context.call(site.op, |backend| backend.allocate(kind, bytes)),
            Ok(false) => Err(refused()),
            Err(error) => Err(error),
        };
        let mut accounts = self.accounts.lock();
        let address = address.inspect_err(|_| accounts.cancel(kind, bytes))?;
        let block = Block::new(address, bytes, kind, site);
        accounts.record_allocation(&block);
        Ok(block)
    }

    /// The driver grants unified memory far beyond what the GPU has, and some GPUs then hang.
    /// Pages that were never touched do not show in the free memory, so the accounts count too, and
    /// device memory may not take the room that such pages will need.
    fn has_room(&self, kind: AllocKind, bytes: usize, op: &'static str) -> Result<bool> {
        if kind == AllocKind::HostPinned {
            return Ok(true);
        }
        let (mut plain, mut unified) = (0, 0);
        for sibling in self.siblings.all().iter().filter(|sibling| !sibling.context.is_dead()) {
            let accounts = sibling.accounts.lock();
            plain += accounts.held_of(AllocKind::Device);
            unified +=
                if accounts.oversubscribe { 0 } else { accounts.held_of(AllocKind::Unified) };
        }
        let fits = plain + unified <= self.context.info().total_memory;
        if kind == AllocKind::Device || self.accounts.lock().oversubscribe {
            return Ok(fits || unified == 0);
        }
        Ok(fits && bytes <= self.context.call(op, |backend| backend.free_memory())?)
    }
}
