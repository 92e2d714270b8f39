//! Kernels that go through the same rows become the layers of one that has [bands](crate::ir::Bands),
//! where that is faster.
//!
//! Fusion stores the result of each product and reduction. But if the kernels that read it want only
//! the same row, a block can keep a band of rows in shared memory. So a group starts at a kernel and
//! one of its axes, takes in the later kernels that walk the same arrays along that axis, and is cut
//! where it saves most time. A kernel can gain by itself too, as a batch of small products does.
//!
//! | File | Its job |
//! |---|---|
//! | `member` | Finds the axis of a kernel that could be its rows |
//! | `frames` | Finds the part of each array that one row needs |
//! | `price` | Predicts a layer's time, for one way to spread it over threads |
//! | `spread` | Chooses that way |
//! | `tensor` | Chooses it for a product of `f64` on tensor cores |
//! | `fit` | Chooses the size of bands and blocks, and the places in shared memory |
//! | `merge` | Makes the step |

mod fit;
mod frames;
mod member;
mod merge;
mod price;
mod spread;
mod tensor;
#[cfg(test)]
pub(crate) mod tests;

use self::fit::Group;
use self::member::{Member, layer_call};
use self::price::Profile;
use super::lower::{DraftPlan, Purpose};
use super::{cost, hazards};
use crate::graph::Graph;
use crate::ir::{BufferId, MAX_VALUES, MAX_WORDS, Op, Step, Task, Touch, Workload};

/// The most layers in a kernel, and the most values in all of them. They bound the time to compile.
const MAX_LAYERS: usize = 12;
const MAX_LAYER_VALUES: usize = MAX_VALUES;
/// How many steps after its first kernel a group looks for others.
const LOOKAHEAD: usize = 4 * MAX_LAYERS;
/// A kernel with bands is compiled for the lengths of its rows. To stand for that, it is charged so many
/// launches more.
const COMPILE_LAUNCHES: f64 = 2.0;

/// The plan with some kernels joined, if any gain by that. Its other steps are as they were. The roots
/// that are `indirect` go through temporaries, as their destinations are still being read.
pub(super) fn banded(given: &DraftPlan, graph: &Graph, indirect: &[bool]) -> Option<DraftPlan> {
    if !graph.tuning.stages_products
        || !given.steps.iter().any(sums)
        || !hazards::unsafe_roots(given).is_empty()
    {
        return None;
    }
    // Rows that were several axes are one in a simplified kernel.
    let (mut draft, mut steps) = (given.clone(), None::<Vec<Step>>);
    for step in &mut draft.steps {
        if let Task::Kernel(call) = &mut step.task {
            call.kernel.simplify();
        }
    }
    let alone = |step: &Step| cost::estimate(step, &graph.tuning).micros;
    let (mut micros, mut first) = (Vec::from_iter(draft.steps.iter().map(alone)), 0);
    while first < draft.steps.len() {
        let joiner = Joiner { draft: &draft, graph, indirect, micros: &micros };
        let Some(Choice { order, step, .. }) = joiner.starting_at(first) else {
            first += 1;
            continue;
        };
        micros = reordered(&micros, &order, &step.estimate.micros);
        steps = Some(reordered(steps.as_deref().unwrap_or(&given.steps[..]), &order, &step));
        draft.steps = reordered(&draft.steps, &order, &step);
    }
    Some(DraftPlan { steps: steps?, ..draft })
}

/// A list with an entry for each step, in a new order. `None` there stands for the `joined` step.
fn reordered<T: Clone>(old: &[T], order: &[Option<usize>], joined: &T) -> Vec<T> {
    order.iter().map(|at| at.map_or(joined, |at| &old[at]).clone()).collect()
}

/// Whether a step could be a layer that has reductions or sums of products.
fn sums(step: &Step) -> bool {
    layer_call(step).is_some_and(|call| {
        let mut values = call.kernel.program.values.iter();
        call.kernel.inner > 0 || values.any(|instr| matches!(instr.op, Op::MulAdd(..)))
    })
}

/// A step that can replace several, the new order of all the steps, and the microseconds that it saves.
struct Choice {
    order: Vec<Option<usize>>,
    step: Step,
    saved: f64,
}

