//! Verifying and timing sharded FFTs.

use std::time::{Duration, Instant};

use ndcuda::prelude::*;
use ndcuda::{Backend, Result};

type Value = Complex<f32>;

const SMALL: [usize; 3] = [64; 3];
const TIMED_RUNS: usize = 9;

/// Noise, with its spectrum as the CPU computes it.
pub struct Signal {
    values: Vec<Value>,
    spectrum: Vec<Value>,
}

impl Signal {
    pub fn new() -> Result<Self> {
        let mut random = fastrand::Rng::with_seed(0);
        let noise = |_| Value::new(random.f32() - 0.5, random.f32() - 0.5);
        let values: Vec<_> = (0..SMALL.iter().product::<usize>()).map(noise).collect();
        let spectrum =
            DeviceArray::from_slice(&Device::host()?, SMALL, &values)?.fft(..).to_vec()?;
        Ok(Self { values, spectrum })
    }

    /// Whether the signal, split over two devices, gets the same spectrum there.
    pub fn check_over(&self, pair: [&Device; 2]) -> Result<bool> {
        let pair = Devices::new(pair.map(Device::clone))?;
        let x = ShardedArray::from_slice(&pair, SMALL, Split::axis(0), &self.values)?;
        // A bin's size is about 200.
        let is_near = |(found, expected): (&Value, &Value)| (found - expected).norm() < 0.01;
        Ok(x.fft(..).to_vec()?.iter().zip(&self.spectrum).all(is_near))
    }
}

/// The side of a cube that each device has room to transform alone.
pub fn largest_side(devices: &Devices) -> Result<usize> {
    if devices[0].backend() == Backend::Host {
        return Ok(64);
    }
    let free = devices.iter().map(Device::free_memory).collect::<Result<Vec<_>>>()?;
    Ok(if free.iter().all(|&free| free >= 10 << 30) { 512 } else { 256 })
}

/// Whether the inverse brings a cube of noise back, and the median time of the forward transform.
pub fn time(devices: &Devices, side: usize) -> Result<(bool, Duration)> {
    let mut noise = ShardedArray::<f32>::new(devices, [side; 3], Split::axis(0))?;
    Generator::new(0).fill_uniform(&mut noise)?;
    let x = noise.cast::<Value>().eval()?;
    drop(noise);
    // `all` is false of a NaN too.
    let right = (x.fft(..).eval()?.ifft(..) - &x).abs().less(1e-3).all(..).item()?;
    let mut times = Vec::new();
    for _ in 0..TIMED_RUNS {
        let start = Instant::now();
        x.fft(..).eval()?;
        devices.synchronize()?;
        times.push(start.elapsed());
    }
    times.sort();
    drop(x);
    devices.iter().try_for_each(Device::reclaim)?;
    Ok((right, times[TIMED_RUNS / 2]))
}
