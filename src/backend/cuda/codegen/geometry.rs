//! Blocks and grids. None of this changes a kernel's source.

use smallvec::{SmallVec, smallvec};

use super::usage::total_bytes;
use super::variant::{Frame, Table, Variant};
use super::{THREADS, Target, WARP, passes};
use crate::ir::{Kernel, Op};
use crate::layout::{self, Dims};

/// The rounds that a thread should run to pay for merging its total with others.
const ROUNDS: usize = 4;
/// The blocks for each multiprocessor that a reduction splits its inner axes to reach. So few all
/// run at once, which beats several waves.
const SPLIT_BLOCKS: usize = 4;
/// Those that it reaches even if its threads then run fewer rounds.
const LEAST_BLOCKS: usize = 2;
/// A scan's axis is shared among blocks if its rows make fewer warps than this for each
/// multiprocessor. A block then takes at most this many patches side by side.
const FEW_WARPS: usize = 24;
const SCAN_COLUMNS: usize = 8;
/// The threads for each multiprocessor that a stencil cuts its walks to reach, and the longest walk.
const STENCIL_THREADS: usize = 4096;
const LONGEST_WALK: usize = 64;
/// The blocks with a table that fit on a multiprocessor, and the terms that pay for one of its cells.
const TABLE_BLOCKS: usize = 6;
const TERMS_FOR_A_CELL: usize = 8;

/// A function of a generated module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Entry {
    Run,
    /// Merges what the blocks of a reduction left in the scratch memory, or clears that for a scan.
    Assist,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Launch {
    pub entry: Entry,
    pub grid: [usize; 2],
    pub block: [usize; 3],
    /// The dynamic shared memory, which depends on the variant alone.
    pub shared_bytes: usize,
}

#[derive(Clone, Debug)]
pub(super) struct Geometry {
    /// For each axis, how many patches, or tiles of them, cover it.
    pub steps: Dims,
    /// The products of those for the outer axes, and for the inner ones.
    pub outer: usize,
    pub inner: usize,
    /// How many blocks share the inner axes.
    pub splits: usize,
    /// The length of a stencil's walk or of a scatter's table, or the planes between chained passes.
    pub chunk: usize,
    /// The threads side by side along the lane axis, in a stencil or a long scan.
    pub along: usize,
    /// The parameters of each pass.
    pub extra: Vec<usize>,
    pub launches: SmallVec<[Launch; 2]>,
    pub scratch_bytes: usize,
}

pub(super) fn of(kernel: &Kernel, variant: &Variant, target: &Target) -> Geometry {
    let mut geometry = Geometry::over(variant, patches(kernel, variant));
    let processors = target.multiprocessors;
    let blocks = geometry.outer.div_ceil(THREADS * variant.unroll);
    match variant.frame {
        Frame::Map | Frame::Scatter(Table::None) => geometry.run([blocks, 1], [THREADS, 1, 1]),
        Frame::Scatter(Table::Whole | Table::Tagged) => {
            geometry.chunk = table_len(kernel).unwrap_or(0);
            let paid = layout::count(&kernel.shape)
                / (TERMS_FOR_A_CELL * geometry.chunk.clamp(THREADS, 4096));
            geometry
                .run([blocks.min(paid).clamp(1, TABLE_BLOCKS * processors), 1], [THREADS, 1, 1]);
        }
        Frame::Tile { axis, across, along, slack } => {
            let mut steps = geometry.steps;
            steps[variant.lane_axis] += slack.saturating_sub(1);
            (steps[axis], steps[variant.lane_axis]) =
                (steps[axis].div_ceil(across), steps[variant.lane_axis].div_ceil(along));
            geometry = Geometry::over(variant, steps);
            geometry.run([geometry.outer, 1], [THREADS, 1, 1]);
        }
        Frame::Passes { .. } => passes::lay_out(kernel, variant, target, &mut geometry),
        Frame::Stencil { march, across, .. } => {
            geometry = stencil(kernel, variant, [march, across], processors)
        }
        Frame::Reduce => geometry.for_reduction(kernel, variant, processors),
        Frame::Scan => {
            let (group, groups) = geometry.scan_groups(variant);
            let [x, y] = if variant.columns() { [groups, group] } else { [group, groups] };
            geometry.run(
                [geometry.outer.div_ceil(groups).div_ceil(THREADS / WARP), 1],
                [x, y, THREADS / WARP],
            );
        }
        Frame::LongScan => geometry.for_long_scan(kernel, variant),
    }
    geometry
}

fn patches(kernel: &Kernel, variant: &Variant) -> Dims {
    (0..kernel.shape.len()).map(|axis| variant.patches(&kernel.shape, axis)).collect()
}

/// How many cells a table of a scatter's target would have, if its places start at 0.
pub(super) fn table_len(kernel: &Kernel) -> Option<usize> {
    let places = kernel.places(kernel.program.outputs[0].target());
    (places.start == 0).then_some(places.len())
}

/// Whether a scan has too few rows to fill the GPU, and they are long enough to be cut.
pub(super) fn is_long_scan(kernel: &Kernel, variant: &Variant, target: &Target) -> bool {
    let geometry = Geometry::over(variant, patches(kernel, variant));
    let warps = geometry.outer.div_ceil(geometry.scan_groups(variant).1);
    warps < FEW_WARPS * target.multiprocessors
        && geometry.inner * geometry.scan_columns(variant) >= 4 * THREADS
}

