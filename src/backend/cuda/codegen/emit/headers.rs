//! The CUDA C that generated kernels include.

/// The text of a file in `device/`.
macro_rules! device {
    ($file:literal) => {
        include_str!(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/src/backend/cuda/codegen/device/",
            $file,
            ".cuh"
        ))
    };
}
pub(in super::super) use device;
