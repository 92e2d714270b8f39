//! The least that some work can cost: bare calls to the driver and its libraries, with everything
//! ready. They go through cudarc, on a stream of their own in the same context.

use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::cublas::{CudaBlas, Gemm, GemmConfig, sys::cublasOperation_t::CUBLAS_OP_N};
use cudarc::cufft::{CudaFft, result as cufft, sys::cufftType};
use cudarc::driver::{
    CudaContext, CudaSlice, CudaStream, DevicePtr, LaunchConfig, PushKernelArg, result, sys,
};
use cudarc::nvrtc::{CompileOptions, Ptx};
use ndcuda::prelude::*;

use crate::Result;
use crate::timing::{Runner, runner};

/// It waits for the kernel before it only if it is compiled for Hopper, which is not the default.
const ADD_ONE: &str = r#"extern "C" __global__ void add_one(float* y, const float* x, int n) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] + 1.0f;
}"#;

/// Loads it into the current context, for good.
fn load_add_one(ptx: &Ptx) -> Result<sys::CUfunction> {
    let source = std::ffi::CString::new(ptx.to_src())?;
    // SAFETY: the text is PTX that has this function.
    unsafe {
        let module = result::module::load_data(source.as_ptr().cast())?;
        Ok(result::module::get_function(module, c"add_one".into())?)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Complex,
    ToHalf,
    FromHalf,
}

/// Transforms over neighbouring axes of a dense array.
pub struct Transform {
    pub form: Form,
    pub double: bool,
    pub lengths: Vec<usize>,
    pub batch: usize,
    /// Whether the batch is the last axis, and not the first.
    pub interleaved: bool,
}

impl Transform {
    /// A forward complex transform of all axes.
    pub fn of<T: Real>(shape: &[usize]) -> Self {
        let (double, lengths) = (size_of::<T>() == 8, shape.to_vec());
        Self { form: Form::Complex, double, lengths, batch: 1, interleaved: false }
    }
}

impl std::fmt::Display for Transform {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { form, double, lengths, batch, interleaved } = self;
        let (name, bits) =
            (["fft", "rfft", "irfft"][*form as usize], if *double { 64 } else { 32 });
        let lines = if *interleaved { " columns" } else { "" };
        write!(f, "`{name}` of {batch}{lines} × {lengths:?} f{bits}")
    }
}

#[derive(Clone)]
pub struct Bare(pub Arc<CudaStream>);

impl Bare {
    pub fn new(device: &Device) -> Result<Self> {
        Ok(Self(CudaContext::new(device.id().ordinal())?.new_stream()?))
    }

