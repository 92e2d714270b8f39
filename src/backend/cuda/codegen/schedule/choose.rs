//! The order of the choices, and those that need no file of their own.

use smallvec::{SmallVec, smallvec};

use super::super::launches::Launches;
use super::super::product::{Shares, resident_blocks};
use super::super::target::{THREADS, Target};
use super::super::usage::{Hardest, Role, total_bytes};
use super::super::variant::{Addressing, KernelKind, ScatterTable, Stride, Variant, Width};
use super::super::{geometry, layers};
use super::facts::{CODE_BUDGET, KernelFacts, LOOP_BYTES};
use crate::ir::{AxisBorder, Kernel, KernelOperand, Slot, TABLE_TERMS};
use crate::layout::{self, Strides};

/// The bytes that a thread of a map should load at once.
const MAP_BYTES: usize = 32;
/// A product with fewer terms than this is over too soon to repay compiling a kernel that stages them.
const STAGED_TERMS: usize = 1 << 16;
/// A longer target than this would seldom find its elements in a table.
const TAGGED_LEN: usize = 1 << 18;

/// Decides how to run a kernel that is not empty and has been simplified.
pub(crate) fn schedule(kernel: &Kernel, target: &Target) -> Launches {
    match &kernel.tiles {
        Some(tiles) => layers::launches(kernel, tiles, target),
        None => Launches::new(kernel, KernelFacts::new(kernel, target).variant(), target),
    }
}

