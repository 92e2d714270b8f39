//! Arithmetic on nodes, for the routines that are written as formulas.

use std::ops::Range;

use super::maths::changes_nothing;
use super::shaping;
use crate::element::{DType, Element, Scalar};
use crate::error::Result;
use crate::graph::ops::Border;
use crate::graph::{Node, NodeRef};
use crate::ir::{Binary, Fold, Unary};
use crate::layout::IndexMap;

/// Builds nodes whose errors name one public operation.
#[derive(Clone, Copy)]
pub(super) struct Formula(pub &'static str);

macro_rules! binaries {
    ($($name:ident $op:ident),*) => {$(
        pub fn $name(self, x: &NodeRef, y: &NodeRef) -> Result<NodeRef> {
            Node::binary(self.0, Binary::$op, x.clone(), y.clone())
        }
    )*};
}

impl Formula {
    binaries!(add Add, sub Sub, mul Mul, div Div, rem Rem, min Min, max Max);
    binaries!(equal Eq, less Lt, less_equal Le, complex Complex);

    pub fn select(self, mask: &NodeRef, yes: &NodeRef, no: &NodeRef) -> Result<NodeRef> {
        Node::select(self.0, mask.clone(), yes.clone(), no.clone())
    }

    pub fn cast(self, x: &NodeRef, dtype: DType) -> Result<NodeRef> {
        Node::cast(self.0, x.clone(), dtype)
    }

    pub fn narrow(self, x: &NodeRef, axis: usize, to: Range<usize>) -> Result<NodeRef> {
        Node::narrow(self.0, x.clone(), axis, to)
    }

    pub fn reshape(self, x: &NodeRef, shape: &[usize]) -> Result<NodeRef> {
        Node::reshape(self.0, x.clone(), shape)
    }

    pub fn pad(
        self,
        x: &NodeRef,
        axis: usize,
        widths: (usize, usize),
        border: Border,
    ) -> Result<NodeRef> {
        Node::pad(self.0, x.clone(), axis, widths, border)
    }

    /// With `count` new axes of length 1 at `axis`.
    pub fn insert_axes(self, x: &NodeRef, axis: usize, count: usize) -> Result<NodeRef> {
        if count == 0 {
            return Ok(x.clone());
        }
        let map = (0..count).fold(IndexMap::identity(&x.shape), |map, _| map.insert(axis));
        Node::view(self.0, x.clone(), map)
    }

    /// The indices below `len`, along `axis` of as many axes as `x` has.
    pub fn indices(self, x: &NodeRef, axis: usize, len: usize) -> Result<NodeRef> {
        shaping::along(self.0, Node::iota(self.0, len, Some(x))?, axis, x.shape.len())
    }

    /// A reduction whose axes the result loses.
    pub fn fold(self, fold: Fold, x: &NodeRef, axes: &[usize]) -> Result<NodeRef> {
        let is_needed = axes.iter().any(|&axis| x.shape[axis] != 1);
        let kept = if is_needed { Node::reduce(fold, x.clone(), axes) } else { x.clone() };
        shaping::remove_axes(self.0, kept, axes)
    }
}

pub(super) fn apply(op: Unary, x: &NodeRef) -> NodeRef {
    if changes_nothing(op, x.dtype) { x.clone() } else { Node::unary(op, x.clone()) }
}

pub(super) fn constant<T: Element>(value: T) -> NodeRef {
    Node::scalar(Scalar::new(value))
}

/// A real constant in the precision of a float type.
pub(super) fn real(dtype: DType, value: f64) -> NodeRef {
    Node::scalar(Scalar::real(dtype, value))
}

pub(super) fn zeros_outside(x: &NodeRef) -> Border {
    Border::Constant(Scalar::zero(x.dtype))
}
