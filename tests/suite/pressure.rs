//! Memory that is short, churned or asked for in absurd amounts.

use std::sync::{Barrier, Mutex};
use std::thread;

use clap::Parser;
use ndcuda::prelude::*;
use rayon::prelude::*;

use crate::common::{device, private_device, private_devices};
use crate::scenarios::pressure::{caches_and_plans_give_way, pending_frees_give_way};
use crate::support::fails_with;

#[path = "../../examples/stress"]
mod stress {
    #[allow(dead_code)]
    pub mod run;
    mod worker;
}

const MIB: usize = 1 << 20;

/// Everything that the device was given has been dropped, and must now have been freed once.
#[track_caller]
fn assert_empty(device: &Device) {
    device.reclaim().unwrap();
    let (memory, stats) = (device.memory(), device.reclaimer());
    let held = memory.live_bytes + memory.pending_bytes + memory.cached_bytes;
    let frees = stats.device_frees + stats.unified_frees + stats.pinned_frees;
    assert_eq!((held, frees, stats.errors), (0, memory.allocations, 0), "{memory:?} {stats:?}");
}

#[test]
fn under_a_limit_all_that_can_gives_way() {
    let device = private_device();
    device.set_memory_limit(Some(8 * MIB));
    pending_frees_give_way(&device, 8 * MIB);
    // A host leaves a factor of 11 to the library, and a GPU an array of under 64 elements.
    let shape: fn(usize) -> [usize; 2] = match device.backend() {
        ndcuda::Backend::Host => |number| [16, 11 * number],
        _ => |number| [1, 13 + number],
    };
    caches_and_plans_give_way(&device, shape, 8 * MIB - 100 * 1024);
    assert!(device.memory().peak_bytes <= 8 * MIB);
    assert_empty(&device);

    // Running out names the largest arrays, and does no harm.
    let (large, line) = (DeviceArray::<u8>::new(&device, [5 * MIB]).unwrap(), line!());
    let small = DeviceArray::<u8>::new_pinned(&device, [1024]).unwrap();
    let largest = format!("5.0 MiB of device memory from new at {}:{line}", file!());
    let refused = DeviceArray::<u8>::new(&device, [4 * MIB]);
    assert!(matches!(refused, Err(Error::OutOfMemory { requested: Some(0x40_0000), .. })));
    fails_with(refused, &["4.0 MiB", "limit of 8.0 MiB", &format!("The largest: {largest}")]);
    let pinned = format!("1.0 KiB of host-pinned memory from new_pinned at {}", file!());
    assert_eq!(device.memory_report().to_string(), format!("{largest}\n{pinned}:{}\n", line + 1));

    // A lower limit also binds the blocks of arrays that were made before it.
    device.set_memory_limit(Some(6 * MIB));
    let other = DeviceArray::<u8>::new(&device, [MIB / 2]).unwrap();
    device.set_memory_limit(Some(4 * MIB));
    drop((large, small, other));
    fails_with(DeviceArray::<u8>::new(&device, [5 * MIB]), &["limit of 4.0 MiB"]);
    drop(DeviceArray::<u8>::new(&device, [4 * MIB]).unwrap());
    assert_empty(&device);

    // Threads whose arrays just fit together never run out, however they fill the cache.
    device.set_memory_limit(Some(8 * 32 * 1024));
    thread::scope(|scope| {
        for seed in 0..8 {
            let (device, mut rng) = (&device, fastrand::Rng::with_seed(seed));
            scope.spawn(move || {
                for _ in 0..200 {
                    drop(DeviceArray::<u8>::new(device, [rng.usize(1..=32 * 1024)]).unwrap());
                }
            });
        }
    });
    assert_empty(&device);
}

#[test]
fn eight_threads_churn_every_kind_on_every_device() {
    let options = stress::run::Options::parse_from(["stress", "--operations=8000", "--seed=5"]);
    stress::run::run_on(&private_devices(2), &options).unwrap();
}

#[test]
fn a_worker_that_fails_or_panics_leaks_nothing() {
    let devices = private_devices(2);
    let work = |device: &Device, len: usize| {
        let signal = DeviceArray::<f32>::full(device, [len], 1.0)?;
        Ok::<_, Error>(signal.fft(0).re().max(..).item()?.round() as usize)
    };
    for threads in [1, 3] {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        // Every loop wants the same plans and kernels at once, and none is cached yet.
        let nested = |_| {
            devices.par_map(|device| (2..6).into_par_iter().map(|len| work(device, len)).collect())
        };
        let sums: ndcuda::Result<Vec<Vec<Vec<usize>>>> =
            pool.install(|| (0..3).into_par_iter().map(nested).collect());
        assert_eq!(sums.unwrap(), vec![vec![vec![2, 3, 4, 5]; 2]; 3]);

        let with_last = |ending: fn() -> ndcuda::Result<()>| {
            devices.par_map(|device| {
                let held = DeviceArray::<f32>::new_pinned(device, [8])?.fft(0).eval()?;
                if device == &devices[1] { ending().map(|()| held) } else { Ok(held) }
            })
        };
        fails_with(pool.install(|| with_last(|| Devices::new([]).map(drop))), &["no device"]);
        let panics = || with_last(|| std::panic::resume_unwind(Box::new("from a worker")));
        let caught =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| pool.install(panics)));
        assert_eq!(caught.unwrap_err().downcast_ref(), Some(&"from a worker"));
        devices.iter().for_each(assert_empty);
    }
}

