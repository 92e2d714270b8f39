//! Code that is generic over places, and spellings that must compile.

use ndcuda::Result;
use ndcuda::prelude::*;

use crate::common::devices;
use crate::oracle::{fails, vector};

#[test]
fn new_arrays_lie_as_their_models_do() -> Result<()> {
    let devices = devices();
    let parts =
        devices.iter().zip(1..).map(|(device, n)| DeviceArray::<f32>::new(device, [2, 3 * n]));
    let x = ShardedArray::from_shards(parts.collect::<Result<Vec<_>>>()?, 1)?;
    let widths = |x: &ShardedArray<f32>| Vec::from_iter(x.shards().map(|shard| shard.shape()[1]));
    let (len, sevens) = (x.shape()[1], x.full_like(7.0)?);
    assert_eq!((widths(&sevens), sevens.to_vec()?), (widths(&x), vec![7.0; 2 * len]));
    assert_eq!(widths(&x.new_zeros([5, len])?), widths(&x));
    assert_eq!(x.new_zeros::<u16>([len])?.split(), Split::replicated());
    fails(x.new_zeros::<f32>([usize::MAX, len]), &["new_zeros"]);

    let last = &devices[devices.len() - 1];
    let zeros = DeviceArray::<i8>::new_pinned(last, [2])?.zeros_like()?;
    assert_eq!(
        (zeros.device(), zeros.kind(), zeros.to_vec()?),
        (last, AllocKind::Device, vec![0; 2])
    );
    Ok(())
}

#[test]
fn lazy_random_numbers_continue_the_stream() -> Result<()> {
    let mut x = ShardedArray::<f32>::new(&devices(), [5, 7], Split::axis(1))?;
    let (mut lazy, mut eager) = (Generator::new(3), Generator::new(3));
    for _ in 0..2 {
        x.update(|x| lazy.uniform_like(x))?;
        assert_eq!(x.to_vec()?, eager.uniform::<f32>(&devices()[0], [35])?.to_vec()?);
    }
    let normals = lazy.normal_like(&x);
    assert_eq!(normals.to_vec()?, normals.to_vec()?);
    assert!(lazy.normal_like(x.sum(2)).eval().is_err());
    assert_eq!(lazy.position(), 105);
    Ok(())
}

#[test]
fn mixed_operands_and_closures_compile() -> Result<()> {
    let (f, i) = (vector(&[1.0_f32, 2.0, 3.0]), vector(&[0_i64, 1]));
    let square = f.insert_axis(1) * 10.0 + &f;
    assert_eq!(square.gather(exprs![&i, &i + 1]).to_vec()?, [12.0, 23.0]);
    assert_eq!(concatenate(0, exprs![&f, &f.flip(0)]).to_vec()?, [1.0, 2.0, 3.0, 3.0, 2.0, 1.0]);

    let (mask, z) = (f.greater(2.0), f.complex(&f));
    assert_eq!(mask.select(&z, 0.5).re().to_vec()?, [0.5, 0.5, 3.0]);
    assert_eq!(mask.select(z.cast::<Complex<f64>>(), 0.5).im().to_vec()?, [0.0, 0.0, 3.0]);
    // Inference is as it was for scalars and in generic code.
    assert_eq!(mask.select(1.0, 0.0).to_vec()?, [0.0, 0.0, 1.0]);
    assert_eq!((mask.select(1, 0) + &i.slice(s![1])).to_vec()?, [1, 1, 2]);
    assert_eq!(mask.select(0.0, &f).sqrt().max(..).item()?, 2_f32.sqrt());
    fn or<'a, T: Real>(x: Expr<'a, T>, other: impl Into<Expr<'a, T>>) -> Expr<'a, T> {
        x.isfinite().select(x.isnan().select(&x, T::of(5.0)), other)
    }
    assert_eq!(or(f.view(), &f).to_vec()?, [5.0; 3]);

    let twice = expr_fn(|u: &Expr<f32>| u + u * &f);
    assert_eq!(twice(&twice(&f.view())).to_vec()?, [4.0, 18.0, 48.0]);
    Ok(())
}
