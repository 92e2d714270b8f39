//! Memory that is got ahead, for work in several parts that must not run out of it half way.
//!
//! The work is first *rehearsed*: it gets and releases memory, kernels and library plans as it will
//! later, and queues nothing. The reserve keeps all that, and hands the same blocks out again in the
//! same order. A block serves one need after another, as its record of uses orders them.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use super::steps::Tool;
use crate::error::Result;
use crate::id::{AllocKind, Site};
use crate::runtime::device::{Allocation, Device};
use crate::runtime::order::Queue;

#[derive(Default)]
pub(crate) struct Reserve {
    /// Each with its size. One that nothing else holds is free.
    blocks: RefCell<Vec<(Arc<Allocation>, usize)>>,
    /// For each need of the rehearsal, the block that served it.
    served_by: RefCell<Vec<usize>>,
    /// How many needs have been met since the rehearsal, or `None` during it.
    met: Cell<Option<usize>>,
    tools: RefCell<Vec<Tool>>,
}

impl Reserve {
    pub fn is_rehearsing(&self) -> bool {
        self.met.get().is_none()
    }

    pub fn end_rehearsal(&self) {
        self.met.set(Some(0));
    }

    /// Keeps a kernel or a library's plan from being evicted.
    pub(super) fn hold(&self, tool: Tool) {
        self.tools.borrow_mut().push(tool);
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
