//! Shifts, offsets and crops are parameters: a sweep over one gives the right values, from a few
//! plans and kernels. The unit tests of `codegen` count the sources that a GPU would compile.

use ndcuda::prelude::*;

use crate::common::device;

/// The numbers from 0 up, in row-major order.
fn counting(shape: [usize; 2]) -> DeviceArray<f32> {
    let values = Vec::from_iter((0..shape[0] * shape[1]).map(|n| n as f32));
    DeviceArray::from_slice(&device(), shape, &values).unwrap()
}

/// A roll that is spelt with slices, which share no code with `roll`.
fn joined<'a, T: Element>(x: Expr<'a, T>, axis: usize, shift: isize) -> Expr<'a, T> {
    let len = x.shape().unwrap()[axis] as isize;
    let cut = len - shift.rem_euclid(len);
    let parts = match axis {
        0 => [x.clone().slice(s![cut.., ..]), x.slice(s![..cut, ..])],
        _ => [x.clone().slice(s![.., cut..]), x.slice(s![.., ..cut])],
    };
    concatenate(axis, parts)
}

type Roll<'r> = &'r dyn Fn(Expr<f32>, usize, isize) -> Expr<f32>;

/// Programs that roll `x` by `k`, in each place where the planner treats a roll differently.
fn rolled<'a>(x: &'a DeviceArray<f32>, k: isize, roll: Roll) -> [Expr<'a, f32>; 8] {
    let far = || roll(x.view(), 1, k);
    let filtered = || (x.rfft(1) * 2.0).irfft(1, x.shape()[1]).round();
    [
        far() + x,
        roll(far(), 0, k + 3),
        roll(far(), 1, 1) - roll(far(), 1, -2) + roll(far(), 0, 1) * far(),
        roll(far(), 1, 2 * k + 1),
        roll((x * 0.001).sin().exp(), 1, k),
        roll(filtered(), 1, k),
        roll(roll(filtered(), 1, k), 1, -1) + 1.0,
        far().slice(s![.., 3..;2]).flip(1) - far().slice(s![.., 40..41]),
    ]
}

#[test]
fn rolls_by_any_shift_give_the_right_values() {
    // The larger shape has enough elements for the code that a GPU has for large stencils.
    let is_gpu = device().backend() == ndcuda::Backend::Cuda;
    let small = ([38, 70], &[17, 18, 19, 53, -24, 500][..if is_gpu { 2 } else { 6 }]);
    for (shape, shifts) in
        [small].into_iter().chain(is_gpu.then_some(([1100, 1024], &[301, -20][..])))
    {
        let x = (counting(shape) % 61.0).eval().unwrap();
        for &k in shifts {
            let own = rolled(&x, k, &|x, axis, k| x.roll(axis, k));
            let spelt = rolled(&x, k, &|x, axis, k| joined(x, axis, k));
            for (number, (own, spelt)) in own.into_iter().zip(spelt).enumerate() {
                let (own, spelt) = (own.to_vec().unwrap(), spelt.to_vec().unwrap());
                let wrong = own.iter().zip(&spelt).position(|(a, b)| (a - b).abs() > 1e-5);
                assert_eq!(wrong, None, "program {number}, shape {shape:?}, shift {k}");
            }
        }
    }
}

/// How many plans and kernels some work makes on a device of its own.
fn counts(work: impl Fn(&Device) -> ndcuda::Result<()>) -> (u64, u64) {
    let device = Device::host().unwrap();
    work(&device).unwrap();
    (device.work().plans, device.work().compiles)
}

#[test]
fn far_rolls_have_a_plan_for_each_alignment() {
    let sweep = |axis: usize, transforms: bool| {
        counts(|device| {
            let x = DeviceArray::<f32>::new(device, [128, 128])?;
            (17..64).try_for_each(|k| match transforms {
                false => (x.roll(axis, k) * x.roll(axis, 1)).eval().map(drop),
                true => x.fft(axis).roll(axis, k).eval().map(drop),
            })
        })
    };
    assert_eq!([sweep(0, false), sweep(1, false)], [(1, 1), (4, 1)]);
    assert_eq!([sweep(0, true), sweep(1, true)], [(1, 1), (2, 1)]);
}

#[test]
fn crops_of_a_transform_share_a_kernel() {
    let (_, compiles) = counts(|device| {
        let x = DeviceArray::<f32>::new(device, [4, 64])?;
        (2..30).try_for_each(|k| x.rfft(1).slice(s![.., k / 3..k]).eval().map(drop))
    });
    assert_eq!(compiles, 1);
}

#[test]
fn each_crop_of_a_transform_gives_its_own_values() {
    let x = (counting([48, 96]) % 7.0).eval().unwrap();
    for (start, end) in [(0, 10), (0, 11), (2, 40), (3, 40), (5, 47), (12, 36)] {
        let rows = || (x.rfft(1) * 2.0).irfft(1, 96).round();
        let columns = || x.fft(0).ifft(0).re().round();
        let pairs = [
            (rows().slice(s![.., start..end]), x.slice(s![.., start..end]) * 2.0),
            (columns().slice(s![start..end, ..]), x.slice(s![start..end, ..])),
            (rows().slice(s![.., start..end]).sum(1), x.slice(s![.., start..end]).sum(1) * 2.0),
        ];
        for (number, (got, expected)) in pairs.into_iter().enumerate() {
            assert_eq!(
                got.to_vec().unwrap(),
                expected.to_vec().unwrap(),
                "{number}: {start}..{end}"
            );
        }
    }
}

