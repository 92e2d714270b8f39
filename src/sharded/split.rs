//! How an array is divided among devices.

use std::fmt;

use crate::array::Sharding;
use crate::error::{Error, Result};
use crate::runtime::Weights;

/// How a [`ShardedArray`](crate::ShardedArray) is divided among its devices.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Split(Option<usize>);

impl Split {
    /// Each device has a range of this axis, in device order. The ranges are as even as can be,
    /// with the longer ones first, and can be empty. On [weighted](crate::Devices::weighted)
    /// devices they are in proportion to the weights.
    pub const fn axis(axis: usize) -> Self {
        Self(Some(axis))
    }

    /// Each device has a copy of the whole array.
    pub const fn replicated() -> Self {
        Self(None)
    }

    /// The axis that is split, or `None` for a replicated array.
    pub const fn along(self) -> Option<usize> {
        self.0
    }

    pub(crate) fn of(sharding: &Sharding) -> Self {
        Self(sharding.axis())
    }

    pub(crate) fn sharding(
        self,
        op: &'static str,
        shape: &[usize],
        weights: &Weights,
    ) -> Result<Sharding> {
        match self.0 {
            None => Ok(Sharding::Replicated),
            Some(axis) if axis < shape.len() => Ok(Sharding::balanced(shape, axis, weights)),
            Some(axis) => Err(Error::axis(op, axis as i128, shape.len())),
        }
    }
}

impl fmt::Debug for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(axis) => write!(f, "Split::axis({axis})"),
            None => f.write_str("Split::replicated()"),
        }
    }
}
