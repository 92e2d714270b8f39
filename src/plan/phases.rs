//! Running the phases in turn, for a graph on one device.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::lower::{DraftPlan, TooManyOperands};
use super::{
    band, buffers, chain, cost, expand, fuse, hazards, lower, order, spellings, tile, verify,
};
use crate::graph::{Graph, Root};
use crate::ir::{Plan, Step, Task};

/// The model prices the banks of shared memory and the stores of part of a sector for bands, and not
/// for tiles. So in a choice between the two, it counts this share of the time of bands.
const BAND_WEIGHT: f64 = 0.9;

/// The plan for a graph on one device.
pub(crate) fn plan(graph: &Graph) -> Result<Plan, TooManyOperands> {
    spellings::fastest(graph, |spelling| plan_in(graph, spelling))
}

/// The steps with kernels joined by bands and then by tiles, or by tiles alone if that is faster.
fn joined(plain: DraftPlan, graph: &Graph, indirect: &[bool]) -> DraftPlan {
    let tiled = |mut draft: DraftPlan| {
        tile::tile(&mut draft, graph, indirect);
        draft
    };
    let micros = |draft: &DraftPlan| -> f64 {
        let weight = |step: &Step| match &step.task {
            Task::Kernel(call) if call.kernel.bands.is_some() => BAND_WEIGHT,
            _ => 1.0,
        };
        draft
            .steps
            .iter()
            .map(|step| weight(step) * cost::estimate(step, &graph.tuning).micros)
            .sum()
    };
    let (banded, plain) = (band::banded(&plain, graph, indirect).map(tiled), tiled(plain));
    banded.filter(|banded| micros(banded) < micros(&plain)).unwrap_or(plain)
}

/// The plan for one spelling of a graph.
fn plan_in(graph: &Graph, spelling: &expand::Spelling) -> Result<Plan, TooManyOperands> {
    // A root is first computed straight into its destination. If that would overwrite something
    // that is still to be read, it goes to other memory. A whole array then swaps its block for that
    // memory. Any other destination is *indirect*, and is copied to last of all.
    let (mut graph, mut swaps) = (Cow::Borrowed(graph), Vec::new());
    let mut indirect = vec![false; graph.roots.len()];
    loop {
        let items = expand::expand(&graph, spelling, &indirect);
        let mut lowered = lower::lower(&items, &fuse::fuse(&items))?;
        let unsafe_roots = match order::order(&mut lowered) {
            Ok(()) => {
                lowered = joined(lowered, &graph, &indirect);
                hazards::unsafe_roots(&lowered)
            }
            Err(order::CheckTooLate) => (0..indirect.len()).collect(),
        };
        if unsafe_roots.is_empty() {
            let mut plan = buffers::place(lowered, &graph);
            plan.swaps = swaps;
            chain::chain(&mut plan, &graph.tuning);
            for step in &mut plan.steps {
                step.estimate = cost::estimate(step, &graph.tuning);
            }
            if cfg!(debug_assertions) {
                verify::insist(&plan, verify::single(&plan, &graph));
            }
            return Ok(plan);
        }
        // Swaps go first, as they may make the other roots safe.
        let (swapped, copied): (BTreeSet<_>, _) =
            unsafe_roots.into_iter().partition(|&root| graph.roots[root].is_swappable);
        if swapped.is_empty() {
            assert!(copied.iter().any(|&root| !indirect[root]), "a last copy is always safe");
            copied.into_iter().for_each(|root| indirect[root] = true);
        }
        for at in swapped.into_iter().rev() {
            let Graph { roots, inputs, .. } = graph.to_mut();
            let Root { node, destination, .. } = roots.remove(at);
            roots.push(Root { node, destination: None, is_swappable: false });
            swaps.extend(destination.map(|input| inputs[input].array));
            indirect.remove(at);
            indirect.push(false);
        }
    }
}
