//! The nodes and edges of a graph that holds a whole plan, once or for several turns.
//!
//! A step is *invariant* if it would write the same values in every turn, as one does that tabulates the
//! twiddles of a cosine transform. It has a node only in the first turn.
//!
//! A kernel follows the earlier ones of its device that it shares memory with, whichever turn they are
//! in. After a wait it also follows all that the other devices had queued when they signalled.

use crate::ir::{Holder, Plan, Task};
use crate::runtime::execute::batches::{Touched, conflict};
use crate::runtime::execute::memory_map::MemoryMap;
use crate::runtime::execute::steps::BoundStep;

/// Some of a graph's nodes, as a bit for each.
#[derive(Clone)]
struct NodeSet(Vec<u64>);

impl NodeSet {
    fn has(&self, node: usize) -> bool {
        self.0[node / 64] >> (node % 64) & 1 == 1
    }

    fn add(&mut self, node: usize) {
        self.0[node / 64] |= 1 << (node % 64);
    }

    fn join(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own |= other);
    }
}

/// Whether each step is invariant. It is if it alone writes what it writes, and all that it reads is written
/// only by invariant steps before it. Steps of several devices never are.
pub(super) fn invariant(plan: &Plan, steps: &[BoundStep], map: &MemoryMap) -> Vec<bool> {
    let mut found = vec![false; steps.len()];
    if plan.steps.iter().any(|step| step.device > 0) {
        return found;
    }
    let touched = Vec::from_iter(steps.iter().enumerate().map(|(at, step)| {
        [0, 1].map(|turn| placed(plan, at, step.kernel_scratch_bytes(), map, turn))
    }));
    let only = |writes: bool, all: &[Touched]| {
        Vec::from_iter(all.iter().filter(|own| own.2 == writes).cloned())
    };
    let written = Vec::from_iter(touched.iter().map(|turns| only(true, &turns.concat())));
    for (at, [even, odd]) in touched.iter().enumerate() {
        let changes = plan.steps[at].touches.iter().any(|touch| touch.reads && touch.writes);
        let read = only(false, even);
        let is_harmless = |other: usize| {
            (found[other] || !conflict(&written[other], &read))
                && (other == at || !conflict(&written[other], &written[at]))
        };
        found[at] = even == odd && !changes && (0..steps.len()).all(is_harmless);
    }
    found
}

/// For each kernel of each turn, the nodes that it waits for directly. The steps that are `invariant`
/// are left out after the first turn.
pub(super) fn edges(
    plan: &Plan,
    steps: &[BoundStep],
    map: &MemoryMap,
    turns: usize,
    invariant: &[bool],
) -> Vec<Vec<usize>> {
    let none = NodeSet(vec![0; (turns * steps.len()).div_ceil(64)]);
    let devices = plan.steps.iter().map(|step| step.device + 1).max().unwrap_or(0);
    // For each device: all that its queue holds or has waited for, that at its latest signal, and
    // only what it has waited for.
    let [mut queued, mut signalled, mut awaited] = [(); 3].map(|()| vec![none.clone(); devices]);
    // For each node: its device, its memory, and all the nodes that are over before it starts.
    let (mut nodes, mut edges) = (Vec::<(usize, Vec<Touched>, NodeSet)>::new(), Vec::new());
    for (turn, at) in (0..turns).flat_map(|turn| (0..steps.len()).map(move |at| (turn, at))) {
        let device = plan.steps[at].device;
        match &plan.steps[at].task {
            Task::Signal => signalled[device] = queued[device].clone(),
            Task::Wait { devices, .. } => {
                for &other in devices {
                    awaited[device].join(&signalled[other]);
                    queued[device].join(&signalled[other]);
                }
            }
            _ if turn > 0 && invariant[at] => {}
            _ => {
                let touched = placed(plan, at, steps[at].kernel_scratch_bytes(), map, turn);
                let (mut follows, mut direct) = (none.clone(), Vec::new());
                for (earlier, (its_device, its_memory, before)) in nodes.iter().enumerate().rev() {
                    if !follows.has(earlier)
                        && (awaited[device].has(earlier)
                            || *its_device == device && conflict(its_memory, &touched))
                    {
                        direct.push(earlier);
                        follows.add(earlier);
                        follows.join(before);
                    }
                }
                queued[device].add(nodes.len());
                nodes.push((device, touched, follows));
                edges.push(direct);
            }
        }
    }
    edges
}

/// The memory that a step touches in a turn. Here a temporary's number is that of its block.
fn placed(plan: &Plan, at: usize, scratch: usize, map: &MemoryMap, turn: usize) -> Vec<Touched> {
    let touches = plan.steps[at].touches.iter().map(|touch| match plan.locate(&touch.elements) {
        (Holder::Temporary(number), span) => (map.temporaries[number].holder(span), touch.writes),
        array => (array, touch.writes),
    });
    let scratch = map.scratch(at).map(|place| (place.holder(0..scratch as isize), true));
    let in_turn = |holder| {
        let pairs =
            map.swaps(plan).map(|(array, block)| [Holder::Array(array), Holder::Temporary(block)]);
        let pair = pairs.filter(|_| turn % 2 == 1).find(|pair| pair.contains(&holder));
        pair.map_or(holder, |pair| pair[usize::from(pair[0] == holder)])
    };
    touches.chain(scratch).map(|((holder, span), writes)| (in_turn(holder), span, writes)).collect()
}
