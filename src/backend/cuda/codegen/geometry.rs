//! Grids and blocks, and the numbers by which a thread finds its indices. Their values are
//! parameters, so none of them changes a kernel's source.

use smallvec::{SmallVec, smallvec};

use super::product::Shares;
use super::recurrence::{HELPERS, RELAY_BLOCKS};
use super::target::{THREADS, Target, WARP};
use super::usage::{memory_slots, plane_bytes, total_bytes};
use super::variant::{Chaining, Crop, KernelKind, ScatterTable, Variant};
use crate::ir::{Kernel, Op, SECTOR_BYTES, Tiles};
use crate::layout::{self, Dims};

/// The rounds that a thread of a reduction should run, to pay for merging its total with others.
const ROUNDS: usize = 4;
/// A reduction with few results splits its inner axes until each multiprocessor has this many
/// blocks. So few all run at once, which is faster than several waves of them.
const SPLIT_BLOCKS: usize = 4;
/// A reduction that is split at all is split into this many blocks for each multiprocessor, even if
/// its threads then run fewer than `ROUNDS` rounds.
const LEAST_BLOCKS: usize = 2;
/// A scan's axis is shared among blocks if its rows make fewer warps than this for each
/// multiprocessor.
const FEW_WARPS: usize = 24;
/// A block of such a long scan takes at most this many patches side by side.
pub(super) const SCAN_COLUMNS: usize = 8;
/// A stencil's marches are cut short until it has this many times the threads that run at once.
const STENCIL_WAVES: usize = 2;
const LONGEST_MARCH: usize = 64;
/// A block that relays loads nothing in its last two turns. So it takes one group of short lines after
/// another, up to this many chunks, while that leaves so many times the blocks that run at once.
const RELAY_CHUNKS: usize = 16;
const RELAY_WAVES: usize = 4;
/// Clearing one cell of a scatter's table, and adding it to memory, is paid for by this many terms.
const TERMS_FOR_A_CELL: usize = 8;
/// The planes between one pass of a chain and the next take at most this share of the cache.
const LAG_SHARE: usize = 6;

/// A function of a generated module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EntryPoint {
    Run,
    /// Merges what the blocks of a reduction left in the scratch memory, or clears that memory for
    /// a long scan or a chain of passes.
    Assist,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Launch {
    pub entry: EntryPoint,
    pub grid: [usize; 2],
    pub block: [usize; 3],
    /// The dynamic shared memory, which depends on the variant alone.
    pub shared_bytes: usize,
}

