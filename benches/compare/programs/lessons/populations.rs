//! Epidemics.

use ndcuda::prelude::*;

use super::super::common::scramble;
use super::{Bench, Home, Outcome, Result};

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
