//! The routines of dense linear algebra, and what they can find wrong with a matrix.
#![cfg_attr(not(feature = "linalg"), allow(dead_code))]

use smallvec::{SmallVec, smallvec};

use crate::element::DType;

/// Work on each matrix of a batch, whose elements are real or complex floats. Vectors are matrices
/// of one row.
///
/// Those that can fail have a last argument of `i64`, with one element for each matrix: the number
/// by which a failure names it. The results for a matrix that fails are undefined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum MatrixRoutine {
    /// The `x` for which `a x = b`, from `a` and `b`.
    Solve,
    Inverse,
    /// The determinant as a mantissa and a real exponent of two, as it may not fit in the type. The
    /// greater part of the mantissa is from 1 to 2, or else both are zero.
    Determinant,
    /// The lower factor, from the lower triangle.
    Cholesky,
    /// `q` and `r`, in their reduced forms, with the signs of LAPACK's reflections.
    Qr,
    /// Rising eigenvalues, and eigenvectors as columns, from the lower triangle.
    Eigh,
    /// `u`, falling singular values and `vᴴ`, in their reduced forms. The matrix is not wider than
    /// it is tall.
    Svd,
}

impl MatrixRoutine {
    /// The libraries count the elements of a matrix in 32 bits.
    pub const MAX_ELEMENTS: usize = i32::MAX as usize;
    /// The longest side of the square matrices that a GPU factorises without a library.
    pub const SMALL_SIDE: usize = 32;

    /// Whether a GPU can do it for a square matrix of this side in the registers of one block, whose
    /// lanes take the rows. The result has so many columns, and the matrix is factorised for every 16.
    pub fn fits_block(self, side: usize, columns: usize, dtype: DType) -> bool {
        const MOST_BYTES: usize = 128 << 10;
        matches!(self, Self::Solve | Self::Inverse | Self::Cholesky)
            && side <= 128
            && columns <= 256
            && side.next_multiple_of(32).pow(2) * dtype.size() <= MOST_BYTES
    }

    /// Whether a GPU does it for a square matrix of this side in the registers of one thread.
    pub fn is_tiny(self, side: usize, dtype: DType) -> bool {
        const MOST_BYTES: usize = 576;
        let squares = match self {
            Self::Qr | Self::Svd => return false,
            Self::Eigh => 2,
            _ => 1,
        };
        side <= 8 && squares * side * side * dtype.size() <= MOST_BYTES
    }
    /// The longest side of the matrices whose singular values the library finds a batch at a time.
    pub const BATCHED_SVD_SIDE: usize = 32;

    pub const ALL: [Self; 7] = [
        Self::Solve,
        Self::Inverse,
        Self::Determinant,
        Self::Cholesky,
        Self::Qr,
        Self::Eigh,
        Self::Svd,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Solve => "solve",
            Self::Inverse => "inv",
            Self::Determinant => "det",
            Self::Cholesky => "cholesky",
            Self::Qr => "qr",
            Self::Eigh => "eigh",
            Self::Svd => "svd",
        }
    }

    /// How many of its arguments are matrices.
    pub fn matrices(self) -> usize {
        if self == Self::Solve { 2 } else { 1 }
    }

    /// The number of its first result among the operands of a call.
    pub fn first_result(self) -> usize {
        self.matrices() + usize::from(self.can_fail())
    }

    /// What it can find wrong with a finite matrix.
    pub fn problem(self) -> Option<MatrixProblem> {
        match self {
            Self::Solve | Self::Inverse => Some(MatrixProblem::Singular),
            Self::Cholesky => Some(MatrixProblem::Indefinite),
            Self::Eigh | Self::Svd => Some(MatrixProblem::NotConverged),
            Self::Determinant | Self::Qr => None,
        }
    }

    pub fn can_fail(self) -> bool {
        self.problem().is_some()
    }

    /// Whether it reads only the lower triangle, and the real part of the diagonal.
    pub fn is_hermitian(self) -> bool {
        matches!(self, Self::Cholesky | Self::Eigh)
    }

    /// Whether it takes the lengths of vectors, and so needs elements whose squares are in range.
    pub fn sums_squares(self) -> bool {
        matches!(self, Self::Qr | Self::Eigh | Self::Svd)
    }

    /// Whether it refuses a matrix with a NaN or an infinity. The others give results full of NaN.
    pub fn needs_finite(self) -> bool {
        matches!(self, Self::Cholesky | Self::Eigh | Self::Svd)
    }

    /// The type, rows and columns of each result.
    pub fn results(self, args: &[(DType, &[usize])]) -> SmallVec<[(DType, [usize; 2]); 3]> {
        let sides = |arg: usize| *args[arg].1.last_chunk::<2>().expect("a matrix has two axes");
        let (dtype, [m, n]) = (args[0].0, sides(0));
        let values = (dtype.real(), [1, n]);
        match self {
            Self::Solve => smallvec![(dtype, sides(1))],
            Self::Inverse | Self::Cholesky => smallvec![(dtype, [n, n])],
            Self::Determinant => smallvec![(dtype, [1, 1]), (dtype.real(), [1, 1])],
            Self::Qr => smallvec![(dtype, [m, m.min(n)]), (dtype, [m.min(n), n])],
            Self::Eigh => smallvec![values, (dtype, [n, n])],
            Self::Svd => smallvec![(dtype, [m, n]), values, (dtype, [n, n])],
        }
    }
}

/// Why a routine refuses a matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MatrixProblem {
    Singular,
    Indefinite,
    NotConverged,
    NotFinite,
}

impl MatrixProblem {
    pub const ALL: [Self; 4] =
        [Self::Singular, Self::Indefinite, Self::NotConverged, Self::NotFinite];

    pub fn description(self) -> &'static str {
        match self {
            Self::Singular => "is singular",
            Self::Indefinite => "is not positive definite",
            Self::NotConverged => "kept the iteration from converging",
            Self::NotFinite => "has a NaN or an infinity",
        }
    }
}
