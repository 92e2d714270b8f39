//! Adding at computed indices, and seeing to it that every index is checked in time.
//!
//! A kernel checks the positions that it computes. That is enough unless it writes a destination,
//! or reads only some of them. All other positions get a kernel that does nothing but check them.

use rustc_hash::FxHashSet;

use super::draft::Purpose;
use super::jobs::{OutputJob, Supply};
use super::kernel::KernelBuilder;
use super::state::{Lowered, Lowering, StoredValue};
use crate::element::Scalar;
use crate::graph::Operation;
use crate::graph::ops::{AddAt, Combine, Map};
use crate::ir::Output;
use crate::layout::AxisSet;
use crate::plan::items::{Id, Item};
use crate::plan::terms::IndexTerms;

/// The most positions in one kernel that only checks.
const MAX_CHECKS: usize = 8;
/// The most scatters in one kernel, whose terms a thread holds all at once.
const MAX_SCATTERS: usize = 16;
/// A GPU could move about this much while the host hears of a check and queues more work.
const WAIT_BYTES: usize = 64 << 20;
/// So many of the steps before a scatter count towards covering that time.
const MAX_COVERING_STEPS: usize = 16;

impl Lowering<'_> {
    pub(super) fn check_the_rest(&mut self) -> Lowered {
        let items = self.items;
        // Later positions first, as their kernels can cover earlier ones.
        let mut rest: Vec<Id> = items.checks.clone();
        while let Some(id) = rest.pop() {
            if self.coverage.whole.contains(&id) {
                continue;
            }
            let alike = rest.iter().rev().take(MAX_CHECKS - 1).copied();
            let alike = alike.filter(|other| {
                items[*other].shape == items[id].shape && !self.coverage.whole.contains(other)
            });
            let together: Vec<Id> = [id].into_iter().chain(alike).collect();
            // A position that is in memory was checked too late, so it is computed again.
            let held: Vec<_> = together.iter().map(|&id| self.values[id].take()).collect();
            self.run_kernel(&items[id].shape, AxisSet::NONE, |builder, own| {
                together.iter().try_for_each(|&id| builder.value(id, &own).map(drop))
            })?;
            together.into_iter().zip(held).for_each(|(id, value)| self.values[id] = value);
        }
        Ok(())
    }

    /// The scatters whose result only the next scatter reads, as the array that it adds to. They get no
    /// memory of their own, and are done with the last of their *series*.
    pub(super) fn continued_scatters(&self) -> FxHashSet<Id> {
        let scatters = |id: Id| matches!(self.items[id].operation(), Some(Operation::AddAt(_)));
        let live = (0..self.choices.len()).filter(|&id| self.choices[id].readers > 0);
        let sources = live.filter(|&id| scatters(id)).map(|id| self.items[id].args[0]);
        sources.filter(|&id| scatters(id) && self.choices[id].readers == 1).collect()
    }

    /// Does the series of scatters that ends in an item, all in the same memory.
    pub(super) fn add_at(&mut self, id: Id, direct: bool) -> Lowered<StoredValue> {
        let (items, to) = (self.items, self.output(id, direct));
        let is_pending = |&id: &Id| {
            matches!(items[id].operation(), Some(Operation::AddAt(_)))
                && self.choices[id].readers == 1
                && self.values[id].is_none()
        };
        let earlier = |&id: &Id| Some(items[id].args[0]).filter(is_pending);
        let mut series = Vec::from_iter(std::iter::successors(Some(id), earlier));
        series.reverse();

        let source = items[series[0]].args[0];
        let is_there = self.resolve(source).is_some_and(|StoredValue { elements: old, .. }| {
            matches!(self.draft.buffers[to.buffer], Purpose::Destination { array, .. } if array == old.buffer)
                && old.layout.is_same(&to.layout)
        });
        if !is_there {
            self.run_jobs(vec![OutputJob::store(Supply::Item(source), to.clone())])?;
        }
        // Additions at indices of one shape share a kernel, as far as it holds them.
        let is_like = |&one: &Id, &other: &Id| items.scatter_together(one, other);
        let mut waiting =
            Vec::from_iter(series.chunk_by(is_like).flat_map(|x| x.chunks(MAX_SCATTERS)));
        waiting.reverse();
        while let Some(together) = waiting.pop() {
            let parts = |&id: &Id| items[id].args[1..].split_last().expect("a scatter has values");
            let is_late = together.iter().any(|id| self.prefers_early_check(parts(id).1));
            self.late_buffers[to.buffer] |= is_late;
            let shape = &items[*parts(&together[0]).0].shape;
            let write = |builder: &mut KernelBuilder, own: IndexTerms| {
                together.iter().try_for_each(|id| {
                    let ((&values, positions), how) = (parts(id), items[*id].operation());
                    let add = matches!(how, Some(Operation::AddAt(AddAt(_, Combine::Add))));
                    let picked = builder.picked(source, positions, &own)?;
                    let (value, when) =
                        (builder.value(values, &own)?, builder.constant(Scalar::new(true))?);
                    builder.output(&to, &picked, |to| Output::Scatter { value, when, add, to })
                })
            };
            if together.len() == 1 {
                self.run_kernel(shape, (0..shape.len()).collect(), write)?;
                continue;
            }
            let mut builder = KernelBuilder::new(self, shape, 0, None);
            let own = builder.own_point();
            match write(&mut builder, own).and_then(|()| builder.finish()) {
                Ok(finished) => self.emit_kernel(finished),
                Err(_) => waiting.extend(together.chunks(together.len().div_ceil(2)).rev()),
            }
        }
        Ok(to.into())
    }

    /// Whether a kernel that only checks every index would take less time than the host's wait for it.
    pub(super) fn are_checks_cheap(&self) -> bool {
        let items = self.items;
        let bytes = items.checks.iter().try_fold(0_usize, |bytes, &id| {
            let mut index = items[id].args[0];
            while let Some(Operation::Map(Map::Cast(_))) = items[index].operation() {
                index = items[index].args[0];
            }
            let indices = self.resolve(index)?.elements;
            Some(bytes.saturating_add(indices.bytes()))
        });
        // A routine that can fail is a check too, and may need the result of a step that is made late.
        let mut operations = items.list.iter().filter_map(Item::operation);
        matches!(bytes, Some(1..WAIT_BYTES)) && !operations.any(Operation::is_fallible_routine)
    }

    /// Whether a step should leave these positions to a kernel that runs before all others. The
    /// host's wait then passes during the steps so far, and does not leave the GPU idle at the end.
    fn prefers_early_check(&self, positions: &[Id]) -> bool {
        let items = self.items;
        // A bin is checked as such, and then made a position.
        let is_checked =
            |id: &Id| items[*id].args.iter().chain([id]).any(|&id| items[id].is_checked());
        let latest = self.draft.steps.iter().rev().take(MAX_COVERING_STEPS);
        let bytes = latest.flat_map(|step| &step.touches).map(|touch| touch.elements.bytes());
        self.cheap_checks
            && positions.iter().any(is_checked)
            && bytes.fold(0, usize::saturating_add) > WAIT_BYTES
    }
}
