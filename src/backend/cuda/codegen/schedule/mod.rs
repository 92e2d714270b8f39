//! Choosing a kernel's variant from its shape, strides and alignment.
//!
//! A small kernel gets a variant that depends on little, so that it is seldom compiled again. A
//! large one is worth code for its exact offsets.

mod neighbours;
mod packs;
mod tile;

use smallvec::{SmallVec, smallvec};

use super::geometry;
use super::params::Launches;
use super::usage::{Need, Role, Usage, total_bytes};
use super::variant::{Frame, Reach, Stride, Table, Variant, Width};
use super::walk::Walk;
use super::{THREADS, Target, passes};
use crate::ir::{Kernel, KernelOperand, Slot};
use crate::layout::{self, AxisSet, Strides};

/// What a thread should load at once. A loop has fewer threads alive, so each needs more.
const MAP_BYTES: usize = 32;
const LOOP_BYTES: usize = 64;
/// Bounds the weight of all the unrolled copies of a program, and so its time to compile.
const CODE_BUDGET: usize = 512;
/// A kernel is large from this many indices for each multiprocessor on.
const LARGE: usize = 2048;

/// The shared memory of a scatter's table, and how many terms for each element make one worth it.
pub(super) const TABLE_BYTES: usize = 32 << 10;
const TABLE_TERMS: usize = 64;
/// A longer target would seldom find its elements in a table.
const TAGGED_LEN: usize = 1 << 18;

/// What the choices are made from.
struct Facts<'a> {
    kernel: &'a Kernel,
    usage: Usage,
    /// Each operand's usual strides.
    strides: Vec<Strides>,
    /// The same, with the largest jump of the moves that are computed along an axis as its stride.
    spreads: Vec<Strides>,
    target: &'a Target,
    is_large: bool,
}

/// Decides how to run a kernel that is not empty and has been simplified.
pub(crate) fn schedule(kernel: &Kernel, target: &Target) -> Launches {
    let strides =
        (0..kernel.operands.len()).map(|slot| kernel.usual_strides(slot as Slot)).collect();
    let is_large = layout::count(&kernel.shape) >= LARGE * target.multiprocessors;
    let facts = Facts {
        kernel,
        usage: Usage::of(kernel),
        spreads: spreads(kernel),
        strides,
        target,
        is_large,
    };
    let variant = facts.variant();
    let geometry = geometry::of(kernel, &variant, target);
    let walk = Walk::of(kernel, &variant, &geometry, target);
    Launches::new(kernel, variant, &geometry, walk)
}

