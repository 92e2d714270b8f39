//! Routines on a GPU: sorts, selections and factorisations, whose kernels are written by hand in
//! `device/`.
//!
//! Most are a fixed list of launches, which [`schedule`] makes once. To the runtime such a routine is
//! one more kernel: its module lives in the device's cache, and it can join a launch graph. Only the
//! larger factorisations in `linalg` mix their launches with calls to libraries.

mod launches;
#[cfg(feature = "linalg")]
mod linalg;
mod module;
mod order;
#[cfg(test)]
mod tests;

use launches::{LaunchList, unbound};
pub(crate) use launches::{RoutineKernel, RoutineLaunches};
#[cfg(feature = "linalg")]
pub(super) use linalg::{Solver, version as solver_version};
pub(super) use module::RoutineModule;
use order::{Rank, Rows, SortTargets};

use super::codegen::Target;
use crate::ir::{Routine, RoutineCall};

pub(super) fn schedule(call: &RoutineCall, target: &Target) -> RoutineLaunches {
    let mut all = LaunchList::new(target.multiprocessors);
    let at = Vec::from_iter((0..call.operands.len()).map(unbound));
    let descending = matches!(call.routine, Routine::SortDown | Routine::Largest { .. });
    let (rows, bytes) =
        (Rows::of(call, at[0], descending), |at: usize| call.operands[at].dtype.size());
    match (call.routine, &at[1..]) {
        (Routine::Sort, &[values]) => {
            all.sort(rows, &SortTargets { values, places: 0, carried: 0 })
        }
        (Routine::Argsort, &[places]) => {
            all.sort(rows, &SortTargets { values: 0, places, carried: 0 })
        }
        (Routine::SortDown, &[ref carried @ .., values, places]) => {
            let carried = carried.first().copied().unwrap_or(0);
            all.sort(rows, &SortTargets { values, places, carried });
        }
        (Routine::Select { skips_nan, .. }, &[ref ranks @ .., to]) => {
            let rank = ranks.first().map_or(Rank::Middle, |&ranks| Rank::OfEachRow(ranks));
            all.select(call, rows, rank, skips_nan, to);
        }
        (Routine::Largest { count }, &[values, places]) => {
            let searches = all.select(call, rows, Rank::Fixed(count - 1), true, 0);
            all.compact(rows, searches, count, bytes(0), [at[0], values, places]);
        }
        (Routine::Compact { count }, &[places]) => all.compact(rows, 0, count, 1, [0, 0, places]),
        (Routine::Compact { count }, &[from, to]) => {
            all.compact(rows, 0, count, bytes(1), [from, to, 0])
        }
        #[cfg(feature = "linalg")]
        (Routine::Matrix(_), _) if call.calls_library() => return linalg::schedule(call),
        #[cfg(feature = "linalg")]
        (Routine::Matrix(routine), _) => all.small_matrices(routine, call, &at),
        (routine, _) => unreachable!("{routine:?} does not have {} operands", at.len()),
    }
    all.finish()
}