/// A field of the device code's `Params`. Its name, and an array's length, depend on the variant alone.
#[derive(Clone, Debug)]
pub(super) enum GeometryField {
    Number(&'static str, usize),
    Array(&'static str, Dims),
}

#[derive(Clone, Debug)]
pub(super) struct Geometry {
    /// Those that every kernel has, and then those of its kind.
    pub fields: Vec<GeometryField>,
    pub launches: SmallVec<[Launch; 2]>,
    pub scratch_bytes: usize,
    /// Whether the blocks can take their work from last to first. They cannot if that would change
    /// the order of a sum's terms, or if they wait for each other.
    pub is_reversible: bool,
}

/// The units of work that cover a kernel's shape: patches, or else whole tiles or marches.
struct Cover {
    /// How many lie along each axis.
    steps: Dims,
    /// The product of `steps` over the outer axes, and that over the inner ones.
    outer: usize,
    inner: usize,
}

impl Cover {
    fn new(variant: &Variant, steps: Dims) -> Self {
        let (outer, inner) = steps.split_at(variant.outer);
        Self { outer: layout::count(outer), inner: layout::count(inner), steps }
    }

    fn patches(kernel: &Kernel, variant: &Variant) -> Self {
        let steps = (0..kernel.shape.len()).map(|axis| variant.patches(&kernel.shape, axis));
        Self::new(variant, steps.collect())
    }

    /// The threads that share a row of a scan, and how many such groups a warp has.
    fn scan_groups(&self, variant: &Variant) -> (usize, usize) {
        let group = match variant.columns() {
            true => WARP / self.outer.min(WARP).next_power_of_two(),
            false => self.inner.div_ceil(variant.unroll).min(WARP).next_power_of_two(),
        };
        (group, WARP / group)
    }

    /// The patches that a block of a long scan takes side by side.
    fn scan_columns(&self, variant: &Variant) -> usize {
        if variant.columns() { self.outer.next_power_of_two().min(SCAN_COLUMNS) } else { 1 }
    }
}

/// How many cells a table of a scatter's target would have, if all its outputs have the same target, and
/// the offsets in that start at 0.
pub(super) fn table_len(kernel: &Kernel) -> Option<usize> {
    let mut targets = kernel.program.outputs.iter().map(|output| {
        let operand = &kernel.operands[usize::from(output.target())];
        (operand.allocation, operand.base, kernel.offsets(output.target()))
    });
    let first = targets.next()?;
    let is_one = targets.all(|other| first.0.is_some() && other == first);
    (is_one && first.2.start == 0).then_some(first.2.len())
}

pub(super) fn scattered_terms(kernel: &Kernel) -> usize {
    layout::count(&kernel.shape).saturating_mul(kernel.program.outputs.len())
}

/// Whether a scan has too few rows to fill the GPU, and they are long enough to be cut.
pub(super) fn is_long_scan(kernel: &Kernel, variant: &Variant, target: &Target) -> bool {
    let cover = Cover::patches(kernel, variant);
    let warps = cover.outer.div_ceil(cover.scan_groups(variant).1);
    warps < FEW_WARPS * target.multiprocessors
        && cover.inner * cover.scan_columns(variant) >= 4 * THREADS
}

/// The multiplier with which the device code's `divide` divides by `divisor`.
fn magic(divisor: usize, wide: bool) -> usize {
    let (excess, bits) = (divisor.next_power_of_two() - divisor, if wide { 64 } else { 32 });
    (((excess as u128) << bits) / divisor as u128) as usize + 1
}

/// What each kind's geometry is made from.
struct GeometryInputs<'a> {
    kernel: &'a Kernel,
    variant: &'a Variant,
    target: &'a Target,
}

impl Geometry {
    pub fn new(kernel: &Kernel, variant: &Variant, target: &Target) -> Self {
        let (of, cover) =
            (GeometryInputs { kernel, variant, target }, Cover::patches(kernel, variant));
        match variant.kind {
            KernelKind::Map => {
                of.common(&cover).run([of.map_blocks(&cover), 1], [THREADS, 1, 1]).reversible(true)
            }
            KernelKind::Tile { axis, across, along, slack } => {
                let (mut steps, last) = (cover.steps, variant.lane_axis);
                steps[axis] = steps[axis].div_ceil(across);
                steps[last] = (steps[last] + slack.saturating_sub(1)).div_ceil(along);
                let tiles = Cover::new(variant, steps);
                of.common(&tiles).run([tiles.outer, 1], [THREADS, 1, 1]).reversible(true)
            }
            KernelKind::Stencil { march, across, .. } => of.stencil(cover, march, across),
            KernelKind::Reduce => of.reduction(&cover),
            KernelKind::Product { product, resident, .. } => {
                let Shares { tiles, grid, span } = Shares::new(kernel, product, resident, target);
                let geometry = of
                    .common(&cover)
                    .with("inner", cover.inner)
                    .with("splits", grid[1])
                    .with("span", span)
                    .with("tiles", layout::count(&tiles))
                    .with_array("tile_steps", tiles.iter().copied())
                    .with_array("tile_magic", tiles.iter().map(|&count| magic(count, variant.wide)))
                    .run(grid, [product.tile.block(), 1, 1]);
                if grid[1] > 1 { of.merging(geometry, cover.outer, grid[1]) } else { geometry }
            }
            KernelKind::Scan => of.scan(&cover),
            KernelKind::LongScan => of.long_scan(&cover),
            KernelKind::Recurrence => of.walk(&cover, THREADS / 2, THREADS / 2),
            KernelKind::Relay { lines, steps, .. } => {
                let most = cover.outer.div_ceil(lines)
                    / (RELAY_WAVES * RELAY_BLOCKS * target.multiprocessors);
                let groups = (RELAY_CHUNKS / cover.inner.div_ceil(steps)).min(most).max(1);
                of.walk(&cover, groups * lines, lines.max(WARP) + HELPERS).with("groups", groups)
            }
            KernelKind::Scatter(table) => of.scatter(&cover, table),
            KernelKind::Fft { .. } => of.fft(&cover),
            KernelKind::Layers { .. } => unreachable!("the planner has chosen its tiles"),
        }
    }

