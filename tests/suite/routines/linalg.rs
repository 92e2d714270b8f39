//! Factorisations, judged by plain products on the host.

mod hard;

use fastrand::Rng;
use ndarray::{Array2, Array3, Axis};
use ndcuda::prelude::*;
use ndcuda::{Float, Result};

use super::{shard, upload};
use crate::common::{device, devices, private_devices};
use crate::support::fails_with;

type Z = Complex<f64>;
type Matrix = Array2<Z>;

/// Batches and sides on both sides of each size at which a GPU changes its method.
const SQUARES: [(usize, usize); 10] =
    [(1, 1), (1, 2), (5, 3), (3, 4), (7, 5), (4, 9), (1, 32), (2, 33), (1, 40), (2, 66)];
const RECTANGLES: [[usize; 3]; 9] = [
    [1, 1, 4],
    [3, 4, 1],
    [4, 3, 3],
    [2, 7, 32],
    [3, 40, 5],
    [1, 3, 70],
    [1, 45, 34],
    [2, 33, 36],
    [2, 70, 9],
];

#[derive(Clone, Copy, Debug)]
enum Kind {
    Dense,
    LowRank,
    /// Rows and columns whose sizes fall over ten orders of magnitude.
    Graded,
    /// Mostly zeros, and otherwise ones, which makes equal eigenvalues.
    Sparse,
    Zero,
}

const KINDS: [Kind; 5] = [Kind::Dense, Kind::LowRank, Kind::Graded, Kind::Sparse, Kind::Zero];

fn is_complex<T: Float>() -> bool {
    size_of::<T>() > size_of::<T::Real>()
}

fn draw<T: Float>(rng: &mut Rng, kind: Kind, m: usize, n: usize) -> Matrix {
    let (imaginary, rank) = (f64::from(is_complex::<T>()), rng.usize(1..=m.min(n).div_ceil(2)));
    let mut dense = |m, n| {
        Matrix::from_shape_simple_fn((m, n), || Z::new(rng.f64() - 0.5, imaginary * rng.f64()))
    };
    match kind {
        Kind::Dense => dense(m, n),
        Kind::LowRank => dense(m, rank).dot(&dense(rank, n)),
        Kind::Graded => {
            let size = |(i, j)| Z::from(1e-10_f64.powf((i + j) as f64 / (m + n) as f64));
            dense(m, n) * Matrix::from_shape_fn((m, n), size)
        }
        Kind::Sparse => dense(m, n).mapv(|x| f64::from(x.re > 0.3).into()),
        Kind::Zero => Matrix::zeros((m, n)),
    }
}

fn adjoint(x: &Matrix) -> Matrix {
    x.t().mapv(|x| x.conj())
}

fn size(x: &Matrix) -> f64 {
    x.iter().map(Z::norm_sqr).sum::<f64>().sqrt()
}

/// Values of type `T`, as a batch.
fn batch<T: Float, P: Place>(x: &Array<Z, P>) -> Result<Array<T, P>> {
    if is_complex::<T>() { x.cast::<T>().eval() } else { x.re().cast::<T>().eval() }
}

fn stacked(all: &[Matrix]) -> ndarray::ArrayD<Z> {
    ndarray::stack(Axis(0), &Vec::from_iter(all.iter().map(|x| x.view()))).unwrap().into_dyn()
}

/// Matrix `at` of a batch. A vector becomes one row.
fn pick<T: Float, P: Place>(x: &Array<T, P>, at: usize) -> Matrix {
    let [count, .., columns] = *x.shape() else { panic!("{:?} is not a batch", x.shape()) };
    let values = x.cast::<Z>().to_vec().unwrap();
    let all = Array3::from_shape_vec((count, values.len() / count / columns, columns), values);
    all.unwrap().index_axis_move(Axis(0), at)
}

/// Judges the results for one matrix.
struct Judge {
    case: String,
    tolerance: f64,
}

impl Judge {
    fn new<T: Float>(case: impl std::fmt::Debug) -> Self {
        let tolerance = if size_of::<T::Real>() == 4 { 2e-5 } else { 1e-13 };
        Self { case: format!("{} {case:?}", std::any::type_name::<T>()), tolerance }
    }

    #[track_caller]
    fn near(&self, found: &Matrix, expected: &Matrix, scale: f64) {
        assert_eq!(found.dim(), expected.dim(), "{}", self.case);
        let error = size(&(found - expected));
        assert!(error <= self.tolerance * scale, "{}: off by {error:e} of {scale:e}", self.case);
    }

