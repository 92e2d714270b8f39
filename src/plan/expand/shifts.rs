//! Roots that shift a computed value by pads and slices become rolls, which a kernel's store can do.
//!
//! `g.slice(s![..-1]).pad([(1, 0)], Pad::Constant(c))` moves `g` on by one place. It is the same as
//! `select(i < n - 1, g, c).roll(0, 1)`, in which `g` is computed at the kernel's own index. Parts of
//! a stack that move in different directions then share their work, as those of a lattice do.

use std::ops::Range;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::builder::Builder;
use crate::element::{DType, Scalar};
use crate::graph::Operation;
use crate::graph::ops::{Extension, Map};
use crate::ir::{Binary, Edge};
use crate::layout::{self, Dims, IndexMap};
use crate::plan::items::{Id, Ids, What};
use crate::shared_sort::SharedSort;

/// How some pads and slices together move one long axis.
#[derive(Clone, Default)]
struct Movement {
    /// Index `i` of the result has the element at `i + offset`.
    offset: isize,
    wraps: bool,
    /// The result's indices that have an element, and the pad that gives all others a scalar.
    inside: Option<(Range<isize>, Id)>,
}

fn long_axes(shape: &[usize]) -> Dims {
    (0..shape.len()).filter(|&axis| shape[axis] != 1).collect()
}

impl Builder {
    /// An item with the same values, in which it or the parts that it stacks are rolls if they can be.
    pub(super) fn shifts_as_rolls(&mut self, id: Id) -> Id {
        self.parts_as_rolls(id, self.items.stacked_axes(id).len())
    }

    /// The same for stacks of stacks, down to this depth.
    fn parts_as_rolls(&mut self, id: Id, depth: usize) -> Id {
        let Some(stack) = self.items[id].operation().filter(|_| depth > 0).cloned() else {
            return self.as_roll(id).unwrap_or(id);
        };
        let old = self.items[id].args.clone();
        let parts = Ids::from_iter(old.iter().map(|&part| self.parts_as_rolls(part, depth - 1)));
        if parts == old { id } else { self.apply(stack, parts) }
    }

    /// The elementwise item that `id` only moves, and how it moves each long axis. It is `None` unless
    /// a slice is involved, and the item has the same long axes as `id`.
    fn movements(&self, mut id: Id) -> Option<(Id, SmallVec<[Movement; 4]>)> {
        let lens = layout::long_lengths(&self.items[id].shape);
        let (mut all, mut is_sliced) =
            (SmallVec::<[_; 4]>::from_elem(Movement::default(), lens.len()), false);
        while !self.items[id].is_map() {
            let (item, source) = (&self.items[id], &self.items[*self.items[id].args.first()?]);
            let (own, its) = (long_axes(&item.shape), long_axes(&source.shape));
            match item.operation().filter(|_| own.len() == its.len())? {
                Operation::View(map) => {
                    for ((movement, own), its) in all.iter_mut().zip(own).zip(its) {
                        let step = map.steps[own];
                        (step.axis == its && step.by == 1).then_some(())?;
                        movement.offset += map.origin[its];
                    }
                    is_sliced |= item.len() < source.len();
                }
                Operation::Extend(pad) if pad.step == 0 => {
                    let at = own.iter().position(|&axis| axis == pad.axis)?;
                    let (movement, len) = (&mut all[at], source.shape[pad.axis]);
                    movement.offset -= pad.before as isize;
                    match (pad.edge, &movement.inside) {
                        (Some(Edge::Wrap), None) if len == lens[at] => movement.wraps = true,
                        (None, None) if !movement.wraps => {
                            let (start, end) = (-movement.offset, len as isize - movement.offset);
                            let inside = start.max(0)..end.min(lens[at] as isize);
                            movement.inside = Some((inside, id));
                        }
                        _ => return None,
                    }
                }
                _ => return None,
            }
            id = item.args[0];
        }
        (is_sliced && layout::long_lengths(&self.items[id].shape) == lens).then_some((id, all))
    }

    fn as_roll(&mut self, id: Id) -> Option<Id> {
        let (mut value, movements) = self.movements(id)?;
        let shape = self.items[value].shape.clone();
        let axes = || long_axes(&shape).into_iter().zip(&movements);
        // Where two pads meet in a corner, the later one decides, and that is the newer item.
        let mut pads = Vec::new();
        for (axis, Movement { offset, inside, .. }) in axes() {
            if let Some((inside, pad)) = inside {
                pads.push((*pad, axis, inside.start + offset..inside.end + offset));
            }
        }
        pads.order_by_key(|pad| pad.0);
        for (pad, axis, kept) in pads {
            let outside = self.items[pad].args[1];
            let mut index = self.leaf(What::Iota, DType::I64, &shape[axis..=axis]);
            let column = (axis + 1..shape.len())
                .fold(IndexMap::identity(&shape[axis..=axis]), |map, _| map.insert(1));
            index = self.view(index, &column);
            for (bound, is_start) in [(kept.start, true), (kept.end, false)] {
                if bound != if is_start { 0 } else { shape[axis] as isize } {
                    let bound = self.constant(Scalar::new(bound as i64));
                    let below = Operation::Map(Map::Binary(Binary::Lt));
                    let is_below = self.apply(below, smallvec![index, bound]);
                    let [yes, no] = if is_start { [outside, value] } else { [value, outside] };
                    value = self.apply(Operation::Map(Map::Select), smallvec![is_below, yes, no]);
                }
            }
        }
        for (axis, movement) in axes() {
            let len = shape[axis];
            let before = (-movement.offset).rem_euclid(len as isize) as usize;
            if before != 0 {
                let roll = Extension::roll(axis, before, len);
                value = self.apply(Operation::Extend(Arc::new(roll)), smallvec![value]);
            }
        }
        let map = IndexMap::split(&shape, &self.items[id].shape)?;
        Some(self.view(value, &map))
    }
}
