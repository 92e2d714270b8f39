//! Memory that is got ahead, for work in several parts that must not run out of it half way.
//!
//! The work is first *rehearsed*: it gets and releases memory, kernels and library plans as it will
//! later, and queues nothing. The reserve keeps all that, and hands the same blocks out again in the
//! same order. A block serves one need after another, as its record of uses orders them.

use std::cell::{Cell, RefCell};
use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::steps::Tool;
use crate::error::Result;
use crate::id::{AllocKind, Site};
use crate::ir::Plan;
use crate::runtime::device::{Allocation, Device};
use crate::runtime::order::Queue;

type StepKey = (u64, *const Plan, usize);

#[derive(Default)]
pub(crate) struct Reserve {
    /// Each with its size. One that nothing else holds is free.
    blocks: RefCell<Vec<(Arc<Allocation>, usize)>>,
    /// For each need of the rehearsal, the block that served it.
    served_by: RefCell<Vec<usize>>,
    /// How many needs have been met since the rehearsal, or `None` during it.
    met: Cell<Option<usize>>,
    /// By device, plan and step. Holding the plan keeps any other from getting its address.
    tools: RefCell<FxHashMap<StepKey, (Arc<Plan>, Tool)>>,
}

impl Reserve {
    pub fn is_rehearsing(&self) -> bool {
        self.met.get().is_none()
    }

    pub fn end_rehearsal(&self) {
        self.met.set(Some(0));
    }

    /// The tool that `get` gave when the step was first met. The device's caches may have let go of
    /// it since, and making it again could fail.
    pub(super) fn tool(
        &self,
        (device, plan, step): (&Device, &Arc<Plan>, usize),
        get: impl FnOnce() -> Result<Tool>,
    ) -> Result<Tool> {
        Ok(match self.tools.borrow_mut().entry((device.serial(), Arc::as_ptr(plan), step)) {
            Entry::Occupied(held) => held.get().1.clone(),
            Entry::Vacant(place) => place.insert((plan.clone(), get()?)).1.clone(),
        })
    }

    /// As [`Device::allocate`], from the reserve if there is one.
    #[inline]
    pub fn allocate(
        reserve: Option<&Self>,
        device: &Device,
        (kind, bytes): (AllocKind, usize),
        queue: Queue,
        site: Site,
    ) -> Result<Arc<Allocation>> {
        let new = || device.allocate(kind, bytes, queue, site);
        let Some(reserve) = reserve else { return new() };
        let (mut blocks, mut served_by) =
            (reserve.blocks.borrow_mut(), reserve.served_by.borrow_mut());
        let is_free = |(block, _): &(Arc<Allocation>, usize)| {
            Arc::strong_count(block) == 1 && block.device() == device && block.kind() == kind
        };
        if let Some(met) = reserve.met.get() {
            reserve.met.set(Some(met + 1));
            // Needs can differ from the rehearsal's only if another thread changes a route meanwhile.
            let own = served_by.get(met).map(|&at| &blocks[at]);
            let own = own.filter(|own| is_free(own) && own.1 >= bytes);
            return own.map_or_else(new, |own| Ok(own.0.clone()));
        }
        // The smallest free block that fits serves, or else a larger one replaces the largest.
        let free = (0..blocks.len()).filter(|&at| is_free(&blocks[at]));
        let best = free.min_by_key(|&at| (blocks[at].1 < bytes, blocks[at].1.abs_diff(bytes)));
        let at = best.unwrap_or(blocks.len());
        if blocks.get(at).is_none_or(|block| block.1 < bytes) {
            best.into_iter().for_each(|at| drop(blocks.remove(at)));
            blocks.insert(at, (new()?, bytes));
        }
        served_by.push(at);
        Ok(blocks[at].0.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::{Failure, spy};
    use crate::ir::Tuning;
    use crate::plan::tests::passes::{array, plan_for};
    use crate::prelude::*;

    #[test]
    fn a_rehearsed_step_keeps_its_tool_when_the_caches_are_emptied() {
        let (device, reserve, x) =
            (Device::host().unwrap(), Reserve::default(), array::<f32>(&[2, 2]));
        let plan = Arc::new(plan_for(&[&(&x).matmul(&x)], Tuning::default()));
        let tool =
            |step| reserve.tool((&device, &plan, step), || device.blas("test").map(Tool::Blas));
        tool(0).unwrap();
        reserve.end_rehearsal();
        device.reclaim().unwrap();
        spy::watch(device.id(), |call| {
            if call.name == "create_blas" { Err(Failure::OutOfMemory) } else { Ok(()) }
        });
        assert!(tool(0).is_ok() && tool(1).is_err());
    }
}
