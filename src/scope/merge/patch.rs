//! A write to a slice of a value that is itself not stored yet.
//!
//! After `x = f` and `x[2..4] = g`, the value of `x` is `g[i - 2]` for `i` in `2..4`, and else `f[i]`. So
//! one kernel writes `x`, and no other has to come back for the slice.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use crate::element::{DType, Scalar};
use crate::error::Result;
use crate::graph::ops::{Border, Map};
use crate::graph::{Args, Node, NodeRef, Operation};
use crate::ir::{Binary, Edge};
use crate::layout::{AxisStep, Dims, IndexMap};

const OP: &str = "fuse";

/// The indices that a slice has of one axis.
#[derive(Clone, Copy)]
struct Run {
    start: usize,
    len: usize,
    step: usize,
}

/// Where a slice lies in a whole.
pub(super) struct Patch {
    shape: Dims,
    runs: SmallVec<[Run; 4]>,
    /// The view of the slice that has the axes of the whole, each in rising order.
    upright: IndexMap,
}

impl Patch {
    /// That of the view `map` of a whole with this shape, if the view is a slice of each axis. The view
    /// has some elements, and names none twice.
    pub fn new(shape: &[usize], map: &IndexMap) -> Option<Self> {
        let origin = smallvec![0; map.shape.len()];
        let mut upright = IndexMap { shape: Dims::new(), steps: SmallVec::new(), origin };
        let mut runs = SmallVec::new();
        for axis in 0..shape.len() {
            let (len, by, step) = match map.moving(axis).collect::<Dims>()[..] {
                [] => (1, 1, AxisStep::STILL),
                [own] => {
                    let (len, by) = (map.shape[own], map.steps[own].by);
                    upright.origin[own] = if by < 0 { len as isize - 1 } else { 0 };
                    (len, by, AxisStep { axis: own, by: by.signum() })
                }
                _ => return None,
            };
            upright.shape.push(len);
            upright.steps.push(step);
            runs.push(Run { start: map.reach(axis).start as usize, len, step: by.unsigned_abs() });
        }
        Some(Self { shape: shape.into(), runs, upright })
    }

