//! A generated module, loaded into one context.

use std::ffi::{CString, c_void};
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use cudarc::driver::sys::{
    CUdevice, CUdevice_attribute, CUfunction, CUfunction_attribute, CUmodule, CUstream,
};

use super::codegen::{self, EntryPoint, Launch, Launches, PLAIN_SHARED_BYTES, Target};
use super::driver::{Driver, LaunchAttribute, LaunchConfig, cu, cu_in_any_mode};
use super::generation::Capability;
use super::{nvrtc, sanitizer};
use crate::backend::{Failure, Handle, Outcome, Schedule};
use crate::ir::{Address, Kernel};

/// Whether a kernel itself waits for the one before it, as `device/overlap.cuh` has it do from Hopper on.
/// The driver then need not, which shortens both the call and the gap on the GPU.
pub(super) fn is_self_ordered(target: &Target) -> Outcome<bool> {
    Ok(nvrtc::capability(target)? >= 90)
}

/// The oldest GPUs for which every generated kernel compiles. Scatters need their atomic addition
/// of doubles.
const LEAST_CAPABILITY: u32 = 60;

fn blame_old_gpu(failure: Failure, target: &Target) -> Failure {
    match failure {
        Failure::Compile(_) if target.architecture < LEAST_CAPABILITY => {
            let (least, found) = (Capability(LEAST_CAPABILITY), Capability(target.architecture));
            Failure::Unsupported(format!("it needs a GPU of {least} or newer, not one of {found}"))
        }
        other => other,
    }
}

