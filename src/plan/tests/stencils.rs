//! The plans of stencils for an H100. Nothing is run.

use super::passes::{array, plan_for};
use crate::ir::{Op, Plan, Program, Task, Tuning};
use crate::prelude::*;

/// The programs of a plan's kernels and of their layers.
fn programs(plan: &Plan) -> impl Iterator<Item = &Program> {
    plan.steps.iter().flat_map(|step| match &step.task {
        Task::Kernel(call) => call.kernel.program.parts(),
        _ => &[],
    })
}

#[test]
fn interleaved_work_that_is_read_at_neighbours_is_stored_side_by_side() {
    let (even, odd) = (array::<f32>(&[2048, 1024]), array::<f32>(&[2048, 1024]));
    let even = even - 0.4 * (&odd + odd.roll(1, 1));
    let odd = odd - 0.9 * (&even + even.roll(1, -1));
    let both = stack(2, [even, odd]).reshape([2048, 2048]);
    let plan = plan_for(&[&(both.roll(0, 1) + both.roll(0, -1) + &both)], Tuning::h100());
    let mut values = programs(&plan).flat_map(|program| &program.values);
    assert!(!values.any(|instr| matches!(instr.op, Op::Quotient(..))));
}

#[test]
fn a_thread_takes_a_short_axis_whose_indices_read_the_same_large_arrays() {
    let (links, field) = (array::<f64>(&[3, 3, 1 << 22]), array::<f64>(&[3, 1 << 22]));
    let forward = (&links * field.roll(1, -1).insert_axis(0)).sum(1);
    let backward = (links * field.insert_axis(1)).sum(0).roll(1, 1);
    let plan = plan_for(&[&(forward - backward)], Tuning::h100());
    assert_eq!(Vec::from_iter(programs(&plan).map(|program| program.outputs.len())), [3]);
}
