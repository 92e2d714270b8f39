//! Dense linear algebra.

use std::f64::consts::LN_2;

use super::formula::{Formula, apply, constant, real};
use super::operand::receivers;
use super::operand::sealed::Receiver;
use super::rearrange::triangle;
use super::shaping::{insert_axis, remove_axes};
use super::sorting::rotated;
use super::{Expr, Place, example};
use crate::element::{DType, Float, Scalar};
use crate::error::{Error, Result};
use crate::graph::{Args, Node, NodeRef};
use crate::ir::{Binary, MatrixRoutine, Routine, Unary};
use crate::layout;

/// Solving and factorising, as in `numpy.linalg`. It needs the feature `linalg`.
///
/// The last two axes hold real or complex matrices, and any before them are a batch. In a sharded
/// array each device takes whole matrices; a single one is gathered on all of them. Results that
/// are evaluated in one call come from one factorisation.
///
/// # Errors
///
/// Like any method that builds an [`Expr`], these keep their errors for the call that runs it. All
/// fail with [`Error::InvalidArgument`] for fewer than two axes, and with [`Error::TooLarge`] for a
/// matrix of 2³¹ elements or more. A call that can give [`Error::InvalidMatrix`] waits for the
/// factorisation, and writes nothing if it fails.
pub trait LinearAlgebra<'a, T: Float, P: Place>: Into<Expr<'a, T, P>> + Receiver {
    /// The `x` for which `self.matmul(x)` is `b`. With one axis `b` is a vector. Otherwise it holds
    /// matrices, and the batch axes broadcast. A matrix that serves many of them is factorised once.
    #[doc = example!(
        [2, 2] [2.0_f64, 0.0, 1.0, 4.0]: x.solve(x.index_axis(0, 1)) => [0.5, 0.875]
    )]
    ///
    /// # Errors
    ///
    /// Those of [`inv`](Self::inv), and [`Error::ShapeMismatch`] if `b` does not have as many rows
    /// or the batch axes do not broadcast.
    #[track_caller]
    fn solve(self, b: impl Into<Expr<'a, T, P>>) -> Expr<'a, T, P> {
        self.into().then(|a| solve(a, b.into().node?))
    }

    /// [`solve`](Self::solve) with the lower triangle of the matrices, as [`cholesky`](Self::cholesky) gives
    /// them, or else with the upper one. The other elements are not read.
    ///
    /// The result is that of substitution, with no exchange of rows. It takes as long as `solve`, and fails
    /// as that does, which is for a zero on the diagonal.
    #[doc = example!([2, 2] [2.0_f64, 9.0, 1.0, 4.0]: x.solve_triangular([2.0, 5.0], true) => [1.0, 1.0])]
    #[doc(alias = "trsm", alias = "cho_solve")]
    #[track_caller]
    fn solve_triangular(self, b: impl Into<Expr<'a, T, P>>, is_lower: bool) -> Expr<'a, T, P> {
        self.into().then(|a| solve_triangular(a, b.into().node?, is_lower))
    }

    /// The `x` for which `self.matmul(x)` is nearest to `b`, and the shortest one if there are several.
    /// The matrices can have any shape and rank, and `b` is as for [`solve`](Self::solve).
    ///
    /// As in NumPy, a singular value counts as zero unless it is more than the greatest one times the
    /// longer side and the type's epsilon.
    #[doc = example!([3, 1] [1.0_f64, 1.0, 1.0]: x.lstsq([1.0, 2.0, 6.0]) => about 3.0)]
    ///
    /// # Errors
    ///
    /// Those of [`svd`](Self::svd), and [`Error::ShapeMismatch`] as for `solve`.
    #[doc(alias = "least_squares", alias = "pinv")]
    #[track_caller]
    fn lstsq(self, b: impl Into<Expr<'a, T, P>>) -> Expr<'a, T, P> {
        self.into().then(|a| lstsq(a, b.into().node?))
    }

    /// The inverse. [`solve`](Self::solve) is faster and more accurate than a product with it.
    #[doc = example!([2, 2] [2.0_f64, 0.0, 1.0, 4.0]: x.inv() => [0.5, 0.0, -0.125, 0.25])]
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] unless the matrices are square, and [`Error::InvalidMatrix`] if
    /// one is singular. As in NumPy, that means a pivot of exactly zero: a matrix that is singular
    /// only to within rounding gives huge values, and one with a NaN or an infinity gives NaN.
    #[track_caller]
    fn inv(self) -> Expr<'a, T, P> {
        self.into().then(|a| Ok(of_square("inv", MatrixRoutine::Inverse, a)?.remove(0)))
    }

    /// The determinant. It fails unless the matrices are square.
    #[doc = example!([2, 2] [1.0_f64, 2.0, 3.0, 4.0]: x.det() => about -2.0)]
    #[track_caller]
    fn det(self) -> Expr<'a, T, P> {
        self.into().then(|a| {
            let f = Formula("det");
            let [mantissa, exponent] = determinant(f, a)?;
            let part = |x| Node::binary(f.0, Binary::Ldexp, x, exponent.clone());
            if !T::DTYPE.is_complex() {
                return part(mantissa);
            }
            f.complex(&part(apply(Unary::Re, &mantissa))?, &part(apply(Unary::Im, &mantissa))?)
        })
    }

    /// The determinant's sign or phase, and the logarithm of its size, which does not overflow. For
    /// a singular matrix they are 0 and minus infinity. It fails unless the matrices are square.
    #[doc = example!([1, 1] [-1.0_f64]: x.slogdet().0 => [-1.0], x.slogdet().1 => [0.0])]
    #[track_caller]
    fn slogdet(self) -> (Expr<'a, T, P>, Expr<'a, T::Real, P>) {
        let f = Formula("slogdet");
        let both = self.into().node.and_then(|a| {
            let [mantissa, exponent] = determinant(f, a)?;
            // The two terms can cancel, so they are added in double precision.
            let log = apply(Unary::Log, &f.cast(&apply(Unary::Abs, &mantissa), DType::F64)?);
            let log = f.add(&log, &f.mul(&f.cast(&exponent, DType::F64)?, &constant(LN_2))?)?;
            Ok([apply(Unary::Sign, &mantissa), f.cast(&log, T::DTYPE.real())?])
        });
        (part(&both, 0), part(&both, 1))
    }

    /// The lower triangular `l` for which `l lᴴ` is a Hermitian matrix, of which only the lower
    /// triangle is read.
    #[doc = example!([2, 2] [4.0_f32, 2.0, 2.0, 2.0]: x.cholesky() => [2.0, 0.0, 1.0, 1.0])]
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] unless the matrices are square, and [`Error::InvalidMatrix`] if
    /// one is not positive definite, or has a NaN or an infinity.
    #[track_caller]
    fn cholesky(self) -> Expr<'a, T, P> {
        self.into().then(|a| Ok(of_square("cholesky", MatrixRoutine::Cholesky, a)?.remove(0)))
    }

    /// `q` with orthonormal columns and an upper triangular `r`, whose product is the matrix. If that
    /// is `m` × `n` and `k` is the lesser, they are `m` × `k` and `k` × `n`. No values make it fail.
    #[doc = example!([2, 1] [3.0_f64, 4.0]: x.qr().1 => about -5.0)]
    #[track_caller]
    fn qr(self) -> (Expr<'a, T, P>, Expr<'a, T, P>) {
        let both = self.into().node.and_then(|a| run("qr", MatrixRoutine::Qr, [a]));
        (part(&both, 0), part(&both, 1))
    }

    /// The eigenvalues of a Hermitian matrix in rising order, and a matrix whose columns are their
    /// orthonormal eigenvectors. Only the lower triangle is read. The sign or phase of each vector
    /// can differ between backends.
    #[doc = example!(
        "let a = DeviceArray::from_slice(device, [2, 2], &[2.0_f64, 1.0, 1.0, 2.0])?;"
        "let (values, vectors) = a.eigh().eval()?;"
        "assert_eq!(values.round().to_vec()?, [1.0, 3.0]);"
        "assert!((a.matmul(&vectors) - &vectors * &values).abs().max(..).item()? < 1e-12);"
    )]
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] unless the matrices are square, and [`Error::InvalidMatrix`] if
    /// one has a NaN or an infinity, or the iteration does not converge.
    #[doc(alias = "eigvalsh")]
    #[track_caller]
    fn eigh(self) -> (Expr<'a, T::Real, P>, Expr<'a, T, P>) {
        let both = self.into().node.and_then(|a| {
            let both = of_square("eigh", MatrixRoutine::Eigh, a)?;
            Ok([vectors("eigh", &both[0])?, both[1].clone()])
        });
        (part(&both, 0), part(&both, 1))
    }

    /// `u`, the singular values `s` in falling order, and `vh`, with `(u * s).matmul(vh)` equal to
    /// the matrix: NumPy's with `full_matrices=False`. If the matrix is `m` × `n` and `k` is the
    /// lesser, `u` is `m` × `k` and `vh` is `k` × `n`. Their signs or phases can differ between backends.
    #[doc = example!(
        "let a = DeviceArray::from_slice(device, [2, 3], &[0.0_f64, 3.0, 4.0, 2.0, 0.0, 0.0])?;"
        "let (u, s, vh) = a.svd().eval()?;"
        "assert_eq!(s.round().to_vec()?, [5.0, 2.0]);"
        "assert!(((&u * &s).matmul(&vh) - &a).abs().max(..).item()? < 1e-12);"
    )]
    ///
    /// # Errors
    ///
    /// [`Error::InvalidMatrix`] if a matrix has a NaN or an infinity, or the iteration does not
    /// converge.
    #[doc(alias = "svdvals")]
    #[track_caller]
    #[allow(clippy::type_complexity, reason = "a tuple is what `eval` takes")]
    fn svd(self) -> (Expr<'a, T, P>, Expr<'a, T::Real, P>, Expr<'a, T, P>) {
        let all = self.into().node.and_then(|a| svd("svd", a));
        (part(&all, 0), part(&all, 1), part(&all, 2))
    }
}

