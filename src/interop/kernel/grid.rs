//! The size of a launch.

use crate::backend::foreign::Dimensions;
use crate::error::{Error, Result};

const MAX_BLOCKS: [usize; 3] = [i32::MAX as usize, 65_535, 65_535];
const MAX_THREADS: [usize; 3] = [1024, 1024, 64];
const MAX_BLOCK_SIZE: usize = 1024;
const DEFAULT_BLOCK_SIZE: usize = 256;

/// The blocks, threads and dynamic shared memory of a launch. With no blocks, nothing runs.
///
/// A launch refuses more than 2³¹ − 1 blocks along x or 65,535 along y or z, and more than 1,024
/// threads in a block or 64 along its z.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    blocks: [usize; 3],
    threads: [usize; 3],
    shared_bytes: usize,
}

impl Grid {
    /// CUDA's `<<<blocks, threads>>>`, each along x, y and z.
    pub const fn new(blocks: [usize; 3], threads: [usize; 3]) -> Self {
        Self { blocks, threads, shared_bytes: 0 }
    }

    /// At least `len` threads along x, in blocks of 256. The kernel must skip the spare ones.
    pub const fn covering(len: usize) -> Self {
        Self::new([len.div_ceil(DEFAULT_BLOCK_SIZE), 1, 1], [DEFAULT_BLOCK_SIZE, 1, 1])
    }

    /// Gives each block dynamic shared memory, up to all that the GPU allows.
    #[must_use]
    pub const fn shared_bytes(self, shared_bytes: usize) -> Self {
        Self { shared_bytes, ..self }
    }

    pub(super) fn checked(self, op: &'static str) -> Result<Dimensions> {
        let Self { blocks, threads, shared_bytes } = self;
        if threads.contains(&0) {
            return Err(Error::invalid(op, format!("a block of {threads:?} has no threads")));
        }
        let within = |size: [usize; 3], limit: [usize; 3]| (0..3).all(|at| size[at] <= limit[at]);
        let reason = if !within(blocks, MAX_BLOCKS) {
            format!("{blocks:?} blocks are over the limit of {MAX_BLOCKS:?}")
        } else if !within(threads, MAX_THREADS)
            || threads.iter().product::<usize>() > MAX_BLOCK_SIZE
        {
            format!(
                "a block of {threads:?} threads is over the limit of {MAX_THREADS:?}, or \
                 {MAX_BLOCK_SIZE} in all"
            )
        } else if shared_bytes > i32::MAX as usize {
            format!("no GPU has {shared_bytes} bytes of shared memory for a block")
        } else {
            let [blocks, threads] = [blocks, threads].map(|size| size.map(|len| len as u32));
            return Ok(Dimensions { blocks, threads, shared_bytes: shared_bytes as u32 });
        };
        Err(Error::too_large(op, reason))
    }
}