    /// The geometry of a tiled kernel, whose code reads `numbers` too.
    pub fn of_tiles(
        kernel: &Kernel,
        tiles: &Tiles,
        variant: &Variant,
        target: &Target,
        numbers: &[isize],
    ) -> Self {
        let (of, cover) =
            (GeometryInputs { kernel, variant, target }, Cover::new(variant, tiles.counts.clone()));
        let mut geometry = of
            .common(&cover)
            .with("splits", cover.inner)
            .with_array("number", numbers.iter().map(|&number| number as usize))
            .run([cover.outer * cover.inner, 1], [THREADS, 1, 1]);
        geometry.launches[0].shared_bytes = tiles.shared_bytes;
        if variant.has_assist() { of.merging(geometry, cover.outer, cover.inner) } else { geometry }
    }

    fn with(mut self, name: &'static str, number: usize) -> Self {
        self.fields.push(GeometryField::Number(name, number));
        self
    }

    fn with_array(mut self, name: &'static str, numbers: impl Iterator<Item = usize>) -> Self {
        self.fields.push(GeometryField::Array(name, numbers.collect()));
        self
    }

    fn run(mut self, grid: [usize; 2], block: [usize; 3]) -> Self {
        self.launches.push(Launch { entry: EntryPoint::Run, grid, block, shared_bytes: 0 });
        self
    }

    /// Gives the kernel scratch memory, and a launch that clears or merges it.
    fn assist(mut self, blocks: usize, block: [usize; 3], scratch_bytes: usize) -> Self {
        self.launches.push(Launch {
            entry: EntryPoint::Assist,
            grid: [blocks, 1],
            block,
            shared_bytes: 0,
        });
        Self { scratch_bytes, ..self }
    }

    fn reversible(self, is_reversible: bool) -> Self {
        Self { is_reversible, ..self }
    }
}

impl GeometryInputs<'_> {
    /// The fields that `device/locate.cuh` reads.
    fn common(&self, cover: &Cover) -> Geometry {
        let steps = || cover.steps.iter().copied();
        Geometry {
            fields: Vec::new(),
            launches: smallvec![],
            scratch_bytes: 0,
            is_reversible: false,
        }
        .with_array("len", self.kernel.shape.iter().copied())
        .with_array("steps", steps())
        .with_array("magic", steps().map(|steps| magic(steps, self.variant.wide)))
        .with("outer", cover.outer)
    }

    /// The blocks that give each thread one round of patches.
    fn map_blocks(&self, cover: &Cover) -> usize {
        cover.outer.div_ceil(THREADS * self.variant.unroll)
    }

    fn scatter(&self, cover: &Cover, table: ScatterTable) -> Geometry {
        let (block, bytes) = (table.block(), table.bytes());
        let (mut blocks, mut len, mut copies) =
            (cover.outer.div_ceil(block * self.variant.unroll), 0, 1);
        if table != ScatterTable::None {
            len = table_len(self.kernel).unwrap_or(0);
            let size = self.kernel.program.stored(self.kernel.program.outputs[0]).size();
            let terms = scattered_terms(self.kernel);
            let paid = terms / (TERMS_FOR_A_CELL * len.clamp(THREADS, 4096));
            // The driver keeps 1 KiB of shared memory for each block.
            let resident = (self.target.shared_bytes / (bytes + 1024)).max(1);
            let processors = self.target.multiprocessors;
            // Each block with a large table has a multiprocessor to itself.
            let least = if block > THREADS { processors } else { 1 };
            blocks = blocks.min(paid.max(least)).min(resident * processors);
            let room = (bytes / size).min(terms / blocks / TERMS_FOR_A_CELL);
            copies = (room / len.max(1)).clamp(1, WARP);
        }
        let geometry =
            self.common(cover).with("table_len", len).with("copy_bits", copies.ilog2() as usize);
        let mut geometry = geometry.run([blocks, 1], [block, 1, 1]);
        geometry.launches[0].shared_bytes = bytes;
        geometry
    }

