//! Devices, streams, memory and caches. All policy is here.
//!
//! `docs/memory.md` gives the protocol as a whole and the reasons that it is right.

mod allocate;
mod allocation;
mod block;
mod core;
mod device;
mod devices;
mod foreign;
mod gate;
mod kernels;
mod ladder;
mod lane;
mod ledger;
mod libraries;
mod link;
mod list;
mod lru;
mod mailbox;
#[cfg(feature = "mpi")]
mod mpi;
mod parallel;
mod peer;
mod plans;
mod ranks;
mod reclaimer;
mod shelf;
mod stats;
mod stream;
mod submit;
mod sync;
#[cfg(test)]
pub(crate) mod tests;
mod timer;
mod user_module;

pub(crate) use allocation::Allocation;
pub use device::Device;
pub use devices::Devices;
pub(crate) use foreign::{Theirs, Watch};
pub(crate) use kernels::Prepared;
pub(crate) use lane::Queue;
pub use libraries::CudaLibrary;
pub(crate) use plans::FftCall;
pub(crate) use ranks::{Ballot, Ranks, Span};
pub use stats::{LiveAllocation, MemoryReport, MemoryStats, ReclaimerStats, WorkStats};
pub(crate) use submit::{Access, Work};
pub(crate) use user_module::UserModule;
