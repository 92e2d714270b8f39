//! Which end of its arrays a large kernel starts at.
//!
//! A kernel leaves the part that it reached last in the L2 cache, and the next one usually reads the
//! same arrays. So each starts at the end where the one before it stopped.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::Target;
use super::geometry::Geometry;
use super::variant::{Frame, Variant};
use crate::ir::Kernel;

/// How a kernel can go through its arrays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Walk {
    /// It touches too little to push much out of the cache.
    Short,
    Forwards,
    EitherWay,
}

/// Whether a context's latest large kernel went forwards. It is only a hint, so threads may race.
#[derive(Default)]
pub(crate) struct LastWalk(AtomicBool);

impl Walk {
    pub(super) fn of(
        kernel: &Kernel,
        variant: &Variant,
        geometry: &Geometry,
        target: &Target,
    ) -> Self {
        let operands = kernel.program.memory_operands();
        let bytes = operands.map(|(slot, dtype)| {
            kernel.covered(&kernel.usual_strides(slot)).saturating_mul(dtype.size())
        });
        if bytes.fold(0, usize::saturating_add) <= target.cache_bytes / 2 {
            return Self::Short;
        }
        match variant.frame {
            // The order of their terms is fixed, or their blocks wait for each other.
            Frame::Reduce if geometry.splits > 1 => Self::Forwards,
            Frame::Scan | Frame::LongScan | Frame::Scatter(_) => Self::Forwards,
            Frame::Map
            | Frame::Tile { .. }
            | Frame::Stencil { .. }
            | Frame::Reduce
            | Frame::Passes { .. } => Self::EitherWay,
        }
    }
}

impl LastWalk {
    /// Notes a kernel, and says whether it should go backwards.
    #[inline]
    pub fn turn(&self, walk: Walk) -> bool {
        if walk == Walk::Short {
            return false;
        }
        let backwards = walk == Walk::EitherWay && self.0.load(Relaxed);
        self.0.store(!backwards, Relaxed);
        backwards
    }
}

#[cfg(test)]
mod tests {
    use super::LastWalk;
    use super::Walk::{EitherWay, Forwards, Short};

    #[test]
    fn a_kernel_starts_where_the_last_large_one_stopped() {
        let last = LastWalk::default();
        let walks = [EitherWay, Short, EitherWay, EitherWay, Forwards, EitherWay, Forwards];
        let turns = walks.map(|walk| last.turn(walk));
        assert_eq!(turns, [false, false, true, false, false, true, false]);
    }
}
