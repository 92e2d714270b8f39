//! What a device keeps so as not to make it again: loaded kernels, FFT plans and BLAS handles.

mod lru;

use lru::Lru;
pub(super) use lru::Shortcut;

use super::memory::{Evict, OwnedHandle};
use super::process::lane::LANES;
use super::sync::Mutex;
use crate::backend::Variant;
use crate::ir::{FftSpec, Program};

#[derive(Default)]
pub(super) struct Caches {
    /// By program and variant.
    pub kernels: Lru<(Program, Option<Variant>), OwnedHandle, 2048>,
    /// By transform, and by lane or [`LANES`] for a shared plan.
    pub fft_plans: Lru<(FftSpec, usize), CachedFftPlan, 256>,
    /// By lane.
    pub blas: Lru<usize, Mutex<OwnedHandle>, LANES>,
    /// By lane: the code and library handles of routines.
    pub routines: Lru<usize, Mutex<OwnedHandle>, LANES>,
}

pub(super) struct CachedFftPlan {
    /// Locked, within a stream's turn, while its stream and work area are set and it is queued.
    pub handle: Mutex<OwnedHandle>,
    pub work_bytes: usize,
}

impl Evict for Caches {
    fn evict_all(&self) {
        self.fft_plans.clear();
        self.blas.clear();
        self.routines.clear();
        self.kernels.clear();
    }
}
