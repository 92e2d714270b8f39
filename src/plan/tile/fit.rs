//! Choosing the tile and the patches of a group, by the time that each choice would take.

use smallvec::{SmallVec, smallvec};

use super::group::{Group, Member, SHORT_AXIS};
use super::memo::Memo;
use super::patches::Patch;
use super::price::{Block, Share, size};
use super::reads::Reach;
use crate::ir::{
    ALIGNMENT, Estimate, IndexBox, Layer, LayerOutput, ROW_GRAIN, TILE_THREADS, Tiles, Tuning,
    WARP, held_region, rounded_out,
};
use crate::layout::{self, AxisSet, Dims};

/// The most indices in a tile. A block with more would gain nothing, and lengthen the last wave.
const MAX_TILE: usize = 1 << 14;
/// The numbers of blocks on a multiprocessor that are tried. Fewer leave each more registers.
const RESIDENT: [usize; 4] = [4, 3, 2, 1];
/// The most registers that a thread can have.
const MAX_REGISTERS: usize = 255;
/// The shared memory that a block needs beside its held values: the driver's, and that for reductions.
const OTHER_SHARED_BYTES: usize = 5 << 10;
/// The most instructions for the patches of one layer, and of all. They bound the time to compile.
const LAYER_CODE: f64 = 1500.0;
const KERNEL_CODE: f64 = 6000.0;

/// One way to run a group. Its layers are still in the members' order, and have no operands.
#[derive(Clone)]
pub(super) struct Fit {
    pub tiles: Tiles,
    pub estimate: Estimate,
}

/// All that a fit depends on of one member. The number of its profile stands for its kernel.
#[derive(PartialEq, Eq, Hash)]
struct MemberKey {
    profile: u64,
    /// For each read of a held value, the member that gives it and the read's reaches.
    reads: Vec<(usize, SmallVec<[Reach; 4]>)>,
    scale: Dims,
    periodic: AxisSet,
    readers: Vec<Option<usize>>,
    is_stored: Vec<bool>,
}

/// The fastest way to run a group that moves so many bytes to and from memory, if there is any.
pub(super) fn best(group: &Group, memory_bytes: f64) -> Option<Fit> {
    static FITS: Memo<(Vec<MemberKey>, AxisSet, u64, Tuning), Option<Fit>> = Memo::new();
    let key = |member: &Member| MemberKey {
        profile: member.numbered_profile().0,
        reads: member
            .reads
            .iter()
            .map(|own| own.layer)
            .zip(member.reaches.iter().cloned())
            .collect(),
        scale: member.scale.clone(),
        periodic: member.periodic,
        readers: member.readers.clone(),
        is_stored: member.is_stored.clone(),
    };
    let members = group.members.iter().map(key).collect();
    let key = (members, group.whole, memory_bytes.to_bits(), *group.tuning);
    FITS.get(key, || search(group, memory_bytes))
}

fn search(group: &Group, memory_bytes: f64) -> Option<Fit> {
    let (rank, last) = (group.rank(), &group.members[0]);
    let longest = |axis: usize| group.members.iter().map(|own| own.kernel().shape[axis]).max();
    let longest: Dims = (0..rank).map(|axis| longest(axis).unwrap_or(1)).collect();
    // Each block of a reduction adds to one result.
    let outer = if last.reduces_tiles() { rank - last.kernel().inner } else { 0 };
    // A short axis needs no halo if a tile has all of it, and as the last axis it then has no gaps.
    let reaches = || group.members.iter().flat_map(|own| &own.reaches);
    let is_short = |axis: usize| {
        let has_halo = reaches().any(|own| own[axis].low != 0 || own[axis].high != 0);
        axis >= outer && longest[axis] <= SHORT_AXIS && (has_halo || axis + 1 == rank)
    };
    let whole = group.whole.or(AxisSet::of(rank, is_short));
    if outer == rank || whole.iter().any(|axis| axis < outer) {
        return None;
    }
    let first_len = |axis: usize| match whole.has(axis) {
        true if is_short(axis) => longest[axis],
        true => longest[axis].next_power_of_two(),
        false if axis + 1 == rank => longest[axis].next_power_of_two().clamp(ROW_GRAIN, WARP / 2),
        false => 1,
    };
    let search = Search { group, whole, outer, memory_bytes };
    let fastest = |one: &Fit, other: &Fit| one.estimate.micros.total_cmp(&other.estimate.micros);
    let with_tile = |tile: &Dims| {
        let size = tile.iter().fold(1_usize, |size, &len| size.saturating_mul(len));
        let ways = RESIDENT.into_iter().filter(|_| size <= MAX_TILE);
        ways.filter_map(|resident| search.fit(tile, resident)).min_by(fastest)
    };

    // The tile doubles again and again, each time along the axis where that is fastest.
    let mut tried = vec![with_tile(&(0..rank).map(first_len).collect())?];
    loop {
        let tile = &tried[tried.len() - 1].tiles.tile;
        let axes =
            (outer..rank).rev().filter(|&axis| !whole.has(axis) && tile[axis] < longest[axis]);
        let doubled = axes.filter_map(|axis| {
            let mut tile = tile.clone();
            tile[axis] *= 2;
            with_tile(&tile)
        });
        match doubled.min_by(fastest) {
            Some(fit) => tried.push(fit),
            None => return tried.into_iter().min_by(fastest),
        }
    }
}

