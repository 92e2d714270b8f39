//! Loading and launching the kernels of routines.

use std::collections::hash_map::Entry;
use std::ptr::null_mut;

use cudarc::driver::sys::{CUfunction, CUstream};
use rustc_hash::FxHashMap;

use super::launches::{RoutineCode, RoutineLaunch};
use crate::backend::cuda::codegen::Target;
use crate::backend::cuda::driver::{Driver, cu_in_any_mode};
use crate::backend::cuda::user_module::LoadedUserModule;
use crate::backend::foreign::Code;
use crate::backend::{Failure, Handle, Outcome, RawStream};
use crate::ir::Address;

/// Launches on one stream. The modules have few variants, and all are kept.
pub(super) struct Launcher {
    pub driver: &'static Driver,
    pub target: Target,
    stream: RawStream,
    modules: FxHashMap<RoutineCode, Loaded>,
}

/// A module, and the `CUfunction` of each of its kernels that has been asked for.
struct Loaded {
    module: LoadedUserModule,
    kernels: FxHashMap<&'static str, usize>,
}

impl Launcher {
    pub fn new(driver: &'static Driver, target: Target, stream: RawStream) -> Self {
        Self { driver, target, stream, modules: FxHashMap::default() }
    }

    pub fn stream(&self) -> CUstream {
        self.stream.0 as CUstream
    }

    /// The number of modules.
    pub fn loaded(&self) -> usize {
        self.modules.len()
    }

    /// Does all that could fail for lack of memory or of a compiler.
    pub fn prepare(&mut self, launch: &RoutineLaunch) -> Outcome<()> {
        if launch.blocks > i32::MAX as usize {
            return Err(Failure::Unsupported("the batch is too large for one launch".into()));
        }
        self.function(launch).map(drop)
    }

    /// The kernel of a launch, which is compiled and loaded the first time.
    fn function(&mut self, launch: &RoutineLaunch) -> Outcome<CUfunction> {
        let Loaded { module, kernels } = match self.modules.entry(launch.code.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let text = launch.code.source();
                let code = Code::Source { text, options: Vec::new(), images: Default::default() };
                let module = LoadedUserModule::load(self.driver, &self.target, &code)?;
                place.insert(Loaded { module, kernels: FxHashMap::default() })
            }
        };
        if let Some(&known) = kernels.get(launch.entry) {
            return Ok(known as CUfunction);
        }
        let found = module.entry(self.driver, launch.entry)?;
        let found = found.expect("each launch names a kernel of its file");
        kernels.insert(launch.entry, found as usize);
        Ok(found)
    }

    /// # Safety
    ///
    /// The bytes can be written on this stream.
    pub unsafe fn zero(&self, start: Address, bytes: usize) -> Outcome<()> {
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { cu_in_any_mode!(self.driver, cuMemsetD8Async(start, 0, bytes, self.stream())) }
    }

    /// Waits for the stream, and gives a word of device memory.
    ///
    /// # Safety
    ///
    /// The word can be read on this stream.
    #[cfg(feature = "linalg")]
    pub unsafe fn read(&self, from: Address) -> Outcome<u32> {
        let (driver, mut word) = (self.driver, 0_u32);
        let to = (&raw mut word).expose_provenance() as Address;
        // SAFETY: the caller's promise. The copy to `word` has ended when the wait returns.
        unsafe {
            cu_in_any_mode!(driver, cuMemcpyAsync(to, from, size_of::<u32>(), self.stream()))?;
            crate::backend::cuda::driver::cu!(driver, cuStreamSynchronize(self.stream()))?;
        }
        Ok(word)
    }

    /// # Safety
    ///
    /// The addresses among the parameters are of memory that suits the kernel, on this stream.
    pub unsafe fn launch(&mut self, launch: &RoutineLaunch) -> Outcome<()> {
        let (kernel, on) = (self.function(launch)?, self.stream());
        let (blocks, threads) = (launch.blocks as u32, launch.threads as u32);
        let mut params = [launch.params.as_ptr().cast_mut().cast()];
        let params = params.as_mut_ptr();
        // SAFETY: the kernel's one parameter is a struct of these words, which the driver copies
        // before it returns. The caller vouches for the addresses among them.
        unsafe {
            cu_in_any_mode!(
                self.driver,
                cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, on, params, null_mut())
            )
        }
    }
}

impl Handle for Launcher {
    unsafe fn destroy(self: Box<Self>) -> Outcome<()> {
        // SAFETY: this is the only owner of the modules; the caller vouches for the rest.
        let unload = |loaded: Loaded| unsafe { Box::new(loaded.module).destroy() };
        self.modules.into_values().map(unload).fold(Ok(()), Outcome::and)
    }
}
