//! Radio astronomy, radar interferometry and stereo vision.

use std::f64::consts::TAU;

use ndcuda::prelude::*;

use super::super::common::scramble;
use super::{Bench, Home, Outcome, Result};

/// One integration of an FX correlator: 8-bit voltages are channelised, delayed and cross-multiplied.
pub fn fx_correlator<H: Home>(
    b: &Bench<H>,
    inputs: usize,
    frames: usize,
    n: usize,
) -> Result<Outcome> {
    let channels = n / 2;
    let volts = b.array([inputs, frames, n], |[a, t, j]| {
        (scramble((a * frames as f64 + t) * n as f64 + j) * 64.0).floor().cast::<i8>()
    })?;
    let window =
        b.replicated([n], |[j]| ((0.5 - 0.5 * (j * (TAU / n as f64)).cos()) / 64.0).cast::<f32>())?;
    let delay = b.array([inputs, 1, channels], |[a, _, c]| {
        let phase = a.sin() * c * (TAU / n as f64);
        phase.cos().cast::<f32>().complex(phase.sin().cast::<f32>())
    })?;
    let mut visibility = b.zeros::<Complex<f32>>(&[channels, inputs, inputs])?;
    let timed = b.time(|| {
        let spectra =
            (volts.cast::<f32>() * &window).rfft(-1).slice(s![.., .., ..channels]) * &delay;
        let products = einsum("atc,btc->cab", [&spectra, &spectra.conj()]);
        visibility.update(|v| v + products)?;
        Ok(())
    })?;
    b.report(timed, (visibility.re() + visibility.im()).cast::<f64>())
}

/// Goldstein's adaptive filter of an interferogram, in patches of 32 that overlap by half.
pub fn goldstein<H: Home>(b: &Bench<H>, h: usize, w: usize) -> Result<Outcome> {
    let fringes = b.array([h, w], |[i, j]| {
        let phase =
            30.0 * (&i * 0.01).sin() * (&j * 0.013).cos() + 1.5 * scramble(i * w as f64 + j);
        phase.cos().cast::<f32>().complex(phase.sin().cast::<f32>())
    })?;
    // The exponent is one less the coherence of the patch.
    let alpha = b.array([h / 16 - 1, w / 16 - 1, 1, 1], |[i, j, _, _]| {
        (0.6 + 0.3 * (i * 0.1 + j * 0.07).sin()).cast::<f32>()
    })?;
    let taper = b.replicated([32, 32], |[i, j]| {
        ((16.0 - (i - 15.5).abs()) * (16.0 - (j - 15.5).abs()) / 256.0).cast::<f32>()
    })?;
    let mut filtered = b.zeros::<Complex<f32>>(&[h, w])?;
    let timed = b.time(|| {
        let spectra = fringes.windows(0, 32, 16).windows(1, 32, 16).fft([2, 3]);
        let smooth = spectra.abs().uniform_filter([2, 3], 3, Pad::Wrap);
        let response = (&smooth / smooth.max(Keep([2, 3]))).pow(&alpha);
        let patches = (spectra * response).ifft([2, 3]) * &taper;
        let tiles: Expr<_, _> = [(0, 0), (0, 1), (1, 0), (1, 1)]
            .into_iter()
            .map(|(p, q): (usize, usize)| {
                let quarter = patches.slice(s![.., .., 16 * p..16 * p + 16, 16 * q..16 * q + 16]);
                quarter.pad(
                    [(p, 1 - p), (q, 1 - q), (0, 0), (0, 0)],
                    Pad::Constant(Complex::new(0.0, 0.0)),
                )
            })
            .sum();
        filtered.assign(tiles.permuted_axes([0, 2, 1, 3]).reshape([h, w]))?;
        Ok(())
    })?;
    b.report(timed, (filtered.re() + filtered.im()).cast::<f64>())
}

/// A bit for each pixel of the 5×5 window that is darker than its centre.
fn census<P: Place>(image: &Array<u8, P>) -> Expr<'_, i32, P> {
    let (h, w) = (image.shape()[0], image.shape()[1]);
    let padded = image.pad([(2, 2), (2, 2)], Pad::Edge);
    (0..25_usize)
        .filter(|&k| k != 12)
        .map(|k| {
            padded.slice(s![k / 5..k / 5 + h, k % 5..k % 5 + w]).less(image).cast::<i32>()
                << k as i32
        })
        .sum()
}

fn count_ones<P: Place>(x: Expr<'_, i32, P>) -> Expr<'_, i32, P> {
    let x = &x - ((&x >> 1) & 0x5555_5555);
    let x = (&x & 0x3333_3333) + ((&x >> 2) & 0x3333_3333);
    let x = (&x + (&x >> 4)) & 0x0f0f_0f0f;
    (x * 0x0101_0101) >> 24
}

/// The disparity map of a stereo pair, by Hamming distances of census codes, summed over 7×7 blocks.
pub fn census_stereo<H: Home>(b: &Bench<H>, h: usize, w: usize, shifts: usize) -> Result<Outcome> {
    let left = b.array([h, w], |[i, j]| {
        ((scramble(i * w as f64 + j) + 1.0) * 128.0).floor().cast::<u8>()
    })?;
    let right = b.array([h, w], |[i, j]| {
        let shift = ((&i + 0.5) * (shifts as f64 / h as f64) + 0.001).floor();
        ((scramble(i * w as f64 + j + shift) + 1.0) * 128.0).floor().cast::<u8>()
    })?;
    let mut disparity = b.zeros::<i32>(&[h, w])?;
    let timed = b.time(|| {
        let moved = census(&right).pad([(0, 0), (shifts - 1, 0)], Pad::Edge).windows(1, w, 1);
        let cost = count_ones(moved.permuted_axes([1, 0, 2]) ^ census(&left)).cast::<f32>();
        let cost = cost.correlate(1, [1.0; 7], Pad::Constant(0.0)).correlate(
            2,
            [1.0; 7],
            Pad::Constant(0.0),
        );
        disparity.assign(shifts as i32 - 1 - cost.argmin(0).cast::<i32>())?;
        Ok(())
    })?;
    b.report(timed, disparity.cast::<f64>())
}
