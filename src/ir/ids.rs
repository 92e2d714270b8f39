//! The numbers by which the parts of plans and kernels name each other.

/// An address that a backend understands. Host-visible memory has the same one on the host.
pub(crate) type Address = u64;
/// The number of a buffer in [`Plan::buffers`](super::Plan::buffers).
pub(crate) type BufferId = usize;
/// The number of an instruction in [`Program::values`](super::Program::values), and so of its result.
pub(crate) type Value = u16;
/// The number of one of a kernel's operands, or of one of its scalars.
pub(crate) type Slot = u16;
