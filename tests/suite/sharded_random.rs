//! Random programs give the same values on sharded arrays as on one device.

use fastrand::Rng;
use ndcuda::Slice;
use ndcuda::prelude::*;

use crate::common;

/// One array on one device, and spread in some way over several.
pub struct Pair<T> {
    pub plain: DeviceArray<T>,
    pub sharded: ShardedArray<T>,
}

/// Replicated, evenly split, or cut at random points, which leaves some shards empty.
fn pair<T: Element>(
    rng: &mut Rng,
    devices: &Devices,
    shape: &[usize],
    value: impl Fn(&mut Rng) -> T,
) -> Pair<T> {
    let values: Vec<T> = (0..shape.iter().product()).map(|_| value(rng)).collect();
    let plain = DeviceArray::from_slice(&devices[0], shape, &values).unwrap();
    let axis = rng.usize(..shape.len().max(1));
    let sharded = match rng.u8(..6) {
        way if way == 0 || shape.is_empty() => plain.replicate(devices),
        1 | 2 if devices.rank_count() == 1 => {
            let mut cuts: Vec<_> = (1..devices.len()).map(|_| rng.usize(..=shape[axis])).collect();
            cuts.extend([0, shape[axis]]);
            cuts.sort();
            let parts = devices.iter().zip(cuts.windows(2)).map(|(device, cut)| {
                let part = plain.slice(along(shape.len(), axis, s![cut[0]..cut[1]][0]));
                part.eval().unwrap().to_device(device).unwrap()
            });
            ShardedArray::from_shards(parts, axis)
        }
        _ => ShardedArray::from_slice(devices, shape, Split::axis(axis), &values),
    };
    Pair { plain, sharded: sharded.unwrap() }
}

fn integers(rng: &mut Rng, devices: &Devices, shape: &[usize]) -> Pair<i64> {
    pair(rng, devices, shape, |rng| rng.i64(-9..10))
}

fn reals(rng: &mut Rng, devices: &Devices, shape: &[usize]) -> Pair<f64> {
    pair(rng, devices, shape, |rng| rng.f64() - 0.5)
}

fn along(rank: usize, axis: usize, slice: Slice) -> Vec<Slice> {
    (0..rank).map(|at| if at == axis { slice } else { s![..][0] }).collect()
}

fn shape(rng: &mut Rng, ranks: std::ops::RangeInclusive<usize>, least: usize) -> Vec<usize> {
    let len = |rng: &mut Rng| if rng.u8(..12) == 0 { least } else { rng.usize(1..9) };
    (0..rng.usize(ranks)).map(|_| len(rng)).collect()
}

fn slices(rng: &mut Rng, shape: &[usize]) -> Vec<Slice> {
    let slice = |&len: &usize| {
        let (start, step) = (rng.usize(..=len / 2), [1, 1, 2, 3, -1, -2][rng.usize(..6)]);
        let end = len - rng.usize(..=len / 3);
        if len > 0 && rng.u8(..5) == 0 { s![rng.usize(..len)][0] } else { s![start..end;step][0] }
    };
    shape.iter().map(slice).collect()
}

