//! A 3-d FFT from one `.npy` file to another, of an array that is larger than the devices' memory.

mod passes;

use std::f32::consts::TAU;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use clap::{Parser, value_parser};
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use ndcuda::prelude::*;
use ndcuda::{BoxError, Chunks, NpyFile, NpyWriter};
use passes::Value;

/// The made-up wave has this many periods along each axis.
const WAVE: [usize; 3] = [1, 2, 3];

/// Transforms a 3-d array, a few planes at a time, and writes its spectrum as complex64.
#[derive(Parser)]
struct Options {
    /// Devices, such as `cuda`, `cuda:1,0` or `host:4` [default: NDCUDA_DEVICES, else every GPU,
    /// else two host devices]
    #[arg(long)]
    devices: Option<String>,
    /// A 3-d array of any numeric type [default: a made-up wave, whose spectrum is checked]
    #[arg(long, value_name = "X.npy", requires = "output", conflicts_with = "size")]
    input: Option<PathBuf>,
    /// Where to keep the spectrum. Its folder needs room for two such files
    #[arg(long, value_name = "Y.npy")]
    output: Option<PathBuf>,
    /// The length of each axis of the made-up array
    #[arg(long, default_value_t = 256, value_parser = value_parser!(u16).range(4..))]
    size: u16,
    /// The memory that each device may use [default: 16 for the made-up array, else all]
    #[arg(long, value_name = "MiB")]
    memory_limit: Option<u32>,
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

fn run(options: &Options) -> Result<(), BoxError> {
    let devices = options.devices.as_deref().map_or_else(Devices::all, Devices::open)?;
    println!("on {devices:?}");
    let limit = options.memory_limit.or(options.input.is_none().then_some(16));
    devices
        .iter()
        .for_each(|device| device.set_memory_limit(limit.map(|mib| (mib as usize) << 20)));
    let scratch = tempfile::tempdir()?;
    let [input, output] = [(&options.input, "wave.npy"), (&options.output, "spectrum.npy")]
        .map(|(given, name)| given.clone().unwrap_or_else(|| scratch.path().join(name)));
    if options.input.is_none() {
        write_wave(&devices, &input, options.size.into())?;
    }

    let style = ProgressStyle::with_template("{wide_bar} {percent}%, {eta} left")?;
    let (start, bar) = (Instant::now(), ProgressBar::new(1000).with_style(style));
    passes::transform(&devices, &input, &output, |done| bar.set_position((done * 1e3) as u64))?;
    bar.finish_and_clear();

    let spectrum = NpyFile::open(&output)?;
    let bytes = spectrum.shape().iter().product::<usize>() * size_of::<Value>();
    let peak = devices.iter().map(|device| device.memory().peak_bytes).max().unwrap_or(0);
    let (bytes, peak, time) = (HumanBytes(bytes as u64), HumanBytes(peak as u64), start.elapsed());
    println!(
        "transformed {:?}, {bytes}, in {time:.2?}; no device held more than {peak}",
        spectrum.shape()
    );
    if options.input.is_none() { check_wave(&devices, &spectrum) } else { Ok(()) }
}

/// Writes a plane wave, one plane at a time.
fn write_wave(devices: &Devices, path: &Path, size: usize) -> ndcuda::Result<()> {
    let writer = NpyWriter::<Value>::create(path, [size; 3])?;
    let [a, b, c] = WAVE.map(|periods| periods as f32 * TAU / size as f32);
    let positions = |device: &Device| DeviceArray::arange(device, 0.0, size as f32, 1.0);
    devices.par_map_items_with(0..size, positions, |_, at, plane| {
        let phase = at.insert_axis(1) * b + at.view() * c + plane as f32 * a;
        writer.write(s![plane, .., ..], (phase * Value::i()).exp())
    })?;
    writer.finish()
}

/// Checks that the spectrum of the wave is a single peak, of the right height and in the right place.
fn check_wave(devices: &Devices, spectrum: &NpyFile) -> Result<(), BoxError> {
    let (size, [a, b, c]) = (spectrum.shape()[0], WAVE);
    let height = (size as f32).powi(3);
    let peak = spectrum.slice(s![a, b, c]).read::<Value>(&devices[0])?.item()? / height;
    let mut energies = DeviceArray::<f32>::new_pinned(&devices[0], [size])?;
    devices.map_chunks(
        spectrum,
        &mut energies,
        Chunks::axis(0),
        |_| Ok(()),
        |_, x: Expr<Value>| (x / height).norm_sqr().sum([1, 2]),
    )?;
    let energy = energies.sum(..).item()?;
    println!(
        "the peak at {WAVE:?} is {peak:.5}, and the whole energy {energy:.5}; both should be 1"
    );
    let is_right = (peak - 1.0).norm() < 1e-4 && (energy - 1.0).abs() < 1e-4;
    if is_right { Ok(()) } else { Err("the spectrum is wrong".into()) }
}
