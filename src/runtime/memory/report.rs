//! Which arrays hold a device's memory.

use crate::id::Size;
use std::cmp::Reverse;
use std::fmt;
use std::panic::Location;

use super::Allocator;
use crate::id::AllocKind;
use crate::shared_sort::SharedSort;

/// One block that an array holds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LiveAllocation {
    /// The block's size.
    pub bytes: usize,
    /// Its kind of memory.
    pub kind: AllocKind,
    /// The operation that made the array.
    pub op: &'static str,
    /// The line that called that operation.
    pub location: &'static Location<'static>,
}

impl Allocator {
    /// The blocks that arrays hold, largest first.
    pub fn live(&self) -> Vec<LiveAllocation> {
        let blocks = self.accounts.lock().blocks();
        let owned = blocks.iter().filter_map(|block| {
            let site = block.owner()?;
            Some(LiveAllocation {
                bytes: block.bytes,
                kind: block.kind(),
                op: site.op,
                location: site.at,
            })
        });
        let mut live: Vec<_> = owned.collect();
        live.order_by_key(|live| (Reverse(live.bytes), live.kind, live.location));
        live
    }
}

impl fmt::Display for LiveAllocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (file, line) = (self.location.file(), self.location.line());
        write!(f, "{} of {} memory from {} at {file}:{line}", Size(self.bytes), self.kind, self.op)
    }
}
