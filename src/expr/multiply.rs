//! Products and running products.
//!
//! Devices multiply in blocks, and a block's product can overflow or underflow where the whole
//! product does not. In `[0, 1e30, 1e30]` the last two give infinity, and 0 times that is NaN. So
//! floats are multiplied as mantissas, with their powers of two added up apart, and only the
//! result is brought back into the type's range.

use super::formula::{Formula, apply, constant};
use super::recurrences::Walk;
use crate::element::{DType, Scalar};
use crate::error::Result;
use crate::graph::ops::Border;
use crate::graph::{Node, NodeRef};
use crate::ir::{Binary, Fold, Unary};

/// The most mantissas in one product. Each is from 0.5 to √2 in size, so it is in range for `f32`.
const PRODUCT_BLOCK: usize = 64;
/// The elements in a block of a running product.
const RUNNING_BLOCK: usize = 8;

/// The numbers `mantissa * 2^exponent`. Integers wrap in any order, and so have no exponent.
struct Scaled {
    mantissa: NodeRef,
    exponent: Option<NodeRef>,
}

/// The product over some axes, which stay with length 1.
pub(super) fn product(f: Formula, x: NodeRef, axes: &[usize]) -> Result<NodeRef> {
    let count = |x: &NodeRef| axes.iter().map(|&axis| x.shape[axis]).product::<usize>();
    // With two factors there is no partial product.
    if !x.dtype.is_float() || x.len() == 0 || count(&x) <= 2 {
        return Ok(Node::reduce(Fold::Prod, x, axes));
    }
    let mut x = Scaled::new(f, &x, count(&x))?;
    while count(&x.mantissa) > PRODUCT_BLOCK {
        let axis = axes.iter().copied().max_by_key(|&axis| x.mantissa.shape[axis]);
        let axis = axis.expect("a product of several factors has an axis");
        let len = x.mantissa.shape[axis];
        let block = len.div_ceil(len.div_ceil(PRODUCT_BLOCK));
        x = x.in_blocks(f, axis, block)?.totals(f, axis + 1)?;
    }
    x.each(|part, fold| Ok(Node::reduce(fold, part.clone(), axes)))?.joined(f)
}

pub(super) fn running_product(f: Formula, x: NodeRef, axis: usize) -> Result<NodeRef> {
    if x.len() == 0 || x.shape[axis] == 1 {
        return Ok(x);
    }
    let x = Scaled::new(f, &x, x.shape[axis])?;
    let ways = [x.running(f, axis)?.joined(f)?, x.walked(f, axis)?.joined(f)?];
    Ok(Node::either(ways.into()))
}

impl Scaled {
    /// For products of up to `count` elements of `x`.
    fn new(f: Formula, x: &NodeRef, count: usize) -> Result<Self> {
        if !x.dtype.is_float() {
            return Ok(Self { mantissa: x.clone(), exponent: None });
        }
        // No exponent reaches 2¹¹ in size.
        Self::split(f, x, if count < 1 << 20 { DType::I32 } else { DType::I64 })
    }

    /// Floats as mantissas whose larger part is from 0.5 to 1, and exponents of an integer type.
    /// Zeros, infinities and NaN are their own mantissas.
    fn split(f: Formula, x: &NodeRef, integer: DType) -> Result<Self> {
        let size = |part| apply(Unary::Abs, &apply(part, x));
        let larger =
            if x.dtype.is_complex() { &f.max(&size(Unary::Re), &size(Unary::Im))? } else { x };
        let exponent = apply(Unary::Exponent, larger);
        let mantissa = times_power_of_two(f, x, &apply(Unary::Neg, &exponent))?;
        Ok(Self { mantissa, exponent: Some(f.cast(&exponent, integer)?) })
    }

    /// The plain numbers, which are infinite or zero if the type cannot hold them.
    fn joined(self, f: Formula) -> Result<NodeRef> {
        let Some(exponent) = &self.exponent else { return Ok(self.mantissa) };
        times_power_of_two(f, &self.mantissa, &f.cast(exponent, self.mantissa.dtype.real())?)
    }

    /// Does the same to both parts. `work` is also told how the part's elements combine.
    fn each(&self, work: impl Fn(&NodeRef, Fold) -> Result<NodeRef>) -> Result<Self> {
        let exponent = self.exponent.as_ref().map(|exponent| work(exponent, Fold::Sum));
        Ok(Self { mantissa: work(&self.mantissa, Fold::Prod)?, exponent: exponent.transpose()? })
    }

    fn times(&self, f: Formula, other: &Self) -> Result<Self> {
        let both = self.exponent.as_ref().zip(other.exponent.as_ref());
        let exponent = both.map(|(own, theirs)| f.add(own, theirs)).transpose()?;
        Ok(Self { mantissa: f.mul(&self.mantissa, &other.mantissa)?, exponent })
    }

