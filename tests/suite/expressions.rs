//! Running expressions: writes, tuples, huge graphs, and how many kernels they cost.

use ndcuda::Result;
use ndcuda::prelude::*;

use crate::common::{device, private_device};
use crate::oracle::{array, counting, download, fails, vector};

#[test]
fn updates_act_as_if_the_input_were_copied() -> Result<()> {
    let mut a = counting(&[1000, 1000]);
    let old = download(&a)?;
    a.update(|a| &a + a.t())?;
    assert!(download(&a)? == &old + &old.t());

    let len = 1_000_000;
    let mut v = counting(&[len as usize]);
    v.update(|v| concatenate(0, [v.slice(s![..1]), v.slice(s![..-1])]))?;
    assert!(v.to_vec()?.into_iter().eq((0..len).map(|at| (at - 1).max(0))));
    v.update(|v| v.slice(s![1..]).pad([(0, 1)], Pad::Constant(len - 1)))?;
    assert!(v.to_vec()?.into_iter().eq(0..len));
    v.update(|v| &v - v.index_axis(0, 5))?;
    assert!(v.to_vec()?.into_iter().eq(-5..len - 5));
    Ok(())
}

#[test]
fn assign_broadcasts_and_refuses_what_does_not_fit() -> Result<()> {
    let mut x = counting(&[2, 2]);
    x.assign(vector(&[5, 6]))?;
    fails(x.assign(counting(&[3])), &["assign", "[3]", "[2, 2]"]);
    fails(x.update(|x| stack(0, [&x, &x])), &["update", "[2, 2, 2]", "[2, 2]"]);
    assert_eq!(x.to_vec()?, [5, 6, 5, 6]);
    x.assign(3)?;
    x.update(|x| x)?;
    assert_eq!(x.to_vec()?, [3; 4]);

    let (mut one, mut none) = (array(&[], &[1]), counting(&[0, 2]));
    (&mut one, &mut none).update(|(one, none)| (&one + 1, none + one))?;
    none.fill(1)?;
    assert_eq!(one.item()?, 2);
    fails(Expr::<i32>::from(1).eval(), &["eval_on"]);
    assert_eq!(Expr::from(1).eval_on(&device())?.item()?, 1);
    Ok(())
}

#[test]
fn an_evaluated_view_is_a_copy() -> Result<()> {
    let mut x = counting(&[3]);
    let (mut a, b) = (x.view(), x.reshape([3])).eval()?;
    x.fill(7)?;
    a.fill(8)?;
    assert_eq!((x.to_vec()?, b.to_vec()?), (vec![7; 3], vec![0, 1, 2]));
    let sum = x.cumsum(0);
    let (mut a, b) = (&sum, &sum).eval()?;
    a.fill(0)?;
    assert_eq!(b.to_vec()?, [7, 14, 21]);
    Ok(())
}

#[test]
fn tuples_mix_types_and_shapes() -> Result<()> {
    let x = counting(&[2, 2]);
    let y = &x + 1;
    let all =
        (&y, y.t(), y.sum(0), y.less(3), y.mean(..), y.cast::<u8>(), y.cumsum(1), -&y).eval()?;
    assert_eq!((all.0.to_vec()?, all.1.to_vec()?), (vec![1, 2, 3, 4], vec![1, 3, 2, 4]));
    assert_eq!((all.2.to_vec()?, all.3.to_vec()?), (vec![4, 6], vec![true, true, false, false]));
    assert_eq!((all.4.item()?, all.5.to_vec()?), (2.5, vec![1, 2, 3, 4]));
    assert_eq!((all.6.to_vec()?, all.7.to_vec()?), (vec![1, 3, 3, 7], vec![-1, -2, -3, -4]));

    let (mut a, _, mut sums, _, mut mean, ..) = all;
    (a.index_axis_mut(0, 1)?, &mut mean).assign((9, x.mean(..)))?;
    (&mut a, &mut sums).update(|(a, sums)| (sums.cast(), a.sum(1)))?;
    fails((&mut a, &mut sums).assign((0, x.cast())), &["assign", "[2, 2]", "[2]"]);
    assert_eq!((a.to_vec()?, sums.to_vec()?, mean.item()?), (vec![4, 6, 4, 6], vec![3, 18], 1.5));

    let mut columns = a.axis_iter_mut(1)?;
    let (mut left, right) = (columns.next().unwrap(), columns.next().unwrap());
    (&mut left, right).update(|(left, right)| (right, left))?;
    assert_eq!(a.to_vec()?, [6, 4, 6, 4]);
    Ok(())
}

#[test]
fn five_hundred_arrays_in_one_expression() -> Result<()> {
    let arrays: Vec<_> = (0..500_i32).map(|value| vector(&[value, 1])).collect();
    let sum = arrays.iter().fold(Expr::from(0), |sum, array| sum + array);
    assert_eq!(sum.to_vec()?, [124_750, 500]);
    assert_eq!(stack(0, &arrays).sum(0).to_vec()?, [124_750, 500]);
    Ok(())
}

