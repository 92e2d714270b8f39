//! Reflections, rotations, QR and singular values. nalgebra's QR has other signs than LAPACK's and
//! cuSOLVER's, and its SVD loses most digits on some matrices of low rank.

use nalgebra::DMatrix;

use super::scaling::{NEAR_ONE, shift_columns, shift_into, times_two_to};
use super::{Entry, rising_order};

/// Jacobi's method needs about ten.
const MAX_SWEEPS: usize = 100;

/// `xᴴ y`.
pub(super) fn dot<T: Entry>(x: &[T], y: &[T]) -> T {
    x.iter().zip(y).fold(T::zero(), |sum, (x, &y)| sum + x.conjugate() * y)
}

fn norm<T: Entry>(x: &[T]) -> f64 {
    dot(x, x).real().sqrt()
}

/// Householder's reflection `1 - tau v vᴴ`, as LAPACK makes it. It acts on the last rows of a matrix.
pub(super) struct Reflection<T> {
    pub v: Vec<T>,
    pub tau: T,
}

impl<T: Entry> Reflection<T> {
    /// The reflection whose adjoint clears a column below its head, and the real number that the head
    /// becomes. There is none if the column is clear already. The matrix has been scaled to near 1.
    pub fn clearing(column: &[T]) -> (f64, Option<Self>) {
        let (head, size) = (column[0], norm(column));
        let is_clear = head.imaginary() == 0.0 && column[1..].iter().all(T::is_zero);
        // The rounding errors of a matrix of low rank shrink at each step, until their squares
        // underflow. A reflection that was made from those would not be unitary.
        if is_clear || size < 1e-140 {
            return (head.real(), None);
        }
        let diagonal = T::from_real(-size.copysign(head.real()));
        let mut v = Vec::from_iter(column.iter().map(|&x| x / (head - diagonal)));
        v[0] = T::one();
        (diagonal.real(), Some(Self { v, tau: (diagonal - head) / diagonal }))
    }

    /// Applies it, with this `tau`, to the columns from `first` on.
    fn apply(&self, tau: T, a: &mut DMatrix<T>, first: usize) {
        let rows = a.nrows();
        for column in a.as_mut_slice().chunks_mut(rows).skip(first) {
            let column = &mut column[rows - self.v.len()..];
            let factor = tau * dot(&self.v, column);
            column.iter_mut().zip(&self.v).for_each(|(x, &v)| *x -= factor * v);
        }
    }
}

/// The first columns of the product of reflections, each of which is shorter than the one before.
pub(super) fn product_of<T: Entry>(
    all: &[Reflection<T>],
    rows: usize,
    columns: usize,
) -> DMatrix<T> {
    let mut q = DMatrix::identity(rows, columns);
    all.iter().rev().for_each(|one| one.apply(one.tau, &mut q, rows - one.v.len()));
    q
}

/// Householder's method, with the reflections of LAPACK's `geqrf`.
pub(super) fn qr<T: Entry>(mut a: DMatrix<T>) -> [DMatrix<T>; 2] {
    let ((m, n), shifts) = (a.shape(), shift_columns(&mut a, NEAR_ONE));
    let mut reflections = Vec::new();
    for j in 0..m.min(n) {
        let (diagonal, reflection) = Reflection::clearing(&a.as_slice()[j * m..][j..m]);
        a[(j, j)] = T::from_real(diagonal);
        reflections.extend(reflection.inspect(|one| one.apply(one.tau.conjugate(), &mut a, j + 1)));
    }
    let upper = |i, j| if i <= j { times_two_to(a[(i, j)], shifts[j]) } else { T::zero() };
    [product_of(&reflections, m, m.min(n)), DMatrix::from_fn(m.min(n), n, upper)]
}

/// Mixes two columns, of which `first` is the earlier.
pub(super) fn rotate<T: Entry>(
    a: &mut DMatrix<T>,
    (first, second): (usize, usize),
    cosine: f64,
    sine: T,
) {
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
    let ((m, n), shift) = (a.shape(), shift_into(a.as_mut_slice(), NEAR_ONE));
    let v = orthogonalise(&mut a)?;
    let sizes = Vec::from_iter(a.as_slice().chunks(m).map(norm));
    let mut order = rising_order(&sizes);
    order.reverse();
    // Columns that have vanished have no direction, and QR gives them one.
    let [mut u, r] = qr(DMatrix::from_fn(m, n, |i, j| a[(i, order[j])]));
    for (j, column) in u.as_mut_slice().chunks_mut(m).enumerate() {
        column.iter_mut().for_each(|x| *x = x.scale(r[(j, j)].real().signum()));
    }
    let values = DMatrix::from_fn(1, n, |_, j| T::from_real(libm::ldexp(sizes[order[j]], shift)));
    Some([u, values, DMatrix::from_fn(n, n, |i, j| v[(j, order[i])].conjugate())])
}
