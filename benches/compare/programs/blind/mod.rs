//! The blind set: programs that a model wrote from the README and the manual alone, without seeing a plan.

mod computing;
mod inference;
mod matter;
mod sensing;

use super::harness::{Bench, Home, Outcome};
use super::{BLIND_LARGE, BLIND_SMALL, DOUBLE, Program, Result, SINGLE, program};

#[rustfmt::skip]
pub fn all<H: Home>() -> Vec<Program<H>> {
    vec![
        program("fx_correlator", BLIND_LARGE, SINGLE, (&[6, 10, 64], 2), (&[128, 400, 2048], 3), |b, n| sensing::fx_correlator(b, n[0], n[1], n[2])),
        program("goldstein", BLIND_LARGE, SINGLE, (&[64, 80], 2), (&[3008, 4800], 3), |b, n| sensing::goldstein(b, n[0], n[1])),
        program("census_stereo", BLIND_LARGE, SINGLE, (&[18, 40, 8], 2), (&[375, 1242, 128], 3), |b, n| sensing::census_stereo(b, n[0], n[1], n[2])),
        program("lithography", BLIND_LARGE, SINGLE, (&[40, 3], 2), (&[2000, 24], 3), |b, n| computing::lithography(b, n[0], n[1])),
        program("ntt_product", BLIND_LARGE, DOUBLE, (&[6, 3, 64], 2), (&[128, 7, 8192], 3), |b, n| computing::ntt_product(b, n[0], n[1], n[2])),
        program("embedded_atom", BLIND_LARGE, DOUBLE, (&[4], 2), (&[42], 3), |b, n| matter::embedded_atom(b, n[0])),
        program("felsenstein", BLIND_LARGE, DOUBLE, (&[8, 30], 2), (&[64, 15000], 3), |b, n| inference::felsenstein(b, n[0], n[1])),
        #[cfg(feature = "linalg")]
        program("letkf", BLIND_LARGE, DOUBLE, (&[8, 9, 5, 6], 2), (&[48, 96, 33, 20], 3), |b, n| inference::letkf(b, n[0], n[1], n[2], n[3])),
        program("reinsurance", BLIND_LARGE, SINGLE, (&[200, 97, 5], 2), (&[250000, 100003, 24], 3), |b, n| inference::reinsurance(b, n[0], n[1], n[2])),
        program("lindblad", BLIND_SMALL, DOUBLE, (&[12], 4), (&[60], 100), |b, n| matter::lindblad(b, n[0])),
        program("coagulation", BLIND_SMALL, DOUBLE, (&[300], 4), (&[5000], 100), |b, n| matter::coagulation(b, n[0])),
        program("cox_lasso", BLIND_SMALL, SINGLE, (&[200, 12], 4), (&[5000, 48], 200), |b, n| inference::cox_lasso(b, n[0], n[1])),
    ]
}
