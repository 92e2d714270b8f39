//! What sharded work costs in memory, bytes moved and kernels.

use ndcuda::prelude::*;
use ndcuda::{Result, Sharded};

use crate::common;

type C = Complex<f64>;

/// Values that depend on the global index alone, made where they lie.
pub fn waves<P: Place>(mut x: Array<f64, P>) -> Result<Array<f64, P>> {
    x.update(|x| {
        let axes = 0..x.shape().unwrap().len();
        let phase = axes.fold(Expr::from(1), |sum, axis| (sum * 31 + x.indices(axis)) * 17 % 1009);
        phase.cast::<f64>() / 1009.0
    })?;
    Ok(x)
}

pub fn sharded(devices: &Devices, shape: &[usize], axis: usize) -> Result<ShardedArray<f64>> {
    waves(ShardedArray::new(devices, shape, Split::axis(axis))?)
}

/// The bytes that all devices receive while `work` runs, and the most that one holds.
pub fn cost<R>(devices: &Devices, work: impl FnOnce() -> Result<R>) -> Result<(R, usize, usize)> {
    let received =
        || devices.iter().map(|device| device.work().received_bytes as usize).sum::<usize>();
    for device in devices {
        device.reclaim()?;
        device.reset_peak_memory();
    }
    let before = received();
    let result = work()?;
    let peak = devices.iter().map(|device| device.memory().peak_bytes).max().unwrap();
    Ok((result, received() - before, peak))
}

#[test]
fn four_devices_transform_what_none_could_hold() -> Result<()> {
    let (devices, shape) = (common::private_devices(4), [128, 128, 64]);
    let bytes = size_of::<C>() * shape.iter().product::<usize>();
    let whole = || waves(DeviceArray::new(&common::device(), shape)?);
    let expected = whole()?.fft(..).to_vec()?;
    devices.iter().for_each(|device| device.set_memory_limit(Some(3 * bytes / 4)));
    assert!(matches!(DeviceArray::<C>::new(&devices[0], shape), Err(Error::OutOfMemory { .. })));
    for direct in [true, false] {
        devices.iter().for_each(|device| device.set_direct_copies(direct));
        let x = sharded(&devices, &shape, 0)?.cast::<C>().eval()?;
        let found = x.fft(..).to_vec()?;
        assert!(
            found.iter().zip(&expected).all(|(found, expected)| (found - expected).norm() < 1e-8)
        );
    }
    Ok(())
}

#[test]
fn a_transform_peaks_at_three_shards_and_moves_one_transpose() -> Result<()> {
    let devices = common::private_devices(4);
    let check = |name: &str, bytes: usize, received: usize, peak: usize| {
        assert_eq!(received, bytes / 4 * 3, "{name}");
        let shards = peak as f64 / (bytes / 4) as f64;
        println!("{name}: a peak of {shards:.2} shards");
        assert!(shards <= 3.0, "{name}: a peak of {shards:.2} shards");
    };
    for (shape, len) in [(&[128, 128, 64][..], 126), (&[1024, 1024], 2046)] {
        let bytes = size_of::<C>() * shape.iter().product::<usize>();
        let x = sharded(&devices, shape, 0)?.cast::<C>().eval()?;
        let (spectrum, received, peak) = cost(&devices, || x.fft(..).eval())?;
        check("fft", bytes, received, peak);
        drop(x);
        let (mut x, received, peak) = cost(&devices, || spectrum.ifft(..).eval())?;
        check("ifft", bytes, received, peak);
        let ((), received, peak) = cost(&devices, || x.assign((&spectrum * 2.0).ifft(..)))?;
        check("ifft into an array", bytes, received, peak);
        drop(x);
        let (real, received, peak) = cost(&devices, || spectrum.irfft(.., len).eval())?;
        check("irfft", bytes, received, peak);
        drop(spectrum);
        let (spectrum, received, peak) = cost(&devices, || real.rfft(..).eval())?;
        check("rfft", bytes, received, peak);
        drop(real);
        let (_, received, peak) = cost(&devices, || spectrum.resplit(Split::axis(0)))?;
        check("resplit", bytes, received, peak);
    }
    Ok(())
}

