//! Filters, interpolation and cosine transforms of images. The twins are in `python/operations`.

use ndcuda::Float;
use ndcuda::prelude::*;

use crate::Result;
use crate::data::{self, fingerprint};
use crate::report::Report;
use crate::table::{PEERS, Row};
use crate::timing::{ours, race};

const SIDE: usize = 4096;
/// The least lead over the fastest peer.
const LEAD: f64 = 1.5;

fn row<T: Float>(device: &Device, twin: &str, work: &str, x: Expr<T>) -> Result<Row> {
    let [time] = race([ours(device, || x.eval())])?;
    let row = Row::new(work, time).speed(LEAD, PEERS);
    Ok(row.with_peers(format!("image:{twin}:{SIDE}"), fingerprint(&x.eval()?)?))
}

pub fn rows(device: &Device, report: &mut Report) -> Result<()> {
    let real = |shape: &[usize], seed| data::real::<f32>(device, shape, seed);
    let (frames, image) = (real(&[4, SIDE, SIDE], 1)?, real(&[SIDE, SIDE], 1)?);
    let (small, large) = (real(&[5, 5], 2)?, real(&[63, 63], 2)?);
    // With this length and these coordinates, PyTorch's scaling to the range -1..1 is exact.
    let odd = real(&[SIDE + 1; 2], 1)?;
    let [i, j] = [0, 1].map(|axis| odd.indices(axis).cast::<f32>());
    let (u, v) = ((63.0 * &i + 2.0 * &j) / 64.0, (63.0 * j - i) / 64.0).eval()?;

    for (twin, work, x) in [
        (
            "blur",
            "Gaussian filter with σ = 4 of 4×4096² f32",
            frames.gaussian_filter([1, 2], 4.0, Pad::Edge),
        ),
        (
            "correlate",
            "5×5 correlation of 4×4096² f32",
            frames.correlate([1, 2], &small, Pad::Edge),
        ),
        (
            "convolve",
            "63×63 convolution of 4×4096² f32",
            frames.fft_convolve([1, 2], &large, Pad::Constant(0.0)),
        ),
        ("median", "5×5 median filter of 4096² f32", image.median_filter(.., 5, Pad::Edge)),
        ("warp", "Linear interpolation of 4097² f32", odd.interpolate([&u, &v], Pad::Edge)),
        ("dct", "DCT of the rows of 4×4096² f32", frames.dct(2, -1)),
        ("idct", "Inverse DCT of the rows of 4×4096² f32", frames.idct(2, -1)),
    ] {
        report.push(row(device, twin, work, x)?);
    }
    let wide = data::real::<f64>(device, &[SIDE, SIDE], 1)?;
    report.push(row(device, "dctn", "DCT over both axes of 4096² f64", wide.dct(2, ..))?);
    Ok(())
}
