//! Finite differences and lattices.

use std::f64::consts::TAU;
use std::mem::swap;

use ndcuda::prelude::*;

use super::Result;
use super::common::grid;
use super::harness::{Bench, Home, Outcome};

/// The eighth-order Laplacian, where `at(axis, d)` is the field `d` cells along an axis.
fn laplacian<'a, P: Place>(at: impl Fn(usize, isize) -> Expr<'a, f32, P>) -> Expr<'a, f32, P> {
    const C8: [f32; 5] = [-205.0 / 72.0, 8.0 / 5.0, -1.0 / 5.0, 8.0 / 315.0, -1.0 / 560.0];
    let mut lap = 3.0 * C8[0] * at(0, 0);
    for d in 1..5 {
        lap = lap
            + C8[d as usize] * (at(0, d) + at(0, -d) + at(1, d) + at(1, -d) + at(2, d) + at(2, -d));
    }
    lap
}

/// Acoustic waves in a cube: one leapfrog step, written with rolls if `periodic`, or else slices.
pub fn wave<H: Home>(b: &Bench<H>, n: usize, periodic: bool) -> Result<Outcome> {
    let (mut u, mut old, mut c2) =
        (b.zeros::<f32>(&[n; 3])?, b.zeros::<f32>(&[n; 3])?, b.zeros::<f32>(&[n; 3])?);
    (&mut u, &mut old, &mut c2).update(|(u, _, _)| {
        let [i, j, k] = grid(&u);
        let u = (0.3 * &i).sin() * (0.2 * &j + 1.0).sin() * (0.1 * &k + 2.0).sin();
        (
            u.cast::<f32>(),
            (0.99 * &u).cast::<f32>(),
            (0.05 + 0.02 * (0.01 * (i + j + k)).sin()).cast::<f32>(),
        )
    })?;
    let end = n as isize - 4;
    let timed = b.time(|| {
        if periodic {
            old.update(|old| 2.0 * &u - old + &c2 * laplacian(|axis, d| u.roll(axis, -d)))?;
        } else {
            let at = |axis, d| {
                let [i, j, k] = [0, 1, 2].map(|a| if a == axis { d } else { 0 });
                u.slice(s![4 + i..end + i, 4 + j..end + j, 4 + k..end + k])
            };
            let inner = s![4..-4, 4..-4, 4..-4];
            old.slice_mut(inner)?
                .update(|old| 2.0 * at(0, 0) - old + c2.slice(inner) * laplacian(at))?;
        }
        swap(&mut u, &mut old);
        Ok(())
    })?;
    b.report(timed, u.cast())
}

/// One Jacobi sweep over a plate, with a test for convergence on the host.
pub fn heat2d<H: Home>(b: &Bench<H>, n: usize) -> Result<Outcome> {
    let mut u = b.zeros::<f32>(&[n, n])?;
    u.update(|u| {
        let [i, j] = grid(&u);
        ((0.3 * i).sin() * (0.2 * j).cos()).cast::<f32>()
    })?;
    let mut new = u.view().eval()?;
    let mut residual = b.zeros_split::<f32>(&[], Split::replicated())?;
    let mut converged = false;
    let timed = b.time(|| {
        let mean = 0.25
            * (u.slice(s![..-2, 1..-1])
                + u.slice(s![2.., 1..-1])
                + u.slice(s![1..-1, ..-2])
                + u.slice(s![1..-1, 2..]));
        let change = (&mean - u.slice(s![1..-1, 1..-1])).abs().max(..);
        (&mut new.slice_mut(s![1..-1, 1..-1])?, &mut residual).assign((mean, change))?;
        converged |= residual.item()? <= 1e-12;
        swap(&mut u, &mut new);
        Ok(())
    })?;
    if converged {
        return Err("the sweeps converged before the timing ended".into());
    }
    b.report(timed, u.cast())
}

