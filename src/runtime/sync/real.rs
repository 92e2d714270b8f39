//! The primitives that every build but the unit tests uses.

pub use std::sync::atomic;
pub use std::thread::{sleep, yield_now};

pub(crate) use crate::sync::{Condvar, Mutex, MutexGuard};

/// Starts a thread that nobody joins.
pub fn spawn(name: String, run: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    std::thread::Builder::new().name(name).spawn(run).map(drop)
}
