//! The stages of a sharded call, before they are linked into one plan.
//!
//! A *slot* is a position in the list of this process's devices, and so a plan's name for a device.

use std::ops::Range;

use crate::graph::Graph;
use crate::ir::{BufferId, Indexing};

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
    /// It is allocated at the start of the first stage that uses it.
    Allocated,
    /// It is a result of a job.
    Made,
}

/// Work that needs nothing from another device while it runs: first the jobs, and then the copies.
#[derive(Debug, Default)]
pub(super) struct ShardStage {
    /// At most one for each device.
    pub jobs: Vec<LocalJob>,
    /// Whether any process may have copies to make. If so, all take part.
    pub exchanges: bool,
    /// Whether the copies are one chunk of several, which overlap each other.
    pub is_chunk: bool,
    pub copies: Vec<ShardCopy>,
    /// Receive buffers that are dead, but stay allocated through this stage. If one were freed, the
    /// next chunk could get its memory, and that copy would wait for this chunk to be unpacked.
    pub held: Vec<BufferId>,
}

/// What one device computes in one stage.
#[derive(Debug)]
pub(super) struct LocalJob {
    pub slot: usize,
    pub graph: Graph,
    /// The number in the whole plan of each of the graph's parameters.
    pub parameters: Vec<usize>,
    /// The buffer of each of the graph's arrays.
    pub arrays: Vec<BufferId>,
    /// The buffer of each root that has no destination.
    pub results: Vec<BufferId>,
    /// The buffers of other devices that it stores into, each with the bytes that it stores there.
    pub stored: Vec<(BufferId, usize)>,
}

/// A copy between the devices at two places. An end that lies in another process is `None`.
#[derive(Debug)]
pub(crate) struct ShardCopy {
    pub from: usize,
    pub to: usize,
    pub source: Option<(BufferId, Range<usize>)>,
    pub target: Option<(BufferId, Range<usize>)>,
}

/// What the `i64` of a readback says.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ReadbackKind {
    /// The least or the greatest of some indices for an axis of this length. If they are
    /// `unsigned`, one that seems negative is a very large one.
    Index { len: usize, unsigned: bool, purpose: Indexing },
    /// The reach of one of the call's probes, on this device.
    Reach(usize),
}
