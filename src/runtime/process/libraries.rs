//! Which of NVIDIA's libraries this process can use.

use super::shutdown::{self, Milestone};
use crate::backend::cuda;
use crate::error::Result;
use crate::id::{Backend, DeviceId};

/// One of the NVIDIA libraries that CUDA devices load when they first need it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CudaLibrary {
    /// `driver`, `NVRTC`, `cuFFT`, `cuBLAS` or, with the feature `linalg`, `cuSOLVER`.
    pub name: &'static str,
    /// Its version, or why it cannot be used and what to do about that. The driver's version is
    /// that of the newest CUDA that it supports.
    pub version: Result<String>,
}

impl CudaLibrary {
    /// Tries to load each library. It needs no GPU and creates no context.
    ///
    /// ```
    /// for library in ndcuda::CudaLibrary::all() {
    ///     match library.version {
    ///         Ok(version) => println!("{} {version}", library.name),
    ///         Err(error) => println!("{error}"),
    ///     }
    /// }
    /// ```
    pub fn all() -> Vec<Self> {
        // This starts the driver in the usual way, with the exit hook. Its error comes again below.
        let _ = gpu_count();
        let id = DeviceId { backend: Backend::Cuda, ordinal: 0, context: 0 };
        let probe = |(name, version): cuda::LibraryProbe| {
            let version = shutdown::enter()
                .and_then(|_call| version().map_err(|failure| failure.into_error("version", id)));
            Self { name, version }
        };
        cuda::LIBRARIES.iter().copied().map(probe).collect()
    }
}

/// The number of GPUs, or why CUDA cannot be used.
pub(crate) fn gpu_count() -> Result<usize> {
    shutdown::reached(Milestone::Start);
    let _call = shutdown::enter()?;
    let count = cuda::device_count();
    shutdown::reached(Milestone::Driver);
    let id = DeviceId { backend: Backend::Cuda, ordinal: 0, context: 0 };
    count.map_err(|failure| failure.into_error("open", id))
}
