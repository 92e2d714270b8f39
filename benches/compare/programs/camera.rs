//! Filters on `count` camera frames of n×n pixels.

use ndcuda::prelude::*;

use super::Result;
use super::common::correlate1d;
use super::harness::{Bench, Home, Outcome, Spelling};

/// Camera counts, which would fit in u16.
fn camera<H: Home>(b: &Bench<H>, count: usize, n: usize) -> ndcuda::Result<Array<i32, H::P>> {
    let (h, r) = (b.hash(&[count, n, n], 1)?, b.arange(n)?);
    let counts = &h % 701 + (r.insert_axis(1) * 3 + &r * 5) % 3000 + 100;
    h.less(46).select(65535, counts).eval()
}

/// A 3×3 median filter, as a sorting network.
pub fn median3<H: Home>(b: &Bench<H>, count: usize, n: usize) -> Result<Outcome> {
    #[rustfmt::skip]
    const NETWORK: [(usize, usize); 19] = [
        (1, 2), (4, 5), (7, 8), (0, 1), (3, 4), (6, 7), (1, 2), (4, 5), (7, 8), (0, 3),
        (5, 8), (4, 7), (3, 6), (1, 4), (2, 5), (4, 7), (4, 2), (6, 4), (4, 2),
    ];
    let frames = camera(b, count, n)?;
    let mut out = b.zeros::<i32>(&[1])?;
    let timed = b.time(|| {
        let padded = frames.pad([(0, 0), (1, 1), (1, 1)], Pad::Edge);
        let mut v: Vec<_> =
            (0..9).map(|i| padded.slice(s![.., i / 3..i / 3 + n, i % 3..i % 3 + n])).collect();
        for (i, j) in NETWORK {
            (v[i], v[j]) = (v[i].minimum(&v[j]), v[i].maximum(&v[j]));
        }
        out = v[4].eval()?;
        Ok(())
    })?;
    b.report(timed, out.cast())
}

/// A Gaussian blur of 17 taps, along each of the two axes in turn.
pub fn gauss<H: Home>(b: &Bench<H>, count: usize, n: usize) -> Result<Outcome> {
    let frames = camera(b, count, n)?;
    let w = ((b.arange(17)?.cast::<f32>() - 8.0).square() * -0.125).exp().eval()?;
    let w = (&w / w.sum(..)).eval()?;
    let mut out = b.zeros::<f32>(&[1])?;
    if b.spelling == Spelling::Routines {
        let frames = frames.cast::<u16>().eval()?;
        let timed = b.time(|| {
            out = frames.cast::<f32>().gaussian_filter([1, 2], 2.0, Pad::Edge).eval()?;
            Ok(())
        })?;
        return b.report(timed, out.cast());
    }
    let timed = b.time(|| {
        out = correlate1d(correlate1d(frames.cast::<f32>(), &w, 1), &w, 2).eval()?;
        Ok(())
    })?;
    b.report(timed, out.cast())
}

/// Stretches the contrast between the 1st and the 99th percentile, which a histogram gives.
pub fn histnorm<H: Home>(b: &Bench<H>, count: usize, n: usize) -> Result<Outcome> {
    let frames = camera(b, count, n)?;
    let mut out = b.zeros::<f32>(&[1])?;
    let timed = b.time(|| {
        let mut histogram = b.zeros::<i32>(&[65536])?;
        histogram.add_at([&frames], 1)?;
        let cdf = histogram.cumsum(0);
        let [lo, hi] =
            [1, 99].map(|q| cdf.less((frames.len() * q / 100) as i64).sum(..).cast::<f32>());
        out = ((frames.cast::<f32>() - &lo) / (hi - &lo)).clip(0.0, 1.0).eval()?;
        Ok(())
    })?;
    b.report(timed, out.cast())
}
