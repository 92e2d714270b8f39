//! cuSOLVER, and the batched factorisations of cuBLAS.

use std::ffi::{c_char, c_int};
use std::ptr::null_mut;

use cudarc::driver::sys::CUstream;
use libloading::Library;
use once_cell::sync::Lazy;

use crate::backend::cuda::blas::{self, Blas};
use crate::backend::cuda::codegen::Target;
use crate::backend::cuda::driver::{Driver, cu};
use crate::backend::cuda::library::{self, ToolkitLibrary, symbols};
use crate::backend::cuda::sanitizer;
use crate::backend::{Failure, Handle, Outcome};
use crate::element::DType;
use crate::ir::Address;

static LIBRARY: ToolkitLibrary = ToolkitLibrary::new(
    "cuSOLVER",
    "cusolver",
    ["libcusolver.so.11", "cusolver64_11.dll"],
    ["libcusolver.so.12", "cusolver64_12.dll"],
);

/// One of the libraries' handles.
type Opaque = usize;

symbols! {
    /// The calls that take the element type as an argument, or need none.
    struct Cusolver {
        fn cusolverGetProperty(c_int, *mut c_int);
        fn cusolverDnCreate(*mut Opaque);
        fn cusolverDnDestroy(Opaque);
        fn cusolverDnSetStream(Opaque, CUstream);
        fn cusolverDnCreateParams(*mut Opaque);
        fn cusolverDnDestroyParams(Opaque);
        fn cusolverDnCreateGesvdjInfo(*mut Opaque);
        fn cusolverDnDestroyGesvdjInfo(Opaque);
        fn cusolverDnXsyevd_bufferSize(
            Opaque, Opaque, c_int, c_int, i64, c_int, Address, i64, c_int, Address, c_int,
            *mut usize, *mut usize,
        );
        fn cusolverDnXsyevd(
            Opaque, Opaque, c_int, c_int, i64, c_int, Address, i64, c_int, Address, c_int,
            Address, usize, *mut u8, usize, Address,
        );
        fn cusolverDnXgesvd_bufferSize(
            Opaque, Opaque, c_char, c_char, i64, i64, c_int, Address, i64, c_int, Address,
            c_int, Address, i64, c_int, Address, i64, c_int, *mut usize, *mut usize,
        );
        fn cusolverDnXgesvd(
            Opaque, Opaque, c_char, c_char, i64, i64, c_int, Address, i64, c_int, Address,
            c_int, Address, i64, c_int, Address, i64, c_int, Address, usize, *mut u8, usize, Address,
        );
        fn cusolverDnXgesvdp_bufferSize(
            Opaque, Opaque, c_int, c_int, i64, i64, c_int, Address, i64, c_int, Address,
            c_int, Address, i64, c_int, Address, i64, c_int, *mut usize, *mut usize,
        );
        fn cusolverDnXgesvdp(
            Opaque, Opaque, c_int, c_int, i64, i64, c_int, Address, i64, c_int, Address,
            c_int, Address, i64, c_int, Address, i64, c_int, Address, usize, *mut u8, usize, Address,
            *mut f64,
        );
    }
}

symbols! {
    /// These came with CUDA 12.6.
    struct BatchedEigh {
        fn cusolverDnXsyevBatched_bufferSize(
            Opaque, Opaque, c_int, c_int, i64, c_int, Address, i64, c_int, Address, c_int,
            *mut usize, *mut usize, i64,
        );
        fn cusolverDnXsyevBatched(
            Opaque, Opaque, c_int, c_int, i64, c_int, Address, i64, c_int, Address, c_int,
            Address, usize, *mut u8, usize, Address, i64,
        );
    }
}

