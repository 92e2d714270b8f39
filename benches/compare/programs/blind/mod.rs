//! The blind set: programs that a model wrote from the README and the manual alone, without seeing a plan.

mod astronomy;
mod biology;
mod continua;
mod decisions;

use super::harness::{Bench, Home, Outcome};
use super::{BLIND_LARGE, BLIND_SMALL, DOUBLE, Program, Result, SINGLE, program};

#[rustfmt::skip]
pub fn all<H: Home>() -> Vec<Program<H>> {
    vec![
        program("pulsar_search", BLIND_LARGE, SINGLE, (&[3, 12], 2), (&[64, 2880], 3), |b, n| astronomy::pulsar_search(b, n[0], n[1])),
        program("inspiral", BLIND_LARGE, DOUBLE, (&[12, 200], 2), (&[1000, 16000], 3), |b, n| astronomy::inspiral(b, n[0], n[1])),
        program("phase_locking", BLIND_LARGE, SINGLE, (&[3, 5, 4, 120], 2), (&[32, 48, 24, 1500], 3), |b, n| biology::phase_locking(b, n[0], n[1], n[2], n[3])),
        program("adapter_alignment", BLIND_LARGE, SINGLE, (&[70, 50], 2), (&[100000, 150], 3), |b, n| biology::adapter_alignment(b, n[0], n[1])),
        #[cfg(feature = "linalg")]
        program("spot_fit", BLIND_LARGE, SINGLE, (&[30, 9], 2), (&[100000, 11], 3), |b, n| biology::spot_fit(b, n[0], n[1])),
        program("docking", BLIND_LARGE, SINGLE, (&[4, 6, 12], 2), (&[32, 40, 120], 3), |b, n| biology::docking(b, n[0], n[1], n[2])),
        program("water_waves", BLIND_LARGE, DOUBLE, (&[40, 48], 2), (&[1024, 1536], 3), |b, n| continua::water_waves(b, n[0], n[1])),
        program("spectral_elements", BLIND_LARGE, DOUBLE, (&[2], 2), (&[24], 3), |b, n| continua::spectral_elements(b, n[0])),
        program("boosted_trees", BLIND_LARGE, SINGLE, (&[200, 10, 4], 2), (&[250000, 100, 8], 3), |b, n| decisions::boosted_trees(b, n[0], n[1], n[2])),
        program("laser_cavity", BLIND_SMALL, SINGLE, (&[32], 4), (&[160], 100), |b, n| continua::laser_cavity(b, n[0])),
        #[cfg(feature = "linalg")]
        program("predictive_control", BLIND_SMALL, SINGLE, (&[7, 12, 20], 4), (&[64, 60, 150], 200), |b, n| decisions::predictive_control(b, n[0], n[1], n[2])),
        program("attitude_filter", BLIND_SMALL, SINGLE, (&[17, 64], 4), (&[340, 1024], 150), |b, n| decisions::attitude_filter(b, n[0], n[1])),
    ]
}