    #[track_caller]
    fn orthonormal(&self, x: &Matrix) {
        let eye = Matrix::eye(x.ncols());
        self.near(&adjoint(x).dot(x), &eye, size(&eye));
    }
}

/// Runs a check of the matrices on one device, and sharded in some way.
macro_rules! in_both_places {
    ($rng:ident, $all:expr, $check:ident, $case:expr) => {{
        let host = stacked(&$all);
        $check(&batch::<T, _>(&upload(&host)?)?, &Judge::new::<T>($case))?;
        $check(&batch::<T, _>(&shard($rng, &host)?)?, &Judge::new::<T>(("sharded", $case)))?;
    }};
}

/// By elimination with the largest pivot of each column.
fn determinant(mut a: Matrix) -> Z {
    let (n, mut product) = (a.nrows(), Z::ONE);
    for j in 0..n {
        let best = (j..n).max_by(|&x, &y| a[(x, j)].norm().total_cmp(&a[(y, j)].norm())).unwrap();
        (0..n).for_each(|k| a.swap((j, k), (best, k)));
        product *= if best == j { a[(j, j)] } else { -a[(j, j)] };
        for i in j + 1..n {
            let step = a.row(j).mapv(|x| x * a[(i, j)] / a[(j, j)]);
            a.row_mut(i).zip_mut_with(&step, |x, step| *x -= step);
        }
    }
    product
}

fn check_lu<T: Float, P: Place>(a: &Array<T, P>, judge: &Judge) -> Result<()> {
    let b = a.slice(s![.., .., ..;2]).sin().eval()?;
    let (x, inverse, det) = (a.solve(&b), a.inv(), a.det().insert_axis(1)).eval()?;
    let vector = a.solve(b.slice(s![0, .., 0])).eval()?;
    for at in 0..a.shape()[0] {
        let [a, x, inverse, vector] = [a, &x, &inverse, &vector].map(|all| pick(all, at));
        judge.near(&a.dot(&x), &pick(&b, at), size(&a) * size(&x));
        judge.near(&a.dot(&inverse), &Matrix::eye(a.nrows()), size(&a) * size(&inverse));
        let first = pick(&b, 0).column(0).insert_axis(Axis(1)).to_owned();
        judge.near(&a.dot(&vector.t()), &first, size(&a) * size(&vector));
        let expected = Matrix::from_elem((1, 1), determinant(a.clone()));
        judge.near(&pick(&det, at), &expected, size(&expected) * size(&a) * size(&inverse));
    }
    Ok(())
}

/// What lies above the diagonal must not be read.
fn spoiled<'a, T: Float, P: Place>(a: &'a Array<T, P>) -> Expr<'a, T, P> {
    a.indices(1).less(a.indices(2)).select(Expr::from(f64::NAN).cast::<T>(), a)
}

fn check_cholesky<T: Float, P: Place>(a: &Array<T, P>, judge: &Judge) -> Result<()> {
    let lower = spoiled(a).cholesky().eval()?;
    for at in 0..a.shape()[0] {
        let (a, lower) = (pick(a, at), pick(&lower, at));
        judge.near(&lower.dot(&adjoint(&lower)), &a, size(&a));
        assert!(lower.indexed_iter().all(|((i, j), x)| i >= j || *x == Z::ZERO), "{}", judge.case);
        assert!(lower.diag().iter().all(|x| x.re > 0.0 && x.im == 0.0), "{}", judge.case);
    }
    Ok(())
}

fn check_eigh<T: Float, P: Place>(a: &Array<T, P>, judge: &Judge) -> Result<()> {
    let (values, vectors) = spoiled(a).eigh().eval()?;
    for at in 0..a.shape()[0] {
        let (a, values, vectors) = (pick(a, at), pick(&values, at), pick(&vectors, at));
        judge.orthonormal(&vectors);
        judge.near(&a.dot(&vectors), &(&vectors * &values), size(&a));
        assert!(values.iter().is_sorted_by_key(|x| x.re), "{}: {values}", judge.case);
    }
    Ok(())
}

