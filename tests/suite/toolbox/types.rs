//! `i8`, `i16`, `u16` and `f16`.

use ndcuda::prelude::*;
use ndcuda::{Result, f16};

use crate::common::devices;
use crate::oracle::vector;

macro_rules! narrow_integers {
    ($($name:ident $T:ident)*) => {$(
        #[test]
        fn $name() -> Result<()> {
            let mut rng = fastrand::Rng::with_seed(1);
            let mut values: Vec<$T> = (0..1000).map(|_| rng.$T(..)).collect();
            values.extend([$T::MIN, $T::MAX, 0]);
            let (x, each) = (vector(&values), || values.iter().copied());
            let wrapped = each().map(|a| a.wrapping_mul(a).wrapping_add(100) ^ (a >> 3));
            assert_eq!(((&x * &x + 100) ^ (&x >> 3)).to_vec()?, Vec::from_iter(wrapped));
            let divided = each().map(|a| a.div_euclid(7) + a.rem_euclid(7));
            assert_eq!((&x / 7 + &x % 7).to_vec()?, Vec::from_iter(divided));
            assert_eq!(x.sum(..).item()? as i64, each().map(i64::from).sum::<i64>());
            assert_eq!((x.min(..).item()?, x.max(..).item()?), ($T::MIN, $T::MAX));
            assert_eq!(x.argmax(0).item()? as usize, each().position(|a| a == $T::MAX).unwrap());
            assert_eq!(x.cast::<u64>().to_vec()?, Vec::from_iter(each().map(|a| a as u64)));
            let saturated = vector(&[-1e9_f32, 1e9, f32::NAN, 5.9]).cast::<$T>().to_vec()?;
            assert_eq!(saturated, [$T::MIN, $T::MAX, 0, 5]);

            // Sums wrap, and leave their neighbours in the same word alone.
            let mut expected = [0 as $T; 5];
            for a in each() {
                let sum = &mut expected[a.rem_euclid(5) as usize];
                *sum = sum.wrapping_add(a);
            }
            let mut sums = vector(&[0 as $T; 5]);
            sums.add_at([&x % 5], &x)?;
            assert_eq!(sums.to_vec()?, expected);

            let split = ShardedArray::from_slice(&devices(), x.shape(), Split::axis(0), &values)?;
            assert_eq!(split.roll(0, 300).cumsum(0).to_vec()?, x.roll(0, 300).cumsum(0).to_vec()?);
            Ok(())
        }
    )*};
}

narrow_integers!(i8_is_an_integer i8 i16_is_an_integer i16 u16_is_an_integer u16);

#[test]
fn every_f16_widens_exactly_and_comes_back() -> Result<()> {
    let all = Vec::from_iter((0..=u16::MAX).map(f16::from_bits).filter(|x| !x.is_nan()));
    let x = vector(&all);
    assert_eq!(x.cast::<f64>().to_vec()?, Vec::from_iter(all.iter().map(|x| x.to_f64())));
    let back = x.cast::<f32>().eval()?.cast::<f16>().to_vec()?;
    assert!(back.iter().zip(&all).all(|(a, b)| a.to_bits() == b.to_bits()));
    Ok(())
}

#[test]
fn casts_to_f16_round_once() -> Result<()> {
    // 2049 lies halfway between two neighbours, and so does 65520, above which is infinity.
    let x = vector(&[2049.0, 2049.0 + 1e-9, 2051.0 - 1e-9, 2051.0, 65519.999999, 65520.0, 1e300]);
    let expected = [2048.0, 2050.0, 2050.0, 2052.0, 65504.0, f64::INFINITY, f64::INFINITY];
    assert_eq!(x.cast::<f16>().cast::<f64>().to_vec()?, expected);
    assert_eq!((-&x).cast::<f16>().cast::<f64>().to_vec()?, expected.map(|x| -x));
    let integers = vector(&[-3_i64, 2049, 1 << 40]).cast::<f16>().eval()?;
    assert_eq!(integers.cast::<i16>().to_vec()?, [-3, 2048, i16::MAX]);
    assert_eq!(integers.cast::<Complex<f32>>().cast::<f16>().to_vec()?, integers.to_vec()?);
    Ok(())
}

#[test]
fn f16_is_moved_compared_and_summed() -> Result<()> {
    let values = [1.0, -0.0, f32::NAN, 60000.0, 60000.0, 0.5].map(f16::from_f32);
    let x = ShardedArray::from_slice(&devices(), [2, 3], Split::axis(1), &values)?;
    assert_eq!(x.equal(f16::ZERO).to_vec()?, [false, true, false, false, false, false]);
    let clean = x.not_equal(&x).select(f16::ONE, &x);
    assert_eq!(clean.sum(1).to_vec()?, [2.0_f32, 120000.5]);
    let moved = clean.t().pad([(0, 0), (1, 0)], Pad::Constant(f16::NEG_ONE)).eval()?;
    assert_eq!(moved.index_axis(0, 2).eval()?.to_string(), "[-1, 1, 0.5]");
    Ok(())
}
