//! How many different sources a family of calls has on a GPU. They are written, and not compiled.

use rustc_hash::FxHashSet;

use super::super::{schedule, source};
use super::HOPPER;
use crate::ir::{Task, Tuning};
use crate::plan::tests::passes::{array, plan_for};
use crate::prelude::*;

#[test]
fn sigmas_up_to_twenty_share_twelve_sources() {
    let (mirror, zeros) = (Pad::Symmetric, Pad::Constant(0.0));
    for (side, mode) in [(40, mirror), (64, mirror), (128, mirror), (2048, mirror), (2048, zeros)] {
        let (x, mut sources) = (array::<f32>(&[side, side]), FxHashSet::default());
        // There is a sigma for each width of window.
        for sigma in [0.5, 3.0, 6.0, 9.0, 15.0, 20.0] {
            let blurred = (&x).gaussian_filter(.., sigma, mode);
            for step in &plan_for(&[&blurred], Tuning::h100()).steps {
                if let Task::Kernel(call) = &step.task {
                    sources.insert(source(&call.kernel.program, &schedule(&call.kernel, &HOPPER)));
                }
            }
        }
        assert!(sources.len() <= 12, "{} sources for a side of {side} and {mode:?}", sources.len());
    }
}
