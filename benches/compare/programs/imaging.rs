//! Reconstruction and registration of images.

use std::f32::consts::PI;

use ndcuda::prelude::*;

use super::Result;
use super::common::{C32, cis};
use super::harness::{Bench, Home, Outcome};

/// Ptychography: one update of an n×n object from `count` diffraction patterns of m×m.
pub fn ptycho<H: Home>(b: &Bench<H>, n: usize, m: usize, count: usize) -> Result<Outcome> {
    let (r, span) = (b.arange(m)?, (n - m + 1) as i32);
    let rows = (b.hash(&[count, 1, 1], 1)? % span + r.insert_axis(1)).eval()?;
    let cols = (b.hash(&[count, 1, 1], 2)? % span + &r).eval()?;
    let u = (r.cast::<f32>() * (1.0 / m as f32) - 0.5).square();
    let r2 = u.insert_axis(1) + &u;
    let probe = (cis(&r2 * 20.0) * (&r2 * -8.0).exp()).eval()?;
    let truth = cis(b.noise(&[n, n], 3)?.into()).eval()?;
    let amp = (truth.gather([&rows, &cols]) * &probe).fft([1, 2]).abs().eval()?;
    let mut weight = b.zeros::<f32>(&[n, n])?;
    weight.add_at([&rows, &cols], probe.norm_sqr())?;
    let mut object = (&truth * 0.5 + b.noise(&[n, n], 4)? * 0.5).eval()?;
    let timed = b.time(|| {
        let psi = object.gather([&rows, &cols]) * &probe;
        let far = psi.fft([1, 2]);
        let revised = (&far * (&amp / (far.abs() + 1e-3))).ifft([1, 2]);
        let mut sum = b.zeros::<C32>(&[n, n])?;
        sum.add_at([&rows, &cols], probe.conj() * (revised - psi))?;
        object.update(|o| o + &sum / (&weight + 0.1))
    })?;
    b.report(timed, (object.re() + object.im()).cast())
}

/// One Richardson-Lucy iteration, which deconvolves a volume.
pub fn lucy3d<H: Home>(b: &Bench<H>, shape: [usize; 3]) -> Result<Outcome> {
    let image = (b.noise(&shape, 1)? + 1.0).eval()?;
    let [z, y, x] = [0, 1, 2].map(|i| image.fftfreq(i, 1.0 / shape[i] as f64));
    let psf = ((z.square() * 0.25 + y.square() + (x - 0.5).square()) * -0.5).exp();
    let otf = (&psf / psf.sum(..)).rfft(..).eval()?;
    let mut estimate = image.view().eval()?;
    let timed = b.time(|| {
        estimate.update(|e| {
            let blurred = (e.rfft(..) * &otf).irfft(.., shape[2]);
            let ratio = &image / (blurred + 1e-6);
            e * (ratio.rfft(..) * otf.conj()).irfft(.., shape[2])
        })
    })?;
    b.report(timed, estimate.cast())
}

/// Phase correlation: the shifts between `count` pairs of n×n images, to a fraction of a pixel.
pub fn phasecorr<H: Home>(b: &Bench<H>, count: usize, n: usize) -> Result<Outcome> {
    let first = b.noise(&[count, n, n], 1)?;
    let (k, r, m) = (b.arange(count)?, b.arange(n)?, n as i32);
    let k3 = k.reshape([count, 1, 1]);
    let moved =
        first.gather([k3.clone(), (r.insert_axis(1) - &k3 % 7 + 3) % m, (&r - &k3 % 5 + 1) % m]);
    let second = (moved + b.noise(&[count, n, n], 2)? * 0.5).eval()?;
    let mut shifts = b.zeros::<f32>(&[count, 2])?;
    let timed = b.time(|| {
        let cross = first.rfft([1, 2]).conj() * second.rfft([1, 2]);
        let c = (&cross / (cross.abs() + 1e-6)).irfft([1, 2], n);
        let peak = c.argmax([1, 2]).cast::<i32>();
        let (y, x) = (&peak / m, &peak % m);
        let at = |dy: i32, dx: i32| c.gather([k.view(), (&y + dy) % m, (&x + dx) % m]);
        let top = at(0, 0);
        let fits =
            [(&y, at(-1, 0), at(1, 0)), (&x, at(0, -1), at(0, 1))].map(|(p, before, after)| {
                ((p + m / 2) % m - m / 2).cast::<f32>()
                    + (&before - &after) / ((&before + &after - &top * 2.0) * 2.0)
            });
        shifts = stack(1, fits).eval()?;
        Ok(())
    })?;
    b.report(timed, shifts.cast())
}

