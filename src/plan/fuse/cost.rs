//! The cost model, which decides between storing an item and computing it again.
//!
//! Costs are in additions. A GPU does about eight while its memory moves one byte.

use std::ops::Range;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::Choice;
use super::reductions::terms;
use super::uses::{At, Use};
use crate::graph::Operation;
use crate::graph::ops::Effort;
use crate::plan::items::{Id, Items, What};

/// Moving a byte to or from memory.
const BYTE: f64 = 8.0;
/// A load that a cache serves: of an element that a whole row shares, of a neighbour, and of one
/// that can be anywhere.
const SHARED_LOAD: f64 = 1.0;
const LOAD: f64 = 4.0;
const SCATTERED_LOAD: f64 = 32.0;
/// This much arithmetic on an element hides behind the wait for memory.
const FREE: f64 = 4.0;
/// Starting a kernel.
const LAUNCH: f64 = (1 << 25) as f64;
/// An item that takes more items than this to compute is never computed twice.
const MAX_ITEMS: usize = 64;

/// What computing one element of an item takes, from values that are in memory.
#[derive(Default)]
pub(super) struct Recipe {
    pub operations: f64,
    pub loads: f64,
    /// What those loads bring in from memory, if every element is computed.
    bytes: f64,
}

impl Recipe {
    /// `None` if it is very long.
    pub fn of(items: &Items, choices: &[Choice], id: Id) -> Option<Self> {
        let (mut recipe, len) = (Self::default(), items[id].len() as f64);
        // For each of the caller's arrays, its views' bytes and the span that they lie in.
        let mut arrays = SmallVec::<[(usize, f64, Range<isize>); 4]>::new();
        let (mut seen, mut stack) = (FxHashSet::default(), vec![(id, 1.0, false)]);
        while let Some((next, copies, is_moved)) = stack.pop() {
            let (item, is_new) = (&items[next], seen.insert(next));
            if seen.len() > MAX_ITEMS {
                return None;
            }
            // Smaller items are broadcast, and those that are slow are computed ahead.
            let weight = (item.len() as f64 / len).min(copies);
            let bytes = weight * item.dtype.size() as f64;
            if let What::Input(elements) = &item.what {
                recipe.loads += if is_new || is_moved { copies } else { 0.0 };
                let span = elements.span();
                match arrays.iter_mut().find(|array| array.0 == elements.buffer) {
                    Some((_, total, all)) if is_new => {
                        (*total, *all) =
                            (*total + bytes, all.start.min(span.start)..all.end.max(span.end));
                    }
                    Some(_) => {}
                    None => arrays.push((elements.buffer, bytes, span)),
                }
            } else if next != id && choices[next].is_in_memory(items, next) {
                recipe.loads += if is_new || is_moved { copies } else { 0.0 };
                recipe.bytes += if is_new { bytes } else { 0.0 };
            } else if let (true, Some(effort)) = (is_new, items.effort(next)) {
                let terms = terms(items, next).unwrap_or(1) as f64;
                recipe.operations +=
                    weight * if let Effort::Fused(cost) = effort { cost as f64 } else { terms };
                let moves = matches!(
                    item.operation(),
                    Some(Operation::View(_) | Operation::Extend(_) | Operation::Gather(_))
                );
                if item.args.len() > MAX_ITEMS {
                    return None;
                }
                stack.extend(item.args.iter().map(|&arg| (arg, copies * terms, moves)));
            }
        }
        recipe.bytes +=
            arrays.iter().map(|(_, bytes, span)| bytes.min(span.len() as f64 / len)).sum::<f64>();
        Some(recipe)
    }
}

/// Whether an item with these uses is cheaper to store. `spared` is how many of the passes over it
/// that storing takes would be made anyway, or not at all.
pub(super) fn should_store(
    items: &Items,
    choices: &[Choice],
    id: Id,
    uses: &[Use],
    spared: usize,
    is_broadcast: impl Fn(&Use) -> bool,
) -> bool {
    let (len, size) = (items[id].len() as f64, items[id].dtype.size() as f64);
    let is_scattered = |used: &Use| matches!(used.at, At::Scattered(_));
    if uses.iter().map(|used| used.count).sum::<f64>() <= len && !uses.iter().any(is_scattered) {
        return false;
    }
    let Some(Recipe { operations, loads, bytes }) = Recipe::of(items, choices, id) else {
        return true;
    };
    let unhidden = (operations - FREE).max(0.0);

    // Each kernel brings an element in from memory once, however often it reads it.
    let mut groups = SmallVec::<[(usize, f64); 4]>::new();
    let (mut again, mut stored) = (0.0, len * (unhidden + LOAD * loads + (bytes + size) * BYTE));
    for used in uses {
        let load = match used.at {
            At::Scattered(_) => SCATTERED_LOAD,
            At::Axes(_) if is_broadcast(used) => SHARED_LOAD,
            At::Axes(_) | At::Other(_) => LOAD,
        };
        // Only one of the times that a stencil computes an element is hidden.
        let is_first = groups.iter().all(|group| group.0 != used.group);
        let hidden =
            if is_broadcast(used) { used.count } else { used.count.min(len) * f64::from(is_first) };
        again += hidden * unhidden + (used.count - hidden) * operations + used.count * load * loads;
        stored += used.count * load;
        match groups.iter_mut().find(|group| group.0 == used.group) {
            Some(group) => group.1 += used.count,
            None => groups.push((used.group, used.count)),
        }
    }
    let brought_in: f64 = groups.iter().map(|group| group.1.min(len)).sum();
    again += brought_in * bytes * BYTE;
    stored += (brought_in - spared as f64 * len) * size * BYTE;
    // A launch is left out elsewhere, so that small arrays get the same short kernels as large ones.
    stored += if uses.iter().all(is_broadcast) { LAUNCH } else { 0.0 };
    stored < again
}
