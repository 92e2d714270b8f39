//! Routines on the host.

use std::ops::Range;
use std::slice;

use crate::element::with_type;
use crate::ir::{Address, Routine, RoutineCall};
use crate::layout;

/// The memory of each operand.
pub(super) fn spans(call: &RoutineCall, at: &[Address]) -> impl Iterator<Item = Range<Address>> {
    call.operands.iter().zip(at).map(|(operand, &at)| {
        let start = at.wrapping_add_signed((operand.span().start - operand.start()) as i64);
        start..start + operand.span().len() as Address
    })
}

/// Runs a routine on the calling thread.
///
/// # Safety
///
/// The addresses are host memory that holds the call's operands. Nothing else accesses the
/// results or writes the arguments.
pub(super) unsafe fn run(call: &RoutineCall, at: &[Address]) {
    let (total, len) = (call.operands[0].layout.len(), layout::count(call.shape(0).1));
    match call.routine {
        Routine::Sort => with_type!(call.operands[0].dtype, T in integer real => {
            // SAFETY: the caller's promise.
            let (from, values, places) = unsafe {
                let values = slice::from_raw_parts_mut(at[1] as *mut T, total);
                let places = slice::from_raw_parts_mut(at[2] as *mut i64, total);
                (slice::from_raw_parts(at[0] as *const T, total), values, places)
            };
            sort(from, len, values, places);
            Some(())
        })
        .expect("only numbers with an order are sorted"),
    }
}

fn sort<T: Copy + PartialOrd>(from: &[T], len: usize, values: &mut [T], places: &mut [i64]) {
    let is_nan = |x: &T| x.partial_cmp(x).is_none();
    let results = values.chunks_mut(len).zip(places.chunks_mut(len));
    for (row, (values, places)) in from.chunks(len).zip(results) {
        let mut pairs: Vec<(T, i64)> = row.iter().copied().zip(0..).collect();
        pairs.sort_by(|(x, _), (y, _)| x.partial_cmp(y).unwrap_or(is_nan(x).cmp(&is_nan(y))));
        values.iter_mut().zip(places).zip(pairs).for_each(|(to, pair)| (*to.0, *to.1) = pair);
    }
}
