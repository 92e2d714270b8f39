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

/// A Landau-Lifshitz step of a magnetic film, whose stray field is a zero-padded convolution.
pub fn micromagnetics<H: Home>(b: &Bench<H>, n: usize) -> Result<Outcome> {
    const LAYERS: usize = 8;
    let padded = [2 * LAYERS, 2 * n, 2 * n];
    // The spectra of the six components of a softened dipole's tensor. They are real.
    let mut tensor = Vec::new();
    for (p, q) in [(0, 0), (0, 1), (0, 2), (1, 1), (1, 2), (2, 2)] {
        let component = b.array(padded, |[z, y, x]| {
            let r = [signed(x, 2 * n), signed(y, 2 * n), signed(z, 2 * LAYERS)];
            let r2 = r[0].square() + r[1].square() + r[2].square() + 0.4;
            let diagonal: f64 = if p == q { 1.0 } else { 0.0 };
            ((&r2 * diagonal - &r[p] * &r[q] * 3.0) / (r2.pow(2.5) * (4.0 * PI))).cast::<f32>()
        })?;
        tensor.push(component.rfft(..).re().eval()?);
    }
    let mut m = b.array([3, LAYERS, n, n], |[c, z, y, x]| {
        ((x * 0.05 + y * 0.03 + z * 0.1 + &c * 2.0).sin() * 0.4 + 1.0 - c * 0.5).cast::<f32>()
    })?;
    m.update(|m| &m / m.norm(Keep(0)))?;

    let timed = b.time(|| {
        m.update(|m| {
            let spectrum = m.rfft(Fft::over([1, 2, 3]).lengths(padded));
            let [x, y, z] = [0, 1, 2].map(|c: usize| spectrum.index_axis(0, c));
            let rows = [[0, 1, 2], [1, 3, 4], [2, 4, 5]]
                .map(|[i, j, k]: [usize; 3]| &x * &tensor[i] + &y * &tensor[j] + &z * &tensor[k]);
            let stray = stack(0, rows).irfft([1, 2, 3], 2 * n).slice(s![.., ..LAYERS, ..n, ..n]);
            let exchange = (1..4_usize)
                .map(|axis| m.correlate(axis, [1.0_f32, -2.0, 1.0], Pad::Edge))
                .sum::<Expr<f32, H::P>>();
            let torque = m.cross(exchange - stray, 0);
            let next = &m - (&torque + m.cross(&torque, 0) * 0.5) * 0.02;
            &next / next.norm(Keep(0))
        })?;
        Ok(())
    })?;
    b.report(timed, m.cast::<f64>())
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

/// An explicit step of a St Venant-Kirchhoff sheet, on a mesh of triangles that is given by a table of corners.
pub fn finite_elements<H: Home>(b: &Bench<H>, n: usize) -> Result<Outcome> {
    const DT: f64 = 0.1;
    let (nodes, side) = ((n + 1) * (n + 1), n as f64);
    let corners = b.array([2 * n * n, 3], |[e, a]| {
        let (cell, upper) = ((&e * 0.5).floor(), &e % 2.0);
        let first = &cell + ((&cell + 0.5) / side).floor();
        let offset = &a + (&a * 0.5).floor() * (side - 1.0);
        (first + &upper * (side + 2.0) + (upper * -2.0 + 1.0) * offset).cast::<i32>()
    })?;
    let rest = b.array([nodes, 2], |[k, d]| {
        let row = ((&k + 0.5) / (side + 1.0)).floor();
        let column = &k - &row * (side + 1.0);
        &column + &d * (row - &column) + scramble(k * 2.0 + d) * 0.15
    })?;
    // Each triangle's area, and the gradients of its three shape functions.
    let (area, gradients) = {
        let points = rest.take(0, &corners);
        let edges = points.roll(1, -1) - points.roll(1, -2);
        let twice = edges.slice(s![.., 0..1, 0..1]) * edges.slice(s![.., 1..2, 1..2])
            - edges.slice(s![.., 0..1, 1..2]) * edges.slice(s![.., 1..2, 0..1]);
        (&twice * 0.5, edges.flip(2) * [1.0_f64, -1.0] / &twice).eval()?
    };
    let eye = b.table(&[2, 2], &[1.0_f64, 0.0, 0.0, 1.0])?;
    let (mut u, mut v, mut force) = (rest.zeros_like()?, rest.zeros_like()?, rest.zeros_like()?);
    v.assign((rest.flip(1) * 0.2).sin() * 0.05)?;

    let timed = b.time(|| {
        force.fill(0.0)?;
        {
            let f = u.take(0, &corners).matrix_transpose().matmul(&gradients) + &eye;
            let strain = (f.matrix_transpose().matmul(&f) - &eye) * 0.5;
            let stress = &strain * 2.0 + strain.trace(0).insert_axis(1).insert_axis(2) * &eye;
            let pull = gradients.matmul(f.matmul(stress).matrix_transpose()) * &area;
            force.add_at_axis(0, &corners, -pull)?;
        }
        v.update(|v| v * 0.99 + &force * DT)?;
        u.update(|u| u + &v * DT)?;
        Ok(())
    })?;
    b.report(timed, u.view())
}
