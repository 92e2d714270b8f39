//! Running the phases in turn, for a graph on one device.

use super::lower::TooManyOperands;
use super::{buffers, chain, cost, expand, fuse, hazards, lower, order, verify};
use crate::graph::Graph;
use crate::ir::Plan;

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
