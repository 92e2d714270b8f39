//! When a dropped block is freed.

use std::time::Duration;

use super::Release;
use crate::backend::Heap;

/// How long a block stays cached. Those of other heaps than the pool cost far more to free and
/// to make.
pub(super) const KEEP_POOLED: Duration = Duration::from_secs(2);
const KEEP_OTHERS: Duration = Duration::from_secs(10);

/// What the reclaimer knows of one dropped block.
#[derive(Clone, Copy, Debug)]
pub(super) struct DroppedFacts {
    /// Whether some use, on any stream of any device, is not known to have ended.
    pub in_use: bool,
    pub heap: Heap,
    /// Whether no array may have it again.
    pub retired: bool,
    /// The time since the reclaimer first saw it in the cache.
    pub age: Duration,
    /// Whether the cache has room for it, beside the blocks that it keeps already.
    pub fits_in_cache: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Free,
    WaitForWork,
    /// It has expired, but freeing it now would hold up every thread's launches.
    WaitForIdleGpu,
    KeepFor(Duration),
}

/// What to do with a dropped block. `release` is what a waiting thread has asked for, if any has.
///
/// The first test is what makes a free safe. The others only choose a good moment.
pub(super) fn verdict(block: DroppedFacts, release: Option<Release>, gpu_is_idle: bool) -> Verdict {
    if block.in_use {
        return Verdict::WaitForWork;
    }
    let free_stalls = block.heap.free_stalls();
    let keep = match free_stalls {
        false => KEEP_POOLED,
        true if block.retired => Duration::ZERO,
        true => KEEP_OTHERS,
    };
    let released_by = match block.heap {
        Heap::Pool | Heap::Plain => Release::DeviceBlocks,
        Heap::Unified | Heap::Pinned => Release::Blocks,
    };
    // Memory that peers have mapped is too dear to free and make again on each turn of a loop.
    let overflows = !block.fits_in_cache && block.heap != Heap::Plain;
    if release >= Some(released_by) || overflows {
        Verdict::Free
    } else if block.age < keep {
        Verdict::KeepFor(keep - block.age)
    } else if free_stalls && !gpu_is_idle {
        Verdict::WaitForIdleGpu
    } else {
        Verdict::Free
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::Heap::{Pinned, Plain, Pool, Unified};

    fn dropped(heap: Heap, seconds: u64) -> DroppedFacts {
        let age = Duration::from_secs(seconds);
        DroppedFacts { in_use: false, heap, retired: false, age, fits_in_cache: true }
    }

    #[test]
    fn nothing_frees_a_block_that_is_in_use() {
        for heap in [Pool, Plain, Unified, Pinned] {
            let block = DroppedFacts {
                in_use: true,
                retired: true,
                fits_in_cache: false,
                ..dropped(heap, 99)
            };
            assert_eq!(verdict(block, Some(Release::Everything), true), Verdict::WaitForWork);
        }
    }

    #[test]
    fn a_free_that_stalls_waits_for_an_idle_gpu_or_for_pressure() {
        let keep = |seconds| Verdict::KeepFor(Duration::from_secs(seconds));
        assert_eq!(verdict(dropped(Pool, 1), None, true), keep(1));
        assert_eq!(verdict(dropped(Pool, 2), None, false), Verdict::Free);
        assert_eq!(verdict(dropped(Pool, 0), Some(Release::DeviceBlocks), false), Verdict::Free);
        assert_eq!(verdict(dropped(Unified, 2), Some(Release::DeviceBlocks), true), keep(8));
        assert_eq!(verdict(dropped(Unified, 2), Some(Release::Blocks), false), Verdict::Free);
        assert_eq!(verdict(dropped(Pinned, 10), None, false), Verdict::WaitForIdleGpu);
        assert_eq!(verdict(dropped(Pinned, 10), None, true), Verdict::Free);
        assert_eq!(verdict(dropped(Plain, 10), None, false), Verdict::WaitForIdleGpu);
        assert_eq!(verdict(dropped(Plain, 0), Some(Release::DeviceBlocks), false), Verdict::Free);
        let overflowing = DroppedFacts { fits_in_cache: false, ..dropped(Pinned, 0) };
        assert_eq!(verdict(overflowing, None, false), Verdict::Free);
        assert_eq!(verdict(DroppedFacts { heap: Plain, ..overflowing }, None, true), keep(10));
    }
}
