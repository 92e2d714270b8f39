//! How the result of each operation is spread. It depends on shapes, the operands' spreads and the
//! number of devices alone, so every process comes to the same answer; `docs/sharding.md` lists it.

use std::cmp::Reverse;
use std::ops::Range;

use super::nodes::{self, Order};
use crate::array::Spread;
use crate::error::Result;
use crate::graph::ops::{Concat, Transform};
use crate::graph::{Args, Node, NodeRef, Operation};
use crate::ir::Direction;
use crate::layout::{self, IndexMap};
use crate::runtime::Weights;

/// An argument, with its spread.
struct Value<'a> {
    shape: &'a [usize],
    spread: &'a Spread,
}

impl Value<'_> {
    fn len(&self) -> usize {
        layout::count(self.shape)
    }
}

/// The documented spread of each root, before its shards are evened out. `leaf` gives those of nodes
/// without arguments. Rolls and pads count as joins of views.
pub(super) fn documented(
    op: &'static str,
    (order, roots): (&Order, &[NodeRef]),
    leaf: impl Fn(&NodeRef) -> Spread,
    weights: &Weights,
) -> Result<Vec<Spread>> {
    let mut new: Vec<NodeRef> = Vec::with_capacity(order.nodes.len());
    for node in &order.nodes {
        let args: Args = node.args.iter().map(|arg| new[order.position(arg)].clone()).collect();
        new.push(match nodes::operation(node) {
            Some(Operation::Extend(extension)) => extension.as_parts(op, &args)?,
            Some(operation) => Node::apply(operation.clone(), args),
            None => node.clone(),
        });
    }
    let roots = Vec::from_iter(roots.iter().map(|root| &new[order.position(root)]));
    let (order, mut spreads) = (Order::of(roots.iter().copied()), Vec::<Spread>::new());
    for node in &order.nodes {
        let args = Vec::from_iter(node.args.iter().map(|arg| spreads[order.position(arg)].clone()));
        spreads.push(if args.is_empty() { leaf(node) } else { spread(node, &args, weights) });
    }
    Ok(roots.iter().map(|root| spreads[order.position(root)].clone()).collect())
}

pub(super) fn spread(node: &Node, spreads: &[Spread], weights: &Weights) -> Spread {
    let args =
        node.args.iter().zip(spreads).map(|(arg, spread)| Value { shape: &arg.shape, spread });
    let args = Vec::from_iter(args);
    let shape = &node.shape[..];
    let even = |axis| Spread::balanced(shape, axis, weights);
    let splits = || args.iter().filter_map(|arg| Some((arg, arg.spread.axis()?)));
    let (Some((first, axis)), Some(operation)) = (splits().next(), node.operation()) else {
        return Spread::Copies;
    };
    match operation {
        Operation::Map(_) => {
            let added = |arg: &Value| shape.len() - arg.shape.len();
            let unstretched = splits().filter(|&(x, axis)| x.shape[axis] == shape[axis + added(x)]);
            let largest = unstretched.min_by_key(|(arg, _)| Reverse(arg.len()));
            largest.map_or(Spread::Copies, |(x, _)| x.spread.moved(|axis| axis + added(x)))
        }
        Operation::View(_) | Operation::Reshape(_) | Operation::Concat(_) if node.len() == 0 => {
            Spread::Copies
        }
        Operation::View(map) => view(first.spread, map, weights),
        Operation::Reshape(_) => even(reshape(first.shape, axis, shape).1),
        &Operation::Concat(Concat { axis: joined }) => {
            match splits().min_by_key(|(x, _)| Reverse(x.len())) {
                Some((largest, axis)) if axis != joined => largest.spread.clone(),
                _ => even(joined),
            }
        }
        Operation::Reduce(_) | Operation::ArgReduce(_) if shape[axis] == 1 => Spread::Copies,
        Operation::Gather(_) => {
            let (indexed, index_rank) = (args.len() - 1, args[1].shape.len());
            match args[0].spread.axis() {
                Some(axis) if axis >= indexed => {
                    first.spread.moved(|_| axis - indexed + index_rank)
                }
                _ => first_split(&spreads[1..]),
            }
        }
        Operation::Fft(transform) => match route(node, transform, axis, weights.count()) {
            Route::Local => first.spread.clone(),
            Route::Across(to) => even(to),
            Route::Long => even(axis),
        },
        Operation::Matmul(_) => {
            // The rows of the first operand, and the depth of the second.
            let rows = shape.len() - 2;
            match (args[0].spread.axis(), args[1].spread.axis()) {
                (Some(axis), _) if axis <= rows => args[0].spread.clone(),
                (_, Some(axis)) if axis != rows => args[1].spread.clone(),
                _ => Spread::Copies,
            }
        }
        Operation::Reduce(_) | Operation::ArgReduce(_) | Operation::Cumsum(_) => {
            first.spread.clone()
        }
        Operation::AddAt(_) => Spread::Copies,
        // Core axes are whole, and batch axes are split. Every result is spread as the first is.
        Operation::Routine(routine) => {
            let batch = shape.len() - routine.core_axes();
            match splits().filter(|&(_, axis)| axis < batch).min_by_key(|(x, _)| Reverse(x.len())) {
                Some((largest, _)) => largest.spread.clone(),
                None => longest(shape, 0..batch).map_or(Spread::Copies, even),
            }
        }
        Operation::LaterResult(_) => first.spread.clone(),
        Operation::Extend(_) => unreachable!("its callers deal with this"),
    }
}

