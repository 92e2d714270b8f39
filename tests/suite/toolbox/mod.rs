//! Small types, filters, cosine transforms and the other routines that are built from plain nodes.

mod assignments;
mod cosine;
mod einsum;
mod extremes;
mod filters;
mod generic;
mod interpolation;
mod recurrences;
mod scalar_code;
mod scipy;
mod special;
mod standard;
mod types;

use fastrand::Rng;
use ndarray::ArrayD;
use ndcuda::prelude::*;

use crate::common::devices;

type Host = ArrayD<f64>;

const MODES: [Pad<f64>; 5] =
    [Pad::Constant(2.0), Pad::Edge, Pad::Wrap, Pad::Reflect, Pad::Symmetric];

/// Asserts an expression of some arrays, both on one device and with each split at random.
macro_rules! everywhere {
    ($rng:ident, $case:expr, |$($x:ident),+| $body:expr, $expected:expr) => {{
        let (case, expected) = (&$case, &$expected);
        {
            $(let $x = crate::oracle::upload(&$x);)+
            super::near((&$body).shape().unwrap(), &$body.to_vec().unwrap(), expected, case);
        }
        $(let $x = super::split(&mut $rng, &$x);)+
        super::near((&$body).shape().unwrap(), &$body.to_vec().unwrap(), expected, &("sharded", case));
    }};
}

use everywhere;

fn random(rng: &mut Rng, shape: &[usize]) -> Host {
    Host::from_shape_simple_fn(shape, || f64::from(rng.i8(-20..20)) / 4.0)
}

/// From one to three axes.
fn shape(rng: &mut Rng, longest: usize) -> Vec<usize> {
    (0..rng.usize(1..=3)).map(|_| rng.usize(1..=longest)).collect()
}

/// At least one of `rank` axes, in any order.
fn axes(rng: &mut Rng, rank: usize) -> Vec<usize> {
    let mut axes = Vec::from_iter(0..rank);
    rng.shuffle(&mut axes);
    axes.truncate(rng.usize(1..=rank));
    axes
}

fn split(rng: &mut Rng, x: &Host) -> ShardedArray<f64> {
    let axis = rng.usize(..=x.ndim());
    let split = if axis < x.ndim() { Split::axis(axis) } else { Split::replicated() };
    let values = Vec::from_iter(x.iter().copied());
    ShardedArray::from_slice(&devices(), x.shape(), split, &values).unwrap()
}

/// The element at any index of an array that goes on for ever.
fn extended(x: &Host, index: &[isize], mode: Pad<f64>) -> f64 {
    let mut inside = Vec::new();
    for (&(mut at), &len) in index.iter().zip(x.shape()) {
        let len = len as isize;
        while !(0..len).contains(&at) {
            at = match mode {
                Pad::Constant(value) => return value,
                Pad::Wrap => at - at.signum() * len,
                Pad::Reflect if len > 1 => {
                    if at < 0 {
                        -at
                    } else {
                        2 * len - 2 - at
                    }
                }
                Pad::Symmetric => {
                    if at < 0 {
                        -1 - at
                    } else {
                        2 * len - 1 - at
                    }
                }
                _ => at.clamp(0, len - 1),
            };
        }
        inside.push(at as usize);
    }
    x[&inside[..]]
}

#[track_caller]
fn near(shape: &[usize], found: &[f64], expected: &Host, case: &dyn std::fmt::Debug) {
    assert_eq!(shape, expected.shape(), "{case:?}");
    let agrees = |(a, b): (&f64, &f64)| {
        a == b || (a - b).abs() <= 1e-9 * b.abs().max(1.0) || (a.is_nan() && b.is_nan())
    };
    assert!(found.iter().zip(expected).all(agrees), "{case:?}: {found:?} is not {expected}");
}

/// For values that were printed to six places.
#[track_caller]
fn about(found: Expr<f64>, expected: &[f64]) {
    let found = found.to_vec().unwrap();
    let agrees = found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-6);
    assert!(agrees && found.len() == expected.len(), "{found:?} is not {expected:?}");
}
