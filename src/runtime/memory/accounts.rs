//! The account of what a device holds from its backend.
//!
//! It changes only when memory really is allocated or freed, never when a block is dropped or
//! reused.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Block;
use crate::backend::Heap;
use crate::id::AllocKind;
use crate::ir::Address;

#[derive(Default)]
pub(in crate::runtime) struct Accounts {
    blocks: FxHashMap<Address, Arc<Block>>,
    /// By [`AllocKind`], including allocations in progress.
    held: [usize; 3],
    /// What libraries hold for plans, by their own estimate: the sum of the [charges](super::Charge).
    pub charged: usize,
    pub peak: usize,
    pub limit: Option<usize>,
    /// Whether unified memory may exceed what the GPU has free.
    pub oversubscribe: bool,
    /// Whether any block has ever come from the pool.
    pub pool_has_served: bool,
    pub allocations: u64,
    /// By [`AllocKind`].
    pub frees: [u64; 3],
    pub freed_bytes: u64,
}

impl Accounts {
    pub fn held(&self) -> usize {
        self.held.iter().sum::<usize>() + self.charged
    }

    pub fn held_of(&self, kind: AllocKind) -> usize {
        self.held[kind as usize]
    }

    /// Counts `bytes` as held, if the limit allows. `record_allocation` or `cancel` follows.
    pub fn reserve(&mut self, kind: AllocKind, bytes: usize) -> bool {
        let fits = self.allows(bytes);
        if fits {
            self.held[kind as usize] += bytes;
        }
        fits
    }

    /// Adds `bytes` to the charges, if the limit allows.
    pub fn charge(&mut self, bytes: usize) -> bool {
        let fits = self.allows(bytes);
        if fits {
            self.charged += bytes;
            self.peak = self.peak.max(self.held());
        }
        fits
    }

    fn allows(&self, bytes: usize) -> bool {
        self.limit.is_none_or(|limit| self.held().saturating_add(bytes) <= limit)
    }

    pub fn cancel(&mut self, kind: AllocKind, bytes: usize) {
        self.held[kind as usize] -= bytes;
    }

    pub fn record_allocation(&mut self, block: &Arc<Block>) {
        self.blocks.insert(block.address, block.clone());
        self.peak = self.peak.max(self.held());
        self.allocations += 1;
        self.pool_has_served |= block.heap == Heap::Pool;
    }

    /// Removes a block that has been freed.
    pub fn record_free(&mut self, block: &Arc<Block>) {
        self.write_off(block);
        self.frees[block.kind() as usize] += 1;
        self.freed_bytes += block.bytes as u64;
    }

    /// Removes a block without counting a free.
    pub fn write_off(&mut self, block: &Arc<Block>) {
        // The backend may already have given the address to another block.
        if self.blocks.get(&block.address).is_some_and(|listed| Arc::ptr_eq(listed, block)) {
            self.blocks.remove(&block.address);
        }
        self.cancel(block.kind(), block.bytes);
    }

    pub fn blocks(&self) -> Vec<Arc<Block>> {
        self.blocks.values().cloned().collect()
    }
}
