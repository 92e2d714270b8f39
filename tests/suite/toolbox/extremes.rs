//! Infinities, NaN and the ends of a type's range, where the obvious formulas go wrong.

use ndcuda::Result;
use ndcuda::prelude::*;

use crate::common::devices;
use crate::oracle::{array, fails, vector};

const INF: f32 = f32::INFINITY;
const NAN: f32 = f32::NAN;

/// Asserts the values of an expression of `x`, on one device and with `x` split along its last axis.
macro_rules! both {
    (|$x:ident| $body:expr, $expected:expr) => {{
        let (last, expected) = (Split::axis($x.shape().len() - 1), format!("{:?}", $expected));
        assert_eq!(format!("{:?}", $body.to_vec()?), expected);
        let $x = ShardedArray::from_slice(&devices(), $x.shape(), last, &$x.to_vec()?)?;
        assert_eq!(format!("{:?}", $body.to_vec()?), expected, "sharded");
    }};
}

#[test]
fn a_point_between_two_values_is_exact_at_the_extremes() -> Result<()> {
    let big = 2.0_f32.powi(127);
    let ends = [
        [-INF, 1.0],
        [1.0, INF],
        [INF, INF],
        [-INF, INF],
        [-big, big],
        [big, 1.5 * big],
        [1e-45; 2],
    ];
    let pairs = array(&[7, 2], ends.as_flattened());
    let halves = [-INF, INF, INF, NAN, 0.0, 1.25 * big, 1e-45];
    let points = [
        (0.0, ends.map(|pair| pair[0])),
        (0.25, [-INF, INF, INF, NAN, -0.5 * big, 1.125 * big, 1e-45]),
        (0.5, halves),
        (0.75, [-INF, INF, INF, NAN, 0.5 * big, 1.375 * big, 1e-45]),
        (1.0, ends.map(|pair| pair[1])),
    ];
    // The long rows go through a selection, and the short ones through a network.
    let long = pairs.pad([(0, 0), (20, 20)], Pad::Edge).eval()?;
    let gappy = pairs.pad([(0, 0), (20, 21)], Pad::Constant(NAN)).eval()?;
    for x in [&pairs, &long] {
        both!(|x| x.median(1), halves);
        both!(|x| x.nanmedian(1), halves);
    }
    both!(|gappy| gappy.nanmedian(1), halves);
    for (q, expected) in points {
        both!(|pairs| pairs.quantile(1, q), expected);
        both!(|pairs| pairs.nanquantile(1, q), expected);
        both!(|gappy| gappy.nanquantile(1, q), expected);
        both!(|pairs| pairs.t().interpolate([q as f32], Pad::Edge), expected);
        let imaginary = pairs.zeros_like()?.complex(&pairs).eval()?;
        let found = imaginary.t().interpolate([q as f32], Pad::Edge);
        assert_eq!(format!("{:?}", (&found).im().to_vec()?), format!("{expected:?}"));
        assert_eq!(found.re().to_vec()?, [0.0; 7]);
    }
    Ok(())
}

#[test]
fn a_flat_image_stays_flat_and_an_infinity_is_deposited_whole() -> Result<()> {
    let flat = array(&[2, 2], &[255.0_f32; 4]);
    let at = vector(&Vec::from_iter((0..1000).map(|step| step as f32 / 999.0)));
    assert_eq!(flat.interpolate([at.view(), 1.0 - &at], Pad::Edge).to_vec()?, [255.0; 1000]);

    let mut sums = flat.zeros_like()?;
    sums.add_interpolated([1.0, 0.5], INF, Pad::Edge)?;
    assert_eq!(sums.to_vec()?, [0.0, 0.0, INF, INF]);
    Ok(())
}

