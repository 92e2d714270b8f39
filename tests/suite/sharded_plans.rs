//! What the programs of sharded calls move and launch, and what they do when memory runs out.

use ndcuda::prelude::*;
use ndcuda::{Backend, Result, Sharded};

use crate::common;
use crate::sharded_costs::{cost, sharded, waves};

type C = Complex<f64>;
const MIB: usize = 1 << 20;

/// The devices under test if there are several, as only those can be peers. Else some new ones.
pub fn several() -> Devices {
    Some(common::devices())
        .filter(|all| all.len() > 1)
        .unwrap_or_else(|| common::private_devices(3))
}

fn moved(devices: &Devices, work: impl FnOnce() -> Result<()>) -> Result<usize> {
    Ok(cost(devices, work)?.1)
}

/// The kernels and library transforms that one device launches.
pub fn launches(device: &Device, work: impl FnOnce() -> Result<()>) -> Result<u64> {
    let count = || device.work().kernels + device.work().transforms;
    let before = count();
    work().map(|()| count() - before)
}

fn stages<T: Element>(x: &Expr<T, Sharded>) -> usize {
    x.explain().unwrap().split(' ').next().unwrap().parse().unwrap()
}

/// Runs `test` with direct links, with none, and with one device that has none.
fn on_each_route(devices: &Devices, mut test: impl FnMut() -> Result<()>) -> Result<()> {
    [0, devices.len(), 1].into_iter().try_for_each(|cut_off| {
        devices.iter().enumerate().for_each(|(at, device)| device.set_direct_copies(at >= cut_off));
        test()
    })
}

#[track_caller]
pub fn assert_near(found: Vec<C>, expected: Vec<C>) {
    let scale = expected.iter().fold(1.0, |most, x| x.norm().max(most));
    assert_eq!(found.len(), expected.len());
    assert!(found.iter().zip(&expected).all(|(x, y)| (x - y).norm() < 1e-11 * scale));
}

#[test]
fn a_halo_moves_once_whatever_the_order_of_the_terms() -> Result<()> {
    fn star<P: Place>(u: &Array<f64, P>, axes: [usize; 3]) -> Expr<'_, f64, P> {
        let at = |axis: usize, d: isize| {
            let [i, j, k] = [0, 1, 2].map(|a| if a == axis { d } else { 0 });
            u.slice(s![3 + i..37 + i, 3 + j..9 + j, 3 + k..9 + k])
        };
        let terms = (1..4).flat_map(|d| axes.map(|axis| at(axis, d) * 0.5 + at(axis, -d)));
        terms.fold(at(0, 0), |sum, term| sum + term)
    }
    let (devices, shape) = (common::private_devices(4), [40, 12, 12]);
    let (u, mut out) = (sharded(&devices, &shape, 0)?, sharded(&devices, &shape, 0)?);
    let whole = u.to_device(&devices[0])?;
    on_each_route(&devices, || {
        for axes in [[0, 1, 2], [2, 1, 0]] {
            let inner = s![3..-3, 3..-3, 3..-3];
            let bytes = moved(&devices, || out.slice_mut(inner)?.assign(star(&u, axes)))?;
            assert_eq!(bytes, 3 * 2 * 3 * 6 * 6 * 8, "three planes each way over three borders");
            assert!(
                (out.slice(inner).eval()?.to_device(&devices[0])? - star(&whole, axes))
                    .abs()
                    .max(..)
                    .item()?
                    < 1e-12
            );
        }
        // Rolls, pads and windows share theirs too.
        let sums = u.pad([(2, 2), (0, 0), (0, 0)], Pad::Wrap).windows(0, 5, 1).sum(-1);
        let bytes = moved(&devices, || out.assign(u.roll(0, 1) + u.roll(0, -2) + sums))?;
        assert_eq!(bytes, 4 * 2 * 2 * 12 * 12 * 8);
        Ok(())
    })
}

#[test]
fn a_large_stencil_starts_on_its_interior_while_halos_are_copied() -> Result<()> {
    fn smooth<P: Place>(u: &Array<f32, P>) -> Expr<'_, f32, P> {
        u.roll(0, 2) + u.roll(0, -1) * 0.5 + u.roll(2, 1) - u
    }
    for devices in [Devices::open("host:2")?, several()] {
        let u = sharded(&devices, &[12 * devices.len(), 256, 512], 0)?.cast::<f32>().eval()?;
        let text = smooth(&u).explain()?;
        let (first, second) = text.split_once("Stage 2").unwrap();
        let kernels = Vec::from_iter(second.lines().filter(|line| line.contains("kernel over")));
        assert!(first.contains("are copied"), "{text}");
        assert!(kernels[0].contains("[9, ") || kernels[0].contains("[2304, "), "{text}");
        assert!(kernels.len() > 1 && !kernels[0].contains("select"), "{text}");
        assert!(smooth(&u).to_vec()? == smooth(&u.to_device(&devices[0])?).to_vec()?);
    }
    Ok(())
}