fn check_qr_and_svd<T: Float, P: Place>(a: &Array<T, P>, judge: &Judge) -> Result<()> {
    let ((q, r), (u, s, vh)) = (a.qr().eval()?, a.svd().eval()?);
    for at in 0..a.shape()[0] {
        let [a, q, r, u, vh] = [a, &q, &r, &u, &vh].map(|all| pick(all, at));
        let s = pick(&s, at);
        assert_eq!([q.ncols(), s.len()], [a.nrows().min(a.ncols()); 2], "{}", judge.case);
        judge.orthonormal(&q);
        judge.near(&q.dot(&r), &a, size(&a));
        assert!(r.indexed_iter().all(|((i, j), x)| i <= j || *x == Z::ZERO), "{}", judge.case);
        judge.orthonormal(&u);
        judge.orthonormal(&adjoint(&vh));
        judge.near(&(&u * &s).dot(&vh), &a, size(&a));
        let falls = s.iter().is_sorted_by_key(|x| -x.re) && s.iter().all(|x| x.re >= 0.0);
        assert!(falls, "{}: {s}", judge.case);
    }
    Ok(())
}

fn factorises<T: Float>(seed: u64) -> Result<()> {
    let rng = &mut Rng::with_seed(seed);
    for (count, n) in SQUARES {
        let all = Vec::from_iter((0..count).map(|_| draw::<T>(rng, Kind::Dense, n, n)));
        in_both_places!(rng, all, check_lu, (count, n));
        let all = Vec::from_iter(all.iter().map(|a| a.dot(&adjoint(a)) + Matrix::eye(n)));
        in_both_places!(rng, all, check_cholesky, (count, n));
        for kind in KINDS {
            let scale = Z::from([1.0, 1e-8, 1e8][rng.usize(..3)]);
            let all = (0..count).map(|_| draw::<T>(rng, kind, n, n) * scale);
            let all = Vec::from_iter(all.map(|a| adjoint(&a) + a));
            in_both_places!(rng, all, check_eigh, (kind, count, n, scale.re));
        }
    }
    for ([count, m, n], kind) in
        RECTANGLES.iter().flat_map(|&shape| KINDS.map(|kind| (shape, kind)))
    {
        let scale = Z::from([1.0, 1e-8, 1e8][rng.usize(..3)]);
        let all = Vec::from_iter((0..count).map(|_| draw::<T>(rng, kind, m, n) * scale));
        in_both_places!(rng, all, check_qr_and_svd, (kind, count, m, n, scale.re));
    }
    Ok(())
}

#[test]
fn single_matrices_are_the_products_of_their_factors() -> Result<()> {
    factorises::<f32>(1)
}

#[test]
fn double_matrices_are_the_products_of_their_factors() -> Result<()> {
    factorises::<f64>(2)
}

#[test]
fn complex_single_matrices_are_the_products_of_their_factors() -> Result<()> {
    factorises::<Complex<f32>>(3)
}

#[test]
fn complex_double_matrices_are_the_products_of_their_factors() -> Result<()> {
    factorises::<Z>(4)
}

fn from_slice(shape: &[usize], values: &[f64]) -> DeviceArray<f64> {
    DeviceArray::from_slice(&device(), shape, values).unwrap()
}

#[track_caller]
fn about(found: Expr<f64>, expected: &[f64]) {
    let found = found.to_vec().unwrap();
    let agrees = |(x, y): (&f64, &f64)| x == y || (x - y).abs() < 1e-6 * y.abs().max(1.0);
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(agrees), "{found:?}");
}

#[test]
fn qr_has_the_signs_of_numpy() {
    let a = from_slice(&[3, 3], &[12.0, -51.0, 4.0, 6.0, 167.0, -68.0, -4.0, 24.0, -41.0]);
    let r = [-14.0, -21.0, 14.0, 0.0, -175.0, 70.0, 0.0, 0.0, -35.0];
    about(a.qr().1, &r);
    about(stack(0, [a.view(), -&a]).qr().1, &[r, r.map(|x| -x)].concat());
}

#[test]
fn determinants_survive_large_pivots_and_singular_matrices() -> Result<()> {
    let eye = DeviceArray::<f64>::eye(&device(), 4)?;
    about((&eye * from_slice(&[4], &[1e200, -1e200, 1e-200, 1e-200])).det(), &[-1.0]);
    assert_eq!((&eye * 1e200).cast::<Z>().det().item()?, Z::new(f64::INFINITY, 0.0));
    let (sign, log) = (&eye * 1e200).slogdet();
    about(stack(0, [sign, log]), &[1.0, 800.0 * 10_f64.ln()]);
    let singular = from_slice(&[2, 2], &[1.0, 2.0, 2.0, 4.0]);
    let (sign, log) = singular.slogdet();
    about(stack(0, [singular.det(), sign, log]), &[0.0, 0.0, f64::NEG_INFINITY]);
    Ok(())
}

