//! Transforms on one device, against the definition.

use std::f64::consts::TAU;

use fastrand::Rng;
use ndarray::{ArrayD, Axis};
use ndcuda::Result;
use ndcuda::prelude::*;

use crate::common::device;
use crate::oracle::{array, cases_twice, counting, download, fails, round, upload, vector};
use crate::property::{Pair, random_view};

type C = Complex<f64>;
type Host = ArrayD<C>;

/// Replaces each line along `axis` by `len` values.
fn along(x: &Host, axis: usize, len: usize, value: impl Fn(&[C], usize) -> C) -> Host {
    let mut shape = x.shape().to_vec();
    shape[axis] = len;
    let mut result = Host::zeros(shape);
    for (line, mut out) in x.lanes(Axis(axis)).into_iter().zip(result.lanes_mut(Axis(axis))) {
        let line = line.to_vec();
        out.iter_mut().enumerate().for_each(|(at, out)| *out = value(&line, at));
    }
    result
}

/// One bin of the unscaled transform of `line`, cropped or padded to `len`.
fn bin(line: &[C], len: usize, bin: usize, sign: f64) -> C {
    let turn = |at: usize| C::cis(sign * TAU * (at * bin % len) as f64 / len as f64);
    line.iter().take(len).enumerate().map(|(at, value)| value * turn(at)).sum()
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Fft,
    Ifft,
    Rfft,
    Irfft,
}

fn definition(form: Form, x: &Host, axes: &[usize], lengths: &[usize], norm: Norm) -> Host {
    let forward = matches!(form, Form::Fft | Form::Rfft);
    let sign = if forward { -1.0 } else { 1.0 };
    let mut x = if form == Form::Rfft { x.mapv(|z| z.re.into()) } else { x.clone() };
    for (&axis, &len) in axes.iter().zip(lengths) {
        x = match (form, Some(&axis) == axes.last()) {
            (Form::Rfft, true) => along(&x, axis, len / 2 + 1, |line, at| bin(line, len, at, sign)),
            // Each bin but the zero and Nyquist ones also stands for its conjugate.
            (Form::Irfft, true) => along(&x, axis, len, |line, at| {
                let weight = |bin: usize| if bin == 0 || 2 * bin == len { 1.0 } else { 2.0 };
                let half = line.iter().take(len / 2 + 1).enumerate().map(|(k, z)| z * weight(k));
                bin(&half.collect::<Vec<_>>(), len, at, sign).re.into()
            }),
            _ => along(&x, axis, len, |line, at| bin(line, len, at, sign)),
        };
    }
    let count = lengths.iter().product::<usize>() as f64;
    let divisor = match (norm, forward) {
        (Norm::Ortho, _) => count.sqrt(),
        (Norm::Forward, true) | (Norm::Backward, false) => count,
        _ => 1.0,
    };
    x.mapv(|z| z / divisor)
}

fn transformed<'a, T: Real>(
    form: Form,
    x: &Expr<'a, Complex<T>>,
    options: &Fft,
    len: usize,
) -> Expr<'a, Complex<T>> {
    match form {
        Form::Fft => x.fft(options),
        Form::Ifft => x.ifft(options),
        Form::Rfft => x.re().rfft(options),
        Form::Irfft => x.irfft(options, len).cast(),
    }
}

#[track_caller]
fn assert_close(got: &Host, expected: &Host, tolerance: f64, case: impl std::fmt::Debug) {
    assert_eq!(got.shape(), expected.shape(), "{case:?}");
    let size = expected.iter().fold(1.0, |size, z| z.norm().max(size));
    let close = got.iter().zip(expected).all(|(a, b)| (a - b).norm() <= tolerance * size);
    assert!(close, "{case:?}:\n{got:.4}\nis not\n{expected:.4}");
}

fn noise(rng: &mut Rng, shape: &[usize]) -> Host {
    Host::from_shape_fn(shape, |_| {
        C::new(rng.f64() - 0.5, rng.f64() - 0.5 + f64::from(round()) / 8.0)
    })
}

