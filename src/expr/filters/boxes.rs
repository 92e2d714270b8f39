//! The mean, the minimum and the maximum of box windows, which are taken along one axis after another.

use smallvec::smallvec;

use super::super::axes::AxisList;
use super::super::formula::{Formula, real};
use super::{MAX_WIDTH, Window, too_wide};
use crate::error::{Error, Result};
use crate::graph::ops::Border;
use crate::graph::{Args, Node, NodeRef};
use crate::ir::Fold;

/// A wider window than this can be made of narrower ones, so that its time grows only with the logarithm
/// of its size. The planner chooses among blocks of this size, blocks of the root of the window's, and none.
const BLOCK: usize = 32;

/// With [`Fold::Sum`] it gives the mean.
pub(super) fn filter(
    (op, fold): (&'static str, Fold),
    x: NodeRef,
    axes: &AxisList,
    size: usize,
    border: Border,
) -> Result<NodeRef> {
    let (f, axes) = (Formula(op), axes.resolve(op, x.shape.len())?);
    if size == 0 {
        return Err(Error::invalid(op, "a window of size 0 has no elements"));
    }
    if size > MAX_WIDTH {
        return Err(too_wide(op, format_args!("a size of {size}"), MAX_WIDTH));
    }
    if x.len() == 0 || size == 1 {
        return Ok(x);
    }
    axes.into_iter().try_fold(x, |x, axis| {
        let padded = Window::along(axis, size, 1).padded(f, x, border, |width| width / 2)?;
        let by_blocks = |block: usize| sliding((f, fold, block), padded.clone(), axis, (size, 1));
        let mut ways: Args = smallvec![by_blocks(BLOCK)?];
        if size > BLOCK {
            // These can be past the limits of size, where the first is not.
            ways.extend([size.isqrt() + 1, size].into_iter().flat_map(by_blocks));
        }
        let total = Node::either(ways);
        match fold {
            Fold::Sum => f.div(&total, &real(total.dtype, size as f64)),
            _ => Ok(total),
        }
    })
}

/// Folds each run of `count` elements that lie `gap` apart. With a `block` of 32, a run of 100
/// neighbours is three blocks, which lie 32 apart, and then four more neighbours.
fn sliding(
    how @ (f, fold, block): (Formula, Fold, usize),
    x: NodeRef,
    axis: usize,
    (count, gap): (usize, usize),
) -> Result<NodeRef> {
    let len = x.shape[axis];
    if count <= block {
        let last = x.shape.len();
        return f.fold(fold, &Window::along(axis, count, gap).view(f.0, x)?, &[last]);
    }
    let (blocks, rest) = (count / block, count % block);
    let each = sliding(how, f.narrow(&x, axis, 0..len - rest * gap)?, axis, (block, gap))?;
    let most = sliding(how, each, axis, (blocks, block * gap))?;
    if rest == 0 {
        return Ok(most);
    }
    let tail = f.narrow(&x, axis, (count - rest) * gap..len)?;
    Node::binary(f.0, fold.join(), most, sliding(how, tail, axis, (rest, gap))?)
}
