//! The blind set: programs that a model wrote from the README and the manual alone, without seeing a plan.

use super::harness::{Bench, Home, Outcome};
use super::{BLIND_LARGE, BLIND_SMALL, DOUBLE, Program, Result, SINGLE, program};

#[rustfmt::skip]
pub fn all<H: Home>() -> Vec<Program<H>> {
    vec![
    ]
}
