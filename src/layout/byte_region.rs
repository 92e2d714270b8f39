//! Sets of bytes in an allocation, by which the runtime tells disjoint parts of an array apart.

use std::ops::Range;

use smallvec::SmallVec;

use super::Layout;

/// [`ByteRegion::overlaps`] compares at most this many copies of a pattern one by one.
const MAX_COMPARED: isize = 4;

/// A run of bytes, repeated at even distances along at most two axes.
///
/// That describes exactly any range of rows, any block of columns, a slab along any axis of a
/// contiguous array, and any box of an array with up to three axes. For example, columns 2 to 4 of a
/// 10 × 8 array of `f32` are a run of 12 bytes from byte 8 on, repeated 10 times, 32 bytes apart.
/// Any other view gets a region that also holds some of the bytes between its elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ByteRegion {
    start: isize,
    run: isize,
    /// The outermost first. Each stride is at least the length of the pattern that it repeats, so
    /// the copies of a pattern never interleave. Unused entries come last.
    repeats: [Repeat; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Repeat {
    count: isize,
    stride: isize,
}

const ONCE: Repeat = Repeat { count: 1, stride: 0 };

impl ByteRegion {
    /// All of an allocation, whatever its size.
    pub const WHOLE: Self = Self::range(0..isize::MAX / 2);

    pub const fn range(bytes: Range<isize>) -> Self {
        Self { start: bytes.start, run: bytes.end - bytes.start, repeats: [ONCE; 2] }
    }

    /// A region that holds every element of a layout, whose elements have `size` bytes.
    pub fn of(layout: &Layout, size: usize) -> Self {
        let (extent, size) = (layout.extent(), size as isize);
        if layout.is_contiguous() {
            return Self::range(extent.start * size..extent.end * size);
        }
        let axes = layout.shape.iter().zip(&layout.strides);
        let axes = axes.map(|(&len, by)| Repeat { count: len as isize, stride: by.abs() * size });
        let mut axes: SmallVec<[Repeat; 4]> = axes.filter(|axis| axis.stride > 0).collect();
        axes.sort_unstable_by_key(|axis| axis.stride);
        let first = Self::range(extent.start * size..(extent.start + 1) * size);
        axes.into_iter().fold(first, Self::repeated)
    }

    /// A region that holds several copies of this one.
    fn repeated(self, Repeat { count, stride }: Repeat) -> Self {
        let [outer, inner] = self.repeats;
        let (span, reach) = (self.span(), (count - 1) * stride);
        let with = |repeats| Self { repeats, ..self };
        if count == 1 {
            self
        } else if outer != ONCE
            && stride % outer.stride == 0
            && stride <= outer.count * outer.stride
        {
            with([Repeat { count: outer.count + reach / outer.stride, ..outer }, inner])
        } else if stride < span.end - span.start || (outer == ONCE && stride == self.run) {
            Self::range(span.start..span.end + reach)
        } else if inner == ONCE {
            with([Repeat { count, stride }, outer])
        } else {
            // There is no room for a third axis, so the gaps along the innermost are filled in.
            let run = self.run + (inner.count - 1) * inner.stride;
            Self { run, ..with([Repeat { count, stride }, outer]) }
        }
    }

    #[inline]
    pub fn shifted(self, bytes: isize) -> Self {
        Self { start: self.start + bytes, ..self }
    }

    #[inline]
    fn is_one_run(&self) -> bool {
        self.repeats[0].count == 1
    }

    /// How many bytes it holds.
    pub fn bytes(&self) -> usize {
        (self.run * self.repeats[0].count * self.repeats[1].count) as usize
    }

    /// From its first byte to just past its last.
    #[inline]
    pub fn span(&self) -> Range<isize> {
        let reach: isize = self.repeats.iter().map(|axis| (axis.count - 1) * axis.stride).sum();
        self.start..self.start + self.run + reach
    }

    /// The most bytes that lie between two of its runs.
    pub fn widest_gap(&self) -> usize {
        let [outer, inner] = self.repeats;
        let pattern = self.run + (inner.count - 1) * inner.stride;
        (outer.stride - pattern).max(inner.stride - self.run).max(0) as usize
    }

    /// Whether it has no gaps, and holds the first `bytes` bytes of its allocation.
    #[inline]
    pub fn covers_first(&self, bytes: usize) -> bool {
        self.is_one_run() && self.start <= 0 && self.start + self.run >= bytes as isize
    }

    /// The region as copies of a pattern that lie `stride` bytes apart: the first copy, and their
    /// number. A region that does not repeat with that stride is a single copy of itself.
    fn pattern(&self, stride: isize) -> (Self, isize) {
        match self.repeats {
            [outer, inner] if outer.stride == stride => {
                (Self { repeats: [inner, ONCE], ..*self }, outer.count)
            }
            // For example, 30 rows are also 3 planes of 10 rows.
            [rows, ONCE]
                if rows != ONCE
                    && stride % rows.stride == 0
                    && (rows.count * rows.stride) % stride == 0 =>
            {
                let plane = Repeat { count: stride / rows.stride, ..rows };
                (Self { repeats: [plane, ONCE], ..*self }, rows.count / plane.count)
            }
            _ => (*self, 1),
        }
    }

    /// Whether the two may share a byte. It is never `false` if they do.
    #[inline]
    pub fn overlaps(&self, other: &Self) -> bool {
        if self.is_one_run() && other.is_one_run() {
            return self.start.max(other.start)
                < (self.start + self.run).min(other.start + other.run);
        }
        self.overlaps_with_gaps(other)
    }

    fn overlaps_with_gaps(&self, other: &Self) -> bool {
        let (own, theirs) = (self.span(), other.span());
        if own.start.max(theirs.start) >= own.end.min(theirs.end) {
            return false;
        }
        let stride = self.repeats[0].stride.max(other.repeats[0].stride);
        // Copy `i` of one pattern meets copy `j` of the other just if the first pattern, moved by
        // `i - j` strides, meets the second. Only a few such moves bring their spans together.
        let ((one, count), (two, other_count)) = (self.pattern(stride), other.pattern(stride));
        let (own, theirs) = (one.span(), two.span());
        let first = ((theirs.start - own.end).div_euclid(stride) + 1).max(1 - other_count);
        let last = (theirs.end - own.start - 1).div_euclid(stride).min(count - 1);
        if last - first >= MAX_COMPARED {
            return !self.differs_in_phase(other);
        }
        (first..=last).any(|moves| one.shifted(moves * stride).overlaps(&two))
    }

    /// Whether some period divides all the strides, and the two runs lie in different parts of it.
    /// A block of columns and a box in other columns are told apart so.
    fn differs_in_phase(&self, other: &Self) -> bool {
        let mut period = 0;
        for &Repeat { mut stride, .. } in self.repeats.iter().chain(&other.repeats) {
            while stride != 0 {
                (period, stride) = (stride, period % stride);
            }
        }
        let distance = (other.start - self.start).rem_euclid(period);
        distance >= self.run && distance + other.run <= period
    }

    /// Whether `other` has some bytes, all of which are known to be in this region. It is never
    /// `true` if one is outside.
    #[inline]
    pub fn contains(&self, other: &Self) -> bool {
        // This settles most comparisons of one row with another.
        let is_past = self.is_one_run() && other.start >= self.start + self.run;
        other.start >= self.start && !is_past && self.contains_later(other)
    }

    fn contains_later(&self, other: &Self) -> bool {
        let (own, theirs) = (self.span(), other.span());
        if theirs.is_empty() || theirs.end > own.end {
            return false;
        }
        let stride = self.repeats[0].stride;
        if stride == 0 {
            return true;
        }
        let ((one, count), (two, other_count)) = (self.pattern(stride), other.pattern(stride));
        let moves = (theirs.start - own.start) / stride;
        moves + other_count <= count && one.shifted(moves * stride).contains(&two)
    }

    /// A region that holds both. It keeps the gaps that they share, so the shifted views that a
    /// stencil reads of one block of columns still leave the other columns out.
    pub fn joined(&self, other: &Self) -> Self {
        if other.run == 0 || self.contains(other) {
            return *self;
        }
        if self.run == 0 || other.contains(self) {
            return *other;
        }
        let stride = self.repeats[0].stride.max(other.repeats[0].stride);
        if stride > 0 {
            let ((one, count), (two, other_count)) = (self.pattern(stride), other.pattern(stride));
            let moves = (two.start - one.start + stride / 2).div_euclid(stride);
            let (first, end) = (moves.min(0), (moves + other_count).max(count));
            let both = one.joined(&two.shifted(-moves * stride)).shifted(first * stride);
            if both.span().len() as isize <= stride {
                return both.repeated(Repeat { count: end - first, stride });
            }
        }
        let (own, theirs) = (self.span(), other.span());
        Self::range(own.start.min(theirs.start)..own.end.max(theirs.end))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::layout::{self, Dims};

    fn bytes_in(region: &ByteRegion) -> BTreeSet<isize> {
        let [outer, inner] = region.repeats;
        let starts = (0..outer.count)
            .flat_map(|i| (0..inner.count).map(move |j| i * outer.stride + j * inner.stride));
        starts.flat_map(|at| region.start + at..region.start + at + region.run).collect()
    }

    /// The bytes of a layout whose elements have two.
    fn bytes_of(layout: &Layout) -> BTreeSet<isize> {
        let mut index = Dims::from_elem(0, layout.shape.len());
        let element = |_| {
            let steps = index.iter().zip(&layout.strides).map(|(&at, by)| at as isize * by);
            let first = 2 * (layout.offset + steps.sum::<isize>());
            layout::advance(&mut index, &layout.shape);
            [first, first + 1]
        };
        (0..layout.len()).flat_map(element).collect()
    }

    fn part(shape: &[usize], ranges: &[Range<usize>]) -> Layout {
        let mut part = Layout::contiguous(shape);
        for (axis, range) in ranges.iter().enumerate() {
            part.shape[axis] = range.len();
            part.offset += range.start as isize * part.strides[axis];
        }
        part
    }

    #[test]
    fn no_answer_errs_on_the_unsafe_side_for_any_strides() {
        let mut state = 1_u64;
        let mut below = |limit: usize| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (state >> 33) as usize % limit
        };
        for _ in 0..4000 {
            let [one, two] = [(); 2].map(|()| {
                let shape: Dims = (0..below(5)).map(|_| below(24).div_ceil(6)).collect();
                let choices = [0, 1, 1, -1, 2, 3, 5, 5, -5, 10, 25, 25, 30, 125];
                let strides = shape.iter().map(|_| choices[below(choices.len())]).collect();
                Layout { shape, strides, offset: below(40) as isize }
            });
            let (a, b) = (ByteRegion::of(&one, 2), ByteRegion::of(&two, 2));
            let (in_a, in_b) = (bytes_in(&a), bytes_in(&b));
            assert!(in_a.is_superset(&bytes_of(&one)) && in_a.len() == a.bytes(), "{one:?}: {a:?}");
            assert!(a.overlaps(&b) || in_a.is_disjoint(&in_b), "{a:?} {b:?}");
            assert!(!a.contains(&b) || in_a.is_superset(&in_b), "{a:?} {b:?}");
            let both = a.joined(&b);
            let in_both = bytes_in(&both);
            assert!(in_both.is_superset(&(&in_a | &in_b)), "{a:?} {b:?}: {both:?}");
            assert_eq!(in_both.len(), both.bytes(), "{both:?}");
        }
    }

    #[test]
    fn slabs_on_any_axis_are_exact_and_apart() {
        let shape = [6, 7, 6, 8];
        for axis in 0..4 {
            let slab = |range: Range<usize>| {
                let mut ranges = shape.map(|len| 0..len);
                ranges[axis] = range;
                part(&shape, &ranges)
            };
            let [a, b, c] = [0..2, 2..5, 1..3].map(|range| ByteRegion::of(&slab(range), 2));
            assert_eq!(bytes_in(&b), bytes_of(&slab(2..5)));
            assert!(!a.overlaps(&b) && a.overlaps(&c) && b.overlaps(&c), "axis {axis}");
            assert!(a.joined(&b).contains(&c) && !b.contains(&c), "axis {axis}");
        }
    }

    #[test]
    fn boxes_and_the_reads_of_a_stencil_leave_their_neighbours_out() {
        let region = |ranges: [Range<usize>; 3]| ByteRegion::of(&part(&[9, 9, 9], &ranges), 4);
        let columns = region([0..9, 0..9, 5..9]);
        assert!(!region([0..8, 2..5, 0..5]).overlaps(&columns));
        assert!(!region([0..8, 2..5, 0..5]).overlaps(&region([3..9, 5..7, 1..4])));
        let shifts =
            [[1..8, 0..7, 1..4], [1..8, 2..9, 1..4], [1..8, 1..8, 0..3], [0..7, 1..8, 2..5]];
        let read = shifts.map(region).into_iter().reduce(|all, one| all.joined(&one)).unwrap();
        assert!(!read.overlaps(&columns), "{read:?}");
    }
}
