//! What merging takes and gives, as plain data.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::element::Scalar;
use crate::graph::{GlobalArray, PartFacts};
use crate::layout::Strides;
use crate::plan::Planned;

/// Recorded calls, with no address and no constant's value. It is all that merging reads, and so it is
/// the key under which the pieces are cached.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(in crate::scope) struct Sequence {
    pub calls: Vec<RecordedCall>,
    pub slots: Vec<SlotFacts>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(in crate::scope) struct RecordedCall {
    /// The graph and the plan that the call would have by itself.
    pub planned: ByAddress,
    /// One for each of that graph's arrays.
    pub operands: SmallVec<[Operand; 4]>,
    /// The numbers of its constants, among those of all the calls.
    pub parameters: Range<usize>,
    /// For each of those, the [earliest](crate::scope::constants) that can stand for it. It is empty if
    /// they were not compared.
    pub earliest: Vec<usize>,
    /// The slots of the new arrays that it gives.
    pub results: Range<usize>,
    /// Whether it must not be merged with any earlier call.
    pub starts_group: bool,
}

/// A plan that is compared by its address, as equal graphs share one plan.
#[derive(Clone)]
pub(in crate::scope) struct ByAddress(pub Arc<Planned>);

impl PartialEq for ByAddress {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for ByAddress {}

impl Hash for ByAddress {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

/// What one of a graph's arrays is.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(in crate::scope) struct Operand {
    pub slot: usize,
    /// How far from the slot's origin the graph's views count. On one device that is one number, in
    /// bytes. For a sharded array it is an index for each axis. Numbers that are left out are zero.
    pub shift: Strides,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(in crate::scope) struct SlotFacts {
    /// Whether anything can see the array after the last call.
    pub is_held: bool,
    /// Where the array's memory lies from the slot's origin, if writes to it may be
    /// [widened](super::widening). A call then writes a slice across it, and no other thread has the rest.
    pub bytes: Option<Range<isize>>,
    /// For a sharded array, what a graph must say of it and of its parts at the slot's origin.
    pub sharded: Option<Box<(GlobalArray, Vec<PartFacts>)>>,
}

/// Where a run finds the value of one of a piece's constants.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::scope) enum Parameter {
    /// By its number among those of all the calls.
    Recorded(usize),
    /// One that merging has chosen, such as the first index of a slice.
    Constant(Scalar),
}

/// Some calls as one.
#[derive(Clone)]
pub(in crate::scope) struct Piece {
    pub planned: Arc<Planned>,
    /// The positions of its calls in the sequence, in rising order.
    pub calls: Vec<usize>,
    /// One for each of the graph's arrays. One that has no memory yet gets it for this piece.
    pub operands: Vec<Operand>,
    pub parameters: Vec<Parameter>,
    /// The slot of each new array that the plan gives.
    pub results: Vec<usize>,
}

impl Sequence {
    /// The piece that is one call, with its own plan.
    pub fn alone(&self, at: usize) -> Piece {
        let call = &self.calls[at];
        Piece {
            planned: call.planned.0.clone(),
            calls: vec![at],
            operands: call.operands.to_vec(),
            parameters: call.parameters.clone().map(Parameter::Recorded).collect(),
            results: call.results.clone().collect(),
        }
    }
}

impl RecordedCall {
    /// The slots that it names in any way.
    pub fn slots(&self) -> impl Iterator<Item = usize> {
        self.operands.iter().map(|operand| operand.slot).chain(self.results.clone())
    }
}
