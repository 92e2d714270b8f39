//! Finding the constants that an earlier call of a scope has used for the same work.
//!
//! Each call has parameters of its own, so two calls that both read `(&x * 2.0).exp()` would compute it
//! twice even in one graph. As within a call, constants are therefore compared by value, but only where the
//! same operation reads them beside the same operands. Others that happen to be equal change no plan.

use std::hash::{Hash, Hasher};

use rustc_hash::{FxHashMap, FxHasher};

use super::merge::Operand;
use crate::element::Scalar;
use crate::graph::{Graph, Source};

#[derive(Default)]
pub(super) struct Constants {
    /// For each slot, how many calls have written it.
    writes: Vec<u32>,
    /// The number of the first constant that was read, by the hash of its reader and its place in that.
    first: FxHashMap<(u64, usize), usize>,
}

impl Constants {
    pub fn note_write(&mut self, slot: usize) {
        self.writes.resize(self.writes.len().max(slot + 1), 0);
        self.writes[slot] += 1;
    }

    /// For each of a call's constants, the number of the earliest that can stand for it. `all` has the
    /// constants of all calls, and this one's are those from `start` on.
    pub fn earliest(
        &mut self,
        graph: &Graph,
        operands: &[Operand],
        all: &[Scalar],
        start: usize,
    ) -> Vec<usize> {
        let (mut earliest, mut hashes) = (Vec::from_iter(start..all.len()), Vec::<u64>::new());
        for node in &graph.nodes {
            let (args, mut hasher) = (graph.args_of(node), FxHasher::default());
            match node.source {
                Source::Input(at) => {
                    let view = graph.sharded.is_none().then(|| &graph.inputs[at]);
                    let operand = &operands[view.map_or(at, |view| view.array)];
                    let writes = self.writes.get(operand.slot).copied().unwrap_or(0);
                    (operand, writes, view.map(|view| &view.layout)).hash(&mut hasher);
                }
                Source::Parameter(number, _) => all[start + number].hash(&mut hasher),
                Source::Iota(_) | Source::Operation(_) => node.source.hash(&mut hasher),
            }
            args.iter().for_each(|&arg| hasher.write_u64(hashes[arg as usize]));
            hashes.push(hasher.finish());
            for (place, &arg) in args.iter().enumerate() {
                if let Source::Parameter(number, _) = graph.nodes[arg as usize].source {
                    let first =
                        *self.first.entry((hasher.finish(), place)).or_insert(start + number);
                    // Equal hashes are no proof, and equal values are all that the result depends on.
                    if all[first] == all[start + number] {
                        earliest[number] = first;
                    }
                }
            }
        }
        earliest
    }
}
