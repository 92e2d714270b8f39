//! The standard library's locks, without poisoning. The crate uses no others.
//!
//! No invariant is broken while one of our locks is held, and `Drop` must not panic. So a thread
//! that panics under a lock leaves it usable.

pub use std::sync::MutexGuard;
use std::sync::{LockResult, PoisonError, RwLockReadGuard, RwLockWriteGuard};
use std::time::Duration;

fn unpoisoned<T>(locked: LockResult<T>) -> T {
    locked.unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
pub(crate) struct Mutex<T>(std::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(std::sync::Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        unpoisoned(self.0.lock())
    }
}

pub(crate) struct RwLock<T>(std::sync::RwLock<T>);

impl<T> RwLock<T> {
    pub const fn new(value: T) -> Self {
        Self(std::sync::RwLock::new(value))
    }

    pub fn read(&self) -> RwLockReadGuard<'_, T> {
        unpoisoned(self.0.read())
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, T> {
        unpoisoned(self.0.write())
    }
}

#[derive(Default)]
pub(crate) struct Condvar(std::sync::Condvar);

impl Condvar {
    pub const fn new() -> Self {
        Self(std::sync::Condvar::new())
    }

    /// Waits for a notification, or for `timeout` if there is one. It can also wake for no reason.
    pub fn wait<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        timeout: Option<Duration>,
    ) -> MutexGuard<'a, T> {
        match timeout {
            Some(time) => unpoisoned(self.0.wait_timeout(guard, time)).0,
            None => unpoisoned(self.0.wait(guard)),
        }
    }

    pub fn notify_all(&self) {
        self.0.notify_all();
    }
}
