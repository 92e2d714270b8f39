//! Matrices of low rank, with graded elements, and at both ends of their type's range.
//!
//! Every case is judged, and a test fails at its end with the list of all that were wrong.

use std::fmt::Write;

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Family {
    Dense,
    /// Sizes fall over eight orders of magnitude, from the upper left to the lower right.
    Graded,
    /// Sizes fall, or rise, over so many orders that the squares of the least underflow.
    Falling,
    Rising,
    LowRank,
    Ones,
    /// `k kᵀ`, where `k` has three columns of zeros and ones.
    Binary,
    /// The outer product of a Gaussian with itself.
    WavePacket,
    /// Ones in the upper left, and a dense block in the lower right.
    Blocks,
    Zero,
}

use Family::*;

impl Family {
    /// Whether elimination and Cholesky's method must succeed. For the others they may give an error.
    fn is_regular(self) -> bool {
        matches!(self, Dense | Graded)
    }

    /// A matrix whose largest element has size 1. If `is_definite`, it is Hermitian, and has no
    /// negative eigenvalue.
    fn draw<T: Float>(self, rng: &mut Rng, [m, n]: [usize; 2], is_definite: bool) -> Matrix {
        let mut dense = draw::<T>(rng, Kind::Dense, m, n);
        if is_definite {
            dense = dense.dot(&adjoint(&dense)) + Matrix::eye(n);
        }
        let each = |at: &dyn Fn(f64, f64) -> f64| {
            let place = |i: usize, len: usize| i as f64 / (len.max(2) - 1) as f64;
            Matrix::from_shape_fn((m, n), |(i, j)| at(place(i, m), place(j, n)).into())
        };
        let mut outer = |part: fn(Z) -> Z| {
            let [left, right] = [m, n].map(|len| draw::<T>(rng, Kind::Dense, len, 3).mapv(part));
            left.dot(&adjoint(if is_definite { &left } else { &right }))
        };
        let steep: f64 = if size_of::<T::Real>() == 4 { 1e-14 } else { 1e-100 };
        let wave = |x: f64| (-0.5 * (40.0 * x - 20.0).powi(2)).exp();
        let a = match self {
            Dense => dense,
            Graded => dense * each(&|y, x| 1e-4_f64.powf(y + x)),
            Falling => dense * each(&|y, x| steep.powf(y + x)),
            Rising => dense * each(&|y, x| steep.powf(2.0 - y - x)),
            LowRank => outer(|x| x),
            Ones => each(&|_, _| 1.0),
            Binary => outer(|x| f64::from(x.re > 0.0).into()),
            WavePacket => each(&|y, x| wave(y) * wave(x)),
            Blocks => {
                dense * each(&|y, x| f64::from(y.min(x) > 0.7))
                    + each(&|y, x| f64::from(y.max(x) <= 0.7))
            }
            Zero => return Matrix::zeros((m, n)),
        };
        // A power of two keeps whole numbers exact.
        let largest = largest(&a).max(1e-300);
        a.mapv(|x| x / largest.log2().ceil().exp2())
    }
}

/// The size of the largest element, or NaN if any is.
fn largest(x: &Matrix) -> f64 {
    x.iter().map(|x| x.norm()).fold(0.0, |most, x| if x > most || x.is_nan() { x } else { most })
}

/// The Frobenius norm, for elements of any size.
fn norm(x: &Matrix) -> f64 {
    let unit = largest(x).max(1e-300);
    size(&x.mapv(|x| x / unit)) * unit
}

/// One matrix of a batch.
#[derive(Clone)]
struct Case {
    family: Family,
    /// A power of two. It is divided out of the matrix and of its factors before they are judged.
    scale: f64,
    values: Matrix,
}

