//! Describing work, and pricing it.

use std::ops::{Add, Mul};

use crate::element::DType;
use crate::ir::{Tuning, Workload};

/// About how many elements one thread takes at a time. It computes a value that they all share once,
/// and not once for each.
pub(in crate::plan) const PATCH: f64 = 4.0;
/// A multiprocessor needs this many blocks to keep busy while they wait for their loads, and it holds
/// about twice as many.
const BUSY_BLOCKS: f64 = 2.0;

impl Workload {
    /// The traffic of this many bytes to or from memory, apart from the instructions that ask for it.
    pub fn through_memory(bytes: f64) -> Self {
        Self { memory_bytes: bytes, cache_bytes: bytes, ..Self::default() }
    }

    /// One kernel that reads and writes this many bytes of memory in all, each once.
    pub fn streaming(bytes: f64) -> Self {
        Self { access_bytes: bytes, launches: 1.0, ..Self::through_memory(bytes) }
    }

    /// Adds arithmetic on a type that is worth this many additions, as `Unary::cost` counts them.
    #[must_use]
    pub fn computing(mut self, dtype: DType, additions: f64) -> Self {
        match dtype.real() {
            DType::F64 => self.f64_ops += additions,
            real if real.is_float() => self.f32_ops += additions,
            // An operation on 64-bit integers takes two on their halves.
            integer => self.integer_ops += additions * integer.size().div_ceil(4) as f64,
        }
        self
    }
}

impl Workload {
    /// Combines each amount with the same amount of another workload.
    fn zip(self, other: Self, join: impl Fn(f64, f64) -> f64) -> Self {
        Self {
            memory_bytes: join(self.memory_bytes, other.memory_bytes),
            cache_bytes: join(self.cache_bytes, other.cache_bytes),
            access_bytes: join(self.access_bytes, other.access_bytes),
            f32_ops: join(self.f32_ops, other.f32_ops),
            f64_ops: join(self.f64_ops, other.f64_ops),
            integer_ops: join(self.integer_ops, other.integer_ops),
            atomics: join(self.atomics, other.atomics),
            blocks: self.blocks.or(other.blocks),
            launches: join(self.launches, other.launches),
            waits: join(self.waits, other.waits),
        }
    }
}

impl Add for Workload {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, f64::add)
    }
}

impl Mul<f64> for Workload {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        self.zip(self, |amount, _| amount * factor)
    }
}

/// Whether a block that has read a row of this many bytes finds it in the cache when it reads it again,
/// while all the other blocks on the device do the same.
pub(in crate::plan) fn rows_stay_cached(bytes: f64, tuning: &Tuning) -> bool {
    bytes * 2.0 * BUSY_BLOCKS * f64::from(tuning.multiprocessors) <= f64::from(tuning.cache_bytes)
}

/// How long some work takes. Memory, the cache and arithmetic work at the same time, so the slowest
/// of the three counts. Work that cannot occupy all multiprocessors has only their share of the
/// cache's bandwidth and of the arithmetic.
pub(in crate::plan) fn time(work: &Workload, tuning: &Tuning) -> f64 {
    let over = |amount: f64, rate: u32| amount / f64::from(rate);
    let fill = work
        .blocks
        .map_or(1.0, |blocks| over(blocks.max(1.0) / BUSY_BLOCKS, tuning.multiprocessors));
    let cache = over(work.cache_bytes, tuning.cache_rate) + over(work.atomics, tuning.atomic_rate);
    let arithmetic = over(work.access_bytes, tuning.access_rate)
        + over(work.f32_ops, tuning.f32_rate)
        + over(work.f64_ops, tuning.f64_rate)
        + over(work.integer_ops, tuning.integer_rate);
    let latency =
        work.launches * f64::from(tuning.launch_nanos) + work.waits * f64::from(tuning.wait_nanos);
    over(work.memory_bytes, tuning.memory_rate).max(cache.max(arithmetic) / fill.min(1.0))
        + latency / 1e3
}

/// How long a device takes to send this many bytes to others in so many messages, and to wait for
/// what they send to it meanwhile.
pub(in crate::plan) fn transfer_time(bytes: f64, messages: usize, tuning: &Tuning) -> f64 {
    let latency = Workload { launches: messages as f64, waits: 1.0, ..Workload::default() };
    time(&latency, tuning) + bytes / f64::from(tuning.link_rate)
}
