//! Particles, their statistics, and random paths.

use std::f64::consts::TAU;

use ndcuda::prelude::*;

use super::Result;
use super::common::{C32, C64, grid, mode, scramble, total};
use super::harness::{Bench, Home, Outcome, Spelling};

/// Particle-mesh gravity for n³ particles: deposit them on the mesh, solve for the force by FFT,
/// interpolate it, and move them.
pub fn pm<H: Home>(b: &Bench<H>, n: usize) -> Result<Outcome> {
    let (dt, side, h) = (0.02_f32, n as i32, TAU / n as f64);
    let (mut rho, lattice) = (b.zeros::<f32>(&[n; 3])?, b.zeros::<f32>(&[n * n * n])?);
    let id = lattice.indices(0);
    let q = [n * n, n, 1].map(|stride| (&id / stride as i64 % n as i64).cast::<f64>());
    let start = |a: usize| {
        (&q[a]
            + 0.5
            + 0.02 * n as f64 * ((&q[a] + 2.0 * &q[(a + 1) % 3] + &q[(a + 2) % 3]) * h).sin())
            % n as f64
    };
    let mut x: [_; 3] = (
        start(0).cast::<f32>() + &lattice,
        start(1).cast::<f32>() + &lattice,
        start(2).cast::<f32>() + &lattice,
    )
        .eval()?
        .into();
    let mut v = [b.zeros::<f32>(&[n * n * n])?, b.zeros(&[n * n * n])?, b.zeros(&[n * n * n])?];
    let timed = b.time(|| {
        let low = [0, 1, 2].map(|a| x[a].floor());
        let cell = [0, 1, 2].map(|a| [0, 1].map(|up| (low[a].cast::<i32>() + up) % side));
        let share = [0, 1, 2].map(|a| [1.0 - (&x[a] - &low[a]), &x[a] - &low[a]]);
        let corners = (0..8).map(|c| [c >> 2, c >> 1 & 1, c & 1]).map(|[i, j, k]| {
            ([&cell[0][i], &cell[1][j], &cell[2][k]], &share[0][i] * &share[1][j] * &share[2][k])
        });
        rho.fill(0.0)?;
        for (at, weight) in corners.clone() {
            rho.add_at(at, weight)?;
        }
        let spectrum = rho.rfft(..);
        let m = [spectrum.fftfreq(0, 1.0), spectrum.fftfreq(1, 1.0), spectrum.rfftfreq(2, n, 1.0)];
        let k = [0, 1, 2].map(|a| &m[a] * TAU as f32);
        let k2 = k[0].square() + k[1].square() + k[2].square();
        let phi = &spectrum * k2.greater(0.0).select(k2.reciprocal(), 0.0);
        let force = [0, 1, 2].map(|a| {
            (m[a].abs().less(0.4999).select(&k[a], 0.0) * &phi * Complex::<f32>::I).irfft(.., n)
        });
        let pull = force.map(|f| {
            corners.clone().map(|(at, weight)| f.gather(at) * weight).reduce(|a, b| a + b).unwrap()
        });
        let [vx, vy, vz] = &mut v;
        (vx, vy, vz)
            .update(|(vx, vy, vz)| (vx + dt * &pull[0], vy + dt * &pull[1], vz + dt * &pull[2]))?;
        for (x, v) in x.iter_mut().zip(&v) {
            x.update(|x| (x + dt * v) % n as f32)?;
        }
        Ok(())
    })?;
    b.report(timed, v[0].cast())
}

/// The power spectrum of a density cube, averaged over spherical shells.
pub fn pk<H: Home>(b: &Bench<H>, n: usize) -> Result<Outcome> {
    let mut rho = b.zeros::<f32>(&[n; 3])?;
    rho.update(|rho| {
        let [i, j, k] = grid(&rho);
        ((7.0 * &i * &i + 3.0 * &j * &j + 5.0 * &k * &k + i * j * k) % 101.0).sin().cast::<f32>()
    })?;
    let mut bins = b.zeros_split::<i32>(&[n, n, n / 2 + 1], Split::axis(1))?;
    bins.update(|bins| {
        let [i, j, k] = grid(&bins).map(|i| mode(i, n));
        ((i.square() + j.square() + k.square()).sqrt() + 0.5).cast::<i32>()
    })?;
    let mut count = b.zeros_split::<f64>(&[n], Split::replicated())?;
    let mut power = b.zeros_split::<f64>(&[n], Split::replicated())?;
    count.add_at([&bins], 1.0)?;
    let timed = b.time(|| {
        if b.spelling == Spelling::Routines {
            let sums = bins.bincount_weighted(n, rho.rfft(..).norm_sqr().cast::<f64>());
            return power.assign(sums / count.maximum(1.0));
        }
        power.fill(0.0)?;
        power.add_at([&bins], rho.rfft(..).norm_sqr().cast::<f64>())?;
        power.update(|power| power / count.maximum(1.0))
    })?;
    b.report(timed, power.log1p())
}

