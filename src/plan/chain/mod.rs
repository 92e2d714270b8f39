//! The last pass: kernels with transforms that follow each other become one launch, if each *plane*
//! of one needs only the same plane of those before it. A plane then stays in a cache between them.
//!
//! For example, the rows and the columns of a batch of images are transformed image by image.

mod merge;
mod planes;

use std::ops::Range;

use planes::{Cut, Link};

use crate::ir::{MAX_VALUES, MAX_WORDS, Plan, SMALL_PLANE, Step, Task, Tuning};

/// The most passes in a chain: into a plane's spectrum, through it, and out again.
const MAX_PASSES: usize = 3;
/// Several planes are in the cache at once, so all that is handed on of one takes at most this share.
const CACHE_SHARE: usize = 10;
/// Smaller planes are taken several at a time, to give a block enough to do.
const LEAST_PLANE: usize = 16 << 10;
/// This many small planes keep a GPU busy with one block for each.
const MANY_PLANES: usize = 256;

pub(super) fn chain(plan: &mut Plan, tuning: &Tuning) {
    if tuning.cache_bytes == 0 {
        return;
    }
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

/// Some steps as one, if that is right and pays.
fn chained(plan: &Plan, steps: Range<usize>, tuning: &Tuning) -> Option<Step> {
    let links: Option<Vec<Link>> =
        plan.steps[steps].iter().map(|step| Link::of(plan, step)).collect();
    let links = links?;
    let cuts = planes::cuts(&links).max_by_key(|cuts| cuts[0].planes)?;

    let (planes, cache) = (cuts[0].planes, tuning.cache_bytes as usize);
    let handed = || links[..links.len() - 1].iter().map(|link| link.written_bytes() / planes);
    let plane = handed().max()?;
    let together = (LEAST_PLANE.div_ceil(plane.max(1))
        ..=planes.min(SMALL_PLANE / plane.max(1)).max(1))
        .find(|&together| planes.is_multiple_of(together))?;
    let cuts: Vec<Cut> = cuts.iter().map(|cut| cut.coarser(together)).collect();
    let cached = handed().sum::<usize>() * together;
    let (planes, plane) = (planes / together, plane * together);
    let is_large = planes * plane >= cache / 2 && cached <= cache / CACHE_SHARE;
    if !(is_large || (planes >= MANY_PLANES && plane <= SMALL_PLANE))
        || !planes::are_apart(&links, &cuts)
    {
        return None;
    }
    let step = merge::merged(&links, &cuts);
    let Task::Kernel(call) = &step.task else { return None };
    (call.kernel.words() <= MAX_WORDS && call.kernel.program.values.len() <= MAX_VALUES)
        .then_some(step)
}
