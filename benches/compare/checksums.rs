//! Writes the checksums of the NumPy twins at the small sizes, which the tests expect of ndcuda.

use std::path::Path;

use ndcuda::Device;

use super::Result;
use super::peers::Peers;
use super::programs::{self, Scale};
use super::table::{Kind, NUMPY};

/// The checksums are those after this many timed runs.
pub const RUNS: usize = 1;

const HEADER: &str = "\
# The name, steps and sizes of each program, and the checksum of its NumPy twin. Written by
# cargo bench --bench compare -- --numpy-checksums tests/suite/programs.tsv
";

pub fn write(python: &str, path: &Path) -> Result<()> {
    let keys = Vec::from_iter(programs::all::<Device>().iter().map(|one| one.key(Scale::Small)));
    let device = &Device::host()?;
    let numpy = Peers { python, device, kind: Kind::Program, names: &[NUMPY], runs: RUNS };
    let mut text = HEADER.to_owned();
    let remarks =
        numpy.measure(&keys, |one| text += &format!("{}\t{}\n", one.key, one.projection))?;
    if !remarks.problems.is_empty() {
        return Err(remarks.problems.join("\n").into());
    }
    std::fs::write(path, text).map_err(|error| format!("{}: {error}", path.display()).into())
}
