//! The exact bytes of strided elements, for checks that a bounding box would be too coarse for.

use std::ops::Range;

use crate::shared_sort::SharedSort;

/// On failure, the number of a step and the rule that it breaks. The end of a plan counts as a step.
pub(super) type Verdict = Result<(), (usize, &'static str)>;

/// The sorted runs of bytes that some elements of `size` bytes take. The element at index zero
/// starts at `origin`, and each axis has a range of indices and a stride in bytes.
pub(super) fn runs(
    origin: isize,
    size: isize,
    axes: impl Iterator<Item = (Range<usize>, isize)>,
) -> Vec<Range<isize>> {
    let mut axes = Vec::from_iter(axes);
    axes.order_by_key(|axis| axis.1.abs());
    let mut runs = vec![origin..origin + size; 1];
    for (indices, stride) in axes {
        let shifted = |run: &Range<isize>, index: usize| {
            run.start + index as isize * stride..run.end + index as isize * stride
        };
        runs = match (&runs[..], indices.clone().last()) {
            ([only], Some(last)) if stride.abs() <= only.end - only.start => {
                let (one, other) = (shifted(only, indices.start), shifted(only, last));
                vec![one.start.min(other.start)..one.end.max(other.end); 1]
            }
            _ => indices.flat_map(|at| runs.iter().map(move |run| shifted(run, at))).collect(),
        };
    }
    runs.order_by_key(|run| run.start);
    runs
}

/// Whether two sorted lists of runs share a byte.
pub(super) fn overlapping(mut one: &[Range<isize>], mut other: &[Range<isize>]) -> bool {
    while let ([first, rest @ ..], [second, others @ ..]) = (one, other) {
        match (first.end <= second.start, second.end <= first.start) {
            (true, _) => one = rest,
            (_, true) => other = others,
            _ => return true,
        }
    }
    false
}