/// Random axes in a random order, of random views, with random lengths and scaling.
fn random_transforms(form: Form) {
    for seed in cases_twice(400, 20) {
        let rng = &mut Rng::with_seed(seed + 1000 * form as u64);
        let rank = rng.usize(1..6);
        let shape: Vec<_> = (0..rank).map(|_| rng.usize(1..=[40, 13, 7, 5, 4][rank - 1])).collect();
        let host = noise(rng, &shape);
        let input = upload(&host);
        let whole = Pair(input.view(), host.clone());
        let Pair(x, values) = (0..rng.u8(0..3)).fold(whole, |pair, _| random_view(rng, pair));
        if values.ndim() == 0 {
            continue;
        }
        let mut axes: Vec<_> = (0..values.ndim()).collect();
        rng.shuffle(&mut axes);
        axes.truncate(rng.usize(1..=axes.len()));
        let norm = rng.choice([Norm::Backward, Norm::Ortho, Norm::Forward]).unwrap();
        let mut options = Fft::over(&axes).norm(norm);
        let mut lengths: Vec<_> = axes.iter().map(|&axis| values.shape()[axis]).collect();
        let last = axes.len() - 1;
        if form == Form::Irfft {
            lengths[last] = (2 * lengths[last] - rng.usize(1..3)).max(1);
        }
        if rng.u8(0..3) == 0 {
            lengths.iter_mut().for_each(|len| *len = rng.usize(1..*len + 3));
            options = options.lengths(&lengths);
        }
        let expected = definition(form, &values, &axes, &lengths, norm);
        let case = (seed, values.shape(), &options);
        if seed % 4 == 0 {
            let single = transformed::<f32>(form, &x.cast(), &options, lengths[last]);
            assert_close(&download(single.cast()).unwrap(), &expected, 1e-5, case);
        } else if seed % 4 == 1 {
            // Into a destination with gaps.
            let mut out = DeviceArray::new(&device(), [expected.shape(), &[2]].concat()).unwrap();
            let result = transformed(form, &x, &options, lengths[last]);
            out.index_axis_mut(-1, 1).unwrap().assign(result).unwrap();
            assert_close(&download(out.index_axis(-1, 1)).unwrap(), &expected, 1e-13, case);
            assert!(out.to_vec().unwrap().iter().step_by(2).all(|&z| z == C::ZERO));
        } else {
            let result = transformed(form, &x, &options, lengths[last]);
            assert_close(&download(result).unwrap(), &expected, 1e-13, case);
        }
        assert_eq!(download(&input).unwrap(), host, "seed {seed} changed its input");
    }
}

#[test]
fn fft_is_the_definition() {
    random_transforms(Form::Fft);
}

#[test]
fn ifft_is_the_definition() {
    random_transforms(Form::Ifft);
}

#[test]
fn rfft_is_the_definition() {
    random_transforms(Form::Rfft);
}

#[test]
fn irfft_is_the_definition() {
    random_transforms(Form::Irfft);
}

/// One more value for a pool of square matrices.
fn random_step<'a>(rng: &mut Rng, pool: &[Pair<'a, C>]) -> Pair<'a, C> {
    let [Pair(x, a), Pair(y, b)] = [(); 2].map(|()| &pool[rng.usize(pool.len() / 2..pool.len())]);
    let axes = rng.choice([&[0][..], &[1], &[0, 1], &[1, 0]]).unwrap();
    let (len, norm) = (a.shape()[0], rng.choice([Norm::Backward, Norm::Ortho]).unwrap());
    let options = Fft::over(axes).norm(norm);
    let plain = |form, x: &Host| definition(form, x, axes, &vec![len; axes.len()], norm);
    match rng.u8(0..9) {
        0 | 1 => Pair(x.fft(options), plain(Form::Fft, a)),
        2 | 3 => Pair(x.ifft(options), plain(Form::Ifft, a)),
        4 => Pair(x.irfft(options, len).cast(), plain(Form::Irfft, a)),
        5 => Pair(x.re().rfft(&options).irfft(&options, len).cast(), a.mapv(|z| z.re.into())),
        6 => Pair(x.t(), a.t().to_owned()),
        7 => {
            let entry = |at: ndarray::IxDyn| (0..len).map(|k| a[[at[0], k]] * b[[k, at[1]]]).sum();
            Pair(x.matmul(y), Host::from_shape_fn(a.shape(), entry))
        }
        _ => Pair(x * 0.5 + y, a * 0.5 + b),
    }
}

