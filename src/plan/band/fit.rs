//! Choosing the size of a band, the threads in a block and the places in shared memory.

use std::cmp::Reverse;
use std::ops::Range;

use super::frames::Frame;
use super::member::Member;
use super::price::{CACHED_CODE, MOST_TERMS, Price, Profile, WARP_BITS};
use super::spread::Search;
use crate::ir::{BandLayer, Bands, CACHE_LINE_BYTES, Estimate, Refill, Supply, Tuning, Workload};
use crate::layout::{self, Dims};
use crate::plan::cost;
use crate::shared_sort::SharedSort;

/// The threads in a block and the blocks on a multiprocessor that are tried. Strips have several
/// widths to try, and so take only the first half of these.
const BLOCKS: [(usize, usize); 6] = [(128, 4), (128, 2), (256, 2), (128, 3), (256, 1), (512, 1)];
/// With its loads, its loops and its waits, a layer takes at least this many times its arithmetic.
const LEAST_OVERHEAD: f64 = 1.25;
/// The most rows in a band, and the columns in a strip that are tried.
const MOST_ROWS: usize = 1024;
const STRIPS: [usize; 3] = [1, 32, 128];
/// With fewer bands than this for each block, bands of half the size are tried too.
const FEW_BANDS: usize = 8;
/// Several strips are shared among so many waves of blocks that a last one in part costs little.
const WAVES: usize = 4;
/// The driver keeps 1 KiB of shared memory for each block, and warps swap their totals in as much again.
const RESERVED_BYTES: usize = 2 << 10;
/// The most registers of a thread, and those that it needs for indices and addresses.
const MOST_REGISTERS: usize = 255;
const INDEX_REGISTERS: usize = 28;
/// The slots from a load's start until memory has served it, and those to copy one pack.
const MEMORY_WAIT: f64 = 6000.0;
const COPY_SLOTS: f64 = 12.0;
/// To open a page takes the memory as long as to move this many bytes.
const PAGE_BYTES: f64 = 48.0;
/// An input has a second copy unless this share of the work comes after its last reader.
const LATE_SHARE: f64 = 0.25;

/// Kernels that could be the layers of one.
pub(super) struct Group<'a> {
    pub members: &'a [Member<'a>],
    /// The number of rows, and that of columns if there are any.
    pub lens: Dims,
    pub frames: Vec<Frame>,
    /// For each frame, whether anything outside the group needs its buffer.
    pub is_needed: Vec<bool>,
    pub profiles: &'a [Profile],
    pub tuning: &'a Tuning,
}

