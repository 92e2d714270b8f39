//! A device's memory: where blocks come from, and how each gets from a drop to its free.
//!
//! # Terms
//!
//! | Term | Meaning |
//! |---|---|
//! | block | One allocation of the backend's, with the record of the work that uses it: [`Block`] |
//! | heap | The allocator that a block came from: [`Heap`](crate::backend::Heap) |
//! | lane | The number that picks a thread's streams and its block cache on every device |
//! | dropped | A block that no array has. It is *pending* until it is unused, and then *cached* |
//! | unused | Every recorded use has ended, as [`order`](super::order) defines that |
//! | retired | A block that no array may have again, or a handle that waits to be destroyed |
//! | reclaimer | The one thread of a device that frees its blocks and destroys its handles |
//!
//! # From a drop to its free
//!
//! 1. While an array lives, each submission that touches it calls [`Block::try_use`], which records
//!    the stream and the ticket. Submitting needs the array, so a dropped block gets no new use.
//! 2. The last holder drops the `Allocation`, on any thread. That calls [`Allocator::take_back`],
//!    which sends the block down its lane's channel ([`BlockCache::post`]) and wakes the reclaimer
//!    if it sleeps ([`Mailbox::wake`]). It makes no backend call.
//! 3. Whoever next looks into that cache moves the block from the channel to a bin
//!    ([`BlockCache::open`]). It leaves the bin once, under the bin's lock, by step 4 or step 6.
//! 4. [`Allocator::allocate`] may give it to a new array, if the stream that will use it follows
//!    all earlier uses ([`Block::try_adopt`]). The record stays with the block. Back to step 1.
//! 5. Otherwise `Reclaimer::pass` polls the streams that the block names ([`try_poll`]). It does
//!    not wait for them, so a slow stream holds up no other block.
//! 6. `Reclaimer::sweep` asks [`verdict`] about each block. That says `Free` only of an unused one.
//! 7. `Reclaimer::free` binds the owner's context, frees the block by the call that matches its
//!    heap, and tells [`Accounts::record_free`].
//!
//! Other code's memory and library handles go by [`Mailbox::post`] instead of step 2, and end in
//! `Reclaimer::hand_back_foreign` and `Reclaimer::destroy_retired`. A thread that is short of
//! memory hastens steps 5 to 7 through [`Allocator::retry_releasing`].
//!
//! [`Accounts::record_free`]: accounts::Accounts::record_free
//! [`BlockCache::open`]: block_cache::BlockCache::open
//! [`BlockCache::post`]: block_cache::BlockCache::post
//! [`try_poll`]: super::order::try_poll
//! [`verdict`]: free_rule::verdict

mod accounts;
mod allocate;
mod allocator;
mod block;
mod block_cache;
mod charge;
mod free_rule;
mod mailbox;
mod out_of_memory;
mod readbacks;
mod reclaimer;
mod report;
mod residency;
mod room;

pub(super) use allocator::{Allocator, Evict, Siblings};
pub(super) use block::{Block, Deleter};
pub(super) use charge::Charge;
pub(super) use mailbox::{Disposal, Mailbox, OwnedHandle, Release};
pub(super) use readbacks::{READBACK_BYTES, Readbacks};
pub(super) use reclaimer::spawn_reclaimer;
pub use report::LiveAllocation;
pub(super) use residency::{Processors, Ranges, Residency, Visit};
