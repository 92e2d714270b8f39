//! The thread that makes all of a device's frees.
//!
//! It never waits for a stream while the device is open: it polls, frees what has finished, and
//! comes back for the rest. So one slow stream holds up no other block.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;

use super::free_rule::{DroppedFacts, KEEP_POOLED, Verdict, verdict};
use super::{Allocator, Block, Deleter, Disposal, Release};
use crate::backend::host::physical_memory;
use crate::backend::{Context, Failure, Handle, Heap, Outcome};
use crate::error::{Error, Result};
use crate::runtime::order::{self, BoundContext, Point};
use crate::runtime::sync::atomic::AtomicU64;
use crate::runtime::sync::atomic::Ordering::Relaxed;
use crate::runtime::sync::{self, Mutex};

const OP: &str = "reclaim";
/// The time between passes while drops keep coming or work is outstanding.
const TICK: Duration = Duration::from_millis(20);
/// How long a closing device waits for its GPU to go idle before it stalls it anyway.
const CLOSING_PATIENCE: Duration = Duration::from_secs(2);
/// Retired modules and plans past this number are destroyed even on a busy GPU.
const MAX_RETIRED: usize = 64;

/// What the reclaimer has done. Aligned, so that counting does not slow the device's users.
#[derive(Default)]
#[repr(align(128))]
pub(in crate::runtime) struct ReclaimerCounters {
    pub passes: AtomicU64,
    pub destroyed: AtomicU64,
    /// How many calls have failed, and the latest error.
    pub errors: Mutex<(u64, Option<Error>)>,
}

impl ReclaimerCounters {
    /// Counts and logs an error of the reclaimer's, which has no caller to return it to.
    fn report(&self, error: &Error) {
        if !matches!(error, Error::Exiting) {
            tracing::error!(%error, "the reclaimer failed");
            let mut errors = self.errors.lock();
            *errors = (errors.0 + 1, Some(error.clone()));
        }
    }
}

pub(in crate::runtime) fn spawn_reclaimer(memory: &Arc<Allocator>) -> Result<()> {
    let reclaimer = Reclaimer {
        memory: memory.clone(),
        retired: Vec::new(),
        foreign: Vec::new(),
        deleters: None,
        reused: 0,
        trim_at: None,
    };
    let name = format!("reclaim {}", memory.context.id);
    sync::spawn(name, move || reclaimer.run()).map_err(|error| no_thread(memory, &error))
}

fn no_thread(memory: &Allocator, error: &std::io::Error) -> Error {
    Failure::call("starting a thread", error.to_string()).into_error("open", memory.context.id)
}

struct Reclaimer {
    memory: Arc<Allocator>,
    /// Modules and plans, each with all the work that was queued when it arrived.
    retired: Vec<(Box<dyn Handle>, Vec<Point>)>,
    foreign: Vec<(Arc<Block>, Deleter)>,
    deleters: Option<(Sender<Deleter>, thread::JoinHandle<()>)>,
    /// The count of reused blocks at the last pass, by which it sees that the device is busy.
    reused: u64,
    /// When to trim the pool, if it has been given memory that may not have been asked for again.
    trim_at: Option<Instant>,
}

/// What one look through the block caches has found.
#[derive(Default)]
struct Sweep {
    /// The blocks to free, which are out of the caches.
    chosen: Vec<Arc<Block>>,
    /// Whether a block is newly dropped or still in use, so that the next pass should come soon.
    busy: bool,
    /// Whether a block would be freed if the GPU were idle.
    waits_for_idle: bool,
    /// When the first block that stays cached expires.
    due: Option<Instant>,
}

/// When the next pass is due.
enum Next {
    Tick,
    At(Instant),
    OnDrop,
}

impl Reclaimer {
    fn run(mut self) {
        let memory = self.memory.clone();
        self.report(memory.context.call(OP, |backend| backend.enter_background()));
        let mut closing_since = None;
        loop {
            let orders = memory.mailbox.orders();
            memory.counters.passes.fetch_add(1, Relaxed);
            if orders.closing {
                let since = *closing_since.get_or_insert_with(Instant::now);
                if orders.release.is_some() || since.elapsed() > CLOSING_PATIENCE || self.is_idle()
                {
                    break;
                }
            }
            let next = self.pass(orders.release);
            if orders.release.is_some() {
                memory.mailbox.served(orders.number);
            }
            let has_unseen_drop = || memory.block_caches().any(|cache| cache.has_unseen_drop());
            match next {
                _ if orders.closing => memory.mailbox.pause(TICK),
                Next::Tick => memory.mailbox.pause(TICK),
                Next::At(due) => {
                    memory.mailbox.sleep(
                        Some(due.saturating_duration_since(Instant::now())),
                        has_unseen_drop,
                    );
                }
                Next::OnDrop => memory.mailbox.sleep(None, has_unseen_drop),
            }
        }
        self.close();
    }

