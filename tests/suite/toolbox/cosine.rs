//! Cosine, sine and Hermitian transforms.

use std::f64::consts::{PI, SQRT_2};

use fastrand::Rng;
use ndarray::{Axis, Dimension};
use ndcuda::prelude::*;
use ndcuda::{Result, next_fast_len};

use super::{Host, about, axes, everywhere, random, shape};
use crate::oracle::{array, cases, fails, upload, vector};

/// The entry for element `j` and bin `k` in the definitions of `scipy.fft`.
fn entry(is_sine: bool, kind: usize, norm: Norm, n: usize, j: usize, k: usize) -> f64 {
    let (shift_j, shift_k, half_period) = match (is_sine, kind) {
        (false, 1) => (0.0, 0.0, n - 1),
        (true, 1) => (1.0, 1.0, n + 1),
        (_, 2) => (0.5, f64::from(is_sine), n),
        (_, 3) => (f64::from(is_sine), 0.5, n),
        _ => (0.5, 0.5, n),
    };
    let (j, k, half_period) = (j as f64 + shift_j, k as f64 + shift_k, half_period as f64);
    let angle = PI * j * k / half_period;
    let wave = if is_sine { angle.sin() } else { angle.cos() };
    // What lies on a mirror has no image.
    let weight = |at: f64, alone: f64| if at == 0.0 || at == half_period { alone } else { 2.0 };
    match norm {
        Norm::Ortho => wave * weight(j, SQRT_2) * weight(k, SQRT_2) / (8.0 * half_period).sqrt(),
        Norm::Forward => wave * weight(j, 1.0) / (2.0 * half_period),
        _ => wave * weight(j, 1.0),
    }
}

#[test]
fn transforms_match_their_definitions_and_are_undone() {
    for seed in cases(144, 24) {
        let mut rng = Rng::with_seed(seed);
        let (is_sine, kind) = (seed % 2 == 1, seed as usize / 2 % 4 + 1);
        let norm = [Norm::Backward, Norm::Ortho, Norm::Forward][seed as usize / 8 % 3];
        let mut shape = shape(&mut rng, 9);
        let axes = axes(&mut rng, shape.len());
        shape.push(2);
        let x = random(&mut rng, &shape);
        let least = if (is_sine, kind) == (false, 1) { 2 } else { 1 };
        let length =
            |&axis: &usize| if rng.bool() { shape[axis] } else { rng.usize(..12) }.max(least);
        let lengths = Vec::from_iter(axes.iter().map(length));

        let along_axes = |entry: &dyn Fn(usize, usize, usize) -> f64| {
            axes.iter().zip(&lengths).fold(x.clone(), |x, (&axis, &n)| {
                let mut shape = x.shape().to_vec();
                shape[axis] = n;
                Host::from_shape_fn(shape, |at| {
                    let mut from = at.slice().to_vec();
                    let term = |j| {
                        from[axis] = j;
                        x[&from[..]] * entry(n, j, at[axis])
                    };
                    (0..n.min(x.len_of(Axis(axis)))).map(term).sum()
                })
            })
        };
        let expected = along_axes(&|n, j, k| entry(is_sine, kind, norm, n, j, k));
        let over = &Fft::over(&axes).norm(norm).lengths(&lengths);
        let case = (seed, &shape, over);
        everywhere!(
            rng,
            case,
            |x| if is_sine { x.dst(kind, over) } else { x.dct(kind, over) },
            expected
        );
        let (y, resized) = (expected, along_axes(&|_, j, k| f64::from(j == k)));
        everywhere!(
            rng,
            case,
            |y| if is_sine { y.idst(kind, over) } else { y.idct(kind, over) },
            resized
        );
    }
}

#[test]
fn orthogonal_transforms_have_the_values_of_scipy() {
    let (x, ortho) = (vector(&[3.0, 1.0, 4.0]), &Fft::over(0).norm(Norm::Ortho));
    let cosine = [
        [4.207107, -SQRT_2 / 2.0, 2.792893],
        [4.618802, -SQRT_2 / 2.0, 2.041241],
        [4.072151, -1.533936, 2.657937],
        [3.788675, -1.154701, 3.211325],
    ];
    let sine = [
        [4.207107, -SQRT_2 / 2.0, 2.792893],
        [3.674235, -SQRT_2 / 2.0, 3.464102],
        [4.241253, 0.140089, 2.827039],
        [4.366025, 0.0, 2.633975],
    ];
    for kind in 1..=4 {
        about(x.dct(kind, ortho), &cosine[kind - 1]);
        about(x.dst(kind, ortho), &sine[kind - 1]);
    }
}

