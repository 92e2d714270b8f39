//! `map_chunks`, between pinned arrays and between files. The twin is in
//! `python/operations/streaming.py`.

use std::path::Path;
use std::time::Instant;

use ndcuda::prelude::*;
use ndcuda::{Chunks, NpyFile, NpyWriter};

use crate::floors::Bare;
use crate::report::Report;
use crate::table::{CUPY, Row, duration};
use crate::timing::{ours, race, runner};
use crate::{Result, data};

/// 1 GiB of `f32`.
const SHAPE: [usize; 3] = [256, 1024, 1024];
const COPIES: &str = "bare copies";

/// The whole of the file job, but for `finish`, which waits for the disk. The twin does not flush
/// its file either.
fn correct(devices: &Devices, from: &Path, to: &Path) -> ndcuda::Result<NpyWriter<f32>> {
    let frames = NpyFile::open(from)?;
    let corrected = NpyWriter::create(to, frames.shape())?;
    devices.map_chunks(&frames, &corrected, Chunks::axis(0), gains, apply)?;
    Ok(corrected)
}

fn gains(device: &Device) -> ndcuda::Result<DeviceArray<f32>> {
    data::real(device, &SHAPE[1..], 2)
}

fn apply<'a>(gains: &'a DeviceArray<f32>, frames: Expr<'a, f32>) -> Expr<'a, f32> {
    frames * gains + 1.0
}

pub fn rows(device: &Device, report: &mut Report) -> Result<()> {
    let (devices, frames) = (Devices::new([device.clone()])?, data::real(device, &SHAPE, 1)?);
    let expected = apply(&gains(device)?, frames.view()).eval()?;
    report.push(between_pinned_arrays(&devices, &frames, &expected)?);
    report.push(between_files(&devices, &frames)?);
    Ok(())
}

/// The floor is one upload and one download of all the data, at once, on two streams.
fn between_pinned_arrays(
    devices: &Devices,
    frames: &DeviceArray<f32>,
    expected: &DeviceArray<f32>,
) -> Result<Row> {
    let (device, len) = (&devices[0], frames.len());
    let source = frames.to_kind(AllocKind::HostPinned)?;
    let mut sink = DeviceArray::<f32>::new_pinned(device, SHAPE)?;
    let (from, to) = (source.host_slice()?, sink.host_slice_mut()?.as_mut_ptr());
    let (up, down) = (Bare::new(device)?, Bare::new(device)?);
    let buffers = [up.0.alloc_zeros::<f32>(len)?, down.0.alloc_zeros::<f32>(len)?];
    let [target, origin] = [(&buffers[0], &up), (&buffers[1], &down)]
        .map(|(buffer, bare)| cudarc::driver::DevicePtr::device_ptr(buffer, &bare.0).0);
    let copy = || {
        use cudarc::driver::sys::{cuMemcpyDtoHAsync_v2, cuMemcpyHtoDAsync_v2};
        let bytes = size_of_val(from);
        up.0.context().bind_to_thread()?;
        // SAFETY: each range has `bytes` bytes and outlives the race. The runners take turns and
        // each waits for its own work, so nothing else uses the sink meanwhile.
        unsafe {
            cuMemcpyHtoDAsync_v2(target, from.as_ptr().cast(), bytes, up.0.cu_stream()).result()?;
            Ok(cuMemcpyDtoHAsync_v2(to.cast(), origin, bytes, down.0.cu_stream()).result()?)
        }
    };
    let [copies, time] = race([
        runner(copy, || Ok(up.0.synchronize().and(down.0.synchronize())?)),
        ours(device, || devices.map_chunks(&source, &mut sink, Chunks::axis(0), gains, apply)),
    ])?;
    if !sink.equal(expected).all(..).item()? {
        return Err("the stream between pinned arrays gave wrong values".into());
    }
    let row = Row::new("`map_chunks` of 1 GiB between pinned arrays", time);
    Ok(row.beside(COPIES, copies).speed(0.9, &[COPIES]))
}

/// Each call makes a new output file and deletes it, on both sides.
fn between_files(devices: &Devices, frames: &DeviceArray<f32>) -> Result<Row> {
    let folder = tempfile::tempdir()?;
    let [from, to] = ["frames.npy", "corrected.npy"].map(|name| folder.path().join(name));
    frames.write_npy(&from)?;
    let [time] = race([ours(&devices[0], || correct(devices, &from, &to))])?;
    let start = Instant::now();
    let corrected = correct(devices, &from, &to)?;
    let streamed = start.elapsed().as_secs_f64();
    corrected.finish()?;
    let flushed = start.elapsed().as_secs_f64() - streamed;
    let result = data::fingerprint(&DeviceArray::<f32>::read_npy(&devices[0], &to)?)?;
    Ok(Row::new("`map_chunks` of 1 GiB between files in the page cache", time)
        .noting(format!(
            "{} without the deletion; flushing takes {} more",
            duration(streamed),
            duration(flushed)
        ))
        .with_peers("streaming", result)
        .speed(3.0, &[CUPY]))
}
