//! The reductions that can run inside the kernel that reads them.

use rustc_hash::FxHashSet;

use super::Choice;
use super::limits::{MAX_SIZE, own_size};
use crate::graph::Operation;
use crate::graph::ops::Reduce;
use crate::ir::Reason;
use crate::layout::{self, AxisSet};
use crate::plan::items::{Id, Item, Items, What};

/// A reduction of up to this many terms is written out, unless it is stored anyway.
const SHORT: usize = 16;
/// One over windows or over the parts of a concatenation is written out up to this many.
const WINDOW: usize = 64;

/// A row of up to this many bytes is still in a cache when its kernel reads it again.
const ROW_BYTES: usize = 64 << 10;
/// A block takes whole rows, so this many fill a GPU well enough. Fewer must be small in all.
const ENOUGH_ROWS: usize = 128;
const SMALL_BYTES: usize = 256 << 10;

pub(super) fn mark_unrolled(items: &Items, choices: &mut [Choice]) {
    for id in 0..choices.len() {
        let Some(count) = terms(items, id).filter(|_| choices[id].readers > 0) else { continue };
        // The margin is for what the terms will take beyond this first reckoning.
        if count <= WINDOW && rearranges(items, choices, id, count + count / 2).is_none() {
            store_weights(items, choices, id);
        }
        if count <= WINDOW
            && let Some(rearranged) = rearranges(items, choices, id, count)
        {
            choices[id].unrolled = rearranged || count <= SHORT;
        }
    }
}

/// In a reduction of windows times weights, stores the weights if they are computed. Otherwise each
/// term would repeat their code, and `w / w.sum(..)` would leave no room to write the terms out.
fn store_weights(items: &Items, choices: &mut [Choice], id: Id) {
    let terms = &items[items[id].args[0]];
    if !terms.is_map() || !terms.args.iter().any(|&arg| overlaps(&items[arg])) {
        return;
    }
    for &arg in terms.args.iter().filter(|&&arg| !overlaps(&items[arg])) {
        let core = if items[arg].as_view().is_some() { items[arg].args[0] } else { arg };
        let is_small = (2..=items[id].len()).contains(&items[core].len());
        if is_small && items[core].is_computed() {
            choices[core].stored.get_or_insert(Reason::KernelSize);
        }
    }
}

/// How many terms a reduction has.
pub(super) fn terms(items: &Items, id: Id) -> Option<usize> {
    let Some(Operation::Reduce(Reduce { axes, .. })) = items[id].operation() else { return None };
    Some(axes.count(&items[items[id].args[0]].shape))
}

/// Whether the terms of a reduction come from windows or from a concatenation, which a kernel
/// reads best one by one. It is `None` if they are too much code for that.
pub(super) fn rearranges(items: &Items, choices: &[Choice], id: Id, count: usize) -> Option<bool> {
    let (mut size, mut rearranged) = (0, false);
    let (mut seen, mut stack) = (FxHashSet::default(), vec![items[id].args[0]]);
    while let Some(id) = stack.pop() {
        let item = &items[id];
        // Work under windows that is not trivial will be stored, and a term reads just one part.
        let ends = overlaps(item) || matches!(item.operation(), Some(Operation::Concat(_)));
        rearranged |= ends;
        let is_leaf = ends || choices[id].is_in_memory(items, id) || choices[id].unrolled;
        size += count * own_size(items, id, is_leaf);
        if size > MAX_SIZE {
            return None;
        }
        stack.extend(item.args.iter().filter(|&&arg| !is_leaf && seen.insert(arg)));
    }
    Some(rearranged)
}

/// Whether a view shows elements more than once, other than by broadcasting.
pub(super) fn overlaps(item: &Item) -> bool {
    if let What::Input(elements) = &item.what {
        let distinct = item.len() / item.repeats().count(&item.shape);
        return distinct > elements.layout.extent().len();
    }
    item.as_view().is_some_and(|map| {
        (0..map.origin.len()).any(|axis| {
            map.moving(axis).map(|at| map.shape[at]).product::<usize>() > map.reach(axis).len()
        })
    })
}

/// The axes of a reduction among those of its argument that are longer than 1.
pub(super) fn long_axes(axes: AxisSet, shape: &[usize]) -> AxisSet {
    let long = (0..shape.len()).filter(|&axis| shape[axis] != 1);
    long.enumerate().filter(|&(_, axis)| axes.has(axis)).map(|(number, _)| number).collect()
}

/// The long axes of a reduction over whole rows that a kernel could keep at hand.
pub(super) fn row_axes(items: &Items, id: Id) -> Option<AxisSet> {
    let Some(Operation::Reduce(Reduce { axes, .. })) = items[id].operation() else { return None };
    let arg = &items[items[id].args[0]];
    let (long, rank) = (long_axes(*axes, &arg.shape), layout::long_lengths(&arg.shape).len());
    let is_last = long.iter().all(|axis| axis + long.len() >= rank);
    let fits = axes.count(&arg.shape) * arg.dtype.size() <= ROW_BYTES;
    let fills = items[id].len() >= ENOUGH_ROWS || arg.bytes() <= SMALL_BYTES;
    (is_last && fits && fills).then_some(long)
}
