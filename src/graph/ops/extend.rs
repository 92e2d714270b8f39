//! Rolls and pads: an axis that is read past its ends.

use std::ops::Range;
use std::sync::Arc;

use smallvec::smallvec;

use super::{Effort, Family, Operation, Signature};
use crate::element::{DType, Scalar};
use crate::error::{Error, Result};
use crate::graph::node::only;
use crate::graph::{Args, Node, NodeRef};
use crate::ir::{ALIGNMENT, Edge, NEAR};
use crate::layout::{self, AxisSet, Dims, IndexMap};

/// Element `i` along `axis` is the argument's element `i - before`, for `len` elements.
///
/// A roll has the argument's own length, and wraps. No index is further out than its edge allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Extension {
    pub axis: usize,
    pub before: usize,
    pub len: usize,
    /// `None` if the elements outside are a second argument, a scalar.
    pub edge: Option<Edge>,
    /// Whether that scalar is known to be zero.
    pub zeros: bool,
    /// If this is not 0, the extension is a *far roll*, which rolls by `before + step * n`. The
    /// `i64` scalar `n` is its second argument, and so is no part of a plan's key.
    pub step: usize,
    /// How many values that `n` can have. They start at 0.
    pub shifts: usize,
}

/// What padding adds.
#[derive(Clone, Copy)]
pub(crate) enum Border {
    Constant(Scalar),
    Edge(Edge),
}

impl Family for Extension {
    fn result(&self, args: &[Signature], _: usize) -> (DType, Dims) {
        let mut shape = layout::copied(args[0].shape);
        shape[self.axis] = self.len;
        (args[0].dtype, shape)
    }

    fn effort(&self, _: &[Signature]) -> Effort {
        Effort::Fused(1)
    }

    fn batch_axes(&self, args: &[Signature]) -> AxisSet {
        AxisSet::of(args[0].shape.len(), |axis| axis != self.axis)
    }
}

impl Extension {
    /// A roll by a shift that is known.
    pub fn roll(axis: usize, before: usize, len: usize) -> Self {
        Self { axis, before, len, edge: Some(Edge::Wrap), zeros: false, step: 0, shifts: 1 }
    }

    /// How much further than `before` it may move the elements. That is 0 unless it is a far roll.
    pub fn spread(&self) -> usize {
        self.step * (self.shifts - 1)
    }

    /// Whether a far roll may move elements so far that each of `count` devices needs all of its axis.
    pub fn needs_whole_axis(&self, count: usize) -> bool {
        self.spread() >= widest_bucket(self.len, count)
    }

    /// The same elements as a concatenation of views of the arguments. This is not for a far roll.
    pub fn as_parts(&self, op: &'static str, args: &[NodeRef]) -> Result<NodeRef> {
        let (x, Self { axis, before, len, edge, step, .. }) = (&args[0], *self);
        assert_eq!(step, 0, "the parts of a far roll depend on its second argument");
        if len == x.shape[axis] {
            let part = |range| Node::narrow(op, x.clone(), axis, range);
            return Node::concat(
                op,
                axis,
                smallvec![part(len - before..len)?, part(0..len - before)?],
            );
        }
        let outside = edge.ok_or_else(|| &args[1]);
        padded_parts(op, x, axis, (before, len - before - x.shape[axis]), outside)
    }
}

/// The most shifts that share a plan, for an axis that is split among `count` devices.
fn widest_bucket(len: usize, count: usize) -> usize {
    (len / count / 4).max(NEAR)
}

/// The shifts that share a plan with `before`, for such an axis. A device fetches what any of them would
/// read. That is under twice the halo that one needs, and at most a quarter of a shard more.
fn bucket(before: usize, len: usize, count: usize) -> Range<usize> {
    let distance = before.min(len - before);
    let width = widest_bucket(len, count).min(1 << distance.ilog2());
    let least = distance / width * width;
    if distance == before { least..least + width } else { len + 1 - least - width..len + 1 - least }
}

impl Node {
    /// A roll by a few elements keeps its shift in the graph, because a stencil's loads are shared
    /// only if their distances are known. So does a roll by half the axis, which follows from the
    /// shape. Any other roll is a far roll. Unless `is_whole` says that the axis is not split among
    /// devices, the graph keeps the [`bucket`] that its shift lies in.
    pub(crate) fn roll(
        x: NodeRef,
        axis: usize,
        shift: i128,
        is_whole: fn(&NodeRef, usize) -> bool,
    ) -> NodeRef {
        let len = x.shape[axis];
        let before = shift.rem_euclid(len.max(1) as i128) as usize;
        if before == 0 {
            return x;
        }
        let (mut roll, distance) = (Extension::roll(axis, before, len), before.min(len - before));
        let args = if distance > NEAR && distance != len / 2 {
            let shards = x.first_array().and_then(|array| array.shards());
            let count = shards.map_or(1, |shards| shards.devices.global_len());
            let bucket = if is_whole(&x, axis) { 0..len } else { bucket(before, len, count) };
            let (least, end) = (bucket.start.max(NEAR + 1), bucket.end.min(len - NEAR));
            // Along the last axis, the graph keeps how the shift is aligned, which decides whether
            // packs can be loaded. For example, `f32` shifts of 17, 21 and 25 share one graph.
            let is_last = layout::count(&x.shape[axis + 1..]) == 1;
            roll.step = if is_last { ALIGNMENT / x.dtype.size() } else { 1 };
            let steps = (before - least) / roll.step;
            roll.before -= steps * roll.step;
            roll.shifts = (end - roll.before).div_ceil(roll.step);
            smallvec![x, Self::scalar(Scalar::new(steps as i64))]
        } else {
            only(x)
        };
        Self::apply(Operation::Extend(Arc::new(roll)), args)
    }

