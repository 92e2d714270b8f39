//! Adding overlapping windows back together.

use super::axes::check_axis;
use super::formula::{Formula, constant, zeros_outside};
use super::selection::gather_lines;
use super::sorting::rotated;
use crate::error::{Error, Result};
use crate::graph::NodeRef;
use crate::ir::Fold;

/// Each window is cut into blocks of `step` elements, so that block `q` of window `w` falls on block
/// `w + q` of the result. Each element of the result then gathers its own terms, in a fixed order.
pub(super) fn overlap_add(x: NodeRef, axis: i128, step: usize) -> Result<NodeRef> {
    let f @ Formula(op) = Formula("overlap_add");
    let refuse = || {
        let reason = format!("shape {:?} has no windows to add with step {step}", x.shape);
        Error::invalid(op, reason)
    };
    let (&size, outer) = x.shape.split_last().ok_or_else(refuse)?;
    let axis = check_axis(op, axis, outer.len())?;
    let count = outer[axis];
    if count == 0 || size == 0 || step == 0 {
        return Err(refuse());
    }
    // The step of a lone window means nothing, and so must cost nothing.
    let step = if count == 1 { size } else { step };
    let parts = size.div_ceil(step);
    let whole = f.pad(&x, outer.len(), (0, parts * step - size), zeros_outside(&x))?;
    let blocks = f.reshape(&whole, &[outer, &[parts, step]].concat())?;
    let blocks = rotated(op, blocks, axis + 1..outer.len() + 2, outer.len() - axis - 1)?;

    // `w + q` is the same either way round, so the sum can run over whichever of the two has fewer values.
    let (long, short) = if parts <= count { (axis, axis + 1) } else { (axis + 1, axis) };
    let (terms, total) = (count.min(parts), count + parts - 1);
    let padded = f.pad(&blocks, long, (terms - 1, terms - 1), zeros_outside(&x))?;
    let ahead = f.add(&f.indices(&blocks, long, total)?, &constant(terms as i64 - 1))?;
    let index = f.sub(&ahead, &f.indices(&blocks, short, terms)?)?;
    let sums = f.fold(Fold::Sum, &gather_lines(op, &padded, long, &index)?, &[short])?;

    let joined =
        f.reshape(&sums, &[&outer[..axis], &[total * step], &outer[axis + 1..]].concat())?;
    f.narrow(&joined, axis, 0..(count - 1) * step + size)
}