/// One more random operation. `other` has the shape of the first operand.
fn step<'a, P: Place>(
    rng: &mut Rng,
    x: Expr<'a, i64, P>,
    other: &'a Array<i64, P>,
) -> Expr<'a, i64, P> {
    let shape = x.shape().unwrap().to_vec();
    if shape.is_empty() || shape.len() > 5 {
        return x.sum(..) + other;
    }
    let (axis, count) = (rng.usize(..shape.len()), shape.iter().product::<usize>());
    let len = shape[axis];
    match rng.u8(..19) {
        0 | 1 => x.slice(slices(rng, &shape)),
        2 => {
            let mut order: Vec<_> = (0..shape.len()).collect();
            rng.shuffle(&mut order);
            x.permuted_axes(&order[..])
        }
        3 => {
            let (mut left, mut new) = (count, Vec::new());
            for _ in 0..rng.usize(..3) {
                let factors: Vec<_> = (1..=left.max(1)).filter(|len| left % len == 0).collect();
                new.push(factors[rng.usize(..factors.len())]);
                left /= new[new.len() - 1];
            }
            new.push(left);
            x.reshape(new)
        }
        4 if len > 0 => x.windows(axis, rng.usize(1..=len), rng.usize(1..3)),
        5 => x.roll(axis, rng.i32(-9..9)) - &x,
        6 if count > 0 && count < 500 => {
            let widths: Vec<_> = shape.iter().map(|_| (rng.usize(..3), rng.usize(..3))).collect();
            x.pad(widths, [Pad::Constant(7), Pad::Edge, Pad::Wrap, Pad::Reflect][rng.usize(..4)])
        }
        7 => concatenate(axis, [x.flip(axis), x.clone(), x.indices(axis).broadcast(&shape)]),
        8 => stack(axis, [&x * 2, x.flip(..)]),
        9 => x.sum(axis),
        10 if len > 0 => &x - x.max(Keep(axis)),
        11 if len > 0 => x.argmin(axis),
        12 if count > 0 => x.argmax(..) + x.greater(3).any(..).cast::<i64>() + &x,
        13 => x.cumsum(axis),
        14 => x.flip(axis).cumsum(axis) + x.indices(axis),
        15 if shape == other.shape() => x.less(other).select(&x, other * 3),
        16 if len > 0 => x.slice(along(shape.len(), axis, s![len - 1..][0])) * &x,
        17 if shape[0] > 0 && other.len() * count < 5000 => x.gather([other % shape[0] as i64]),
        _ => x.insert_axis(0).broadcast([&[2], &shape[..]].concat()) + 1,
    }
}

fn is_even<T: Element>(x: &ShardedArray<T>) -> bool {
    let Some(axis) = x.split().along() else { return true };
    let new = ShardedArray::<u8>::new(x.devices(), [x.shape()[axis]], Split::axis(0)).unwrap();
    x.shards().map(|shard| shard.shape()[axis]).eq(new.shards().map(|shard| shard.len()))
}

fn expressions(devices: &Devices, rng: &mut Rng) {
    let shape = shape(rng, 1..=3, 0);
    let (x, y) = (integers(rng, devices, &shape), integers(rng, devices, &shape));
    let (mut plain, mut sharded) = (x.plain.view(), x.sharded.view());
    for _ in 0..rng.usize(1..5) {
        plain = step(&mut rng.clone(), plain, &y.plain);
        sharded = step(rng, sharded, &y.sharded);
    }
    let (expected, result) = (plain.to_vec().unwrap(), sharded.eval().unwrap());
    assert_eq!(result.shape(), plain.shape().unwrap());
    assert_eq!(result.to_vec().unwrap(), expected);
    assert_eq!(sharded.to_vec().unwrap(), expected);
    assert!(is_even(&result) || !is_even(&x.sharded) || !is_even(&y.sharded));
    let split = Split::axis(rng.usize(..result.ndim().max(1)));
    let moved =
        result.resplit(if result.ndim() == 0 { Split::replicated() } else { split }).unwrap();
    assert_eq!(moved.to_device(&devices[0]).unwrap().to_vec().unwrap(), expected);
}

fn write<P: Place>(rng: &mut Rng, x: &mut Array<i64, P>, y: &mut Array<i64, P>) -> Vec<i64> {
    let (part, axis) = (slices(rng, x.shape()), rng.usize(..x.ndim()));
    match rng.u8(..4) {
        0 => x.slice_mut(&part).unwrap().assign(y.flip(..).slice(&part)),
        1 => x.slice_mut(&part).unwrap().update(|x| x.flip(..) + x.sum(..)),
        2 => x.update(|x| x.roll(axis, 1) - x.cumsum(axis) + &*y),
        _ => (&mut *x, &mut *y).update(|(x, y)| (y.flip(axis), x.roll(axis, -2) + y)),
    }
    .unwrap();
    stack(0, [&*x, &*y]).to_vec().unwrap()
}

