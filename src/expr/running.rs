//! Running sums and products, and differences.

use super::axes::check_axis;
use super::formula::{Formula, constant};
use crate::element::{DType, Scalar};
use crate::error::Result;
use crate::graph::ops::Border;
use crate::graph::{Node, NodeRef};
use crate::ir::Fold;

/// The elements in a block of a running product.
const BLOCK: usize = 8;

pub(super) fn cumsum(op: &'static str, x: NodeRef, axis: i128, dtype: DType) -> Result<NodeRef> {
    let axis = check_axis(op, axis, x.shape.len())?;
    Ok(Node::cumsum(Node::cast(op, x, dtype)?, axis))
}

pub(super) fn cumprod(op: &'static str, x: NodeRef, axis: i128, dtype: DType) -> Result<NodeRef> {
    let (axis, x) = (check_axis(op, axis, x.shape.len())?, Node::cast(op, x, dtype)?);
    if x.len() == 0 { Ok(x) } else { products(Formula(op), &x, axis) }
}

/// Each element's product within its block, times the running product of the blocks before. So the
/// work is linear in the length, and the elements are read twice.
fn products(f: Formula, x: &NodeRef, axis: usize) -> Result<NodeRef> {
    let len = x.shape[axis];
    if len <= BLOCK {
        return short_products(f, x, axis);
    }
    let ones = Border::Constant(Scalar::one(x.dtype));
    let count = len.div_ceil(BLOCK);
    let padded = f.pad(x, axis, (0, count * BLOCK - len), ones)?;
    let blocks =
        f.reshape(&padded, &[&x.shape[..axis], &[count, BLOCK], &x.shape[axis + 1..]].concat())?;
    let totals = f.fold(Fold::Prod, &f.narrow(&blocks, axis, 0..count - 1)?, &[axis + 1])?;
    let before =
        f.insert_axes(&f.pad(&products(f, &totals, axis)?, axis, (1, 0), ones)?, axis + 1, 1)?;
    let all = f.mul(&short_products(f, &blocks, axis + 1)?, &before)?;
    f.narrow(&f.reshape(&all, &padded.shape)?, axis, 0..len)
}

/// Along a short axis: each element of it is a factor of the results from its own on.
fn short_products(f: Formula, x: &NodeRef, axis: usize) -> Result<NodeRef> {
    let (len, first) = (x.shape[axis], f.narrow(x, axis, 0..1)?);
    let index = f.indices(x, axis, len)?;
    (1..len).try_fold(first, |product, at| {
        let longer = f.mul(&product, &f.narrow(x, axis, at..at + 1)?)?;
        f.select(&f.less(&index, &constant(at as i64))?, &product, &longer)
    })
}

pub(super) fn diff(x: NodeRef, axis: i128) -> Result<NodeRef> {
    let f = Formula("diff");
    let axis = check_axis(f.0, axis, x.shape.len())?;
    match x.shape[axis] {
        0 => Ok(x),
        len => f.sub(&f.narrow(&x, axis, 1..len)?, &f.narrow(&x, axis, 0..len - 1)?),
    }
}
