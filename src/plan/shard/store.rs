//! What one stage of a device keeps in memory for later ones, and what those compute again.
//!
//! A stencil's step, for example, is wanted twice: its edge is sent to the neighbours in one stage,
//! and all of it is read in the next. The edge of one cheap step is just computed twice. After a
//! few steps that takes longer than storing the step, and so the kernels grow linearly with the
//! steps.
//!
//! Nodes are decided from the roots down. So of several shared steps in a row the last is kept, and
//! those before it stay fused.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::builder::{Builder, Facts, loading, needs_own_step};
use super::costs::Costs;
use super::nodes::{self, Key, Order, key};
use crate::graph::{NodeRef, Operation};
use crate::ir::Workload;
use crate::shared_sort::SharedSort;

/// About how many nodes the planner of one device puts in a kernel, if they are read at neighbours.
const NODES_IN_KERNEL: f64 = 64.0;

/// What one stage wants of a node.
#[derive(Clone, Copy)]
struct Use {
    stage: usize,
    /// The most elements that one reader wants.
    len: usize,
    /// The elements that all the stage's views, rolls and pads of it want together. For a stencil
    /// this is several times the node's length.
    viewed: f64,
}

type Uses = SmallVec<[Use; 2]>;

impl Builder<'_> {
    /// The nodes to keep, each with the stage that makes it. The roots come with their stages, and
    /// `largest` is the size of the device's largest buffer.
    pub fn worth_keeping(
        &mut self,
        roots: &[(usize, &NodeRef)],
        largest: usize,
    ) -> Vec<(usize, NodeRef)> {
        // No other process sees what is kept, so this one's own figures can decide it.
        let costs = Costs::within_process(self.links.tunings[0], 1, true);
        let order = Order::of(roots.iter().map(|root| root.1));
        let mut all = vec![Uses::new(); order.nodes.len()];
        let whole = |stage, node: &NodeRef| Use { stage, len: node.len(), viewed: 0.0 };
        roots.iter().for_each(|&(stage, root)| all[order.position(root)].push(whole(stage, root)));
        // For each operation with several results, the later ones and the last stages that read
        // them.
        let mut later = FxHashMap::<Key, Vec<(usize, &NodeRef)>>::default();
        let mut kept = Vec::new();
        for (at, node) in order.nodes.iter().enumerate().rev() {
            let Some(operation) = nodes::operation(node) else { continue };
            let (mut uses, bytes) = (std::mem::take(&mut all[at]), nodes::bytes(node));
            uses.order_by_key(|used| (used.stage, Reverse(used.len)));
            uses.dedup_by(|next, known| {
                known.viewed += if next.stage == known.stage { next.viewed } else { 0.0 };
                next.stage == known.stage
            });
            let (first, last) = (uses[0].stage, uses[uses.len() - 1].stage);
            let is_kept = match operation {
                Operation::LaterResult(_) => {
                    later.entry(key(&node.args[0])).or_default().push((last, node));
                    false
                }
                _ if first == last || node.len() == 0 => false,
                Operation::View(_) | Operation::Reshape(_) => false,
                _ if needs_own_step(node) => true,
                // A replicated value can be far larger than any device's memory.
                _ if bytes > largest.saturating_mul(2) && !costs.is_small(bytes) => false,
                _ => is_faster_to_keep(node, self.facts(node), &uses, &costs),
            };
            if is_kept {
                let results = later.remove(&key(node)).unwrap_or_default().into_iter();
                let results = results.filter(|result| result.0 > first).map(|result| result.1);
                kept.extend(results.chain([node]).map(|node| (first, node.clone())));
                uses = Uses::from_elem(whole(first, node), 1);
            }
            let needs_all = needs_own_step(node) || matches!(operation, Operation::Gather(_));
            for arg in &node.args {
                let share = |len: usize| match operation {
                    _ if needs_all => arg.len(),
                    Operation::Reduce(_) => len.saturating_mul(arg.len() / node.len().max(1)),
                    _ => len.min(arg.len()),
                };
                let wanted = uses.iter().map(|&Use { stage, len, viewed }| {
                    let viewed = match operation {
                        Operation::View(_) | Operation::Extend(_) => viewed.max(len as f64),
                        Operation::Concat(_) => {
                            viewed * arg.len() as f64 / node.len().max(1) as f64
                        }
                        _ => 0.0,
                    };
                    Use { stage, len: share(len), viewed }
                });
                all[order.position(arg)].extend(wanted.filter(|_| !arg.args.is_empty()));
            }
        }
        kept
    }
}

/// Compares computing a node whole in the first stage and storing it, with computing in each stage
/// what that wants of it.
fn is_faster_to_keep(node: &NodeRef, facts: Facts, uses: &Uses, costs: &Costs) -> bool {
    let (len, whole) = (node.len() as f64, loading(nodes::bytes(node)));
    let launching = |launches| Workload { launches, ..Workload::default() };
    // Storing the node takes a kernel, unless the step beneath it can store it in place of its own.
    let storing = costs.time(facts.work + whole + launching(f64::from(facts.stored == 0)));
    let reading = |used: &Use| costs.time(whole * (used.len as f64 / len));
    let keeping = storing + uses[1..].iter().map(reading).sum::<f64>();

    // Views of a node share their loads, unless it is put together from a shard and its halos. A
    // stage that reads such a node through many views stores it for itself, if that is quicker.
    let computing = |used: &Use| {
        let share = (used.len as f64).max(if facts.level > 0 { used.viewed } else { 0.0 }) / len;
        costs.time(facts.work * share).min(storing + reading(used))
    };
    // If the node is not kept, the result of the step beneath it has to be.
    let further_kernels = (f64::from(facts.size) / NODES_IN_KERNEL).floor();
    let extra = loading(facts.stored) + launching(further_kernels * (uses.len() - 1) as f64);
    keeping <= (uses.iter().map(computing).sum::<f64>() + costs.time(extra)) * (1.0 + 1e-9)
}
