//! Routines on a GPU.

use super::codegen::Target;
use super::driver::Driver;
use crate::backend::{Failure, Handle, Outcome, PreparedRoutine, RawStream};
use crate::ir::{Address, RoutineCall};

/// What the routines of one stream have loaded.
pub(super) struct CudaRoutines;

impl CudaRoutines {
    pub fn new(_: &'static Driver, _: Target, _: RawStream) -> Self {
        Self
    }

    pub fn prepare(&mut self, call: &RoutineCall) -> Outcome<PreparedRoutine> {
        Err(Failure::Unsupported(format!("{} has no GPU kernel", call.routine.name())))
    }

    /// # Safety
    ///
    /// That of `Context::run_routine`.
    pub unsafe fn run(&mut self, call: &RoutineCall, _: &[Address], _: Address) -> Outcome<()> {
        self.prepare(call).map(drop)
    }
}

impl Handle for CudaRoutines {
    unsafe fn destroy(self: Box<Self>) -> Outcome<()> {
        Ok(())
    }
}
