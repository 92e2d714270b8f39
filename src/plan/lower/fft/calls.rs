//! Which axes one call to the FFT library can take, given how an array lies in memory.

use std::cmp::Reverse;

use crate::layout::{Dims, Layout};
use crate::shared_sort::SharedSort;

/// The library transforms at most this many axes at once.
const MAX_AXES: usize = 3;
/// A middle axis takes one call for each outer index. That beats a transposition if the calls
/// are this few, or each has this many elements.
const FEW_CALLS: usize = 4;
const LARGE_CALL: usize = 1 << 19;

/// A dense array seen as `[outer, axes.., inner]`.
pub(super) struct CallAxes {
    /// Neighbours in memory, outermost first.
    pub axes: Dims,
    pub outer: usize,
    pub inner: usize,
}

/// The axes longer than 1 as they lie in memory, outermost first, if there are no gaps.
pub(super) fn dense_order(layout: &Layout) -> Option<Dims> {
    let mut order = natural_order(&layout.shape);
    order.order_by_key(|&axis| Reverse(layout.strides[axis]));
    layout.is_ordered(order.iter().copied()).then_some(order)
}

fn natural_order(shape: &[usize]) -> Dims {
    (0..shape.len()).filter(|&axis| shape[axis] > 1).collect()
}

/// The call over the innermost run of `wanted` axes, if it is a good one. For a real transform
/// `halved` must be the innermost axis of all.
pub(super) fn call_axes(
    shape: &[usize],
    order: &[usize],
    wanted: &[usize],
    halved: Option<usize>,
) -> Option<CallAxes> {
    let end = order.iter().rposition(|axis| wanted.contains(axis))? + 1;
    let run = order[..end].iter().rev().take_while(|axis| wanted.contains(axis)).take(MAX_AXES);
    let start = end - run.count();
    let size = |axes: &[usize]| axes.iter().map(|&axis| shape[axis]).product();
    let call = CallAxes {
        axes: order[start..end].into(),
        outer: size(&order[..start]),
        inner: size(&order[end..]),
    };
    let good = match halved {
        Some(axis) => order.last() == Some(&axis),
        None => call.inner == 1 || call.outer <= FEW_CALLS || size(&order[start..]) >= LARGE_CALL,
    };
    good.then_some(call)
}

/// The order in which to lay out a copy, and its first call. Row-major is best, as the result
/// then needs no transposition back; else the wanted axes go last.
pub(super) fn arrange(
    shape: &[usize],
    wanted: &[usize],
    halved: Option<usize>,
) -> (Dims, Option<CallAxes>) {
    let mut order = natural_order(shape);
    let first = call_axes(shape, &order, wanted, halved).or_else(|| {
        order.order_by_key(|axis| (wanted.contains(axis), Some(*axis) == halved));
        call_axes(shape, &order, wanted, halved)
    });
    (order, first)
}
