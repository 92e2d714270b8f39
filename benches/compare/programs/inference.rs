//! Fitting, filtering and sampling of statistical models.

use ndcuda::prelude::*;

use super::common::scramble;
use super::harness::{Bench, Home, Outcome};
use super::{RANDOM, Result};

/// SciPy's `special.softmax`, along the last axis.
fn softmax<'a, T: Real, P: Place>(x: Expr<'a, T, P>) -> Expr<'a, T, P> {
    let e = (&x - x.max(Keep(-1))).exp();
    &e / e.sum(Keep(-1))
}

/// EM for 64 Gaussians with diagonal covariances, on n points in 32 dimensions.
pub fn gmm<H: Home>(b: &Bench<H>, n: usize) -> Result<Outcome> {
    let (k, d) = (64, 32);
    let x = b.array([n, d], |[i, j]| {
        (scramble(&i % 64.0 * 37.0 + &j * 101.0) + 0.7 * scramble(i * 32.0 + j)).cast::<f32>()
    })?;
    let mut mean =
        b.replicated([k, d], |[i, j]| (0.8 * scramble(i * 37.0 + j * 101.0)).cast::<f32>())?;
    let (mut var, mut share) = (mean.full_like(1.0)?, b.table(&[k], &[1.0_f32 / 64.0; 64])?);
    let timed = b.time(|| {
        (&mut mean, &mut var, &mut share).update(|(mean, var, share)| {
            let (precision, x2) = (var.reciprocal(), x.square());
            let constant = share.log() - 0.5 * (mean.square() * &precision + var.log()).sum(1);
            let resp = softmax(
                x.matmul((&mean * &precision).t()) - 0.5 * x2.matmul(precision.t()) + constant,
            );
            let count = resp.sum(0).insert_axis(1) + 1e-6;
            let mean = resp.t().matmul(&x) / &count;
            let var = resp.t().matmul(&x2) / &count - mean.square() + 1e-3;
            (mean, var, count.squeeze(1) / n as f32)
        })
    })?;
    b.report(timed, (&mean + &var + share.insert_axis(1)).cast())
}

/// A bootstrap filter with n particles that tracks range and bearing, and resamples systematically
/// in each step.
///
/// Up to 4,096 particles the noise comes from a formula, so that the twins can be compared exactly.
/// Beyond that each library draws its own, and the tracks agree only to the sampling error.
pub fn particles<H: Home>(b: &Bench<H>, n: usize) -> Result<Outcome> {
    let motion =
        b.table(&[4, 4], &[1., 0., 1., 0., 0., 1., 0., 1., 0., 0., 1., 0., 0., 0., 0., 1.0_f64])?;
    let (sigma, start) =
        (b.table(&[4], &[0.3, 0.3, 0.1, 0.1_f64])?, b.table(&[4], &[100.0, 50.0, 1.0, 0.5_f64])?);
    let mut p = (b.array([n, 4], |[i, j]| scramble(4.0 * i + j))? + &start).eval()?;
    let mut track = b.zeros::<f64>(&[b.total_steps(), 4])?;
    let mut rng = Generator::new(1);
    let timed = b.time_numbered(|t| {
        let (x, y) = (101.0 + t as f64, 50.5 + 0.5 * t as f64);
        (&mut p, track.slice_mut(s![t, ..])?).update(|(p, _)| {
            let hashed = scramble((p.indices(0) * 4 + p.indices(1) + 977 * (t as i64 + 1)).cast());
            let p = p.matmul(motion.t())
                + &sigma * if n <= 4096 { hashed } else { rng.normal_like(&p) };
            let (px, py) = (p.index_axis(1, 0), p.index_axis(1, 1));
            let misfit = (px.hypot(&py) - x.hypot(y)).square()
                + ((py.atan2(&px) - y.atan2(x)) / 0.01).square();
            let w = softmax(-0.5 * misfit);
            let spokes = (w.indices(0).cast::<f64>() + 0.37) / n as f64;
            let chosen = w.cumsum(0).searchsorted(spokes).clip(0, n as i64 - 1);
            (p.take(0, chosen), w.matmul(&p))
        })
    })?;
    if n <= 4096 {
        b.report(timed, track.view())
    } else {
        b.within(1e-3).report(timed, track.view())
    }
}

/// A checkerboard Metropolis sweep over n² spins.
///
/// Up to 64² the draws come from a formula, so that the twins can be compared exactly. Beyond that
/// each library draws its own, and only the mean over the bonds is compared.
pub fn ising<H: Home>(b: &Bench<H>, n: usize) -> Result<Outcome> {
    let mut spins =
        b.array([n, n], |[i, j]| scramble(i * n as f64 + j).less(0.5).select(1_i8, -1_i8))?;
    let mut rng = Generator::new(1);
    let timed = b.time_numbered(|t| {
        for colour in 0..2 {
            spins.update(|s| {
                let field = s.roll(0, 1) + s.roll(0, -1) + s.roll(1, 1) + s.roll(1, -1);
                let chance = (-0.7 * (&s * field).cast::<f32>()).exp();
                let hashed = scramble(
                    (s.indices(0) * n as i64 + s.indices(1) + 977 * (2 * t as i64 + colour + 1))
                        .cast(),
                );
                let draw =
                    if n <= 64 { (0.5 * hashed + 0.5).cast() } else { rng.uniform_like(&chance) };
                (((s.indices(0) + s.indices(1)) % 2).equal(colour) & draw.less(chance))
                    .select(-&s, &s)
            })?;
        }
        Ok(())
    })?;
    let bonds = (&spins * spins.roll(0, 1) + 2).cast();
    if n <= 64 { b.report(timed, bonds) } else { b.within(RANDOM).report_mean(timed, bonds) }
}