receivers!(LinearAlgebra where T: Float);

#[track_caller]
fn part<'a, T, P>(all: &Result<impl AsRef<[NodeRef]>>, number: usize) -> Expr<'a, T, P> {
    Expr::new(all.as_ref().map(|all| all.as_ref()[number].clone()).map_err(Error::clone))
}

/// The batch axes, and the rows and columns.
fn matrices<'a>(op: &'static str, x: &'a Node) -> Result<(&'a [usize], [usize; 2])> {
    let Some((batch, &[m, n])) = x.shape.split_last_chunk() else {
        return Err(Error::invalid(op, format!("shape {:?} has fewer than two axes", x.shape)));
    };
    let most = MatrixRoutine::MAX_ELEMENTS;
    if m * n > most {
        let reason = format!("a matrix of {m} × {n} has more than {most} elements");
        return Err(Error::too_large(op, reason));
    }
    Ok((batch, [m, n]))
}

fn square<'a>(op: &'static str, x: &'a Node) -> Result<(&'a [usize], usize)> {
    match matrices(op, x)? {
        (batch, [m, n]) if m == n => Ok((batch, n)),
        _ => Err(Error::invalid(op, format!("shape {:?} does not end in a square", x.shape))),
    }
}

fn transposed(op: &'static str, x: NodeRef) -> Result<NodeRef> {
    let rank = x.shape.len();
    rotated(op, x, rank - 2..rank, 1)
}

