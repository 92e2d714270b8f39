//! The last phase: passes that follow each other become one launch, a *chain*, if each *plane* of one
//! needs only the same plane of those before it. A plane then stays in the cache between the passes.
//!
//! For example, the rows and the columns of a batch of images are transformed image by image. The
//! batch then moves through memory once, and not twice.

mod merge;
mod planes;

use std::ops::Range;

use planes::{Cut, Link};

use super::cost;
use crate::ir::{MAX_VALUES, MAX_WORDS, Plan, SMALL_PLANE, Step, Task, Tuning};

/// The most passes in a chain. One kernel has the code of them all, and the registers of the largest.
const MAX_PASSES: usize = 3;
/// About this many planes are in the cache at once, as each pass runs a few planes behind the one
/// before it, and the operands of the passes go through the cache too.
const PLANES_IN_CACHE: usize = 10;
/// Planes with fewer bytes than this are taken several at a time, to give a block enough to do.
const LEAST_PLANE: usize = 16 << 10;

pub(super) fn chain(plan: &mut Plan, tuning: &Tuning) {
    // For each step of the new plan: how many old steps it replaces, and itself if it is a chain.
    let (mut at, mut chains) = (0, Vec::new());
    while at < plan.steps.len() {
        let counts = (2..=MAX_PASSES.min(plan.steps.len() - at)).rev();
        let found = counts
            .into_iter()
            .find_map(|count| Some((count, chained(plan, at..at + count, tuning)?)));
        let count = found.as_ref().map_or(1, |found| found.0);
        chains.push((count, found.map(|found| found.1)));
        at += count;
    }
    if chains.len() == plan.steps.len() {
        return;
    }

    // `numbers` has the new number of each old step.
    let (mut old, mut numbers) = (std::mem::take(&mut plan.steps).into_iter(), Vec::new());
    for (count, chain) in chains {
        numbers.extend(std::iter::repeat_n(plan.steps.len(), count));
        let last = old.nth(count - 1);
        plan.steps.extend(chain.or(last));
    }
    numbers.push(plan.steps.len());
    plan.commit = numbers[plan.commit];
    for live in plan.temporaries.iter_mut().map(|temporary| &mut temporary.live) {
        *live = numbers[live.start]..numbers[live.end - 1] + 1;
    }
}

/// Some steps as one chain, if that gives the same values and is faster.
fn chained(plan: &Plan, steps: Range<usize>, tuning: &Tuning) -> Option<Step> {
    let steps = &plan.steps[steps];
    let links: Vec<Link> = steps.iter().map(|step| Link::of(plan, step)).collect::<Option<_>>()?;
    chain_of(&links, steps, tuning).or_else(|| {
        let flat = Vec::from_iter(links.iter().map(merge::flattened));
        flat.iter().flatten().next()?;
        let each = flat.iter().zip(steps).map(|(flat, own)| flat.as_ref().unwrap_or(own));
        let links: Vec<Link> = each.map(|step| Link::of(plan, step)).collect::<Option<_>>()?;
        chain_of(&links, steps, tuning)
    })
}

/// The same, given links that do what the steps do.
fn chain_of(links: &[Link], steps: &[Step], tuning: &Tuning) -> Option<Step> {
    let cuts = planes::cuts(links).max_by_key(|cuts| cuts[0].planes)?;

    // The bytes of one plane that each pass hands to the next.
    let (planes, cache) = (cuts[0].planes, tuning.cache_bytes as usize);
    let handed = || links[..links.len() - 1].iter().map(|link| link.written_bytes() / planes);
    let plane = handed().max()?.max(1);
    let together = (LEAST_PLANE.div_ceil(plane)..=planes.min(SMALL_PLANE / plane).max(1))
        .find(|&together| planes.is_multiple_of(together))?;
    let cuts: Vec<Cut> = cuts.iter().map(|cut| cut.coarser(together)).collect();
    // If all the planes fit in the cache beside the next pass's results, they stay there unchained.
    let overflows = 2 * planes * plane >= cache;
    let fits = handed().sum::<usize>() * together <= cache / PLANES_IN_CACHE;
    let has_one_block = plane * together <= SMALL_PLANE;
    if !(has_one_block || (overflows && fits)) || !planes::are_apart(links, &cuts) {
        return None;
    }
    let step = merge::merged(links, &cuts);
    let Task::Kernel(call) = &step.task else { return None };
    let time = |step: &Step| cost::estimate(step, tuning).micros;
    let is_faster = time(&step) < steps.iter().map(time).sum();
    (is_faster
        && call.kernel.words() <= MAX_WORDS
        && call.kernel.program.values.len() <= MAX_VALUES)
        .then_some(step)
}
