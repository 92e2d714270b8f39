//! Sorting for code whose speed does not hang on it, such as the planner's.
//!
//! The standard library compiles its sort anew for each key, which is about 10 kB of code each time.
//! These methods share one copy, which sorts positions and compares through a pointer.

use std::cmp::Ordering;

use smallvec::SmallVec;

pub(crate) trait SharedSort<T> {
    /// Gives the same order as `sort_by`, so equal items keep theirs.
    fn order_by(&mut self, compare: impl FnMut(&T, &T) -> Ordering);

    /// Gives the same order as `sort_by_key`.
    fn order_by_key<K: Ord>(&mut self, mut key: impl FnMut(&T) -> K) {
        self.order_by(|one, other| key(one).cmp(&key(other)));
    }
}

impl<T> SharedSort<T> for [T] {
    fn order_by(&mut self, mut compare: impl FnMut(&T, &T) -> Ordering) {
        let swaps = swaps(self.len(), &mut |one, other| compare(&self[one], &self[other]));
        for (at, &other) in swaps.iter().enumerate() {
            self.swap(at, other);
        }
    }
}

/// For each position in turn, the one to swap it with.
#[inline(never)]
fn swaps(len: usize, compare: &mut dyn FnMut(usize, usize) -> Ordering) -> SmallVec<[usize; 8]> {
    let positions = || SmallVec::<[usize; 8]>::from_iter(0..len);
    let (mut order, mut place_of, mut item_at) = (positions(), positions(), positions());
    order.sort_by(|&one, &other| compare(one, other));
    for (at, entry) in order.iter_mut().enumerate() {
        // The item that is in the way goes to where the wanted one was.
        let (from, displaced) = (place_of[*entry], item_at[at]);
        (item_at[from], place_of[displaced], *entry) = (displaced, from, from);
    }
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_order_is_that_of_a_stable_sort() {
        let mut rng = fastrand::Rng::with_seed(1);
        for len in 0..100 {
            let mut items = Vec::from_iter((0..len).map(|at| (rng.u8(..9), at)));
            let mut expected = items.clone();
            expected.sort_by_key(|item| item.0);
            items.order_by_key(|item| item.0);
            assert_eq!(items, expected);
        }
    }
}
