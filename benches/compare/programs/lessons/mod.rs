//! The programs of earlier blind sets whose first lead was under 1.5×. They have guided the planner since.

mod computing;
mod data;
mod earth;
mod fields;
mod inference;
mod matter;
mod populations;
mod quantum;
mod sensing;
mod small;
mod telecom;

use super::harness::{Bench, Home, Outcome};
use super::{DOUBLE, LESSONS_LARGE, LESSONS_SMALL, Program, Result, SINGLE, program};

#[rustfmt::skip]
pub fn all<H: Home>() -> Vec<Program<H>> {
    vec![
        program("homogenisation", LESSONS_LARGE, DOUBLE, (&[45], 2), (&[2025], 3), |b, n| fields::homogenisation(b, n[0])),
        program("staggered_quarks", LESSONS_LARGE, SINGLE, (&[4], 2), (&[32], 3), |b, n| fields::staggered_quarks(b, n[0])),
        program("sinkhorn", LESSONS_LARGE, SINGLE, (&[60], 2), (&[12_000], 3), |b, n| data::sinkhorn(b, n[0])),
        program("unmixing", LESSONS_LARGE, SINGLE, (&[40], 2), (&[400_000], 3), |b, n| data::unmixing(b, n[0])),
        program("runoff", LESSONS_LARGE, SINGLE, (&[48, 60], 2), (&[360, 250_000], 3), |b, n| data::runoff(b, n[0], n[1])),
        program("spherical_harmonics", LESSONS_LARGE, DOUBLE, (&[4, 18], 2), (&[60, 384], 3), |b, n| earth::spherical_harmonics(b, n[0], n[1])),
        program("longwave", LESSONS_LARGE, SINGLE, (&[6, 40, 14], 2), (&[26, 13824, 140], 3), |b, n| earth::longwave(b, n[0], n[1], n[2])),
        #[cfg(feature = "linalg")]
        program("plane_wave_bands", LESSONS_LARGE, DOUBLE, (&[4, 12, 5], 2), (&[64, 72, 144], 3), |b, n| quantum::plane_wave_bands(b, n[0], n[1], n[2])),
        program("qaoa", LESSONS_LARGE, SINGLE, (&[12], 2), (&[24], 3), |b, n| quantum::qaoa(b, n[0])),
        program("ldpc", LESSONS_LARGE, SINGLE, (&[22, 12], 2), (&[1408, 2000], 3), |b, n| telecom::ldpc(b, n[0], n[1])),
        program("wavelet_shrinkage", LESSONS_LARGE, SINGLE, (&[48, 72], 2), (&[4000, 6000], 3), |b, n| telecom::wavelet_shrinkage(b, n[0], n[1])),
        program("fx_correlator", LESSONS_LARGE, SINGLE, (&[6, 10, 64], 2), (&[128, 400, 2048], 3), |b, n| sensing::fx_correlator(b, n[0], n[1], n[2])),
        program("goldstein", LESSONS_LARGE, SINGLE, (&[64, 80], 2), (&[3008, 4800], 3), |b, n| sensing::goldstein(b, n[0], n[1])),
        program("census_stereo", LESSONS_LARGE, SINGLE, (&[18, 40, 8], 2), (&[375, 1242, 128], 3), |b, n| sensing::census_stereo(b, n[0], n[1], n[2])),
        program("lithography", LESSONS_LARGE, SINGLE, (&[40, 3], 2), (&[2000, 24], 3), |b, n| computing::lithography(b, n[0], n[1])),
        program("ntt_product", LESSONS_LARGE, DOUBLE, (&[6, 3, 64], 2), (&[128, 7, 8192], 3), |b, n| computing::ntt_product(b, n[0], n[1], n[2])),
        program("embedded_atom", LESSONS_LARGE, DOUBLE, (&[4], 2), (&[42], 3), |b, n| matter::embedded_atom(b, n[0])),
        program("felsenstein", LESSONS_LARGE, DOUBLE, (&[8, 30], 2), (&[64, 15000], 3), |b, n| inference::felsenstein(b, n[0], n[1])),
        program("power_grid", LESSONS_SMALL, SINGLE, (&[50], 4), (&[600], 200), |b, n| small::power_grid(b, n[0])),
        program("epidemic", LESSONS_SMALL, DOUBLE, (&[20, 16], 4), (&[400, 16], 100), |b, n| populations::epidemic(b, n[0], n[1])),
        program("lindblad", LESSONS_SMALL, DOUBLE, (&[12], 4), (&[60], 100), |b, n| matter::lindblad(b, n[0])),
        program("coagulation", LESSONS_SMALL, DOUBLE, (&[300], 4), (&[5000], 100), |b, n| matter::coagulation(b, n[0])),
    ]
}
