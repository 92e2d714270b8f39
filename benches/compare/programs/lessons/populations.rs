//! Medicine, genomics and economics.

use ndcuda::prelude::*;

use super::super::common::scramble;
use super::{Bench, Home, Outcome, Result};

/// A diffusion tensor is fitted to each voxel by weighted least squares, for maps of anisotropy and diffusivity.
#[cfg(feature = "linalg")]
pub fn diffusion_tensors<H: Home>(b: &Bench<H>, voxels: usize, scans: usize) -> Result<Outcome> {
    // Directions on a spiral, with every eighth scan unweighted.
    let row = |k: usize| {
        let (z, angle) = ((k as f64 + 0.5) / scans as f64, 2.4 * k as f64);
        let (x, y) = ((1.0 - z * z).sqrt() * angle.cos(), (1.0 - z * z).sqrt() * angle.sin());
        let w = if k % 8 == 0 { 0.0 } else { -1.0 };
        [w * x * x, w * y * y, w * z * z, 2.0 * w * x * y, 2.0 * w * x * z, 2.0 * w * y * z, 1.0]
    };
    let design = b.table(&[scans, 7], &(0..scans).flat_map(row).collect::<Vec<_>>())?;
    let pairs = (design.insert_axis(2) * design.insert_axis(1)).reshape([scans, 49]).eval()?;
    let truth = b.array([voxels, 7], |[v, c]| 0.15 * scramble(v * 7.0 + c))?;
    let noise = b.array([voxels, scans], |[v, k]| 20.0 * scramble(v * scans as f64 + k))?;
    let signal = ((&truth + [1.2, 0.7, 0.6, 0.0, 0.0, 0.0, 7.0]).matmul(design.t()).exp() + &noise)
        .cast::<i16>()
        .eval()?;
    drop((truth, noise));
    let mut maps = b.zeros::<f64>(&[voxels, 2])?;
    let timed = b.time(|| {
        let s = signal.cast::<f64>().maximum(1.0);
        let weight = s.square();
        let normal = weight.matmul(&pairs).reshape([voxels, 7, 7]);
        let fit = normal.solve((weight * s.log()).matmul(&design).insert_axis(2)).squeeze(2);
        let (diagonal, shear) =
            (fit.slice(s![.., ..3]), 2.0 * fit.slice(s![.., 3..6]).square().sum(1));
        let mean = diagonal.mean(1);
        let spread = (&diagonal - mean.insert_axis(1)).square().sum(1) + &shear;
        let anisotropy = (1.5 * spread / (diagonal.square().sum(1) + shear)).sqrt();
        maps.assign(stack(1, [anisotropy, mean]))
    })?;
    b.report(timed, maps.cast::<f64>())
}

/// Each microarray's intensities are replaced by the mean, over all arrays, of the logarithms of the same rank.
pub fn quantile_normalise<H: Home>(b: &Bench<H>, samples: usize, probes: usize) -> Result<Outcome> {
    let raw = b.array([samples, probes], |[s, p]| {
        let level = 1.0
            + scramble(&p + 0.0)
            + 0.25 * (1.0 + scramble(&s * 17.0 + &p * 3.0 + (&p / 64.0).floor()));
        (32.0 + level.square().square() * (256.0 + s)).cast::<f32>()
    })?;
    let mut normalised = b.zeros::<f32>(&[samples, probes])?;
    let timed = b.time(|| {
        let order = raw.argsort(1);
        let reference = raw.take_along_axis(1, &order).log2().mean(0);
        normalised.fill(0.0)?;
        normalised.add_at([raw.indices(0), order], reference)
    })?;
    b.report(timed, normalised.cast::<f64>())
}

/// A Bellman update of a household's savings problem, on a grid of incomes and assets.
pub fn value_iteration<H: Home>(b: &Bench<H>, incomes: usize, assets: usize) -> Result<Outcome> {
    let odds = b.replicated([incomes, incomes], |[i, j]| (-(i - j).square()).exp())?;
    let discounted = (0.96 * &odds / odds.sum(Keep(1))).eval()?;
    let utility = b.array([incomes, assets, assets], |[z, now, next]| {
        let spent =
            (z * (1.2 / incomes as f64) - 0.6).exp() + (1.03 * now - next) * (20.0 / assets as f64);
        -spent.maximum(1e-6).reciprocal()
    })?;
    let mut value = b.zeros::<f64>(&[incomes, assets])?;
    let timed = b.time_looped(|| {
        value.update(|value| (&utility + discounted.matmul(value).insert_axis(1)).max(2))
    })?;
    b.report(timed, value.cast::<f64>())
}

/// A Runge-Kutta step of an SEIR epidemic, with contacts between ages and travel between districts.
pub fn epidemic<H: Home>(b: &Bench<H>, districts: usize, ages: usize) -> Result<Outcome> {
    const DT: f64 = 0.1;
    let trips = b.array([districts, districts], |[i, j]| (1.0 + (i - j).square()).reciprocal())?;
    let travel = (&trips / trips.sum(Keep(1))).eval()?;
    let contacts =
        b.replicated([ages, ages], |[i, j]| 0.01 + 0.1 * (-0.5 * (i - j).abs()).exp())?;
    let seed = b.array([districts, ages], |[d, a]| 1e-3 * (1.0 + scramble(d * ages as f64 + a)))?;
    let mut state = stack(0, [1.0 - 2.0 * &seed, seed.view(), seed.view(), 0.0 * &seed]).eval()?;
    let timed = b.time_looped(|| {
        state.update(|y| {
            let k1 = seir(&y, &travel, &contacts);
            let k2 = seir(&(&y + 0.5 * DT * &k1), &travel, &contacts);
            let k3 = seir(&(&y + 0.5 * DT * &k2), &travel, &contacts);
            let k4 = seir(&(&y + DT * &k3), &travel, &contacts);
            y + DT / 6.0 * (k1 + 2.0 * (k2 + k3) + k4)
        })
    })?;
    b.report(timed, state.cast::<f64>())
}

fn seir<'a, P: Place>(
    y: &Expr<'a, f64, P>,
    travel: &'a Array<f64, P>,
    contacts: &'a Array<f64, P>,
) -> Expr<'a, f64, P> {
    let [s, e, i] = [0, 1, 2].map(|k| y.index_axis(0, k));
    let infected = s * travel.matmul(&i).matmul(contacts);
    let (onset, recovered) = (0.25 * e, 0.2 * i);
    stack(0, [-&infected, &infected - &onset, onset - &recovered, recovered])
}
