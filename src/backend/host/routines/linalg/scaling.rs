//! Scaling by powers of two, which changes no digit and keeps what follows within the type's range.

use std::ops::RangeInclusive;

use nalgebra::DMatrix;

use super::Entry;

/// The exponents of the largest element for which elimination neither overflows nor loses digits.
/// The range is wide, because to scale down further than needed could make small elements vanish.
pub(super) const SAFE: RangeInclusive<i32> = -400..=960;
/// The same for methods that sum squares.
pub(super) const NEAR_ONE: RangeInclusive<i32> = 0..=0;

pub(super) fn times_two_to<T: Entry>(x: T, exponent: i32) -> T {
    T::from_parts(libm::ldexp(x.real(), exponent), libm::ldexp(x.imaginary(), exponent))
}

/// Divides by the power of two that brings the exponent of the largest element into a range. It
/// gives that power's exponent, the *shift*.
pub(super) fn shift_into<T: Entry>(all: &mut [T], range: RangeInclusive<i32>) -> i32 {
    let exponent = libm::frexp(all.iter().map(|x| x.greatest_part()).fold(0.0, f64::max)).1;
    let shift = exponent - exponent.clamp(*range.start(), *range.end());
    if shift != 0 {
        all.iter_mut().for_each(|x| *x = times_two_to(*x, -shift));
    }
    shift
}

/// The same for each column on its own.
pub(super) fn shift_columns<T: Entry>(a: &mut DMatrix<T>, range: RangeInclusive<i32>) -> Vec<i32> {
    let rows = a.nrows();
    a.as_mut_slice().chunks_mut(rows).map(|column| shift_into(column, range.clone())).collect()
}
