//! A program together with the shape, memory and scalars of one launch.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Address, Bands, BorderIndex, Line, LinePart, Op, Output, Program, Slot, Tiles, Value};
use crate::element::Scalar;
use crate::layout::{self, AxisSet, Dims, Strides, listed};
use crate::shared_sort::SharedSort;

/// No kernel or library call depends on a coarser alignment than this, which is the widest load.
pub(crate) const ALIGNMENT: usize = 16;

/// Elements that are at most this many indices apart along each axis are *neighbours*. Plans depend
/// on the distances between neighbours, and take greater distances as parameters.
pub(crate) const NEAR: usize = 16;

/// The most values in one kernel, which bounds its time to compile.
pub(crate) const MAX_VALUES: usize = 1024;
/// The most transforms in one pass, for the same reason.
pub(crate) const MAX_TRANSFORMS: usize = 16;
/// The most [`Kernel::words`]. With what a backend adds, they fit the 4,096 bytes of parameters
/// that every GPU takes.
pub(crate) const MAX_WORDS: usize = 490;

/// Where a kernel finds the elements of an array, or a pattern of indices.
///
/// Its *offset* at an index, in elements, is `strides · index + jumps · moves`, where the
/// [moves](Program::moves) are positions that the program computes. For example, a kernel over
/// `[n, 3]` that gathers rows of a `[m, 3]` table reads it with strides `[0, 1]`, and with one move
/// whose jump is 3.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct KernelOperand {
    /// The address of offset 0, aligned to the whole element. For an operand that gives indices, it
    /// has the bits of the `i64` that is added to the offset.
    pub base: Address,
    /// The step in elements along each axis of the kernel.
    pub strides: Strides,
    /// The step in elements for each move.
    pub jumps: Strides,
    /// A range that has all its offsets. It is set only for an operand in memory that has moves or
    /// belongs to a pass, as the offsets of any other follow from the kernel's shape.
    pub offsets: Range<isize>,
    /// Operands with the same number lie in one allocation, and the distance between them is the same
    /// in every launch. So a backend can let them share loads.
    pub allocation: Option<u32>,
    /// Whether it lies in a peer's memory. No cache gathers stores to that, so each should fill a
    /// whole cache line.
    pub is_remote: bool,
}

#[cfg(test)]
impl KernelOperand {
    pub fn strided(base: Address, strides: &[isize]) -> Self {
        Self { base, strides: strides.into(), ..Self::default() }
    }
}

/// One launch: run `program` at every index of `shape`.
///
/// Backends get kernels that are not empty and have been through [`Kernel::simplify`].
#[derive(Clone, Debug, Default)]
pub(crate) struct Kernel {
    pub program: Program,
    pub shape: Dims,
    /// How many of the last axes are *inner* ones, which are reduced, scanned or transformed. The
    /// others are *outer*. A reduction or a scan has no inner axis if all of them had length 1.
    pub inner: usize,
    pub operands: SmallVec<[KernelOperand; 2]>,
    pub scalars: SmallVec<[Scalar; 2]>,
    /// The address of an [`IndexFault`](super::IndexFault), if the program has `Op::Checked`.
    pub fault: Address,
    /// No position is further from 0 than this, and nor is the offset of any operand that has moves.
    pub max_position: usize,
    /// If the program has several passes, the shape of each, which `shape` bounds. Axis 0 counts
    /// *planes*, such as the images of a batch. For one plane, a pass reads only what the passes before
    /// it wrote for that plane.
    pub chain: Vec<Dims>,
    /// The indices of each [`LinePart`] that is not a whole line.
    pub crops: Vec<Range<usize>>,
    /// If the program has layers, how they cover the shape, which is that of the last.
    pub tiles: Option<Arc<Tiles>>,
    /// Or else, how they take bands of rows. The shape then has only the rows and the columns.
    pub bands: Option<Arc<Bands>>,
}

/// A border whose index is `stride` times the kernel's index along `axis`, plus a number that is the
/// same throughout a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct AxisBorder {
    pub border: BorderIndex,
    pub axis: usize,
    pub stride: isize,
}

