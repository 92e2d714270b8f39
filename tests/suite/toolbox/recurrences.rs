//! `scan` and `solve_tridiagonal`, against loops on the host.

use fastrand::Rng;
use ndarray::{Axis, Zip};
use ndcuda::prelude::*;

use super::{Host, everywhere, random};
use crate::common::device;
use crate::oracle::upload;

/// Shapes with the axis to walk. Lines are of odd lengths, shorter and longer than a GPU's rounds.
const CASES: [(&[usize], usize); 10] = [
    (&[1], 0),
    (&[2], 0),
    (&[203], 0),
    (&[3, 0], 1),
    (&[0, 3], 1),
    (&[17, 5], 0),
    (&[131, 19], 1),
    (&[5, 72], 1),
    (&[3, 7, 33], 1),
    (&[4, 2101], 0),
];

/// What `step` gives at each index, from a state that starts anew in each line.
fn by_lines<S: Copy>(x: &Host, axis: usize, start: S, step: impl Fn(&mut S, f64) -> f64) -> Host {
    let mut out = x.clone();
    for mut line in out.lanes_mut(Axis(axis)) {
        let mut state = start;
        line.iter_mut().for_each(|x| *x = step(&mut state, *x));
    }
    out
}

#[test]
fn states_go_from_each_index_to_the_next() {
    let mut rng = Rng::with_seed(1);
    for case @ (shape, axis) in CASES {
        let x = random(&mut rng, shape);
        // The second state is the first one's earlier value, and the inputs are computed on the way.
        let expected = by_lines(&x, axis, [1.0, -2.0], |state, x| {
            *state = [(state[0] - 0.5 * state[1] + (x + 1.0)) / 3.0, state[0]];
            state[1]
        });
        everywhere!(
            rng,
            case,
            |x| {
                let inputs = [x.roll(axis, -1).eval().map(Expr::from).unwrap().roll(axis, 1) + 1.0];
                let [_, earlier] =
                    scan(axis, [1.0, -2.0], inputs, |[a, b], [x]| [(&a - 0.5 * b + x) / 3.0, a]);
                earlier
            },
            expected
        );
    }
}

#[test]
fn a_walk_over_flipped_inputs_goes_backwards() {
    let mut rng = Rng::with_seed(7);
    for case @ (shape, axis) in CASES.into_iter().take(7) {
        let x = random(&mut rng, shape);
        let mut expected = x.clone();
        expected.invert_axis(Axis(axis));
        let expected = by_lines(&expected, axis, 1.0, |state, x| {
            *state = 0.5 * *state + x;
            *state
        });
        everywhere!(
            rng,
            case,
            |x| scan(axis, [1.0], [x.flip(axis)], |[a], [x]| [0.5 * a + x])[0].clone(),
            expected
        );
    }
    let x = DeviceArray::from_fn(&device(), [3, 100_000], |at| at[0] as f32).unwrap();
    let [sums] = scan(0, [0.0], [x.flip(0)], |[sum], [x]| [sum + x]);
    let later = sums.flip(0) - &x;
    assert!(later.explain().unwrap().starts_with("1 step"), "{}", later.explain().unwrap());
    assert_eq!(later.index_axis(1, 0).to_vec().unwrap(), [3.0, 2.0, 0.0]);
    // A step that is not elementwise is repeated, in the same order.
    let [sums] = scan(0, [0.0], [x.flip(0)], |[sum], [x]| [sum.roll(0, 1) + x]);
    assert_eq!(sums.index_axis(1, 0).to_vec().unwrap(), [2.0, 3.0, 3.0]);
}

#[test]
fn states_can_have_another_type_than_the_inputs() {
    let x = DeviceArray::from_slice(&device(), [6], &[1_i8, 1, 0, 1, 1, 1]).unwrap();
    let [run] = scan(0, [0_i64], [&x], |[run], [x]| [x.equal(1).select(run + 1, 0)]);
    assert_eq!(run.to_vec().unwrap(), [1, 2, 0, 1, 2, 3]);
    let [odd] = scan(-1, [false], [x.equal(1)], |[odd], [x]| [odd ^ x]);
    assert_eq!(odd.to_vec().unwrap(), [true, false, false, true, false, true]);
}

