//! Transforms that are composed of other passes, against the library's.

use rayon::prelude::*;

use crate::ir::Tuning;
use crate::prelude::*;

type C64 = Complex<f64>;
type Work = for<'a> fn(Expr<'a, C64>, i32, usize) -> Expr<'a, C64>;

/// Each takes a signal, an axis, and the length of that.
const WORKS: [(&str, Work); 6] = [
    ("forward", |x, axis, _| x.fft(axis)),
    ("filter", |x, axis, _| (x.fft(axis) * x.abs()).ifft(axis) * 2.0 + &x),
    ("peaks", |x, axis, _| x.ifft(axis).abs().max(axis).cast()),
    ("to half", |x, axis, _| x.re().rfft(axis)),
    ("from half", |x, axis, len| x.irfft(axis, len).cast()),
    ("all axes", |x, _, _| (x.fft(..) * &x).ifft(..).sum(0)),
];

/// Matrices that are square or not, and chirps whose convolution fits a block or is itself a matrix.
const CASES: [(&[usize], i32); 6] = [
    (&[3, 1024], 1),
    (&[600, 5], 0),
    (&[2, 715, 3], 1),
    (&[4, 131], 1),
    (&[262, 3], 0),
    (&[2, 331], 1),
];

/// Gives a device small blocks, and makes its library seem so slow that it composes all that it can.
fn composing(device: Device) -> Device {
    device.tuned(|own| Tuning {
        library_launches: 1 << 20,
        tile_bytes: 8192,
        least_points: 0,
        largest_factor: 13,
        composes_transforms: true,
        ..own
    })
}

fn check(device: &Device) {
    let cases = CASES.iter().flat_map(|&case| WORKS.map(|work| (case, work)));
    let host =
        Device::host().unwrap().tuned(|own| Tuning { tile_bytes: 0, least_points: !0, ..own });
    Vec::from_iter(cases).into_par_iter().for_each(|((shape, axis), (name, work))| {
        let (mut rng, len) = (fastrand::Rng::with_seed(1), shape[axis as usize]);
        let mut noise = || C64::new(rng.f64() - 0.5, rng.f64() - 0.5);
        let values = Vec::from_iter((0..shape.iter().product()).map(|_| noise()));
        let [x, reference] =
            [device, &host].map(|on| DeviceArray::from_slice(on, shape, &values).unwrap());
        let result = work(x.view(), axis, len);
        let plan = crate::explain(|| result.clone().eval()).unwrap();
        assert!(!plan.contains("library"), "{name} of {shape:?}: {plan}");

        let (found, expected) =
            (result.to_vec().unwrap(), work(reference.view(), axis, len).to_vec().unwrap());
        let error: f64 = found.iter().zip(&expected).map(|(x, y)| (x - y).norm_sqr()).sum();
        let error = (error / expected.iter().map(C64::norm_sqr).sum::<f64>()).sqrt();
        assert!(
            found.len() == expected.len() && error < 8.0 * f64::EPSILON,
            "{name} of {shape:?}: {error:e}"
        );
        if name == "filter" {
            let x = x.cast::<Complex<f32>>();
            let error = (x.fft(axis).ifft(axis) - &x).norm(..) / x.norm(..);
            assert!(error.item().unwrap() < 8.0 * f32::EPSILON, "{shape:?}");
        }
    });
}

#[test]
fn composed_transforms_have_the_library_s_values() {
    check(&composing(Device::host().unwrap()));
}

#[test]
#[ignore = "needs a GPU"]
fn composed_transforms_have_the_library_s_values_on_a_gpu() {
    check(&composing(Devices::open("cuda:0,0").unwrap()[1].clone()));
}
