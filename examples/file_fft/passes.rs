//! A 3-d Fourier transform from file to file, in two passes.

use std::path::Path;

use ndcuda::prelude::*;
use ndcuda::{BoxError, Chunks, NpyFile, NpyWriter};

pub type Value = Complex<f32>;

/// Writes the transform of a 3-d array of any numeric type. A device needs room only for a few
/// planes. `report` is told the fraction of the work that is done.
pub fn transform(
    devices: &Devices,
    input: &Path,
    output: &Path,
    report: impl Fn(f64) + Sync,
) -> Result<(), BoxError> {
    let input = NpyFile::open(input)?.converted();
    if input.shape().len() != 3 {
        return Err(format!("the input must have 3 axes, but has shape {:?}", input.shape()).into());
    }
    let spectrum = NpyWriter::<Value>::create(output, input.shape())?;
    // The half-done array lies beside the output, since the system's temporary folder can be small.
    let beside = std::path::absolute(output)?.with_file_name("");
    let folder = tempfile::tempdir_in(beside)?;
    let path = folder.path().join("planes.npy");
    // The first pass cuts axis 0, and the second axis 1.
    let report = &report;
    let pass = |axis: u8| {
        let fraction = move |done, all| (f64::from(axis) + done as f64 / all as f64) / 2.0;
        Chunks::axis(usize::from(axis)).progress(move |done, all| report(fraction(done, all)))
    };

    let planes = NpyWriter::<Value>::create(&path, input.shape())?;
    devices.map_chunks(&input, &planes, pass(0), |_| Ok(()), |_, x: Expr<Value>| x.fft([1, 2]))?;
    planes.finish()?;

    let planes = NpyFile::open(&path)?;
    devices.map_chunks(&planes, &spectrum, pass(1), |_| Ok(()), |_, x: Expr<Value>| x.fft(0))?;
    Ok(spectrum.finish()?)
}
