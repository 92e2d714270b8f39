//! Moving between this crate's arrays and ndarray's, which the tests compare them with.

use std::cell::Cell;
use std::fmt::Debug;

use ndarray::ArrayD;
use ndcuda::prelude::*;

use crate::common::device;

pub fn array<T: Element>(shape: &[usize], values: &[T]) -> DeviceArray<T> {
    DeviceArray::from_slice(&device(), shape, values).unwrap()
}

pub fn vector<T: Element>(values: &[T]) -> DeviceArray<T> {
    array(&[values.len()], values)
}

/// 0, 1, 2, … in row-major order.
pub fn counting(shape: &[usize]) -> DeviceArray<i32> {
    array(shape, &(0..shape.iter().product::<usize>() as i32).collect::<Vec<_>>())
}

pub fn upload<T: Element>(host: &ArrayD<T>) -> DeviceArray<T> {
    array(host.shape(), &host.iter().copied().collect::<Vec<_>>())
}

pub fn download<'a, T: Element>(x: impl Into<Expr<'a, T>>) -> Result<ArrayD<T>, Error> {
    let x = x.into();
    Ok(ArrayD::from_shape_vec(x.shape()?, x.to_vec()?).unwrap())
}

/// Asserts an error whose message has each of `words`.
#[track_caller]
pub fn fails<T: Debug>(result: Result<T, Error>, words: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
}

/// The number of random cases: fewer on a GPU, where each costs a compile or a plan.
pub fn cases(host: u64, gpu: u64) -> std::ops::Range<u64> {
    0..if device().id().backend() == ndcuda::Backend::Host { host } else { gpu }
}

thread_local!(static ROUND: Cell<u8> = const { Cell::new(0) });

/// Each of the [`cases`] twice in a row. The second time its plan is known.
pub fn cases_twice(host: u64, gpu: u64) -> impl Iterator<Item = u64> {
    let rounds = cases(host, gpu).flat_map(|seed| [(seed, 0), (seed, 1)]);
    rounds.map(|(seed, round)| {
        ROUND.set(round);
        seed
    })
}

/// What a case adds to its values, so that its two rounds have different results.
pub fn round() -> u8 {
    ROUND.get()
}
