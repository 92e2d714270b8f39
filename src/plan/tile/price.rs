//! How long a tiled kernel takes.
//!
//! Its blocks move and compute as any kernel's do. But few of them fit on a multiprocessor, and each
//! goes through its layers one after another. So the time for which their warps wait counts too, and so
//! does the last block, which nothing hides.

use super::group::Member;
use super::patches::{Patch, on_chip};
use crate::element::DType;
use crate::ir::{
    Estimate, IndexBox, Layer, SECTOR_BYTES, TILE_THREADS, Tiles, Tuning, WARP, Workload,
};
use crate::layout;
use crate::plan::cost::time;

/// The microseconds for which a warp waits for a load from memory, and for the others at a barrier.
const LOAD_MICROS: f64 = 0.6;
const BARRIER_MICROS: f64 = 0.05;
/// A warp that runs alone takes this many times as long as all the lanes of a multiprocessor would need
/// for the work of one of its threads: there are 128 of those, and it waits for its own results.
const ALONE_SLOWER: f64 = 128.0 * 3.0;
/// The figures from here on are fitted to a sweep on an H100. This is the share of its warps' waiting that
/// a block does not hide by itself. After the first wave, the blocks beside it hide more.
const EXPOSED_SHARE: f64 = 0.65;
/// The last wave counts this much more after many others, as the blocks have then drifted apart.
const DRIFT: f64 = 0.45;
/// The microseconds that a layer adds to a block, as some of its warps wait for the others.
const LAYER_MICROS: f64 = 0.12;
/// Of the bytes that all layers load, the share that the L1 cache does not have already. It is the part of
/// a multiprocessor's memory that is not shared memory. Once shared memory takes over `CROWDED` of its
/// most, the L1 cache is too small for all of a stencil's rows, and far too small for its planes.
const MISSED_SHARE: f64 = 0.5;
const CROWDED_SHARES: [f64; 2] = [0.75, 2.0];
const CROWDED: f64 = 0.85;
/// Blocks find each other's halos in the L2 cache, unless together they move this many times its size.
const EVICTING: f64 = 2.3;
/// The integer operations with which each thread of a block finds out what the block's rim is.
const FINDING_OPS: f64 = 40.0;

/// What an average block does for one layer.
#[derive(Default)]
pub(super) struct Share {
    /// How many patches it takes, with those that fill up a warp, and how many indices alone.
    pub patches: f64,
    pub alone: f64,
    /// How likely it is to have a rim.
    rimmed: f64,
    /// The microseconds that it would take if it had a multiprocessor to itself, and how many more the
    /// block with the largest rim would.
    pub latency: f64,
    most_rim: f64,
}

pub(super) fn size(region: &IndexBox) -> usize {
    region.iter().map(ExactSizeIterator::len).product()
}

impl Share {
    /// The share of a member that has this region, and takes these patches if it has any.
    pub fn of(
        (member, layer): (&Member, &Layer),
        (region, patch): (&IndexBox, Option<&Patch>),
        tiles: &Tiles,
        tuning: &Tuning,
    ) -> Self {
        // Of all regions, the parts that are computed at all and that are computed in patches. Then
        // that last part of the region at a corner, and the part of the blocks that have no rim.
        let (mut valid, mut even, mut even_at_corner, mut inner) = (1.0, 1.0, 1.0, 1.0);
        for (axis, (bounds, range)) in member.interior.bounds.iter().zip(region).enumerate() {
            let (count, own) = (tiles.counts[axis] as isize, tiles.own_len(layer, axis) as isize);
            let side = patch.map_or(1, |patch| patch.sides[axis]) as isize;
            let (first, end) = ((bounds.start + side - 1) / side * side, bounds.end / side * side);
            let reached = range.start..(count - 1) * own + range.end;
            let len = layer.shape[axis] as isize;
            let all = if layer.periodic.has(axis) { reached.clone() } else { 0..len };
            let covered = reached.len() as f64;
            valid *= (all.len() as f64 / covered).min(1.0);
            even *= ((end - first).max(0) as f64 / covered).min(1.0);
            let lost = (first - all.start).max(all.end - end) as f64;
            even_at_corner *= (1.0 - lost / range.len() as f64).max(0.0);
            let edges =
                isize::from(reached.start < bounds.start) + isize::from(reached.end > bounds.end);
            inner *= (count - edges).max(0) as f64 / count as f64;
        }
        let (profile, indices) = (member.profile(), size(region) as f64);
        let slower = ALONE_SLOWER * f64::from(tuning.multiprocessors);
        let taking = |count: f64, patch: &Patch| {
            (count / TILE_THREADS as f64).ceil()
                * (profile.waits * LOAD_MICROS + patch.micros * slower)
        };
        let in_warps = |count: f64| (count / WARP as f64).ceil() * WARP as f64 * valid;
        let Some(patch) = patch else {
            let latency = taking(indices, &profile.alone) + BARRIER_MICROS;
            return Self { alone: in_warps(indices), latency, ..Self::default() };
        };
        let patches = indices / layout::count(&patch.sides[..region.len()]) as f64;
        let (alone, rimmed) = (indices * (valid - even).max(0.0), 1.0 - inner);
        let on_rim =
            if rimmed > 0.0 { rimmed * taking(alone / rimmed, &profile.alone) } else { 0.0 };
        Self {
            patches: in_warps(patches),
            alone,
            rimmed,
            latency: taking(patches, patch) + on_rim + BARRIER_MICROS,
            most_rim: (taking(indices * (1.0 - even_at_corner), &profile.alone) - on_rim).max(0.0),
        }
    }
}

