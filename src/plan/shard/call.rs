//! A call on sharded arrays as plain data. It is the key of a program.

use std::ops::Range;

use smallvec::SmallVec;

use crate::array::Spread;
use crate::element::DType;
use crate::graph::{GraphNode, NodeId, Operation, Source};
use crate::id::AllocKind;
use crate::ir::Tuning;
use crate::layout::{Dims, IndexMap};
use crate::runtime::Weights;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct ShardedCall {
    pub graph: GlobalGraph,
    /// The number of devices in all processes, and the places of this one's.
    pub count: usize,
    pub places: Range<usize>,
    /// The place of each process's first device, if there are several processes.
    pub rank_starts: Vec<usize>,
    /// The proportions of every new split.
    pub weights: Weights,
    /// Each of those devices' serial number, and whether it allows direct copies. With the
    /// verdicts of trials, which never change, these decide the [`Links`].
    pub devices: SmallVec<[(u64, bool); 8]>,
    /// For each array in turn, its part on each of those devices.
    pub parts: Vec<PartFacts>,
    /// How far the indices of some gathers and scatters, by their nodes, go outside their own
    /// device's shard. It is `None` until that has been measured.
    pub reaches: Option<Vec<(NodeId, usize)>>,
}

/// What every process sees alike.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct GlobalGraph {
    /// Each after its arguments. An input is a position in `arrays`.
    pub nodes: Vec<GraphNode>,
    pub args: Vec<NodeId>,
    /// Those that are read or written, and those that indices were made for.
    pub arrays: Vec<GlobalArray>,
    pub roots: SmallVec<[NodeId; 2]>,
    pub aim: Aim,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct GlobalArray {
    pub dtype: DType,
    pub shape: Dims,
    pub spread: Spread,
}

/// What becomes of the roots.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Aim {
    /// New arrays, with the documented splits.
    #[default]
    Eval,
    /// One new array with even shards along this axis, or else replicated.
    EvalAs(Option<usize>),
    /// One new array with any spread, to be downloaded. If it is replicated, only each process's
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
}

/// What this process's devices can do.
pub(crate) struct Links {
    pub tunings: Vec<Tuning>,
    /// For each of them in turn, whether its kernels can store into the memory of each.
    pub stores: Vec<bool>,
}

/// What the plan of a sharded call does not say itself.
#[derive(Debug, Default)]
pub(crate) struct ShardedOutputs {
    /// The new arrays, each with the number of the plan's results that are its parts.
    pub arrays: Vec<(GlobalArray, usize)>,
    /// If there are any, the plan only measures how far these nodes' indices reach, and the call
    /// is then planned again.
    pub probes: Vec<NodeId>,
    /// Such a plan's results are lists of `i64`. This has the probe that each of them is for.
    pub readings: Vec<Vec<usize>>,
    pub stages: Vec<StageSummary>,
}

/// What `explain` tells of a stage.
#[derive(Debug)]
pub(crate) struct StageSummary {
    pub steps: Range<usize>,
    /// The bytes that its kernels store into other devices' memory.
    pub stored: usize,
}

impl GlobalGraph {
    pub fn args_of(&self, node: &GraphNode) -> &[NodeId] {
        &self.args[node.args.start as usize..node.args.end as usize]
    }

    pub fn reads(&self, array: usize) -> bool {
        self.nodes.iter().any(|node| node.source == Source::Input(array))
    }

    /// Whether it has indices or routines, whose errors show only once their values are there.
    pub fn can_find_bad_input(&self) -> bool {
        self.nodes.iter().any(|node| match &node.source {
            Source::Operation(Operation::Gather(_) | Operation::AddAt(_)) => true,
            Source::Operation(operation) => operation.is_fallible_routine(),
            _ => false,
        })
    }

    /// Hashes all but what is known of indices. That depends on constants, in which ranks may differ.
    pub fn hash_for_ranks(&self, state: &mut impl std::hash::Hasher) {
        use std::hash::Hash;
        for node in &self.nodes {
            match &node.source {
                Source::Operation(indexing @ (Operation::Gather(_) | Operation::AddAt(_))) => {
                    (std::mem::discriminant(indexing), &node.args).hash(state);
                }
                _ => node.hash(state),
            }
        }
        (&self.args, &self.arrays, &self.roots, &self.aim).hash(state);
    }
}
