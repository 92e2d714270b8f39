//! The memory of a run under way, and the addresses in it.

use std::sync::Arc;

use smallvec::SmallVec;

use super::packing::{BlockOffset, Packing};
use super::steps::HolderUse;
use super::{Access, Reserve};
use crate::element::Scalar;
use crate::error::Result;
use crate::id::{AllocKind, Site};
use crate::ir::{Address, Buffer, Holder, Plan, Step};
use crate::runtime::device::{Allocation, Device};
use crate::runtime::order::Queue;

/// What a call's graph leaves out.
#[derive(Clone, Copy)]
pub(crate) struct RunInputs<'a> {
    /// Each of the caller's allocations, with the address that the plan's offsets count from.
    pub arrays: &'a [(&'a Allocation, Address)],
    pub parameters: &'a [&'a Scalar],
    /// Whether the results will only be downloaded, so that they need not be in device memory.
    pub for_download: bool,
    /// Whether other devices' arrays are [open to stores](super::peer_stores), and so kept off record.
    pub peers_are_open: bool,
    /// Where the memory comes from, if not from the device itself.
    pub reserve: Option<&'a Reserve>,
    pub site: Site,
}

pub(super) struct RunMemory<'a> {
    pub device: &'a Device,
    pub plan: &'a Plan,
    pub inputs: RunInputs<'a>,
    /// `None` where memory is got step by step.
    pub packing: Option<&'a Packing>,
    /// Those of the packing, or else one for each temporary.
    pub blocks: SmallVec<[Option<Arc<Allocation>>; 4]>,
    /// For the steps that have none in the packing. It serves the current step, or from the commit
    /// on all that are left, or with a packing all of them.
    pub shared_scratch: Option<Arc<Allocation>>,
}

impl RunMemory<'_> {
    #[inline]
    pub fn allocate(&self, bytes: usize) -> Result<Arc<Allocation>> {
        let RunInputs { reserve, site, .. } = self.inputs;
        Reserve::allocate(reserve, self.device, (AllocKind::Device, bytes), Queue::Compute, site)
    }

    /// Declares a use of a holder, which is given as its block and its address.
    #[inline]
    pub fn access<'m>(
        &self,
        (block, address): (&'m Allocation, Address),
        used: &HolderUse,
    ) -> Access<'m> {
        let mut access = Access::new(block, used.writes).touching(used.bytes);
        if let Some(region) = used.region {
            access = access.within(region.shifted(address.wrapping_sub(block.address()) as isize));
        }
        if used.overwrites {
            access = access.overwriting();
        }
        let is_open = self.inputs.peers_are_open && block.device() != self.device;
        if is_open { access.unordered() } else { access }
    }

    /// Gets the blocks of a packing, and says whether it could. Only results are worth releasing
    /// memory for, as the rest can also be got step by step.
    #[inline]
    pub fn allocate_packed(
        &mut self,
        packing: &Packing,
        library_bytes: usize,
        direct: bool,
    ) -> Result<bool> {
        let (device, site) = (self.device, self.inputs.site);
        let (&rest, results) = packing.blocks.split_last().expect("there is a block for the rest");
        for &bytes in results {
            let buffer = if direct { device.readback_buffer(site) } else { None };
            self.blocks.push(Some(buffer.map_or_else(|| self.allocate(bytes), Ok)?));
        }
        let spare =
            |bytes| if bytes == 0 { Ok(None) } else { device.allocate_if_room(bytes, site) };
        self.blocks.push(spare(rest)?);
        if rest > 0 && self.blocks[results.len()].is_none() {
            return Ok(false);
        }
        self.shared_scratch = spare(library_bytes)?;
        Ok(library_bytes == 0 || self.shared_scratch.is_some())
    }

    /// Gets some temporaries, where memory is got step by step.
    #[inline]
    pub fn allocate_temporaries(&mut self, numbers: &[usize]) -> Result<()> {
        for &number in numbers {
            self.blocks[number] = Some(self.allocate(self.plan.temporaries[number].bytes)?);
        }
        Ok(())
    }

    #[inline]
    pub fn place(&self, temporary: usize) -> BlockOffset {
        let own = BlockOffset { block: temporary, offset: 0 };
        self.packing.map_or(own, |packing| packing.temporaries[temporary])
    }

    #[inline]
    fn at(&self, place: BlockOffset) -> (&Allocation, Address) {
        let memory = self.blocks[place.block].as_ref().expect("a block outlives its uses");
        (memory, memory.address() + place.offset as Address)
    }

    #[inline]
    pub fn holder(&self, holder: Holder) -> (&Allocation, Address) {
        match holder {
            Holder::Array(number) => self.inputs.arrays[number],
            Holder::Temporary(number) => self.at(self.place(number)),
        }
    }

    /// The same, where a temporary's number is that of a block.
    #[inline]
    pub fn whole(&self, holder: Holder) -> (&Allocation, Address) {
        match holder {
            Holder::Array(number) => self.inputs.arrays[number],
            Holder::Temporary(block) => self.at(BlockOffset { block, offset: 0 }),
        }
    }

    #[inline]
    pub fn scratch(&self, step: usize) -> Option<(&Allocation, Address)> {
        match self.packing.and_then(|packing| packing.scratch[step]) {
            Some(place) => Some(self.at(place)),
            None => self.shared_scratch.as_deref().map(|memory| (memory, memory.address())),
        }
    }

    /// The address of the buffer of one of a step's touches.
    #[inline]
    pub fn buffer(&self, step: &Step, touch: usize) -> Address {
        let Buffer { holder, offset } = self.plan.buffers[step.touches[touch].elements.buffer];
        self.holder(holder).1.wrapping_add_signed(offset as i64)
    }

    /// The address of the first element of one of a step's touches.
    #[inline]
    pub fn start(&self, step: &Step, touch: usize) -> Address {
        self.buffer(step, touch).wrapping_add_signed(step.touches[touch].elements.start() as i64)
    }
}
