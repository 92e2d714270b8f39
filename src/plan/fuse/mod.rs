//! The second phase: which items get memory of their own, and which are computed by one kernel.
//!
//! An item that is not *stored* is computed inside each kernel that reads it, at the indices that
//! the kernel wants. Stored items are put in *groups*, each of which becomes as few kernels as will
//! hold it. These are only choices: lowering gives the right values whatever they are.
//!
//! | File | Its job |
//! |---|---|
//! | `assign` | Walks from the roots to the leaves, and decides each item |
//! | `storing` | Asks the cost model whether to store an item or compute it again |
//! | `reductions` | Asks it whether to unroll a reduction, or to fold rows in their reader's kernel |
//! | `transforms` | Says which passes one kernel can hold |
//! | `arrangements` | Lays out the temporaries of passes |
//! | `limits` | Stores more items where a kernel would be too large |
//! | `cuts` | Finds the fewest bytes to store for that |
//! | `uses`, `groups`, `choice` | The data that those work on |

mod arrangements;
mod assign;
mod choice;
mod cuts;
mod groups;
mod limits;
mod reductions;
mod storing;
mod transforms;
mod uses;

pub(super) use choice::{Arrangement, Choice, Fusion};

use super::items::Items;
use crate::ir::Reason;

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

    // The limits can be checked only once the groups are known. If they store more items, the groups
    // are made again around those.
    let mut decided = choices.clone();
    let mut grouping = assign::assign(items, &mut decided);
    if limits::enforce(items, &mut decided, &grouping) {
        for (choice, decided) in choices.iter_mut().zip(&decided) {
            choice.stored = decided.stored;
            choice.unrolled &= decided.unrolled || decided.stored.is_none();
        }
        decided = choices;
        grouping = assign::assign(items, &mut decided);
    }
    Fusion { choices: decided, groups: grouping.in_order() }
}
