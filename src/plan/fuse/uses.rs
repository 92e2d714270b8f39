//! Where kernels read an item, followed from each item down to its arguments.
//!
//! A use has the same index terms that lowering will compute, so two paths to one element count as
//! one use. For example, `x.roll(0, 1).roll(1, 1)` and `x.roll(1, 1).roll(0, 1)` both read `x` at
//! `(wrap(i - 1), wrap(j - 1))`.

use std::hash::{BuildHasher, Hash};

use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use super::choice::Choice;
use crate::graph::Operation;
use crate::ir::LineSide;
use crate::layout::AxisSet;
use crate::plan::items::{Id, Items};
use crate::plan::terms::{self, Atom, Atoms, IndexTerms, Term};

/// An item with more different uses than this is stored. Only its earliest use matters then.
pub(super) const MAX_USES: usize = 128;

/// One way in which the kernel of a group reads an item.
#[derive(Clone, Debug)]
pub(super) struct Use {
    pub group: usize,
    /// The item's indices, as terms in the group's atoms.
    pub point: IndexTerms,
    /// How many elements the kernel asks for, counting repeats.
    pub count: f64,
    /// Whether the group writes these elements to memory as they are.
    pub written: bool,
    /// Whether the indices come from data, so that neighbouring threads can read far apart.
    pub is_indirect: bool,
    /// The stage that needs the elements, if the kernel has transforms. It is `None` if stages on
    /// both sides of a transform need them, as they cannot then be the result of another.
    pub stage: Option<StageId>,
}

pub(super) type Uses = SmallVec<[Use; 1]>;

/// Names a stage of a pass before that pass has been lowered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum StageId {
    /// The stage that writes the group's outputs.
    Last,
    /// The stage that stores this member, which is a transform or elementwise work on one.
    Member(Id),
    /// The stage that gives this transform its argument, which lies on this side.
    Into(Id, LineSide),
    /// More than one stage, all on this side if that is known.
    Several(Option<LineSide>),
}

impl StageId {
    pub fn side(self) -> Option<LineSide> {
        match self {
            Self::Last | Self::Member(_) => None,
            Self::Into(_, side) => Some(side),
            Self::Several(side) => side,
        }
    }

    /// The stages that need a value if it is stored too. One that a transform reads is then held
    /// for the store as well.
    pub fn also_stored(self) -> Self {
        self.side().map_or(self, |side| Self::Several(Some(side)))
    }

    /// Both stages, or `None` if they are on different sides.
    fn and(self, other: Self) -> Option<Self> {
        match (self.side(), other.side()) {
            _ if self == other => Some(self),
            (Some(one), Some(other)) if one != other => None,
            (one, other) => Some(Self::Several(one.or(other))),
        }
    }
}

impl Use {
    /// The use of an item whose long axes are those of the group, in the same order.
    pub fn whole(group: usize, atoms: &mut Atoms, shape: &[usize]) -> Self {
        let mut own = 0..;
        let index = |&len: &usize| match len {
            1 => Term::default(),
            _ => atoms.stretched(own.next().unwrap_or(0), len),
        };
        let (point, count) = (shape.iter().map(index).collect(), shape.iter().product::<usize>());
        let (count, stage) = (count as f64, Some(StageId::Last));
        Self { group, point, count, written: false, is_indirect: false, stage }
    }

    /// The use by which a group stores an item. If that is a stack, the group's axes are those of its
    /// parts, and each thread takes all the indices along the others.
    pub fn storing(group: usize, atoms: &mut Atoms, items: &Items, id: Id) -> Self {
        let (shape, stacked) = (&items[id].shape, items.stacked_axes(id));
        let mut own = Self::whole(group, atoms, &stacked.collapse(shape));
        for axis in stacked.iter() {
            own.point[axis] = unknown(atoms, (id, axis), shape[axis]);
        }
        Self { count: items[id].len() as f64, written: true, ..own }
    }

    /// The group's axes that index the item, if each index is simply one of them, in rising order.
    /// A row that is broadcast over a matrix has `{1}`, and a rolled or transposed item has `None`.
    pub fn plain_axes(&self, atoms: &Atoms, shape: &[usize]) -> Option<AxisSet> {
        let long = self.point.iter().zip(shape).filter(|(_, len)| **len != 1);
        let axis = |(term, _): (&Term, _)| {
            atoms
                .along(term)
                .filter(|along| along.1 == 1 && term.constant == 0)
                .map(|along| along.0)
        };
        let axes: SmallVec<[usize; 4]> = long.map(axis).collect::<Option<_>>()?;
        axes.is_sorted_by(|one, next| one < next).then(|| axes.into_iter().collect())
    }

    /// The group's axis that walks along one of the item's, an index at a time.
    pub fn along(&self, atoms: &Atoms, axis: usize) -> Option<usize> {
        self.stage.and(atoms.walking(&self.point[axis])).filter(|_| !self.is_indirect)
    }

