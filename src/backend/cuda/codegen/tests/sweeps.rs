//! How many different sources a GPU would compile for a sweep over a shift, an offset or a size.

use rustc_hash::FxHashSet;

use super::super::{schedule, source};
use super::HOPPER;
use crate::ir::{Task, Tuning};
use crate::plan::tests::passes::{array, plan_for};
use crate::prelude::*;

fn sources<'a, T: Element>(sweep: impl Iterator<Item = Expr<'a, T>>) -> usize {
    let steps = sweep.flat_map(|root| plan_for(&[&root], Tuning::h100()).steps);
    let code = steps.filter_map(|step| match step.task {
        Task::Kernel(call) => Some(source(&call.kernel.program, &schedule(&call.kernel, &HOPPER))),
        _ => None,
    });
    code.collect::<FxHashSet<_>>().len()
}

#[test]
fn a_roll_has_a_source_for_each_phase() {
    let x = array::<f32>(&[1100, 1024]);
    assert_eq!(sources((17..200).map(|k| x.roll(0, k) + 1.0)), 1);
    assert_eq!(sources((17..200).map(|k| x.roll(1, k) + 1.0)), 4);
    assert_eq!(sources((1..200).map(|k| x.roll(1, k) + 1.0)), 8);
}

#[test]
fn a_far_roll_keeps_its_packs_and_its_stencil() {
    let far = array::<f32>(&[1100, 1024]).roll(1, 301);
    let plan = plan_for(&[&(far.roll(1, 1) + far.roll(1, -1) + &far)], Tuning::h100());
    let Task::Kernel(call) = &plan.steps[0].task else { panic!("{plan:?}") };
    let code = source(&call.kernel.program, &schedule(&call.kernel, &HOPPER));
    // Four lanes and their two neighbours lie in two packs.
    assert_eq!(code.matches("= get_near_edge<f32, 4,").count(), 2, "{code}");
    assert_eq!(code.matches("= get<f32").count(), 0, "{code}");
}

#[test]
fn only_a_close_stencil_has_its_distances_in_the_source() {
    let x = array::<f32>(&[1400, 1024]);
    let rows = |at: isize| x.slice(s![at..at + 1100, ..1000]);
    assert_eq!(sources((1..100).map(|k| rows(0) + rows(k) + rows(2 * k))), 4 + 1);
    assert_eq!(sources((0..100).map(|k| rows(k) + rows(k + 1) + rows(k + 2))), 1);
    assert_eq!(sources((5..100).map(|k| x.roll(0, k) + x.roll(0, -k) + &x)), 2);
}

#[test]
fn a_crop_has_a_source_of_its_own_only_at_an_eighth_of_the_line() {
    let (x, z) = (array::<f32>(&[64, 256]), array::<Complex<f32>>(&[64, 256]));
    assert_eq!(sources((5..256).map(|k| z.fft(1).slice(s![.., ..k]))), 7 + 1);
    // A real signal's samples are stored in pairs if the crop cuts none in two.
    let filtered = (x.rfft(1) * 2.0).irfft(1, 256);
    assert_eq!(sources((1..50).map(|at| filtered.slice(s![.., at..at + 100]))), 2);
}

#[test]
fn offsets_and_sizes_have_a_source_for_each_alignment() {
    let x = array::<f32>(&[1 << 19]);
    assert_eq!(sources((0..100).map(|at| x.slice(s![at..at + 1000]) + 1.0)), 2);
    assert_eq!(sources((0..100).map(|at| x.slice(s![at..at + 400_000]) + 1.0)), 4);
    assert_eq!(sources((2..300).map(|len| x.slice(s![..len]) + 1.0)), 1);
}