#[test]
fn values_that_are_rolled_apart_share_their_kernel() -> Result<()> {
    fn stream<P: Place>(f: &Array<f64, P>) -> Expr<'_, f64, P> {
        let mean = (f.sum(0) * 0.25).sin();
        let steps = (0..).zip([(0, 0), (1, 0), (-1, 1), (0, -1)]);
        stack(0, steps.map(|(q, (x, y))| (f.index_axis(0, q) + &mean).roll(0, x).roll(1, y)))
    }
    let f = sharded(&Devices::open("host:3")?, &[4, 96, 40], 1)?;
    let text = stream(&f).explain()?;
    assert!(text.contains("kernel over [30, 40]: add ×8, mul, sin, store ×4"), "{text}");
    let f = sharded(&several(), &[4, 96, 40], 1)?;
    let whole = f.to_device(&f.devices()[0])?;
    assert_near(stream(&f).cast().to_vec()?, stream(&whole).cast().to_vec()?);
    Ok(())
}

#[test]
fn a_large_value_is_written_by_the_kernel_that_reduces_it() -> Result<()> {
    let devices = common::private_devices(3);
    let (u, mut next) = (sharded(&devices, &[768, 512], 0)?, sharded(&devices, &[768, 512], 0)?);
    let mut change = ShardedArray::<f64>::new(&devices, [], Split::replicated())?;
    let mean = || (u.roll(1, 1) + u.roll(1, -1) + u.roll(0, 1) + u.roll(0, -1)) * 0.25;
    let greatest = |mean: &Expr<f64, Sharded>| (mean - &u).abs().max(..).item();
    on_each_route(&devices, || {
        let mean = mean();
        let sweep = || (&mut next, &mut change).assign((&mean, (&mean - &u).abs().max(..)));
        let ((), _, peak) = cost(&devices, sweep)?;
        assert!(peak < 5 * MIB / 2, "{peak} bytes, for two shards of 1 MiB");
        assert!(next.to_vec()? == mean.to_vec()? && change.item()? == greatest(&mean)?);
        Ok(())
    })
}

#[test]
fn a_long_lazy_graph_launches_what_its_steps_would() -> Result<()> {
    fn heat<'a>(
        u: Expr<'a, f64, Sharded>,
        rate: &Expr<'a, f64, Sharded>,
    ) -> Expr<'a, f64, Sharded> {
        (u.roll(0, 1) + u.roll(0, -1) + u.roll(1, 1) + u.roll(1, -1) - &u * 4.0) * rate + &u
    }
    let devices = common::private_devices(3);
    let (mut x, mut y) = (sharded(&devices, &[96, 64], 0)?, sharded(&devices, &[96, 64], 0)?);
    let rates = waves(ShardedArray::new(&devices, [64], Split::replicated())?)?;
    let mut rate = (&rates * 0.2).eval()?;
    let stepped = launches(&devices[0], || {
        (0..24).try_for_each(|_| {
            rate.update(|rate| rate.sin())?;
            x.update(|x| heat(x, &rate.view()))
        })
    })?;
    let lazy = launches(&devices[0], || {
        y.update(|y| {
            let start = (y, &rates * 0.2);
            (0..24).fold(start, |(y, rate), _| (heat(y, &rate.sin()), rate.sin())).0
        })
    })?;
    assert!(lazy <= stepped + stepped / 4, "{lazy} lazily, and {stepped} step by step");
    assert!((&x - &y).abs().max(..).item()? < 1e-12);
    Ok(())
}

#[test]
fn the_order_of_operands_does_not_change_what_moves() -> Result<()> {
    let devices = common::private_devices(4);
    let new = |axis| sharded(&devices, &[16; 3], axis)?.cast::<C>().eval();
    let (x, k, mut y, transpose) = (new(0)?, new(0)?, new(0)?, 16 * 16 * 16 * 16 / 4 * 3);
    assert_eq!(moved(&devices, || y.assign((x.fft(..) * &k).ifft(..)))?, 3 * transpose);
    assert_eq!(moved(&devices, || y.assign((&k * x.fft(..)).ifft(..)))?, 3 * transpose);
    // Operands that lie together are combined before they move.
    let (a, b) = (new(1)?, new(1)?);
    assert_eq!(moved(&devices, || y.assign((&x + &k) * (&a * &b + &a)))?, transpose);
    assert_eq!(moved(&devices, || y.assign((&a * &b + &a) * (&x + &k)))?, transpose);
    assert_eq!(moved(&devices, || y.assign(x.flip(0) * k.flip(0) + x.flip(0)))?, transpose / 3 * 4);
    Ok(())
}

