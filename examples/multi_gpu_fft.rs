//! One array lies in unified memory, and every device transforms it over and over, at once, each on
//! its own thread, dropping every result. The run fails on a wrong value or a leak.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use ndcuda::prelude::*;
use rustfft::FftPlannerScalar;

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// The largest error that passes, relative to the largest value of the spectrum.
const TOLERANCE: f64 = 1e-12;
/// One result in this many is downloaded and checked, and so is the last.
const CHECK_EVERY: u64 = 1000;

/// Transforms one unified array on every device at once, and checks values and memory.
#[derive(Parser)]
struct Options {
    /// Devices, such as `cuda`, `cuda:1,0` or `host:4` [default: NDCUDA_DEVICES, else every GPU,
    /// else two host devices]
    #[arg(long)]
    devices: Option<String>,
    /// Rows and columns of the generated array
    #[arg(long, default_value_t = 256, value_parser = clap::value_parser!(u16).range(1..=16_384))]
    size: u16,
    /// Transforms on each device
    #[arg(long, default_value_t = 5000, value_parser = clap::value_parser!(u64).range(1..))]
    iterations: u64,
    /// A 2-d array of real numbers to transform instead
    #[arg(long, value_name = "X.npy", conflicts_with = "size")]
    input: Option<PathBuf>,
    /// Where to save the spectrum
    #[arg(long, value_name = "Y.npy")]
    output: Option<PathBuf>,
}

/// What one device did.
struct Run {
    per_second: f64,
    error: f64,
    last: DeviceArray<Complex<f64>>,
}

fn main() -> ExitCode {
    // End quietly if the output is a pipe that has been closed.
    sigpipe::reset();
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<(), Failure> {
    let devices = options.devices.as_deref().map_or_else(Devices::all, Devices::open)?;
    let x = signal(&devices[0], options)?;
    let &[rows @ (1..), columns @ (1..)] = x.shape() else {
        return Err(
            format!("the input must be 2-d and not empty, but has shape {:?}", x.shape()).into()
        );
    };
    if x.host_slice()?.iter().any(|value| !value.is_finite()) {
        return Err("the input holds NaN or infinity, so its spectrum cannot be checked".into());
    }
    let expected = reference(x.host_slice()?, rows, columns);
    println!(
        "{rows}×{columns} f64 in unified memory, {} FFTs on each of {devices:?}",
        options.iterations
    );

    let progress = MultiProgress::new();
    let style = ProgressStyle::with_template("{prefix:10} {wide_bar} {pos}/{len}")?;
    let bars = devices.iter().map(|device| {
        let bar = ProgressBar::new(options.iterations).with_style(style.clone());
        progress.add(bar.with_prefix(device.id().to_string()))
    });
    let runs = devices
        .par_zip(bars, |device, bar| transform(device, &x, &expected, options.iterations, &bar))?;

    if let Some(path) = &options.output {
        runs[0].last.write_npy(path)?;
    }
    let figures: Vec<(f64, f64)> =
        runs.into_iter().map(|run| (run.per_second, run.error)).collect();
    drop(x);
    let mut problems = Vec::new();
    for (device, (per_second, error)) in devices.iter().zip(figures) {
        device.reclaim()?;
        let (memory, done) = (device.memory(), device.reclaimer());
        println!("{device}");
        println!(
            "  {per_second:.0} FFTs a second, error {error:.1e}, peak memory {:.2} MiB",
            memory.peak_bytes as f64 / 1048576.0
        );
        println!(
            "  {} blocks came from the driver and {} from the cache",
            memory.allocations, memory.reuses
        );
        println!(
            "  the reclaimer woke {} times, and freed {} device, {} unified and {} pinned blocks and {} plans and kernels",
            done.wakeups,
            done.device_frees,
            done.unified_frees,
            done.pinned_frees,
            done.objects_destroyed
        );
        if error.is_nan() || error > TOLERANCE {
            problems.push(format!("{device} gave a wrong value: its error is {error:.1e}"));
        }
        let left = memory.live_bytes + memory.pending_bytes + memory.cached_bytes;
        if left > 0 {
            problems.push(format!("{device} leaked {left} bytes:\n{}", device.memory_report()));
        }
        problems.extend(done.last_error.map(|error| format!("the reclaimer failed: {error}")));
    }
    if !problems.is_empty() {
        return Err(problems.join("\n").into());
    }
    println!("Every checked result was right, and nothing leaked.");
    Ok(())
}

fn signal(device: &Device, options: &Options) -> ndcuda::Result<DeviceArray<f64>> {
    if let Some(path) = &options.input {
        return DeviceArray::<f64>::read_npy_converted(device, path)?.to_kind(AllocKind::Unified);
    }
    let mut x = DeviceArray::new_unified(device, [usize::from(options.size); 2])?;
    let mut random = fastrand::Rng::with_seed(1);
    x.host_slice_mut()?.fill_with(|| random.f64() - 0.5);
    Ok(x)
}

fn transform(
    device: &Device,
    x: &DeviceArray<f64>,
    expected: &[Complex<f64>],
    iterations: u64,
    bar: &ProgressBar,
) -> ndcuda::Result<Run> {
    // Planning and compiling happen here, outside the timing.
    let mut error = distance(&x.fft(..).eval_on(device)?.to_vec()?, expected);
    let (mut done, mut seconds) = (0, 0.0);
    loop {
        let batch = CHECK_EVERY.min(iterations - done);
        let start = Instant::now();
        for _ in 1..batch {
            drop(x.fft(..).eval_on(device)?);
            bar.inc(1);
        }
        let last = x.fft(..).eval_on(device)?;
        device.synchronize()?;
        seconds += start.elapsed().as_secs_f64();
        error = worse(error, distance(&last.to_vec()?, expected));
        done += batch;
        bar.set_position(done);
        if done == iterations {
            bar.finish_and_clear();
            return Ok(Run { per_second: iterations as f64 / seconds, error, last });
        }
    }
}

/// The largest difference, relative to the largest expected value.
fn distance(found: &[Complex<f64>], expected: &[Complex<f64>]) -> f64 {
    let largest = expected.iter().map(|value| value.norm()).fold(f64::MIN_POSITIVE, f64::max);
    found.iter().zip(expected).map(|(found, expected)| (found - expected).norm()).fold(0.0, worse)
        / largest
}

/// Unlike `f64::max`, this keeps a NaN.
fn worse(a: f64, b: f64) -> f64 {
    if a.is_nan() || a > b { a } else { b }
}

/// The 2-d transform on the CPU, without this crate: rows, transpose, rows, transpose.
fn reference(values: &[f64], rows: usize, columns: usize) -> Vec<Complex<f64>> {
    let mut data: Vec<Complex<f64>> = values.iter().map(Complex::from).collect();
    for (count, len) in [(rows, columns), (columns, rows)] {
        FftPlannerScalar::new().plan_fft_forward(len).process(&mut data);
        data = (0..data.len()).map(|at| data[at % count * len + at / count]).collect();
    }
    data
}
