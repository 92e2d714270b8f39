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
mod images;
mod libraries;
#[cfg(feature = "linalg")]
mod linalg;
mod markdown;
mod memory;
mod options;
mod output;
mod patterns;
mod peers;
mod program_rows;
mod programs;
mod report;
mod saved;
mod sharded;
mod small;
mod solvers;
mod sorting;
mod summary;
mod table;
mod targets;
mod timing;

use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use clap::Parser;
use ndcuda::Backend;
use ndcuda::prelude::*;
use options::Options;
use output::progress;
use peers::Peers;
use report::Report;
use table::{COMPILED, Kind, NUMPY};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
type Section = fn(&Device, &mut Report) -> Result<()>;

/// Those that use unified memory come first, while the GPU is empty.
const SECTIONS: &[(&str, Section)] = &[
    ("memory", memory::rows),
    ("solvers", solvers::rows),
    ("small", small::rows),
    ("bandwidth", bandwidth::rows),
    ("patterns", patterns::rows),
    ("libraries", libraries::rows),
    (markdown::FILTERS, libraries::filters),
    ("images", images::rows),
    ("convolutions", fourier::convolutions),
    ("fft_sweep", fourier::sweep),
    ("sorting", sorting::rows),
    #[cfg(feature = "linalg")]
    ("linalg", linalg::rows),
    ("transfers", memory::transfers),
    ("start", small::first_result),
    ("host", bandwidth::host),
];

fn main() -> ExitCode {
    let options = Options::parse();
    let result = match &options.numpy_checksums {
        Some(path) => checksums::write(&options.python, path),
        None if options.first_result => small::time_first_result(),
        None => run(&options),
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
    let (start, with_peers) = (Instant::now(), options.chosen_for_peers()?);
    let devices = Devices::all()?;
    let mut report = Report::new(options.save.as_deref(), options.against.as_deref())?;
    let mut heading = format!("ndcuda {} on {}", env!("CARGO_PKG_VERSION"), devices[0]);
    if options.sharded {
        heading += &format!(", and sharded over {:?}", &devices[..]);
    }
    if options.scale() == programs::Scale::Small {
        heading += ", with the programs at their small sizes";
    }
    output::print(heading)?;

    measure_operations(&devices, options, &mut report);
    report.attempt("programs", |report| program_rows::measure(&devices, options, report));
    progress(format!("measured ndcuda in {:.1?}", start.elapsed()));
    for row in &mut report.rows {
        let name = if row.kind == Kind::Operation { row.group } else { &row.work };
        row.shared.take_if(|_| !with_peers.contains(&name));
    }
    let versions = measure_peers(&devices[0], options, &mut report);

    if options.against.is_some() && report.rows.iter().all(|row| row.saved.is_none()) {
        report.fail("the file of --against has none of these rows".to_owned());
    }
    if let Some(path) = &options.chart {
        let name = path.display().to_string();
        report.attempt(&name, |report| chart::draw(path, devices[0].name(), &report.rows));
    }
    if !versions.is_empty() {
        output::print(format!("beside {}", versions.join(", ")))?;
    }
    output::print(markdown::tables(&report.rows))?;
    if report.problems.is_empty() { Ok(()) } else { Err(report.problems.join("\n").into()) }
}

fn measure_operations(devices: &Devices, options: &Options, report: &mut Report) {
    let device = &devices[0];
    timing::RUNS.store(options.operation_runs(), Relaxed);
    let chosen = options.chosen();
    for &(name, section) in SECTIONS.iter().filter(|section| chosen.contains(&section.0)) {
        if device.backend() != Backend::Cuda && name != "host" {
            progress(format!("skipping {name}: it needs a GPU"));
            continue;
        }
        progress(format!("measuring {name}"));
        let first = report.rows.len();
        report.attempt(name, |report| match options.sharded && name == sharded::SECTION {
            true => sharded::rows(devices, report),
            false => section(device, report),
        });
        report.rows[first..].iter_mut().for_each(|row| row.group = name);
        report.attempt(name, |_| Ok(devices.iter().try_for_each(Device::reclaim)?));
    }
}

/// Gives the versions of the peers that ran.
fn measure_peers(device: &Device, options: &Options, report: &mut Report) -> Vec<String> {
    let peers = options.peers(device.backend() == Backend::Cuda);
    let but = |absent| Vec::from_iter(peers.iter().copied().filter(|&peer| peer != absent));
    let (of_programs, of_operations) = (but(COMPILED), but(NUMPY));
    // On the programs each peer has a process of its own, so that none holds another's memory.
    let programs = of_programs.chunks(1).map(|peer| (Kind::Program, peer, options.program_runs()));
    let operations = (Kind::Operation, &of_operations[..], options.operation_runs());
    let mut versions = Vec::new();
    for (kind, names, runs) in programs.chain([operations]) {
        let peers = Peers { python: &options.python, device, kind, names, runs };
        let remarks = report.attempt(&names.join(", "), |report| peers.compare(&mut report.rows));
        let remarks = remarks.unwrap_or_default();
        report.problems.extend(remarks.problems);
        versions.extend(remarks.versions);
    }
    versions.sort();
    versions.dedup();
    versions
}
