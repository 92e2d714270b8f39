//! The one form that every view takes.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::{Dims, Strides, copied, listed};

/// What one step along an axis of a view does in its source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct AxisStep {
    /// The source's axis. Meaningless if `by` is 0.
    pub axis: usize,
    /// How far the index on that axis moves; 0 for a new or broadcast axis.
    pub by: isize,
}

impl AxisStep {
    pub const STILL: Self = Self { axis: 0, by: 0 };
}

/// An affine map from the indices of a view to those of its source.
///
/// Slices, permutations, broadcasts, flips and windows are all such maps, and so is any chain of
/// them. The constructors take arguments that the caller has already checked.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct IndexMap {
    /// The view's shape.
    pub shape: Dims,
    /// One for each axis of the view. Several can move along one axis of the source.
    pub steps: SmallVec<[AxisStep; 4]>,
    /// The source's index for the view's index zero.
    pub origin: Strides,
}

impl Clone for IndexMap {
    fn clone(&self) -> Self {
        Self {
            shape: copied(&self.shape),
            steps: copied(&self.steps),
            origin: copied(&self.origin),
        }
    }
}

impl IndexMap {
    pub fn identity(shape: &[usize]) -> Self {
        Self::permute(shape, 0..shape.len())
    }

    /// Axis `i` of the view is the `i`th of `order`. Axes left out are fixed at index 0.
    pub fn permute(source: &[usize], order: impl Iterator<Item = usize> + Clone) -> Self {
        Self {
            shape: listed(order.clone().map(|axis| source[axis])),
            steps: listed(order.map(|axis| AxisStep { axis, by: 1 })),
            origin: listed(source.iter().map(|_| 0)),
        }
    }

    /// A box of the source, given a range of each axis.
    pub fn crop(source: &[usize], region: &[Range<usize>]) -> Self {
        let ranges = region.iter().cloned().enumerate();
        ranges.fold(Self::identity(source), |map, (axis, range)| map.narrow(axis, range))
    }

    /// NumPy's broadcast, or `None` if the shapes do not allow it.
    pub fn broadcast(source: &[usize], shape: &[usize]) -> Option<Self> {
        let added = shape.len().checked_sub(source.len())?;
        let mut steps = listed(shape.iter().map(|_| AxisStep::STILL));
        for (axis, &len) in source.iter().enumerate() {
            if len == shape[added + axis] {
                steps[added + axis] = AxisStep { axis, by: 1 };
            } else if len != 1 {
                return None;
            }
        }
        Some(Self { shape: copied(shape), steps, origin: listed(source.iter().map(|_| 0)) })
    }

    /// A reshape that only splits axes and adds or removes those of length 1; else `None`.
    pub fn split(source: &[usize], shape: &[usize]) -> Option<Self> {
        let mut steps: SmallVec<[AxisStep; 4]> = smallvec![AxisStep::STILL; shape.len()];
        let mut long = source.iter().enumerate().filter(|(_, len)| **len != 1);
        let (mut axis, mut left) = (0, 1);
        for (step, &len) in steps.iter_mut().zip(shape).filter(|(_, len)| **len != 1) {
            if left == 1 {
                (axis, left) = long.next().map(|(axis, &len)| (axis, len))?;
            }
            if left == 0 || len == 0 || !left.is_multiple_of(len) {
                return None;
            }
            left /= len;
            *step = AxisStep { axis, by: left as isize };
        }
        let origin = smallvec![0; source.len()];
        (left == 1 && long.next().is_none()).then(|| Self {
            shape: Dims::from_slice(shape),
            steps,
            origin,
        })
    }

    /// Keeps `len` indices of `axis`, from `start` on and `by` apart.
    pub fn stride(mut self, axis: usize, start: usize, len: usize, by: isize) -> Self {
        let step = self.steps[axis];
        if step.by != 0 && len != 0 {
            self.origin[step.axis] += start as isize * step.by;
        }
        self.shape[axis] = len;
        // A step that is never taken could be large enough to overflow.
        self.steps[axis].by *= if len > 1 { by } else { 1 };
        self
    }

    /// Keeps a range of `axis`.
    pub fn narrow(self, axis: usize, range: Range<usize>) -> Self {
        self.stride(axis, range.start, range.len(), 1)
    }

    /// Reverses `axis`.
    pub fn flip(self, axis: usize) -> Self {
        let len = self.shape[axis];
        self.stride(axis, len.saturating_sub(1), len, -1)
    }

    /// Fixes `axis` at `index` and removes it.
    pub fn fix(self, axis: usize, index: usize) -> Self {
        let mut map = self.stride(axis, index, 1, 1);
        map.shape.remove(axis);
        map.steps.remove(axis);
        map
    }

    /// Adds an axis of length 1 at `axis`.
    pub fn insert(mut self, axis: usize) -> Self {
        self.shape.insert(axis, 1);
        self.steps.insert(axis, AxisStep::STILL);
        self
    }

    /// The map through `self` and then through `inner`, whose view is the source of `self`.
    /// Axes of length 1 come out still, so that maps with the same effect are equal.
    pub fn then(&self, inner: &Self) -> Self {
        let mut origin = copied(&inner.origin);
        for (step, &index) in inner.steps.iter().zip(&self.origin).filter(|(step, _)| step.by != 0)
        {
            origin[step.axis] += index * step.by;
        }
        let steps = self.steps.iter().zip(&self.shape).map(|(step, &len)| {
            if len <= 1 || step.by == 0 || inner.steps[step.axis].by == 0 {
                return AxisStep::STILL;
            }
            let next = inner.steps[step.axis];
            AxisStep { axis: next.axis, by: next.by * step.by }
        });
        Self { shape: copied(&self.shape), steps: listed(steps), origin }
    }

    /// The axes of the view that move along `axis` of its source.
    pub fn moving(&self, axis: usize) -> impl Iterator<Item = usize> + Clone {
        let moves = move |at: &usize| self.steps[*at].by != 0 && self.steps[*at].axis == axis;
        (0..self.shape.len()).filter(|&at| self.shape[at] > 1).filter(moves)
    }

    /// Whether the view has all the elements of a source of this shape, in their order.
    pub fn only_reshapes(&self, source: &[usize]) -> bool {
        let layout = super::Layout::contiguous(source).mapped(self);
        layout.len() == super::count(source) && layout.is_contiguous()
    }

    /// Whether the view is a box of its source, with the same axes.
    pub fn only_crops(&self) -> bool {
        let is_own =
            |axis: usize| self.shape[axis] == 1 || self.steps[axis] == AxisStep { axis, by: 1 };
        self.shape.len() == self.origin.len() && (0..self.shape.len()).all(is_own)
    }

    /// The offset and strides of the view, given the strides of the source.
    pub fn strides(&self, source: &[isize]) -> (isize, Strides) {
        let offset = self.origin.iter().zip(source).map(|(index, stride)| index * stride).sum();
        let strides = self.steps.iter().zip(&self.shape).map(|(step, &len)| {
            if len <= 1 || step.by == 0 { 0 } else { step.by * source[step.axis] }
        });
        (offset, listed(strides))
    }

    /// The indices of the source's `axis` that the view reaches, from lowest to past the highest.
    pub fn reach(&self, axis: usize) -> Range<isize> {
        let along = self.steps.iter().map(|step| if step.axis == axis { step.by } else { 0 });
        super::extent(self.origin[axis], &self.shape, &listed(along))
    }
}
