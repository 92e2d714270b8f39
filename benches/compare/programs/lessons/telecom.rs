//! Codes and pictures.

use ndcuda::prelude::*;

use super::super::common::scramble;
use super::{Bench, Home, Outcome, Result};

/// An iteration of offset min-sum decoding in fixed point, for many words of a quasi-cyclic (3, 6) code.
pub fn ldpc<H: Home>(b: &Bench<H>, lift: usize, words: usize) -> Result<Outcome> {
    let (checks, bits) = (3 * lift, 6 * lift);
    let (mut bit_of, mut edge_of) = (vec![0_i32; 6 * checks], vec![0_i32; 3 * bits]);
    for (edge, own) in bit_of.iter_mut().enumerate() {
        let (k, r, z) = (edge / checks, edge % checks / lift, edge % lift);
        let bit = k * lift + (z + r * k * (37 * k + 11 * r)) % lift;
        (*own, edge_of[r * bits + bit]) = (bit as i32, edge as i32);
    }
    let (bit_of, edge_of) = (b.table(&[6, checks], &bit_of)?, b.table(&[3, bits], &edge_of)?);
    let channel = b.array([bits, words], |[i, w]| {
        ((16.0 * scramble(i * words as f64 + w)).floor() + 12.0).cast::<i16>()
    })?;
    let mut belief = channel.copy()?;
    let mut messages = b.zeros::<i16>(&[6, checks, words])?;
    let timed = b.time(|| {
        messages.update(|old| {
            let incoming = belief.take(0, &bit_of) - old;
            let (size, negative) = (incoming.abs(), incoming.less(0));
            let weakest = size.indices(0).equal(size.argmin(0));
            let second = weakest.select(i16::MAX, &size).min(0);
            let reply = (weakest.select(second, size.min(0)) - 1).clip(0, 127);
            let odd = (negative.sum(0) & 1).equal(1);
            (negative ^ odd).select(-&reply, &reply)
        })?;
        belief.assign(
            &channel + messages.reshape([6 * checks, words]).take(0, &edge_of).sum(0).cast::<i16>(),
        )
    })?;
    b.report(timed, belief.cast::<f64>())
}

/// The lifting steps of the CDF 9/7 wavelet, and its scale.
const LIFTS: [(f32, f32); 2] = [(-1.586_134_3, -0.052_980_12), (0.882_911_1, 0.443_506_87)];
const SCALE: f32 = 1.149_604_4;

fn analyse<'a, P: Place>(x: &Expr<'a, f32, P>, axis: usize) -> [Expr<'a, f32, P>; 2] {
    let (mut low, mut high) = match axis {
        0 => (x.slice(s![..;2, ..]), x.slice(s![1..;2, ..])),
        _ => (x.slice(s![.., ..;2]), x.slice(s![.., 1..;2])),
    };
    for (predict, update) in LIFTS {
        high = high + predict * (&low + low.roll(axis, -1));
        low = low + update * (&high + high.roll(axis, 1));
    }
    [low * SCALE, high / SCALE]
}

fn synthesise<'a, P: Place>(
    low: Expr<'a, f32, P>,
    high: Expr<'a, f32, P>,
    axis: usize,
    shape: [usize; 2],
) -> Expr<'a, f32, P> {
    let (mut low, mut high) = (low / SCALE, high * SCALE);
    for (predict, update) in LIFTS.into_iter().rev() {
        low = low - update * (&high + high.roll(axis, 1));
        high = high - predict * (&low + low.roll(axis, -1));
    }
    stack(axis + 1, [low, high]).reshape(shape)
}

fn shrink<'a, P: Place>(
    x: Expr<'a, f32, P>,
    [h, w]: [usize; 2],
    levels: usize,
) -> Expr<'a, f32, P> {
    if levels == 0 {
        return x;
    }
    let [[ll, lh], [hl, hh]] = analyse(&x, 0).map(|half| analyse(&half, 1));
    let [lh, hl, hh] = [lh, hl, hh].map(|detail| &detail - detail.clip(-0.1, 0.1));
    let ll = shrink(ll, [h / 2, w / 2], levels - 1);
    synthesise(synthesise(ll, lh, 1, [h / 2, w]), synthesise(hl, hh, 1, [h / 2, w]), 0, [h, w])
}

/// A photograph is denoised by soft thresholds on three levels of the CDF 9/7 wavelet, by lifting.
pub fn wavelet_shrinkage<H: Home>(b: &Bench<H>, h: usize, w: usize) -> Result<Outcome> {
    let noisy = b.array([h, w], |[i, j]| {
        ((&i * 0.05).sin() * (&j * 0.03).cos() + 0.3 * scramble(&i * w as f64 + &j)).cast::<f32>()
    })?;
    let mut clean = b.zeros::<f32>(&[h, w])?;
    let timed = b.time(|| clean.assign(shrink(noisy.view(), [h, w], 3)))?;
    b.report(timed, clean.cast::<f64>())
}
