//! Which transforms run inside the kernel that reads them.
//!
//! A kernel can do a pass for whatever reads it if that walks along the pass's lines. All its passes
//! are along one axis, and of one length. Where a kernel cannot, the elementwise work after the pass
//! is stored in place of it, by the pass's own kernel.

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::uses::{At, Use};
use super::{Arrangement, Choice};
use crate::graph::Operation;
use crate::ir::{Line, Side};
use crate::layout::AxisSet;
use crate::plan::items::{Id, Items};

/// The most transforms in one kernel, which bounds its time to compile.
const MAX_TRANSFORMS: usize = 12;
/// How many items after a pass the search for work that follows it looks at.
const LOOKAHEAD: usize = 256;

/// The stage of a pass that a use is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Stage {
    /// That of the group's outputs.
    Last,
    /// That of one member which ends a pass.
    Member(Id),
    /// That which gives a transform its argument.
    Into(Id, Side),
    /// More than one, all on this side if that is known.
    Several(Option<Side>),
}

/// The transforms of a group's kernel.
#[derive(Default)]
pub(super) struct Transforms {
    /// Whether the kernel's form leaves no room for any.
    pub refused: bool,
    /// The long axis of the group that they are along, and their lines.
    pub along: Option<(usize, Line)>,
    count: usize,
    /// How many lines are held while each stage runs.
    held: FxHashMap<Stage, usize>,
}

/// What some uses of a pass, or of an item that follows one, would add to their kernel.
pub(super) struct Addition {
    pub along: (usize, Line),
    count: usize,
}

impl Stage {
    pub fn side(self) -> Option<Side> {
        match self {
            Self::Last | Self::Member(_) => None,
            Self::Into(_, side) => Some(side),
            Self::Several(side) => side,
        }
    }

    /// For a value that is stored too. If a transform reads it, it is held for the store as well.
    pub fn also_stored(self) -> Self {
        self.side().map_or(self, |side| Self::Several(Some(side)))
    }

    /// For a value that two stages need. It is `None` if they are on different sides.
    pub fn and(self, other: Self) -> Option<Self> {
        match (self.side(), other.side()) {
            _ if self == other => Some(self),
            (Some(one), Some(other)) if one != other => None,
            (one, other) => Some(Self::Several(one.or(other))),
        }
    }
}

/// For each item, the pass that it is, or whose result reaches other items only through it.
pub(super) fn sources(items: &Items, choices: &[Choice]) -> Vec<Option<Id>> {
    let mut sources = vec![None; choices.len()];
    for pass in (0..choices.len()).filter(|&id| choices[id].readers > 0 && items.pass(id).is_some())
    {
        sources[pass] = Some(pass);
        let mut found: SmallVec<[Id; 8]> = smallvec![pass];
        let mut unseen_reads = choices[pass].readers as usize;
        for (id, item) in items.list.iter().enumerate().skip(pass + 1).take(LOOKAHEAD) {
            let reads = || item.args.iter().filter(|arg| found.binary_search(arg).is_ok());
            let count = reads().count();
            if count == 0 || choices[id].readers == 0 {
                continue;
            }
            if !reads().all(|&arg| items.follows(id, arg))
                || choices[found[found.len() - 1]].stored.is_some()
            {
                break;
            }
            found.push(id);
            if unseen_reads == count {
                sources[id] = Some(pass);
            }
            unseen_reads = unseen_reads - count + choices[id].readers as usize;
        }
    }
    sources
}

/// The axis of a pass among those of an item that follows it which are longer than 1, and its lines.
pub(super) fn along(items: &Items, pass: Id, id: Id) -> Option<(usize, Line)> {
    let ((axis, line), shape) = (items.pass(pass)?, &items[id].shape);
    (shape[axis] > 1).then(|| (shape[..axis].iter().filter(|&&len| len != 1).count(), line))
}

impl Transforms {
    /// Whether passes can be along this axis, in a group that reduces these.
    pub fn suit(&self, along: (usize, Line), reduced: Option<AxisSet>) -> bool {
        !self.refused
            && self.count < MAX_TRANSFORMS
            && self.along.is_none_or(|own| own == along)
            && reduced.is_none_or(|axes| axes.iter().eq([along.0]))
    }

    /// What the kernel would have to add for these uses of item `id`, which is or follows `pass`. It
    /// is `None` if it cannot, or would transform a line twice. The group has `rank` long axes.
    pub fn addition(
        &self,
        items: &Items,
        [pass, id]: [Id; 2],
        uses: &[Use],
        rank: usize,
    ) -> Option<Addition> {
        let (Some(Operation::Fft(transform)), (axis, line)) =
            (items[pass].operation(), items.pass(pass)?)
        else {
            return None;
        };
        let (own, side) = (uses[0].along.of(axis)?, transform.form.sides()[1]);
        let fits = |used: &Use| {
            used.group == uses[0].group
                && used.along.of(axis) == Some(own)
                && used.stage.side().is_none_or(|wanted| wanted == side)
                && !matches!(used.at, At::Scattered(_))
        };
        // Counts are scaled on their way down, and can be a rounding error out.
        let is_once =
            uses.iter().map(|used| used.count).sum::<f64>() <= 1.001 * items[id].len() as f64;
        let held = uses.iter().map(|used| self.held_in(used.stage)).max().unwrap_or(0) + uses.len();
        let has_room = held <= items.tuning.lines_held(line, own + 1 == rank).max(1)
            && self.count + uses.len() <= MAX_TRANSFORMS;
        (uses.iter().all(fits) && is_once && has_room)
            .then_some(Addition { along: (own, line), count: uses.len() })
    }

    /// A value that several stages need is held beside whatever they transform.
    fn held_in(&self, stage: Stage) -> usize {
        let others = usize::from(matches!(stage, Stage::Several(_)));
        self.held.get(&stage).copied().unwrap_or(others)
    }

    /// Adds a pass that these stages use.
    pub fn add(&mut self, addition: &Addition, stages: impl Iterator<Item = Stage>) {
        (self.along, self.count) = (Some(addition.along), self.count + addition.count);
        for stage in stages {
            self.held.insert(stage, self.held_in(stage) + 1);
        }
    }

    /// Adds a pass that the group stores.
    pub fn add_member(&mut self, along: (usize, Line)) {
        (self.along, self.count) = (Some(along), self.count + 1);
    }
}

/// The layout of a temporary that passes along these axes write and read, the readers first. It can
/// be worked on `in_place` if its one reader makes a dense value of the same shape and type.
pub(super) fn arrangement(
    items: &Items,
    id: Id,
    passes: &[(usize, Line)],
    in_place: bool,
) -> Arrangement {
    let Some(last) = items[id].shape.iter().rposition(|&len| len != 1) else {
        return Arrangement::Dense;
    };
    // How many sectors wide a tile of each pass along columns can be.
    let width = |&(axis, line): &(usize, Line)| {
        (axis != last).then(|| (items.tuning.lines_held(line, false), axis))
    };
    match passes.iter().filter_map(width).min() {
        // Lines that are too long to be taken side by side are made dense.
        Some((0, axis)) => Arrangement::Aligned { innermost: axis },
        // Storing parts of sectors is slow, unless the same kernel has just loaded them.
        Some(_) if in_place && passes.first().and_then(width).is_some_and(|read| read.0 < 4) => {
            Arrangement::Dense
        }
        Some(_) => Arrangement::Aligned { innermost: last },
        None => Arrangement::Dense,
    }
}
