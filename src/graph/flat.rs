//! A call as plain data. It is all that the planner reads, and so it is the key of a plan.

use std::ops::Range;

use super::{Operation, ShardedCall};
use crate::element::DType;
use crate::id::AllocKind;
use crate::ir::Tuning;
use crate::layout::Layout;

/// A position in [`Graph::nodes`].
pub(crate) type NodeId = u32;

/// It has no address, no device and no constant's value, so a loop's calls are all equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Graph {
    /// Each after its arguments, and no two equal.
    pub nodes: Vec<GraphNode>,
    pub args: Vec<NodeId>,
    pub inputs: Vec<Input>,
    /// The kind of each allocation that the inputs lie in. One that is only read comes again for each
    /// of its [far views](super::anchors).
    pub arrays: Vec<AllocKind>,
    /// Those of them that belong to a peer. Results are stored there, but no work is done there.
    pub remote: Vec<usize>,
    pub roots: Vec<Root>,
    pub tuning: Tuning,
    /// Only a call on sharded arrays has this. Its inputs and destinations are positions in
    /// [`ShardedCall::arrays`], and it leaves `inputs`, `arrays`, `remote` and `tuning` empty.
    pub sharded: Option<Box<ShardedCall>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct GraphNode {
    pub source: Source,
    /// Where its arguments are in [`Graph::args`].
    pub args: Range<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Source {
    /// A position in [`Graph::inputs`].
    Input(usize),
    /// A constant, by its number among the call's.
    Parameter(usize, DType),
    /// The `i64` values from 0 up to this.
    Iota(usize),
    Operation(Operation),
}

/// A view of one of the caller's allocations.
///
/// Its offset counts from the allocation's *anchor*: the address of the first view that the call
/// names, rounded down to the [alignment](crate::ir::ALIGNMENT). So offsets say how views are
/// aligned and how they overlap, and a loop over the rows of an array has few different ones.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Input {
    /// A position in [`Graph::arrays`].
    pub array: usize,
    pub dtype: DType,
    pub layout: Layout,
}

/// A value that the call is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Root {
    pub node: NodeId,
    /// The input that it overwrites. Without one it becomes a new array.
    pub destination: Option<usize>,
    /// Whether the destination is all of an allocation whose block can be swapped for another. In a
    /// sharded call's graph, the facts of each part say that instead.
    pub is_swappable: bool,
}

impl Graph {
    #[inline]
    pub fn args_of(&self, node: &GraphNode) -> &[NodeId] {
        &self.args[node.args.start as usize..node.args.end as usize]
    }

    /// Adds a node.
    pub fn push(&mut self, source: Source, args: impl IntoIterator<Item = NodeId>) -> NodeId {
        let start = self.args.len() as u32;
        self.args.extend(args);
        self.nodes.push(GraphNode { source, args: start..self.args.len() as u32 });
        (self.nodes.len() - 1) as NodeId
    }

    /// About how much memory it takes.
    pub fn footprint(&self) -> usize {
        size_of::<Self>()
            + 4 * size_of_val(&self.nodes[..])
            + size_of_val(&self.args[..])
            + size_of_val(&self.inputs[..])
            + self.sharded.as_deref().map_or(0, |call| {
                size_of_val(call) + size_of_val(&call.arrays[..]) + size_of_val(&call.parts[..])
            })
    }
}
