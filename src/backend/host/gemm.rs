//! Matrix products on the host.

use matrixmultiply::CGemmOption::Standard;
use matrixmultiply::{cgemm, dgemm, sgemm, zgemm};

use crate::element::DType;
use crate::ir::{Address, Gemm, Matrix};

/// Multiplies every pair of matrices, on the calling thread.
///
/// # Safety
///
/// The addresses are host memory that covers the matrices. The output overlaps neither input,
/// and nothing else accesses it or writes the inputs.
pub(super) unsafe fn run(gemm: &Gemm) {
    let Gemm { dtype, batch, rows, depth, columns, left, right, out } = *gemm;
    for index in 0..batch {
        let [a, b, c] = [left, right, out].map(|matrix| locate(matrix, index, dtype));
        macro_rules! multiply {
            ($routine:ident($($option:ident),*), $one:expr, $zero:expr) => {
                // SAFETY: the caller vouches for the memory. With a factor of zero on the old
                // output, it is not read.
                unsafe {
                    $routine(
                        $($option,)* rows, depth, columns,
                        $one, a.0 as *const _, a.1, a.2, b.0 as *const _, b.1, b.2,
                        $zero, c.0 as *mut _, c.1, c.2,
                    )
                }
            };
        }
        match dtype {
            DType::F32 => multiply!(sgemm(), 1.0, 0.0),
            DType::F64 => multiply!(dgemm(), 1.0, 0.0),
            DType::C32 => multiply!(cgemm(Standard, Standard), [1.0, 0.0], [0.0; 2]),
            DType::C64 => multiply!(zgemm(Standard, Standard), [1.0, 0.0], [0.0; 2]),
            _ => unreachable!("matrix products are of floats, not {dtype}"),
        }
    }
}

/// The address of one matrix of a batch, and the strides of its rows and its columns.
fn locate(matrix: Matrix, index: usize, dtype: DType) -> (Address, isize, isize) {
    let address = matrix.base + (index * matrix.batch_stride * dtype.size()) as Address;
    let leading = matrix.leading as isize;
    if matrix.transposed { (address, 1, leading) } else { (address, leading, 1) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::element::{Complex, Element};

    /// Small whole numbers make every order of summation exact.
    fn check<T: Element + num_traits::Num>(make: fn(f32, f32) -> T) {
        let (batch, rows, depth, columns, leading) = (2, 3, 5, 4, 6);
        let mut rng = fastrand::Rng::with_seed(1);
        let data: Vec<_> =
            (0..80).map(|_| make(rng.i8(-9..9).into(), rng.i8(-9..9).into())).collect();
        let base = data.as_ptr() as Address;
        let element = |matrix: Matrix, index: usize, row: usize, column: usize| {
            let (slow, fast) = if matrix.transposed { (column, row) } else { (row, column) };
            data[index * matrix.batch_stride + slow * leading + fast]
        };
        for transposed in [[false, false], [false, true], [true, false], [true, true]] {
            let left = Matrix { base, transposed: transposed[0], leading, batch_stride: 40 };
            let right = Matrix { base, transposed: transposed[1], leading, batch_stride: 0 };
            let mut product = vec![make(f32::NAN, f32::NAN); batch * rows * columns];
            let (base, batch_stride) = (product.as_mut_ptr() as Address, rows * columns);
            let out = Matrix { base, transposed: false, leading: columns, batch_stride };
            // SAFETY: the vectors cover the matrices.
            unsafe {
                run(&Gemm { dtype: T::DTYPE, batch, rows, depth, columns, left, right, out })
            };
            for (at, &found) in product.iter().enumerate() {
                let (index, row, column) =
                    (at / (rows * columns), at / columns % rows, at % columns);
                let term = |k| element(left, index, row, k) * element(right, index, k, column);
                assert_eq!(found, (0..depth).fold(T::zero(), |sum, k| sum + term(k)));
            }
        }
    }

    #[test]
    fn products_match_the_definition() {
        check(|re, _| re);
        check(|re, _| f64::from(re));
        check(Complex::new);
        check(|re, im| Complex::new(f64::from(re), f64::from(im)));
    }
}