#[test]
fn a_step_can_use_other_arrays_and_do_any_work() {
    let mut rng = Rng::with_seed(2);
    let (x, rate, m) =
        (random(&mut rng, &[6, 3]), random(&mut rng, &[3]), random(&mut rng, &[3, 3]));
    let matrix = m.view().into_dimensionality::<ndarray::Ix2>().unwrap();
    let (mut decayed, mut mixed) = (x.clone(), x.clone());
    for t in 0..6 {
        for j in 0..3 {
            let before = |all: &Host, j: usize| if t == 0 { rate[j] } else { all[[t - 1, j]] };
            decayed[[t, j]] += rate[j] * before(&decayed, j);
            mixed[[t, j]] += (0..3).map(|k| matrix[[j, k]] * before(&mixed, k)).sum::<f64>();
        }
    }
    everywhere!(
        rng,
        0,
        |x, rate| scan(0, [&rate], [&x], |[s], [x]| [&rate * s + x])[0].clone(),
        decayed
    );
    everywhere!(
        rng,
        1,
        |x, rate, m| scan(0, [&rate], [&x], |[s], [x]| [m.matmul(s) + x])[0].clone(),
        mixed
    );
}

/// The first state is in range, which must not be taken as a proof for the later ones.
#[test]
fn a_state_that_is_an_index_is_checked() {
    let table = DeviceArray::from_slice(&device(), [3], &[1_i64, 2, 3]).unwrap();
    let walked = |len: usize| {
        let steps = DeviceArray::<i64>::new(&device(), [len]).unwrap();
        scan(0, [0_i64], [steps], |[at], [x]| [table.gather([at]) + x])[0].to_vec()
    };
    assert_eq!(walked(3).unwrap(), [1, 2, 3]);
    assert!(matches!(walked(4), Err(Error::IndexOutOfRange { .. })));
}

#[test]
fn an_elementwise_walk_is_one_kernel_that_stores_only_what_is_read() {
    let x = DeviceArray::<f32>::new(&device(), [100_000, 4]).unwrap();
    let [_, peak] =
        scan(0, [0.0, 0.0], [&x * 2.0], |[sum, peak], [x]| [&sum + x, peak.maximum(sum)]);
    let plan = peak.explain().unwrap();
    assert!(plan.starts_with("1 step") && !plan.contains("temporary"), "{plan}");
}

#[test]
fn a_walk_can_overwrite_its_input() {
    let mut x = DeviceArray::from_slice(&device(), [2, 3], &[1, 2, 3, 4, 5, 6]).unwrap();
    x.update(|x| scan(1, [x.index_axis(1, -1)], [&x], |[sum], [x]| [sum + x])[0].clone()).unwrap();
    assert_eq!(x.to_vec().unwrap(), [4, 6, 9, 10, 15, 21]);
}

#[test]
fn bad_walks_are_errors() {
    let x = DeviceArray::<f32>::new(&device(), [2, 3]).unwrap();
    let fails = |[result]: [Expr<f32>; 1], why: &str| {
        let error = result.eval().unwrap_err().to_string();
        assert!(error.contains(why) && error.contains(file!()), "{error}");
    };
    fails(scan(2, [0.0], [&x], |[s], [x]| [s + x]), "scan: axis 2");
    fails(scan(0, [&x], [&x], |[s], [x]| [s + x]), "a start must broadcast to a slice");
    fails(scan(0, [0.0], [&x], |[s], _| [s + &x]), "a next state must broadcast to a slice");
    fails(scan(0, [0.0], [x.view(), x.t()], |[s], _| [s]), "[2, 3] and [3, 2]");
    fails(scan(0, [0.0], [&x; 0], |[s], []| [s]), "there are no inputs");
    let long = x.index_axis(0, 0).broadcast([1 << 30, 3]);
    fails(scan(0, [0.0], [long], |[s], [x]| [s.roll(0, 1) + x]), "the limit of 2^20");
    fails([solve_tridiagonal(0, &x, x.t(), &x, &x)], "solve_tridiagonal: shapes");
}