#[test]
fn products_leave_the_range_only_if_the_whole_product_does() -> Result<()> {
    let after_zero = vector(&[&[0.0], &[1.5_f32; 999][..]].concat());
    both!(|after_zero| after_zero.cumprod(0), [0.0_f32; 1000]);
    both!(|after_zero| after_zero.nancumprod(0), [0.0_f32; 1000]);
    both!(|after_zero| after_zero.prod(0), [0.0_f32]);
    both!(|after_zero| after_zero.nanprod(0), [0.0_f32]);

    // The running product goes from 2^100 to 2^-100 and back, so neighbours' products are out of range.
    let powers = Vec::from_iter((0..5002).map(|at| [100, -100, -100, 100][at % 4]));
    let running = powers.iter().scan(0, |sum, power| {
        *sum += power;
        Some(2.0_f32.powi(*sum))
    });
    let expected = Vec::from_iter(running);
    let x = vector(&Vec::from_iter(powers.iter().map(|&power| 2.0_f32.powi(power))));
    both!(|x| x.cumprod(0), expected);
    both!(|x| x.prod(0), [1.0_f32]);
    both!(|x| x.reshape([41, 2, 61]).prod(..), [1.0_f32]);
    both!(|x| x.cast::<f64>().square().square().square().prod(0), [1.0]);
    both!(|x| (&x * Complex::<f32>::I).prod(0).re(), [-1.0_f32]);
    both!(|x| (&x * Complex::<f32>::I).cumprod(0).abs(), expected);

    let x = array(&[4, 3], &[1e30, 1e30, -1.0, 1e-30, 1e-30, 1.0, 0.0, 2.0, INF, 1e-45, 2.0, 0.5]);
    both!(|x| x.prod(1), [-INF, 0.0, NAN, 1e-45]);
    Ok(())
}

#[test]
fn the_position_of_an_extreme_is_never_that_of_a_nan() -> Result<()> {
    let x = array(&[2, 3], &[NAN, -INF, -INF, NAN, NAN, INF]);
    both!(|x| x.nanargmax(1), [1, 2]);
    both!(|x| x.nanargmin(1), [1, 2]);
    both!(|x| x.nanargmax(..), [5]);
    fails(x.nanargmax(0).eval(), &["nanargmax", "all 2", "NaN"]);
    fails(vector(&[NAN]).nanargmin(0).item(), &["nanargmin", "NaN"]);
    for axis in [0, 1] {
        let x = ShardedArray::from_slice(&devices(), [2, 3], Split::axis(axis), &x.to_vec()?)?;
        fails(x.nanargmin(0).eval(), &["nanargmin", "all 2", "NaN"]);
    }
    Ok(())
}

#[test]
fn weights_in_bins_add_up_as_well_as_a_sum() -> Result<()> {
    let labels = vector(&Vec::from_iter((0..400_000).map(|at| (at % 2) as u8)));
    both!(|labels| labels.bincount_weighted::<f32>(2, 0.1), [20_000.0_f32; 2]);
    let weight = Complex::new(0.1_f32, -0.2);
    both!(|labels| labels.bincount_weighted::<Complex<f32>>(2, weight).im(), [-40_000.0_f32; 2]);
    Ok(())
}

#[test]
fn a_mask_of_fewer_axes_picks_along_the_first() -> Result<()> {
    let x = array(&[2, 2, 2], &[1_i64, 2, 3, 4, 5, 6, 7, 8]);
    both!(|x| x.extract(x.sum([1, 2]).less(11))?, [1, 2, 3, 4]);
    both!(|x| x.extract(x.sum(2).equal(7))?, [3, 4]);
    both!(|x| x.extract(x.sum(Keep([0, 1])).equal(16))?, [1, 3, 5, 7]);
    fails(x.reshape([2, 4]).extract(vector(&[true; 4])), &["extract", "[2, 4]", "[4]"]);
    Ok(())
}

#[test]
fn sharded_windows_and_products_take_memory_in_proportion_to_a_shard() -> Result<()> {
    let devices = crate::common::private_devices(2);
    let mut x = ShardedArray::<f32>::new(&devices, [30_001], Split::axis(0))?;
    Generator::new(1).fill_uniform(&mut x)?;
    let weights = DeviceArray::full(&devices[0], [129], 1.0_f32)?.replicate(&devices)?;
    for (name, work) in [
        ("nanmedian", x.windows(0, 100, 1).nanmedian(1)),
        ("quantile", x.windows(0, 100, 1).quantile(1, 0.1)),
        ("correlate", x.correlate(0, &weights, Pad::Edge)),
        ("prod", x.prod(0)),
        ("cumprod", x.cumprod(0)),
    ] {
        for device in devices.iter() {
            device.reclaim()?;
            device.reset_peak_memory();
        }
        work.eval()?;
        let peak = devices.iter().map(|device| device.memory().peak_bytes).max().unwrap();
        // A shard has 60,000 bytes, and its windows would have a hundred times that.
        assert!(peak < 16 * 60_000, "{name}: a peak of {peak} bytes");
    }
    Ok(())
}
