//! Passes that run plane by plane in one launch, against the same passes one at a time.

use ndcuda::prelude::*;
use ndcuda::{Backend, Result};
use rayon::prelude::*;

use super::Route;
use crate::common::device;

type C32 = Complex<f32>;

/// Enough planes of this shape to overflow half of the device's cache.
fn planes(device: &Device, [rows, columns]: [usize; 2]) -> Result<DeviceArray<f32>> {
    let bytes = if device.backend() == Backend::Cuda { 48 << 20 } else { 640 << 10 };
    let mut x = DeviceArray::new(device, [bytes / 4 / rows / columns + 1, rows, columns])?;
    Generator::new(1).fill_normal(&mut x)?;
    Ok(x)
}

/// The spectrum of each plane, by a pass for each axis.
fn spectrum<'a>(route: Route, x: Expr<'a, f32>) -> Expr<'a, C32> {
    route.pass(route.pass(x.rfft(2)).fft(1))
}

fn signal<'a>(route: Route, x: Expr<'a, C32>, len: usize) -> Expr<'a, f32> {
    route.pass(route.pass(x.ifft(1)).irfft(2, len))
}

type Case = (&'static str, [usize; 2], for<'a> fn(Route, &'a DeviceArray<f32>) -> Expr<'a, f32>);

const CASES: [Case; 5] = [
    ("a spectrum", [90, 210], |route, x| spectrum(route, x.view()).im()),
    ("a correlation", [128, 128], |route, x| {
        signal(route, spectrum(route, x.view()) * spectrum(route, x.flip(2)).conj(), 128)
    }),
    ("small planes", [32, 30], |route, x| {
        signal(route, spectrum(route, x.view()).square(), 30) + x
    }),
    ("padding and a crop", [60, 100], |route, x| {
        let padded = route
            .pass(route.pass(x.rfft(2)).pad([(0, 0), (0, 60), (0, 0)], Pad::Constant(C32::ZERO)));
        let columns = route.pass(route.pass(padded.fft(1)).square().ifft(1));
        columns.slice(s![.., 30..90, ..]).irfft(2, 100)
    }),
    ("a total for each plane", [100, 144], |route, x| {
        signal(route, spectrum(route, x.view()).conj(), 144).square().sum([1, 2])
    }),
];

fn difference(got: &DeviceArray<f32>, expected: &DeviceArray<f32>) -> Result<f32> {
    ((got - expected).abs().max(..) / expected.abs().max(..)).item()
}

#[test]
fn chains_agree_with_their_passes() -> Result<()> {
    CASES.into_par_iter().try_for_each(|(name, shape, case)| {
        let x = planes(&device(), shape)?;
        let plan = case(Route::Whole, &x).explain()?;
        assert!(plan.contains("passes over"), "{name}: {plan}");
        let error =
            difference(&case(Route::Whole, &x).eval()?, &case(Route::Stepwise, &x).eval()?)?;
        assert!(error < 1e-5, "{name}: {error:e}");
        Ok(())
    })
}

#[test]
fn a_batch_of_volumes_that_shares_an_operand_is_chained() -> Result<()> {
    // Neither one volume, nor one plane of each volume, fits the cache.
    let [rows, columns] = if device().backend() == Backend::Cuda { [192, 200] } else { [96, 100] };
    let x = planes(&device(), [rows, columns])?;
    let side = x.shape()[0].isqrt();
    let x = x.slice(s![..side * side, .., ..]).reshape([side, side, rows, columns]);
    let x = x.cast::<C32>().eval()?;
    let potential = x.index_axis(0, 1).re().cos().eval()?;
    let applied = |route: Route| {
        let rows = route.pass(route.pass(x.ifft(2)).ifft(3) * &potential);
        route.pass(rows.fft(3)).fft(2).im()
    };
    let plan = applied(Route::Whole).explain()?;
    assert!(plan.contains(&format!("passes over {} planes", side * side)), "{plan}");
    let error = difference(&applied(Route::Whole).eval()?, &applied(Route::Stepwise).eval()?)?;
    assert!(error < 1e-5, "{error:e}");
    Ok(())
}

#[test]
fn chains_in_place_on_several_threads_end_and_agree() -> Result<()> {
    let x = planes(&device(), [128, 128])?.cast::<C32>().eval()?;
    (0..4).into_par_iter().try_for_each(|_| {
        let mut y = x.view().eval()?;
        // Conjugating a real signal's spectrum reverses the signal, and twice restores it.
        (0..6).try_for_each(|_| y.update(|y| y.fft([1, 2]).conj().ifft([1, 2])))?;
        let error = (&y - &x).abs().max(..).item()?;
        assert!(error < 1e-4, "{error:e}");
        Ok(())
    })
}

#[test]
fn a_reversed_destination_can_be_transformed_again() -> Result<()> {
    let x = planes(&device(), [128, 128])?.cast::<C32>().eval()?;
    let (mut reversed, mut rows) = (x.view(), x.view()).eval()?;
    let spectrum = x.fft([1, 2]);
    (reversed.slice_mut(s![..;-1, .., ..])?, &mut rows).assign((&spectrum, spectrum.ifft(2)))?;
    assert!((reversed.flip(0) - &spectrum).abs().max(..).item()? < 1e-3);
    assert!((&rows - x.fft(1)).abs().max(..).item()? < 1e-3);
    Ok(())
}
