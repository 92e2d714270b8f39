//! The driver's entry points and status codes.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use cudarc::driver::sys::{
    CUDA_MEMCPY2D, CUcontext, CUdevice, CUdevice_attribute, CUdeviceptr, CUevent, CUfunction,
    CUgraph, CUgraphExec, CUgraphNode, CUmemPoolProps, CUmemoryPool, CUmodule, CUresult, CUstream,
    CUstreamCaptureMode,
};
use libloading::Library;
use once_cell::sync::Lazy;

use super::generation::DriverVersion;
use super::library::{for_this_system, symbols};
use super::search::{self, LOADER, NotLoaded};
use crate::backend::{Failure, Outcome};
use crate::shared_sort::SharedSort;

const OLDEST_VERSION: c_int = 12020;

/// `CUmemLocation`, whose fields differ between cudarc's bindings while its layout does not.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Location {
    pub kind: c_uint,
    pub id: c_int,
}

/// `CUlaunchConfig`.
#[repr(C)]
pub(super) struct LaunchConfig {
    pub grid: [c_uint; 3],
    pub block: [c_uint; 3],
    pub shared_bytes: c_uint,
    pub stream: CUstream,
    pub attributes: *const LaunchAttribute,
    pub attribute_count: c_uint,
}

/// `CUDA_KERNEL_NODE_PARAMS_v2`.
#[repr(C)]
pub(super) struct KernelNodeParams {
    pub function: CUfunction,
    pub grid: [c_uint; 3],
    pub block: [c_uint; 3],
    pub shared_bytes: c_uint,
    pub arguments: *mut *mut c_void,
    /// Null: they are other ways to give the arguments and the function.
    pub unused: [*const c_void; 3],
}

/// `CUlaunchAttribute`, for a value that is one `int`.
#[repr(C, align(8))]
pub(super) struct LaunchAttribute {
    id: c_uint,
    padding: c_uint,
    value: [c_int; 16],
}

impl LaunchAttribute {
    /// `CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION`: the kernel itself waits for the one
    /// before it.
    pub const SELF_ORDERED: Self = {
        let mut value = [0; 16];
        value[0] = 1;
        Self { id: 6, padding: 0, value }
    };
}

symbols! {
    /// Enough to tell an old or stub driver from a usable one.
    struct VersionCalls {
        fn cuInit(c_uint);
        fn cuDriverGetVersion(*mut c_int);
    }
}