impl Target {
    pub(super) fn query(driver: &Driver, device: CUdevice) -> Outcome<Self> {
        use CUdevice_attribute::*;
        let read = |attribute: CUdevice_attribute| {
            let mut value = 0;
            // SAFETY: `value` is a valid place for the result.
            unsafe { cu!(driver, cuDeviceGetAttribute(&mut value, attribute as u32, device)) }
                .map(|()| value as u32)
        };
        let major = read(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = read(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let multiprocessors = read(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?.max(1) as usize;
        let shared_bytes = read(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)? as usize;
        let threads = read(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)? as usize;
        let registers = read(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR)? as usize;
        Ok(Self {
            architecture: 10 * major + minor,
            multiprocessors,
            // No GPU that can run the kernels has fewer than these.
            resident_threads: threads.max(1024),
            registers: registers.max(64 << 10),
            shared_bytes: shared_bytes.max(PLAIN_SHARED_BYTES),
            cache_bytes: read(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)? as usize,
        })
    }
}

/// Puts the code of some kernels in the caches, on as many threads as there are cores. They are
/// not the user's rayon pool, whose workers may all be waiting for these very kernels.
pub(super) fn compile_ahead(target: &Target, kernels: &[(&Kernel, &Schedule)]) {
    /// NVRTC recurses deeply.
    const STACK_BYTES: usize = 8 << 20;
    let next = AtomicUsize::new(0);
    let work = || {
        while let Some((kernel, schedule)) = kernels.get(next.fetch_add(1, Relaxed)) {
            // Loading the kernel meets the same error, and reports it.
            match schedule {
                Schedule::Generated(launches) => {
                    drop(GeneratedModule::compile(target, kernel, launches))
                }
                Schedule::Routine(launches) => {
                    launches.sources().for_each(|source| drop(nvrtc::compile(&source, target)))
                }
                Schedule::Interpreted | Schedule::HostRoutine(_) => {}
            }
        }
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| {
        for _ in 1..cores.min(kernels.len()) {
            // If a thread cannot be started, the others do its share.
            let _ = thread::Builder::new()
                .name("ndcuda-compile".into())
                .stack_size(STACK_BYTES)
                .spawn_scoped(scope, work);
        }
        work();
    });
}

/// The code for every kernel with one program and variant. Dropping it calls nothing.
pub(super) struct GeneratedModule {
    driver: &'static Driver,
    handle: CUmodule,
    run: CUfunction,
    /// Null unless the variant has that entry.
    assist: CUfunction,
    self_ordered: bool,
}

// SAFETY: the driver's handles can be used from any thread, and nothing here changes.
unsafe impl Send for GeneratedModule {}
// SAFETY: as for `Send`.
unsafe impl Sync for GeneratedModule {}

impl GeneratedModule {
    fn compile(target: &Target, kernel: &Kernel, launches: &Launches) -> Outcome<Arc<[u8]>> {
        launches.list()?;
        nvrtc::compile(&codegen::source(&kernel.program, launches), target)
    }

    /// Compiles the kernel, unless a cache has it, and loads it into the current context.
    pub fn load(
        driver: &'static Driver,
        target: &Target,
        kernel: &Kernel,
        launches: &Launches,
    ) -> Outcome<Self> {
        let image = Self::compile(target, kernel, launches)
            .map_err(|failure| blame_old_gpu(failure, target))?;
        let self_ordered = is_self_ordered(target)?;
        let (_turn, mut handle) = (sanitizer::turn(), null_mut());
        // SAFETY: the image is a whole CUBIN, or PTX that ends in a zero.
        unsafe { cu!(driver, cuModuleLoadData(&mut handle, image.as_ptr().cast())) }?;

        let find = |name: String| {
            let name =
                CString::new(name).expect("a kernel's name has only letters, digits and `_`");
            let mut function = null_mut();
            // SAFETY: the module was just loaded, and `function` is a valid place.
            unsafe { cu!(driver, cuModuleGetFunction(&mut function, handle, name.as_ptr())) }
                .map(|()| function)
        };
        let [run, assist] = codegen::entry_names(&kernel.program, &launches.variant);
        let found = find(run).and_then(|run| {
            let assist = if launches.variant.has_assist() { find(assist)? } else { null_mut() };
            let shared = launches.list()?.iter().map(|launch| launch.shared_bytes).max();
            // The plain limit counts a kernel's own arrays too, which take less than half of it.
            if let Some(bytes) = shared.filter(|&bytes| bytes > PLAIN_SHARED_BYTES / 2) {
                let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
                // SAFETY: the function is this module's.
                unsafe { cu!(driver, cuFuncSetAttribute(run, limit as u32, bytes as i32)) }?;
            }
            Ok(Self { driver, handle, run, assist, self_ordered })
        });
        if found.is_err() {
            // SAFETY: nothing else has the handle. The first failure is the one to report.
            unsafe { (driver.cuModuleUnload)(handle) };
        }
        found
    }

    /// Queues the kernel on `stream`.
    ///
    /// # Safety
    ///
    /// The module's context is current and owns `stream`. `launches` was made for `kernel`, whose
    /// program and variant are those that the module was loaded for. The operands, and
    /// `launches.scratch_bytes` at `scratch` (aligned to 16), are valid until the kernel has run.
    #[inline]
    pub unsafe fn launch(
        &self,
        driver: &Driver,
        kernel: &Kernel,
        launches: &Launches,
        scratch: Address,
        backwards: bool,
        stream: CUstream,
    ) -> Outcome<()> {
        self.each_launch(
            kernel,
            launches,
            scratch,
            backwards,
            stream,
            |config, function, arguments| {
                // SAFETY: the function's one parameter is the struct behind `arguments`, which the
                // driver copies before it returns. The caller vouches for the addresses in it.
                unsafe {
                    cu_in_any_mode!(
                        driver,
                        cuLaunchKernelEx(config, function, arguments, null_mut())
                    )
                }
            },
        )
    }

    /// Calls `visit` with all that the driver is told of each launch that the kernel takes.
    #[inline]
    pub fn each_launch(
        &self,
        kernel: &Kernel,
        launches: &Launches,
        scratch: Address,
        backwards: bool,
        stream: CUstream,
        mut visit: impl FnMut(&LaunchConfig, CUfunction, *mut *mut c_void) -> Outcome<()>,
    ) -> Outcome<()> {
        launches.each(kernel, scratch, backwards, |launch, params| {
            let Launch { entry, grid, block, shared_bytes } = launch;
            let function = if entry == EntryPoint::Run { self.run } else { self.assist };
            let config = LaunchConfig {
                grid: [grid[0] as u32, grid[1] as u32, 1],
                block: block.map(|n| n as u32),
                shared_bytes: shared_bytes as u32,
                stream,
                attributes: &LaunchAttribute::SELF_ORDERED,
                attribute_count: self.self_ordered.into(),
            };
            visit(&config, function, [params.as_ptr().cast_mut()].as_mut_ptr())
        })
    }
}

impl Handle for GeneratedModule {
    unsafe fn destroy(self: Box<Self>) -> Outcome<()> {
        // SAFETY: this is the only owner of the handle; the caller vouches for the rest.
        unsafe { cu!(self.driver, cuModuleUnload(self.handle)) }
    }
}
