//! The loops over one block, and the macro that makes a routine of an expression.
//!
//! In a register a `bool` is a `u8` that is 0 or 1.

use std::ops::Range;
use std::slice;

use crate::element::DType;
use crate::ir::Address;

/// The type that registers hold such values as.
pub(super) fn in_registers(dtype: DType) -> DType {
    if dtype == DType::Bool { DType::U8 } else { dtype }
}

/// The arguments of a [`BlockRoutine`].
pub(super) struct Block {
    pub out: Address,
    pub inputs: [Address; 4],
    /// The operand to fetch from or scatter to, or the `IndexFault`.
    pub memory: Address,
    /// The offsets that the operand has.
    pub offsets: Range<isize>,
    pub len: usize,
}

/// One operation on one block.
///
/// The output and each input that it uses must hold `len` elements of the routine's types, and the
/// output must overlap no input. The unsafe functions that take a [`Block`] share this contract.
pub(super) type BlockRoutine = unsafe fn(&Block);

impl Block {
    #[inline(always)]
    pub unsafe fn input<T>(&self, number: usize) -> &[T] {
        // SAFETY: by the contract of `BlockRoutine`.
        unsafe { slice::from_raw_parts(self.inputs[number] as *const T, self.len) }
    }

    #[inline(always)]
    pub unsafe fn output<'a, T>(&self) -> &'a mut [T] {
        // SAFETY: by the contract of `BlockRoutine`.
        unsafe { slice::from_raw_parts_mut(self.out as *mut T, self.len) }
    }
}

/// The [`BlockRoutine`] that evaluates an expression at each element: `each!(|a: f32, b: f32| a + b)`.
///
/// There are hundreds of these, so each is one function with a bare loop. Closures and iterators
/// would give the compiler several times as much to do.
macro_rules! each {
    (|$($name:ident: $type:ty),+| $body:expr) => {{
        let routine: $crate::backend::host::interpret::block::BlockRoutine = |block| {
            let mut number = 0;
            $(
                number += 1;
                // SAFETY: by the contract of `BlockRoutine`.
                let $name = unsafe { block.input::<$type>(number - 1) };
            )+
            // SAFETY: likewise.
            let out = unsafe { block.output() };
            let mut at = 0;
            while at < out.len() {
                $(let $name = $name[at];)+
                out[at] = $body;
                at += 1;
            }
        };
        routine
    }};
}

pub(super) use each;
