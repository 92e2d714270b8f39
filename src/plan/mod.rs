//! From a graph to a plan, by passes that see no device and no address.
//!
//! | Pass | What it decides |
//! |---|---|
//! | `expand` | The work itself, with broadcasts moved outwards and indices made positions |
//! | `fuse` | Which values get memory, and which share a kernel |
//! | `lower` | The kernels and library calls, each value in a buffer of its own |
//! | `order` | The order of the steps, for a low peak of memory |
//! | `buffers` | Which buffers share memory, and when that is allocated |
//! | `chain` | Which kernels with transforms run plane by plane, in one launch |
//!
//! `call` has the entry points, which find a plan in the `cache` and have the runtime run it.

mod buffers;
mod cache;
mod call;
mod chain;
mod cost;
mod expand;
mod explain;
mod fuse;
mod hazards;
mod items;
mod lower;
mod order;
mod placement;
pub(crate) mod shard;
mod terms;
#[cfg(test)]
pub(crate) mod tests;
mod verify;

pub(crate) use cache::{BoundPlan, Planned, shared};
pub(crate) use call::{
    Workspace, add_at, assign, contiguous, eval, explain, for_download, goals, peak_bytes,
    with_workspace,
};
pub(crate) use placement::Placement;

use crate::graph::Graph;
use crate::ir::Plan;

/// One operation has more operands than any kernel takes.
#[derive(Debug)]
pub(crate) struct TooManyOperands;

/// The plan for a graph on one device.
pub(crate) fn plan(graph: &Graph) -> Result<Plan, TooManyOperands> {
    // A root is first computed straight into its destination. If that would overwrite something
    // that is still to be read, it goes through a temporary, which is copied last of all.
    let mut indirect = vec![false; graph.roots.len()];
    loop {
        let items = expand::expand(graph, &indirect);
        let mut lowered = lower::lower(&items, &fuse::fuse(&items))?;
        let unsafe_roots = match order::order(&mut lowered) {
            Ok(()) => hazards::unsafe_roots(&lowered),
            Err(order::CheckTooLate) => (0..indirect.len()).collect(),
        };
        if unsafe_roots.is_empty() {
            let mut plan = buffers::place(lowered, graph);
            chain::chain(&mut plan, &graph.tuning);
            for step in &mut plan.steps {
                step.estimate = cost::estimate(step, &graph.tuning);
            }
            if cfg!(debug_assertions) {
                verify::insist(&plan, verify::single(&plan, graph));
            }
            return Ok(plan);
        }
        assert!(unsafe_roots.iter().any(|&root| !indirect[root]), "a last copy is always safe");
        unsafe_roots.into_iter().for_each(|root| indirect[root] = true);
    }
}
