//! Launch graphs of host devices.
//!
//! Their nodes run one at a time, but as far from the given order as their dependencies allow. So a
//! missing dependency gives wrong values here, where a GPU would only race.

use std::collections::BinaryHeap;
use std::sync::Arc;

use super::interpret::Compiled;
use crate::backend::{Handle, LaunchNode, Outcome};
use crate::ir::Kernel;

pub(super) struct HostGraph {
    /// Queued launches keep the kernels that they were given, whatever is patched later.
    pub nodes: Vec<(Arc<Compiled>, Arc<Kernel>)>,
    pub order: Vec<usize>,
}

/// Always takes the last of the nodes that are ready.
pub(super) fn latest_first(nodes: &[LaunchNode]) -> Vec<usize> {
    let mut awaited: Vec<usize> = nodes.iter().map(|node| node.after.len()).collect();
    let mut followers = vec![Vec::new(); nodes.len()];
    for (at, node) in nodes.iter().enumerate() {
        node.after.iter().for_each(|&earlier| followers[earlier].push(at));
    }
    let mut ready: BinaryHeap<usize> = (0..nodes.len()).filter(|&at| awaited[at] == 0).collect();
    let next = || {
        let at = ready.pop()?;
        for &follower in &followers[at] {
            awaited[follower] -= 1;
            ready.extend((awaited[follower] == 0).then_some(follower));
        }
        Some(at)
    };
    std::iter::from_fn(next).collect()
}

impl Handle for HostGraph {
    unsafe fn destroy(self: Box<Self>) -> Outcome<()> {
        Ok(())
    }
}
