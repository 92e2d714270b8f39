//! The record in which work on a device reports bad input.

use crate::element::{Class, DType};
use crate::error::Error;

/// What a user's index is for, which the error for a bad one tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Indexing {
    Gather,
    Scatter,
}

/// Where `Op::Checked` reports an index out of range. It is zero before the launch; if several
/// indices are bad, one of them fills in all the fields.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct IndexFault {
    /// The length that the index was checked against; 0 while all is well.
    pub len: i64,
    /// The index, cast to `i64`.
    pub index: i64,
    /// What [`IndexFault::tag`] gives for the check.
    pub tag: i64,
}

impl IndexFault {
    pub fn tag(purpose: Indexing, index: DType) -> i64 {
        (purpose as i64) << 1 | i64::from(index.class() == Class::Unsigned)
    }

    /// The error that the record stands for, if any, in a call of `op`.
    pub fn error(self, op: &'static str) -> Option<Error> {
        let op = if self.tag >> 1 == Indexing::Gather as i64 { "gather" } else { op };
        let index = if self.tag & 1 == 0 { self.index.into() } else { (self.index as u64).into() };
        (self.len != 0).then(|| Error::index(op, index, self.len as usize))
    }
}
