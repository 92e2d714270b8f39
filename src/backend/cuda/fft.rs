//! cuFFT.

use std::ffi::{c_int, c_longlong, c_uint, c_void};

use cudarc::driver::sys::CUstream;
use once_cell::sync::Lazy;

use super::library::{ToolkitLibrary, symbols};
use crate::backend::{Failure, Handle, Outcome, counted};
use crate::element::DType;
use crate::ir::{Address, Direction, FftKind, FftSpec};
use crate::layout::without_factors_up_to;

/// About how much of the GPU's memory a plan holds. cuFFT does not say. Its tables are small, except
/// where a prime factor over 127 makes it convolve with two tables of about twice the length.
pub(super) fn plan_bytes(spec: &FftSpec) -> usize {
    let awkward = spec.lengths.iter().filter(|&&len| without_factors_up_to(127, len) > 0);
    counted(awkward.sum::<usize>().saturating_mul(4 * spec.dtype.size()))
}

static LIBRARY: ToolkitLibrary = ToolkitLibrary::new(
    "cuFFT",
    "cufft",
    ["libcufft.so.11", "cufft64_11.dll"],
    ["libcufft.so.12", "cufft64_12.dll"],
);

symbols! {
    struct Cufft {
        fn cufftGetProperty(c_int, *mut c_int);
        fn cufftCreate(*mut c_int);
        fn cufftDestroy(c_int);
        fn cufftSetAutoAllocation(c_int, c_int);
        fn cufftMakePlanMany64(
            c_int, c_int, *mut c_longlong, *mut c_longlong, c_longlong, c_longlong,
            *mut c_longlong, c_longlong, c_longlong, c_uint, c_longlong, *mut usize,
        );
        fn cufftSetStream(c_int, CUstream);
        fn cufftSetWorkArea(c_int, *mut c_void);
        fn cufftExecC2C(c_int, *mut c_void, *mut c_void, c_int);
        fn cufftExecZ2Z(c_int, *mut c_void, *mut c_void, c_int);
        fn cufftExecR2C(c_int, *mut c_void, *mut c_void);
        fn cufftExecD2Z(c_int, *mut c_void, *mut c_void);
        fn cufftExecC2R(c_int, *mut c_void, *mut c_void);
        fn cufftExecZ2D(c_int, *mut c_void, *mut c_void);
    }
}

static CUFFT: Lazy<Outcome<Cufft>> =
    Lazy::new(|| Cufft::load(LIBRARY.open()?).map_err(|problem| LIBRARY.unavailable(problem)));

const ALLOC_FAILED: u32 = 2;
const INTERNAL_ERROR: u32 = 5;

pub(super) fn version() -> Outcome<String> {
    Ok(super::library::version(CUFFT.as_ref().map_err(Failure::clone)?.cufftGetProperty))
}

#[inline]
fn check(call: &'static str, code: u32) -> Outcome<()> {
    if code == 0 { Ok(()) } else { Err(failure(call, code)) }
}

#[cold]
fn failure(call: &'static str, code: u32) -> Failure {
    let name = match code {
        ALLOC_FAILED => return Failure::OutOfMemory,
        1 => "CUFFT_INVALID_PLAN",
        4 => "CUFFT_INVALID_VALUE",
        INTERNAL_ERROR => "CUFFT_INTERNAL_ERROR",
        6 => "CUFFT_EXEC_FAILED",
        7 => "CUFFT_SETUP_FAILED",
        8 => "CUFFT_INVALID_SIZE: cuFFT cannot transform this length",
        16 => "CUFFT_NOT_SUPPORTED",
        17 => return LIBRARY.unavailable("a library that it needs, such as nvJitLink, is missing"),
        _ => return Failure::call(call, format!("cuFFT error {code}")),
    };
    Failure::call(call, name)
}

pub(super) struct CufftPlan {
    library: &'static Cufft,
    handle: c_int,
    kind: FftKind,
    double: bool,
    /// The stream and work area that the plan is set to.
    set: (usize, Address),
}