/// The work of an average block, summed over its layers.
#[derive(Default)]
pub(super) struct Block {
    work: Workload,
    latency: f64,
    most_rim: f64,
}

impl Block {
    pub fn add(
        &mut self,
        member: &Member,
        (region, patch): (&IndexBox, Option<&Patch>),
        share: &Share,
        tile: &[usize],
    ) {
        let patches = patch.map_or_else(Workload::default, |patch| patch.work * share.patches);
        let work = self.work + patches + member.profile().alone.work * share.alone;
        self.work = work.computing(DType::I32, share.rimmed * FINDING_OPS * TILE_THREADS as f64);
        self.work.cache_bytes += cache_bytes(member, region, tile);
        self.latency += share.latency;
        self.most_rim += share.most_rim;
    }

    /// The prediction for all blocks, which move so many bytes to and from memory in so many launches.
    pub fn estimate(
        &self,
        tiles: &Tiles,
        memory_bytes: f64,
        launches: f64,
        tuning: &Tuning,
    ) -> Estimate {
        let (blocks, processors) =
            (layout::count(&tiles.counts) as f64, f64::from(tuning.multiprocessors));
        // Memory is slower in short runs. A run ends at the last axis that has several tiles.
        let cut = tiles.counts.iter().rposition(|&count| count > 1);
        let run = cut.map(|axis| (layout::count(&tiles.tile[axis..]) * size_of::<f32>()) as f64);
        let slower = run.map_or(0.0, |run| 0.6 * SECTOR_BYTES as f64 / run);
        let workload = Workload {
            memory_bytes: memory_bytes * (1.0 + slower),
            launches,
            ..self.work * blocks
        };

        let at_once = processors * tiles.resident as f64;
        let waves = (blocks / at_once).ceil();
        let in_flight = memory_bytes / (blocks / at_once).max(1.0);
        let evicted = in_flight / (EVICTING * f64::from(tuning.cache_bytes));
        let again = (evicted * evicted).min(1.0) * (workload.cache_bytes - memory_bytes).max(0.0);
        let moved = Workload {
            memory_bytes: workload.memory_bytes + again,
            cache_bytes: workload.cache_bytes * missed_share(tiles, tuning),
            ..Workload::default()
        };
        let moving = time(&moved, tuning);
        let computing = on_chip(&self.work, tuning) * processors * (blocks / processors).ceil();
        let later = 1.0 - 1.0 / waves;
        let waiting = EXPOSED_SHARE * self.latency * (1.0 + (waves - 1.0) / tiles.resident as f64);
        // The blocks of the first wave all load at once, and those of the last all compute at once. The
        // last to end can have the largest rim, whose loads are scattered.
        let ends =
            (0.5 * moving.min(computing) / waves + 1.5 * self.most_rim) * (1.0 + later * DRIFT);
        let launching = time(&Workload { launches, ..Workload::default() }, tuning);
        let micros = (moving * moving + computing * computing + waiting * waiting).sqrt()
            + LAYER_MICROS * tiles.layers.len() as f64 * (waves - 1.0)
            + ends
            + launching;
        Estimate { workload, micros }
    }
}

/// The share of a kernel's loads that go on to the L2 cache.
fn missed_share(tiles: &Tiles, tuning: &Tuning) -> f64 {
    let taken = (tiles.resident * tiles.shared_bytes) as f64 / f64::from(tuning.shared_bytes);
    let has_planes = tiles.tile.iter().filter(|&&len| len > 1).count() > 2;
    if taken > CROWDED { CROWDED_SHARES[usize::from(has_planes)] } else { MISSED_SHARE }
}

/// The bytes that a block moves through the L2 cache for a member.
fn cache_bytes(member: &Member, region: &IndexBox, tile: &[usize]) -> f64 {
    let last = region.len() - 1;
    let loaded = member.profile().streams.iter().map(|(size, axes, past)| {
        let len = |axis: usize| {
            if axes.has(axis) { (region[axis].len() + past[axis]) as f64 } else { 1.0 }
        };
        // A row that does not start where its tile does has a part of a sector at each end.
        let is_ragged = past[last] > 0 || region[last].start != 0;
        let row = len(last) * size + if is_ragged { SECTOR_BYTES as f64 } else { 0.0 };
        (0..last).map(len).product::<f64>() * row
    });
    let program = &member.kernel().program;
    let outputs = program.outputs.iter().zip(&member.is_stored).filter(|own| *own.1);
    let stored: usize = outputs.map(|(&output, _)| program.stored(output).size()).sum();
    let own = layout::count(tile) * layout::count(&member.scale);
    loaded.sum::<f64>() + member.profile().gathered * size(region) as f64 + (stored * own) as f64
}
