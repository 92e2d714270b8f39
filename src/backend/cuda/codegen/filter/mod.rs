//! Filters: kernels with Fourier transforms along their inner axis.
//!
//! The program is cut at its transforms into `stages` of elementwise work, which `source` writes
//! out. A row stays in the registers of a team of threads from the first stage to the last.

mod source;
mod stages;
mod twiddles;

pub(super) use source::source;

use super::THREADS;
use super::usage::{Role, Usage};
use super::variant::{Frame, Variant, Width};
use crate::ir::{ALIGNMENT, Abilities, Kernel};

/// Half of the longest row has to fit in the 48 KiB of shared memory that every GPU gives a block.
pub(crate) fn abilities(_: &super::Target) -> Abilities {
    Abilities { transform_bytes: 64 << 10 }
}

/// Short rows share a block, to give it this many threads.
const MIN_THREADS: usize = 128;

/// Two real samples make one complex point.
fn lanes(kernel: &Kernel) -> usize {
    if stages::signal_type(&kernel.program).is_complex() { 1 } else { 2 }
}

pub(super) fn frame(kernel: &Kernel) -> Frame {
    let len = kernel.shape[kernel.shape.len() - 1] / lanes(kernel);
    // More points for a thread mean fewer passes, but a small team's accesses are scattered.
    let points = if len <= 64 { 8 } else { (len / THREADS).max(16) };
    let team = len / points;
    Frame::Filter { rows: MIN_THREADS.div_ceil(team), team, points }
}

/// Packs the operands whose pairs of samples are aligned.
pub(super) fn fit(kernel: &Kernel, usage: &Usage, variant: &mut Variant) {
    let (lanes, last) = (lanes(kernel), variant.lane_axis);
    variant.patch[last] = lanes;
    for slot in usage.slots(Role::Loaded).chain(usage.slots(Role::Stored)) {
        let (operand, bytes) = (&kernel.operands[slot], lanes * usage.operands[slot].size);
        let is_aligned = (operand.base as usize).is_multiple_of(bytes)
            && operand.strides[..last].iter().all(|by| by % lanes as isize == 0);
        if bytes <= ALIGNMENT && is_aligned && operand.strides[last] == 1 {
            variant.reaches[slot].width = Width::Packed { phase: 0, even: true };
        }
    }
}
