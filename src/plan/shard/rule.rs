//! The one rule for the sharding of a result, which `docs/sharding.md` lists.
//!
//! It depends only on shapes, the operands' shardings and the devices' weights, so every process
//! comes to the same answer. New arrays always follow it. Values inside an expression follow it
//! unless `choose` finds a split that takes less time.

use std::cell::Cell;
use std::cmp::Reverse;
use std::ops::Range;

use super::nodes::Order;
use crate::array::Sharding;
use crate::graph::ops::{Concat, Transform};
use crate::graph::{Kind, Node, NodeRef, Operation};
use crate::ir::Direction;
use crate::layout::{self, AxisStep, Dims, IndexMap};
use crate::runtime::Weights;
use crate::shared_sort::SharedSort;

/// Whether each device has the whole of an axis of an expression. For a sharded expression of more
/// than a few hundred nodes it says no without looking, so that building one stays linear.
pub(crate) fn is_whole_along(x: &NodeRef, axis: usize) -> bool {
    const MOST_NODES: usize = 256;
    let Some(first) = x.first_array() else { return false };
    let Kind::Sharded(first) = &first.kind else { return true };
    let (mut order, seen) = (Order::default(), Cell::new(0));
    let root = order.add(x, |_| seen.replace(seen.get() + 1) >= MOST_NODES);
    seen.get() <= MOST_NODES
        && of_all(&order, of_leaf, &first.devices.weights())[root].axis() != Some(axis)
}

/// Whether the rule gives each of some expressions the sharding that it gives its partner.
pub(in crate::plan) fn split_alike(roots: &[NodeRef], partners: &[NodeRef]) -> bool {
    let Some(first) = roots.iter().find_map(|root| root.first_array()?.shards()) else {
        return true;
    };
    let order = Order::of(roots.iter().chain(partners));
    let all = of_all(&order, of_leaf, &first.devices.weights());
    roots.iter().zip(partners).all(|(x, y)| all[order.position(x)] == all[order.position(y)])
}

/// The sharding of a leaf of the caller's expression.
fn of_leaf(node: &NodeRef) -> Sharding {
    node.shards().map_or(Sharding::Replicated, |array| array.sharding.clone())
}

/// The sharding of every node, in order. `leaf` gives those of the nodes without arguments.
pub(super) fn of_all(
    order: &Order,
    leaf: impl Fn(&NodeRef) -> Sharding,
    weights: &Weights,
) -> Vec<Sharding> {
    let mut all = Vec::<Sharding>::with_capacity(order.nodes.len());
    for node in &order.nodes {
        let args = Vec::from_iter(node.args.iter().map(|arg| all[order.position(arg)].clone()));
        all.push(if args.is_empty() { leaf(node) } else { of(node, &args, weights) });
    }
    all
}