/// Each family at a scale of 1, and some at scales from subnormal numbers to the type's greatest.
/// `headroom` is a factor by which results may exceed the largest element.
fn cases<T: Float>(
    rng: &mut Rng,
    sides: [usize; 2],
    is_definite: bool,
    headroom: usize,
) -> Vec<Case> {
    let [least, small, large, most] =
        if size_of::<T::Real>() == 4 { [-134, -83, 83, 127] } else { [-1040, -565, 565, 1023] };
    let most = most - headroom.next_power_of_two().ilog2() as i32;
    let plain =
        [Dense, Graded, Falling, Rising, LowRank, Ones, Binary, Binary, WavePacket, Blocks, Zero];
    let scaled = [least, small, large, most].into_iter().flat_map(|at| [(Dense, at), (Ones, at)]);
    let all = plain.map(|family| (family, 0)).into_iter().chain(scaled).chain([(Graded, large)]);
    let case = |(family, exponent): (Family, i32)| {
        let scale = 2_f64.powi(exponent / 2) * 2_f64.powi(exponent - exponent / 2);
        Case { family, scale, values: family.draw::<T>(rng, sides, is_definite) * Z::from(scale) }
    };
    all.map(case).collect()
}

/// The matrices of a batch, on the host. A vector becomes one row.
fn fetch<T: Float, P: Place>(x: &Array<T, P>) -> Result<Vec<Matrix>> {
    let (count, columns) = (x.shape()[0], x.shape()[x.shape().len() - 1]);
    let all = Array3::from_shape_vec(
        (count, x.len() / count / columns, columns),
        x.cast::<Z>().to_vec()?,
    );
    Ok(all.unwrap().outer_iter().map(|x| x.to_owned()).collect())
}

/// What is known of one case when its results are judged.
struct Judged {
    family: Family,
    scale: f64,
    /// The matrix as the device holds it, without its scale.
    a: Matrix,
    /// The error that is allowed, relative to a norm.
    tolerance: f64,
    /// The gap between subnormal numbers, to which results are rounded.
    quantum: f64,
}

