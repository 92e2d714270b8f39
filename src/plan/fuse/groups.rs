//! Groups while they are being formed, and the order in which they will run.

use std::cmp::Reverse;

use rustc_hash::FxHashSet;

use super::choice::Group;
use super::transforms::Transforms;
use crate::ir::Workload;
use crate::layout::{self, AxisSet, Dims};
use crate::plan::terms::Atoms;
use crate::shared_sort::SharedSort;

/// The most reductions and results in one group, each of which takes registers in its kernel.
const MAX_MEMBERS: usize = 16;

/// When a group runs. Groups run in the order of their turns.
///
/// The first number is a *level*: a reduction of the inputs has level 0, a reduction that needs that
/// one's total has level 1, and so on. Any other group takes the level of its first reader. The
/// second number is how many groups before the end of its level it runs.
pub(super) type Turn = (usize, Reverse<usize>);

/// The turn of the roots that nothing else reads.
pub(super) const ROOTS: Turn = (usize::MAX - 1, Reverse(0));
/// The turn of the copies from temporaries to destinations, which end a call.
pub(super) const COPIES: Turn = (usize::MAX, Reverse(0));

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum GroupKind {
    /// One kernel over the group's domain, which other items can join.
    Open,
    /// The kernel that puts an argument of a library call in memory.
    Library,
    /// Any other step, such as a scan or a scatter, which no other item can join.
    Closed,
}

/// A group, with what is known so far about its kernel.
pub(super) struct GroupDraft {
    pub group: Group,
    pub kind: GroupKind,
    pub turn: Turn,
    /// The lengths of the axes that its kernel walks, apart from those of length 1.
    pub domain: Dims,
    /// The indices of its kernel, and those that it computes from them.
    pub atoms: Atoms,
    pub transforms: Transforms,
    /// The traffic and the arithmetic that its kernel has been given.
    pub work: Workload,
    /// The groups whose temporaries it reads.
    pub sources: FxHashSet<usize>,
}

pub(super) struct Grouping {
    pub drafts: Vec<GroupDraft>,
    /// For each item that is computed, one of the groups that compute it.
    pub computed_in: Vec<usize>,
}

impl Grouping {
    /// Starts a group whose kernel walks this shape, and gives its number.
    pub fn start(&mut self, kind: GroupKind, turn: Turn, shape: &[usize]) -> usize {
        let (domain, (group, transforms, work)) = (layout::long_lengths(shape), Default::default());
        let (atoms, sources) = (Atoms::new(&domain), FxHashSet::default());
        self.drafts.push(GroupDraft {
            group,
            kind,
            turn,
            domain,
            atoms,
            transforms,
            work,
            sources,
        });
        self.drafts.len() - 1
    }

    /// The groups that have members, each after those that it reads.
    pub fn in_order(mut self) -> Vec<Group> {
        self.drafts.retain(|draft| !draft.group.members.is_empty());
        self.drafts.iter_mut().for_each(|draft| draft.group.members.reverse());
        self.drafts.order_by_key(|draft| (draft.turn, draft.group.members[0]));
        self.drafts.into_iter().map(|draft| draft.group).collect()
    }
}

impl GroupDraft {
    /// Whether the group can have one more member, which reduces these axes if it is a reduction.
    pub fn takes(&self, reduced: Option<AxisSet>) -> bool {
        let suits = reduced.is_none() || self.group.reduced.is_none_or(|own| Some(own) == reduced);
        // A kernel with transforms can reduce only their lines.
        let lines = self.transforms.along.map(|along| along.0);
        let folds_lines = reduced.zip(lines).is_none_or(|(axes, axis)| axes.iter().eq([axis]));
        self.kind == GroupKind::Open
            && self.group.members.len() < MAX_MEMBERS
            && suits
            && folds_lines
    }
}
