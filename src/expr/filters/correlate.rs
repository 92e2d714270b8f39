//! Weighted sums of windows: written out, or by FFT.

use super::super::axes::AxisList;
use super::super::fft::{Fft, transform};
use super::super::formula::{Formula, apply, constant, real};
use super::super::next_fast_len;
use super::{Window, too_wide};
use crate::element::DType;
use crate::error::{Error, Result};
use crate::graph::ops::Border;
use crate::graph::{Node, NodeRef};
use crate::ir::{self, Fold, Form, Unary};
use crate::layout::{AxisStep, Dims, IndexMap};

const MAX_WIDTH: usize = 1 << 28;
const MAX_SIGMA: usize = 1 << 16;
/// The planner writes a sum over a window out, as a stencil, if it has at most this many terms.
const STENCIL: usize = 64;
/// Up to this many terms are cut into stencils. More are one reduction, which is slower for each.
const STENCILS: usize = 8 * STENCIL;
/// About how many terms cost as much as the transforms along one axis.
const TERMS_PER_TRANSFORM: usize = 2 * STENCIL;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    Correlate,
    Convolve,
}

pub(super) fn filter(
    direction: Direction,
    x: NodeRef,
    axes: &AxisList,
    weights: NodeRef,
    border: Border,
) -> Result<NodeRef> {
    let convolves = direction == Direction::Convolve;
    let f @ Formula(op) = Formula(if convolves { "convolve" } else { "correlate" });
    let window = Window { axes: axes.resolve(op, x.shape.len())?, widths: weights.shape.clone() };
    if window.widths.len() != window.axes.len() || weights.len() == 0 {
        let why =
            format!("the weights need an axis that is not empty for each of {:?}", window.axes);
        return Err(Error::misfit(op, &x.shape, &weights.shape, &why));
    }
    if let Some(width) = window.widths.iter().find(|&&width| width > MAX_WIDTH) {
        return Err(too_wide(op, format_args!("a width of {width}"), MAX_WIDTH));
    }
    if x.len() == 0 {
        return f.cast(&x, ir::Binary::Mul.result(x.dtype, weights.dtype));
    }
    let (weights, padded) = match convolves {
        true => (reversed(f, weights)?, window.padded(f, x, border, |width| (width - 1) / 2)?),
        false => (apply(Unary::Conj, &weights), window.padded(f, x, border, |width| width / 2)?),
    };
    let long_axes = window.widths.iter().filter(|&&width| width > 1).count();
    match padded.dtype.is_float() && window.len() > TERMS_PER_TRANSFORM * long_axes.max(1) {
        true => by_transforms(f, padded, &window, weights),
        false => by_sums(f, padded, &window, &weights),
    }
}

fn reversed(f: Formula, weights: NodeRef) -> Result<NodeRef> {
    let axes: Dims = (0..weights.shape.len()).collect();
    Node::flip(f.0, weights, &axes)
}

fn by_sums(f: Formula, padded: NodeRef, window: &Window, weights: &NodeRef) -> Result<NodeRef> {
    let rank = padded.shape.len();
    sum_of_products(f, &window.view(f.0, padded)?, weights, rank)
}

/// `windows` has `rank` axes, and then those of `weights`, over which the sum goes.
fn sum_of_products(
    f: Formula,
    windows: &NodeRef,
    weights: &NodeRef,
    rank: usize,
) -> Result<NodeRef> {
    let is_cut = (STENCIL + 1..=STENCILS).contains(&weights.len());
    let Some(axis) = weights.shape.iter().position(|&width| width > 1).filter(|_| is_cut) else {
        let axes: Dims = (rank..windows.shape.len()).collect();
        return f.fold(Fold::Sum, &f.mul(windows, weights)?, &axes);
    };
    let width = weights.shape[axis];
    let parts = width.div_ceil((STENCIL / (weights.len() / width)).max(1));
    let part = |number: usize| {
        let range = number * width / parts..(number + 1) * width / parts;
        let windows = f.narrow(windows, rank + axis, range.clone())?;
        sum_of_products(f, &windows, &f.narrow(weights, axis, range)?, rank)
    };
    (1..parts).try_fold(part(0)?, |sum, number| f.add(&sum, &part(number)?))
}