struct Joiner<'a> {
    draft: &'a DraftPlan,
    graph: &'a Graph,
    /// The roots that go through temporaries, as their destinations are still being read.
    indirect: &'a [bool],
    /// The time of each step.
    micros: &'a [f64],
}

impl<'a> Joiner<'a> {
    /// The group that saves most time of those that start with a step.
    fn starting_at(&self, first: usize) -> Option<Choice> {
        let (steps, tuning) = (&self.draft.steps, &self.graph.tuning);
        let shape = &layer_call(&steps[first])?.kernel.shape;
        // The rows may be a part of an axis here, and show only in a kernel that reads this one.
        let readers = steps[first..]
            .iter()
            .take(LOOKAHEAD)
            .filter(|step| self.conflicts(&steps[first], step));
        let mut lens =
            Vec::from_iter(readers.filter_map(layer_call).flat_map(|own| own.kernel.shape.clone()));
        lens.retain(|&rows| {
            rows >= tuning.multiprocessors as usize && shape.iter().any(|len| len % rows == 0)
        });
        lens.sort_unstable();
        lens.dedup();
        let mut best = None;
        let seeds = Vec::from_iter(
            lens.into_iter().rev().flat_map(|rows| Member::all(first, &steps[first], rows)),
        );
        let whole = seeds.iter().filter(|seed| seed.kernel.shape.len() == shape.len());
        for seed in seeds.iter().cloned().chain(whole.flat_map(Member::with_columns)) {
            let members = self.grown(seed);
            if !members.iter().any(|member| sums(member.step)) {
                continue;
            }
            let profile = |own: &Member| Profile::new(&own.kernel, own.is_across(), tuning);
            let profiles = Vec::from_iter(members.iter().map(profile));
            // Once a group gains, the search ends where one member fewer gains no more.
            let mut has_gained = false;
            for count in (1..=members.len()).rev() {
                let saved = best.as_ref().map_or(0.0, |best: &Choice| best.saved);
                match self.priced(&members[..count], &profiles[..count], saved) {
                    Some(choice) => (best, has_gained) = (Some(choice), true),
                    None if has_gained => break,
                    None => {}
                }
            }
        }
        best
    }

