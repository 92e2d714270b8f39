//! Putting work on a device's streams. All of it goes through [`Device::submit`](super::Device).

mod access;
mod batches;
mod executable;
mod foreign;
mod kernels;
mod launch_graphs;
mod library_calls;
mod packing;
mod peer;
mod peer_stores;
mod peer_trial;
mod profile;
mod readback;
mod reserve;
mod routines;
mod run_memory;
mod steps;
mod submit;
mod timer;
mod user_module;

pub(crate) use access::Access;
pub(crate) use executable::Executable;
pub(crate) use foreign::{Theirs, Watch};
pub(crate) use reserve::Reserve;
pub(crate) use run_memory::RunInputs;
pub(crate) use submit::Work;
pub(crate) use user_module::UserModule;