#[test]
fn the_columns_of_a_reshaped_row_move_once() -> Result<()> {
    let devices = common::private_devices(4);
    let (x, mut y) = (sharded(&devices, &[64 * 32], 0)?, sharded(&devices, &[64, 32], 1)?);
    let transpose = 64 * 32 * 8 / 4 * 3;
    assert_eq!(moved(&devices, || y.assign(x.reshape([64, 32])))?, transpose);
    assert!(y.to_vec()? == x.to_vec()?);
    assert_eq!(moved(&devices, || y.update(|y| y + x.reshape([64, 32]).sin()))?, transpose);
    Ok(())
}

#[test]
fn independent_exchanges_share_their_stages() -> Result<()> {
    let devices = common::private_devices(4);
    let [x, y, z] = [0; 3].map(|axis| sharded(&devices, &[32, 32], axis).unwrap());
    let [x, y, z] = [&x, &y, &z].map(|x| x.rfft(..));
    // By copies, each exchange also has a stage that unpacks.
    let direct = devices[0].backend() == Backend::Host;
    let filtered = stages(&(&x * 2.0).irfft(.., 32));
    assert!(filtered == 3 || !direct && filtered == 4, "{filtered} stages");
    assert_eq!(stages(&(x * y + z).irfft(.., 32)), filtered);
    Ok(())
}

#[test]
fn explain_tells_the_bytes_and_the_route() -> Result<()> {
    let devices = Devices::open("host:4")?;
    let x = sharded(&devices, &[64, 32], 0)?;
    let text = x.fft(..).explain()?;
    assert!(text.starts_with("2 stages on 4 devices, moving 24.0 KiB between them"), "{text}");
    assert!(text.contains("store 24.0 KiB in their peers") && text.contains("  1. "), "{text}");
    assert_eq!(moved(&devices, || x.fft(..).eval().map(drop))?, 24 << 10);
    devices[0].set_direct_copies(false);
    let text = x.fft(..).explain()?;
    assert!(text.contains("store 12.0 KiB in their peers; then 12.0 KiB are copied, in 6 pieces"));
    Ok(())
}

#[test]
fn lone_transforms_take_any_length() -> Result<()> {
    let devices = common::private_devices(3);
    // Small, prime, and large enough to be factored.
    for len in [5, 36, 70_001, 140_000] {
        let x = sharded(&devices, &[len], 0)?;
        let whole = x.to_device(&devices[0])?;
        let spectrum = x.fft(0).eval()?;
        assert!(spectrum.shards().all(|shard| shard.len().abs_diff(len / 3) <= 1));
        assert_near(spectrum.to_vec()?, whole.fft(0).to_vec()?);
        assert_near(x.rfft(0).to_vec()?, whole.rfft(0).to_vec()?);
        assert_near(x.rfft(0).irfft(0, len).cast().to_vec()?, whole.cast().to_vec()?);
    }
    Ok(())
}

#[test]
fn large_reductions_are_folded_in_shares() -> Result<()> {
    let devices = common::private_devices(3);
    let x = sharded(&devices, &[5, 20_001], 0)?;
    let whole = x.to_device(&devices[0])?;
    on_each_route(&devices, || {
        let (found, bytes, _) = cost(&devices, || x.max(0).eval())?;
        assert_eq!((found.to_vec()?, bytes), (whole.max(0).to_vec()?, 4 * 20_001 * 8));
        assert_eq!(x.argmin(0).to_vec()?, whole.argmin(0).to_vec()?);
        Ok(())
    })
}

/// Gathers from and adds to `[len, 3]` at `count` indices, and gives the bytes that each moves.
fn indexing(
    devices: &Devices,
    (len, count): (usize, usize),
    index: impl Fn(i64) -> i64,
) -> Result<[usize; 2]> {
    let indices = Vec::from_iter((0..count as i64).map(index));
    let at = ShardedArray::from_slice(devices, [count], Split::axis(0), &indices)?;
    let mut x = (sharded(devices, &[len, 3], 0)? * 1009.0).round().eval()?;
    let (mut whole, whole_at) = (x.to_device(&devices[0])?, at.to_device(&devices[0])?);
    let (picked, gathered, _) = cost(devices, || x.gather([&at]).eval())?;
    let expected = whole.gather([&whole_at]).eval()?;
    assert!(picked.to_vec()? == expected.to_vec()?);
    let added = moved(devices, || x.add_at([&at], &picked))?;
    whole.add_at([&whole_at], &expected)?;
    assert!(x.to_vec()? == whole.to_vec()?);
    Ok([gathered, added])
}

