//! Sharded arrays: making and taking them apart, the splits of results, and refusals.

use std::sync::OnceLock;

use ndcuda::Result;
use ndcuda::prelude::*;

use crate::common;

fn three() -> &'static Devices {
    static THREE: OnceLock<Devices> = OnceLock::new();
    THREE.get_or_init(|| common::private_devices(3))
}

fn ramp(shape: &[usize], split: Split) -> ShardedArray<f64> {
    let values: Vec<_> = (0..shape.iter().product()).map(|i: usize| i as f64).collect();
    ShardedArray::from_slice(three(), shape, split, &values).unwrap()
}

fn ranges<T: Element>(x: &ShardedArray<T>, axis: usize) -> Vec<std::ops::Range<usize>> {
    x.shards().map(|shard| shard.ranges()[axis].clone()).collect()
}

#[track_caller]
fn refused<T>(result: Result<T>, words: &str) {
    let error = result.err().expect("it was accepted").to_string();
    assert!(error.contains(words), "{error}");
}

#[test]
fn shards_are_even_and_know_their_ranges() -> Result<()> {
    let mut x = ramp(&[2, 7], Split::axis(1));
    assert_eq!(ranges(&x, 1), [0..3, 3..5, 5..7]);
    assert_eq!(ranges(&x.resplit(Split::axis(0))?, 0), [0..1, 1..2, 2..2]);
    assert!(x.shards().map(|shard| shard.device().clone()).eq(three().iter().cloned()));
    assert!(
        format!("{x:?}").starts_with("ShardedArray<f64> { shape: [2, 7], split: Split::axis(1)")
    );

    x.shards_mut()?.nth(1).unwrap().copy_from_slice(&[-1.0; 4])?;
    assert_eq!(x.index_axis(0, 1).to_vec()?, [7.0, 8.0, 9.0, -1.0, -1.0, 12.0, 13.0]);
    assert_eq!(x.into_shards()[2].to_vec()?, [5.0, 6.0, 12.0, 13.0]);
    Ok(())
}

#[test]
fn given_shards_keep_their_lengths_and_order() -> Result<()> {
    let part = |at: usize, len: usize| DeviceArray::full(&three()[at], [len], at as i32);
    let x = ShardedArray::from_shards([part(2, 4)?, part(0, 0)?, part(1, 1)?], 0)?;
    assert_eq!(x.to_vec()?, [2, 2, 2, 2, 1]);
    assert_eq!(ranges(&(&x + 1).eval()?, 0), [0..4, 4..4, 4..5]);
    assert_eq!(ranges(&x.slice(s![1..]).eval()?, 0), [0..2, 2..3, 3..4]);
    assert_eq!(ranges(&x.resplit(Split::axis(0))?, 0), [0..2, 2..4, 4..5]);
    Ok(())
}

#[test]
fn results_have_the_documented_splits() -> Result<()> {
    let one = Devices::new([three()[0].clone()])?;
    for devices in [three(), &one] {
        let new =
            |shape: &[usize], axis| ShardedArray::<f64>::new(devices, shape, Split::axis(axis));
        let (x, small) = (new(&[6, 8, 10], 0)?, new(&[8, 10], 1)?);
        let split = |x: Expr<f64, ndcuda::Sharded>| x.eval().unwrap().split().along();
        assert_eq!(split(&small + &x), Some(0));
        assert_eq!(split(&small * 2.0), Some(1));
        assert_eq!(split(x.t()), Some(2));
        assert_eq!(split(x.index_axis(0, 3)), Some(1));
        assert_eq!(split(x.reshape([48, 10])), Some(0));
        assert_eq!(split(stack(0, [&x, &x])), Some(1));
        assert_eq!((split(x.sum(0)), split(x.sum(1))), (None, Some(0)));
        assert_eq!(split(x.fftfreq(0, 1.0)), None);
        assert_eq!(split(new(&[2, 9], 0)?.roll(0, 1)), Some(0));
        assert_eq!(split(x.pad([(1, 1); 3], Pad::Edge)), Some(0));
        assert_eq!(split(x.sort(0)), Some(2));
        assert_eq!(split(x.gather([x.indices(0).reshape([6]).slice(s![..2])])), None);
        assert_eq!(split(x.matmul(small.t())), Some(0));
        assert_eq!(split(small.matmul(small.t())), None);
        assert_eq!(split(x.fft([1, 2]).re()), Some(0));
        assert_eq!(split(x.fft(0).re()), Some(2));
        assert_eq!(split(new(&[36], 0)?.fft(0).re()), Some(0));
        for axis in 0..3 {
            let x = new(&[6, 8, 10], axis)?;
            assert_eq!(split(x.rfft(..).re()), Some((axis + 1) % 3));
            assert_eq!(split(x.rfft(..).irfft(.., 10)), Some(axis));
            assert_eq!(split(x.ifft(..).fft(..).re()), Some(axis));
        }
    }
    Ok(())
}

#[test]
fn results_never_share_memory() -> Result<()> {
    let x = ramp(&[4, 4], Split::axis(0));
    let spectrum = x.fft(..);
    let (mut first, second) = (&spectrum, &spectrum).eval()?;
    let mut copy = x.resplit(Split::axis(0))?;
    (&mut first, &mut copy).assign((Complex::new(0.0, 0.0), 0.0))?;
    assert_eq!((second.slice(s![0, 0]).re().item()?, x.sum(..).item()?), (120.0, 120.0));
    Ok(())
}

