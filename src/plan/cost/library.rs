//! The workloads of library calls and routines. `moved` is the bytes of their operands and results.

use super::kernel::transforming;
use crate::element::DType;
use crate::ir::{
    FftKind, FftSpec, Gemm, Line, MatrixRoutine, Routine, RoutineCall, Tuning, Workload,
};
use crate::layout::{self, without_factors_up_to};

/// The share of the peak rate that the library's large products attain.
const GEMM_EFFICIENCY: f64 = 0.8;
/// The share of the memory's speed that its thin ones attain.
const GEMM_STREAMING: f64 = 0.75;
/// The operations for one word of an element, in one round of a sorting network.
const EXCHANGE_OPS: f64 = 2.1;
/// The share of the peak rate that a batch of small factorisations attains. One kernel does them all,
/// but its threads spend most of their time on pivots and on handing values to each other.
const SMALL_MATRIX_EFFICIENCY: f64 = 0.02;
/// The same for those in the registers of a thread or a block, whose time goes on pivots and divisions.
const REGISTER_MATRIX_EFFICIENCY: f64 = 0.1;

/// The library sweeps over the array once for each axis. It needs two sweeps for a row that does not
/// fit in a block. It takes as long as nearly four for such columns, and as four if a length has a prime
/// factor above 7.
pub(super) fn fft(spec: &FftSpec, calls: usize, moved: f64, tuning: &Tuning) -> Workload {
    let sweeps = |(at, &len): (usize, &usize)| {
        let is_row = at + 1 == spec.lengths.len() && !spec.interleaved;
        match (Line { dtype: spec.dtype, len }, without_factors_up_to(7, len) == 0) {
            (_, false) => 4.0,
            (line, true) if tuning.lines_held(line, is_row) > 0 => 1.0,
            (_, true) if is_row => 2.0,
            (_, true) => 3.5,
        }
    };
    let sweeps: f64 = spec.lengths.iter().enumerate().map(sweeps).sum();
    let half = if spec.kind == FftKind::ComplexToComplex { 1.0 } else { 0.5 };
    let points = half * (layout::count(&spec.lengths) * spec.batch * calls) as f64;
    let launches = (sweeps + f64::from(tuning.library_launches)) * calls as f64;
    let work = Workload { launches, ..Workload::streaming(sweeps * moved) };
    let along =
        |work, &len| transforming(work, Line { dtype: spec.dtype, len }, points / len as f64);
    spec.lengths.iter().fold(work, along)
}

pub(super) fn gemm(gemm: &Gemm, calls: usize, moved: f64, tuning: &Tuning) -> Workload {
    let sides = [gemm.rows, gemm.depth, gemm.columns];
    let tile = tuning.product_side as usize;
    let terms: f64 = sides.iter().map(|side| side.next_multiple_of(tile) as f64).product();
    let parts = if gemm.dtype.is_complex() { 4.0 } else { 1.0 };
    let tensor_gain = match gemm.dtype.real() {
        DType::F64 => f64::from(tuning.f64_product_rate) / f64::from(tuning.f64_rate),
        _ => 1.0,
    };
    let additions = (gemm.batch * calls) as f64 * terms * parts / (GEMM_EFFICIENCY * tensor_gain);
    let launches = f64::from(1 + tuning.library_launches) * calls as f64;
    Workload { launches, ..Workload::streaming(moved / GEMM_STREAMING) }
        .computing(gemm.dtype, additions)
}

impl Workload {
    /// A sort or a selection that is only being considered, over `len` elements in all.
    pub fn ordering(routine: Routine, dtype: DType, len: usize) -> Self {
        let is_selection = matches!(routine, Routine::Select { .. } | Routine::Largest { .. });
        let moved = len as f64 * dtype.size() as f64 * if is_selection { 1.0 } else { 2.0 };
        sweeping(sweeps(routine, dtype), moved)
    }
}

fn sweeping(count: f64, moved: f64) -> Workload {
    // Between two sweeps, small kernels sum what the blocks have counted, and clear the counts.
    Workload { launches: 3.0 * count - 2.0, ..Workload::streaming(count * moved) }
}

/// How often a routine goes over its operands and results.
fn sweeps(routine: Routine, dtype: DType) -> f64 {
    match routine {
        // A radix sort moves its keys once for each of their bytes, and counts them beforehand.
        // Its scattered stores take nearly twice as long as a copy's.
        Routine::Sort | Routine::Argsort | Routine::SortDown => 1.9 * dtype.size() as f64,
        // A radix selection reads its keys once for each 11 bits.
        Routine::Select { .. } | Routine::Largest { .. } => (8 * dtype.size()).div_ceil(11) as f64,
        Routine::Compact { .. } => 2.0,
        Routine::Matrix(_) => 1.0,
    }
}

pub(super) fn routine(call: &RoutineCall, moved: f64) -> Workload {
    let ((batch, core), dtype) = (call.shape(0), call.operands[0].dtype);
    let work = sweeping(sweeps(call.routine, dtype), moved);
    match call.routine {
        // A bitonic network pads each row to a power of two, and carries places in a word beside the keys.
        Routine::Sort | Routine::Argsort | Routine::SortDown if core[0] <= Routine::SHORT_ROW => {
            let padded = core[0].next_power_of_two();
            let rounds = padded.ilog2() * (padded.ilog2() + 1) / 2;
            let words = dtype.size().div_ceil(4) + usize::from(call.routine != Routine::Sort);
            let compared = (layout::count(batch) * padded * words) as f64 * f64::from(rounds);
            Workload::streaming(moved).computing(DType::I32, EXCHANGE_OPS * compared)
        }
        // A factorisation goes column by column, and the columns cannot overlap.
        Routine::Matrix(routine) => {
            let (launches_for_column, cubes) = match routine {
                MatrixRoutine::Cholesky => (0.2, 0.3),
                MatrixRoutine::Solve | MatrixRoutine::Determinant => (1.2, 0.5),
                MatrixRoutine::Inverse => (1.2, 1.0),
                MatrixRoutine::Qr => (2.0, 2.0),
                MatrixRoutine::Eigh => (5.0, 5.0),
                MatrixRoutine::Svd => (10.0, 20.0),
            };
            let columns = core[0].min(core[1]) as f64;
            let terms = layout::count(batch) as f64 * layout::count(core) as f64 * columns;
            let additions = cubes * terms * if dtype.is_complex() { 2.0 } else { 1.0 };
            match core[0].max(core[1]) <= MatrixRoutine::SMALL_SIDE {
                true if routine.is_tiny(core[0], dtype) => {
                    work.computing(dtype, additions / REGISTER_MATRIX_EFFICIENCY)
                }
                true => work.computing(dtype, additions / SMALL_MATRIX_EFFICIENCY),
                false if !call.calls_library() => Workload { launches: 0.15 * columns, ..work }
                    .computing(dtype, additions / REGISTER_MATRIX_EFFICIENCY),
                false => Workload { launches: launches_for_column * columns, ..work }
                    .computing(dtype, additions),
            }
        }
        _ => work,
    }
}
