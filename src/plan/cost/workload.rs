//! Describing work, and pricing it.

use std::ops::{Add, Mul};

use crate::element::DType;
use crate::ir::{Binary, Tuning, Unary, Workload};

/// A multiprocessor needs this many blocks to keep busy while they wait for their loads, and it holds
/// about twice as many.
pub(super) const BUSY_BLOCKS: f64 = 2.0;
/// One block reduces this many terms in less time than a second launch would take.
const BLOCK_TERMS: f64 = 4096.0;
/// The additions that a hypotenuse takes as long as.
const HYPOT_OPS: usize = 32;

/// The bytes that a load takes from the L1 cache if its address comes from data. The threads of a warp
/// then read several cache lines, one after another. How many depends on the data, and this is for
/// indices that are roughly in order.
pub(in crate::plan) const GATHER_BYTES: f64 = 16.0;

/// The bytes that a load takes from the L1 cache. One of fewer than a register's takes as long.
pub(in crate::plan) fn loaded_bytes(dtype: DType) -> f64 {
    dtype.size().max(size_of::<u32>()) as f64
}

impl Workload {
    /// One elementwise operation on this type.
    pub fn of_unary(op: Unary, dtype: DType) -> Self {
        // The instruction that takes a float can change its sign for nothing.
        let is_free = matches!(op, Unary::Neg | Unary::Conj) && dtype.is_float();
        let cost = match op {
            _ if is_free => 0,
            // The size of a complex number is a hypotenuse, which is scaled so as not to overflow.
            Unary::Abs | Unary::Sign if dtype.is_complex() => op.cost(dtype) + HYPOT_OPS,
            _ => op.cost(dtype),
        };
        Self::of_function(cost, dtype)
    }

    /// One elementwise operation with a left operand of type `left`, which gives `result`.
    pub fn of_binary(op: Binary, left: DType, result: DType) -> Self {
        // Most of the work for a random float is on the 32-bit words of Philox.
        let dtype = match op {
            Binary::Uniform32 | Binary::Uniform64 | Binary::Normal32 => DType::U32,
            _ if result == DType::Bool => left,
            _ => result,
        };
        // These take longer than their code is long, which is what the table of operations counts.
        let cost = match op {
            Binary::Pow => 3 * op.cost(dtype),
            Binary::Hypot => HYPOT_OPS,
            Binary::Div | Binary::FloorDiv | Binary::Rem if !dtype.is_float() => 24,
            // A GPU refines a reciprocal in steps, each of which waits for the last.
            Binary::Div if dtype == DType::F64 => 11,
            // Both halves of a Philox block come from one run of its rounds.
            Binary::PhiloxHigh => 0,
            _ => op.cost(dtype),
        };
        Self::of_function(cost, dtype)
    }

    /// A function that is worth this many additions in `f32`. In `f64` its series has more terms.
    fn of_function(cost: usize, dtype: DType) -> Self {
        let is_series = dtype.real() == DType::F64 && cost > Binary::Div.cost(dtype);
        Self::default().computing(dtype, cost as f64 * if is_series { 1.5 } else { 1.0 })
    }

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

/// The launches of a reduction with so many results. If they are too few to occupy the device, blocks
/// share the terms of each, and a second kernel merges their totals.
pub(in crate::plan) fn reduction_launches(results: f64, terms: f64, tuning: &Tuning) -> f64 {
    let is_split = results < BUSY_BLOCKS * f64::from(tuning.multiprocessors) && terms > BLOCK_TERMS;
    if is_split { 2.0 } else { 1.0 }
}

/// Whether a block that has read a row of this many bytes finds it in the cache when it reads it again,
/// while all the other blocks on the device do the same.
pub(in crate::plan) fn rows_stay_cached(bytes: f64, tuning: &Tuning) -> bool {
    bytes * 2.0 * BUSY_BLOCKS * f64::from(tuning.multiprocessors) <= f64::from(tuning.cache_bytes)
}

/// How long some work takes.
///
/// Moving data and computing overlap, but not perfectly, as a thread waits for its own loads. So their
/// times add like the sides of a right triangle: the longer one counts if the other is much shorter,
/// and two equal ones take 1.4 times as long as one. Work that cannot occupy all the multiprocessors
/// has only their share of the cache's bandwidth and of the arithmetic.
pub(in crate::plan) fn time(work: &Workload, tuning: &Tuning) -> f64 {
    let over = |amount: f64, rate: u32| amount / f64::from(rate);
    let fill = work
        .blocks
        .map_or(1.0, |blocks| over(blocks.max(1.0) / BUSY_BLOCKS, tuning.multiprocessors));
    let cache =
        over(work.cache_bytes, tuning.cache_rate).max(over(work.atomics, tuning.atomic_rate));
    let arithmetic = over(work.access_bytes, tuning.access_rate)
        + over(work.f32_ops, tuning.f32_rate)
        + over(work.f64_ops, tuning.f64_rate)
        + over(work.integer_ops, tuning.integer_rate);
    let latency =
        work.launches * f64::from(tuning.launch_nanos) + work.waits * f64::from(tuning.wait_nanos);
    let moving = over(work.memory_bytes, tuning.memory_rate).max(cache / fill.min(1.0));
    let computing = arithmetic / fill.min(1.0);
    // Unlike `hypot`, a square root gives the same bits on every machine, and so the same plans.
    (moving * moving + computing * computing).sqrt() + latency / 1e3
}

/// How long a device takes to send this many bytes to others in so many messages, and to wait for
/// what they send to it meanwhile.
pub(in crate::plan) fn transfer_time(bytes: f64, messages: usize, tuning: &Tuning) -> f64 {
    let latency = Workload { launches: messages as f64, waits: 1.0, ..Workload::default() };
    time(&latency, tuning) + bytes / f64::from(tuning.link_rate)
}