    fn pass(&mut self, release: Option<Release>) -> Next {
        for disposal in self.memory.mailbox.disposals.try_iter() {
            match disposal {
                Disposal::Handle(handle) => self.retired.push((handle, self.memory.streams.now())),
                Disposal::Foreign(block, deleter) => self.foreign.push((block, deleter)),
            }
        }
        if self.memory.context.check().is_err() {
            self.abandon();
            return Next::OnDrop;
        }
        let pending = self.memory.pending().into_iter().map(|(_, points)| points);
        let foreign = self.foreign.iter().map(|(block, _)| block.unfinished(true));
        let points: Vec<Point> = pending.chain(foreign).flatten().collect();
        let retired = self.retired.iter().flat_map(|(_, points)| points);
        self.report(order::try_poll(points.iter().chain(retired)));

        self.hand_back_foreign();
        self.destroy_retired(release);
        if release == Some(Release::Everything) {
            let unused = self.memory.readbacks.lock().take_unused();
            unused.iter().for_each(|block| _ = self.give_back(block));
        }
        let next = self.free_blocks(release);
        if self.retired.is_empty() && self.foreign.is_empty() { next } else { Next::Tick }
    }

    /// Takes the blocks that [`verdict`] says to free out of the caches.
    fn sweep(&self, now: Instant, release: Option<Release>, gpu_is_idle: bool) -> Sweep {
        let total = self.memory.context.info().total_memory;
        // What is left of the cache's room, for device memory and for the other kinds.
        let mut room = [total / 4, total.min(physical_memory()) / 8];
        let mut found = Sweep::default();
        for cache in self.memory.block_caches() {
            cache.open().remove(&mut found.chosen, |dropped| {
                let block = &dropped.block;
                let room = &mut room[usize::from(block.kind().is_host_visible())];
                found.busy |= dropped.seen.is_none();
                let facts = DroppedFacts {
                    in_use: !block.is_unused(),
                    heap: block.heap,
                    retired: block.is_retired(),
                    age: now - *dropped.seen.get_or_insert(now),
                    fits_in_cache: block.bytes <= *room,
                };
                match verdict(facts, release, gpu_is_idle) {
                    Verdict::Free => return true,
                    Verdict::WaitForWork => found.busy = true,
                    Verdict::WaitForIdleGpu => {
                        found.waits_for_idle = true;
                        *room = room.saturating_sub(block.bytes);
                    }
                    Verdict::KeepFor(time) => {
                        found.due = found.due.into_iter().chain([now + time]).min();
                        *room = room.saturating_sub(block.bytes);
                    }
                }
                false
            });
        }
        found
    }

    fn free_blocks(&mut self, release: Option<Release>) -> Next {
        let now = Instant::now();
        let Sweep { mut chosen, mut busy, waits_for_idle, due } = self.sweep(now, release, false);
        // Finding out whether the GPU is idle takes backend calls, so it is done only when needed.
        if waits_for_idle && self.is_idle() {
            chosen.extend(self.sweep(now, release, true).chosen);
        }
        for block in &chosen {
            self.free(block);
        }
        // Under pressure the pool is about to be asked for the memory again.
        if chosen.iter().any(|block| block.heap == Heap::Pool) {
            self.trim_at = Some(if release.is_some() { now + KEEP_POOLED } else { now });
        }
        if release == Some(Release::Everything) || self.trim_at.is_some_and(|due| due <= now) {
            self.trim_at = None;
            self.retry_once(|backend| backend.trim());
        }
        let reuses = self.memory.reuses();
        busy |= std::mem::replace(&mut self.reused, reuses) != reuses;
        if busy || waits_for_idle {
            return Next::Tick;
        }
        due.into_iter().chain(self.trim_at).min().map_or(Next::OnDrop, Next::At)
    }

    /// Frees a block that is unused and in no cache.
    fn free(&self, block: &Arc<Block>) {
        let freed = self.give_back(block);
        let mut accounts = self.memory.accounts.lock();
        if freed { accounts.record_free(block) } else { accounts.write_off(block) }
    }

    /// The same without the accounts. It says whether the backend took the block.
    fn give_back(&self, block: &Block) -> bool {
        // SAFETY: the block came from this context and this heap, and all its uses are over.
        self.retry_once(|backend| unsafe { backend.free(block.heap, block.address) })
    }

    fn destroy_retired(&mut self, release: Option<Release>) {
        let forced = release == Some(Release::Everything) || self.retired.len() > MAX_RETIRED;
        if self.retired.is_empty() || !(forced || self.is_idle()) {
            return;
        }
        for (handle, points) in std::mem::take(&mut self.retired) {
            // Destroying waits for the GPU anyway, so under pressure this may wait too.
            let over =
                |point: &Point| point.has_ended() || (forced && point.wait_or_dead(OP).is_ok());
            if points.iter().all(over) {
                // SAFETY: the handle is this context's, and all work that could use it has run.
                let destroy = |bound: BoundContext| bound.check(unsafe { bound.destroy(handle) });
                if self.succeeds(bind(&self.memory).and_then(destroy)) {
                    self.memory.counters.destroyed.fetch_add(1, Relaxed);
                }
            } else {
                self.retired.push((handle, points));
            }
        }
    }

