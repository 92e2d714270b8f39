//! Small functions that several programs use.

use ndcuda::prelude::*;

/// Ties the lifetimes of a closure from `Expr` to `Expr`, which does not compile without that.
pub fn lambda<'a, T: Element, U: Element, P: Place, F: Fn(&Expr<'a, T, P>) -> Expr<'a, U, P>>(
    f: F,
) -> F {
    f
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
