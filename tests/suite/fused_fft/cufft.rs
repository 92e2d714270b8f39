//! Bare cuFFT, whose errors are the measure of ours.

use cudarc::cufft::sys::cufftType::*;
use cudarc::cufft::{CudaFft, result};
use cudarc::driver::{CudaContext, DevicePtr};
use ndcuda::prelude::*;

/// Unscaled transforms of rows of `len` samples, whose spectra are half ones if they are `real`.
/// Both sides are given as real numbers.
pub fn transform<T: Real + cudarc::driver::DeviceRepr + cudarc::driver::ValidAsZeroBits>(
    input: &[T],
    [rows, len]: [usize; 2],
    real: bool,
    forward: bool,
) -> Vec<T> {
    let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
    let kinds = if size_of::<T>() == 4 {
        [CUFFT_C2C, CUFFT_R2C, CUFFT_C2R]
    } else {
        [CUFFT_Z2Z, CUFFT_D2Z, CUFFT_Z2D]
    };
    let (kind, numbers) = match (real, forward) {
        (false, _) => (kinds[0], 2 * len),
        (true, true) => (kinds[1], 2 * (len / 2 + 1)),
        (true, false) => (kinds[2], len),
    };
    let plan = CudaFft::plan_1d(len as i32, kind, rows as i32, stream.clone()).unwrap();
    // cuFFT fills a new plan's tables on the default stream.
    stream.context().synchronize().unwrap();
    let (input, output) =
        (stream.clone_htod(input).unwrap(), stream.alloc_zeros::<T>(rows * numbers).unwrap());
    let (from, to) = (input.device_ptr(&stream).0, output.device_ptr(&stream).0);
    let (plan, sign) = (plan.handle(), if forward { -1 } else { 1 });
    // SAFETY: the buffers have the plan's sizes and types.
    let done = unsafe {
        match kind {
            CUFFT_C2C => result::exec_c2c(plan, from as _, to as _, sign),
            CUFFT_Z2Z => result::exec_z2z(plan, from as _, to as _, sign),
            CUFFT_R2C => result::exec_r2c(plan, from as _, to as _),
            CUFFT_D2Z => result::exec_d2z(plan, from as _, to as _),
            CUFFT_C2R => result::exec_c2r(plan, from as _, to as _),
            CUFFT_Z2D => result::exec_z2d(plan, from as _, to as _),
        }
    };
    done.unwrap();
    let values = stream.clone_dtoh(&output).unwrap();
    stream.synchronize().unwrap();
    values
}
