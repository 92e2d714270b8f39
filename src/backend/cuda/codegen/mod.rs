//! From the IR to CUDA C, launch geometry and packed parameters. Nothing here calls the driver.
//!
//! `schedule` chooses a [`Variant`] from a kernel's shape, strides and alignment. The kernels'
//! frames are in `device/`: they decide which *patch* of indices each thread takes. `body` writes the
//! program for one patch as straight-line code, and `source` puts the two together. Kernels with
//! Fourier transforms have a frame and a body of their own, in `passes`.

mod body;
mod geometry;
mod params;
mod passes;
mod schedule;
mod source;
mod usage;
mod values;
mod variant;
mod walk;

pub(super) use geometry::{Entry, Launch};
pub(crate) use params::Launches;
pub(super) use passes::tile_bytes;
pub(super) use schedule::schedule;
pub(super) use source::source;
pub(crate) use variant::Variant;
pub(super) use walk::LastWalk;

/// The most threads in a block.
const THREADS: usize = 256;
pub(super) const WARP: usize = 32;
/// The shared memory that every GPU gives a block. A function has to ask for more.
pub(super) const PLAIN_SHARED_BYTES: usize = 48 << 10;

/// The GPU that code is made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Target {
    /// The compute capability as NVRTC writes it: 90 for 9.0.
    pub architecture: u32,
    pub multiprocessors: usize,
    /// The most shared memory that a block can ask for.
    pub shared_bytes: usize,
    /// The size of the L2 cache.
    pub cache_bytes: usize,
}

#[cfg(test)]
impl Target {
    pub const HOPPER: Self = Self {
        architecture: 90,
        multiprocessors: 132,
        shared_bytes: 227 << 10,
        cache_bytes: 50 << 20,
    };
}

#[cfg(test)]
mod tests;
