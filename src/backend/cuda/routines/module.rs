//! The loaded kernels of a routine.

use std::ffi::{CString, c_void};
use std::ptr::null_mut;

use cudarc::driver::sys::{CUfunction, CUmodule, CUstream};

use super::launches::{RoutineKernel, RoutineLaunch};
use crate::backend::cuda::codegen::Target;
use crate::backend::cuda::driver::{Driver, LaunchAttribute, LaunchConfig, cu, cu_in_any_mode};
use crate::backend::cuda::module::is_self_ordered;
use crate::backend::cuda::{nvrtc, sanitizer};
use crate::backend::{Failure, Handle, Outcome};

/// The code for every routine that launches one list of kernels. Dropping it calls nothing.
pub(in crate::backend::cuda) struct RoutineModule {
    driver: &'static Driver,
    /// Each `CUmodule`. Most routines need one. `top_k` selects and compacts, so it needs two.
    modules: Vec<usize>,
    /// The `CUfunction` of each kernel in the list.
    functions: Vec<usize>,
    self_ordered: bool,
}

impl RoutineModule {
    /// Compiles the kernels, unless a cache has them, and loads them into the current context.
    pub fn load(
        driver: &'static Driver,
        target: &Target,
        kernels: &[RoutineKernel],
    ) -> Outcome<Self> {
        let self_ordered = is_self_ordered(target)?;
        let mut all = Self { driver, modules: Vec::new(), functions: Vec::new(), self_ordered };
        match kernels
            .chunk_by(|one, next| one.code == next.code)
            .try_for_each(|same| all.add(target, same))
        {
            Ok(()) => Ok(all),
            Err(failure) => {
                // SAFETY: nothing has used the modules. The first failure is the one to report.
                let _ = unsafe { Box::new(all).destroy() };
                Err(failure)
            }
        }
    }

    /// Loads some kernels that have the same code.
    fn add(&mut self, target: &Target, kernels: &[RoutineKernel]) -> Outcome<()> {
        let image = nvrtc::compile(&kernels[0].code.source(), target)?;
        let (_turn, mut module) = (sanitizer::turn(), null_mut());
        // SAFETY: the image is a whole CUBIN, or PTX that ends in a zero.
        unsafe { cu!(self.driver, cuModuleLoadData(&mut module, image.as_ptr().cast())) }?;
        self.modules.push(module as usize);
        for kernel in kernels {
            let (name, mut function) = (CString::new(kernel.entry).unwrap_or_default(), null_mut());
            // SAFETY: the module was just loaded, and `function` is a valid place.
            unsafe { cu!(self.driver, cuModuleGetFunction(&mut function, module, name.as_ptr())) }?;
            self.functions.push(function as usize);
        }
        Ok(())
    }

    /// Calls `visit` with all that the driver is told of a launch.
    pub fn describe(
        &self,
        launch: &RoutineLaunch,
        stream: CUstream,
        visit: impl FnOnce(&LaunchConfig, CUfunction, *mut *mut c_void) -> Outcome<()>,
    ) -> Outcome<()> {
        let too_large = |_| Failure::Unsupported("the batch is too large for one launch".into());
        let config = LaunchConfig {
            grid: [i32::try_from(launch.blocks).map_err(too_large)? as u32, 1, 1],
            block: [launch.threads as u32, 1, 1],
            shared_bytes: 0,
            stream,
            attributes: &LaunchAttribute::SELF_ORDERED,
            attribute_count: self.self_ordered.into(),
        };
        let function = self.functions[launch.kernel] as CUfunction;
        visit(&config, function, [launch.params.as_ptr().cast_mut().cast()].as_mut_ptr())
    }

    /// Queues one launch.
    ///
    /// # Safety
    ///
    /// The module's context is current and owns `stream`. The addresses among the parameters are
    /// real ones, of memory that suits the kernel until it has run.
    pub unsafe fn launch(&self, launch: &RoutineLaunch, stream: CUstream) -> Outcome<()> {
        // SAFETY: the kernel's one parameter is a struct of the launch's words, which the driver
        // copies before it returns. The caller vouches for the addresses among them.
        self.describe(launch, stream, |config, function, arguments| unsafe {
            cu_in_any_mode!(self.driver, cuLaunchKernelEx(config, function, arguments, null_mut()))
        })
    }
}

impl Handle for RoutineModule {
    unsafe fn destroy(self: Box<Self>) -> Outcome<()> {
        // SAFETY: this is the only owner of the modules; the caller vouches for the rest.
        let unload = |&module| unsafe { cu!(self.driver, cuModuleUnload(module as CUmodule)) };
        self.modules.iter().map(unload).fold(Ok(()), Outcome::and)
    }
}
