//! What is given up, step by step, before a call fails for lack of memory.

use std::cell::Cell;
use std::fmt::Write;

use super::{Allocator, Release};
use crate::backend::UnifiedBacking;
use crate::error::{Error, Result};
use crate::id::AllocKind;
use crate::id::Size;

/// Other threads can take what was released and drop it again, so the last step is repeated
/// while there is anything to release, but not for ever.
const MAX_ROUNDS: usize = 64;

/// How many live arrays an error names.
const NAMED: usize = 3;

impl Allocator {
    /// Runs a call that allocates inside the backend, releasing memory for as long as it helps.
    /// The caller holds no lock.
    pub fn with_memory<R>(
        &self,
        op: &'static str,
        attempt: impl FnMut() -> Result<R>,
    ) -> Result<R> {
        self.retry_releasing(op, &Cell::new(false), attempt).map_err(|error| match error {
            Error::OutOfMemory { .. } => self.out_of_memory(op, None),
            other => other,
        })
    }

    /// An attempt that fails says in `at_limit` whether the device's own limit refused it.
    pub fn retry_releasing<R>(
        &self,
        op: &'static str,
        at_limit: &Cell<bool>,
        mut attempt: impl FnMut() -> Result<R>,
    ) -> Result<R> {
        let mut round = 0;
        loop {
            // The first attempt nearly always succeeds, and must take no shared lock.
            let frees = if round == 0 { 0 } else { self.gpu_frees() };
            match attempt() {
                Err(Error::OutOfMemory { .. })
                    if self.release_more(op, at_limit.get(), round, frees)? => {}
                result => return result,
            }
            round += 1;
        }
    }

    /// Releases more than the last round did, and says whether another attempt is worth making.
    /// `frees` is the count from before the attempt that failed.
    #[cold]
    fn release_more(
        &self,
        op: &'static str,
        at_limit: bool,
        round: usize,
        frees: u64,
    ) -> Result<bool> {
        let _span =
            tracing::info_span!("memory_pressure", device = %self.context.id, op, round).entered();
        // Only this device's blocks count against its limit; a full GPU is every context's affair.
        let mut siblings = self.siblings.all();
        siblings.retain(|sibling| {
            !sibling.context.is_dead() && (!at_limit || std::ptr::eq(&**sibling, self))
        });
        if round > 2 {
            let releasable = siblings.iter().any(|sibling| sibling.unowned_bytes() > 0);
            if round > MAX_ROUNDS || !(releasable || self.gpu_frees() != frees) {
                return Ok(false);
            }
        }
        for sibling in siblings {
            match round {
                0 => sibling.mailbox.request(Release::DeviceBlocks),
                // Plans are given up for the limit only if some count against it.
                2.. if sibling.accounts.lock().charged > 0 => sibling.release_all(op)?,
                _ if at_limit => sibling.release(op, Release::Blocks)?,
                1 => sibling.release(op, Release::Everything)?,
                _ => sibling.release_all(op)?,
            }
        }
        self.context.check().map(|()| true)
    }

    /// Waits for the blocks that are pending now, then has the reclaimer free all that is finished.
    pub fn release(&self, op: &'static str, release: Release) -> Result<()> {
        for (_, points) in self.pending() {
            points.iter().try_for_each(|point| point.wait_or_dead(op))?;
        }
        self.mailbox.request(release);
        Ok(())
    }

    /// The same, for plans, modules and library handles too.
    pub fn release_all(&self, op: &'static str) -> Result<()> {
        self.handles.evict_all();
        self.streams.now().iter().try_for_each(|point| point.wait_or_dead(op))?;
        self.release(op, Release::Everything)
    }

    /// How many blocks all the contexts of this GPU have freed.
    fn gpu_frees(&self) -> u64 {
        self.siblings.all().iter().flat_map(|sibling| sibling.accounts.lock().frees).sum()
    }

    /// What is held but belongs to no array: dropped, being freed, or being allocated.
    fn unowned_bytes(&self) -> usize {
        let live: usize = self.live().iter().map(|live| live.bytes).sum();
        let accounts = self.accounts.lock();
        (accounts.held() - accounts.charged).saturating_sub(live)
    }

    pub fn out_of_memory(&self, op: &'static str, request: Option<(AllocKind, usize)>) -> Error {
        self.shortage(op, request, self.context.call(op, |backend| backend.free_memory()).ok())
    }

    /// The error, from what is known without the backend and from the free bytes, if given.
    pub fn shortage(
        &self,
        op: &'static str,
        request: Option<(AllocKind, usize)>,
        free: Option<usize>,
    ) -> Error {
        let live = self.live();
        let mut details = match request {
            Some((kind, bytes)) => format!("{} of {kind} memory was asked for", Size(bytes)),
            None => "a CUDA library could not allocate".to_owned(),
        };
        // Writing to a string cannot fail.
        let _ = write!(details, "; arrays hold {}", Size(live.iter().map(|live| live.bytes).sum()));
        if let Some(limit) = self.accounts.lock().limit {
            let _ = write!(details, " of a limit of {}", Size(limit));
        }
        if let Some(free) = free {
            let total = self.context.info().total_memory;
            let _ = write!(details, ", and the device has {} free of {}", Size(free), Size(total));
            let migrates = self.context.info().unified == UnifiedBacking::Migrating;
            if migrates
                && request.is_some_and(|(kind, bytes)| kind == AllocKind::Unified && bytes > free)
            {
                details += ". Unified memory past that needs `set_unified_oversubscription`";
            }
        }
        for (place, live) in live.iter().take(NAMED).enumerate() {
            let _ = write!(details, "{}{live}", if place == 0 { ". The largest: " } else { "; " });
        }
        let requested = request.map(|(_, bytes)| bytes);
        Error::OutOfMemory { op, device: self.context.id, requested, details }
    }
}
