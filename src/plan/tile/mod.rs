//! The fifth phase: kernels become the [layers](crate::ir::Tiles) of one, where that is faster.
//!
//! Fusion stores a value that is costly to compute again at each neighbour. If the kernels that read
//! it want only elements near their own indices, a block can compute it for a tile and keep it in
//! shared memory. So a group starts at a late kernel, takes in the kernels that it reads one by one,
//! and is cut where it saves most time.
//!
//! | File | Its job |
//! |---|---|
//! | `reads` | Finds how far from its own index a load reads another kernel's output |
//! | `group` | Keeps the kernels that could be layers, and what each reads of the others |
//! | `patches` | Prices the patches that a layer's threads could take |
//! | `price` | Predicts the time for one choice of tile and patches |
//! | `fit` | Chooses the tile, the patches and the places in shared memory |
//! | `memo` | Remembers those prices and choices, as the same kernels come up often |
//! | `merge` | Makes the step |

mod fit;
mod group;
mod memo;
mod merge;
mod patches;
mod price;
mod reads;
#[cfg(test)]
mod tests;

pub(super) use reads::{index_at, looped_span};
use rustc_hash::FxHashSet;

use self::group::{Group, Member, layer_call, reads_neighbours};
use super::lower::{DraftPlan, Purpose};
use super::{cost, hazards};
use crate::graph::Graph;
use crate::ir::{MAX_VALUES, MAX_WORDS, Step, Task, Touch, Tuning, Workload};
use crate::layout;

/// The most layers in a kernel, and the most values in all of them. They bound the time to compile.
const MAX_LAYERS: usize = 16;
const MAX_LAYER_VALUES: usize = 2 * MAX_VALUES;
/// A tiled kernel has more code to compile, so it has to take at most this share of the time.
const MARGIN: f64 = 0.95;
/// How many steps before its last kernel a group looks for others.
const LOOKBACK: usize = 4 * MAX_LAYERS;

/// Joins kernels, and [simplifies](crate::ir::Kernel::simplify) those that stay alone. Until now each
/// has kept all its axes, so that those of a writer and a reader can be matched. The roots that are
/// `indirect` go through temporaries, as their destinations are still being read.
pub(super) fn tile(draft: &mut DraftPlan, graph: &Graph, indirect: &[bool]) {
    let has_neighbours =
        |step: &Step| layer_call(step).is_some_and(|call| reads_neighbours(&call.kernel));
    if graph.tuning.gains_by_tiles() && draft.steps.iter().any(has_neighbours) {
        let mut steps = Vec::from_iter(std::mem::take(&mut draft.steps).into_iter().map(Some));
        let mut last_read = vec![0; draft.buffers.len()];
        for (at, step) in steps.iter().flatten().enumerate() {
            step.touches
                .iter()
                .filter(|own| own.reads)
                .for_each(|own| last_read[own.elements.buffer] = at);
        }
        for last in (0..steps.len()).rev() {
            let joiner = Joiner {
                steps: &steps,
                buffers: &draft.buffers,
                last_read: &last_read,
                graph,
                indirect,
            };
            if let Some((members, step)) = joiner.ending_at(last) {
                members.into_iter().for_each(|at| steps[at] = None);
                for touch in step.touches.iter().filter(|own| own.reads) {
                    last_read[touch.elements.buffer] = last_read[touch.elements.buffer].max(last);
                }
                steps[last] = Some(step);
            }
        }
        draft.steps = steps.into_iter().flatten().collect();
    }
    draft.steps.iter_mut().for_each(simplify);
}

fn simplify(step: &mut Step) {
    if let Task::Kernel(call) = &mut step.task {
        call.kernel.simplify();
    }
}

/// How long a step takes by itself.
fn time_alone(step: &Step, tuning: &Tuning) -> f64 {
    let mut step = step.clone();
    simplify(&mut step);
    cost::estimate(&step, tuning).micros
}

/// The bytes that a group's kernel would move to and from memory.
fn memory_bytes(group: &Group) -> f64 {
    let memory = Step::new(Task::Zero, merge::touches(group).cloned().collect());
    cost::traffic(&memory).iter().map(|traffic| traffic.sector_bytes).sum()
}

/// Whether a group would take less than some time if it had no halos, which is quick to find out.
fn could_take_less(group: &Group, memory_bytes: f64, micros: f64) -> bool {
    let moving = Workload { launches: 1.0, ..Workload::through_memory(memory_bytes) };
    let computing = |member: &Member| {
        let indices = layout::count(&member.kernel().shape[..group.rank()]);
        member.profile().least_micros * indices as f64
    };
    cost::time(&moving, group.tuning) < micros
        && group.members.iter().map(computing).sum::<f64>() < micros
}

