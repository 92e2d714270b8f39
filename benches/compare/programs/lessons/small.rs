//! Long loops over small arrays.

use std::f64::consts::PI;

use ndcuda::prelude::*;

use super::super::common::scramble;
use super::{Bench, Home, Outcome, Result};

/// A Picard iteration of the Ornstein-Zernike equation with the hypernetted-chain closure, at eight densities.
pub fn liquid_structure<H: Home>(b: &Bench<H>, n: usize) -> Result<Outcome> {
    const RANGE: f64 = 20.48;
    let (dr, dk) = (RANGE / n as f64, PI / RANGE);
    let r = b.replicated([n - 1], |[i]| (i + 1.0) * dr)?;
    let k = b.replicated([n - 1], |[i]| (i + 1.0) * dk)?;
    let potential = ((-r.square()).exp() * 2.0).eval()?;
    let density = b.array([8, 1], |[i, _]| i * 0.05 + 0.1)?;
    let mut gamma = b.zeros::<f64>(&[8, n - 1])?;

    let timed = b.time_looped(|| {
        gamma.update(|gamma| {
            let direct = (&gamma - &potential).exp() - 1.0 - &gamma;
            let direct = (direct * &r).dst(1, -1) * (2.0 * PI * dr) / &k;
            let indirect = &density * direct.square() / (1.0_f64 - &density * &direct);
            let next = (indirect * &k).dst(1, -1) * (dk / (4.0 * PI * PI)) / &r;
            gamma * 0.8 + next * 0.2
        })?;
        Ok(())
    })?;
    b.report(timed, gamma.view())
}

/// A step of the swing equations of generators that are coupled by a dense, reduced network.
pub fn power_grid<H: Home>(b: &Bench<H>, n: usize) -> Result<Outcome> {
    const DT: f32 = 0.02;
    let count = n as f64;
    let coupling = b.array([n, n], |[i, j]| {
        let reach = ((&i - &j).abs() * (-20.0 / count)).exp() * (40.0 / count);
        (reach * (scramble((i + 1.0) * (j + 1.0)) * 0.5 + 1.0)).cast::<f32>()
    })?;
    let power = b.array([n], |[i]| ((i * 1.7).sin() * 0.5).cast::<f32>())?;
    let mut angle = b.array([n], |[i]| (scramble(i) * 0.3).cast::<f32>())?;
    let mut speed = b.zeros::<f32>(&[n])?;

    let timed = b.time_looped(|| {
        (&mut angle, &mut speed).update(|(angle, speed)| {
            let (sin, cos) = (angle.sin(), angle.cos());
            let flow = &cos * coupling.dot(&sin) - &sin * coupling.dot(&cos);
            let speed = &speed + (flow + &power - &speed * 0.5) * DT;
            (angle + &speed * DT, speed)
        })?;
        Ok(())
    })?;
    b.report(timed, angle.cast::<f64>())
}

/// A step of mountain glaciers in the shallow-ice approximation, with Mahaffy's staggered diffusivity.
pub fn glacier<H: Home>(b: &Bench<H>, n: usize) -> Result<Outcome> {
    const DT: f64 = 0.1;
    let bed = b.array([n, 3 * n / 2], |[i, j]| (i * 0.11).sin() * (j * 0.07).cos() * 0.5 + 0.5)?;
    let mut ice = ((&bed - 0.4).maximum(0.0) * 0.5).eval()?;

    let timed = b.time_looped(|| {
        ice.update_slice(s![1..-1, 1..-1], |ice| {
            let surface = &ice + &bed;
            let (sx, sy) = (surface.diff(0), surface.diff(1));
            let slope2 = mid_y(&sx).square() + mid_x(&sy).square();
            let diffusivity = mid_x(&mid_y(&ice)).pow(5.0) * slope2 * 10.0;
            let qx = mid_y(&diffusivity) * sx.slice(s![.., 1..-1]);
            let qy = mid_x(&diffusivity) * sy.slice(s![1..-1, ..]);
            let balance = ((surface.slice(s![1..-1, 1..-1]) - 0.7) * 0.01).minimum(0.003);
            (ice.slice(s![1..-1, 1..-1]) + (qx.diff(0) + qy.diff(1) + balance) * DT).maximum(0.0)
        })?;
        Ok(())
    })?;
    b.report(timed, ice.view())
}

/// The means of neighbours along the first axis.
fn mid_x<'a, P: Place>(a: &Expr<'a, f64, P>) -> Expr<'a, f64, P> {
    (a.slice(s![1.., ..]) + a.slice(s![..-1, ..])) * 0.5
}

/// The means of neighbours along the second axis.
fn mid_y<'a, P: Place>(a: &Expr<'a, f64, P>) -> Expr<'a, f64, P> {
    (a.slice(s![.., 1..]) + a.slice(s![.., ..-1])) * 0.5
}
