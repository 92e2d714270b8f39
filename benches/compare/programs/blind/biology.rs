//! Brains, reads, microscopes and proteins.

use ndcuda::prelude::*;

use super::super::common::scramble;
use super::{Bench, Home, Outcome, Result};

/// A step takes the Morlet transform of EEG epochs, and gives power and phase coherence over the trials.
pub fn phase_locking<H: Home>(
    b: &Bench<H>,
    channels: usize,
    trials: usize,
    scales: usize,
    n: usize,
) -> Result<Outcome> {
    let epochs = b.array([channels, trials, n], |[c, r, t]| {
        let noise = scramble((&c * trials as f64 + r) * n as f64 + &t);
        (noise + (t * 0.25 + c).sin() * 0.3).cast::<f32>()
    })?;
    let wavelets = b.replicated([scales, n], |[s, k]| {
        let centre = (s * (-2.5 / scales as f64)).exp() * (0.2 * n as f64);
        ((k / centre - 1.0).square() * -18.0).exp().cast::<f32>()
    })?;
    let mut maps = b.zeros::<f32>(&[channels, 2, scales, n])?;
    let timed = b.time(|| {
        let z = (epochs.fft(-1).insert_axis(2) * &wavelets).ifft(-1);
        let power = z.norm_sqr();
        let coherence = (&z / (&power + 1e-6).sqrt()).mean(1).abs();
        maps.assign(stack(1, [power.mean(1).sqrt(), coherence]))?;
        Ok(())
    })?;
    b.report(timed, maps.cast::<f64>())
}

/// A step gives the Smith-Waterman score of a sequencing adapter in each read, a row of the table at a time.
pub fn adapter_alignment<H: Home>(b: &Bench<H>, count: usize, length: usize) -> Result<Outcome> {
    const ADAPTER: [u8; 19] = [1, 3, 2, 3, 1, 3, 1, 3, 3, 0, 3, 0, 1, 0, 1, 0, 3, 1, 3];
    const GAP: i32 = 3;
    let reads = b.array([count, length], |[r, j]| {
        (scramble(r * length as f64 + j) * 1.999 + 2.0001).floor().cast::<u8>()
    })?;
    let mut scores = b.zeros::<i32>(&[count])?;
    let timed = b.time(|| {
        let mut row = reads.new_zeros::<i32>([count, length])?;
        scores.fill(0)?;
        for base in ADAPTER {
            let before = row.slice(s![.., ..-1]).pad([(0, 0), (1, 0)], Pad::Constant(0));
            let diagonal = before + reads.equal(base).select(2_i32, -3_i32);
            let open = diagonal.maximum(&row - GAP).maximum(0);
            let [next] = scan(1, [0_i32], [open], |[left], [open]| [open.maximum(left - GAP)]);
            row = next.eval()?;
            scores.update(|best| best.maximum(row.max(1)))?;
        }
        Ok(())
    })?;
    b.report(timed, scores.cast::<f64>())
}