#[test]
fn far_views_of_one_array_have_a_plan_for_each_alignment() {
    let values = Vec::from_iter(0..4000_i32);
    let lags = counts(|device| {
        let x = DeviceArray::from_slice(device, [4000], &values)?;
        // The near lags come last, when the loop has a pattern that they must not match.
        for k in (17..200).chain((200..240).step_by(4)).chain([4, 0, 4, 100]) {
            let difference = x.slice(s![k..k + 1000]) - x.slice(s![..1000]);
            assert_eq!(difference.to_vec()?, [k; 1000], "lag {k}");
        }
        Ok(())
    });
    assert_eq!(lags.0, 4 + 2);
    let rows = counts(|device| {
        let (x, y) =
            (DeviceArray::from_slice(device, [500, 8], &values)?, DeviceArray::new(device, [8])?);
        for t in 33..200 {
            // Now and then the last operand is another array, with a plan of its own.
            let (last, value) =
                if t % 20 == 0 { (y.view(), 0) } else { (x.index_axis(0, 2 * t), 16 * t) };
            let sum = x.index_axis(0, 0) + x.index_axis(0, t) + last;
            assert_eq!(sum.to_vec()?[0], 8 * t + value, "row {t}");
        }
        Ok(())
    });
    assert_eq!(rows.0, 2);
}

#[test]
fn a_far_view_of_a_destination_is_read_before_it_is_overwritten() {
    let values = Vec::from_iter(0..50_000_i32);
    for k in [5000_isize, 100, 17] {
        let mut x = DeviceArray::from_slice(&device(), [values.len()], &values).unwrap();
        x.update(|x| concatenate(0, [x.slice(s![..k]), x.slice(s![..-k]) + x.slice(s![k..])]))
            .unwrap();
        let expected = values.iter().map(|&at| if at < k as i32 { at } else { 2 * at - k as i32 });
        assert!(x.to_vec().unwrap().into_iter().eq(expected), "shift {k}");
    }
}

/// Expressions of two arrays of `[96, 64]`, with each way for an offset along axis 0 to leave the graph.
pub fn sliceable<P: Place>([x, y]: &[Array<f64, P>; 2]) -> [Expr<'_, f64, P>; 8] {
    let shared = (x * 0.5).sin();
    [
        x * 2.0 + x.sum(Keep(1)) - y.sum(0),
        x + x.indices(0).cast::<f64>(),
        (x.rfft(1) * 2.0).irfft(1, 64).roll(1, 1),
        (x.t() + 1.0).flip(1).t(),
        shared.slice(s![2.., ..]) - shared.slice(s![..-2, ..]),
        x.cumsum(0) * y,
        x.pad([(1, 5), (0, 0)], Pad::Reflect),
        x.sort(0).roll(0, 3),
    ]
}

#[test]
fn far_slices_of_an_expression_share_a_plan() {
    let x = (counting([96, 64]) % 61.0).cast::<f64>().eval().unwrap().to_vec().unwrap();
    for number in 0..8 {
        let found = counts(|device| {
            let x = DeviceArray::from_slice(device, [96, 64], &x)?;
            let x = [x.flip(0).eval()?, x];
            let whole = sliceable(&x)[number].to_vec()?;
            for k in (19..40).step_by(2) {
                let (block, row) = (s![k..k + 7, ..], s![k, ..]);
                for slice in [block, row] {
                    let found = sliceable(&x)[number].slice(slice).to_vec()?;
                    let mut pairs = found.iter().zip(&whole[64 * k..]);
                    assert!(pairs.all(|(x, y)| (x - y).abs() < 1e-9), "program {number}, row {k}");
                }
            }
            Ok(())
        });
        // There is one plan each for the flip, the whole, the block and the row.
        assert_eq!(found.0, 4, "the plans of program {number}");
    }
}

#[test]
fn far_slices_along_the_last_axis_have_a_plan_for_each_alignment() {
    let values = Vec::from_iter(0..500_i32);
    let (plans, compiles) = counts(|device| {
        let x = DeviceArray::from_slice(device, [500], &values)?;
        let y = DeviceArray::from_slice(device, [500], &values)?;
        for k in 17..150 {
            let part = (&x * 3 + y.roll(0, 1)).slice(s![k..k + 100]);
            assert!(part.to_vec()?.into_iter().eq((k..k + 100).map(|at| 4 * at - 1)), "offset {k}");
        }
        Ok(())
    });
    assert!(plans <= 4 && compiles <= 4, "{plans} plans and {compiles} compiles");
}

#[test]
fn a_far_slice_hides_no_bad_index() {
    let x = counting([4, 1]);
    let index = DeviceArray::from_slice(&device(), [100], &[[9, 0].as_slice(), &[1; 98]].concat());
    let index = index.unwrap();
    let found = (x.take(0, &index) + 1.0).slice(s![30..40, ..]).to_vec();
    assert!(matches!(found, Err(Error::IndexOutOfRange { .. })), "{found:?}");
}
