//! Random operations from many threads, under a tight memory limit, checked against the CPU.
//!
//! `cargo run --release --example stress -- --devices host:2 --operations 10000000`
//!
//! It fails on a wrong value, a leak, or any error but running out of memory. The seed fixes each
//! thread's choices, but not how the threads interleave.

mod run;
mod worker;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    // End quietly if the output is a pipe that has been closed.
    sigpipe::reset();
    match run::run(&run::Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("stress: {error}");
            ExitCode::FAILURE
        }
    }
}
