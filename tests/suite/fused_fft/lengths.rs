//! `inverse(forward(x) * k)` for each mix of radices, along rows and columns, against arithmetic with
//! 106 bits.

use cudarc::driver::{DeviceRepr, ValidAsZeroBits};
use ndcuda::prelude::*;
use rayon::prelude::*;

use super::exact::{Exact, roots, transform};
use super::{C64, cufft, noise, relative_error};
use crate::common::device;

/// Every set of the factors 2, 3, 5 and 7, the longest lines, larger factors, and a prime.
const LENGTHS: [usize; 26] = [
    4, 7, 16, 30, 61, 63, 64, 98, 105, 175, 243, 256, 375, 490, 600, 625, 672, 1024, 1260, 2401,
    3072, 4096, 8192, 16384, 286, 899,
];

#[derive(Clone, Copy, Debug)]
struct Filter {
    len: usize,
    real: bool,
    double: bool,
    columns: bool,
}

/// Each length has every type, and each precision and each form along both axes.
fn filters() -> Vec<Filter> {
    let kinds =
        |(number, len): (usize, usize)| {
            [(false, false), (false, true), (true, false), (true, true)].map(|(real, double)| {
                Filter { len, real, double, columns: real ^ double ^ (number % 2 == 1) }
            })
        };
    LENGTHS.into_iter().enumerate().flat_map(kinds).collect()
}

fn narrow<T: Real>(values: &[C64]) -> Vec<Complex<T>> {
    values.iter().map(|z| Complex::new(T::of(z.re), T::of(z.im))).collect()
}

fn widen<T: Real>(z: Complex<T>) -> C64 {
    C64::new(z.re.to_f64().unwrap(), z.im.to_f64().unwrap())
}

impl Filter {
    /// An odd number, which leaves the last tile part empty.
    fn shape(self) -> [usize; 2] {
        [(2048 / self.len + 2) | 1, self.len]
    }

    /// The lines, and a gain for each bin, which is real where a real signal's spectrum is.
    fn inputs(self) -> (Vec<C64>, Vec<C64>) {
        let (mut x, mut k) = (noise(1, self.shape()[0] * self.len), noise(2, self.len));
        if self.real {
            x.iter_mut().for_each(|z| z.im = 0.0);
            k.truncate(self.len / 2 + 1);
            (k[0].im, k[self.len / 2].im) = (0.0, 0.0);
        }
        (x, k)
    }

    fn ours<T: Real>(self) -> Vec<C64> {
        let ((x, k), device) = (self.inputs(), device());
        let x = DeviceArray::from_slice(&device, self.shape(), &narrow::<T>(&x)).unwrap();
        let k = DeviceArray::from_slice(&device, [1, k.len()], &narrow::<T>(&k)).unwrap();
        let axis = usize::from(!self.columns);
        let (x, k) = (x.permuted_axes([1 - axis, axis]), k.permuted_axes([1 - axis, axis]));
        let y = match self.real {
            true => {
                let y = (x.re().eval().unwrap().rfft(axis) * k).irfft(axis, self.len).eval();
                y.unwrap().cast().eval()
            }
            false => (x.eval().unwrap().fft(axis) * k).ifft(axis).eval(),
        };
        y.unwrap()
            .permuted_axes([1 - axis, axis])
            .to_vec()
            .unwrap()
            .into_iter()
            .map(widen::<T>)
            .collect()
    }

    fn cufft<T: Real + DeviceRepr + ValidAsZeroBits>(self) -> Vec<C64> {
        let (x, k) = self.inputs();
        let parts = if self.real { 1 } else { 2 };
        let x: Vec<T> =
            narrow(&x).into_iter().flat_map(|z| [z.re, z.im].into_iter().take(parts)).collect();
        let spectrum = cufft::transform(&x, self.shape(), self.real, true);
        let gains = narrow::<T>(&k).into_iter().cycle();
        let product =
            spectrum.chunks(2).zip(gains).map(|(z, gain)| Complex::new(z[0], z[1]) * gain);
        let product: Vec<T> = product.flat_map(|z| [z.re, z.im]).collect();
        let y = cufft::transform(&product, self.shape(), self.real, false);
        let value = |z: &[T]| Complex::new(z[0], z.get(1).copied().unwrap_or(T::of(0.0)));
        y.chunks(parts).map(|z| widen(value(z) * T::of(1.0 / self.len as f64))).collect()
    }

    /// The result, times the length.
    fn exact(self) -> Vec<Exact> {
        let (len, (x, k)) = (self.len, self.inputs());
        let roots = roots(len);
        let gain = |bin: usize| k.get(bin).copied().unwrap_or_else(|| k[len - bin].conj());
        let rows = x.chunks(len).flat_map(|row| {
            let spectrum = transform(row.iter().copied().map(Exact::of).collect(), &roots);
            let filtered = (0..len).map(|bin| spectrum[bin].times(Exact::of(gain(bin))).conj());
            transform(filtered.collect(), &roots)
        });
        rows.map(Exact::conj).collect()
    }

    fn error(self, got: &[C64], expected: &[Exact]) -> f64 {
        assert_eq!(got.len(), expected.len());
        let len = Exact::of(self.len as f64);
        let differences =
            got.iter().zip(expected).map(|(&got, &exact)| Exact::of(got).times(len).minus(exact).0);
        relative_error(differences, got) / self.len as f64
    }

    fn our_error(self, expected: &[Exact]) -> f64 {
        self.error(&if self.double { self.ours::<f64>() } else { self.ours::<f32>() }, expected)
    }
}

#[test]
fn every_length_precision_and_form_is_right() {
    filters().into_par_iter().for_each(|filter| {
        let error = filter.our_error(&filter.exact());
        let epsilon = if filter.double { f64::EPSILON } else { f32::EPSILON.into() };
        assert!(error < 8.0 * epsilon, "{filter:?}: {error:e}");
    });
}

#[test]
#[ignore = "needs a GPU"]
fn errors_are_at_most_twice_those_of_cufft() {
    let ratios = filters().into_par_iter().map(|filter| {
        let expected = filter.exact();
        let theirs = if filter.double { filter.cufft::<f64>() } else { filter.cufft::<f32>() };
        (filter.our_error(&expected) / filter.error(&theirs, &expected), filter)
    });
    let (ratio, filter) = ratios.max_by(|one, other| one.0.total_cmp(&other.0)).unwrap();
    println!("the worst is {ratio:.2} times cuFFT's error, for {filter:?}");
    assert!(ratio <= 2.0, "{filter:?}: {ratio}");
}
