//! The workloads of matrix products in generated kernels.

use std::cmp::Reverse;

use super::workload::{loaded_bytes, time};
use crate::element::DType;
use crate::graph::Operation;
use crate::graph::ops::{Effort, Map, Reduce};
use crate::ir::{Binary, Fold, Kernel, ProductNeeds, ProductTile, Tuning, Workload};
use crate::layout::{self, AxisSet};
use crate::plan::items::{Id, Item, Items, What};
use crate::shared_sort::SharedSort;

/// Without shared memory, the most results along a side for which a thread uses one load.
const SHARED_LOADS: usize = 4;
/// The integer operations that find the address of such a load, of a value that is staged, and of a
/// result.
const ADDRESS_OPS: [f64; 3] = [1.0, 3.0, 2.0];
/// The threads of a warp read the same staged values several times over, which costs no more than once.
const READ_SHARE: f64 = 0.25;
/// The share of the peak rate that the multiply-adds of a staged product attain.
const STAGED_EFFICIENCY: f64 = 0.65;
/// A block takes about this many terms of a sum that it shares with others.
const SPAN: usize = 128;
/// The terms of a product are searched for their operands through at most this many items.
const MOST_ITEMS: usize = 32;
/// A value is never stored for speed alone if it would take more than this share of the memory.
const MEMORY_SHARE: usize = 16;

/// A product that is only being considered.
#[derive(Clone, Copy)]
pub(in crate::plan) struct GeneratedProduct {
    pub dtype: DType,
    /// The lengths of the rows, the columns, the batch and the depth.
    pub lens: [usize; 4],
    /// The bytes of the factors and the result.
    pub moved: f64,
    /// The additions that each term takes before its product.
    pub between: usize,
}

impl GeneratedProduct {
    /// The product that an item is, if its terms are products of operands that each lack an axis of the
    /// result. There can be more arithmetic between those, as in `(x - centres).square().sum(2)`.
    fn of(items: &Items, id: Id) -> Option<Self> {
        let &Operation::Reduce(Reduce { fold: Fold::Sum, axes }) = items[id].operation()? else {
            return None;
        };
        let Item { shape, dtype, args, what } = &items[items[id].args[0]];
        if *what != What::Operation(Operation::Map(Map::Binary(Binary::Mul))) || !dtype.is_float() {
            return None;
        }
        // Each operand is known by the axes that it varies along.
        let (mut seen, mut operands, mut between) = (args.to_vec(), Vec::new(), 0);
        seen.dedup();
        for next in 0..MOST_ITEMS {
            let Some(&at) = seen.get(next) else { break };
            let (item, repeats) = (&items[at], items[at].repeats());
            match items.effort(at) {
                Some(Effort::Fused(cost)) if item.is_map() && item.shape == *shape => {
                    between += cost;
                    seen.extend(Vec::from_iter(item.args.iter().filter(|arg| !seen.contains(arg))));
                }
                _ => operands.push(AxisSet::of(shape.len(), |axis| {
                    let own = (axis + item.shape.len()).checked_sub(shape.len());
                    own.is_some_and(|own| item.shape[own] > 1 && !repeats.has(own))
                })),
            }
        }
        let only = |one: AxisSet, other: AxisSet| {
            AxisSet::of(shape.len(), |axis| one.has(axis) && !other.has(axis) && !axes.has(axis))
        };
        operands.order_by_key(|own| Reverse(own.count(shape)));
        let first = *operands.first().filter(|_| seen.len() <= MOST_ITEMS)?;
        let second = *operands.iter().find(|&&own| !only(own, first).is_empty())?;
        let (rows, columns) = (only(first, second), only(second, first));
        let lacks_one = |own: &AxisSet| own.and(rows).is_empty() || own.and(columns).is_empty();
        let lens = [rows, columns, only(first.and(second), AxisSet::NONE), axes];
        let elements = first.count(shape) + second.count(shape) + items[id].len();
        let (lens, moved) =
            (lens.map(|own| own.count(shape)), elements as f64 * dtype.size() as f64);
        operands.iter().all(lacks_one).then_some(Self { dtype: *dtype, lens, moved, between })
    }

    /// The time of the faster kind of kernel.
    pub fn micros(self, tuning: &Tuning) -> f64 {
        self.staged(tuning).unwrap_or_else(|| self.plain(tuning))
    }

