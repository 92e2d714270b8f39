//! Running sums and products, and differences.

use super::axes::check_axis;
use super::formula::Formula;
use super::multiply;
use crate::element::DType;
use crate::error::Result;
use crate::graph::{Node, NodeRef};

pub(super) fn cumsum(op: &'static str, x: NodeRef, axis: i128, dtype: DType) -> Result<NodeRef> {
    let axis = check_axis(op, axis, x.shape.len())?;
    Ok(Node::cumsum(Node::cast(op, x, dtype)?, axis))
}

pub(super) fn cumprod(op: &'static str, x: NodeRef, axis: i128, dtype: DType) -> Result<NodeRef> {
    let (axis, x) = (check_axis(op, axis, x.shape.len())?, Node::cast(op, x, dtype)?);
    multiply::running_product(Formula(op), x, axis)
}

pub(super) fn diff(x: NodeRef, axis: i128) -> Result<NodeRef> {
    let f = Formula("diff");
    let axis = check_axis(f.0, axis, x.shape.len())?;
    match x.shape[axis] {
        0 => Ok(x),
        len => f.sub(&f.narrow(&x, axis, 1..len)?, &f.narrow(&x, axis, 0..len - 1)?),
    }
}
