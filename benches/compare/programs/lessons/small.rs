//! Power grids.

use ndcuda::prelude::*;

use super::super::common::scramble;
use super::{Bench, Home, Outcome, Result};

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
