//! Whole expressions against the same ones with each spectrum computed first.

use ndcuda::prelude::*;
use ndcuda::{Backend, Float, Result};
use rayon::prelude::*;

use super::{C64, Route, count, noise, relative_error};
use crate::common::{device, private_device};

const N: usize = 256;
const BINS: usize = N / 2 + 1;

struct Bench<'a> {
    device: &'a Device,
    route: Route,
}

impl Bench<'_> {
    fn complex(&self, seed: u64, shape: &[usize]) -> DeviceArray<C64> {
        DeviceArray::from_slice(self.device, shape, &noise(seed, shape.iter().product())).unwrap()
    }

    fn real(&self, seed: u64, shape: &[usize]) -> DeviceArray<f64> {
        let values: Vec<_> = noise(seed, shape.iter().product()).iter().map(|z| z.re).collect();
        DeviceArray::from_slice(self.device, shape, &values).unwrap()
    }

    fn fft<'a, T: Float<Real = f64>>(&self, x: impl Into<Expr<'a, T>>) -> Expr<'a, C64> {
        self.route.pass(x.into().fft(-1))
    }

    fn rfft<'a>(&self, x: impl Into<Expr<'a, f64>>) -> Expr<'a, C64> {
        self.route.pass(x.into().rfft(-1))
    }
}

fn widen(values: Vec<f64>) -> Vec<C64> {
    values.into_iter().map(C64::from).collect()
}

