//! Products and reductions that share a kernel with bands, against the same work done one operation at
//! a time on a host device.

use crate::Result;
use crate::ir::{Task, Tuning};
use crate::plan::tests::passes::{array, plan_for};
use crate::prelude::*;

type Value<T> = Expr<'static, T>;

/// The number of [`programs`].
pub(crate) const PROGRAMS: usize = 15;

/// The results of a program with `n` rows and other lengths near `m` and `k`. `input` makes its arrays.
pub(crate) fn program<T: Real>(
    number: usize,
    [n, m, k]: [usize; 3],
    input: &mut dyn FnMut(&[usize]) -> Value<T>,
) -> Vec<Value<T>> {
    let (x, tall, wide) = (input(&[n, m]), input(&[n, k]), input(&[k, m]));
    match number {
        0 => {
            let w = &tall * (&x / tall.matmul(&wide)).matmul(wide.t()) / wide.sum(1);
            vec![w.t().matmul(&x / w.matmul(&wide)), w.sum(0), w]
        }
        1 => {
            let shares = (tall.matmul(&wide) - tall.square().matmul(wide.sqrt())).softmax(1);
            vec![shares.sum(0), shares.t().matmul(&tall), shares.t().matmul(tall.square())]
        }
        2 => {
            let residual = x.matmul(input(&[m])).sin() + input(&[n]);
            vec![x.t().matmul(&residual), residual.square().sum(..), x.max(0)]
        }
        3 => {
            let distances = (x.insert_axis(1) - &wide).square().sum(2);
            vec![distances.argmin(1).cast(), distances.min(1)]
        }
        4 => {
            let (a, b) = (input(&[n / 8, k, k]), input(&[n / 8, k, k]));
            vec![a.matmul(&b).matmul(a.permuted_axes([0, 2, 1])) + b]
        }
        5 => {
            let (u, d) = (input(&[n / 8, 6, 6, 6]), input(&[6, 6]));
            let along = |u: Value<T>| u.matmul(&d).permuted_axes([0, 3, 1, 2]);
            vec![along(along(along(u)))]
        }
        6 => {
            let (columns, z) = (input(&[k, n]), input(&[m, n]));
            let y = (wide.t().matmul(&columns) * &z).tanh();
            vec![wide.matmul(&y), y.matmul(columns.t())]
        }
        7 => {
            let z = x.complex(x.square()).matmul(wide.complex(wide.sqrt()).t());
            vec![z.conj().t().matmul(&z).re(), z.abs().sum(1)]
        }
        8 => {
            let inside = x.slice(s![1.., 1..]);
            let y = inside.matmul(wide.slice(s![.., 1..]).t()) * T::of(0.1);
            vec![(&y + y.indices(0).cast::<T>() * T::of(1e-5)).logsumexp(1), inside.mean(1)]
        }
        9 => {
            let [q, keys, v] = [0; 3].map(|_| input(&[n / 32, m, k]));
            vec![q.matmul(keys.permuted_axes([0, 2, 1])).softmax(2).matmul(&v)]
        }
        10 => {
            let long = input(&[n / 32, 40 * m]);
            let y = long.matmul(input(&[40 * m])).sqrt();
            vec![y.matmul(&long), long.argmax(1).cast()]
        }
        11 => {
            let (points, others) = (input(&[n / 4, 1, k]), input(&[n / 8 + 4100, k]));
            let weights = (-(points - &others).square().sum(2)).exp();
            vec![weights.matmul(&others), weights.sum(1)]
        }
        12 => {
            let products = input(&[n / 8, m]).matmul(input(&[n / 4 + 4100, m]).t()).sin();
            vec![products.argmax(1).cast(), products.logsumexp(1)]
        }
        13 => {
            let signals = input(&[40, k, n / 2 + 2000]);
            let beams = input(&[40, 1, k]).matmul(&signals).sqrt();
            vec![(&signals * beams).matmul(signals.permuted_axes([0, 2, 1]))]
        }
        _ => {
            let mask = x.greater(T::of(0.7));
            let y = mask.cast::<T>().matmul(wide.t()).maximum(T::of(1.0));
            vec![y.matmul(&wide) * x]
        }
    }
}