fn writes(devices: &Devices, rng: &mut Rng) {
    let shape = shape(rng, 1..=3, 0);
    let (mut x, mut y) = (integers(rng, devices, &shape), integers(rng, devices, &shape));
    let expected = write(&mut rng.clone(), &mut x.plain, &mut y.plain);
    assert_eq!(write(rng, &mut x.sharded, &mut y.sharded), expected);
    assert_copies_equal(&x.sharded);
}

fn assert_copies_equal<T: Element>(x: &ShardedArray<T>) {
    if x.split() == Split::replicated() {
        let all = x.to_vec().unwrap();
        x.shards().for_each(|shard| assert_eq!(shard.to_vec().unwrap(), all));
    }
}

fn indexing(devices: &Devices, rng: &mut Rng) {
    let (whole, picks) = (shape(rng, 1..=3, 1), shape(rng, 0..=2, 0));
    let mut x = integers(rng, devices, &whole);
    let part = if rng.bool() { slices(rng, &whole) } else { vec![s![..][0]; whole.len()] };
    let shape = x.plain.slice(&part).shape().unwrap().to_vec();
    if shape.is_empty() || shape.contains(&0) {
        return;
    }
    let (indexed, bad) = (rng.usize(1..=shape.len()), i64::from(rng.u8(..5) == 0));
    let index =
        |&len: &usize| pair(rng, devices, &picks, |rng| rng.i64(-(len as i64)..len as i64 + bad));
    let indices: Vec<_> = shape[..indexed].iter().map(index).collect();
    let values = integers(rng, devices, &[&picks, &shape[indexed..]].concat());

    let expected = x.plain.slice(&part).gather(indices.iter().map(|x| &x.plain)).to_vec();
    let found = x.sharded.slice(&part).gather(indices.iter().map(|x| &x.sharded)).to_vec();
    let added = x
        .sharded
        .slice_mut(&part)
        .unwrap()
        .add_at(indices.iter().map(|x| &x.sharded), &values.sharded);
    assert_eq!(
        x.plain
            .slice_mut(&part)
            .unwrap()
            .add_at(indices.iter().map(|x| &x.plain), &values.plain)
            .is_ok(),
        added.is_ok()
    );
    for error in [found.as_ref().err(), added.as_ref().err()].into_iter().flatten() {
        assert!(error.to_string().contains("is out of range for an axis"), "{error}");
    }
    assert_eq!(found.ok(), expected.ok());
    assert_eq!(x.sharded.to_vec().unwrap(), x.plain.to_vec().unwrap());
    assert_copies_equal(&x.sharded);
}

fn assert_close<T: ndcuda::Float<Real = f64>>(found: &ShardedArray<T>, expected: &DeviceArray<T>) {
    assert_eq!(found.shape(), expected.shape());
    let found = found.to_device(expected.device()).unwrap();
    let error = (&found - expected).abs().sum(..).item().unwrap();
    assert!(error <= 1e-13 * (1.0 + expected.abs().sum(..).item().unwrap()), "off by {error}");
}

fn products(devices: &Devices, rng: &mut Rng) {
    let (sizes, batch) = (shape(rng, 3..=3, 0), shape(rng, 0..=1, 1));
    let mut operand = |matrix: &[usize], vector: usize| {
        let shape =
            [[&batch, matrix].concat(), matrix.to_vec(), vec![vector]][rng.usize(..5) / 2].clone();
        reals(rng, devices, &shape)
    };
    let (x, y) = (operand(&sizes[..2], sizes[1]), operand(&sizes[1..], sizes[1]));
    let found = x.sharded.matmul(&y.sharded).eval().unwrap();
    assert_close(&found, &x.plain.matmul(&y.plain).eval().unwrap());
    assert_copies_equal(&found);
}

