//! Whether the hardware has room for a block, in the cases where the driver would not say no.
//!
//! The driver grants unified memory far beyond what a GPU has, and some GPUs then hang. Pages that
//! were never touched do not show in the free memory, so the accounts count too.

use std::cell::Cell;

use super::Allocator;
use crate::backend::UnifiedBacking;
use crate::backend::host::physical_memory;
use crate::error::{Error, Result};
use crate::id::Size;
use crate::id::{AllocKind, Backend};

impl Allocator {
    /// Whether blocks of this kind lie in the host's memory for good, and never in the device's.
    pub(super) fn stays_on_host(&self, kind: AllocKind) -> bool {
        match kind {
            AllocKind::Device => false,
            AllocKind::Unified => self.context.info().unified == UnifiedBacking::Pinned,
            AllocKind::HostPinned => true,
        }
    }

    /// The most that one block of this kind could ever be.
    pub(super) fn capacity(&self, kind: AllocKind) -> usize {
        let accounts = self.accounts.lock();
        let on_device = self.context.info().total_memory;
        let spills = accounts.oversubscribe && self.context.id.backend == Backend::Cuda;
        let physical = match kind {
            _ if self.stays_on_host(kind) => physical_memory(),
            AllocKind::Unified if spills => on_device.saturating_add(physical_memory()),
            _ => on_device,
        };
        physical.min(accounts.limit.unwrap_or(usize::MAX))
    }

    /// The bytes of device memory, and of unified memory that must fit beside it, over all the
    /// contexts of this GPU.
    fn held_on_gpu(&self) -> (usize, usize) {
        let (mut device, mut unified) = (0, 0);
        for sibling in self.siblings.all().iter().filter(|sibling| !sibling.context.is_dead()) {
            let accounts = sibling.accounts.lock();
            device += accounts.held_of(AllocKind::Device);
            if !accounts.oversubscribe && !self.stays_on_host(AllocKind::Unified) {
                unified += accounts.held_of(AllocKind::Unified);
            }
        }
        (device, unified)
    }

    /// Whether this is a host device whose blocks and plans add up to more than the machine has.
    pub(super) fn exceeds_the_host(&self) -> bool {
        self.context.id.backend == Backend::Host && self.accounts.lock().held() > physical_memory()
    }

    /// Whether a block that the accounts already count may be allocated. Device memory may not take
    /// the room that untouched unified pages will need.
    pub(super) fn has_room(&self, kind: AllocKind, bytes: usize, op: &'static str) -> Result<bool> {
        if self.exceeds_the_host() {
            return Ok(false);
        }
        if self.stays_on_host(kind) {
            return Ok(true);
        }
        let (info, (device, unified)) = (self.context.info(), self.held_on_gpu());
        let fits = device + unified <= info.total_memory;
        if kind == AllocKind::Device || self.accounts.lock().oversubscribe {
            return Ok(fits || unified == 0);
        }
        if !fits || info.unified == UnifiedBacking::Integrated {
            return Ok(fits);
        }
        Ok(bytes <= self.context.call(op, |backend| backend.free_memory())?)
    }

    /// Whether using unified memory of `owner`'s moves its pages into this device's memory, where
    /// the accounts do not count them.
    pub fn draws_pages_from(&self, owner: &Self) -> bool {
        self.context.id.backend == Backend::Cuda
            && self.context.id.ordinal != owner.context.id.ordinal
            && self.context.info().unified == UnifiedBacking::Migrating
    }

    /// Makes room for work that draws `bytes` of other GPUs' unified memory here, or refuses it.
    pub fn make_room_for_pages(&self, bytes: usize, op: &'static str) -> Result<()> {
        if self.accounts.lock().oversubscribe {
            return Ok(());
        }
        let total = self.context.info().total_memory;
        let check = || {
            let (device, unified) = self.held_on_gpu();
            if device + unified + bytes <= total {
                return Ok(());
            }
            let details = format!(
                "the work moves {} of another GPU's unified memory here, and arrays hold {} of \
                 this GPU's {}. Work on smaller parts, or allow it with \
                 `set_unified_oversubscription`",
                Size(bytes),
                Size(device + unified),
                Size(total),
            );
            Err(Error::OutOfMemory { op, device: self.context.id, requested: Some(bytes), details })
        };
        if bytes > total { check() } else { self.retry_releasing(op, &Cell::new(false), check) }
    }
}
