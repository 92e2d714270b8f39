//! How other threads reach a device's reclaimer.
//!
//! Waking a thread costs fifty times a send, so a drop wakes the reclaimer only if it sleeps. The
//! reclaimer sets `asleep`, looks once more for drops, and only then waits. A drop sends its block
//! and then reads `asleep`. A fence on each side means that at least one sees the other.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};

use super::{Block, Deleter};
use crate::backend::Handle;
use crate::runtime::process::shutdown;
use crate::runtime::sync::atomic::Ordering::{Relaxed, SeqCst};
use crate::runtime::sync::atomic::{AtomicBool, fence};
use crate::runtime::sync::{Condvar, Mutex};

/// Something to release, other than a block of our own.
pub(in crate::runtime) enum Disposal {
    Handle(Box<dyn Handle>),
    Foreign(Arc<Block>, Deleter),
}

/// How much a thread asks the reclaimer to release, of what has finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::runtime) enum Release {
    /// Blocks of device memory.
    DeviceBlocks,
    /// Blocks of every kind.
    Blocks,
    /// Modules and plans too, and the pool's spare memory.
    Everything,
}

/// Aligned, since every drop on every thread reads it, and its neighbours may be written as often.
#[repr(align(128))]
pub(in crate::runtime) struct Mailbox {
    sender: Sender<Disposal>,
    pub disposals: Receiver<Disposal>,
    asleep: AtomicBool,
    state: Mutex<MailboxState>,
    changed: Condvar,
}

#[derive(Default)]
struct MailboxState {
    woken: bool,
    closing: bool,
    /// The most that any waiting thread has asked for.
    wanted: Option<Release>,
    /// Requests are numbered, and served in order.
    asked: u64,
    served: u64,
}

/// What the reclaimer has been told to do.
pub(in crate::runtime) struct Orders {
    pub closing: bool,
    pub release: Option<Release>,
    pub number: u64,
}

impl Default for Mailbox {
    fn default() -> Self {
        let (sender, disposals) = crossbeam_channel::unbounded();
        let (state, changed) = Default::default();
        Self { sender, disposals, asleep: AtomicBool::new(false), state, changed }
    }
}

impl Mailbox {
    pub fn post(&self, disposal: Disposal) {
        if shutdown::is_forked() {
            // A deleter must not run, nor be dropped, in a forked child.
            return std::mem::forget(disposal);
        }
        // The mailbox holds the receiver, so this cannot fail.
        let _ = self.sender.send(disposal);
        self.wake();
    }

    /// Wakes the reclaimer if it is asleep. Call it after posting.
    #[inline]
    pub fn wake(&self) {
        fence(SeqCst);
        if self.asleep.load(Relaxed) && self.asleep.swap(false, Relaxed) {
            self.tell(|state| state.woken = true);
        }
    }

    /// Says that the device's last user is gone. It does not wait.
    pub fn close(&self) {
        if !shutdown::is_forked() {
            self.tell(|state| (state.closing, state.woken) = (true, true));
        }
    }

    /// Waits until the reclaimer has made a whole pass that began after this call.
    pub fn request(&self, release: Release) {
        let mut state = self.state.lock();
        state.asked += 1;
        state.wanted = state.wanted.max(Some(release));
        let number = state.asked;
        self.changed.notify_all();
        while state.served < number {
            state = self.changed.wait(state, None);
        }
    }

    pub fn orders(&self) -> Orders {
        let mut state = self.state.lock();
        state.woken = false;
        Orders { closing: state.closing, release: state.wanted.take(), number: state.asked }
    }

    /// Answers the requests up to `number`; `u64::MAX` answers all that will ever come.
    pub fn served(&self, number: u64) {
        self.tell(|state| state.served = number);
    }

    /// Pauses without setting `asleep`: only a request or the close cuts it short.
    pub fn pause(&self, time: Duration) {
        self.wait(Some(time));
    }

    /// Sleeps until something is dropped, or for `timeout`.
    pub fn sleep(&self, timeout: Option<Duration>, has_unseen_drop: impl FnOnce() -> bool) {
        self.asleep.store(true, Relaxed);
        fence(SeqCst);
        if self.disposals.is_empty() && !has_unseen_drop() {
            self.wait(timeout);
        }
        self.asleep.store(false, Relaxed);
    }

    fn wait(&self, timeout: Option<Duration>) {
        let state = self.state.lock();
        if !state.woken && state.wanted.is_none() {
            drop(self.changed.wait(state, timeout));
        }
    }

    fn tell(&self, change: impl FnOnce(&mut MailboxState)) {
        change(&mut self.state.lock());
        self.changed.notify_all();
    }
}

/// A module, an FFT plan or another library handle. Dropping it sends it to the reclaimer.
pub(in crate::runtime) struct OwnedHandle {
    handle: ManuallyDrop<Box<dyn Handle>>,
    mailbox: Arc<Mailbox>,
}

impl OwnedHandle {
    pub fn new(handle: Box<dyn Handle>, mailbox: &Arc<Mailbox>) -> Self {
        Self { handle: ManuallyDrop::new(handle), mailbox: mailbox.clone() }
    }
}

impl Deref for OwnedHandle {
    type Target = dyn Handle;

    fn deref(&self) -> &dyn Handle {
        &**self.handle
    }
}

impl DerefMut for OwnedHandle {
    fn deref_mut(&mut self) -> &mut dyn Handle {
        &mut **self.handle
    }
}

impl Drop for OwnedHandle {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        self.mailbox.post(Disposal::Handle(unsafe { ManuallyDrop::take(&mut self.handle) }));
    }
}
