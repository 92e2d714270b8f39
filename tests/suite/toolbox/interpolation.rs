//! Linear interpolation and its adjoint.

use fastrand::Rng;
use ndarray::Dimension;
use ndcuda::Result;
use ndcuda::prelude::*;

use super::{Host, MODES, about, everywhere, extended, near, random, shape, split};
use crate::oracle::{array, cases, fails, upload, vector};

/// `at` has a row of coordinates for each leading axis of `x`.
fn interpolated(x: &Host, at: &Host, mode: Pad<f64>) -> Host {
    let count = at.shape()[0];
    Host::from_shape_fn([&at.shape()[1..], &x.shape()[count..]].concat(), |index| {
        let corner = |bits: usize| {
            let (mut weight, mut element) = (1.0, Vec::new());
            for axis in 0..count {
                let coordinate = at[[axis, index[0]]];
                let neighbour = coordinate.floor() + (bits >> axis & 1) as f64;
                weight *= 1.0 - (coordinate - neighbour).abs();
                element.push(neighbour as isize);
            }
            element.extend(index.slice()[1..].iter().map(|&at| at as isize));
            weight * extended(x, &element, mode)
        };
        (0..1 << count).map(corner).sum()
    })
}

#[test]
fn interpolation_and_its_adjoint_match_plain_loops() -> Result<()> {
    for seed in cases(60, 10) {
        let mut rng = Rng::with_seed(seed);
        let (shape, mode) = (shape(&mut rng, 4), MODES[seed as usize % 5]);
        let rows = [rng.usize(1..=shape.len()), rng.usize(1..9)];
        let (x, at) = (
            random(&mut rng, &shape),
            random(&mut rng, &rows) * [0.5, 3.0][seed as usize % 2] + 1.0,
        );
        let (expected, case) = (interpolated(&x, &at, mode), (seed, &shape, rows));
        everywhere!(rng, case, |x, at| x.interpolate(at.unstack(0).unwrap(), mode), expected);

        // Each element gets the values, weighted by what interpolation takes from it alone.
        let values = random(&mut rng, expected.shape());
        let linear = if let Pad::Constant(_) = mode { Pad::Constant(0.0) } else { mode };
        let expected = Host::from_shape_fn(&shape[..], |element| {
            let alone = Host::from_shape_fn(&shape[..], |other| f64::from(other == element));
            x[&element] + (interpolated(&alone, &at, linear) * &values).sum()
        });
        let mut whole = upload(&x);
        whole.add_interpolated(upload(&at).unstack(0)?, upload(&values), mode)?;
        near(&shape, &whole.to_vec()?, &expected, &case);
        let [mut parts, at, values] = [x, at, values].map(|x| split(&mut rng, &x));
        parts.add_interpolated(at.unstack(0)?, values, mode)?;
        near(&shape, &parts.to_vec()?, &expected, &("sharded", case));
    }
    Ok(())
}

#[test]
fn one_axis_is_interpolated_as_if_it_came_first() {
    for (seed, mode) in (0..).zip(MODES) {
        let mut rng = Rng::with_seed(seed);
        let (x, at) = (random(&mut rng, &[2, 4, 3]), random(&mut rng, &[2, 5, 3]));
        let of_line = |index: &ndarray::IxDyn, [i, k]: [usize; 2]| {
            let line = x.slice(ndarray::s![index[0], .., index[2]]).to_owned().into_dyn();
            interpolated(&line, &Host::from_elem(vec![1, 1], at[[i, index[1], k]]), mode)[0]
        };
        let shared = Host::from_shape_fn(at.shape(), |index| of_line(&index, [0, 0]));
        everywhere!(
            rng,
            seed,
            |x, at| x.interpolate_axis(-2, at.slice(s![0, .., 0]), mode),
            shared
        );
        let own = Host::from_shape_fn(at.shape(), |index| of_line(&index, [index[0], index[2]]));
        everywhere!(rng, seed, |x, at| x.interpolate_along_axis(1, &at, mode), own);
        let (x, at) = (upload(&x), upload(&at));
        for bad in [x.interpolate_axis(3, &at, mode), x.interpolate_along_axis(0, &at, mode)] {
            assert!(bad.eval().unwrap_err().to_string().contains("interpolate_a"));
        }
    }
}

#[test]
fn each_mode_has_the_values_of_scipy() {
    let (x, at) = (vector(&[3.0, 1.0, 4.0, 1.0, 5.0]), vector(&[-6.25, -0.5, 4.5, 7.75]));
    let expected = [
        [2.0, 2.5, 3.5, 2.0],
        [3.0, 3.0, 5.0, 5.0],
        [4.0, 4.0, 4.0, 1.75],
        [3.25, 2.0, 3.0, 2.5],
        [4.0, 3.0, 5.0, 1.75],
    ];
    for (mode, expected) in MODES.into_iter().zip(expected) {
        about(x.interpolate([&at], mode), &expected);
    }
}

#[test]
fn coordinates_that_are_nowhere_give_nan() -> Result<()> {
    let (x, at) = (vector(&[3.0, 1.0]), vector(&[f64::NAN, f64::NEG_INFINITY, f64::INFINITY]));
    for mode in MODES {
        let ends = match mode {
            Pad::Constant(_) => "[NaN, 2, 2]",
            Pad::Edge => "[NaN, 3, 1]",
            _ => "[NaN, NaN, NaN]",
        };
        assert_eq!(x.interpolate([&at], mode).eval()?.to_string(), ends);
        let mut sums = x.zeros_like()?;
        sums.add_interpolated([f64::NAN], 1.0, mode)?;
        assert!(sums.sum(..).item()?.is_nan());
    }
    // The last element is not mixed with what lies past it.
    assert_eq!(x.interpolate([1.0], Pad::Constant(f64::NAN)).item()?, 1.0);
    Ok(())
}

#[test]
fn coordinates_broadcast_and_bad_input_is_named() -> Result<()> {
    let (mut x, half) = (array(&[2, 2], &[0.0, 1.0, 10.0, 11.0]), vector(&[0.0, 0.5, 1.0]));
    let zoomed =
        (&x * Complex::<f64>::I).interpolate(exprs![half.insert_axis(1), &half], Pad::Edge);
    about(zoomed.im(), &[0.0, 0.5, 1.0, 5.0, 5.5, 6.0, 10.0, 10.5, 11.0]);
    let none = vector::<f64>(&[]);
    assert_eq!(x.interpolate([&none], Pad::Wrap).eval()?.shape(), [0, 2]);
    x.add_interpolated([&none], 1.0, Pad::Wrap)?;

    fails(x.interpolate([&half; 3], Pad::Edge).eval(), &["interpolate", "3 coordinate arrays"]);
    fails(x.interpolate([&half, &none], Pad::Edge).eval(), &["interpolate", "[3]", "[0]"]);
    fails(none.interpolate([&half], Pad::Reflect).eval(), &["interpolate", "[0]"]);
    fails(array(&[1; 9], &[1.0]).interpolate([0.0; 9], Pad::Edge).eval(), &["9 axes"]);
    fails(x.add_interpolated([&half], &half, Pad::Edge), &["add_interpolated", "[3, 2]"]);
    assert_eq!(x.to_vec()?, [0.0, 1.0, 10.0, 11.0]);
    Ok(())
}
