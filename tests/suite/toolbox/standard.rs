//! Functions of the array API standard that are composed from others, and those that skip NaN.

use fastrand::Rng;
use ndarray::{Axis, Dimension};
use ndcuda::prelude::*;
use ndcuda::{Result, broadcast_arrays, meshgrid};

use super::{Host, everywhere, random, shape};
use crate::common::device;
use crate::oracle::{array, cases, counting, fails, vector};

#[test]
fn rearrangements_match_their_definitions() {
    for seed in cases(40, 5) {
        let mut rng = Rng::with_seed(seed);
        let shape = shape(&mut rng, 5);
        let (x, axis, count) = (random(&mut rng, &shape), rng.usize(..shape.len()), rng.usize(..4));
        let picked = |len: usize, from: &dyn Fn(usize) -> usize| {
            x.select(Axis(axis), &Vec::from_iter((0..len).map(from)))
        };
        let len = shape[axis];
        everywhere!(rng, seed, |x| x.repeat(axis, count), picked(len * count, &|at| at / count));
        let counts =
            Vec::from_iter((axis..shape.len()).map(|own| if own == axis { count } else { 1 }));
        everywhere!(rng, seed, |x| x.tile(&counts), picked(len * count, &|at| at % len));
        let counts = Host::from_shape_simple_fn(vec![len], || rng.u8(..4).into());
        let sources = Vec::from_iter((0..len).flat_map(|at| vec![at; counts[at] as usize]));
        let expected = picked(sources.len(), &|at| sources[at]);
        everywhere!(
            rng,
            seed,
            |x, counts| x.repeat_each(axis, counts.cast::<u8>()).unwrap(),
            expected
        );
        let expected = x.mapv(|x| f64::from(counts.iter().any(|&count| count == x)));
        everywhere!(rng, seed, |x, counts| x.isin(&counts).cast::<f64>(), expected);
        let differences = picked(len - 1, &|at| at + 1) - picked(len - 1, &|at| at);
        everywhere!(rng, seed, |x| x.diff(axis), differences);
        if let Some(rows) = shape.len().checked_sub(2) {
            let k = rng.isize(-3..4);
            let is_low = |at: &[usize]| at[rows + 1] as isize - at[rows] as isize <= k;
            let low = Host::from_shape_fn(&shape[..], |at| x[&at] * f64::from(is_low(at.slice())));
            everywhere!(rng, seed, |x| x.tril(k), low);
            everywhere!(rng, seed, |x| x.triu(k + 1), &x - &low);
        }
    }
}

#[test]
fn running_products_match_a_loop() -> Result<()> {
    for seed in cases(40, 5) {
        let mut rng = Rng::with_seed(seed);
        let mut shape = shape(&mut rng, 4);
        let axis = rng.usize(..shape.len());
        shape[axis] = [rng.usize(..20), 64, rng.usize(65..700)][seed as usize % 3];
        let x = (random(&mut rng, &shape) / 20.0).mapv(|x| x.exp().copysign(x));
        let mut expected = x.clone();
        expected.accumulate_axis_inplace(Axis(axis), |before, own| *own *= before);
        everywhere!(rng, (seed, &shape, axis), |x| x.cumprod(axis), expected);
    }
    let powers = vector(&[3_u8; 100]).cumprod(0).to_vec()?;
    assert_eq!(powers, Vec::from_iter((1..=100).map(|n| 3_u64.wrapping_pow(n))));
    Ok(())
}

#[test]
fn quantiles_skip_any_share_of_missing_values() {
    for seed in cases(150, 6) {
        let mut rng = Rng::with_seed(seed);
        let len = [rng.usize(1..33), rng.usize(33..200), 5000][seed as usize % 3];
        let q = [0.0, 0.5, 1.0, 1.0_f64.next_down(), rng.f64(), rng.f64()][rng.usize(..6)];
        let axis = rng.usize(..2);
        let mut x = random(&mut rng, &if axis == 0 { [len, 5] } else { [5, len] });
        for (mut line, share) in x.lanes_mut(Axis(axis)).into_iter().zip([0.0, 0.1, 0.5, 0.9, 1.0])
        {
            line.mapv_inplace(|x| if rng.f64() < share { f64::NAN } else { x });
        }
        let expected = x.map_axis(Axis(axis), |line| {
            let mut line = Vec::from_iter(line.iter().copied().filter(|x| !x.is_nan()));
            line.sort_by(f64::total_cmp);
            let at = (line.len() as f64 - 1.0) * q;
            let [low, high] =
                [at.floor(), at.ceil()].map(|at| *line.get(at as usize).unwrap_or(&f64::NAN));
            low + (high - low) * at.fract()
        });
        everywhere!(rng, (seed, len, q), |x| x.nanquantile(axis, q), expected);
    }
}

