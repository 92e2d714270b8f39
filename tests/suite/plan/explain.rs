//! What an expression tells of itself before it runs: its plan, or the line that spoilt it.

use ndcuda::Result;
use ndcuda::prelude::*;

use super::zeros;
use crate::common::private_device;
use crate::oracle::fails;

#[test]
fn a_plan_is_told_without_being_run() -> Result<()> {
    let device = private_device();
    let x = DeviceArray::<f32>::new(&device, [512, 512])?;
    let before = (device.work().kernels, device.memory().live_bytes);
    let text = ((&x - x.mean(..)).exp() * 2.0).explain()?;
    assert_eq!((device.work().kernels, device.memory().live_bytes), before);
    let expected = [
        &format!("2 steps on {}, moving 3.0 MiB, with a peak of 1.0 MiB", device.id()),
        "1. kernel over [262144]: sum",
        "   reads  array 0 (1.0 MiB of f32)",
        "   writes temporary 0 (4 B of f32)",
        "   moves  1.0 MiB",
        "2. kernel over [262144]: div, sub, exp, mul, store",
        "   reads  array 0 (1.0 MiB of f32), temporary 0 (4 B of f32)",
        "   writes the result (1.0 MiB of f32)",
        "   moves  2.0 MiB",
    ];
    assert_eq!(text.lines().collect::<Vec<_>>(), expected);
    Ok(())
}

#[test]
fn the_peak_that_is_told_is_the_one_that_is_reached() -> Result<()> {
    let device = Device::host()?;
    let x = DeviceArray::<f64>::new(&device, [512, 256])?;
    let y = x.cumsum(0).flip(0) * x.cumsum(1).flip(1);
    assert!(y.explain()?.contains("with a peak of 3.0 MiB\n"));
    device.reset_peak_memory();
    y.eval()?;
    assert_eq!(device.memory().peak_bytes, 4 << 20);
    Ok(())
}

#[test]
fn a_kept_error_has_the_line_that_built_it() {
    let (x, y) = (zeros::<f32>(&[2, 3]), zeros::<f32>(&[4]));
    let spoilt = [
        (line!(), &x + &y),
        (line!(), 2.0 * &x - &y),
        (line!(), x.maximum(&y)),
        (line!(), x.sum(2)),
        (line!(), x.cumsum(-3)),
        (line!(), x.roll(5, 1)),
        (line!(), x.index_axis(0, 2)),
        (line!(), x.reshape([5])),
        (line!(), x.broadcast([1 << 40, 1 << 40, 2, 3])),
        (line!(), x.windows(0, 3, 1)),
        (line!(), x.matmul(&y)),
        (line!(), x.fft(7).re()),
        (line!(), concatenate(0, [&x, &y])),
    ];
    for (line, first) in spoilt {
        let (later, place) =
            ((first * 2.0).exp().flip(..), format!("built at {}:{line})", file!()));
        fails(later.eval(), &[&place]);
        fails(later.explain(), &[&place]);
    }
}

#[test]
fn shapes_that_need_not_be_equal_are_refused_in_their_own_words() {
    let x = zeros::<f32>(&[2, 3]);
    fails(x.reshape([4, 2]).eval(), &["the array has 6 elements, but the new shape needs 8"]);
    fails(x.matmul(&x).eval(), &["rows of 3 elements, but the second has columns of 2"]);
    let short = x.eval().unwrap().copy_from_slice(&[0.0; 5]);
    fails(short, &["the array has 6 elements, but the slice has 5"]);
}
