//! k-means over several devices, each of which holds a share of the samples.

mod lloyd;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::{Parser, value_parser};
use indicatif::{ProgressBar, ProgressStyle};
use lloyd::Failure;
use ndcuda::prelude::*;

/// Clusters the rows of a table with k-means, over several devices.
#[derive(Parser)]
struct Options {
    /// Devices, such as `cuda`, `cuda:1,0` or `host:4` [default: NDCUDA_DEVICES, else every GPU,
    /// else two host devices]
    #[arg(long)]
    devices: Option<String>,
    /// Real numbers of any type, with a row for each sample [default: made-up blobs]
    #[arg(long, value_name = "X.npy", conflicts_with_all = ["samples", "features"])]
    input: Option<PathBuf>,
    /// Clusters to find
    #[arg(long, short = 'k', default_value_t = 8, value_parser = value_parser!(u16).range(1..))]
    clusters: u16,
    /// Made-up samples
    #[arg(long, default_value_t = 100_000)]
    samples: usize,
    /// Features of each made-up sample
    #[arg(long, default_value_t = 16, value_parser = value_parser!(u16).range(1..))]
    features: u16,
    /// The most steps to take
    #[arg(long, default_value_t = 100)]
    iterations: u64,
    /// Chooses the first centres, and the made-up samples
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Where to save each sample's cluster
    #[arg(long, value_name = "LABELS.npy")]
    labels: Option<PathBuf>,
    /// Where to save the centres
    #[arg(long, value_name = "CENTRES.npy")]
    centres: Option<PathBuf>,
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
    let mut random = Generator::new(options.seed);
    let samples = match &options.input {
        Some(path) => ShardedArray::read_npy_converted(&devices, path, Split::axis(0))?,
        None => blobs(&devices, options, &mut random)?,
    };
    println!("samples of shape {:?} on {devices:?}", samples.shape());

    let start = Instant::now();
    let centres = lloyd::first_centres(&samples, options.clusters.into(), &mut random)?;
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} {msg}")?;
    let bar = ProgressBar::new(options.iterations).with_style(style);
    let clusters = lloyd::fit(&samples, centres, options.iterations, |inertia| {
        bar.set_message(format!("inertia {inertia:.6e}"));
        bar.inc(1);
    })?;
    let (steps, time) = (bar.position(), start.elapsed());
    bar.finish_and_clear();

    let outcome = if clusters.converged { "converged" } else { "not converged" };
    println!("{outcome} at step {steps}, in {time:.2?}; inertia {:.6e}", clusters.inertia);
    println!("cluster sizes: {:?}", clusters.sizes);
    if clusters.converged && clusters.sizes.contains(&0) {
        eprintln!("warning: some clusters are empty, as there are too few distinct samples");
    }
    if let Some(path) = &options.labels {
        clusters.labels.write_npy(path)?;
    }
    if let Some(path) = &options.centres {
        clusters.centres.write_npy(path)?;
    }
    Ok(())
}

/// Normal noise around random points, made where it will lie.
fn blobs(
    devices: &Devices,
    options: &Options,
    random: &mut Generator,
) -> ndcuda::Result<ShardedArray<f64>> {
    let (count, features) = (options.clusters, options.features.into());
    let middles =
        random.normal::<f64>(&devices[0], [count.into(), features])?.replicate(devices)?;
    let mut samples = ShardedArray::new(devices, [options.samples, features], Split::axis(0))?;
    let mut blob = ShardedArray::new(devices, [options.samples], Split::axis(0))?;
    random.fill_normal(&mut samples)?;
    random.fill_integers(&mut blob, 0..u32::from(count))?;
    samples.update(|noise| noise + middles.gather([&blob]) * 10.0)?;
    Ok(samples)
}