/// From matrices of one row.
fn vectors(op: &'static str, x: &NodeRef) -> Result<NodeRef> {
    remove_axes(op, x.clone(), &[x.shape.len() - 2])
}

/// The first argument is broadcast to the batch of the last.
fn run<const N: usize>(
    op: &'static str,
    routine: MatrixRoutine,
    all: [NodeRef; N],
) -> Result<Args> {
    let (f, (own, sides)) = (Formula(op), matrices(op, &all[0])?);
    let batch = matrices(op, &all[N - 1])?.0;
    let mut args = Args::from(&all[..]);
    args[0] = Node::broadcast(op, all[0].clone(), &[batch, &sides].concat())?;
    if routine.can_fail() {
        // These are sharded with the matrices, so that an error counts through the whole batch.
        let shape = [batch, &[1, 1]].concat();
        args.push(if own.is_empty() {
            let none = f.sub(&Node::iota(op, 1, Some(&all[0]))?, &constant(1_i64))?;
            Node::broadcast(op, none, &shape)?
        } else {
            f.reshape(&Node::iota(op, layout::count(batch), Some(&all[0]))?, &shape)?
        });
    }
    Node::routine(op, Routine::Matrix(routine), args)
}

fn of_square(op: &'static str, routine: MatrixRoutine, a: NodeRef) -> Result<Args> {
    square(op, &a)?;
    run(op, routine, [a])
}

fn solve(a: NodeRef, given: NodeRef) -> Result<NodeRef> {
    let op = "solve";
    square(op, &a)?;
    for_right_sides(op, &a, given, |b| Ok(run(op, MatrixRoutine::Solve, [a.clone(), b])?.remove(0)))
}

