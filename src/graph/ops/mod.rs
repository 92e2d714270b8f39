//! The operations of a graph, with a file for each family.

mod bounds;
mod concat;
mod contraction;
mod either;
mod extend;
mod fft;
mod index;
mod map;
mod recurrence;
mod reduce;
mod result;
mod routine;
mod view;

use std::sync::Arc;

pub(crate) use concat::Concat;
pub(crate) use contraction::Contraction;
pub(crate) use either::Either;
pub(crate) use extend::{Border, Extension};
pub(crate) use fft::{Factor, Transform};
pub(crate) use index::{AddAt, Combine, Gather, Knowledge, Known, index_arrays};
pub(crate) use map::Map;
pub(crate) use recurrence::Recurrence;
pub(crate) use reduce::{ArgReduce, Cumsum, Reduce};
pub(crate) use result::LaterResult;
pub(crate) use view::{Reshape, is_far};

use crate::element::DType;
use crate::ir::Routine;
use crate::layout::{AxisSet, Dims, IndexMap};

/// What a node does with its arguments. With their types and shapes, it decides the node's own.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operation {
    Map(Map),
    View(Arc<IndexMap>),
    Reshape(Arc<Reshape>),
    Extend(Arc<Extension>),
    Concat(Concat),
    Gather(Gather),
    AddAt(AddAt),
    Reduce(Reduce),
    ArgReduce(ArgReduce),
    Cumsum(Cumsum),
    Recurrence(Arc<Recurrence>),
    Fft(Arc<Transform>),
    Contraction(Contraction),
    Routine(Arc<Routine>),
    LaterResult(LaterResult),
    Either(Either),
}

impl Operation {
    #[inline]
    pub fn family(&self) -> &dyn Family {
        match self {
            Self::Map(family) => family,
            Self::View(family) => &**family,
            Self::Reshape(family) => &**family,
            Self::Extend(family) => &**family,
            Self::Concat(family) => family,
            Self::Gather(family) => family,
            Self::AddAt(family) => family,
            Self::Reduce(family) => family,
            Self::ArgReduce(family) => family,
            Self::Cumsum(family) => family,
            Self::Recurrence(family) => &**family,
            Self::Fft(family) => &**family,
            Self::Contraction(family) => family,
            Self::Routine(family) => &**family,
            Self::LaterResult(family) => family,
            Self::Either(family) => family,
        }
    }

    /// Whether it is a routine that can refuse its arguments once their values are there.
    pub fn is_fallible_routine(&self) -> bool {
        matches!(self, Self::Routine(routine) if routine.can_fail())
    }
}

/// The type and shape of an argument.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Signature<'a> {
    pub dtype: DType,
    pub shape: &'a [usize],
}

/// How a node's elements come about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effort {
    /// Each is found alone, inside the kernel that wants it, for about this many additions.
    Fused(usize),
    /// They take a pass of their own.
    Pass,
}

/// What every family of operations states about itself.
pub(crate) trait Family {
    /// The type and shape of a result. Most operations have only number 0.
    fn result(&self, args: &[Signature], number: usize) -> (DType, Dims);

    fn effort(&self, args: &[Signature]) -> Effort;

    /// The axes of the result along which each slice comes from the same slice of the arguments,
    /// which are aligned by their last axes. If the arguments only repeat along such an axis, one
    /// slice is computed.
    fn batch_axes(&self, args: &[Signature]) -> AxisSet;
}