impl Kernel {
    /// Removes axes of length 1, orders the outer axes and the inner ones by falling stride, and
    /// merges adjacent axes along which every operand has one even stride. For example, a copy
    /// between contiguous arrays of shape `[2, 1, 3]` becomes one of shape `[6]`. At least one outer axis is left.
    ///
    /// The strides that decide the order are the [main ones](Self::main_strides).
    pub fn simplify(&mut self) {
        if (self.shape.len() == 1 && self.inner == 0) || !self.program.layers.is_empty() {
            return;
        }
        let first_inner = self.shape.len() - self.inner;
        let mut order = listed((0..self.shape.len()).filter(|&axis| self.shape[axis] != 1));
        if let Some(strides) = self.main_strides() {
            // A broadcast axis says nothing about memory, so it goes outermost.
            let step = |axis: usize| strides[axis].unsigned_abs().wrapping_sub(1);
            order.order_by_key(|&axis| (axis >= first_inner, Reverse(step(axis))));
        }

        // Each group is a merged axis: its length, and its last member, which has its strides.
        let mut groups: SmallVec<[(usize, Option<usize>); 4]> = SmallVec::new();
        if order.first().is_none_or(|&axis| axis >= first_inner) {
            groups.push((1, None));
        }
        for &axis in &order {
            let len = self.shape[axis];
            match groups.last_mut() {
                Some((total, Some(last)))
                    if (*last >= first_inner) == (axis >= first_inner)
                        && self.operands.iter().all(|operand| {
                            operand.strides[*last] == operand.strides[axis] * len as isize
                        }) =>
                {
                    *total *= len;
                    *last = axis;
                }
                _ => groups.push((len, Some(axis))),
            }
        }

        self.shape = listed(groups.iter().map(|group| group.0));
        self.inner = groups.iter().filter(|group| group.1 >= Some(first_inner)).count();
        for operand in &mut self.operands {
            let strides =
                groups.iter().map(|group| group.1.map_or(0, |axis| operand.strides[axis]));
            operand.strides = listed(strides);
        }
    }

    /// Has an operand move by `jump` elements for each step of a position, within some offsets.
    pub fn add_move(&mut self, slot: Slot, by: Value, jump: isize, offsets: Range<isize>) {
        let at = self.program.moves.partition_point(|known| known.0 <= slot);
        self.program.moves.insert(at, (slot, by));
        self.max_position =
            self.max_position.max(offsets.start.unsigned_abs()).max(offsets.end.unsigned_abs());
        self.operands[usize::from(slot)].jumps.push(jump);
        self.operands[usize::from(slot)].offsets = offsets;
    }

    /// The strides that an operand has away from the edges of its borders. For example, a rolled array
    /// has a stride of 0 and a move along the rolled axis, but its usual strides are the array's own.
    /// They only guide choices, so they may wrap if they are too large.
    pub fn usual_strides(&self, slot: Slot) -> Strides {
        let mut strides = listed(self.shape.iter().map(|_| 0_isize));
        // For each border still to be followed, how far one step of its index moves the operand.
        // Borders can be nested and shared, so the latest is taken first, and each only once.
        let (mut waiting, mut next) = (BTreeMap::<(Value, Slot), isize>::new(), Some((slot, 1)));
        while let Some((slot, factor)) = next {
            let operand = &self.operands[usize::from(slot)];
            for (stride, step) in strides.iter_mut().zip(&operand.strides) {
                *stride = stride.wrapping_add(step.wrapping_mul(factor));
            }
            for (by, jump) in self.program.moves_of(slot).zip(&operand.jumps) {
                if let Op::Border(BorderIndex { index, .. }) = self.program.op(by) {
                    let total = waiting.entry((by, index)).or_default();
                    *total = total.wrapping_add(jump.wrapping_mul(factor));
                }
            }
            next = waiting.pop_last().map(|((_, slot), factor)| (slot, factor));
        }
        strides
    }

    /// The border that a position is, if its index follows exactly one of the kernel's axes. Any
    /// moves of that index are scalars, as for a roll whose shift is a parameter.
    pub fn axis_border(&self, position: Value) -> Option<AxisBorder> {
        let Op::Border(border) = self.program.op(position) else { return None };
        let strides = self.operands[usize::from(border.index)].strides.iter().enumerate();
        let mut moving = strides.filter(|(_, stride)| **stride != 0);
        let (axis, &stride) = moving.next().filter(|_| moving.next().is_none())?;
        let mut moves = self.program.moves_of(border.index);
        let is_uniform = moves.all(|by| matches!(self.program.op(by), Op::Scalar(_)));
        is_uniform.then_some(AxisBorder { border, axis, stride })
    }

    /// The axes along which an operand's stride is not 0.
    pub fn strided(&self, slot: Slot) -> AxisSet {
        let strides = &self.operands[usize::from(slot)].strides;
        AxisSet::of(strides.len(), |axis| strides[axis] != 0)
    }

    /// For each value, the axes along which it can differ.
    pub fn varying(&self) -> Vec<AxisSet> {
        self.program.dependencies(self.shape.len() - self.inner, |slot| self.strided(slot))
    }

    /// The length of the axis that a position is known to lie in.
    pub fn position_limit(&self, position: Value) -> Option<usize> {
        match self.program.op(position) {
            Op::Border(BorderIndex { len, .. }) | Op::Wrapped(_, len) | Op::Checked(_, len, _) => {
                self.constant(len).map(|len| len as usize)
            }
            _ => None,
        }
    }

