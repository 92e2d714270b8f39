//! Memory that a library allocates for itself, but that counts against the device's limit.

use std::cell::Cell;
use std::sync::{Arc, Weak};

use super::Allocator;
use crate::backend::Failure;
use crate::error::{Error, Result};
use crate::id::AllocKind;

/// Some bytes of a device's limit, which go back when this is dropped.
pub(in crate::runtime) struct Charge {
    memory: Weak<Allocator>,
    bytes: usize,
}

impl Allocator {
    /// Counts `bytes` as held before a library allocates them, and releases memory if it must.
    pub fn charge(self: &Arc<Self>, bytes: usize, op: &'static str) -> Result<Charge> {
        let refused = || self.out_of_memory(op, Some((AllocKind::Device, bytes)));
        if bytes > self.capacity(AllocKind::Device) {
            return Err(refused());
        }
        let at_limit = Cell::new(false);
        let attempt = || {
            at_limit.set(!self.accounts.lock().charge(bytes));
            let charge = (!at_limit.get()).then(|| Charge { memory: Arc::downgrade(self), bytes });
            let charge = charge.filter(|_| !self.exceeds_the_host());
            charge.ok_or_else(|| Failure::OutOfMemory.into_error(op, self.context.id))
        };
        self.retry_releasing(op, &at_limit, attempt).map_err(|error| match error {
            Error::OutOfMemory { .. } => refused(),
            other => other,
        })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if let Some(memory) = self.memory.upgrade() {
            memory.accounts.lock().charged -= self.bytes;
        }
    }
}