/// The sharding of a node, given those of its arguments.
pub(super) fn of(node: &Node, args: &[Sharding], weights: &Weights) -> Sharding {
    let shape = &node.shape[..];
    let balanced = |axis| Sharding::balanced(shape, axis, weights);
    // The arguments that are split, each with its sharding and its split axis.
    let splits = || node.args.iter().zip(args).filter_map(|(x, own)| Some((x, own, own.axis()?)));
    let largest_first = |split: &(&NodeRef, &Sharding, usize)| Reverse(split.0.len());
    let (Some((operand, first, axis)), Some(operation)) = (splits().next(), node.operation())
    else {
        return Sharding::Replicated;
    };
    match operation {
        Operation::Map(_) => {
            let added = |x: &NodeRef| shape.len() - x.shape.len();
            let unstretched = splits().filter(|&(x, _, at)| x.shape[at] == shape[at + added(x)]);
            let largest = unstretched.min_by_key(largest_first);
            largest.map_or(Sharding::Replicated, |(x, own, _)| own.moved(|axis| axis + added(x)))
        }
        Operation::View(_) | Operation::Reshape(_) | Operation::Concat(_) if node.len() == 0 => {
            Sharding::Replicated
        }
        Operation::View(map) => view(first, map, weights),
        Operation::Reshape(_) => balanced(reshape(&operand.shape, axis, shape).1),
        &Operation::Concat(Concat { axis: joined }) => match splits().min_by_key(largest_first) {
            Some((_, largest, axis)) if axis != joined => largest.clone(),
            _ => balanced(joined),
        },
        Operation::Extend(_) if shape[axis] != operand.shape[axis] => balanced(axis),
        Operation::Reduce(_) | Operation::ArgReduce(_) if shape[axis] == 1 => Sharding::Replicated,
        Operation::Gather(_) => gather(node, args, weights),
        Operation::Fft(transform) => match route(node, transform, axis, weights.count()) {
            Route::Local => first.clone(),
            Route::Across(to) => balanced(to),
            Route::Long => balanced(axis),
        },
        Operation::Contraction(of) => {
            let mut kept =
                splits().filter(|&(x, _, at)| !of.summed.has(at) && x.shape[at] == shape[at]);
            kept.next().map_or(Sharding::Replicated, |(_, own, _)| own.clone())
        }
        // A line of a recurrence is walked by one device.
        Operation::Recurrence(walk) => {
            let others = (0..shape.len()).filter(|&axis| axis != walk.axis);
            match splits().filter(|split| split.2 != walk.axis).min_by_key(largest_first) {
                Some((_, largest, _)) => largest.clone(),
                None => longest(shape, others).map_or(Sharding::Replicated, balanced),
            }
        }
        Operation::AddAt(_) | Operation::Either(_) => args[0].clone(),
        // A routine works on whole core axes, so only a batch axis can be split.
        Operation::Routine(routine) => {
            let batch = shape.len() - routine.core_axes();
            match splits().filter(|split| split.2 < batch).min_by_key(largest_first) {
                Some((_, largest, _)) => largest.clone(),
                None => longest(shape, 0..batch).map_or(Sharding::Replicated, balanced),
            }
        }
        Operation::Extend(_)
        | Operation::Reduce(_)
        | Operation::ArgReduce(_)
        | Operation::Cumsum(_)
        | Operation::LaterResult(_) => first.clone(),
    }
}

/// A gather is split as its source is, unless that axis is indexed; then as its indices are.
///
/// If those are replicated, as coordinates made from `indices` are, a result that is larger than a
/// shard of the source is split all the same. When the indices have the source's length along its
/// split axis, as for a warp of an image, the result has the source's ranges.
fn gather(node: &Node, args: &[Sharding], weights: &Weights) -> Sharding {
    let (source, points) = (&node.args[0], &node.args[1].shape);
    let (indices, split) = (&args[1..], args[0].axis());
    match (split, of_indices(indices, split)) {
        (Some(axis), _) if axis >= indices.len() => {
            args[0].moved(|_| axis - indices.len() + points.len())
        }
        (Some(axis), Sharding::Replicated) if node.len() > source.len() / weights.count() => {
            let balanced = |axis| Sharding::balanced(&node.shape, axis, weights);
            match points.get(axis) == Some(&source.shape[axis]) {
                true => args[0].clone(),
                false => longest(points, 0..points.len()).map_or(Sharding::Replicated, balanced),
            }
        }
        (_, own) => own,
    }
}

/// The one sharding that some index arrays are brought to. The array for the source's `split` axis
/// has the first say, since its indices may all be local where they are.
pub(super) fn of_indices(indices: &[Sharding], split: Option<usize>) -> Sharding {
    first_split(split.and_then(|axis| indices.get(axis)).into_iter().chain(indices))
}

/// The first of some shardings that is split, or else a replicated one.
pub(super) fn first_split<'a>(shardings: impl IntoIterator<Item = &'a Sharding>) -> Sharding {
    shardings
        .into_iter()
        .find(|sharding| sharding.axis().is_some())
        .map_or(Sharding::Replicated, Sharding::clone)
}

/// The first of the longest among some axes, unless none is longer than 1.
pub(super) fn longest(shape: &[usize], axes: impl Iterator<Item = usize>) -> Option<usize> {
    axes.filter(|&axis| shape[axis] > 1).min_by_key(|&axis| Reverse(shape[axis]))
}

/// The axes of a view that run along one axis of its source, the one that spans the most first.
/// There are several for `windows`, and for a reshape that divides an axis.
pub(super) fn by_span(map: &IndexMap, axis: usize) -> Dims {
    let mut moving: Dims = map.moving(axis).collect();
    moving.order_by_key(|&at| Reverse(span(map, at)));
    moving
}

/// How far apart in its source the first and the last element along an axis of a view are.
pub(super) fn span(map: &IndexMap, axis: usize) -> usize {
    map.steps[axis].by.unsigned_abs() * map.shape[axis].saturating_sub(1)
}

