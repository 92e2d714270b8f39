//! Putting work on a device's streams. All of it goes through [`Device::submit`](super::Device).

mod executable;
mod foreign;
mod kernels;
mod library_calls;
mod peer;
mod peer_trial;
mod routines;
mod submit;
mod timer;
mod user_module;

pub(crate) use executable::{Executable, RunInputs};
pub(crate) use foreign::{Theirs, Watch};
pub(crate) use submit::{Access, Work};
pub(crate) use user_module::UserModule;
