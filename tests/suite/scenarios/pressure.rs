//! Memory that must give way, under a limit or on a full GPU.

use std::thread;

use ndcuda::prelude::*;

/// Each thread drops 60% of `room` with its work still queued, and the next asks for as much.
pub fn pending_frees_give_way(device: &Device, room: usize) {
    for round in 0..6 {
        // No two are of one size class, so the cache cannot serve them.
        let bytes = room / 100 * [60, 70][round % 2];
        let made = thread::scope(|scope| {
            scope.spawn(|| DeviceArray::<u8>::new(device, [bytes]).map(drop)).join().unwrap()
        });
        made.unwrap_or_else(|error| panic!("round {round}: {error}"));
    }
}

/// `shape` gives fifty shapes whose rows the library transforms.
pub fn caches_and_plans_give_way(
    device: &Device,
    shape: fn(usize) -> [usize; 2],
    nearly_all: usize,
) {
    for number in 1..=50 {
        let signal = DeviceArray::<Complex<f32>>::new(device, shape(number)).unwrap();
        drop(signal.fft(-1).eval().unwrap());
    }
    assert!(device.work().cached_plans >= 50, "{:?}", device.work());
    let all = DeviceArray::<u8>::new(device, [nearly_all]).unwrap();
    assert_eq!(all.slice(s![-2..]).to_vec().unwrap(), [0, 0]);
}