    fn stencil(&self, patches: Cover, march: usize, across: usize) -> Geometry {
        let (variant, len, mut steps) = (self.variant, self.kernel.shape[march], patches.steps);
        let (rows, lane_axis) = (variant.patch[march], variant.lane_axis);
        // Each march starts by loading its window, so a short one reads much of the array twice.
        let wanted = layout::count(&steps) * rows / (STENCIL_WAVES * self.target.threads());
        let marches =
            len.div_ceil(wanted.min(LONGEST_MARCH).max(2 * variant.stencil_span(march)).max(4));
        let march_len = len.div_ceil(marches).next_multiple_of(rows);
        steps[march] = len.div_ceil(march_len);

        let widest = if across == march { THREADS } else { WARP };
        let width = steps[lane_axis].next_power_of_two().min(widest);
        let height =
            steps[across].next_power_of_two().min(THREADS / width).max(WARP.div_ceil(width));
        steps[lane_axis] = steps[lane_axis].div_ceil(width);
        steps[across] = steps[across].div_ceil(height);
        let blocks = Cover::new(variant, steps);
        let geometry = self
            .common(&blocks)
            .with("inner", blocks.inner)
            .with("splits", blocks.inner)
            .with("march_len", march_len)
            .with("row_threads", width)
            .run([blocks.outer * blocks.inner, 1], [width * height, 1, 1])
            .reversible(true);
        match total_bytes(&self.kernel.program) {
            0 => geometry,
            _ => self.merging(geometry, blocks.outer, blocks.inner),
        }
    }

    fn reduction(&self, cover: &Cover) -> Geometry {
        let (variant, processors) = (self.variant, self.target.multiprocessors);
        // A row that is read again should be small enough for each thread to stay in the cache.
        let reads_again =
            self.kernel.program.values.iter().any(|instr| matches!(instr.op, Op::Folded(..)));
        let rounds = cover.inner.div_ceil(variant.unroll);
        let busy =
            rounds.div_ceil(if reads_again { 1 } else { ROUNDS }).min(THREADS).next_power_of_two();
        // The threads that share a result, and the groups of them side by side in a block.
        let (group, groups) = if !variant.columns() {
            // Up to a warp, more threads on a row make its loads denser and merge cheaply.
            let cheap = if cover.outer < processors { THREADS } else { WARP };
            let group = busy.max(rounds.min(cheap).next_power_of_two());
            (group, THREADS / group)
        } else if cover.outer <= 2 * WARP {
            // A block takes whole rows of a narrow array, which lie end to end.
            ((THREADS / cover.outer).min(rounds), cover.outer)
        } else {
            // Columns that are read again get narrow blocks, whose part of the array fits the cache.
            // Each thread keeps two rounds, to pay for the merging through shared memory.
            let group =
                if reads_again { busy.div_ceil(2).min(WARP) } else { busy.min(THREADS / WARP) };
            (group, THREADS / group)
        };
        let [group, groups] = self.spread(cover, [group, groups]);
        // How many blocks share the inner axes of each result.
        let (blocks, mut splits) = (cover.outer.div_ceil(groups), 1);
        if !reads_again {
            let mut useful = rounds / (group * ROUNDS);
            // Once there is a second launch, shorter shares beat leaving multiprocessors idle.
            if useful > 1 {
                useful = useful.max((rounds / group).min(processors * LEAST_BLOCKS / blocks));
            }
            splits = (processors * SPLIT_BLOCKS / blocks).min(useful).clamp(1, u16::MAX.into());
        }
        let [x, y] = if variant.columns() { [groups, group] } else { [group, groups] };
        let geometry = self.common(cover).with("inner", cover.inner).with("splits", splits);
        let geometry = geometry.run([blocks, splits], [x, y, 1]);
        match splits {
            1 => geometry.reversible(true),
            _ => self.merging(geometry, cover.outer, splits),
        }
    }

