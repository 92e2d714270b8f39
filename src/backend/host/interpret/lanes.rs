//! Chunks of accumulators, laid out as vectors.

use std::mem::MaybeUninit;

use super::accumulator::{Accumulator, Best};
use super::block::LANES;
use super::real::Ranked;

/// A chunk of accumulators. Each field of theirs is an array of its own, as a vector needs.
pub(super) trait Chunk: Copy {
    type Lane: Copy;
    type Result;
    const EMPTY: Self::Lane;

    fn get(&self, lane: usize) -> Self::Lane;
    fn set(&mut self, lane: usize, to: Self::Lane);
    fn merge(lane: Self::Lane, later: Self::Lane) -> Self::Lane;
    fn result(lane: Self::Lane) -> Self::Result;
}

/// An accumulator of at most 8 bytes is stored whole. A larger one is cut into words of that size.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub(super) struct Lanes<A: Copy>(MaybeUninit<[A; LANES]>);

impl<A: Accumulator> Lanes<A> {
    const WORDS: usize = {
        assert!(size_of::<A>() <= 8 || size_of::<A>().is_multiple_of(8));
        size_of::<A>() / 8
    };
}

impl<A: Accumulator> Chunk for Lanes<A> {
    type Lane = A;
    type Result = A::Value;
    const EMPTY: A = A::EMPTY;

    #[inline(always)]
    fn get(&self, lane: usize) -> A {
        assert!(lane < LANES);
        // SAFETY: this reads the bytes that `set` has written for the lane, which lie within the chunk.
        unsafe {
            if Self::WORDS <= 1 {
                return *self.0.as_ptr().cast::<A>().add(lane);
            }
            let (mut own, mut word) = (MaybeUninit::<A>::uninit(), 0);
            while word < Self::WORDS {
                let from = (&raw const *self).cast::<MaybeUninit<u64>>().add(word * LANES + lane);
                own.as_mut_ptr().cast::<MaybeUninit<u64>>().add(word).write_unaligned(*from);
                word += 1;
            }
            own.assume_init()
        }
    }

    #[inline(always)]
    fn set(&mut self, lane: usize, to: A) {
        assert!(lane < LANES);
        // SAFETY: the chunk has `LANES` words for each word of an accumulator, and is aligned for them.
        unsafe {
            if Self::WORDS <= 1 {
                return *self.0.as_mut_ptr().cast::<A>().add(lane) = to;
            }
            let mut word = 0;
            while word < Self::WORDS {
                let own = (&raw const to).cast::<MaybeUninit<u64>>().add(word).read_unaligned();
                *(&raw mut *self).cast::<MaybeUninit<u64>>().add(word * LANES + lane) = own;
                word += 1;
            }
        }
    }

    #[inline(always)]
    fn merge(lane: A, later: A) -> A {
        lane.merge(later)
    }

    #[inline(always)]
    fn result(lane: A) -> A::Value {
        lane.result()
    }
}

/// The best values so far in an arg-reduction, and their indices.
#[derive(Clone, Copy)]
pub(super) struct Records<T, const MAX: bool>([T; LANES], [i64; LANES]);

impl<T: Ranked, const MAX: bool> Chunk for Records<T, MAX> {
    type Lane = (T, i64);
    type Result = i64;
    const EMPTY: (T, i64) = (Best::<T, MAX>::EMPTY.0, i64::MAX);

    #[inline(always)]
    fn get(&self, lane: usize) -> (T, i64) {
        (self.0[lane], self.1[lane])
    }

    #[inline(always)]
    fn set(&mut self, lane: usize, to: (T, i64)) {
        (self.0[lane], self.1[lane]) = to;
    }

    #[inline(always)]
    fn merge((record, known): (T, i64), (value, index): (T, i64)) -> (T, i64) {
        let (is_nan, was_nan) = (value.is_unordered(), record.is_unordered());
        let beats = (if MAX { value > record } else { value < record }) | (is_nan & !was_nan);
        let wins = beats | (((value == record) | (is_nan & was_nan)) & (index < known));
        (if wins { value } else { record }, if wins { index } else { known })
    }

    #[inline(always)]
    fn result(lane: (T, i64)) -> i64 {
        lane.1
    }
}
