//! Reductions and scans: an accumulator for each outer index of a tile, fed tile by tile.

use std::marker::PhantomData;
use std::slice;

use super::accumulator::{Accumulator, Best, Product, Summed};
use super::block::in_registers;
use super::real::Ranked;
use crate::element::{DType, with_type};
use crate::ir::{Address, Extreme, Fold};

/// The size of the largest accumulator.
pub(super) const ACCUMULATOR_BYTES: usize = 32;
/// How many accumulators share a long row, so that no addition waits for the one before.
const LANES: usize = 8;

/// The arguments of a [`Folder`]'s functions.
pub(super) struct Folding {
    /// One for each outer index.
    pub accumulators: Address,
    pub values: Address,
    /// The `i64` that goes with each value, in an arg-reduction.
    pub indices: Address,
    /// A register for results.
    pub out: Address,
    pub outer: usize,
    pub inner: usize,
    /// Whether the values are `[inner, outer]` rather than `[outer, inner]`.
    pub by_columns: bool,
}

/// One kind of fold on one type.
///
/// Its functions need the addresses to hold as many elements of its types as [`Folding`] says,
/// with `accumulators` and `out` overlapping nothing else. So do the unsafe functions below.
#[derive(Clone, Copy)]
pub(super) struct Folder {
    pub start: unsafe fn(&Folding),
    /// Takes in a tile. A scan also leaves a result for each value in `out`.
    pub step: unsafe fn(&Folding),
    /// Leaves a result for each outer index in `out`. A scan has none.
    pub finish: Option<unsafe fn(&Folding)>,
}

/// Evaluates an `Option` with `$name` standing for the accumulator that sums a type.
macro_rules! with_sum {
    ($dtype:expr, $name:ident => $body:expr) => {
        with_type!($dtype.unsigned(), T in unsigned float => {
            type $name = <T as Summed>::Sum;
            $body
        })
        .filter(|_| $dtype != DType::Bool)
    };
}

macro_rules! with_ranked {
    ($dtype:expr, $name:ident => $body:expr) => {
        with_type!(in_registers($dtype), $name in integer real => $body)
    };
}

pub(super) fn reduce(fold: Fold, dtype: DType) -> Option<Folder> {
    fn of<A: Accumulator>() -> Option<Folder> {
        Some(Folder { start: start::<A>, step: reduce_tile::<A>, finish: Some(finish::<A>) })
    }
    match fold {
        Fold::Sum => with_sum!(dtype, A => of::<A>()),
        Fold::Prod => with_type!(dtype.unsigned(), T in unsigned float => of::<Product<T>>())
            .filter(|_| dtype != DType::Bool),
        Fold::Min => with_ranked!(dtype, T => of::<Best<T, false>>()),
        Fold::Max => with_ranked!(dtype, T => of::<Best<T, true>>()),
    }
}

pub(super) fn scan(dtype: DType) -> Option<Folder> {
    with_sum!(dtype, A => Some(Folder { start: start::<A>, step: scan_tile::<A>, finish: None }))
}

pub(super) fn arg_reduce(extreme: Extreme, dtype: DType) -> Option<Folder> {
    with_ranked!(dtype, T => Some(match extreme {
        Extreme::Min => Search::<T, false>::FOLDER,
        Extreme::Max => Search::<T, true>::FOLDER,
    }))
}

impl Folding {
    #[inline(always)]
    unsafe fn accumulators<'a, A>(&self) -> &'a mut [A] {
        const { assert!(size_of::<A>() <= ACCUMULATOR_BYTES) };
        // SAFETY: by the contract of `Folder`.
        unsafe { slice::from_raw_parts_mut(self.accumulators as *mut A, self.outer) }
    }

    #[inline(always)]
    unsafe fn tile<T>(&self, at: Address) -> &[T] {
        // SAFETY: by the contract of `Folder`.
        unsafe { slice::from_raw_parts(at as *const T, self.outer * self.inner) }
    }

    #[inline(always)]
    unsafe fn results<'a, T>(&self, len: usize) -> &'a mut [T] {
        // SAFETY: by the contract of `Folder`.
        unsafe { slice::from_raw_parts_mut(self.out as *mut T, len) }
    }