    pub fn runner<'a>(&self, call: impl FnMut() -> Result<()> + 'a) -> Runner<'a> {
        let stream = self.0.clone();
        runner(call, move || Ok(stream.synchronize()?))
    }

    /// Memory with random `f32` values in it, which as `f64` are ordinary numbers too.
    fn random(&self, bytes: usize) -> Result<CudaSlice<f32>> {
        let mut random = fastrand::Rng::with_seed(1);
        let values: Vec<f32> = (0..(bytes / 4).min(1 << 20)).map(|_| random.f32() - 0.5).collect();
        let (pattern, mut buffer) = (self.0.clone_htod(&values)?, self.0.alloc_zeros(bytes / 4)?);
        for start in (0..bytes / 4).step_by(values.len()) {
            let len = values.len().min(bytes / 4 - start);
            self.0.memcpy_dtod(&pattern.slice(..len), &mut buffer.slice_mut(start..start + len))?;
        }
        Ok(buffer)
    }

    /// A runner for a call on two buffers' addresses, without cudarc's own events around it.
    fn between(
        &self,
        bytes: usize,
        mut call: impl FnMut(u64, u64) -> Result<()> + 'static,
    ) -> Result<Runner<'static>> {
        let buffers = [self.random(bytes)?, self.random(bytes)?];
        let [from, to] = [0, 1].map(|side| buffers[side].device_ptr(&self.0).0);
        Ok(self.runner(move || {
            let _kept = &buffers;
            call(from, to)
        }))
    }

    pub fn copy(&self, bytes: usize) -> Result<Runner<'static>> {
        let stream = self.0.clone();
        self.between(bytes, move |from, to| {
            // SAFETY: both buffers have `bytes` bytes.
            unsafe { result::memcpy_dtod_async(to, from, bytes, stream.cu_stream())? };
            Ok(())
        })
    }

    /// `x + 1` on `len` values: a bare launch, and through cudarc's safe layer into a new buffer.
    pub fn add_one(&self, len: usize) -> Result<[Runner<'static>; 2]> {
        let ptx = cudarc::nvrtc::compile_ptx(ADD_ONE)?;
        let function = load_add_one(&ptx)?;
        let safe = self.0.context().load_module(ptx)?.load_function("add_one")?;
        let (config, mut count) = (LaunchConfig::for_num_elems(len as u32), len as i32);

        let stream = self.0.clone();
        let bare = self.between(len * 4, move |mut x, mut y| {
            let mut args = [(&raw mut y).cast(), (&raw mut x).cast(), (&raw mut count).cast()];
            // SAFETY: these are the kernel's arguments, and both buffers have `len` values.
            unsafe {
                result::launch_kernel(
                    function,
                    config.grid_dim,
                    config.block_dim,
                    0,
                    stream.cu_stream(),
                    &mut args,
                )?
            };
            Ok(())
        })?;
        let (stream, x) = (self.0.clone(), self.random(len * 4)?);
        // SAFETY: as above; the kernel writes all of `y`.
        let safe = self.runner(move || unsafe {
            let mut y = stream.alloc::<f32>(len)?;
            stream.launch_builder(&safe).arg(&mut y).arg(&x).arg(&count).launch(config)?;
            Ok(())
        });
        Ok([bare, safe])
    }

    /// The bare launch of `x + 1`, self-ordered as ndcuda's are if the GPU can do that.
    pub fn add_one_self_ordered(&self, len: usize) -> Result<Runner<'static>> {
        let can = self.0.context().compute_capability()?.0 >= 9;
        let options = CompileOptions { arch: can.then_some("compute_90"), ..Default::default() };
        let function = load_add_one(&cudarc::nvrtc::compile_ptx_with_opts(ADD_ONE, options)?)?;
        let mut attribute = sys::CUlaunchAttribute {
            id: sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
            pad: [0; 4],
            value: sys::CUlaunchAttributeValue { programmaticStreamSerializationAllowed: 1 },
        };
        let (size, mut count) = (LaunchConfig::for_num_elems(len as u32), len as i32);
        let stream = self.0.clone();
        self.between(len * 4, move |mut x, mut y| {
            let config = sys::CUlaunchConfig {
                gridDimX: size.grid_dim.0,
                gridDimY: 1,
                gridDimZ: 1,
                blockDimX: size.block_dim.0,
                blockDimY: 1,
                blockDimZ: 1,
                sharedMemBytes: 0,
                hStream: stream.cu_stream(),
                attrs: &raw mut attribute,
                numAttrs: can.into(),
            };
            let mut args = [(&raw mut y).cast(), (&raw mut x).cast(), (&raw mut count).cast()];
            // SAFETY: these are the kernel's arguments, and both buffers have `len` values.
            unsafe { sys::cuLaunchKernelEx(&config, function, args.as_mut_ptr(), null_mut()) }
                .result()?;
            Ok(())
        })
    }

    /// Out of place, and with no scaling.
    pub fn fft(&self, case: &Transform) -> Result<Runner<'static>> {
        use cufftType::*;
        let kinds = if case.double {
            [CUFFT_Z2Z, CUFFT_D2Z, CUFFT_Z2D]
        } else {
            [CUFFT_C2C, CUFFT_R2C, CUFFT_C2R]
        };
        let (kind, batch) = (kinds[case.form as usize], case.batch as i32);
        let lengths: Vec<i32> = case.lengths.iter().map(|&len| len as i32).collect();
        let (embed, stride) =
            if case.interleaved { (Some(&lengths[..]), batch) } else { (None, 1) };
        let plan = CudaFft::plan_many(
            &lengths,
            embed,
            stride,
            1,
            embed,
            stride,
            1,
            kind,
            batch,
            self.0.clone(),
        )?;
        let count = case.batch * case.lengths.iter().product::<usize>();
        self.between(count * if case.double { 16 } else { 8 }, move |from, to| {
            let plan = plan.handle();
            // SAFETY: both buffers have room for as many complex values as the plan has samples.
            let done = unsafe {
                match kind {
                    CUFFT_C2C => cufft::exec_c2c(plan, from as _, to as _, -1),
                    CUFFT_Z2Z => cufft::exec_z2z(plan, from as _, to as _, -1),
                    CUFFT_R2C => cufft::exec_r2c(plan, from as _, to as _),
                    CUFFT_D2Z => cufft::exec_d2z(plan, from as _, to as _),
                    CUFFT_C2R => cufft::exec_c2r(plan, from as _, to as _),
                    CUFFT_Z2D => cufft::exec_z2d(plan, from as _, to as _),
                }
            };
            Ok(done?)
        })
    }

    /// A product of two square `f32` matrices.
    pub fn matmul(&self, side: usize) -> Result<Runner<'static>> {
        let (blas, n) = (CudaBlas::new(self.0.clone())?, side as i32);
        let bytes = side * side * 4;
        let (a, b, mut c) = (self.random(bytes)?, self.random(bytes)?, self.random(bytes)?);
        let (transa, transb) = (CUBLAS_OP_N, CUBLAS_OP_N);
        let config = GemmConfig {
            transa,
            transb,
            m: n,
            n,
            k: n,
            alpha: 1.0,
            lda: n,
            ldb: n,
            beta: 0.0,
            ldc: n,
        };
        Ok(self.runner(move || {
            // SAFETY: all three matrices have that size.
            unsafe { blas.gemm(config, &a, &b, &mut c)? };
            Ok(())
        }))
    }
}
