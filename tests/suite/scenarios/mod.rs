//! Checks that run at a small size here, and at a large one in `tests/exclusive`.

#[cfg(target_os = "linux")]
pub mod footprint;
pub mod pressure;
pub mod spectral;
