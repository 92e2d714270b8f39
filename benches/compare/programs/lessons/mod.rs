//! Programs of earlier blind sets. Each was measured once unseen, and has guided the planner since.

mod data;
mod fields;
mod small;

use super::harness::{Bench, Home, Outcome};
use super::{DOUBLE, LESSONS_LARGE, LESSONS_SMALL, Program, Result, SINGLE, program};

#[rustfmt::skip]
pub fn all<H: Home>() -> Vec<Program<H>> {
    vec![
        program("micromagnetics", LESSONS_LARGE, SINGLE, (&[12], 2), (&[500], 3), |b, n| fields::micromagnetics(b, n[0])),
        program("homogenisation", LESSONS_LARGE, DOUBLE, (&[45], 2), (&[2025], 3), |b, n| fields::homogenisation(b, n[0])),
        program("staggered_quarks", LESSONS_LARGE, SINGLE, (&[4], 2), (&[32], 3), |b, n| fields::staggered_quarks(b, n[0])),
        program("finite_elements", LESSONS_LARGE, DOUBLE, (&[24], 2), (&[1500], 3), |b, n| fields::finite_elements(b, n[0])),
        program("retina_scan", LESSONS_LARGE, SINGLE, (&[3, 6, 256], 2), (&[32, 1000, 2048], 3), |b, n| data::retina_scan(b, n[0], n[1], n[2])),
        program("sinkhorn", LESSONS_LARGE, SINGLE, (&[60], 2), (&[12_000], 3), |b, n| data::sinkhorn(b, n[0])),
        program("unmixing", LESSONS_LARGE, SINGLE, (&[40], 2), (&[400_000], 3), |b, n| data::unmixing(b, n[0])),
        program("runoff", LESSONS_LARGE, SINGLE, (&[48, 60], 2), (&[360, 250_000], 3), |b, n| data::runoff(b, n[0], n[1])),
        program("forecast_scores", LESSONS_LARGE, SINGLE, (&[6], 2), (&[720], 3), |b, n| data::forecast_scores(b, n[0])),
        program("liquid_structure", LESSONS_SMALL, DOUBLE, (&[256], 4), (&[2048], 150), |b, n| small::liquid_structure(b, n[0])),
        program("power_grid", LESSONS_SMALL, SINGLE, (&[50], 4), (&[600], 200), |b, n| small::power_grid(b, n[0])),
        program("glacier", LESSONS_SMALL, DOUBLE, (&[40], 4), (&[120], 200), |b, n| small::glacier(b, n[0])),
    ]
}