struct Joiner<'a> {
    /// The plan's steps, without those that have joined later ones.
    steps: &'a [Option<Step>],
    buffers: &'a [Purpose],
    /// For each buffer, the last step that reads it.
    last_read: &'a [usize],
    graph: &'a Graph,
    indirect: &'a [bool],
}

impl Joiner<'_> {
    /// The group that saves most time of those that end with a step: its members, and its own step.
    fn ending_at(&self, last: usize) -> Option<(Vec<usize>, Step)> {
        let (tuning, step) = (&self.graph.tuning, self.steps[last].as_ref()?);
        let first = last.saturating_sub(LOOKBACK);
        let mut earlier = (first..last).rev().filter_map(|at| Some((at, self.steps[at].as_ref()?)));
        let mut group = Group::new(last, step, tuning)?;
        let (mut apart, mut others) = (time_alone(step, tuning), Vec::<&Step>::new());
        let (mut best, mut most_saved) = (None, 0.0);
        loop {
            let (count, kernels) =
                (group.members.len(), || group.members.iter().map(Member::kernel));
            let values: usize = kernels().map(|kernel| kernel.program.values.len()).sum();
            if count > MAX_LAYERS || values > MAX_LAYER_VALUES {
                return best;
            }
            let limit = (apart - most_saved).min(MARGIN * apart);
            if let Some(bytes) = kernels().any(reads_neighbours).then(|| memory_bytes(&group))
                && could_take_less(&group, bytes, limit)
            {
                // A group that does not fit will not fit with more members either.
                let fit = (merge::words(&group) <= MAX_WORDS).then(|| fit::best(&group, bytes));
                let Some(fit) = fit.flatten() else { return best };
                let merged = merge::merged(&group, fit);
                let micros = merged.estimate.micros + self.copying(&group, &merged);
                if micros < limit {
                    most_saved = apart - micros;
                    best = Some((group.members.iter().map(|member| member.at).collect(), merged));
                }
            }
            // A step that joins runs as late as the group, and so after the others in between.
            let added = earlier.find(|&(at, step)| {
                let is_needed = |write: &Touch| {
                    let buffer = write.elements.buffer;
                    !matches!(self.buffers[buffer], Purpose::Temporary(_))
                        || self.last_read[buffer] > last
                };
                let joins = feeds(step, &group)
                    && others.iter().all(|other| self.can_swap(step, other))
                    && group.add(at, step, is_needed).is_some();
                others.extend((!joins).then_some(step));
                joins
            });
            let Some((_, step)) = added else { return best };
            apart += time_alone(step, tuning);
        }
    }

    /// Whether a step can run after a later one: neither touches what the other writes.
    fn can_swap(&self, step: &Step, later: &Step) -> bool {
        let memory = |touch: &Touch| match self.buffers[touch.elements.buffer] {
            Purpose::Destination { array, .. } => array,
            _ => touch.elements.buffer,
        };
        step.touches.iter().all(|own| {
            later
                .touches
                .iter()
                .all(|other| memory(own) != memory(other) || !(own.writes || other.writes))
        })
    }

    /// The time to copy the roots that a group's step cannot write in place, though its members could.
    fn copying(&self, group: &Group, merged: &Step) -> f64 {
        let is_destination = |touch: &Touch| {
            matches!(self.buffers[touch.elements.buffer], Purpose::Destination { .. })
        };
        if !merged.touches.iter().any(is_destination) {
            return 0.0;
        }
        let unsafe_roots = |steps: Vec<Step>| {
            let draft = DraftPlan { buffers: self.buffers.to_vec(), steps, ..DraftPlan::default() };
            FxHashSet::from_iter(hazards::unsafe_roots(&draft))
        };
        let before =
            unsafe_roots(group.members.iter().rev().map(|member| member.step.clone()).collect());
        let after = unsafe_roots(vec![merged.clone()]);
        // The copy that ends such a root must not join the kernels that it is there to wait for.
        if after.iter().any(|&root| self.indirect[root]) {
            return f64::INFINITY;
        }
        let is_copied = |touch: &&Touch| {
            matches!(self.buffers[touch.elements.buffer], Purpose::Destination { root, .. }
                if after.contains(&root) && !before.contains(&root) && !self.graph.roots[root].is_swappable)
        };
        let copy = |touch: &Touch| Workload::streaming(2.0 * touch.elements.bytes() as f64);
        merged
            .touches
            .iter()
            .filter(is_copied)
            .map(|own| cost::time(&copy(own), &self.graph.tuning))
            .sum()
    }
}

/// Whether a step writes a buffer that a member of a group reads.
fn feeds(step: &Step, group: &Group) -> bool {
    let reads =
        || group.members.iter().flat_map(|member| &member.step.touches).filter(|own| own.reads);
    let mut writes = step.touches.iter().filter(|touch| touch.writes);
    writes.any(|write| reads().any(|read| read.elements.buffer == write.elements.buffer))
}
