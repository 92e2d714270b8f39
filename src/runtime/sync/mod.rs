//! The locks, atomics and threads of the runtime, behind one seam.
//!
//! In unit tests the seam can hand them to a model checker, which then runs the real code.

#[cfg(test)]
mod modelled;
mod real;

#[cfg(test)]
pub(super) use modelled::*;
#[cfg(not(test))]
pub(super) use real::*;

/// Keeps a value on cache lines of its own, so that threads using its neighbours do not slow it.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Padded<T>(pub T);
