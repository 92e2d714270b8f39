//! What could go wrong only when a kernel has many tiles, or several threads.

use super::super::{Kind, Launch};
use super::*;
use crate::backend::host::threads;
use crate::element::DType::*;
use crate::element::Scalar;
use crate::ir::{BorderIndex, Edge, Fold, IndexFault, Indexing};

/// A product rounds at every step, so it shows any change in the order of the terms.
#[test]
fn a_reduction_has_the_same_bits_on_any_number_of_threads() {
    let mut rng = fastrand::Rng::with_seed(1);
    let terms = Vec::from_iter((0..600_000).map(|_| 1.0 + (rng.f64() - 0.5) / 100.0));
    for fold in [Fold::Sum, Fold::Prod] {
        for (shape, strides) in [([1, 600_000], [0, 1]), ([20, 30_000], [1, 20])] {
            let reduce = || {
                let mut out = vec![0.0_f64; shape[0]];
                let program =
                    program(&[(Op::Load(0), F64)], &[Output::Reduce { fold, value: 0, to: 1 }]);
                run(kernel(
                    program,
                    &shape,
                    1,
                    &[reading(&terms, &strides), writing(&mut out, &[1, 0])],
                ));
                out
            };
            let found = reduce();
            assert_eq!(found, threads::alone(reduce));
            for (first, found) in found.into_iter().enumerate() {
                let line = terms[first..].iter().step_by(shape[0]);
                let expected: f64 = if fold == Fold::Sum { line.sum() } else { line.product() };
                assert!((found / expected - 1.0).abs() < 1e-10, "{found} is not {expected}");
            }
        }
    }
}

#[test]
fn the_first_bad_index_is_reported_whichever_thread_meets_it() {
    let (mut indices, mut fault) = (vec![0_i64; 400_000], IndexFault::default());
    (0..20).for_each(|at| indices[150_000 + 12_000 * at] = 7 + at as i64);
    let values =
        [(Op::Load(0), I64), (Op::Scalar(0), I64), (Op::Checked(0, 1, Indexing::Take), I64)];
    let mut kernel = kernel(program(&values, &[]), &[indices.len()], 0, &[reading(&indices, &[1])]);
    kernel.scalars.push(Scalar::new(5_i64));
    kernel.fault = &raw mut fault as Address;
    run(kernel);
    assert_eq!((fault.len, fault.index), (5, 7));
}

/// The index follows one axis, as in a pad, or two, as in a pad's windows, in either direction.
#[test]
fn borders_are_followed_across_the_edges_of_tiles() {
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..200 {
        let shape = [[3, 2500], [2500, 3], [40, 130], [9, 17], [1, 5]][rng.usize(..5)];
        let steps = shape.map(|_| rng.isize(-2..=2));
        let reach = [0, 1].map(|axis| steps[axis] as i64 * (shape[axis] as i64 - 1));
        let width = reach[0].abs() + reach[1].abs();
        // The indices stay between `1 - len` and `2 * len - 2`, where every edge is defined.
        let len = width / 2 + 2;
        let start = rng.i64(1 - len..=2 * len - 2 - width) - reach[0].min(0) - reach[1].min(0);
        let edge = [Edge::Clamp, Edge::Wrap, Edge::Reflect, Edge::Symmetric][rng.usize(..4)];

        let (table, mut out) = (Vec::from_iter(0..len), vec![-1_i64; shape[0] * shape[1]]);
        let border = Op::Border(BorderIndex { edge, index: 0, len: 0 });
        let values = [(Op::Scalar(0), I64), (border, I64), (Op::Load(1), I64)];
        let operands = [
            KernelOperand::strided(start as Address, &steps),
            reading(&table, &[0, 0]),
            writing(&mut out, &[shape[1] as isize, 1]),
        ];
        let mut kernel =
            kernel(program(&values, &[Output::Store { value: 2, to: 2 }]), &shape, 0, &operands);
        kernel.scalars.push(Scalar::new(len));
        kernel.add_move(1, 1, 1, 0..len as isize);
        run(kernel);
        let index =
            |at: usize| (at / shape[1]) as isize * steps[0] + (at % shape[1]) as isize * steps[1];
        let expected = (0..out.len()).map(|at| edge.apply(start + index(at) as i64, len));
        assert!(expected.eq(out), "{edge:?} from {start} by {steps:?} over {shape:?}");
    }
}

