//! Denoising, warping and matching of images.

use ndcuda::prelude::*;

use super::Result;
use super::common::scramble;
use super::harness::{Bench, Home, Outcome};

/// The divergence of a field on each image, by backward differences.
fn divergence<'a, P: Place>(px: &Expr<'a, f32, P>, py: &Expr<'a, f32, P>) -> Expr<'a, f32, P> {
    px - px.slice(s![.., ..-1, ..]).pad([(0, 0), (1, 0), (0, 0)], Pad::Constant(0.0)) + py
        - py.slice(s![.., .., ..-1]).pad([(0, 0), (0, 0), (1, 0)], Pad::Constant(0.0))
}

/// An iteration of Chambolle's total-variation denoising, on 16 images of n×n.
pub fn tv<H: Home>(b: &Bench<H>, n: usize) -> Result<Outcome> {
    let (shape, tau, weight) = ([16, n, n], 0.24_f32, 0.1_f32);
    let f = b.array(shape, |[s, i, j]| {
        let tiles = ((0.2 * &i + &s + 0.5).sin() * (0.15 * &j).cos()).greater(0.1).cast::<f64>();
        (tiles + 0.2 * scramble((s * n as f64 + i) * n as f64 + j)).cast::<f32>()
    })?;
    let (mut px, mut py) = (b.zeros::<f32>(&shape)?, b.zeros::<f32>(&shape)?);
    let timed = b.time(|| {
        (&mut px, &mut py).update(|(px, py)| {
            let u = &f - divergence(&px, &py);
            let gx = (u.slice(s![.., 1.., ..]) - u.slice(s![.., ..-1, ..]))
                .pad([(0, 0), (0, 1), (0, 0)], Pad::Constant(0.0));
            let gy = (u.slice(s![.., .., 1..]) - u.slice(s![.., .., ..-1]))
                .pad([(0, 0), (0, 0), (0, 1)], Pad::Constant(0.0));
            let norm = 1.0 + tau / weight * (gx.square() + gy.square()).sqrt();
            ((px - tau * gx) / &norm, (py - tau * gy) / &norm)
        })
    })?;
    b.report(timed, divergence(&px.view(), &py.view()).cast())
}

/// Rotates 32 images of n×n, with bilinear interpolation that is written as four gathers.
pub fn warp<H: Home>(b: &Bench<H>, n: usize) -> Result<Outcome> {
    let images = b.array([32, n, n], |[s, i, j]| {
        ((0.3 * &i + &s).sin() * (0.2 * &j).cos()
            + 0.2 * scramble((s * n as f64 + i) * n as f64 + j))
        .cast::<f32>()
    })?;
    let mut out = b.zeros::<f32>(&[32, n, n])?;
    let (last, (sin, cos)) = ((n - 1) as f32, 0.3_f32.sin_cos());
    let centre = last / 2.0;
    let timed = b.time(|| {
        let (i, j) =
            (images.indices(1).cast::<f32>() - centre, images.indices(2).cast::<f32>() - centre);
        let y = (cos * &i - sin * &j + centre).clip(0.0, last);
        let x = (sin * &i + cos * &j + centre).clip(0.0, last);
        let (fy, fx) = (&y - y.floor(), &x - x.floor());
        let (image, y0, x0) = (images.indices(0), y.floor().cast::<i64>(), x.floor().cast::<i64>());
        let (y1, x1) = ((&y0 + 1).minimum(n as i64 - 1), (&x0 + 1).minimum(n as i64 - 1));
        let top = images.gather([&image, &y0, &x0]) * (1.0 - &fx)
            + images.gather([&image, &y0, &x1]) * &fx;
        let bottom = images.gather([&image, &y1, &x0]) * (1.0 - &fx)
            + images.gather([&image, &y1, &x1]) * &fx;
        out.assign(top * (1.0 - &fy) + bottom * &fy)
    })?;
    b.report(timed, out.cast())
}

/// SciPy's `ndimage.uniform_filter`, where `taps` holds `size` copies of `1 / size`.
fn uniform_filter<'a, P: Place>(x: Expr<'a, f32, P>, taps: &'a Array<f32, P>) -> Expr<'a, f32, P> {
    x.correlate(0, taps, Pad::Edge).correlate(1, taps, Pad::Edge)
}