/// A step is one damped Fisher scoring of each single molecule's position, photons, background and width.
#[cfg(feature = "linalg")]
pub fn spot_fit<H: Home>(b: &Bench<H>, spots: usize, side: usize) -> Result<Outcome> {
    use std::f32::consts::{FRAC_1_SQRT_2, TAU};

    let (half, pixels) = (side as f64 / 2.0, side * side);
    let counts = b.array([spots, side, side], |[s, i, j]| {
        let y = &i + (0.5 - half) - scramble(&s + 0.0) * 0.6;
        let x = &j + (0.5 - half) - scramble(&s + 3000.0) * 0.6;
        let mean = ((y.square() + x.square()) / -3.6).exp() * 90.0 + 10.0;
        let noise = scramble((s * side as f64 + i) * side as f64 + j);
        (&mean + mean.sqrt() * noise).cast::<f32>()
    })?;
    let edges = b.replicated([side + 1], |[e]| (e - half).cast::<f32>())?;
    let damping =
        b.replicated([5, 5], |[i, j]| (i.equal(j).cast::<f64>() * 0.1 + 1.0).cast::<f32>())?;
    let mut fit = b.zeros::<f32>(&[spots, 5])?;
    fit.assign([0.0_f32, 0.0, 0.9, 1.2, 1.4])?;
    let timed = b.time(|| {
        fit.update(|fit| {
            let column = |k: usize| fit.slice_axis(1, k..k + 1);
            let width = column(4);
            // A pixel's share of the light along one axis, and its derivatives by position and width.
            let [(ey, dy, sy), (ex, dx, sx)] = [0, 1].map(|k| {
                let t = (&edges - column(k)) / &width;
                let bell = (t.square() * -0.5).exp() / (&width * -TAU.sqrt());
                ((&t * FRAC_1_SQRT_2).erf().diff(1) * 0.5, bell.diff(1), (bell * t).diff(1))
            });
            let [ey, dy, sy] = [ey, dy, sy].map(|e| e.insert_axis(2));
            let [ex, dx, sx] = [ex, dx, sx].map(|e| e.insert_axis(1));
            // Photons are in thousands, and the background in tens.
            let photons = column(2).insert_axis(2) * 1000.0;
            let shape = &ey * &ex;
            let model = &photons * &shape + column(3).insert_axis(2) * 10.0;
            let slopes = [
                &photons * dy * &ex,
                &photons * dx * &ey,
                &shape * 1000.0,
                Expr::from(10.0_f32).broadcast([spots, side, side]),
                &photons * (sy * &ex + sx * &ey),
            ];
            let jacobian = stack(1, slopes).reshape([spots, 5, pixels]);
            let weighted = &jacobian / model.reshape([spots, 1, pixels]);
            let fisher = weighted.matmul(jacobian.matrix_transpose()) * &damping;
            let score = weighted.matmul((&counts - model).reshape([spots, pixels, 1]));
            &fit + fisher.solve(score).squeeze(2)
        })?;
        Ok(())
    })?;
    b.report(timed, fit.cast::<f64>())
}

/// A step rotates a ligand's grids of shape and charge, and finds each rotation's best score over all translations.
pub fn docking<H: Home>(b: &Bench<H>, rotations: usize, m: usize, n: usize) -> Result<Outcome> {
    let middle = (m - 1) as f64 / 2.0;
    let grid = |side: usize, seed: f64| {
        b.replicated([side, side, side], |[i, j, k]| {
            let s = side as f64;
            let r = [&i, &j, &k].map(|x| ((x + 0.5) / s - 0.5).square());
            let envelope = ((&r[0] + &r[1] + &r[2]).square() * -200.0).exp();
            (envelope * scramble((i * s + j) * s + k + seed)).cast::<f32>()
        })
    };
    let ligand = [grid(m, 0.0)?, grid(m, 1000.0)?];
    let receptor = [grid(n, 2000.0)?.rfft(..).eval()?, grid(n, 3000.0)?.rfft(..).eval()?];
    let angles =
        b.array([rotations, 3], |[r, a]| (scramble(r * 3.0 + a + 500.0) * 3.0).cast::<f32>())?;
    let offset = b.replicated([m], |[i]| (i - middle).cast::<f32>())?;
    let mut best = b.zeros::<f32>(&[rotations])?;
    let timed = b.time(|| {
        let mut at = [[m, 1, 1], [1, m, 1], [1, 1, m]].map(|shape| offset.reshape(shape));
        for (k, (p, q)) in [(0, 1), (1, 2), (0, 1)].into_iter().enumerate() {
            let angle = angles.index_axis(1, k).reshape([rotations, 1, 1, 1]);
            let (c, s) = (angle.cos(), angle.sin());
            (at[p], at[q]) = (&c * &at[p] - &s * &at[q], &s * &at[p] + &c * &at[q]);
        }
        let at = at.map(|x| x + middle as f32);
        let [shape, charge] = [0, 1].map(|k| {
            let turned = ligand[k].interpolate([&at[0], &at[1], &at[2]], Pad::Constant(0.0));
            turned.rfft(Fft::over([1, 2, 3]).lengths([n, n, n])).conj() * &receptor[k]
        });
        best.assign((shape + charge).irfft([1, 2, 3], n).max([1, 2, 3]))?;
        Ok(())
    })?;
    b.report(timed, best.cast::<f64>())
}