    /// With the number 1 added before and after the elements along an axis.
    fn padded(&self, f: Formula, axis: usize, widths: (usize, usize)) -> Result<Self> {
        self.each(|part, fold| {
            f.pad(part, axis, widths, Border::Constant(neutral(fold, part.dtype)))
        })
    }

    /// With `axis` cut into two: the blocks, and the elements of a block. Ones fill the last.
    fn in_blocks(&self, f: Formula, axis: usize, block: usize) -> Result<Self> {
        let shape = &self.mantissa.shape;
        let count = shape[axis].div_ceil(block);
        let cut = [&shape[..axis], &[count, block], &shape[axis + 1..]].concat();
        self.padded(f, axis, (0, count * block - shape[axis]))?
            .each(|part, _| f.reshape(part, &cut))
    }

    /// The products along a short axis, which goes.
    fn totals(&self, f: Formula, axis: usize) -> Result<Self> {
        self.each(|part, fold| f.fold(fold, part, &[axis]))?.normalised(f)
    }

    /// The same numbers, with mantissas that can be multiplied again.
    fn normalised(self, f: Formula) -> Result<Self> {
        let Some(exponent) = &self.exponent else { return Ok(self) };
        let Self { mantissa, exponent: more } = Self::split(f, &self.mantissa, exponent.dtype)?;
        Ok(Self { mantissa, exponent: more.map(|more| f.add(exponent, &more)).transpose()? })
    }

    fn parts(&self) -> Vec<NodeRef> {
        [&self.mantissa].into_iter().chain(&self.exponent).cloned().collect()
    }

    fn from_parts(parts: &[NodeRef]) -> Self {
        Self { mantissa: parts[0].clone(), exponent: parts.get(1).cloned() }
    }

    /// The running products, as a recurrence. That reads each element once, but needs many lines.
    fn walked(&self, f: Formula, axis: usize) -> Result<Self> {
        let starts = self.each(|part, fold| Ok(Node::scalar(neutral(fold, part.dtype))))?;
        let step = |before: &[NodeRef], own: &[NodeRef]| {
            Ok(Self::from_parts(before).times(f, &Self::from_parts(own))?.normalised(f)?.parts())
        };
        let walk = Walk::along(f.0, axis as i128, &self.parts())?;
        Ok(Self::from_parts(&walk.run(&starts.parts(), &self.parts(), step)?))
    }

    /// Each element's product within its block, times the running product of the blocks before. So
    /// the work is linear in the length, and the elements are read twice.
    fn running(&self, f: Formula, axis: usize) -> Result<Self> {
        let mut shape = self.mantissa.shape.clone();
        let (len, count) = (shape[axis], shape[axis].div_ceil(RUNNING_BLOCK));
        if count == 1 {
            return self.each(|part, fold| short_scan(f, fold, part, axis));
        }
        let blocks = self.in_blocks(f, axis, RUNNING_BLOCK)?;
        let earlier = blocks.each(|part, _| f.narrow(part, axis, 0..count - 1))?;
        let before = earlier.totals(f, axis + 1)?.running(f, axis)?.padded(f, axis, (1, 0))?;
        let before = before.each(|part, _| f.insert_axes(part, axis + 1, 1))?;
        shape[axis] = count * RUNNING_BLOCK;
        let all = blocks.running(f, axis + 1)?.times(f, &before)?;
        all.each(|part, _| f.narrow(&f.reshape(part, &shape)?, axis, 0..len))
    }
}

/// The number that changes no product, or no sum.
fn neutral(fold: Fold, dtype: DType) -> Scalar {
    if fold == Fold::Prod { Scalar::one(dtype) } else { Scalar::zero(dtype) }
}

/// `x * 2^exponent`, where the exponent is a whole number in the real type of `x`.
fn times_power_of_two(f: Formula, x: &NodeRef, exponent: &NodeRef) -> Result<NodeRef> {
    let scaled = |part| Node::binary(f.0, Binary::Ldexp, apply(part, x), exponent.clone());
    match x.dtype.is_complex() {
        true => f.complex(&scaled(Unary::Re)?, &scaled(Unary::Im)?),
        false => scaled(Unary::Re),
    }
}

/// Running totals along a short axis: each element of it enters the results from its own on.
fn short_scan(f: Formula, fold: Fold, x: &NodeRef, axis: usize) -> Result<NodeRef> {
    let (len, first) = (x.shape[axis], f.narrow(x, axis, 0..1)?);
    let index = f.indices(x, axis, len)?;
    (1..len).try_fold(first, |total, at| {
        let next = f.narrow(x, axis, at..at + 1)?;
        let longer = Node::binary(f.0, fold.join(), total.clone(), next)?;
        f.select(&f.less(&index, &constant(at as i64))?, &total, &longer)
    })
}
