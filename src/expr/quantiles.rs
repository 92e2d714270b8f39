//! Medians and quantiles, by selection.

use smallvec::smallvec;

use super::axes::AxisList;
use super::formula::Formula;
use super::network;
use super::shaping::remove_axes;
use super::sorting::sortable;
use crate::element::{DType, Scalar};
use crate::error::{Error, Result};
use crate::graph::{Node, NodeRef};
use crate::ir::{Binary, Routine};
use crate::layout::{self, Dims, IndexMap};

/// Up to this many elements are ordered by minima and maxima, inside the kernel that wants them.
const NETWORK_LEN: usize = 32;

#[derive(Clone, Copy)]
pub(super) enum Fraction {
    /// The mean of the middle two, which can round differently from `Of(0.5)`.
    Half,
    Of(f64),
}

/// NumPy's linear method, computed in the float type `dtype`.
pub(super) fn quantile(
    op: &'static str,
    x: NodeRef,
    (axes, keep): (AxisList, bool),
    fraction: Fraction,
    dtype: DType,
) -> Result<NodeRef> {
    let q = if let Fraction::Of(q) = fraction { q } else { 0.5 };
    if !(0.0..=1.0).contains(&q) {
        return Err(Error::invalid(op, format!("q is {q}, which is not from 0 to 1")));
    }
    let axes = axes.resolve(op, x.shape.len())?;
    let len: usize = axes.iter().map(|&axis| x.shape[axis]).product();
    let constant = |value: f64| Node::scalar(Scalar::real(dtype, value));
    let binary = |how, x, y| Node::binary(op, how, x, y);
    let kept = if len == 0 {
        let zeros = Node::zeros_near(op, dtype, &collapsed(&x, &axes), &x)?;
        binary(Binary::Add, zeros, constant(f64::NAN))?
    } else {
        let position = q * (len - 1) as f64;
        let [low, high] = ranked(op, x, &axes, (position as usize).min(len - 1))?;
        let (low, high) = (Node::cast(op, low, dtype)?, Node::cast(op, high, dtype)?);
        match (position.fract(), fraction) {
            (0.0, _) => low,
            (_, Fraction::Half) => {
                binary(Binary::Mul, binary(Binary::Add, low, high)?, constant(0.5))?
            }
            (weight, Fraction::Of(_)) => {
                let gap = binary(Binary::Sub, high.clone(), low.clone())?;
                let (nearer, weight) =
                    if weight < 0.5 { (low, weight) } else { (high, weight - 1.0) };
                binary(Binary::Add, nearer, binary(Binary::Mul, gap, constant(weight))?)?
            }
        }
    };
    if keep { Ok(kept) } else { remove_axes(op, kept, &axes) }
}

fn collapsed(x: &NodeRef, axes: &[usize]) -> Dims {
    (0..x.shape.len()).map(|axis| if axes.contains(&axis) { 1 } else { x.shape[axis] }).collect()
}

/// The element that would be at `rank` if some axes were sorted as one row, and the next, or the
/// same again if there is none. Both are NaN if any element is.
///
/// They have the type of `x`, and keep the axes with length 1. The row is longer than `rank`.
/// Overlapping windows are read where they lie.
pub(super) fn ranked(
    op: &'static str,
    x: NodeRef,
    axes: &[usize],
    rank: usize,
) -> Result<[NodeRef; 2]> {
    let lens: Dims = axes.iter().map(|&axis| x.shape[axis]).collect();
    let len = layout::count(&lens);
    if len <= NETWORK_LEN {
        let sorted = network::elements(Formula(op), &x, axes)?;
        return Ok([rank, (rank + 1).min(len - 1)].map(|rank| sorted[rank].clone()));
    }

    let (dtype, shape, last) = (x.dtype, collapsed(&x, axes), x.shape.len() - 1);
    let order = (0..=last).filter(|axis| !axes.contains(axis)).chain(axes.iter().copied());
    let map = IndexMap::permute(&x.shape, order);
    let rows = Node::view(op, sortable(op, x)?, map)?;
    let pair = Node::routine(op, Routine::Select { rank, axes: axes.len() }, smallvec![rows])?;
    let pick = |at: usize| {
        let picked = Node::narrow(op, pair[0].clone(), last, at..at + 1)?;
        Node::cast(op, Node::reshape(op, picked, &shape)?, dtype)
    };
    Ok([pick(0)?, pick(1)?])
}
