//! How a kernel's shape is cut into tiles.

use std::cmp::Reverse;
use std::ops::Range;

use smallvec::smallvec;

use super::block::{LANES, Rows};
use crate::ir::{Kernel, Op, Output};
use crate::layout::Dims;

/// The side of a tile when operands disagree about which axis is contiguous.
const SIDE: usize = 32;
/// Rows shorter than this cost more to start than to run.
const SHORT: usize = 32;
/// A fold down columns takes this many rows at once, for one load and store of its accumulators.
const FOLDED_ROWS: usize = 4;
/// A tile that spans short axes whole keeps at least this many columns.
const LEAST_COLUMNS: usize = 128;
/// The most axes that one tile spans.
pub(super) const TILE_AXES: usize = 8;

/// A set of a tiling's axes, a bit for each. No shape has 62 axes longer than 1, which leaves two
/// bits for [`RESIZED`] and [`SHIFTED`].
pub(super) type Changes = u64;
/// The tile has other lengths than before.
pub(super) const RESIZED: Changes = 1 << 62;
/// The operands have been moved, or their memory rewritten.
pub(super) const SHIFTED: Changes = 1 << 63;

/// The tiles of one launch.
///
/// It numbers the kernel's long axes anew. First come those that are flattened into the *columns*
/// of a block, the nearest together first. Then come those of its *rows*, and then those that a tile
/// does not span. For example, a tile of `[8, 100, 3]` may have 300 columns and 4 rows. In a fold
/// the outer axes make the columns and the inner ones the rows, or the other way round.
pub(super) struct Tiling {
    /// The kernel's number for each axis.
    axes: Dims,
    shape: Dims,
    /// The size of a tile that no edge cuts short.
    full: Dims,
    pub columns: Range<usize>,
    pub rows: Range<usize>,
    /// The outer axes and the inner ones that have several tiles, in the order in which they move.
    moving: [Dims; 2],
    /// Whether the columns of a fold are its outer axes.
    pub by_columns: bool,
    /// The most columns and rows in a tile.
    pub most: [usize; 2],
}

/// One of a tiling's tiles.
pub(super) struct Tile {
    pub start: Dims,
    pub lens: [usize; TILE_AXES],
    pub columns: usize,
    pub rows: usize,
    /// What has changed since someone last cleared this.
    pub changes: Changes,
}

/// Whether a value differs along the columns of a block, and along its rows.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Spread {
    pub columns: bool,
    pub rows: bool,
}

impl Spread {
    pub const FULL: Self = Self { columns: true, rows: true };
}

/// Offsets that are a linear function of the index in a box within a tile.
#[derive(Clone, Copy, Default)]
pub(super) struct Linear {
    pub offset: i64,
    pub strides: [i64; TILE_AXES],
}

impl Tiling {
    /// A tile has at most `room` elements. The result depends on nothing but that and
    /// the kernel, as the bits of a sum depend on it.
    pub fn new(kernel: &Kernel, room: usize, folds: bool) -> Self {
        let shape = &kernel.shape[..];
        let is_inner = |axis: usize| axis >= shape.len() - kernel.inner;
        // The outer axes are in memory order, as are the inner ones, but the two can interleave.
        let mut order: Dims = (0..shape.len()).rev().filter(|&axis| shape[axis] > 1).collect();
        if let Some(leader) = (kernel.inner > 0).then(|| kernel.main_strides()).flatten() {
            order.sort_by_key(|&axis| (reach(&leader, axis), Reverse(shape[axis])));
        }

        // If most of the memory lies across the first store, it is that store which is transposed.
        if let Some(&fastest) = order.first().filter(|_| !folds)
            && let Some(axis) = crossing(kernel, &order, fastest)
            && dense_bytes(kernel, axis) > dense_bytes(kernel, fastest)
        {
            order.retain(|own| *own != axis);
            order.insert(0, axis);
        }

        let mut full: Dims = smallvec![1; shape.len()];
        let mut filling = order.clone();
        if let [fastest, _, ..] = order[..] {
            let down = order.iter().find(|&&axis| is_inner(axis) && !is_inner(fastest));
            let second = crossing(kernel, &order, fastest).map(|axis| (axis, SIDE));
            if let Some((axis, len)) = second.or(down.map(|&axis| (axis, FOLDED_ROWS))) {
                full[axis] = shape[axis].min(len);
                filling.retain(|own| *own != axis);
                filling.insert(1, axis);
            }
        }
        for (number, &axis) in filling.iter().enumerate().take(TILE_AXES) {
            let others = full.iter().product::<usize>() / full[axis];
            // With a third axis, few operands could be read where they lie.
            if number >= 2 && 4 * others >= room {
                break;
            }
            full[axis] = even_len(shape[axis], room / others);
        }
        Self::of_tile(kernel, &order, full, folds)
    }

