//! Waves on water, heat in solids and light in a cavity.

use std::f64::consts::TAU;

use ndcuda::prelude::*;

use super::super::common::scramble;
use super::{Bench, Home, Outcome, Result};

/// A step advances a deep sea by the high-order spectral method of order 3, with Heun's rule and an integrating factor.
pub fn water_waves<H: Home>(b: &Bench<H>, ny: usize, nx: usize) -> Result<Outcome> {
    const DT: f64 = 0.2;
    let (rows, bins) = (ny as f64, nx / 2 + 1);
    let ky = b.array([ny, 1], |[i, _]| ((i + rows / 2.0) % rows - rows / 2.0) * (TAU / rows))?;
    let kx = b.replicated([bins], |[j]| j * (TAU / nx as f64))?;
    let k = (ky.square() + kx.square() + 1e-30).sqrt().eval()?;
    let keep = (ky.abs().less(1.57) & kx.less(1.57)).cast::<f64>().eval()?;
    let i = Complex::new(0.0, 1.0);
    let (ikx, iky) = ((&kx * i).eval()?, (&ky * i).eval()?);
    let omega = k.sqrt();
    let sin = (&omega * DT).sin();
    let (cos, up, down) = ((&omega * DT).cos(), &sin * &omega, &sin / &omega).eval()?;
    let noise = b.array([ny, nx], |[i, j]| scramble(i * nx as f64 + j))?;
    let mut height = (noise.rfft(..) * (-((&k - 0.4) / 0.15).square()).exp() * &keep).eval()?;
    let mut potential = (-(&height * &ikx) / (&k * omega)).eval()?;

    let nonlinear = |h: &Array<Complex<f64>, H::P>, p: &Array<Complex<f64>, H::P>| {
        let eta = h.irfft(.., nx);
        let (hx, hy) = ((h * &ikx).irfft(.., nx), (h * &iky).irfft(.., nx));
        let (px, py) = ((p * &ikx).irfft(.., nx), (p * &iky).irfft(.., nx));
        let w1 = (p * &k).irfft(.., nx);
        let zz = (p * &k * &k).irfft(.., nx);
        let zzz = (p * &k * &k * &k).irfft(.., nx);
        let second = (-(&eta * &w1)).rfft(..) * &k;
        let (z2, zz2) = (second.irfft(.., nx), (&second * &k).irfft(.., nx));
        let z3 = ((-(&eta * (&z2 + 0.5 * &eta * &zz))).rfft(..) * &k).irfft(.., nx);
        let w2 = z2 + &eta * zz;
        let w3 = z3 + &eta * (zz2 + 0.5 * &eta * zzz);
        let dh = &w2 + w3 - &px * &hx - &py * &hy + &w1 * (hx.square() + hy.square());
        let dp = &w1 * (0.5 * &w1 + w2) - 0.5 * (px.square() + py.square());
        (dh.rfft(..) * &keep, dp.rfft(..) * &keep).eval()
    };
    let timed = b.time(|| {
        let (dh, dp) = nonlinear(&height, &potential)?;
        let (h, p) = (&height + &dh * DT, &potential + &dp * DT);
        let (h, p) = (&h * &cos + &p * &up, &p * &cos - &h * &down).eval()?;
        let (eh, ep) = nonlinear(&h, &p)?;
        (&mut height, &mut potential).update(|(h, p)| {
            let (h, p) = (h + &dh * (DT / 2.0), p + &dp * (DT / 2.0));
            (&h * &cos + &p * &up + &eh * (DT / 2.0), &p * &cos - &h * &down + &ep * (DT / 2.0))
        })?;
        Ok(())
    })?;
    b.report(timed, height.irfft(.., nx))
}

/// The matrix that differentiates on the 8 Gauss-Lobatto-Legendre points.
fn lobatto_derivative() -> Vec<f64> {
    let half = [1.0, 0.8717401485096066, 0.5917001814331423, 0.2092992179024789];
    let x: Vec<f64> = (0..8).map(|i| if i < 4 { -half[i] } else { half[7 - i] }).collect();
    let x = &x;
    let gaps = |i: usize| (0..8).filter(move |&k| k != i).map(move |k| x[i] - x[k]);
    let entry = |i: usize, j: usize| {
        if i == j {
            gaps(i).map(f64::recip).sum::<f64>()
        } else {
            gaps(i).product::<f64>() / gaps(j).product::<f64>() / (x[i] - x[j])
        }
    };
    (0..64).map(|at| entry(at / 8, at % 8)).collect()
}

