//! Transforms of many shapes, axes and types beside bare cuFFT, and whole convolutions.

use ndcuda::prelude::*;
use rayon::prelude::*;

use crate::Result;
use crate::data::{self, fingerprint};
use crate::floors::{Bare, Form, Transform};
use crate::report::Report;
use crate::table::{PEERS, Row};
use crate::timing::{ours, race};

const CUFFT: &str = "bare cuFFT";
/// A case of the sweep has about this many bytes, which no cache holds, unless it is a small one.
const BYTES: usize = 256 << 20;

pub fn convolutions(device: &Device, report: &mut Report) -> Result<()> {
    convolution::<f32>(device, report, [2048, 256, 256], 1, [1.4, 2.8])?;
    convolution::<f64>(device, report, [256; 3], 0, [1.2, 2.0])
}

/// Over the axes from `first` on, with a factor for each bin.
fn convolution<T: Real>(
    device: &Device,
    report: &mut Report,
    shape: [usize; 3],
    first: usize,
    [plain_target, target]: [f64; 2],
) -> Result<()> {
    let (bits, axes) = (8 * size_of::<T>(), Vec::from_iter(first..3));
    let (x, k) =
        (data::complex::<T>(device, &shape, 1)?, data::complex::<T>(device, &shape[first..], 2)?);
    let (lengths, batch) = (shape[first..].to_vec(), shape[..first].iter().product());
    let bare =
        Transform { form: Form::Complex, double: bits == 64, lengths, batch, interleaved: false };
    let filter = || (x.fft(&axes[..]) * &k).ifft(&axes[..]).eval();
    let [plain, floor, time] = race([
        ours(device, || x.fft(&axes[..]).eval()),
        Bare::new(device)?.fft(&bare)?,
        ours(device, filter),
    ])?;
    let what =
        if first == 0 { format!("256³ f{bits}") } else { format!("{batch} × 256² f{bits}") };
    report.push(
        Row::new(format!("FFT of {what}"), plain)
            .beside(CUFFT, floor)
            .speed(plain_target, &[CUFFT]),
    );
    let key = format!("convolution:{bits}:{first}:{}", shape[0]);
    let row = Row::new(format!("`ifft(fft(x)*k)` of {what}"), time).speed(target, PEERS);
    report.push(row.with_peers(key, fingerprint(&filter()?)?));
    Ok(())
}

fn cases() -> Vec<Transform> {
    use Form::{Complex, FromHalf, ToHalf};
    let rows: &[&[usize]] = &[
        &[5],
        &[8],
        &[16],
        &[32],
        &[100],
        &[128],
        &[243],
        &[343],
        &[512],
        &[1000],
        &[1009],
        &[2048],
        &[3000],
        &[4096],
        &[6561],
        &[8192],
        &[16384],
    ];
    let real_rows: &[&[usize]] = &[&[16], &[64], &[375], &[1024], &[4410], &[16384]];
    let columns: &[&[usize]] = &[&[4], &[64], &[360], &[1024], &[2048], &[4096], &[8192]];
    let several: &[&[usize]] = &[
        &[32, 32],
        &[128, 128],
        &[480, 640],
        &[2048, 2048],
        &[4096, 4096],
        &[8192, 8192],
        &[257, 256],
        &[64; 3],
        &[210; 3],
    ];
    let real_several: &[&[usize]] = &[&[256, 256], &[1080, 1920], &[4096, 4096], &[192; 3]];
    let small: &[&[usize]] = &[&[1024], &[512, 512], &[48; 3]];
    let families = [
        (rows, &[Complex][..], false, BYTES),
        (real_rows, &[ToHalf, FromHalf], false, BYTES),
        (columns, &[Complex], true, BYTES),
        (several, &[Complex], false, BYTES),
        (real_several, &[ToHalf, FromHalf], false, BYTES),
        (small, &[Complex], false, 0),
    ];
    let mut cases = Vec::new();
    for (shapes, forms, interleaved, bytes) in families {
        for (&lengths, &form) in
            shapes.iter().flat_map(|lengths| forms.iter().map(move |form| (lengths, form)))
        {
            cases.extend([false, true].map(|double| {
                let size = 4 << usize::from(double) << usize::from(form == Complex);
                let batch = (bytes / size / lengths.iter().product::<usize>()).max(1);
                Transform { form, double, lengths: lengths.to_vec(), batch, interleaved }
            }));
        }
    }
    cases
}

type Call = Box<dyn Fn() -> ndcuda::Result<()>>;

fn call<T: Real>(device: &Device, case: &Transform) -> ndcuda::Result<Call> {
    let (mut shape, len) = (case.lengths.clone(), case.lengths[case.lengths.len() - 1]);
    shape.insert(if case.interleaved { shape.len() } else { 0 }, case.batch);
    let axes =
        Vec::from_iter((0..case.lengths.len()).map(|axis| axis + usize::from(!case.interleaved)));
    if case.form == Form::ToHalf {
        let x = data::real::<T>(device, &shape, 1)?;
        return Ok(Box::new(move || x.rfft(&axes[..]).eval().map(drop)));
    }
    let is_half = case.form == Form::FromHalf;
    shape[axes[axes.len() - 1]] = if is_half { len / 2 + 1 } else { len };
    let x = data::complex::<T>(device, &shape, 1)?;
    Ok(Box::new(move || match is_half {
        true => x.irfft(&axes[..], len).eval().map(drop),
        false => x.fft(&axes[..]).eval().map(drop),
    }))
}

/// Only a summary and the slowest cases become rows. Every case is shown as it is measured.
pub fn sweep(device: &Device, report: &mut Report) -> Result<()> {
    const SHOWN: usize = 3;
    let call = |case: &Transform| {
        if case.double { call::<f64>(device, case) } else { call::<f32>(device, case) }
    };
    // This compiles the kernels side by side.
    cases().par_iter().try_for_each(|case| call(case)?())?;
    let (bare, mut rows) = (Bare::new(device)?, Vec::new());
    for case in cases() {
        let [time, floor] = race([ours(device, call(&case)?), bare.fft(&case)?])?;
        let row = Row::new(case.to_string(), time).beside(CUFFT, floor).speed(0.95, &[CUFFT]);
        crate::output::progress(format!("  {}", row.summary()));
        rows.push((floor.median / time.median, row));
    }
    rows.sort_by(|one, other| one.0.total_cmp(&other.0));
    let mean = (rows.iter().map(|row| row.0.ln()).sum::<f64>() / rows.len() as f64).exp();
    let slow = rows.iter().filter(|row| row.0 < 0.95).count();
    let summary = format!(
        "Of {} cases, {slow} are under 0.95×; the geometric mean is {mean:.2}×",
        rows.len()
    );
    for (number, (_, row)) in rows.into_iter().take(SHOWN.max(slow)).enumerate() {
        report.push(if number == 0 { row.noting(summary.clone()) } else { row });
    }
    Ok(())
}