    /// Tiles whose columns lie along a long axis, and whose rows span short ones whole. So in a kernel
    /// over `[n, 3]`, what the three components share is computed once, and for whole chunks of `n`.
    /// There are none if the kernel lacks either kind of axis, or if the order of its writes matters.
    pub fn across_short_axes(kernel: &Kernel, room: usize) -> Option<Self> {
        let (shape, outputs) = (&kernel.shape[..], &kernel.program.outputs);
        let axes = (0..shape.len()).rev().filter(|&axis| shape[axis] > 1);
        let (mut order, short): (Dims, Dims) = axes.partition(|&axis| shape[axis] >= SHORT);
        let (mut full, mut rows): (Dims, _) = (smallvec![1; shape.len()], 1);
        for &axis in short.iter().take(TILE_AXES - 2) {
            if rows * shape[axis] * LEAST_COLUMNS <= room {
                (full[axis], rows) = (shape[axis], rows * shape[axis]);
            }
        }
        let is_ordered =
            outputs.iter().any(|own| matches!(own, Output::Scatter { add: false, .. }));
        if rows == 1 || order.is_empty() || is_ordered {
            return None;
        }
        for &axis in order.iter().take(2) {
            full[axis] = even_len(shape[axis], room / full.iter().product::<usize>());
        }
        order.extend(short);
        Some(Self::of_tile(kernel, &order, full, false))
    }

    /// `order` has the kernel's axes from the columns outwards, and `full` a tile's length along each.
    fn of_tile(kernel: &Kernel, order: &[usize], full: Dims, folds: bool) -> Self {
        let shape = &kernel.shape[..];
        let is_inner = |axis: usize| axis >= shape.len() - kernel.inner;
        let count = |axes: &[usize]| axes.iter().map(|&axis| full[axis]).product::<usize>();
        let (mut axes, rest): (Dims, Dims) =
            order.iter().copied().partition(|&axis| full[axis] > 1);
        let (inner, outer): (Dims, Dims) = axes.iter().copied().partition(|&axis| is_inner(axis));
        // A fold follows memory, unless that would leave it with short rows.
        let by_columns = match order.first() {
            Some(&axis) if is_inner(axis) && count(&inner) >= SHORT => false,
            Some(&axis) if !is_inner(axis) && count(&outer) >= LANES => true,
            _ => count(&outer) >= count(&inner),
        };
        let columns = if folds {
            let (first, second) = if by_columns { (outer, inner) } else { (inner, outer) };
            axes = first.iter().chain(&second).copied().collect();
            first.len()
        } else {
            let suffices = |len: usize| len >= SHORT || len.is_multiple_of(LANES);
            (1..axes.len()).find(|&taken| suffices(count(&axes[..taken]))).unwrap_or(axes.len())
        };
        let (rows, most) =
            (columns..axes.len(), [count(&axes[..columns]), count(&axes[columns..])]);
        axes.extend(rest);
        let moving = [false, true].map(|inner| {
            let own = (0..shape.len()).rev().filter(|&axis| is_inner(axis) == inner);
            let cut = own.filter(|&axis| full[axis] < shape[axis]);
            cut.filter_map(|axis| axes.iter().position(|&own| own == axis)).collect()
        });
        let [shape, full] =
            [shape, &full].map(|lens| axes.iter().map(|&axis| lens[axis]).collect());
        Self { axes, shape, full, columns: 0..columns, rows, moving, by_columns, most }
    }

