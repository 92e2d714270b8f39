//! Reconstruction of magnetic-resonance images.

use std::f64::consts::{PI, TAU};

use ndcuda::prelude::*;

use super::Result;
use super::common::{C32, scramble};
use super::harness::{Bench, Home, Outcome};

/// The transform of the last two axes, with the origin in the middle on both sides.
fn fft2c<P: Place>(x: Expr<'_, C32, P>) -> Expr<'_, C32, P> {
    x.ifftshift([-2, -1]).fft(Fft::over([-2, -1]).norm(Norm::Ortho)).fftshift([-2, -1])
}

/// The inverse of [`fft2c`].
fn ifft2c<P: Place>(x: Expr<'_, C32, P>) -> Expr<'_, C32, P> {
    x.ifftshift([-2, -1]).ifft(Fft::over([-2, -1]).norm(Norm::Ortho)).fftshift([-2, -1])
}

/// A conjugate-gradient iteration of SENSE, for n/10 coils and n/20 slices of n×n.
pub fn sense<H: Home>(b: &Bench<H>, n: usize) -> Result<Outcome> {
    let (coils, slices, side, damping) = (n / 10, n / 20, n as f64, 0.02_f32);
    let maps = b.array([coils, slices, n, n], |[c, s, i, j]| {
        let (angle, x, y) = (c * (TAU / coils as f64) + 0.1 * s, i / side - 0.5, j / side - 0.5);
        let r2 = (&x - 0.5 * angle.cos()).square() + (&y - 0.5 * angle.sin()).square();
        let phase = 3.0 * (x * angle.sin() - y * angle.cos()) + angle;
        ((-2.0 * r2).complex(phase).exp() * (2.0 / (coils as f64).sqrt())).cast::<C32>()
    })?;
    let mask = b.replicated([n, n], |[i, _]| {
        ((&i % 4.0).equal(0.0) | (i - side / 2.0).abs().less(side / 16.0)).cast::<f32>()
    })?;
    let truth = b.array([slices, n, n], |[s, i, j]| {
        ((0.3 * &i + &s).sin() * (0.2 * &j).cos())
            .complex(0.3 * scramble((s * side + i) * side + j))
            .cast::<C32>()
    })?;
    let mut x = b.zeros::<C32>(&[slices, n, n])?;
    let mut r = (maps.conj() * ifft2c(fft2c(&maps * &truth) * &mask)).sum(0).eval()?;
    let (mut p, mut rr) = (r.view(), r.vdot(&r).re()).eval()?;
    let timed = b.time(|| {
        (&mut x, &mut r, &mut p, &mut rr).update(|(x, r, p, rr)| {
            let ap = (maps.conj() * ifft2c(fft2c(&maps * &p) * &mask)).sum(0) + damping * &p;
            let alpha = &rr / p.vdot(&ap).re();
            let (x, r) = (x + &alpha * &p, r - &alpha * ap);
            let new = r.vdot(&r).re();
            (x, r.clone(), r + &new / rr * p, new)
        })
    })?;
    b.report(timed, (x.re() + x.im()).cast())
}

/// SciPy's `special.i0`, by its series.
fn bessel_i0<P: Place>(x: Expr<'_, f64, P>) -> Expr<'_, f64, P> {
    let q = x.square() / 4.0;
    (1..30).rev().fold(Expr::from(1.0), |sum: Expr<f64, P>, k| 1.0 + sum * &q / (k * k) as f64)
}

/// A power iteration on the SENSE normal operator: n² pixels, n / 20 coils, golden-angle spokes, a
/// 4×4 kernel.
pub fn nufft<H: Home>(b: &Bench<H>, n: usize) -> Result<Outcome> {
    let (coils, g, beta) = (n / 20, 2 * n, PI * 8.2_f64.sqrt());
    let (samples, gf, nf) = (n * 8 / 5 * g, g as f64, n as f64);
    fn tap<'a, P: Place>(
        [m, q]: &[Expr<'a, f64, P>; 2],
        g: f64,
        axis: usize,
    ) -> (Expr<'a, f64, P>, Expr<'a, f64, P>) {
        let (radius, angle) = (m % g - g / 2.0 + 0.37, (m / g).floor() * 1.941611 + 0.1);
        let (at, q) = if axis == 0 {
            (radius * angle.cos(), (q / 4.0).floor())
        } else {
            (radius * angle.sin(), q % 4.0)
        };
        let cell = at.floor() - 1.0 + q;
        (&cell % g, cell - at)
    }
    let index =
        b.array([samples, 16], |at| (tap(&at, gf, 0).0 * gf + tap(&at, gf, 1).0).cast::<i32>())?;
    let weight = b.array([samples, 16], |at| {
        let [x, y] =
            [0, 1].map(|a| bessel_i0(beta * (1.0 - tap(&at, gf, a).1.square() / 4.0).sqrt()) / 1e3);
        (x * y).cast::<f32>()
    })?;
    let density =
        b.array([samples], |[m]| ((m % gf - gf / 2.0 + 0.37).abs() / gf).cast::<f32>())?;
    let maps = b.array([coils, n, n], |[c, i, j]| {
        let [x, y] = [&i, &j].map(|i| {
            let root = (beta * beta - (4.0 * PI / gf * (i - nf / 2.0)).square()).sqrt();
            1e2 * &root / root.sinh()
        });
        let r2 =
            (&i / nf - 0.5 - 0.5 * c.cos()).square() + (&j / nf - 0.5 - 0.5 * c.sin()).square();
        (x * y * (-2.0 * r2).complex(c * (i + j) / nf).exp()).cast::<C32>()
    })?;
    let mut x = b.array([n, n], |[i, j]| (0.2 * i).cos().complex((0.3 * j).sin()).cast::<C32>())?;
    let mut grid = b.zeros::<C32>(&[coils, g * g])?;
    let timed = b.time(|| {
        let padded =
            (&maps * &x).pad([(0, 0), (n / 2, n / 2), (n / 2, n / 2)], Pad::Constant(C32::ZERO));
        let spectrum = padded.ifftshift([1, 2]).fft([1, 2]).reshape([coils, g * g]);
        let data = (spectrum.take(1, &index) * &weight).sum(-1) * &density;
        let spread = data.insert_axis(-1) * &weight;
        grid.fill(C32::ZERO)?;
        // `add_at` indexes leading axes only, so the coils need an index too.
        grid.add_at(exprs![spread.indices(0).cast::<i32>(), &index], &spread)?;
        let images = grid.reshape([coils, g, g]).ifft([1, 2]).fftshift([1, 2]);
        let y = (maps.conj() * images.slice(s![.., n / 2..n / 2 + n, n / 2..n / 2 + n])).sum(0);
        x.assign(&y / y.norm_sqr().mean(..).sqrt())
    })?;
    b.report(timed, (x.re() + x.im()).cast())
}
