//! Describing work, and pricing it.

use crate::element::DType;
use crate::ir::{Tuning, Workload};

impl Workload {
    /// One kernel that reads and writes this many bytes of memory in all, each once.
    pub fn streaming(bytes: f64) -> Self {
        let (memory_bytes, cache_bytes, access_bytes) = (bytes, bytes, bytes);
        Self { memory_bytes, cache_bytes, access_bytes, launches: 1.0, ..Self::default() }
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

/// How long some work takes. Memory, the cache and arithmetic work at the same time, so the slowest
/// of the three counts. Work that cannot occupy all multiprocessors has only their share of the
/// cache's bandwidth and of the arithmetic.
pub(in crate::plan) fn time(work: &Workload, tuning: &Tuning) -> f64 {
    let over = |amount: f64, rate: u32| amount / f64::from(rate);
    let fill = work.blocks.map_or(1.0, |blocks| over(blocks.max(1.0), tuning.multiprocessors));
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
#[allow(dead_code)]
pub(in crate::plan) fn transfer_time(bytes: f64, messages: usize, tuning: &Tuning) -> f64 {
    let latency = Workload { launches: messages as f64, waits: 1.0, ..Workload::default() };
    time(&latency, tuning) + bytes / f64::from(tuning.link_rate)
}