impl Group<'_> {
    /// The slots of each member's arithmetic alone.
    fn least_slots(&self) -> impl Iterator<Item = f64> {
        self.profiles.iter().map(|profile| profile.least_slots)
    }

    /// The least time that the group could take, if it moves so many bytes to and from memory.
    pub fn least_micros(&self, memory_bytes: f64) -> f64 {
        let slots = LEAST_OVERHEAD * self.least_slots().sum::<f64>();
        cost::time(&workload(memory_bytes, slots), self.tuning)
    }

    /// The fastest bands for the group, if any fit and take less than some time.
    pub fn best(&self, memory_bytes: f64, mut limit: f64) -> Option<(Bands, Estimate)> {
        let (rows, columns) = (self.lens[0], self.lens.get(1).copied().unwrap_or(1));
        let (widths, mut best) = (STRIPS.into_iter().filter(|&width| width < 2 * columns), None);
        let blocks = &BLOCKS[..BLOCKS.len() / self.lens.len()];
        for (width, &(threads, resident)) in
            widths.flat_map(|width| blocks.iter().map(move |own| (width, own)))
        {
            let room = (self.tuning.shared_bytes as usize + 1024) / resident - RESERVED_BYTES;
            let (strips, at_once) =
                (columns.div_ceil(width), resident * self.tuning.multiprocessors as usize);
            let splits = (if strips == 1 { at_once } else { WAVES * at_once / strips }).max(1);
            let most = rows.div_ceil(splits).next_power_of_two().min(MOST_ROWS);
            let fitting = |bits: u32| self.panels(&[1 << bits, width][..self.lens.len()], room);
            for bands in (0..=most.ilog2()).rev().filter_map(fitting).take(2) {
                let count = rows.div_ceil(bands.band[0]);
                let bands = Bands { threads, resident, splits: splits.min(count), ..bands };
                if let Some(fit) = self.fitted(bands, memory_bytes, limit) {
                    (limit, best) = (fit.1.micros, Some(fit));
                }
                if count >= FEW_BANDS * splits {
                    break;
                }
            }
        }
        best
    }

    /// Bands of this size with their panels and layers, if those fit in so many bytes.
    fn panels(&self, band: &[usize], room: usize) -> Option<Bands> {
        let bytes = |frame: &Frame| {
            let lens = band.iter().zip(&frame.steps).filter(|own| *own.1 != 0).map(|own| *own.0);
            lens.fold(frame.row_bytes(), usize::saturating_mul)
        };
        if self.frames.iter().any(|frame| bytes(frame) > room) {
            return None;
        }
        let mut bands = Bands { band: band.into(), ..Bands::default() };
        // The members during which each panel is in use, and its bytes in shared memory.
        let (mut taken, all) = (Vec::<[Range<usize>; 2]>::new(), self.least_slots().sum::<f64>());
        for (frame, &is_needed) in self.frames.iter().zip(&self.is_needed) {
            let mut panel = frame.panel(band);
            let (mut life, mut bytes) = (frame.life(), panel.bytes);
            match &mut panel.supply {
                Supply::Computed { are_stored } => *are_stored = is_needed,
                Supply::Copied { slot, refill, .. } => {
                    *slot += self.members[..life.start]
                        .iter()
                        .map(|own| own.kernel.operands.len())
                        .sum::<usize>();
                    let is_early =
                        self.least_slots().skip(life.end).sum::<f64>() > LATE_SHARE * all;
                    *refill = match frame.steps[0] {
                        0 => Refill::Never,
                        _ if is_early => Refill::After(life.end - 1),
                        _ => Refill::Ahead,
                    };
                    bytes <<= usize::from(*refill == Refill::Ahead);
                    life = 0..self.members.len();
                }
            }
            let meet = |one: &Range<usize>, other: &Range<usize>| {
                one.start < other.end && other.start < one.end
            };
            while let Some([_, own]) = taken.iter().find(|[during, own]| {
                meet(during, &life) && meet(own, &(panel.start..panel.start + bytes))
            }) {
                panel.start = own.end;
            }
            bands.shared_bytes =
                Some(bands.shared_bytes.max(panel.start + bytes)).filter(|&all| all <= room)?;
            taken.push([life, panel.start..panel.start + bytes]);
            bands.panels.push(panel);
        }
        let mut ends = (0, 0);
        for Member { kernel, banded, .. } in self.members {
            let starts = ends;
            ends = (ends.0 + kernel.operands.len(), ends.1 + kernel.scalars.len());
            bands.layers.push(BandLayer {
                shape: kernel.shape.clone(),
                inner: kernel.inner,
                banded: banded.clone(),
                operands: starts.0..ends.0,
                scalars: starts.1..ends.1,
                places: vec![None; kernel.operands.len()],
                ..BandLayer::default()
            });
        }
        for (number, (frame, panel)) in self.frames.iter().zip(&bands.panels).enumerate() {
            for access in &frame.accesses {
                bands.layers[access.member].places[usize::from(access.slot)] =
                    Some(frame.place(access, number, panel));
            }
        }
        Some(bands)
    }

    /// The bands with a spread for each layer, and their time, if that is under a limit.
    fn fitted(&self, mut bands: Bands, memory_bytes: f64, limit: f64) -> Option<(Bands, Estimate)> {
        let (threads, resident, band) = (bands.threads, bands.resident, bands.band.clone());
        let ([count, strips], processors) =
            (bands.counts(&self.lens), self.tuning.multiprocessors as usize);
        let registers =
            (self.tuning.register_bytes as usize / 4 / (threads * resident)).min(MOST_REGISTERS);
        let resident = resident.min((strips * bands.splits).div_ceil(processors));
        // Totals across the rows take registers from all the other layers, so they come first.
        let mut order = Vec::from_iter(0..self.members.len());
        order.order_by_key(|&at| {
            Reverse((self.members[at].is_across(), self.profiles[at].least_slots as u64))
        });
        let (mut free, mut reserve, mut totals) = (registers - INDEX_REGISTERS, 0, 0);
        let (mut slots, mut rest, all) =
            (0.0, self.least_slots().sum::<f64>(), (count * strips) as f64);
        let mut cached = 0.0;
        for at in order {
            let (layer, kernel) = (&bands.layers[at], &self.members[at].kernel);
            let (streams, profile) = (layer.streams(kernel, &bands.panels), &self.profiles[at]);
            let most_kept =
                if self.members.len() == 1 { free } else { (free * 5 / 8).min(free - reserve) };
            let registers = [free, most_kept];
            let search = Search {
                layer,
                profile,
                streams: &streams,
                band: &band,
                threads,
                resident,
                registers,
                code: CACHED_CODE * profile.least_slots / self.least_slots().sum::<f64>().max(1.0),
            };
            let on_tensor_cores =
                search.on_tensor_cores().map(|(spread, price, axes)| (spread, price, Some(axes)));
            let ways = search
                .best()
                .map(|(spread, price)| (spread, price, None))
                .into_iter()
                .chain(on_tensor_cores);
            let (spread, price, tensor) = ways.min_by_key(|way| way.1.slots(resident) as u64)?;
            (free, reserve) = (free - price.kept, reserve.max(price.registers - price.kept));
            (slots, rest) = (slots + price.slots(resident), rest - profile.least_slots);
            if cost::time(&workload(memory_bytes, slots * all + LEAST_OVERHEAD * rest), self.tuning)
                >= limit
            {
                return None;
            }
            totals += price.kept * threads * size_of::<u32>();
            // An array that no panel holds comes from the L2 cache again for each band.
            for stream in streams.iter().filter(|own| own.panel.is_none() && !own.writes) {
                let lens =
                    layer.lens(&band).into_iter().zip(&stream.strides).filter(|own| *own.1 != 0);
                let len = lens.map(|own| own.0 as f64).product::<f64>();
                cached += all * len * (stream.operands.len() * stream.dtype.size()) as f64;
            }
            (bands.layers[at].spread, bands.layers[at].tensor) = (spread, tensor);
            if bands.layers[at].is_across() && profile.has_plain_sum {
                let waves = (count * bands.layers[at].terms()).div_ceil(MOST_TERMS * bands.splits);
                bands.splits = (bands.splits * waves).min(count);
            }
        }
        let (blocks, mut copies, mut scattered) = (strips * bands.splits, Price::default(), 0.0);
        for (panel, frame) in bands.panels.iter().zip(&self.frames) {
            let Supply::Copied { refill, pack, .. } = panel.supply else { continue };
            let len =
                panel.run * layout::count(&Dims::from_iter(panel.axes.iter().map(|own| own.len)));
            let (times, bytes) = (
                if refill == Refill::Never { blocks as f64 } else { all },
                len * panel.dtype.size(),
            );
            // A request to the L2 cache takes as long for a short run as for half a line.
            let run = panel.run * if panel.is_joined { panel.axes[0].len } else { 1 };
            let is_dense = panel.axes.iter().all(|own| own.step.unsigned_abs() <= len);
            let requests =
                ((CACHE_LINE_BYTES / 2) as f64 / (run * panel.dtype.size()) as f64).max(1.0);
            cached += times * bytes as f64 * (requests - f64::from(!frame.steps.contains(&0)));
            // Memory is slower for short runs that lie far apart, as each opens another of its pages.
            scattered += if frame.steps.contains(&0) || is_dense {
                0.0
            } else {
                times * PAGE_BYTES * (len / run) as f64
            };
            copies.parts[0] +=
                times / all * COPY_SLOTS * (len / pack) as f64 / f64::from(1 << WARP_BITS);
            copies.parts[1] += times / all * bytes as f64 / f64::from(1 << WARP_BITS);
        }
        // No band is done before its inputs have come.
        let slots = (slots + copies.slots(resident)).max(MEMORY_WAIT / resident as f64);
        let each = slots * count.div_ceil(bands.splits) as f64 + MEMORY_WAIT / resident as f64;
        let mut workload =
            workload(memory_bytes + scattered, each * blocks.next_multiple_of(processors) as f64);
        workload.cache_bytes += cached;
        let mut micros = cost::time(&workload, self.tuning);
        if totals > 0 {
            let mut merging = Workload::streaming(2.0 * (totals * blocks) as f64);
            merging.memory_bytes =
                (merging.memory_bytes - f64::from(self.tuning.cache_bytes)).max(0.0);
            (workload, micros) = (workload + merging, micros + cost::time(&merging, self.tuning));
        }
        (micros < limit).then_some((bands, Estimate { workload, micros }))
    }
}

/// One kernel that moves so many bytes, and takes so many slots.
fn workload(memory_bytes: f64, slots: f64) -> Workload {
    let f32_ops = slots * f64::from(1 << WARP_BITS);
    Workload { launches: 1.0, f32_ops, ..Workload::through_memory(memory_bytes) }
}
