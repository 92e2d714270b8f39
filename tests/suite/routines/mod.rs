//! Sorting, selection, counting and linear algebra, against plain loops.

#[cfg(feature = "linalg")]
mod linalg;
mod selection;
mod sorting;

use std::cmp::Ordering;

use fastrand::Rng;
use ndarray::{ArrayD, IxDyn};
use ndcuda::prelude::*;
use ndcuda::{Ordered, Result};

use crate::common::{device, devices};

/// An element type that the tests can draw, and compare bit for bit.
trait Sample: Ordered {
    /// One of about `variety` values, among them the extreme ones.
    fn draw(rng: &mut Rng, variety: u64) -> Self;
    fn bits(self) -> u64;
    fn real(self) -> f64;
}

/// The same bits for the same choice, spread over the whole word.
fn scrambled(choice: u64) -> u64 {
    Rng::with_seed(choice).u64(..)
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Sample for $type {
            fn draw(rng: &mut Rng, variety: u64) -> Self {
                match rng.u64(..variety) {
                    choice @ ..3 => [0, Self::MAX, Self::MIN][choice as usize],
                    choice => scrambled(choice) as Self,
                }
            }
            fn bits(self) -> u64 {
                self as u64
            }
            fn real(self) -> f64 {
                self as f64
            }
        }
    )*};
}

integers!(u8, i16, i32, i64, u64);

macro_rules! reals {
    ($($type:ty),*) => {$(
        impl Sample for $type {
            fn draw(rng: &mut Rng, variety: u64) -> Self {
                let odd = [0.0, -0.0, Self::NAN, -Self::NAN, Self::INFINITY, Self::NEG_INFINITY];
                match rng.u64(..variety) {
                    choice @ ..6 => odd[choice as usize],
                    choice => scrambled(choice) as i64 as Self / 1e17,
                }
            }
            fn bits(self) -> u64 {
                self.to_bits().into()
            }
            fn real(self) -> f64 {
                self.into()
            }
        }
    )*};
}

reals!(f32, f64);

impl Sample for bool {
    fn draw(rng: &mut Rng, _: u64) -> Self {
        rng.bool()
    }
    fn bits(self) -> u64 {
        self.into()
    }
    fn real(self) -> f64 {
        self.into()
    }
}

/// An array with a few different values, or with hardly any equal ones.
fn sample<T: Sample>(rng: &mut Rng, shape: &[usize]) -> ArrayD<T> {
    let variety = [2, 9, 300, u64::MAX, u64::MAX][rng.usize(..5)];
    ArrayD::from_shape_simple_fn(IxDyn(shape), || T::draw(rng, variety))
}

/// The order with NaN last.
fn compare<T: Sample>(x: &T, y: &T) -> Ordering {
    x.partial_cmp(y).unwrap_or(x.real().is_nan().cmp(&y.real().is_nan()))
}

fn flat<T: Clone>(x: &ArrayD<T>) -> Vec<T> {
    x.iter().cloned().collect()
}

fn upload<T: Element>(x: &ArrayD<T>) -> Result<DeviceArray<T>> {
    DeviceArray::from_slice(&device(), x.shape(), &flat(x))
}

/// Split along any axis, or replicated.
fn shard<T: Element>(rng: &mut Rng, x: &ArrayD<T>) -> Result<ShardedArray<T>> {
    let axis = rng.usize(..=x.ndim());
    let split = if axis == x.ndim() { Split::replicated() } else { Split::axis(axis) };
    ShardedArray::from_slice(&devices(), x.shape(), split, &flat(x))
}

/// Compares bits, and names only the first difference.
#[track_caller]
fn assert_same<T: Sample>(found: &[T], expected: &[T], case: &str) {
    assert_eq!(found.len(), expected.len(), "{case}");
    if let Some(at) = found.iter().zip(expected).position(|(x, y)| x.bits() != y.bits()) {
        panic!("{case}: element {at} is {}, not {}", found[at], expected[at]);
    }
}
