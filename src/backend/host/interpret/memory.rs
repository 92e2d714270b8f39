//! Moving elements between operands and registers.
//!
//! Operands are reached through raw pointers only, since other threads may be using the elements
//! in between. Every function needs its addresses to cover all that its walk or block reaches.

use std::ptr;

use super::block::{Block, BlockRoutine};
use super::tile::{SHORT, Stretch, Walk};
use crate::element::{DType, with_type};
use crate::ir::Address;

/// Evaluates an expression with `$name` standing for a plain type of `$size` bytes.
macro_rules! with_size {
    ($size:expr, $name:ident => $body:expr) => {
        match $size {
            1 => {
                type $name = u8;
                $body
            }
            2 => {
                type $name = u16;
                $body
            }
            4 => {
                type $name = u32;
                $body
            }
            8 => {
                type $name = u64;
                $body
            }
            _ => {
                type $name = [u64; 2];
                $body
            }
        }
    };
}

/// Fills a register with `len` copies of one element.
pub(super) unsafe fn fill(register: Address, element: &[u8], len: usize) {
    with_size!(element.len(), T => {
        let value: T = bytemuck::pod_read_unaligned(element);
        // SAFETY: the register has room for `len` elements.
        unsafe { std::slice::from_raw_parts_mut(register as *mut T, len) }.fill(value);
    });
}

pub(super) unsafe fn load(register: Address, from: Address, mut walk: Walk, size: usize) {
    lengthen(&mut walk);
    // SAFETY: the caller vouches for both addresses.
    with_size!(size, T => unsafe { copy::<T>(register as _, from as _, &walk.loops, false) });
}

/// `register` may be the very elements that are written, after a load in place.
pub(super) unsafe fn store(to: Address, register: Address, mut walk: Walk, size: usize) {
    lengthen(&mut walk);
    // SAFETY: the caller vouches for both addresses.
    with_size!(size, T => unsafe { copy::<T>(to as _, register as _, &walk.loops, true) });
}

/// Fills a register with `base` plus each element's position.
pub(super) unsafe fn index(register: Address, base: i64, mut walk: Walk) {
    lengthen(&mut walk);
    // SAFETY: the register has room for the tile.
    unsafe { count(register as _, base.wrapping_add(walk.offset as i64), &walk.loops) }
}

/// Puts the longest loop innermost, if the one that is there is short.
fn lengthen(walk: &mut Walk) {
    let loops = &mut walk.loops[..];
    if loops[0].len < SHORT {
        let longest = (0..loops.len()).rev().max_by_key(|&at| loops[at].len);
        loops.swap(0, longest.unwrap_or(0));
    }
}

unsafe fn copy<T: Copy>(mut to: *mut T, mut from: *const T, loops: &[Stretch], storing: bool) {
    let [ref within @ .., Stretch { len, register, operand }] = *loops else { return };
    let (to_step, from_step) = if storing { (operand, register) } else { (register, operand) };
    // SAFETY: the pointers are only used at the elements that the loops reach.
    unsafe {
        if !within.is_empty() {
            for _ in 0..len {
                copy(to, from, within, storing);
                (to, from) = (to.wrapping_offset(to_step), from.wrapping_offset(from_step));
            }
        } else if (to_step, from_step) == (1, 1) {
            ptr::copy(from, to, len);
        } else if (to_step, from_step) == (1, 0) {
            let value = from.read();
            (0..len).for_each(|at| to.wrapping_add(at).write(value));
        } else {
            for _ in 0..len {
                to.write(from.read());
                (to, from) = (to.wrapping_offset(to_step), from.wrapping_offset(from_step));
            }
        }
    }
}

unsafe fn count(mut to: *mut i64, mut value: i64, loops: &[Stretch]) {
    let [ref within @ .., Stretch { len, register, operand }] = *loops else { return };
    for _ in 0..len {
        // SAFETY: the pointer is only used at the elements that the loops reach.
        unsafe { if within.is_empty() { to.write(value) } else { count(to, value, within) } }
        to = to.wrapping_offset(register);
        value = value.wrapping_add(operand as i64);
    }
}

/// The element at an offset past the block's memory.
fn element<T>(block: &Block, offset: i64) -> *mut T {
    debug_assert!(
        block.offsets.contains(&(offset as isize)),
        "{offset} is not in {:?}",
        block.offsets
    );
    block.memory.wrapping_add_signed(offset.wrapping_mul(size_of::<T>() as i64)) as *mut T
}

/// The routine whose input is offsets.
pub(super) fn fetch(dtype: DType) -> BlockRoutine {
    unsafe fn run<T>(block: &Block) {
        // SAFETY: by the contract of `BlockRoutine`; the kernel's offsets stay within its operand.
        unsafe {
            let offsets = block.input(0);
            for (at, out) in block.output::<T>().iter_mut().enumerate() {
                *out = element::<T>(block, offsets[at]).read();
            }
        }
    }
    with_size!(dtype.size(), T => run::<T>)
}

/// The routine whose inputs are offsets, values and conditions.
pub(super) fn scatter(dtype: DType, add: bool) -> Option<BlockRoutine> {
    #[inline(always)]
    unsafe fn run<T: Copy>(block: &Block, write: impl Fn(*mut T, T)) {
        // SAFETY: by the contract of `BlockRoutine`.
        let (offsets, values, when) =
            unsafe { (block.input(0), block.input(1), block.input::<u8>(2)) };
        for at in 0..block.len {
            if when[at] != 0 {
                write(element(block, offsets[at]), values[at]);
            }
        }
    }
    macro_rules! writing {
        (|$to:ident, $value:ident| $new:expr) => {{
            let routine: BlockRoutine =
                // SAFETY: where the condition holds, the kernel's offsets stay within its operand.
                |block| unsafe { run::<T>(block, |$to, $value| $to.write($new)) };
            Some(routine)
        }};
    }
    if !add {
        with_size!(dtype.size(), T => writing!(|to, value| value))
    } else if dtype.is_float() {
        with_type!(dtype, T in float => writing!(|to, value| to.read() + value))
    } else {
        let sums = with_type!(dtype.unsigned(), T in unsigned => writing!(|to, value| to.read().wrapping_add(value)));
        sums.filter(|_| dtype != DType::Bool)
    }
}

/// The routine whose inputs are conditions and the values where they hold and where they do not.
pub(super) fn select(dtype: DType) -> BlockRoutine {
    with_size!(dtype.size(), T => {
        super::block::each!(|when: u8, yes: T, no: T| if when != 0 { yes } else { no })
    })
}
