//! Square matrices that fit in the registers of one thread, in the shared memory of one warp, or in the
//! registers of one block. A kernel takes them from where they lie to their results, which is several
//! times as quick as the libraries' calls.

use super::reporting;
use crate::backend::cuda::codegen::{PLAIN_SHARED_BYTES, WARP};
use crate::backend::cuda::routines::launches::{DeviceFile, LaunchList, RoutineCode};
use crate::ir::{Address, MatrixRoutine, RoutineCall};
use crate::layout;

const MOST_THREADS: usize = 128;
/// The threads of a block that takes one matrix.
const BLOCK: usize = 512;
const NULL: Address = 0;
const _: () = assert!(MatrixRoutine::SMALL_SIDE <= WARP, "a lane of a warp takes each row");

impl LaunchList {
    pub fn small_matrices(&mut self, routine: MatrixRoutine, call: &RoutineCall, at: &[Address]) {
        let (dtype, (batch, sides)) = (call.operands[0].dtype, call.shape(0));
        let (count, side) = (layout::count(batch), sides[0]);
        let first = routine.first_result();
        let (entry, number, result, reals) = match routine {
            MatrixRoutine::Eigh => ("small_eigh", 3, first + 1, at[first]),
            MatrixRoutine::Cholesky => ("small_cholesky", 2, first, NULL),
            MatrixRoutine::Determinant => ("small_determinant", 1, first, at[first + 1]),
            MatrixRoutine::Qr => ("small_qr", 4, first, NULL),
            _ => ("small_solve", 0, first, NULL),
        };
        let b = if routine.matrices() == 2 { at[1] } else { NULL };
        let upper = if routine == MatrixRoutine::Qr { at[first + 1] } else { NULL };
        let worst = if routine.can_fail() { self.zeros(size_of::<u64>()) } else { NULL };
        let columns = call.shape(result).1[1];
        let problem = routine.problem().map_or(0, |x| x as usize);
        let is_tiny = routine.is_tiny(side, dtype) && columns <= side;
        let fitting = |elements: usize| {
            (PLAIN_SHARED_BYTES / (elements * dtype.size() + size_of::<i16>())).min(MOST_THREADS)
                / WARP
                * WARP
        };
        // The threads in a block, those that take one matrix, and how often that is factorised.
        let (file, own, [threads, team, parts]) = if is_tiny {
            // A thread has shared memory for its matrix.
            (
                DeviceFile::TinyMatrices,
                vec![("SIDE", side), ("ROUTINE", number)],
                [fitting((side * side) | 1), 1, 1],
            )
        } else if side <= MatrixRoutine::SMALL_SIDE {
            // A thread has a padded row of two matrices, and the shift of a column.
            let team = side.next_power_of_two().max(2);
            (
                DeviceFile::SmallMatrices,
                vec![("TEAM", team)],
                [fitting(2 * (team + 1)), team, columns.div_ceil(team)],
            )
        } else {
            let parts =
                if routine == MatrixRoutine::Cholesky { 1 } else { columns.div_ceil(BLOCK / WARP) };
            (
                DeviceFile::BlockMatrices,
                vec![("SIDE", side.next_multiple_of(WARP))],
                [BLOCK, BLOCK, parts],
            )
        };
        let code = RoutineCode::new(file, &[&[("THREADS", threads)], &own[..]].concat())
            .with_entries(dtype);
        self.launch(
            &code,
            entry,
            [(count * parts).div_ceil(threads / team), threads],
            &[at[0], b, at[result], upper, reals, worst],
            &[count, side, columns, parts, problem],
        );
        if routine.can_fail() {
            let (addresses, numbers) = reporting(routine, count, worst, at);
            self.launch(&code, "report", [1, 1], &addresses, &numbers);
        }
    }
}
