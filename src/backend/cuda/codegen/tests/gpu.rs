//! Generated kernels on a GPU, straight through the driver.

use std::ptr::null_mut;

use rayon::prelude::*;

use super::super::{Target, schedule};
use super::case::{Case, number};
use super::schedules::{at, kernel};
use super::{SMALL, every_op, random, stencils};
use crate::backend::cuda::driver::{Driver, cu, driver};
use crate::backend::cuda::module::GeneratedModule;
use crate::element::{DType, Scalar};
use crate::ir::{Address, Extreme, Fold, Indexing, Kernel, Op, Output};

/// Calls the driver, whose pointers here are all to locals or to buffers of the right size.
macro_rules! call {
    ($gpu:expr, $($call:tt)*) => {
        // SAFETY: the context is current, and every pointer outlives the work, which is awaited.
        unsafe { cu!($gpu.driver, $($call)*) }.unwrap()
    };
}

/// The first GPU's primary context, current on this thread, with memory that lasts as long.
struct Gpu {
    driver: &'static Driver,
    target: Target,
    buffers: Vec<Address>,
}

impl Gpu {
    fn new() -> Self {
        let driver = driver().unwrap();
        let gpu = Self { driver, target: Target::query(driver, 0).unwrap(), buffers: Vec::new() };
        // The context is never released, so that tests need not keep making it again.
        let mut context = null_mut();
        call!(gpu, cuDevicePrimaryCtxRetain(&mut context, 0));
        call!(gpu, cuCtxPushCurrent_v2(context));
        gpu
    }

    fn filled(&mut self, bytes: usize, byte: u8) -> Address {
        let mut address = 0;
        call!(self, cuMemAlloc_v2(&mut address, bytes.max(1)));
        call!(self, cuMemsetD8Async(address, byte, bytes, null_mut()));
        self.buffers.push(address);
        address
    }

    fn copy(&self, to: Address, from: Address, bytes: usize) {
        call!(self, cuMemcpyAsync(to, from, bytes, null_mut()));
        call!(self, cuStreamSynchronize(null_mut()));
    }

    fn read<T: bytemuck::Pod>(&self, from: Address, count: usize) -> Vec<T> {
        let mut values = vec![T::zeroed(); count];
        self.copy(values.as_mut_ptr() as Address, from, count * size_of::<T>());
        values
    }

    fn run(&mut self, kernel: &Kernel) {
        let schedule = schedule(kernel, &self.target);
        let module = GeneratedModule::load(self.driver, &self.target, kernel, &schedule).unwrap();
        let scratch = self.filled(schedule.scratch_bytes, 0x7f);
        // About half of the cases go each way.
        let backwards = kernel.program.values.len() % 2 == 1;
        // SAFETY: the tests' kernels stay inside their buffers.
        unsafe { module.launch(self.driver, kernel, &schedule, scratch, backwards, null_mut()) }
            .unwrap();
        call!(self, cuStreamSynchronize(null_mut()));
        // SAFETY: the kernel has finished.
        unsafe { crate::backend::Handle::destroy(Box::new(module)) }.unwrap();
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // SAFETY: the buffers and the binding are this value's own.
        unsafe {
            self.buffers.iter().for_each(|&address| _ = (self.driver.cuMemFree_v2)(address));
            (self.driver.cuCtxPopCurrent_v2)(&mut null_mut());
        }
    }
}

/// The case's memory after its kernel has run.
fn result(case: &Case) -> Vec<u8> {
    result_on(Gpu::new(), case)
}

fn result_on(mut gpu: Gpu, case: &Case) -> Vec<u8> {
    let bytes = case.memory.len();
    let address = gpu.filled(bytes, 0);
    gpu.copy(address, case.memory.as_ptr() as Address, bytes);
    gpu.run(&case.kernel_at(address));
    gpu.read(address, bytes)
}

