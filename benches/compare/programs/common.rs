//! Small functions that several programs use.

use ndcuda::Slice;
use ndcuda::prelude::*;

pub type C32 = Complex<f32>;
pub type C64 = Complex<f64>;

/// Python's `sum`. There must be a term.
pub fn total<T: std::ops::Add<Output = T>>(terms: impl IntoIterator<Item = T>) -> T {
    terms.into_iter().reduce(|a, b| a + b).expect("a term")
}

/// Turns whole numbers into noise in [-1, 1), by a formula that is exact in f64.
pub fn scramble<P: Place>(i: Expr<'_, f64, P>) -> Expr<'_, f64, P> {
    (i % 8191.0).square() * 3571.0 % 8191.0 / 4095.5 - 1.0
}

/// The integer wavenumber of bin `i` of `n`.
pub fn mode<P: Place>(i: Expr<'_, f64, P>, n: usize) -> Expr<'_, f64, P> {
    i.less(n as f64 / 2.0).select(&i, &i - n as f64)
}

/// The indices of the first D axes, as floats.
pub fn grid<'a, const D: usize, T: Element, P: Place>(x: &Expr<'a, T, P>) -> [Expr<'a, f64, P>; D] {
    std::array::from_fn(|axis| x.indices(axis).cast::<f64>())
}

/// `exp(i * phase)`.
pub fn cis<'a, P: Place>(phase: Expr<'a, f32, P>) -> Expr<'a, Complex<f32>, P> {
    phase.cos().complex(phase.sin())
}

/// SciPy's `ndimage.correlate1d(x, w, axis, mode="nearest")`, for an `x` of three axes.
pub fn correlate1d<'a, P: Place>(
    x: Expr<'a, f32, P>,
    w: &'a Array<f32, P>,
    axis: usize,
) -> Expr<'a, f32, P> {
    let mut widths = [(0, 0); 3];
    widths[axis] = (w.len() / 2, w.len() / 2);
    (x.pad(widths, Pad::Edge).windows(axis, w.len(), 1) * w).sum(-1)
}

/// Slices for three axes: `part` on one axis and `rest` on the others.
pub fn on_axis(axis: usize, [part]: [Slice; 1], [rest]: [Slice; 1]) -> [Slice; 3] {
    std::array::from_fn(|a| if a == axis { part } else { rest })
}

/// Slices one of three axes.
pub fn along<'a, P: Place>(
    x: &Expr<'a, f64, P>,
    axis: usize,
    part: [Slice; 1],
) -> Expr<'a, f64, P> {
    x.slice(on_axis(axis, part, s![..]))
}