#[test]
fn long_single_and_complex_signals_keep_their_digits() -> Result<()> {
    let x = upload(&random(&mut Rng::with_seed(1), &[2, 4096]));
    let z = x.complex(x.flip(0)).cast::<Complex<f32>>();
    for kind in 1..=4 {
        let exact = x.dct(kind, 1);
        let error = z.dct(kind, 1).cast::<Complex<f64>>() - exact.complex(exact.flip(0));
        assert!((error.norm_sqr().sum(..) / exact.square().sum(..)).sqrt().item()? < 2e-6);
    }
    Ok(())
}

/// A block can hold such a line as real numbers, but not as complex ones.
#[test]
fn long_lines_take_a_real_transform_and_agree_with_the_definitions() -> Result<()> {
    const LEN: usize = 1 << 14;
    let values = random(&mut Rng::with_seed(3), &[LEN]);
    let x = upload(&values);
    let host = DeviceArray::<f64>::new(&Device::host()?, [8, LEN])?;
    let steps = |x: Expr<f64>| x.dct(2, 1).explain();
    assert!(
        steps(host.view())?.contains("rfft") && !steps(host.slice(s![.., ..8]))?.contains("rfft")
    );
    for (is_sine, kind) in [(false, 2), (false, 3), (true, 2), (true, 3)] {
        let over = Fft::over(0).norm(Norm::Ortho);
        let found = if is_sine { x.dst(kind, over) } else { x.dct(kind, over) }.to_vec()?;
        for k in [0, 1, LEN / 2 - 1, LEN / 2, LEN / 2 + 1, LEN - 1] {
            let term = |j: usize| values[j] * entry(is_sine, kind, Norm::Ortho, LEN, j, k);
            let expected: f64 = (0..LEN).map(term).sum();
            assert!((found[k] - expected).abs() < 1e-9, "{is_sine}, type {kind}, bin {k}");
        }
    }
    Ok(())
}

#[test]
fn long_columns_agree_with_rows() -> Result<()> {
    let mut rng = Rng::with_seed(2);
    for (kind, norm) in
        [(2, Norm::Ortho), (3, Norm::Ortho), (2, Norm::Backward), (3, Norm::Forward)]
    {
        let (x, over) = (random(&mut rng, &[2100, 3]), |axis| Fft::over(axis).norm(norm));
        let rows = upload(&x).t().eval()?;
        let columns =
            |of: Expr<f64>| of.t().to_vec().map(|all| Host::from_shape_vec(x.shape(), all));
        let (cosines, sines) =
            (columns(rows.dct(kind, over(1)))?, columns(rows.dst(kind, over(1)))?);
        everywhere!(rng, (kind, norm), |x| x.dct(kind, over(0)), cosines.unwrap());
        everywhere!(rng, (kind, norm), |x| x.dst(kind, over(0)), sines.unwrap());
    }
    Ok(())
}

#[test]
fn hermitian_transforms_have_the_values_of_scipy() {
    let z = vector(&[Complex::new(1.0, 1.0), Complex::new(2.0, -1.0), Complex::new(3.0, 2.0)]);
    about(z.hfft(0, 5), &[11.0, -2.169006, -5.361763, 4.597831, -3.067062]);
    let x = vector(&[3.0, 1.0, 4.0, 1.0, 5.0]);
    about(x.ihfft(Fft::over(0).norm(Norm::Ortho)).im(), &[0.0, -0.912705, -2.327438]);
    let image = array(&[2, 3], &[3.0, 1.0, 4.0, 1.0, 5.0, 9.0]);
    about(image.ihfft(..).hfft(.., 3), &image.to_vec().unwrap());
}

#[test]
fn odd_shapes_work_and_bad_input_is_named() -> Result<()> {
    let (x, empty) = (array(&[1, 2], &[1.0, 2.0]), array::<f64>(&[0, 4], &[]));
    for kind in 1..=4 {
        assert_eq!(empty.dct(kind, 1).eval()?.shape(), [0, 4]);
        assert_eq!(array(&[], &[5.0]).idst(kind, ..).item()?, 5.0);
    }
    fails(x.dct(0, 1).eval(), &["dct", "type is 0"]);
    fails(x.idst(5, 1).eval(), &["idst", "type is 5"]);
    fails(x.idct(1, ..).eval(), &["idct", "[1, 2]"]);
    fails(empty.dst(2, 0).eval(), &["dst", "include 0"]);
    fails(x.dst(1, Fft::over(1).lengths([usize::MAX])).eval(), &["dst"]);
    fails(x.hfft(2, 4).eval(), &["hfft", "axis 2"]);
    Ok(())
}

#[test]
fn fast_lengths_are_the_next_with_small_factors() {
    let is_fast = |n: &usize| {
        (1..=12)
            .fold(*n, |n, _| [2, 3, 5, 7].iter().fold(n, |n, p| if n % p == 0 { n / p } else { n }))
            == 1
    };
    (1..3000).for_each(|len| assert_eq!(Some(next_fast_len(len)), (len..4000).find(is_fast)));
    assert_eq!([0, 1 << 63, usize::MAX].map(next_fast_len), [0, 1 << 63, usize::MAX]);
}
