//! Picking by index and by mask, and counting.

use fastrand::Rng;
use ndarray::{ArrayD, Axis, Dimension};
use ndcuda::Result;
use ndcuda::prelude::*;

use super::{Sample, assert_same, compare, flat, sample, shard, upload};
use crate::common::{device, devices};
use crate::support::fails_with;

const SHAPES: [&[usize]; 9] =
    [&[], &[0], &[3, 0], &[1], &[31], &[5, 7], &[4, 1, 130], &[2049], &[3, 7001]];

fn check_masks<T: Sample, P: Place>(
    x: &Array<T, P>,
    mask: &Array<bool, P>,
    host: &ArrayD<T>,
    chosen: &ArrayD<bool>,
) -> Result<()> {
    let case = format!("{} of {:?}", std::any::type_name::<T>(), host.shape());
    let picked = Vec::from_iter(host.iter().zip(chosen).filter(|pair| *pair.1).map(|pair| *pair.0));
    assert_same(&x.extract(mask)?.view().to_vec()?, &picked, &case);

    let found = x.nonzero()?;
    assert_eq!(found.len(), host.ndim());
    for (axis, found) in found.iter().enumerate() {
        let places = host.indexed_iter().filter(|pair| pair.1.real() != 0.0);
        let expected = Vec::from_iter(places.map(|(index, _)| index.slice()[axis] as i64));
        assert_same(&found.view().to_vec()?, &expected, &case);
    }

    let mut different = flat(host);
    different.sort_by(compare);
    different.dedup_by(|x, y| compare(x, y).is_eq());
    assert_same(&x.unique()?.view().to_vec()?, &different, &case);
    Ok(())
}

fn masks<T: Sample>(seed: u64) -> Result<()> {
    let rng = &mut Rng::with_seed(seed);
    for shape in SHAPES {
        let (host, density) = (sample::<T>(rng, shape), [0.0, 0.01, 0.5, 0.5, 1.0][rng.usize(..5)]);
        let chosen = host.map(|_| rng.f64() < density);
        check_masks(&upload(&host)?, &upload(&chosen)?, &host, &chosen)?;
        check_masks(&shard(rng, &host)?, &shard(rng, &chosen)?, &host, &chosen)?;
    }
    Ok(())
}

#[test]
fn masks_pick_elements_in_order() -> Result<()> {
    masks::<f32>(1)?;
    masks::<f64>(2)?;
    masks::<bool>(3)?;
    masks::<i16>(4)
}

#[test]
fn a_long_mask_can_be_nearly_empty_and_start_anywhere() -> Result<()> {
    let places = [3, 4, 2050, 30_000, 30_001, 99_999];
    let values = Vec::from_iter((0..100_000).map(|at| places.contains(&at)));
    let mask = DeviceArray::from_slice(&device(), [values.len()], &values)?;
    for start in 0..3 {
        let found = mask.slice(s![start as usize..]).nonzero()?.remove(0);
        assert_eq!(found.to_vec()?, places.map(|at| at - start));
    }
    Ok(())
}

#[test]
fn masks_broadcast_and_pick_any_type() -> Result<()> {
    let values = [1.0, 2.0, 3.0, 4.0].map(|x| Complex::new(x, -x));
    let z = DeviceArray::<Complex<f64>>::from_slice(&device(), [2, 2], &values)?;
    assert_eq!(z.t().extract(z.indices(1).equal(1))?.to_vec()?, values[2..]);
    assert_eq!(z.extract(true)?.to_vec()?, values);
    assert_eq!((&z - values[0]).nonzero()?[1].to_vec()?, [1, 0, 1]);
    Ok(())
}

#[test]
fn indices_pick_slices_and_elements() -> Result<()> {
    let rng = &mut Rng::with_seed(1);
    for _ in 0..12 {
        let shape = Vec::from_iter((0..rng.usize(1..4)).map(|_| rng.usize(1..6)));
        let (host, axis) = (sample::<i32>(rng, &shape), rng.usize(..shape.len()));
        let len = shape[axis] as i64;
        let mut draw =
            |shape: Vec<usize>| ArrayD::from_shape_simple_fn(shape, || rng.i64(-len..len));
        let place = |&index: &i64| index.rem_euclid(len) as usize;

        let slices = draw(vec![2, 3]);
        let taken = flat(&host.select(Axis(axis), &flat(&slices.map(place))));
        let each = draw([&shape[..axis], &[4], &shape[axis + 1..]].concat());
        let along = Vec::from_iter(each.indexed_iter().map(|(mut at, index)| {
            at[axis] = place(index);
            host[at]
        }));

        let x = upload(&host)?;
        let found = x.take(axis, upload(&slices)?);
        assert_eq!(found.shape()?, [&shape[..axis], &[2, 3], &shape[axis + 1..]].concat());
        assert_eq!(found.to_vec()?, taken);
        assert_eq!(x.take_along_axis(axis, upload(&each)?).to_vec()?, along);
        let x = shard(rng, &host)?;
        assert_eq!(x.take(axis, shard(rng, &slices)?).to_vec()?, taken);
        assert_eq!(x.take_along_axis(axis, shard(rng, &each)?).to_vec()?, along);
    }
    Ok(())
}