/// Transforms work in place where they can, which must spare whatever is still to be read.
#[test]
fn transforms_that_share_inputs_and_destinations() -> Result<()> {
    for seed in cases_twice(3000, 25) {
        let rng = &mut Rng::with_seed(seed);
        let shape = [rng.usize(3..5); 2];
        let hosts = [(); 2].map(|()| noise(rng, &shape));
        let [mut x, mut y] = hosts.each_ref().map(upload);
        let mut expected = Vec::new();
        let mut program = |old: [_; 2]| {
            let mut pool: Vec<_> =
                old.into_iter().zip(hosts.clone()).map(|(x, a)| Pair(x, a)).collect();
            for _ in 0..rng.u8(1..6) {
                pool.push(random_step(rng, &pool));
            }
            let mut new = [pool[pool.len() - 1].clone(), rng.choice(pool).unwrap()];
            rng.shuffle(&mut new);
            let [Pair(x, a), Pair(y, b)] = new;
            expected = vec![a, b];
            (x, y)
        };
        let [first, second] = hosts.each_ref().map(|host| Expr::from(upload(host)));
        match seed % 3 {
            0 => (x, y) = program([first, second]).eval()?,
            1 => (&mut x, &mut y).assign(program([first, second]))?,
            _ => (&mut x, &mut y).update(|(x, y)| program([x, y]))?,
        }
        assert_close(&download(x)?, &expected[0], 1e-11, seed);
        assert_close(&download(y)?, &expected[1], 1e-11, seed);
    }
    Ok(())
}

#[test]
fn five_axes_at_once_and_in_place() -> Result<()> {
    let (shape, axes) = ([2, 3, 4, 3, 5], [3, 0, 4, 1, 2]);
    let host = noise(&mut Rng::with_seed(1), &shape);
    let lengths = axes.map(|axis| shape[axis]);
    for form in [Form::Fft, Form::Ifft, Form::Rfft, Form::Irfft] {
        let expected = definition(form, &host, &axes, &lengths, Norm::Backward);
        let mut x = upload(&host);
        if form == Form::Rfft {
            x = x.re().rfft(axes).eval()?;
        } else {
            x.update(|x| transformed(form, &x, &axes.into(), 4))?;
        }
        assert_close(&download(&x)?, &expected, 1e-13, form);
    }
    Ok(())
}

#[test]
fn real_arrays_at_odd_offsets() -> Result<()> {
    let host = noise(&mut Rng::with_seed(2), &[3, 19]).mapv(|z| C::from(z.re));
    let x = upload(&host).re().cast::<f32>().eval()?;
    for (start, len) in [(1, 16), (3, 15), (0, 18), (5, 1), (2, 17)] {
        let part = host.slice(ndarray::s![1.., start..start + len]).to_owned().into_dyn();
        let view = x.slice(s![1.., start..start + len]);
        let (half, full) = (view.rfft(1).eval()?, view.fft(1));
        for (form, got) in [(Form::Rfft, half.view()), (Form::Fft, full)] {
            let expected = definition(form, &part, &[1], &[len], Norm::Backward);
            assert_close(&download(got.cast())?, &expected, 1e-5, (form, start, len));
        }
        let mut out = x.view().eval()?;
        out.slice_mut(s![1.., start..start + len])?.assign((&half * 2.0).irfft(1, len))?;
        out.slice_mut(s![1.., start..start + len])?.update(|part| part - &view)?;
        assert!((&out - &x).abs().max(..).item()? < 1e-5);
    }
    Ok(())
}

/// Imaginary parts in the zero and Nyquist bins must change nothing.
fn irfft_ignores_junk<T: Real>(tolerance: f64) -> Result<()> {
    let large = [127, 128, 256, 1000, 1024, 2048, 4096, 4099, 8192, 10_000, 16_384, 65_536];
    let rng = &mut Rng::with_seed(3);
    for len in (1..=18).chain([32, 64]).chain(large).chain([100_000, 1 << 18, 1 << 20]) {
        let rows = if len < 100_000 { 3 } else { 1 };
        let x = DeviceArray::from_fn(&device(), [rows, len], |_| T::of(rng.f64() - 0.5))?;
        let junk = DeviceArray::from_fn(&device(), [len / 2 + 1], |at| {
            let ignored = at[0] == 0 || 2 * at[0] == len;
            Complex::new(T::zero(), T::of(if ignored { len as f64 } else { 0.0 }))
        })?;
        let spectrum = (x.rfft(1) + &junk).eval()?;
        // Over both axes, the junk is what is left once the first has been transformed back.
        for back in [spectrum.irfft(1, len), spectrum.fft(0).eval()?.irfft(.., len).eval()?.into()]
        {
            let error = (back - &x).abs().max(..).item()?;
            assert!(error < T::of(tolerance), "length {len} is out by {error}");
        }
    }
    Ok(())
}