/// With the code for this GPU, and with that for a small one.
fn exact_differences(case: &Case) -> Vec<String> {
    let (real, mut small, expected) = (Gpu::new(), Gpu::new(), case.expected());
    small.target.multiprocessors = SMALL.multiprocessors;
    small.target.shared_bytes = SMALL.shared_bytes;
    let differences = |gpu: Gpu| {
        let variant = schedule(&case.kernel, &gpu.target).variant;
        case.differences(result_on(gpu, case), &expected, |_, _, got, expected| {
            let same = got.iter().zip(expected).all(|(a, b)| a == b || (a.is_nan() && b.is_nan()));
            if same {
                Ok(())
            } else {
                Err(format!("over {:?} by {:?}", case.kernel.shape, variant.kind))
            }
        })
    };
    [small, real].into_iter().flat_map(differences).collect()
}

fn assert_none(differences: Vec<String>) {
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
#[ignore = "needs a GPU"]
fn every_operation_agrees_with_the_host() {
    let differences = every_op::cases().into_par_iter().flat_map(|case| {
        case.differences(result(&case), &case.expected(), |region, at, got, expected| {
            every_op::agree(&case, region, at, got, expected)
        })
    });
    assert_none(differences.collect());
}

#[test]
#[ignore = "needs a GPU"]
fn random_kernels_agree_with_the_host() {
    let cases = (0..random::COUNT).into_par_iter().map(random::case);
    assert_none(cases.flat_map(|case| exact_differences(&case)).collect());
}

#[test]
#[ignore = "needs a GPU"]
fn random_stencils_agree_with_the_host() {
    let cases = (0..stencils::COUNT).into_par_iter().map(stencils::case);
    assert_none(cases.flat_map(|case| exact_differences(&case)).collect());
}

#[test]
#[ignore = "needs a GPU"]
fn folds_treat_nan_and_infinity_as_the_host_does() {
    let (rows, len) = (4, 50_000);
    let fill = |row: usize, at: usize| match (row, at) {
        (0, _) => f64::NEG_INFINITY,
        (1, 30_001 | 45_000) => f64::NAN,
        (2, 777 | 40_000) | (3, 5) => f64::INFINITY,
        (3, 49_999) => f64::NEG_INFINITY,
        _ => 1.0,
    };
    for (strides, scans) in [([len, 1], false), ([1, rows], false), ([len, 1], true)] {
        let mut case = Case::new(format!("strides {strides:?}"), &[rows, len], 1);
        let element =
            |n| number(DType::F32, fill(n / strides[0] % rows, n / strides[1] % len), 0.0);
        let strides = strides.map(|stride| stride as isize);
        let from = case.array(DType::F32, &strides, (0, 0), element);
        let (value, index) = (case.push(Op::Load(from), DType::F32), case.index(0, &[0, 1]));
        let mut output = |dtype, strides: &[isize], make: &dyn Fn(u16) -> Output| {
            let to = case.array(dtype, strides, (0, 0), |_| number(dtype, 9.0, 0.0));
            case.output(make(to));
        };
        if scans {
            output(DType::F32, &strides, &|to| Output::Scan { value, to });
        } else {
            for fold in [Fold::Sum, Fold::Prod, Fold::Min, Fold::Max] {
                output(DType::F32, &[1, 0], &|to| Output::Reduce { fold, value, to });
            }
            for extreme in [Extreme::Min, Extreme::Max] {
                output(DType::I64, &[1, 0], &|to| Output::ArgReduce { extreme, value, index, to });
            }
        }
        assert_none(exact_differences(&case));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn rounded_sums_give_the_same_bits_every_time() {
    let mut rng = fastrand::Rng::with_seed(1);
    for scans in [false, true] {
        let mut case = Case::new("noise".to_owned(), &[1, 500_000], 1);
        let from = case.array(DType::F32, &[0, 1], (0, 0), |_| Scalar::new(rng.f32() - 0.5));
        let to = case.array(DType::F32, &[0, scans.into()], (0, 0), |_| Scalar::new(0f32));
        let value = case.push(Op::Load(from), DType::F32);
        let sum = Output::Reduce { fold: Fold::Sum, value, to };
        case.output(if scans { Output::Scan { value, to } } else { sum });
        let first = result(&case);
        assert!(first != case.memory && (0..5).all(|_| result(&case) == first));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_bad_index_is_reported_without_any_output() {
    for bad in [Scalar::new(-6i64), Scalar::new(5i64), Scalar::new(u64::MAX)] {
        let mut case = Case::new(format!("{bad:?}"), &[3001], 0);
        let fill = |at| if at % 1000 == 999 { bad } else { number(bad.dtype, 4.0, 0.0) };
        let from = case.array(bad.dtype, &[1], (0, 0), fill);
        let (index, len) = (case.push(Op::Load(from), bad.dtype), case.scalar(Scalar::new(5i64)));
        case.push(Op::Checked(index, len, Indexing::Gather), DType::I64);
        assert_eq!(result(&case)[..16], [&5i64.to_ne_bytes(), bad.bytes()].concat());
    }
}

#[test]
#[ignore = "needs a GPU"]
fn atomic_sums_keep_subnormal_numbers() {
    let mut case = Case::new("subnormal".to_owned(), &[100], 0);
    let [value, when] =
        [Scalar::new(1e-44f32), Scalar::new(true)].map(|scalar| case.scalar(scalar));
    let to = case.array(DType::F32, &[0], (0, 0), |_| Scalar::new(0f32));
    case.output(Output::Scatter { value, when, add: true, to });
    assert_none(exact_differences(&case));
}

#[test]
#[ignore = "needs a GPU"]
fn long_sums_keep_their_digits() {
    const LEN: usize = 300_000_000;
    let mut gpu = Gpu::new();
    let (data, out) = (gpu.filled(8 * LEN, 0), gpu.filled(32, 0));
    for (dtype, each) in [(DType::F32, 1.0), (DType::F32, 0.1f32.into()), (DType::F64, 0.1)] {
        let (scalar, size) = (number(dtype, each, 0.0), dtype.size());
        gpu.copy(out, scalar.bytes().as_ptr() as Address, size);
        gpu.run(&kernel(dtype, &[LEN], 0, at(out, &[0]), at(data, &[1])));
        let check = |gpu: &Gpu, address: Address, len: usize| {
            let (sum, epsilon) = match dtype {
                DType::F32 => (gpu.read::<f32>(address, 1)[0].into(), f32::EPSILON.into()),
                _ => (gpu.read::<f64>(address, 1)[0], f64::EPSILON),
            };
            let exact = each * len as f64;
            let allowed = if each == 1.0 { 0.0 } else { 4.0 * epsilon * exact };
            assert!((sum - exact).abs() <= allowed, "{len} times {each} in {dtype} is {sum}");
        };
        for (shape, strides) in [([1, LEN], [0, 1]), ([2, LEN], [0, 1]), ([4, LEN / 4], [1, 4])] {
            gpu.run(&kernel(dtype, &shape, 1, at(data, &strides), at(out, &[1, 0])));
            check(&gpu, out, shape[1]);
        }
        let mut scan = kernel(dtype, &[1, LEN], 1, at(data, &[0, 1]), at(data, &[0, 1]));
        scan.program.outputs[0] = Output::Scan { value: 0, to: 1 };
        gpu.run(&scan);
        for len in [12_345_678, LEN] {
            check(&gpu, data + ((len - 1) * size) as u64, len);
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn elements_past_32_bits_are_reached() {
    const LEN: usize = (1 << 32) + 1001;
    const MARKED: u64 = (1 << 32) + 77;
    let mut gpu = Gpu::new();
    let (data, out) = (gpu.filled(LEN, 0), gpu.filled(16, 1));
    gpu.run(&kernel(DType::U8, &[LEN], 0, at(out, &[0]), at(data, &[1])));
    call!(gpu, cuMemsetD8Async(data + MARKED, 9, 1, null_mut()));

    let mut search = kernel(DType::U8, &[1, LEN], 1, at(data, &[0, 1]), at(out, &[0, 0]));
    search.operands.extend([at(0, &[0, 1]), at(out + 8, &[0, 0])]);
    let program = &mut search.program;
    let (index, value) =
        (program.push(Op::Index(2), DType::I64), program.push(Op::Cast(0), DType::U64));
    program.outputs[0] = Output::ArgReduce { extreme: Extreme::Max, value: 0, index, to: 1 };
    program.outputs.push(Output::Reduce { fold: Fold::Sum, value, to: 3 });
    gpu.run(&search);
    assert_eq!(gpu.read::<u64>(out, 2), [MARKED, LEN as u64 + 8]);
}
