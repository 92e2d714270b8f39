//! With `NDCUDA_PROFILE=1`, each step runs alone, and its measured time is logged beside the cost
//! model's prediction.

use once_cell::sync::Lazy;

use super::foreign::TemporaryEvent;
use crate::error::Result;
use crate::id::Site;
use crate::ir::Step;
use crate::runtime::device::Device;
use crate::runtime::order::Queue;
use crate::runtime::process::lane;

pub(super) static PROFILING: Lazy<bool> = Lazy::new(|| {
    std::env::var_os("NDCUDA_PROFILE").is_some_and(|value| !value.is_empty() && value != "0")
});

/// Calls `queue`, which queues a step on this thread's compute stream, and waits for that step. The
/// time between two events on the stream includes the few microseconds that a launch takes.
#[cold]
pub(super) fn timed(
    device: &Device,
    step: &Step,
    site: Site,
    queue: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let op = site.op;
    let stream = device.state().stream(lane::current(), Queue::Compute, op)?;
    let (start, end) =
        (TemporaryEvent::new(device, true, op)?, TemporaryEvent::new(device, true, op)?);
    // SAFETY: the event is alive, and the device keeps its stream alive.
    stream.context.call(op, |context| unsafe { context.record(start.event, stream.raw) })?;
    queue()?;
    // SAFETY: both events are alive and timed, and are done before they are read.
    let seconds = stream.context.call(op, |context| unsafe {
        context.record(end.event, stream.raw)?;
        context.finish_event(end.event)?;
        context.elapsed(start.event, end.event)
    })?;
    tracing::info!(
        target: "ndcuda::profile",
        measured_us = seconds * 1e6,
        predicted_us = step.estimate.micros,
        step = %step.task,
        call = %site,
        workload = ?step.estimate.workload,
    );
    tracing::trace!(target: "ndcuda::profile", details = ?step);
    Ok(())
}