#[test]
fn a_median_of_what_is_there_keeps_infinities_and_does_not_sort() -> Result<()> {
    let (nan, inf) = (f32::NAN, f32::INFINITY);
    let rows = [[nan, inf, 1.0, inf], [-inf, nan, nan, nan], [2.0, nan, inf, -inf], [nan; 4]];
    let short = array(&[4, 4], rows.as_flattened());
    let long = short.pad([(0, 0), (50, 70)], Pad::Constant(nan));
    for x in [short.view(), long] {
        assert_eq!(x.nanmedian(1).eval()?.to_string(), "[inf, -inf, 2, NaN]");
        assert!(!x.nanmedian(1).explain()?.contains("sort"));
    }
    Ok(())
}

#[test]
fn missing_values_are_skipped() {
    for seed in cases(20, 2) {
        let mut rng = Rng::with_seed(seed);
        let shape = shape(&mut rng, 5);
        let x = random(&mut rng, &shape).mapv(|x| if rng.bool() { f64::NAN } else { x });
        let axis = rng.usize(..shape.len());
        let each = |reduce: &dyn Fn(&[f64]) -> f64| {
            let present = |line: ndarray::ArrayView1<f64>| {
                Vec::from_iter(line.iter().copied().filter(|x| !x.is_nan()))
            };
            x.map_axis(Axis(axis), |line| reduce(&present(line)))
        };
        let mean = |x: &[f64]| x.iter().sum::<f64>() / x.len() as f64;
        let squares = |x: &[f64]| x.iter().map(|own| (own - mean(x)).powi(2)).sum::<f64>();
        let quartile = |x: &[f64]| {
            let (mut x, at) = (x.to_vec(), (x.len() as f64 - 1.0) / 4.0);
            x.sort_by(f64::total_cmp);
            let [low, high] =
                [at.floor(), at.ceil()].map(|at| *x.get(at as usize).unwrap_or(&f64::NAN));
            low + (high - low) * at.fract()
        };
        everywhere!(rng, seed, |x| x.nanquantile(axis, 0.25), each(&quartile));
        everywhere!(rng, seed, |x| x.nansum(axis), each(&|x| x.iter().sum()));
        everywhere!(rng, seed, |x| x.nanprod(axis), each(&|x| x.iter().product()));
        everywhere!(rng, seed, |x| x.nanmean(axis), each(&mean));
        everywhere!(rng, seed, |x| x.nanstd(axis), each(&|x| (squares(x) / x.len() as f64).sqrt()));
        let sample =
            |x: &[f64]| if x.len() > 2 { squares(x) / (x.len() - 2) as f64 } else { f64::NAN };
        everywhere!(rng, seed, |x| x.nanvar_ddof(axis, 2), each(&sample));
        everywhere!(
            rng,
            seed,
            |x| x.nanmin(axis),
            each(&|x| x.iter().copied().fold(f64::NAN, f64::min))
        );
        everywhere!(
            rng,
            seed,
            |x| x.nanmax(axis),
            each(&|x| x.iter().copied().fold(f64::NAN, f64::max))
        );
    }
}

#[test]
fn contractions_match_sums_of_products() {
    let mut rng = Rng::with_seed(1);
    let (x, y) = (random(&mut rng, &[3, 4, 2]), random(&mut rng, &[2, 5, 3]));
    let expected = Host::from_shape_fn(vec![4, 5], |at| {
        ndarray::indices([3, 2]).into_iter().map(|(i, k)| x[[i, at[0], k]] * y[[k, at[1], i]]).sum()
    });
    everywhere!(rng, "tensordot", |x, y| x.tensordot(&y, [-1, 0], [0, 2]), expected);
    let y = random(&mut rng, &[4, 1]);
    everywhere!(rng, "vecdot", |x, y| x.vecdot(&y, -2), (&x * &y).sum_axis(Axis(1)));
    let i = vector(&[Complex::<f32>::I]);
    assert_eq!(i.vecdot(&i, 0).item().unwrap(), Complex::ONE);
    assert_eq!(i.tensordot(&i, [0; 0], [0; 0]).eval().unwrap().shape(), [1, 1]);
}

