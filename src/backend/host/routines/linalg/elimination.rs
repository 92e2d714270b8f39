//! Gaussian elimination. nalgebra's multiplies by the reciprocal of each pivot, which overflows for a
//! complex pivot below about 1e-154.

use nalgebra::DMatrix;

use super::Entry;
use super::scaling::{SAFE, shift_columns, shift_into, times_two_to};

/// An LU factorisation, with the largest pivot of each column.
pub(super) struct Lu<T> {
    factors: DMatrix<T>,
    /// The row that each row was swapped with.
    swaps: Vec<usize>,
    /// Each column was first divided by two to this power.
    shifts: Vec<i32>,
}

/// `to -= factor * column`.
fn subtract<T: Entry>(to: &mut [T], factor: T, column: &[T]) {
    to.iter_mut().zip(column).for_each(|(x, &y)| *x -= factor * y);
}

impl<T: Entry> Lu<T> {
    pub fn new(mut a: DMatrix<T>) -> Self {
        let (n, shifts) = (a.nrows(), shift_columns(&mut a, SAFE));
        let mut swaps = Vec::with_capacity(n);
        for k in 0..n {
            // Of equal pivots, the first is taken.
            let size = |i: &usize| a[(*i, k)].norm1();
            let best = (k..n).rev().max_by(|i, j| size(i).total_cmp(&size(j))).unwrap_or(k);
            a.swap_rows(k, best);
            swaps.push(best);
            let pivot = a[(k, k)];
            if pivot.is_zero() {
                continue;
            }
            let (done, later) = a.as_mut_slice().split_at_mut((k + 1) * n);
            let below = &mut done[k * n + k + 1..];
            below.iter_mut().for_each(|x| *x = x.over(pivot));
            for column in later.chunks_mut(n) {
                let factor = column[k];
                subtract(&mut column[k + 1..], factor, below);
            }
        }
        Self { factors: a, swaps, shifts }
    }

    /// It gives nothing if the matrix is singular.
    pub fn solve(&self, mut b: DMatrix<T>) -> Option<DMatrix<T>> {
        let n = b.nrows();
        if (0..n).any(|k| self.factors[(k, k)].is_zero()) {
            return None;
        }
        let columns = || self.factors.as_slice().chunks(n).enumerate();
        for x in b.as_mut_slice().chunks_mut(n) {
            let shift = shift_into(x, SAFE);
            self.swaps.iter().enumerate().for_each(|(k, &other)| x.swap(k, other));
            for (k, column) in columns() {
                let factor = x[k];
                subtract(&mut x[k + 1..], factor, &column[k + 1..]);
            }
            for (k, column) in columns().rev() {
                let factor = x[k].over(column[k]);
                subtract(&mut x[..k], factor, column);
                x[k] = times_two_to(factor, shift - self.shifts[k]);
            }
        }
        Some(b)
    }

    /// The mantissa and the exponent, as `MatrixRoutine::Determinant` gives them.
    pub fn determinant(&self) -> (T, i32) {
        let split = |x: T| {
            let exponent = libm::frexp(x.greatest_part()).1 - 1;
            (times_two_to(x, -exponent), exponent)
        };
        let (mut product, mut exponent) = (T::one(), self.shifts.iter().sum::<i32>());
        for (k, &other) in self.swaps.iter().enumerate() {
            let (pivot, own) = split(self.factors[(k, k)]);
            let (next, carried) = split(product * if other == k { pivot } else { -pivot });
            (product, exponent) = (next, exponent + own + carried);
        }
        if product.is_zero() { (T::zero(), 0) } else { (product, exponent) }
    }
}
