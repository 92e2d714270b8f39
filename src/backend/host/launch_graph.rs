//! Launch graphs of host devices.
//!
//! Their nodes run one at a time, but as far from the given order as their dependencies allow. So a
//! missing dependency gives wrong values here, where a GPU would only race.

use std::collections::BinaryHeap;
use std::sync::Arc;

use super::interpret::Compiled;
use super::routines;
use crate::backend::{Handle, LaunchNode, Outcome};
use crate::ir::{Address, Kernel, RoutineCall};

/// One run of a kernel or a routine, which owns all that it needs.
#[derive(Clone)]
pub(super) enum HostLaunch {
    Kernel(Arc<Compiled>, Arc<Kernel>),
    Routine(Arc<RoutineCall>, Arc<[Address]>),
}

impl HostLaunch {
    /// # Safety
    ///
    /// That of [`Compiled::run`] or of [`routines::run`].
    pub unsafe fn run(&self) {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Kernel(compiled, kernel) => compiled.run(kernel),
                Self::Routine(call, at) => routines::run(call, at),
            }
        }
    }
}

pub(super) struct HostGraph {
    /// Queued launches keep the nodes that they were given, whatever is patched later.
    pub nodes: Vec<HostLaunch>,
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
