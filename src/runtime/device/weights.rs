//! The proportions in which a list of devices shares out an axis.

use std::cmp::Reverse;
use std::sync::Arc;

use crate::shared_sort::SharedSort;

/// A weight for each device of every process.
///
/// The weights are kept in lowest terms, so `[6, 2]` equals `[3, 1]`, and `[5, 5]` equals the
/// default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Weights {
    count: usize,
    /// `None` if all are equal, so that the usual case costs nothing to copy, hash or compare.
    unequal: Option<Arc<[u64]>>,
}

impl Weights {
    pub fn equal(count: usize) -> Self {
        Self { count, unequal: None }
    }

    /// It gives `None` if no weight is above zero.
    pub fn new(weights: &[u64]) -> Option<Self> {
        let divisor = weights.iter().copied().fold(0, gcd);
        let reduced = weights.iter().map(|weight| weight.checked_div(divisor));
        let reduced: Arc<[u64]> = reduced.collect::<Option<_>>()?;
        let are_unequal = reduced.iter().any(|&weight| weight != 1);
        Some(Self { count: weights.len(), unequal: are_unequal.then_some(reduced) })
    }

    /// The number of devices.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The weights, unless they are all equal.
    pub fn unequal(&self) -> Option<&[u64]> {
        self.unequal.as_deref()
    }

    fn of(&self, place: usize) -> u64 {
        self.unequal().map_or(1, |weights| weights[place])
    }

    /// The place of the first device with the greatest weight.
    pub fn heaviest(&self) -> usize {
        (0..self.count).min_by_key(|&place| Reverse(self.of(place))).unwrap_or(0)
    }

    /// Each device's share of `len` indices, by the method of largest remainders.
    ///
    /// The exact shares are rounded down. The indices that are left go to the devices that lost the
    /// most by that, and among equals to the first. With weights 3, 1 and 1, seven indices are 4.2,
    /// 1.4 and 1.4, which become 4, 2 and 1.
    pub fn lengths(&self, len: usize) -> Vec<usize> {
        let total: u128 = (0..self.count).map(|place| u128::from(self.of(place))).sum();
        let scaled = |place: usize| len as u128 * u128::from(self.of(place));
        let mut lengths = Vec::from_iter((0..self.count).map(|at| (scaled(at) / total) as usize));
        let mut places = Vec::from_iter(0..self.count);
        places.order_by_key(|&place| Reverse(scaled(place) % total));
        let left = len - lengths.iter().sum::<usize>();
        places[..left].iter().for_each(|&place| lengths[place] += 1);
        lengths
    }
}

fn gcd(x: u64, y: u64) -> u64 {
    if y == 0 { x } else { gcd(y, x % y) }
}
