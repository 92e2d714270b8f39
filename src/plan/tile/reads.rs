//! Which indices of a stored value a load reads, and how far they are from the reader's own.

use std::cmp::Reverse;

use smallvec::{SmallVec, smallvec};

use crate::ir::{Along, HeldRead, Interior, Kernel, Slot, Value};
use crate::layout::{AxisSet, Dims, Strides};
use crate::shared_sort::SharedSort;

/// A reader whose rim has more indices than this along an axis does not read held values. It bounds
/// the time to find their reach.
const MAX_RIM: usize = 512;

/// At its index `i` along an axis, a load reads an index from `step * i + low` to `step * i + high`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Reach {
    pub step: isize,
    pub low: isize,
    pub high: isize,
    /// Whether that holds only if the axis that is read goes on from its other end.
    pub wraps: bool,
}

/// A kernel, and one of its operands.
type Operand<'a> = (&'a Kernel, Slot);

/// A load as a read of what another kernel stores, if each of the first `rank` axes of the one goes
/// along the same axis of the other, and it reads nothing else. The layer and the output are left 0.
pub(super) fn matched(
    (reader, slot): Operand,
    interior: &Interior,
    (writer, to): Operand,
    size: usize,
) -> Option<(HeldRead, SmallVec<[Reach; 4]>)> {
    let (load, store) = (&reader.operands[usize::from(slot)], &writer.operands[usize::from(to)]);
    let rank = interior.bounds.len();
    let pitches = &store.strides[..rank];
    if pitches.iter().any(|&pitch| pitch <= 0) {
        return None;
    }
    let along = |axis: usize, stride: isize| -> Option<Along> {
        (stride % pitches[axis] == 0).then(|| (axis, stride / pitches[axis]))
    };
    let mut order: Dims = (0..rank).collect();
    order.order_by_key(|&axis| Reverse(pitches[axis]));
    let axes = load.strides.iter().enumerate().map(|(axis, &stride)| match axis < rank {
        true => along(axis, stride),
        false => order.iter().find_map(|&axis| along(axis, stride)),
    });
    let moves = reader.program.moves_of(slot).zip(&load.jumps).map(|(by, &jump)| {
        let axes = interior.position(by).map(|_| followed(reader, by))?;
        along(axes.iter().next().filter(|&axis| axes.len() == 1 && axis < rank)?, jump)
    });
    let mut read = HeldRead {
        slot,
        layer: 0,
        output: 0,
        origin: smallvec![0; rank],
        axes: axes.collect::<Option<_>>()?,
        moves: moves.collect::<Option<_>>()?,
    };

    // The offset at index 0 is split into an index for each axis. If the indices that follow from
    // those are all inside the writer's shape, they are the right ones.
    let moved: Strides = (0..rank).map(|axis| index_at(reader, &read, axis, 0)).collect();
    let mut rest = load.base.wrapping_sub(store.base) as isize / size as isize;
    rest += moved.iter().zip(pitches).map(|(index, pitch)| index * pitch).sum::<isize>();
    for axis in order {
        read.origin[axis] = rest.div_euclid(pitches[axis]) - moved[axis];
        rest = rest.rem_euclid(pitches[axis]);
    }
    let reach = |axis: usize| reach(reader, interior, &read, axis, writer.shape[axis] as isize);
    let reaches = (0..rank).map(reach).collect::<Option<_>>().filter(|_| rest == 0)?;
    Some((read, reaches))
}

/// The axes that a position follows.
fn followed(kernel: &Kernel, position: Value) -> AxisSet {
    let Some(slot) = kernel.program.op(position).operand() else { return AxisSet::NONE };
    kernel
        .program
        .moves_of(slot)
        .fold(kernel.strided(slot), |axes, by| axes.or(followed(kernel, by)))
}

/// The index that is read along an axis, at an index of the reader, and at 0 along its looped axes.
pub(in crate::plan) fn index_at(reader: &Kernel, read: &HeldRead, axis: usize, at: isize) -> isize {
    let moves = reader.program.moves_of(read.slot).zip(&read.moves).filter(|own| own.1.0 == axis);
    let moved: isize = moves.map(|(by, along)| along.1 * reader.position_at(by, axis, at)).sum();
    read.origin[axis] + read.axes[axis].1 * at + moved
}

/// The least and the most that a reader's looped axes add to the index that it reads along an axis.
pub(in crate::plan) fn looped_span(reader: &Kernel, read: &HeldRead, axis: usize) -> [isize; 2] {
    let looped = read.axes.iter().zip(&reader.shape).skip(read.origin.len());
    let ends = looped.filter(|own| own.0.0 == axis).map(|(own, &len)| own.1 * (len as isize - 1));
    ends.fold([0, 0], |[low, high], end| [low + end.min(0), high + end.max(0)])
}

/// The reach of a read along an axis of length `len`, unless it leaves that axis.
fn reach(
    reader: &Kernel,
    interior: &Interior,
    read: &HeldRead,
    axis: usize,
    len: isize,
) -> Option<Reach> {
    let (bounds, count) = (&interior.bounds[axis], reader.shape[axis] as isize);
    if bounds.len() < 2 || count as usize - bounds.len() > MAX_RIM {
        return None;
    }
    let index = |at: isize| index_at(reader, read, axis, at);
    let step = index(bounds.start + 1) - index(bounds.start);
    let usual = index(bounds.start) - step * bounds.start;
    let (mut reach, [before, after]) =
        (Reach { step, low: usual, high: usual, wraps: false }, looped_span(reader, read, axis));
    // Between the ends of the interior the index is even, so they stand for all of it.
    for at in (0..=bounds.start).chain(bounds.end - 1..count) {
        let index = Some(index(at)).filter(|index| index + before >= 0 && index + after < len)?;
        let exact = index - step * at;
        let nearest = (exact - usual + len / 2).rem_euclid(len) - len / 2 + usual;
        reach.wraps |= nearest != exact;
        (reach.low, reach.high) = (reach.low.min(nearest), reach.high.max(nearest));
    }
    Some(Reach { low: reach.low + before, high: reach.high + after, ..reach })
}