pub(super) fn first_split<'a>(spreads: impl IntoIterator<Item = &'a Spread>) -> Spread {
    spreads.into_iter().find(|spread| spread.axis().is_some()).map_or(Spread::Copies, Spread::clone)
}

/// The first of the longest axes, if they are longer than 1.
pub(super) fn longest(shape: &[usize], axes: impl Iterator<Item = usize>) -> Option<usize> {
    axes.filter(|&axis| shape[axis] > 1).min_by_key(|&axis| Reverse(shape[axis]))
}

fn view(source: &Spread, map: &IndexMap, weights: &Weights) -> Spread {
    let Some((axis, ranges)) = source.along() else { return Spread::Copies };
    let moving = map.moving(axis);
    let reach = |&at: &usize| Reverse(map.steps[at].by.unsigned_abs() * (map.shape[at] - 1));
    match moving.clone().min_by_key(reach) {
        Some(only) if moving.count() == 1 => {
            let (origin, by) = (map.origin[axis], map.steps[only].by);
            let ranges = ranges.iter().map(|range| preimage(range, origin, by, map.shape[only]));
            Spread::Along { axis: only, ranges: ranges.collect() }
        }
        Some(widest) => Spread::balanced(&map.shape, widest, weights),
        None => longest(&map.shape, (0..map.shape.len()).filter(|&at| map.steps[at].by != 0))
            .map_or(Spread::Copies, |axis| Spread::balanced(&map.shape, axis, weights)),
    }
}

/// The `i` below `len` for which `origin + i * by` lies in `range`.
pub(super) fn preimage(range: &Range<usize>, origin: isize, by: isize, len: usize) -> Range<usize> {
    let steps = |distance: isize| (distance.max(0) as usize).div_ceil(by.unsigned_abs()).min(len);
    let (start, end) = (range.start as isize, range.end as isize);
    match by > 0 {
        true => steps(start - origin)..steps(end - origin),
        false => steps(origin + 1 - end)..steps(origin + 1 - start),
    }
}

/// For a reshape of more than one element: the last axis of the source, up to its `split` one if
/// there is any, that starts where an axis of the result does; and that axis.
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
    /// It need not.
    Local,
    /// It moves the split to this axis.
    Across(usize),
    /// It factors the axis, as if that were two.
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
    // The other axes, going round from the split one: up for a transform and down for an inverse,
    // which therefore undoes the move.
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
