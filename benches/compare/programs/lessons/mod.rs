//! Programs of earlier blind sets. Each was measured once unseen, and has guided the planner since.

mod data;
mod earth;
mod fields;
mod populations;
mod quantum;
mod small;
mod telecom;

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
        program("spherical_harmonics", LESSONS_LARGE, DOUBLE, (&[4, 18], 2), (&[60, 384], 3), |b, n| earth::spherical_harmonics(b, n[0], n[1])),
        program("stolt_migration", LESSONS_LARGE, SINGLE, (&[10, 12, 30], 2), (&[200, 300, 750], 3), |b, n| earth::stolt_migration(b, n[0], n[1], n[2])),
        program("longwave", LESSONS_LARGE, SINGLE, (&[6, 40, 14], 2), (&[26, 13824, 140], 3), |b, n| earth::longwave(b, n[0], n[1], n[2])),
        #[cfg(feature = "linalg")]
        program("plane_wave_bands", LESSONS_LARGE, DOUBLE, (&[4, 12, 5], 2), (&[64, 72, 144], 3), |b, n| quantum::plane_wave_bands(b, n[0], n[1], n[2])),
        program("qaoa", LESSONS_LARGE, SINGLE, (&[12], 2), (&[24], 3), |b, n| quantum::qaoa(b, n[0])),
        program("ldpc", LESSONS_LARGE, SINGLE, (&[22, 12], 2), (&[1408, 2000], 3), |b, n| telecom::ldpc(b, n[0], n[1])),
        program("wavelet_shrinkage", LESSONS_LARGE, SINGLE, (&[48, 72], 2), (&[4000, 6000], 3), |b, n| telecom::wavelet_shrinkage(b, n[0], n[1])),
        #[cfg(feature = "linalg")]
        program("diffusion_tensors", LESSONS_LARGE, DOUBLE, (&[100, 32], 2), (&[112 * 112 * 70, 64], 3), |b, n| populations::diffusion_tensors(b, n[0], n[1])),
        program("quantile_normalise", LESSONS_LARGE, SINGLE, (&[10, 301], 2), (&[480, 54675], 3), |b, n| populations::quantile_normalise(b, n[0], n[1])),
        program("liquid_structure", LESSONS_SMALL, DOUBLE, (&[256], 4), (&[2048], 150), |b, n| small::liquid_structure(b, n[0])),
        program("power_grid", LESSONS_SMALL, SINGLE, (&[50], 4), (&[600], 200), |b, n| small::power_grid(b, n[0])),
        program("glacier", LESSONS_SMALL, DOUBLE, (&[40], 4), (&[120], 200), |b, n| small::glacier(b, n[0])),
        program("echo_canceller", LESSONS_SMALL, SINGLE, (&[3, 4, 32], 4), (&[8, 16, 256], 100), |b, n| telecom::echo_canceller(b, n[0], n[1], n[2])),
        program("value_iteration", LESSONS_SMALL, DOUBLE, (&[5, 24], 4), (&[7, 200], 100), |b, n| populations::value_iteration(b, n[0], n[1])),
        program("epidemic", LESSONS_SMALL, DOUBLE, (&[20, 16], 4), (&[400, 16], 100), |b, n| populations::epidemic(b, n[0], n[1])),
    ]
}
