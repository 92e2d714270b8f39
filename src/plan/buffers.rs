//! The fifth pass: which buffers share memory, and when that memory is allocated.
//!
//! A step that reads a temporary for the last time, and writes as much at the same indices, works in
//! place. Followed backwards, that lets a chain of transforms run in its destination. From the first
//! write to a destination on, nothing is allocated: later temporaries take turns in memory that the
//! run has by then.

use std::collections::BTreeSet;

use super::hazards::in_step;
use super::lower::{Draft, Purpose};
use crate::graph::Graph;
use crate::id::AllocKind;
use crate::ir::{ALIGNMENT, Buffer, BufferId, Holder, Plan, Step, Task, Temporary, Touch};

/// The first and the last step that touch a buffer.
#[derive(Clone, Copy)]
struct Life {
    first: usize,
    last: usize,
}

struct Sharing<'a> {
    draft: &'a Draft,
    graph: &'a Graph,
    lives: Vec<Option<Life>>,
    /// For each buffer, the one whose memory it is in, and how far in.
    homes: Vec<(BufferId, isize)>,
    /// The step that reads the record of bad input.
    check: Option<usize>,
}

pub(super) fn place(draft: Draft, graph: &Graph) -> Plan {
    let (count, end) = (draft.buffers.len(), draft.steps.len());
    let mut lives: Vec<Option<Life>> = vec![None; count];
    for (at, step) in draft.steps.iter().enumerate() {
        for touch in &step.touches {
            lives[touch.elements.buffer].get_or_insert(Life { first: at, last: at }).last = at;
        }
    }
    for result in &draft.results {
        lives[result.buffer].get_or_insert(Life { first: end, last: end }).last = end;
    }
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
            Some((buffer, bytes, lives[buffer]?))
        }
        _ => None,
    });
    let (temporaries, numbers) =
        allocate(own_memory.collect(), if commit < end { commit } else { usize::MAX }, count);
    let buffer = |&(home, offset): &(BufferId, isize)| {
        let holder = match draft.buffers[home] {
            Purpose::Operand => Holder::Array(home),
            Purpose::Destination { array, .. } => Holder::Array(array),
            Purpose::Temporary(_) | Purpose::Result(_) => Holder::Temporary(numbers[home]),
        };
        Buffer { holder, offset }
    };
    Plan {
        buffers: homes.iter().map(buffer).collect(),
        temporaries,
        steps: draft.steps,
        commit,
        results: draft.results,
    }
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

/// The temporaries for some buffers of given bytes and lives, and the number of each buffer's.
fn allocate(
    mut buffers: Vec<(BufferId, usize, Life)>,
    commit: usize,
    count: usize,
) -> (Vec<Temporary>, Vec<usize>) {
    let (mut temporaries, mut numbers) = (Vec::<Temporary>::new(), vec![0; count]);
    // The temporaries that outlast the commit: those in use by their ends, and the others by size.
    let (mut busy, mut free) = (BTreeSet::<(usize, usize)>::new(), BTreeSet::new());
    buffers.sort_by_key(|&(_, _, life)| life.first);
    for (buffer, bytes, Life { first, last }) in buffers {
        while let Some(&(_, number)) = busy.first().filter(|&&(end, _)| end <= first) {
            busy.pop_first();
            free.insert((temporaries[number].bytes, number));
        }
        // The smallest that is large enough, or else the largest, which then grows.
        let reused = free.range((bytes, 0)..).next().or(free.last()).copied();
        let number = reused
            .and_then(|reused| free.take(&reused))
            .map_or(temporaries.len(), |(_, number)| number);
        if number == temporaries.len() {
            temporaries.push(Temporary { bytes, live: first.min(commit)..0 });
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