    /// The time of a kernel whose threads each load the factors of their own terms.
    fn plain(self, tuning: &Tuning) -> f64 {
        let Self { dtype, lens, moved, between } = self;
        let terms = lens.iter().map(|&len| len as f64).product::<f64>();
        let loads: f64 = lens[..2].iter().map(|&len| terms / len.min(SHARED_LOADS) as f64).sum();
        let work =
            Workload { access_bytes: loads * loaded_bytes(dtype), ..Workload::streaming(moved) }
                .computing(dtype, terms * (between + if dtype.is_complex() { 8 } else { 2 }) as f64)
                .computing(DType::I32, loads * ADDRESS_OPS[0]);
        time(&work, tuning)
    }

    /// The time of a kernel that stages the factors in shared memory, if that is the better kind. Its
    /// result is always stored, while work that reads a plain one can share its kernel. So it has to
    /// gain more than the time to read the result again.
    fn staged(self, tuning: &Tuning) -> Option<f64> {
        let Self { dtype, lens, moved, between } = self;
        let (size, cost) = (dtype.size(), between + if dtype.is_complex() { 4 } else { 1 });
        let needs = ProductNeeds { sum_bytes: size, staged_bytes: [size; 2], cost, least_batch: 1 };
        let tile = ProductTile::new(lens, needs).filter(|_| tuning.stages_products)?;
        let work =
            Workload::through_memory(moved) + on_chip(tile, lens, needs, [0.0; 2], dtype, tuning);
        let micros = time(&work, tuning);
        let reading =
            time(&Workload::through_memory((layout::count(&lens[..3]) * size) as f64), tuning);
        (micros + reading < self.plain(tuning)).then_some(micros)
    }
}

/// Whether an item is a product of matrices whose kernel should stage its factors in shared memory.
pub(in crate::plan) fn is_staged(items: &Items, id: Id) -> bool {
    GeneratedProduct::of(items, id).is_some_and(|product| product.staged(&items.tuning).is_some())
}

/// The work of a kernel, apart from its one trip through memory, if it is a staged product.
pub(super) fn staged_kernel(
    kernel: &Kernel,
    varying: &[AxisSet],
    tuning: &Tuning,
) -> Option<Workload> {
    let (product, parts) = tuning.stages_products.then(|| kernel.staged_product()).flatten()?;
    let (program, [rows, columns]) = (&kernel.program, product.sides);
    let (outer, inner) = kernel.shape.split_at(kernel.shape.len() - kernel.inner);
    let batch = layout::count(outer) / (outer[rows] * outer[columns]);
    let staging = [(rows, columns), (columns, rows)].map(|(own, other)| {
        let values = program.values.iter().zip(varying);
        let values = values.filter(|(_, axes)| axes.has(own) && !axes.has(other));
        values.map(|(&instr, _)| program.cost(instr) as f64).sum()
    });
    let lens = [outer[rows], outer[columns], batch, layout::count(inner)];
    let dtype = program.stored(program.outputs[0]);
    Some(on_chip(product.tile, lens, parts.needs(program), staging, dtype, tuning))
}

/// The work of a staged product in the caches and the multiprocessors. `staging` is the additions that
/// give the staged values of each side, at one index.
fn on_chip(
    tile: ProductTile,
    lens: [usize; 4],
    needs: ProductNeeds,
    staging: [f64; 2],
    dtype: DType,
    tuning: &Tuning,
) -> Workload {
    // A tile that hangs over the edge takes as long as any other.
    let tiles: usize = lens.iter().zip(tile.lens()).map(|(len, own)| len.div_ceil(own)).product();
    let results = tiles as f64 * layout::count(&tile.lens()) as f64;
    let terms = results * lens[3] as f64;
    let splits = (tuning.multiprocessors as usize * 4 / tiles).min(lens[3] / SPAN).max(1);
    let (launches, blocks) = (splits.min(2) as f64, Some((tiles * splits) as f64));
    let mut work = Workload { launches, blocks, ..Workload::default() }
        .computing(dtype, terms * needs.cost as f64 / STAGED_EFFICIENCY)
        .computing(DType::I32, results * ADDRESS_OPS[2]);
    for (side, staging) in staging.into_iter().enumerate() {
        let (staged, bytes) =
            (terms / tile.lens()[1 - side] as f64, needs.staged_bytes[side] as f64);
        work.access_bytes +=
            bytes * (2.0 * staged + READ_SHARE * terms / tile.each[1 - side] as f64);
        work =
            work.computing(dtype, staged * staging).computing(DType::I32, staged * ADDRESS_OPS[1]);
    }
    work
}

/// Whether a value is too large to be stored for speed alone.
pub(in crate::plan) fn is_much_memory(bytes: usize, tuning: &Tuning) -> bool {
    bytes >> 20 > tuning.memory_mib as usize / MEMORY_SHARE
}
