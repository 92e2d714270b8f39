//! Sorting, selection and counting. The twins are in `python/operations/sorting.py`.

use ndcuda::Result;
use ndcuda::prelude::*;

use crate::data::{self, fingerprint};
use crate::report::Report;
use crate::table::{PEERS, Row};
use crate::timing::{ours, race};

const LEN: usize = 1 << 27;
/// The least lead over the fastest peer: of medians and histograms, and of the rest.
const AHEAD: f64 = 1.5;
const LEVEL: f64 = 0.9;

fn row<T: Element>(
    (twin, work, lead): (&str, &str, f64),
    device: &Device,
    call: impl Fn() -> Result<DeviceArray<T>>,
) -> crate::Result<Row> {
    let [time] = race([ours(device, &call)])?;
    let mut result = fingerprint(&call()?.cast::<f64>().eval()?)?;
    // Peers round differently where they interpolate or add in single precision.
    result.tolerance = 1e-4;
    Ok(Row::new(work, time).speed(lead, PEERS).with_peers(format!("sorting:{twin}"), result))
}

pub fn rows(device: &Device, report: &mut Report) -> crate::Result<()> {
    let x = data::real::<f32>(device, &[LEN], 1)?;
    let lines = data::real::<f32>(device, &[65536, 1024], 1)?;
    let frames = data::real::<f32>(device, &[101, 1024, 1024], 1)?;
    let table = data::real::<f32>(device, &[65536], 2)?.sort(0).eval()?;
    let levels = ((&x + 0.5) * 4096.0).cast::<i32>().eval()?;
    let weights = data::real::<f32>(device, &[LEN], 2)?;
    macro_rules! rows {
        ($($twin:literal, $work:literal, $lead:ident: $call:expr;)*) => {$(
            report.push(row(($twin, $work, $lead), device, || $call)?);
        )*};
    }
    rows! {
        "sort", "Sort of 2²⁷ f32", LEVEL: x.sort(0).eval();
        "argsort", "Argsort of 2²⁷ f32", LEVEL: x.argsort(0).eval();
        "sort_rows", "Sort of 65,536 rows of 1,024 f32", LEVEL: lines.sort(1).eval();
        "argsort_rows", "Argsort of the same rows", LEVEL: lines.argsort(1).eval();
        "top", "The greatest 100 of 2²⁷ f32", LEVEL: x.top_k(0, 100).eval().map(|both| both.0);
        "top_rows", "The greatest 16 of each of those rows", LEVEL:
            lines.top_k(1, 16).eval().map(|both| both.0);
        "search", "`searchsorted` of 2²⁷ f32 in 65,536", LEVEL: table.searchsorted(&x).eval();
        "median", "Median of 2²⁷ f32", AHEAD: x.median(0).eval();
        "median_rows", "Medians of 65,536 rows of 1,024 f32", AHEAD: lines.median(1).eval();
        "median_frames", "Median of 101 frames of 1024² f32", AHEAD: frames.median(0).eval();
        "nonzero", "`nonzero` of `x > 0.4`, 2²⁷ f32", LEVEL:
            x.greater(0.4).nonzero().map(|mut axes| axes.remove(0));
        "extract", "`x[x > 0]`, 2²⁷ f32", LEVEL: x.extract(x.greater(0.0));
        "unique", "`unique` of 2²⁷ i32 with 4,096 values", LEVEL: levels.unique();
        "histogram", "Histogram of 2²⁷ f32 in 256 bins", AHEAD: x.histogram(256, -0.5..=0.5).eval();
        "bincount", "`bincount` of 2²⁷ i32 in 4,096 bins", AHEAD: levels.bincount(4096).eval();
        "weighted", "The same with f32 weights", AHEAD:
            levels.bincount_weighted(4096, &weights).eval();
    }
    Ok(())
}