symbols! {
    struct Driver {
        fn cuDriverGetVersion(*mut c_int);
        fn cuGetErrorName(u32, *mut *const c_char);
        fn cuGetErrorString(u32, *mut *const c_char);
        fn cuDeviceGetCount(*mut c_int);
        fn cuDeviceGet(*mut CUdevice, c_int);
        fn cuDeviceGetName(*mut c_char, c_int, CUdevice);
        #[cfg(feature = "mpi")]
        fn cuDeviceGetUuid_v2(*mut [u8; 16], CUdevice);
        fn cuDeviceGetAttribute(*mut c_int, c_uint, CUdevice);
        fn cuDeviceTotalMem_v2(*mut usize, CUdevice);
        fn cuDeviceCanAccessPeer(*mut c_int, CUdevice, CUdevice);
        fn cuDeviceGetP2PAttribute(*mut c_int, c_uint, CUdevice, CUdevice);
        fn cuDevicePrimaryCtxGetState(CUdevice, *mut c_uint, *mut c_int);
        fn cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice);
        fn cuDevicePrimaryCtxRelease_v2(CUdevice);
        fn cuCtxCreate_v2(*mut CUcontext, c_uint, CUdevice);
        fn cuCtxDestroy_v2(CUcontext);
        fn cuCtxPushCurrent_v2(CUcontext);
        fn cuCtxPopCurrent_v2(*mut CUcontext);
        fn cuCtxGetId(CUcontext, *mut u64);
        fn cuCtxEnablePeerAccess(CUcontext, c_uint);
        fn cuCtxDisablePeerAccess(CUcontext);
        fn cuThreadExchangeStreamCaptureMode(*mut c_uint);
        fn cuCtxSynchronize();
        fn cuPointerGetAttributes(c_uint, *mut c_uint, *mut *mut c_void, CUdeviceptr);
        fn cuMemGetInfo_v2(*mut usize, *mut usize);
        fn cuMemPoolCreate(*mut CUmemoryPool, *const CUmemPoolProps);
        fn cuMemPoolDestroy(CUmemoryPool);
        fn cuMemPoolSetAttribute(CUmemoryPool, c_uint, *mut c_void);
        fn cuMemPoolTrimTo(CUmemoryPool, usize);
        fn cuMemAllocFromPoolAsync(*mut CUdeviceptr, usize, CUmemoryPool, CUstream);
        fn cuMemFreeAsync(CUdeviceptr, CUstream);
        fn cuMemAlloc_v2(*mut CUdeviceptr, usize);
        fn cuMemAllocManaged(*mut CUdeviceptr, usize, c_uint);
        fn cuMemFree_v2(CUdeviceptr);
        fn cuMemHostAlloc(*mut *mut c_void, usize, c_uint);
        fn cuMemFreeHost(*mut c_void);
        fn cuMemsetD8Async(CUdeviceptr, u8, usize, CUstream);
        fn cuMemcpyAsync(CUdeviceptr, CUdeviceptr, usize, CUstream);
        fn cuMemcpy2DAsync_v2(*const CUDA_MEMCPY2D, CUstream);
        fn cuMemcpyPeerAsync(CUdeviceptr, CUcontext, CUdeviceptr, CUcontext, usize, CUstream);
        fn cuMemPrefetchAsync_v2(CUdeviceptr, usize, Location, c_uint, CUstream);
        fn cuMemAdvise_v2(CUdeviceptr, usize, c_uint, Location);
        fn cuStreamCreate(*mut CUstream, c_uint);
        fn cuStreamSynchronize(CUstream);
        fn cuStreamDestroy_v2(CUstream);
        fn cuStreamWaitEvent(CUstream, CUevent, c_uint);
        fn cuEventCreate(*mut CUevent, c_uint);
        fn cuEventDestroy_v2(CUevent);
        fn cuEventRecord(CUevent, CUstream);
        fn cuEventQuery(CUevent);
        fn cuEventSynchronize(CUevent);
        fn cuEventElapsedTime(*mut f32, CUevent, CUevent);
        fn cuModuleLoadData(*mut CUmodule, *const c_void);
        fn cuModuleLoadDataEx(*mut CUmodule, *const c_void, c_uint, *mut c_uint, *mut *mut c_void);
        fn cuModuleGetFunction(*mut CUfunction, CUmodule, *const c_char);
        fn cuModuleUnload(CUmodule);
        fn cuFuncSetAttribute(CUfunction, c_uint, c_int);
        fn cuLaunchKernel(
            CUfunction, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, CUstream,
            *mut *mut c_void, *mut *mut c_void,
        );
        fn cuLaunchKernelEx(*const LaunchConfig, CUfunction, *mut *mut c_void, *mut *mut c_void);
        fn cuGraphCreate(*mut CUgraph, c_uint);
        fn cuGraphAddKernelNode_v2(
            *mut CUgraphNode, CUgraph, *const CUgraphNode, usize, *const KernelNodeParams,
        );
        fn cuGraphInstantiateWithFlags(*mut CUgraphExec, CUgraph, u64);
        fn cuGraphExecKernelNodeSetParams_v2(CUgraphExec, CUgraphNode, *const KernelNodeParams);
        fn cuGraphLaunch(CUgraphExec, CUstream);
        fn cuGraphExecDestroy(CUgraphExec);
        fn cuGraphDestroy(CUgraph);
    }
}

/// Whether the machine has a driver with a GPU behind it.
pub(super) enum Presence {
    Usable(Box<Driver>),
    /// No driver, a stub in its place, or no GPU.
    Absent(Failure),
    Broken(Failure),
}

static LIBRARY: Lazy<Result<&'static Library, NotLoaded>> = Lazy::new(|| {
    // The driver belongs to the system, so the loader's comes before any in a toolkit.
    let mut folders = search::folders("");
    folders.order_by_key(|folder| folder.as_os_str() != LOADER);
    search::open_first(&folders, &[file()]).map(|(library, _)| library)
});

pub(super) static PRESENCE: Lazy<Presence> = Lazy::new(|| match &*LIBRARY {
    Ok(library) => start(library).unwrap_or_else(Presence::Broken),
    Err(NotLoaded { present, cause }) => {
        let failure = unavailable(format!("{} did not load ({cause})", file()));
        if *present { Presence::Broken(failure) } else { Presence::Absent(failure) }
    }
});

fn file() -> &'static str {
    for_this_system(["libcuda.so.1", "nvcuda.dll"])
}

/// The driver's library, for calls that only newer drivers have.
pub(super) fn library() -> Option<&'static Library> {
    LIBRARY.as_ref().ok().copied()
}

fn unavailable(problem: impl std::fmt::Display) -> Failure {
    let reason = format!(
        "{problem}; install a driver for CUDA 12.2 or newer, or set NDCUDA_DEVICES=host:2 to use \
         the CPU"
    );
    Failure::Unavailable { library: "the NVIDIA driver", reason }
}

fn start(library: &'static Library) -> Outcome<Presence> {
    let calls = VersionCalls::load(library).map_err(unavailable)?;
    // SAFETY: `cuInit` takes no pointers, and 0 is its only valid flag.
    let absent = match unsafe { (calls.cuInit)(0) } {
        0 => None,
        code if code == CUresult::CUDA_ERROR_NO_DEVICE as u32 => Some("it finds no GPU"),
        code if code == CUresult::CUDA_ERROR_STUB_LIBRARY as u32 => {
            Some("the library is the toolkit's stub")
        }
        code => {
            let known = Driver::load(library).map(|driver| driver.describe(code));
            let cause = known.unwrap_or_else(|_| format!("error {code}"));
            return Err(unavailable(format!("cuInit failed with {cause}")));
        }
    };
    if let Some(problem) = absent {
        return Ok(Presence::Absent(unavailable(problem)));
    }
    let mut version = 0;
    // SAFETY: `version` is a valid place for the result.
    unsafe { (calls.cuDriverGetVersion)(&mut version) };
    if version < OLDEST_VERSION {
        return Err(unavailable(format!("it is too old, for CUDA {}", DriverVersion(version))));
    }
    Ok(Presence::Usable(Box::new(Driver::load(library).map_err(unavailable)?)))
}