/// A circular correlation that is at least as long as `padded`, so that no window wraps round.
fn by_transforms(
    f: Formula,
    padded: NodeRef,
    window: &Window,
    weights: NodeRef,
) -> Result<NodeRef> {
    // Each axis of the weights goes where it applies.
    let mut map = IndexMap::permute(&weights.shape, 0..0);
    for axis in 0..padded.shape.len() {
        let own = window.axes.iter().position(|&listed| listed == axis);
        map = map.insert(axis);
        if let Some(own) = own {
            map.shape[axis] = weights.shape[own];
            map.steps[axis] = AxisStep { axis: own, by: 1 };
        }
    }
    let weights = Node::view(f.0, apply(Unary::Conj, &weights), map)?;

    let mut axes: Dims = window.sides().filter(|side| side.1 > 1).map(|side| side.0).collect();
    axes.sort_unstable();
    // Real transforms are fastest at even lengths.
    let lengths: Dims =
        axes.iter().map(|&axis| 2 * next_fast_len(padded.shape[axis].div_ceil(2))).collect();
    let [forward, inverse] = match padded.dtype.is_complex() || weights.dtype.is_complex() {
        true => [ir::Direction::Forward, ir::Direction::Inverse].map(Form::Full),
        false => [Form::ToHalf, Form::FromHalf { len: lengths[axes.len() - 1] }],
    };
    let run = |form, x| transform(f.0, form, x, Fft::over(&axes[..]).lengths(&lengths));
    let shape = padded.shape.clone();
    let product = f.mul(&run(forward, padded)?, &apply(Unary::Conj, &run(forward, weights)?))?;
    window.sides().try_fold(run(inverse, product)?, |x, (axis, width)| {
        f.narrow(&x, axis, 0..shape[axis] + 1 - width)
    })
}

pub(super) fn gaussian(x: NodeRef, axes: &AxisList, sigma: f64, border: Border) -> Result<NodeRef> {
    let f @ Formula(op) = Formula("gaussian_filter");
    let axes = axes.resolve(op, x.shape.len())?;
    if sigma.is_nan() || sigma < 0.0 {
        return Err(Error::invalid(op, format!("sigma is {sigma:?}, and must be 0 or more")));
    }
    if sigma > MAX_SIGMA as f64 {
        return Err(too_wide(op, format_args!("a sigma of {sigma:?}"), MAX_SIGMA));
    }
    let radius = (4.0 * sigma + 0.5) as usize;
    if radius == 0 || x.len() == 0 {
        return Ok(x);
    }
    let weights = bell(f, &x, sigma, radius)?;
    axes.into_iter().try_fold(x, |x, axis| {
        let window = Window { axes: [axis][..].into(), widths: weights.shape.clone() };
        by_sums(f, window.padded(f, x, border, |_| radius)?, &window, &weights)
    })
}

/// A Gaussian at the whole numbers up to `radius` from its middle, with a sum of 1.
fn bell(f: Formula, x: &NodeRef, sigma: f64, radius: usize) -> Result<NodeRef> {
    let (width, rate) = (2 * radius + 1, -0.5 / (sigma * sigma));
    let heights = (0..width).map(|at| (rate * (at as f64 - radius as f64).powi(2)).exp());
    let total: f64 = heights.clone().sum();
    if width <= STENCILS {
        // A stencil gets a few constants among its arguments, where they take no registers.
        let parts = heights.map(|height| f.reshape(&real(x.dtype, height / total), &[1]));
        return Node::concat(f.0, 0, parts.collect::<Result<_>>()?);
    }
    let index = f.cast(&Node::iota(f.0, width, Some(x))?, DType::F64)?;
    let distance = f.sub(&index, &constant(radius as f64))?;
    let heights = apply(Unary::Exp, &f.mul(&f.mul(&distance, &distance)?, &constant(rate))?);
    f.cast(&f.div(&heights, &constant(total))?, x.dtype.real())
}