/// The sharding of a view. A plain slice of the split axis leaves each element where it is.
pub(super) fn view(source: &Sharding, map: &IndexMap, weights: &Weights) -> Sharding {
    let Some((axis, ranges)) = source.along() else { return Sharding::Replicated };
    let balanced = |axis| Sharding::balanced(&map.shape, axis, weights);
    // An axis of length 1 moves nothing, but a permutation still says what becomes of it.
    let is_own = |step: &AxisStep| step.axis == axis && step.by != 0;
    let is_unit = ranges.iter().all(|range| range.end <= 1);
    if let Some(own) = map.steps.iter().position(is_own).filter(|&at| is_unit && map.shape[at] == 1)
    {
        return source.moved(|_| own);
    }
    match by_span(map, axis)[..] {
        [only] => {
            let (origin, by) = (map.origin[axis], map.steps[only].by);
            let ranges = ranges.iter().map(|range| preimage(range, origin, by, map.shape[only]));
            Sharding::Along { axis: only, ranges: ranges.collect() }
        }
        [widest, ..] => balanced(widest),
        [] => longest(&map.shape, (0..map.shape.len()).filter(|&at| map.steps[at].by != 0))
            .map_or(Sharding::Replicated, balanced),
    }
}

/// The `i` below `len` for which `origin + i * by` lies in `range`.
fn preimage(range: &Range<usize>, origin: isize, by: isize, len: usize) -> Range<usize> {
    let steps = |distance: isize| (distance.max(0) as usize).div_ceil(by.unsigned_abs()).min(len);
    let (start, end) = (range.start as isize, range.end as isize);
    match by > 0 {
        true => steps(start - origin)..steps(end - origin),
        false => steps(origin + 1 - end)..steps(origin + 1 - start),
    }
}

/// An axis of a reshape's source and one of its result that start at the same place, in that the
/// axes before each have as many elements. The source's is the `split` one if it can be, and else
/// the nearest before it. For `[4, 6, 5]` to `[24, 5]` it is `(0, 0)` with a split of 0 or 1, and
/// `(2, 1)` with a split of 2. The reshape has more than one element.
pub(super) fn reshape(source: &[usize], split: usize, shape: &[usize]) -> (usize, usize) {
    let partner = |axis: usize| {
        let before = layout::count(&source[..axis]);
        (0..shape.len()).find(|&at| shape[at] > 1 && layout::count(&shape[..at]) == before)
    };
    let axes = (0..=split).rev().chain(split..source.len()).filter(|&axis| source[axis] > 1);
    axes.filter_map(|axis| Some((axis, partner(axis)?))).next().unwrap_or((split, 0))
}

/// How a transform deals with the split axis.
#[derive(Clone, Copy)]
pub(super) enum Route {
    /// The split axis is not transformed, so each device works alone.
    Local,
    /// An all-to-all moves the split to this axis.
    Across(usize),
    /// No other axis can take the split, so the axis is factored into two. See `long`.
    Long,
}

pub(super) fn is_forward(transform: &Transform) -> bool {
    transform.form.direction() == Direction::Forward
}

pub(super) fn route(node: &Node, transform: &Transform, split: usize, count: usize) -> Route {
    let (from, to) = (&node.args[0].shape, &node.shape);
    let len = from[split].max(to[split]);
    if !transform.axes.contains(&split) || len == 1 {
        return Route::Local;
    }
    // A forward transform looks for the next axis after the split one, going round the end. An
    // inverse looks the other way, and so undoes the move.
    let rank = to.len();
    let step = if is_forward(transform) { 1 } else { rank - 1 };
    let mut others = (1..rank).map(|distance| (split + distance * step) % rank);
    if let Some(next) = others.find(|axis| transform.axes.contains(axis) && to[*axis] > 1) {
        return Route::Across(next);
    }
    match longest(to, (0..rank).filter(|&axis| axis != split)) {
        Some(batch) if to[batch] >= count || factor(len).is_none() => Route::Across(batch),
        _ => Route::Long,
    }
}

/// The largest factor of `len` up to its square root, unless that is 1.
pub(super) fn factor(len: usize) -> Option<usize> {
    // Longer axes than 2^48 fit no machine, and must not take long to refuse.
    (2..=len.isqrt().min(1 << 24)).rev().find(|&factor| len.is_multiple_of(factor))
}