impl CufftPlan {
    /// A plan in the current context, and the bytes of work area that it needs. `nearly_full`
    /// tells whether the GPU is, which cuFFT can report as an internal error.
    pub fn new(
        spec: &FftSpec,
        capability: u32,
        nearly_full: impl FnOnce() -> bool,
    ) -> Outcome<(Self, usize)> {
        let library = CUFFT.as_ref().map_err(Failure::clone)?;
        LIBRARY.check_serves(capability)?;
        let double = spec.dtype == DType::C64;
        let kind = match spec.kind {
            FftKind::ComplexToComplex => 0x29,
            FftKind::RealToComplex => 0x2a,
            FftKind::ComplexToReal => 0x2c,
        } + if double { 0x40 } else { 0 };
        let mut lengths: Vec<c_longlong> =
            spec.lengths.iter().map(|&len| len as c_longlong).collect();
        let (rank, batch) = (lengths.len() as c_int, spec.batch as c_longlong);
        let lengths = lengths.as_mut_ptr();
        // With no embedding cuFFT takes the plain layout, and ignores strides and distances.
        let (embed, stride, distance) =
            if spec.interleaved { (lengths, batch, 1) } else { (std::ptr::null_mut(), 1, 0) };

        let (_turn, mut handle, mut work_bytes) = (super::sanitizer::turn(), 0, 0);
        // SAFETY: the pointers are to live locals, and the arrays have `rank` entries.
        let (call, code) = unsafe {
            match (library.cufftCreate)(&mut handle) {
                0 => {
                    let code = match (library.cufftSetAutoAllocation)(handle, 0) {
                        0 => (library.cufftMakePlanMany64)(
                            handle,
                            rank,
                            lengths,
                            embed,
                            stride,
                            distance,
                            embed,
                            stride,
                            distance,
                            kind,
                            batch,
                            &mut work_bytes,
                        ),
                        code => code,
                    };
                    if code != 0 {
                        (library.cufftDestroy)(handle);
                    }
                    ("cufftMakePlanMany64", code)
                }
                code => ("cufftCreate", code),
            }
        };
        check(call, if code == INTERNAL_ERROR && nearly_full() { ALLOC_FAILED } else { code })?;
        Ok((Self { library, handle, kind: spec.kind, double, set: (0, 0) }, work_bytes))
    }

    /// # Safety
    ///
    /// That of `Context::run_fft`.
    pub unsafe fn run(
        &mut self,
        direction: Direction,
        buffers: [Address; 3],
        stream: CUstream,
    ) -> Outcome<()> {
        let (library, handle) = (self.library, self.handle);
        let [input, output, area] = buffers.map(|address| address as *mut c_void);
        let sign = if direction == Direction::Forward { -1 } else { 1 };
        let _turn = super::sanitizer::turn();
        // SAFETY: the caller's promise; the function matches the type that the plan was made with.
        unsafe {
            if self.set.0 != stream as usize {
                check("cufftSetStream", (library.cufftSetStream)(handle, stream))?;
                self.set.0 = stream as usize;
            }
            if self.set.1 != buffers[2] {
                check("cufftSetWorkArea", (library.cufftSetWorkArea)(handle, area))?;
                self.set.1 = buffers[2];
            }
            let code = match (self.kind, self.double) {
                (FftKind::ComplexToComplex, false) => {
                    (library.cufftExecC2C)(handle, input, output, sign)
                }
                (FftKind::ComplexToComplex, true) => {
                    (library.cufftExecZ2Z)(handle, input, output, sign)
                }
                (FftKind::RealToComplex, false) => (library.cufftExecR2C)(handle, input, output),
                (FftKind::RealToComplex, true) => (library.cufftExecD2Z)(handle, input, output),
                (FftKind::ComplexToReal, false) => (library.cufftExecC2R)(handle, input, output),
                (FftKind::ComplexToReal, true) => (library.cufftExecZ2D)(handle, input, output),
            };
            check("cufftExec", code)
        }
    }
}

impl Handle for CufftPlan {
    unsafe fn destroy(self: Box<Self>) -> Outcome<()> {
        // SAFETY: this is the only owner of the handle; the caller vouches for the rest.
        check("cufftDestroy", unsafe { (self.library.cufftDestroy)(self.handle) })
    }
}
