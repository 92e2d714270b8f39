//! The figures of a device that plans depend on.

use super::Line;
use crate::layout::without_factors_up_to;

/// A GPU runs its threads in groups of this many.
pub(crate) const WARP: usize = 32;
/// The size of a multiprocessor's registers, in every generation of GPU.
pub(crate) const REGISTER_BYTES: usize = 256 << 10;
/// A GPU's memory is read and written in pieces of this size.
pub(crate) const SECTOR_BYTES: usize = 32;
/// A GPU's caches hold memory in lines of this size.
pub(crate) const CACHE_LINE_BYTES: usize = 128;
/// A block holds at most this many bytes of the lines that it transforms.
pub(crate) const MOST_TILE_BYTES: usize = REGISTER_BYTES / 2;
/// The most points that one thread transforms by itself, which bounds its registers and the time to compile
/// it.
pub(crate) const MAX_RADIX: usize = 32;
/// A scatter with this many terms for each element of its target sums them in shared memory first.
pub(crate) const TABLE_TERMS: usize = 64;

/// How fast a device is, and how much it holds. The backend supplies it, and it is all that the
/// planner knows about a device. It is part of a plan's key, so its fields are integers.
///
/// Every rate is for the whole device, in one microsecond, and is what a good kernel attains. For
/// example, a `memory_rate` of 3,000,000 is 3 TB/s.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Tuning {
    /// Bytes read from or written to the device's memory.
    pub memory_rate: u32,
    /// Bytes moved between the L2 cache and the multiprocessors.
    pub cache_rate: u32,
    /// Bytes that loads and stores move to or from the L1 caches and shared memory.
    pub access_rate: u32,
    /// Bytes sent to other devices, while as many are received.
    pub link_rate: u32,
    /// Additions of `f32`. A fused multiply-add takes as long as one.
    pub f32_rate: u32,
    /// Additions of `f64`, which are 64 times slower than those of `f32` on a GeForce.
    pub f64_rate: u32,
    /// Additions of 32-bit integers.
    pub integer_rate: u32,
    /// Multiply-adds of `f64` in the library's matrix products, which can use tensor cores.
    pub f64_product_rate: u32,
    /// The library multiplies matrices in tiles of at least this many rows, columns and terms.
    pub product_side: u32,
    /// Whether a kernel that is like a product of matrices stages its factors in shared memory.
    pub stages_products: bool,
    /// Atomic additions to different addresses.
    pub atomic_rate: u32,
    /// The nanoseconds that one more kernel adds to a stream, however little it does.
    pub launch_nanos: u32,
    /// As many launches take as long as a call to a library does beside its kernels. The host has to make
    /// that call in every turn of a loop, as no launch graph can hold it.
    pub library_launches: u32,
    /// The nanoseconds for which the device is idle when the host, or another device, waits for a
    /// result and then lets it continue.
    pub wait_nanos: u32,
    /// How many neighbouring elements of four bytes a thread takes at a time, as one *patch*. It
    /// computes a value that they all share once, and not once for each.
    pub patch: u32,
    /// How many blocks of threads can work at full speed at once.
    pub multiprocessors: u32,
    /// The size of one multiprocessor's registers.
    pub register_bytes: u32,
    /// The most shared memory that one block can have.
    pub shared_bytes: u32,
    /// The size of the device's memory, in MiB.
    pub memory_mib: u32,
    /// The size of the L2 cache.
    pub cache_bytes: u32,
    /// How many bytes of lines one block can transform at once, or 0 if kernels cannot transform.
    pub tile_bytes: u32,
    /// No line that a block transforms has a larger prime factor than this, which is at most [`MAX_RADIX`].
    pub largest_factor: u32,
    /// Whether other lines can be composed of such lines. On a host the library is always faster.
    pub composes_transforms: bool,
    /// The transform of an array with fewer elements than this is left to the library, because
    /// compiling a kernel for it would take longer than that kernel could ever save.
    pub least_points: u32,
}

impl Tuning {
    /// The figures of a host device, for one core that interprets kernels block by block. Their ratios
    /// are estimates, and their common scale is fitted to the benchmark's kernels on an AMD EPYC with
    /// AVX-512. Fitting each rate by itself predicts better, but gives plans that are hardly faster.
    ///
    /// They are the same on every machine, so that plans are too. Its tiles are those of a large
    /// GPU, and its cache is one that small arrays overflow, so small tests reach every kind of plan.
    pub const HOST: Self = Self {
        memory_rate: 32_000,
        cache_rate: 128_000,
        access_rate: 128_000,
        link_rate: 16_000,
        f32_rate: 32_000,
        f64_rate: 16_000,
        integer_rate: 32_000,
        f64_product_rate: 32_000,
        product_side: 8,
        stages_products: false,
        atomic_rate: 2_000,
        launch_nanos: 625,
        library_launches: 0,
        wait_nanos: 2_500,
        patch: 1024,
        multiprocessors: 1,
        register_bytes: 256 << 10,
        shared_bytes: 227 << 10,
        memory_mib: 8 << 10,
        cache_bytes: 1 << 20,
        tile_bytes: MOST_TILE_BYTES as u32,
        largest_factor: 7,
        composes_transforms: false,
        least_points: 0,
    };

    /// Whether kernels can have `Op::Transform` for such lines.
    pub fn transforms(&self, line: Line) -> bool {
        line.points() > 1
            && line.bytes() <= self.tile_bytes as usize
            && without_factors_up_to(self.largest_factor as usize, line.len) == 0
    }

    /// How many transformed lines a kernel can hold for each outer index. Unless a line is dense,
    /// enough outer indices to fill a sector are taken together.
    pub fn lines_held(&self, line: Line, is_dense: bool) -> usize {
        let together = if is_dense { 1 } else { SECTOR_BYTES / line.dtype.complex().size() };
        self.tile_bytes as usize / (line.bytes() * together)
    }
}

impl Default for Tuning {
    /// A host device whose kernels do no transforms, and which any backend can therefore stand for.
    fn default() -> Self {
        Self { tile_bytes: 0, ..Self::HOST }
    }
}