struct Search<'a> {
    group: &'a Group<'a>,
    whole: AxisSet,
    /// How many of the first axes a reduction keeps.
    outer: usize,
    memory_bytes: f64,
}

impl Search<'_> {
    fn fit(&self, tile: &Dims, resident: usize) -> Option<Fit> {
        let (members, tuning) = (&self.group.members, self.group.tuning);
        let mut tiles = self.cover(tile, resident)?;
        let mut block = Block::default();
        for (number, member) in members.iter().enumerate() {
            let needed = self.needed(&tiles, number);
            let (patch, region) = self.patch(&tiles, number, &needed)?;
            let layer = &tiles.layers[number];
            // The device's code brings an index into a periodic axis by one addition or subtraction.
            let is_far = |axis: usize| {
                let (len, own) = (layer.shape[axis] as isize, tiles.own_len(layer, axis));
                let last = ((tiles.counts[axis] - 1) * own) as isize;
                region[axis].start - (ROW_GRAIN as isize) < -len
                    || last + region[axis].end > 2 * len
            };
            if layer.periodic.iter().any(is_far) {
                return None;
            }
            let share = Share::of((member, layer), (&region, patch), &tiles, tuning);
            block.add(member, (&region, patch), &share, tile);
            let layer = &mut tiles.layers[number];
            (layer.region, layer.patch) = (region, patch.map(|patch| patch.sides.clone()));
        }
        tiles.shared_bytes = place(members, &mut tiles.layers);
        if (tiles.shared_bytes + OTHER_SHARED_BYTES) * resident > tuning.shared_bytes as usize {
            return None;
        }
        let launches = if members[0].reduces_tiles() { 2.0 } else { 1.0 };
        Some(Fit { estimate: block.estimate(&tiles, self.memory_bytes, launches, tuning), tiles })
    }

    /// The tiles that cover all that is stored, with layers that have no regions yet.
    fn cover(&self, tile: &Dims, resident: usize) -> Option<Tiles> {
        let (members, rank) = (&self.group.members, tile.len());
        let layer = |member: &Member| Layer {
            shape: member.kernel().shape.clone(),
            inner: member.kernel().inner,
            scale: (0..rank)
                .map(|axis| if self.whole.has(axis) { 1 } else { member.scale[axis] })
                .collect(),
            periodic: AxisSet::of(rank, |axis| member.periodic.has(axis) && !self.whole.has(axis)),
            outputs: member
                .is_stored
                .iter()
                .map(|&is_stored| LayerOutput { held: None, is_stored })
                .collect(),
            ..Layer::default()
        };
        let layers = Vec::from_iter(members.iter().map(layer));
        let mut counts: Dims = smallvec![1; rank];
        for layer in layers.iter().filter(|layer| layer.outputs.iter().any(|own| own.is_stored)) {
            for (axis, count) in counts.iter_mut().enumerate() {
                *count = layer.shape[axis].div_ceil(tile[axis] * layer.scale[axis]).max(*count);
            }
        }
        let fits = counts[..self.outer] == layers[0].shape[..self.outer]
            && layout::count(&counts) <= i32::MAX as usize;
        fits.then(|| Tiles { tile: tile.clone(), counts, layers, resident, ..Tiles::default() })
    }

    /// The indices of a member that its tile stores, or that the regions of later members read.
    fn needed(&self, tiles: &Tiles, number: usize) -> IndexBox {
        let (members, layer) = (&self.group.members, &tiles.layers[number]);
        let along = |axis: usize| {
            let own = 0..tiles.own_len(layer, axis) as isize;
            if self.whole.has(axis) {
                return own;
            }
            let read = members[..number].iter().zip(&tiles.layers).flat_map(|(member, reader)| {
                let reaches =
                    member.reads.iter().zip(&member.reaches).filter(|own| own.0.layer == number);
                reaches.map(|(_, reaches)| {
                    let (reach, from) = (reaches[axis], &reader.region[axis]);
                    reach.step * from.start + reach.low
                        ..reach.step * (from.end - 1) + reach.high + 1
                })
            });
            let all = read.chain(members[number].is_stored.contains(&true).then_some(own));
            all.reduce(|one, other| one.start.min(other.start)..one.end.max(other.end))
                .unwrap_or(0..0)
        };
        (0..tiles.tile.len()).map(along).collect()
    }

    /// The best patch for a member, and the region of whole patches that has the indices it needs.
    fn patch(
        &self,
        tiles: &Tiles,
        number: usize,
        needed: &IndexBox,
    ) -> Option<(Option<&Patch>, IndexBox)> {
        let (members, tuning) = (&self.group.members, self.group.tuning);
        let (profile, last) = (&members[number].profile(), needed.len() - 1);
        let registers = tuning.register_bytes as usize / 4 / (TILE_THREADS * tiles.resident);
        let fits = |patch: &Patch| patch.registers <= registers.min(MAX_REGISTERS) as f64;
        if profile.patches.is_empty() {
            return fits(&profile.alone).then(|| (None, needed.clone()));
        }
        let is_own = (0..=last)
            .all(|axis| needed[axis] == (0..tiles.own_len(&tiles.layers[number], axis) as isize));
        let code = LAYER_CODE.min(KERNEL_CODE / members.len() as f64);
        // A larger region makes work for the earlier layers too.
        let earlier: f64 = members[number + 1..].iter().map(|own| own.profile().least_micros).sum();
        let at_once = (tuning.multiprocessors as usize * tiles.resident) as f64;
        let is_allowed = |patch: &&Patch| {
            fits(patch) && (patch.code <= code || layout::count(&patch.sides) == 1)
        };
        let priced = profile.patches.iter().filter(is_allowed).filter_map(|patch| {
            let mut region = needed.clone();
            for (range, &side) in region.iter_mut().zip(&patch.sides).take(last) {
                range.end = range.start + range.len().next_multiple_of(side) as isize;
            }
            region[last] = rounded_out(&needed[last], patch.sides[last]);
            // A layer that needs no halo gets none, so that it can work in place.
            if is_own && region != *needed {
                return None;
            }
            let share = Share::of(
                (&members[number], &tiles.layers[number]),
                (&region, Some(patch)),
                tiles,
                tuning,
            );
            let micros = share.patches * patch.micros
                + share.alone * profile.alone.micros
                + size(&region) as f64 * earlier
                + 0.5 * share.latency / at_once;
            Some((micros, patch, region))
        });
        let best = priced.min_by(|one, other| one.0.total_cmp(&other.0))?;
        Some((Some(best.1), best.2))
    }
}

/// Gives each held value the first place in shared memory that is free until its last reader has run,
/// and gives the bytes that they take in all.
fn place(members: &[Member], layers: &mut [Layer]) -> usize {
    // The bytes of each value that is still to be read, in rising order, with its last reader.
    let (mut taken, mut most) = (Vec::<(usize, usize, usize)>::new(), 0);
    for (number, (member, layer)) in members.iter().zip(layers).enumerate().rev() {
        taken.retain(|&(.., reader)| reader <= number);
        let (program, indices) = (&member.kernel().program, size(&held_region(&layer.region)));
        for (output, own) in layer.outputs.iter_mut().enumerate() {
            let Some(reader) = member.readers[output] else { continue };
            let bytes = (indices * program.stored(program.outputs[output]).size())
                .next_multiple_of(ALIGNMENT);
            let start_of = |gap: usize| gap.checked_sub(1).map_or(0, |before| taken[before].1);
            let gap = (0..taken.len()).find(|&gap| start_of(gap) + bytes <= taken[gap].0);
            let gap = gap.unwrap_or(taken.len());
            let start = start_of(gap);
            taken.insert(gap, (start, start + bytes, reader));
            (own.held, most) = (Some(start), most.max(start + bytes));
        }
    }
    most
}