/// The driver, loaded and initialised on first use.
pub(super) fn driver() -> Outcome<&'static Driver> {
    match &*PRESENCE {
        Presence::Usable(driver) => Ok(driver),
        Presence::Absent(failure) | Presence::Broken(failure) => Err(failure.clone()),
    }
}

pub(super) fn version() -> Outcome<String> {
    Ok(DriverVersion(driver()?.version()?).to_string())
}

impl Driver {
    /// That of the newest CUDA which the driver supports, such as 12020.
    pub fn version(&self) -> Outcome<c_int> {
        let mut version = 0;
        // SAFETY: `version` is a live local.
        self.check("cuDriverGetVersion", unsafe { (self.cuDriverGetVersion)(&mut version) })?;
        Ok(version)
    }

    pub fn device(&self, ordinal: c_int) -> Outcome<CUdevice> {
        let mut device = 0;
        // SAFETY: `device` is a live local.
        self.check("cuDeviceGet", unsafe { (self.cuDeviceGet)(&mut device, ordinal) })?;
        Ok(device)
    }

    pub fn attribute(&self, device: CUdevice, attribute: CUdevice_attribute) -> Outcome<c_int> {
        let mut value = 0;
        // SAFETY: `value` is a live local.
        let code = unsafe { (self.cuDeviceGetAttribute)(&mut value, attribute as c_uint, device) };
        self.check("cuDeviceGetAttribute", code).map(|()| value)
    }

    /// While any thread captures a graph in the global mode, as PyTorch does, most calls that wait
    /// or allocate are refused on every other thread, and spoil the capture. A thread in the
    /// relaxed mode is exempt, and this one is in that mode until the result is dropped.
    #[inline]
    pub fn relax_capture_mode(&self) -> RelaxedCapture<'_> {
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED as c_uint;
        // SAFETY: `mode` is a live local.
        let swapped = unsafe { (self.cuThreadExchangeStreamCaptureMode)(&mut mode) } == 0;
        RelaxedCapture { driver: self, previous: swapped.then_some(mode) }
    }

    #[inline]
    pub fn check(&self, call: &'static str, code: u32) -> Outcome<()> {
        if code == 0 { Ok(()) } else { Err(self.failure(call, code)) }
    }

    #[cold]
    fn failure(&self, call: &'static str, code: u32) -> Failure {
        /// The codes after which the driver's manual says that the process must restart.
        const STICKY: [u32; 15] =
            [214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911];
        match code {
            _ if code == CUresult::CUDA_ERROR_OUT_OF_MEMORY as u32 => Failure::OutOfMemory,
            _ if code == CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED as u32 => Failure::Reset,
            _ if STICKY.contains(&code) => Failure::Fatal(self.describe(code)),
            _ => Failure::call(call, self.describe(code)),
        }
    }

    fn describe(&self, code: u32) -> String {
        let [name, text] = [self.cuGetErrorName, self.cuGetErrorString].map(|lookup| {
            let mut text = std::ptr::null();
            // SAFETY: on success the driver points `text` at a static C string.
            unsafe {
                (lookup(code, &mut text) == 0 && !text.is_null())
                    .then(|| CStr::from_ptr(text).to_string_lossy())
            }
        });
        name.zip(text).map_or(format!("error {code}"), |(name, text)| format!("{name}: {text}"))
    }
}

/// Dropping it gives the thread its earlier capture mode back.
#[must_use]
pub(super) struct RelaxedCapture<'a> {
    driver: &'a Driver,
    previous: Option<c_uint>,
}

impl Drop for RelaxedCapture<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(mode) = &mut self.previous {
            // SAFETY: `mode` is a live place, with a value that the driver gave.
            unsafe { (self.driver.cuThreadExchangeStreamCaptureMode)(mode) };
        }
    }
}

/// Calls a driver function in the [relaxed capture mode](Driver::relax_capture_mode), and checks
/// its status: `cu!(driver, cuMemFree_v2(address))`.
macro_rules! cu {
    ($driver:expr, $($call:tt)*) => {{
        let _relaxed = $driver.relax_capture_mode();
        $crate::backend::cuda::driver::cu_in_any_mode!($driver, $($call)*)
    }};
}

/// The same without the change of mode, for calls on the path of a launch that no capture forbids:
/// those that only bind a context or queue work on a stream.
macro_rules! cu_in_any_mode {
    ($driver:expr, $name:ident($($arg:expr),* $(,)?)) => {
        $driver.check(stringify!($name), ($driver.$name)($($arg),*))
    };
}

pub(super) use {cu, cu_in_any_mode};
