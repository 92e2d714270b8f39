//! Users' kernels, and lending the stream to other libraries.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};

use ndcuda::prelude::*;
use ndcuda::{Backend, ByValue, Grid, Module, Result};

use crate::common::{device, devices, private_device};

const SOURCE: &str = r#"
__device__ void dawdle() {
    for (long long start = clock64(); clock64() - start < 100000000;) {}
}
extern "C" __global__ void slow_copy(const int* from, int* to, size_t n) {
    dawdle();
    size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    if (i < n) to[i] = from[i];
}
extern "C" __global__ void hasty_fill(float* x, float value) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
    dawdle();
    for (int i = 0; i < 64; i++) x[64 * i + threadIdx.x] = value;
}
struct Line { char slope; double offset; };
extern "C" __global__ void map(ndcuda::Strided<const int> x, Line line, ndcuda::Strided<double> y) {
    long long i = threadIdx.x;
    if (i < x.size()) y(i / y.shape[1], i % y.shape[1]) = line.slope * x[i] + line.offset;
}
extern "C" __global__ void through_shared(int* x, int last) {
    extern __shared__ int shared[];
    shared[last] = *x;
    *x = ((volatile int*)shared)[last] + 1;
}
__device__ int calls;
extern "C" __global__ void count(int* x) { *x = ++calls; }
"#;

const PTX: &str = "
.version 7.0
.target sm_52
.address_size 64
.visible .entry seven(.param .u64 out) {
    .reg .b64 %address;
    ld.param.u64 %address, [out];
    st.u32 [%address], 7;
    ret;
}";

const ONE: Grid = Grid::new([1; 3], [1; 3]);

fn message<T: std::fmt::Debug>(result: Result<T>) -> String {
    result.unwrap_err().to_string()
}

/// Copies as another library would: on the stream, or at once on a host device.
///
/// # Safety
///
/// Both pointers have `len` elements.
unsafe fn copy(stream: *mut c_void, from: *const i32, to: *mut i32, len: usize) {
    use cudarc::driver::result::memcpy_dtod_async;
    // SAFETY: the caller's promise.
    unsafe {
        match stream.is_null() {
            true => to.copy_from(from, len),
            false => memcpy_dtod_async(to as u64, from as u64, 4 * len, stream.cast()).unwrap(),
        }
    }
}

#[test]
fn a_host_device_says_that_it_runs_no_cuda_code() -> Result<()> {
    let (host, module) = (Device::host()?, Module::from_source(SOURCE));
    let mut x = DeviceArray::<i32>::new(&host, [1])?;
    assert!(matches!(module.load(&host), Err(Error::Unsupported { .. })));
    // SAFETY: the argument suits the kernel.
    let text = message(unsafe { module.launch(&host, "count", ONE, &mut x) });
    assert!(text.contains("launch") && text.contains("needs a CUDA device"), "{text}");
    Ok(())
}

#[test]
fn impossible_grids_and_images_are_refused() {
    let (device, module) = (device(), Module::from_source(SOURCE));
    for (grid, expected) in [
        (Grid::new([1, 65_536, 1], [1; 3]), "65536"),
        (Grid::covering(usize::MAX), "blocks are over"),
        (Grid::new([1; 3], [64, 32, 1]), "1024 in all"),
        (Grid::new([1; 3], [usize::MAX; 3]), "1024 in all"),
        (Grid::new([1; 3], [8, 0, 1]), "no threads"),
        (ONE.shared_bytes(1 << 40), "shared memory"),
    ] {
        // SAFETY: nothing is launched.
        let text = message(unsafe { module.launch(&device, "count", grid, ()) });
        assert!(text.contains(expected), "{text}");
    }
    assert!(message(Module::from_ptx("a\0b")).contains("byte 1"));
    let mut header = [0; 64];
    header[..6].copy_from_slice(b"\x7fELF\x02\x01");
    header[40] = 200;
    // SAFETY: neither is loaded.
    unsafe {
        assert!(message(Module::from_cubin(PTX.as_bytes())).contains("not a CUBIN"));
        assert!(message(Module::from_cubin(&header)).contains("64 of 200 bytes"));
    }
}

#[test]
fn lent_work_follows_and_precedes_other_threads() -> Result<()> {
    let (device, len) = (device(), 1 << 18);
    let mut from = DeviceArray::<i32>::new(&device, [len])?;
    let mut to = DeviceArray::<i32>::new(&device, [len])?;
    (0..30).try_for_each(|_| from.update(|x| x + 1))?;
    std::thread::scope(|scope| {
        // SAFETY: both arrays have `len` elements.
        let queue = |stream, (from, to)| unsafe { copy(stream, from, to, len) };
        let (device, arguments) = (&device, (&from, &mut to));
        scope.spawn(move || device.with_stream(arguments, queue)).join().unwrap()
    })?;
    from.fill(-1)?;
    assert_eq!(to.to_vec()?, vec![30; len]);
    Ok(())
}

