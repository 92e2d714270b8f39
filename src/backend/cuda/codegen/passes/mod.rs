//! Kernels with Fourier transforms: the [passes](crate::ir::Pass) of a program.
//!
//! A line stays in the registers of a team of threads from a pass's first stage to its last.
//! `tiling` lays the threads over the lines, `radices` picks the steps of a transform, and `source`
//! and `stage` write the code.

mod radices;
mod source;
mod stage;
mod tiling;
mod twiddles;

pub(super) use source::source;
pub(super) use tiling::Tiling;

use super::geometry::{Entry, Geometry, Launch};
use super::usage::{Role, Usage};
use super::variant::{Frame, Link, Variant, Width};
use super::{THREADS, Target};
use crate::ir::{ALIGNMENT, Kernel, Op, Pass, SMALL_PLANE, Slot};
use crate::layout::{self, Strides};
use tiling::Demand;

/// A block holds at most this much in registers, which is half of a multiprocessor's.
const MOST_TILE_BYTES: usize = 128 << 10;
/// A block that takes a whole plane has this many threads. With fewer, so many planes would be
/// under way at once that they would not stay in the cache.
const PLANE_THREADS: usize = 256;
/// The planes between one pass of a chain and the next take at most this share of the cache.
const LAG_SHARE: usize = 6;

/// The most that a block's lines can take, with room for the gaps between them in shared memory.
pub(crate) fn tile_bytes(target: &Target) -> usize {
    (target.shared_bytes / 4 * 3).min(MOST_TILE_BYTES)
}

/// Completes a variant. `spreads` say how far apart each operand's elements lie along each axis.
pub(super) fn fit(
    kernel: &Kernel,
    usage: &Usage,
    spreads: &[Strides],
    target: &Target,
    variant: &mut Variant,
) {
    let passes = &kernel.program.passes;
    let demand = |number| Demand::of(kernel, number, usage, spreads);
    let demands: Vec<_> = (0..passes.len()).map(demand).collect();
    variant.tilings = demands.iter().map(|demand| demand.tiling(target)).collect();
    let link = match passes.len() {
        1 => Link::Alone,
        _ if plane_bytes(kernel) <= SMALL_PLANE => Link::OneBlock,
        _ => Link::Tickets,
    };
    let points = plane_bytes(kernel) / passes[0].line.dtype.complex().size();
    let least = if link == Link::OneBlock { PLANE_THREADS.min(points / 8) } else { 1 };
    let block =
        variant.tilings.iter().map(Tiling::threads).fold(1 << least.max(1).ilog2(), usize::max);
    let (mut registers, mut shared_bytes) = ([0; 2], size_of::<u32>());
    for ((tiling, demand), pass) in variant.tilings.iter_mut().zip(&demands).zip(passes) {
        tiling.fill(block, pass.line, target);
        let own = demand.registers(tiling);
        registers = [0, 1].map(|at| own[at].max(registers[at]));
        shared_bytes = shared_bytes.max(tiling.shared_bytes(pass.line, demand.folds));
    }
    let blocks = tiling::resident_blocks(block, registers, shared_bytes, target);
    variant.frame = Frame::Passes { block, blocks, shared_bytes, link };

    for pass in passes.iter().filter(|pass| pass.line.points() < pass.line.len) {
        for slot in slots(kernel, pass).filter(|&slot| takes_pairs(kernel, usage, slot)) {
            variant.reaches[usize::from(slot)].width = Width::Packed { phase: 0, even: true };
        }
    }
}

/// A pass's operands that are in memory.
fn slots<'a>(kernel: &'a Kernel, pass: &'a Pass) -> impl Iterator<Item = Slot> + 'a {
    let loaded = pass.values.clone().filter_map(|value| match kernel.program.op(value) {
        Op::Load(slot) => Some(slot),
        _ => None,
    });
    pass.outputs.iter().map(|output| kernel.program.outputs[output.0].target()).chain(loaded)
}

/// Whether neighbouring samples of an operand are aligned as pairs, unless it moves along the line.
fn takes_pairs(kernel: &Kernel, usage: &Usage, slot: Slot) -> bool {
    let (operand, used) = (&kernel.operands[usize::from(slot)], usage.operands[usize::from(slot)]);
    let Some((1, outer)) = operand.strides.split_last() else { return false };
    matches!(used.role, Role::Loaded | Role::Stored)
        && 2 * used.size <= ALIGNMENT
        && (operand.base as usize).is_multiple_of(2 * used.size)
        && outer.iter().chain(&operand.jumps).all(|by| by % 2 == 0)
}

/// The most that one pass of a chain transforms of a plane.
fn plane_bytes(kernel: &Kernel) -> usize {
    let bytes = |(number, pass): (usize, &Pass)| {
        let shape = kernel.pass_shape(number);
        layout::count(&shape[1..shape.len() - 1]) * pass.line.bytes() * pass.outputs.len()
    };
    kernel.program.passes.iter().enumerate().map(bytes).max().unwrap_or(0)
}

/// Fills in the launches, and the parameters of each pass.
pub(super) fn lay_out(kernel: &Kernel, variant: &Variant, target: &Target, to: &mut Geometry) {
    let Frame::Passes { block, blocks, shared_bytes, link } = variant.frame else {
        unreachable!("the kernel has passes")
    };
    let mut tiles = 0;
    for (number, tiling) in variant.tilings.iter().enumerate() {
        let parameters = tiling.parameters(kernel, number, link != Link::Alone, variant.wide);
        tiles += parameters[0];
        to.extra.extend(parameters);
    }
    let planes = kernel.shape[0];
    let grid = match link {
        Link::Alone => tiles,
        Link::OneBlock => planes,
        Link::Tickets => {
            // A pass is far enough behind if the blocks that run at once are all past its plane.
            let lag = (blocks * target.multiprocessors).div_ceil(tiles) + 1;
            let cached = target.cache_bytes / LAG_SHARE / plane_bytes(kernel);
            let lag = lag.min(cached.max(2)).min(planes);
            (to.inner, to.chunk, to.scratch_bytes) = (tiles, lag, size_of::<u32>() * (planes + 1));
            let (grid, block) = ([(planes + 1).div_ceil(THREADS), 1], [THREADS, 1, 1]);
            to.launches.push(Launch { entry: Entry::Assist, grid, block, shared_bytes: 0 });
            tiles * (planes + lag * (variant.tilings.len() - 1))
        }
    };
    let (grid, block) = ([grid, 1], [block, 1, 1]);
    to.launches.push(Launch { entry: Entry::Run, grid, block, shared_bytes });
}
