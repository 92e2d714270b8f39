//! Sorting a few elements by minima and maxima, inside the kernel that wants them.

use super::formula::{Formula, constant};
use crate::element::DType;
use crate::error::Result;
use crate::graph::{Node, NodeRef};
use crate::ir::Binary;
use crate::layout::{self, Dims, IndexMap};

/// The elements over some axes in rising order, each with length 1 on those axes.
///
/// Only the comparisons that lead to a wanted element are computed. Every element depends on all the
/// others, and so a NaN reaches it. Lines along the last of `axes` are sorted first.
pub(super) fn elements(f: Formula, x: &NodeRef, axes: &[usize]) -> Result<Vec<NodeRef>> {
    let lens: Dims = axes.iter().map(|&axis| x.shape[axis]).collect();
    let mut index = Dims::from_elem(0, axes.len());
    let elements = (0..layout::count(&lens)).map(|_| {
        let narrow = |map: IndexMap, (&axis, &at): (&usize, &usize)| map.narrow(axis, at..at + 1);
        let map = axes.iter().zip(&index).fold(IndexMap::identity(&x.shape), narrow);
        layout::advance(&mut index, &lens);
        Node::view(f.0, x.clone(), map)
    });
    sorted(f, &elements.collect::<Result<Vec<_>>>()?, lens.last().map_or(1, |&len| len))
}

/// `values[index]`, for an integer index that is computed. Each of its bits halves the choice.
pub(super) fn picked(f: Formula, values: &[NodeRef], index: &NodeRef) -> Result<NodeRef> {
    if let [only] = values {
        return Ok(only.clone());
    }
    let bit = values.len().next_power_of_two() / 2;
    let masked = Node::binary(f.0, Binary::And, f.cast(index, DType::I32)?, constant(bit as i32))?;
    let (clear, set) = values.split_at(bit);
    f.select(&f.cast(&masked, DType::Bool)?, &picked(f, set, index)?, &picked(f, clear, index)?)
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
