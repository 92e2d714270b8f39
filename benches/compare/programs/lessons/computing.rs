//! Masks for chips, and arithmetic on encrypted data.

use std::f64::consts::TAU;

use ndcuda::prelude::*;

use super::super::common::scramble;
use super::{Bench, Home, Outcome, Result};

/// The side of the band of frequencies that the optics pass.
const BAND: usize = 35;

fn sigmoid<P: Place>(x: Expr<'_, f32, P>) -> Expr<'_, f32, P> {
    ((-x).exp() + 1.0).reciprocal()
}

/// A gradient step of inverse lithography: a mask is imaged by a sum of coherent systems, and fitted to a layout.
pub fn lithography<H: Home>(b: &Bench<H>, n: usize, systems: usize) -> Result<Outcome> {
    let (half, cell) = ((BAND / 2) as i32, n as f64 / 20.0);
    // A defocused pupil, as each point of an annular source sees it.
    let optics = b.replicated([systems, BAND, BAND], |[k, i, j]| {
        let angle = k * (TAU / systems as f64);
        let r2 = ((i - 17.0 + 6.0 * angle.cos()).square()
            + (j - 17.0 + 6.0 * angle.sin()).square())
            / 81.0;
        let gain = (-r2.square().square()).exp() / (systems as f64).sqrt();
        (&gain * r2.cos()).cast::<f32>().complex((gain * r2.sin()).cast::<f32>())
    })?;
    let layout = b.array([n, n], |[i, j]| {
        scramble(((i + 0.5) / cell).floor() * 20.0 + ((j + 0.5) / cell).floor())
            .greater(0.2)
            .cast::<f32>()
    })?;
    let mut theta = (&layout - 0.5).eval()?;
    let timed = b.time(|| {
        theta.update(|theta| {
            let mask = sigmoid(4.0 * &theta);
            let band = mask.fft(..).roll(0, half).roll(1, half).slice(s![..BAND, ..BAND]);
            // The band's offset puts a ramp of phase on the fields, which changes no intensity.
            let fields = (band * &optics).ifft(Fft::over([1, 2]).lengths([n, n]));
            let resist = sigmoid(50.0 * (fields.norm_sqr().sum(0) - 0.225));
            let error = (&resist - &layout) * &resist * (1.0 - &resist);
            let back =
                ((fields * error).fft([1, 2]).slice(s![.., ..BAND, ..BAND]) * optics.conj()).sum(0);
            let back =
                back.pad([(0, n - BAND), (0, n - BAND)], Pad::Constant(Complex::new(0.0, 0.0)));
            let gradient = back.roll(0, -half).roll(1, -half).ifft(..).re();
            theta - 4.0 * gradient * &mask * (1.0 - &mask)
        })?;
        Ok(())
    })?;
    b.report(timed, theta.cast::<f64>())
}

fn power(base: i64, exponent: i64, q: i64) -> i64 {
    (0..32).rev().fold(1, |x, bit| x * x % q * if exponent >> bit & 1 == 1 { base } else { 1 } % q)
}

/// Multiplies ciphertext polynomials by a plaintext, by negacyclic number-theoretic transforms modulo primes of 30 bits.
pub fn ntt_product<H: Home>(b: &Bench<H>, batch: usize, limbs: usize, n: usize) -> Result<Outcome> {
    let (order, bits) = (2 * n as i64, n.ilog2());
    let primes: Vec<i64> = (1..)
        .map(|k| (1 << 30) + 1 - k * order)
        .filter(|q| (2..1 << 15).all(|d| q % d != 0))
        .take(limbs)
        .collect();
    let (mut roots, mut inverses) = (Vec::new(), Vec::new());
    for &q in &primes {
        let psi =
            (2..q).map(|g| power(g, (q - 1) / order, q)).find(|&r| power(r, order / 2, q) == q - 1);
        let psi = psi.expect("the prime has a root of this order");
        for k in 0..n as u32 {
            let reversed = i64::from(k.reverse_bits() >> (32 - bits));
            roots.push(power(psi, reversed, q));
            inverses.push(power(psi, order - reversed, q));
        }
    }
    let (roots, inverses) = (b.table(&[limbs, n, 1], &roots)?, b.table(&[limbs, n, 1], &inverses)?);
    let q = b.table(&[limbs, 1, 1], &primes)?;
    // The plaintext is kept transformed, and divided by n.
    let plain = b.replicated([limbs, n], |[l, j]| {
        ((scramble((l * n as f64 + j) * 3.0 + 1.0) + 1.0) * 268_435_456.0).floor().cast::<i64>() + 1
    })?;
    let mut cipher = b.array([batch, limbs, n], |[c, l, j]| {
        ((scramble((c * limbs as f64 + l) * n as f64 + j) + 1.0) * 268_435_456.0)
            .floor()
            .cast::<i64>()
    })?;
    let timed = b.time(|| {
        cipher.update(|mut x| {
            for m in (0..bits).map(|stage| 1_usize << stage) {
                let pairs = x.reshape([batch, limbs, m, 2, n / (2 * m)]);
                let u = pairs.index_axis(3, 0);
                let v = pairs.index_axis(3, 1) * roots.slice_axis(1, m..2 * m);
                x = stack(3, [(&u + &v) % &q, (u - v) % &q]);
            }
            x = x.reshape([batch, limbs, n]) * &plain % q.squeeze(2);
            for m in (0..bits).rev().map(|stage| 1_usize << stage) {
                let pairs = x.reshape([batch, limbs, m, 2, n / (2 * m)]);
                let (u, v) = (pairs.index_axis(3, 0), pairs.index_axis(3, 1));
                x = stack(3, [(&u + &v) % &q, (u - v) * inverses.slice_axis(1, m..2 * m) % &q]);
            }
            x.reshape([batch, limbs, n])
        })?;
        Ok(())
    })?;
    b.report(timed, cipher.cast::<f64>())
}
