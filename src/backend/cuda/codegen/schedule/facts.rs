//! What the choices of a variant are made from.

use super::super::target::Target;
use super::super::usage::Usage;
use crate::ir::{Kernel, Slot};
use crate::layout::{self, Strides};

/// The bytes that a thread with a loop should load at once. Such a kernel has fewer threads alive
/// than a map has, so each needs more loads under way to keep the memory busy.
pub(super) const LOOP_BYTES: usize = 64;
/// The most additions that all the unrolled copies of a program should cost. This bounds the time
/// to compile it.
pub(super) const CODE_BUDGET: usize = 512;

pub(super) struct KernelFacts<'a> {
    pub kernel: &'a Kernel,
    pub usage: Usage,
    /// Each operand's [usual strides](Kernel::usual_strides).
    pub strides: Vec<Strides>,
    /// Each operand's [spacings](Kernel::spacings).
    pub spacings: Vec<Strides>,
    pub target: &'a Target,
    /// Whether the kernel has an index for each thread that the GPU can run at once.
    pub is_large: bool,
}

impl<'a> KernelFacts<'a> {
    pub fn new(kernel: &'a Kernel, target: &'a Target) -> Self {
        let slots = 0..kernel.operands.len() as Slot;
        let strides: Vec<_> = slots.clone().map(|slot| kernel.usual_strides(slot)).collect();
        let (usage, varying) = (Usage::of(kernel), kernel.varying());
        let spacings = slots.map(|slot| kernel.spacings(slot, &varying)).collect();
        let is_large = layout::count(&kernel.shape) >= target.threads();
        Self { kernel, usage, strides, spacings, target, is_large }
    }
}