fn histograms<T: Sample + Real>(seed: u64) -> Result<()> {
    let rng = &mut Rng::with_seed(seed);
    for (bins, first, last) in [
        (1, 0.0, 1.0),
        (10, 0.0, 1.0),
        (77, -3.3, 80.1),
        (5000, 1000.0, 1001.0),
        (20_000, -50.0, 50.0),
    ] {
        let mut edges = Vec::from_iter(
            (0..bins).map(|at| T::of(at as f64 * ((last - first) / bins as f64) + first)),
        );
        edges.push(T::of(last));
        // The edges, their neighbours, and anything else.
        let factors = [T::of(1.0), T::of(1.0) + T::epsilon(), T::of(1.0) - T::epsilon()];
        let mut values = flat(&sample::<T>(rng, &[500]));
        values.extend(edges.iter().flat_map(|&edge| factors.map(|factor| edge * factor)));
        values.extend([T::nan(), T::infinity(), T::neg_infinity(), T::max_value()]);
        let mut expected = vec![0_i64; bins];
        for value in values.iter().filter(|&value| (edges[0]..=edges[bins]).contains(value)) {
            expected[edges[..bins].partition_point(|edge| edge <= value) - 1] += 1;
        }
        let host = ndarray::arr1(&values).into_dyn();
        let case = format!("{bins} bins");
        assert_same(&upload(&host)?.histogram(bins, first..=last).to_vec()?, &expected, &case);
        assert_same(&shard(rng, &host)?.histogram(bins, first..=last).to_vec()?, &expected, &case);
    }
    Ok(())
}

#[test]
fn histograms_follow_their_edges() -> Result<()> {
    histograms::<f32>(1)?;
    histograms::<f64>(2)?;
    let x = DeviceArray::from_slice(&device(), [4], &[3_u8, 3, 4, 255])?;
    assert_eq!(x.histogram(2, 3.0..=3.0).to_vec()?, [0, 2]);
    assert_eq!(x.slice(s![..0]).histogram(2, 0.0..=1.0).to_vec()?, [0, 0]);
    assert!(!x.histogram(256, 0.0..=256.0).explain()?.contains("bad input"));
    Ok(())
}

#[test]
fn bins_are_counted_and_weighed() -> Result<()> {
    let rng = &mut Rng::with_seed(1);
    for shape in SHAPES {
        let bins = [1, 10, 20_000][rng.usize(..3)];
        let host = ArrayD::from_shape_simple_fn(shape, || rng.i32(0..bins as i32));
        let weights = host.map(|_| f64::from(rng.i8(..)));
        let (mut counts, mut sums) = (vec![0; bins], vec![0.0; bins]);
        for (&bin, weight) in host.iter().zip(&weights) {
            counts[bin as usize] += 1;
            sums[bin as usize] += weight;
        }
        let (x, sharded) = (upload(&host)?, shard(rng, &host)?);
        assert_eq!(x.bincount(bins).to_vec()?, counts);
        assert_eq!(sharded.bincount(bins).to_vec()?, counts);
        assert_eq!(x.bincount_weighted(bins, upload(&weights)?).to_vec()?, sums);
        assert_eq!(sharded.bincount_weighted(bins, shard(rng, &weights)?).to_vec()?, sums);
    }
    Ok(())
}

fn refusals<P: Place>(x: &Array<i32, P>, out: &mut Array<i64, P>) -> Result<()> {
    fails_with(out.assign(x.bincount(3)), &["bincount", "index -1", "length 3"]);
    fails_with(out.assign((x + 2).cast::<u8>().bincount(3)), &["bincount", "index 4"]);
    fails_with(out.assign(x.take(0, x * 2).cast::<i64>()), &["take", "index 4", "length 3"]);
    fails_with(x.take_along_axis(0, x - 3).eval(), &["take_along_axis", "index -4"]);
    assert_eq!(out.view().to_vec()?, [7; 3]);

    fails_with(x.bincount(0).eval(), &["bincount", "[0]"]);
    fails_with(x.bincount(usize::MAX).eval(), &["bincount", &usize::MAX.to_string()]);
    fails_with(x.bincount_weighted(3, x.slice(s![..2])).eval(), &["bincount", "[2]", "[3]"]);
    fails_with(x.take(1, x).eval(), &["take", "axis 1"]);
    fails_with(x.take_along_axis(0, x.insert_axis(0)).eval(), &["take_along_axis", "[1, 3]"]);
    fails_with(x.extract(x.slice(s![..2]).less(0)), &["extract", "[2]", "[3]"]);
    fails_with(x.histogram(0, 0.0..=1.0).eval(), &["histogram", "0 bins"]);
    fails_with(x.histogram(usize::MAX, -1.0..=1.0).eval(), &["histogram", "too narrow"]);
    for (first, last) in [(1.0, 0.0), (0.0, f64::INFINITY), (f64::NAN, 1.0), (f64::MIN, f64::MAX)] {
        fails_with(
            x.histogram(2, first..=last).eval(),
            &["histogram", &format!("{first:?}..={last:?}")],
        );
    }
    Ok(())
}

#[test]
fn bad_input_is_named_and_writes_nothing() -> Result<()> {
    let (device, devices, split) = (device(), devices(), Split::axis(0));
    let x = DeviceArray::from_slice(&device, [3], &[0, -1, 2])?;
    refusals(&x, &mut DeviceArray::full(&device, [3], 7)?)?;
    let x = ShardedArray::from_slice(&devices, [3], split, &[0, -1, 2])?;
    refusals(&x, &mut ShardedArray::from_slice(&devices, [3], split, &[7; 3])?)
}
