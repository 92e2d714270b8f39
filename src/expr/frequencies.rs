//! The frequencies of a transform's bins, computed from their indices.

use super::axes::check_axis;
use super::shaping;
use crate::element::{DType, Scalar};
use crate::error::{Error, Result};
use crate::graph::{Node, NodeRef};
use crate::ir::Binary;

/// `fftfreq` along an axis of `x`, or `rfftfreq` if the signal's length is given.
pub(super) fn along(x: &NodeRef, axis: i128, half: Option<usize>, spacing: f64) -> Result<NodeRef> {
    let op = if half.is_some() { "rfftfreq" } else { "fftfreq" };
    let axis = check_axis(op, axis, x.shape.len())?;
    let len = half.unwrap_or(x.shape[axis]);
    let line = line(op, x.dtype.real(), len, half.is_some(), spacing, Some(x))?;
    shaping::along(op, line, axis, x.shape.len())
}

/// The frequencies for `len` samples: all of them, or the half that `rfft` keeps.
pub(super) fn line(
    op: &'static str,
    dtype: DType,
    len: usize,
    half: bool,
    spacing: f64,
    near: Option<&NodeRef>,
) -> Result<NodeRef> {
    if spacing == 0.0 || !spacing.is_finite() || (half && len == 0) {
        let reason = format!("{len} samples with spacing {spacing} have no frequencies");
        return Err(Error::invalid(op, reason));
    }
    let mut bin = Node::iota(op, if half { len / 2 + 1 } else { len }, near)?;
    if !half {
        let with = |how, value: usize| {
            Node::binary(op, how, bin.clone(), Node::scalar(Scalar::new(value as i64)))
        };
        let (positive, wrapped) = (with(Binary::Lt, len.div_ceil(2))?, with(Binary::Sub, len)?);
        bin = Node::select(op, positive, bin, wrapped)?;
    }
    // A product with the reciprocal can miss the nearest `f64`, but has digits to spare for less.
    let (duration, bin) = (len as f64 * spacing, Node::cast(op, bin, DType::F64)?);
    let (how, by) =
        if dtype == DType::F64 { (Binary::Div, duration) } else { (Binary::Mul, duration.recip()) };
    Node::cast(op, Node::binary(op, how, bin, Node::scalar(Scalar::new(by)))?, dtype)
}
