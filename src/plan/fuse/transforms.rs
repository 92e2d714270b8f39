//! Which transforms run inside the kernel that reads them.
//!
//! A kernel can do a pass for the work that reads it, if that work walks along the pass's lines. All
//! the passes of one kernel are along one axis, and of one length. If the reader's kernel cannot take
//! a pass, the pass gets a kernel of its own, which also does the elementwise work that follows it.
//! For example, `x.fft(1).abs().t()` stores the absolute values, and never the spectrum.

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::choice::Choice;
use super::uses::{StageId, Use};
use crate::graph::Operation;
use crate::ir::{Line, MAX_TRANSFORMS};
use crate::layout::AxisSet;
use crate::plan::items::{Id, Items};
use crate::plan::terms::Atoms;

/// The search for the work that follows a pass looks at this many items after it, so that planning
/// takes time in proportion to the graph.
const LOOKAHEAD: usize = 256;

/// An axis, and the lines that are transformed along it.
pub(super) type Along = (usize, Line);

/// The transforms of a group's kernel.
#[derive(Default)]
pub(super) struct Transforms {
    /// Whether the kernel is of a kind that cannot have any, such as a scan.
    pub refused: bool,
    /// The long axis of the group that they are along, with their lines.
    pub along: Option<Along>,
    count: usize,
    /// How many transformed lines a block holds while each stage runs.
    held: FxHashMap<StageId, usize>,
}

/// For each item, the pass that it *ends*, if any. A pass ends itself. A later item ends it if all
/// that is read of the pass goes through that item, by work that [follows](Items::follows) the pass.
/// In `y = x.fft(1); (y.re() * y.im()).exp()`, the product and the exponential end `y`, while
/// `y.re()` does not.
pub(super) fn ended_passes(items: &Items, choices: &[Choice]) -> Vec<Option<Id>> {
    let mut ended = vec![None; choices.len()];
    for pass in (0..choices.len()).filter(|&id| choices[id].readers > 0 && items.pass(id).is_some())
    {
        ended[pass] = Some(pass);
        let mut found: SmallVec<[Id; 8]> = smallvec![pass];
        let mut unseen_reads = choices[pass].readers as usize;
        for (id, item) in items.list.iter().enumerate().skip(pass + 1).take(LOOKAHEAD) {
            let reads = || item.args.iter().filter(|arg| found.binary_search(arg).is_ok());
            let count = reads().count();
            if count == 0 || choices[id].readers == 0 {
                continue;
            }
            let is_stored = choices[found[found.len() - 1]].stored.is_some();
            if is_stored || !reads().all(|&arg| items.follows(id, arg)) {
                break;
            }
            found.push(id);
            if unseen_reads == count {
                ended[id] = Some(pass);
            }
            unseen_reads = unseen_reads - count + choices[id].readers as usize;
        }
    }
    ended
}

/// The axis of a pass, numbered among the long axes of an item that ends it, with the pass's lines.
pub(super) fn along(items: &Items, pass: Id, id: Id) -> Option<Along> {
    let ((axis, line), shape) = (items.pass(pass)?, &items[id].shape);
    (shape[axis] > 1).then(|| (shape[..axis].iter().filter(|&&len| len != 1).count(), line))
}

impl Transforms {
    /// Whether the kernel can have one more pass along this axis, if it reduces these axes.
    pub fn suit(&self, along: Along, reduced: Option<AxisSet>) -> bool {
        !self.refused
            && self.count < MAX_TRANSFORMS
            && self.along.is_none_or(|own| own == along)
            && reduced.is_none_or(|axes| axes.iter().eq([along.0]))
    }

    /// The group's axis along which its kernel can do `pass` for these uses of item `id`, which ends
    /// that pass. It is `None` if the kernel has no room for that, or would transform a line twice.
    /// The group has `rank` long axes.
    pub fn room_for(
        &self,
        (items, atoms): (&Items, &Atoms),
        [pass, id]: [Id; 2],
        uses: &[Use],
        rank: usize,
    ) -> Option<Along> {
        let (Some(Operation::Fft(transform)), (axis, line)) =
            (items[pass].operation(), items.pass(pass)?)
        else {
            return None;
        };
        let (own, side) = (uses[0].along(atoms, axis)?, transform.form.sides()[1]);
        let fits = |used: &Use| {
            used.group == uses[0].group
                && used.along(atoms, axis) == Some(own)
                && used.stage.and_then(StageId::side).is_none_or(|wanted| wanted == side)
        };
        let count = uses.iter().map(|used| used.count).sum::<f64>().round();
        let stages = uses.iter().filter_map(|used| used.stage);
        let held = stages.map(|stage| self.held_in(stage)).max().unwrap_or(0) + uses.len();
        let has_room = held <= items.tuning.lines_held(line, own + 1 == rank).max(1)
            && self.count + uses.len() <= MAX_TRANSFORMS;
        (uses.iter().all(fits) && count <= items[id].len() as f64 && has_room)
            .then_some((own, line))
    }

    /// How many lines are held while a stage runs. A value that several stages need starts at one,
    /// as it is held beside whatever they transform.
    fn held_in(&self, stage: StageId) -> usize {
        let others = usize::from(matches!(stage, StageId::Several(_)));
        self.held.get(&stage).copied().unwrap_or(others)
    }

    /// Adds a pass that the kernel does once for each of these uses.
    pub fn add(&mut self, along: Along, uses: &[Use]) {
        (self.along, self.count) = (Some(along), self.count + uses.len());
        for stage in uses.iter().filter_map(|used| used.stage) {
            self.held.insert(stage, self.held_in(stage) + 1);
        }
    }

    /// Adds a member that ends a pass. Unless the member `is_pass` itself, `add` counts that later.
    pub fn add_member(&mut self, along: Along, is_pass: bool) {
        (self.along, self.count) = (Some(along), self.count + usize::from(is_pass));
    }
}
