//! Measures ndcuda beside its peers and bare CUDA calls, on the same work and GPU, in one run.
//!
//! `cargo bench --bench compare` runs everything: whole programs, and sections of single
//! operations. With no GPU it runs only the `host` section, or the programs at their small sizes.

mod bandwidth;
mod chart;
mod checksums;
mod data;
mod floors;
mod fourier;
mod host;
mod images;
mod libraries;
#[cfg(feature = "linalg")]
mod linalg;
mod markdown;
mod memory;
mod model;
mod options;
mod output;
mod parts;
mod patterns;
mod peers;
mod precompile;
mod program_rows;
mod programs;
mod report;
mod saved;
mod sharded;
mod small;
mod solvers;
mod sorting;
mod spellings;
#[cfg(feature = "npy")]
mod streaming;
mod summary;
mod table;
mod targets;
mod tiles;
mod timing;
mod worker;

use std::path::Path;
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use clap::Parser;
use ndcuda::Backend;
use ndcuda::prelude::*;
use options::Options;
use output::progress;
use peers::Peers;
use report::Report;
use table::{Kind, NUMPY};
use worker::Python;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
type Section = fn(&Device, &mut Report) -> Result<()>;

/// Those that use unified memory come first, while the GPU is empty.
const SECTIONS: &[(&str, Section)] = &[
    ("memory", memory::rows),
    ("parts", parts::rows),
    ("solvers", solvers::rows),
    ("small", small::rows),
    ("bandwidth", bandwidth::rows),
    ("patterns", patterns::rows),
    ("spellings", spellings::rows),
    ("libraries", libraries::rows),
    (markdown::FILTERS, libraries::filters),
    ("images", images::rows),
    ("convolutions", fourier::convolutions),
    ("fft_sweep", fourier::sweep),
    ("tile_sweep", tiles::sweep),
    ("sorting", sorting::rows),
    #[cfg(feature = "linalg")]
    ("linalg", linalg::rows),
    ("transfers", memory::transfers),
    #[cfg(feature = "npy")]
    ("streaming", streaming::rows),
    ("start", small::first_result),
];

fn main() -> ExitCode {
    let options = Options::parse();
    let result = match &options.numpy_checksums {
        Some(path) => checksums::write(&options.python, path),
        None if options.first_result => small::time_first_result(),
        None => options.load.as_ref().map_or_else(|| run(&options), |path| show(path, &options)),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            progress(format!("error: {error}"));
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<()> {
    // SAFETY: no thread has been started yet.
    let profile = options.model.as_ref().map(|_| unsafe { model::Profile::start() }).transpose()?;
    let empty_cache = options.first_steps.then(tempfile::tempdir).transpose()?;
    if let Some(folder) = &empty_cache {
        // SAFETY: no thread has been started yet.
        unsafe { std::env::set_var("NDCUDA_CACHE_DIR", folder.path()) };
    }
    let (start, with_peers) = (Instant::now(), options.chosen_for_peers()?);
    let devices = Devices::all()?;
    let mut report =
        Report::new(devices[0].name(), options.save.as_deref(), options.against.as_deref())?;
    let mut heading = format!("ndcuda {} on {}", env!("CARGO_PKG_VERSION"), devices[0]);
    if options.sharded {
        heading += &format!(", and sharded over {:?}", &devices[..]);
    }
    if options.scale() == programs::Scale::Small {
        heading += ", with the programs at their small sizes";
    }
    output::print(heading)?;

    if options.precompile {
        report.attempt("precompiling", |_| precompile::run(options));
    }
    measure_operations(&devices, options, &mut report);
    report.attempt("programs", |report| program_rows::measure(&devices, options, report));
    progress(format!("measured ndcuda in {:.1?}", start.elapsed()));
    if let Some((profile, path)) = profile.zip(options.model.as_ref()) {
        profile.finish(&devices[0], path)?;
        return if report.problems.is_empty() {
            Ok(())
        } else {
            Err(report.problems.join("\n").into())
        };
    }
    for row in &mut report.rows {
        let name = if row.kind == Kind::Operation { row.group } else { &row.work };
        row.shared.take_if(|_| !with_peers.contains(&name));
    }
    let versions =
        report.attempt("peers", |report| measure_peers(&devices[0], start, options, report));
    if let Some(versions) = versions.filter(|versions| !versions.is_empty()) {
        output::print(format!("beside {}", versions.join(", ")))?;
    }
    report.attempt(host::SECTION, |report| host::measure(&devices[0], options, report));
    finish(devices[0].name(), options, report)
}

/// Prints the tables of a saved run.
fn show(path: &Path, options: &Options) -> Result<()> {
    let saved::Run { device, rows } = saved::read(path)?;
    let mut report = Report::new(&device, None, options.against.as_deref())?;
    for row in rows {
        report.keep(row);
    }
    output::print(format!("ndcuda on {device}, as saved in {}", path.display()))?;
    finish(&device, options, report)
}

/// Draws the chart and prints the tables, and then fails if the run had any problem.
fn finish(device: &str, options: &Options, mut report: Report) -> Result<()> {
    if options.against.is_some() && report.rows.iter().all(|row| row.saved.is_none()) {
        report.fail("the file of --against has none of these rows".to_owned());
    }
    if let Some(path) = &options.chart {
        let name = path.display().to_string();
        report.attempt(&name, |report| chart::draw(path, device, &report.rows));
    }
    output::print(markdown::tables(&report.rows))?;
    if report.problems.is_empty() { Ok(()) } else { Err(report.problems.join("\n").into()) }
}

fn measure_operations(devices: &Devices, options: &Options, report: &mut Report) {
    let device = &devices[0];
    timing::RUNS.store(options.operation_runs(), Relaxed);
    let chosen = options.chosen();
    for &(name, section) in SECTIONS.iter().filter(|section| chosen.contains(&section.0)) {
        if device.backend() != Backend::Cuda {
            progress(format!("skipping {name}: it needs a GPU"));
            continue;
        }
        progress(format!("measuring {name}"));
        report.begin(name);
        report.attempt(name, |report| match options.sharded && name == sharded::SECTION {
            true => sharded::rows(devices, report),
            false => section(device, report),
        });
        report.attempt(name, |_| Ok(devices.iter().try_for_each(Device::reclaim)?));
    }
}

/// Gives the versions of the peers that ran. The run began at `start`.
fn measure_peers(
    device: &Device,
    start: Instant,
    options: &Options,
    report: &mut Report,
) -> Result<Vec<String>> {
    let names = options.peers(device.backend() == Backend::Cuda);
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let limit = options.time_limit.map(|seconds| Duration::from_secs(seconds.into()));
    let python = Python::new(&options.python, device)?;
    let mut peers = Peers::new(&python, limit.map(|limit| start + limit));
    if options.precompile {
        let keys = programs::all::<Device>()
            .into_iter()
            .map(|one| (one.key(options.scale()), one.key(programs::Scale::Small)));
        let shared = Vec::from_iter(report.rows.iter().flat_map(|row| &row.shared));
        let keys = Vec::from_iter(keys.filter(|keys| shared.iter().any(|one| one.0 == keys.0)));
        // Compiling may take until 55% of the time is gone, which leaves the rest for the timing.
        peers.precompile(
            &names,
            &keys,
            options.program_runs(),
            limit.map(|limit| start + limit.mul_f64(0.55)),
        );
    }
    peers.time_programs(&names, options.program_runs(), report);
    let of_operations = Vec::from_iter(names.into_iter().filter(|&peer| peer != NUMPY));
    peers.time_operations(&of_operations, options.operation_runs(), report);
    Ok(peers.versions)
}