    /// A kernel, and all the later ones that can join it.
    fn grown(&self, seed: Member<'a>) -> Vec<Member<'a>> {
        let (first, lens) = (seed.at, seed.lens());
        let (mut members, mut waiting) = (vec![seed], Vec::<&Step>::new());
        for (at, step) in self.draft.steps.iter().enumerate().skip(first + 1).take(LOOKAHEAD) {
            // No write may move ahead of a check of indices.
            if matches!(step.task, Task::Check | Task::CheckIndices(_))
                || members.len() == MAX_LAYERS
            {
                break;
            }
            let (count, must_wait) =
                (members.len(), waiting.iter().any(|own| self.conflicts(own, step)));
            let known = Vec::from_iter(members.iter().flat_map(Member::walks));
            let mut ways = if must_wait { Vec::new() } else { Member::all(at, step, lens[0]) };
            if lens.len() > 1 {
                ways = ways
                    .iter()
                    .flat_map(Member::with_columns)
                    .filter(|own| own.lens() == lens)
                    .collect();
            }
            for member in ways {
                if members.len() == count && member.walks().any(|walk| known.contains(&walk)) {
                    members.push(member);
                    let values: usize =
                        members.iter().map(|own| own.kernel.program.values.len()).sum();
                    if values > MAX_LAYER_VALUES || self.frames(&members).is_none() {
                        members.pop();
                    }
                }
            }
            if members.len() == count
                && (must_wait || members.iter().any(|own| self.conflicts(own.step, step)))
            {
                waiting.push(step);
            }
        }
        members
    }

    /// The frames of some members, unless one of them needs what the group would not have at hand.
    fn frames(&self, members: &[Member]) -> Option<Vec<frames::Frame>> {
        let frames = frames::frames(members, &self.graph.tuning)?;
        let is_whole =
            |frame: &frames::Frame| !self.outside(members, frame.buffer).any(|touch| touch.writes);
        frames.iter().all(|frame| !frame.is_computed() || is_whole(frame)).then_some(frames)
    }

    /// The touches of a buffer by steps that are not members.
    fn outside(&self, members: &[Member], buffer: BufferId) -> impl Iterator<Item = &Touch> {
        let others = self
            .draft
            .steps
            .iter()
            .enumerate()
            .filter(move |own| members.iter().all(|member| member.at != own.0));
        others.flat_map(|own| &own.1.touches).filter(move |touch| touch.elements.buffer == buffer)
    }

    /// The step for some members, if it saves more than `saved` microseconds.
    fn priced(&self, members: &[Member], profiles: &[Profile], saved: f64) -> Option<Choice> {
        let tuning = &self.graph.tuning;
        let compiling =
            cost::time(&Workload { launches: COMPILE_LAUNCHES, ..Workload::default() }, tuning);
        let apart = members.iter().map(|member| self.micros[member.at]).sum::<f64>() - compiling;
        let limit = apart - saved;
        if limit < compiling / COMPILE_LAUNCHES || !members.iter().any(|member| sums(member.step)) {
            return None;
        }
        let frames = self.frames(members)?;
        let is_needed = |frame: &frames::Frame| {
            !matches!(self.draft.buffers[frame.buffer], Purpose::Temporary(_))
                || self.outside(members, frame.buffer).next().is_some()
        };
        let is_needed = frames.iter().map(is_needed).collect();
        let group = Group { members, lens: members[0].lens(), frames, is_needed, profiles, tuning };
        let step = merge::merged(&group);
        let bytes = cost::traffic(&step).iter().map(|traffic| traffic.sector_bytes).sum();
        if group.least_micros(bytes) >= limit {
            return None;
        }
        let (bands, estimate) = group.best(bytes, limit)?;
        let step = merge::with_bands(step, &group, bands, estimate);
        let order = self.order(&Vec::from_iter(members.iter().map(|member| member.at)));
        let micros = estimate.micros + self.copying(reordered(&self.draft.steps, &order, &step));
        let fits = matches!(&step.task, Task::Kernel(call) if call.kernel.words() <= MAX_WORDS);
        (fits && micros < limit).then_some(Choice { order, step, saved: apart - micros })
    }

    /// The order of the steps if some members are joined. A step between those comes before them, unless
    /// it has to wait for one.
    fn order(&self, members: &[usize]) -> Vec<Option<usize>> {
        let (steps, first, last) = (&self.draft.steps, members[0], members[members.len() - 1]);
        let (mut before, mut after) = (Vec::from_iter(0..first), Vec::<usize>::new());
        for at in first..last {
            let waits = members.contains(&at)
                || after.iter().any(|&own| self.conflicts(&steps[own], &steps[at]));
            if waits { &mut after } else { &mut before }.push(at);
        }
        let after =
            after.into_iter().filter(|at| !members.contains(at)).chain(last + 1..steps.len());
        before.into_iter().map(Some).chain([None]).chain(after.map(Some)).collect()
    }

    /// Whether the order of two steps matters: one touches what the other writes.
    fn conflicts(&self, step: &Step, later: &Step) -> bool {
        let memory = |touch: &Touch| match self.draft.buffers[touch.elements.buffer] {
            Purpose::Destination { array, .. } => array,
            _ => touch.elements.buffer,
        };
        // An unrolled sum has many reads, but few writes.
        let writes_to = |one: &Step, other: &Step| {
            let mut writes = one.touches.iter().filter(|own| own.writes).map(memory);
            writes.any(|own| other.touches.iter().any(|touch| memory(touch) == own))
        };
        writes_to(step, later) || writes_to(later, step)
    }

    /// The time to copy the roots that some steps cannot write in place.
    fn copying(&self, steps: Vec<Step>) -> f64 {
        let draft =
            DraftPlan { buffers: self.draft.buffers.clone(), steps, ..DraftPlan::default() };
        let mut roots = hazards::unsafe_roots(&draft);
        roots.sort_unstable();
        roots.dedup();
        let copy = |root: usize| match &self.graph.roots[root] {
            // The copy that ends such a root must not join the kernels that it is there to wait for.
            _ if self.indirect[root] => f64::INFINITY,
            own if own.is_swappable => 0.0,
            own => {
                let to = own.destination.map(|input| &self.graph.inputs[input]);
                let bytes = to.map_or(0, |to| to.layout.len() * to.dtype.size());
                cost::time(&Workload::streaming(2.0 * bytes as f64), &self.graph.tuning)
            }
        };
        roots.into_iter().map(copy).sum()
    }
}