#[test]
fn one_matrix_solves_a_batch_with_one_factorisation() -> Result<()> {
    let a = from_slice(&[2, 2], &[2.0, 0.0, 1.0, 4.0]);
    let x = DeviceArray::<f64>::arange(&device(), 0.0, 24.0, 1.0)?.reshape([2, 2, 2, 3]).eval()?;
    let b = a.matmul(&x).eval()?;
    about(a.solve(&b), &x.to_vec()?);
    assert!(a.solve(&b).explain()?.contains("solve of [2, 2], batch 1"));

    // Each of two matrices serves one axis of the batch.
    let both = stack(0, [a.view(), a.t()]).eval()?;
    for a in [both.view(), both.insert_axis(1)] {
        let b = a.matmul(&x).eval()?;
        about(a.solve(&b), &x.to_vec()?);
        assert!(a.solve(&b).explain()?.contains("solve of [2, 2], batch 2"));
    }
    fails_with(
        (&both * both.indices(0).equal(0).cast::<f64>()).insert_axis(1).solve(&b).eval(),
        &["matrix 2 of"],
    );
    fails_with((&a * 0.0).solve(&b).eval(), &["the matrix is singular"]);
    Ok(())
}

#[test]
fn one_matrix_is_not_copied_for_each_sharded_right_hand_side() -> Result<()> {
    let (devices, n) = (private_devices(2), 64);
    let a = Generator::new(2).uniform::<f64>(&devices[0], [n, n])?;
    let mut b = ShardedArray::<f64>::new(&devices, [2000, n, 1], Split::axis(0))?;
    Generator::new(1).fill_uniform(&mut b)?;
    let by_rows = ShardedArray::from_slice(&devices, [n, n], Split::axis(0), &a.to_vec()?)?;
    for a in [a.replicate(&devices)?, by_rows] {
        devices[1].reclaim()?;
        devices[1].reset_peak_memory();
        let x = a.solve(&b).eval()?;
        // A shard of `b` has 0.5 MiB, and a matrix for each of its vectors would take 31 MiB.
        assert!(devices[1].memory().peak_bytes < 6 << 20, "{:?}", devices[1].memory());
        assert_eq!(x.split(), b.split());
        assert!((a.matmul(&x) - &b).abs().max(..).item()? < 1e-10);
    }
    Ok(())
}

#[test]
fn small_matrices_can_have_elements_whose_squares_do_not_fit() {
    let unit = Z::new(0.6, 0.8);
    for size in [1e-300, 1e300] {
        let a = from_slice(&[2, 2], &[2.0, 1.0, 1.0, 2.0]) * size;
        about(a.clone().eigh().0 / size, &[1.0, 3.0]);
        let z = a.cast::<Z>() * unit;
        about((z.clone().inv() * (unit * size * 3.0)).re(), &[2.0, -1.0, -1.0, 2.0]);
        about(z.slogdet().1, &[3_f64.ln() + 2.0 * size.ln()]);
    }
}

#[test]
fn a_batch_can_be_longer_than_one_library_call() -> Result<()> {
    let count = 66_000;
    let sizes = DeviceArray::<f64>::linspace(&device(), 1.0, 2.0, count)?;
    let sizes = sizes.reshape([count, 1, 1]);
    let a = (&sizes * from_slice(&[2, 2], &[2.0, 1.0, 1.0, 2.0])).eval()?;
    let agrees = |found: Expr<f64>, expected: Expr<f64>| (found - expected).abs().max(..).item();
    let (sizes, lower, (q, r)) = (sizes.index_axis(2, 0), a.cholesky(), a.qr());
    assert!(agrees(a.inv().matmul(&a), DeviceArray::eye(&device(), 2)?.into())? < 1e-12);
    assert!(agrees(lower.matmul(lower.matrix_transpose()), a.view())? < 1e-12);
    assert!(agrees(q.matmul(&r), a.view())? < 1e-12);
    let (q, r) = a.slice(s![.., .., ..1]).qr();
    assert!(agrees(q.matmul(&r), a.slice(s![.., .., ..1]))? < 1e-12);
    assert!(agrees(a.eigh().0, &sizes * from_slice(&[2], &[1.0, 3.0]))? < 1e-12);
    assert!(agrees(a.svd().1, &sizes * from_slice(&[2], &[3.0, 1.0]))? < 1e-12);
    Ok(())
}