    /// Whether the index along an axis comes of dividing one of the kernel's, as under a reshape. A kernel
    /// cannot be cut where such an index passes from one part of a concatenation to the next. So for
    /// `stack(1, [even, odd]).reshape([2 * n])`, it computes both parts at each index, and picks one.
    pub fn interleaves(&self, atoms: &Atoms, axis: usize) -> bool {
        self.point[axis].parts.iter().any(|part| matches!(atoms.get(part.0), Atom::Quotient(..)))
    }

    /// The use that the kernel makes of an argument of item `id`, if it computes that item for this
    /// use. The argument has this `number`, and in a concatenation it starts at index `start`.
    pub fn of_argument(
        &self,
        (items, atoms): (&Items, &mut Atoms),
        (id, choice): (Id, Choice),
        (number, start): (usize, usize),
    ) -> Self {
        let (item, point) = (&items[id], &self.point[..]);
        let arg = &items[item.args[number]];
        let mut new = Self { written: false, ..self.clone() };
        let all_of_it = self.count * arg.len() as f64 / item.len() as f64;
        match item.operation().expect("a leaf has no arguments") {
            Operation::Map(_) => new.point = terms::narrowed(point, &arg.shape),
            Operation::View(map) => {
                new.point = terms::through(point, map);
                new.written = self.written && items.under_unit_view(id).is_some();
            }
            Operation::Reshape(_) => {
                new.point = atoms.reshaped(point, &item.shape, &arg.shape, items.slack);
            }
            Operation::Extend(_) if number > 0 => new.point.clear(),
            Operation::Extend(_) if choice.shifts_store => new.written = self.written,
            Operation::Extend(pad) => {
                new.point[pad.axis] = atoms.extended(items, item, pad, &point[pad.axis]).1;
            }
            Operation::Concat(concat) => {
                let (index, len) = (&point[concat.axis], arg.shape[concat.axis]);
                let (low, high) = atoms.range(index);
                let (first, end) = (start as isize, (start + len) as isize);
                let inside = (high.saturating_add(1).min(end) - low.max(first).min(end)).max(0);
                let share = inside as f64 / (high as f64 - low as f64 + 1.0);
                // Parts of one length are computed side by side, so they share their indices.
                new.point[concat.axis] = match share == 1.0 {
                    true => atoms.tamed(index.clone() + -first, len, items.slack),
                    false => unknown(atoms, index, len),
                };
                let share = if self.interleaves(atoms, concat.axis) { share.ceil() } else { share };
                (new.count, new.written) = (self.count * share, self.written);
            }
            Operation::Gather(_) => {
                let (own, rest) = point.split_at(items[item.args[1]].shape.len());
                let picked = item.args[1..].iter().zip(&arg.shape);
                new.is_indirect |= number == 0;
                new.point = match number {
                    0 => picked
                        .map(|(position, &len)| unknown(atoms, (position, own), len))
                        .chain(rest.iter().cloned())
                        .collect(),
                    _ => own.into(),
                };
            }
            Operation::Reduce(reduce) => {
                for axis in reduce.axes.iter() {
                    new.point[axis] = unknown(atoms, axis, arg.shape[axis]);
                }
                new.count = all_of_it;
            }
            Operation::Fft(transform) => {
                let axis = transform.axes[0];
                let own = atoms.walking(&point[axis]);
                new.point[axis] =
                    own.map_or_else(Term::default, |own| atoms.stretched(own, arg.shape[axis]));
                // A line is read whole, even if only a crop of its transform is wanted.
                let (low, high) = atoms.range(&point[axis]);
                let wanted = high.abs_diff(low).min(item.shape[axis] - 1) + 1;
                new.count = self.count * arg.shape[axis] as f64 / wanted as f64;
                new.stage = self.stage.map(|_| StageId::Into(id, transform.form.sides()[0]));
            }
            Operation::AddAt(_)
            | Operation::ArgReduce(_)
            | Operation::Cumsum(_)
            | Operation::Recurrence(_)
            | Operation::Contraction(_)
            | Operation::Routine(_)
            | Operation::LaterResult(_) => unreachable!("a step of its own is always stored"),
            Operation::Either(_) => unreachable!("a way has been taken"),
        }
        new
    }
}

/// An index into an axis of length `len` that only lowering can work out. Equal keys give equal terms.
fn unknown(atoms: &mut Atoms, key: impl Hash, len: usize) -> Term {
    atoms.make(Atom::Unknown(FxBuildHasher.hash_one(key)), len)
}

/// Adds a use to an item's, unless its kernel has the same elements at hand already.
pub(super) fn add(uses: &mut Uses, new: Use, is_earlier: impl Fn(usize, usize) -> bool) {
    let is_same = |known: &&mut Use| known.group == new.group && known.point == new.point;
    if let Some(known) = uses.iter_mut().find(is_same) {
        known.count = known.count.max(new.count);
        known.written &= new.written;
        known.stage = known.stage.zip(new.stage).and_then(|(one, other)| one.and(other));
    } else if uses.len() <= MAX_USES {
        uses.push(new);
    } else if is_earlier(new.group, uses[0].group) {
        uses[0] = new;
    }
}