fn transform<'a, P: Place>(
    rng: &mut Rng,
    x: &'a Array<f64, P>,
    y: &'a Array<f64, P>,
) -> Expr<'a, Complex<f64>, P> {
    let mut axes: Vec<_> = (0..x.ndim()).collect();
    rng.shuffle(&mut axes);
    axes.truncate(rng.usize(1..=x.ndim()));
    let halved = x.shape()[axes[axes.len() - 1]];
    let norm = [Norm::Backward, Norm::Ortho, Norm::Forward][rng.usize(..3)];
    let (over, z) = (Fft::over(&axes[..]).norm(norm), x + y * Complex::<f64>::I);
    match rng.u8(..6) {
        0 => z.fft(over),
        1 => z.ifft(over),
        2 => x.rfft(over),
        3 => z.irfft(over, (2 * halved - rng.usize(1..3)).max(1)).cast(),
        4 => x.fft(over.lengths(axes.iter().map(|_| rng.usize(1..11)).collect::<Vec<_>>())),
        _ => (x.flip(..).rfft(&over) * 2.0).irfft(&over, halved) + z.fft(&over).fftshift(..),
    }
}

fn transforms(devices: &Devices, rng: &mut Rng) {
    let shape = if rng.u8(..5) == 0 {
        vec![rng.usize(2..9) * rng.usize(2..9)]
    } else {
        shape(rng, 2..=4, 1)
    };
    let (x, y) = (reals(rng, devices, &shape), reals(rng, devices, &shape));
    let expected = transform(&mut rng.clone(), &x.plain, &y.plain).eval().unwrap();
    let lazy = transform(rng, &x.sharded, &y.sharded);
    let mut found = lazy.eval().unwrap();
    assert_close(&found, &expected);
    found.fill(Complex::new(f64::NAN, 0.0)).unwrap();
    found.assign(lazy).unwrap();
    assert_close(&found, &expected);
}

type Property = fn(&Devices, &mut Rng);

pub const PROPERTIES: [Property; 5] = [expressions, writes, indexing, products, transforms];

/// Names the case that a panic came from.
struct Case(u64, usize);

impl Drop for Case {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("seed {}, on {} devices", self.0, self.1);
        }
    }
}

pub fn check(property: Property, devices: &Devices, seed: u64) {
    let _case = Case(seed, devices.global_len());
    property(devices, &mut Rng::with_seed(seed));
}

/// Runs on one to four devices in any order, with direct copies and through pinned memory, and
/// sometimes with weights.
fn sweep(property: Property) {
    static POOL: std::sync::OnceLock<Devices> = std::sync::OnceLock::new();
    let pool = POOL.get_or_init(|| common::private_devices(4));
    pool[3].set_direct_copies(false);
    // On a GPU each new kernel has to be compiled.
    let cases = if pool[0].backend() == ndcuda::Backend::Host { 1000 } else { 25 };
    for seed in 0..cases {
        let mut devices = pool.to_vec();
        Rng::with_seed(seed).shuffle(&mut devices);
        devices.truncate([3, 2, 4, 3, 1][seed as usize % 5]);
        let mut devices = Devices::new(devices).unwrap();
        if seed % 7 == 6 {
            let weights = (0..devices.len()).map(|place| (seed as usize + place) % 4);
            devices = devices.weighted(weights).unwrap_or(devices);
        }
        check(property, &devices, seed);
    }
}

#[test]
fn expressions_match_one_device() {
    sweep(PROPERTIES[0]);
}

#[test]
fn writes_match_one_device() {
    sweep(PROPERTIES[1]);
}

#[test]
fn indexing_matches_one_device() {
    sweep(PROPERTIES[2]);
}

#[test]
fn products_match_one_device() {
    sweep(PROPERTIES[3]);
}

#[test]
fn transforms_match_one_device() {
    sweep(PROPERTIES[4]);
}