#[test]
fn a_closure_may_call_back_drop_arrays_and_panic() -> Result<()> {
    let device = private_device();
    let from = DeviceArray::from_slice(&device, [2], &[1, 2])?;
    let (mut to, spare) = (from.to_device(&device)?, from.to_device(&device)?);
    to.fill(0)?;
    let lend = AssertUnwindSafe(|| {
        device.with_stream((&from, &mut to), |stream, (source, target)| {
            drop(spare);
            assert_eq!(from.sum(..).item().unwrap(), 3);
            assert_eq!(device.with_stream(&from, |inner, _| inner).unwrap(), stream);
            device.reclaim().unwrap();
            // SAFETY: both arrays have two elements.
            unsafe { copy(stream, source, target, 2) };
            std::panic::resume_unwind(Box::new("on purpose"))
        })
    });
    assert_eq!(catch_unwind(lend).unwrap_err().downcast_ref(), Some(&"on purpose"));
    assert_eq!(to.to_vec()?, [1, 2]);
    Ok(())
}

#[test]
fn views_arrive_with_their_strides() -> Result<()> {
    let device = device();
    let mut x = DeviceArray::<f64>::new(&device, [3, 4])?;
    let base = device.with_stream(&x, |_, base| base)?;
    let (view, (sum, scalar)) =
        device.with_stream((x.slice(s![1.., ..;-2]), (x.t() + 1.0, 5_u8)), |_, raw| raw)?;
    assert_eq!((view.data, view.ndim, scalar), (base.wrapping_add(7), 2, 5));
    assert_eq!((&view.shape[..3], &view.strides[..3]), (&[2, 2, 1][..], &[4, -2, 0][..]));
    assert!(sum.data != base && sum.shape[..2] == [4, 3] && sum.strides[..2] == [3, 1]);
    let column = device.with_stream(x.index_axis_mut(1, 2)?, |_, column| column)?;
    assert_eq!((column.data.cast_const(), column.strides[0]), (base.wrapping_add(2), 4));

    let deep = device.with_stream(x.reshape([1, 1, 1, 1, 1, 1, 1, 3, 4]), |_, _| unreachable!());
    assert!(matches!(deep, Err(Error::TooLarge { .. })));
    let elsewhere = Device::host()?.with_stream(&x, |_, _| unreachable!());
    assert!(matches!(elsewhere, Err(Error::WrongDevice { .. })));
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_kernel_is_ordered_and_outlives_its_module_and_arrays() -> Result<()> {
    let values: Vec<i32> = (0..1000).collect();
    for device in &devices() {
        let module = Module::from_source(SOURCE);
        let from = DeviceArray::from_slice(device, [1000], &values)?;
        let mut to = DeviceArray::<i32>::new(device, [1000])?;
        let arguments = (&from, &mut to, values.len());
        // SAFETY: the arguments suit the kernel.
        unsafe { module.launch(device, "slow_copy", Grid::covering(1000), arguments)? };
        drop((module, from));
        let read = || {
            let _rival = DeviceArray::from_slice(device, [1000], &[-1; 1000])?;
            to.view().to_vec()
        };
        assert_eq!(std::thread::scope(|scope| scope.spawn(read).join().unwrap())?, values);
    }
    Ok(())
}

/// Generated kernels are launched so that they may start early, which this one invites them to do.
#[test]
#[ignore = "needs a GPU"]
fn every_form_of_kernel_waits_for_one_that_lets_it_start_early() -> Result<()> {
    let (device, module) = (device(), Module::from_source(SOURCE));
    let mut x = DeviceArray::<f32>::new(&device, [64, 64])?;
    let forms: [fn(Expr<f32>) -> Expr<f32>; 5] = [
        |x| x * 1.0,
        |x| x.t() * 1.0,
        |x| x.max(..),
        |x| x.cumsum(1),
        |x| x.rfft(-1).irfft(-1, 64),
    ];
    // The first round loads the kernels, which itself waits for the GPU.
    for (value, form) in (1_u8..).map(f32::from).zip(forms.iter().chain(&forms)) {
        let grid = Grid::new([1; 3], [64, 1, 1]);
        // SAFETY: the arguments suit the kernel.
        unsafe { module.launch(&device, "hasty_fill", grid, (&mut x, value))? };
        assert_eq!(form(x.view()).to_vec()?[0], value);
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_kernel_takes_views_structs_and_much_shared_memory() -> Result<()> {
    #[derive(Clone, Copy)]
    #[repr(C)]
    struct Line(i8, f64);

    let (device, module) = (device(), Module::from_source(SOURCE));
    let x = DeviceArray::from_slice(&device, [2, 2], &[1, 2, 3, 4])?;
    let mut y = DeviceArray::<f64>::new(&device, [2, 3])?;
    let mut z = DeviceArray::from_slice(&device, [], &[41])?;
    // SAFETY: the arguments suit the kernels.
    unsafe {
        let arguments = (x.t().flip(0), ByValue(Line(10, 0.5)), y.slice_mut(s![.., ..;2])?);
        module.launch(&device, "map", Grid::covering(4), arguments)?;
        module.launch(&device, "through_shared", ONE.shared_bytes(60_000), (&mut z, 14_999))?;
        module.launch(&device, "through_shared", Grid::covering(0), (&mut z, 0))?;
    }
    assert_eq!(y.to_vec()?, [20.5, 0.0, 40.5, 10.5, 0.0, 30.5]);
    assert_eq!(z.item()?, 42);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn ptx_and_options_work() -> Result<()> {
    let device = device();
    let mut x = DeviceArray::<i32>::new(&device, [])?;
    // SAFETY: the argument suits the kernel.
    unsafe { Module::from_ptx(PTX)?.launch(&device, "seven", ONE, &mut x)? };
    assert_eq!(x.item()?, 7);
    for (value, standard) in [(1, "-std=c++14"), (2, "--std=c++20")] {
        let source = r#"extern "C" __global__ void set(int* x) { *x = VALUE; }"#;
        let module = Module::from_source_with(source, &[&format!("-DVALUE={value}"), standard]);
        // SAFETY: the argument suits the kernel.
        unsafe { module.launch(&device, "set", ONE, &mut x)? };
        assert_eq!(x.item()?, value);
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_cubin_works() -> Result<()> {
    use cudarc::driver::sys;
    use std::ptr::null_mut;

    let (device, ptx) = (device(), format!("{PTX}\0"));
    // SAFETY: the context is current, and the image is copied before the linker is destroyed.
    let cubin = device.with_stream((), |_, ()| unsafe {
        let (mut linker, mut image, mut len) = (null_mut(), null_mut(), 0);
        sys::cuLinkCreate_v2(0, null_mut(), null_mut(), &mut linker).result().unwrap();
        let (kind, text, name) =
            (sys::CUjitInputType::CU_JIT_INPUT_PTX, ptx.as_ptr() as _, c"".as_ptr());
        sys::cuLinkAddData_v2(linker, kind, text, ptx.len(), name, 0, null_mut(), null_mut())
            .result()
            .unwrap();
        sys::cuLinkComplete(linker, &mut image, &mut len).result().unwrap();
        let cubin = std::slice::from_raw_parts(image.cast::<u8>(), len).to_vec();
        sys::cuLinkDestroy(linker).result().unwrap();
        cubin
    })?;
    let mut x = DeviceArray::<i32>::new(&device, [])?;
    // SAFETY: the image is the linker's, and the argument suits the kernel.
    unsafe {
        assert!(message(Module::from_cubin(&cubin[..cubin.len() / 2])).contains("cut off"));
        Module::from_cubin(&cubin)?.launch(&device, "seven", ONE, &mut x)?;
    }
    assert_eq!(x.item()?, 7);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn mistakes_are_explained() -> Result<()> {
    let (device, module) = (device(), Module::from_source(SOURCE));
    assert_eq!(device.backend(), Backend::Cuda);
    let log = message(Module::from_source("\nint x = nonsense;").load(&device));
    assert!(log.contains("nonsense") && log.contains("(2)"), "{log}");
    let log = message(Module::from_ptx(&PTX.replace("ret;", "frobnicate;"))?.load(&device));
    assert!(log.contains("frobnicate"), "{log}");

    let mut x = DeviceArray::<i32>::new(&device, [])?;
    // SAFETY: none of these is launched.
    unsafe {
        assert!(
            message(module.launch(&device, "absent", ONE, ())).contains("no kernel \"absent\"")
        );
        assert!(message(module.launch(&device, "count", ONE, ())).contains("was given 0"));
        let wide = message(module.launch(&device, "through_shared", ONE, (&mut x, 0_i64)));
        assert!(wide.contains("[8, 4]") && wide.contains("[8, 8]"), "{wide}");
        let greedy = ONE.shared_bytes(1 << 30);
        assert!(message(module.launch(&device, "count", greedy, &mut x)).contains("shared memory"));
    }
    assert_eq!(x.item()?, 0);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_module_is_loaded_once_on_each_device_and_retired_by_the_reclaimer() -> Result<()> {
    let (module, own) = (Module::from_source(SOURCE), private_device());
    for (device, expected) in [(&own, 1), (&device(), 1), (&own, 2)] {
        let mut x = DeviceArray::<i32>::new(device, [])?;
        // SAFETY: the argument suits the kernel.
        unsafe { module.launch(device, "count", ONE, &mut x)? };
        assert_eq!(x.item()?, expected);
        own.reclaim()?;
    }
    let before = own.reclaimer().objects_destroyed;
    drop(module);
    own.reclaim()?;
    assert_eq!((own.reclaimer().objects_destroyed, own.reclaimer().errors), (before + 1, 0));
    Ok(())
}
