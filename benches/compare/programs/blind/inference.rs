//! Phylogenetics, data assimilation, survival analysis and insurance.

use std::f64::consts::PI;

use ndcuda::prelude::*;

use super::super::common::scramble;
use super::{Bench, Home, Outcome, Result};

/// The likelihood of each site of a protein alignment on a balanced tree, by Felsenstein's pruning with four rates.
pub fn felsenstein<H: Home>(b: &Bench<H>, taxa: usize, sites: usize) -> Result<Outcome> {
    let residues = b.array([taxa, 1, sites], |[t, _, s]| {
        ((scramble(t * sites as f64 + s) + 1.0) * 10.0).floor().cast::<i32>()
    })?;
    let lengths = b.replicated([2 * taxa - 2], |[e]| 0.2 + 0.15 * scramble(e))?;
    let rates = b.table(&[4], &[0.137, 0.477, 1.0, 2.386])?;
    // The eigenvalues and eigenvectors of a symmetric rate matrix.
    let decay =
        b.replicated([20], |[k]| 2.0 * (&k * (PI / 20.0)).cos() - 2.0 - 0.5 * k.minimum(1.0))?;
    let modes = b.replicated([20, 20], |[i, k]| {
        ((i + 0.5) * &k * (PI / 20.0)).cos() * ((k.minimum(1.0) + 1.0) / 20.0).sqrt()
    })?;
    let mut likelihood = b.zeros::<f64>(&[sites])?;
    let timed = b.time(|| {
        let growth = (lengths.reshape([2 * taxa - 2, 1, 1]) * rates.insert_axis(1) * &decay).exp();
        let change = (growth.insert_axis(2) * &modes).matmul(modes.t());
        let tips = exprs![
            residues.indices(0),
            rates.reshape([1, 4, 1]).indices(1),
            residues.cast::<i64>()
        ];
        let mut partial = change.gather(tips);
        let (mut nodes, mut branch, mut logs) = (taxa, taxa, Vec::new());
        while nodes > 1 {
            nodes /= 2;
            partial = partial.slice(s![..;2, .., .., ..]) * partial.slice(s![1..;2, .., .., ..]);
            let scale = partial.max(Keep([1, 3]));
            partial = partial / &scale;
            logs.push(scale.log().sum([0, 1, 3]));
            if nodes > 1 {
                partial = partial.matmul(change.slice_axis(0, branch..branch + nodes));
                branch += nodes;
            }
        }
        likelihood.assign(partial.mean([0, 1, 3]).log() + logs.into_iter().sum::<Expr<_, _>>())?;
        Ok(())
    })?;
    b.report(timed, likelihood.cast::<f64>())
}

/// An analysis of the local ensemble transform Kalman filter, with the 7×7 observations around each column.
#[cfg(feature = "linalg")]
pub fn letkf<H: Home>(
    b: &Bench<H>,
    h: usize,
    w: usize,
    fields: usize,
    members: usize,
) -> Result<Outcome> {
    let (columns, freedom) = (h * w, members as f64 - 1.0);
    let forecast = b.array([columns, fields, members], |[g, f, m]| {
        (&g * 0.05 + &f).sin() + scramble((g * fields as f64 + f) * members as f64 + m)
    })?;
    let observed = b.array([columns], |[g]| (&g * 0.05).sin() + 0.5 * scramble(g))?;
    let near = b.array([columns, 49], |[g, o]| {
        let (g, o, h, w) = (g.cast::<i32>(), o.cast::<i32>(), h as i32, w as i32);
        (&g / w + &o / 7 - 3) % h * w + (g + o % 7 - 3) % w
    })?;
    let precision = b.replicated([49, 1], |[o, _]| {
        4.0 * (((((&o + 0.5) / 7.0).floor() - 3.0).square() + (o % 7.0 - 3.0).square()) / -4.5)
            .exp()
    })?;
    let prior =
        b.replicated([members, members], |[i, j]| i.equal(j).cast::<f64>() * (freedom / 1.1))?;
    let mut analysis = b.zeros::<f64>(&[columns, fields, members])?;
    let timed = b.time(|| {
        let mean = forecast.mean(Keep(2));
        let spread = &forecast - &mean;
        let y = spread.index_axis(1, 0).gather([&near]);
        let innovation = (&observed - mean.slice(s![.., 0, 0])).gather([&near]);
        let c = (&y * &precision).matrix_transpose();
        let (values, vectors) = (c.matmul(&y) + &prior).eigh();
        let back = vectors.matrix_transpose();
        let shift = vectors
            .matmul(back.matmul(c.matmul(innovation.insert_axis(2))) / values.insert_axis(2));
        let transform = (&vectors * (freedom / values).sqrt().insert_axis(1)).matmul(back);
        analysis.assign(mean + spread.matmul(transform + shift))?;
        Ok(())
    })?;
    b.report(timed, analysis.cast::<f64>())
}

