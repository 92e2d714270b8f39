//! Values that are easily got wrong in their last bit, or by overflow on the way.

use fastrand::Rng;
use ndcuda::Result;
use ndcuda::prelude::*;

use crate::common::{device, private_devices};
use crate::oracle::vector;

#[test]
fn a_range_of_floats_stops_before_its_end() -> Result<()> {
    for tenths in [1, 3, 5, 7, 10, 15, 20, 30, 50, 100] {
        for parts in [10, 20, 50, 100, 1000] {
            let (end, step) = (f64::from(tenths) / 10.0, 1.0 / f64::from(parts));
            let values = DeviceArray::arange(&device(), 0.0, end as f32, step as f32)?.to_vec()?;
            // NumPy's count for `np.float32` arguments.
            assert_eq!(values.len(), (end as f32 / step as f32).ceil() as usize, "{end} by {step}");
        }
    }
    let values = DeviceArray::arange(&device(), 0.0_f32, 1.0, 0.01)?.to_vec()?;
    assert!(values.len() == 100 && values[99] < 1.0);
    Ok(())
}

#[test]
fn frequencies_are_the_nearest_values() -> Result<()> {
    for len in [2, 82, 94, 110, 1001] {
        let x = DeviceArray::<f32>::new(&device(), [len])?;
        let nearest: Vec<_> = (0..=len / 2).map(|bin| (bin as f64 / len as f64) as f32).collect();
        assert_eq!(x.rfft(0).rfftfreq(0, len, 1.0).to_vec()?, nearest);
    }
    Ok(())
}

#[track_caller]
fn assert_never_falls(terms: &[f32], sums: &[f32]) {
    let wrong = (1..terms.len())
        .find(|&at| sums[at] < sums[at - 1] || (terms[at] == 0.0 && sums[at] != sums[at - 1]));
    assert_eq!(wrong, None, "of {} terms", terms.len());
}

fn sparse_terms(len: usize) -> Vec<f32> {
    let rng = &mut Rng::with_seed(len as u64);
    (0..len).map(|_| [0.0, 1e-7, 1.0][rng.usize(..3)] * rng.f32()).collect()
}

#[test]
fn a_running_sum_never_falls() -> Result<()> {
    for shape in [[1, 200_000], [1, 3001], [3, 70_001], [5000, 130]] {
        let terms = sparse_terms(shape[0] * shape[1]);
        let rows = vector(&terms).reshape(shape).eval()?;
        for sums in [rows.cumsum(1), rows.t().eval()?.cumsum(0).t().eval()?.into()] {
            let sums = sums.to_vec()?;
            terms
                .chunks(shape[1])
                .zip(sums.chunks(shape[1]))
                .for_each(|(terms, sums)| assert_never_falls(terms, sums));
        }
    }
    Ok(())
}

#[test]
fn a_running_sum_never_falls_between_shards() -> Result<()> {
    let devices = private_devices(4);
    let sums = ShardedArray::from_slice(&devices, [4], Split::axis(0), &[0.1, 0.2, 0.9, 0.0])?
        .cumsum(0)
        .to_vec()?;
    assert_eq!(sums[2], sums[3]);
    for terms in (4..60).chain([20_001]).map(sparse_terms) {
        let x = ShardedArray::from_slice(&devices, [terms.len()], Split::axis(0), &terms)?;
        assert_never_falls(&terms, &x.cumsum(0).to_vec()?);
    }
    Ok(())
}

#[test]
fn huge_and_tiny_complex_numbers_divide() -> Result<()> {
    let z = vector(&[1e308, 1e-308, -1e200].map(|part| Complex::new(part, part)));
    assert_eq!((&z / &z).to_vec()?, [Complex::new(1.0, 0.0); 3]);
    let z = vector(&[3e38_f32, 1e-38].map(|part| Complex::new(part, -part)));
    assert_eq!((&z / &z).to_vec()?, [Complex::new(1.0, 0.0); 2]);
    Ok(())
}
