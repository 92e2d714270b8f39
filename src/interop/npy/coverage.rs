//! Which elements of a file have been written.

use crate::array::Region;
use crate::shared_sort::SharedSort;

/// A union of boxes, which may overlap.
#[derive(Default)]
pub(super) struct Coverage(Vec<Region>);

impl Coverage {
    pub fn add(&mut self, region: Region) {
        if !region.iter().any(|range| range.is_empty()) {
            self.0.push(region);
        }
    }

    /// The first index of `shape`, in row-major order, that lies in no box.
    pub fn first_gap(&self, shape: &[usize]) -> Option<Vec<usize>> {
        if shape.contains(&0) { None } else { first_gap(self.0.iter().collect(), shape, 0) }
    }
}

/// The same for the axes from `axis` on, of boxes that all hold the index so far.
///
/// It sweeps along the axis. If the boxes at one index cover the later axes, they go on doing so
/// until one of them ends, so only the indices where a box ends need a look.
fn first_gap(mut boxes: Vec<&Region>, shape: &[usize], axis: usize) -> Option<Vec<usize>> {
    if axis == shape.len() {
        return boxes.is_empty().then(Vec::new);
    }
    boxes.order_by_key(|region| region[axis].start);
    let (mut waiting, mut open, mut at) = (boxes.into_iter().peekable(), Vec::new(), 0);
    while at < shape[axis] {
        open.extend(std::iter::from_fn(|| waiting.next_if(|region| region[axis].start <= at)));
        open.retain(|region| region[axis].end > at);
        if let Some(rest) = first_gap(open.clone(), shape, axis + 1) {
            return Some([vec![at], rest].concat());
        }
        at = open.iter().map(|region| region[axis].end).min().expect("the index is covered");
    }
    None
}
