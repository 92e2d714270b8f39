//! Random inputs that `python/data.py` makes too, and a summary by which results are compared.

use ndcuda::prelude::*;

const WEIGHT_SEED: u32 = 99;

/// A random projection of a result, and the result's norm. Two results that differ by some
/// fraction of the norm have projections that differ by about as much.
#[derive(Clone, Copy, Debug)]
pub struct Fingerprint {
    pub projection: f64,
    pub norm: f64,
    /// How far apart two projections may be, as a fraction of the norm.
    pub tolerance: f64,
}

impl Fingerprint {
    /// Whether the result with this projection is the same. A NaN agrees with nothing.
    pub fn agrees(&self, projection: f64) -> bool {
        (projection - self.projection).abs() <= self.tolerance * self.norm
    }
}

/// Values in [-0.5, 0.5), from a hash of each position.
pub fn real<T: Real>(
    device: &Device,
    shape: &[usize],
    seed: u32,
) -> ndcuda::Result<DeviceArray<T>> {
    let positions =
        DeviceArray::<u32>::arange(device, 0, shape.iter().product::<usize>() as u32, 1)?;
    let x = &positions + seed.wrapping_mul(0x9e37_79b9);
    let x = (&x ^ (&x >> 16_u32)) * 0x7feb_352d_u32;
    let x = (&x ^ (&x >> 15_u32)) * 0x846c_a68b_u32;
    let x = (&x ^ (&x >> 16_u32)) >> 8_u32;
    (x.cast::<T>() * T::of(0.5_f64.powi(24)) - T::of(0.5)).reshape(shape).eval()
}

pub fn complex<T: Real>(
    device: &Device,
    shape: &[usize],
    seed: u32,
) -> ndcuda::Result<DeviceArray<Complex<T>>> {
    let (re, im) = (real::<T>(device, shape, seed)?, real::<T>(device, shape, seed + 50)?);
    (&im * Complex::new(T::of(0.0), T::of(1.0)) + &re).eval()
}

pub fn fingerprint<T: ndcuda::Float>(result: &DeviceArray<T>) -> ndcuda::Result<Fingerprint> {
    let weights = real::<f64>(result.device(), result.shape(), WEIGHT_SEED)?;
    let wide = result.cast::<Complex<f64>>();
    Ok(Fingerprint {
        projection: ((wide.re() + wide.im() * 0.5) * &weights).sum(..).item()?,
        norm: wide.norm_sqr().sum(..).item()?.sqrt(),
        tolerance: if size_of::<T::Real>() == 4 { 1e-4 } else { 1e-11 },
    })
}
