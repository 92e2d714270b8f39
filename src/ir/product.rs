//! Sums of products that a GPU computes as it would a product of matrices.
//!
//! Such a kernel has two outer axes, its *rows* and its *columns*, and no load varies along both. Its
//! inner axes are the *depth*. A block takes a tile of the results, and walks along the depth a *chunk*
//! at a time. It computes each value that lacks the rows or the columns once for the chunk, and *stages*
//! it in shared memory. A thread then adds up a few rows times a few columns in its registers.
//!
//! In `(x.exp() * w).sum(2)`, with `x` of `[m, 1, k]` and `w` of `[1, n, k]`, the staged values are the
//! exponential and `w`. The program is an ordinary reduction, and a host device runs it as one.

use super::{Binary, Fold, Kernel, Op, Output, Program, SECTOR_BYTES, Slot, Value, WARP};
use crate::layout::AxisSet;
use crate::shared_sort::SharedSort;

/// With fewer rows or columns, or a shorter depth, a thread shares as much without shared memory.
const LEAST_SIDE: usize = 6;
const LEAST_DEPTH: usize = 8;
/// The rows or the columns of a tile, where the product has that many.
pub(crate) const USUAL_PRODUCT_SIDE: usize = 64;
/// Tiles are made smaller until there are this many, about one for each multiprocessor of a large GPU. A
/// tile counts once for each `SHORT_DEPTH` terms of its sums, as blocks share longer ones.
const LEAST_TILES: usize = 96;
const SHORT_DEPTH: usize = 512;
/// The most and the fewest threads in a block.
const BLOCK: usize = 128;
/// The bytes of a thread's registers for its sums, and for its share of the next chunk.
const SUM_BYTES: usize = 256;
const FETCHED_BYTES: usize = 160;
/// The most additions in one step of a thread along the depth.
const STEP_COST: usize = 256;
/// The most shared memory for a chunk. Several blocks with this much fit on any multiprocessor.
const SHARED_BYTES: usize = 32 << 10;

/// How a block covers its tile. Every number is a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ProductTile {
    /// The threads along the rows, the columns, and a further outer axis that is the *batch*.
    pub threads: [usize; 3],
    /// The rows and the columns that each thread takes.
    pub each: [usize; 2],
    pub chunk: usize,
}

/// What a program needs of a tile.
#[derive(Clone, Copy)]
pub(crate) struct ProductNeeds {
    /// The bytes of all the sums at one result.
    pub sum_bytes: usize,
    /// The bytes of the staged values at one index of the rows, and at one of the columns.
    pub staged_bytes: [usize; 2],
    /// The additions for one term of all the sums.
    pub cost: usize,
    /// How many indices of the batch a tile needs if it is to read whole sectors.
    pub least_batch: usize,
}

/// How a kernel is computed as a product of matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct StagedProduct {
    /// The axes of the rows and of the columns.
    pub sides: [usize; 2],
    pub batch: Option<usize>,
    pub tile: ProductTile,
    /// For each side, the order in memory of its own axis (0), the depth (1) and the batch (2). The
    /// one along which its elements are closest comes first.
    pub orders: [[u8; 3]; 2],
}

/// The parts of a program that has rows and columns.
pub(crate) struct ProductParts {
    /// The values that are staged for the rows, and those for the columns.
    pub staged: [Vec<Value>; 2],
    /// The values that are computed for each term, apart from the products that are summed.
    pub between: Vec<Value>,
    /// The two factors of each output.
    pub factors: Vec<[Value; 2]>,
}

