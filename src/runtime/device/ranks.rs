//! Devices that span several processes.

use std::ops::Range;
use std::sync::Arc;

use super::Devices;
use crate::backend::transport::Ranks;

impl Devices {
    /// The number of devices that a sharded array is spread over. Under MPI that counts every
    /// rank's, while `len` counts this process's.
    pub fn global_len(&self) -> usize {
        self.ranks().map_or(self.len(), |ranks| ranks.starts()[self.rank_count()])
    }

    /// This process's MPI rank, or 0 if the devices do not span ranks.
    pub fn rank(&self) -> usize {
        self.ranks().map_or(0, |ranks| ranks.rank())
    }

    /// The number of MPI ranks that the devices span, or else 1.
    pub fn rank_count(&self) -> usize {
        self.ranks().map_or(1, |ranks| ranks.starts().len() - 1)
    }

    pub(crate) fn ranks(&self) -> Option<&Arc<dyn Ranks>> {
        self.ranks.as_ref()
    }

    /// The places of this process's devices in the list of all.
    pub(crate) fn places(&self) -> Range<usize> {
        let first = self.ranks().map_or(0, |ranks| ranks.starts()[ranks.rank()]);
        first..first + self.len()
    }
}
