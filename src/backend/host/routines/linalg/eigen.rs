//! Eigenvalues of Hermitian matrices. nalgebra's are NaN when the squares of a column underflow, as
//! in the tails of a Gaussian. The method is that of Golub and Van Loan, *Matrix Computations*, 8.3.

use nalgebra::DMatrix;

use super::orthogonal::{Reflection, dot, product_of, rotate};
use super::scaling::{NEAR_ONE, shift_into};
use super::{Entry, rising_order};

/// An eigenvalue takes about two.
const MAX_STEPS_FOR_EACH: usize = 60;

/// `a` as `vectors · t · vectorsᴴ`, where `t` is real, symmetric and tridiagonal.
struct Tridiagonal<T> {
    diagonal: Vec<f64>,
    /// Element `k` lies between diagonal elements `k` and `k + 1`.
    beside: Vec<f64>,
    vectors: DMatrix<T>,
}

impl<T: Entry> Tridiagonal<T> {
    fn new(mut a: DMatrix<T>) -> Self {
        let (n, mut beside, mut reflections) = (a.nrows(), Vec::new(), Vec::new());
        for j in 1..n {
            let (done, later) = a.as_mut_slice().split_at_mut(j * n);
            let (head, reflection) = Reflection::clearing(&done[(j - 1) * n + j..]);
            beside.push(head);
            let Some(reflection) = reflection else { continue };
            // Reflecting the later rows and columns subtracts `v wᴴ + w vᴴ` from them.
            let (v, tau) = (&reflection.v, reflection.tau);
            let mut w = Vec::from_iter(later.chunks(n).map(|column| tau * dot(&column[j..], v)));
            let overlap = (tau * dot(&w, v)).scale(0.5);
            w.iter_mut().zip(v).for_each(|(w, &v)| *w -= overlap * v);
            for (column, (own_v, own_w)) in later.chunks_mut(n).zip(v.iter().zip(&w)) {
                for (x, (&v, &w)) in column[j..].iter_mut().zip(v.iter().zip(&w)) {
                    *x -= v * own_w.conjugate() + w * own_v.conjugate();
                }
            }
            reflections.push(reflection);
        }
        let diagonal = (0..n).map(|k| a[(k, k)].real()).collect();
        Self { diagonal, beside, vectors: product_of(&reflections, n, n) }
    }

    /// Whether element `k` beside the diagonal is negligible. The largest of `a` is near 1.
    fn splits_after(&self, k: usize) -> bool {
        let around = self.diagonal[k].abs() + self.diagonal[k + 1].abs();
        self.beside[k].abs() <= f64::EPSILON * around.max(f64::EPSILON)
    }

    /// One implicit QR step with Wilkinson's shift, on the rows from `first` to `last`.
    fn step(&mut self, first: usize, last: usize) {
        let Self { diagonal, beside, vectors } = self;
        let (gap, corner) = ((diagonal[last - 1] - diagonal[last]) / 2.0, beside[last - 1]);
        let shift = diagonal[last] - corner * corner / (gap + gap.hypot(corner).copysign(gap));
        // Each rotation clears `bulge` against `kept`, and makes a new bulge one row further down.
        let (mut kept, mut bulge) = (diagonal[first] - shift, beside[first]);
        for k in first..last {
            let length = kept.hypot(bulge);
            let (cos, sin) =
                if length.is_normal() { (kept / length, -bulge / length) } else { (1.0, 0.0) };
            if k > first {
                beside[k - 1] = cos * kept - sin * bulge;
            }
            let (gap, between) = (diagonal[k] - diagonal[k + 1], beside[k]);
            let moved = sin * (sin * gap + 2.0 * cos * between);
            diagonal[k] -= moved;
            diagonal[k + 1] += moved;
            beside[k] = cos * sin * gap + (cos - sin) * (cos + sin) * between;
            if k + 1 < last {
                (kept, bulge) = (beside[k], -sin * beside[k + 1]);
                beside[k + 1] *= cos;
            }
            rotate(vectors, (k, k + 1), cos, T::from_real(sin));
        }
    }
}

/// The rising values as a row, and the vectors. It gives nothing if the iteration does not converge.
pub(super) fn eigh<T: Entry>(mut a: DMatrix<T>) -> Option<[DMatrix<T>; 2]> {
    let (n, shift) = (a.nrows(), shift_into(a.as_mut_slice(), NEAR_ONE));
    let (mut t, mut steps) = (Tridiagonal::new(a), 0..MAX_STEPS_FOR_EACH * n);
    for last in (1..n).rev() {
        while !t.splits_after(last - 1) {
            steps.next()?;
            t.step((1..last).rfind(|&k| t.splits_after(k - 1)).unwrap_or(0), last);
        }
    }
    let order = rising_order(&t.diagonal);
    Some([
        DMatrix::from_fn(1, n, |_, j| T::from_real(libm::ldexp(t.diagonal[order[j]], shift))),
        DMatrix::from_fn(n, n, |i, j| t.vectors[(i, order[j])]),
    ])
}
