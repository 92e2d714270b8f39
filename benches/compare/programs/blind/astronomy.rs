//! Searches of radio and gravitational-wave data.

use std::f32::consts::LN_2;
use std::f64::consts::PI;

use ndcuda::prelude::*;

use super::super::common::scramble;
use super::{Bench, Home, Outcome, Result};

/// A step whitens the spectra of dedispersed series, sums up to 8 harmonics and keeps the best candidates.
pub fn pulsar_search<H: Home>(b: &Bench<H>, trials: usize, blocks: usize) -> Result<Outcome> {
    const BLOCK: usize = 125;
    const KEPT: usize = 8;
    let bins = blocks * BLOCK;
    let series = b.array([trials, 2 * bins], |[d, t]| {
        let noise = scramble(&t + &d * 17.0) * scramble((&t + &d * 31.0) % 8179.0);
        let pulse = (((t * 0.0731).cos() - 1.0) * (d * 0.2 + 4.0)).exp();
        (noise + pulse * 0.02).cast::<f32>()
    })?;
    // Each stage adds the odd fractions of the highest harmonic's bin.
    let mut stages = Vec::new();
    for count in [2, 4, 8] {
        let mut fractions = Vec::new();
        for h in (1..count).step_by(2) {
            let ratio = h as f64 / count as f64;
            fractions.push(b.replicated([bins], |[k]| (k * ratio + 0.5).floor().cast::<i32>())?);
        }
        stages.push((count as f32, fractions));
    }
    let mut candidates = b.zeros::<f32>(&[trials, KEPT])?;
    let timed = b.time(|| {
        let power = series.rfft(-1).slice(s![.., ..bins]).norm_sqr();
        let power = power.reshape([trials, blocks, BLOCK]);
        let white = (&power * LN_2 / power.median(Keep(-1))).reshape([trials, bins]).eval()?;
        let mut sum = white.view();
        let mut score = &white - 1.0;
        for (count, fractions) in &stages {
            for at in fractions {
                sum = sum + white.take(1, at);
            }
            score = score.maximum((&sum - *count) / count.sqrt());
        }
        let peaks = score.reshape([trials, blocks, BLOCK]).max(-1);
        candidates.assign(peaks.top_k(1, KEPT).0)?;
        Ok(())
    })?;
    b.report(timed, candidates.cast::<f64>())
}

/// A step gives each walker's likelihood of a 3PN TaylorF2 inspiral in two detectors, marginalised over phase.
pub fn inspiral<H: Home>(b: &Bench<H>, walkers: usize, bins: usize) -> Result<Outcome> {
    let df = 1000.0 / bins as f64;
    let f = b.replicated([bins], |[k]| k * df + 20.0)?;
    let root = f.pow(1.0 / 3.0).eval()?;
    // The conjugate strain, times the waveform's amplitude, over the noise spectrum.
    let data = b.replicated([2, bins], |[d, k]| {
        let weight = (&k * (df / 20.0) + 1.0).pow(-7.0 / 6.0) * (2.0 * df.sqrt());
        let at = k * 2.0 + d * 1001.0;
        scramble(&at + 0.0).complex(scramble(at + 1.0)) * weight
    })?;
    let mass = b.array([walkers, 1], |[w, _]| (scramble(w) * 2.0 + 12.0) * 4.925491e-6)?;
    let eta = b.array([walkers, 1], |[w, _]| scramble(w + 2000.0) * 0.02 + 0.22)?;
    let arrival = b.array([walkers, 2], |[w, d]| scramble(w * 2.0 + d + 4000.0) * 0.01)?;
    let response = b.array([walkers, 2], |[w, d]| scramble(w * 2.0 + d + 6000.0) * 0.3 + 0.7)?;
    let mut likelihood = b.zeros::<f64>(&[walkers])?;
    let timed = b.time(|| {
        let v = (PI * &mass).pow(1.0 / 3.0) * &root;
        let log = v.log();
        let p2 = 3715.0 / 756.0 + 55.0 / 9.0 * &eta;
        let p4 = 15293365.0 / 508032.0 + (27145.0 / 504.0 + 3085.0 / 72.0 * &eta) * &eta;
        let p5 = PI * (38645.0 / 756.0 - 65.0 / 9.0 * &eta) * (1.0 + 3.0 * &log);
        let p6 = 1348.0766 + (-3299.3011 + (44.013310 - 98.630401 * &eta) * &eta) * &eta
            - 6848.0 / 21.0 * &log;
        let square = v.square();
        let series = 1.0 + &square * (p2 + &v * (-16.0 * PI + &v * (p4 + &v * (p5 + &v * p6))));
        let psi = 3.0 / 128.0 / &eta * series / (square.square() * &v);
        let phase = psi.insert_axis(1) + 2.0 * PI * arrival.insert_axis(2) * &f;
        let overlap = ((phase * Complex::new(0.0, -1.0)).exp() * &data).sum(-1);
        let z = (overlap * &response).sum(-1);
        likelihood.assign(z.abs().i0().log() - 0.5 * response.square().sum(-1))?;
        Ok(())
    })?;
    b.report(timed, likelihood.view())
}
