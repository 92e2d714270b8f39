//! The two factorisations for which nalgebra's own will not do. Its QR has other signs than LAPACK's
//! and cuSOLVER's, and its SVD loses most digits on some matrices of low rank.

use nalgebra::DMatrix;

use super::{Entry, normalise, rising_order};

/// Jacobi's method needs about ten.
const MAX_SWEEPS: usize = 100;

/// `xᴴ y`.
fn dot<T: Entry>(x: &[T], y: &[T]) -> T {
    x.iter().zip(y).fold(T::zero(), |sum, (x, &y)| sum + x.conjugate() * y)
}

fn norm<T: Entry>(x: &[T]) -> f64 {
    dot(x, x).real().sqrt()
}

/// Applies `1 - tau v vᴴ` to the last rows of the columns from `first` on.
fn reflect<T: Entry>(a: &mut DMatrix<T>, first: usize, v: &[T], tau: T) {
    let rows = a.nrows();
    for column in a.as_mut_slice().chunks_mut(rows).skip(first) {
        let column = &mut column[rows - v.len()..];
        let factor = tau * dot(v, column);
        column.iter_mut().zip(v).for_each(|(x, &v)| *x -= factor * v);
    }
}

/// Householder's method, with the reflections of LAPACK's `geqrf`.
pub(super) fn qr<T: Entry>(mut a: DMatrix<T>) -> [DMatrix<T>; 2] {
    let ((m, n), scale) = (a.shape(), normalise(a.as_mut_slice()));
    let mut reflections = Vec::new();
    for j in 0..m.min(n) {
        let column = &a.as_slice()[j * m..][j..m];
        let (head, size) = (column[0], norm(column));
        // The rounding errors of a matrix of low rank shrink at each step, until they underflow.
        let is_done = head.imaginary() == 0.0 && column[1..].iter().all(T::is_zero);
        if is_done || size < 1e-140 {
            continue;
        }
        let diagonal = T::from_real(-size.copysign(head.real()));
        let mut v = Vec::from_iter(column.iter().map(|&x| x / (head - diagonal)));
        v[0] = T::one();
        let tau = (diagonal - head) / diagonal;
        reflect(&mut a, j + 1, &v, tau.conjugate());
        a[(j, j)] = diagonal;
        reflections.push((j, v, tau));
    }
    let mut q = DMatrix::identity(m, m.min(n));
    reflections.iter().rev().for_each(|(j, v, tau)| reflect(&mut q, *j, v, *tau));
    let upper = |i, j| if i <= j { a[(i, j)].scale(scale) } else { T::zero() };
    [q, DMatrix::from_fn(m.min(n), n, upper)]
}

/// Mixes two columns, of which `first` is the earlier.
fn rotate<T: Entry>(a: &mut DMatrix<T>, (first, second): (usize, usize), cosine: f64, sine: T) {
    let rows = a.nrows();
    let (before, after) = a.as_mut_slice().split_at_mut(second * rows);
    for (x, y) in before[first * rows..][..rows].iter_mut().zip(after) {
        (*x, *y) = (x.scale(cosine) - sine.conjugate() * *y, sine * *x + y.scale(cosine));
    }
}

/// Rotates pairs of columns until all are orthogonal, and gives the product of the rotations.
fn orthogonalise<T: Entry>(a: &mut DMatrix<T>) -> Option<DMatrix<T>> {
    let ((m, n), noise) = (a.shape(), f64::EPSILON * norm(a.as_slice()) / 16.0);
    let mut v = DMatrix::identity(n, n);
    for _ in 0..MAX_SWEEPS {
        let mut is_done = true;
        for pair in (0..n).flat_map(|i| (i + 1..n).map(move |j| (i, j))) {
            let [x, y] = [pair.0, pair.1].map(|j| &a.as_slice()[j * m..][..m]);
            let (overlap, x, y) = (dot(x, y), norm(x), norm(y));
            let size = overlap.modulus();
            if x.min(y) <= noise || size <= 2.0 * f64::EPSILON * (m as f64).sqrt() * x * y {
                continue;
            }
            let ratio = (y - x) * (y + x) / (2.0 * size);
            let tangent = ratio.signum() / (ratio.abs() + ratio.hypot(1.0));
            let cosine = tangent.hypot(1.0).recip();
            let sine = overlap.scale(cosine * tangent / size);
            rotate(a, pair, cosine, sine);
            rotate(&mut v, pair, cosine, sine);
            is_done = false;
        }
        if is_done {
            return Some(v);
        }
    }
    None
}

/// The one-sided method of Jacobi, for a matrix that is not wider than it is tall. It gives nothing
/// if that does not converge.
pub(super) fn svd<T: Entry>(mut a: DMatrix<T>) -> Option<[DMatrix<T>; 3]> {
    let ((m, n), scale) = (a.shape(), normalise(a.as_mut_slice()));
    let v = orthogonalise(&mut a)?;
    let sizes = Vec::from_iter(a.as_slice().chunks(m).map(norm));
    let mut order = rising_order(&sizes);
    order.reverse();
    // Columns that have vanished have no direction, and QR gives them one.
    let [mut u, r] = qr(DMatrix::from_fn(m, n, |i, j| a[(i, order[j])]));
    for (j, column) in u.as_mut_slice().chunks_mut(m).enumerate() {
        column.iter_mut().for_each(|x| *x = x.scale(r[(j, j)].real().signum()));
    }
    let values = DMatrix::from_fn(1, n, |_, j| T::from_real(sizes[order[j]] * scale));
    Some([u, values, DMatrix::from_fn(n, n, |i, j| v[(j, order[i])].conjugate())])
}