/// One conjugate-gradient iteration for Poisson's equation in a cube, with a 7-point stencil.
pub fn cg<H: Home>(b: &Bench<H>, n: usize) -> Result<Outcome> {
    let (mut x, mut r) = (b.zeros::<f64>(&[n; 3])?, b.zeros::<f64>(&[n; 3])?);
    r.update(|r| {
        let [i, j, k] = grid(&r);
        1.0 + (0.3 * i + 0.2 * j + 0.1 * k).sin()
    })?;
    let (mut p, mut rr) = (r.view(), r.vdot(&r)).eval()?;
    let timed = b.time(|| {
        (&mut x, &mut r, &mut p, &mut rr).update(|(x, r, p, rr)| {
            let g = p.pad([(1, 1); 3], Pad::Constant(0.0));
            let ap = 6.0 * &p
                - (g.slice(s![..-2, 1..-1, 1..-1])
                    + g.slice(s![2.., 1..-1, 1..-1])
                    + g.slice(s![1..-1, ..-2, 1..-1])
                    + g.slice(s![1..-1, 2.., 1..-1])
                    + g.slice(s![1..-1, 1..-1, ..-2])
                    + g.slice(s![1..-1, 1..-1, 2..]));
            let alpha = &rr / p.vdot(&ap);
            let (x, r) = (x + &alpha * &p, r - &alpha * ap);
            let new = r.vdot(&r);
            (x, r.clone(), r + &new / rr * p, new)
        })
    })?;
    b.report(timed, x.view())
}

/// The lattice's nine directions, and their weights.
#[rustfmt::skip]
const D2Q9: [(isize, isize, f32); 9] = [
    (0, 0, 4.0 / 9.0), (1, 0, 1.0 / 9.0), (0, 1, 1.0 / 9.0), (-1, 0, 1.0 / 9.0), (0, -1, 1.0 / 9.0),
    (1, 1, 1.0 / 36.0), (-1, 1, 1.0 / 36.0), (-1, -1, 1.0 / 36.0), (1, -1, 1.0 / 36.0),
];

fn equilibrium<'a, P: Place>([rho, ux, uy]: [Expr<'a, f32, P>; 3]) -> [Expr<'a, f32, P>; 9] {
    let base = 1.0 - 1.5 * (ux.square() + uy.square());
    D2Q9.map(|(cx, cy, w)| {
        let cu = cx as f32 * &ux + cy as f32 * &uy;
        w * &rho * (&base + 3.0 * &cu + 4.5 * &cu * &cu)
    })
}

/// The density, and the two components of the velocity.
fn moments<P: Place>(f: &Array<f32, P>) -> [Expr<'_, f32, P>; 3] {
    let (rho, f) = (f.sum(0), |q: usize| f.index_axis(0, q));
    let (ux, uy) =
        (f(1) + f(5) + f(8) - f(3) - f(6) - f(7), f(2) + f(5) + f(6) - f(4) - f(7) - f(8));
    [rho.clone(), ux / &rho, uy / &rho]
}

/// Lattice Boltzmann flow on a periodic square: collide, then stream.
pub fn lbm<H: Home>(b: &Bench<H>, n: usize) -> Result<Outcome> {
    let omega = 1.2_f32;
    let mut f = b.zeros_split::<f32>(&[9, n, n], Split::axis(1))?;
    let mut next = b.zeros_split::<f32>(&[9, n, n], Split::axis(1))?;
    f.update(|f| {
        let [x, y] = grid(&f.index_axis(0, 0)).map(|i| i * (TAU / 32.0));
        let (ux, uy) = (0.05 * x.sin() * y.cos() + 0.01, -0.05 * x.cos() * y.sin());
        stack(0, equilibrium([Expr::from(1.0), ux.cast(), uy.cast()]))
    })?;
    let timed = b.time(|| {
        let eq = equilibrium(moments(&f));
        next.assign(stack(
            0,
            (0..9).map(|q| {
                let f = f.index_axis(0, q);
                (&f + omega * (&eq[q] - &f)).roll(0, D2Q9[q].0).roll(1, D2Q9[q].1)
            }),
        ))?;
        swap(&mut f, &mut next);
        Ok(())
    })?;
    b.report(timed, moments(&f)[1].cast())
}