    /// The size and number of a block's groups, given the usual ones. A reduction that leaves multiprocessors
    /// idle is as slow as one thread's rounds, so it gets more blocks with fewer and larger groups. That is
    /// not done if the rounds would still be so many that blocks have to share each result.
    fn spread(&self, cover: &Cover, usual: [usize; 2]) -> [usize; 2] {
        let (variant, rounds) = (self.variant, cover.inner.div_ceil(self.variant.unroll));
        // Groups that lie side by side should still fill a sector with values of four bytes.
        let least = if variant.columns() { (SECTOR_BYTES / 4 / variant.lanes()).max(2) } else { 1 };
        let [mut group, mut groups] = usual;
        while group < rounds
            && groups >= 2 * least
            && cover.outer.div_ceil(groups) < LEAST_BLOCKS * self.target.multiprocessors
        {
            groups = groups.div_ceil(2);
            group = (THREADS / groups).min(rounds.next_power_of_two());
        }
        if rounds / group < 2 * ROUNDS { [group, groups] } else { usual }
    }

    /// Adds the launch that merges `splits` partial totals for each of `outer` patches of results.
    fn merging(&self, geometry: Geometry, outer: usize, splits: usize) -> Geometry {
        let room = THREADS / outer.min(4).next_power_of_two();
        let group = splits.div_ceil(2).next_power_of_two().min(room);
        let last = self.kernel.program.layers.last().unwrap_or(&self.kernel.program);
        let bytes = splits * outer * self.variant.results() * total_bytes(last);
        geometry.assist(outer.div_ceil(THREADS / group), [THREADS / group, group, 1], bytes)
    }

    fn scan(&self, cover: &Cover) -> Geometry {
        let (group, groups) = cover.scan_groups(self.variant);
        let [x, y] = if self.variant.columns() { [groups, group] } else { [group, groups] };
        let blocks = cover.outer.div_ceil(groups).div_ceil(THREADS / WARP);
        self.common(cover).with("inner", cover.inner).run([blocks, 1], [x, y, THREADS / WARP])
    }

    /// A recurrence whose blocks have so many threads for so many lines.
    fn walk(&self, cover: &Cover, lines: usize, threads: usize) -> Geometry {
        let geometry = self.common(cover).with("inner", cover.inner);
        geometry.run([cover.outer.div_ceil(lines), 1], [threads, 1, 1]).reversible(true)
    }

    fn long_scan(&self, cover: &Cover) -> Geometry {
        let (program, columns) = (&self.kernel.program, cover.scan_columns(self.variant));
        let tiles = cover.inner.div_ceil(THREADS / columns * self.variant.unroll);
        // The scratch memory has a counter, and then a word of 8 bytes for every 4 of a tile's totals.
        let size = program.stored(program.outputs[0]).size();
        let words = 1 + tiles * cover.outer * (self.variant.results() * size).div_ceil(4);
        self.common(cover)
            .with("inner", cover.inner)
            .with("columns", columns)
            .with("scratch_words", words)
            .assist(words.div_ceil(THREADS), [THREADS, 1, 1], 8 * words)
            .run([cover.outer.div_ceil(columns) * tiles, 1], [THREADS, 1, 1])
    }

