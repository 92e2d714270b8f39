//! A step's work in a line of text, for `explain` and for profiles.

use std::fmt::{self, Display, Formatter};

use super::{FftKind, Form, Kernel, Task};
use crate::layout;

impl Display for Task {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&describe(self))
    }
}

fn describe(task: &Task) -> String {
    match task {
        Task::Kernel(call) if !call.kernel.chain.is_empty() => {
            let (passes, planes) = (call.kernel.chain.len(), call.kernel.shape[0]);
            format!("kernel of {passes} passes over {planes} planes: {}", work(&call.kernel))
        }
        Task::Kernel(call) if !call.kernel.program.layers.is_empty() => {
            let (kernel, layers) = (&call.kernel, call.kernel.program.layers.len());
            let tiles = kernel.tiles.as_ref().map(|own| format!("tiles of {:?}", own.tile));
            let bands = kernel.bands.as_ref().map(|own| format!("bands of {:?}", own.band));
            let parts = tiles.or(bands).unwrap_or_default();
            let layers = if layers == 1 { String::new() } else { format!(" of {layers} layers") };
            format!("kernel{layers} over {:?} in {parts}: {}", kernel.shape, work(kernel))
        }
        Task::Kernel(call) => format!(
            "kernel over {:?}: {}",
            layout::long_lengths(&call.kernel.shape),
            work(&call.kernel)
        ),
        Task::Fft { spec, direction, calls } => {
            let form = match spec.kind {
                FftKind::ComplexToComplex => Form::Full(*direction),
                FftKind::RealToComplex => Form::ToHalf,
                FftKind::ComplexToReal => Form::FromHalf { len: 0 },
            };
            format!(
                "library {} of {:?}, batch {}{}",
                form.name(),
                spec.lengths,
                spec.batch,
                times(*calls)
            )
        }
        Task::Gemm { gemm, repeats } => {
            let sizes = format!("[{}, {}] by [{1}, {}]", gemm.rows, gemm.depth, gemm.columns);
            format!("library matmul of {sizes}, batch {}{}", gemm.batch, times(repeats[0].len()))
        }
        Task::Routine(call) => {
            let (batch, core) = call.shape(0);
            format!("{} of {core:?}, batch {}", call.routine.name(), layout::count(batch))
        }
        Task::Zero => "clear the record of bad input".to_owned(),
        Task::Check => "wait for the record of bad input".to_owned(),
        Task::CheckIndices(_) => "wait for the least and the greatest indices".to_owned(),
        Task::Copy => "copy".to_owned(),
        Task::Exchange(_) => "exchange with other processes".to_owned(),
        Task::Vote => "agree with other processes".to_owned(),
        Task::Signal => "signal to other devices".to_owned(),
        Task::Wait { devices, .. } if devices.is_empty() => "wait for copies".to_owned(),
        Task::Wait { devices, .. } => format!("wait for devices {devices:?}"),
    }
}

fn times(calls: usize) -> String {
    if calls == 1 { String::new() } else { format!(", {calls} times") }
}

/// The kernel's operations in the order of their first use, with their numbers.
fn work(kernel: &Kernel) -> String {
    let mut counts: Vec<(&str, usize)> = Vec::new();
    for name in kernel.program.operations() {
        match counts.iter_mut().find(|known| known.0 == name) {
            Some(known) => known.1 += 1,
            None => counts.push((name, 1)),
        }
    }
    let counted = |&(name, count): &(&str, usize)| {
        if count == 1 { name.to_owned() } else { format!("{name} ×{count}") }
    };
    counts.iter().map(counted).collect::<Vec<_>>().join(", ")
}