    /// A value with the shape of the whole, which has the elements of `slice` at the slice's indices.
    /// What it has elsewhere does not matter. The nodes in `own` are that very slice of `old`.
    ///
    /// Take `x[2..4] += g`. If the sum were [spread](Self::spread), it would read `x` at an index that the
    /// planner cannot tell from the kernel's own, so `x` would be computed twice. So elementwise work
    /// is done on the whole, and only `g` is spread.
    pub fn lifted<'a>(
        &self,
        slice: NodeRef,
        own: impl Iterator<Item = &'a NodeRef>,
        old: &NodeRef,
    ) -> Result<NodeRef> {
        // An entry is `None` if its node has nothing under it that is better lifted than spread.
        let mut lifted = FxHashMap::from_iter(own.map(|x| (Arc::as_ptr(x), Some(old.clone()))));
        let mut stack = vec![&slice];
        while let Some(&node) = stack.last() {
            // Outside the slice, an index that is checked could be out of range.
            let map = node.operation().filter(|operation| {
                matches!(operation, Operation::Map(map) if !matches!(map, Map::Position { .. }))
            });
            let is_alike = |arg: &&NodeRef| map.is_some() && arg.shape == slice.shape;
            let (args, key) = (|| node.args.iter().filter(is_alike), Arc::as_ptr(node));
            if let Some(arg) = args().find(|&arg| !lifted.contains_key(&Arc::as_ptr(arg))) {
                stack.push(arg);
                continue;
            }
            stack.pop();
            let known = |arg: &NodeRef| lifted.get(&Arc::as_ptr(arg)).cloned().flatten();
            let whole = |arg: &NodeRef| match known(arg) {
                Some(whole) => Ok(whole),
                None if arg.shape.is_empty() => Ok(arg.clone()),
                None => self.spread(Node::broadcast(OP, arg.clone(), &slice.shape)?),
            };
            let new = match map.filter(|_| args().any(|arg| known(arg).is_some())) {
                Some(map) => {
                    let args = node.args.iter().map(whole).collect::<Result<Args>>()?;
                    Some(Node::apply(map.clone(), args))
                }
                None => self.shifted(node)?,
            };
            lifted.entry(key).or_insert(new);
        }
        lifted.remove(&Arc::as_ptr(&slice)).flatten().map_or_else(|| self.spread(slice), Ok)
    }

    /// If a value is a slice of an array with the same steps as this slice, that array, moved so that the
    /// two coincide. `x[1..-1] = y[2..]` then reads `y` one index on, even at the rim.
    fn shifted(&self, node: &Node) -> Result<Option<NodeRef>> {
        let is_alike = |map: &&IndexMap| {
            let has_step = |(axis, run): (usize, &Run)| {
                run.len == 1 || map.steps[axis] == AxisStep { axis, by: run.step as isize }
            };
            self.upright.only_crops()
                && map.origin.len() == self.runs.len()
                && self.runs.iter().enumerate().all(has_step)
        };
        let Some(map) = node.as_view().filter(is_alike) else { return Ok(None) };
        let mut x = node.args[0].clone();
        for (axis, (run, &len)) in self.runs.iter().zip(&self.shape).enumerate() {
            let by = map.origin[axis] - run.start as isize;
            let (before, start) = ((-by).max(0) as usize, by.max(0) as usize);
            let after = (start + len).saturating_sub(before + x.shape[axis]);
            if before + after > 0 {
                x = Node::pad(OP, x, axis, (before, after), Border::Edge(Edge::Clamp))?;
            }
            if x.shape[axis] > len {
                x = Node::narrow(OP, x, axis, start..start + len)?;
            }
        }
        Ok(Some(x))
    }

    /// The same as [`lifted`](Self::lifted), by moving the elements of `slice` alone.
    fn spread(&self, slice: NodeRef) -> Result<NodeRef> {
        let mut x = Node::view(OP, slice, self.upright.clone())?;
        for (axis, &Run { start, len, step }) in self.runs.iter().enumerate() {
            if len == 1 {
                continue;
            }
            if step > 1 {
                let (mut repeat, mut shape) =
                    (IndexMap::identity(&x.shape).insert(axis + 1), x.shape.clone());
                (repeat.shape[axis + 1], shape[axis]) = (step, len * step);
                x = Node::reshape(OP, Node::view(OP, x, repeat)?, &shape)?;
            }
            let room = self.shape[axis] - start;
            let kept = room.min(len * step);
            x = Node::narrow(OP, x, axis, 0..kept)?;
            x = Node::pad(OP, x, axis, (start, room - kept), Border::Edge(Edge::Clamp))?;
        }
        Node::broadcast(OP, x, &self.shape)
    }

    /// `new` at the slice's indices, and `old` elsewhere. Both have the shape of the whole.
    pub fn apply(&self, old: NodeRef, new: NodeRef) -> Result<NodeRef> {
        // The mask is made by pads, which a kernel's interior knows the outcome of.
        let span = |run: &Run| (run.len - 1) * run.step + 1;
        let spans = Dims::from_iter(self.runs.iter().map(span));
        let mut mask = Node::broadcast(OP, Node::scalar(Scalar::new(true)), &spans)?;
        for (axis, run) in self.runs.iter().enumerate() {
            let widths = (run.start, self.shape[axis] - run.start - spans[axis]);
            if widths != (0, 0) {
                mask = Node::pad(OP, mask, axis, widths, Border::Constant(Scalar::new(false)))?;
            }
        }
        for (axis, run) in self.runs.iter().enumerate().filter(|own| own.1.step > 1) {
            let whole = self.shape[axis];
            let is_short = i32::try_from(whole).is_ok();
            let dtype = if is_short { DType::I32 } else { DType::I64 };
            let number = |n: usize| {
                Node::scalar(if is_short { Scalar::new(n as i32) } else { Scalar::new(n as i64) })
            };
            let along =
                (axis + 1..self.shape.len()).fold(IndexMap::identity(&[whole]), |x, _| x.insert(1));
            let index =
                Node::cast(OP, Node::view(OP, Node::iota(OP, whole, None)?, along)?, dtype)?;
            let phase = Node::binary(OP, Binary::Rem, index, number(run.step))?;
            let is_hit = Node::binary(OP, Binary::Eq, phase, number(run.start % run.step))?;
            mask = Node::binary(OP, Binary::And, mask, is_hit)?;
        }
        Node::select(OP, mask, new, old)
    }
}
