//! Finding a block: in the cache if possible, else from the backend.

use std::cell::Cell;
use std::sync::Arc;

use super::block_cache::BlockClass;
use super::{Allocator, Block};
use crate::backend::{Failure, Heap};
use crate::error::{Error, Result};
use crate::id::{AllocKind, Site};
use crate::ir::Address;
use crate::runtime::order::{self, Queue, Stream};

const SMALLEST: usize = 512;
/// The coarsest step between size classes, so that nearly all of a device can be asked for.
const LARGEST_STEP: usize = 2 << 20;

/// With this many buffers of a class still in use, a copy queues up for one of them.
const BUFFERS_IN_FLIGHT: usize = 3;

/// The size of the block for `bytes`: eight classes to a doubling, so at most 12.5% is wasted.
pub(in crate::runtime) fn size_class(bytes: usize) -> usize {
    let bytes = bytes.max(SMALLEST);
    let step: usize = ((1 << bytes.ilog2()) / 8).min(LARGEST_STEP);
    // The step is a power of two, and a division here would be much of an allocation's time.
    (bytes + step - 1) & !(step - 1)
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
        let (heap, stream) = (self.heap(kind), self.streams.get(lane, queue));
        let cached = self.block_cache(lane).open().take((heap, size_class(bytes)), stream, site);
        cached.map_or_else(|| self.allocate_slowly(heap, bytes, stream, site), Ok)
    }

    /// The same for device memory, but `None` where something would have to be released for it.
    #[inline]
    pub fn allocate_if_room(
        &self,
        bytes: usize,
        lane: usize,
        site: Site,
    ) -> Result<Option<Arc<Block>>> {
        self.context.check()?;
        let class = (self.heap(AllocKind::Device), size_class(bytes));
        let stream = self.streams.get(lane, Queue::Compute);
        let cached = self.block_cache(lane).open().take(class, stream, site);
        let mut found = cached.or_else(|| self.search(class, stream, site));
        if found.is_none() && self.throttle(site.op)? {
            found = self.search(class, stream, site);
        }
        Ok(found.or_else(|| self.obtain(class.0, class.1, site, &Cell::new(false)).ok()))
    }

    /// A block that nothing is using, if one can be had without releasing or waiting for anything.
    pub fn allocate_spare(&self, heap: Heap, bytes: usize, site: Site) -> Option<Arc<Block>> {
        self.context.check().ok()?;
        let cached = self.search((heap, size_class(bytes)), None, site);
        cached.or_else(|| self.obtain(heap, size_class(bytes), site, &Cell::new(false)).ok())
    }

    /// A buffer for a copy to pass through, if one can be had without releasing or waiting for
    /// anything. It may still be in use, and the copy then waits its turn on the device. So any
    /// number of copies in flight share a few buffers.
    pub fn allocate_buffer(
        &self,
        kind: AllocKind,
        bytes: usize,
        lane: usize,
        site: Site,
    ) -> Option<Arc<Block>> {
        self.context.check().ok()?;
        let heap = self.heap(kind);
        let pending = |least| {
            self.block_cache(lane).open().take_pending((heap, size_class(bytes)), least, site)
        };
        pending(BUFFERS_IN_FLIGHT)
            .or_else(|| self.allocate_spare(heap, bytes, site))
            .or_else(|| pending(1))
    }

    #[cold]
    fn allocate_slowly(
        &self,
        heap: Heap,
        bytes: usize,
        stream: Option<&Arc<Stream>>,
        site: Site,
    ) -> Result<Arc<Block>> {
        let (kind, class) = (heap.kind(), (heap, size_class(bytes)));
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
        let obtain = |bytes: usize| self.obtain(heap, bytes, site, &at_limit);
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
        class: BlockClass,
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
        heap: Heap,
        bytes: usize,
        site: Site,
        at_limit: &Cell<bool>,
    ) -> Result<Arc<Block>> {
        let kind = heap.kind();
        let refused = || Failure::OutOfMemory.into_error(site.op, self.context.id);
        at_limit.set(!self.accounts.lock().reserve(kind, bytes));
        if at_limit.get() {
            return Err(refused());
        }
        let allocated = match self.has_room(kind, bytes, site.op) {
            Ok(true) => self.ask_backend(heap, bytes, site.op),
            Ok(false) => Err(refused()),
            Err(error) => Err(error),
        };
        let mut accounts = self.accounts.lock();
        let (heap, address) = allocated.inspect_err(|_| accounts.cancel(kind, bytes))?;
        let block = Block::new(address, bytes, heap, site);
        accounts.record_allocation(&block);
        Ok(block)
    }

    /// Where address space is limited, a driver can make a pool and then fail its first
    /// allocation. If plain memory can be had just then, the pool is of no use.
    fn ask_backend(&self, heap: Heap, bytes: usize, op: &'static str) -> Result<(Heap, Address)> {
        let ask =
            |heap| self.context.call(op, |backend| Ok((heap, backend.allocate(heap, bytes)?)));
        match ask(heap) {
            Err(Error::OutOfMemory { .. })
                if heap == Heap::Pool && !self.accounts.lock().pool_has_served =>
            {
                let plain = ask(Heap::Plain)?;
                tracing::warn!(device = %self.context.id, "the memory pool gives nothing; going without");
                self.stop_using_pool();
                Ok(plain)
            }
            asked => asked,
        }
    }
}
