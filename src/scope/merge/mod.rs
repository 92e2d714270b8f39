//! Merging the calls that a scope has recorded into a few ordinary calls with several roots.
//!
//! | Word | Meaning |
//! |---|---|
//! | Sequence | The recorded calls, in order |
//! | Slot | An array that some of them name, by its number |
//! | Held | Said of a slot whose array outlives the calls. Any other needs memory only between pieces |
//! | Part | The elements of a slot that one view names |
//! | Group | Consecutive calls that may be merged |
//! | Round | Calls of a group that one graph can express |
//! | Piece | Calls of a round that do run as one graph |
//!
//! In one graph, every read of memory sees what was there before, and no element is written twice. So a
//! read of a written part becomes that part's value, and a write replaces the value of an earlier one.
//!
//! ```text
//! 1. t = (x * 2).eval()      2. x[1..-1] += t[1..-1]      3. y = x.sum(..).eval()      4. z += t
//! ```
//!
//! Call 2 reads the value of `t`, and joins call 1. Call 3 reads `x`, of which only a part has a value,
//! so it starts a second round. Call 4 does not depend on it, and joins the first. If `t` is not held,
//! the first graph has the two roots `x[1..-1]` and `z`, and `t` is never stored.
//!
//! Within a round, neighbouring pieces are joined wherever the cost model finds that faster: first
//! single calls, then pairs, and so on, as in a merge sort. So a large graph is planned only if its parts
//! were worth merging, and parts that repeat are planned once. Last, the pieces of different rounds are
//! joined in the same way where [`widening`] allows that: it would let call 3 join the others.

mod flatten;
mod parts;
mod patch;
mod sequence;
mod values;
mod widening;

use std::ops::Range;
use std::slice;
use std::sync::Arc;

use flatten::Merged;
use parts::Effects;
use rustc_hash::FxHashSet;
pub(in crate::scope) use sequence::{
    ByAddress, Operand, Parameter, Piece, RecordedCall, Sequence, SlotFacts,
};
use values::Values;

use crate::error::Result;
use crate::graph::{Graph, Input, Operation, Source};
use crate::plan::Planned;

/// Sums of the same steps' times can differ by this fraction, as they are added in another order.
const ROUNDING: f64 = 1e-9;

/// How many times its predicted time a new step is taken to need. Merged kernels hold more in registers
/// than the model knows, and so tend to take longer than it says.
const CAUTION: f64 = 1.15;

/// Two pieces that both have more steps than this on each device are not joined. That could only gain at
/// their seam, and the time to plan grows faster than the graph. Nor is a round or a piece with more than
/// `MOST_STEPS_RECUT` cut in another way.
const MOST_STEPS_JOINED: usize = 4;
const MOST_STEPS_RECUT: usize = 16;

/// Gives the plan of a graph for the devices of the call at a position.
pub(in crate::scope) type Planner<'a> = &'a dyn Fn(usize, &Graph) -> Result<Arc<Planned>>;

struct Merger<'a> {
    sequence: &'a Sequence,
    effects: &'a [Effects<'a>],
    planner: Planner<'a>,
    /// Whether it makes only graphs that have [widened](widening) writes.
    widens: bool,
}

/// The pieces that have the effect of a sequence, in the order in which to run them.
///
/// No call runs before an earlier one that can find bad input. So if a piece fails, the calls that are
/// left can run one by one, up to the one that is at fault.
pub(in crate::scope) fn merge(sequence: &Sequence, planner: Planner) -> Vec<Piece> {
    let effects = &Vec::from_iter((0..sequence.calls.len()).map(|at| Effects::of(sequence, at)));
    let merger = Merger { sequence, effects, planner, widens: false };
    let (mut needed, mut end) =
        (Vec::from_iter(sequence.slots.iter().map(|slot| slot.is_held)), sequence.calls.len());
    // The groups are taken from the last to the first, as each must store what the later ones need.
    let mut groups = Vec::new();
    while end > 0 {
        let start = sequence.calls[..end].iter().rposition(|x| x.starts_group).unwrap_or(0);
        let after = needed.clone();
        let calls = merger.useful(start..end, &mut needed);
        groups.push(merger.widened(merger.group(&calls, &after), &after));
        end = start;
    }
    groups.into_iter().rev().flatten().collect()
}

/// The calls of some pieces, in the order in which they were recorded.
fn calls_of(pieces: &[Piece]) -> Vec<usize> {
    let mut calls = Vec::from_iter(pieces.iter().flat_map(|piece| &piece.calls).copied());
    calls.sort_unstable();
    calls
}

/// The predicted time of some pieces, in microseconds.
fn time(pieces: &[Piece]) -> f64 {
    times(pieces).sum()
}

/// The same for pieces that would replace others. A step that those do not have counts for more than is
/// predicted, so that a small gain is not bought with the model's error on a large new kernel.
fn cautious_time(pieces: &[Piece], replaced: &[Piece]) -> f64 {
    let known = FxHashSet::from_iter(times(replaced).map(f64::to_bits));
    times(pieces).map(|x| if known.contains(&x.to_bits()) { x } else { x * CAUTION }).sum()
}

