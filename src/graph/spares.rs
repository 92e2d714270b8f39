//! What a thread keeps of its dropped expressions, so that a loop builds the next with few allocations.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use super::{Args, Kind, Node, NodeRef};
use crate::layout::{self, IndexMap};

/// The most nodes that a thread keeps.
const KEPT_NODES: usize = 1024;
/// A thread keeps a map for each value of so many bits of a hash.
const MAP_BITS: u32 = 7;

/// Nodes with no arguments, array or operation. Each is its own only handle.
type SpareNodes = Vec<NodeRef>;

thread_local! {
    static NODES: Cell<SpareNodes> = const { Cell::new(Vec::new()) };
    static MAPS: RefCell<[Option<Arc<IndexMap>>; 1 << MAP_BITS]> =
        const { RefCell::new([const { None }; 1 << MAP_BITS]) };
}

/// Puts a node in the memory of a dropped one, if there is any.
#[inline(always)]
pub(super) fn place(node: impl FnOnce() -> Node) -> NodeRef {
    // SAFETY: the list is this thread's, and `pop` runs no other code while it is borrowed.
    let spare = NODES.try_with(|nodes| unsafe { (*nodes.as_ptr()).pop() });
    let Ok(Some(spare)) = spare else { return Arc::new(node()) };
    // SAFETY: no other handle to a spare node exists. It owns nothing that would have to be dropped.
    unsafe { Arc::as_ptr(&spare).cast_mut().write(node()) };
    spare
}

/// Drops some nodes, and keeps the memory of those that nothing else has. It works in a loop, as
/// recursion would overflow the stack on a deep graph.
pub(super) fn release(args: &mut Args) {
    // Both accesses fail only while the thread is ending.
    let mut nodes = NODES.try_with(Cell::take).unwrap_or_default();
    // The spare nodes come first in the list, and then those that are still to be looked at.
    let mut spare = nodes.len();
    move_args(args, &mut nodes);
    while let Some(last) = nodes[spare..].last_mut() {
        if spare < KEPT_NODES
            && Arc::strong_count(last) == 1
            && let Some(node) = Arc::get_mut(last)
        {
            let mut args = std::mem::take(&mut node.args);
            node.empty();
            let last = nodes.len() - 1;
            nodes.swap(spare, last);
            spare += 1;
            move_args(&mut args, &mut nodes);
        } else if let Some(mut node) = nodes.pop().and_then(Arc::into_inner) {
            move_args(&mut node.args, &mut nodes);
        }
    }
    nodes.shrink_to(4 * KEPT_NODES);
    let _ = NODES.try_with(|place| place.set(nodes));
}

#[inline(always)]
fn move_args(args: &mut Args, to: &mut Vec<NodeRef>) {
    while let Some(arg) = args.pop() {
        to.push(arg);
    }
}

impl Node {
    /// Drops all that a node without arguments owns.
    #[inline(always)]
    fn empty(&mut self) {
        if !matches!(self.kind, Kind::Scalar(_) | Kind::Operation(super::Operation::Map(_))) {
            self.kind = Kind::Iota;
        }
        if self.shape.spilled() {
            self.shape = layout::Dims::new();
        }
        self.held_array = None;
    }
}

/// The map, shared with an equal one that this thread has made lately. Such maps are then also
/// compared by their addresses alone.
#[inline]
pub(super) fn shared_map(map: IndexMap) -> Arc<IndexMap> {
    let IndexMap { shape, steps, origin } = &map;
    let mix = |hash: u64, word: u64| {
        (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(MAP_BITS)
    };
    let axes = shape
        .iter()
        .zip(steps)
        .map(|(&len, step)| (len as u64) << 16 ^ (step.by as u64) << 5 ^ step.axis as u64);
    let hash = origin.iter().map(|&index| index as u64).fold(axes.fold(1, mix), mix);
    let is_equal = |known: &&Arc<IndexMap>| {
        layout::equal(&known.shape, shape)
            && layout::equal(&known.steps, steps)
            && layout::equal(&known.origin, origin)
    };
    let shared = MAPS.try_with(|maps| {
        let slot = &mut maps.borrow_mut()[hash as usize % (1 << MAP_BITS)];
        let known = slot.as_ref().filter(is_equal).cloned();
        known.unwrap_or_else(|| slot.insert(Arc::new(map.clone())).clone())
    });
    shared.unwrap_or_else(|_| Arc::new(map))
}