#[test]
fn bad_arguments_are_refused() -> Result<()> {
    let devices = three();
    let on = |at: usize, shape: &[usize]| DeviceArray::<f64>::new(&devices[at], shape).unwrap();
    refused(ShardedArray::<u8>::new(devices, [4], Split::axis(1)), "axis 1 is out of range");
    refused(ShardedArray::<u8>::new(devices, [1 << 40, 1 << 40], Split::axis(0)), "limit");
    refused(ShardedArray::from_slice(devices, [4], Split::axis(0), &[1]), "[4] and [1]");
    refused(ShardedArray::<u8>::from_shards([], 0), "from_shards: no device");
    refused(ShardedArray::from_shards([on(0, &[1]), on(0, &[1])], 0), "given twice");
    refused(ShardedArray::from_shards([on(0, &[1, 2]), on(1, &[1, 3])], 0), "[1, 2] and [1, 3]");
    refused(ShardedArray::from_shards([on(0, &[1])], 1), "axis 1 is out of range");
    let built = |build: &(dyn Fn(&Device) -> Result<DeviceArray<f64>> + Sync)| {
        ShardedArray::from_fn(devices, [6], Split::axis(0), |device, _| build(device))
    };
    refused(built(&|device| DeviceArray::new(device, [3])), "[2] and [3]");
    refused(built(&|_| Ok(on(0, &[2]))), "one array is needed on each of");
    refused(devices.all_reduce_sum(&mut [on(0, &[1])]), "one array is needed on each of");
    refused(devices.all_reduce_sum(&mut [on(0, &[1]), on(1, &[2]), on(2, &[1])]), "[1] and [2]");

    let x = ramp(&[7], Split::axis(0));
    refused(ramp(&[7], Split::replicated()).shards_mut(), "must stay equal");
    let reversed = Devices::new(devices.iter().rev().cloned())?;
    refused((&x + ShardedArray::<f64>::new(&reversed, [7], Split::axis(0))?).eval(), "their order");
    let alone = |at: usize| ShardedArray::from_shards([on(at, &[7])], 0);
    refused(alone(0)?.assign(alone(1)? + 1.0), "their order");
    refused(alone(0)?.assign(&x + 1.0), "their order");
    refused(Expr::<f64, ndcuda::Sharded>::from(1.0).eval(), "reads no array");
    Ok(())
}

#[test]
fn a_bad_index_on_the_last_device_writes_nothing() -> Result<()> {
    let picks = ShardedArray::from_slice(three(), [3], Split::axis(0), &[0, 1, 6])?;
    for split in [Split::axis(0), Split::replicated()] {
        let (mut x, mut y) = (ramp(&[6], split), ramp(&[3], Split::axis(0)));
        refused(
            y.assign(x.gather([&picks]) + 5.0),
            "index 6 is out of range for an axis of length 6",
        );
        refused(x.add_at([&picks], 1.0), "index 6 is out of range for an axis of length 6");
        assert_eq!((x.sum(..).item()?, y.to_vec()?), (15.0, vec![0.0, 1.0, 2.0]));
    }
    Ok(())
}

#[test]
fn nan_wins_and_negative_zero_survives() -> Result<()> {
    let values = [5.0, -0.0, 1.0, f64::NAN, -3.0, f64::NAN];
    let mut x = ShardedArray::from_slice(three(), [6], Split::axis(0), &values)?;
    assert!(x.min(..).item()?.is_nan());
    assert_eq!(x.argmax(..).item()?, 3);
    let picks = ShardedArray::from_slice(three(), [2], Split::axis(0), &[1, 5])?;
    x.add_at([picks.slice(s![1..])], 1.0)?;
    assert_eq!(x.gather([&picks]).to_vec()?[0].to_bits(), (-0.0_f64).to_bits());
    Ok(())
}

#[test]
fn all_reduce_gives_the_same_bits_everywhere_and_every_time() -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut noise = || (0..1001).map(|_| (rng.f32() - 0.5) * 1e3).collect::<Vec<_>>();
    let terms = [noise(), noise(), noise()];
    let mut first = None;
    for _ in 0..3 {
        let mut sums =
            three().par_zip(&terms, |device, x| DeviceArray::from_slice(device, [1001], x))?;
        three().all_reduce_sum(&mut sums)?;
        for sum in sums {
            assert_eq!(sum.to_vec()?, *first.get_or_insert(sum.to_vec()?));
        }
    }
    for (at, sum) in first.unwrap().into_iter().enumerate() {
        assert!((sum - terms.iter().map(|x| x[at]).sum::<f32>()).abs() < 1e-3);
    }
    Ok(())
}

#[test]
fn deep_graphs_need_no_deep_stack() -> Result<()> {
    let x = ramp(&[6], Split::axis(0));
    let sum = (0..20_000).fold(x.view(), |sum, _| sum + 1.0);
    assert_eq!(sum.min(..).item()?, 20_000.0);
    let rolled = (0..300).fold(x.view(), |x, _| x.roll(0, 1).maximum(&x * 0.0));
    assert_eq!(rolled.to_vec()?, x.to_vec()?);
    Ok(())
}