#[test]
fn thousands_of_short_lived_threads_level_off() {
    let device = private_device();
    let signal = DeviceArray::from_slice(&device, [4], &[Complex::new(1.0_f32, 0.0); 4]).unwrap();
    let wave = |threads: usize| {
        let (together, firsts) = (Barrier::new(threads), Mutex::new(Vec::new()));
        thread::scope(|scope| {
            for _ in 0..threads {
                scope.spawn(|| {
                    let first = signal.fft(0).to_vec().map(|spectrum| spectrum[0].re);
                    firsts.lock().unwrap().push(first);
                    together.wait();
                });
            }
        });
        firsts.into_inner().unwrap().into_iter().for_each(|first| assert_eq!(first.unwrap(), 4.0));
    };
    // More threads at once than there are lanes, and then many more over time.
    wave(48);
    (0..500).for_each(|_| wave(4));
    let (work, memory) = (device.work(), device.memory());
    assert!(work.streams <= 3 * 32 && work.cached_plans <= 32, "{work:?}");
    assert!(memory.peak_bytes <= 128 * 1024, "{memory:?}");
}

#[test]
fn a_pinned_array_can_be_overwritten_or_dropped_during_its_upload() {
    let (device, len) = (device(), 1 << 18);
    let delay = if device.backend() == ndcuda::Backend::Host { 8 } else { 500 };
    let mut target = DeviceArray::<u32>::new(&device, [len]).unwrap();
    for round in 0..12 {
        let mut pinned = DeviceArray::<u32>::new_pinned(&device, [len]).unwrap();
        pinned.host_slice_mut().unwrap().fill(round + 1);
        // The upload has to wait for these, and so is still to come when the array changes.
        (0..delay).for_each(|_| target.update(|x| x + 1).unwrap());
        target.copy_from(&pinned).unwrap();
        match round % 4 {
            0 => pinned.host_slice_mut().unwrap().fill(0),
            1 => pinned.copy_from_slice(&vec![0; len]).unwrap(),
            2 => pinned.fill(0).unwrap(),
            _ => {
                drop(pinned);
                let mut next = DeviceArray::<u32>::new_pinned(&device, [len]).unwrap();
                next.host_slice_mut().unwrap().fill(0);
            }
        }
        let wrong = target.to_vec().unwrap().into_iter().filter(|&x| x != round + 1).count();
        assert_eq!(wrong, 0, "values that were changed in round {round}");
    }
}

#[test]
fn absurd_sizes_are_refused_before_anything_is_allocated() {
    let device = Device::host().unwrap();
    let one = DeviceArray::<f64>::new(&device, [1]).unwrap();
    for shape in [&[usize::MAX, 2][..], &[1 << 32, 1 << 32], &[0, usize::MAX], &[1 << 58]] {
        fails_with(DeviceArray::<f64>::new(&device, shape), &["new", "2^60 bytes"]);
        fails_with(DeviceArray::<f64>::from_slice(&device, shape, &[]), &["2^60 bytes"]);
        fails_with(one.broadcast(shape).to_vec(), &["2^60 bytes"]);
    }
    let deep = [1; ndcuda::MAX_RANK + 1];
    fails_with(DeviceArray::<f64>::new_pinned(&device, deep), &["33 axes", "limit of 32"]);
    fails_with(one.reshape(deep).eval(), &["33 axes"]);
    let huge = one.broadcast([1 << 25, 1 << 25]);
    fails_with(huge.to_vec(), &["to_vec", "do not fit in this machine's memory"]);
    fails_with(huge.eval(), &["out of memory", "8.0 PiB"]);
    fails_with(DeviceArray::<u8>::new_unified(&device, [1 << 50]), &["out of memory"]);
    assert_eq!(device.memory().peak_bytes, 512);
}

#[test]
fn a_huge_transform_on_a_host_device_is_an_error_with_or_without_a_limit() {
    let device = Device::host().unwrap();
    let x = DeviceArray::<f64>::new(&device, [6]).unwrap();
    let lengths = [1 << 40, (1 << 40) + 15, 1 << 55];
    for (limit, lengths) in [(None, &lengths[..]), (Some(MIB), &[1 << 40, 1 << 28, 1_000_003])] {
        device.set_memory_limit(limit);
        for &len in lengths {
            let over = || Fft::over(0).lengths([len]);
            for refused in [x.rfft(over()).eval(), x.fft(over()).eval()] {
                assert!(matches!(refused, Err(Error::OutOfMemory { .. })), "{len}: {refused:?}");
            }
        }
    }
    assert_eq!(device.work().cached_plans, 0);
    assert_eq!(x.rfft(0).abs().to_vec().unwrap(), [0.0; 4]);
}

#[test]
fn a_large_plan_counts_against_the_limit_and_gives_way() {
    let device = private_device();
    device.set_memory_limit(Some(16 * MIB));
    DeviceArray::<Complex<f64>>::new(&device, [10_007]).unwrap().fft(0).eval().unwrap();
    assert!(device.memory().plan_bytes > 10_007 * 16, "{:?}", device.memory());
    DeviceArray::<u8>::new(&device, [16 * MIB]).unwrap();
    let memory = device.memory();
    assert_eq!((memory.plan_bytes, memory.peak_bytes), (0, 16 * MIB));
}

#[test]
fn the_hosts_scratch_memory_counts_against_the_limit() {
    let device = Device::host().unwrap();
    device.set_memory_limit(Some(MIB));
    // Each operand and result would fit.
    let x = DeviceArray::<u8>::new(&device, [128 << 10]).unwrap();
    fails_with(x.sort(0).eval(), &["out of memory", "2.0 MiB"]);
    fails_with(x.top_k(0, 64 << 10).0.eval(), &["out of memory", "2.0 MiB"]);
    #[cfg(feature = "linalg")]
    fails_with(DeviceArray::<f32>::eye(&device, 200).unwrap().inv().eval(), &["out of memory"]);
    assert_eq!(x.reshape([128, 1024]).sort(1).max(..).item().unwrap(), 0);
}
