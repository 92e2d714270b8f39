//! A user's module, loaded into one context.

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_int, c_uint, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{
    CUfunction, CUfunction_attribute, CUjit_option, CUmodule, CUresult, CUstream,
};
use once_cell::sync::Lazy;
use smallvec::SmallVec;

use super::codegen::Target;
use super::driver::{self, Driver, cu, cu_in_any_mode};
use super::library::symbols;
use super::nvrtc;
use crate::backend::foreign::{Code, Dimensions, Function, Parameters};
use crate::backend::{Failure, Handle, Outcome};
use crate::sync::Mutex;

const LOG_BYTES: usize = 16 << 10;

symbols! {
    /// In drivers for CUDA 12.4 and later.
    struct Reflection {
        fn cuFuncGetParamInfo(CUfunction, usize, *mut usize, *mut usize);
    }
}

static REFLECTION: Lazy<Option<Reflection>> =
    Lazy::new(|| Reflection::load(driver::library()?).ok());

/// Dropping it calls nothing. Its context is current in every call.
pub(super) struct LoadedUserModule {
    driver: &'static Driver,
    handle: usize,
    /// The kernels found so far, each with the dynamic shared memory that it has been allowed.
    functions: Mutex<HashMap<String, (Arc<Function>, u32)>>,
}

impl LoadedUserModule {
    pub fn load(driver: &'static Driver, target: &Target, code: &Code) -> Outcome<Self> {
        let compiled;
        let image = match code {
            Code::Ptx(text) => text.as_bytes_with_nul(),
            Code::Cubin(image) => image,
            Code::Source { text, options, images } => {
                let mut images = images.lock();
                compiled = match images.iter().find(|made| made.0 == target.architecture) {
                    Some((_, image)) => image.clone(),
                    None => {
                        let image = nvrtc::compile_with(text, options, target)?;
                        images.push((target.architecture, image.clone()));
                        image
                    }
                };
                &compiled
            }
        };

        let _turn = super::sanitizer::turn();
        let (mut handle, mut log) = (null_mut(), vec![0_u8; LOG_BYTES]);
        let mut options = [
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER as c_uint,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES as c_uint,
        ];
        let mut values = [log.as_mut_ptr().cast(), (LOG_BYTES - 1) as *mut c_void];
        let (image, options, values) = (image.as_ptr(), options.as_mut_ptr(), values.as_mut_ptr());
        // SAFETY: the image is a whole CUBIN, or PTX that ends in a zero, and the log has the size
        // that is given for it.
        let loaded = unsafe {
            cu!(driver, cuModuleLoadDataEx(&mut handle, image.cast(), 2, options, values))
        };
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        match loaded {
            Ok(()) => Ok(Self { driver, handle: handle as usize, functions: Mutex::default() }),
            Err(Failure::Call { reason, .. }) if !log.is_empty() => {
                Err(Failure::Compile(format!("{}\n{reason}", log.trim_end())))
            }
            Err(failure) => Err(failure),
        }
    }

    /// The kernel of this name, if there is one, ready for this much dynamic shared memory.
    pub fn function(
        &self,
        driver: &Driver,
        name: &str,
        shared_bytes: u32,
    ) -> Outcome<Option<Arc<Function>>> {
        let mut functions = self.functions.lock();
        let (function, allowed) = match functions.get_mut(name) {
            Some(known) => known,
            None => match self.find(driver, name)? {
                Some(found) => functions.entry(name.to_owned()).or_insert((Arc::new(found), 0)),
                None => return Ok(None),
            },
        };
        // The allowance only grows, as another thread may be about to launch with the old one.
        if shared_bytes > *allowed {
            let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            let (handle, bytes) = (function.handle as CUfunction, shared_bytes as c_int);
            // SAFETY: the function is this module's.
            match unsafe { cu!(driver, cuFuncSetAttribute(handle, limit as c_uint, bytes)) } {
                Err(Failure::Call { .. }) => {
                    return Err(Failure::Unsupported(format!(
                        "this GPU cannot give {name:?} {shared_bytes} bytes of dynamic shared memory"
                    )));
                }
                other => other?,
            }
            *allowed = shared_bytes;
        }
        Ok(Some(function.clone()))
    }

    /// The kernel of this name, if there is one.
    pub fn entry(&self, driver: &Driver, name: &str) -> Outcome<Option<CUfunction>> {
        let Ok(name) = CString::new(name) else { return Ok(None) };
        let (module, mut handle) = (self.handle as CUmodule, null_mut());
        let (_turn, _relaxed) = (super::sanitizer::turn(), driver.relax_capture_mode());
        // SAFETY: the module is loaded, and `handle` is a live local.
        match unsafe { (driver.cuModuleGetFunction)(&mut handle, module, name.as_ptr()) } {
            code if code == CUresult::CUDA_ERROR_NOT_FOUND as u32 => Ok(None),
            code => driver.check("cuModuleGetFunction", code).map(|()| Some(handle)),
        }
    }

    fn find(&self, driver: &Driver, name: &str) -> Outcome<Option<Function>> {
        let Some(handle) = self.entry(driver, name)? else { return Ok(None) };
        let (_turn, _relaxed) = (super::sanitizer::turn(), driver.relax_capture_mode());
        let parameters = REFLECTION.as_ref().and_then(|api| {
            let mut sizes = Vec::new();
            loop {
                let (mut offset, mut size) = (0, 0);
                // SAFETY: the function was just found, and the results go to live locals.
                match unsafe {
                    (api.cuFuncGetParamInfo)(handle, sizes.len(), &mut offset, &mut size)
                } {
                    0 => sizes.push(size),
                    // This is how the driver says that there are no more.
                    code if code == CUresult::CUDA_ERROR_INVALID_VALUE as u32 => break Some(sizes),
                    _ => break None,
                }
            }
        });
        Ok(Some(Function { handle: handle as usize, parameters }))
    }
}

impl Handle for LoadedUserModule {
    unsafe fn destroy(self: Box<Self>) -> Outcome<()> {
        // SAFETY: this is the only owner of the handle; the caller vouches for the rest.
        unsafe { cu!(self.driver, cuModuleUnload(self.handle as CUmodule)) }
    }
}

/// # Safety
///
/// The function and the stream are the current context's, and the parameters suit the function.
pub(super) unsafe fn launch(
    driver: &Driver,
    function: &Function,
    size: Dimensions,
    parameters: &Parameters,
    stream: CUstream,
) -> Outcome<()> {
    let Dimensions { blocks: [bx, by, bz], threads: [tx, ty, tz], shared_bytes } = size;
    let mut list: SmallVec<[_; 8]> = parameters.pointers().map(|at| at as *mut c_void).collect();
    let (handle, list) = (function.handle as CUfunction, list.as_mut_ptr());
    // SAFETY: the caller's promise. The driver copies the parameters before it returns.
    unsafe {
        cu_in_any_mode!(
            driver,
            cuLaunchKernel(handle, bx, by, bz, tx, ty, tz, shared_bytes, stream, list, null_mut())
        )
    }
}
