//! Where a large GPU computes sums of products. They are planned, and not run.

use super::passes::{array, plan_for};
use crate::ir::{Task, Tuning};
use crate::prelude::*;

fn steps<T: Element>(roots: &[&Expr<T>]) -> String {
    let name = |task: &Task| match task {
        Task::Kernel(call) if call.kernel.staged_product().is_some() => "staged",
        Task::Kernel(call) if call.kernel.bands.is_some() => "bands",
        Task::Kernel(_) => "kernel",
        _ => "library",
    };
    let plan = plan_for(roots, Tuning::h100());
    Vec::from_iter(plan.steps.iter().map(|step| name(&step.task))).join(", ")
}

#[test]
fn small_products_are_plain_thin_ones_staged_and_large_ones_the_librarys() {
    let product = |x: &[usize], y: &[usize]| (array::<f32>(x) * 2.0).matmul(array::<f32>(y));
    assert_eq!(steps(&[&(product(&[1 << 18, 3, 3], &[1 << 18, 3, 3]) + 1.0)]), "kernel");
    assert_eq!(steps(&[&product(&[1 << 18, 32], &[32, 64])]), "staged");
    assert_eq!(steps(&[&product(&[2048, 2048], &[2048, 2048])]), "kernel, library");
}

#[test]
fn products_of_one_shape_share_a_kernel_and_its_loads() {
    let (x, weights) = (array::<f32>(&[1 << 18, 32]), array::<f32>(&[1 << 18, 64]));
    assert_eq!(steps(&[&weights.t().matmul(&x), &weights.t().matmul(x.square())]), "bands");
}

#[test]
fn a_quotient_under_two_products_stays_on_the_chip() {
    let (x, weights) = (array::<f32>(&[1 << 18, 32]), array::<f32>(&[1 << 18, 64]));
    let shares = (weights / array::<f32>(&[1 << 18, 1])).t();
    assert_eq!(steps(&[&shares.matmul(&x), &shares.matmul(x.square())]), "bands");
}

#[test]
fn distances_between_all_pairs_are_searched_on_the_chip() {
    let (x, centres) = (array::<f32>(&[1 << 18, 1, 32]), array::<f32>(&[64, 32]));
    assert_eq!(steps(&[&(x - centres).square().sum(2).argmin(1)]), "bands");
}

#[test]
fn a_factor_that_the_library_cannot_read_is_copied_once() {
    let z = array::<Complex<f64>>(&[1024, 2048]).slice(s![.., ..;2]);
    let (gram, other) = (z.matmul(z.conj().t()), z.matmul(array::<Complex<f64>>(&[1024, 1024])));
    assert_eq!(steps(&[&gram, &other]), "kernel, library, library");
}
