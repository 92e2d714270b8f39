//! How much memory the host's transforms and routines take besides their operands.
//!
//! rustfft, nalgebra and the sorts allocate for themselves, and Rust aborts the process if that
//! fails. So the backend states upper estimates beforehand. The runtime charges a plan's to the
//! device, and holds a block of the size of the scratch memory while the work is queued. That block
//! is never touched, and so takes none of the machine's memory itself.

use super::routines::sorting;
use super::{fft, threads};
use crate::backend::counted;
use crate::ir::{FftKind, FftSpec, RoutineCall};
use crate::layout;
use crate::layout::without_factors_up_to;

/// rustfft transforms the product of any larger prime factors as a convolution. That is up to four
/// times as long, and has tables and scratch memory of its own.
const LARGEST_RADIX: usize = 11;

/// So many times a length, and so many times the part of it that is convolved.
fn elements(len: usize, whole: usize, convolved: usize) -> usize {
    let awkward = without_factors_up_to(LARGEST_RADIX, len);
    len.saturating_mul(whole).saturating_add(awkward.saturating_mul(convolved))
}

/// The tables of twiddle factors, for both directions.
pub(super) fn fft_plan_bytes(spec: &FftSpec) -> usize {
    let elements = spec.lengths.iter().map(|&len| elements(len, 4, 16));
    counted(elements.fold(0, usize::saturating_add).saturating_mul(spec.dtype.size()))
}

/// What one run needs: for each thread, rustfft's scratch memory and copies of the lines that it is
/// working on.
pub(super) fn fft_work_bytes(spec: &FftSpec) -> usize {
    let (mut most, mut stride) = (0, if spec.interleaved { spec.batch } else { 1 });
    let count = layout::count(&spec.lengths).saturating_mul(spec.batch);
    for &len in spec.lengths.iter().rev() {
        let copies = match stride {
            1 => usize::from(spec.kind != FftKind::ComplexToComplex),
            _ => stride.min(fft::lines_together(len, spec.dtype.size(), true)),
        };
        let threads = threads::most_threads((count / len).div_ceil(copies.max(1)));
        let bytes = elements(len, 1 + copies, 8).saturating_mul(spec.dtype.size());
        most = most.max(counted(bytes).saturating_mul(threads));
        stride *= len;
    }
    counted(most)
}

/// What a routine needs. Each thread works on one matrix, or on a few rows, at a time.
pub(in crate::backend) fn routine_bytes(call: &RoutineCall) -> usize {
    let (batch, len) = (layout::count(call.shape(0).0), layout::count(call.shape(0).1));
    let together = match call.routine {
        crate::ir::Routine::Matrix(_) => 1,
        _ => sorting::rows_together(len),
    };
    let bytes = match call.routine {
        // Copies of each matrix, in double precision. A solve works in place, on its two arguments.
        #[cfg(feature = "linalg")]
        crate::ir::Routine::Matrix(routine) => {
            let (operands, copies) = match routine {
                crate::ir::MatrixRoutine::Solve => (&call.operands[..2], 1),
                _ => (&call.operands[..], 3),
            };
            let all: usize = operands.iter().map(|operand| operand.layout.len()).sum();
            let entries = all / layout::count(call.shape(0).0).max(1);
            entries.saturating_mul(copies * if operands[0].dtype.is_complex() { 16 } else { 8 })
        }
        crate::ir::Routine::Compact { .. } => 0,
        // A key and a place for each element that is kept.
        crate::ir::Routine::Largest { count } => count.saturating_mul(2 * 16),
        // The same for each element, in which a network also has room for its transposed copy. A row
        // with gaps is copied first.
        _ => {
            let has_gaps = !matches!(call.strided_axes()[1][..], [(1, _) | (_, 1)]);
            len.saturating_mul(16 + if has_gaps { call.operands[0].dtype.size() } else { 0 })
        }
    };
    let threads = threads::most_threads(batch.div_ceil(together));
    counted(counted(bytes.saturating_mul(together.min(batch))).saturating_mul(threads))
}
