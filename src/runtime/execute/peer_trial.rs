//! Checking that data gets from one GPU to another unharmed.
//!
//! The trial runs once both GPUs have access to each other, so that nothing about the pair changes
//! after it. It makes every kind of access that the crate will, in both directions.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use super::{Access, Work};
use crate::backend::{Failure, Heap};
use crate::error::Result;
use crate::id::Site;
use crate::ir::Address;
use crate::runtime::device::{Allocation, Device};
use crate::runtime::order::Queue;

/// Enough to span pages, and to take the path that large copies take.
const BYTES: usize = 4 << 20;

/// A way in which one GPU touches another's memory. A pair is direct only if all of them work.
#[derive(Clone, Copy)]
enum PeerAccess {
    /// The destination's stream copies from the source.
    Copy,
}

impl PeerAccess {
    const ALL: [Self; 1] = [Self::Copy];

    /// Moves `BYTES` bytes between the mapped blocks of two GPUs, and waits for that on every path.
    fn transfer(self, to: &Allocation, from: &Allocation, site: Site) -> Result<()> {
        let accesses = [Access::write(to), Access::read(from).remote()];
        let peer = from.device().state().context.backend.as_peer();
        match self {
            // SAFETY: both blocks are mapped and have `BYTES` bytes, and the accesses are declared.
            Self::Copy => to.device().submit_and_wait(
                Work::new(site, &accesses).on(Queue::Upload),
                |backend, stream| unsafe {
                    backend.copy_from_peer(to.address(), peer, from.address(), BYTES, stream)
                },
            ),
        }
    }
}

pub(super) struct Trial {
    /// One on each GPU.
    blocks: [Arc<Allocation>; 2],
    site: Site,
}

impl Trial {
    /// Gets the memory, if that takes no release: a copy can always go through the host instead.
    pub fn prepare([first, second]: [&Device; 2], site: Site) -> Result<Self> {
        let block = |device: &Device| {
            let spare = device.allocate_spare(Heap::Plain, BYTES, site);
            spare.ok_or_else(|| Failure::OutOfMemory.into_error(site.op, device.id()))
        };
        Ok(Self { blocks: [block(first)?, block(second)?], site })
    }

    pub fn passes(self) -> Result<bool> {
        let [first, second] = &self.blocks;
        for access in PeerAccess::ALL {
            if !self.arrives(access, second, first)? || !self.arrives(access, first, second)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn arrives(&self, access: PeerAccess, to: &Allocation, from: &Allocation) -> Result<bool> {
        // Different each time, so that what an earlier transfer left in a block cannot pass.
        let salt = RandomState::new().hash_one(0) | 1;
        let sent: Vec<u64> = (1..=(BYTES / 8) as u64).map(|word| word.wrapping_mul(salt)).collect();
        let mut received = vec![0_u64; sent.len()];
        // SAFETY: the vector and the block both have `BYTES` bytes.
        unsafe { self.copy(from, true, from.address(), sent.as_ptr() as Address)? };
        access.transfer(to, from, self.site)?;
        // SAFETY: likewise.
        unsafe { self.copy(to, false, received.as_mut_ptr() as Address, to.address())? };
        Ok(received == sent)
    }

    /// Copies between host memory and `block`, which it may `write`, and waits.
    ///
    /// # Safety
    ///
    /// One address is the block's, and the other that of `BYTES` bytes which nothing else uses.
    unsafe fn copy(
        &self,
        block: &Allocation,
        write: bool,
        to: Address,
        from: Address,
    ) -> Result<()> {
        let access = [Access::new(block, write)];
        let work = Work::new(self.site, &access).on(Queue::Upload);
        // SAFETY: the caller's promise, and the copy is over when this returns.
        block.device().submit_and_wait(work, |backend, stream| unsafe {
            backend.copy(to, from, BYTES, stream)
        })
    }
}
