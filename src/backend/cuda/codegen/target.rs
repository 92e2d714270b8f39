//! The limits of the GPU that code is made for.

pub(crate) use crate::ir::WARP;

/// The threads in a block, for every kind of kernel but those with Fourier transforms.
pub(super) const THREADS: usize = 256;
/// The shared memory that every GPU gives a block. A function has to ask for more.
pub(crate) const PLAIN_SHARED_BYTES: usize = 48 << 10;

/// What the driver says a GPU holds. The planner's `Tuning` takes its sizes from here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Target {
    /// The compute capability as NVRTC writes it: 90 for 9.0.
    pub architecture: u32,
    pub multiprocessors: usize,
    /// The most threads that one multiprocessor runs at once.
    pub resident_threads: usize,
    /// The 32-bit registers of one multiprocessor.
    pub registers: usize,
    /// The most shared memory that a block can ask for.
    pub shared_bytes: usize,
    /// The size of the L2 cache.
    pub cache_bytes: usize,
}

impl Target {
    /// An H100.
    #[cfg(test)]
    pub const HOPPER: Self = Self {
        architecture: 90,
        multiprocessors: 132,
        resident_threads: 2048,
        registers: 64 << 10,
        shared_bytes: 227 << 10,
        cache_bytes: 50 << 20,
    };

    /// The most threads that the whole GPU runs at once.
    pub(super) fn threads(&self) -> usize {
        self.multiprocessors * self.resident_threads
    }

    /// The most bytes of lines that one block can transform. They take at most half of the
    /// registers, and leave a quarter of the shared memory for the padding between them.
    pub fn tile_bytes(&self) -> usize {
        (self.shared_bytes / 4 * 3).min(self.registers * 4 / 2)
    }
}
