//! The seventh phase: which buffers share memory, and when that memory is allocated.
//!
//! A step that reads a temporary for the last time, and writes as much at the same indices, works in
//! place. Followed backwards, that lets a chain of transforms run in its destination. From the first
//! write to a destination on, nothing is allocated: later temporaries take turns in memory that the
//! run has by then.

use std::collections::BTreeSet;

use super::hazards::in_step;
use super::lower::{DraftPlan, Purpose};
use crate::graph::Graph;
use crate::id::AllocKind;
use crate::ir::{
    ALIGNMENT, Buffer, BufferId, Elements, Holder, Plan, Step, Task, Temporary, Touch,
};
use crate::shared_sort::SharedSort;

/// The first and the last step that touch a buffer.
#[derive(Clone, Copy)]
pub(super) struct Life {
    pub first: usize,
    pub last: usize,
}

/// A buffer that needs memory of its own.
pub(super) struct Need {
    pub buffer: BufferId,
    pub device: usize,
    pub bytes: usize,
    pub life: Life,
    /// Whether it outlives the call. It then never gets a larger temporary than it needs.
    pub is_result: bool,
}

struct Sharing<'a> {
    draft: &'a DraftPlan,
    graph: &'a Graph,
    lives: Vec<Option<Life>>,
    /// For each buffer, the one whose memory it is in, and how far in.
    homes: Vec<(BufferId, isize)>,
    /// The step that reads the record of bad input.
    check: Option<usize>,
}

pub(super) fn place(mut draft: DraftPlan, graph: &Graph) -> Plan {
    drop_unused(&mut draft);
    let (count, end) = (draft.buffers.len(), draft.steps.len());
    let lives = lives(&draft.steps, &draft.results, count, |buffer| buffer);
    let check = draft.steps.iter().position(|step| matches!(step.task, Task::Check));
    let homes = (0..count).map(|buffer| (buffer, 0)).collect();
    let mut sharing = Sharing { draft: &draft, graph, lives, homes, check };
    (0..end).rev().for_each(|at| sharing.work_in_place(at));

    let Sharing { mut lives, homes, .. } = sharing;
    for (buffer, &(home, _)) in homes.iter().enumerate() {
        if let (Some(own), Some(shared)) = (lives[buffer], &mut lives[home]) {
            shared.first = shared.first.min(own.first);
        }
    }
    let is_destination =
        |buffer: &BufferId| matches!(draft.buffers[*buffer], Purpose::Destination { .. });
    let commit = (0..count)
        .filter(is_destination)
        .filter_map(|buffer| Some(lives[buffer]?.first))
        .min()
        .unwrap_or(end);

    let own_memory = (0..count).filter_map(|buffer| match draft.buffers[buffer] {
        Purpose::Temporary(bytes) | Purpose::Result(bytes) if homes[buffer].0 == buffer => {
            let life = lives[buffer]?;
            Some(Need { buffer, device: 0, bytes, life, is_result: life.last == end })
        }
        _ => None,
    });
    let (temporaries, numbers) =
        allocate(own_memory.collect(), (commit < end).then_some(commit), count);
    let buffer = |&(home, offset): &(BufferId, isize)| {
        let holder = match draft.buffers[home] {
            Purpose::Operand => Holder::Array(home),
            Purpose::Destination { array, .. } => Holder::Array(array),
            Purpose::Temporary(_) | Purpose::Result(_) => Holder::Temporary(numbers[home]),
        };
        Buffer { holder, offset }
    };
    Plan {
        // To the plan of one device, all its peers are device 1.
        arrays: (0..graph.arrays.len()).map(|at| graph.remote.contains(&at).into()).collect(),
        buffers: homes.iter().map(buffer).collect(),
        temporaries,
        steps: draft.steps,
        commit,
        results: draft.results,
        swaps: Vec::new(),
        constants: Vec::new(),
    }
}

/// Removes the temporaries that no step touches, such as those whose values a tiled kernel keeps in
/// shared memory. They get no memory, so the plan would have no holder to name for them. The
/// arrays' buffers come first, and keep their numbers.
fn drop_unused(draft: &mut DraftPlan) {
    let lives = lives(&draft.steps, &draft.results, draft.buffers.len(), |buffer| buffer);
    let mut numbers = Vec::with_capacity(lives.len());
    for (purpose, life) in std::mem::take(&mut draft.buffers).into_iter().zip(lives) {
        numbers.push(draft.buffers.len());
        if life.is_some() || !matches!(purpose, Purpose::Temporary(_)) {
            draft.buffers.push(purpose);
        }
    }
    let touches = draft.steps.iter_mut().flat_map(|step| &mut step.touches);
    for elements in touches.map(|touch| &mut touch.elements).chain(&mut draft.results) {
        elements.buffer = numbers[elements.buffer];
    }
}

/// The lives of `count` pieces of memory, given the piece that each buffer is in. A result lives
/// past the last step, and a piece that nothing uses has no life.
pub(super) fn lives(
    steps: &[Step],
    results: &[Elements],
    count: usize,
    piece: impl Fn(BufferId) -> usize,
) -> Vec<Option<Life>> {
    let touched = steps
        .iter()
        .enumerate()
        .flat_map(|(at, step)| step.touches.iter().map(move |touch| (touch.elements.buffer, at)));
    let mut lives = vec![None; count];
    for (buffer, at) in touched.chain(results.iter().map(|result| (result.buffer, steps.len()))) {
        lives[piece(buffer)].get_or_insert(Life { first: at, last: at }).last = at;
    }
    lives
}

