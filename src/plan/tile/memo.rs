//! Remembering the profiles and the fits that have been worked out.
//!
//! The planner meets the same kernels again and again: in each spelling of a graph, in each way to merge
//! the calls of a scope, and in each sweep of a solver. A key has all that its result depends on, so a
//! plan is the same whatever is remembered.

use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::sync::Lazy;
use quick_cache::sync::Cache;

use super::patches::Profile;
use crate::element::Scalar;
use crate::ir::{ALIGNMENT, Address, HeldRead, Interior, Kernel, KernelOperand, Program, Tuning};
use crate::layout::Dims;

/// How many results a memo keeps. One takes some tens of kilobytes at most.
const RESULTS: usize = 256;

/// The results of a pure function.
pub(super) struct Memo<K, V>(Lazy<Cache<K, V>>);

impl<K: Eq + Hash, V: Clone> Memo<K, V> {
    pub const fn new() -> Self {
        Self(Lazy::new(|| Cache::new(RESULTS)))
    }

    /// Threads that miss at the same time each make the result, and none waits for another.
    pub fn get(&self, key: K, make: impl FnOnce() -> V) -> V {
        self.0.get(&key).unwrap_or_else(|| {
            let value = make();
            self.0.insert(key, value.clone());
            value
        })
    }
}

/// A profile, with a number that only those of equal layers have.
pub(super) type NumberedProfile = Arc<(u64, Profile)>;

/// A layer, whichever buffers it uses and wherever it stands in its group.
#[derive(PartialEq, Eq, Hash)]
struct LayerKey {
    program: Program,
    /// The shape, how many of its axes are inner ones, and the furthest position.
    shape: (Dims, usize, usize),
    operands: Vec<KernelOperand>,
    scalars: Vec<Scalar>,
    reads: Vec<HeldRead>,
    tuning: Tuning,
}

/// The profile of a kernel that has these reads of held values.
pub(super) fn profile(
    kernel: &Kernel,
    interior: &Interior,
    reads: &[HeldRead],
    tuning: &Tuning,
) -> NumberedProfile {
    static PROFILES: Memo<LayerKey, NumberedProfile> = Memo::new();
    static COUNT: AtomicU64 = AtomicU64::new(0);
    // An allocation is named by its first operand, and a layer by the first read of it.
    let operand = |own: &KernelOperand| {
        let first = kernel.operands.iter().position(|other| other.allocation == own.allocation);
        let Some(first) = own.allocation.and(first) else { return own.clone() };
        let anchor = kernel.operands[first].base & !(4 * ALIGNMENT as Address - 1);
        let (base, allocation) = (own.base.wrapping_sub(anchor), Some(first as u32));
        KernelOperand { base, allocation, ..own.clone() }
    };
    let read = |own: &HeldRead| {
        let layer = reads.iter().take_while(|other| other.layer != own.layer).count();
        HeldRead { layer, ..own.clone() }
    };
    let key = LayerKey {
        program: kernel.program.clone(),
        shape: (kernel.shape.clone(), kernel.inner, kernel.max_position),
        operands: kernel.operands.iter().map(operand).collect(),
        scalars: kernel.scalars.to_vec(),
        reads: reads.iter().map(read).collect(),
        tuning: *tuning,
    };
    let make = || (COUNT.fetch_add(1, Relaxed), Profile::of(kernel, interior, reads, tuning));
    PROFILES.get(key, || Arc::new(make()))
}
