//! A piece of memory, and the record of the work that uses it.
//!
//! The record belongs to the block and outlives each array that borrows it. So whatever next uses
//! a recycled block, on a device or on the host, is ordered after the previous array's work.

use std::sync::Arc;

use crate::backend::Heap;
use crate::id::{AllocKind, Site};
use crate::ir::Address;
use crate::runtime::order::{Points, Stream, Turn, UseRecord};
use crate::runtime::sync::Mutex;

pub(in crate::runtime) type Deleter = Box<dyn FnOnce() + Send>;

pub(in crate::runtime) struct Block {
    pub address: Address,
    pub bytes: usize,
    pub heap: Heap,
    state: Mutex<BlockState>,
}

#[derive(Default)]
struct BlockState {
    uses: UseRecord,
    /// The call that made the array which has the block now, if any has.
    owner: Option<Site>,
    /// Whether the block is to be freed rather than reused.
    retired: bool,
}

impl Block {
    pub fn new(address: Address, bytes: usize, heap: Heap, owner: Site) -> Arc<Self> {
        let state = Mutex::new(BlockState { owner: Some(owner), ..BlockState::default() });
        Arc::new(Self { address, bytes, heap, state })
    }

    #[inline]
    pub fn kind(&self) -> AllocKind {
        self.heap.kind()
    }

    pub fn owner(&self) -> Option<Site> {
        self.state.lock().owner
    }

    pub fn disown(&self) {
        self.state.lock().owner = None;
    }

    pub fn retire(&self) {
        self.state.lock().retired = true;
    }

    pub fn is_retired(&self) -> bool {
        self.state.lock().retired
    }

    /// Hands the block to a new array, if `stream` already follows all that can still be using it.
    #[inline]
    pub fn try_adopt(&self, stream: Option<&Arc<Stream>>, owner: Site) -> bool {
        let mut state = self.state.lock();
        let free = !state.retired && state.uses.try_reuse(stream);
        if free {
            state.owner = Some(owner);
        }
        free
    }

    /// Hands the block to a new owner whatever still uses it. That is as safe, since the record
    /// stays, but the owner's work then waits for the earlier work.
    pub fn try_adopt_pending(&self, owner: Site) -> bool {
        let mut state = self.state.lock();
        if !state.retired {
            state.uses.forget_ended();
            state.owner = Some(owner);
        }
        !state.retired
    }

    /// [`UseRecord::try_use`]. Checking and recording under one lock is what orders two threads
    /// that race for a block.
    pub fn try_use(
        &self,
        stream: &Arc<Stream>,
        turn: &Turn,
        ticket: u64,
        write: bool,
        missing: &mut Points,
    ) {
        self.state.lock().uses.try_use(stream, turn, ticket, write, missing);
    }

    /// The work, not known to have run, that a read or a write has to follow.
    pub fn unfinished(&self, write: bool) -> Points {
        self.state.lock().uses.unfinished(write)
    }

    /// Whether every use is known to have ended. It makes no backend call.
    pub fn is_unused(&self) -> bool {
        self.state.lock().uses.all_ended()
    }
}
