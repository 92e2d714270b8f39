//! Choosing a kernel's variant from its shape, strides and alignment.
//!
//! A small kernel gets a variant that depends on little, so that it is seldom compiled again. A
//! large one is worth code for its exact alignment, and for the shape of its stencils. `choose`
//! makes the decisions in their order, with the help of the other files.

mod batches;
mod choose;
mod facts;
mod fft;
mod neighbours;
mod packs;
mod records;
mod recurrence;
mod tile;

use super::launches::Launches;
use super::target::Target;
use crate::ir::Kernel;

/// Decides how to run a kernel that is not empty and has been simplified.
pub(crate) fn schedule(kernel: &Kernel, target: &Target) -> Launches {
    match &kernel.bands {
        Some(bands) => super::bands::launches(kernel, bands, target),
        None => choose::schedule(kernel, target),
    }
}
