//! Storing each group of items, by the family of its operation.

use smallvec::SmallVec;

use super::draft::DraftPlan;
use super::jobs::{JobSink, OutputJob, Supply};
use super::state::{Lowered, Lowering};
use crate::graph::Operation;
use crate::graph::ops::{ArgReduce, Reduce};
use crate::ir::Elements;
use crate::layout::{AxisSet, IndexMap};
use crate::plan::fuse::Fusion;
use crate::plan::items::{Id, Items};

pub(in crate::plan) fn lower(items: &Items, fusion: &Fusion) -> Lowered<DraftPlan> {
    let mut lowering = Lowering::new(items, &fusion.choices);
    lowering.cheap_checks = lowering.are_checks_cheap();
    let continued = lowering.continued_scatters();
    for group in &fusion.groups {
        let is_due = |id: &Id| !lowering.is_done(*id) && !continued.contains(id);
        let members = group.members.iter().copied().filter(is_due);
        let members: SmallVec<[Id; 4]> = members.collect();
        match members[..] {
            [] => {}
            [only] => lowering.compute(only, group.reduced, true)?,
            _ => lowering.compute_together(&members, group.reduced, true)?,
        }
        members.into_iter().try_for_each(|id| lowering.deliver(id))?;
    }
    lowering.check_the_rest()?;
    Ok(lowering.draft)
}

impl Lowering<'_> {
    /// Copies an item to its target, unless it was computed there.
    fn deliver(&mut self, id: Id) -> Lowered {
        if !self.is_done(id) {
            let to = self.targets[&id].clone();
            self.run_jobs(vec![OutputJob::store(Supply::Item(id), to.clone())])?;
            self.values[id] = Some(to.into());
        }
        Ok(())
    }

    /// Stores an item: in its target if it has one and `direct` allows, else in a temporary.
    /// `reduced` are the long axes that reductions inside its kernel are over.
    pub(super) fn compute(&mut self, id: Id, reduced: Option<AxisSet>, direct: bool) -> Lowered {
        let item = &self.items[id];
        let Some(operation) = item.operation().filter(|_| self.values[id].is_none()) else {
            return Ok(());
        };
        let stored = match operation {
            Operation::Fft(_) if self.items.pass(id).is_some() => {
                return self.compute_together(&[id], reduced, direct);
            }
            Operation::Map(_)
            | Operation::View(_)
            | Operation::Reshape(_)
            | Operation::Extend(_)
            | Operation::Concat(_)
            | Operation::Gather(_)
            | Operation::Reduce(_)
            | Operation::ArgReduce(_) => return self.compute_together(&[id], reduced, direct),
            Operation::LaterResult(_) => return self.compute(item.args[0], None, direct),
            Operation::Either(_) => unreachable!("a way has been taken"),
            Operation::Cumsum(cumsum) => {
                let to = self.output(id, direct);
                let job = OutputJob::store(Supply::Item(item.args[0]), to.clone());
                let last = AxisSet::from_iter([cumsum.axis]);
                self.run_jobs(vec![job.with_last(last).with_sink(JobSink::Scan)])?;
                to.into()
            }
            Operation::Recurrence(recurrence) => self.recurrence(id, recurrence, direct)?,
            Operation::AddAt(_) => self.add_at(id, direct)?,
            Operation::Fft(transform) => self.transform(id, transform, direct)?,
            Operation::Contraction(contraction) => self.contraction(id, *contraction, direct)?,
            Operation::Routine(routine) => self.routine(id, **routine, direct)?,
        };
        self.values[id] = Some(stored);
        Ok(())
    }

    /// Stores reductions, and items that are found element by element, in one kernel if they fit.
    fn compute_together(
        &mut self,
        members: &[Id],
        reduced: Option<AxisSet>,
        direct: bool,
    ) -> Lowered {
        let (items, mut jobs, mut outputs) = (self.items, Vec::new(), Vec::new());
        for &id in members {
            if let Some(parts) = self.parts.get_mut(&id) {
                jobs.extend(OutputJob::in_parts(id, std::mem::take(parts)));
                continue;
            }
            let (item, to) = (&items[id], self.output(id, direct));
            let folding = |sink: JobSink, axes: AxisSet, to: &Elements| {
                let broadcast = IndexMap::broadcast(&item.shape, &items[item.args[0]].shape);
                let to = to.mapped(&broadcast.expect("a reduction keeps its axes"));
                OutputJob::store(Supply::Item(item.args[0]), to).with_last(axes).with_sink(sink)
            };
            // Without `direct`, the item is stored because it did not fit in a kernel. If it is a
            // reduction, its terms are then taken in a loop, and not written out one by one.
            let is_unrolled = direct && self.choices[id].unrolled;
            match item.operation() {
                Some(&Operation::Reduce(Reduce { fold, axes })) if !is_unrolled => {
                    jobs.push(folding(JobSink::Reduce(fold), axes, &to));
                }
                Some(&Operation::ArgReduce(ArgReduce { extreme, axes })) => {
                    jobs.push(folding(JobSink::ArgReduce(extreme, item.args[1]), axes, &to));
                    for later in self.later.get(&id).cloned().unwrap_or_default() {
                        let to = self.output(later, direct);
                        jobs.push(folding(JobSink::Reduce(extreme.fold()), axes, &to));
                        outputs.push((later, to));
                    }
                }
                _ => match reduced {
                    Some(long) => {
                        let stacked = items.stacked_axes(id);
                        let shape = stacked.collapse(&item.shape);
                        let axes = (0..shape.len()).filter(|&axis| shape[axis] != 1).enumerate();
                        let last = axes.filter(|axis| long.has(axis.0)).map(|axis| axis.1);
                        let last = AxisSet::from_iter(last);
                        for index in stacked.indices(&item.shape) {
                            let origin = index.iter().map(|&at| at as isize).collect();
                            let part = IndexMap { origin, ..IndexMap::identity(&shape) };
                            jobs.push(
                                OutputJob::of_part(id, &part, to.mapped(&part)).with_last(last),
                            );
                        }
                    }
                    None => self.store_jobs(id, &to, &mut jobs)?,
                },
            }
            outputs.push((id, to));
        }
        self.run_jobs(jobs)?;
        outputs.into_iter().for_each(|(id, to)| self.values[id] = Some(to.into()));
        Ok(())
    }
}