/// Declares the calls that have a symbol for each element type. In a name, `?` stands for the type's
/// letter, and `#` for "or" or "un".
macro_rules! typed {
    ($($field:ident = $name:literal($($arg:ty),* $(,)?);)*) => {
        pub(super) struct TypedCalls {
            $(pub $field: unsafe extern "C" fn(Opaque, $($arg),*) -> u32,)*
        }

        impl TypedCalls {
            fn load([solver, blas]: [&'static Library; 2], letter: &str) -> Result<Self, String> {
                let kind = if "SD".contains(letter) { "or" } else { "un" };
                Ok(Self {$($field: {
                    let name = $name.replace('?', letter).replace('#', kind);
                    let library = if name.starts_with("cublas") { blas } else { solver };
                    // SAFETY: the signature is that of NVIDIA's header, and the library is never
                    // unloaded.
                    *unsafe { library.get(name.as_bytes()) }.map_err(|_| format!("it lacks {name}"))?
                },)*})
            }
        }
    };
}

typed! {
    getrf_size = "cusolverDn?getrf_bufferSize"(c_int, c_int, Address, c_int, *mut c_int);
    getrf = "cusolverDn?getrf"(c_int, c_int, Address, c_int, Address, Address, Address);
    getrs = "cusolverDn?getrs"(c_int, c_int, c_int, Address, c_int, Address, Address, c_int, Address);
    potrf_size = "cusolverDn?potrf_bufferSize"(c_int, c_int, Address, c_int, *mut c_int);
    potrf = "cusolverDn?potrf"(c_int, c_int, Address, c_int, Address, c_int, Address);
    potrf_batched = "cusolverDn?potrfBatched"(c_int, c_int, Address, c_int, Address, c_int);
    geqrf_size = "cusolverDn?geqrf_bufferSize"(c_int, c_int, Address, c_int, *mut c_int);
    geqrf = "cusolverDn?geqrf"(c_int, c_int, Address, c_int, Address, Address, c_int, Address);
    orgqr_size = "cusolverDn?#gqr_bufferSize"(c_int, c_int, c_int, Address, c_int, Address, *mut c_int);
    orgqr = "cusolverDn?#gqr"(c_int, c_int, c_int, Address, c_int, Address, Address, c_int, Address);
    gesvdj_batched_size = "cusolverDn?gesvdjBatched_bufferSize"(
        c_int, c_int, c_int, Address, c_int, Address, Address, c_int, Address, c_int, *mut c_int,
        Opaque, c_int,
    );
    gesvdj_batched = "cusolverDn?gesvdjBatched"(
        c_int, c_int, c_int, Address, c_int, Address, Address, c_int, Address, c_int, Address, c_int,
        Address, Opaque, c_int,
    );
    getrf_batched = "cublas?getrfBatched"(c_int, Address, c_int, Address, Address, c_int);
    getrs_batched = "cublas?getrsBatched"(
        c_int, c_int, c_int, Address, c_int, Address, Address, c_int, *mut c_int, c_int,
    );
    geqrf_batched = "cublas?geqrfBatched"(c_int, c_int, Address, c_int, Address, *mut c_int, c_int);
}

pub(super) struct SolverCalls {
    pub generic: Cusolver,
    pub batched_eigh: Option<BatchedEigh>,
    typed: [TypedCalls; 4],
}

static CALLS: Lazy<Outcome<SolverCalls>> = Lazy::new(|| {
    // cuSOLVER needs cuBLAS, and its loader may not look where we do.
    let blas = blas::LIBRARY.open()?;
    let solver = LIBRARY.open()?;
    let typed =
        |letter| TypedCalls::load([solver, blas], letter).map_err(|e| LIBRARY.unavailable(e));
    Ok(SolverCalls {
        generic: Cusolver::load(solver).map_err(|problem| LIBRARY.unavailable(problem))?,
        batched_eigh: BatchedEigh::load(solver).ok(),
        typed: [typed("S")?, typed("D")?, typed("C")?, typed("Z")?],
    })
});

impl SolverCalls {
    pub fn typed(&self, dtype: DType) -> &TypedCalls {
        &self.typed[2 * usize::from(dtype.is_complex()) + usize::from(dtype.real() == DType::F64)]
    }
}

pub(in crate::backend::cuda) fn version() -> Outcome<String> {
    Ok(library::version(CALLS.as_ref().map_err(Failure::clone)?.generic.cusolverGetProperty))
}

/// The number of a float type in `cudaDataType`.
pub(super) fn data_type(dtype: DType) -> c_int {
    4 * c_int::from(dtype.is_complex()) + c_int::from(dtype.real() == DType::F64)
}

pub(super) fn check(call: &'static str, code: u32) -> Outcome<()> {
    let name = match code {
        0 => return Ok(()),
        2 => return Err(Failure::OutOfMemory),
        1 => "CUSOLVER_STATUS_NOT_INITIALIZED",
        3 => "CUSOLVER_STATUS_INVALID_VALUE",
        6 => "CUSOLVER_STATUS_EXECUTION_FAILED",
        7 => "CUSOLVER_STATUS_INTERNAL_ERROR",
        9 => "CUSOLVER_STATUS_NOT_SUPPORTED",
        _ => return Err(Failure::call(call, format!("cuSOLVER error {code}"))),
    };
    Err(Failure::call(call, name))
}

/// The handles of both libraries, tied to one stream. One that has not been made is 0.
pub(in crate::backend::cuda) struct Solver {
    pub(super) driver: &'static Driver,
    pub(super) multiprocessors: usize,
    stream: usize,
    pub(super) calls: &'static SolverCalls,
    pub(super) blas: Blas,
    pub(super) handle: Opaque,
    /// The default options of the generic calls, and of Jacobi's method.
    pub(super) options: Opaque,
    pub(super) jacobi: Opaque,
}

impl Solver {
    /// # Safety
    ///
    /// The stream is of the current context, and outlives the handles' use.
    pub unsafe fn new(driver: &'static Driver, stream: CUstream, target: &Target) -> Outcome<Self> {
        let &Target { architecture: capability, multiprocessors, .. } = target;
        let _relaxed = driver.relax_capture_mode();
        let calls = CALLS.as_ref().map_err(Failure::clone)?;
        LIBRARY.check_serves(capability)?;
        // SAFETY: the caller's promise.
        let blas = unsafe { Blas::new(stream, capability) }?;
        let mut solver = Self {
            driver,
            multiprocessors,
            stream: stream as usize,
            calls,
            blas,
            handle: 0,
            options: 0,
            jacobi: 0,
        };
        let _turn = sanitizer::turn();
        // SAFETY: the caller's promise. No work uses the handles yet.
        unsafe {
            match solver.create(driver, stream) {
                Ok(()) => Ok(solver),
                Err(failure) => Box::new(solver).destroy().and(Err(failure)),
            }
        }
    }

    pub(super) fn stream(&self) -> CUstream {
        self.stream as CUstream
    }

    /// # Safety
    ///
    /// That of `new`.
    unsafe fn create(&mut self, driver: &Driver, stream: CUstream) -> Outcome<()> {
        let calls = &self.calls.generic;
        let made = |name, create: unsafe extern "C" fn(*mut Opaque) -> u32| {
            let mut handle = 0;
            // SAFETY: `handle` is a live local.
            check(name, unsafe { create(&mut handle) }).map(|()| handle)
        };
        self.handle = made("cusolverDnCreate", calls.cusolverDnCreate)?;
        self.options = made("cusolverDnCreateParams", calls.cusolverDnCreateParams)?;
        self.jacobi = made("cusolverDnCreateGesvdjInfo", calls.cusolverDnCreateGesvdjInfo)?;
        // SAFETY: the caller's promise. A library can leave its set-up queued on the default stream,
        // which ours do not follow.
        unsafe {
            check("cusolverDnSetStream", (calls.cusolverDnSetStream)(self.handle, stream))?;
            cu!(driver, cuStreamSynchronize(null_mut()))
        }
    }
}

impl Handle for Solver {
    unsafe fn destroy(self: Box<Self>) -> Outcome<()> {
        let calls = &self.calls.generic;
        let all = [
            (self.jacobi, calls.cusolverDnDestroyGesvdjInfo),
            (self.options, calls.cusolverDnDestroyParams),
            (self.handle, calls.cusolverDnDestroy),
        ];
        // SAFETY: this is the only owner of the handles; the caller vouches for the rest.
        unsafe {
            let made = all.into_iter().filter(|(handle, _)| *handle != 0);
            let outcomes =
                made.map(|(handle, destroy)| check("cusolverDnDestroy", destroy(handle)));
            outcomes.fold(Ok(()), Outcome::and).and(Box::new(self.blas).destroy())
        }
    }
}