/// The right-hand side whose solution is `x`.
fn times([lower, diagonal, upper]: [&Host; 3], x: &Host, axis: usize) -> Host {
    let mut rhs = x * diagonal;
    let [lower, upper] = [lower, upper].map(|band| band.broadcast(x.shape()).unwrap());
    let along = Axis(axis);
    let lines = Zip::from(rhs.lanes_mut(along)).and(x.lanes(along));
    lines.and(lower.lanes(along)).and(upper.lanes(along)).for_each(|mut rhs, x, lower, upper| {
        for i in 1..x.len() {
            rhs[i] += lower[i] * x[i - 1];
            rhs[i - 1] += upper[i - 1] * x[i];
        }
    });
    rhs
}

#[test]
fn tridiagonal_systems_are_solved_along_any_axis() {
    let mut rng = Rng::with_seed(3);
    for case @ (shape, axis) in CASES {
        // Half of the time all lines share one matrix.
        let shared = rng.bool();
        let own = (0..shape.len()).map(|at| if shared && at != axis { 1 } else { shape[at] });
        let [mut a, b, mut c] = [(); 3].map(|()| random(&mut rng, &Vec::from_iter(own.clone())));
        let (b, x) = (b + 16.0, random(&mut rng, shape));
        let rhs = times([&a, &b, &c], &x, axis);
        a.axis_iter_mut(Axis(axis)).take(1).for_each(|mut ignored| ignored.fill(f64::NAN));
        c.axis_iter_mut(Axis(axis)).rev().take(1).for_each(|mut ignored| ignored.fill(f64::NAN));
        everywhere!(rng, case, |a, b, c, rhs| solve_tridiagonal(axis, &a, &b, &c, &rhs), x);
    }
}

#[test]
fn rows_are_swapped_where_a_pivot_is_small() {
    let mut rng = Rng::with_seed(4);
    let x = random(&mut rng, &[3, 10]);
    let constant = |value: f64| Host::from_elem(vec![1], value);
    for diagonal in [0.0, 1e-30, 0.7] {
        let rhs = times([&constant(2.0), &constant(diagonal), &constant(-1.0)], &x, 1);
        everywhere!(rng, diagonal, |rhs| solve_tridiagonal(1, 2.0, diagonal, -1.0, &rhs), x);
        let i = Complex::<f64>::I;
        everywhere!(
            rng,
            "real matrix",
            |rhs| solve_tridiagonal(1, 2.0, diagonal, -1.0, &rhs * i).im(),
            x
        );
        everywhere!(
            rng,
            "complex",
            |rhs| -solve_tridiagonal(1, 2.0 * i, diagonal * i, -i, &rhs).im(),
            x
        );
    }
    let singular = solve_tridiagonal(0, 0.0, 0.0, 0.0, upload(&x)).to_vec().unwrap();
    assert!(singular.iter().all(|x| !x.is_finite()));
}

/// A GPU has other kernels for these: with a whole warp of lines in a block, and with no shared memory.
#[test]
fn many_lines_give_what_a_few_do() {
    let b =
        DeviceArray::from_fn(&device(), [4, 44], |at| (at[0] * 44 + at[1]) as f32 % 7.0).unwrap();
    for len in [44, 9] {
        let few = b.slice_axis(1, ..len);
        let solve =
            |axis: usize, b: Expr<f32>| solve_tridiagonal(axis, -1.0, &b + 3.0, 0.5, &b).eval();
        let expected = solve(1, few.clone()).unwrap();
        let many = b.tile([6000, 1]).eval().unwrap();
        let rows = solve(1, many.slice_axis(1, ..len)).unwrap();
        let columns = solve(0, many.slice_axis(1, ..len).t().eval().unwrap().into()).unwrap();
        for found in [rows.view(), columns.t()] {
            assert!(found.equal(expected.tile([6000, 1])).all(..).item().unwrap());
        }
    }
}