    pub(crate) fn pad(
        op: &'static str,
        x: NodeRef,
        axis: usize,
        (before, after): (usize, usize),
        border: Border,
    ) -> Result<NodeRef> {
        let (own, width) = (x.shape[axis], before.max(after));
        let mut shape = x.shape.clone();
        shape[axis] = own.saturating_add(before).saturating_add(after);
        layout::check_shape(op, &shape, x.dtype)?;
        let (edge, args): (_, Args) = match border {
            Border::Constant(value) => (None, smallvec![x, Self::scalar(value)]),
            Border::Edge(edge) => (Some(edge), only(x)),
        };
        let repeats = match edge {
            Some(Edge::Wrap | Edge::Symmetric) => width > own,
            Some(Edge::Reflect) => width >= own,
            Some(Edge::Clamp) | None => false,
        };
        if width == 0 || own == 0 || repeats {
            return padded_parts(op, &args[0], axis, (before, after), edge.ok_or_else(|| &args[1]));
        }
        let zeros = matches!(border, Border::Constant(value) if value == Scalar::zero(value.dtype));
        let extension = Extension { edge, zeros, ..Extension::roll(axis, before, shape[axis]) };
        Ok(Self::apply(Operation::Extend(Arc::new(extension)), args))
    }
}

/// An edge, or else the scalar that lies outside.
type Outside<'a> = Result<Edge, &'a NodeRef>;

fn padded_parts(
    op: &'static str,
    x: &NodeRef,
    axis: usize,
    (before, after): (usize, usize),
    outside: Outside,
) -> Result<NodeRef> {
    let mut parts = Args::new();
    if before > 0 {
        parts.push(border(op, x, axis, before, outside, false)?);
    }
    parts.push(x.clone());
    if after > 0 {
        parts.push(border(op, x, axis, after, outside, true)?);
    }
    Node::concat(op, axis, parts)
}

/// The `width` elements that padding puts before or after `x`.
fn border(
    op: &'static str,
    x: &NodeRef,
    axis: usize,
    width: usize,
    outside: Outside,
    after: bool,
) -> Result<NodeRef> {
    let (len, mut shape) = (x.shape[axis], x.shape.clone());
    shape[axis] = width;
    let part = |range| Node::narrow(op, x.clone(), axis, range);
    let mirrored = |range| Node::flip(op, part(range)?, &[axis]);
    // The border is this, over and over.
    let period = match outside {
        Err(value) => return Node::broadcast(op, value.clone(), &shape),
        Ok(_) if len == 0 => {
            let reason = format!("axis {axis} of shape {:?} has no element to repeat", x.shape);
            return Err(Error::invalid(op, reason));
        }
        Ok(_) if len == 1 => x.clone(),
        Ok(Edge::Clamp) => part(if after { len - 1..len } else { 0..1 })?,
        Ok(Edge::Wrap) => x.clone(),
        Ok(Edge::Reflect) if width < len => mirrored(if after { 0..len - 1 } else { 1..len })?,
        Ok(Edge::Reflect) if after => {
            Node::concat(op, axis, smallvec![mirrored(0..len - 1)?, part(1..len)?])?
        }
        Ok(Edge::Reflect) => {
            Node::concat(op, axis, smallvec![part(0..len - 1)?, mirrored(1..len)?])?
        }
        Ok(Edge::Symmetric) if width <= len => mirrored(0..len)?,
        Ok(Edge::Symmetric) if after => {
            Node::concat(op, axis, smallvec![mirrored(0..len)?, x.clone()])?
        }
        Ok(Edge::Symmetric) => Node::concat(op, axis, smallvec![x.clone(), mirrored(0..len)?])?,
    };
    if period.shape[axis] == 1 {
        return Node::broadcast(op, period, &shape);
    }
    let times = width.div_ceil(period.shape[axis]);
    let total = times * period.shape[axis];
    let repeated = if times == 1 {
        period
    } else {
        let mut repeat = IndexMap::identity(&period.shape).insert(axis);
        (repeat.shape[axis], shape[axis]) = (times, total);
        Node::reshape(op, Node::view(op, period, repeat)?, &shape)?
    };
    Node::narrow(op, repeated, axis, if after { 0..width } else { total - width..total })
}
