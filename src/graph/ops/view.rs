//! Views and reshapes.

use std::ops::Range;
use std::sync::Arc;

use super::{Effort, Family, Operation, Signature};
use crate::element::DType;
use crate::error::{Error, Result};
use crate::graph::node::only;
use crate::graph::spares::shared_map;
use crate::graph::{Kind, Node, NodeRef};
use crate::ir::NEAR;
use crate::layout::{self, AxisSet, Dims, IndexMap};

impl Family for IndexMap {
    fn result(&self, args: &[Signature], _: usize) -> (DType, Dims) {
        (args[0].dtype, layout::copied(&self.shape))
    }

    fn effort(&self, _: &[Signature]) -> Effort {
        Effort::Fused(0)
    }

    fn batch_axes(&self, _: &[Signature]) -> AxisSet {
        AxisSet::NONE
    }
}

/// Whether a range lies far from both ends of an axis. The offset of any other follows from the lengths,
/// but for a few values, as those of a stencil's terms and of the walls of a domain do.
pub(crate) fn is_far(range: &Range<usize>, len: usize) -> bool {
    NEAR < range.start && range.start < range.end && range.end + NEAR < len
}

impl IndexMap {
    /// Whether the view reaches only a far range of some axis of an expression.
    #[inline]
    pub(in crate::graph) fn is_far_slice(&self, source: &Node) -> bool {
        let is_far = |axis: usize| {
            let Range { start, end } = self.reach(axis);
            is_far(&(start as usize..end as usize), source.shape[axis])
        };
        (0..self.origin.len()).any(|axis| self.origin[axis] > NEAR as isize && is_far(axis))
            && source.shards().is_none()
    }
}

/// A reshape that no `IndexMap` can express, as it merges axes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Reshape {
    pub shape: Dims,
}

impl Family for Reshape {
    fn result(&self, args: &[Signature], _: usize) -> (DType, Dims) {
        (args[0].dtype, layout::copied(&self.shape))
    }

    fn effort(&self, _: &[Signature]) -> Effort {
        Effort::Fused(1)
    }

    fn batch_axes(&self, _: &[Signature]) -> AxisSet {
        AxisSet::NONE
    }
}

impl Node {
    /// A view of an array is an array, and a view of a view is one view.
    pub(crate) fn view(op: &'static str, x: NodeRef, map: IndexMap) -> Result<NodeRef> {
        layout::check_shape(op, &map.shape, x.dtype)?;
        if let Kind::Array(view) = &x.kind {
            return Ok(Self::array(view.mapped(&map)));
        }
        let (map, source) = match x.as_view() {
            Some(inner) => (map.then(inner), x.args[0].clone()),
            None => (map, x),
        };
        let (dtype, shape) = (source.dtype, layout::copied(&map.shape));
        Ok(Self::with_result(Operation::View(shared_map(map)), only(source), dtype, shape))
    }

    /// The node's map, if it is a view of another.
    pub(crate) fn as_view(&self) -> Option<&IndexMap> {
        let Some(Operation::View(map)) = self.operation() else { return None };
        Some(map)
    }

    pub(crate) fn broadcast(op: &'static str, x: NodeRef, shape: &[usize]) -> Result<NodeRef> {
        if x.shape[..] == *shape {
            return Ok(x);
        }
        match IndexMap::broadcast(&x.shape, shape) {
            Some(map) => Self::view(op, x, map),
            None => Err(Error::shapes(op, &x.shape, shape)),
        }
    }

    /// Keeps a range that lies within `axis`.
    pub(crate) fn narrow(
        op: &'static str,
        x: NodeRef,
        axis: usize,
        to: Range<usize>,
    ) -> Result<NodeRef> {
        if to.len() == x.shape[axis] {
            return Ok(x);
        }
        let map = IndexMap::identity(&x.shape).narrow(axis, to);
        Self::view(op, x, map)
    }

    pub(crate) fn flip(op: &'static str, x: NodeRef, axes: &[usize]) -> Result<NodeRef> {
        let map = axes.iter().copied().fold(IndexMap::identity(&x.shape), IndexMap::flip);
        Self::view(op, x, map)
    }

    pub(crate) fn reshape(op: &'static str, x: NodeRef, shape: &[usize]) -> Result<NodeRef> {
        layout::check_shape(op, shape, x.dtype)?;
        let (from, to) = (x.len(), layout::count(shape));
        if from != to {
            let why = format!("the array has {from} elements, but the new shape needs {to}");
            return Err(Error::misfit(op, &x.shape, shape, &why));
        }
        if x.shape[..] == *shape {
            return Ok(x);
        }
        if let Kind::Array(view) = &x.kind
            && let Some(layout) = view.layout.reshaped(shape)
        {
            return Ok(Self::array(view.with_layout(layout)));
        }
        match IndexMap::split(&x.shape, shape) {
            Some(map) => Self::view(op, x, map),
            None => {
                let reshape = Arc::new(Reshape { shape: layout::copied(shape) });
                Ok(Self::apply(Operation::Reshape(reshape), only(x)))
            }
        }
    }
}
