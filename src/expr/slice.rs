//! The `s!` macro, and the index map that its list stands for.

use std::ops::{Range, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive};

use super::Position;
use super::axes::check_index;
use crate::error::{Error, Result};
use crate::layout::{IndexMap, MAX_RANK};

/// The argument of [`slice`](crate::Views::slice), with ndarray's spelling and meaning.
///
/// It takes one entry for each axis: a range with an optional `;step`, or an index, which removes
/// the axis. [`NewAxis`] adds one of length 1. Negative positions count from the end. A negative
/// step walks the range from its end, so `1..4;-1` is 3, 2, 1. A position outside the axis is an
/// error, and a range that ends before it starts is empty.
///
/// ```
/// #![forbid(unsafe_code)]
/// use ndcuda::prelude::*;
///
/// let x = DeviceArray::arange(&Devices::all()?[0], 0, 12, 1)?;
/// let x = x.reshape([3, 4]);
/// assert_eq!(x.slice(s![-1, 1..-1]).to_vec()?, [9, 10]);
/// assert_eq!(x.slice(s![..;-2, 0]).to_vec()?, [8, 0]);
/// assert_eq!(x.slice(s![..=1, NewAxis, ..]).shape()?, [2, 1, 4]);
/// # Ok::<(), Error>(())
/// ```
#[macro_export]
macro_rules! s {
    () => {
        [$crate::Slice::from(..); 0]
    };
    ($($range:expr $(; $step:expr)?),+ $(,)?) => {{
        // Here `1..-1` is not empty.
        #[allow(clippy::reversed_empty_ranges)]
        let slices = [$($crate::Slice::from($range)$(.step_by($step))?),+];
        slices
    }};
}

/// In [`s!`], a new axis of length 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NewAxis;

/// One entry of [`s!`]. Make them with `from` where the number of axes is not known in advance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slice {
    pick: Pick,
    step: i128,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Pick {
    Range(i128, End),
    Index(i128),
    NewAxis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum End {
    Open,
    Before(i128),
    At(i128),
}

impl Slice {
    /// Sets the step of a range, which must not be 0.
    #[must_use]
    pub fn step_by(self, step: impl Position) -> Self {
        Self { step: step.widened(), ..self }
    }
}

macro_rules! conversions {
    ($([$($generics:tt)*] $given:tt: $type:ty => $pick:expr;)*) => {$(
        impl<$($generics)*> From<$type> for Slice {
            fn from($given: $type) -> Self {
                Self { pick: $pick, step: 1 }
            }
        }
    )*};
}

conversions! {
    [] _: NewAxis => Pick::NewAxis;
    [] _: RangeFull => Pick::Range(0, End::Open);
    [I: Position] index: I => Pick::Index(index.widened());
    [I: Position] range: RangeFrom<I> => Pick::Range(range.start.widened(), End::Open);
    [I: Position] range: RangeTo<I> => Pick::Range(0, End::Before(range.end.widened()));
    [I: Position] range: RangeToInclusive<I> => Pick::Range(0, End::At(range.end.widened()));
    [I: Position] range: Range<I> =>
        Pick::Range(range.start.widened(), End::Before(range.end.widened()));
    [I: Position] range: RangeInclusive<I> =>
        Pick::Range(range.start().widened(), End::At(range.end().widened()));
}

pub(crate) fn slice_map(op: &'static str, shape: &[usize], slices: &[Slice]) -> Result<IndexMap> {
    let added = slices.iter().filter(|slice| slice.pick == Pick::NewAxis).count();
    if slices.len() - added != shape.len() {
        let given = slices.len() - added;
        let reason = format!("shape {shape:?} needs a range or index for each axis, not {given}");
        return Err(Error::invalid(op, reason));
    }
    if added > MAX_RANK {
        let reason = format!("{added} new axes are more than the limit of {MAX_RANK}");
        return Err(Error::too_large(op, reason));
    }
    let (mut map, mut axis) = (IndexMap::identity(shape), 0);
    for &Slice { pick, step } in slices {
        match pick {
            Pick::Range(..) if step == 0 => {
                return Err(Error::invalid(op, format!("a step of 0 on shape {shape:?}")));
            }
            Pick::Range(start, end) => {
                let range = check_range(op, start, end, map.shape[axis])?;
                let len = (range.len() as u128).div_ceil(step.unsigned_abs()) as usize;
                let first = if step < 0 && len > 0 { range.end - 1 } else { range.start };
                // A step too large for an `isize` is never taken.
                map = map.stride(axis, first, len, step as isize);
                axis += 1;
            }
            _ if step != 1 => {
                return Err(Error::invalid(op, format!("a step of {step} needs a range")));
            }
            Pick::Index(index) => {
                let index = check_index(op, index, map.shape[axis])?;
                map = map.fix(axis, index);
            }
            Pick::NewAxis => {
                map = map.insert(axis);
                axis += 1;
            }
        }
    }
    Ok(map)
}

fn check_range(op: &'static str, start: i128, end: End, len: usize) -> Result<Range<usize>> {
    let bound = |index: i128, past: i128| {
        let bound = past + if index < 0 { index + len as i128 } else { index };
        let bound = usize::try_from(bound).ok().filter(|&bound| bound <= len);
        bound.ok_or_else(|| Error::index(op, index, len))
    };
    let start = bound(start, 0)?;
    let end = match end {
        End::Open => len,
        End::Before(index) => bound(index, 0)?,
        End::At(index) => bound(index, 1)?,
    };
    Ok(start..end.max(start))
}
