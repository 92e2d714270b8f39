//! Dense linear algebra on nalgebra's matrices.
//!
//! Single precision is computed in double. nalgebra is generic, so each further type would be
//! compiled as part of this crate.

mod orthogonal;

use nalgebra::{Cholesky, ComplexField, DMatrix, Dyn, LU, SymmetricEigen};

use crate::element::{Complex, DType};
use crate::ir::{Address, IndexFault, MatrixProblem, MatrixRoutine, RoutineCall};
use crate::layout;

/// `f64` or `Complex<f64>`.
trait Entry: ComplexField<RealField = f64> + Copy {
    const IS_COMPLEX: bool;

    /// A real type drops the imaginary part.
    fn from_parts(re: f64, im: f64) -> Self;
}

impl Entry for f64 {
    const IS_COMPLEX: bool = false;

    fn from_parts(re: f64, _: f64) -> Self {
        re
    }
}

impl Entry for Complex<f64> {
    const IS_COMPLEX: bool = true;

    fn from_parts(re: f64, im: f64) -> Self {
        Self::new(re, im)
    }
}

/// One row-major matrix of an operand.
struct Stored {
    start: Address,
    dtype: DType,
    rows: usize,
    columns: usize,
}

impl Stored {
    fn new(call: &RoutineCall, at: &[Address], operand: usize, number: usize) -> Self {
        let (dtype, sides) = (call.operands[operand].dtype, call.shape(operand).1);
        let start = at[operand] + (number * layout::count(sides) * dtype.size()) as Address;
        Self { start, dtype, rows: sides[0], columns: sides[1] }
    }

    fn element(&self, row: usize, column: usize) -> *mut u8 {
        (self.start as *mut u8).wrapping_add((row * self.columns + column) * self.dtype.size())
    }

    /// # Safety
    ///
    /// The matrix can be read.
    unsafe fn read<T: Entry>(&self) -> DMatrix<T> {
        DMatrix::from_fn(self.rows, self.columns, |row, column| {
            let at = self.element(row, column);
            // SAFETY: the caller's promise. Elements are aligned.
            let [re, im] = unsafe {
                match self.dtype {
                    DType::F32 => [at.cast::<f32>().read().into(), 0.0],
                    DType::F64 => [at.cast::<f64>().read(), 0.0],
                    DType::C32 => at.cast::<[f32; 2]>().read().map(f64::from),
                    _ => at.cast::<[f64; 2]>().read(),
                }
            };
            T::from_parts(re, im)
        })
    }

    /// # Safety
    ///
    /// The matrix can be written.
    unsafe fn write<T: Entry>(&self, from: &DMatrix<T>) {
        for (row, column) in (0..self.rows).flat_map(|i| (0..self.columns).map(move |j| (i, j))) {
            let (at, value) = (self.element(row, column), from[(row, column)]);
            let parts = [value.real(), value.imaginary()];
            // SAFETY: the caller's promise. Elements are aligned.
            unsafe {
                match self.dtype {
                    DType::F32 => at.cast::<f32>().write(parts[0] as f32),
                    DType::F64 => at.cast::<f64>().write(parts[0]),
                    DType::C32 => at.cast::<[f32; 2]>().write(parts.map(|part| part as f32)),
                    _ => at.cast::<[f64; 2]>().write(parts),
                }
            }
        }
    }
}

/// # Safety
///
/// That of [`super::run`].
pub(super) unsafe fn run(routine: MatrixRoutine, call: &RoutineCall, at: &[Address]) {
    // SAFETY: the caller's promise.
    unsafe {
        match call.operands[0].dtype.is_complex() {
            true => run_in::<Complex<f64>>(routine, call, at),
            false => run_in::<f64>(routine, call, at),
        }
    }
}

/// # Safety
///
/// That of [`super::run`].
unsafe fn run_in<T: Entry>(routine: MatrixRoutine, call: &RoutineCall, at: &[Address]) {
    let matrices = routine.matrices();
    let first_result = matrices + usize::from(routine.can_fail());
    for number in 0..layout::count(call.shape(0).0) {
        let stored = |operand| Stored::new(call, at, operand, number);
        // SAFETY: the caller's promise. The operands are the matrices, their numbers if the routine
        // can fail, the results, and then the record.
        unsafe {
            let b = (matrices == 2).then(|| stored(1).read());
            match compute::<T>(routine, stored(0).read(), b) {
                Ok(results) => {
                    (first_result..).zip(&results).for_each(|(to, x)| stored(to).write(x))
                }
                Err(MatrixProblem::NotFinite) if !routine.needs_finite() => {
                    let nan = T::from_parts(f64::NAN, f64::NAN);
                    for to in (first_result..at.len() - usize::from(routine.can_fail())).map(stored)
                    {
                        to.write(&DMatrix::from_element(to.rows, to.columns, nan));
                    }
                }
                Err(problem) => {
                    let record = at[at.len() - 1] as *mut IndexFault;
                    if (*record).len == 0 {
                        let index = (stored(matrices).start as *const i64).read();
                        record.write(IndexFault::of_matrix(routine, problem, index));
                    }
                    return;
                }
            }
        }
    }
}