    /// Its arrays have an entry for each pass, or for each outer axis of each pass.
    fn fft(&self, cover: &Cover) -> Geometry {
        let Self { kernel, variant, target } = *self;
        let KernelKind::Fft { block, blocks, shared_bytes, chaining } = variant.kind else {
            unreachable!("the kernel has passes")
        };
        let (passes, planes) = (0..variant.tilings.len(), kernel.shape[0]);
        let walked: Vec<Dims> = passes.clone().map(|number| self.walked_lines(number)).collect();
        // In a chain, lines and tiles are counted within one plane.
        let first_axis = usize::from(chaining != Chaining::Alone);
        let lines = || walked.iter().map(|shape| layout::count(&shape[first_axis..]));
        let tiles = || lines().zip(&variant.tilings).map(|(count, own)| count.div_ceil(own.lines));
        let steps = || walked.iter().flatten().copied();
        let crops = || {
            let first = kernel.program.passes.iter().map(|pass| pass.crops().next());
            first.map(|crop| crop.map_or(0..0, |crop| kernel.crops[crop].clone()))
        };
        let mut geometry = self
            .common(cover)
            .with_array("tiles", tiles())
            .with_array("lines", lines())
            .with_array("last_len", passes.map(|at| kernel.pass_shape(at)[variant.outer - 1]))
            .with_array("line_steps", steps())
            .with_array("line_magic", steps().map(|steps| magic(steps, variant.wide)));
        // NVRTC makes better code for a `Params` of at most 128 bytes, so these are not always there.
        if variant.crops.iter().any(|crop| matches!(crop, Crop::Parameter { .. })) {
            geometry = geometry
                .with_array("crop_start", crops().map(|crop| crop.start))
                .with_array("crop_end", crops().map(|crop| crop.end));
        }
        let tiles: usize = tiles().sum();
        let grid = match chaining {
            Chaining::Alone => tiles,
            Chaining::OneBlock => planes,
            Chaining::Tickets => {
                // A pass is far enough behind if the blocks that run at once are all past its plane.
                let lag = (blocks * target.multiprocessors).div_ceil(tiles) + 1;
                let cached = target.cache_bytes / LAG_SHARE / plane_bytes(kernel);
                let (lag, counters) = (lag.min(cached.max(2)).min(planes), planes + 1);
                geometry = geometry.with("round_tiles", tiles).with("lag", lag).assist(
                    counters.div_ceil(THREADS),
                    [THREADS, 1, 1],
                    size_of::<u32>() * counters,
                );
                tiles * (planes + lag * (variant.tilings.len() - 1))
            }
        };
        let (grid, block) = ([grid, 1], [block, 1, 1]);
        geometry.launches.push(Launch { entry: EntryPoint::Run, grid, block, shared_bytes });
        geometry.reversible(true)
    }

    /// How many indices of each outer axis a pass has threads for. If its tiles are columns of an
    /// operand with padded rows, it has idle threads for the padding, which keeps each tile aligned.
    fn walked_lines(&self, number: usize) -> Dims {
        let (kernel, tiling) = (self.kernel, &self.variant.tilings[number]);
        let (shape, last) = (kernel.pass_shape(number), self.variant.outer - 1);
        let mut walked = Dims::from_slice(&shape[..=last]);
        let pitch = memory_slots(kernel, &kernel.program.passes[number]).find_map(|slot| {
            let [.., pitch, 1, along] = kernel.operands[usize::from(slot)].strides[..] else {
                return None;
            };
            usize::try_from(if pitch == 0 { along } else { pitch.min(along) }).ok()
        });
        if let Some(pitch) = pitch.filter(|_| tiling.columns) {
            let aligned =
                shape[last].next_multiple_of(tiling.lines.min(1 << pitch.trailing_zeros().min(8)));
            if aligned - shape[last] <= shape[last] / 4 {
                walked[last] = aligned;
            }
        }
        walked
    }
}

#[cfg(test)]
mod tests {
    use super::magic;

    #[test]
    fn magic_numbers_divide_exactly() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (bits, wide) in [(32, false), (64, true)] {
            let top = (1u64 << (bits - 1)) - 1;
            for _ in 0..20_000 {
                let divisor = (rng.u64(1..=top) >> rng.u32(..bits - 1)).max(1);
                let magic = magic(divisor as usize, wide);
                let (shift, multiple) =
                    (divisor.next_power_of_two().ilog2(), top / divisor * divisor);
                for n in [0, divisor - 1, divisor, multiple - 1, multiple, top, rng.u64(..=top)] {
                    let high = ((u128::from(n) * magic as u128) >> bits) as u64;
                    assert_eq!((high + n) >> shift, n / divisor, "{n} / {divisor}");
                }
            }
        }
    }
}
