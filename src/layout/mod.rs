//! Shapes, strides and the index maps that views are made of.

mod axis_set;
mod byte_region;
mod index_map;
#[cfg(test)]
pub(crate) mod tests;

use std::ops::Range;

use smallvec::SmallVec;

pub(crate) use axis_set::AxisSet;
pub(crate) use byte_region::ByteRegion;
pub(crate) use index_map::{AxisStep, IndexMap};

use crate::element::DType;
use crate::error::{Error, Result};

/// The most axes an array or expression can have.
pub const MAX_RANK: usize = 32;

/// The most elements, and bytes, that a shape can describe. It leaves offsets room to be added
/// and multiplied in an `isize`.
pub(crate) const MAX_SIZE: usize = 1 << 60;

pub(crate) type Dims = SmallVec<[usize; 4]>;
/// Distances in elements, not bytes.
pub(crate) type Strides = SmallVec<[isize; 4]>;

/// Collects a value for each axis. `SmallVec`'s own `collect` and `clone` take several times as
/// long, which shows in the cost of every call.
#[inline(always)]
pub(crate) fn listed<T: Copy + Default>(mut items: impl Iterator<Item = T>) -> SmallVec<[T; 4]> {
    let mut first = [T::default(); 4];
    for (len, slot) in first.iter_mut().enumerate() {
        match items.next() {
            Some(item) => *slot = item,
            None => return SmallVec::from_buf_and_len(first, len),
        }
    }
    let mut list = SmallVec::from_buf(first);
    items.for_each(|item| list.push(item));
    list
}

#[inline(always)]
pub(crate) fn copied<T: Copy + Default>(items: &[T]) -> SmallVec<[T; 4]> {
    let zero = T::default();
    let first = match *items {
        [] => [zero; 4],
        [a] => [a, zero, zero, zero],
        [a, b] => [a, b, zero, zero],
        [a, b, c] => [a, b, c, zero],
        [a, b, c, d] => [a, b, c, d],
        _ => return SmallVec::from_slice(items),
    };
    SmallVec::from_buf_and_len(first, items.len())
}

/// Quicker than `==`, which calls `memcmp`, for lists as short as these.
#[inline(always)]
pub(crate) fn equal<T: PartialEq>(one: &[T], other: &[T]) -> bool {
    one.len() == other.len() && one.iter().zip(other).all(|(one, other)| one == other)
}

/// The number of elements in a shape that has passed [`check_shape`].
pub(crate) fn count(shape: &[usize]) -> usize {
    shape.iter().product()
}

/// What is left of a length when its prime factors up to `largest` are divided out, or 0 if it has
/// no others.
pub(crate) fn without_factors_up_to(largest: usize, mut len: usize) -> usize {
    for factor in 2..=largest {
        while len > 1 && len.is_multiple_of(factor) {
            len /= factor;
        }
    }
    if len == 1 { 0 } else { len }
}

/// The lengths other than 1. Shapes that agree in these differ only by views that move nothing.
pub(crate) fn long_lengths(shape: &[usize]) -> Dims {
    listed(shape.iter().copied().filter(|&len| len != 1))
}

/// Moves `index` to the next one of `shape` in row-major order, and from the last to the first.
pub(crate) fn advance(index: &mut [usize], shape: &[usize]) {
    for (at, &len) in index.iter_mut().zip(shape).rev() {
        *at += 1;
        if *at < len {
            return;
        }
        *at = 0;
    }
}

/// Refuses shapes past the limits. Axes of length 0 excuse nothing, as strides still multiply.
#[inline]
pub(crate) fn check_shape(op: &'static str, shape: &[usize], dtype: DType) -> Result<()> {
    match shape.iter().try_fold(dtype.size(), |bytes, &len| bytes.checked_mul(len.max(1))) {
        Some(bytes) if bytes <= MAX_SIZE && shape.len() <= MAX_RANK => Ok(()),
        _ => Err(too_large(op, shape, dtype)),
    }
}

#[cold]
fn too_large(op: &'static str, shape: &[usize], dtype: DType) -> Error {
    let reason = match shape.len() {
        ..=MAX_RANK => format!("shape {shape:?} of {dtype} is over the limit of 2^60 bytes"),
        rank => format!("{rank} axes are more than the limit of {MAX_RANK}"),
    };
    Error::too_large(op, reason)
}

