//! Kernels' stores into other devices' memory: the waits that they take, and failures among them.

use super::sweep::{NEVER, Nth, Trap, injected};
use super::*;

fn ramp(devices: &Devices) -> ShardedArray<f64> {
    let values = Vec::from_iter((0..48 * 48).map(f64::from));
    ShardedArray::from_slice(devices, [48, 48], Split::axis(0), &values).unwrap()
}

/// Two all-to-alls and a halo, which together roll the array.
fn step(x: &mut ShardedArray<f64>) -> Result<()> {
    x.update(|x| x.rfft(..).irfft(.., 48).round().roll(0, 1))
}

#[test]
fn the_hosts_calls_grow_with_the_number_of_devices_and_not_its_square() {
    let calls = |count: usize| {
        let devices = Devices::open(&format!("host:{count}")).unwrap();
        let mut x = ramp(&devices);
        (0..3).for_each(|_| step(&mut x).unwrap());
        // No wait is spared by work that has run.
        let _stalled = Vec::from_iter(devices.iter().map(stall));
        let before = spy::calls_on_this_thread();
        step(&mut x).unwrap();
        spy::calls_on_this_thread() - before
    };
    let (few, many) = (calls(4), calls(16));
    assert!(many <= 5 * few, "{few} calls for 4 devices, and {many} for 16");
}

/// Host devices catch a store into memory that has been freed, and report it on the next call.
#[test]
fn any_call_of_an_exchange_can_fail() {
    let devices = Devices::open("host:3").unwrap();
    let mut expected = ramp(&devices).to_vec().unwrap();
    expected.rotate_right(48);
    let life = |nth: Nth| {
        let mut x = ramp(&devices);
        let trap = Trap::set(&devices, nth, &injected());
        let outcome = step(&mut x);
        devices.iter().for_each(|device| spy::watch(device.id(), |_| Ok(())));
        if let Err(error) = outcome {
            assert!(error.to_string().contains("injected"), "call {nth:?}: {error}");
            x = ramp(&devices);
            step(&mut x).unwrap();
        }
        assert!(x.to_vec().unwrap() == expected, "call {nth:?}");
        drop(x);
        for device in &devices {
            device.reclaim().unwrap();
            assert_eq!(device.memory().live_bytes, 0, "call {nth:?}");
        }
        trap.calls()
    };
    life(NEVER);
    let calls = life(NEVER);
    assert!(calls.iter().any(|call| call.0 == "wait"));
    calls.into_iter().for_each(|nth| drop(life(nth)));
}

/// As between contexts of one GPU, whose buffers are cached beside the shards.
#[test]
fn a_transform_by_direct_copies_peaks_at_three_shards() -> Result<()> {
    let devices = Devices::open("host:4")?;
    for (at, device) in devices.iter().enumerate() {
        devices[..at].iter().for_each(|other| _ = device.verdict_with(other).stores.set(false));
    }
    for (shape, len) in [(&[128, 128, 64][..], 126), (&[1024, 1024], 2046)] {
        let new = |axis| ShardedArray::<Complex<f64>>::new(&devices, shape, Split::axis(axis));
        let shard = 16 * shape.iter().product::<usize>() / 4;
        let check = |name: &str, work: &mut dyn FnMut() -> Result<()>| {
            devices.iter().try_for_each(Device::reclaim)?;
            devices.iter().for_each(Device::reset_peak_memory);
            work()?;
            let peak = devices.iter().map(|device| device.memory().peak_bytes).max().unwrap();
            assert!(peak <= 3 * shard, "{name} of {shape:?}: {peak} bytes, in shards of {shard}");
            Ok::<_, Error>(())
        };
        let spectrum = new(1)?;
        check("resplit", &mut || spectrum.resplit(Split::axis(0)).map(drop))?;
        check("irfft", &mut || spectrum.irfft(.., len).eval().map(drop))?;
        check("ifft", &mut || spectrum.ifft(..).eval().map(drop))?;
        let mut x = new(0)?;
        check("ifft into an array", &mut || x.assign((&spectrum * 2.0).ifft(..)))?;
        drop(spectrum);
        check("fft", &mut || x.fft(..).eval().map(drop))?;
    }
    Ok(())
}