/// Elimination leaves an upper triangular matrix as it is, and a lower one is upper when it is read backwards.
fn solve_triangular(a: NodeRef, given: NodeRef, is_lower: bool) -> Result<NodeRef> {
    let op = "solve_triangular";
    square(op, &a)?;
    // This reverses some of the last two axes, from the rows on.
    let turned = |x: NodeRef, count: usize| {
        let axes = Vec::from_iter((x.shape.len() - 2..).take(if is_lower { count } else { 0 }));
        Node::flip(op, x, &axes)
    };
    let upper = triangle(turned(a.clone(), 2)?, 0, false)?;
    for_right_sides(op, &a, given, |b| {
        turned(run(op, MatrixRoutine::Solve, [upper, turned(b, 1)?])?.remove(0), 1)
    })
}

fn lstsq(a: NodeRef, given: NodeRef) -> Result<NodeRef> {
    let f @ Formula(op) = Formula("lstsq");
    let [m, n] = matrices(op, &a)?.1;
    let [u, s, vh] = svd(op, a.clone())?;
    let s = f.insert_axes(&s, s.shape.len(), 1)?;
    let epsilon = if s.dtype == DType::F32 { f32::EPSILON.into() } else { f64::EPSILON };
    let greatest = f.narrow(&s, s.shape.len() - 2, 0..m.min(n).min(1))?;
    let counts = f.less(&f.mul(&greatest, &real(s.dtype, epsilon * m.max(n) as f64))?, &s)?;
    let adjoint = |x: &NodeRef| transposed(op, apply(Unary::Conj, x));
    for_right_sides(op, &a, given, |b| {
        let scaled = f.div(&super::products::matmul(op, adjoint(&u)?, b)?, &s)?;
        let kept = f.select(&counts, &scaled, &Node::scalar(Scalar::zero(a.dtype)))?;
        super::products::matmul(op, adjoint(&vh)?, kept)
    })
}

/// Checks the right-hand sides of the matrices `a`, and has them solved as matrices with the whole batch.
fn for_right_sides(
    op: &'static str,
    a: &NodeRef,
    given: NodeRef,
    solve: impl FnOnce(NodeRef) -> Result<NodeRef>,
) -> Result<NodeRef> {
    let (own, [n, _]) = matrices(op, a)?;
    let misfit = |why: &str| Error::misfit(op, &a.shape, &given.shape, why);
    let is_vector = given.shape.len() == 1;
    let b = if is_vector { insert_axis(op, given.clone(), 1)? } else { given.clone() };
    let Some((theirs, &[_, k])) = b.shape.split_last_chunk().filter(|(_, [rows, _])| *rows == n)
    else {
        return Err(misfit(&format!("the second needs {n} rows")));
    };
    let batch = layout::broadcast_shapes(op, own, theirs)
        .map_err(|_| misfit("their batch axes do not broadcast"))?;
    let b = Node::broadcast(op, b.clone(), &[&batch[..], &[n, k]].concat())?;
    let x = solve(b)?;
    if is_vector { remove_axes(op, x, &[batch.len() + 1]) } else { Ok(x) }
}

/// The determinant's mantissa, and its real exponent of two.
fn determinant(f: Formula, a: NodeRef) -> Result<[NodeRef; 2]> {
    let (batch, n) = square(f.0, &a)?;
    if n == 0 {
        let zeros = Node::zeros_near(f.0, a.dtype.real(), batch, &a)?;
        return Ok([f.cast(&apply(Unary::Exp, &zeros), a.dtype)?, zeros]);
    }
    let both = run(f.0, MatrixRoutine::Determinant, [a.clone()])?;
    Ok([f.reshape(&both[0], batch)?, f.reshape(&both[1], batch)?])
}

fn svd(op: &'static str, a: NodeRef) -> Result<[NodeRef; 3]> {
    let [m, n] = matrices(op, &a)?.1;
    if m < n {
        let [u, s, vh] = svd(op, transposed(op, a)?)?;
        return Ok([transposed(op, vh)?, s, transposed(op, u)?]);
    }
    // A hard limit: the library takes a batch at once only if both sides are this short, and any other
    // matrices one by one. The triangle of a tall matrix is within it. This is not left to the planner,
    // as the signs of the vectors, which differ between the two ways, would then depend on speed.
    if (1..=MatrixRoutine::BATCHED_SVD_SIDE).contains(&n) && m > MatrixRoutine::BATCHED_SVD_SIDE {
        let factors = run(op, MatrixRoutine::Qr, [a])?;
        let [u, s, vh] = svd(op, factors[1].clone())?;
        return Ok([super::products::matmul(op, factors[0].clone(), u)?, s, vh]);
    }
    let all = run(op, MatrixRoutine::Svd, [a])?;
    Ok([all[0].clone(), vectors(op, &all[1])?, all[2].clone()])
}
