//! What the graph of a call on sharded arrays has beyond its nodes.

use std::hash::{Hash, Hasher};
use std::ops::Range;

use smallvec::SmallVec;

use super::{Graph, NodeId, Operation, Source};
use crate::array::Sharding;
use crate::element::DType;
use crate::id::AllocKind;
use crate::layout::{Dims, IndexMap};
use crate::runtime::Weights;

/// A device's *place* is its position among the devices of all processes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct ShardedCall {
    /// The arrays that are read or written, and then any others that indices were made for.
    pub arrays: Vec<GlobalArray>,
    pub aim: Aim,
    /// The number of devices in all processes, and the places of this one's.
    pub count: usize,
    pub places: Range<usize>,
    /// The place of each process's first device, if there are several processes.
    pub rank_starts: Vec<usize>,
    /// The proportions of every new split.
    pub weights: Weights,
    /// The serial number of each of this process's devices, and whether it allows direct copies.
    /// With the verdicts of trials, which never change, these decide the links between them.
    pub devices: SmallVec<[(u64, bool); 8]>,
    /// For each array in turn, its part on each of those devices.
    pub parts: Vec<PartFacts>,
    /// How far the indices of some gathers and scatters, by their nodes, go outside their own
    /// device's shard. It is `None` until that has been measured.
    pub reaches: Option<Vec<(NodeId, usize)>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct GlobalArray {
    pub dtype: DType,
    pub shape: Dims,
    pub sharding: Sharding,
}

/// What becomes of the roots.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Aim {
    /// New arrays, with the documented splits.
    #[default]
    Eval,
    /// One new array with even shards along this axis, or else replicated.
    EvalAs(Option<usize>),
    /// One new array with any sharding, to be downloaded. If it is replicated, only each process's
    /// first device has it.
    Read,
    /// Each overwrites an array, or a view of one.
    Assign(Vec<(usize, Option<IndexMap>)>),
    /// The one array has a different value on each device, and all become their sum.
    SumCopies,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PartFacts {
    pub kind: AllocKind,
    /// The bytes from its address, rounded down to the [alignment](crate::ir::ALIGNMENT), to itself.
    pub misalignment: usize,
    /// Whether a peer's kernels can write it.
    pub takes_stores: bool,
    /// Whether its block can be swapped for another.
    pub is_swappable: bool,
}

impl Graph {
    /// Whether a sharded call reads one of its arrays.
    pub fn reads(&self, array: usize) -> bool {
        self.nodes.iter().any(|node| node.source == Source::Input(array))
    }

    /// Whether a call of either kind has a destination in one of its arrays.
    pub fn writes(&self, array: usize) -> bool {
        let array_of = |to: usize| if self.sharded.is_some() { to } else { self.inputs[to].array };
        self.roots.iter().any(|root| root.destination.map(array_of) == Some(array))
    }

    /// Whether it has indices or routines, whose errors show only once their values are there.
    pub fn can_find_bad_input(&self) -> bool {
        self.nodes.iter().any(|node| match &node.source {
            Source::Operation(Operation::Gather(_) | Operation::AddAt(_)) => true,
            Source::Operation(operation) => operation.is_fallible_routine(),
            _ => false,
        })
    }

    /// Hashes what every process must see alike in a sharded call. That leaves out what is known of
    /// indices, which depends on constants, in which ranks may differ.
    pub fn hash_for_ranks(&self, state: &mut impl Hasher) {
        for node in &self.nodes {
            match &node.source {
                Source::Operation(Operation::Gather(_)) => node.args.hash(state),
                Source::Operation(Operation::AddAt(add_at)) => (add_at.1, &node.args).hash(state),
                _ => node.hash(state),
            }
        }
        let call = self.sharded.as_deref().map(|call| (&call.arrays, &call.aim));
        (&self.args, &self.roots, call).hash(state);
    }
}
