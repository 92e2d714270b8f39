//! The copies of a stage that go through the host together, as one step.
//!
//! The runtime makes one call for pieces that lie at equal distances. So here the buffers that a
//! device packs for its partners become parts of one, and so do those that it unpacks.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{ALIGNMENT, BufferId, Elements};
use crate::plan::shard::call::Links;
use crate::plan::shard::costs::Costs;
use crate::plan::shard::program::{BufferOrigin, ShardBuffer, ShardCopy, ShardStage};
use crate::shared_sort::SharedSort;

/// Some bytes of a buffer.
pub(super) type CopyEnd = (BufferId, Range<usize>);

/// The ends of a copy, if it is between two of this process's devices that have no direct route.
pub(super) fn relayed<'a>(
    copy: &'a ShardCopy,
    buffers: &[ShardBuffer],
    links: &Links,
) -> Option<[&'a CopyEnd; 2]> {
    let ends = [copy.source.as_ref()?, copy.target.as_ref()?];
    let [from, to] = ends.map(|end| buffers[end.0].slot);
    links.via_host[from * links.tunings.len() + to].then_some(ends)
}

/// Those of a stage, by source and then by target.
pub(super) fn of_stage<'a>(
    stage: &'a ShardStage,
    buffers: &[ShardBuffer],
    links: &Links,
) -> Vec<[&'a CopyEnd; 2]> {
    let mut all = Vec::from_iter(stage.copies.iter().filter_map(|x| relayed(x, buffers, links)));
    all.order_by_key(|ends| ends.map(|end| (buffers[end.0].slot, end.0, end.1.start)));
    all
}

/// The lists of buffers that are to lie one after another. Each is all of one end of a stage's
/// copies, and nothing else is copied or stored to it from another device.
pub(super) fn joined_buffers(
    stages: &[ShardStage],
    buffers: &[ShardBuffer],
    results: &[Elements],
    links: &Links,
) -> Vec<Vec<BufferId>> {
    let stored = stages.iter().flat_map(|stage| &stage.jobs).flat_map(|job| &job.stored);
    let kept = results.iter().map(|result| result.buffer);
    let mut apart = FxHashSet::from_iter(stored.map(|stored| stored.0).chain(kept));
    // The stage of each buffer's copies, and which end of them it is.
    let mut roles = FxHashMap::default();
    for (at, stage) in stages.iter().enumerate() {
        for (side, end) in stage.copies.iter().flat_map(|x| [(0, &x.source), (1, &x.target)]) {
            let Some((buffer, range)) = end else { continue };
            let ShardBuffer { bytes, origin, .. } = buffers[*buffer];
            let is_whole = origin == BufferOrigin::Allocated && range.len() == bytes;
            if *roles.entry(*buffer).or_insert((at, side)) != (at, side) || !is_whole {
                apart.insert(*buffer);
            }
        }
    }
    let mut lists = Vec::new();
    for copies in stages.iter().map(|stage| of_stage(stage, buffers, links)) {
        for side in [0, 1] {
            let ends = copies.iter().map(|ends| ends[side].0);
            let mut ends = Vec::from_iter(ends.filter(|&buffer| apart.insert(buffer)));
            ends.order_by_key(|&buffer| buffers[buffer].slot);
            let own = ends.chunk_by(|&one, &next| buffers[one].slot == buffers[next].slot);
            lists.extend(own.filter(|own| own.len() > 1).map(<[_]>::to_vec));
        }
    }
    lists
}

/// Cuts some copies into rounds, each with a share of every copy.
///
/// One round is copied down while the last is fetched. So with `n` rounds, a time `t` on the link
/// grows only by `t / n`, and each round costs the time `s` that it takes to start. Their sum is least
/// where `n` is the square root of `t / s`. The chunks of an all-to-all overlap in that way already.
pub(super) fn rounds(
    copies: &[[&CopyEnd; 2]],
    is_chunk: bool,
    links: &Links,
) -> impl Iterator<Item = Vec<[CopyEnd; 2]>> {
    let devices = links.tunings.len();
    let costs = Costs::within_process(links.tunings[0], devices, false);
    let bytes = copies.iter().map(|ends| ends[0].1.len()).sum::<usize>() / devices;
    let best = (costs.on_link(bytes) / (devices as f64 * costs.message(0))).sqrt();
    let count = if is_chunk { 1 } else { (best as usize).max(1) };
    let share = move |(buffer, range): &CopyEnd, round: usize| {
        let stretch = range.len().div_ceil(count).next_multiple_of(ALIGNMENT);
        let [start, end] = [round, round + 1].map(|at| range.end.min(range.start + at * stretch));
        (*buffer, start..end)
    };
    let shares = move |round| copies.iter().map(move |ends| ends.map(|end| share(end, round)));
    let round = move |round| Vec::from_iter(shares(round).filter(|ends| !ends[0].1.is_empty()));
    (0..count).map(round).filter(|round| !round.is_empty())
}
