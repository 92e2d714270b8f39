//! Routines on a GPU. `order` lists the launches of the kernels in `device/`, and `launcher` makes
//! them. `linalg` mixes such launches with calls to libraries.

mod launcher;
mod launches;
#[cfg(feature = "linalg")]
mod linalg;
mod order;
#[cfg(test)]
mod tests;

use launcher::Launcher;
use launches::LaunchList;
#[cfg(feature = "linalg")]
pub(super) use linalg::version as solver_version;
use order::{Rank, Rows, SortTargets};

use super::codegen::Target;
use super::driver::Driver;
use crate::backend::{Handle, Outcome, PreparedRoutine, RawStream};
use crate::ir::{Address, Routine, RoutineCall};

/// Stands for every address until the real ones are known.
const SOMEWHERE: Address = 256;

/// What the routines of one stream have loaded.
pub(super) struct CudaRoutines {
    launcher: Launcher,
    #[cfg(feature = "linalg")]
    solver: Option<linalg::Solver>,
}

fn launches(call: &RoutineCall, at: &[Address], scratch: Address, target: &Target) -> LaunchList {
    let mut all = LaunchList::new(target.multiprocessors, scratch);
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
        (routine, _) => unreachable!("{routine:?} does not have {} operands", at.len()),
    }
    all
}

impl CudaRoutines {
    /// # Safety
    ///
    /// That of `Context::create_routines`.
    pub unsafe fn new(driver: &'static Driver, target: Target, stream: RawStream) -> Self {
        Self {
            launcher: Launcher::new(driver, target, stream),
            #[cfg(feature = "linalg")]
            solver: None,
        }
    }

    pub fn prepare(&mut self, call: &RoutineCall) -> Outcome<PreparedRoutine> {
        let (at, loaded) = (vec![SOMEWHERE; call.operands.len()], self.launcher.loaded());
        let scratch_bytes = match call.routine {
            // SAFETY: a dry run uses no address.
            #[cfg(feature = "linalg")]
            Routine::Matrix(routine) => unsafe { linalg::run(self, routine, call, &at, None)? },
            _ => {
                let all = launches(call, &at, SOMEWHERE, &self.launcher.target);
                all.list.iter().try_for_each(|launch| self.launcher.prepare(launch))?;
                all.scratch_bytes
            }
        };
        Ok(PreparedRoutine { scratch_bytes, is_first: self.launcher.loaded() > loaded })
    }

    /// # Safety
    ///
    /// That of `Context::run_routine`.
    pub unsafe fn run(
        &mut self,
        call: &RoutineCall,
        at: &[Address],
        scratch: Address,
    ) -> Outcome<()> {
        #[cfg(feature = "linalg")]
        if let Routine::Matrix(routine) = call.routine {
            // SAFETY: the caller's promise.
            return unsafe { linalg::run(self, routine, call, at, Some(scratch)) }.map(drop);
        }
        let all = launches(call, at, scratch, &self.launcher.target);
        // SAFETY: the caller vouches for the operands, and the scratch memory has the bytes that
        // `prepare` asked for.
        unsafe {
            self.launcher.zero(scratch, all.zeroed_bytes)?;
            all.list.iter().try_for_each(|launch| self.launcher.launch(launch))
        }
    }
}

impl Handle for CudaRoutines {
    unsafe fn destroy(self: Box<Self>) -> Outcome<()> {
        // SAFETY: this is the only owner of its parts; the caller vouches for the rest.
        let outcome = unsafe { Box::new(self.launcher).destroy() };
        #[cfg(feature = "linalg")]
        if let Some(solver) = self.solver {
            // SAFETY: as above.
            return outcome.and(unsafe { Box::new(solver).destroy() });
        }
        outcome
    }
}
