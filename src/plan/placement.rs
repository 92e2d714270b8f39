//! Which device a call runs on.
//!
//! The first of these that applies decides:
//!
//! 1. The device that `on` or `eval_on` names.
//! 2. The owner of the first destination or operand that lies in device memory.
//! 3. The device of the per-device loop that the call is in, if there are arrays and it reaches them.
//! 4. The owner of the first destination or operand.

use crate::id::AllocKind;
use crate::runtime::{Allocation, Device};

/// All that decides where one call runs, apart from its arrays.
pub(crate) struct Placement {
    named: Option<Device>,
    in_loop: Option<Device>,
}

impl Placement {
    /// That of a call that this thread makes now, and that may itself name a device.
    #[inline(always)]
    pub fn current(on: Option<&Device>) -> Self {
        match on.cloned().or_else(Device::named_for_calls) {
            None => Self { named: None, in_loop: Device::of_current_loop() },
            named => Self { named, in_loop: None },
        }
    }

    /// The device for a call on these arrays, the destinations first. It is `None` only if there
    /// are none and no device is named.
    #[inline(always)]
    pub fn device<'a>(
        &'a self,
        arrays: impl Iterator<Item = &'a Allocation> + Clone,
    ) -> Option<&'a Device> {
        if let Some(named) = &self.named {
            return Some(named);
        }
        if let Some(memory) = arrays.clone().find(|memory| memory.kind() == AllocKind::Device) {
            return Some(memory.device());
        }
        let reaches_all = |device: &&Device| arrays.clone().all(|memory| device.reaches(memory));
        let owner = arrays.clone().next()?.device();
        Some(self.in_loop.as_ref().filter(reaches_all).unwrap_or(owner))
    }
}