/// The exceedance curves of reinsurance layers, from a table of simulated years with about twelve catastrophes each.
pub fn reinsurance<H: Home>(
    b: &Bench<H>,
    years: usize,
    catalogue: usize,
    layers: usize,
) -> Result<Outcome> {
    let count = 12 * years;
    let losses = b.replicated([catalogue, layers], |[e, l]| {
        (3.0 * scramble(e * layers as f64 + l)).exp().cast::<f32>()
    })?;
    let event =
        b.array([count], |[i]| ((&i * &i * 31.0 + i * 7919.0) % catalogue as f64).cast::<i32>())?;
    let year = b.array([count], |[i]| {
        ((&i + 0.5 + 8.0 * (&i * 0.1).sin()) / 12.0)
            .floor()
            .minimum(years as f64 - 1.0)
            .cast::<i32>()
    })?;
    let severity = b.array([count, 1], |[i, _]| (0.7 * scramble(i)).exp().cast::<f32>())?;
    let retention = b.replicated([layers], |[l]| (1.0 + 0.25 * l).cast::<f32>())?;
    let limit = b.replicated([layers], |[l]| (10.0 + 0.5 * l).cast::<f32>())?;
    let mut annual = b.zeros::<f32>(&[years, layers])?;
    let mut curves = b.zeros::<f32>(&[layers, years])?;
    let timed = b.time(|| {
        let ceded = (losses.gather([&event]) * &severity - &retention).clip(0.0, &limit);
        annual.fill(0.0)?;
        annual.add_at([&year], ceded)?;
        // The annual deductible is one retention, and there are three reinstatements.
        curves.assign((&annual - &retention).clip(0.0, 4.0 * &limit).t().sort(1))?;
        Ok(())
    })?;
    b.report(timed, curves.cast::<f64>())
}

/// A proximal gradient step of Cox's regression with a lasso penalty. Patients are in order of falling survival time.
pub fn cox_lasso<H: Home>(b: &Bench<H>, n: usize, p: usize) -> Result<Outcome> {
    let (rate, penalty) = (0.2_f32, 0.004_f32);
    let x = b.array([n, p], |[i, j]| {
        (scramble(&i * p as f64 + &j) + 0.3 * j.cos() * (i / n as f64 - 0.5)).cast::<f32>()
    })?;
    let died = b.array([n], |[i]| scramble(i * 5.0 + 3.0).greater(-0.4).cast::<f32>())?;
    let mut beta = b.replicated([p], |[j]| (j * 0.0).cast::<f32>())?;
    let timed = b.time_looped(|| {
        beta.update(|beta| {
            let risk = x.dot(&beta).exp();
            let hazard = (&died / risk.cumsum(0)).flip(0).cumsum(0).flip(0);
            let moved = beta + (&died - risk * hazard).dot(&x) * (rate / n as f32);
            &moved - moved.clip(-rate * penalty, rate * penalty)
        })?;
        Ok(())
    })?;
    b.report(timed, beta.cast::<f64>())
}
