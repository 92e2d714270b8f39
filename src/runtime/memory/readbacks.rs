//! A device's pinned buffers for small downloads.
//!
//! They are kept apart from the cache and its accounts, like streams and events: a download changes
//! no statistic, and needs no room under the limit.

use std::sync::Arc;

use super::{Allocator, Block};
use crate::backend::Heap;
use crate::id::Site;
use crate::runtime::process::lane::LANES;

pub(in crate::runtime) const READBACK_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(in crate::runtime) struct Readbacks {
    idle: Vec<Arc<Block>>,
    /// How many exist. One is made for each download that is under way at once, up to [`LANES`].
    count: usize,
}

impl Readbacks {
    pub fn put_back(&mut self, block: Arc<Block>) {
        block.disown();
        self.idle.push(block);
    }

    /// Gives up the idle buffers that no work uses, for the reclaimer to free.
    pub(super) fn take_unused(&mut self) -> Vec<Arc<Block>> {
        let unused: Vec<_> = self.idle.extract_if(.., |block| block.is_unused()).collect();
        self.count -= unused.len();
        unused
    }
}

impl Allocator {
    /// A buffer, if one can be had without releasing or waiting for anything.
    pub fn take_readback(&self, site: Site) -> Option<Arc<Block>> {
        self.context.check().ok()?;
        {
            let mut readbacks = self.readbacks.lock();
            if !readbacks.idle.is_empty() || readbacks.count == LANES {
                return readbacks.idle.pop();
            }
            readbacks.count += 1;
        }
        let made =
            self.context.call(site.op, |backend| backend.allocate(Heap::Pinned, READBACK_BYTES));
        let address = made.inspect_err(|_| self.readbacks.lock().count -= 1).ok()?;
        Some(Block::new(address, READBACK_BYTES, Heap::Pinned, site))
    }
}
