//! Square matrices that fit in the shared memory of one warp. A kernel takes them from where they lie
//! to their results, which for a batch is several times as quick as the libraries' calls.

use super::reporting;
use crate::backend::cuda::codegen::{PLAIN_SHARED_BYTES, WARP};
use crate::backend::cuda::routines::launches::{DeviceFile, LaunchList, RoutineCode};
use crate::ir::{Address, MatrixRoutine, RoutineCall};
use crate::layout;

const MOST_THREADS: usize = 128;
const NULL: Address = 0;
const _: () = assert!(MatrixRoutine::SMALL_SIDE <= WARP, "a lane of a warp takes each row");

impl LaunchList {
    pub fn small_matrices(&mut self, routine: MatrixRoutine, call: &RoutineCall, at: &[Address]) {
        let (dtype, (batch, sides)) = (call.operands[0].dtype, call.shape(0));
        let (count, side) = (layout::count(batch), sides[0]);
        // A team of threads takes one matrix. Each thread has a padded row of two matrices, and the
        // shift of a column.
        let team = side.next_power_of_two().max(2);
        let fitting = PLAIN_SHARED_BYTES / (2 * (team + 1) * dtype.size() + size_of::<i16>());
        let threads = fitting.min(MOST_THREADS) / WARP * WARP;
        let constants = [("THREADS", threads), ("TEAM", team)];
        let code = RoutineCode::new(DeviceFile::SmallMatrices, &constants).with_entries(dtype);

        let first = routine.first_result();
        let (entry, result, reals) = match routine {
            MatrixRoutine::Eigh => ("small_eigh", first + 1, at[first]),
            MatrixRoutine::Cholesky => ("small_cholesky", first, NULL),
            MatrixRoutine::Determinant => ("small_determinant", first, at[first + 1]),
            MatrixRoutine::Qr => ("small_qr", first, NULL),
            _ => ("small_solve", first, NULL),
        };
        let b = if routine.matrices() == 2 { at[1] } else { NULL };
        let upper = if routine == MatrixRoutine::Qr { at[first + 1] } else { NULL };
        let worst = if routine.can_fail() { self.zeros(size_of::<u64>()) } else { NULL };
        let columns = call.shape(result).1[1];
        let (parts, problem) =
            (columns.div_ceil(team), routine.problem().map_or(0, |x| x as usize));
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
