//! Every kind of output, over shapes that tiles have to cut and span.

use super::*;
use crate::element::DType::*;
use crate::element::{Complex, Scalar};
use crate::ir::{Extreme, Fold, IndexFault, Indexing};
use crate::layout::tests::{positions, random_layout};
use crate::layout::{Layout, count};

fn random_shape(rng: &mut fastrand::Rng) -> Vec<usize> {
    loop {
        let lens = [1, 2, 3, 5, 17, 40, 130, 1024, 2500];
        let shape: Vec<_> = (0..rng.usize(1..5)).map(|_| rng.choice(lens).unwrap()).collect();
        if count(&shape) <= 12_000 {
            return shape;
        }
    }
}

/// Small random numbers under a random layout.
struct Strided {
    layout: Layout,
    data: Vec<i64>,
}

impl Strided {
    fn new(rng: &mut fastrand::Rng, shape: &[usize], broadcast: bool) -> Self {
        let layout = random_layout(rng, shape, broadcast);
        Self { data: (0..layout.extent().end).map(|_| rng.i64(-50..50)).collect(), layout }
    }

    /// The operand, with `inner` more axes along which it stands still.
    fn operand(&mut self, inner: usize) -> KernelOperand {
        let mut operand = writing(&mut self.data, &self.layout.strides);
        operand.base += 8 * self.layout.offset as Address;
        operand.strides.extend((0..inner).map(|_| 0));
        operand
    }

    fn values(&self) -> Vec<i64> {
        positions(&self.layout).iter().map(|&at| self.data[at as usize]).collect()
    }
}

#[test]
fn stores_and_reductions_match_plain_loops() {
    let rng = &mut fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let shape = random_shape(rng);
        let inner = rng.usize(0..=shape.len());
        let (outer_shape, inner_shape) = shape.split_at(shape.len() - inner);
        let [mut a, mut b, mut out] = [true, true, false].map(|it| Strided::new(rng, &shape, it));
        let [mut sum, mut min, mut arg] = [(); 3].map(|()| Strided::new(rng, outer_shape, false));
        let mut flat = KernelOperand::strided(0, &Layout::contiguous(&shape).strides);
        flat.strides[..outer_shape.len()].fill(0);

        // The value is `max(a * b, a) + -3`, with a constant that needs a step of its own.
        let values = [
            Op::Load(0),
            Op::Load(1),
            Op::Binary(Binary::Mul, 0, 1),
            Op::Binary(Binary::Max, 2, 0),
            Op::Scalar(0),
            Op::Unary(Unary::Neg, 4),
            Op::Binary(Binary::Add, 3, 5),
            Op::Index(6),
        ];
        let outputs = [
            Output::Store { value: 6, to: 2 },
            Output::Reduce { fold: Fold::Sum, value: 6, to: 3 },
            Output::Reduce { fold: Fold::Min, value: 6, to: 4 },
            Output::ArgReduce { extreme: Extreme::Max, value: 6, index: 7, to: 5 },
        ];
        let mut operands = vec![a.operand(0), b.operand(0), out.operand(0)];
        operands.extend([sum.operand(inner), min.operand(inner), arg.operand(inner), flat]);
        let program = program(&values.map(|op| (op, I64)), &outputs);
        let mut kernel = kernel(program, &shape, inner, &operands);
        kernel.scalars.push(Scalar::new(3i64));

        let expected: Vec<_> =
            a.values().iter().zip(b.values()).map(|(&a, b)| (a * b).max(a) - 3).collect();
        let mut memory = out.data.clone();
        for (&at, &value) in positions(&out.layout).iter().zip(&expected) {
            memory[at as usize] = value;
        }
        run(kernel);
        assert_eq!(out.data, memory, "{shape:?}, {inner}");
        let results = [sum.values(), min.values(), arg.values()];
        for (at, row) in expected.chunks(count(inner_shape)).enumerate() {
            let (least, most) = (row.iter().min().unwrap(), row.iter().max().unwrap());
            let first = row.iter().position(|value| value == most).unwrap() as i64;
            let found = results.each_ref().map(|values| values[at]);
            assert_eq!(found, [row.iter().sum(), *least, first], "{shape:?}, {inner}");
        }
    }
}

#[test]
fn scans_match_plain_loops() {
    let rng = &mut fastrand::Rng::with_seed(2);
    for _ in 0..200 {
        let shape = random_shape(rng);
        let [mut a, mut out] = [true, false].map(|broadcast| Strided::new(rng, &shape, broadcast));
        let program = program(&[(Op::Load(0), I64)], &[Output::Scan { value: 0, to: 1 }]);
        run(kernel(program, &shape, 1, &[a.operand(0), out.operand(0)]));
        let mut expected = a.values();
        for row in expected.chunks_mut(shape[shape.len() - 1]) {
            (1..row.len()).for_each(|at| row[at] += row[at - 1]);
        }
        assert_eq!(out.values(), expected, "{shape:?}");
    }
}

#[test]
fn a_swap_in_place_reads_before_it_writes() {
    let (mut a, mut b) = (vec![1.0f32; 3000], vec![2.0f32; 3000]);
    let (left, right) = (writing(&mut a, &[1]), writing(&mut b, &[1]));
    let outputs = [Output::Store { value: 1, to: 2 }, Output::Store { value: 0, to: 3 }];
    let program = program(&[(Op::Load(0), F32), (Op::Load(1), F32)], &outputs);
    run(kernel(program, &[3000], 0, &[left.clone(), right.clone(), left, right]));
    assert_eq!((a, b), (vec![2.0; 3000], vec![1.0; 3000]));
}

