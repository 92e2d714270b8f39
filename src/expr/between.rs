//! The point between two values, for medians, quantiles and interpolation.
//!
//! The usual formulas go wrong at the extremes. `a + (b - a) * t` overflows for `±3e38` in `f32`,
//! and is NaN if `a` is infinite. `a * (1 - t) + b * t` has neither fault, but can turn 255 and 255
//! into 254.99998. So the first is used wherever its result is finite, and the second elsewhere.

use super::formula::{Formula, apply, real};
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
    let is_early = f.less(share, &real(share.dtype, 0.5))?;
    let (near, far) = (f.select(&is_early, from, to)?, f.select(&is_early, to, from)?);
    let share = f.select(&is_early, share, &f.sub(&real(share.dtype, 1.0), share)?)?;
    let stepped = f.add(&near, &f.mul(&f.sub(&far, &near)?, &share)?)?;
    let point = finite_or_weighted(f, &stepped, [&near, &far], &share)?;
    f.select(&f.equal(&share, &real(share.dtype, 0.0))?, &near, &point)
}

/// The point half way between two real values. Like NumPy's median, it is rounded only once.
pub(super) fn midpoint(f: Formula, ends: [&NodeRef; 2]) -> Result<NodeRef> {
    let half = real(ends[0].dtype, 0.5);
    finite_or_weighted(f, &f.mul(&f.add(ends[0], ends[1])?, &half)?, ends, &half)
}

/// `point` where it is finite, and elsewhere the weighted sum of the ends.
fn finite_or_weighted(
    f: Formula,
    point: &NodeRef,
    [from, to]: [&NodeRef; 2],
    share: &NodeRef,
) -> Result<NodeRef> {
    let rest = f.sub(&real(share.dtype, 1.0), share)?;
    let weighted = f.add(&f.mul(from, &rest)?, &f.mul(to, share)?)?;
    f.select(&apply(Unary::IsFinite, point), point, &weighted)
}
