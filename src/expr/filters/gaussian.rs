//! Gaussian blurs.
//!
//! The window grows with `sigma`, and a kernel is compiled for one width of window. So that a new
//! `sigma` seldom compiles anything, the radius is rounded up to a *reach*, of which there are few.
//! The elements between the radius and the reach are read but left out of the sum. A weight of
//! zero would not do that, as 0 times NaN is NaN.

use super::super::axes::AxisList;
use super::super::formula::{Formula, apply, constant, real};
use super::super::selection::take;
use super::correlate::{Stencils, ZeroWeights};
use super::interpolate::element;
use super::{Window, too_wide};
use crate::element::DType;
use crate::error::{Error, Result};
use crate::graph::ops::Border;
use crate::graph::{Node, NodeRef};
use crate::ir::{Edge, Unary};

const MAX_SIGMA: usize = 1 << 16;
/// Each of these reaches has a kernel of its own.
const SHORT_REACHES: [usize; 3] = [8, 16, 32];
/// A wider window is a row of stencils with this many terms each, which share their kernels.
const STENCIL: usize = 32;

/// A Gaussian at the whole numbers up to `radius` from its middle, with a sum of 1.
struct Bell {
    radius: usize,
    rate: f64,
    total: f64,
}

pub(super) fn filter(x: NodeRef, axes: &AxisList, sigma: f64, border: Border) -> Result<NodeRef> {
    let f @ Formula(op) = Formula("gaussian_filter");
    let axes = axes.resolve(op, x.shape.len())?;
    if sigma.is_nan() || sigma < 0.0 {
        return Err(Error::invalid(op, format!("sigma is {sigma:?}, and must be 0 or more")));
    }
    if sigma > MAX_SIGMA as f64 {
        return Err(too_wide(op, format_args!("a sigma of {sigma:?}"), MAX_SIGMA));
    }
    let bell = Bell::new(sigma);
    if bell.radius == 0 || x.len() == 0 {
        return Ok(x);
    }
    let short = SHORT_REACHES.into_iter().find(|&reach| reach >= bell.radius);
    axes.into_iter().try_fold(x, |x, axis| match short {
        Some(reach) => bell.by_rings(f, &f.pad(&x, axis, (reach, reach), border)?, axis, reach),
        None => bell.by_stencils(f, x, axis, border),
    })
}

impl Bell {
    fn new(sigma: f64) -> Self {
        let (radius, rate) = ((4.0 * sigma + 0.5) as usize, -0.5 / (sigma * sigma));
        let unscaled = Self { radius, rate, total: 1.0 };
        let side: f64 = (1..=radius).map(|distance| unscaled.weight(distance)).sum();
        Self { total: 1.0 + 2.0 * side, ..unscaled }
    }

    fn weight(&self, distance: usize) -> f64 {
        (self.rate * (distance as f64).powi(2)).exp() / self.total
    }

    /// Adds the two elements at each distance, from the outside in. The sum starts again from zero
    /// after each distance that is past the radius. The weights are among the kernel's arguments,
    /// where they take no registers.
    fn by_rings(&self, f: Formula, padded: &NodeRef, axis: usize, reach: usize) -> Result<NodeRef> {
        let (dtype, len) = (padded.dtype, padded.shape[axis] - 2 * reach);
        let plus = |sum: &NodeRef, at: usize| {
            let weight = real(dtype, self.weight(at.abs_diff(reach)));
            f.add(sum, &f.mul(&f.narrow(padded, axis, at..at + len)?, &weight)?)
        };
        // Every radius that is rounded up to this reach is more than the reach before it.
        let certain = SHORT_REACHES.into_iter().rfind(|&less| less < reach).unwrap_or(0) + 1;
        let zero = f.cast(&real(dtype, 0.0), dtype)?;
        let mut sum = zero.clone();
        for distance in (1..=reach).rev() {
            sum = plus(&plus(&sum, reach - distance)?, reach + distance)?;
            if distance > certain {
                sum = f.select(&constant(distance <= self.radius), &sum, &zero)?;
            }
        }
        plus(&sum, reach)
    }

    /// A sum over windows that go from `-reach` to `reach - 1`, and so make whole stencils. Their
    /// number is odd, so that the middle always has the same place in its stencil.
    fn by_stencils(&self, f: Formula, x: NodeRef, axis: usize, border: Border) -> Result<NodeRef> {
        let reach = (self.radius + 1 + STENCIL / 2).next_multiple_of(STENCIL) - STENCIL / 2;
        let index = f.cast(&Node::iota(f.0, 2 * reach, Some(&x))?, DType::F64)?;
        let distance = apply(Unary::Abs, &f.sub(&index, &constant(reach as f64))?);
        let power = f.mul(&f.mul(&distance, &distance)?, &constant(self.rate))?;
        let weights = f.div(&apply(Unary::Exp, &power), &constant(self.total))?;
        let is_within = f.less_equal(&distance, &constant(self.radius as f64))?;
        let weights = f.cast(&f.select(&is_within, &weights, &constant(0.0))?, x.dtype.real())?;

        let window = Window { axes: [axis][..].into(), widths: weights.shape.clone() };
        let stencils = Stencils { f, terms: STENCIL, zeros: ZeroWeights::AreSkipped };
        stencils.sum(padded(f, x, axis, reach, border)?, &window, &weights)
    }
}

/// `x` with `reach` more elements before it along an axis, and one fewer than that after it.
///
/// A pad that repeats the axis more than once is made of copies, whose kernels depend on its width.
/// A gather has the same kernels at any width, so it serves there. A short axis gets it at every
/// width, and then never needs both kinds of kernel.
fn padded(f: Formula, x: NodeRef, axis: usize, reach: usize, border: Border) -> Result<NodeRef> {
    let len = x.shape[axis];
    let repeats = matches!(border, Border::Edge(Edge::Wrap | Edge::Reflect | Edge::Symmetric));
    if !repeats || len > reach.max(2 * STENCIL) {
        return f.pad(&x, axis, (reach, reach - 1), border);
    }
    let index = Node::iota(f.0, len + 2 * reach - 1, Some(&x))?;
    let index = f.sub(&index, &constant(reach as i64))?;
    take(x, axis as i128, element(f, &index, len, border)?)
}