impl ProductTile {
    /// The tile for these lengths of the rows, the columns, the batch and the depth, if one suits.
    pub fn new([rows, columns, batch, depth]: [usize; 4], needs: ProductNeeds) -> Option<Self> {
        if rows.min(columns) < LEAST_SIDE || depth < LEAST_DEPTH {
            return None;
        }
        let lens = [rows, columns, batch];
        let [rows, columns, batch] = lens.map(usize::next_power_of_two);
        let mut each = [rows, columns].map(|len| (len / 4).min(8));
        loop {
            let across = (columns / each[1]).min(16);
            let least = needs.least_batch.min(batch);
            let down = (rows / each[0]).min(BLOCK / across / least);
            let threads = [down, across, batch.min(BLOCK / across / down)];
            // A thread with few sums has little to do while it waits for each chunk.
            let longest = if each[0] * each[1] <= 4 { 64 } else { 32 };
            let chunks =
                (LEAST_DEPTH.ilog2() - 1..=depth.next_power_of_two().min(longest).ilog2()).rev();
            let mut tiles = chunks.map(|bits| Self { threads, each, chunk: 1 << bits });
            let is_busy = |tile: &Self| {
                let each = lens.iter().zip(tile.lens()).map(|(len, own)| len.div_ceil(own));
                each.product::<usize>() * depth.div_ceil(SHORT_DEPTH) >= LEAST_TILES
            };
            let found = tiles.find(|tile| tile.fits(needs));
            if let Some(tile) = found.filter(|tile| is_busy(tile) || each == [1, 1]) {
                return Some(tile);
            }
            let larger = usize::from(each[1] >= each[0]);
            each[larger] = Some(each[larger] / 2).filter(|&half| half > 0)?;
        }
    }

    fn fits(&self, needs: ProductNeeds) -> bool {
        let sums = self.each[0] * self.each[1];
        let fetched: usize = (0..2).map(|side| self.fetched(side) * needs.staged_bytes[side]).sum();
        self.block() >= WARP
            && sums * needs.sum_bytes <= SUM_BYTES
            && sums * needs.cost <= STEP_COST
            && fetched <= FETCHED_BYTES
            && self.shared_bytes(needs) <= SHARED_BYTES
    }

    /// A bound on a block's shared memory. Each row of a staged value is padded by at most four
    /// times that value's bytes, and so is each batch of rows.
    pub fn shared_bytes(&self, needs: ProductNeeds) -> usize {
        let padding = 4 * (self.threads[2] + 1) * self.chunk;
        (0..2).map(|side| (self.staged(side) + padding) * needs.staged_bytes[side]).sum()
    }

    pub fn block(&self) -> usize {
        self.threads.iter().product()
    }

    /// The tile's rows, its columns, and its length along the batch.
    pub fn lens(&self) -> [usize; 3] {
        [self.threads[0] * self.each[0], self.threads[1] * self.each[1], self.threads[2]]
    }

    /// At how many indices a block computes the staged values of a side, for one chunk.
    fn staged(&self, side: usize) -> usize {
        self.lens()[side] * self.threads[2] * self.chunk
    }

    /// How many of those each thread computes.
    pub fn fetched(&self, side: usize) -> usize {
        self.staged(side).div_ceil(self.block())
    }
}

impl ProductParts {
    /// `depends` has the axes along which each value can differ. It gives `None` unless every output is
    /// a sum of products of floats, and all that has both the rows and the columns is arithmetic.
    pub fn of(program: &Program, depends: &[AxisSet], sides: [usize; 2]) -> Option<Self> {
        let has = |value: Value, side: usize| depends[usize::from(value)].has(sides[side]);
        let factors = program.outputs.iter().map(|output| match *output {
            Output::Reduce { fold: Fold::Sum, value, .. } if has(value, 0) && has(value, 1) => {
                let Op::Binary(Binary::Mul, a, b) = program.op(value) else { return None };
                program.dtype(value).is_float().then_some([a, b])
            }
            _ => None,
        });
        let factors: Vec<_> = factors.collect::<Option<_>>()?;
        let mut is_read = vec![false; depends.len()];
        factors.iter().flatten().for_each(|&value| is_read[usize::from(value)] = true);
        let mut parts = Self { staged: Default::default(), between: Vec::new(), factors };
        for value in (0..depends.len() as Value).rev() {
            match program.op(value) {
                Op::Checked(..) | Op::Folded(..) | Op::Transform(..) => return None,
                _ if !is_read[usize::from(value)] => {}
                Op::Scalar(_) => {}
                _ if !has(value, 0) || !has(value, 1) => {
                    parts.staged[usize::from(has(value, 1))].push(value);
                }
                op @ (Op::Unary(..)
                | Op::Binary(..)
                | Op::Select(..)
                | Op::Cast(_)
                | Op::MulAdd(..)) => {
                    program.inputs(op).iter().for_each(|&input| is_read[usize::from(input)] = true);
                    parts.between.push(value);
                }
                _ => return None,
            }
        }
        (!parts.factors.is_empty()).then_some(parts)
    }

