//! Where kernels read an item, followed from each item down to its arguments.

use std::hash::{BuildHasher, Hash};

use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use super::Choice;
use super::passes::Stage;
use crate::graph::Operation;
use crate::layout::{self, AxisSet};
use crate::plan::items::{Id, Items};

/// The indices of an item that go with those of a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum At {
    /// The item's long axes are these long axes of the group, in order.
    Axes(AxisSet),
    /// Any other rule. Uses with one number have the same.
    Other(u64),
    /// Likewise, for indices that come from data and can be anywhere.
    Scattered(u64),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Use {
    pub group: usize,
    pub at: At,
    /// How many elements are asked for, repeats included.
    pub count: f64,
    /// Whether the group writes these elements to memory as they are.
    pub written: bool,
    pub along: Along,
    pub stage: Stage,
}

/// For each axis of an item, the long axis of the group that walks it one index at a time, if any.
/// Each has four bits, which are 0 for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Along(u128);

impl Along {
    fn new(rank: usize, of: impl Fn(usize) -> Option<usize>) -> Self {
        let bits = |axis: usize| of(axis).filter(|&own| own < 15).map_or(0, |own| own as u128 + 1);
        Self((0..rank).map(|axis| bits(axis) << (4 * axis)).sum())
    }

    /// For an item that has the group's own indices.
    pub fn whole(shape: &[usize]) -> Self {
        let before = |axis: usize| shape[..axis].iter().filter(|&&len| len != 1).count();
        Self::new(shape.len(), |axis| (shape[axis] != 1).then(|| before(axis)))
    }

    pub fn of(self, axis: usize) -> Option<usize> {
        ((self.0 >> (4 * axis)) as usize & 15).checked_sub(1)
    }

    /// The same for argument `place` of an item.
    fn of_argument(self, items: &Items, id: Id, place: usize) -> Self {
        let (item, arg) = (&items[id], items[id].args[place]);
        let shape = &items[arg].shape;
        let own = |axis: usize| match item.operation()? {
            Operation::Map(_) => Some(axis + item.shape.len() - shape.len()),
            Operation::View(map) => {
                let mut moving = map.moving(axis).filter(|&own| map.shape[own] > 1);
                moving.next().filter(|&own| map.steps[own].by == 1 && moving.next().is_none())
            }
            Operation::Extend(pad) => (axis != pad.axis || items.follows(id, arg)).then_some(axis),
            Operation::Concat(concat) => (axis != concat.axis).then_some(axis),
            Operation::Reduce(reduce) => (!reduce.axes.has(axis)).then_some(axis),
            Operation::Fft(_) => Some(axis),
            _ => None,
        };
        Self::new(shape.len(), |axis| self.of(own(axis).filter(|_| shape[axis] != 1)?))
    }
}

pub(super) type Uses = SmallVec<[Use; 1]>;

/// Past this many different uses, an item is stored, and so only the earliest use matters.
pub(super) const MAX_USES: usize = 128;

impl At {
    fn then(self, step: impl Hash) -> Self {
        let number = FxBuildHasher.hash_one((self, step));
        if let Self::Scattered(_) = self { Self::Scattered(number) } else { Self::Other(number) }
    }

    /// For an argument that has only the axes of `shape` for which `kept` holds.
    fn keeping(self, shape: &[usize], kept: impl Fn(usize) -> bool) -> Self {
        let long = || (0..shape.len()).filter(|&axis| shape[axis] != 1);
        match self {
            _ if long().all(&kept) => self,
            Self::Axes(axes) => Self::Axes(
                axes.iter().zip(long()).filter(|pair| kept(pair.1)).map(|pair| pair.0).collect(),
            ),
            Self::Other(_) | Self::Scattered(_) => {
                self.then(long().map(kept).collect::<SmallVec<[bool; 8]>>())
            }
        }
    }
}

impl Use {
    /// The use that this makes of argument `place` of an item that is computed for it.
    pub fn of_argument(self, items: &Items, choice: Choice, id: Id, place: usize) -> Self {
        let along = if self.along == Along::default() {
            self.along
        } else {
            self.along.of_argument(items, id, place)
        };
        Self { along, ..self }.moved(items, choice, id, place)
    }

    fn moved(self, items: &Items, choice: Choice, id: Id, place: usize) -> Self {
        let (item, at) = (&items[id], self.at);
        let (arg, shape) = (&items[item.args[place]], &item.shape[..]);
        let changed = |at| Self { at, written: false, ..self };
        let scaled =
            |at| Self { count: self.count * arg.len() as f64 / item.len() as f64, ..changed(at) };
        let Some(operation) = item.operation() else { return self };
        match operation {
            Operation::Map(_) => {
                let added = shape.len() - arg.shape.len();
                changed(at.keeping(shape, |axis| axis >= added && arg.shape[axis - added] != 1))
            }
            Operation::View(map) => {
                let kept = |axis: usize| map.steps[axis].by != 0;
                let narrow = (0..shape.len()).filter(|&axis| !kept(axis));
                let narrow = narrow.fold((**map).clone(), |map, axis| map.narrow(axis, 0..1));
                let same = layout::long_lengths(&narrow.shape) == layout::long_lengths(&arg.shape);
                match same && narrow.only_reshapes(&arg.shape) {
                    true => Self {
                        at: at.keeping(shape, kept),
                        written: self.written && arg.len() == item.len(),
                        ..self
                    },
                    false => changed(at.then(map)),
                }
            }
            Operation::Extend(_) if choice.shifts_store => self,
            Operation::Reshape(_) | Operation::Extend(_) => changed(at.then(operation)),
            Operation::Concat(concat) => {
                let at = match arg.shape[concat.axis] {
                    1 => at.keeping(shape, |axis| axis != concat.axis),
                    len => at.then(len),
                };
                Self { written: self.written, ..scaled(at) }
            }
            Operation::Gather(_) if place == 0 => {
                changed(At::Scattered(FxBuildHasher.hash_one((at, &item.args[1..]))))
            }
            Operation::Gather(_) => changed(at.keeping(shape, |axis| axis < arg.shape.len())),
            Operation::Reduce(reduce) => scaled(at.then(reduce.axes)),
            Operation::Fft(transform) => {
                Self { stage: Stage::Into(id, transform.form.sides()[0]), ..scaled(at) }
            }
            Operation::AddAt(_)
            | Operation::ArgReduce(_)
            | Operation::Cumsum(_)
            | Operation::Matmul(_)
            | Operation::Routine(_)
            | Operation::LaterResult(_) => unreachable!("a pass of its own is always stored"),
        }
    }
}

/// Adds a use to an item's, unless a kernel has the same elements at hand already.
pub(super) fn add(uses: &mut Uses, new: Use, is_earlier: impl Fn(usize, usize) -> bool) {
    if let Some(known) =
        uses.iter_mut().find(|known| (known.group, known.at) == (new.group, new.at))
    {
        known.count = known.count.max(new.count);
        known.written &= new.written;
        match known.stage.and(new.stage).filter(|_| known.along == new.along) {
            Some(stage) => known.stage = stage,
            None => known.along = Along::default(),
        }
    } else if uses.len() <= MAX_USES {
        uses.push(new);
    } else if is_earlier(new.group, uses[0].group) {
        uses[0] = new;
    }
}