/// The target is every other element of its memory, and the elements in between must stay as they are.
#[test]
fn a_long_scatter_adds_each_term_once_in_an_order_that_is_fixed() {
    let mut rng = fastrand::Rng::with_seed(3);
    let bins = Vec::from_iter((0..200_000).map(|_| rng.i64(0..50)));
    let terms = Vec::from_iter(bins.iter().map(|_| rng.f64()));
    let scatter = || {
        let mut out = vec![-0.0_f64; 100];
        let values = [(Op::Load(0), I64), (Op::Load(1), F64), (Op::Scalar(0), Bool)];
        let program = program(&values, &[Output::Scatter { value: 1, when: 2, add: true, to: 2 }]);
        let operands = [reading(&bins, &[1]), reading(&terms, &[1]), writing(&mut out, &[0])];
        let mut kernel = kernel(program, &[bins.len()], 0, &operands);
        kernel.scalars.push(Scalar::new(true));
        kernel.add_move(2, 0, 2, 0..99);
        run(kernel);
        out
    };
    let (found, mut expected) = (scatter(), [0.0; 50]);
    assert_eq!(found, threads::alone(scatter));
    bins.iter().zip(&terms).for_each(|(&bin, term)| expected[bin as usize] += term);
    for (pair, expected) in found.chunks(2).zip(expected) {
        assert!((pair[0] - expected).abs() < 1e-9 && pair[1].to_bits() == (-0.0_f64).to_bits());
    }
}

/// The kernel is `out[i, j] = sin(sin(sin(shared[i]))) + own[i, j]`, for three `j`.
#[test]
fn tiles_lie_across_a_short_axis_whose_indices_share_work() {
    let len = 40_003;
    let shared = Vec::from_iter((0..len).map(|at| f64::from(at as u8) / 64.0));
    let own = Vec::from_iter((0..3 * len).map(|at| at as f64));
    let mut out = vec![0.0_f64; 3 * len];
    let mut ops = vec![Op::Load(0)];
    ops.extend((0..3).map(|value| Op::Unary(Unary::Sin, value)));
    ops.extend([Op::Load(1), Op::Binary(Binary::Add, 3, 4)]);
    let values = Vec::from_iter(ops.into_iter().map(|op| (op, F64)));
    let program = program(&values, &[Output::Store { value: 5, to: 2 }]);
    let operands = [reading(&shared, &[1, 0]), reading(&own, &[3, 1]), writing(&mut out, &[3, 1])];
    let kernel = kernel(program, &[len, 3], 0, &operands);
    let Kind::Steps(steps) = Compiled::new(&kernel.program).unwrap().0 else { panic!() };
    assert_eq!(Launch::new(&steps, &kernel).tiling.most[1], 3);
    run(kernel);
    for (at, found) in out.into_iter().enumerate() {
        assert!(
            (found - shared[at / 3].sin().sin().sin() - own[at]).abs() < 1e-9,
            "{found} at {at}"
        );
    }
}

/// Two sums share a matrix, which is read by rows and then by columns. Whole numbers make them exact.
#[test]
fn sums_take_in_their_products() {
    let side = 203;
    let numbers = |len: usize, by: usize| Vec::from_iter((0..len).map(|at| (at * by % 17) as f32));
    let (matrix, vectors) = (numbers(side * side, 3), [numbers(side, 5), numbers(side, 7)]);
    for strides in [[side, 1], [1, side]] {
        let mut sums = [vec![0.0_f32; side], vec![0.0; side]];
        let products = [1, 2].map(|vector| Op::Binary(Binary::Mul, 0, vector));
        let ops = [0, 1, 2].map(Op::Load).into_iter().chain(products);
        let outputs = [3, 4].map(|at| Output::Reduce { fold: Fold::Sum, value: at, to: at as _ });
        let mut operands = vec![reading(&matrix, &strides.map(|by| by as isize))];
        operands.extend(vectors.iter().map(|vector| reading(vector, &[0, 1])));
        operands.extend(sums.iter_mut().map(|sums| writing(sums, &[1, 0])));
        let program = program(&Vec::from_iter(ops.map(|op| (op, F32))), &outputs);
        run(kernel(program, &[side, side], 1, &operands));
        for (sums, vector) in sums.iter().zip(&vectors) {
            let term = |i: usize, j: usize| matrix[i * strides[0] + j * strides[1]] * vector[j];
            let expected = (0..side).map(|i| (0..side).map(|j| term(i, j)).sum::<f32>());
            assert_eq!(*sums, Vec::from_iter(expected));
        }
    }
}
