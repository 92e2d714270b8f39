//! The allocators that a backend offers.

use crate::id::AllocKind;

/// Which allocator a block comes from, and so which call frees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Heap {
    /// Device memory from the context's pool. No other GPU is ever given access to it.
    Pool,
    /// Device memory from outside any pool, which peer access maps into other GPUs.
    Plain,
    Unified,
    Pinned,
}

impl Heap {
    /// The heap for this kind, on a device that does or does not use its pool.
    #[inline]
    pub fn of(kind: AllocKind, pooled: bool) -> Self {
        match kind {
            AllocKind::Device if pooled => Self::Pool,
            AllocKind::Device => Self::Plain,
            AllocKind::Unified => Self::Unified,
            AllocKind::HostPinned => Self::Pinned,
        }
    }

    #[inline]
    pub fn kind(self) -> AllocKind {
        match self {
            Self::Pool | Self::Plain => AllocKind::Device,
            Self::Unified => AllocKind::Unified,
            Self::Pinned => AllocKind::HostPinned,
        }
    }

    /// Whether a free can hold up every thread's launches until the GPU is idle.
    pub fn free_stalls(self) -> bool {
        self != Self::Pool
    }
}

/// What [`Heap::Unified`] is made of on some device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum UnifiedBacking {
    /// Managed pages, which move into the memory of the GPU that uses them.
    Migrating,
    /// Managed pages of a GPU that shares the host's memory. Its figure for free memory leaves
    /// out the page cache, which the system would give up.
    Integrated,
    /// Pinned host memory, as some GPU lacks concurrent managed access. It takes no GPU's room.
    Pinned,
}
