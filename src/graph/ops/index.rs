//! Reading and adding at indices that are themselves computed.

use super::{Effort, Family, Map, Operation, Signature, bounds};
use crate::element::DType;
use crate::error::{Error, Result};
use crate::graph::node::only;
use crate::graph::{Args, Node, NodeRef};
use crate::layout::{self, AxisSet, Dims};

/// What is known of an index array before it is computed, for an axis of length `n`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Known {
    Nothing,
    /// Every index was in range when an earlier call checked the same values. Kernels clamp them all
    /// the same, since another thread could write them just before the kernel runs.
    Passed,
    /// Every index is from `-n` to `n - 1`.
    InRange,
    /// Every index is from 0 to `n - 1`.
    Position,
}

/// What is known of the index arrays for some leading axes.
///
/// Kernels do not check what is known, so only [`Knowledge::of`] makes one. It reads the values of
/// constants, which are no part of a plan's key, and this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Knowledge {
    in_range: AxisSet,
    positions: AxisSet,
    /// Whether the other axes' indices have [passed](Known::Passed) a check.
    have_passed: bool,
}

impl Knowledge {
    fn of(shape: &[usize], indices: &[NodeRef]) -> Self {
        let (mut in_range, mut positions) = (AxisSet::NONE, AxisSet::NONE);
        for (axis, (index, &len)) in indices.iter().zip(shape).enumerate() {
            let (axis, len) = (AxisSet::from_iter([axis]), len as i128);
            if let Some((least, _)) =
                bounds::of(index).filter(|&(low, high)| -len <= low && high < len)
            {
                in_range = in_range.or(axis);
                positions = positions.or(if least >= 0 { axis } else { AxisSet::NONE });
            }
        }
        Self { in_range, positions, have_passed: false }
    }

    pub fn along(self, axis: usize) -> Known {
        match (self.in_range.has(axis), self.positions.has(axis)) {
            (_, true) => Known::Position,
            (true, false) => Known::InRange,
            (false, false) if self.have_passed => Known::Passed,
            (false, false) => Known::Nothing,
        }
    }

    pub fn have_passed(self) -> bool {
        self.have_passed
    }
}

impl Operation {
    /// Says that any indices that it would check have [passed](Known::Passed) that check.
    pub(crate) fn pass_checks(&mut self) {
        match self {
            Self::Gather(Gather(knowledge)) | Self::AddAt(AddAt(knowledge, _)) => {
                knowledge.have_passed = true;
            }
            Self::Map(Map::Position { known: known @ Known::Nothing, .. }) => {
                *known = Known::Passed
            }
            _ => {}
        }
    }
}

/// A source, then an integer array for each of its leading axes, all of one shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Gather(pub Knowledge);

impl Family for Gather {
    fn result(&self, args: &[Signature], _: usize) -> (DType, Dims) {
        let rest = &args[0].shape[args.len() - 1..];
        (args[0].dtype, args[1].shape.iter().chain(rest).copied().collect())
    }

    fn effort(&self, _: &[Signature]) -> Effort {
        Effort::Fused(1)
    }

    fn batch_axes(&self, _: &[Signature]) -> AxisSet {
        AxisSet::NONE
    }
}

/// The arguments of a gather, and then values with the shape of that gather. The result is the
/// source with each value added to the element that the gather would pick for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct AddAt(pub Knowledge, pub Combine);

/// What a scatter does with the element that is there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Combine {
    Add,
    /// The value takes its place. Of several values for one element, any one does.
    Replace,
}

impl Family for AddAt {
    fn result(&self, args: &[Signature], _: usize) -> (DType, Dims) {
        (args[0].dtype, layout::copied(args[0].shape))
    }

    fn effort(&self, _: &[Signature]) -> Effort {
        Effort::Pass
    }

    fn batch_axes(&self, _: &[Signature]) -> AxisSet {
        AxisSet::NONE
    }
}

impl Node {
    pub(crate) fn gather(op: &'static str, source: NodeRef, indices: Args) -> Result<NodeRef> {
        let (mut args, _) = index_arrays(op, &source.shape, indices)?;
        let gather = Gather(Knowledge::of(&source.shape, &args));
        args.insert(0, source);
        Self::checked(op, Operation::Gather(gather), args)
    }

    /// The indices come from [`index_arrays`], and `values` has the shape that it gave.
    pub(crate) fn add_at(source: NodeRef, indices: Args, values: NodeRef) -> NodeRef {
        Self::scatter(Combine::Add, source, indices, values)
    }

    /// The source with `row` in place of its elements at one index, with no axes, of its first axis.
    pub(crate) fn put_at(source: NodeRef, index: NodeRef, row: NodeRef) -> NodeRef {
        Self::scatter(Combine::Replace, source, only(index), row)
    }

    pub(crate) fn scatter(
        how: Combine,
        source: NodeRef,
        mut indices: Args,
        values: NodeRef,
    ) -> NodeRef {
        let add_at = AddAt(Knowledge::of(&source.shape, &indices), how);
        indices.insert(0, source);
        indices.push(values);
        Self::apply(Operation::AddAt(add_at), indices)
    }
}

/// Index arrays for the leading axes of `target`, broadcast together, and the shape of the
/// elements that they pick.
pub(crate) fn index_arrays(
    op: &'static str,
    target: &[usize],
    indices: Args,
) -> Result<(Args, Dims)> {
    if indices.is_empty() || indices.len() > target.len() {
        let reason = format!("{} index arrays do not suit shape {target:?}", indices.len());
        return Err(Error::invalid(op, reason));
    }
    let mut shape = Dims::new();
    for index in &indices {
        shape = layout::broadcast_shapes(op, &shape, &index.shape)?;
    }
    // The planner turns them into positions.
    layout::check_shape(op, &shape, DType::I64)?;
    let indices = indices.into_iter().map(|index| Node::broadcast(op, index, &shape));
    let indices: Args = indices.collect::<Result<_>>()?;
    if target[..indices.len()].contains(&0) && layout::count(&shape) > 0 {
        return Err(Error::invalid(op, format!("no index is in range for shape {target:?}")));
    }
    shape.extend_from_slice(&target[indices.len()..]);
    Ok((indices, shape))
}
