//! Transforms that share a kernel with the work around them.

mod chains;
mod cufft;
mod exact;
mod expressions;
mod lengths;
mod random;

use ndcuda::prelude::*;

type C64 = Complex<f64>;

/// Values that `f32` holds exactly, so that both precisions get the same.
fn noise(seed: u64, count: usize) -> Vec<C64> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut part = || f64::from(rng.f32() - 0.5);
    (0..count).map(|_| C64::new(part(), part())).collect()
}

fn relative_error(differences: impl Iterator<Item = C64>, values: &[C64]) -> f64 {
    let error: f64 = differences.map(|difference| difference.norm_sqr()).sum();
    (error / values.iter().map(C64::norm_sqr).sum::<f64>()).sqrt()
}

/// Whether a value stays part of the expression, or is computed first.
#[derive(Clone, Copy)]
enum Route {
    Whole,
    Stepwise,
}

impl Route {
    fn pass<'a, T: Element>(self, spectrum: Expr<'a, T>) -> Expr<'a, T> {
        match self {
            Self::Whole => spectrum,
            Self::Stepwise => spectrum.eval().unwrap().into(),
        }
    }
}

/// The kernels and the library transforms that `work` runs.
fn count(device: &Device, work: impl FnOnce()) -> (u64, u64) {
    let before = device.work();
    work();
    let after = device.work();
    (after.kernels - before.kernels, after.transforms - before.transforms)
}
