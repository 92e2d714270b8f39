//! Routines: one step that writes all the results.

use std::sync::Arc;

use smallvec::SmallVec;

use super::jobs::{Job, Supply};
use super::{Lowered, Lowering, Purpose, Stored};
use crate::graph::Operation;
use crate::ir::{Elements, Routine, RoutineCall, Task, Touch};
use crate::layout;
use crate::plan::items::Id;

/// Neighbouring rows of up to this length are read together, and so share what the cache fetches.
const SHORT_ROW: usize = 1024;

impl Lowering<'_> {
    /// Stores the later results too.
    pub(super) fn routine(&mut self, id: Id, routine: Routine, direct: bool) -> Lowered<Stored> {
        let (items, mut touches) = (self.items, SmallVec::<[Touch; 2]>::new());
        let args = &items[id].args;
        for (place, &arg) in args.iter().enumerate() {
            let takes_strides = place == 0 && routine.takes_strides();
            let strided = if takes_strides { self.where_it_lies(arg, routine)? } else { None };
            touches.push(Touch::read(strided.map_or_else(|| self.row_major(arg), Ok)?, false));
        }

        let results = routine.results_of(items.signatures(args));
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

        let operands: Vec<_> = touches.iter().map(|touch| touch.elements.clone()).collect();
        let first = operands[args.len()].clone();
        self.emit(Task::Routine(Arc::new(RoutineCall { routine, operands })), touches);
        Ok(first.into())
    }

    /// An argument with its own strides, unless a copy would be quicker to read.
    fn where_it_lies(&mut self, id: Id, routine: Routine) -> Lowered<Option<Elements>> {
        let item = &self.items[id];
        // Windows overlap, so what they are of is far smaller than they are.
        let overlaps = item.as_view().is_some() && self.items[item.args[0]].len() < item.len();
        if overlaps && self.resolve(id).is_none() {
            self.compute(item.args[0], None, false)?;
        }
        let Some(Stored { elements, scale: 1.0 }) = self.resolve(id) else { return Ok(None) };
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
            Some(Stored { elements, scale: 1.0 }) if elements.layout.is_contiguous() => {
                Ok(elements)
            }
            _ => {
                let copy = self.temporary(self.items[id].dtype, &self.items[id].shape);
                self.run_jobs(vec![Job::store(Supply::Item(id), copy.clone())])?;
                Ok(copy)
            }
        }
    }
}
