//! What a thread is told about where its calls should run: by `on`, or by a per-device loop.

use std::cell::{OnceCell, RefCell};
use std::sync::Arc;

use super::Device;
use crate::sync::RwLock;

/// The device of the loop that some [workers](super::parallel) are running, while there is one.
pub(super) type LoopDevice = Arc<RwLock<Option<Device>>>;

// An access to either fails only while the thread is ending.
thread_local! {
    /// Set only while one call of an `On` runs, and unset around any closure of the user's.
    static NAMED: RefCell<Option<Device>> = const { RefCell::new(None) };
    /// Set for good in each thread of a loop's workers.
    static IN_LOOP: OnceCell<LoopDevice> = const { OnceCell::new() };
}

/// Makes this thread one of the workers of a per-device loop.
pub(super) fn join_loop(device: LoopDevice) {
    IN_LOOP.with(|place| _ = place.set(device));
}

impl Device {
    /// The device of the per-device loop whose closure, or a rayon task of which, is running.
    #[inline]
    pub(crate) fn of_current_loop() -> Option<Self> {
        IN_LOOP.try_with(|place| place.get()?.read().clone()).ok().flatten()
    }

    /// The device that was last given to [`place_calls`](Self::place_calls).
    #[inline]
    pub(crate) fn named_for_calls() -> Option<Self> {
        NAMED.try_with(|named| named.borrow().clone()).ok().flatten()
    }

    /// Has this thread's calls run on a device, or with `None` wherever they would by themselves,
    /// until the result is dropped.
    pub(crate) fn place_calls(on: Option<&Self>) -> impl Drop + use<> {
        struct Restore(Option<Device>);
        impl Drop for Restore {
            fn drop(&mut self) {
                let _ = NAMED.try_with(|named| named.replace(self.0.take()));
            }
        }

        Restore(NAMED.try_with(|named| named.replace(on.cloned())).ok().flatten())
    }
}
