//! Large analyses of data.

use std::f64::consts::TAU;

use ndcuda::prelude::*;

use super::super::common::scramble;
use super::{Bench, Home, Outcome, Result};

/// An iteration of Sinkhorn's method, in logarithms, for the optimal transport between two clouds of points.
pub fn sinkhorn<H: Home>(b: &Bench<H>, n: usize) -> Result<Outcome> {
    let m = n * 5 / 6;
    // Minus the squared distances, over the regularisation.
    let gain = b.array([n, m], |[i, j]| {
        let dx = scramble(&i * 4.0) - scramble(&j * 4.0 + 2.0) * 0.8 - 0.1;
        let dy = scramble(i * 4.0 + 1.0) - scramble(j * 4.0 + 3.0) * 1.1;
        ((dx.square() + dy.square()) * -20.0).cast::<f32>()
    })?;
    let (log_n, log_m) = ((n as f32).ln(), (m as f32).ln());
    let mut g = b.zeros::<f32>(&[m])?;

    let timed = b.time(|| {
        g.update(|g| {
            let f = -(&gain + g).logsumexp(Keep(1)) - log_n;
            -(&gain + f).logsumexp(0) - log_m
        })?;
        Ok(())
    })?;
    b.report(timed, g.cast::<f64>())
}

/// Lee and Seung's updates for a non-negative factorisation of a hyperspectral image, under Poisson noise.
pub fn unmixing<H: Home>(b: &Bench<H>, n: usize) -> Result<Outcome> {
    const BANDS: usize = 224;
    const RANK: usize = 12;
    let v = b.array([n, BANDS], |[i, j]| {
        let first = (scramble(&i * 2.0) + 1.0) * (&j * 0.03).sin().square();
        let second = (scramble(&i * 2.0 + 1.0) + 1.0) * (&j * 0.05).cos().square();
        (first + second + scramble(i * BANDS as f64 + j) * 0.1 + 0.5).cast::<f32>()
    })?;
    let mut w =
        b.array([n, RANK], |[i, k]| (scramble(i * RANK as f64 + k) * 0.25 + 0.4).cast::<f32>())?;
    let mut h = b.replicated([RANK, BANDS], |[k, j]| {
        (((&k + 1.0) * j * 0.02 + k).sin() * 0.25 + 0.4).cast::<f32>()
    })?;

    let timed = b.time(|| {
        w.update(|w| &w * (&v / w.matmul(&h)).matmul(h.t()) / h.sum(1))?;
        h.update(|h| &h * w.t().matmul(&v / w.matmul(&h)) / w.sum(0).insert_axis(1))?;
        Ok(())
    })?;
    b.report(timed, concatenate(0, [w.view(), h.t()]).cast::<f64>())
}

/// The daily discharge of many catchments, from a model of their snow, soil and groundwater.
pub fn runoff<H: Home>(b: &Bench<H>, days: usize, n: usize) -> Result<Outcome> {
    let rain = b.array([days, n], |[t, c]| {
        ((scramble(t * n as f64 + c) * 20.0 - 5.0).maximum(0.0)).cast::<f32>()
    })?;
    let temperature = b.array([days, n], |[t, c]| {
        ((&t * (TAU / days as f64)).cos() * -12.0
            + (t * 0.7 + &c).sin() * 4.0
            + scramble(c) * 5.0
            + 6.0)
            .cast::<f32>()
    })?;
    let capacity = b.array([n], |[c]| ((c * 0.01).sin() * 80.0 + 300.0).cast::<f32>())?;
    let mut discharge = b.zeros::<f32>(&[days, n])?;

    let timed = b.time(|| {
        let [_, _, ground] = scan(
            0,
            [0.0_f32, 100.0, 10.0],
            [&rain, &temperature],
            |[snow, soil, ground], [rain, temperature]| {
                let snowfall = &rain * (&temperature * -0.25 + 0.5).clip(0.0, 1.0);
                let warmth = temperature.maximum(0.0);
                let snow = snow + &snowfall;
                let melt = snow.minimum(&warmth * 3.0);
                let water = rain - snowfall + &melt;
                let wetness = &soil / &capacity;
                let recharge = &water * wetness.square();
                [
                    snow - melt,
                    soil + water - &recharge - warmth * 0.15 * wetness,
                    ground * 0.9 + recharge,
                ]
            },
        );
        discharge.assign(ground * 0.1)?;
        Ok(())
    })?;
    b.report(timed, discharge.cast::<f64>())
}