impl Sharing<'_> {
    /// Moves each temporary that ends at a step into the memory of something that starts there.
    fn work_in_place(&mut self, at: usize) {
        let step = &self.draft.steps[at];
        for write in step.touches.iter().filter(|touch| touch.writes) {
            let (home, offset) = self.homes[write.elements.buffer];
            let shift = |read: &Touch| offset + write.elements.start() - read.elements.start();
            let suits = |read: &&Touch| {
                let buffer = read.elements.buffer;
                let Some(Life { first, last }) = self.lives[buffer] else { return false };
                let mut own = step.touches.iter().filter(|touch| touch.elements.buffer == buffer);
                last == at
                    && self.homes[buffer].0 == buffer
                    && self.fits(read, write)
                    && own.all(|touch| {
                        !touch.writes
                            && in_step(touch, write)
                            && touch.elements.start() == read.elements.start()
                    })
                    && shift(read) % ALIGNMENT as isize == 0
                    && self.is_free_from(first, write, at, buffer)
            };
            if let Some(read) = step.touches.iter().find(suits) {
                self.homes[read.elements.buffer] = (home, shift(read));
            }
        }
    }

    /// Whether all of a temporary that is read would lie in memory that the write has to itself:
    /// neither has gaps, or they are two temporaries with the same ones.
    fn fits(&self, read: &Touch, write: &Touch) -> bool {
        let [from, to] = [read, write].map(|touch| self.draft.buffers[touch.elements.buffer]);
        let is_whole = match to {
            Purpose::Temporary(bytes) | Purpose::Result(bytes) => bytes == write.elements.bytes(),
            Purpose::Operand | Purpose::Destination { .. } => true,
        };
        let is_twin =
            from == to && [read, write].iter().all(|touch| touch.elements.span().start == 0);
        matches!(from, Purpose::Temporary(bytes) if is_twin || (is_whole && bytes == read.elements.bytes()))
    }

    /// Whether the memory of a write by step `at` can hold `buffer` from step `first` until then.
    fn is_free_from(&self, first: usize, write: &Touch, at: usize, buffer: BufferId) -> bool {
        let own = write.elements.buffer;
        let (home, offset) = self.homes[own];
        let starts_here = self.lives[own].is_some_and(|life| life.first == at);
        let Purpose::Destination { array, .. } = self.draft.buffers[home] else {
            return starts_here;
        };

        let is_replaced = |step: &Step| {
            let writes = || step.touches.iter().filter(|touch| touch.elements.buffer == buffer);
            // The buffer is all of what `write` covers, and has no gaps.
            let shift = offset + write.elements.span().start;
            step.touches.iter().filter(|touch| touch.elements.buffer == array).all(|read| {
                writes().any(|write| {
                    in_step(read, write) && read.elements.start() == write.elements.start() + shift
                })
            })
        };
        let is_unread = self.lives[array].is_none_or(|old| {
            old.last < first || (old.last == first && is_replaced(&self.draft.steps[first]))
        });
        let is_checked = self.check.is_none_or(|check| check < first);
        let is_near = self.graph.arrays[array] != AllocKind::HostPinned
            && !self.graph.remote.contains(&array);
        starts_here && is_unread && is_checked && is_near
    }
}

/// The temporaries that meet some needs, and for each of `count` buffers, the number of its own.
///
/// Before the commit each need gets a temporary for just its life. The needs that start later are
/// all allocated at the commit, so those of one device whose lives do not meet share a temporary.
pub(super) fn allocate(
    mut needs: Vec<Need>,
    commit: Option<usize>,
    count: usize,
) -> (Vec<Temporary>, Vec<usize>) {
    let (mut temporaries, mut numbers) = (Vec::<Temporary>::new(), vec![0; count]);
    let commit = commit.unwrap_or(usize::MAX);
    // Of the temporaries that outlast the commit, `busy` orders those in use by their ends, and
    // `free` orders the others by device and size.
    let (mut busy, mut free) = (BTreeSet::<(usize, usize)>::new(), BTreeSet::new());
    needs.order_by_key(|need| need.life.first);
    for Need { buffer, device, bytes, life: Life { first, last }, is_result } in needs {
        while let Some(&(_, number)) = busy.first().filter(|&&(end, _)| end <= first) {
            busy.pop_first();
            free.insert((temporaries[number].device, temporaries[number].bytes, number));
        }
        // It takes the smallest that is large enough, or else the largest, which then grows.
        let (least, fitting, end) = ((device, 0, 0), (device, bytes, 0), (device + 1, 0, 0));
        let end = if is_result { (device, bytes + 1, 0) } else { end };
        let reused = free.range(fitting..end).next().or(free.range(least..end).next_back());
        let reused = reused.copied().and_then(|reused| free.take(&reused));
        let number = reused.map_or(temporaries.len(), |(_, _, number)| number);
        if number == temporaries.len() {
            temporaries.push(Temporary { device, bytes, live: first.min(commit)..0 });
        }
        let temporary = &mut temporaries[number];
        (temporary.bytes, temporary.live.end) = (temporary.bytes.max(bytes), last + 1);
        if last >= commit {
            busy.insert((last + 1, number));
        }
        numbers[buffer] = number;
    }
    (temporaries, numbers)
}