#[test]
fn an_expression_100_000_deep() -> Result<()> {
    let x = vector(&[0_i64, 5]);
    let deep = (0..100_000).fold(x.view(), |sum, _| sum + 1);
    assert_eq!(deep.to_vec()?, [100_000, 100_005]);
    assert_eq!(deep.argmax(0).item()?, 1);
    // Written out as a tree, this would have 2^60 leaves.
    let shared = (0..60).fold(x.view() - 4, |sum, _| &sum + &sum);
    assert_eq!(shared.to_vec()?, [-4 << 60, 1 << 60]);
    let mirrored = (0..40).fold(x.view(), |sum, _| &sum + sum.roll(0, 1));
    assert_eq!(mirrored.to_vec()?, [5 << 39; 2]);
    Ok(())
}

/// The kernels and transforms that a call costs, on a device that nothing else uses.
fn cost<R>(device: &Device, call: impl FnOnce() -> Result<R>) -> (u64, u64) {
    let before = device.work();
    call().unwrap();
    let after = device.work();
    (after.kernels - before.kernels, after.transforms - before.transforms)
}

#[test]
fn fused_work_is_one_kernel_and_views_are_none() -> Result<()> {
    let d = &private_device();
    let new = || DeviceArray::full(d, [64, 64], 1.0_f32);
    let (a, b, mut c, mut out) = (new()?, new()?, new()?, new()?);
    let held = d.memory().peak_bytes;
    assert_eq!(cost(d, || out.assign(&a * &b + c.sin() * 2.0 - &a)), (1, 0));
    assert_eq!(cost(d, || out.update(|x| x * 2.0 + a.t().flip(0))), (1, 0));
    assert_eq!(cost(d, || (&mut out, &mut c).update(|(x, v)| (&x + &v, v - x))), (1, 0));
    assert_eq!(cost(d, || out.assign((&a + 1.0).t().slice(s![3, ..]).square())), (1, 0));
    assert_eq!(d.memory().peak_bytes, held, "there was a temporary");

    assert_eq!(cost(d, || (&a + &b, a.less(&b), a.cast::<f64>()).eval()), (1, 0));
    assert_eq!(cost(d, || a.slice(s![2..5, ..]).reshape([192]).insert_axis(0).to_vec()), (0, 0));
    assert_eq!(cost(d, || a.t().t().flip(0).flip(0).to_vec()), (0, 0));
    assert_eq!(cost(d, || a.t().eval()), (1, 0));
    let plain = cost(d, || a.sum(..).eval());
    assert_eq!(cost(d, || (&a - &b).square().sum(..).eval()), plain);

    // Printing a large array holds only the hundred values that it shows.
    let held = d.memory().peak_bytes;
    let large = DeviceArray::<f32>::new(d, [1000, 1000])?;
    let with_large = d.memory().peak_bytes;
    assert_eq!(large.to_string().matches('0').count(), 100);
    assert!(with_large > held && d.memory().peak_bytes < with_large + 4096);
    Ok(())
}

#[test]
fn library_transforms_make_no_needless_pass() -> Result<()> {
    let d = &private_device();
    // A host leaves a factor of 11 to the library, and a GPU an array of under 64 elements.
    let [rows, len] = if d.backend() == ndcuda::Backend::Host { [11, 22] } else { [5, 10] };
    let x = DeviceArray::full(d, [rows, len], 1.0_f32)?;
    let mut z = x.cast::<Complex<f32>>().eval()?;
    let (mut out, mut real, half) = (z.view(), x.view(), x.rfft(..)).eval()?;
    assert_eq!(cost(d, || z.fft(..).eval()), (0, 1));
    assert_eq!(cost(d, || x.rfft(..).eval()), (0, 1));
    assert_eq!(cost(d, || out.assign(z.fft(-1))), (0, 1));
    assert_eq!(cost(d, || z.update(|z| z.fft(..))), (0, 1));
    assert_eq!(cost(d, || z.ifft(Fft::over(..).norm(Norm::Forward)).eval()), (0, 1));
    // The scaling, and the copy that keeps `irfft` from its input, join a kernel that runs anyway.
    assert_eq!(cost(d, || z.ifft(..).eval()), (1, 1));
    assert_eq!(cost(d, || z.ifft(..).abs().eval()), (1, 1));
    assert_eq!(cost(d, || out.assign((z.fft(-1) * &x).ifft(-1))), (1, 2));
    assert_eq!(cost(d, || half.irfft(-1, len).eval()), (1, 1));
    assert_eq!(cost(d, || real.assign((x.rfft(-1) * &half).irfft(-1, len))), (1, 2));
    // Over several axes, a second kernel mends the zero and Nyquist planes alone.
    assert_eq!(cost(d, || real.assign((&half * 2.0).irfft(.., len))), (2, 1));
    Ok(())
}
