//! The algorithms of the `kmeans`, `deconvolve` and `file_fft` examples.

#[path = "../../examples/kmeans/lloyd.rs"]
mod lloyd;
#[path = "../../examples/deconvolve/lucy.rs"]
mod lucy;
#[cfg(feature = "npy")]
#[path = "../../examples/file_fft/passes.rs"]
mod passes;

use lloyd::Failure;
use ndcuda::prelude::*;

use crate::common::{device, devices};

fn rows(values: &[f64], features: usize, split: Split) -> ShardedArray<f64> {
    let shape = [values.len() / features, features];
    ShardedArray::from_slice(&devices(), shape, split, values).unwrap()
}

#[test]
fn kmeans_finds_the_means_of_separate_blobs() -> Result<(), Failure> {
    let (middles, mut noise) =
        ([[0.0, 0.0], [90.0, 0.0], [0.0, 70.0]], fastrand::Rng::with_seed(1));
    let values: Vec<f64> = (0..602).map(|i| middles[i / 2 % 3][i % 2] + noise.f64()).collect();
    let samples = rows(&values, 2, Split::axis(0));
    let first = lloyd::first_centres(&samples, 3, &mut Generator::new(0))?;
    let found = lloyd::fit(&samples, first, 20, drop)?;
    let (labels, centres) = (found.labels.to_vec()?, found.centres.to_vec()?);
    assert!(found.converged && (0..301).all(|i| labels[i] == labels[i % 3]));
    for (blob, feature) in (0..6).map(|i| (i / 2, i % 2)) {
        let own: Vec<f64> = values.iter().copied().skip(2 * blob + feature).step_by(6).collect();
        let (label, mean) = (labels[blob] as usize, own.iter().sum::<f64>() / own.len() as f64);
        assert_eq!(found.sizes[label], own.len() as i64);
        assert!((centres[2 * label + feature] - mean).abs() < 1e-10);
    }
    Ok(())
}

#[test]
fn kmeans_refills_empty_clusters_and_never_gets_worse() -> Result<(), Failure> {
    let samples = rows(&[0.0, 1.0, 10.0, 11.0, 30.0], 1, Split::axis(0));
    let (stranded, mut history) = (rows(&[0.0, 1e3, 2e3], 1, Split::replicated()), Vec::new());
    let found = lloyd::fit(&samples, stranded, 20, |inertia| history.push(inertia))?;
    assert!(history.is_sorted_by(|earlier, later| earlier >= later), "{history:?}");
    assert_eq!((found.centres.to_vec()?, found.inertia), (vec![0.5, 30.0, 10.5], 1.0));

    let same = rows(&[2.0; 4], 1, Split::axis(0));
    let found =
        lloyd::fit(&same, lloyd::first_centres(&same, 3, &mut Generator::new(0))?, 9, drop)?;
    assert_eq!((found.centres.to_vec()?, found.sizes), (vec![2.0; 3], vec![4, 0, 0]));
    Ok(())
}

#[test]
fn kmeans_explains_bad_samples() {
    let error = |values: &[f64]| {
        let samples = rows(values, 1, Split::axis(0));
        lloyd::first_centres(&samples, 3, &mut Generator::new(0)).unwrap_err().to_string()
    };
    assert_eq!(error(&[1.0, 2.0]), "cannot make 3 clusters from 2 samples");
    assert_eq!(error(&[1.0, 2.0, f64::NAN]), "the samples hold NaN or infinity");
}

#[test]
fn deconvolution_gathers_a_smeared_point_and_keeps_its_light() -> Result<(), Failure> {
    // A lopsided function tells convolution from correlation. The last frame is black.
    let (host, weights) = (Device::host()?, [0.0, 1.0, 0.0, 0.0, 2.0, 4.0, 0.0, 0.0, 3.0_f32]);
    let psf = DeviceArray::from_slice(&host, [3, 3], &weights)?;
    let stack = DeviceArray::from_fn(&host, [4, 12, 15], |at| {
        match (at[1].wrapping_sub(4), at[2].wrapping_sub(4 + at[0])) {
            (row @ 0..3, column @ 0..3) if at[0] < 3 => 100.0 * weights[3 * row + column],
            _ => 0.0,
        }
    })?;
    let (mut both, mut done) = (DeviceArray::new(&host, [4, 12, 30])?, 0);
    let recipe = lucy::Recipe { psf: &psf, steps: 40, shows_input: true };
    recipe.restore(&devices(), &stack, &mut both, |frames, _| done = frames)?;
    assert_eq!(both.slice(s![.., .., ..15]).to_vec()?, stack.to_vec()?);
    let restored = both.slice(s![.., .., 15..]).to_vec()?;
    let restored = Vec::from_iter(restored.chunks(180));
    for (number, frame) in restored[..3].iter().enumerate() {
        assert!(frame[5 * 15 + 5 + number] > 990.0, "{frame:?}");
        assert!((frame.iter().sum::<f32>() - 1000.0).abs() < 1.0);
    }
    assert_eq!((restored[3], done), (&[0.0; 180][..], 4));

    let refused = recipe.restore(&devices(), &(&stack / 0.0).eval()?, &mut both, |_, _| {});
    crate::support::fails_with(refused, &["indices 0..", "NaN or infinity"]);
    Ok(())
}

#[test]
fn a_gaussian_blur_has_its_width_and_bad_functions_are_refused() -> Result<(), Failure> {
    let device = device();
    let blur = lucy::Blur::new(&device, &lucy::gaussian(&device, 1.5)?, [21, 21])?;
    let point = DeviceArray::from_fn(&device, [21, 21], |at| f32::from(at == [10, 10]))?;
    let spread = blur.apply(point.insert_axis(0)) * (point.indices(0) - 10).square().cast::<f32>();
    assert!((spread.sum(..).item()? - 2.25).abs() < 0.01);
    for value in [0.0, -1.0, f32::NAN] {
        assert!(
            lucy::Blur::new(&device, &DeviceArray::full(&device, [3, 3], value)?, [8, 8]).is_err()
        );
    }
    Ok(())
}

#[cfg(feature = "npy")]
#[test]
fn a_file_four_times_the_memory_limit_is_transformed() -> Result<(), Failure> {
    let (folder, shape, limit) = (tempfile::tempdir()?, [48, 64, 40], 240 << 10);
    let [input, output] = ["x.npy", "y.npy"].map(|name| folder.path().join(name));
    let x = Generator::new(1).normal::<f32>(&device(), shape)?;
    x.write_npy(&input)?;
    let (limited, last) = (crate::common::private_devices(2), std::sync::Mutex::new(0.0));
    limited.iter().for_each(|device| device.set_memory_limit(Some(limit)));
    passes::transform(&limited, &input, &output, |done| *last.lock().unwrap() = done)?;

    let spectrum = DeviceArray::<passes::Value>::read_npy(&device(), &output)?;
    assert_eq!(spectrum.len() * size_of::<passes::Value>(), 4 * limit);
    let error = (x.fft(..) - &spectrum).abs().max(..).item()?;
    assert!(error < 1e-5 * spectrum.abs().max(..).item()?, "{error}");
    assert!(limited.iter().all(|device| device.memory().peak_bytes <= limit));
    assert_eq!((last.into_inner()?, std::fs::read_dir(&folder)?.count()), (1.0, 2));
    Ok(())
}
