//! How a kernel's shape is cut into blocks.

use std::cmp::Reverse;
use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use crate::ir::{Address, Kernel, KernelOperand, Op};
use crate::layout::Dims;

/// The most elements in a tile. A few registers of this length fit in the first cache.
const BLOCK: usize = 1024;
/// The side of a tile when operands disagree about which axis is contiguous.
const SIDE: usize = 32;
/// Loops shorter than this cost more to start than to run.
pub(super) const SHORT: usize = 16;

/// A box of indices that moves over a kernel's shape. It spans as many axes as it takes to fill a
/// block, so short axes do not make for short loops.
pub(super) struct Tile<'a> {
    shape: &'a [usize],
    first_inner: usize,
    /// The size of a tile that no edge cuts short.
    full: Dims,
    start: Dims,
    lens: Dims,
    /// Whether a register holds the tile as `[inner, outer]` rather than `[outer, inner]`.
    pub by_columns: bool,
}

/// One loop over a tile, with its strides in elements.
#[derive(Clone, Copy)]
pub(super) struct Stretch {
    pub len: usize,
    pub register: isize,
    pub operand: isize,
}

/// Where a tile lies in an operand.
pub(super) struct Walk {
    /// From the operand's index zero to the tile's, in elements.
    pub offset: isize,
    /// The innermost first. There is at least one.
    pub loops: SmallVec<[Stretch; 4]>,
}

impl Walk {
    pub fn address(&self, operand: &KernelOperand, size: usize) -> Address {
        operand.base.wrapping_add_signed(self.offset as i64 * size as i64)
    }

    /// Whether the elements lie just as a register would hold them.
    pub fn is_dense(&self) -> bool {
        matches!(*self.loops, [only] if only.operand == 1)
    }
}

impl<'a> Tile<'a> {
    pub fn first(kernel: &'a Kernel) -> Self {
        let shape = &kernel.shape[..];
        let first_inner = shape.len() - kernel.inner;
        // The outer axes are in memory order, as are the inner ones, but the two can interleave.
        let mut order: Dims = (0..shape.len()).filter(|&axis| shape[axis] > 1).collect();
        if let Some(leader) = kernel.main_strides().filter(|_| kernel.inner > 0) {
            order.sort_by_key(|&axis| Reverse(reach(&leader, axis)));
        }
        let fastest = order.last().copied();

        let mut full: Dims = smallvec![1; shape.len()];
        if let Some(axis) = fastest.and_then(|fastest| crossing(kernel, &order, fastest)) {
            full[axis] = shape[axis].min(SIDE);
        }
        for &axis in order.iter().rev() {
            let room = BLOCK / (full.iter().product::<usize>() / full[axis]);
            // Equal parts, so that none is a sliver.
            full[axis] = shape[axis].div_ceil(shape[axis].div_ceil(room));
        }

        let (start, lens) = (smallvec![0; shape.len()], full.clone());
        let mut tile = Self { shape, first_inner, full, start, lens, by_columns: false };
        // Follow memory, unless that would leave a fold with short loops.
        let (outer, inner) = (tile.outer_count(), tile.inner_count());
        tile.by_columns = if outer.min(inner) < SHORT {
            outer > inner
        } else {
            fastest.is_some_and(|axis| axis < first_inner)
        };
        tile
    }

    pub fn count(&self) -> usize {
        self.lens.iter().product()
    }

    pub fn outer_count(&self) -> usize {
        self.lens[..self.first_inner].iter().product()
    }

    pub fn inner_count(&self) -> usize {
        self.lens[self.first_inner..].iter().product()
    }

    /// Moves on along the inner axes, or back to their start, giving `false`.
    pub fn next_inner(&mut self) -> bool {
        self.advance(self.first_inner..self.shape.len())
    }

    /// Likewise along the outer axes.
    pub fn next_outer(&mut self) -> bool {
        self.advance(0..self.first_inner)
    }

    fn advance(&mut self, axes: Range<usize>) -> bool {
        axes.rev().any(|axis| {
            let next = self.start[axis] + self.full[axis];
            let moved = next < self.shape[axis];
            self.start[axis] = if moved { next } else { 0 };
            self.lens[axis] = self.full[axis].min(self.shape[axis] - self.start[axis]);
            moved
        })
    }

    /// The outer and the inner axes, with those first that are nearer together in a register.
    fn groups(&self) -> [Range<usize>; 2] {
        let (outer, inner) = (0..self.first_inner, self.first_inner..self.shape.len());
        if self.by_columns { [outer, inner] } else { [inner, outer] }
    }

    /// Each axis with the tile's indices along it, from a register's innermost axis outwards.
    pub fn axes(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        let axes = self.groups().into_iter().flat_map(Iterator::rev);
        axes.map(|axis| (axis, self.start[axis]..self.start[axis] + self.lens[axis]))
    }

    pub fn walk(&self, operand: &KernelOperand) -> Walk {
        self.walk_over(operand, self.groups())
    }

    /// The walk over the outer axes alone, in the order of a fold's accumulators.
    pub fn outer_walk(&self, operand: &KernelOperand) -> Walk {
        self.walk_over(operand, [0..self.first_inner, 0..0])
    }

    /// The walk that gives every index the value at its outer index, from a list of those.
    pub fn spread(&self) -> Walk {
        let (outer, inner) = (self.outer_count(), self.inner_count());
        let [across, along] =
            if self.by_columns { [1, outer as isize] } else { [inner as isize, 1] };
        let outer = Stretch { len: outer, register: across, operand: 1 };
        let inner = Stretch { len: inner, register: along, operand: 0 };
        Walk {
            offset: 0,
            loops: if self.by_columns { smallvec![outer, inner] } else { smallvec![inner, outer] },
        }
    }

    fn walk_over(&self, operand: &KernelOperand, groups: [Range<usize>; 2]) -> Walk {
        let mut walk = Walk { offset: 0, loops: SmallVec::new() };
        let mut register = 1;
        for axes in groups {
            for axis in axes.rev() {
                let (len, stride) = (self.lens[axis], operand.strides[axis]);
                walk.offset = walk.offset.wrapping_add(stride.wrapping_mul(self.start[axis] as _));
                match walk.loops.last_mut() {
                    _ if len == 1 => {}
                    Some(last) if last.operand.wrapping_mul(last.len as isize) == stride => {
                        last.len *= len;
                    }
                    _ => walk.loops.push(Stretch { len, register, operand: stride }),
                }
                register *= len as isize;
            }
        }
        if walk.loops.is_empty() {
            walk.loops.push(Stretch { len: 1, register: 1, operand: 1 });
        }
        walk
    }
}

/// How far apart in memory an axis's elements are. A broadcast axis counts as the farthest.
fn reach(strides: &[isize], axis: usize) -> usize {
    strides[axis].unsigned_abs().wrapping_sub(1)
}

/// An axis along which some loaded operand is denser than along `fastest`, as in a transpose.
fn crossing(kernel: &Kernel, axes: &[usize], fastest: usize) -> Option<usize> {
    kernel.program.values.iter().find_map(|instr| {
        let Op::Load(slot) = instr.op else { return None };
        let strides = &kernel.usual_strides(slot);
        let densest = axes.iter().copied().min_by_key(|&axis| reach(strides, axis))?;
        let crosses = reach(strides, densest) < reach(strides, fastest);
        (crosses && strides[fastest] != 0).then_some(densest)
    })
}
