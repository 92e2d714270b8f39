//! Writing and adding at computed indices, and triangular solves, on one device and sharded.

use fastrand::Rng;
use ndarray::{Axis, Dimension};
use ndcuda::Result;
use ndcuda::prelude::*;

use super::{Host, random, shape, split};
use crate::common::{device, devices};
use crate::oracle::{fails, upload};

#[test]
fn slices_are_written_at_their_indices_along_any_axis() -> Result<()> {
    let mut rng = Rng::with_seed(1);
    for _ in 0..60 {
        let mut shape = shape(&mut rng, 9);
        let (axis, x) = (rng.usize(..shape.len()), random(&mut rng, &shape));
        let (len, mut picks) = (shape[axis], Vec::from_iter(0..shape[axis]));
        if rng.bool() {
            rng.shuffle(&mut picks);
        }
        picks.truncate(rng.usize(..=len));
        shape[axis] = picks.len();
        let (values, mut expected) = (random(&mut rng, &shape), x.clone());
        for (&at, slice) in picks.iter().zip(values.axis_iter(Axis(axis))) {
            expected.index_axis_mut(Axis(axis), at).assign(&slice);
        }
        // Some of the indices count from the end.
        let signed = picks.iter().map(|&at| at as f64 - (len * rng.usize(..2)) as f64);
        let picks = Host::from_shape_vec(vec![picks.len()], signed.collect()).unwrap();

        let mut one = upload(&x);
        one.assign_at_axis(axis, upload(&picks).cast::<i32>(), upload(&values))?;
        assert!(one.to_vec()?.iter().eq(&expected), "{picks} along {axis} of {x}");
        let [mut x, picks, values] = [&x, &picks, &values].map(|x| split(&mut rng, x));
        x.assign_at_axis(axis, picks.cast::<i64>(), &values)?;
        assert!(x.to_vec()?.iter().eq(&expected), "sharded: {picks:?} along {axis} of {x:?}");
    }
    Ok(())
}

#[test]
fn a_sort_is_undone_by_its_indices() -> Result<()> {
    let mut rng = Rng::with_seed(2);
    for axis in [0, 1, 0, 1, 0, 1] {
        let expected = random(&mut rng, &[40, 33]);
        let (x, mut back) = (split(&mut rng, &expected), split(&mut rng, &(&expected * 0.0)));
        let mut indices = [x.indices(0), x.indices(1)];
        indices[axis] = x.argsort(axis);
        back.assign_at(indices, x.sort(axis))?;
        assert!(back.to_vec()?.iter().eq(&expected), "along {axis} of {x:?} into {back:?}");
    }
    Ok(())
}

#[test]
fn an_element_that_is_picked_often_gets_one_of_its_values_on_every_device() -> Result<()> {
    let values = Vec::from_iter((0..5000).map(|n| Complex::new(f64::from(n), f64::from(-n))));
    let values = ShardedArray::from_slice(&devices(), [5000], Split::axis(0), &values)?;
    let mut x = ShardedArray::<Complex<f64>>::new(&devices(), [7], Split::replicated())?;
    x.assign_at([values.indices(0) % 7], &values)?;
    let found = x.to_vec()?;
    for (at, z) in found.iter().enumerate() {
        assert_eq!((z.re % 7.0, z.im), (at as f64, -z.re));
    }
    for copy in x.shards() {
        assert_eq!(copy.to_vec()?, found);
    }
    Ok(())
}

#[test]
fn one_element_is_written_whichever_axis_is_split() -> Result<()> {
    for split in [Split::axis(0), Split::axis(1), Split::replicated()] {
        let mut x = ShardedArray::<i32>::new(&devices(), [4, 8], split)?;
        x.assign_at([1, 5], 9)?;
        let column = x.sum(0).eval()?;
        x.assign_at([Expr::from(3), column.argmax(..)], 7)?;
        let expected =
            (0..32).map(|at| [(13, 9), (29, 7)].iter().find(|x| x.0 == at).map_or(0, |x| x.1));
        assert_eq!(x.to_vec()?, Vec::from_iter(expected));
    }
    Ok(())
}

#[test]
fn a_bad_index_writes_nothing() -> Result<()> {
    let mut flags = DeviceArray::<bool>::new(&device(), [3])?;
    fails(flags.assign_at([[0, 3]], true), &["assign_at", "index 3"]);
    fails(flags.assign_at_axis(1, [0], true), &["assign_at_axis"]);
    flags.assign_at([[1]], true)?;
    assert_eq!(flags.to_vec()?, [false, true, false]);

    let mut sharded = ShardedArray::<bool>::new(&devices(), [3], Split::axis(0))?;
    fails(sharded.assign_at([[0, -4]], true), &["assign_at", "index -4"]);
    sharded.assign_at([[2, 1]], true)?;
    assert_eq!(sharded.to_vec()?, [false, true, true]);
    Ok(())
}

#[cfg(feature = "linalg")]
#[test]
fn a_triangular_solve_reads_one_triangle() -> Result<()> {
    let mut rng = Rng::with_seed(3);
    for (n, is_lower) in [(1, true), (5, true), (5, false), (40, true), (40, false)] {
        let (a, x) = (
            split(&mut rng, &random(&mut Rng::with_seed(4), &[3, n, n])),
            random(&mut rng, &[3, n, 2]),
        );
        let is_diagonal = a.indices(1).equal(a.indices(2));
        let a = is_diagonal.select(&a + 6.0, &a / n as f64);
        let (kept, other) = if is_lower {
            (a.tril(0), a.indices(1).less(a.indices(2)))
        } else {
            (a.triu(0), a.indices(2).less(a.indices(1)))
        };
        let b = kept.matmul(&split(&mut rng, &x)).eval()?;
        let found = other.select(f64::NAN, &a).solve_triangular(&b, is_lower);
        super::near(found.shape()?, &found.to_vec()?, &x, &(n, is_lower));
    }
    let singular = DeviceArray::from_slice(&device(), [2, 2], &[0.0, 1.0, 1.0, 1.0])?;
    fails(singular.solve_triangular([1.0, 1.0], true).eval(), &["singular"]);
    Ok(())
}

#[test]
fn overlapping_windows_add_up_along_any_axis() -> Result<()> {
    let mut rng = Rng::with_seed(5);
    for _ in 0..40 {
        let (mut shape, size, step) = (shape(&mut rng, 6), rng.usize(1..10), rng.usize(1..6));
        let axis = rng.usize(..shape.len());
        let x = random(&mut rng, &[&shape[..], &[size]].concat());
        shape[axis] = (shape[axis] - 1) * step + size;
        let mut expected = Host::zeros(shape);
        for (at, value) in x.indexed_iter() {
            let mut at = at.slice().to_vec();
            let offset = at.pop().unwrap();
            at[axis] = at[axis] * step + offset;
            expected[&at[..]] += value;
        }
        super::everywhere!(rng, (x.shape(), axis, step), |x| x.overlap_add(axis, step), expected);
    }
    let x = DeviceArray::<f32>::new(&device(), [3, 4])?;
    for (axis, step) in [(0, 0), (1, 2), (0, usize::MAX), (0, usize::MAX / 64)] {
        fails(x.overlap_add(axis, step).shape(), &["overlap_add"]);
    }
    fails(x.sum(..).overlap_add(0, 1).eval(), &["overlap_add", "no windows"]);
    Ok(())
}
