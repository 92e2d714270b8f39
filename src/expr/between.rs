//! The point between two values, for medians, quantiles and interpolation.
//!
//! The usual formulas go wrong at the extremes. `a + (b - a) * t` overflows for `±3e38` in `f32`,
//! and is NaN if `a` is infinite. `a * (1 - t) + b * t` has neither fault, but can turn 255 and 255
//! into 254.99998. So the first is used wherever its result is finite, and the second elsewhere.

use super::formula::{Formula, apply, real};
use crate::element::DType;
use crate::error::Result;
use crate::graph::NodeRef;
use crate::ir::Unary;

/// The point that lies `share` of the way from `from` to `to`, where `share` is from 0 to 1.
///
/// At either end it is that end, whatever the other one is. Between equal values it is that value,
/// between an infinity and a number it is the infinity, and between opposite infinities it is NaN.
pub(super) fn between(f: Formula, [from, to]: [&NodeRef; 2], share: &NodeRef) -> Result<NodeRef> {
    if from.dtype.is_complex() {
        let part = |part| between(f, [&apply(part, from), &apply(part, to)], share);
        return f.complex(&part(Unary::Re)?, &part(Unary::Im)?);
    }
    // As NumPy does, it starts from the nearer end, so that the result never passes the other.
    let rest = f.sub(&real(share.dtype, 1.0), share)?;
    let is_early = f.less(share, &rest)?;
    let (near, far) = (f.select(&is_early, from, to)?, f.select(&is_early, to, from)?);
    let distance = f.select(&is_early, share, &rest)?;
    let stepped = f.add(&near, &f.mul(&f.sub(&far, &near)?, &distance)?)?;
    let point = finite_or_weighted(f, &stepped, [from, to], [&rest, share])?;
    f.select(&f.cast(&distance, DType::Bool)?, &point, &near)
}

/// The point half way between two real values. Like NumPy's median, it is rounded only once.
pub(super) fn midpoint(f: Formula, ends: [&NodeRef; 2]) -> Result<NodeRef> {
    let half = real(ends[0].dtype, 0.5);
    finite_or_weighted(f, &f.mul(&f.add(ends[0], ends[1])?, &half)?, ends, [&half; 2])
}

/// `point` where it is finite, and elsewhere the weighted sum of the ends.
fn finite_or_weighted(
    f: Formula,
    point: &NodeRef,
    ends: [&NodeRef; 2],
    weights: [&NodeRef; 2],
) -> Result<NodeRef> {
    let weighted = f.add(&f.mul(ends[0], weights[0])?, &f.mul(ends[1], weights[1])?)?;
    f.select(&apply(Unary::IsFinite, point), point, &weighted)
}
