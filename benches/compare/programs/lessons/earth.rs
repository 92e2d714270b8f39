//! The atmosphere.

use std::f64::consts::PI;

use ndcuda::prelude::*;

use super::super::common::scramble;
use super::{Bench, Home, Outcome, Result};

/// The nodes and weights of Gauss-Legendre quadrature.
fn gauss(n: usize) -> (Vec<f64>, Vec<f64>) {
    let node = |j: usize| {
        let (mut x, mut slope) = ((PI * (j as f64 + 0.75) / (n as f64 + 0.5)).cos(), 0.0);
        for _ in 0..6 {
            let (mut before, mut p) = (1.0, x);
            for k in (2..=n).map(|k| k as f64) {
                (before, p) = (p, ((2.0 * k - 1.0) * x * p - (k - 1.0) * before) / k);
            }
            slope = n as f64 * (x * p - before) / (x * x - 1.0);
            x -= p / slope;
        }
        (x, 2.0 / ((1.0 - x * x) * slope * slope))
    };
    (0..n).map(node).unzip()
}

/// Orthonormal associated Legendre functions, by order, degree and node.
fn legendre(modes: usize, nodes: &[f64]) -> Vec<f64> {
    let ratio =
        |n: usize, m: usize| ((n * n - m * m) as f64 / (4.0 * (n * n) as f64 - 1.0)).abs().sqrt();
    let mut table = vec![0.0; modes * modes * nodes.len()];
    for (j, x) in nodes.iter().enumerate() {
        let mut first = 0.5_f64.sqrt();
        for m in 0..modes {
            let (mut before, mut p) = (0.0, first);
            for n in m..modes {
                table[(m * modes + n) * nodes.len() + j] = p;
                (before, p) = (p, (x * p - ratio(n, m) * before) / ratio(n + 1, m));
            }
            first *= ((2 * m + 3) as f64 / (2 * m + 2) as f64 * (1.0 - x * x)).sqrt();
        }
    }
    table
}

/// A tracer reacts on a Gaussian grid, and is rotated and hyperdiffused in spherical harmonics.
pub fn spherical_harmonics<H: Home>(b: &Bench<H>, levels: usize, lats: usize) -> Result<Outcome> {
    let (lons, modes) = (2 * lats, 2 * lats / 3);
    let (nodes, weights) = gauss(lats);
    let p = b.table(&[modes, modes, lats], &legendre(modes, &nodes))?;
    let weights = b.table(&[lats, 1], &weights)?;
    let gain = b.replicated([modes, modes, 1], |[m, n, _]| {
        let laplacian = &n * (&n + 1.0) / (modes * modes) as f64;
        (&m * 0.01).cos().complex((&m * -0.01).sin()) / (1.0 + laplacian.square())
    })?;
    let mut u = b.array([levels, lats, lons], |[l, j, i]| {
        0.5 + 0.4 * scramble((l * lats as f64 + j) * lons as f64 + i)
    })?;
    let timed = b.time(|| {
        u.update(|u| {
            let reacted = &u + 0.05 * &u * (1.0 - &u);
            let zonal = reacted.rfft(-1).slice(s![.., .., ..modes]) * &weights;
            let spectrum = p.matmul(zonal.permuted_axes([2, 1, 0])) * &gain;
            p.matrix_transpose().matmul(spectrum).permuted_axes([2, 1, 0]).irfft(-1, lons)
        })
    })?;
    b.report(timed, u.cast::<f64>())
}

/// Columns of air cool by correlated-k longwave radiation, with tables in temperature and a sweep each way.
pub fn longwave<H: Home>(
    b: &Bench<H>,
    layers: usize,
    columns: usize,
    points: usize,
) -> Result<Outcome> {
    let absorption = b.replicated([201, points], |[t, g]| {
        (g * (8.0 / points as f64) - 5.0 + t * 0.004).exp().cast::<f32>()
    })?;
    let planck = b.replicated([201, points], |[t, g]| {
        (((t + 150.0) / 250.0).pow(4.0) * (1.0 + 0.5 * g.sin()) / points as f64).cast::<f32>()
    })?;
    let path = b.array([layers, columns, 1], |[l, c, _]| {
        ((&l + 1.0) / layers as f64 * (1.0 + 0.5 * scramble(c * layers as f64 + &l))).cast::<f32>()
    })?;
    let ground = b.array([columns], |[c]| (290.0 + 15.0 * scramble(c)).cast::<f32>())?;
    let surface = planck.interpolate([&ground - 150.0], Pad::Edge).eval()?;
    let emitted = surface.sum(-1).insert_axis(0).eval()?;
    let mut air = b.array([layers, columns], |[l, c]| {
        (210.0 + &l * (70.0 / layers as f64) + 10.0 * scramble(&l * columns as f64 + c))
            .cast::<f32>()
    })?;
    let timed = b.time(|| {
        air.update(|air| {
            let row = &air - 150.0;
            let through = (-absorption.interpolate([&row], Pad::Edge) * &path).exp();
            let source = (1.0 - &through) * planck.interpolate([&row], Pad::Edge);
            let [down] = scan(0, [0.0_f32], [&through, &source], |[flux], [t, s]| [flux * t + s]);
            let [up] = scan(0, [&surface], [through.flip(0), source.flip(0)], |[flux], [t, s]| {
                [flux * t + s]
            });
            let up = concatenate(0, exprs![up.sum(-1).flip(0), &emitted]);
            let net = up - down.sum(-1).pad([(1, 0), (0, 0)], Pad::Constant(0.0));
            air + 10.0 * net.diff(0)
        })
    })?;
    b.report(timed, air.cast::<f64>() - 250.0)
}
