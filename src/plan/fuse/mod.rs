//! The second pass: which items get memory of their own, and which are computed by one kernel.
//!
//! An item that is not *stored* is computed inside each kernel that reads it, at the indices that
//! the kernel wants. Stored items are put in *groups*, each of which becomes as few kernels as will
//! hold it. These are only choices: lowering is right whatever they are.

mod cost;
mod groups;
mod limits;
mod passes;
mod reductions;
mod uses;

use super::items::{Id, Items};
use crate::graph::ops::Effort;
use crate::ir::Reason;
use crate::layout::AxisSet;

/// What is decided about one item.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Choice {
    /// How many items, outlets and checks read it. One that nothing reads is not computed.
    pub readers: u32,
    /// Why it is stored, if it is.
    pub stored: Option<Reason>,
    /// How it lies in a temporary.
    pub arrangement: Arrangement,
    /// A short reduction that is written out term by term.
    pub unrolled: bool,
    /// A reduction over rows that is done inside the kernel that uses it on those rows.
    pub folded: bool,
    /// A roll that is done where its kernel stores, and not where it loads.
    pub shifts_store: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Arrangement {
    /// In row-major order, with no gaps.
    #[default]
    Dense,
    /// Likewise but for one axis, whose rows are padded so that each starts as well aligned as the
    /// first.
    Aligned { innermost: usize },
}

/// Stored items that are computed together.
#[derive(Debug)]
pub(super) struct Group {
    /// In rising order. More than one only if each is a reduction, or is found element by element.
    pub members: Vec<Id>,
    /// The axes that its reductions are over, counting only those longer than 1.
    pub reduced: Option<AxisSet>,
}

pub(super) struct Fusion {
    /// One for each item.
    pub choices: Vec<Choice>,
    /// Each after those whose members it reads.
    pub groups: Vec<Group>,
}

pub(super) fn fuse(items: &Items) -> Fusion {
    let choice = |readers| Choice { readers, ..Choice::default() };
    let mut choices: Vec<_> = items.readers().into_iter().map(choice).collect();
    for outlet in &items.outlets {
        let Some(id) = outlet.item else { continue };
        choices[id].stored = Some(Reason::Result);
        if outlet.last {
            choices[items[id].args[0]].stored.get_or_insert(Reason::Overwrite);
        }
    }
    reductions::mark_unrolled(items, &mut choices);

    // Groups depend on what is stored, and the limits on the groups.
    let mut decided = choices.clone();
    let mut grouping = groups::assign(items, &mut decided);
    if limits::enforce(items, &mut decided, &grouping) {
        choices
            .iter_mut()
            .zip(&decided)
            .for_each(|(choice, decided)| choice.stored = decided.stored);
        decided = choices;
        grouping = groups::assign(items, &mut decided);
    }
    Fusion { choices: decided, groups: grouping.in_order() }
}

impl Choice {
    /// Whether kernels load the item, as far as that is known yet.
    fn is_in_memory(self, items: &Items, id: Id) -> bool {
        let inlined = self.unrolled || self.folded;
        self.stored.is_some() || (items.effort(id) == Some(Effort::Pass) && !inlined)
    }
}
