//! Spectra and detection in sampled signals.

use std::f32::consts::{PI, TAU};

use ndcuda::prelude::*;

use super::Result;
use super::common::{cis, correlate1d};
use super::harness::{Bench, Home, Outcome, Spelling};

/// The median along axis 0, of an odd number of positive values. It bisects.
fn median0<H: Home>(x: &Array<f32, H::P>) -> ndcuda::Result<Array<f32, H::P>> {
    let half = (x.shape()[0] / 2) as i64;
    let (mut lo, mut hi) = (x.min(0).maximum(1e-30), x.max(0)).eval()?;
    for _ in 0..30 {
        (&mut lo, &mut hi).update(|(lo, hi)| {
            let mid = lo.sqrt() * hi.sqrt();
            let high = x.less_equal(&mid).sum(0).greater(half);
            (high.select(&lo, &mid), high.select(&mid, &hi))
        })?;
    }
    Ok(hi)
}

/// Welch's spectrum of `n` samples: the mean or the median over overlapping frames of 1,024.
pub fn welch<H: Home>(b: &Bench<H>, n: usize, median: bool) -> Result<Outcome> {
    let tone = ((b.arange(n)? % 50).cast::<f32>() * (TAU / 50.0)).sin();
    let x = (b.noise(&[n], 1)? + tone * 0.1 + 2.0).eval()?;
    let hann = (0.5 - 0.5 * (b.arange(1024)?.cast::<f32>() * (TAU / 1024.0)).cos()).eval()?;
    let bin = b.arange(513)?;
    let scale = ((bin.greater(0) & bin.less(512)).cast::<f32>() + 1.0) / hann.square().sum(..);
    let scale = scale.eval()?;
    let mut psd = b.zeros::<f32>(&[513])?;
    let timed = b.time(|| {
        let frames = x.windows(0, 1024, 512);
        let power = ((&frames - frames.mean(Keep(1))) * &hann).rfft(1).norm_sqr();
        psd = match median {
            true if b.spelling == Spelling::Routines => (power.median(0) * &scale).eval()?,
            true => (median0::<H>(&power.eval()?)? * &scale).eval()?,
            false => (power.mean(0) * &scale).eval()?,
        };
        Ok(())
    })?;
    b.report(timed, psd.cast())
}

/// NumPy's `flatnonzero`. `add_at` has no mask, so false elements go to a dump behind the result.
fn flatnonzero<H: Home>(
    b: &Bench<H>,
    mask: &Array<bool, H::P>,
) -> ndcuda::Result<Array<i64, H::P>> {
    const DUMP: usize = 1 << 16;
    let mask = mask.reshape([mask.len()]);
    let (index, count) = (mask.indices(0), mask.sum(..).item()?);
    let slot = mask.select(mask.cumsum(0) - 1, &index % DUMP as i64 + count);
    let mut found = b.zeros::<i64>(&[count as usize + DUMP])?;
    found.add_at([slot], index)?;
    found.slice(s![..count as usize]).eval()
}

/// Pulse-Doppler radar: a matched filter, a Doppler transform, and a list of the cells that stand
/// out from their neighbours (CFAR).
pub fn radar<H: Home>(b: &Bench<H>, pulses: usize, beams: usize, n: usize) -> Result<Outcome> {
    let (r, p, k) = (b.arange(n)?, b.arange(pulses)?, b.arange(beams)?);
    let (len, k) = (n as i32 / 10, k.insert_axis(1));
    let chirp =
        cis((&r * &r % (2 * len)).cast::<f32>() * (PI / len as f32)) * r.less(len).cast::<f32>();
    let chirp = chirp.eval()?;
    let turn = p.reshape([pulses, 1, 1]) * (&k * 3 + 5) % pulses as i32;
    let echo = chirp.gather([(&r - &k * 37 - 50) % n as i32])
        * cis(turn.cast::<f32>() * (TAU / pulses as f32));
    let shape = [pulses, beams, n];
    let data = (b.noise(&shape, 1)?.complex(b.noise(&shape, 2)?) + echo * 0.2).eval()?;
    let matched = chirp.fft(0).conj().eval()?;
    let training = ((b.arange(41)? - 20).abs().greater(4).cast::<f32>() * (1.0 / 32.0)).eval()?;
    let mut found = b.zeros::<i64>(&[1])?;
    let timed = b.time(|| {
        let power = (data.fft(-1) * &matched).ifft(-1).fft(0).norm_sqr();
        if b.spelling == Spelling::Routines {
            let floor = power.correlate(2, &training, Pad::Edge);
            found = power.greater(floor * 17.0).ravel().nonzero()?.remove(0);
            return Ok(());
        }
        let floor = correlate1d(power.clone(), &training, 2);
        found = flatnonzero(b, &power.greater(floor * 17.0).eval()?)?;
        Ok(())
    })?;
    b.report(timed, found.cast())
}
