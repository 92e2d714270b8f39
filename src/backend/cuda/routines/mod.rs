//! Routines on a GPU. `order` lists the launches of the kernels in `device/`, and this makes them.

mod launches;
mod order;
#[cfg(test)]
mod tests;

use std::collections::hash_map::Entry;
use std::ptr::null_mut;

use cudarc::driver::sys::{CUfunction, CUstream};
use launches::{LaunchList, RoutineCode, RoutineLaunch};
use order::{Rows, SortTargets};
use rustc_hash::FxHashMap;

use super::codegen::Target;
use super::driver::{Driver, cu_in_any_mode};
use super::user_module::LoadedUserModule;
use crate::backend::foreign::Code;
use crate::backend::{Failure, Handle, Outcome, PreparedRoutine, RawStream};
use crate::ir::{Address, Routine, RoutineCall};

/// Stands for every address until the real ones are known.
const SOMEWHERE: Address = 256;

/// What the routines of one stream have loaded. Their modules have few variants, and all are kept.
pub(super) struct CudaRoutines {
    driver: &'static Driver,
    target: Target,
    stream: RawStream,
    modules: FxHashMap<RoutineCode, LoadedUserModule>,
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
        (Routine::Select { rank, .. }, &[to]) => _ = all.select(call, rows, rank, to),
        (Routine::Largest { count }, &[values, places]) => {
            let searches = all.select(call, rows, count - 1, 0);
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
    pub fn new(driver: &'static Driver, target: Target, stream: RawStream) -> Self {
        Self { driver, target, stream, modules: FxHashMap::default() }
    }

    pub fn prepare(&mut self, call: &RoutineCall) -> Outcome<PreparedRoutine> {
        let all = launches(call, &vec![SOMEWHERE; call.operands.len()], SOMEWHERE, &self.target);
        let loaded = self.modules.len();
        for launch in &all.list {
            if launch.blocks > i32::MAX as usize {
                let reason = format!("{} has too many rows for one launch", call.routine.name());
                return Err(Failure::Unsupported(reason));
            }
            self.function(launch)?;
        }
        Ok(PreparedRoutine {
            scratch_bytes: all.scratch_bytes,
            is_first: self.modules.len() > loaded,
        })
    }

    /// The kernel of a launch, which is compiled and loaded the first time.
    fn function(&mut self, launch: &RoutineLaunch) -> Outcome<CUfunction> {
        let module = match self.modules.entry(launch.code.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let text = launch.code.source();
                let code = Code::Source { text, options: Vec::new(), images: Default::default() };
                place.insert(LoadedUserModule::load(self.driver, &self.target, &code)?)
            }
        };
        let function = module.function(self.driver, launch.entry, 0)?;
        Ok(function.expect("each launch names a kernel of its file").handle as CUfunction)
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
        let (all, stream) = (launches(call, at, scratch, &self.target), self.stream.0 as CUstream);
        if all.zeroed_bytes > 0 {
            // SAFETY: the scratch memory has the bytes that `prepare` asked for.
            unsafe {
                cu_in_any_mode!(self.driver, cuMemsetD8Async(scratch, 0, all.zeroed_bytes, stream))?
            };
        }
        all.list.iter().try_for_each(|launch| {
            let function = self.function(launch)?;
            let (blocks, threads) = (launch.blocks as u32, launch.threads as u32);
            let mut params = [launch.params.as_ptr().cast_mut().cast()];
            let params = params.as_mut_ptr();
            // SAFETY: the kernel's one parameter is a struct of these words, which the driver copies
            // before it returns. The caller vouches for the addresses among them.
            unsafe {
                cu_in_any_mode!(
                    self.driver,
                    cuLaunchKernel(
                        function,
                        blocks,
                        1,
                        1,
                        threads,
                        1,
                        1,
                        0,
                        stream,
                        params,
                        null_mut()
                    )
                )
            }
        })
    }
}

impl Handle for CudaRoutines {
    unsafe fn destroy(self: Box<Self>) -> Outcome<()> {
        // SAFETY: this is the only owner of the modules; the caller vouches for the rest.
        let unload = |module| unsafe { LoadedUserModule::destroy(Box::new(module)) };
        self.modules.into_values().map(unload).fold(Ok(()), Outcome::and)
    }
}