fn times(pieces: &[Piece]) -> impl Iterator<Item = f64> {
    pieces.iter().flat_map(|piece| &piece.planned.plan.steps).map(|step| step.estimate.micros)
}

/// How many steps of some pieces compute on their first device.
fn steps(pieces: &[Piece]) -> usize {
    let steps = pieces.iter().flat_map(|piece| &piece.planned.plan.steps);
    steps.filter(|step| step.device == 0 && step.estimate.workload.launches > 0.0).count()
}

/// Whether to plan two pieces as one. That is always worth it if it can spare a wait.
fn is_worth_trying(pair: &[Piece; 2]) -> bool {
    let waits = |x: &Piece| x.planned.plan.steps.iter().any(|x| x.estimate.workload.waits > 0.0);
    pair.chunks(1).any(|piece| steps(piece) <= MOST_STEPS_JOINED) || pair.iter().all(waits)
}

/// The first pieces, unless there are others that take less time.
fn faster(first: Vec<Piece>, other: Option<Vec<Piece>>) -> Vec<Piece> {
    other
        .filter(|other| cautious_time(other, &first) * (1.0 + ROUNDING) < time(&first))
        .unwrap_or(first)
}

/// Whether a graph might add to small integers in memory that the host sees. `add_at` makes such sums in a
/// copy, as a GPU rewrites the whole word around each, and merging must not take that copy away.
fn adds_to_shared_words(graph: &Graph) -> bool {
    let is_shared = |to: &Input| to.dtype.size() < 4 && graph.arrays[to.array].is_host_visible();
    graph.roots.iter().filter_map(|root| graph.inputs.get(root.destination?)).any(is_shared)
        && graph.nodes.iter().any(|x| matches!(x.source, Source::Operation(Operation::AddAt(_))))
}