    pub fn needs(&self, program: &Program) -> ProductNeeds {
        let size = |&value: &Value| program.dtype(value).size().max(size_of::<u32>());
        let between = self.between.iter().map(|&at| program.cost(program.values[usize::from(at)]));
        let parts = |&value: &Value| 1 + usize::from(program.dtype(value).is_complex());
        let products = self.factors.iter().map(|pair| pair.iter().map(parts).product::<usize>());
        ProductNeeds {
            sum_bytes: program.outputs.iter().map(|&output| program.stored(output).size()).sum(),
            staged_bytes: self.staged.each_ref().map(|side| side.iter().map(size).sum()),
            cost: between.chain(products).sum(),
            least_batch: 1,
        }
    }
}

impl Kernel {
    /// How a GPU computes the kernel as a product of matrices, if it can.
    pub fn staged_product(&self) -> Option<(StagedProduct, ProductParts)> {
        let (program, shape, outer) = (&self.program, &self.shape, self.shape.len() - self.inner);
        let first = program.outputs.first().filter(|first| matches!(first, Output::Reduce { .. }));
        let to = &self.operands[usize::from(first.filter(|_| outer >= 2)?.target())].strides;
        let depends = program.dependencies(outer, |slot| {
            AxisSet::of(shape.len(), |axis| self.operands[usize::from(slot)].strides[axis] != 0)
        });
        // Threads lie side by side along the columns, so those are where the results are the closer.
        let pairs = (0..outer).flat_map(|one| (0..one).map(move |other| [other, one]));
        let pairs = pairs.map(|[a, b]| if to[a].abs() < to[b].abs() { [b, a] } else { [a, b] });
        let found =
            pairs.filter_map(|sides| Some((sides, ProductParts::of(program, &depends, sides)?)));
        let (sides, parts) = found
            .max_by_key(|(sides, _)| shape[sides[0]].min(BLOCK) * shape[sides[1]].min(BLOCK))?;

        // Each side is read in the order that suits the largest array that it loads.
        let loads =
            program.values.iter().zip(&depends).filter_map(|(instr, axes)| match instr.op {
                Op::Load(slot) => Some((slot, *axes, instr.dtype.size())),
                _ => None,
            });
        let largest = sides.map(|side| {
            loads.clone().filter(|load| load.1.has(side)).max_by_key(|load| load.1.count(shape))
        });
        let gap = |load: Option<(Slot, _, _)>, axis: Option<usize>| {
            let stride = load.zip(axis).map_or(0, |(load, axis)| self.usual_strides(load.0)[axis]);
            stride.unsigned_abs().wrapping_sub(1)
        };
        let is_dense =
            |axis: usize| largest.iter().flatten().find(|&&load| gap(Some(load), Some(axis)) == 0);
        let others = (0..outer).filter(|axis| !sides.contains(axis));
        let batch = others.max_by_key(|&axis| (is_dense(axis).is_some(), shape[axis]));
        let least_batch = batch.and_then(is_dense).map_or(1, |load| (SECTOR_BYTES / load.2).min(8));
        let orders = [0, 1].map(|side| {
            let (mut order, axes) = ([0, 1, 2], [Some(sides[side]), Some(shape.len() - 1), batch]);
            order.order_by_key(|&at: &u8| gap(largest[side], axes[usize::from(at)]));
            order
        });

        let depth = shape[outer..].iter().product();
        let lens = [shape[sides[0]], shape[sides[1]], batch.map_or(1, |axis| shape[axis]), depth];
        let tile = ProductTile::new(lens, ProductNeeds { least_batch, ..parts.needs(program) })?;
        Some((StagedProduct { sides, batch, tile, orders }, parts))
    }
}
