//! Which end of its arrays a large kernel starts at.
//!
//! A kernel leaves the part that it reached last in the L2 cache, and the next one usually reads the
//! same arrays. So each starts at the end where the one before it stopped.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::target::Target;
use crate::ir::Kernel;

/// How a kernel can go through its arrays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BlockTraversal {
    /// It touches too little to push much out of the cache.
    Short,
    Forwards,
    EitherWay,
}

/// Whether a context's latest large kernel went forwards. It is only a hint, so threads may race.
#[derive(Default)]
pub(crate) struct LastTraversal(AtomicBool);

impl BlockTraversal {
    pub(super) fn of(kernel: &Kernel, is_reversible: bool, target: &Target) -> Self {
        let operands = kernel.program.memory_operands();
        let bytes = operands.map(|(slot, dtype)| {
            kernel.covered(&kernel.usual_strides(slot)).saturating_mul(dtype.size())
        });
        match bytes.fold(0, usize::saturating_add) {
            bytes if bytes <= target.cache_bytes / 2 => Self::Short,
            _ if is_reversible => Self::EitherWay,
            _ => Self::Forwards,
        }
    }
}

impl LastTraversal {
    /// Notes a kernel, and says whether it should go backwards.
    #[inline]
    pub fn turn(&self, traversal: BlockTraversal) -> bool {
        if traversal == BlockTraversal::Short {
            return false;
        }
        let backwards = traversal == BlockTraversal::EitherWay && self.0.load(Relaxed);
        self.0.store(!backwards, Relaxed);
        backwards
    }
}

#[cfg(test)]
mod tests {
    use super::BlockTraversal::{EitherWay, Forwards, Short};
    use super::LastTraversal;

    #[test]
    fn a_kernel_starts_where_the_last_large_one_stopped() {
        let last = LastTraversal::default();
        let traversals = [EitherWay, Short, EitherWay, EitherWay, Forwards, EitherWay, Forwards];
        let turns = traversals.map(|traversal| last.turn(traversal));
        assert_eq!(turns, [false, false, true, false, false, true, false]);
    }
}