/// NumPy's broadcast of two shapes.
#[inline]
pub(crate) fn broadcast_shapes(op: &'static str, left: &[usize], right: &[usize]) -> Result<Dims> {
    let (long, short) = if left.len() >= right.len() { (left, right) } else { (right, left) };
    let mut shape = copied(long);
    for (len, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *len == 1 {
            *len = other;
        } else if other != 1 && other != *len {
            return Err(Error::shapes(op, left, right));
        }
    }
    Ok(shape)
}

/// Where the elements of a view lie in an allocation, counted in elements.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Layout {
    pub shape: Dims,
    pub strides: Strides,
    /// The position of the element at index zero.
    pub offset: isize,
}

impl Clone for Layout {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self { shape: copied(&self.shape), strides: copied(&self.strides), offset: self.offset }
    }
}

impl Layout {
    /// Row-major, with no gaps.
    #[inline]
    pub fn contiguous(shape: &[usize]) -> Self {
        Self::ordered(shape, 0..shape.len())
    }

    /// With no gaps, and the axes in memory as `order` lists them, outermost first.
    #[inline]
    pub fn ordered(shape: &[usize], order: impl DoubleEndedIterator<Item = usize>) -> Self {
        let mut strides = listed(shape.iter().map(|_| 0));
        let mut stride = 1;
        for axis in order.rev() {
            strides[axis] = stride;
            stride *= shape[axis].max(1) as isize;
        }
        Self { shape: copied(shape), strides, offset: 0 }
    }

    pub fn len(&self) -> usize {
        count(&self.shape)
    }

    pub fn is_contiguous(&self) -> bool {
        self.is_ordered(0..self.shape.len())
    }

    /// Whether the elements lie as [`Layout::ordered`] would put them, at any offset.
    pub fn is_ordered(&self, order: impl DoubleEndedIterator<Item = usize>) -> bool {
        let mut expected = 1;
        let mut long = order.rev().filter(|&axis| self.shape[axis] != 1);
        long.all(|axis| {
            let fits = self.strides[axis] == expected;
            expected *= self.shape[axis] as isize;
            fits
        }) || self.len() == 0
    }

    /// Whether each index names the same position in both.
    pub fn is_same(&self, other: &Self) -> bool {
        let mut axes = self.shape.iter().zip(self.strides.iter().zip(&other.strides));
        (self.offset, &self.shape) == (other.offset, &other.shape)
            && axes.all(|(&len, (own, other))| len <= 1 || own == other)
    }

    /// The positions from the lowest element to just past the highest.
    pub fn extent(&self) -> Range<isize> {
        extent(self.offset, &self.shape, &self.strides)
    }

    /// The view that `map` makes of this one.
    pub fn mapped(&self, map: &IndexMap) -> Self {
        let (offset, strides) = map.strides(&self.strides);
        Self { shape: copied(&map.shape), strides, offset: self.offset + offset }
    }

    /// The same elements in the same row-major order under another shape, if strides can say so.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        if self.len() == 0 {
            return Some(Self::contiguous(shape));
        }
        let mut merged = Self { shape: Dims::new(), strides: Strides::new(), offset: self.offset };
        for (&len, &stride) in self.shape.iter().zip(&self.strides).filter(|(len, _)| **len != 1) {
            match (merged.shape.last_mut(), merged.strides.last_mut()) {
                (Some(outer), Some(step)) if *step == stride * len as isize => {
                    *outer *= len;
                    *step = stride;
                }
                _ => {
                    merged.shape.push(len);
                    merged.strides.push(stride);
                }
            }
        }
        IndexMap::split(&merged.shape, shape).map(|map| merged.mapped(&map))
    }
}

/// The values that `offset + strides · index` takes over a shape, from lowest to past the highest.
pub(crate) fn extent(offset: isize, shape: &[usize], strides: &[isize]) -> Range<isize> {
    if shape.contains(&0) {
        return offset..offset;
    }
    shape.iter().zip(strides).fold(offset..offset + 1, |range, (&len, &stride)| {
        let reach = (len as isize - 1) * stride;
        range.start + reach.min(0)..range.end + reach.max(0)
    })
}
