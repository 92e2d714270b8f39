//! Simplified kernels against plain index arithmetic.

use super::{Kernel, KernelOperand, Op, Output};
use crate::element::DType;
use crate::layout::tests::{positions, random_layout, random_shape};
use crate::layout::{Layout, count};

/// A kernel that stores to its first operand, or else loads it.
fn kernel(shape: &[usize], inner: usize, strides: &[&[isize]], stores: bool) -> Kernel {
    let operands = strides.iter().map(|&by| KernelOperand::strided(0, by));
    let mut kernel =
        Kernel { shape: shape.into(), inner, operands: operands.collect(), ..Kernel::default() };
    for slot in u16::from(stores)..strides.len() as u16 {
        kernel.program.push(Op::Load(slot), DType::F32);
    }
    kernel.program.outputs.extend(stores.then_some(Output::Store { value: 0, to: 0 }));
    kernel
}

/// For each outer index, the operands' positions at each inner one, in no order of the kernel's.
fn visits(kernel: &Kernel) -> Vec<Vec<[isize; 3]>> {
    let all = [0, 1, 2].map(|slot| {
        let strides = kernel.operands[slot].strides.clone();
        positions(&Layout { shape: kernel.shape.clone(), strides, offset: 0 })
    });
    let visits: Vec<_> = (0..all[0].len()).map(|at| all.each_ref().map(|one| one[at])).collect();
    let inner = count(&kernel.shape[kernel.shape.len() - kernel.inner..]);
    let mut groups: Vec<_> = visits.chunks(inner).map(<[_]>::to_vec).collect();
    groups.iter_mut().for_each(|group| group.sort());
    groups.sort();
    groups
}

#[test]
fn simplifying_keeps_what_is_visited_together() {
    let rng = &mut fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let shape = random_shape(rng);
        let layouts = [(); 3].map(|()| random_layout(rng, &shape, true));
        let strides = layouts.each_ref().map(|layout| &layout.strides[..]);
        let before = kernel(&shape, rng.usize(..=shape.len()), &strides, rng.bool());
        let mut after = before.clone();
        after.simplify();
        assert_eq!(visits(&after), visits(&before), "{before:?}");
        assert!(after.inner < after.shape.len() && !after.shape[1..].contains(&1), "{after:?}");
    }
}

#[test]
fn simplifying_orders_and_merges_axes() {
    let simplified = |mut kernel: Kernel| {
        kernel.simplify();
        (kernel.shape.to_vec(), kernel.inner, kernel.operands[0].strides.to_vec())
    };
    let column_major: &[isize] = &[1, 2, 6];
    let copy = kernel(&[2, 3, 4], 0, &[column_major; 2], true);
    assert_eq!(simplified(copy), (vec![24], 0, vec![1]));
    let transpose = kernel(&[2, 3], 0, &[&[1, 2], &[3, 1]], true);
    assert_eq!(simplified(transpose), (vec![3, 2], 0, vec![2, 1]));
    let total = kernel(&[2, 3, 4], 3, &[column_major], false);
    assert_eq!(simplified(total), (vec![1, 24], 1, vec![0, 1]));
    assert_eq!(simplified(kernel(&[5, 1], 1, &[&[1, 1]], false)), (vec![5], 0, vec![1]));
    assert_eq!(simplified(kernel(&[], 0, &[&[]], false)), (vec![1], 0, vec![0]));
}