impl KernelFacts<'_> {
    fn variant(&self) -> Variant {
        let (kernel, hardest) = (self.kernel, self.usage.hardest);
        let (rank, loops) = (kernel.shape.len(), hardest >= Hardest::Reduce);
        let outer = if loops { rank - kernel.inner } else { rank };
        let by_columns = loops && hardest != Hardest::Transform && self.prefers_columns();
        let lane_axis = if by_columns { outer - 1 } else { rank - 1 };
        let kind = match hardest {
            Hardest::Map | Hardest::Transform => KernelKind::Map,
            Hardest::Add => KernelKind::Scatter(self.table()),
            Hardest::Reduce | Hardest::Fold => KernelKind::Reduce,
            Hardest::Scan => KernelKind::Scan,
        };
        let (layouts, operands) = layouts(kernel, lane_axis);
        let patch = smallvec![1; rank];
        let mut variant = Variant {
            kind,
            wide: false,
            outer,
            lane_axis,
            patch,
            skew: 0,
            unroll: 1,
            layouts,
            operands,
            tilings: Vec::new(),
            crops: Vec::new(),
            code: Vec::new(),
        };

        if hardest == Hardest::Transform {
            self.fit_passes(&mut variant);
        } else if kernel.program.is_recurrence() {
            self.walk_lines(&mut variant);
        } else if let Some((product, parts)) =
            kernel.staged_product().filter(|_| layout::count(&kernel.shape) >= STAGED_TERMS)
        {
            let resident = resident_blocks(product.tile, parts.needs(&kernel.program), self.target);
            let is_split = Shares::new(kernel, product, resident, self.target).grid[1] > 1;
            variant.kind = KernelKind::Product { product, resident, is_split };
        } else if hardest != Hardest::Map || !self.tile(&mut variant) {
            let has_neighbours = self.is_large && self.share_neighbours(&mut variant);
            self.pack(&mut variant, if has_neighbours { 2 * CODE_BUDGET } else { CODE_BUDGET });
            if has_neighbours && matches!(hardest, Hardest::Map | Hardest::Reduce) {
                self.march(&mut variant);
            } else if hardest == Hardest::Reduce && self.is_large {
                self.share_broadcasts(&mut variant);
            } else if hardest == Hardest::Scan
                && geometry::is_long_scan(kernel, &variant, self.target)
            {
                variant.kind = KernelKind::LongScan;
            } else if matches!(kind, KernelKind::Map | KernelKind::Scatter(ScatterTable::None)) {
                self.share_batches(&mut variant);
                self.box_gathers(&mut variant);
            }
        }
        self.join_records(&mut variant);
        variant.unroll = self.unroll(&variant);
        variant.wide = self.is_wide(&variant);
        variant
    }

    /// Whether an index or an offset can come near 31 bits.
    fn is_wide(&self, variant: &Variant) -> bool {
        // A patch can hang over the end of an axis, and a block's patches over the last.
        const LIMIT: usize = i32::MAX as usize - (1 << 16);
        let furthest = |(operand, addressing): (&KernelOperand, &Addressing)| {
            if !self.kernel.chain.is_empty() && !operand.offsets.is_empty() {
                return operand
                    .offsets
                    .start
                    .unsigned_abs()
                    .max(operand.offsets.end.unsigned_abs());
            }
            let axes = self.kernel.shape.iter().zip(&addressing.shift).zip(&operand.strides);
            let spans = axes.map(|((len, shift), by)| {
                (len - 1 + shift.unsigned_abs()).saturating_mul(by.unsigned_abs())
            });
            spans.fold(
                if operand.jumps.is_empty() { 0 } else { self.kernel.max_position },
                usize::saturating_add,
            )
        };
        layout::count(&self.kernel.shape).max(self.kernel.max_position) > LIMIT
            || self
                .kernel
                .operands
                .iter()
                .zip(&variant.operands)
                .map(furthest)
                .any(|offset| offset > LIMIT)
    }

    /// Whether more of the memory traffic is dense along the last outer axis than the last inner one.
    fn prefers_columns(&self) -> bool {
        let kernel = self.kernel;
        if kernel.inner == 0 {
            return true;
        }
        let (last, last_outer) = (kernel.shape.len() - 1, kernel.shape.len() - kernel.inner - 1);
        let (mut columns, mut rows) = (0usize, 0usize);
        for slot in self.usage.slots(Role::Loaded).chain(self.usage.slots(Role::Stored)) {
            let strides = &self.spacings[slot];
            let [outer, inner] = [last_outer, last].map(|axis| strides[axis].unsigned_abs());
            let along_outer = outer != 0 && (inner == 0 || outer < inner);
            let side = if along_outer { &mut columns } else { &mut rows };
            *side = side.saturating_add(
                kernel.covered(strides).saturating_mul(self.usage.operands[slot].size),
            );
        }
        columns > rows
    }

    fn table(&self) -> ScatterTable {
        let (kernel, outputs) = (self.kernel, &self.kernel.program.outputs);
        let is_busy =
            |len: &usize| self.is_large && geometry::scattered_terms(kernel) / TABLE_TERMS >= *len;
        let (size, most) = (kernel.program.stored(outputs[0]).size(), self.target.shared_bytes);
        match geometry::table_len(kernel).filter(is_busy) {
            Some(len) if len * size <= ScatterTable::BYTES => ScatterTable::Whole,
            Some(len) if len * size <= most => ScatterTable::Large(most),
            Some(..=TAGGED_LEN) if outputs.len() == 1 => ScatterTable::Tagged,
            _ => ScatterTable::None,
        }
    }

    /// Gives a thread several results of a reduction whose operands are all broadcast, as between
    /// all pairs of two sets. What it loads for one of them then serves the others.
    fn share_broadcasts(&self, variant: &mut Variant) {
        const SIDE: usize = 4;
        const STATE_BYTES: usize = 256;
        let (kernel, loaded) =
            (self.kernel, || self.usage.slots(Role::Loaded).map(|slot| &self.strides[slot]));
        let is_whole =
            |strides: &Strides| kernel.covered(strides) * SIDE > layout::count(&kernel.shape);
        if loaded().any(is_whole) || self.usage.slots(Role::Stored).next().is_some() {
            return;
        }
        for axis in (0..variant.outer)
            .rev()
            .filter(|&axis| axis != variant.lane_axis && kernel.shape[axis] >= 2 * SIDE)
        {
            let is_shared = |strides: &Strides| {
                strides[axis] == 0 && strides[variant.outer..].iter().any(|&by| by != 0)
            };
            let fits = SIDE * variant.results() * total_bytes(&kernel.program) <= STATE_BYTES
                && SIDE * layout::count(&variant.patch) * self.usage.cost <= 2 * CODE_BUDGET;
            // Sharing work does not make up for leaving most of the GPU's threads idle.
            let patches = layout::count(&kernel.shape) / layout::count(&variant.patch) / SIDE;
            if fits && 4 * patches >= self.target.threads() && loaded().any(is_shared) {
                variant.patch[axis] = SIDE;
            }
        }
    }

    fn unroll(&self, variant: &Variant) -> usize {
        let shape = &self.kernel.shape;
        let inner: usize =
            (variant.outer..shape.len()).map(|axis| variant.patches(shape, axis)).product();
        let (mut unroll, bytes) = match variant.kind {
            KernelKind::Stencil { .. } | KernelKind::Fft { .. } | KernelKind::Layers { .. } => {
                return 1;
            }
            KernelKind::Map | KernelKind::Scatter(ScatterTable::None) if variant.lanes() > 1 => {
                return 1;
            }
            KernelKind::Map | KernelKind::Scatter(ScatterTable::None) => (4, MAP_BYTES),
            KernelKind::Scatter(_) => (8, LOOP_BYTES),
            KernelKind::Tile { across, along, .. } => (across * along / THREADS, LOOP_BYTES),
            KernelKind::Reduce => (inner.min(8).next_power_of_two(), LOOP_BYTES),
            KernelKind::Scan => (inner.min(4).next_power_of_two(), LOOP_BYTES),
            KernelKind::Recurrence | KernelKind::Relay { .. } | KernelKind::Product { .. } => {
                return variant.unroll;
            }
            KernelKind::LongScan => (8, LOOP_BYTES),
        };
        // An operand that many indices share comes from a cache, so its loads do not count.
        let covered = |slot: &usize| self.kernel.covered(&self.spacings[*slot]);
        let most = self.usage.slots(Role::Loaded).map(|slot| covered(&slot)).max().unwrap_or(0);
        let streams = self.usage.slots(Role::Loaded).filter(|slot| covered(slot) > most / 16);
        let streamed: usize = streams.map(|slot| self.usage.operands[slot].size).sum();
        // A small kernel takes far longer to compile than unrolling could ever save.
        let budget = if self.is_large { CODE_BUDGET } else { CODE_BUDGET / 4 };
        let too_many = |elements: usize| {
            elements > 32 || elements * streamed > bytes || elements * self.usage.cost > budget
        };
        while unroll > 1 && too_many(unroll * layout::count(&variant.patch)) {
            unroll /= 2;
        }
        unroll
    }
}

