//! Square matrices that fit in the shared memory of one warp. A kernel takes them from where they lie
//! to their results, which for a batch is several times as quick as the libraries' calls.

use super::{Batch, Run};
use crate::backend::Outcome;
use crate::backend::cuda::codegen::{PLAIN_SHARED_BYTES, WARP};
use crate::backend::cuda::routines::launches::{DeviceFile, RoutineCode, RoutineLaunch};
use crate::element::DType;
use crate::ir::MatrixRoutine;

const MOST_THREADS: usize = 128;

pub(super) fn takes(routine: MatrixRoutine, a: Batch) -> bool {
    a.rows <= WARP && !matches!(routine, MatrixRoutine::Qr | MatrixRoutine::Svd)
}

/// The threads of one matrix, and of a block. Each thread has a padded row of two matrices, and
/// the shift of a column.
fn team_and_block(dtype: DType, side: usize) -> (usize, usize) {
    let team = side.next_power_of_two().max(2);
    let fitting = PLAIN_SHARED_BYTES / (2 * (team + 1) * dtype.size() + size_of::<i16>());
    (team, fitting.min(MOST_THREADS) / WARP * WARP)
}

pub(in crate::backend::cuda::routines) fn code(dtype: DType, side: usize) -> RoutineCode {
    let (team, threads) = team_and_block(dtype, side);
    RoutineCode::new(DeviceFile::SmallMatrices, &[("THREADS", threads), ("TEAM", team)])
        .with_entries(dtype)
}

impl Run<'_> {
    pub(super) fn small(&mut self, a: Batch, b: Option<Batch>, to: &[Batch]) -> Outcome<()> {
        let (team, threads) = team_and_block(self.dtype, a.rows);
        let (entry, values, result) = match self.routine {
            MatrixRoutine::Eigh => ("small_eigh", to[0].start, to[1]),
            MatrixRoutine::Cholesky => ("small_cholesky", 0, to[0]),
            MatrixRoutine::Determinant => ("small_determinant", to[1].start, to[0]),
            _ => ("small_solve", 0, to[0]),
        };
        let (b, parts) = (b.map_or(0, |b| b.start), result.columns.div_ceil(team));
        self.queue(&RoutineLaunch::new(
            &code(self.dtype, a.rows),
            entry,
            [(self.count * parts).div_ceil(threads / team), threads],
            &[a.start, b, result.start, values, self.spoiled, self.verdicts.start],
            &[self.count, a.rows, result.columns, parts],
        ))
    }
}