    /// The indices that a part of a line has.
    pub fn indices(&self, line: Line, part: LinePart) -> Range<usize> {
        part.crop.map_or(0..line.len_of(part.side), |crop| self.crops[crop].clone())
    }

    /// A range that has all the offsets of an operand in memory.
    pub fn offsets(&self, slot: Slot) -> Range<isize> {
        let KernelOperand { strides, jumps, offsets, .. } = &self.operands[usize::from(slot)];
        match jumps.is_empty() && self.program.passes.is_empty() {
            true => layout::extent(0, &self.shape, strides),
            false => offsets.clone(),
        }
    }

    /// The shape that one of the program's passes runs over.
    pub fn pass_shape(&self, number: usize) -> &[usize] {
        self.chain.get(number).unwrap_or(&self.shape)
    }

    /// One layer of a tiled kernel, as a kernel by itself.
    pub fn layer(&self, number: usize) -> Self {
        let layer = &self.tiles.as_ref().expect("the kernel is tiled").layers[number];
        Self {
            program: self.program.layers[number].clone(),
            shape: layer.shape.clone(),
            inner: layer.inner,
            operands: self.operands[layer.operands.clone()].into(),
            scalars: self.scalars[layer.scalars.clone()].into(),
            max_position: self.max_position,
            ..Self::default()
        }
    }

    /// The integer that a value is, if it is a scalar. A scalar that is a parameter of the graph is 0
    /// in a plan, and has its value only in a kernel that is being launched.
    pub fn constant(&self, value: Value) -> Option<i128> {
        let Op::Scalar(slot) = self.program.op(value) else { return None };
        self.scalars[usize::from(slot)].to_integer()
    }

    /// How many elements an operand with these strides visits, not counting what it broadcasts.
    pub fn covered(&self, strides: &[isize]) -> usize {
        let moving = self.shape.iter().zip(strides).filter(|(_, by)| **by != 0);
        moving.map(|(len, _)| len).product()
    }

    /// The usual strides of the first stored output, or else the [spacings](Self::spacings) of the operand
    /// that is loaded or scattered at the most indices.
    pub fn main_strides(&self) -> Option<Strides> {
        let stored = self.program.outputs.iter().find_map(|output| match output {
            Output::Store { to, .. } | Output::Scan { to, .. } => Some(self.usual_strides(*to)),
            Output::Reduce { .. } | Output::ArgReduce { .. } | Output::Scatter { .. } => None,
        });
        stored.or_else(|| {
            let loaded = self.program.values.iter().filter_map(|instr| match instr.op {
                Op::Load(slot) => Some(slot),
                _ => None,
            });
            let scattered =
                self.program.outputs.iter().filter(|x| matches!(x, Output::Scatter { .. }));
            let varying = if self.program.moves.is_empty() { Vec::new() } else { self.varying() };
            let slots = loaded.chain(scattered.map(|output| output.target()));
            let both = slots.map(|slot| (self.spacings(slot, &varying), self.usual_strides(slot)));
            let rank = |(spacings, usual): &(Strides, Strides)| {
                (self.covered(spacings), self.covered(usual))
            };
            both.min_by_key(|both| Reverse(rank(both))).map(|both| both.0)
        })
    }

    /// How far apart an operand's elements are likely to lie along each axis. These are its usual strides,
    /// except that an axis along which a gather's index is [`varying`](Self::varying) has that gather's jump.
    pub fn spacings(&self, slot: Slot, varying: &[AxisSet]) -> Strides {
        let usual = self.usual_strides(slot);
        let mut strides = usual.clone();
        for (by, jump) in self.program.moves_of(slot).zip(&self.operands[usize::from(slot)].jumps) {
            for axis in varying[usize::from(by)].iter().filter(|&axis| usual[axis] == 0) {
                strides[axis] = strides[axis].max(jump.abs());
            }
        }
        strides
    }

    /// The most 8-byte words that the parameters take. Operands with equal strides share them.
    pub fn words(&self) -> usize {
        if let Some(tiles) = &self.tiles {
            return tiles.words;
        }
        if let Some(bands) = &self.bands {
            return bands.words;
        }
        let rank = self.shape.iter().filter(|&&len| len != 1).count() + 1;
        let scalars: usize = self.scalars.iter().map(|x| x.dtype.size().div_ceil(8)).sum();
        let strides = self.operands.iter().enumerate().filter(|&(slot, operand)| {
            self.operands[..slot].iter().all(|earlier| earlier.strides != operand.strides)
        });
        let lists = strides.count() + 3 + 4 * self.program.passes.len();
        self.operands.len() + self.program.moves.len() + scalars + lists * rank
    }
}
