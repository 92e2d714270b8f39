//! What lowering hands to the later passes: steps, and buffers that have no memory yet.

use crate::ir::{Elements, Step};

/// What a buffer is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::plan) enum Purpose {
    /// The old contents of one of the caller's arrays. These come first, in the arrays' order.
    Operand,
    /// What one root writes to one of those arrays.
    Destination { array: usize, root: usize },
    /// An intermediate value of this many bytes.
    Temporary(usize),
    /// A new array of this many bytes.
    Result(usize),
}

/// Steps, in an order in which they can run.
#[derive(Clone, Debug, Default)]
pub(in crate::plan) struct DraftPlan {
    pub buffers: Vec<Purpose>,
    pub steps: Vec<Step>,
    pub results: Vec<Elements>,
    /// The `IndexFault` of all the kernels that check indices.
    pub fault: Option<Elements>,
    /// For each step, whether it is *late*: it runs only after the host has learnt that no index was
    /// bad. A step is late if it writes a destination, so that a failed call writes nothing. It is also
    /// late if another kernel checks its indices for it, or if it reads what a late step wrote.
    pub late: Vec<bool>,
    /// The steps that have to find a bad index before any destination is written.
    pub checking: Vec<usize>,
}