fn stencil(
    kernel: &Kernel,
    variant: &Variant,
    [march, across]: [usize; 2],
    processors: usize,
) -> Geometry {
    let (mut steps, rows) = (patches(kernel, variant), variant.patch[march]);
    let shifts = || variant.reaches.iter().map(|reach| reach.shift[march]);
    let span = (shifts().max().unwrap_or(0) - shifts().min().unwrap_or(0)) as usize;
    // Each walk starts by loading its window, so a short one reads much of the array twice.
    let wanted = layout::count(&steps) * rows / (STENCIL_THREADS * processors);
    let walks = kernel.shape[march].div_ceil(wanted.min(LONGEST_WALK).max(2 * span).max(4));
    let chunk = kernel.shape[march].div_ceil(walks).next_multiple_of(rows);
    steps[march] = kernel.shape[march].div_ceil(chunk);

    let along = steps[variant.lane_axis].next_power_of_two().min(if across == march {
        THREADS
    } else {
        WARP
    });
    let down = steps[across].next_power_of_two().min(THREADS / along).max(WARP.div_ceil(along));
    (steps[variant.lane_axis], steps[across]) =
        (steps[variant.lane_axis].div_ceil(along), steps[across].div_ceil(down));
    let mut geometry = Geometry { chunk, along, ..Geometry::over(variant, steps) };
    geometry.run([geometry.outer * geometry.inner, 1], [along * down, 1, 1]);
    if total_bytes(&kernel.program) > 0 {
        geometry.splits = geometry.inner;
        geometry.merge_splits(kernel, variant);
    }
    geometry
}

impl Geometry {
    fn over(variant: &Variant, steps: Dims) -> Self {
        let (outer, inner) =
            (layout::count(&steps[..variant.outer]), layout::count(&steps[variant.outer..]));
        Self {
            steps,
            outer,
            inner,
            splits: 1,
            chunk: 0,
            along: 0,
            extra: Vec::new(),
            launches: smallvec![],
            scratch_bytes: 0,
        }
    }

    fn run(&mut self, grid: [usize; 2], block: [usize; 3]) {
        self.launches.push(Launch { entry: Entry::Run, grid, block, shared_bytes: 0 });
    }

    fn for_reduction(&mut self, kernel: &Kernel, variant: &Variant, processors: usize) {
        // A row that is read again should be small enough for each thread to stay in the cache.
        let reads_again =
            kernel.program.values.iter().any(|instr| matches!(instr.op, Op::Folded(..)));
        let rounds = self.inner.div_ceil(variant.unroll);
        let busy =
            rounds.div_ceil(if reads_again { 1 } else { ROUNDS }).min(THREADS).next_power_of_two();
        // The threads that share a result, and the groups of them side by side in a block.
        let (group, groups) = if !variant.columns() {
            // Up to a warp, more threads on a row make its loads denser and merge cheaply.
            let cheap = if self.outer < processors { THREADS } else { WARP };
            let group = busy.max(rounds.min(cheap).next_power_of_two());
            (group, THREADS / group)
        } else if self.outer <= 2 * WARP {
            // A block takes whole rows of a narrow array, which lie end to end.
            ((THREADS / self.outer).min(rounds), self.outer)
        } else {
            let group = busy.min(THREADS / WARP);
            (group, THREADS / group)
        };
        let blocks = self.outer.div_ceil(groups);
        if !reads_again {
            let mut useful = rounds / (group * ROUNDS);
            // Once there is a second launch, shorter shares beat leaving multiprocessors idle.
            if useful > 1 {
                useful = useful.max((rounds / group).min(processors * LEAST_BLOCKS / blocks));
            }
            self.splits =
                (processors * SPLIT_BLOCKS / blocks).min(useful).clamp(1, u16::MAX.into());
        }
        let [x, y] = if variant.columns() { [groups, group] } else { [group, groups] };
        self.run([blocks, self.splits], [x, y, 1]);
        if self.splits > 1 {
            self.merge_splits(kernel, variant);
        }
    }

    fn merge_splits(&mut self, kernel: &Kernel, variant: &Variant) {
        let room = THREADS / self.outer.min(4).next_power_of_two();
        let group = self.splits.div_ceil(2).next_power_of_two().min(room);
        let groups = THREADS / group;
        self.launches.push(Launch {
            entry: Entry::Assist,
            shared_bytes: 0,
            grid: [self.outer.div_ceil(groups), 1],
            block: [groups, group, 1],
        });
        self.scratch_bytes =
            self.splits * self.outer * variant.kept() * total_bytes(&kernel.program);
    }

    /// The threads that share a scan's row, and the groups of them in a warp.
    fn scan_groups(&self, variant: &Variant) -> (usize, usize) {
        let group = match variant.columns() {
            true => WARP / self.outer.min(WARP).next_power_of_two(),
            false => self.inner.div_ceil(variant.unroll).min(WARP).next_power_of_two(),
        };
        (group, WARP / group)
    }

    fn scan_columns(&self, variant: &Variant) -> usize {
        if variant.columns() { self.outer.next_power_of_two().min(SCAN_COLUMNS) } else { 1 }
    }

    fn for_long_scan(&mut self, kernel: &Kernel, variant: &Variant) {
        self.along = self.scan_columns(variant);
        self.splits = self.inner.div_ceil(THREADS / self.along * variant.unroll);
        // A counter, and for each tile's totals, 8 bytes for every 4.
        let size = kernel.program.stored(kernel.program.outputs[0]).size();
        let words = 1 + self.splits * self.outer * (variant.kept() * size).div_ceil(4);
        (self.chunk, self.scratch_bytes) = (words, 8 * words);
        self.launches.push(Launch {
            entry: Entry::Assist,
            shared_bytes: 0,
            grid: [words.div_ceil(THREADS), 1],
            block: [THREADS, 1, 1],
        });
        self.run([self.outer.div_ceil(self.along) * self.splits, 1], [THREADS, 1, 1]);
    }
}
