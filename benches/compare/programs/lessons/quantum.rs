//! Electrons and qubits.

#[cfg(feature = "linalg")]
use std::f64::consts::TAU;

use ndcuda::prelude::*;

#[cfg(feature = "linalg")]
use super::super::common::scramble;
use super::{Bench, Home, Outcome, Result};

/// A preconditioned descent of Kohn-Sham bands in a sphere of plane waves, with Cholesky orthonormalisation.
#[cfg(feature = "linalg")]
pub fn plane_wave_bands<H: Home>(
    b: &Bench<H>,
    bands: usize,
    n: usize,
    projectors: usize,
) -> Result<Outcome> {
    let square = |i: usize| i.min(n - i).pow(2);
    let (sphere, kinetic): (Vec<i32>, Vec<f64>) = (0..n * n * n)
        .map(|at| (at, square(at / (n * n)) + square(at / n % n) + square(at % n)))
        .filter(|&(_, g2)| g2 <= (n / 4).pow(2))
        .map(|(at, g2)| (at as i32, 0.05 * g2 as f64))
        .unzip();
    let waves = sphere.len();
    let (sphere, kinetic) = (b.table(&[waves], &sphere)?, b.table(&[waves], &kinetic)?);
    let damping = (0.5 / (1.0 + &kinetic)).eval()?;
    let k = TAU / n as f64;
    let potential = b.replicated([n, n, n], |[x, y, z]| {
        0.3 * (x * k).cos() * (y * (2.0 * k)).cos() + 0.2 * (z * (3.0 * k)).sin()
    })?;
    let beta = b.replicated([projectors, waves], |[p, g]| {
        let phase = 3.0 * scramble(p * 53.0 + g + 1000.0);
        phase.cos().complex(phase.sin()) / (waves as f64).sqrt()
    })?;
    let strength = b.replicated([projectors], |[p]| 0.3 * p.cos())?;
    let noise = b.array([bands, waves], |[i, g]| {
        let at = i * 101.0 + g;
        scramble(&at + 0.0).complex(scramble(&at + 4000.0))
    })?;
    let mut psi = (&noise * (0.1 / (1.0 + &kinetic).square())).eval()?;
    let timed = b.time(|| {
        let mut grid = psi.new_zeros::<Complex<f64>>([bands, n * n * n])?;
        grid.add_at_axis(1, &sphere, &psi)?;
        psi.update(|psi| {
            let local =
                (grid.reshape([bands, n, n, n]).ifft([1, 2, 3]) * &potential).fft([1, 2, 3]);
            let nonlocal = (psi.matmul(beta.conj().t()) * &strength).matmul(&beta);
            let h = &psi * &kinetic + local.reshape([bands, n * n * n]).take(1, &sphere) + nonlocal;
            let residual = &h - h.matmul(psi.conj().t()).matmul(&psi);
            let moved = psi - residual * &damping;
            moved.matmul(moved.conj().t()).cholesky().inv().matmul(&moved)
        })
    })?;
    b.report(timed, psi.re())
}

/// A layer of QAOA for MaxCut on a state vector, with the mixer's gates merged four qubits at a time.
pub fn qaoa<H: Home>(b: &Bench<H>, qubits: usize) -> Result<Outcome> {
    let size = 1_usize << qubits;
    let phase = b.array([size], |[i]| {
        let i = i.cast::<i32>();
        let edges =
            (0..qubits as i32).flat_map(|q| [1, 5].map(|far| (q, (q + far) % qubits as i32)));
        let cut = edges.map(|(p, q)| ((&i >> p) ^ (&i >> q)) & 1).sum::<Expr<i32, _>>();
        let angle = cut.cast::<f64>() * -0.2;
        angle.cos().complex(angle.sin()).cast::<Complex<f32>>()
    })?;
    let (stay, turn) = (0.3_f64.cos(), Complex::new(0.0, -0.3_f64.sin()));
    let gate: Vec<_> = (0..256_u32)
        .map(|at| {
            let flips = ((at / 16) ^ (at % 16)).count_ones() as i32;
            let entry = turn.powi(flips) * stay.powi(4 - flips);
            Complex::new(entry.re as f32, entry.im as f32)
        })
        .collect();
    let gate = b.table(&[16, 16], &gate)?;
    let mut psi = phase.full_like(Complex::new(1.0 / (size as f32).sqrt(), 0.0))?;
    let timed = b.time(|| {
        psi.update(|psi| {
            let mut psi = psi * &phase;
            for q in (0..qubits).step_by(4) {
                let split = psi.reshape([1 << q, 16, size >> (q + 4)]);
                psi = einsum("ab,ibj->iaj", exprs![&gate, split]);
            }
            psi.reshape([size])
        })
    })?;
    b.report(timed, psi.re().cast::<f64>())
}
