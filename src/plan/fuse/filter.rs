//! Filters: transforms along the last axis, elementwise work and an inverse, in one kernel.
//!
//! The kernel also takes the elementwise work before the transforms and after the inverse. It
//! writes nothing but its last item, so whatever other items read too is left out of it.

use std::collections::BTreeMap;

use smallvec::{SmallVec, smallvec};

use super::Choice;
use crate::graph::Operation;
use crate::ir::{Direction, Form};
use crate::plan::items::{Id, Item, Items};

/// A thread has registers for its part of this many spectra.
const MAX_SPECTRA: usize = 2;
/// How many items before an inverse, and after it, the search for work to fuse looks at.
const LOOKAHEAD: usize = 256;

/// Finds the filters that the device can run. The last item of each is stored, in place of its
/// transforms.
pub(super) fn mark(items: &Items, choices: &mut [Choice]) {
    // The items that come after a transform in some filter's kernel.
    let mut taken = vec![false; choices.len()];
    for (id, item) in items.list.iter().enumerate().rev() {
        let forward = match row_form(item) {
            Some(Form::Full(Direction::Inverse)) => Form::Full(Direction::Forward),
            Some(Form::FromHalf { .. }) => Form::ToHalf,
            Some(Form::Full(Direction::Forward) | Form::ToHalf) | None => continue,
        };
        let len = item.shape[item.shape.len() - 1];
        if choices[id].readers == 0 || !items.abilities.fuses_transforms(item.dtype, len) {
            continue;
        }
        let (spectra, between) = spectra(items, choices, id, forward);
        if spectra.is_empty() {
            continue;
        }
        let after = followers(items, choices, id, &taken);
        between.iter().chain(&after).for_each(|&id| taken[id] = true);
        spectra.iter().chain([&id]).for_each(|&id| choices[id].in_filter = true);
        let last = &mut choices[after[after.len() - 1]];
        (last.stored, last.filter) = (true, true);
    }
}

/// The form of a transform along the last axis alone.
fn row_form(item: &Item) -> Option<Form> {
    let Some(Operation::Fft(transform)) = item.operation() else { return None };
    (transform.axes[..] == [item.shape.len() - 1]).then_some(transform.form)
}

/// The `forward` transforms that only `inverse` reads, and the elementwise items on the way.
fn spectra(
    items: &Items,
    choices: &[Choice],
    inverse: Id,
    forward: Form,
) -> (SmallVec<[Id; 2]>, SmallVec<[Id; 8]>) {
    let (signal, spectrum) = (&items[inverse], items[inverse].args[0]);
    let (mut spectra, mut between) = (SmallVec::new(), SmallVec::new());
    // How often the items found so far read each other one. Readers come out before what they read.
    let mut reads = BTreeMap::from([(spectrum, 1)]);
    while let Some((id, count)) = reads.pop_last().filter(|_| between.len() < LOOKAHEAD) {
        let item = &items[id];
        if count < choices[id].readers || choices[id].stored {
            continue;
        }
        if item.is_map() && item.shape == items[spectrum].shape {
            between.push(id);
            item.args.iter().for_each(|&arg| *reads.entry(arg).or_default() += 1);
        } else if row_form(item) == Some(forward)
            && items[item.args[0]].shape == signal.shape
            && item.dtype == signal.dtype.complex()
            && spectra.len() < MAX_SPECTRA
        {
            spectra.push(id);
        }
    }
    (spectra, between)
}

/// `inverse`, and the most elementwise items after it of which others read only the last.
fn followers(items: &Items, choices: &[Choice], inverse: Id, taken: &[bool]) -> SmallVec<[Id; 8]> {
    let mut found: SmallVec<[Id; 8]> = smallvec![inverse];
    let (mut unseen_reads, mut closed) = (choices[inverse].readers as usize, 1);
    for (id, item) in items.list.iter().enumerate().skip(inverse + 1).take(LOOKAHEAD) {
        let reads = item.args.iter().filter(|arg| found.binary_search(arg).is_ok()).count();
        if reads == 0 || choices[id].readers == 0 {
            continue;
        }
        let is_whole = item.is_map() && item.shape == items[inverse].shape && !item.is_checked();
        if !is_whole || taken[id] || choices[found[found.len() - 1]].stored {
            break;
        }
        found.push(id);
        if unseen_reads == reads {
            closed = found.len();
        }
        unseen_reads = unseen_reads - reads + choices[id].readers as usize;
    }
    found.truncate(closed);
    found
}
