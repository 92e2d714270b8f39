//! Arrays of many GiB.

use std::f64::consts::TAU;

use ndcuda::Result;
use ndcuda::prelude::*;
use serial_test::serial;

use crate::common::{self, device};
use crate::scenarios::spectral::{Class, check_nas_ft, near, sharded, vortex};

type C = Complex<f64>;

#[test]
#[serial]
#[ignore = "needs a GPU"]
fn more_than_2_to_the_31_elements() -> Result<()> {
    // Row `r` is an impulse at `r % len`, whose spectrum is known.
    let (rows, len) = ((1 << 21) + 3, 1024);
    let mut x = DeviceArray::<Complex<f32>>::new(&device(), [rows, len])?;
    x.update(|x| (x.indices(0) % len as i64).equal(x.indices(1)).cast())?;
    x.update(|x| x.fft(1))?;
    for row in [1, rows / 2, rows - 1] {
        for (at, got) in x.index_axis(0, row).cast::<C>().to_vec()?.into_iter().enumerate() {
            assert!((got - C::cis(-TAU * (row * at % len) as f64 / len as f64)).norm() < 1e-5);
        }
    }
    assert!((x.abs() - 1.0).abs().max(..).item()? < 1e-5);

    // Along columns, and chained over both axes of each plane, there and back.
    drop(x);
    let mut x = DeviceArray::<Complex<f32>>::new(&device(), [(1 << 15) + 1, 256, 256])?;
    let impulses =
        |x: Expr<'_, Complex<f32>>| (x.indices(0) % 251).equal(x.indices(1)).cast::<f32>().eval();
    let expected = impulses(x.slice(s![.., .., ..1]))?;
    x.assign(expected.cast::<Complex<f32>>())?;
    x.update(|x| x.fft(1))?;
    assert!((x.abs() - 1.0).abs().max(..).item()? < 1e-5);
    x.update(|x| x.fft(2).ifft([1, 2]))?;
    assert!((&x - &expected).abs().max(..).item()? < 1e-5);
    Ok(())
}

#[test]
#[serial]
#[ignore = "needs a GPU"]
fn larger_cases_give_the_published_values() {
    let devices = common::devices();
    for class in [Class::A, Class::B, Class::C] {
        check_nas_ft(class, sharded(&devices, &class.shape()));
    }
    let (energy, enstrophy) =
        vortex(sharded::<f64>(&devices, &[3, 64, 64, 64]), 100).measure().unwrap();
    near(energy, 0.124515267367, 1e-10);
    near(enstrophy, 0.415054960369, 1e-8);
}