impl Facts<'_> {
    fn variant(&self) -> Variant {
        let (kernel, need) = (self.kernel, self.usage.need);
        let (rank, loops) = (kernel.shape.len(), need >= Need::Reduce);
        let outer = if loops { rank - kernel.inner } else { rank };
        let by_columns = loops && need != Need::Transform && self.prefers_columns();
        let lane_axis = if by_columns { outer - 1 } else { rank - 1 };
        let frame = match need {
            Need::Map | Need::Transform => Frame::Map,
            Need::Add => Frame::Scatter(self.table()),
            Need::Reduce | Need::Fold => Frame::Reduce,
            Need::Scan => Frame::Scan,
        };
        let (layouts, reaches) = layouts(kernel, lane_axis);
        let patch = smallvec![1; rank];
        let mut variant = Variant {
            frame,
            wide: false,
            outer,
            lane_axis,
            patch,
            skew: 0,
            unroll: 1,
            layouts,
            reaches,
            tilings: Vec::new(),
        };

        if need == Need::Transform {
            passes::fit(kernel, &self.usage, &self.spreads, self.target, &mut variant);
        } else if need != Need::Map || !self.tile(&mut variant) {
            let has_neighbours = self.is_large && self.share_neighbours(&mut variant);
            self.pack(&mut variant, if has_neighbours { 2 * CODE_BUDGET } else { CODE_BUDGET });
            if has_neighbours && matches!(need, Need::Map | Need::Reduce) {
                self.march(&mut variant);
            } else if need == Need::Reduce && self.is_large {
                self.share_broadcasts(&mut variant);
            } else if need == Need::Scan && geometry::is_long_scan(kernel, &variant, self.target) {
                variant.frame = Frame::LongScan;
            }
        }
        variant.unroll = self.unroll(&variant);
        variant.wide = self.is_wide(&variant);
        variant
    }

    /// Whether a position or a place can come near 31 bits.
    fn is_wide(&self, variant: &Variant) -> bool {
        // A patch can hang over the end of an axis, and a block's patches over the last.
        const LIMIT: usize = i32::MAX as usize - (1 << 16);
        let reach = |(operand, reach): (&KernelOperand, &Reach)| {
            if !self.kernel.chain.is_empty() && !operand.places.is_empty() {
                return operand.places.start.unsigned_abs().max(operand.places.end.unsigned_abs());
            }
            let axes = self.kernel.shape.iter().zip(&reach.shift).zip(&operand.strides);
            let spans = axes.map(|((len, shift), by)| {
                (len - 1 + shift.unsigned_abs()).saturating_mul(by.unsigned_abs())
            });
            spans.fold(
                if operand.jumps.is_empty() { 0 } else { self.kernel.reach },
                usize::saturating_add,
            )
        };
        layout::count(&self.kernel.shape).max(self.kernel.reach) > LIMIT
            || self
                .kernel
                .operands
                .iter()
                .zip(&variant.reaches)
                .map(reach)
                .any(|reach| reach > LIMIT)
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
            let strides = &self.spreads[slot];
            let [outer, inner] = [last_outer, last].map(|axis| strides[axis].unsigned_abs());
            let along_outer = outer != 0 && (inner == 0 || outer < inner);
            let side = if along_outer { &mut columns } else { &mut rows };
            *side = side.saturating_add(
                kernel.covered(strides).saturating_mul(self.usage.operands[slot].size),
            );
        }
        columns > rows
    }

    fn table(&self) -> Table {
        let (kernel, outputs) = (self.kernel, &self.kernel.program.outputs);
        let is_busy = |len: &usize| {
            self.is_large
                && outputs.len() == 1
                && layout::count(&kernel.shape) / TABLE_TERMS >= *len
        };
        match geometry::table_len(kernel).filter(is_busy) {
            Some(len) if len * kernel.program.stored(outputs[0]).size() <= TABLE_BYTES => {
                Table::Whole
            }
            Some(..=TAGGED_LEN) => Table::Tagged,
            _ => Table::None,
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
            let fits = SIDE * variant.kept() * total_bytes(&kernel.program) <= STATE_BYTES
                && SIDE * layout::count(&variant.patch) * self.usage.weight <= 2 * CODE_BUDGET;
            if fits && loaded().any(is_shared) {
                variant.patch[axis] = SIDE;
            }
        }
    }

    fn unroll(&self, variant: &Variant) -> usize {
        let shape = &self.kernel.shape;
        let inner: usize =
            (variant.outer..shape.len()).map(|axis| variant.patches(shape, axis)).product();
        let (mut unroll, bytes) = match variant.frame {
            Frame::Stencil { .. } | Frame::Passes { .. } => return 1,
            Frame::Map | Frame::Scatter(Table::None) if variant.lanes() > 1 => return 1,
            Frame::Map | Frame::Scatter(Table::None) => (4, MAP_BYTES),
            Frame::Scatter(Table::Whole | Table::Tagged) => (8, LOOP_BYTES),
            Frame::Tile { across, along, .. } => (across * along / THREADS, LOOP_BYTES),
            Frame::Reduce => (inner.min(8).next_power_of_two(), LOOP_BYTES),
            Frame::Scan => (inner.min(4).next_power_of_two(), LOOP_BYTES),
            Frame::LongScan => (8, LOOP_BYTES),
        };
        // What many indices share comes from a cache, and keeps no memory busy.
        let covered = |slot: &usize| self.kernel.covered(&self.spreads[*slot]);
        let most = self.usage.slots(Role::Loaded).map(|slot| covered(&slot)).max().unwrap_or(0);
        let streams = self.usage.slots(Role::Loaded).filter(|slot| covered(slot) > most / 16);
        let streamed: usize = streams.map(|slot| self.usage.operands[slot].size).sum();
        // A small kernel takes far longer to compile than unrolling could ever save.
        let budget = if self.is_large { CODE_BUDGET } else { CODE_BUDGET / 4 };
        let too_many = |elements: usize| {
            elements > 32 || elements * streamed > bytes || elements * self.usage.weight > budget
        };
        while unroll > 1 && too_many(unroll * layout::count(&variant.patch)) {
            unroll /= 2;
        }
        unroll
    }
}

fn spreads(kernel: &Kernel) -> Vec<Strides> {
    let (program, rank) = (&kernel.program, kernel.shape.len());
    let depends = program.dependencies(rank - kernel.inner, |slot| {
        AxisSet::of(rank, |axis| kernel.operands[usize::from(slot)].strides[axis] != 0)
    });
    let spread = |(slot, operand): (Slot, &KernelOperand)| {
        let mut strides = kernel.usual_strides(slot);
        let usual = AxisSet::of(rank, |axis| strides[axis] != 0);
        for (by, jump) in program.moves_of(slot).zip(&operand.jumps) {
            for axis in depends[usize::from(by)].iter().filter(|&axis| !usual.has(axis)) {
                strides[axis] = strides[axis].max(jump.abs());
            }
        }
        strides
    };
    (0..).zip(&kernel.operands).map(spread).collect()
}

/// The operands' different strides, and for each operand the plainest way to reach it.
fn layouts(kernel: &Kernel, lane_axis: usize) -> (Vec<SmallVec<[Stride; 4]>>, Vec<Reach>) {
    let mut distinct: Vec<&Strides> = Vec::new();
    let mut reaches = Vec::new();
    for (leader, KernelOperand { strides, .. }) in (0..).zip(&kernel.operands) {
        let layout = distinct.iter().position(|known| *known == strides).unwrap_or_else(|| {
            distinct.push(strides);
            distinct.len() - 1
        });
        reaches.push(Reach {
            leader,
            shift: smallvec![0; strides.len()],
            rest: 0,
            layout,
            width: Width::Single,
        });
    }
    let known = |(axis, &by): (usize, &isize)| match by {
        0 | 1 => Stride::Fixed(by),
        -1..=4 if axis == lane_axis => Stride::Fixed(by),
        _ => Stride::Given,
    };
    (
        distinct.iter().map(|strides| strides.iter().enumerate().map(known).collect()).collect(),
        reaches,
    )
}
