//! The routines of index arithmetic, all on `i64`.

use super::block::{Block, BlockRoutine, each};
use crate::ir::{Edge, IndexFault};

/// The routine whose inputs are offsets, moves and a jump.
pub(super) fn moved() -> BlockRoutine {
    each!(|offset: i64, by: i64, jump: i64| offset.wrapping_add(by.wrapping_mul(jump)))
}

pub(super) fn bounded(edge: Edge) -> BlockRoutine {
    match edge {
        Edge::Clamp => each!(|index: i64, len: i64| Edge::Clamp.apply(index, len)),
        Edge::Wrap => each!(|index: i64, len: i64| Edge::Wrap.apply(index, len)),
        Edge::Reflect => each!(|index: i64, len: i64| Edge::Reflect.apply(index, len)),
        Edge::Symmetric => each!(|index: i64, len: i64| Edge::Symmetric.apply(index, len)),
    }
}

pub(super) fn inside() -> BlockRoutine {
    each!(|index: i64, len: i64| u8::from((index as u64) < len as u64))
}

pub(super) fn quotient() -> BlockRoutine {
    each!(|index: i64, by: i64| (index as u64).checked_div(by as u64).unwrap_or(0))
}

/// The routine whose inputs are indices, lengths and the check's tag.
pub(super) fn checked(signed: bool) -> BlockRoutine {
    unsafe fn run<const SIGNED: bool>(block: &Block) {
        // SAFETY: by the contract of `BlockRoutine`.
        let ([indices, lens, tags], out) =
            unsafe { ([0, 1, 2].map(|number| block.input::<i64>(number)), block.output::<i64>()) };
        for at in 0..block.len {
            let (index, len) = (indices[at], lens[at]);
            out[at] = if SIGNED && index < 0 { index.wrapping_add(len) } else { index };
            if !(0..len).contains(&out[at]) {
                out[at] = 0;
                let fault = block.memory as *mut IndexFault;
                // SAFETY: a kernel with checks has a fault record.
                unsafe {
                    if (*fault).len == 0 {
                        fault.write(IndexFault { len, index, tag: tags[at] });
                    }
                }
            }
        }
    }
    if signed { run::<true> } else { run::<false> }
}
