//! Median filters.

use super::super::axes::AxisList;
use super::super::formula::Formula;
use super::{Window, too_wide};
use crate::error::{Error, Result};
use crate::graph::ops::Border;
use crate::graph::{Node, NodeRef};
use crate::layout::{self, Dims, IndexMap};

const MAX_LEN: usize = 256;

pub(super) fn filter(x: NodeRef, axes: &AxisList, size: usize, border: Border) -> Result<NodeRef> {
    let f @ Formula(op) = Formula("median_filter");
    let window = Window::square(op, &x, axes, size)?;
    if size == 0 {
        return Err(Error::invalid(op, "a window of size 0 has no median"));
    }
    if window.len() > MAX_LEN {
        return Err(too_wide(
            op,
            format_args!("a window of {:?} elements", window.widths),
            MAX_LEN,
        ));
    }
    if x.len() == 0 || window.len() == 1 {
        return Ok(x);
    }
    let shape = x.shape.clone();
    let padded = window.padded(f, x, border, |width| width / 2)?;
    by_network(f, &padded, &window, &shape)
}

/// Sorts each window by minima and maxima, of which only those that the median needs are computed.
fn by_network(f: Formula, padded: &NodeRef, window: &Window, shape: &[usize]) -> Result<NodeRef> {
    // Lines along the outermost axis are sorted first. Neighbours along the innermost, which one
    // thread computes, then have most of those comparisons in common.
    let mut axes = window.axes.clone();
    axes.sort_unstable_by(|a, b| b.cmp(a));
    let (mut offsets, mut elements) = (Dims::from_elem(0, axes.len()), Vec::new());
    for _ in 0..window.len() {
        let map = axes
            .iter()
            .zip(&offsets)
            .fold(IndexMap::identity(&padded.shape), |map, (&axis, &at)| {
                map.narrow(axis, at..at + shape[axis])
            });
        elements.push(Node::view(f.0, padded.clone(), map)?);
        layout::advance(&mut offsets, &window.widths);
    }
    Ok(sorted(f, &elements, window.widths[0])?.swap_remove(window.len() / 2))
}

/// A merge sort, which cuts between whole lines for as long as it can.
fn sorted(f: Formula, values: &[NodeRef], line: usize) -> Result<Vec<NodeRef>> {
    let unit = match values.len() {
        1 => return Ok(values.to_vec()),
        len if len > line => line,
        _ => 1,
    };
    let (first, second) = values.split_at((values.len() / unit).div_ceil(2) * unit);
    merged(f, &sorted(f, first, line)?, &sorted(f, second, line)?)
}

/// Batcher's odd-even merge, of any two lengths.
fn merged(f: Formula, x: &[NodeRef], y: &[NodeRef]) -> Result<Vec<NodeRef>> {
    match (x, y) {
        ([], all) | (all, []) => return Ok(all.to_vec()),
        ([x], [y]) => return Ok(vec![f.min(x, y)?, f.max(x, y)?]),
        _ => {}
    }
    let half = |first: usize| {
        let [x, y] = [x, y].map(|all| Vec::from_iter(all.iter().skip(first).step_by(2).cloned()));
        merged(f, &x, &y)
    };
    let (even, odd) = (half(0)?, half(1)?);
    let (mut all, pairs) = (vec![even[0].clone()], odd.len().min(even.len() - 1));
    for (odd, even) in odd.iter().zip(&even[1..]) {
        all.extend([f.min(odd, even)?, f.max(odd, even)?]);
    }
    all.extend(odd[pairs..].iter().chain(&even[pairs + 1..]).cloned());
    Ok(all)
}
