//! Classifying, controlling and estimating.

use ndcuda::prelude::*;

use super::super::common::scramble;
use super::{Bench, Home, Outcome, Result};

/// A step classifies the pixels of a satellite tile with gradient-boosted trees.
pub fn boosted_trees<H: Home>(
    b: &Bench<H>,
    pixels: usize,
    trees: usize,
    depth: usize,
) -> Result<Outcome> {
    // Each tree is a heap whose root is node 1.
    let width = 1_usize << depth;
    let w = width as f64;
    let bands = b.array([pixels, 24], |[p, f]| scramble(p * 24.0 + f).cast::<f32>())?;
    let feature = b.replicated([trees, width], |[t, k]| {
        (scramble(t * w + k + 100.0) * 11.999 + 12.0001).floor().cast::<i32>()
    })?;
    let threshold = b.replicated([trees, width], |[t, k]| {
        (scramble(t * w + k + 3000.0) * 0.5 + 3e-5).cast::<f32>()
    })?;
    let leaves =
        b.replicated([trees, width], |[t, k]| (scramble(t * w + k + 6000.0) * 0.2).cast::<f32>())?;
    let tree = b.replicated([trees], |[t]| t.cast::<i32>())?;
    let root = b.replicated([1, trees], |[_, t]| (t * 0.0 + 1.0).cast::<i32>())?;
    let mut chance = b.zeros::<f32>(&[pixels])?;
    let timed = b.time(|| {
        let mut node = root.broadcast([pixels, trees]);
        for _ in 0..depth {
            let value = bands.take_along_axis(1, feature.gather(exprs![&tree, &node]));
            let right = value.greater(threshold.gather(exprs![&tree, &node]));
            node = node * 2 + right.cast::<i32>();
        }
        let margin = leaves.gather(exprs![&tree, node - width as i32]).sum(1);
        chance.assign(((-margin).exp() + 1.0).reciprocal())?;
        Ok(())
    })?;
    b.report(timed, chance.cast::<f64>())
}

/// A step is one iteration of OSQP's ADMM on a batch of condensed predictive-control problems.
#[cfg(feature = "linalg")]
pub fn predictive_control<H: Home>(
    b: &Bench<H>,
    batch: usize,
    n: usize,
    m: usize,
) -> Result<Outcome> {
    const RHO: f32 = 0.5;
    const SIGMA: f32 = 0.001;
    const ALPHA: f32 = 1.6;
    let a = b.replicated([m, n], |[i, j]| scramble(i * n as f64 + j) * 0.2)?;
    let cost = b.replicated([n, n], |[i, j]| {
        ((&i - &j).abs() * -0.5).exp() + i.equal(j).cast::<f64>() * 0.501
    })?;
    let inverse = (&cost + 0.5 * a.t().matmul(&a)).inv().cast::<f32>().eval()?;
    let a = a.cast::<f32>().eval()?;
    let q = b.array([batch, n], |[p, j]| scramble(p * n as f64 + j + 4000.0).cast::<f32>())?;
    let upper =
        b.array([batch, m], |[p, i]| (scramble(p * m as f64 + i) * 0.2 + 0.6).cast::<f32>())?;
    let lower = (&upper - 1.2).eval()?;
    let mut x = b.zeros::<f32>(&[batch, n])?;
    let mut z = b.zeros::<f32>(&[batch, m])?;
    let mut y = b.zeros::<f32>(&[batch, m])?;
    let timed = b.time_looped(|| {
        (&mut x, &mut z, &mut y).update(|(x, z, y)| {
            let solved = (SIGMA * &x - &q + (RHO * &z - &y).matmul(&a)).matmul(&inverse);
            let relaxed = ALPHA * solved.matmul(a.t()) + (1.0 - ALPHA) * z;
            let z = (&relaxed + &y / RHO).clip(&lower, &upper);
            let y = y + RHO * (relaxed - &z);
            (ALPHA * solved + (1.0 - ALPHA) * x, z, y)
        })?;
        Ok(())
    })?;
    b.report(timed, x.cast::<f64>())
}

/// A step takes one sample of each inertial sensor into Mahony's filter of attitude and gyroscope bias.
pub fn attitude_filter<H: Home>(b: &Bench<H>, sensors: usize, samples: usize) -> Result<Outcome> {
    const DT: f32 = 0.01;
    // A record holds the gyroscope, the accelerometer and the magnetometer.
    let records = b.replicated([samples, sensors, 3, 3], |[t, s, kind, axis]| {
        let steady = (&kind + &axis).equal(3.0).cast::<f64>();
        let channel = s * 9.0 + kind * 3.0 + axis;
        let sway = (&t * 0.02 + &channel).sin() * 0.3;
        (steady + sway + scramble(t * 37.0 + channel) * 0.02).cast::<f32>()
    })?;
    let references = b.table(&[2, 3], &[0.0_f32, 0.0, 1.0, 0.0, 1.0, 0.0])?;
    let mut q = b.zeros::<f32>(&[sensors, 4])?;
    q.assign([1.0_f32, 0.0, 0.0, 0.0])?;
    let mut bias = b.zeros::<f32>(&[sensors, 3])?;
    let timed = b.time_iterated(|turn| {
        let record = records.index_axis(0, turn);
        (&mut q, &mut bias).update(|(q, bias)| {
            let (w, v) = (q.slice(s![.., ..1]), q.slice(s![.., 1..]));
            let seen = record.slice(s![.., 1.., ..]);
            let twist = 2.0 * v.insert_axis(1).cross(&references, -1);
            let expected =
                &references - w.insert_axis(1) * &twist + v.insert_axis(1).cross(&twist, -1);
            let error = (&seen / seen.norm(Keep(-1))).cross(expected, -1).sum(1);
            let bias = bias - 0.3 * DT * &error;
            let half = (record.index_axis(1, 0) - &bias + 2.0 * error) * (0.5 * DT);
            let q = concatenate(
                1,
                [&w - (&v * &half).sum(Keep(1)), &v + &w * &half + v.cross(&half, -1)],
            );
            (&q / q.norm(Keep(1)), bias)
        })?;
        Ok(())
    })?;
    b.report(timed, concatenate(1, [&q, &bias]).cast::<f64>())
}
