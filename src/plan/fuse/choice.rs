//! What fusion decides, which is all that lowering needs to know of it.

use crate::graph::ops::Effort;
use crate::ir::Reason;
use crate::layout::AxisSet;
use crate::plan::items::{Id, Items};

/// The decisions for a whole graph.
pub(in crate::plan) struct Fusion {
    /// There is one choice for each item.
    pub choices: Vec<Choice>,
    /// Each group comes after the groups whose members it reads.
    pub groups: Vec<Group>,
}

/// What is decided about one item.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::plan) struct Choice {
    /// How many items, outputs and checks read the item. If none does, it is not computed.
    pub readers: u32,
    /// Why the item is stored, or `None` if each kernel that reads it computes it.
    pub stored: Option<Reason>,
    /// How the item lies in its temporary, if it has one.
    pub arrangement: Arrangement,
    /// Whether the item is a reduction that is written out term by term, as `x[0] + x[1] + x[2]`.
    pub unrolled: bool,
    /// Whether the item is a reduction over rows that the kernel which reads it does too. In
    /// `x / x.sum(Keep(1))`, a block sums its row and then divides that row by the sum.
    pub folded: bool,
    /// Whether the item is a roll that moves the kernel's store, and not its loads. The kernel then
    /// computes `y[i + 1] = f(x[i])` in place of `y[i] = f(x[i - 1])`.
    pub shifts_store: bool,
}

/// The layout of a temporary.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::plan) enum Arrangement {
    /// The elements are in row-major order, with no gaps.
    #[default]
    Dense,
    /// One axis is moved innermost, and its rows are padded so that each starts as well aligned as
    /// the first.
    Aligned { innermost: usize },
}

/// Stored items that are computed together, by one kernel if they fit in one.
#[derive(Debug, Default)]
pub(in crate::plan) struct Group {
    /// The items, in rising order. Only reductions, transforms and elementwise work share a group.
    pub members: Vec<Id>,
    /// The axes that the group's reductions are over, numbered among its long axes.
    pub reduced: Option<AxisSet>,
}

impl Choice {
    /// Whether kernels will load the item from memory, as far as that has been decided.
    pub(super) fn is_in_memory(self, items: &Items, id: Id) -> bool {
        let inlined = self.unrolled || self.folded;
        self.stored.is_some() || (items.effort(id) == Some(Effort::Pass) && !inlined)
    }
}
