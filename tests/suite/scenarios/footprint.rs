//! Threads, files and memory that must level off as devices come and go.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use ndcuda::prelude::*;

use crate::support::eventually;

/// The process's threads, open files and resident KiB.
fn footprint() -> [usize; 3] {
    let count = |folder: &str| std::fs::read_dir(folder).unwrap().count();
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    let resident = resident.trim_end_matches("kB").trim().parse().unwrap();
    [count("/proc/self/task"), count("/proc/self/fd"), resident]
}

pub fn opening_and_dropping_levels_off(open: impl Fn(usize) -> Device, settled: impl Fn()) {
    let (rows, used, padded) = (801, 802, 832);
    let values: Vec<u8> = (0..rows * padded + 1000).map(|at| (at % 251) as u8).collect();
    let made = AtomicUsize::new(0);
    let round = |number: usize| {
        let device = open(number);
        let arrays = [(); 10].map(|()| {
            let values = &values[made.fetch_add(1, Relaxed)..][..rows * padded];
            (DeviceArray::from_slice(&device, [rows, padded], values).unwrap(), values)
        });
        let device = number.is_multiple_of(2).then_some(device);
        for (array, values) in &arrays {
            let got = array.slice(s![.., ..used]).to_vec().unwrap();
            let same = got.chunks(used).eq(values.chunks(padded).map(|row| &row[..used]));
            assert!(same, "wrong values in round {number}");
        }
        drop((arrays, device));
    };
    (0..20).for_each(round);
    thread::sleep(Duration::from_millis(200));
    let [threads, files, resident] = footprint();
    (20..100).for_each(round);
    // The arrays of those rounds add up to 500 MiB.
    eventually(|| match footprint() {
        now if now[0] <= threads && now[1] <= files && now[2] <= resident + (128 << 10) => Ok(()),
        now => Err(format!("threads, files, KiB: {:?}, then {now:?}", [threads, files, resident])),
    });
    settled();
}
