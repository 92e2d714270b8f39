//! Which values have several readers, and whether all of those have been planned yet.
//!
//! An exchange in chunks pushes each chunk's range down through the graph that computes it. It must
//! stop at a value that something outside that graph also reads, or the value would be computed
//! twice. The test uses the value's *post-dominator*: the first node that every path from the value
//! to the roots goes through. In `(s + 1) * s` that of `s` is the product. Once planning has passed
//! the product, `s` has no reader that does not lead there.

use rustc_hash::FxHashMap;

use super::nodes::{Key, Order, key};
use super::value::Parts;
use crate::graph::NodeRef;

/// Stands for the position of a post-dominator if there is none, or none was found nearby.
const NONE: usize = usize::MAX;
/// The search for a post-dominator gives up after this many steps, which keeps planning linear.
const MOST_STEPS: usize = 256;

#[derive(Default)]
pub(super) struct Reuse {
    /// The global nodes that have several readers, with the positions of their post-dominators.
    nodes: FxHashMap<Key, usize>,
    /// The parts of those nodes' values, likewise.
    parts: FxHashMap<Key, usize>,
    /// How many of the call's nodes have been planned.
    planned: usize,
}

impl Reuse {
    /// `readers` counts the readers of each node in `order`.
    pub fn new(order: &Order, roots: &[NodeRef], readers: &[usize]) -> Self {
        let mut found = vec![None; order.nodes.len()];
        roots.iter().for_each(|root| found[order.position(root)] = Some(NONE));
        for (at, node) in order.nodes.iter().enumerate().rev() {
            for arg in node.args.iter().map(|arg| order.position(arg)) {
                // The earlier of two candidates moves on to its own post-dominator until they meet.
                let (mut first, mut last) = (at, found[arg].unwrap_or(at));
                for _ in 0..MOST_STEPS {
                    if first == last || last == NONE {
                        break;
                    }
                    let next = found[first].unwrap_or(NONE);
                    (first, last) = (next.min(last), next.max(last));
                }
                found[arg] = Some(if first == last { last } else { NONE });
            }
        }
        let shared = (0..readers.len()).filter(|&at| readers[at] > 1);
        let nodes = shared.map(|at| (key(&order.nodes[at]), found[at].unwrap_or(NONE))).collect();
        Self { nodes, ..Self::default() }
    }

    /// Says that the next of the call's nodes has been planned.
    pub fn advance(&mut self) {
        self.planned += 1;
    }

    /// [Notes](Self::note) a value that a global node is or reads, if that node has several
    /// readers.
    pub fn note_if_shared(&mut self, value: &Parts, node: &NodeRef) {
        if self.nodes.contains_key(&key(node)) {
            self.note(value, node);
        }
    }

    /// Notes that a value is read by all the readers of a global node. If that node is not known to
    /// have several, the value counts as shared until the end of the call.
    pub fn note(&mut self, value: &Parts, node: &NodeRef) {
        self.note_until(value, self.nodes.get(&key(node)).copied().unwrap_or(NONE));
    }

    /// Notes that a value counts as shared until the end of the call.
    pub fn note_always(&mut self, value: &Parts) {
        self.note_until(value, NONE);
    }

    fn note_until(&mut self, value: &Parts, until: usize) {
        for part in &value.parts {
            let known = self.parts.entry(key(part)).or_default();
            *known = until.max(*known);
        }
    }

    pub fn is_shared(&self, value: &Parts) -> bool {
        value.parts.iter().any(|part| self.parts.contains_key(&key(part)))
    }

    /// Whether a node of a device's graph can have readers outside the value that is being planned.
    pub fn is_read_elsewhere(&self, part: &NodeRef) -> bool {
        self.parts.get(&key(part)).is_some_and(|&until| until >= self.planned)
    }
}