#[test]
fn shapes_come_out_as_in_numpy() -> Result<()> {
    let x = counting(&[2, 3, 4]);
    assert_eq!(x.moveaxis([0, 1], [-1, 0]).shape()?, [3, 4, 2]);
    assert_eq!(x.matrix_transpose().shape()?, [2, 4, 3]);
    assert_eq!(x.reshape_infer([2, -1, 2]).shape()?, [2, 6, 2]);
    assert_eq!(x.tile([2, 1, 1, 3]).shape()?, [2, 2, 3, 12]);
    assert_eq!(stack(1, x.unstack(1)?).to_vec()?, x.to_vec()?);
    assert_eq!(x.triu(usize::MAX).count_nonzero(..).item()?, 0);
    let (one, empty) = (array(&[], &[5.0]), array::<f64>(&[0, 2], &[]));
    assert_eq!((one.tile([2]).to_vec()?, one.nanmean(..).item()?), (vec![5.0; 2], 5.0));
    assert_eq!(empty.reshape_infer([-1, 4]).diff(0).cumprod(1).eval()?.shape(), [0, 4]);
    assert_eq!(empty.nanmedian(Keep(0)).eval()?.to_string(), "[[NaN, NaN]]");
    assert_eq!((one.nanmedian(..).item()?, one.isin(&empty).item()?), (5.0, false));
    assert_eq!(x.cast::<f32>().nanmedian(Keep([2, 0])).to_vec()?, [7.5, 11.5, 15.5]);
    assert!(!vector(&[f32::NAN]).isin(f32::NAN).item()?);
    assert_eq!(empty.nanmean(0).eval()?.to_string(), "[NaN, NaN]");
    assert_eq!(DeviceArray::linspace_exclusive(&device(), 2.0, 3.0, 1)?.to_vec()?, [2.0]);
    Ok(())
}

#[test]
fn bad_input_is_named() {
    let (x, line) = (counting(&[2, 3]), vector(&[1.0, 2.0]));
    fails(x.reshape_infer([-1, 4]).eval(), &["reshape_infer", "[2, 3]", "[-1, 4]"]);
    fails(x.reshape_infer([-1, -1]).eval(), &["only one"]);
    fails(x.reshape_infer([-2, 3]).eval(), &["must be -1"]);
    fails(counting(&[0]).reshape_infer([0, -1]).eval(), &["no one length"]);
    fails(x.moveaxis(.., 0).eval(), &["moveaxis", "differ in number"]);
    fails(line.tril(0).eval(), &["tril", "fewer than two axes"]);
    fails(x.repeat(0, usize::MAX).eval(), &["repeat"]);
    fails(x.repeat_each(0, vector(&[1, -2])), &["repeat_each", "-2"]);
    fails(x.repeat_each(0, vector(&[u64::MAX, 2])), &["repeat_each"]);
    fails(x.repeat_each(1, vector(&[1, 2])), &["repeat_each", "[2, 3]", "[2]"]);
    fails(line.nanquantile(0, 1.5).eval(), &["nanquantile", "1.5"]);
    fails(x.tile([1; 40]).eval(), &["tile"]);
    fails(line.broadcast([1 << 30, 2]).unstack(0), &["unstack", "1073741824"]);
    fails(meshgrid([&x])[0].eval(), &["meshgrid", "[2, 3]", "standard.rs"]);
    fails(broadcast_arrays([x.view(), x.t()])[1].eval(), &["broadcast_arrays"]);
    fails(line.vecdot(line.slice(s![..1]), 0).eval(), &["vecdot", "[2]", "[1]"]);
    fails(line.tensordot(x.cast::<f64>(), 0, 1).eval(), &["tensordot", "[2, 3]"]);
    fails(line.slice(s![..0]).nanmax(..).eval(), &["nanmax", "empty"]);
}
