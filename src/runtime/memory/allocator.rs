//! The memory of one device, as its users and its reclaimer share it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use once_cell::sync::Lazy;

use super::accounts::Accounts;
use super::block_cache::BlockCache;
use super::reclaimer::ReclaimerCounters;
use super::{Block, Mailbox, Readbacks};
use crate::backend::Heap;
use crate::id::{AllocKind, Backend};
use crate::runtime::order::{DeviceContext, Points, Streams};
use crate::runtime::process::lane;
use crate::runtime::sync::{Mutex, Padded};

/// Holding an allocator does not keep its device open.
pub(in crate::runtime) struct Allocator {
    pub context: Arc<DeviceContext>,
    /// The reclaimer polls these, and destroys them when the device closes.
    pub streams: Streams,
    pub mailbox: Arc<Mailbox>,
    pub accounts: Mutex<Accounts>,
    pub readbacks: Mutex<Readbacks>,
    pub counters: ReclaimerCounters,
    pub(super) siblings: Arc<Siblings>,
    pub(super) handles: Arc<dyn Evict>,
    /// Whether new device memory comes from the pool.
    pooled: AtomicBool,
    /// By lane.
    block_caches: Box<[Padded<BlockCache>]>,
}

/// A device's caches of modules and library handles, which hold memory outside its blocks.
pub(in crate::runtime) trait Evict: Send + Sync {
    /// Drops every entry, which sends its handle to the reclaimer.
    fn evict_all(&self);
}

/// The allocators that share one GPU's memory: one for each context. A host device has no sibling.
#[derive(Default)]
pub(in crate::runtime) struct Siblings(Mutex<Vec<Weak<Allocator>>>);

/// The allocators of all GPUs.
static ALL_GPUS: Lazy<Siblings> = Lazy::new(Siblings::default);

impl Siblings {
    pub fn add(&self, allocator: &Arc<Allocator>) {
        self.push(allocator);
        if allocator.context.id.backend == Backend::Cuda {
            ALL_GPUS.push(allocator);
        }
    }

    fn push(&self, allocator: &Arc<Allocator>) {
        let mut all = self.0.lock();
        all.retain(|known| known.strong_count() > 0);
        all.push(Arc::downgrade(allocator));
    }

    pub fn all(&self) -> Vec<Arc<Allocator>> {
        self.0.lock().iter().filter_map(Weak::upgrade).collect()
    }
}

impl Allocator {
    pub fn new(
        context: Arc<DeviceContext>,
        siblings: Arc<Siblings>,
        handles: Arc<dyn Evict>,
    ) -> Arc<Self> {
        Arc::new(Self {
            pooled: AtomicBool::new(context.info().has_pool),
            context,
            streams: Streams::new(),
            mailbox: Arc::default(),
            accounts: Mutex::default(),
            readbacks: Mutex::default(),
            counters: ReclaimerCounters::default(),
            siblings,
            handles,
            block_caches: (0..lane::count()).map(|_| Padded::default()).collect(),
        })
    }

    /// The allocators of other GPUs, whose work a free here can wait for and hold up. The driver
    /// must unmap the block from every GPU that can reach it. For unified and pinned memory those
    /// are all, and for other memory all direct peers, which any code in the process can add.
    pub(super) fn other_gpus(&self) -> Vec<Arc<Self>> {
        let mut all =
            if self.context.id.backend == Backend::Cuda { ALL_GPUS.all() } else { vec![] };
        all.retain(|other| !Arc::ptr_eq(&other.siblings, &self.siblings));
        all
    }

    /// Where new memory of this kind comes from.
    #[inline]
    pub fn heap(&self, kind: AllocKind) -> Heap {
        Heap::of(kind, self.pooled.load(Relaxed))
    }

    /// Takes all later device memory from [`Heap::Plain`]. Cached blocks of the pool expire.
    pub fn stop_using_pool(&self) {
        self.pooled.store(false, Relaxed);
    }

    /// Takes back the block of an array that has been dropped. It neither waits nor calls the
    /// backend.
    #[inline]
    pub fn take_back(&self, block: Arc<Block>, lane: usize) {
        block.disown();
        self.block_cache(lane).post(block);
        self.mailbox.wake();
    }

    #[inline]
    pub(super) fn block_cache(&self, lane: usize) -> &BlockCache {
        &self.block_caches[lane].0
    }

    pub(super) fn block_caches(&self) -> impl Iterator<Item = &BlockCache> {
        self.block_caches.iter().map(|cache| &cache.0)
    }

    /// The bytes of dropped blocks, in use or not.
    pub fn dropped_bytes(&self) -> usize {
        self.block_caches().map(|cache| cache.open().bytes).sum()
    }

    /// How many blocks have gone from the cache to new arrays.
    pub fn reuses(&self) -> u64 {
        self.block_caches().map(|cache| cache.open().reused).sum()
    }

    /// Each dropped block that may still be in use, as its size and the work to wait for.
    pub fn pending(&self) -> Vec<(usize, Points)> {
        let mut pending = Vec::new();
        for cache in self.block_caches() {
            let bins = cache.open();
            let open = bins.iter().filter(|block| !block.is_unused());
            pending.extend(open.map(|block| (block.bytes, block.unfinished(true))));
        }
        pending
    }
}