    /// How many axes a tile spans.
    pub fn rank(&self) -> usize {
        self.rows.end
    }

    /// The strides of an operand along the tiling's axes.
    pub fn strides(&self, of_kernel: &[isize]) -> impl Iterator<Item = (usize, i64)> {
        self.axes.iter().map(|&axis| of_kernel[axis] as i64).enumerate()
    }

    /// The axes whose number in the kernel passes a test.
    pub fn axes_where(&self, test: impl Fn(usize) -> bool) -> Changes {
        self.axes.iter().rev().fold(0, |set, &axis| set << 1 | Changes::from(test(axis)))
    }

    /// How a value that varies along some axes is spread over a block.
    pub fn spread(&self, varying: Changes) -> Spread {
        let any = |axes: &Range<usize>| varying & ((1 << axes.end) - (1 << axes.start)) != 0;
        Spread { columns: any(&self.columns), rows: any(&self.rows) }
    }

    /// The axis along which each tile differs from the one before, if there are several tiles.
    pub fn fastest_moving(&self) -> Option<usize> {
        self.moving[1].first().or(self.moving[0].first()).copied()
    }

    /// For how many tiles in a row a value that varies along some axes stays the same.
    pub fn repeats(&self, varying: Changes) -> usize {
        let moving = self.moving.iter().rev().flatten();
        let steady = moving.take_while(|&&axis| varying & 1 << axis == 0);
        steady.map(|&axis| self.shape[axis].div_ceil(self.full[axis])).product()
    }

    /// Whether an operand with these strides has runs of at least a chunk along the rows of a block.
    pub fn has_runs(&self, of_kernel: &[isize]) -> bool {
        let extend = |run: usize, axis: usize| match of_kernel[self.axes[axis]] == run as isize {
            true => Ok(run * self.full[axis]),
            false => Err(run),
        };
        let (Ok(run) | Err(run)) = self.columns.clone().try_fold(1, extend);
        run >= LANES
    }

    /// How many tiles there are along the outer axes, and along the inner ones.
    pub fn counts(&self) -> [usize; 2] {
        let along = |&axis: &usize| self.shape[axis].div_ceil(self.full[axis]);
        self.moving.each_ref().map(|axes| axes.iter().map(along).product())
    }

    /// How many chunks of accumulators a fold has: one for each row, or for each chunk of columns.
    pub fn accumulator_chunks(&self) -> usize {
        if self.by_columns { self.most[0].div_ceil(LANES) } else { self.most[1] }
    }

    /// The lengths of a tile that no edge cuts short.
    pub fn full_lens(&self) -> [usize; TILE_AXES] {
        std::array::from_fn(|axis| if axis < self.rank() { self.full[axis] } else { 1 })
    }

    /// Whether an operand that is dense over a whole tile is so over this one, with the same pitch.
    #[inline(always)]
    pub fn is_regular(&self, tile: &Tile) -> bool {
        [tile.columns, tile.rows] == self.most
            || (self.columns.len() <= 1 && self.rows.len() <= 1 && tile.columns >= LANES)
    }

    pub fn first(&self) -> Tile {
        let lens = self.full_lens();
        let [columns, rows] = self.most;
        Tile { start: smallvec![0; self.axes.len()], lens, columns, rows, changes: Changes::MAX }
    }

    /// Moves to the tile with this number along the inner axes, or else along the outer ones.
    pub fn seek(&self, tile: &mut Tile, inner: bool, mut number: usize) {
        for &axis in &self.moving[usize::from(inner)] {
            let (len, full) = (self.shape[axis], self.full[axis]);
            let count = len.div_ceil(full);
            let start = number % count * full;
            number /= count;
            if start != tile.start[axis] {
                tile.start[axis] = start;
                tile.changes |= 1 << axis;
            }
            if axis < self.rank() && tile.lens[axis] != full.min(len - start) {
                tile.lens[axis] = full.min(len - start);
                tile.changes |= RESIZED;
                tile.columns = tile.lens[self.columns.clone()].iter().product();
                tile.rows = tile.lens[self.rows.clone()].iter().product();
            }
        }
    }

