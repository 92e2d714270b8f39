//! Writes the checksums of the NumPy twins at the small sizes, which the tests expect of ndcuda.

use std::path::Path;
use std::time::{Duration, Instant};

use ndcuda::Device;

use super::Result;
use super::programs::{self, Scale};
use super::table::{Kind, NUMPY};
use super::worker::{Python, Request};

/// The checksums are those after this many timed runs.
pub const RUNS: usize = 1;

const HEADER: &str = "\
# The name, steps and sizes of each program, and the checksum of its NumPy twin. Written by
# cargo bench --bench compare --features linalg -- --numpy-checksums tests/suite/programs.tsv
";

pub fn write(python: &str, path: &Path) -> Result<()> {
    let until = Instant::now() + Duration::from_secs(600);
    let python = Python::new(python, &Device::host()?)?;
    let numpy = python.start(Kind::Program, &[NUMPY], false, until);
    let (mut numpy, mut text) = (numpy.map_err(|why| why.to_string())?, HEADER.to_owned());
    for key in programs::all::<Device>().iter().map(|one| one.key(Scale::Small)) {
        let answer = numpy
            .ask(Request { key: &key, runs: RUNS, is_timed: true }, until)
            .map_err(|why| format!("{key}: {why}"))?;
        if let Some((_, why)) = answer.failures.first() {
            return Err(format!("{key}: {why}").into());
        }
        text.extend(answer.measurements.iter().map(|one| format!("{key}\t{}\n", one.projection)));
    }
    std::fs::write(path, text).map_err(|error| format!("{}: {error}", path.display()).into())
}
