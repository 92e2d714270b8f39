//! Order, selection, counting, filters and small types. The values are NumPy's and SciPy's.
use ndcuda::prelude::*;
use ndcuda::{Result, f16, next_fast_len};

fn near(found: Vec<f64>, expected: &[f64]) {
    assert_eq!(found.len(), expected.len());
    assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-6), "{found:?} is not {expected:?}");
}

/// `x` is [[3, 1, 4, 1], [5, 9, 2, 6]], on one device or several.
fn tour<P: Place>(x: &Array<f64, P>) -> Result<()> {
    // Generic code can make arrays beside one that it has, and download them.
    let mut y = x.zeros_like()?;
    let mut weights = x.new_zeros::<f64>([3])?;
    weights.update(|w| w.indices(0).cast::<f64>() + 1.0)?;
    assert_eq!((weights.to_vec()?, x.sum(0).ndim()?), (vec![1.0, 2.0, 3.0], 1));

    // Sorting is stable, and puts NaN last.
    assert_eq!(x.sort(1).to_vec()?, [1.0, 1.0, 3.0, 4.0, 2.0, 5.0, 6.0, 9.0]);
    assert_eq!(x.argsort(1).to_vec()?, [1, 3, 0, 2, 2, 0, 3, 1]);
    assert_eq!(x.take_along_axis(1, x.argsort(1)).to_vec()?, x.sort(1).to_vec()?);
    let (largest, places) = x.top_k(1, 2).eval()?;
    assert_eq!((largest.to_vec()?, places.to_vec()?), (vec![4.0, 3.0, 9.0, 6.0], vec![2, 0, 1, 3]));
    assert_eq!(x.take(1, places.index_axis(0, 0)).to_vec()?, [4.0, 3.0, 2.0, 5.0]);
    assert_eq!((x.median(1).to_vec()?, x.quantile(.., 0.25).item()?), (vec![2.0, 5.5], 1.75));
    assert_eq!(weights.searchsorted(x).to_vec()?, [2, 0, 3, 0, 3, 3, 1, 3]);

    // These run at once, because their shapes depend on the values.
    let at = x.greater(4.0).nonzero()?;
    assert_eq!((at[0].to_vec()?, at[1].to_vec()?), (vec![1, 1, 1], vec![0, 1, 3]));
    assert_eq!(x.extract(x.greater(4.0))?.to_vec()?, x.gather(&at).to_vec()?);
    assert_eq!(x.unique()?.to_vec()?, [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 9.0]);

    // The last bin includes its right edge.
    assert_eq!(x.histogram(4, 1.0..=9.0).to_vec()?, [3, 2, 2, 1]);
    let remainder = x.cast::<u16>() % 3;
    assert_eq!(remainder.bincount(4).to_vec()?, [3, 3, 2, 0]);
    assert_eq!(remainder.bincount_weighted(3, x).to_vec()?, [18.0, 6.0, 7.0]);

    // Filters keep the shape, as in scipy.ndimage. `Symmetric` is its "reflect".
    assert_eq!(x.correlate(1, &weights, Pad::Symmetric).to_vec()?, [12.0, 17.0, 12.0, 9.0, 42.0, 29.0, 31.0, 32.0]);
    assert_eq!(x.convolve(1, &weights, Pad::Constant(0.0)).to_vec()?, [7.0, 15.0, 12.0, 14.0, 19.0, 35.0, 37.0, 18.0]);
    assert_eq!(x.median_filter(1, 3, Pad::Edge).to_vec()?, [3.0, 3.0, 1.0, 1.0, 5.0, 5.0, 6.0, 6.0]);
    near(x.gaussian_filter(.., 1.0, Pad::Wrap).index_axis(0, 0).to_vec()?, &[3.9879874, 4.0719595, 3.7051382, 3.6414009]);

    // Linear interpolation at fractional indices, and its adjoint (cloud-in-cell).
    let (rows, columns) = (&weights * 0.25, &weights + 0.5);
    near(x.interpolate([&rows, &columns], Pad::Wrap).to_vec()?, &[3.25, 3.25, 4.625]);
    y.add_interpolated([&rows, &columns], 1.0, Pad::Wrap)?;
    near(y.to_vec()?, &[0.125, 0.375, 0.625, 0.375, 0.375, 0.125, 0.375, 0.625]);

    // Cosine and sine transforms of types 1 to 4, as in scipy.fft.
    near(x.dct(2, 1).index_axis(0, 0).to_vec()?, &[18.0, 1.3994175, -1.4142136, 7.0740109]);
    near(x.dst(1, ..).idst(1, ..).to_vec()?, &x.to_vec()?);

    assert_eq!(x.cumprod(1).diff(1).to_vec()?, [0.0, 9.0, 0.0, 40.0, 45.0, 450.0]);
    assert_eq!(x.greater(4.0).select(f64::NAN, x).nanmean(..).item()?, 2.2);

    // Random numbers can join an expression. They are those that `fill_normal` would give.
    let (mut lazy, mut eager) = (Generator::new(1), Generator::new(1));
    eager.fill_normal(&mut y)?;
    near((x + lazy.normal_like(x) * 2.0).to_vec()?, &(x + &y * 2.0).to_vec()?);
    assert_eq!(lazy.position(), 8);

    // `i8`, `i16` and `u16` are integers like the others. `f16` is stored, and cast to compute.
    assert_eq!((x.cast::<u16>() * 10_000).max(..).item()?, 60_000);
    assert_eq!(x.cast::<f16>().eval()?.cast::<f32>().sum(..).item()?, 31.0);
    Ok(())
}

fn main() -> Result<()> {
    let (devices, values) = (Devices::all()?, [3.0, 1.0, 4.0, 1.0, 5.0, 9.0, 2.0, 6.0]);
    assert_eq!(next_fast_len(1009), 1024);
    tour(&DeviceArray::from_slice(&devices[0], [2, 4], &values)?)?;
    (0..2).try_for_each(|axis| tour(&ShardedArray::from_slice(&devices, [2, 4], Split::axis(axis), &values)?))
}

#[test]
fn runs() {
    main().unwrap();
}