#[test]
fn indices_move_no_more_than_they_must() -> Result<()> {
    const ROW: usize = 3 * 8;
    let devices = common::private_devices(4);
    on_each_route(&devices, || {
        assert_eq!(indexing(&devices, (4000, 4000), |i| i)?, [0; 2], "local");
        assert_eq!(indexing(&devices, (4000, 4000), |i| i - 4000)?, [0; 2], "from the end");
        let near = indexing(&devices, (4000, 8000), |i| (i / 2 + i % 15 - 7) % 4000)?;
        assert_eq!(near, [4 * 2 * 8 * ROW; 2], "eight rows on each side, round the ends too");
        let many = indexing(&devices, (400, 8000), |i| i * 7919 % 400)?;
        assert_eq!(many, [3 * 400 * ROW; 2], "the array moves");
        let few = indexing(&devices, (4000, 40), |i| i * 7919 % 4000)?;
        assert!(few.iter().all(|&bytes| bytes <= 4 * 40 * (8 + ROW)), "the indices move: {few:?}");
        let equal = indexing(&devices, (4000, 3200), |i| i * 7919 % 4000)?;
        assert!(equal.iter().all(|&bytes| bytes <= 3 * 3200 * (8 + ROW)), "{equal:?}");
        Ok(())
    })
}

#[test]
fn a_permutation_needs_a_few_shards_on_each_device() -> Result<()> {
    let count = if common::device().backend() == Backend::Host { 16 } else { 4 };
    let (devices, len) = (common::private_devices(count), count * MIB / 32);
    let (x, mut y) = (sharded(&devices, &[len], 0)?, sharded(&devices, &[len], 0)?);
    let order = (x.indices(0) * 7919) % len as i64;
    let ((), _, peak) = cost(&devices, || y.assign(x.gather([order])))?;
    assert!(peak <= 8 * MIB / 4, "{peak} bytes");
    let (x, y) = (x.to_vec()?, y.to_vec()?);
    assert!((0..len).all(|at| y[at] == x[at * 7919 % len]));
    Ok(())
}

/// Tries a write with more and more memory on the last device. Until it succeeds, nothing changes.
fn under_rising_limits(
    x: &mut ShardedArray<C>,
    write: impl Fn(&mut ShardedArray<C>) -> Result<()>,
) -> Result<()> {
    let (old, last) = (x.view().eval()?, x.devices()[x.devices().len() - 1].clone());
    let mut expected = old.view().eval()?;
    write(&mut expected)?;
    let [old, expected] = [old, expected].map(|array| array.to_vec().unwrap());
    x.devices().iter().try_for_each(Device::reclaim)?;
    let (held, step) = (last.memory().live_bytes, x.len() * 16 / x.devices().len() / 3);
    let mut failures = 0;
    let outcome = loop {
        last.set_memory_limit(Some(held + failures * step));
        let outcome = write(x);
        last.set_memory_limit(None);
        if !matches!(outcome, Err(Error::OutOfMemory { .. })) {
            break outcome;
        }
        failures += 1;
        assert!(x.to_vec()? == old, "failure {failures} wrote");
    };
    outcome?;
    assert!(failures > 0 && x.to_vec()? == expected, "after {failures} failures");
    Ok(())
}

#[test]
fn a_call_that_fails_for_memory_on_one_device_writes_to_none() -> Result<()> {
    let devices = common::private_devices(3);
    let new = |shape: &[usize], axis| sharded(&devices, shape, axis)?.cast::<C>().eval();
    on_each_route(&devices, || {
        let mut x = new(&[60, 50], 0)?;
        under_rising_limits(&mut x, |x| x.update(|x| x.roll(1, 1) + x.flip(1)))?;
        under_rising_limits(&mut x, |x| x.update(|x| x.roll(0, 1) + x.fft(..)))?;
        // Shards of this size are transformed in the destination itself, in several stages.
        let (signal, mut x) = (new(&[96, 66, 64], 0)?, new(&[96, 66, 64], 1)?);
        under_rising_limits(&mut x, |x| x.assign(signal.fft(..)))
    })
}

#[test]
fn a_loop_that_runs_ahead_stops_allocating() -> Result<()> {
    let devices = common::private_devices(3);
    let mut x = sharded(&devices, &[48, 48], 0)?;
    let allocations = || devices.iter().map(|device| device.memory().allocations).sum::<u64>();
    let mut steps =
        |count| (0..count).try_for_each(|_| x.update(|x| x.rfft(..).irfft(.., 48).roll(0, 1)));
    steps(3)?;
    let before = allocations();
    steps(50)?;
    assert_eq!(allocations(), before);
    Ok(())
}