fn compute<T: Entry>(
    routine: MatrixRoutine,
    mut a: DMatrix<T>,
    b: Option<DMatrix<T>>,
) -> Result<Vec<DMatrix<T>>, MatrixProblem> {
    let n = a.ncols();
    if routine.is_hermitian() {
        a = DMatrix::from_fn(n, n, |i, j| match i == j {
            true => T::from_real(a[(i, i)].real()),
            false if i > j => a[(i, j)],
            false => a[(j, i)].conjugate(),
        });
    }
    if !a.iter().all(T::is_finite) {
        return Err(MatrixProblem::NotFinite);
    }
    Ok(match routine {
        MatrixRoutine::Solve | MatrixRoutine::Inverse => {
            let mut x = b.unwrap_or_else(|| DMatrix::identity(n, n));
            let (factors, scales) = scaled_lu(a);
            if !factors.solve_mut(&mut x) {
                return Err(MatrixProblem::Singular);
            }
            x.row_iter_mut().zip(scales).for_each(|(mut row, scale)| row.unscale_mut(scale));
            vec![x]
        }
        MatrixRoutine::Pivots => {
            let (factors, scales) = scaled_lu(a);
            let mut pivots =
                DMatrix::from_fn(1, n, |_, j| factors.lu_internal()[(j, j)].scale(scales[j]));
            pivots[0] *= factors.p().determinant::<T>();
            vec![pivots]
        }
        MatrixRoutine::Cholesky => {
            // A negative pivot has a complex root, which nalgebra takes.
            let is_real = |root: T| root.real() > root.imaginary().abs();
            let lower = Cholesky::new(a).map(Cholesky::unpack);
            let lower = lower.filter(|lower| (0..n).all(|i| is_real(lower[(i, i)])));
            let mut lower = lower.ok_or(MatrixProblem::Indefinite)?;
            (0..n).for_each(|i| lower[(i, i)] = T::from_real(lower[(i, i)].real()));
            vec![lower]
        }
        MatrixRoutine::Qr => orthogonal::qr(a).into(),
        MatrixRoutine::Eigh => {
            let found = SymmetricEigen::try_new(a, f64::EPSILON, 100 * n);
            let found = found.ok_or(MatrixProblem::NotConverged)?;
            let order = rising_order(found.eigenvalues.as_slice());
            vec![
                DMatrix::from_fn(1, n, |_, j| T::from_real(found.eigenvalues[order[j]])),
                DMatrix::from_fn(n, n, |i, j| found.eigenvectors[(i, order[j])]),
            ]
        }
        MatrixRoutine::Svd => orthogonal::svd(a).ok_or(MatrixProblem::NotConverged)?.into(),
    })
}

/// Divides by a power of two, and gives it, so that no sum of squares overflows or vanishes.
fn normalise<T: Entry>(a: &mut [T]) -> f64 {
    let largest = a.iter().map(|x| x.real().abs().max(x.imaginary().abs())).fold(0.0, f64::max);
    let scale = largest.log2().floor().clamp(-1022.0, 1023.0).exp2();
    a.iter_mut().for_each(|x| *x = x.unscale(scale));
    scale
}

/// The factors, and what each column was divided by first: a complex division squares its divisor.
fn scaled_lu<T: Entry>(mut a: DMatrix<T>) -> (LU<T, Dyn, Dyn>, Vec<f64>) {
    let rows = a.nrows();
    let scale = |column: &mut [T]| if T::IS_COMPLEX { normalise(column) } else { 1.0 };
    let scales = a.as_mut_slice().chunks_mut(rows).map(scale).collect();
    (a.lu(), scales)
}

fn rising_order(values: &[f64]) -> Vec<usize> {
    let mut order = Vec::from_iter(0..values.len());
    order.sort_by(|&i, &j| values[i].total_cmp(&values[j]));
    order
}
