//! The part of each array that one row needs, and its panel for a band of rows.
//!
//! A *frame* describes each element of an array by its row, its column if the kernel has those, its
//! *plane*, and its place in a run. For example, `[rows, 32, 32]` has 32 planes within each row, and
//! `[3, rows]` has 3 planes around the rows, with runs of one element. Shared memory pads runs and
//! planes, to spread them over its banks.

use std::ops::Range;

use smallvec::SmallVec;

use super::member::Member;
use crate::element::DType;
use crate::ir::{ALIGNMENT, BufferId, Panel, PanelAxis, PanelPlace, Refill, Slot, Supply, Tuning};
use crate::layout::{self, Dims, Layout, Strides};
use crate::shared_sort::SharedSort;

/// An array that is the same for all bands is copied if it takes at most this share of shared memory.
const STEADY_SHARE: usize = 3;

/// One operand of a member.
#[derive(Clone)]
pub(super) struct Access {
    pub member: usize,
    pub slot: Slot,
    writes: bool,
    /// The member's axes for the rows and the columns.
    banded: Dims,
    /// The elements for row 0 and column 0.
    layout: Layout,
}

#[derive(Clone)]
pub(super) struct Frame {
    pub buffer: BufferId,
    pub dtype: DType,
    pub accesses: Vec<Access>,
    /// The offset in the buffer of its first element.
    origin: isize,
    /// The distances between rows and between columns.
    pub steps: Strides,
    /// The distance between planes, which is `isize::MAX` if there is just one.
    plane_step: isize,
    planes: usize,
    run: usize,
}

/// The frames of all the arrays that the members should find in shared memory. It gives `None` if one
/// member reads what another computes for a different row or column.
pub(super) fn frames(members: &[Member], tuning: &Tuning) -> Option<Vec<Frame>> {
    let mut drafts = Vec::<Frame>::new();
    for (number, member) in members.iter().enumerate() {
        for (slot, touch) in member.operands() {
            let (buffer, dtype) = (touch.elements.buffer, touch.elements.dtype);
            let (operand, steps) = (&member.kernel.operands[usize::from(slot)], member.steps(slot));
            let mut layout = Layout {
                shape: member.kernel.shape.clone(),
                strides: operand.strides.clone(),
                offset: operand.base as isize / dtype.size() as isize,
            };
            member.banded.iter().for_each(|&axis| layout.shape[axis] = 1);
            let (writes, banded) = (touch.writes, member.banded.clone());
            let access = Access { member: number, slot, writes, banded, layout };
            let is_same =
                |own: &&mut Frame| (own.buffer, own.dtype, &own.steps) == (buffer, dtype, &steps);
            if let Some(frame) = drafts.iter_mut().find(is_same) {
                frame.accesses.push(access);
                continue;
            }
            let (accesses, (origin, plane_step, planes, run)) = (vec![access], Default::default());
            drafts.push(Frame { buffer, dtype, accesses, origin, steps, plane_step, planes, run });
        }
    }
    let (lens, mut frames) = (members[0].lens(), Vec::new());
    for draft in &drafts {
        let is_read = draft.accesses.iter().any(|access| !access.writes);
        let mut others =
            drafts.iter().filter(|&own| own.buffer == draft.buffer && !std::ptr::eq(own, draft));
        match (is_read, draft.is_computed()) {
            (false, _) => {}
            (true, true) if others.next().is_none() && draft.steps.iter().all(|&step| step > 0) => {
                frames.push(draft.smallest(&lens, |frame| frame.is_one_to_one(&lens))?);
            }
            (true, false) if !others.any(Frame::is_computed) => {
                let is_steady = draft.steps.iter().all(|&step| step == 0);
                let most = if is_steady {
                    tuning.shared_bytes as usize / STEADY_SHARE
                } else {
                    usize::MAX
                };
                let suits = |frame: &Frame| {
                    frame.stays_in_array()
                        && frame.row_bytes() <= most
                        && frame.steps.iter().all(|&step| step >= 0)
                };
                frames.extend(draft.smallest(&lens, suits));
            }
            _ => return None,
        }
    }
    Some(frames)
}

/// A number of elements, with more if such rows would start in few of the banks of shared memory.
fn padded(len: usize, dtype: DType) -> usize {
    let pack = ALIGNMENT / dtype.size();
    if len.is_multiple_of(2 * pack) { len + pack } else { len }
}

impl Frame {
    pub fn is_computed(&self) -> bool {
        self.accesses.iter().any(|access| access.writes)
    }

    /// Its bytes for one row and one column.
    pub fn row_bytes(&self) -> usize {
        self.planes.saturating_mul(self.run).saturating_mul(self.dtype.size())
    }

    /// The members from the first that uses it to the last.
    pub fn life(&self) -> Range<usize> {
        self.accesses[0].member..self.accesses[self.accesses.len() - 1].member + 1
    }

    /// Of the frames for these accesses that pass a test, the one with the fewest elements.
    fn smallest(&self, lens: &[usize], test: impl Fn(&Self) -> bool) -> Option<Self> {
        let own =
            self.accesses.iter().flat_map(|own| own.layout.shape.iter().zip(&own.layout.strides));
        let longest = own.filter(|axis| *axis.0 > 1).map(|axis| axis.1.abs()).max().unwrap_or(0);
        // Planes that leave no gaps are only worth having for their padding.
        let is_padded = padded(longest as usize, self.dtype) != longest as usize;
        let around =
            self.steps.iter().zip(lens).map(|(step, &len)| step.saturating_mul(len as isize));
        let steps =
            is_padded.then_some(longest).into_iter().chain([isize::MAX, longest]).chain(around);
        let frames = steps.filter(|&step| step > 0).filter_map(|step| self.with_planes(step));
        frames.filter(test).min_by_key(Self::row_bytes)
    }

