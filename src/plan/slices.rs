//! Taking the offsets of far slices out of a call, so that a loop over an offset has one plan.
//!
//! A slice of an array is an array at another address, and addresses are no part of a plan's key. A
//! slice of an expression has its offset in the key. So the work under it is rewritten first:
//!
//! | Written | Planned as |
//! |---|---|
//! | `(x * 2 + y).slice(s![k..k + n])` | `x.slice(s![k..k + n]) * 2 + y.slice(s![k..k + n])` |
//! | `x.fft(1).index_axis(0, k)` | The transform of row `k` of `x` |
//! | `x.indices(0).slice(s![k..k + n])` | The indices up to `n`, plus the scalar `k` |
//! | `x.cumsum(0).slice(s![k..k + n])` | `x.cumsum(0).roll(0, -k).slice(s![..n])`, as a far roll's shift is a scalar |
//!
//! A node is narrowed to the *hull* of all that its readers want of it, so nothing is computed twice, and
//! the terms of a stencil keep their distances. That is done only along axes on which the hull
//! [is far](is_far) from both ends.

use std::ops::Range;

use super::shard::{Order, independent_axes, is_whole_along, split_alike, wanted, whole};
use crate::array::Region;
use crate::element::Scalar;
use crate::error::Result;
use crate::graph::ops::{Map, is_far};
use crate::graph::{Args, Kind, Node, NodeRef, Operation};
use crate::ir::Binary;
use crate::layout::IndexMap;

/// Roots with the same values and splits, and with no far offsets if that can be. It is `None` if the
/// given ones are as good.
#[inline]
pub(crate) fn without_offsets(op: &'static str, roots: &[NodeRef]) -> Option<Vec<NodeRef>> {
    if !roots.iter().any(|root| root.has_far_slice) {
        return None;
    }
    // A failure is one of size, which the call then meets for itself if it matters.
    narrowed(op, roots).ok().flatten().filter(|new| split_alike(roots, new))
}

/// What becomes of one node.
#[derive(Clone, Default)]
struct Narrowing {
    /// The region of it that its readers get.
    kept: Region,
    /// The region that it computes. Along an axis where this is more, it is rolled and then cut.
    computed: Region,
}

fn narrowed(op: &'static str, roots: &[NodeRef]) -> Result<Option<Vec<NodeRef>>> {
    let order = Order::of(roots);
    let mut hulls = vec![None::<Region>; order.nodes.len()];
    roots.iter().for_each(|root| hulls[order.position(root)] = Some(whole(&root.shape)));
    let mut all = vec![Narrowing::default(); order.nodes.len()];
    for (at, node) in order.nodes.iter().enumerate().rev() {
        all[at] = Narrowing::new(node, &hulls[at].take().expect("a node comes before its readers"));
        for arg in &node.args {
            let wanted = wanted(node, &all[at].computed, arg);
            let hull = hulls[order.position(arg)].get_or_insert_with(|| wanted.clone());
            for (hull, range) in hull.iter_mut().zip(wanted) {
                *hull = hull.start.min(range.start)..hull.end.max(range.end);
            }
        }
    }
    if order.nodes.iter().zip(&all).all(|(node, own)| own.kept == whole(&node.shape)) {
        return Ok(None);
    }

    // The new node for each old one, unless that stays as it is.
    let mut new = Vec::<Option<NodeRef>>::with_capacity(all.len());
    for (node, Narrowing { kept, computed }) in order.nodes.iter().zip(&all) {
        let is_same = |arg: &NodeRef| new[order.position(arg)].is_none();
        if *kept == whole(&node.shape) && node.args.iter().all(is_same) {
            new.push(None);
            continue;
        }
        // A view of an argument, by a map from the whole of it.
        let view = |arg: &NodeRef, mut map: IndexMap| {
            let at = order.position(arg);
            let source = new[at].as_ref().unwrap_or(arg).clone();
            let starts = all[at].kept.iter().map(|range| range.start as isize);
            map.origin.iter_mut().zip(starts).for_each(|(index, start)| *index -= start);
            let is_all = map.shape == source.shape && map.only_crops();
            if is_all { Ok(source) } else { Node::view(op, source, map) }
        };
        let mut made = match &node.kind {
            Kind::Operation(Operation::View(map)) => {
                view(&node.args[0], IndexMap::crop(&node.shape, computed).then(map))?
            }
            Kind::Operation(operation) => {
                let crop = |arg: &Node| IndexMap::crop(&arg.shape, &wanted(node, computed, arg));
                let args = node.args.iter().map(|arg| view(arg, crop(arg)));
                Node::apply(operation.clone(), args.collect::<Result<Args>>()?)
            }
            _ => {
                let first = Node::scalar(Scalar::new(kept[0].start as i64));
                Node::binary(op, Binary::Add, Node::iota(op, kept[0].len(), Some(node))?, first)?
            }
        };
        for (axis, kept) in kept.iter().enumerate().filter(|(axis, kept)| computed[*axis] != **kept)
        {
            made = Node::roll(made, axis, -(kept.start as i128), |_, _| true);
            made = Node::narrow(op, made, axis, 0..kept.len())?;
        }
        new.push(Some(made));
    }
    let root = |root: &NodeRef| new[order.position(root)].as_ref().unwrap_or(root).clone();
    Ok(Some(roots.iter().map(root).collect()))
}

impl Narrowing {
    fn new(node: &NodeRef, hull: &[Range<usize>]) -> Self {
        let mut own = Self { kept: whole(&node.shape), computed: whole(&node.shape) };
        // Such a node must see all of its input, whatever part of its result is wanted.
        let finds_bad_input = node.operation().is_some_and(|operation| {
            matches!(operation, Operation::Map(Map::Position { .. }))
                || operation.is_fallible_routine()
        });
        for (axis, range) in hull.iter().enumerate() {
            if node.len() == 0 || !is_far(range, node.shape[axis]) {
                continue;
            }
            if !finds_bad_input && independent_axes(node).has(axis) {
                (own.kept[axis], own.computed[axis]) = (range.clone(), range.clone());
            } else if is_better_rolled(node, axis, range) {
                own.kept[axis] = range.clone();
            }
        }
        own
    }
}

/// Whether to read a range of a node through a far roll, which hides from the planner where it lies.
fn is_better_rolled(node: &NodeRef, axis: usize, range: &Range<usize>) -> bool {
    let skips_work = match node.operation() {
        None => return false,
        // The planner leaves out the parts that a range does not need, and a pass stores only its crop.
        Some(Operation::Concat(_) | Operation::Fft(_)) => true,
        Some(_) => false,
    };
    // The offset of a range in the middle follows from the shapes. A roll along a split axis would move
    // elements that a slice leaves where they are.
    let is_centred = range.start.abs_diff(node.shape[axis] - range.end) <= 1;
    !skips_work && !is_centred && is_whole_along(node, axis)
}
