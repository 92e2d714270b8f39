//! Threads on parts of one array, and unified memory that goes to and fro. It takes 128 MiB of that.

use std::sync::Mutex;

use ndcuda::prelude::*;

use crate::Result;
use crate::report::Report;
use crate::table::Row;
use crate::timing::{Time, on_threads, ours, race, runner};

const THREADS: usize = 8;
const CALLS: usize = 200;
/// So few elements that a kernel leaves most of the GPU to the others.
const PART: usize = 4096;

pub fn rows(device: &Device, report: &mut Report) -> Result<()> {
    report.push(round_trips(device)?);
    let zeros = |shape: &[usize]| DeviceArray::<f64>::new(device, shape);
    for (parts, shape, axis) in
        [("rows", [THREADS * 16, PART / 16], 0), ("column blocks", [16, THREADS * PART / 16], 1)]
    {
        let mut arrays =
            (0..THREADS).map(|_| zeros(&[16, PART / 16])).collect::<ndcuda::Result<Vec<_>>>()?;
        let apart = threads_on(device, arrays.iter_mut().map(DeviceArray::view_mut))?;
        let mut whole = zeros(&shape)?;
        let together =
            threads_on(device, whole.axis_chunks_iter_mut(axis, shape[axis] / THREADS)?)?;
        let row = Row::new(format!("Eight threads on the {parts} of one array"), together);
        let row = row.beside("eight arrays", apart);
        report.push(if axis == 0 { row.time(1.15, "eight arrays") } else { row });
    }
    Ok(())
}

/// The time in which each thread updates its own part many times, by a long chain of arithmetic.
fn threads_on<'a>(
    device: &'a Device,
    parts: impl Iterator<Item = ViewMut<'a, f64>> + Send,
) -> Result<Time> {
    let parts = Mutex::new(parts);
    on_threads(THREADS, CALLS, || {
        let part = parts.lock().ok().and_then(|mut parts| parts.next());
        let mut part = part.ok_or("each thread needs a part")?;
        Ok(ours(device, move || part.update(|x| (0..60).fold(x, |x, _| x.sin() + 0.1))))
    })
}

fn round_trips(device: &Device) -> Result<Row> {
    const LEN: usize = 16 << 20;
    let trips = |by_hand: bool| -> Result<_> {
        let mut x = DeviceArray::<u32>::new_unified(device, [LEN])?;
        let mut value = 0;
        let trip = move || -> Result<()> {
            value += 1;
            if by_hand {
                x.prefetch_to_host()?;
            }
            x.host_slice_mut()?.fill(value);
            if by_hand {
                x.prefetch(device)?;
            }
            let is_right = x.sum(..).item()? == u64::from(value) * LEN as u64;
            is_right.then_some(()).ok_or_else(|| "the sum of unified memory is wrong".into())
        };
        Ok(runner(trip, || Ok(())))
    };
    let [time, by_hand] = race([trips(false)?, trips(true)?])?;
    let row = Row::new("The host writes 64 MiB of unified memory, and the GPU sums it", time);
    Ok(row.beside("prefetches by hand", by_hand).time(1.0, "prefetches by hand"))
}