impl Merger<'_> {
    /// Those of some calls that can fail, or write a slot that is needed. Their slots become needed.
    fn useful(&self, calls: Range<usize>, needed: &mut [bool]) -> Vec<usize> {
        let mut useful = Vec::from_iter(calls.rev().filter(|&at| {
            let Effects { call, writes, can_fail, .. } = &self.effects[at];
            let is_useful = *can_fail || writes.iter().any(|part| needed[part.slot]);
            call.slots().for_each(|slot| needed[slot] |= is_useful);
            is_useful
        }));
        useful.reverse();
        useful
    }

    /// Whether other processes have a share in a call. Each would predict another time for its own share,
    /// and all must merge alike. So they merge whole rounds without asking, and patch nothing.
    fn is_collective(&self, at: usize) -> bool {
        self.effects[at].graph.sharded.as_ref().is_some_and(|call| !call.rank_starts.is_empty())
    }

    /// The pieces of one group, after which the slots in `needed` are still read.
    fn group(&self, calls: &[usize], needed: &[bool]) -> Vec<Piece> {
        let may_patch = calls.first().is_some_and(|&at| !self.is_collective(at));
        let (rounds, has_patched) = self.rounds(calls, may_patch);
        let pieces = self.pieces(&rounds, needed);
        if !has_patched {
            return pieces;
        }
        faster(self.pieces(&self.rounds(calls, false).0, needed), Some(pieces))
    }

    /// Puts each call in the first round that it can join, and says whether any has patched a value.
    fn rounds(&self, calls: &[usize], may_patch: bool) -> (Vec<Vec<usize>>, bool) {
        let (mut rounds, mut numbers) = (Vec::<(Vec<usize>, Option<Values>)>::new(), Vec::new());
        let mut has_patched = false;
        for &at in calls {
            let call = &self.effects[at];
            let mut number = 0;
            for (&earlier, &round) in calls.iter().zip(&numbers).rev() {
                if round > number && call.depends_on(&self.effects[earlier]) {
                    number = round;
                }
            }
            let takes =
                |round: &(_, Option<Values>)| round.1.as_ref().is_some_and(|x| x.takes(call));
            while rounds.get(number).is_some_and(|round| !takes(round)) {
                number += 1;
            }
            if number == rounds.len() {
                rounds.push((Vec::new(), Some(Values::new(may_patch))));
            }
            let (members, values) = &mut rounds[number];
            // A call that cannot be expressed after all closes its round, which is later cut in parts.
            *values = values.take().and_then(|values| self.add(values, at));
            has_patched |= values.as_ref().is_some_and(|values| values.has_patched);
            members.push(at);
            numbers.push(number);
        }
        (rounds.into_iter().map(|round| round.0).collect(), has_patched)
    }

    fn add(&self, mut values: Values, at: usize) -> Option<Values> {
        let facts = |slot: usize| self.sequence.slots[slot].sharded.as_deref();
        let whole = |slot| facts(slot).map(|facts| facts.0.shape.clone()).unwrap_or_default();
        let call = &self.effects[at];
        (values.takes(call) && values.add(call, &whole).is_ok()).then_some(values)
    }

    /// For each slot, the position after its last use, if some calls run in this order.
    fn ends(&self, calls: &[usize], needed: &[bool]) -> Vec<usize> {
        let mut ends = Vec::from_iter(needed.iter().map(|&x| if x { usize::MAX } else { 0 }));
        for (position, &at) in calls.iter().enumerate() {
            let slots = self.sequence.calls[at].slots();
            slots.for_each(|slot| ends[slot] = ends[slot].max(position + 1));
        }
        ends
    }

    fn pieces(&self, rounds: &[Vec<usize>], needed: &[bool]) -> Vec<Piece> {
        let (ends, mut pieces, mut end) = (self.ends(&rounds.concat(), needed), Vec::new(), 0);
        for round in rounds {
            end += round.len();
            let alone = round.iter().map(|&at| self.sequence.alone(at)).collect();
            pieces.extend(self.joined_or_whole(alone, end, &ends));
        }
        pieces
    }

    /// The fastest way to join some pieces, whose last call comes just before the position `end`.
    fn joined_or_whole(&self, pieces: Vec<Piece>, end: usize, ends: &[usize]) -> Vec<Piece> {
        let (calls, joined) = (calls_of(&pieces), self.joined(pieces, end, ends));
        if self.is_collective(calls[0]) {
            return joined;
        }
        // Joining never takes a piece apart again, and a gain may need more than two pieces, as when
        // many slices patch one array. So the whole is tried too.
        let whole = (joined.len() > 1 && steps(&joined) <= MOST_STEPS_RECUT)
            .then(|| Some(vec![self.merged(&calls, |slot| ends[slot] > end)?]));
        let peeled = |pieces| match self.widens {
            true => pieces,
            false => self.peeled(pieces, end - calls.len(), ends),
        };
        faster(peeled(joined), whole.flatten().map(peeled))
    }

    /// Some pieces from a position on, each without its last call if that is faster by itself. A call that
    /// reads what its piece stores, as a probe does, can keep that store out of its neighbours' kernel.
    fn peeled(&self, pieces: Vec<Piece>, mut position: usize, ends: &[usize]) -> Vec<Piece> {
        let mut best = Vec::new();
        for piece in pieces {
            position += piece.calls.len();
            let (&last, rest) = piece.calls.split_last().expect("a piece has a call");
            let is_small = steps(slice::from_ref(&piece)) <= MOST_STEPS_RECUT;
            let head = (rest.len() > 1 && is_small)
                .then(|| self.merged(rest, |slot| ends[slot] >= position));
            let apart = head.flatten().map(|head| vec![head, self.sequence.alone(last)]);
            best.extend(faster(vec![piece], apart));
        }
        best
    }

    /// The pieces that come of joining neighbours among some, which end just before the position `end`.
    fn joined(&self, mut first: Vec<Piece>, end: usize, ends: &[usize]) -> Vec<Piece> {
        if first.len() == 1 {
            return first;
        }
        let is_collective = self.is_collective(first[0].calls[0]);
        if is_collective
            && let Some(piece) = self.merged(&calls_of(&first), |slot| ends[slot] > end)
        {
            return vec![piece];
        }
        let second = first.split_off(first.len() / 2);
        let mut position = end - second.iter().map(|piece| piece.calls.len()).sum::<usize>();
        let mut pieces = self.joined(first, position, ends);
        // Neighbours within a half have been tried. Only the seam is new, and what grows from it.
        let mut is_growing = !is_collective;
        for piece in self.joined(second, end, ends) {
            position += piece.calls.len();
            pieces.push(piece);
            let count = pieces.len();
            while is_growing
                && let Some(pair) = pieces.last_chunk()
                && is_worth_trying(pair)
                && let Some(joined) = self.merged(&calls_of(pair), |slot| ends[slot] > position)
                && cautious_time(slice::from_ref(&joined), pair) <= time(pair) * (1.0 + ROUNDING)
            {
                pieces.splice(pieces.len() - 2.., [joined]);
            }
            is_growing = pieces.len() < count;
        }
        pieces
    }

    /// Some calls as one piece, if they can be.
    fn merged(&self, calls: &[usize], needed: impl Fn(usize) -> bool) -> Option<Piece> {
        let mut values = Values::new(true);
        if self.widens {
            let wholes = Some(self.wholes(calls)).filter(|wholes| !wholes.is_empty())?;
            wholes.into_iter().for_each(|whole| values.rewrite(whole));
        }
        let values = calls.iter().try_fold(values, |values, &at| self.add(values, at))?;
        let Merged { graph, operands, parameters, results } =
            flatten::flatten(&values, needed, self.effects[calls[0]].graph, self.sequence)?;
        if graph.roots.is_empty() || adds_to_shared_words(&graph) {
            return None;
        }
        // A plan that measures its indices first would compute all that they depend on twice.
        let planned =
            (self.planner)(calls[0], &graph).ok().filter(|x| x.outputs.probes.is_empty())?;
        Some(Piece { planned, calls: calls.to_vec(), operands, parameters, results })
    }
}
