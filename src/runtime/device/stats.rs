//! What a device can tell about its memory and its work.

use std::fmt;

use super::Device;
use super::state::DeviceState;
use crate::error::Error;
use crate::runtime::memory::LiveAllocation;
use crate::runtime::order;
use crate::runtime::process::shutdown;
use crate::runtime::sync::atomic::Ordering::Relaxed;

/// A device's memory, of all three kinds together.
///
/// Sizes are those of blocks, which can be up to 12.5% larger than their arrays and are at least
/// 512 bytes. Work areas and staging buffers count, and foreign memory does not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStats {
    /// Held by arrays.
    pub live_bytes: usize,
    /// Dropped, but still in use by queued work.
    pub pending_bytes: usize,
    /// Dropped, and ready for reuse.
    pub cached_bytes: usize,
    /// Held by large FFT plans, by an estimate.
    pub plan_bytes: usize,
    /// The most that those four have added up to.
    pub peak_bytes: usize,
    /// The limit on their sum.
    pub limit_bytes: Option<usize>,
    /// How many blocks have come from the driver.
    pub allocations: u64,
    /// How many have come from the cache.
    pub reuses: u64,
}

/// What a device's reclaimer thread has done.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReclaimerStats {
    /// Device blocks freed.
    pub device_frees: u64,
    /// Unified blocks freed.
    pub unified_frees: u64,
    /// Pinned blocks freed.
    pub pinned_frees: u64,
    /// The bytes of all those blocks.
    pub freed_bytes: u64,
    /// Plans, modules, launch graphs and library handles destroyed.
    pub objects_destroyed: u64,
    /// How often it has woken.
    pub wakeups: u64,
    /// How many of its calls have failed. Each is also logged through `tracing`.
    pub errors: u64,
    /// The latest of those errors.
    pub last_error: Option<Error>,
}

/// The work that a device has been given, and what it keeps for more.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WorkStats {
    /// Generated kernels launched, alone or in graphs. Most Fourier transforms are among them.
    pub kernels: u64,
    /// Calls to the FFT library.
    pub transforms: u64,
    /// Bytes copied here from other devices.
    pub received_bytes: u64,
    /// Plans prepared for this device. A thread prepares one when it first runs an expression of a
    /// new structure or shape, so in a steady loop this count stands still.
    pub plans: u64,
    /// Generated kernels made ready for this device. On a GPU each was compiled, or found in a
    /// cache of compiled code.
    pub compiles: u64,
    /// Streams that exist.
    pub streams: usize,
    /// FFT plans in the cache.
    pub cached_plans: usize,
    /// Kernels in the cache.
    pub cached_kernels: usize,
}

/// A device's live allocations. It prints as a line for each.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct MemoryReport {
    /// Largest first.
    pub allocations: Vec<LiveAllocation>,
}

impl Device {
    /// The device's memory now. It takes time in proportion to the number of blocks.
    pub fn memory(&self) -> MemoryStats {
        self.observe(|state| {
            order::poll(state.memory.pending().iter().flat_map(|(_, points)| points));
            let accounts = state.memory.accounts.lock();
            let (peak_bytes, limit_bytes, allocations) =
                (accounts.peak, accounts.limit, accounts.allocations);
            let (blocks, plan_bytes) = (accounts.blocks(), accounts.charged);
            drop(accounts);
            let reuses = state.memory.reuses();
            let mut stats = MemoryStats {
                plan_bytes,
                peak_bytes,
                limit_bytes,
                allocations,
                reuses,
                ..Default::default()
            };
            for block in blocks {
                *match block.owner() {
                    Some(_) => &mut stats.live_bytes,
                    None if block.is_unused() => &mut stats.cached_bytes,
                    None => &mut stats.pending_bytes,
                } += block.bytes;
            }
            stats
        })
    }

    /// Starts [`MemoryStats::peak_bytes`] again from what the device holds now.
    pub fn reset_peak_memory(&self) {
        self.observe(|state| {
            let mut accounts = state.memory.accounts.lock();
            accounts.peak = accounts.held();
        });
    }

    /// Every live allocation, with its size, its kind and the line that made it.
    #[doc = crate::expr::example!(
        "let _x = DeviceArray::<f32>::new(device, [1024])?;"
        "println!(\"{}\", device.memory_report());"
    )]
    pub fn memory_report(&self) -> MemoryReport {
        self.observe(|state| MemoryReport { allocations: state.memory.live() })
    }

    /// What the device's reclaimer thread has done so far.
    pub fn reclaimer(&self) -> ReclaimerStats {
        self.observe(|state| {
            let (errors, last_error) = state.memory.counters.errors.lock().clone();
            let accounts = state.memory.accounts.lock();
            let [device_frees, unified_frees, pinned_frees] = accounts.frees;
            ReclaimerStats {
                device_frees,
                unified_frees,
                pinned_frees,
                freed_bytes: accounts.freed_bytes,
                objects_destroyed: state.memory.counters.destroyed.load(Relaxed),
                wakeups: state.memory.counters.passes.load(Relaxed),
                errors,
                last_error,
            }
        })
    }

    /// The work that the device has been given so far.
    #[doc = crate::expr::example!(
        "let x = DeviceArray::from_slice(device, [2], &[1, 2])?;"
        "let before = device.work().kernels;"
        "((&x + 1) * &x).eval()?;"
        "assert_eq!(device.work().kernels - before, 1);"
    )]
    pub fn work(&self) -> WorkStats {
        self.observe(|state| WorkStats {
            kernels: state.counters.kernels.load(Relaxed),
            transforms: state.counters.transforms.load(Relaxed),
            received_bytes: state.counters.received.load(Relaxed),
            plans: state.counters.plans.load(Relaxed),
            compiles: state.counters.compiles.load(Relaxed),
            streams: state.memory.streams.iter().count(),
            cached_plans: state.caches.fft_plans.len(),
            cached_kernels: state.caches.kernels.len(),
        })
    }

    pub(crate) fn count_plan(&self) {
        self.state().counters.plans.fetch_add(1, Relaxed);
    }

    pub(crate) fn count_received(&self, bytes: usize) {
        self.state().counters.received.fetch_add(bytes as u64, Relaxed);
    }

    /// Runs a call that takes locks but cannot fail. In a forked child it does nothing.
    pub(in crate::runtime) fn observe<R: Default>(&self, f: impl FnOnce(&DeviceState) -> R) -> R {
        if shutdown::is_forked() { R::default() } else { f(self.state()) }
    }
}

impl fmt::Display for MemoryReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.allocations.iter().try_for_each(|live| writeln!(f, "{live}"))
    }
}
