//! When each buffer of a program has memory and is open to stores, and the waits that this takes.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashSet;

use super::program::{BufferOrigin, ShardedProgram};
use crate::ir::BufferId;

/// The first and the last stage of each buffer.
type Spans = BTreeMap<BufferId, (usize, usize)>;

impl ShardedProgram {
    /// A buffer is open from the first stage in which another device stores into it to the last.
    /// Those devices wait for its owner before that, and its owner waits for them afterwards.
    pub(super) fn order_stores(&mut self, slots: usize) {
        let (mut spans, mut writers) = (Spans::new(), BTreeSet::new());
        for (at, stage) in self.stages.iter_mut().enumerate() {
            let mut received = BTreeMap::<usize, usize>::new();
            for job in &stage.jobs {
                for &buffer in job.arrays.iter().filter(|&&x| self.buffers[x].slot != job.slot) {
                    spans.entry(buffer).or_insert((at, at)).1 = at;
                    writers.insert((buffer, job.slot));
                }
                job.stored.iter().for_each(|x| *received.entry(x.0).or_default() += x.1);
            }
            stage.received = received.into_iter().collect();
        }
        // For each stage, the slots that wait, each with one that it waits for.
        let mut waits = vec![BTreeSet::new(); self.stages.len()];
        for (buffer, writer) in writers {
            let ((first, last), owner) = (spans[&buffer], self.buffers[buffer].slot);
            waits[first].insert((writer, owner));
            waits[last + 1].insert((owner, writer));
        }
        for (stage, waits) in self.stages.iter_mut().zip(waits) {
            // Waiting through the first device takes longer, but never more than two waits for each.
            if waits.len() <= 2 * slots {
                stage.waits = waits.into_iter().map(|(later, earlier)| (earlier, later)).collect();
                continue;
            }
            let (mut later, mut earlier): (BTreeSet<_>, BTreeSet<_>) = waits.into_iter().unzip();
            _ = (later.remove(&0), earlier.remove(&0));
            stage.waits = earlier.into_iter().map(|slot| (slot, 0)).collect();
            stage.relayed = later.into_iter().map(|slot| (0, slot)).collect();
        }
        for (buffer, (first, last)) in self.by_slot(spans) {
            self.stages[first].open.push(buffer);
            self.stages[last + 1].close.push(buffer);
        }
    }

    pub(super) fn allocate_and_release(&mut self) {
        let (mut spans, mut copied) = (Spans::new(), FxHashSet::default());
        let mut note = |buffer, at| spans.entry(buffer).or_insert((at, at)).1 = at;
        for (at, stage) in self.stages.iter().enumerate() {
            let used = stage.jobs.iter().flat_map(|job| job.arrays.iter().chain(&job.results));
            used.chain(&stage.close).chain(&stage.held).for_each(|&buffer| note(buffer, at));
            // Releasing a buffer holds up its device until the copy is over, so work that needs
            // no copy is queued before that.
            let until = at + usize::from(self.stages.get(at + 1).is_some_and(|x| !x.exchanges));
            for end in stage.copies.iter().flat_map(|copy| copy.source.iter().chain(&copy.target)) {
                copied.insert(end.0);
                note(end.0, at);
                note(end.0, until);
            }
        }
        let outputs = self.results.iter().flat_map(|result| &result.1).map(|part| part.buffer);
        for buffer in outputs.chain(self.readings.iter().map(|reading| reading.buffer)) {
            spans.entry(buffer).or_default().1 = self.stages.len();
        }
        for (buffer, (first, last)) in self.by_slot(spans) {
            match self.buffers[buffer].origin {
                BufferOrigin::Array(_) => continue,
                BufferOrigin::Allocated => self.stages[first].allocate.push(buffer),
                BufferOrigin::Made => {}
            }
            if let Some(stage) = self.stages.get_mut(last) {
                stage.settle.extend(copied.get(&buffer));
                stage.release.push(buffer);
            }
        }
    }

    fn by_slot(&self, spans: Spans) -> Vec<(BufferId, (usize, usize))> {
        let mut spans = Vec::from_iter(spans);
        spans.sort_by_key(|span| self.buffers[span.0].slot);
        spans
    }
}