/// The name of a property, and its error as a multiple of what is allowed.
type Errors = Vec<(&'static str, f64)>;

impl Judged {
    fn unscaled(&self, x: &Matrix) -> Matrix {
        x.mapv(|x| x / self.scale)
    }

    fn orthonormal(&self, x: &Matrix) -> f64 {
        largest(&(adjoint(x).dot(x) - Matrix::eye(x.ncols()))) / self.tolerance
    }

    /// For a product of factors that should be the matrix.
    fn residual(&self, product: &Matrix) -> f64 {
        let rounding = 2.0 * self.a.nrows() as f64 * (self.quantum / self.scale);
        largest(&(product - &self.a)) / (self.tolerance * norm(&self.a) + rounding).max(1e-300)
    }
}

fn holds(condition: bool) -> f64 {
    if condition { 0.0 } else { f64::INFINITY }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Method {
    Qr,
    Svd,
    Eigh,
    Cholesky,
    Solve,
    Inverse,
    Determinant,
}

impl Method {
    fn run<T: Float, P: Place>(self, a: &Array<T, P>) -> Result<Vec<Vec<Matrix>>> {
        Ok(match self {
            Self::Qr => a.qr().eval().and_then(|(q, r)| Ok(vec![fetch(&q)?, fetch(&r)?]))?,
            Self::Svd => {
                let (u, s, vh) = a.svd().eval()?;
                vec![fetch(&u)?, fetch(&s)?, fetch(&vh)?]
            }
            Self::Eigh => a.eigh().eval().and_then(|(w, v)| Ok(vec![fetch(&w)?, fetch(&v)?]))?,
            Self::Cholesky => vec![fetch(&a.cholesky().eval()?)?],
            Self::Solve => vec![fetch(&a.solve(a.flip(1)).eval()?)?],
            Self::Inverse => vec![fetch(&a.inv().eval()?)?],
            Self::Determinant => {
                let (sign, log) = a.slogdet();
                let (sign, log) = (sign.insert_axis(1), log.insert_axis(1)).eval()?;
                vec![fetch(&sign)?, fetch(&log)?]
            }
        })
    }

    fn errors(self, of: &Judged, results: &[&Matrix]) -> Errors {
        let (a, n) = (&of.a, of.a.ncols());
        let solves = |x: &Matrix, b: &Matrix, rounding: f64| {
            let allowed = (of.tolerance * norm(x) + rounding * n as f64) * norm(a);
            vec![("residual", largest(&(a.dot(x) - b)) / allowed)]
        };
        match (self, results) {
            (Self::Qr, [q, r]) => {
                vec![("q", of.orthonormal(q)), ("residual", of.residual(&q.dot(&of.unscaled(r))))]
            }
            (Self::Svd, [u, s, vh]) => vec![
                ("u", of.orthonormal(u)),
                ("v", of.orthonormal(&adjoint(vh))),
                ("residual", of.residual(&(*u * &of.unscaled(s)).dot(*vh))),
                ("order", holds(s.iter().chain([&Z::ZERO]).is_sorted_by_key(|x| -x.re))),
            ],
            (Self::Eigh, [w, v]) => vec![
                ("vectors", of.orthonormal(v)),
                ("residual", of.residual(&(*v * &of.unscaled(w)).dot(&adjoint(v)))),
                ("order", holds(w.iter().is_sorted_by_key(|x| x.re))),
            ],
            (Self::Cholesky, [lower]) => {
                let lower = lower.mapv(|x| x / of.scale.sqrt());
                vec![("residual", of.residual(&lower.dot(&adjoint(&lower))))]
            }
            (Self::Solve, [x]) => solves(x, &a.slice(ndarray::s![..;-1, ..]).to_owned(), 0.0),
            // The type cannot hold the inverse of subnormal numbers.
            (Self::Inverse, _) if of.quantum / of.scale > 1e-12 => Vec::new(),
            (Self::Inverse, [x]) => {
                solves(&x.mapv(|x| x * of.scale), &Matrix::eye(n), of.quantum * of.scale)
            }
            (Self::Determinant, [sign, log]) if of.family == Dense => {
                let (expected, log) = (determinant(a.clone()), log[(0, 0)].re);
                let allowed = of.tolerance * n as f64;
                let off = log - n as f64 * of.scale.ln() - expected.norm().ln();
                vec![
                    ("sign", (sign[(0, 0)] - expected / expected.norm()).norm() / allowed),
                    ("logarithm", off.abs() / (allowed + of.tolerance / 100.0 * log.abs())),
                ]
            }
            (_, results) => {
                vec![("a number", holds(results.iter().all(|x| x[(0, 0)].re < f64::INFINITY)))]
            }
        }
    }
}

/// Adds a line to `wrong` for each case of a batch that a method gets wrong.
fn judge<T: Float, P: Place>(method: Method, a: &Array<T, P>, cases: &[Case], wrong: &mut String) {
    let (epsilon, quantum) = match size_of::<T::Real>() {
        4 => (f32::EPSILON.into(), f32::from_bits(1).into()),
        _ => (f64::EPSILON, f64::from_bits(1)),
    };
    let tolerance = (400.0 + 50.0 * (a.shape()[1].max(a.shape()[2]) as f64).sqrt()) * epsilon;
    let mut note = |case: &Case, what: String| {
        let (family, scale, shape) = (case.family, case.scale, a.shape());
        writeln!(wrong, "{method:?} of {shape:?}, {family:?} at {scale:.0e}: {what}").unwrap();
    };
    let results = match method.run(a) {
        Ok(results) => results,
        Err(error @ Error::InvalidMatrix { index: Some(at), .. }) => {
            if cases[at].family.is_regular() || matches!(method, Method::Svd | Method::Eigh) {
                note(&cases[at], error.to_string());
            }
            return;
        }
        Err(error) => return note(&cases[0], error.to_string()),
    };
    for (at, (case, held)) in cases.iter().zip(fetch(a).unwrap()).enumerate() {
        let Case { family, scale, .. } = *case;
        let judged = Judged { family, scale, a: held.mapv(|x| x / scale), tolerance, quantum };
        let own = Vec::from_iter(results.iter().map(|all| &all[at]));
        for (name, error) in method.errors(&judged, &own) {
            if error > 1.0 || error.is_nan() {
                note(case, format!("{name} is off by {error:.1e} times the tolerance"));
            }
        }
    }
}

/// Judges every method on matrices of these sides, in a batch. A GPU has other routes for a single
/// matrix, so there each case also runs alone. The first sides also run sharded.
fn judge_all<T: Float>(seed: u64, all_sides: &[[usize; 2]]) -> Result<String> {
    use Method::*;
    let (rng, mut wrong) = (&mut Rng::with_seed(seed), String::new());
    let is_gpu = device().id().backend() != ndcuda::Backend::Host;
    for &sides @ [m, n] in all_sides {
        let methods = [Qr, Svd, Eigh, Cholesky, Solve, Inverse, Determinant];
        for &method in &methods[..if m == n { 7 } else { 2 }] {
            let headroom = if matches!(method, Qr | Svd | Eigh) { m.max(n) } else { 1 };
            let cases = cases::<T>(rng, sides, matches!(method, Eigh | Cholesky), headroom);
            // One error ends a call, so a case that may give one has a batch of its own.
            let may_fail = |case: &Case| {
                matches!(method, Cholesky | Solve | Inverse) && !case.family.is_regular()
            };
            let (apart, together): (Vec<_>, _) = cases.iter().cloned().partition(may_fail);
            let copies = if is_gpu { n.div_ceil(32).clamp(2, 4) } else { 1 };
            let mut batches = Vec::from_iter(apart.into_iter().map(|case| vec![case; copies]));
            batches.push(together);
            batches.extend(cases.into_iter().filter(|_| is_gpu && m.max(n) > 32).map(|x| vec![x]));
            for cases in batches {
                let host = stacked(&Vec::from_iter(cases.iter().map(|case| case.values.clone())));
                judge(method, &batch::<T, _>(&upload(&host)?)?, &cases, &mut wrong);
                if sides == all_sides[0] && cases.len() > 4 {
                    judge(method, &batch::<T, _>(&shard(rng, &host)?)?, &cases, &mut wrong);
                }
            }
        }
    }
    Ok(wrong)
}

macro_rules! tests {
    ($($type:ty, $seed:literal, $small:ident, $large:ident;)*) => {$(
        /// A GPU changes its routes above sides of 8, 32 and 128.
        #[test]
        fn $small() -> Result<()> {
            let wrong = judge_all::<$type>($seed, &[[5, 5], [2, 2], [23, 23], [33, 33], [40, 7], [6, 20]])?;
            assert!(wrong.is_empty(), "\n{wrong}");
            Ok(())
        }

        #[test]
        #[ignore = "needs a GPU"]
        fn $large() -> Result<()> {
            let wrong = judge_all::<$type>($seed, &[[32, 32], [100, 100], [130, 130], [150, 40], [700, 12]])?;
            assert!(wrong.is_empty(), "\n{wrong}");
            Ok(())
        }
    )*};
}

tests! {
    f32, 1, single, large_single;
    f64, 2, double, large_double;
    Complex<f32>, 3, complex_single, large_complex_single;
    Z, 4, complex_double, large_complex_double;
}

/// The largest element of `xᵀ x - 1` and of `product - a`, computed on the device.
fn flaws(x: &DeviceArray<f32>, product: Expr<f32>, a: &DeviceArray<f32>) -> Result<[f32; 2]> {
    let eye = DeviceArray::<f32>::eye(&device(), x.shape()[2])?;
    let overlaps = (x.matrix_transpose().matmul(x) - eye).abs().max(..).item()?;
    Ok([overlaps, (product - a).abs().max(..).item()? / a.shape()[1] as f32])
}

/// Few such matrices are hard, so this takes many. The long sides are past those at which a GPU
/// stops taking a batch in one call.
#[test]
#[ignore = "needs a GPU"]
fn many_matrices_of_zeros_and_ones() -> Result<()> {
    let mut wrong = String::new();
    for [count, n, rank] in [[300, 33, 3], [40, 70, 2], [2, 600, 1], [2, 1030, 2]] {
        let k = Generator::new(5)
            .uniform::<f32>(&device(), [count, n, rank])?
            .less(0.5)
            .cast::<f32>()
            .eval()?;
        let a = k.matmul(k.matrix_transpose()).eval()?;
        let eigh = || {
            let (w, v) = a.eigh().eval()?;
            flaws(&v, (&v * w.insert_axis(1)).matmul(v.matrix_transpose()), &a)
        };
        let qr = || a.qr().eval().and_then(|(q, r)| flaws(&q, q.matmul(&r), &a));
        let svd = || {
            a.svd().eval().and_then(|(u, s, vh)| flaws(&u, (&u * s.insert_axis(1)).matmul(&vh), &a))
        };
        for (name, found) in [("eigh", eigh()), ("qr", qr()), ("svd", svd())] {
            if !found.as_ref().is_ok_and(|both| both.iter().all(|&error| error < 1e-4)) {
                writeln!(wrong, "{name} of {:?}: {found:?}", a.shape()).unwrap();
            }
        }
    }
    assert!(wrong.is_empty(), "\n{wrong}");
    Ok(())
}
