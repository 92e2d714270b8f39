//! Routines: one step that writes all the results, or one for each part of the batch.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::draft::Purpose;
use super::jobs::{OutputJob, Supply};
use super::state::{Lowered, Lowering, StoredValue};
use crate::graph::Operation;
use crate::graph::ops::Effort;
use crate::ir::{Elements, Routine, RoutineCall, Task, Touch};
use crate::layout::{self, IndexMap};
use crate::plan::items::{Id, What};

/// Neighbouring rows of up to this length are read together, and so share what the cache fetches.
const SHORT_ROW: usize = 1024;
/// Windows that a selection cannot read where they lie are copied about this many bytes at a time.
/// The parts are larger if there would be more than [`MAX_PARTS`] of them.
const PART_BYTES: usize = 16 << 20;
const MAX_PARTS: usize = 1024;
/// Windows that show each element fewer times than this are copied whole, which is faster.
const MUCH_OVERLAP: usize = 8;

impl Lowering<'_> {
    /// Stores the later results too.
    pub(super) fn routine(
        &mut self,
        id: Id,
        routine: Routine,
        direct: bool,
    ) -> Lowered<StoredValue> {
        let (items, mut touches) = (self.items, SmallVec::<[Touch; 2]>::new());
        let args = &items[id].args;
        let mut is_in_parts = false;
        for (number, &arg) in args.iter().enumerate() {
            let takes_strides = number == 0 && routine.takes_strides();
            let strided = if takes_strides { self.where_it_lies(arg, routine)? } else { None };
            if number == 0 && strided.is_none() && self.is_better_in_parts(arg, routine) {
                is_in_parts = true;
                continue;
            }
            touches.push(Touch::read(strided.map_or_else(|| self.row_major(arg), Ok)?, false));
        }

        let (results, first) = (routine.results_of(items.signatures(args)), touches.len());
        let later = self.later.get(&id).cloned().unwrap_or_default();
        let number = |id: Id| match items[id].operation() {
            Some(Operation::LaterResult(result)) => result.number,
            _ => 0,
        };
        for (at, (dtype, shape)) in results.into_iter().enumerate() {
            let item = [id].into_iter().chain(later.iter().copied()).find(|&id| number(id) == at);
            // One that can fail writes none of the caller's arrays.
            let suits = |to: &&Elements| {
                let is_new = matches!(self.draft.buffers[to.buffer], Purpose::Result(_));
                direct && to.layout.is_contiguous() && (is_new || !routine.can_fail())
            };
            let target = item.and_then(|item| self.targets.get(&item)).filter(suits).cloned();
            let to = target.unwrap_or_else(|| self.temporary(dtype, &shape));
            if let Some(item) = item {
                self.values[item] = Some(to.clone().into());
            }
            touches.push(Touch::write(to, false));
        }
        if routine.can_fail() {
            touches.push(Touch::change(self.fault_record()));
            self.draft.checking.push(self.draft.steps.len());
        }

        let first = touches[first].elements.clone();
        match is_in_parts {
            true => self.routine_in_parts(routine, args[0], &touches)?,
            false => self.emit_routine(routine, touches),
        }
        Ok(first.into())
    }

    fn emit_routine(&mut self, routine: Routine, touches: SmallVec<[Touch; 2]>) {
        let operands = touches.iter().map(|touch| touch.elements.clone()).collect();
        self.emit(Task::Routine(Arc::new(RoutineCall { routine, operands })), touches);
    }

    /// Whether a copy of a selection's rows would be large only because they come from overlapping
    /// windows, as in `x.windows(0, 400, 1).abs().median(1)`.
    fn is_better_in_parts(&self, rows: Id, routine: Routine) -> bool {
        let selects = matches!(routine, Routine::Select { .. } | Routine::Largest { .. });
        let shape = &self.items[rows].shape;
        let is_batch = || layout::count(&shape[..shape.len() - routine.core_axes()]) > 1;
        if !selects || self.items[rows].bytes() <= PART_BYTES || !is_batch() {
            return false;
        }
        let (mut seen, mut stack) = (FxHashSet::default(), vec![rows]);
        while let Some(id) = stack.pop() {
            let item = &self.items[id];
            let under = || match &item.what {
                What::Input(elements) => elements.layout.extent().len(),
                _ => self.items[item.args[0]].len(),
            };
            if item.overlaps() && item.len() / MUCH_OVERLAP >= under() {
                return true;
            }
            // A transform or a reduction is computed for all its elements at once.
            let is_whole = self.values[id].is_some() || self.items.effort(id) == Some(Effort::Pass);
            stack.extend(item.args.iter().filter(|&&arg| !is_whole && seen.insert(arg)));
        }
        false
    }

    /// Copies some rows of the first argument, runs the routine on them, and goes on to the next.
    /// `others` are for the whole of its other arguments and its results.
    fn routine_in_parts(&mut self, routine: Routine, rows: Id, others: &[Touch]) -> Lowered {
        let item = &self.items[rows];
        let (shape, most) = (&item.shape, PART_BYTES.max(item.bytes() / MAX_PARTS));
        // A part has some slices along one axis, at one index of the axes before that. So its
        // results lie together, as a routine needs them to.
        let slice_bytes = |axis: usize| layout::count(&shape[axis + 1..]) * item.dtype.size();
        let last = shape.len() - routine.core_axes() - 1;
        let axis = (0..last).find(|&axis| slice_bytes(axis) <= most).unwrap_or(last);
        let step = (most / slice_bytes(axis)).max(1);
        let mut index = vec![0; axis];
        for _ in 0..layout::count(&shape[..axis]) {
            for start in (0..shape[axis]).step_by(step) {
                let part_of = |whole: &[usize]| {
                    let fix =
                        |map: IndexMap, (own, &at): (usize, &usize)| map.narrow(own, at..at + 1);
                    let map = index.iter().enumerate().fold(IndexMap::identity(whole), fix);
                    map.narrow(axis, start..shape[axis].min(start + step))
                };
                let part = part_of(shape);
                let copy = self.temporary(item.dtype, &part.shape);
                self.run_jobs(OutputJob::in_parts(rows, vec![(&part, copy.clone())]).collect())?;
                let others = others.iter().map(|touch| {
                    let elements = touch.elements.mapped(&part_of(touch.elements.shape()));
                    Touch { elements, ..touch.clone() }
                });
                let touches = [Touch::read(copy, false)].into_iter().chain(others);
                self.emit_routine(routine, touches.collect());
            }
            layout::advance(&mut index, &shape[..axis]);
        }
        Ok(())
    }

    /// An argument with its own strides, unless a copy would be quicker to read.
    fn where_it_lies(&mut self, id: Id, routine: Routine) -> Lowered<Option<Elements>> {
        let item = &self.items[id];
        // Windows overlap, so what they are of is far smaller than they are.
        let overlaps = item.as_view().is_some() && self.items[item.args[0]].len() < item.len();
        if overlaps && self.resolve(id).is_none() {
            self.compute(item.args[0], None, false)?;
        }
        let Some(StoredValue { elements, scale: 1.0 }) = self.resolve(id) else { return Ok(None) };
        let first = item.shape.len() - routine.core_axes();
        let (shape, strides) = (&item.shape[first..], &elements.layout.strides[first..]);
        let suits = layout::count(shape) <= SHORT_ROW
            || elements.span().len() < elements.bytes()
            || shape.iter().zip(strides).any(|(&len, stride)| len > 1 && stride.abs() == 1);
        Ok(suits.then_some(elements))
    }

    /// An item's value in row-major order, with no gaps.
    fn row_major(&mut self, id: Id) -> Lowered<Elements> {
        match self.resolve(id) {
            Some(StoredValue { elements, scale: 1.0 }) if elements.layout.is_contiguous() => {
                Ok(elements)
            }
            _ => {
                let copy = self.temporary(self.items[id].dtype, &self.items[id].shape);
                self.run_jobs(vec![OutputJob::store(Supply::Item(id), copy.clone())])?;
                Ok(copy)
            }
        }
    }
}