    /// The lengths of the part of a tile that has each element of a value once.
    pub fn lens(&self, tile: &Tile, spread: Spread) -> [usize; TILE_AXES] {
        let mut lens = tile.lens;
        if !spread.columns {
            lens[self.columns.clone()].fill(1);
        }
        if !spread.rows {
            lens[self.rows.clone()].fill(1);
        }
        lens
    }

    /// The offsets of a value's elements from its address.
    pub fn linear(&self, tile: &Tile, value: &Rows) -> Linear {
        let mut linear = Linear::default();
        for (axes, first) in
            [(&self.columns, value.mask as i64 & 1), (&self.rows, value.pitch as i64)]
        {
            let mut stride = first;
            for axis in axes.clone() {
                linear.strides[axis] = stride;
                stride *= tile.lens[axis] as i64;
            }
        }
        linear
    }

    /// The pitch of a box, if its rows are dense, at least a chunk long, and evenly spaced. Routines
    /// can then use it where it lies.
    pub fn pitch(&self, lens: &[usize; TILE_AXES], linear: &Linear) -> Option<isize> {
        // Gives the stride and the length of some axes, if they make one even loop.
        let merged = |axes: &Range<usize>| {
            let (mut first, mut count) = (0, 1);
            for axis in axes.clone().filter(|&axis| lens[axis] > 1) {
                if count == 1 {
                    first = linear.strides[axis];
                } else if linear.strides[axis] != first.wrapping_mul(count as i64) {
                    return None;
                }
                count *= lens[axis];
            }
            Some((first, count))
        };
        merged(&self.columns).filter(|&(stride, count)| stride == 1 && count >= LANES)?;
        Some(merged(&self.rows)?.0 as isize)
    }
}

/// The length of a tile along an axis, if it has room for `most` indices. Parts are about equal, so that
/// none is a sliver, and are whole chunks if they can be.
fn even_len(len: usize, most: usize) -> usize {
    let most = most.max(1);
    len.div_ceil(len.div_ceil(most)).next_multiple_of(LANES).min(most).min(len)
}

/// How far apart in memory an axis's elements are. A broadcast axis counts as the farthest.
fn reach(strides: &[isize], axis: usize) -> usize {
    strides[axis].unsigned_abs().wrapping_sub(1)
}

/// The bytes at one index of the operands that are dense along an axis, if that is at least a chunk
/// long. It is 0 for a scatter, whose order is fixed.
fn dense_bytes(kernel: &Kernel, axis: usize) -> usize {
    let scatters = kernel.program.outputs.iter().any(|own| matches!(own, Output::Scatter { .. }));
    let operands =
        kernel.program.memory_operands().filter(|_| !scatters && kernel.shape[axis] >= LANES);
    let dense = operands.filter(|&(slot, _)| {
        let strides = kernel.usual_strides(slot);
        // An operand that moves along this axis alone is as quick to use in either direction.
        strides[axis] == 1 && strides.iter().filter(|&&stride| stride != 0).count() > 1
    });
    dense.map(|(_, dtype)| dtype.size()).sum()
}

/// An axis along which some operand is denser than along `fastest`, as in a transpose.
fn crossing(kernel: &Kernel, axes: &[usize], fastest: usize) -> Option<usize> {
    let loaded = kernel.program.values.iter().filter_map(|instr| match instr.op {
        Op::Load(slot) => Some(slot),
        _ => None,
    });
    let stored = kernel.program.outputs.iter().filter_map(|output| match *output {
        Output::Store { to, .. } => Some(to),
        _ => None,
    });
    loaded.chain(stored).filter(|_| axes.len() > 1).find_map(|slot| {
        let strides = &kernel.usual_strides(slot);
        let densest = axes.iter().copied().min_by_key(|&axis| reach(strides, axis))?;
        let crosses = reach(strides, densest) < reach(strides, fastest);
        (crosses && strides[fastest] != 0).then_some(densest)
    })
}