/// Iterative Lucas-Kanade between two n² frames: four levels, three warps on each, a window of 15.
pub fn flow<H: Home>(b: &Bench<H>, n: usize) -> Result<Outcome> {
    fn scene<'a, P: Place>(i: Expr<'a, f64, P>, j: Expr<'a, f64, P>) -> Expr<'a, f32, P> {
        ((0.11 * &i).sin() * (0.13 * &j).cos()
            + 0.5 * (0.31 * &i + 0.23 * &j).sin()
            + 0.3 * (0.4 * i - 0.5 * j).cos())
        .cast()
    }
    let first = b.array([n, n], |[i, j]| scene(i, j))?;
    let second =
        b.array([n, n], |[i, j]| scene(&i - 1.5 - (0.02 * &j).sin(), j + (0.03 * i).cos()))?;
    let (taps, slope) =
        (b.table(&[15], &[1.0_f32 / 15.0; 15])?, b.table(&[3], &[-0.5_f32, 0.0, 0.5])?);
    fn estimate<P: Place>(
        fixed: &Array<f32, P>,
        moving: &Array<f32, P>,
        level: usize,
        taps: &Array<f32, P>,
        slope: &Array<f32, P>,
    ) -> ndcuda::Result<(Array<f32, P>, Array<f32, P>)> {
        let (mut u, mut v) = if level == 0 {
            (fixed.zeros_like()?, fixed.zeros_like()?)
        } else {
            let [f, m] = [fixed, moving]
                .map(|x| x.gaussian_filter(.., 1.0, Pad::Edge).slice(s![..;2, ..;2]));
            let (u, v) = estimate(&f.eval()?, &m.eval()?, level - 1, taps, slope)?;
            (2.0 * u.repeat(0, 2).repeat(1, 2), 2.0 * v.repeat(0, 2).repeat(1, 2)).eval()?
        };
        for _ in 0..3 {
            (&mut u, &mut v).update(|(u, v)| {
                let warped = moving.interpolate(
                    [u.indices(0).cast::<f32>() + &u, v.indices(1).cast::<f32>() + &v],
                    Pad::Edge,
                );
                let [gi, gj] = [0, 1].map(|a| warped.correlate(a, slope, Pad::Edge));
                let error = &gi * u + &gj * v + fixed - warped;
                let [a, c, d, p, q] = [&gi * &gi, &gi * &gj, &gj * &gj, &gi * &error, &gj * &error]
                    .map(|x| uniform_filter(x, taps));
                let (a, d) = (a + 1e-3, d + 1e-3);
                let det = &a * &d - &c * &c;
                ((d * &p - &c * &q) / &det, (a * q - c * p) / det)
            })?;
        }
        Ok((u, v))
    }
    let mut result = (first.zeros_like()?, first.zeros_like()?);
    let timed =
        b.time(|| estimate(&first, &second, 3, &taps, &slope).map(|found| result = found))?;
    b.report(timed, (&result.0 + 0.5 * &result.1).cast())
}

/// 32 rotations of a template of (n / 16)² against a micrograph of n²; keeps the best score, its
/// angle and the moments.
pub fn matching<H: Home>(b: &Bench<H>, n: usize) -> Result<Outcome> {
    let (m, angles) = (n / 16, 32);
    let centre = (m as f64 - 1.0) / 2.0;
    let image = b.array([n, n], |[i, j]| {
        ((0.3 * &i).sin() * (0.2 * &j).cos() + scramble(i * n as f64 + j)).cast::<f32>()
    })?;
    let spectrum = image.rfft(..).eval()?;
    let template = b.replicated([m, m], |[i, j]| {
        let (x, y) = (i / centre - 1.0, j / centre - 1.0);
        ((-3.0 * (x.square() + y.square())).exp() * (5.0 * x + 3.0 * y.square() + 0.5).sin())
            .cast::<f32>()
    })?;
    let (turn, offset) = (
        b.replicated([angles, 1, 1], |[a, _, _]| a.cast::<f32>())?,
        b.replicated([m], |[i]| (i - centre).cast::<f32>())?,
    );
    let (mut best, mut which) = (image.full_like(-1e30)?, image.new_zeros::<i64>([n, n])?);
    let (mut sum, mut squares) = (image.zeros_like()?, image.zeros_like()?);
    let timed = b.time_numbered(|t| {
        let theta = (&turn + (t * angles) as f32) * 0.007;
        let (cos, sin, i, j) = (theta.cos(), theta.sin(), offset.insert_axis(1), offset.view());
        let rotated = template.interpolate(
            [&cos * &i - &sin * &j + centre as f32, sin * i + cos * j + centre as f32],
            Pad::Edge,
        );
        let unit = (&rotated - rotated.mean(Keep([1, 2]))) / (rotated.std(Keep([1, 2])) * m as f32);
        let score =
            (&spectrum * unit.rfft(Fft::over([1, 2]).lengths([n, n])).conj()).irfft([1, 2], n);
        (&mut best, &mut which, &mut sum, &mut squares).update(|(best, which, sum, squares)| {
            let top = score.max(0);
            let which = top.greater(&best).select(score.argmax(0) + (t * angles) as i64, which);
            (top.maximum(best), which, sum + score.sum(0), squares + score.square().sum(0))
        })
    })?;
    let count = (b.total_steps() * angles) as f32;
    b.report(
        timed,
        (&best + (&squares / count).sqrt() + &sum / count + 1e-4 * which.cast::<f32>()).cast(),
    )
}

/// Non-local means on n² pixels, with a search of 7×7 and patches of 5×5.
pub fn nlmeans<H: Home>(b: &Bench<H>, n: usize) -> Result<Outcome> {
    let image = b.array([n, n], |[i, j]| {
        ((0.05 * &i).sin() * (0.07 * &j).cos() + 0.2 * scramble(i * n as f64 + j)).cast::<f32>()
    })?;
    let taps = b.table(&[5], &[0.2_f32; 5])?;
    let mut out = image.zeros_like()?;
    let timed = b.time(|| {
        let padded = image.pad([(3, 3); 2], Pad::Edge);
        let (mut sum, mut weights) = (image.zeros_like()?, image.zeros_like()?);
        for (i, j) in (0..49).map(|k| (k / 7, k % 7)) {
            let shifted = padded.slice(s![i..i + n, j..j + n]);
            let w = (-25.0 * uniform_filter((&image - &shifted).square(), &taps)).exp();
            (&mut sum, &mut weights).update(|(sum, weights)| (sum + &w * shifted, weights + &w))?;
        }
        out.assign(sum / weights)
    })?;
    b.report(timed, out.cast())
}