/// Folds `data` as an array of the given shape and strides, along its second axis.
fn reduce<T: Element>(fold: Fold, data: &[T], shape: [usize; 2], strides: [isize; 2]) -> Vec<T> {
    let mut out = vec![T::default(); shape[0]];
    let program = program(&[(Op::Load(0), T::DTYPE)], &[Output::Reduce { fold, value: 0, to: 1 }]);
    run(kernel(program, &shape, 1, &[reading(data, &strides), writing(&mut out, &[1, 0])]));
    out
}

#[test]
fn long_sums_keep_their_digits() {
    assert_eq!(reduce(Fold::Sum, &[1.0f32], [1, 300_000_000], [0, 0]), [3e8]);
    assert_eq!(reduce(Fold::Sum, &[0.1f32; 64], [64, 100_000], [1, 0]), [1e4; 64]);
    assert_eq!(reduce(Fold::Sum, &[0.1f64], [1, 1_000_000], [0, 0]), [1e5]);
    assert_eq!(reduce(Fold::Sum, &[0.1f64; 64], [64, 100_000], [1, 0]), [1e4; 64]);
    let z = Aligned([Complex::new(0.1f64, -1.0)]);
    assert_eq!(reduce(Fold::Sum, &z.0, [1, 100_000], [0, 0]), [Complex::new(1e4, -1e5)]);
}

#[test]
fn folds_keep_infinities_and_nan() {
    let (inf, nan) = (f64::INFINITY, f64::NAN);
    let mut data = [[1.0; 40], [1.0; 40], [1.0; 40], [-inf; 40]];
    (data[0][5], data[1][5], data[1][30]) = (inf, inf, -inf);
    (data[2][3], data[2][9], data[2][20]) = (7.0, nan, nan);
    let data = data.as_flattened();
    let folded = |fold| format!("{:?}", reduce(fold, data, [4, 40], [40, 1]));
    assert_eq!(folded(Fold::Sum), "[inf, NaN, NaN, -inf]");
    assert_eq!(folded(Fold::Prod), "[inf, -inf, NaN, inf]");
    assert_eq!(folded(Fold::Min), "[1.0, -inf, NaN, -inf]");
    assert_eq!(folded(Fold::Max), "[inf, inf, NaN, -inf]");

    // The second pair of cases counts backwards, so the lowest index is the last one met.
    for (extreme, (base, step), expected) in [
        (Extreme::Max, (0, 1), [5, 5, 9, 0]),
        (Extreme::Min, (0, 1), [0, 30, 9, 0]),
        (Extreme::Max, (39, -1), [34, 34, 19, 0]),
        (Extreme::Min, (39, -1), [0, 9, 19, 0]),
    ] {
        let mut out = [-1i64; 4];
        let output = Output::ArgReduce { extreme, value: 0, index: 1, to: 2 };
        let program = program(&[(Op::Load(0), F64), (Op::Index(1), I64)], &[output]);
        let index = KernelOperand::strided(base, &[0, step]);
        let operands = [reading(data, &[40, 1]), index, writing(&mut out, &[1, 0])];
        run(kernel(program, &[4, 40], 1, &operands));
        assert_eq!(out, expected);
    }
}

#[test]
fn fetches_check_their_indices() {
    fn gather<T: Element>(indices: [T; 3]) -> (Vec<f32>, [i64; 2]) {
        let (table, mut out) = ([0.0f32, 1.0, 2.0, 10.0, 11.0, 12.0], vec![0.0f32; 6]);
        let mut fault = IndexFault::default();
        let values = [
            (Op::Load(0), T::DTYPE),
            (Op::Scalar(0), I64),
            (Op::Checked(0, 1, Indexing::Gather), I64),
            (Op::Load(1), F32),
        ];
        let program = program(&values, &[Output::Store { value: 3, to: 2 }]);
        let operands =
            [reading(&indices, &[0, 1]), reading(&table, &[3, 0]), writing(&mut out, &[3, 1])];
        let mut kernel = kernel(program, &[2, 3], 0, &operands);
        kernel.scalars.push(Scalar::new(3i64));
        kernel.add_move(1, 2, 1, 0..6);
        kernel.fault = &raw mut fault as Address;
        run(kernel);
        (out, [fault.len, fault.index])
    }
    assert_eq!(gather([2i64, -3, -2]), (vec![2.0, 0.0, 1.0, 12.0, 10.0, 11.0], [0, 0]));
    assert_eq!(gather([2i64, -4, 1]), (vec![2.0, 0.0, 1.0, 12.0, 10.0, 11.0], [3, -4]));
    assert_eq!(gather([2, u64::MAX, 1]), (vec![2.0, 0.0, 1.0, 12.0, 10.0, 11.0], [3, -1]));
}

#[test]
fn scatters_write_or_add_where_told() {
    let scatter = |add, offsets: [i64; 4]| {
        let (data, when, mut out) = ([1i32, 2, 3, 4], [true, true, false, true], [10i32; 3]);
        let values = [(Op::Load(0), I32), (Op::Load(1), I64), (Op::Load(2), Bool)];
        let output = Output::Scatter { value: 0, when: 2, add, to: 3 };
        let mut operands = vec![reading(&data, &[1]), reading(&offsets, &[1])];
        operands.extend([reading(&when, &[1]), writing(&mut out, &[0])]);
        let mut kernel = kernel(program(&values, &[output]), &[4], 0, &operands);
        kernel.add_move(3, 1, 1, 0..3);
        run(kernel);
        out
    };
    assert_eq!(scatter(false, [2, 0, i64::MAX, 1]), [2, 4, 1]);
    assert_eq!(scatter(true, [2, 0, 1, 2]), [12, 10, 15]);
}
