//! Metals, aerosols and open quantum systems.

use ndcuda::prelude::*;

use super::super::common::scramble;
use super::{Bench, Home, Outcome, Result};

/// A leapfrog step of a copper crystal, with Gupta's embedded-atom potential over four shells of neighbours.
pub fn embedded_atom<H: Home>(b: &Bench<H>, cells: usize) -> Result<Outcome> {
    let (lattice, r0, repulsion, hopping, p, q) = (3.615, 2.556, 0.0855, 1.224, 10.96, 2.278);
    let (dt, mobility) = (2.0, 9.6485e-3 / 63.546);
    let (atoms, side, length) = (4 * cells.pow(3), 2 * cells as i32, lattice * cells as f64);
    // Sites are the points of a grid of half cells whose coordinates have an even sum.
    let cube = |n: i32| (0..n.pow(3)).map(move |k| [k / (n * n), k / n % n, k % n]);
    let even = |at: &[i32; 3]| at.iter().sum::<i32>() % 2 == 0;
    let shells: Vec<_> = cube(5)
        .map(|at| at.map(|x| x - 2))
        .filter(|at| even(at) && (1..=8).contains(&at.iter().map(|x| x * x).sum::<i32>()))
        .collect();
    let (mut sites, mut list) = (Vec::new(), Vec::new());
    for at in cube(side).filter(even) {
        sites.extend(at.map(|x| f64::from(x) * lattice / 2.0));
        list.extend(shells.iter().map(|to| {
            let [x, y, z] = [0, 1, 2].map(|a| (at[a] + to[a]).rem_euclid(side));
            ((x * side + y) * side + z) / 2
        }));
    }
    let mut neighbours = b.zeros::<i32>(&[atoms, shells.len()])?;
    neighbours.assign(&b.table(&[atoms, shells.len()], &list)?)?;
    let mut x = b.zeros::<f64>(&[atoms, 3])?;
    x.assign(&b.table(&[atoms, 3], &sites)?)?;
    let mut v = b.array([atoms, 3], |[i, a]| scramble(i * 3.0 + a) * 0.005)?;
    let timed = b.time(|| {
        (&mut x, &mut v).update(|(x, v)| {
            let d = x.gather([&neighbours]) - x.insert_axis(1);
            let d = &d - (&d / length).round() * length;
            let r = d.norm(-1);
            let strain = &r / r0 - 1.0;
            let density = (&strain * (-2.0 * q)).exp() * (hopping * hopping);
            let slope = density.sum(1).sqrt().reciprocal();
            let pull = density * (slope.insert_axis(1) + slope.gather([&neighbours])) * (q / r0);
            let push = (strain * -p).exp() * (2.0 * repulsion * p / r0);
            let force = (((pull - push) / r).insert_axis(2) * d).sum(1);
            let v = v + force * (dt * mobility);
            (x + &v * dt, v)
        })?;
        Ok(())
    })?;
    b.report(timed, v.cast::<f64>())
}

/// A midpoint step of Smoluchowski's coagulation equation, whose Brownian kernel of rank 3 is summed by FFT.
pub fn coagulation<H: Home>(b: &Bench<H>, n: usize) -> Result<Outcome> {
    let dt = 0.01;
    // The kernel is 2 + (i / j)^⅓ + (j / i)^⅓.
    let radius = b.array([n], |[k]| k.maximum(1.0).pow(1.0 / 3.0))?;
    let source = b.array([n], |[k]| k.equal(1.0).cast::<f64>())?;
    let mut c = b.array([n], |[k]| &k * (&k * -0.1).exp() * 0.01)?;
    let timed = b.time_looped(|| {
        let rate = expr_fn(|c: &Expr<f64, H::P>| {
            let (large, small) = (c * &radius, c / &radius);
            let padded = || Fft::over(0).lengths([2 * n]);
            let pairs = c.rfft(padded()).square() + large.rfft(padded()) * small.rfft(padded());
            let gain = pairs.irfft(0, 2 * n).slice(s![..n]);
            gain - 2.0 * c * c.sum(..) - &large * small.sum(..) - &small * large.sum(..) + &source
        });
        c.update(|c| {
            let middle = &c + rate(&c) * (0.5 * dt);
            c + rate(&middle) * dt
        })?;
        Ok(())
    })?;
    b.report(timed, c.cast::<f64>())
}

/// A Runge-Kutta step of Lindblad's master equation, with dense operators, for a driven Kerr cavity in a warm bath.
pub fn lindblad<H: Home>(b: &Bench<H>, n: usize) -> Result<Outcome> {
    let (dt, loss, heating) = (0.005, 0.24_f64, 0.04_f64);
    let lower = b.replicated([n, n], |[i, j]| (i + 1.0).equal(&j).cast::<f64>() * j.sqrt())?;
    let levels = b.replicated([n, n], |[i, j]| {
        i.equal(&j).cast::<f64>() * (0.01 * &i * (&i - 1.0) - 0.5 * &i)
    })?;
    let hamiltonian = &levels + &lower + lower.t();
    let jumps = stack(0, [&lower * loss.sqrt(), lower.t() * heating.sqrt()]);
    let drift = (einsum("kji,kjl->il", [&jumps, &jumps]) * -0.5).complex(-hamiltonian).eval()?;
    let jumps = jumps.cast::<Complex<f64>>().eval()?;
    let (drift_h, jumps_h) = (drift.t().conj(), jumps.matrix_transpose().conj()).eval()?;
    let mut rho = b.array([n, n], |[i, j]| (i + j).equal(0.0).cast::<f64>().complex(0.0))?;
    let timed = b.time_looped(|| {
        let rate = expr_fn(|rho: &Expr<Complex<f64>, H::P>| {
            drift.matmul(rho) + rho.matmul(&drift_h) + jumps.matmul(rho).matmul(&jumps_h).sum(0)
        });
        rho.update(|rho| {
            let k1 = rate(&rho);
            let k2 = rate(&(&rho + &k1 * (0.5 * dt)));
            let k3 = rate(&(&rho + &k2 * (0.5 * dt)));
            let k4 = rate(&(&rho + &k3 * dt));
            rho + (k1 + (k2 + k3) * 2.0 + k4) * (dt / 6.0)
        })?;
        Ok(())
    })?;
    b.report(timed, rho.re() + rho.im())
}
