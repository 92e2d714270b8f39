//! The Taylor-Green vortex, on any number of devices. `solver.rs` is the part to read.
//!
//! `cargo run --release --example taylor_green -- --n 64 --end 10 --plot dissipation.svg`

#[path = "../launch/mod.rs"]
mod launch;
mod plot;
mod solver;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use launch::{Launch, Outcome, Progress};
use ndcuda::prelude::*;

const MOST_STEPS: f64 = 1e9;

/// Follows the decay of the Taylor-Green vortex at a Reynolds number of 1,600.
#[derive(Parser)]
struct Options {
    /// Grid points along each side
    #[arg(long, default_value_t = 32, value_parser = clap::value_parser!(u16).range(4..))]
    n: u16,
    /// The time to stop at
    #[arg(long, default_value_t = 0.1)]
    end: f64,
    /// The longest time step; grids above 256³ need a shorter one
    #[arg(long, default_value_t = 0.01)]
    dt: f64,
    /// Steps between samples of energy and enstrophy
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    every: u32,
    /// Where to write a plot of the dissipation, as SVG
    #[arg(long)]
    plot: Option<PathBuf>,
    #[command(flatten)]
    launch: Launch,
}

fn run(options: &Options, devices: &Devices) -> Outcome {
    let &Options { end, dt, .. } = options;
    if !(dt > 0.0 && dt.is_finite() && end > 0.0 && end / dt <= MOST_STEPS) {
        let reason = format!("--end {end} and --dt {dt} must be positive, for at most 10^9 steps");
        return Err(reason.into());
    }
    // Rounding in the quotient must not add a step.
    let (n, steps) = (usize::from(options.n), (end / dt - 1e-6).ceil().max(1.0) as usize);
    let dt = end / steps as f64;
    let plot = options.plot.as_ref().filter(|_| devices.rank() == 0);
    if let Some(path) = plot {
        // A bad path should show before the run, not after it.
        let opened = std::fs::File::options().create(true).append(true).open(path);
        opened.map_err(|error| format!("{}: {error}", path.display()))?;
    }

    let progress = Progress::new(devices, steps);
    let mut solver =
        solver::Solver::new(ShardedArray::new(devices, [3, n, n, n], Split::axis(1))?)?;
    let (mut curve, start) = (Vec::new(), Instant::now());
    for step in 0..=steps {
        if step % options.every as usize == 0 || step == steps {
            let (time, (energy, enstrophy)) = (step as f64 * dt, solver.measure()?);
            progress.print(format!("t {time:7.3}  energy {energy:.12}  enstrophy {enstrophy:.12}"));
            if !enstrophy.is_finite() {
                return Err(format!("the run is unstable; try a --dt below {dt}").into());
            }
            curve.push((time, 2.0 * solver::VISCOSITY * enstrophy));
        }
        if step < steps {
            solver.step(dt)?;
            progress.step();
        }
    }

    let (time, peak) =
        curve.iter().fold(curve[0], |best, &at| if at.1 > best.1 { at } else { best });
    let (published_time, published) = plot::PUBLISHED_PEAK;
    progress.print(format!(
        "greatest dissipation {peak:.7} at t = {time:.2}; the published peak is {published} at \
         t = {published_time}\n{steps} steps in {:.2?}",
        start.elapsed()
    ));
    plot.map_or(Ok(()), |path| plot::draw(path, n, &curve))
}

fn main() -> ExitCode {
    // End quietly if the output is a pipe that has been closed.
    sigpipe::reset();
    let options = Options::parse();
    options.launch.run(|devices| run(&options, devices))
}
