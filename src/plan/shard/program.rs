//! All that one sharded call will do in this process, with no address and no constant's value.

use std::ops::Range;

use super::GlobalArray;
use crate::element::Scalar;
use crate::graph::{Graph, NodeId};
use crate::ir::{BufferId, Elements, Indexing};

/// Stages to run in order. A *slot* is a position in the list of this process's devices.
#[derive(Debug, Default)]
pub(crate) struct ShardedProgram {
    pub buffers: Vec<ShardBuffer>,
    pub stages: Vec<ShardStage>,
    /// The first stage that writes to the caller's arrays, or the number of stages.
    pub commit: usize,
    /// What the host looks at before that stage.
    pub readings: Vec<Reading>,
    /// The new arrays, each with its parts. A part is all of a buffer's elements from its start.
    pub results: Vec<(GlobalArray, Vec<Elements>)>,
    /// If there are any, the program only measures how far these nodes' indices reach, and the
    /// call is then planned again.
    pub probes: Vec<NodeId>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ShardBuffer {
    pub slot: usize,
    pub bytes: usize,
    pub origin: BufferOrigin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BufferOrigin {
    /// This device's part of one of the call's arrays.
    Array(usize),
    /// It is allocated before the first stage that uses it.
    Allocated,
    /// It is a result of a job.
    Made,
}

/// Its fields take effect in their order.
#[derive(Debug, Default)]
pub(crate) struct ShardStage {
    pub allocate: Vec<BufferId>,
    /// Buffers that are no longer used, but whose memory those must not get.
    pub held: Vec<BufferId>,
    /// From here until they are closed, jobs on several devices store into these buffers at once.
    pub open: Vec<BufferId>,
    /// Pairs of slots, of which the second waits for the first. They are in the order of the second.
    pub waits: Vec<(usize, usize)>,
    /// More such pairs, whose first is slot 0. They also wait for whatever that has just waited for.
    pub relayed: Vec<(usize, usize)>,
    /// Buffers that had their last store from another device in the stage before.
    pub close: Vec<BufferId>,
    /// At most one for each device.
    pub jobs: Vec<LocalJob>,
    /// The bytes that they store into each slot that gets any from others.
    pub received: Vec<(usize, usize)>,
    /// Whether any process may have copies to make. If so, all take part.
    pub exchanges: bool,
    pub copies: Vec<ShardCopy>,
    /// Buffers that have been an end of a copy, and are about to be released.
    pub settle: Vec<BufferId>,
    pub release: Vec<BufferId>,
}

/// One call to the planner of a single device.
#[derive(Debug)]
pub(crate) struct LocalJob {
    pub slot: usize,
    pub graph: Graph,
    /// The buffer of each of the graph's arrays.
    pub arrays: Vec<BufferId>,
    pub parameters: Vec<JobParameter>,
    /// One for each root without a destination.
    pub results: Vec<BufferId>,
    /// The bytes that it stores into other slots' memory.
    pub stored: Vec<(usize, usize)>,
    /// Whether its only results are readings.
    pub is_read: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum JobParameter {
    /// One of the call's constants, by its number.
    Given(usize),
    Fixed(Scalar),
}

/// A copy between the devices at two places. An end that lies in another process is `None`.
#[derive(Debug)]
pub(crate) struct ShardCopy {
    pub from: usize,
    pub to: usize,
    pub source: Option<(BufferId, Range<usize>)>,
    pub target: Option<(BufferId, Range<usize>)>,
}

/// A buffer of `i64`, and what they say in turn.
#[derive(Debug)]
pub(crate) struct Reading {
    pub buffer: BufferId,
    pub subjects: Vec<ReadingSubject>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum ReadingSubject {
    /// The least or the greatest of some indices for an axis of this length. If they are
    /// `unsigned`, one that seems negative is a very large one.
    Index { len: usize, unsigned: bool, purpose: Indexing },
    /// The reach of one of the program's probes, on this device.
    Reach(usize),
}

impl ShardedProgram {
    /// About how much host memory it takes.
    pub fn footprint(&self) -> usize {
        let stage = |stage: &ShardStage| {
            let jobs = stage.jobs.iter().map(|job| size_of::<LocalJob>() + job.graph.footprint());
            size_of::<ShardStage>() + size_of_val(&stage.copies[..]) + jobs.sum::<usize>()
        };
        size_of::<Self>()
            + 2 * size_of_val(&self.buffers[..])
            + self.stages.iter().map(stage).sum::<usize>()
    }
}
