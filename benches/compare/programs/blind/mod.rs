//! The blind set: programs that a model wrote from the README and the manual alone, without seeing a plan.

mod earth;
mod populations;
mod quantum;
mod telecom;

use super::harness::{Bench, Home, Outcome};
use super::{BLIND_LARGE, BLIND_SMALL, DOUBLE, Program, Result, SINGLE, program};

#[rustfmt::skip]
pub fn all<H: Home>() -> Vec<Program<H>> {
    vec![
        program("spherical_harmonics", BLIND_LARGE, DOUBLE, (&[4, 18], 2), (&[60, 384], 3), |b, n| earth::spherical_harmonics(b, n[0], n[1])),
        program("stolt_migration", BLIND_LARGE, SINGLE, (&[10, 12, 30], 2), (&[200, 300, 750], 3), |b, n| earth::stolt_migration(b, n[0], n[1], n[2])),
        program("longwave", BLIND_LARGE, SINGLE, (&[6, 40, 14], 2), (&[26, 13824, 140], 3), |b, n| earth::longwave(b, n[0], n[1], n[2])),
        #[cfg(feature = "linalg")]
        program("plane_wave_bands", BLIND_LARGE, DOUBLE, (&[4, 12, 5], 2), (&[64, 72, 144], 3), |b, n| quantum::plane_wave_bands(b, n[0], n[1], n[2])),
        program("qaoa", BLIND_LARGE, SINGLE, (&[12], 2), (&[24], 3), |b, n| quantum::qaoa(b, n[0])),
        program("ldpc", BLIND_LARGE, SINGLE, (&[22, 12], 2), (&[1408, 2000], 3), |b, n| telecom::ldpc(b, n[0], n[1])),
        program("wavelet_shrinkage", BLIND_LARGE, SINGLE, (&[48, 72], 2), (&[4000, 6000], 3), |b, n| telecom::wavelet_shrinkage(b, n[0], n[1])),
        #[cfg(feature = "linalg")]
        program("diffusion_tensors", BLIND_LARGE, DOUBLE, (&[100, 32], 2), (&[112 * 112 * 70, 64], 3), |b, n| populations::diffusion_tensors(b, n[0], n[1])),
        program("quantile_normalise", BLIND_LARGE, SINGLE, (&[10, 301], 2), (&[480, 54675], 3), |b, n| populations::quantile_normalise(b, n[0], n[1])),
        program("echo_canceller", BLIND_SMALL, SINGLE, (&[3, 4, 32], 4), (&[8, 16, 256], 100), |b, n| telecom::echo_canceller(b, n[0], n[1], n[2])),
        program("value_iteration", BLIND_SMALL, DOUBLE, (&[5, 24], 4), (&[7, 200], 100), |b, n| populations::value_iteration(b, n[0], n[1])),
        program("epidemic", BLIND_SMALL, DOUBLE, (&[20, 16], 4), (&[400, 16], 100), |b, n| populations::epidemic(b, n[0], n[1])),
    ]
}
