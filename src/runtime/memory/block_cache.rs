//! One lane's part of a device's cache: the blocks that its arrays have dropped.
//!
//! Drops arrive over a channel. A channel cannot be searched, so whoever looks for a block first
//! drains it into the bins. Lanes share nothing, so threads that each allocate and drop do not
//! slow each other.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender};
use rustc_hash::FxHashMap;

use super::Block;
use crate::backend::Heap;
use crate::id::Site;
use crate::runtime::order::Stream;
use crate::runtime::sync::{Mutex, MutexGuard};

/// How many blocks at each end of a bin are tried. The newest are likeliest to be the caller's
/// own, and the oldest to be finished.
const TRIES: usize = 4;

/// A heap and a size. Blocks of one class can stand in for each other.
pub(super) type BlockClass = (Heap, usize);

pub(in crate::runtime) struct BlockCache {
    sender: Sender<Arc<Block>>,
    receiver: Receiver<Arc<Block>>,
    bins: Mutex<Bins>,
}

#[derive(Default)]
pub(in crate::runtime) struct Bins {
    /// Oldest first.
    blocks: FxHashMap<BlockClass, VecDeque<Dropped>>,
    pub bytes: usize,
    /// How many blocks have gone to new arrays.
    pub reused: u64,
}

pub(in crate::runtime) struct Dropped {
    pub block: Arc<Block>,
    /// When the reclaimer first saw it here. Drops read no clock.
    pub seen: Option<Instant>,
}

impl Default for BlockCache {
    fn default() -> Self {
        let (sender, receiver) = crossbeam_channel::unbounded();
        Self { sender, receiver, bins: Mutex::default() }
    }
}

impl BlockCache {
    pub fn post(&self, block: Arc<Block>) {
        // The cache holds the receiver, so this cannot fail.
        let _ = self.sender.send(block);
    }

    /// Whether there is a drop that the reclaimer has not seen. The channel alone cannot tell, as
    /// any thread may have drained it.
    pub fn has_unseen_drop(&self) -> bool {
        self.open().blocks.values().flatten().any(|dropped| dropped.seen.is_none())
    }

    /// The bins, with every drop so far in them.
    #[inline]
    pub fn open(&self) -> MutexGuard<'_, Bins> {
        let mut bins = self.bins.lock();
        // Asking whether there is more costs far less than a receive that fails.
        while !self.receiver.is_empty()
            && let Ok(block) = self.receiver.try_recv()
        {
            bins.bytes += block.bytes;
            let bin = bins.blocks.entry((block.heap, block.bytes)).or_default();
            bin.push_back(Dropped { block, seen: None });
        }
        bins
    }
}

impl Bins {
    /// A block of this class that nothing but `stream` can still be using.
    #[inline]
    pub fn take(
        &mut self,
        class: BlockClass,
        stream: Option<&Arc<Stream>>,
        owner: Site,
    ) -> Option<Arc<Block>> {
        let bin = self.blocks.get_mut(&class)?;
        let found = ends(bin.len()).find(|&at| bin[at].block.try_adopt(stream, owner))?;
        self.bytes -= class.1;
        self.reused += 1;
        bin.remove(found).map(|dropped| dropped.block)
    }

    /// The oldest block of this class, in use or not, if there are at least `least` of them.
    pub fn take_pending(
        &mut self,
        class: BlockClass,
        least: usize,
        owner: Site,
    ) -> Option<Arc<Block>> {
        let bin = self.blocks.get_mut(&class).filter(|bin| bin.len() >= least)?;
        let found = bin.iter().position(|dropped| dropped.block.try_adopt_pending(owner))?;
        self.bytes -= class.1;
        self.reused += 1;
        bin.remove(found).map(|dropped| dropped.block)
    }

    /// The blocks that `take` would try.
    pub fn candidates(&self, class: BlockClass) -> impl Iterator<Item = &Block> {
        let bin = self.blocks.get(&class);
        bin.into_iter().flat_map(|bin| ends(bin.len()).map(|at| &*bin[at].block))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Block>> {
        self.blocks.values().flatten().map(|dropped| &dropped.block)
    }

    /// Moves the blocks that `choose` picks to `chosen`.
    pub fn remove(
        &mut self,
        chosen: &mut Vec<Arc<Block>>,
        mut choose: impl FnMut(&mut Dropped) -> bool,
    ) {
        self.blocks.retain(|_, bin| {
            bin.retain_mut(|dropped| {
                let goes = choose(dropped);
                if goes {
                    self.bytes -= dropped.block.bytes;
                    chosen.push(dropped.block.clone());
                }
                !goes
            });
            !bin.is_empty()
        });
    }
}

fn ends(len: usize) -> impl Iterator<Item = usize> {
    let older = len.saturating_sub(TRIES);
    (older..len).rev().chain(0..older.min(TRIES))
}