/// A name, the kernels (if that matters) and library transforms, and the computation.
type Case = (&'static str, Option<u64>, u64, fn(&Bench) -> Result<Vec<C64>>);

const CASES: &[Case] = &[
    ("one row and nothing between", Some(1), 0, |b| b.fft(b.complex(1, &[N])).ifft(-1).to_vec()),
    ("work before, between and after", Some(1), 0, |b| {
        let (x, window, level) = (b.real(1, &[3, 5, N]), b.real(2, &[N]), b.real(3, &[5, 1]));
        let spectrum = b.fft(&x * &window + &level);
        let frequency = spectrum.fftfreq(-1, 1.0);
        let damped = &spectrum * (frequency.square() * -9.0).exp();
        let y = frequency.abs().less(0.1).select(&spectrum, damped).ifft(-1);
        (y.re() * y.im() + &x * &level).to_vec().map(widen)
    }),
    ("the same on half a spectrum", Some(1), 0, |b| {
        let (x, gain, level) =
            (b.real(1, &[3, 5, N]), b.complex(2, &[5, BINS]), b.real(3, &[5, 1]));
        let spectrum = b.rfft(&x * x.indices(-1).cast::<f64>() - &level);
        let low = spectrum.rfftfreq(-1, N, 1.0).less(0.3);
        let y = low.select(&spectrum * &gain, spectrum.conj() + &level).irfft(-1, N);
        (y.maximum(0.0) + &x).to_vec().map(widen)
    }),
    ("a real spectrum, scaled both ways", Some(1), 0, |b| {
        let (x, options) = (b.complex(1, &[3, N]), Fft::over(-1).norm(Norm::Ortho));
        b.route.pass(x.fft(&options)).norm_sqr().ifft(&options).to_vec()
    }),
    ("a result of another type", Some(1), 0, |b| {
        let signs = b.rfft(b.real(1, &[3, N])).square().irfft(-1, N).less(0.0).to_vec()?;
        Ok(signs.into_iter().map(|sign| f64::from(sign).into()).collect())
    }),
    ("slow functions", Some(1), 0, |b| {
        let x = b.complex(1, &[3, N]);
        let spectrum = b.fft(x.sin());
        (spectrum.tanh() * spectrum.sqrt().cos() / (spectrum.abs() + 1.0)).ifft(-1).to_vec()
    }),
    ("two spectra", Some(1), 0, |b| {
        (b.fft(b.complex(1, &[3, N])) * b.fft(b.real(2, &[3, N])).conj()).ifft(-1).to_vec()
    }),
    ("two half spectra", Some(1), 0, |b| {
        (b.rfft(b.real(1, &[3, N])) * b.rfft(b.real(2, &[3, N]))).irfft(-1, N).to_vec().map(widen)
    }),
    ("transposed, reversed and stepped operands", Some(1), 0, |b| {
        let (x, k) = (b.complex(1, &[N, 2, 3]), b.complex(2, &[2 * N]));
        (b.fft(x.t().flip(0)) * k.slice(s![..;2]).flip(0)).ifft(-1).to_vec()
    }),
    ("unaligned and overlapping real rows", Some(1), 0, |b| {
        let (x, k, mut y) = (b.real(1, &[2 * N]), b.real(2, &[N]), b.real(3, &[N / 37 + 1, N + 3]));
        let spectrum = b.rfft(x.windows(0, N, 37) * &k) * k.slice(s![1..BINS + 1]);
        y.slice_mut(s![.., 1..N + 1])?.assign(spectrum.irfft(-1, N))?;
        y.to_vec().map(widen)
    }),
    ("a destination with gaps", Some(1), 0, |b| {
        let (x, k, mut y) = (b.complex(1, &[3, N]), b.real(2, &[N]), b.complex(3, &[4, 2 * N]));
        y.slice_mut(s![1.., ..;2])?.assign((b.fft(&x) * &k).ifft(-1))?;
        y.to_vec()
    }),
    ("in place", Some(1), 0, |b| {
        let (mut x, k) = (b.real(1, &[35, N]), b.complex(2, &[BINS]));
        x.update(|x| (b.rfft(&x) * &k).irfft(-1, N) - x)?;
        x.to_vec().map(widen)
    }),
    ("in place, from other rows", Some(1), 0, |b| {
        let (mut x, k) = (b.complex(1, &[35, N]), b.complex(2, &[N]));
        x.update(|x| (b.fft(x.flip(0)) * &k).ifft(-1))?;
        x.to_vec()
    }),
    ("in place, while another result needs the old values", None, 0, |b| {
        let (mut x, mut y) = (b.complex(1, &[3, N]), b.complex(2, &[3, N]));
        (&mut x, &mut y).update(|(x, y)| (b.fft(&x).square().ifft(-1), x + y))?;
        Ok([x.to_vec()?, y.to_vec()?].concat())
    }),
    ("filters in a row and side by side", Some(1), 0, |b| {
        let (x, k) = (b.complex(1, &[3, N]), b.complex(2, &[N]));
        let filter = |x| (b.fft::<C64>(x) * &k).ifft(-1);
        (filter(filter(x.view()) * &x) + filter(x.conj())).to_vec()
    }),
    ("a result that is also reduced", None, 0, |b| {
        let x = b.real(1, &[3, N]);
        let y = b.rfft(&x).square().irfft(-1, N).abs();
        let (before, y, after) = (x.sum(-1), &y, y.sum(-1)).eval()?;
        Ok(widen([before.to_vec()?, y.to_vec()?, after.to_vec()?].concat()))
    }),
    ("padded, shifted and cropped", None, 0, |b| {
        let (x, k) = (b.real(1, &[3, 100]), b.complex(2, &[N]));
        let spectrum = b.route.pass(x.fft(Fft::over(-1).lengths([N])));
        (spectrum * k.fftshift(0)).ifft(-1).slice(s![.., ..100]).to_vec()
    }),
    ("one spectrum for all rows", Some(2), 0, |b| {
        (b.fft(b.complex(1, &[3, N])) * b.fft(b.complex(2, &[N]))).ifft(-1).to_vec()
    }),
    ("three spectra", Some(1), 0, |b| {
        let [x, y, z] = [1, 2, 3].map(|seed| b.fft(b.complex(seed, &[3, N])));
        (x * y + z).ifft(-1).to_vec()
    }),
    ("a spectrum that is wanted too", Some(1), 0, |b| {
        let spectrum = b.fft(b.complex(1, &[3, N]));
        let (y, spectrum) = (spectrum.square().ifft(-1), &spectrum).eval()?;
        Ok([y.to_vec()?, spectrum.to_vec()?].concat())
    }),
    ("bins that move", Some(2), 0, |b| b.fft(b.complex(1, &[3, N])).flip(-1).ifft(-1).to_vec()),
    ("an odd length with as many bins", None, 1, |b| {
        b.rfft(b.real(1, &[3, N + 1])).irfft(-1, N).to_vec().map(widen)
    }),
    ("another axis", Some(2), 0, |b| b.fft(b.complex(1, &[N, N])).ifft(0).to_vec()),
    ("more operands than a kernel takes", None, 0, |b| {
        let gains = b.complex(2, &[70, N]);
        let spectrum = b.fft(b.complex(1, &[3, N]));
        (0..70).fold(spectrum, |sum, row| sum + gains.index_axis(0, row)).ifft(-1).to_vec()
    }),
    ("no rows", Some(0), 0, |b| b.fft(b.complex(1, &[0, N])).ifft(-1).to_vec()),
];

#[test]
fn whole_expressions_agree_with_their_steps() {
    CASES.par_iter().for_each(|(name, _, _, run)| {
        let [got, expected] = [Route::Whole, Route::Stepwise]
            .map(|route| run(&Bench { device: &device(), route }).unwrap());
        assert_eq!(got.len(), expected.len(), "{name}");
        let error = relative_error(got.iter().zip(&expected).map(|(a, b)| a - b), &expected);
        assert!(got.is_empty() || error < 1e-13, "{name}: {error:e}");
    });
}

#[test]
fn whole_expressions_take_the_fewest_passes() {
    let bench = Bench { device: &private_device(), route: Route::Whole };
    // This compiles the kernels side by side.
    CASES.par_iter().for_each(|case| drop(case.3(&bench)));
    for &(name, kernels, transforms, run) in CASES {
        let work = count(bench.device, || drop(run(&bench).unwrap()));
        // A CPU is slow at divisions and exponentials, so it stores these cases' functions of frequency.
        let stored = match (bench.device.backend(), name) {
            (Backend::Host, "work before, between and after" | "the same on half a spectrum") => 1,
            _ => 0,
        };
        // A GPU composes a prime length from passes.
        let transforms = if bench.device.backend() == Backend::Host { transforms } else { 0 };
        assert_eq!(work, (kernels.map_or(work.0, |own| own + stored), transforms), "{name}");
    }
}

#[test]
fn a_row_is_untouched_by_its_neighbours() -> Result<()> {
    let clean: Vec<f64> = noise(1, 5 * N).iter().map(|z| z.re).collect();
    let mut spoilt = clean.clone();
    (spoilt[N + 7], spoilt[3 * N]) = (f64::NAN, 1e300);
    let [clean, spoilt] = [clean, spoilt].map(|values| {
        let x = DeviceArray::from_slice(&device(), [5, N], &values)?;
        x.rfft(-1).conj().irfft(-1, N).to_vec()
    });
    let (clean, spoilt) = (clean?, spoilt?);
    for row in [0, 2, 4] {
        assert_eq!(spoilt[row * N..][..N], clean[row * N..][..N], "row {row}");
    }
    assert!(spoilt[N..2 * N].iter().all(|value| value.is_nan()));
    Ok(())
}

#[test]
fn the_zero_and_nyquist_bins_lose_even_an_undefined_imaginary_part() -> Result<()> {
    let bench = Bench { device: &device(), route: Route::Whole };
    let mut extra = vec![C64::default(); BINS];
    (extra[0].im, extra[N / 2].im) = (f64::NAN, f64::INFINITY);
    let (x, extra) =
        (bench.real(1, &[3, N]), DeviceArray::from_slice(bench.device, [BINS], &extra)?);
    let y = (x.rfft(-1) + &extra).irfft(-1, N).to_vec()?;
    assert!(y.iter().zip(x.to_vec()?).all(|(y, x)| (y - x).abs() < 1e-14));
    Ok(())
}

/// On a GPU, a stage with this many loads is a loop that leaves its results in shared memory.
#[test]
fn a_transform_of_many_operands_has_the_right_values() {
    let (device, rows, taps) =
        (device(), if device().backend() == Backend::Cuda { 700 } else { 3 }, 16);
    let bench = Bench { device: &device, route: Route::Whole };
    let check = |len: usize| {
        let x = bench.complex(1, &[rows + taps, len]);
        let all = |route: Route| {
            let tap = |t: usize| x.slice(s![t..t + rows, ..]) * x.index_axis(0, t);
            let sum = || route.pass((0..taps).map(tap).reduce(|a, b| a + b).unwrap());
            let second = (x.slice(s![..rows, ..]).fft(1) * sum().fft(1)).ifft(1);
            let all = [sum().fft(1), second, sum().t().fft(0), sum().re().rfft(1)];
            let real = [2 * len - 2, 2 * len - 1].map(|len| sum().irfft(1, len).cast::<C64>());
            Vec::from_iter(all.into_iter().chain(real).map(|each| each.to_vec().unwrap()))
        };
        for (number, (got, expected)) in
            all(Route::Whole).iter().zip(all(Route::Stepwise)).enumerate()
        {
            let error = relative_error(got.iter().zip(&expected).map(|(a, b)| a - b), &expected);
            assert!(error < 1e-14, "length {len}, case {number}: {error}");
        }
    };
    [63, 250].into_par_iter().for_each(check);
}