fn refuses<P: Place>(a: &Array<f64, P>, bad: usize) -> Result<()> {
    let name = &format!("matrix {bad} of the batch");
    let mut kept = a.full_like(7.0)?;
    let is_bad = a.indices(0).greater_equal(bad as i64);
    let [zero, negative, nan] = [0.0, -1.0, f64::NAN].map(|factor| is_bad.select(a * factor, a));
    fails_with(kept.assign(zero.inv()), &["inv", name, "is singular"]);
    fails_with(kept.assign(zero.solve(a)), &["solve", name, "is singular"]);
    fails_with(kept.assign(negative.cholesky()), &["cholesky", name, "not positive definite"]);
    fails_with(negative.cast::<Z>().cholesky().eval(), &[name, "not positive definite"]);
    fails_with(zero.cholesky().eval(), &[name, "not positive definite"]);
    fails_with(nan.cholesky().eval(), &["cholesky", name, "NaN"]);
    fails_with(kept.assign(nan.eigh().1), &["eigh", name, "NaN"]);
    let error = nan.svd().1.to_vec().unwrap_err();
    assert!(matches!(error, Error::InvalidMatrix { op: "svd", index: Some(at), .. } if at == bad));
    assert!(kept.equal(7.0).all(..).item()?);

    // The others give NaN, for that matrix alone.
    let inf = (&is_bad & (a.indices(1) + a.indices(2)).equal(1)).select(f64::INFINITY, a);
    for result in
        [nan.inv(), inf.solve(a), inf.qr().0, nan.qr().1, inf.det().reshape_infer([-1, 1, 1])]
    {
        assert!(result.isnan().equal(&is_bad).all(..).item()?);
    }
    Ok(())
}

#[test]
fn a_bad_matrix_is_named_and_nothing_is_written() -> Result<()> {
    for (count, n, bad) in [(7, 3, 5), (7, 8, 0), (3, 34, 2), (2, 70, 1)] {
        let host = stacked(&vec![Matrix::eye(n) + Z::from(0.5); count]).mapv(|x| x.re);
        refuses(&upload(&host)?, bad)?;
        let values = host.as_slice().unwrap();
        refuses(&ShardedArray::from_slice(&devices(), host.shape(), Split::axis(0), values)?, bad)?;
    }
    let zero = from_slice(&[1, 1], &[0.0]);
    fails_with(zero.inv().eval(), &["inv: the matrix is singular"]);
    Ok(())
}

#[test]
fn shapes_are_checked_and_can_be_empty() -> Result<()> {
    let zeros = |shape: &[usize]| DeviceArray::<f64>::new(&device(), shape).unwrap();
    fails_with(zeros(&[]).inv().shape(), &["inv", "[]", "two axes"]);
    fails_with(zeros(&[3]).svd().1.shape(), &["svd", "[3]", "two axes"]);
    fails_with(zeros(&[2, 3]).det().shape(), &["det", "[2, 3]", "square"]);
    fails_with(zeros(&[2, 3]).eigh().1.shape(), &["eigh", "[2, 3]", "square"]);
    fails_with(zeros(&[2, 2]).solve(zeros(&[3])).shape(), &["solve", "[3]", "2 rows"]);
    fails_with(zeros(&[2, 2]).solve(1.0).shape(), &["solve", "2 rows"]);
    fails_with(zeros(&[2, 1, 1]).solve(zeros(&[3, 1, 1])).shape(), &["solve", "broadcast"]);
    fails_with(zeros(&[]).broadcast([1 << 16, 1 << 15]).qr().0.shape(), &["qr", "65536 × 32768"]);

    about(zeros(&[2, 0, 0]).det(), &[1.0, 1.0]);
    assert_eq!(zeros(&[0, 3, 3]).inv().eval()?.shape(), [0, 3, 3]);
    assert_eq!(zeros(&[0, 0]).solve(zeros(&[4, 0, 2])).eval()?.shape(), [4, 0, 2]);
    assert_eq!(zeros(&[0, 0]).eigh().0.eval()?.shape(), [0]);
    let (u, s, vh) = zeros(&[0, 40]).svd().eval()?;
    assert_eq!([u.shape(), s.shape(), vh.shape()], [&[0, 0][..], &[0], &[0, 40]]);
    Ok(())
}