/// The operands' different strides, and for each operand the plainest way to address it.
fn layouts(kernel: &Kernel, lane_axis: usize) -> (Vec<SmallVec<[Stride; 4]>>, Vec<Addressing>) {
    let mut distinct: Vec<&Strides> = Vec::new();
    let mut operands = Vec::new();
    for (leader, KernelOperand { strides, .. }) in (0..).zip(&kernel.operands) {
        let layout = distinct.iter().position(|known| *known == strides).unwrap_or_else(|| {
            distinct.push(strides);
            distinct.len() - 1
        });
        operands.push(Addressing {
            leader,
            shift: smallvec![0; strides.len()],
            rest: 0,
            layout,
            width: Width::Single,
            borders: borders(kernel, leader),
        });
    }
    let known = |(axis, &by): (usize, &isize)| match by {
        0 | 1 => Stride::Fixed(by),
        -1..=4 if axis == lane_axis => Stride::Fixed(by),
        _ => Stride::Parameter,
    };
    (
        distinct.iter().map(|strides| strides.iter().enumerate().map(known).collect()).collect(),
        operands,
    )
}

/// For each of an operand's moves, the border that it is. A stage of a pass computes every move as a
/// value, as its patches are not boxes of the kernel's indices.
fn borders(kernel: &Kernel, slot: Slot) -> SmallVec<[Option<AxisBorder>; 3]> {
    let strides = &kernel.operands[usize::from(slot)].strides;
    let mut is_taken: SmallVec<[bool; 4]> = strides.iter().map(|&by| by != 0).collect();
    let mut is_usable = |along: &AxisBorder| {
        kernel.program.passes.is_empty()
            && along.stride == 1
            && !std::mem::replace(&mut is_taken[along.axis], true)
    };
    kernel.program.moves_of(slot).map(|by| kernel.axis_border(by).filter(&mut is_usable)).collect()
}