/// A step of heat conduction applies the matrix-free stiffness operator of curved spectral elements of order 7.
pub fn spectral_elements<H: Home>(b: &Bench<H>, m: usize) -> Result<Outcome> {
    let (shape, nodes) = ([m * m * m, 8, 8, 8], (7 * m).pow(3));
    let (across, side) = (m as f64, 7.0 * m as f64);
    let d = b.table(&[8, 8], &lobatto_derivative())?;
    let ids = b.array(shape, |[e, i, j, k]| {
        let x = (((&e + 0.5) / (across * across)).floor() * 7.0 + i) % side;
        let y = (((&e + 0.5) / across).floor() * 7.0 + j) % side;
        let z = (e * 7.0 + k) % side;
        ((x * side + y) * side + z).cast::<i32>()
    })?;
    let factor = |seed: f64, mean: f64| {
        b.array(shape, |[e, i, j, k]| {
            scramble(e * 512.0 + i * 64.0 + j * 8.0 + k + seed) * 0.1 + mean
        })
    };
    let (rr, ss, tt) = (factor(0.0, 1.0)?, factor(1000.0, 1.0)?, factor(2000.0, 1.0)?);
    let (rs, rt, st) = (factor(3000.0, 0.0)?, factor(4000.0, 0.0)?, factor(5000.0, 0.0)?);
    // The time step over each node's mass.
    let rate = b.array([nodes], |[p]| scramble(p + 6000.0) * 5e-6 + 4e-5)?;
    let mut u = b.array([nodes], |[p]| scramble(p))?;
    let timed = b.time(|| {
        let local = u.gather([&ids]).eval()?;
        let ur = einsum("il,eljk->eijk", [&d, &local]);
        let us = einsum("jl,eilk->eijk", [&d, &local]);
        let ut = einsum("kl,eijl->eijk", [&d, &local]);
        let wr = &rr * &ur + &rs * &us + &rt * &ut;
        let ws = &rs * &ur + &ss * &us + &st * &ut;
        let wt = &rt * &ur + &st * &us + &tt * &ut;
        let flux = einsum("li,eljk->eijk", exprs![&d, wr])
            + einsum("lj,eilk->eijk", exprs![&d, ws])
            + einsum("lk,eijl->eijk", exprs![&d, wt]);
        let mut assembled = u.zeros_like()?;
        assembled.add_at([&ids], flux)?;
        u.update(|u| u - &rate * &assembled)?;
        Ok(())
    })?;
    b.report(timed, u.view())
}

/// A step is one Fox-Li round trip of a laser's field, between two mirrors and through a gain that saturates.
pub fn laser_cavity<H: Home>(b: &Bench<H>, n: usize) -> Result<Outcome> {
    let size = n as f64;
    let radius = b.array([n, n], |[i, j]| {
        (i * (6.0 / size) - 3.0).square() + (j * (6.0 / size) - 3.0).square()
    })?;
    let transfer = b.array([n, n], |[i, j]| {
        let [i, j] =
            [i, j].map(|x| (((x + size / 2.0) % size - size / 2.0) * (TAU / 6.0)).square());
        let phase = (i + j) * -0.25;
        phase.cos().cast::<f32>().complex(phase.sin().cast::<f32>())
    })?;
    let mirror = (-(&radius / 2.0).square().square()).complex(&radius * -0.8).exp();
    let mirror = mirror.cast::<Complex<f32>>().eval()?;
    let pump = b.array([n, n], |[i, j]| {
        let r = (i * (6.0 / size) - 3.2).square() + (j * (6.0 / size) - 2.9).square();
        ((-r).exp() * 0.6).cast::<f32>()
    })?;
    let mut field = mirror.copy()?;
    let timed = b.time_looped(|| {
        field.update(|u| {
            let gain = (&pump / (u.norm_sqr() + 1.0)).exp() * 0.9;
            let far = ((u * gain).fft(..) * &transfer).ifft(..) * &mirror;
            (far.fft(..) * &transfer).ifft(..) * &mirror
        })?;
        Ok(())
    })?;
    b.report(timed, field.norm_sqr().cast::<f64>())
}