/// Monte Carlo pricing of an Asian call: one time step of `n` paths, with fresh normals.
pub fn mc<H: Home>(b: &Bench<H>, n: usize) -> Result<Outcome> {
    let (dt, rate, sigma) = (1.0_f32 / 52.0, 0.05_f32, 0.2_f32);
    let (mut s, mut total, mut z) =
        (b.zeros::<f32>(&[n])?, b.zeros::<f32>(&[n])?, b.zeros::<f32>(&[n])?);
    s.fill(100.0)?;
    let (mut rng, mut steps) = (Generator::new(1), 0.0_f32);
    let timed = b.time(|| {
        steps += 1.0;
        if b.spelling == Spelling::Routines {
            return (&mut s, &mut total).update(|(s, total)| {
                let z = rng.normal_like(&s);
                let s = s * ((rate - sigma * sigma / 2.0) * dt + sigma * dt.sqrt() * z).exp();
                (s.clone(), total + s)
            });
        }
        rng.fill_normal(&mut z)?;
        (&mut s, &mut total).update(|(s, total)| {
            let s = s * ((rate - sigma * sigma / 2.0) * dt + sigma * dt.sqrt() * &z).exp();
            (s.clone(), total + s)
        })
    })?;
    b.report_mean(timed, (&total / steps - 100.0).maximum(0.0).cast())
}

/// An electrostatic particle-in-cell step on an n×n grid, with 16 electrons for each cell, which
/// lie in scattered order.
pub fn pic<H: Home>(b: &Bench<H>, n: usize) -> Result<Outcome> {
    let (dt, side, count) = (0.1_f32, n as f64, 16 * n * n);
    let place = |stride: f64| {
        b.array([count], |[id]| {
            let q = id * stride % 1.0 * side;
            ((&q + 1.0 + (&q * (TAU / 32.0)).sin()) % side).cast::<f32>()
        })
    };
    let (mut x, mut y) = (place(0.7548776662466927)?, place(0.5698402909980532)?);
    let mut vx = b.array([count], |[id]| (0.3 * scramble(id)).cast::<f32>())?;
    let mut vy = b.array([count], |[id]| (0.3 * scramble(3.0 * id + 1.0)).cast::<f32>())?;
    // The field of a unit of deposit, without the mean and the Nyquist modes.
    let solver = |axis: usize| {
        b.array([n, n / 2 + 1], |at| {
            let m = at.map(|i| mode(i, n));
            let gain = &m[axis] * m[axis].abs().less(side / 2.0).cast::<f64>()
                / (m[0].square() + m[1].square()).maximum(1.0);
            (gain * (C64::I * (side / TAU / 16.0))).cast::<C32>()
        })
    };
    let (to_ex, to_ey) = (solver(0)?, solver(1)?);
    let mut rho = b.zeros::<f32>(&[n, n])?;
    let timed = b.time(|| {
        let (fx, fy) = (&x - x.floor(), &y - y.floor());
        let (i0, j0) = (x.floor().cast::<i32>() % n as i32, y.floor().cast::<i32>() % n as i32);
        let (i1, j1) = ((&i0 + 1) % n as i32, (&j0 + 1) % n as i32);
        let corners = [
            ([&i0, &j0], (1.0 - &fx) * (1.0 - &fy)),
            ([&i0, &j1], (1.0 - &fx) * &fy),
            ([&i1, &j0], &fx * (1.0 - &fy)),
            ([&i1, &j1], &fx * &fy),
        ];
        rho.fill(0.0)?;
        for (at, weight) in &corners {
            rho.add_at(*at, weight)?;
        }
        let spectrum = rho.rfft(..);
        let [ex, ey] = [&to_ex, &to_ey].map(|gain| {
            let field = (&spectrum * gain).irfft(.., n);
            total(corners.iter().map(|(at, weight)| field.gather(*at) * weight))
        });
        (&mut vx, &mut vy).update(|(vx, vy)| (vx - dt * &ex, vy - dt * &ey))?;
        (&mut x, &mut y).update(|(x, y)| ((x + dt * &vx) % n as f32, (y + dt * &vy) % n as f32))
    })?;
    b.report(timed, (&vx + 0.5 * &vy).cast())
}

/// A step of n bodies under gravity, summed over all pairs.
pub fn nbody<H: Home>(b: &Bench<H>, n: usize) -> Result<Outcome> {
    let (dt, softening) = (0.01_f32, 0.01_f32);
    let mut x = b.array([n, 3], |[i, a]| {
        (2.0 * ((i + 1.0) * (-0.1993 * (a + 1.0)).exp() % 1.0) - 1.0).cast::<f32>()
    })?;
    let mut v = b.array([n, 3], |[i, a]| (0.05 * scramble(3.0 * i + a)).cast::<f32>())?;
    let mass = b.array([n], |[i]| ((1.0 + 0.5 * i.sin()) / n as f64).cast::<f32>())?;
    let timed = b.time(|| {
        (&mut x, &mut v).update(|(x, v)| {
            let d = x.insert_axis(0) - x.insert_axis(1);
            let pull = &mass * (d.square().sum(-1) + softening).pow(-1.5);
            let v = v + dt * (d * pull.insert_axis(2)).sum(1);
            (x + dt * &v, v)
        })
    })?;
    b.report(timed, v.cast())
}