/// Large enough for several chunks, with lengths that leave shards and chunks uneven.
#[test]
fn chunked_transforms_match_one_device() -> Result<()> {
    let devices = common::private_devices(3);
    let cases: [(&[usize], usize, &[usize]); 5] = [
        (&[61, 70, 130], 0, &[0, 1, 2]),
        (&[3, 50, 55, 65], 1, &[1, 2, 3]),
        (&[70, 61, 66], 2, &[0, 1, 2]),
        (&[5, 100_000], 0, &[1, 0]),
        (&[360_360], 0, &[0]),
    ];
    for (case, (shape, split, axes)) in cases.into_iter().enumerate() {
        devices.iter().for_each(|device| device.set_direct_copies(case % 2 == 0));
        let x = sharded(&devices, shape, split)?;
        let spectrum = x.rfft(axes).eval()?;
        let expected = x.to_device(&devices[0])?.rfft(axes).eval()?;
        assert!((spectrum.to_device(&devices[0])? - expected).abs().max(..).item()? < 1e-8);
        let back = spectrum.irfft(axes, shape[axes[axes.len() - 1]]);
        assert!((back - &x).abs().max(..).item()? < 1e-12, "{shape:?}");
    }
    Ok(())
}

#[test]
fn a_chunked_resplit_keeps_every_value() -> Result<()> {
    let devices = common::private_devices(3);
    for shape in [[61, 70, 130], [2, 500, 700], [1, 700, 900], [11, 2, 30_000]] {
        let expected = waves(DeviceArray::new(&devices[0], shape)?)?.to_vec()?;
        for (from, to) in [(0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1)] {
            let moved = sharded(&devices, &shape, from)?.resplit(Split::axis(to))?;
            assert!(moved.to_vec()? == expected, "{shape:?} from {from} to {to}");
        }
    }
    Ok(())
}

#[test]
fn a_resplit_to_the_first_axis_packs_nothing() -> Result<()> {
    let devices = common::private_devices(2);
    let x = sharded(&devices, &[128, 64, 128], 1)?;
    devices[0].set_direct_copies(false);
    let before = devices[0].work().kernels;
    x.resplit(Split::axis(0))?;
    assert_eq!(devices[0].work().kernels - before, 8, "one to unpack each chunk");
    Ok(())
}

#[test]
fn only_what_is_needed_moves() -> Result<()> {
    let devices = common::private_devices(3);
    let mut x = sharded(&devices, &[30, 100], 0)?;
    let moved = |x: Expr<f64, Sharded>| cost(&devices, || x.eval()).unwrap().1 / size_of::<f64>();
    assert_eq!(moved(x.fft(1).re() * x.fftfreq(0, 1.0) - x.mean(Keep(1))), 0);
    assert_eq!(moved(x.slice(s![..;2, ..]).t()), 0);
    assert_eq!(moved(x.reshape([3, 1000])), 0);
    assert_eq!(moved(x.sum(..)), 2 + 2);
    assert_eq!(moved(x.slice(s![2.., ..]) - x.slice(s![..28, ..])), 2 * 200);

    // Local work is fused, and a transform that two exchanges read runs once.
    let before = devices[1].work();
    x.update(|x| (&x * 2.0 + x.indices(0).cast::<f64>()).sqrt())?;
    assert_eq!(devices[1].work().kernels, before.kernels + 1);
    // A host leaves a prime length to the library, and a GPU a shard of under 64 elements.
    let len = if devices[1].backend() == ndcuda::Backend::Host { 101 } else { 5 };
    let spectrum = x.fft(Fft::over(1).lengths([len])) * 2.0;
    (spectrum.roll(0, 3) + spectrum.sum(0) + &spectrum).eval()?;
    assert_eq!(devices[1].work().transforms, before.transforms + 1);
    Ok(())
}