    /// The strides of the outer index and of the inner one among the values.
    fn strides(&self) -> (usize, usize) {
        if self.by_columns { (1, self.outer) } else { (self.inner, 1) }
    }
}

unsafe fn start<A: Accumulator>(folding: &Folding) {
    // SAFETY: by the contract of `Folder`.
    unsafe { folding.accumulators() }.fill(A::EMPTY);
}

unsafe fn finish<A: Accumulator>(folding: &Folding) {
    // SAFETY: by the contract of `Folder`.
    let (totals, out) = unsafe { (folding.accumulators::<A>(), folding.results(folding.outer)) };
    for at in 0..folding.outer {
        out[at] = totals[at].result();
    }
}

unsafe fn reduce_tile<A: Accumulator>(folding: &Folding) {
    // SAFETY: by the contract of `Folder`.
    let (totals, values) = unsafe { (folding.accumulators::<A>(), folding.tile(folding.values)) };
    if folding.by_columns {
        for row in values.chunks_exact(folding.outer) {
            add_each(totals, row);
        }
        return;
    }
    for (total, row) in totals.iter_mut().zip(values.chunks_exact(folding.inner)) {
        let mut lanes = [A::EMPTY; LANES];
        let (groups, rest) = row.as_chunks::<LANES>();
        for group in groups {
            add_each(&mut lanes, group);
        }
        let merged = lanes.iter().fold(*total, |total, &lane| total.merge(lane));
        *total = rest.iter().fold(merged, |total, &value| total.add(value));
    }
}

#[inline(always)]
fn add_each<A: Accumulator>(totals: &mut [A], values: &[A::Value]) {
    let values = &values[..totals.len()];
    for at in 0..totals.len() {
        totals[at] = totals[at].add(values[at]);
    }
}

unsafe fn scan_tile<A: Accumulator>(folding: &Folding) {
    // SAFETY: by the contract of `Folder`.
    let (totals, values) = unsafe { (folding.accumulators::<A>(), folding.tile(folding.values)) };
    // SAFETY: likewise.
    let out = unsafe { folding.results(values.len()) };
    if folding.by_columns {
        for first in (0..values.len()).step_by(folding.outer) {
            add_each(totals, &values[first..]);
            for (at, out) in out[first..][..totals.len()].iter_mut().enumerate() {
                *out = totals[at].result();
            }
        }
        return;
    }
    for (line, total) in totals.iter_mut().enumerate() {
        let mut running = *total;
        for at in line * folding.inner..(line + 1) * folding.inner {
            running = running.add(values[at]);
            out[at] = running.result();
        }
        *total = running;
    }
}

/// An arg-reduction, whose accumulators are the best value so far and its index.
struct Search<T, const MAX: bool>(PhantomData<T>);

impl<T: Ranked, const MAX: bool> Search<T, MAX> {
    const FOLDER: Folder =
        Folder { start: Self::start, step: Self::step, finish: Some(Self::finish) };

    unsafe fn start(folding: &Folding) {
        // SAFETY: by the contract of `Folder`.
        unsafe { folding.accumulators() }.fill((Best::<T, MAX>::EMPTY.0, i64::MAX));
    }

    unsafe fn step(folding: &Folding) {
        // SAFETY: by the contract of `Folder`.
        let (bests, values, indices): (&mut [(T, i64)], &[T], &[i64]) = unsafe {
            (folding.accumulators(), folding.tile(folding.values), folding.tile(folding.indices))
        };
        let (across, along) = folding.strides();
        for (line, best) in bests.iter_mut().enumerate() {
            let ((mut record, mut index), mut at) = (*best, line * across);
            for _ in 0..folding.inner {
                let value = values[at];
                let loses = if MAX { value < record } else { value > record };
                if !loses && (value.is_unordered() || !record.is_unordered()) {
                    let ties = value == record || record.is_unordered();
                    if !ties || indices[at] < index {
                        (record, index) = (value, indices[at]);
                    }
                }
                at += along;
            }
            *best = (record, index);
        }
    }

    unsafe fn finish(folding: &Folding) {
        // SAFETY: by the contract of `Folder`.
        let (bests, out) =
            unsafe { (folding.accumulators::<(T, i64)>(), folding.results(folding.outer)) };
        for at in 0..folding.outer {
            out[at] = bests[at].1;
        }
    }
}
