//! Allocation, drops and transfers. Unified memory here stays under 16 MiB.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use ndcuda::prelude::*;

use crate::floors::Bare;
use crate::report::Report;
use crate::table::{PEERS, Row};
use crate::timing::{on_threads, ours, race};
use crate::{Result, data};

const MIB: usize = 1 << 20;
const KINDS: [AllocKind; 3] = [AllocKind::Device, AllocKind::Unified, AllocKind::HostPinned];

fn unzeroed(device: &Device, kind: AllocKind) -> ndcuda::Result<DeviceArray<u8>> {
    // SAFETY: the array is never read.
    unsafe { DeviceArray::uninit(device, [MIB], kind) }
}

pub fn rows(device: &Device, report: &mut Report) -> Result<()> {
    let bare = Bare::new(device)?;
    for kind in KINDS {
        // SAFETY: the memory is never read.
        let allocate = || unsafe {
            match kind {
                AllocKind::Unified => drop(bare.0.context().alloc_unified::<u8>(MIB, true)?),
                AllocKind::HostPinned => drop(bare.0.context().alloc_pinned::<u8>(MIB)?),
                _ => drop(bare.0.alloc::<u8>(MIB)?),
            }
            Ok(())
        };
        // The driver cuts small blocks from larger ones, so a block in our cache can spare cudarc
        // the slow part of its work. It is timed both ways.
        device.reclaim()?;
        let [alone] = race([bare.runner(allocate)])?;
        let [time, beside] =
            race([ours(device, || unzeroed(device, kind)), bare.runner(allocate)])?;
        let row = Row::new(format!("Allocate and drop 1 MiB of {kind} memory"), time)
            .beside("cudarc", alone)
            .beside("cudarc beside a live block", beside);
        report.push(match kind {
            AllocKind::Device => row.speed(5.0, &["cudarc"]).with_peers(
                "allocate",
                data::Fingerprint { projection: 0.0, norm: 0.0, tolerance: 0.0 },
            ),
            _ => row.speed(50.0, &["cudarc"]),
        });
    }
    let calls = 100_000;
    let each = on_threads(8, calls, || Ok(ours(device, || unzeroed(device, AllocKind::Device))))?
        .scaled(1.0 / calls as f64);
    report.push(
        Row::new("The same in device memory, on each of 8 threads", each)
            .stated("under 1 µs", each.median < 1e-6),
    );
    report.push(drops_under_a_kernel(device)?);
    report.push(footprint(device)?);
    Ok(())
}

/// Drops arrays that a long kernel's stream has yet to read, and idle ones, while another thread
/// launches. Each launch is timed apart from the kernel that it starts.
fn drops_under_a_kernel(device: &Device) -> Result<Row> {
    let row = data::real::<f32>(device, &[1 << 16], 1)?;
    let long = |repeats: usize| {
        (row.broadcast([repeats, 1 << 16])
            * row.insert_axis(1).index_axis(0, 0).broadcast([repeats, 1]))
        .sin()
        .sum(..)
        .eval()
    };
    let [probe] = race([ours(device, || long(1 << 14))])?;
    let repeats = (f64::from(1 << 14) * 0.2 / probe.median) as usize;
    drop(long(repeats)?);
    let make = || {
        KINDS
            .iter()
            .map(|&kind| DeviceArray::<u8>::new(device, [MIB])?.to_kind(kind))
            .collect::<ndcuda::Result<Vec<_>>>()
    };
    let (idle, busy) = (make()?, make()?);
    busy.iter().try_for_each(|array| array.max(..).item().map(drop))?;
    device.synchronize()?;

    let (running, ready) = (AtomicBool::new(true), std::sync::Barrier::new(2));
    std::thread::scope(|scope| {
        let launcher = scope.spawn(|| -> ndcuda::Result<Duration> {
            let warm = (&row + 1.0).eval().map(drop);
            ready.wait();
            warm?;
            let mut slowest = Duration::ZERO;
            // Few enough launches that the driver's queue never fills.
            while running.load(Relaxed) {
                let start = Instant::now();
                drop((&row + 1.0).eval()?);
                slowest = slowest.max(start.elapsed());
                std::thread::sleep(Duration::from_millis(1));
            }
            Ok(slowest)
        });
        ready.wait();
        let start = Instant::now();
        let dropping = || -> Result<Duration> {
            drop(long(repeats)?);
            busy.iter().try_for_each(|array| array.max(..).eval().map(drop))?;
            let drops = idle.into_iter().chain(busy).map(|array| {
                std::thread::sleep(Duration::from_millis(20));
                let start = Instant::now();
                drop(array);
                start.elapsed()
            });
            let slowest = drops.max().unwrap_or_default();
            Ok(device.synchronize().map(|()| slowest)?)
        };
        let (slowest_drop, kernel) = (dropping(), start.elapsed());
        running.store(false, Relaxed);
        let launch = launcher.join().map_err(|_| "a thread panicked")??.as_secs_f64();
        let slowest_drop = slowest_drop?.as_secs_f64();
        let row = Row::new("Slowest drop of any kind during a long kernel", slowest_drop)
            .beside("the kernel", kernel.as_secs_f64())
            .beside("slowest launch on another thread", launch);
        Ok(row.stated("both under 1 ms", slowest_drop.max(launch) < 1e-3))
    })
}

/// The loop of the `multi_gpu_fft` example, at two lengths.
fn footprint(device: &Device) -> Result<Row> {
    let x = data::real::<f64>(device, &[256, 256], 1)?.to_kind(AllocKind::Unified)?;
    let mut run = |iterations: u32| -> Result<(usize, f64)> {
        device.reclaim()?;
        device.reset_peak_memory();
        let start = Instant::now();
        (0..iterations).try_for_each(|_| x.fft(..).eval_on(device).map(drop))?;
        device.synchronize()?;
        Ok((device.memory().peak_bytes, start.elapsed().as_secs_f64() / f64::from(iterations)))
    };
    let [short, long] = [5000, 50_000].map(&mut run);
    let ((short, _), (long, time)) = (short?, long?);
    let peaks =
        format!("peak {} KiB at 5,000 and {} KiB at 50,000 iterations", short / 1024, long / 1024);
    Ok(Row::new("The main job: FFT of a unified 256×256 f64", time)
        .noting(peaks)
        .stated("equal peaks of at most 8 MiB", short == long && long <= 8 * MIB))
}

pub fn transfers(device: &Device, report: &mut Report) -> Result<()> {
    let shape = [64 * MIB];
    let x = data::real::<f32>(device, &shape, 1)?;
    let (values, pinned) = (x.to_vec()?, x.to_kind(AllocKind::HostPinned)?);
    let upload = || DeviceArray::from_slice(device, shape, &values);
    let [up, floor, down] = race([
        ours(device, upload),
        ours(device, || pinned.to_device(device)),
        ours(device, || x.to_vec()),
    ])?;
    // What was downloaded has been uploaded again, so one fingerprint checks both.
    let result = data::fingerprint(&upload()?)?;
    report.push(
        Row::new("Upload 256 MiB of ordinary memory", up)
            .beside("from pinned", floor)
            .with_peers("upload", result)
            .speed(3.0, PEERS),
    );
    report.push(
        Row::new("Download 256 MiB into new memory", down)
            .with_peers("download", result)
            .speed(2.0, PEERS),
    );
    Ok(())
}
