//! Large simulations of fields.

use std::f64::consts::{PI, TAU};

use ndcuda::prelude::*;

use super::super::common::scramble;
use super::{Bench, Home, Outcome, Result};

/// The signed offset, or frequency, of index `i` on a periodic axis of length `n`.
fn signed<'a, P: Place>(i: Expr<'a, f64, P>, n: usize) -> Expr<'a, f64, P> {
    let half = (n / 2) as f64;
    (i + half) % n as f64 - half
}

/// An iteration of Moulinec and Suquet's scheme for the strain in an elastic composite. `n` is odd.
pub fn homogenisation<H: Home>(b: &Bench<H>, n: usize) -> Result<Outcome> {
    // Lamé's constants of the reference medium.
    const LAMBDA: f64 = 4.5;
    const MU: f64 = 3.0;
    let k = TAU / n as f64;
    let mu = b.array([n, n], |[i, j]| {
        (((&i * (5.0 * k)).sin() * (&j * (7.0 * k)).cos()
            + ((i + j * 2.0) * (3.0 * k)).sin() * 0.5)
            * 8.0)
            .tanh()
            * 2.0
            + 3.0
    })?;
    let lambda = (mu.square() * 0.25 + 1.0).eval()?;
    // The direction of each wave vector.
    let nx = b.array([n, n / 2 + 1], |[i, j]| {
        let i = signed(i, n);
        &i / i.hypot(&j).maximum(1.0)
    })?;
    let ny = b.array([n, n / 2 + 1], |[i, j]| &j / signed(i, n).hypot(&j).maximum(1.0))?;
    let (mut exx, mut eyy, mut exy) =
        (mu.full_like(0.01)?, mu.full_like(-0.003)?, mu.full_like(0.005)?);

    let timed = b.time(|| {
        (&mut exx, &mut eyy, &mut exy).update(|(exx, eyy, exy)| {
            let pressure = (&exx + &eyy) * &lambda;
            let sxx = (&pressure + &exx * &mu * 2.0).rfft(..);
            let syy = (&pressure + &eyy * &mu * 2.0).rfft(..);
            let sxy = (&exy * &mu * 2.0).rfft(..);
            let (tx, ty) = (sxx * &nx + &sxy * &ny, &sxy * &nx + syy * &ny);
            let normal = (&tx * &nx + &ty * &ny) * ((LAMBDA + MU) / (LAMBDA + 2.0 * MU));
            let (ux, uy) = ((tx - &normal * &nx) / MU, (ty - &normal * &ny) / MU);
            (
                exx - (&ux * &nx).irfft(.., n),
                eyy - (&uy * &ny).irfft(.., n),
                exy - ((&ux * &ny + &uy * &nx) * 0.5_f64).irfft(.., n),
            )
        })?;
        Ok(())
    })?;
    b.report(timed, stack(0, [&exx, &eyy, &exy]))
}

/// A Richardson iteration for a quark propagator, with the staggered Dirac operator of lattice QCD.
pub fn staggered_quarks<H: Home>(b: &Bench<H>, n: usize) -> Result<Outcome> {
    let (nt, l) = (3 * n / 2, n as f64);
    // Unitary links, with the staggered signs taken to be part of their phases.
    let mut links = Vec::new();
    for direction in 0..4_u8 {
        links.push(b.array([3, 3, nt, n, n, n], |[p, q, t, z, y, x]| {
            let seed = (((t * l + z) * l + y) * l + x) * 24.0 + 6.0 * f64::from(direction);
            let phase =
                (scramble(&seed + &p) + scramble(seed + &q + 3.0)) * PI + p * q * (TAU / 3.0);
            let size = 3.0_f64.sqrt().recip();
            (phase.cos() * size).cast::<f32>().complex((phase.sin() * size).cast::<f32>())
        })?);
    }
    let source = b.array([3, nt, n, n, n], |[c, t, z, y, x]| {
        let phase = c + t * 0.1 + z * 0.2 + y * 0.3 + x * 0.4;
        phase.cos().cast::<f32>().complex(phase.sin().cast::<f32>())
    })?;
    let mut psi = source.copy()?;

    let timed = b.time(|| {
        psi.update(|psi| {
            let hops = links.iter().zip(1..5_usize).map(|(u, axis)| {
                let forward = (u * psi.roll(axis, -1).insert_axis(0)).sum(1);
                let backward = (u.conj() * psi.insert_axis(1)).sum(0).roll(axis, 1);
                forward - backward
            });
            let dirac = &psi + hops.sum::<Expr<Complex<f32>, H::P>>() * 0.5_f32;
            &psi + (&source - dirac) * 0.05_f32
        })?;
        Ok(())
    })?;
    b.report(timed, stack(0, [psi.re(), psi.im()]).cast::<f64>())
}
