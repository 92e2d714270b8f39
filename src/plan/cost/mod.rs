//! The cost model. It answers the one question that the planner asks: how long will this take?
//!
//! Work is first described as a [`Workload`], which counts bytes and operations and is the same on
//! any device. [`time`] then prices it with a device's [`Tuning`]. All times are in microseconds.
//!
//! | To price | Call |
//! |---|---|
//! | Work that is only being considered | [`Workload::streaming`] and [`Workload::computing`], then [`time`] |
//! | A step that has been lowered | [`estimate`] |
//! | A copy between devices | [`transfer_time`] |
//!
//! Nothing is ever timed to choose a plan, so the same call always gets the same plan.

mod kernel;
mod library;
mod product;
pub(super) mod route;
mod stencils;
mod traffic;
mod workload;

pub(super) use kernel::transforming;
pub(super) use product::{GeneratedProduct, is_much_memory, is_staged};
pub(super) use traffic::{Traffic, traffic};
pub(super) use workload::{
    GATHER_BYTES, loaded_bytes, reduction_launches, rows_stay_cached, time, transfer_time,
};

use crate::ir::{Estimate, Step, Task, Tuning, Workload};

/// Predicts a step from its real shapes, strides and operations.
pub(super) fn estimate(step: &Step, tuning: &Tuning) -> Estimate {
    // A kernel with layers was priced as its tiles or its bands were chosen.
    if matches!(&step.task, Task::Kernel(call) if !call.kernel.program.layers.is_empty()) {
        return step.estimate;
    }
    let traffic = traffic(step);
    let moved = traffic.iter().map(|traffic| traffic.sector_bytes).sum();
    let workload = match &step.task {
        Task::Kernel(call) => {
            kernel::workload(&call.kernel, &traffic, tuning)
                + stencils::workload(&call.kernel, &traffic, tuning)
        }
        Task::Fft { spec, calls, .. } => library::fft(spec, *calls, moved, tuning),
        Task::Gemm { gemm, repeats } => library::gemm(gemm, repeats[0].len(), moved, tuning),
        Task::Routine(call) => library::routine(call, moved),
        Task::Zero => Workload::streaming(moved),
        Task::Check | Task::CheckIndices(_) | Task::Vote => {
            Workload { waits: 1.0, ..Workload::default() }
        }
        Task::Signal | Task::Wait { .. } => Workload::default(),
        Task::Copy | Task::Exchange(_) => {
            // A link carries bytes in both directions at once.
            let bytes = |writes: bool| -> usize {
                let own = step.touches.iter().filter(|touch| touch.writes == writes);
                own.map(|touch| touch.elements.bytes()).sum()
            };
            let (bytes, messages) = (bytes(false).max(bytes(true)), step.touches.len().div_ceil(2));
            let micros = transfer_time(bytes as f64, messages, tuning);
            return Estimate { workload: Workload::default(), micros };
        }
    };
    Estimate { workload, micros: time(&workload, tuning) }
}
