//! What the planner promises: how many kernels a program takes, how much memory, and that a plan
//! which is used again gives each call its own results.

#[cfg(target_os = "linux")]
mod caches;
mod explain;
mod fusion;
mod indices;
mod memory;
pub mod numbers;
mod reuse;
mod spellings;
mod stencils;
mod swaps;

use ndcuda::prelude::*;

use crate::common::device;

fn zeros<T: Element>(shape: &[usize]) -> Expr<'static, T> {
    DeviceArray::<T>::new(&device(), shape).unwrap().into()
}

/// The first line of each step of an expression's plan, without its number.
fn steps<T: Element>(x: &Expr<T>) -> Vec<String> {
    let text = x.explain().unwrap();
    let heads = text.lines().skip(1).filter(|line| !line.starts_with(' '));
    heads.map(|line| line.split_once(". ").unwrap().1.to_owned()).collect()
}

#[track_caller]
fn assert_steps<T: Element>(x: &Expr<T>, count: usize) {
    assert_eq!(steps(x).len(), count, "{}", x.explain().unwrap());
}