    /// The frame whose planes lie so far apart.
    fn with_planes(&self, plane_step: isize) -> Option<Self> {
        let origin = self.accesses.iter().map(|access| access.layout.extent().start).min()?;
        let mut ends = [1, 1];
        for Access { layout, .. } in &self.accesses {
            let parts: [fn(isize, isize) -> isize; 2] = [|at, by| at / by, |at, by| at % by];
            for (part, end) in parts.into_iter().zip(&mut ends) {
                let strides: Strides =
                    layout.strides.iter().map(|&by| part(by, plane_step)).collect();
                let own = layout::extent(
                    part(layout.offset - origin, plane_step),
                    &layout.shape,
                    &strides,
                );
                *end = usize::try_from(own.start).ok().map(|_| own.end as usize)?.max(*end);
            }
        }
        let [planes, run] = ends;
        let plane_step = if planes == 1 { isize::MAX } else { plane_step };
        Some(Self { origin, plane_step, planes, run, ..self.clone() })
    }

    /// The axes that it varies along, for so many rows and columns, from the one with the least step.
    fn axes(&self, lens: &[usize]) -> SmallVec<[PanelAxis; 3]> {
        let axis = |len, step, banded| PanelAxis { len, step, pitch: 0, banded };
        let banded = (0..lens.len()).map(|at| axis(lens[at], self.steps[at], Some(at)));
        let planes = (self.planes > 1).then(|| axis(self.planes, self.plane_step, None));
        let mut axes: SmallVec<[_; 3]> = banded.chain(planes).filter(|own| own.step != 0).collect();
        axes.order_by_key(|own| own.step);
        axes
    }

    /// Whether each element of the array has just one place in the frame.
    fn is_one_to_one(&self, lens: &[usize]) -> bool {
        let longer = |span: isize, own: &PanelAxis| {
            (own.step >= span).then(|| span + own.step * (own.len as isize - 1))
        };
        self.axes(lens).iter().try_fold(self.run as isize, longer).is_some()
    }

    /// Whether the frame ends no later than the last element that is read.
    fn stays_in_array(&self) -> bool {
        let end = self.origin + (self.planes as isize - 1) * self.plane_step + self.run as isize;
        self.accesses.iter().any(|access| access.layout.extent().end >= end)
    }

    /// All its elements as the [planes around the rows, rows, rest], if they leave no gaps.
    pub fn dense(&self, lens: &[usize]) -> Option<Layout> {
        let (&[rows], &[step @ (1..)]) = (lens, &self.steps[..]) else { return None };
        let longer =
            |span: usize, own: &PanelAxis| (own.step == span as isize).then(|| span * own.len);
        let (all, step) = (self.axes(lens).iter().try_fold(self.run, longer)?, step as usize);
        Some(Layout {
            offset: self.origin,
            ..Layout::contiguous(&[all / (rows * step), rows, step])
        })
    }

    /// Its panel for bands of this size. That has no place in shared memory yet, and if it is copied it
    /// names an operand of its first reader.
    pub fn panel(&self, band: &[usize]) -> Panel {
        let (dtype, mut axes) = (self.dtype, self.axes(band));
        // Rows that lie end to end, and need no padding, are copied as one run.
        let is_plain = |own: &PanelAxis| own.step == self.run as isize && own.banded.is_some();
        let is_joined = axes.first().is_some_and(is_plain) && padded(self.run, dtype) == self.run;
        let apart = |(at, own): (usize, &PanelAxis)| {
            own.step * if at == 0 && is_joined { own.len as isize } else { 1 }
        };
        let all = axes.iter().enumerate().map(apart).fold(self.origin, |all, step| all | step);
        let bits = all.trailing_zeros().min((ALIGNMENT / dtype.size()).ilog2());
        let (pack, mut len) = (if self.is_computed() { 1 } else { 1 << bits }, self.run);
        for (at, own) in axes.iter_mut().enumerate() {
            own.pitch =
                if at == 0 && is_joined { len } else { padded(len.next_multiple_of(pack), dtype) };
            len = own.pitch * own.len;
        }
        let first = &self.accesses[0];
        let (slot, offset) = (usize::from(first.slot), self.origin - first.layout.offset);
        let supply = match self.is_computed() {
            true => Supply::Computed { are_stored: false },
            false => Supply::Copied { slot, offset, pack, refill: Refill::Never },
        };
        let bytes = (len * dtype.size()).next_multiple_of(ALIGNMENT);
        Panel { dtype, run: self.run, axes, is_joined, start: 0, bytes, supply }
    }

    /// Where an access lies in the frame's panel, which has this number.
    pub fn place(&self, access: &Access, number: usize, panel: &Panel) -> PanelPlace {
        let pitch = |banded: Option<usize>| {
            panel.axes.iter().find(|own| own.banded == banded).map_or(0, |own| own.pitch as isize)
        };
        let moved = |by: isize| by / self.plane_step * pitch(None) + by % self.plane_step;
        let mut strides: Strides = access.layout.strides.iter().map(|&by| moved(by)).collect();
        access.banded.iter().enumerate().for_each(|(at, &axis)| strides[axis] = pitch(Some(at)));
        PanelPlace { panel: number, offset: moved(access.layout.offset - self.origin), strides }
    }
}