#[test]
fn irfft_ignores_junk_in_f32() -> Result<()> {
    irfft_ignores_junk::<f32>(1e-4)
}

#[test]
fn irfft_ignores_junk_in_f64() -> Result<()> {
    irfft_ignores_junk::<f64>(1e-12)
}

#[test]
fn a_long_prime_length() -> Result<()> {
    let len = 10_007;
    let host = noise(&mut Rng::with_seed(4), &[len]);
    let spectrum = upload(&host).fft(0).to_vec()?;
    for at in [0, 1, 5003, len - 1] {
        assert!((spectrum[at] - bin(host.as_slice().unwrap(), len, at, -1.0)).norm() < 1e-10);
    }
    Ok(())
}

#[test]
fn empty_batches_no_axes_and_bad_options() -> Result<()> {
    let none = array::<f32>(&[0, 6], &[]);
    assert_eq!(none.fft(1).ifft(1).eval()?.shape(), [0, 6]);
    assert_eq!(none.rfft(1).irfft(1, 7).eval()?.shape(), [0, 7]);
    assert_eq!(none.fft(Fft::over(0).lengths([2])).to_vec()?, [Complex::ZERO; 12]);
    assert_eq!(array(&[], &[2.0]).fft(..).item()?, C::from(2.0));
    assert_eq!(vector(&[4.0_f32, 0.0]).irfft(0, 2).to_vec()?, [2.0; 2]);

    let x = array(&[2, 3], &[1.0_f32; 6]);
    fails(none.fft(0).eval(), &["fft", "[0, 6]", "include 0"]);
    fails(x.irfft(1, 0).eval(), &["irfft", "include 0"]);
    fails(x.rfft([0; 0]).eval(), &["rfft", "no axis"]);
    fails(x.irfft([0; 0], 4).eval(), &["irfft", "no axis"]);
    fails(x.ifft([1, -1]).eval(), &["ifft", "[1, -1]"]);
    fails(x.fft(2).eval(), &["fft", "axis 2"]);
    fails(x.fft(Fft::over(..).lengths([4])).eval(), &["fft", "[4]", "[0, 1]"]);
    fails(x.irfft(Fft::over(1).lengths([4]), 5).eval(), &["irfft", "5 conflicts", "[4]"]);
    fails(x.fft(Fft::over(1).lengths([usize::MAX])).eval(), &["fft", "limit"]);
    fails(x.irfft(1, usize::MAX).eval(), &["irfft", "limit"]);
    fails(x.fftfreq(0, 0.0).eval(), &["fftfreq", "spacing 0"]);
    fails(x.rfftfreq(0, 0, 1.0).eval(), &["rfftfreq", "0 samples"]);
    fails(x.fftshift(-3).eval(), &["fftshift", "axis -3"]);
    Ok(())
}

#[test]
fn frequencies_and_shifts_are_numpys() -> Result<()> {
    let d = &device();
    assert_eq!(DeviceArray::<f64>::fftfreq(d, 4, 0.5)?.to_vec()?, [0.0, 0.5, -1.0, -0.5]);
    assert_eq!(DeviceArray::<f32>::fftfreq(d, 5, 0.2)?.to_vec()?, [0.0, 1.0, 2.0, -2.0, -1.0]);
    assert_eq!(DeviceArray::<f32>::rfftfreq(d, 4, 0.5)?.to_vec()?, [0.0, 0.5, 1.0]);
    assert_eq!(DeviceArray::<f64>::rfftfreq(d, 1, 1.0)?.to_vec()?, [0.0]);
    let spectrum = DeviceArray::<f64>::new(d, [2, 5, 3])?.rfft(1).eval()?;
    let (full, half) = (spectrum.fftfreq(0, 1.0), spectrum.rfftfreq(-2, 5, 0.2));
    assert_eq!((full.shape()?, half.shape()?), (&[2, 1, 1][..], &[1, 3, 1][..]));
    assert_eq!((full + half).to_vec()?, [0.0, 1.0, 2.0, -0.5, 0.5, 1.5]);

    let x = counting(&[2, 3]);
    assert_eq!(x.fftshift(..).to_vec()?, [5, 3, 4, 2, 0, 1]);
    assert_eq!(x.ifftshift(1).to_vec()?, [1, 2, 0, 4, 5, 3]);
    assert_eq!(counting(&[0, 3]).fftshift(..).eval()?.shape(), [0, 3]);
    Ok(())
}