    /// Passes finished foreign blocks' deleters to a thread for which nobody waits, as a deleter
    /// may need a lock, such as Python's, that a thread waiting for the reclaimer holds.
    fn hand_back_foreign(&mut self) {
        if self.deleters.is_none() && !self.foreign.is_empty() {
            let (sender, receiver) = crossbeam_channel::unbounded();
            let memory = self.memory.clone();
            let thread = thread::Builder::new().name(format!("delete {}", memory.context.id));
            match thread.spawn(move || receiver.iter().for_each(|deleter| delete(&memory, deleter)))
            {
                Ok(thread) => self.deleters = Some((sender, thread)),
                Err(error) => self.report(Err(no_thread(&self.memory, &error))),
            }
        }
        if let Some((sender, _)) = &self.deleters {
            for (_, deleter) in self.foreign.extract_if(.., |(block, _)| block.is_unused()) {
                // The receiver lives until the sender is dropped.
                let _ = sender.send(deleter);
            }
        }
    }

    /// Whether no context of any GPU has work outstanding, so that a free would stall nothing. For a
    /// host device only its own work counts.
    fn is_idle(&self) -> bool {
        let ends = |all: Vec<Arc<Allocator>>| -> Vec<Point> {
            all.iter().flat_map(|memory| memory.streams.now()).collect()
        };
        let (own, others) = (ends(self.memory.siblings.all()), ends(self.memory.other_gpus()));
        self.report(order::try_poll(&own));
        // Another GPU's failures are not this reclaimer's to report.
        order::poll(&others);
        own.iter().chain(&others).all(Point::has_ended)
    }

    /// Forgets all that was dropped, without a backend call: the context is gone.
    fn abandon(&mut self) {
        let mut blocks = Vec::new();
        self.memory.block_caches().for_each(|cache| cache.open().remove(&mut blocks, |_| true));
        let mut accounts = self.memory.accounts.lock();
        blocks.iter().for_each(|block| accounts.write_off(block));
        self.retired.clear();
        self.foreign.drain(..).for_each(std::mem::forget);
    }

    /// Releases everything, once the device has no user left.
    fn close(&mut self) {
        let memory = self.memory.clone();
        memory.handles.evict_all();
        // Plans go before the streams that they are bound to.
        self.pass(Some(Release::Everything));
        let mut closed = true;
        for stream in memory.streams.iter() {
            // SAFETY: no handle to the device is left, or it is dead, so nothing can be submitted.
            closed &= unsafe { stream.close(&|error| memory.counters.report(error)) }.is_ok();
        }
        loop {
            // Other devices' streams can still be using this one's blocks.
            self.pass(Some(Release::Everything));
            if memory.dropped_bytes() == 0 && self.retired.is_empty() && self.foreign.is_empty() {
                break;
            }
            sync::sleep(TICK);
        }
        if let Some((sender, thread)) = self.deleters.take() {
            // Nobody may wait for a deleter. Without any, a request also gets the context's memory.
            memory.mailbox.served(u64::MAX);
            drop(sender);
            // Deleters' panics are caught inside the thread.
            let _ = thread.join();
        }
        if closed && memory.context.check().is_ok() {
            // SAFETY: the blocks, objects and streams are released, and nobody can bind again.
            self.report(unsafe { memory.context.close() });
        }
    }

    fn retry_once(&self, call: impl FnMut(&dyn Context) -> Outcome<()>) -> bool {
        self.memory.context.retry_once(&|error| self.memory.counters.report(error), call).is_ok()
    }

    fn succeeds(&self, result: Result<()>) -> bool {
        result.map_err(|error| self.memory.counters.report(&error)).is_ok()
    }

    fn report(&self, result: Result<()>) {
        self.succeeds(result);
    }
}

impl Drop for Reclaimer {
    /// However the thread ends, nobody is left waiting for it.
    fn drop(&mut self) {
        self.memory.mailbox.served(u64::MAX);
    }
}

/// Binds the context for something that can be done only once.
fn bind(memory: &Allocator) -> Result<BoundContext<'_>> {
    memory
        .context
        .bind(OP)
        .inspect_err(|error| memory.counters.report(error))
        .or_else(|_| memory.context.bind(OP))
}

fn delete(memory: &Allocator, deleter: Deleter) {
    match bind(memory) {
        Ok(bound) => {
            // The deleter's calls come at a time of our choosing, so they must spare captures too.
            if let Err(error) = bound.check(bound.enter_background()) {
                memory.counters.report(&error);
            }
            if catch_unwind(AssertUnwindSafe(deleter)).is_err() {
                memory.counters.report(&Error::invalid(OP, "a foreign array's deleter panicked"));
            }
        }
        // Its memory went with the context, and freeing it now could free someone else's.
        _ => std::mem::forget(deleter),
    }
}
