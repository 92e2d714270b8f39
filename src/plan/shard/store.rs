//! What one stage of a device keeps for later ones, and what those compute again.
//!
//! It goes from the roots down, so the last of several steps that are shared is the one that is
//! kept, and those before it stay fused.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::builder::{Builder, Facts, is_pass};
use super::nodes::{self, Key, Order, key};
use crate::graph::{NodeRef, Operation};

/// A node with more nodes than this under it is not computed whole twice.
const LONG: u32 = 64;
/// Nor is any part of one with more than this, unless it reads only the caller's arrays.
const VERY_LONG: u32 = 1024;
/// Memory of this size is never a worry.
const SMALL_BYTES: usize = 1 << 20;

/// The stages that want some of a node's elements, each with the most that it wants.
type Uses = SmallVec<[(usize, usize); 2]>;

impl Builder<'_> {
    /// The nodes to keep, each with the stage that makes it. The roots come with their stages, and
    /// `largest` is the size of the device's largest buffer.
    pub fn worth_keeping(
        &mut self,
        roots: &[(usize, &NodeRef)],
        largest: usize,
    ) -> Vec<(usize, NodeRef)> {
        let order = Order::of(roots.iter().map(|root| root.1));
        let mut all = vec![Uses::new(); order.nodes.len()];
        roots.iter().for_each(|&(stage, root)| all[order.position(root)].push((stage, root.len())));
        // The later results of an operation, with their last stages. They come from its own step.
        let mut later = FxHashMap::<Key, Vec<(usize, &NodeRef)>>::default();
        let mut kept = Vec::new();
        for (at, node) in order.nodes.iter().enumerate().rev() {
            let (mut uses, Some(operation)) =
                (std::mem::take(&mut all[at]), nodes::operation(node))
            else {
                continue;
            };
            uses.sort_unstable_by_key(|&(stage, len)| (stage, std::cmp::Reverse(len)));
            uses.dedup_by_key(|used| used.0);
            let (first, last) = (uses[0].0, uses[uses.len() - 1].0);
            let is_kept = match operation {
                Operation::LaterResult(_) => {
                    later.entry(key(&node.args[0])).or_default().push((last, node));
                    false
                }
                _ if first == last || node.len() == 0 => false,
                Operation::View(_) | Operation::Reshape(_) => false,
                _ if is_pass(node) => true,
                // A replicated value can be far larger than any device.
                _ if nodes::bytes(node) > largest.saturating_mul(2).max(SMALL_BYTES) => false,
                _ => is_costly(node, self.facts(node), &uses),
            };
            if is_kept {
                let results = later.remove(&key(node)).unwrap_or_default().into_iter();
                let results = results.filter(|result| result.0 > first).map(|result| result.1);
                kept.extend(results.chain([node]).map(|node| (first, node.clone())));
                uses = Uses::from_elem((first, node.len()), 1);
            }
            let needs_all = is_pass(node) || matches!(operation, Operation::Gather(_));
            for arg in &node.args {
                let share = |len: usize| match operation {
                    _ if needs_all => arg.len(),
                    Operation::Reduce(_) => len.saturating_mul(arg.len() / node.len().max(1)),
                    _ => len.min(arg.len()),
                };
                let wanted = uses.iter().map(|&(stage, len)| (stage, share(len)));
                all[order.position(arg)].extend(wanted.filter(|_| !arg.args.is_empty()));
            }
        }
        kept
    }
}

fn is_costly(node: &NodeRef, facts: Facts, uses: &Uses) -> bool {
    let len = node.len();
    let total = uses.iter().fold(0_usize, |total, used| total.saturating_add(used.1));
    let is_divided = uses.iter().all(|used| used.1 <= len / 2) && facts.size <= VERY_LONG;
    if facts.pass.saturating_mul(2) >= len {
        true
    } else if total <= len + len / 4 && (facts.level == 0 || is_divided) {
        // Halos and chunks: hardly any element is computed twice.
        false
    } else {
        facts.size > LONG || facts.gathers || facts.loads > 2.0 * nodes::bytes(node) as f64
    }
}
