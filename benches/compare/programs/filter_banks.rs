//! Short-time transforms of sound and of radio signals.

use std::f64::consts::{PI, TAU};

use ndcuda::prelude::*;

use super::Result;
use super::common::{C32, C64, scramble, total};
use super::harness::{Bench, Home, Outcome};

const FRAME: usize = 512;
const HOP: usize = 128;

/// Adds up frames that start `HOP` samples apart, into a signal of n samples.
fn overlap_add<P: Place>(frames: Expr<'_, f32, P>, n: usize) -> Expr<'_, f32, P> {
    let part = |q: usize| {
        frames.slice(s![.., q * HOP..(q + 1) * HOP]).pad([(q, 3 - q), (0, 0)], Pad::Constant(0.0))
    };
    total((0..4).map(part)).reshape([n])
}

/// One iteration of Griffin-Lim, which recovers n samples from their spectrogram's magnitude.
pub fn griffinlim<H: Home>(b: &Bench<H>, n: usize) -> Result<Outcome> {
    let count = (n - FRAME) / HOP + 1;
    let window = b.replicated([FRAME], |[i]| {
        (0.54 - 0.46 * (i * (TAU / FRAME as f64)).cos()).cast::<f32>()
    })?;
    let target = b.array([n], |[i]| {
        ((0.2 * &i + 30.0 * (0.001 * &i).sin()).sin() + 0.3 * scramble(i)).cast::<f32>()
    })?;
    let mut x = b.array([n], |[i]| scramble(3.0 * i + 7.0).cast::<f32>())?;
    let magnitude = (target.windows(0, FRAME, HOP) * &window).rfft(-1).abs().eval()?;
    let envelope = overlap_add(window.square().broadcast([count, FRAME]), n).eval()?;
    let timed = b.time(|| {
        x.update(|x| {
            let spectrum = (x.windows(0, FRAME, HOP) * &window).rfft(-1);
            let imposed = &spectrum * (&magnitude / (spectrum.abs() + 1e-8));
            overlap_add(imposed.irfft(-1, FRAME) * &window, n) / &envelope
        })
    })?;
    b.report(timed, x.cast())
}

/// The mean power in 2,000 channels of n complex samples, by a polyphase filter bank of 8 taps.
pub fn channelizer<H: Home>(b: &Bench<H>, n: usize) -> Result<Outcome> {
    let (taps, channels) = (8, 2000);
    let blocks = n / channels;
    let count = blocks - taps + 1;
    let x = b.array([n], |[i]| {
        (scramble(i.clone()).complex(scramble(5.0 * &i + 3.0)) + 0.2 * (i * (0.7 * C64::I)).exp())
            .cast::<C32>()
    })?;
    let filter = b.replicated([taps, channels], |[t, c]| {
        let at = t + (c + 0.5) / channels as f64;
        let arg = PI * (&at - 4.0);
        (arg.sin() / &arg * (0.54 - 0.46 * (at * (TAU / 8.0)).cos())).cast::<f32>()
    })?;
    let mut power = b.zeros::<f32>(&[channels])?;
    let timed = b.time(|| {
        let rows = x.slice(s![..blocks * channels]).reshape([blocks, channels]);
        let summed =
            total((0..taps).map(|t| rows.slice(s![t..t + count, ..]) * filter.index_axis(0, t)));
        power.assign(summed.fft(-1).norm_sqr().mean(0))
    })?;
    b.report(timed, power.sqrt().cast())
}

/// A minimum-variance beamformer for 16 microphones, on n blocks of 128 frames of 512 samples.
#[cfg(feature = "linalg")]
pub fn mvdr<H: Home>(b: &Bench<H>, n: usize) -> Result<Outcome> {
    let (mics, hop, bins, frames) = (16, 256, 257, 128 * n);
    let sound = b.array([mics, (frames + 1) * hop], |[m, t]| {
        let tones = (0.3 * (&t - 0.5 * &m)).sin() + (0.71 * (&t + 1.3 * &m)).sin();
        (0.1 * tones + scramble(t + 517.0 * m)).cast::<f32>()
    })?;
    let window = b.replicated([2 * hop], |[i]| (i * (PI / 512.0)).sin().cast::<f32>())?;
    let steer = b.replicated([bins, mics, 1], |[f, m, _]| {
        (f * m * Complex::new(0.0, -0.5 * TAU / 512.0)).exp().cast::<C32>()
    })?;
    let eye = b.replicated([mics, mics], |[i, j]| i.equal(j).cast::<f32>())?;
    let mut out = b.zeros::<f32>(&[(frames + 1) * hop])?;
    let timed = b.time(|| {
        let stft = (sound.windows(1, 2 * hop, hop) * &window).rfft(-1);
        let x = stft.reshape([mics, n, 128, bins]).permuted_axes([1, 3, 0, 2]);
        let cov = x.matmul(x.conj().matrix_transpose()) / 128.0_f32;
        let power = (cov.re() * &eye).sum(Keep([-2, -1])) / mics as f32;
        let z = (cov + 0.05 * power * &eye).solve(&steer);
        let w = &z / (steer.conj() * &z).sum(Keep(-2));
        let y = w.conj().matrix_transpose().matmul(&x).squeeze(2).permuted_axes([0, 2, 1]);
        let parts = y.reshape([frames, bins]).irfft(-1, 2 * hop) * &window;
        let early = parts.slice(s![.., ..hop]).pad([(0, 1), (0, 0)], Pad::Constant(0.0));
        out.assign(
            (early + parts.slice(s![.., hop..]).pad([(1, 0), (0, 0)], Pad::Constant(0.0))).ravel(),
        )
    })?;
    b.report(timed, out.cast())
}
