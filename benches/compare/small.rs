//! Work so small that the host's overhead decides its speed, and the time to a first result.

use std::process::Command;
use std::time::Instant;

use ndcuda::prelude::*;

use crate::data::{self, fingerprint};
use crate::floors::{Bare, Transform};
use crate::report::Report;
use crate::table::{CUPY, PEERS, Row, TORCH};
use crate::timing::{on_threads, ours, race};
use crate::{Result, output};

pub fn rows(device: &Device, report: &mut Report) -> Result<()> {
    let bare = Bare::new(device)?;
    let x = data::real::<f32>(device, &[1024], 1)?;
    let add = || (&x + 1.0).eval();
    let [launch, cudarc] = bare.add_one(1024)?;
    let [time, launch, self_ordered, cudarc] =
        race([ours(device, add), launch, bare.add_one_self_ordered(1024)?, cudarc])?;
    let row = Row::new("`x + 1`, 1,024 f32", time).beside("bare launch", launch);
    let row = row.beside("bare dependent launch", self_ordered).beside("cudarc", cudarc);
    let row = row.time(1.0, "bare launch").speed(2.4, PEERS);
    report.push(row.with_peers("add_one", fingerprint(&add()?)?));
    host_costs(device, &x, report)?;

    let shape = [256, 256];
    let (z, x) = (data::complex::<f64>(device, &shape, 1)?, data::real::<f64>(device, &shape, 1)?);
    let (complex, real) = (|| z.fft(..).eval(), || x.fft(..).eval());
    let results = [fingerprint(&complex()?)?, fingerprint(&real()?)?];
    let [complex_time, real_time, floor] = race([
        ours(device, complex),
        ours(device, real),
        bare.fft(&Transform::of::<f64>(&shape))?,
    ])?;
    let row = Row::new("FFT of 256×256 complex f64", complex_time).beside("bare cuFFT", floor);
    report.push(
        row.time(1.2, "bare cuFFT").speed(2.2, PEERS).with_peers("small_fft:complex", results[0]),
    );
    let row = Row::new("FFT of 256×256 real f64", real_time);
    report.push(row.speed(3.0, PEERS).with_peers("small_fft:real", results[1]));

    let floor = on_threads(8, 500, || Bare::new(device)?.fft(&Transform::of::<f64>(&shape)))?;
    let row = Row::new(
        "The complex one, 8 threads × 500",
        on_threads(8, 500, || Ok(ours(device, complex)))?,
    );
    let row = row.beside("bare cuFFT", floor).speed(0.8, &["bare cuFFT"]);
    report.push(row.speed(8.0, &[CUPY, TORCH]).with_peers("threaded_fft:complex", results[0]));
    let row =
        Row::new("The real one, 8 threads × 500", on_threads(8, 500, || Ok(ours(device, real)))?);
    report.push(row.speed(8.0, &[CUPY, TORCH]).with_peers("threaded_fft:real", results[1]));
    Ok(())
}

/// The wait for small results, and what the nodes of an expression cost.
fn host_costs(device: &Device, x: &DeviceArray<f32>, report: &mut Report) -> Result<()> {
    const TERMS: usize = 50;
    // Each term is a constant, a product and a sum.
    let nodes = || (0..TERMS).fold(x.view(), |sum, _| sum * 0.5 + x);
    let [item, download, built, run] = race([
        ours(device, || x.sum(..).item()),
        ours(device, || (x + 1.0).to_vec()),
        ours(device, || Ok(std::hint::black_box(nodes()))),
        ours(device, || nodes().eval()),
    ])?;
    report.push(Row::new("`x.sum(..).item()`, 1,024 f32", item));
    report.push(Row::new("`(x + 1).to_vec()`, 1,024 f32", download));
    let [built, run] = [built, run].map(|time| time.scaled(1.0 / (3 * TERMS) as f64));
    let row = Row::new("One of 150 nodes: built, evaluated and dropped", run);
    report.push(row.beside("without evaluating", built));
    Ok(())
}

/// Runs this program twice as a child, with a new kernel cache.
pub fn first_result(_: &Device, report: &mut Report) -> Result<()> {
    let cache = tempfile::tempdir()?;
    for state in ["cold", "warm"] {
        let mut child = Command::new(std::env::current_exe()?);
        // The driver keeps compiled code too, which a new machine would not have.
        child
            .env("NDCUDA_CACHE_DIR", cache.path())
            .env("CUDA_CACHE_PATH", cache.path().join("driver"));
        let output = child.arg("--first-result").output()?;
        let text = String::from_utf8(output.stdout)?;
        let times: Vec<f64> =
            text.split_whitespace().filter_map(|time| time.parse().ok()).collect();
        let [open, first, transform] = times[..] else {
            return Err(String::from_utf8_lossy(&output.stderr).into());
        };
        let work = format!("First `sum(a*a + sin(a))` of a process, {state} kernel cache");
        report.push(Row::new(work, first).beside("after opening the GPU in", open));
        report.push(Row::new(
            format!("Then its first `irfft(rfft(x)²)` of 600×600 f64, {state}"),
            transform,
        ));
    }
    Ok(())
}

pub fn time_first_result() -> Result<()> {
    let start = Instant::now();
    let device = &Devices::all()?[0];
    let opened = start.elapsed();
    let a = DeviceArray::from_slice(device, [1024], &[0.5_f32; 1024])?;
    std::hint::black_box((&a * &a + a.sin()).sum(..).item()?);
    let first = start.elapsed() - opened;

    let (x, start) = (DeviceArray::<f64>::new(device, [600, 600])?, Instant::now());
    x.rfft(..).square().irfft(.., 600).eval()?;
    device.synchronize()?;
    let times = [opened, first, start.elapsed()].map(|time| time.as_secs_f64().to_string());
    output::print(times.join(" "))
}