/// Checks each program on a device, and that nearly all of them have bands.
fn check<T: Real>(device: &Device, lens: [usize; 3], tolerance: f64) {
    let (host, mut plain, mut wrong) = (Device::host().unwrap(), Vec::new(), Vec::new());
    for number in 0..PROGRAMS {
        let [found, expected] = [device, &host].map(|own| {
            let mut rng = fastrand::Rng::with_seed(number as u64);
            let mut input = |shape: &[usize]| {
                let values = (0..shape.iter().product()).map(|_| T::of(0.25 + 0.75 * rng.f64()));
                DeviceArray::from_slice(own, shape, &Vec::from_iter(values)).unwrap().into()
            };
            let results = program::<T>(number, lens, &mut input);
            if own == device {
                let plan = plan_for(&Vec::from_iter(&results), device.tuning().unwrap());
                plain
                    .extend(plan.steps.iter().all(|step| !has_bands(&step.task)).then_some(number));
            }
            let arrays = results.eval().unwrap();
            Vec::from_iter(arrays.iter().map(|own| own.cast::<f64>().to_vec().unwrap()))
        });
        for (result, (found, expected)) in found.iter().zip(&expected).enumerate() {
            let is_near = |(a, b): &(&f64, &f64)| (*a - *b).abs() <= tolerance * b.abs().max(1.0);
            let far = Vec::from_iter(
                found.iter().zip(expected).enumerate().filter(|own| !is_near(&own.1)),
            );
            // Rounding can decide which of two values is the extreme.
            let ties = if matches!((number, result), (3 | 12, 0)) { found.len() / 20 } else { 0 };
            if far.len() > ties {
                wrong.push(format!(
                    "program {number}, result {result}: {} of {}, {:?}",
                    far.len(),
                    found.len(),
                    far[0]
                ));
            }
        }
    }
    assert!(wrong.is_empty(), "{lens:?}: {wrong:#?}");
    assert!(plain.len() <= 2, "programs {plain:?} have no bands");
}

fn has_bands(task: &Task) -> bool {
    matches!(task, Task::Kernel(call) if call.kernel.bands.is_some())
}

#[test]
fn bands_give_the_values_of_separate_kernels() {
    let device = Device::host().unwrap().tuned(|_| eager(Tuning::h100(), 4));
    check::<f64>(&device, [301, 21, 19], 1e-12);
}

/// Updates that may work in place, and one that must not, as all its rows read the first.
fn check_updates(device: &Device, rows: usize) -> Result<()> {
    let weights = DeviceArray::from_fn(device, [20, 20], |at| ((3 * at[0] + at[1]) as f64).sin())?;
    for (columns, reads_first_row) in [(20, false), (20, true), (23, false), (23, true)] {
        let mut all =
            DeviceArray::from_fn(device, [rows, columns], |at| ((at[0] + 7 * at[1]) as f64).cos())?;
        let (x, first) = (all.slice(s![.., ..20]), if reads_first_row { 1 } else { rows });
        let apart = x.matmul(&weights).eval()?.softmax(1).eval()?.matmul(&weights).eval()?;
        let expected = (apart + x.slice(s![..first, ..])).to_vec()?;
        all.slice_mut(s![.., ..20])?.update(|x| {
            x.matmul(&weights).softmax(1).matmul(&weights) + x.slice(s![..first, ..])
        })?;
        let found = all.slice(s![.., ..20]).to_vec()?;
        let is_near = found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-12);
        assert!(is_near, "{columns} columns, {reads_first_row}");
    }
    Ok(())
}

#[test]
fn bands_overwrite_only_the_rows_that_they_have_read() -> Result<()> {
    check_updates(&Device::host()?.tuned(|_| eager(Tuning::h100(), 4)), 1500)
}

#[test]
#[ignore = "needs a GPU"]
fn bands_overwrite_only_those_on_a_gpu() -> Result<()> {
    check_updates(&gpu(), 50_001)
}

/// The figures of a small GPU whose memory is so slow that it joins all that it can.
pub(crate) fn eager(tuning: Tuning, multiprocessors: u32) -> Tuning {
    Tuning { memory_rate: 400_000, launch_nanos: 1, multiprocessors, ..tuning }
}

fn gpu() -> Device {
    let device = Devices::open("cuda:0,0").unwrap()[1].clone();
    device.tuned(|own| eager(own, 16))
}

#[test]
#[ignore = "needs a GPU"]
fn bands_of_whole_packs_do_so_on_a_gpu() {
    check::<f32>(&gpu(), [9004, 32, 12], 1e-4);
}

#[test]
#[ignore = "needs a GPU"]
fn bands_of_odd_lengths_do_so_on_a_gpu() {
    check::<f64>(&gpu(), [5003, 21, 9], 1e-11);
}

#[test]
fn thin_products_and_the_work_between_them_read_their_input_once() {
    for (number, lens) in [(0, [400_000, 224, 12]), (1, [1 << 21, 64, 32]), (2, [200_000, 500, 1])]
    {
        let results = program::<f32>(number, lens, &mut array);
        let plan = plan_for(&Vec::from_iter(&results), Tuning::h100());
        let large = plan.steps.iter().filter(|step| step.estimate.workload.memory_bytes > 5e7);
        let large = Vec::from_iter(large.map(|step| &step.task));
        assert!(
            large.len() == 1 && has_bands(large[0]),
            "{number}: {:#?}",
            Vec::from_iter(large.iter().map(ToString::to_string))
        );
    }
}
