//! Routines: one step that writes all the results.

use std::sync::Arc;

use smallvec::SmallVec;

use super::jobs::{Job, Supply};
use super::{Lowered, Lowering, Purpose, Stored};
use crate::graph::Operation;
use crate::ir::{Elements, Routine, RoutineCall, Task, Touch};
use crate::plan::items::Id;

impl Lowering<'_> {
    /// Stores the later results too.
    pub(super) fn routine(&mut self, id: Id, routine: Routine, direct: bool) -> Lowered<Stored> {
        let (items, mut touches) = (self.items, SmallVec::<[Touch; 2]>::new());
        let args = &items[id].args;
        for &arg in args {
            touches.push(Touch::read(self.row_major(arg)?, false));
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
