//! Walks on a host device whose memory is slow, so that they always pay, and on a GPU.

use std::fmt::Debug;

use crate::ir::Tuning;
use crate::plan::tests::passes::{array, plan_for};
use crate::prelude::*;

type Lazy<T> = Expr<'static, T>;

/// Asserts that an expression takes one kernel, and has the values that it has when `stop` stores its parts.
#[track_caller]
fn is_one_walk<T: Element + PartialEq + Debug>(build: impl Fn(fn(Lazy<T>) -> Lazy<T>) -> Lazy<T>) {
    let (whole, parts) = (build(|x| x), build(|x| x.eval().unwrap().into()));
    let plan = whole.explain().unwrap();
    assert!(plan.starts_with("1 step") && plan.contains("carry"), "{plan}");
    assert!(whole.to_vec().unwrap() == parts.to_vec().unwrap(), "{plan}");
}

/// The values are small whole numbers, so the order of a sum does not matter.
fn check_fusion(device: &Device, lines: usize) {
    for (shape, axis) in [([37, lines], 0), ([37, lines / 4 * 4], 0), ([lines, 37], 1)] {
        let x = DeviceArray::from_fn(device, shape, |at| ((at[0] * 5 + at[1] * 3) % 11) as f32);
        let x = Expr::from(x.unwrap());
        let peak = |x: Lazy<f32>| scan(axis, [0.0], [x], |[a], [x]| [a.maximum(x)])[0].clone();
        is_one_walk(|stop| (stop(peak(x.clone())) - &x) * 0.5);
        is_one_walk(|stop| stop(peak(&x - 3.0)).index_axis(axis, -1));
        is_one_walk(|stop| stop(x.cumsum(axis)) / stop((&x + 1.0).cumsum(axis)));
        is_one_walk(|stop| (stop(x.cast::<f64>().cumsum(axis)) * x.cast::<f64>()).sum(axis));
        is_one_walk(|stop| stop((x.cast::<i64>() - 6).cumsum(axis)).min(axis));
        is_one_walk(|stop| {
            let price = stop((&x - 5.0).cumsum(axis));
            (&price - stop(peak(price.clone())) - 1.0).max(axis)
        });
    }
}

fn check_digits(device: &Device, lines: usize) {
    let term = |at: &[usize]| match (at[0], at[1] % 3) {
        (0, _) => 1.0,
        (9, 1) => f64::INFINITY,
        _ => f64::EPSILON / 4.0,
    };
    let x = DeviceArray::from_fn(device, [41, lines], term).unwrap();
    let excess = x.cumsum(0) - 1.0;
    assert!(excess.explain().unwrap().contains("carry"), "{}", excess.explain().unwrap());
    let last = excess.eval().unwrap().slice(s![-1, ..2]).to_vec().unwrap();
    assert_eq!(last, [10.0 * f64::EPSILON, f64::INFINITY]);
}

/// The last state replaces the start, and is read at every step of a second walk.
fn check_order(device: &Device, lines: usize) {
    let x = DeviceArray::from_fn(device, [20, lines], |at| (at[0] + at[1] % 2) as i64).unwrap();
    let mut state = DeviceArray::from_fn(device, [lines], |_| 1_i64).unwrap();
    let walk = |start| scan(0, [start], [&x], |[sum], [x]| [sum + x])[0].clone();
    state.update(|state| (walk(state.clone()) + state).index_axis(0, -1)).unwrap();
    assert_eq!(state.slice(s![..2]).to_vec().unwrap(), [192, 212]);
    let rest = (x.cumsum(0).index_axis(0, -1) - x.cumsum(0)).cumsum(0).max(0);
    assert_eq!(rest.slice(s![..2]).to_vec().unwrap(), [2470, 2660]);
    let all = (x.cumsum(0) * 2).max(..);
    assert_eq!(all.item().unwrap(), 420);
}

#[test]
fn the_work_around_a_walk_shares_its_kernel() {
    let device = Device::host().unwrap().tuned(|own| Tuning { memory_rate: 50, ..own });
    [check_fusion, check_digits, check_order].iter().for_each(|check| check(&device, 301));
}

#[test]
#[ignore = "needs a GPU"]
fn it_does_so_on_a_gpu() {
    let device = &Devices::open("cuda:0").unwrap()[0];
    [check_fusion, check_digits, check_order].iter().for_each(|check| check(device, 300_003));
}

#[test]
fn a_long_line_is_not_left_to_one_thread() {
    let steps = |shape: [usize; 2]| {
        plan_for(&[&array::<f32>(&shape).cumsum(1).exp()], Tuning::h100()).steps.len()
    };
    assert_eq!([[1 << 16, 256], [4, 1 << 22]].map(steps), [1, 2]);
}