/// Tomography: filtered back-projection of a sinogram onto an n×n image.
pub fn fbp<H: Home>(b: &Bench<H>, n: usize, angles: usize) -> Result<Outcome> {
    let (bins, padded) = (3 * n / 2, 4 * n);
    let s = (b.arange(bins)?.cast::<f32>() * (2.0 / bins as f32) - 1.0).eval()?;
    let sinogram = (b.noise(&[angles, bins], 1)? * 0.01 + (s.square() * -8.0).exp()).eval()?;
    let ramp = (b.arange(padded / 2 + 1)?.cast::<f32>() * (2.0 / padded as f32)).eval()?;
    let a = b.arange(angles)?.reshape([angles, 1, 1]).eval()?;
    let theta = a.cast::<f32>() * (PI / angles as f32);
    let (cos, sin) = (theta.cos(), theta.sin()).eval()?;
    let x = (b.arange(n)?.cast::<f32>() - (n / 2) as f32).eval()?;
    let mut image = b.zeros::<f32>(&[n, n])?;
    let timed = b.time(|| {
        let spectrum = sinogram.rfft(Fft::over(1).lengths([padded]));
        let filtered = (spectrum * &ramp).irfft(1, padded).slice(s![.., ..bins]);
        let t = &x * &cos + x.insert_axis(1) * &sin + (bins / 2) as f32;
        let (i, w) = (t.floor().cast::<i32>(), &t - t.floor());
        let (left, right) =
            (filtered.gather([a.view(), i.clone()]), filtered.gather([a.view(), i + 1]));
        image = ((&left + (right - &left) * w).sum(0) * (PI / (2 * angles) as f32)).eval()?;
        Ok(())
    })?;
    // A position along the detector is only as exact as an f32 of its size, and a compiler that fuses
    // a multiply and an add rounds it otherwise. The filtered data change wholly from bin to bin.
    let rounding = 2.0 * bins as f64 * f64::from(f32::EPSILON);
    b.within(b.tolerance.max(rounding)).report(timed, image.cast())
}

/// Wiener filtering of `count` n×n maps with uneven noise, by 50 conjugate-gradient iterations.
pub fn wiener<H: Home>(b: &Bench<H>, count: usize, n: usize) -> Result<Outcome> {
    let data = (b.noise(&[count, n, n], 1)? + 0.2).eval()?;
    let hits = b.noise(&[n, n], 2)?;
    let inv_noise = hits.greater(-0.3).select(&hits + 1.0, 0.0).eval()?;
    let half = hits.slice(s![.., ..n / 2 + 1]);
    let k2 = half.fftfreq(0, 1.0).square() + half.rfftfreq(1, n, 1.0).square();
    let inv_signal = (k2 * 100.0 + 0.05).eval()?;
    let mut x = b.zeros::<f32>(&[count, n, n])?;
    let timed = b.time(|| {
        x.fill(0.0)?;
        let mut r = (&data * &inv_noise).eval()?;
        let (mut p, mut rr) = (r.view(), r.square().sum(Keep([1, 2]))).eval()?;
        let mut iteration = || {
            let ap = (p.rfft([1, 2]) * &inv_signal).irfft([1, 2], n) + &inv_noise * &p;
            let alpha = &rr / (&p * &ap).sum(Keep([1, 2]));
            (&mut x, &mut r).update(|(x, r)| (x + &alpha * &p, r - &alpha * &ap))?;
            let next = r.square().sum(Keep([1, 2])).eval()?;
            p.update(|p| &r + &next / &rr * p)?;
            // A repeated body writes its state in place.
            if b.is_scoped() {
                return rr.assign(&next);
            }
            rr = next;
            Ok(())
        };
        match b.is_scoped() {
            true => ndcuda::iterate(50, |_| iteration()),
            false => (0..50).try_for_each(|_| iteration()),
        }
    })?;
    b.report(timed, x.cast())
}
