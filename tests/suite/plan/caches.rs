//! The memory that cached plans take.

use ndcuda::prelude::*;

use crate::support::child;

/// The most memory that this process has had resident, in MiB.
fn peak_mib() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let kib = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap();
    kib.parse::<usize>().unwrap() >> 10
}

/// Every call has a shape of its own, and the plans of them all would take several times the bound.
#[test]
fn plans_stay_within_the_stated_bound() {
    child::alone(|| {
        let devices = Devices::open("host:2").unwrap();
        let x = ShardedArray::<f32>::new(&devices, [8, 8000], Split::axis(0)).unwrap();
        let plain = x.to_device(&devices[0]).unwrap();
        let before = peak_mib();
        for len in 1..8000 {
            let (part, row) = (x.slice(s![.., ..len]), plain.slice(s![0, ..len]));
            (part.roll(0, 1) + part).eval().unwrap();
            row.cumsum(0).flip(0).cumsum(0).eval().unwrap();
            if len % 16 == 0 {
                devices.iter().try_for_each(Device::synchronize).unwrap();
            }
        }
        let grown = peak_mib() - before;
        assert!((20..=48 + 2 * 32).contains(&grown), "{grown} MiB");
    });
}
