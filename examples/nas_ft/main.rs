//! The FT kernel of the NAS Parallel Benchmarks, on any number of devices.
//!
//! `cargo run --release --example nas_ft -- --class A`

mod classes;
#[path = "../launch/mod.rs"]
mod launch;
mod solver;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use launch::{Launch, Outcome, Progress};
use ndcuda::prelude::*;

/// Runs the NAS FT benchmark, and checks each step against NASA's checksum.
#[derive(Parser)]
struct Options {
    /// The problem size, from 64³ (S) to 512³ (C)
    #[arg(long, value_enum, ignore_case = true, default_value = "S")]
    class: classes::Class,
    #[command(flatten)]
    launch: Launch,
}

fn run(class: classes::Class, devices: &Devices) -> Outcome {
    let progress = Progress::new(devices, class.checksums().len());
    progress.print(format!("class {class:?}: {:?}", class.shape()));
    let mut solver =
        solver::Solver::new(ShardedArray::new(devices, class.shape(), Split::axis(0))?)?;
    let mut fastest = Duration::MAX;
    for (step, published) in (1..).zip(class.checksums()) {
        let start = Instant::now();
        let sum = solver.step()?;
        fastest = fastest.min(start.elapsed());
        progress.print(format!("step {step:2}  checksum {:.12e} {:.12e}", sum.re, sum.im));
        if !classes::verifies(sum, published) {
            return Err(
                format!("step {step} gave {sum}, but NASA's checksum is {published}").into()
            );
        }
        progress.step();
    }
    let peak = devices.iter().map(|device| device.memory().peak_bytes).sum::<usize>() >> 20;
    progress.print(format!("verified; fastest step {fastest:.2?}; this process held {peak} MiB"));
    Ok(())
}

fn main() -> ExitCode {
    // End quietly if the output is a pipe that has been closed.
    sigpipe::reset();
    let options = Options::parse();
    options.launch.run(|devices| run(options.class, devices))
}
