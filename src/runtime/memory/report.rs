//! Which arrays hold a device's memory.

use std::cmp::Reverse;
use std::fmt;
use std::panic::Location;

use super::Allocator;
use crate::id::AllocKind;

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
        live.sort_by_key(|live| (Reverse(live.bytes), live.kind, live.location));
        live
    }
}

/// A number of bytes, printed in the largest binary unit that suits it.
pub(super) struct Size(pub usize);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0.max(1).ilog2() / 10) as usize {
            0 => write!(f, "{} B", self.0),
            unit => {
                let name = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][unit - 1];
                write!(f, "{:.1} {name}", self.0 as f64 / (1_u64 << (10 * unit)) as f64)
            }
        }
    }
}

impl fmt::Display for LiveAllocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (file, line) = (self.location.file(), self.location.line());
        write!(f, "{} of {} memory from {} at {file}:{line}", Size(self.bytes), self.kind, self.op)
    }
}
