//! What belongs to the whole process, and to no one device.

pub(super) mod lane;
mod libraries;
pub(super) mod shutdown;

pub use libraries::CudaLibrary;
pub(crate) use libraries::gpu_count;
