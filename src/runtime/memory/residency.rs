//! Where the pages of a unified block are expected to lie, and what to ask of the driver so that
//! they lie where they are about to be used.
//!
//! Left alone, a page moves only when a processor faults on it, which is several times slower than a
//! prefetch. It also has one home, so GPUs that read one array keep taking its pages from each other.
//! Marking the pages as *read-mostly* lets each reader keep a copy, but makes writes fault.
//!
//! | Use | Requests |
//! |---|---|
//! | Any, of pages that are elsewhere | Prefetch them |
//! | A GPU reads what another has read since the last write | Mark it as read-mostly first |
//! | A write | Take that mark off first |
//!
//! The table is a forecast: it follows the order in which work is queued, and knows nothing of other
//! code's use of the memory. If it is wrong, pages move by faults, and values are right all the same.

use std::ops::Range;

use smallvec::SmallVec;

/// A table with more entries than this forgets what it knew.
const MAX_ENTRIES: usize = 256;

/// A set of processors: a bit for each GPU, by its ordinal, and two more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::runtime) struct Processors(u64);

impl Processors {
    const NONE: Self = Self(0);
    pub const HOST: Self = Self(1 << 63);
    /// Several GPUs write interleaved parts of the same pages, which no prefetch can settle.
    const CONTESTED: Self = Self(1 << 62);

    /// `None` for an ordinal past the 62 that have a bit.
    pub fn gpu(ordinal: usize) -> Option<Self> {
        (ordinal < 62).then(|| Self(1 << ordinal))
    }

    fn has(self, one: Self) -> bool {
        self.0 & one.0 != 0
    }

    fn has_gpu_besides(self, one: Self) -> bool {
        self.0 & !(one.0 | Self::HOST.0) != 0
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct PageState {
    /// Those that have the pages or copies of them. It is empty where that is not known.
    holders: Processors,
    /// The GPUs that have read them since the last write.
    readers: Processors,
    read_mostly: bool,
}

/// How a processor is about to use a range of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::runtime) enum Visit {
    Read,
    Write,
    /// It writes some of the bytes of each page, and other GPUs may be writing the rest.
    WriteSome,
}

/// Ranges of a block's bytes, in rising order, of which no two touch.
#[derive(Debug, Default, PartialEq, Eq)]
pub(in crate::runtime) struct Ranges(pub SmallVec<[Range<usize>; 2]>);

impl Ranges {
    fn push(&mut self, range: Range<usize>) {
        match self.0.last_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => self.0.push(range),
        }
    }
}

/// What to ask of the driver before a use, in this order.
#[derive(Debug, Default, PartialEq, Eq)]
pub(in crate::runtime) struct Requests {
    pub read_mostly: Ranges,
    pub prefetch: Ranges,
}

#[derive(Default)]
pub(in crate::runtime) struct Residency {
    /// Each state holds from its offset up to the next one. Before the first, nothing is known.
    entries: Vec<(usize, PageState)>,
    /// Whether the user has set or cleared read-mostly, which is then left as it is.
    is_advised: bool,
}

impl Residency {
    /// Notes a use, and says what should come before it.
    pub fn visit(&mut self, range: Range<usize>, by: Processors, visit: Visit) -> Requests {
        let (mut requests, may_advise) = (Requests::default(), !self.is_advised);
        self.change(range, |part, state| {
            if visit != Visit::Read {
                state.readers = Processors::NONE;
            } else if by != Processors::HOST {
                if may_advise && !state.read_mostly && state.readers.has_gpu_besides(by) {
                    state.read_mostly = true;
                    requests.read_mostly.push(part.clone());
                }
                state.readers.0 |= by.0;
            }
            if visit == Visit::WriteSome && state.holders.has_gpu_besides(by) {
                return state.holders = Processors::CONTESTED;
            }
            if !state.holders.has(by) {
                requests.prefetch.push(part);
            }
            let keeps_copies = state.read_mostly && visit == Visit::Read;
            state.holders.0 = if keeps_copies { state.holders.0 | by.0 } else { by.0 };
        });
        requests
    }

    /// Whether a use would change nothing and need no request, as on every turn of a steady loop.
    #[inline]
    pub fn is_settled(&self, range: &Range<usize>, by: Processors, writes: bool) -> bool {
        let next = self.entries.partition_point(|entry| entry.0 <= range.start);
        let Some(&(_, state)) = self.entries[..next].last() else { return false };
        let is_one_entry = self.entries.get(next).is_none_or(|entry| entry.0 >= range.end);
        is_one_entry
            && match (writes, state.read_mostly) {
                (false, true) => state.holders.has(by) && state.readers.has(by),
                (false, false) => state.holders == by && state.readers == by,
                (true, marked) => {
                    !marked && state.holders == by && state.readers == Processors::NONE
                }
            }
    }

    /// Notes a write that need not move the pages, such as a copy's.
    pub fn write_in_place(&mut self, range: Range<usize>, by: Processors) {
        self.change(range, |_, state| {
            state.readers = Processors::NONE;
            if state.holders != by {
                state.holders = Processors::NONE;
            }
        });
    }

    /// Notes a prefetch that the user has asked for.
    pub fn note_prefetch(&mut self, range: Range<usize>, to: Processors) {
        self.change(range, |_, state| {
            state.holders.0 = if state.read_mostly { state.holders.0 | to.0 } else { to.0 };
        });
    }

    /// Notes the user's own choice for the whole block.
    pub fn note_advice(&mut self, read_mostly: bool) {
        self.entries = vec![(0, PageState { read_mostly, ..PageState::default() })];
        self.is_advised = true;
    }

    /// Whether some pages are read-mostly by this table's own choice.
    pub fn has_marks(&self) -> bool {
        !self.is_advised && self.entries.iter().any(|(_, state)| state.read_mostly)
    }

    /// Takes the read-mostly mark off a range, and gives the parts that had it. The driver keeps
    /// one copy of each such page, and does not say which.
    pub fn unmark(&mut self, range: Range<usize>) -> Ranges {
        let mut marked = Ranges::default();
        self.change(range, |part, state| {
            if state.read_mostly {
                *state = PageState::default();
                marked.push(part);
            }
        });
        marked
    }

    /// Calls `change` for each part of a range that has one state.
    fn change(
        &mut self,
        range: Range<usize>,
        mut change: impl FnMut(Range<usize>, &mut PageState),
    ) {
        let (first, end) = (self.split(range.start), self.split(range.end));
        for at in first..end {
            change(self.entries[at].0..self.entries[at + 1].0, &mut self.entries[at].1);
        }
        self.entries.dedup_by_key(|entry| entry.1);
        if self.entries.len() > MAX_ENTRIES {
            // A mark must not be forgotten, or it would never be taken off.
            let read_mostly = self.entries.iter().any(|(_, state)| state.read_mostly);
            self.entries = vec![(0, PageState { read_mostly, ..PageState::default() })];
        }
    }

    /// The position of the entry that starts at `offset`, which is made if there is none.
    fn split(&mut self, offset: usize) -> usize {
        self.entries.binary_search_by_key(&offset, |entry| entry.0).unwrap_or_else(|at| {
            let state = self.entries[..at].last().map(|entry| entry.1).unwrap_or_default();
            self.entries.insert(at, (offset, state));
            at
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bounds of the ranges to mark, and of those to prefetch.
    fn visit(
        table: &mut Residency,
        range: Range<usize>,
        gpu: usize,
        how: Visit,
    ) -> [Vec<usize>; 2] {
        let Requests { read_mostly, prefetch } =
            table.visit(range, Processors::gpu(gpu).unwrap(), how);
        [read_mostly, prefetch].map(|all| all.0.iter().flat_map(|r| [r.start, r.end]).collect())
    }

    #[test]
    fn only_the_rows_that_two_gpus_read_are_marked_and_only_missing_rows_move() {
        let table = &mut Residency::default();
        assert_eq!(visit(table, 0..50, 0, Visit::Write), [vec![], vec![0, 50]]);
        assert_eq!(visit(table, 50..100, 1, Visit::Write), [vec![], vec![50, 100]]);
        assert_eq!(visit(table, 0..55, 0, Visit::Read), [vec![], vec![50, 55]]);
        assert_eq!(visit(table, 45..100, 1, Visit::Read), [vec![45, 55], vec![45, 55]]);
        assert_eq!(visit(table, 0..55, 0, Visit::Read), [vec![], vec![]]);
        assert_eq!(table.unmark(0..50).0[..], std::slice::from_ref(&(45..50))[..]);
        assert_eq!(visit(table, 0..50, 0, Visit::Write), [vec![], vec![45, 50]]);
    }

    #[test]
    fn the_table_stays_small_and_keeps_its_marks() {
        let table = &mut Residency::default();
        (0..2).for_each(|gpu| drop(visit(table, 0..1, gpu, Visit::Read)));
        (1..5000).for_each(|row| drop(visit(table, row..row + 1, row % 2, Visit::Write)));
        assert!(table.entries.len() <= MAX_ENTRIES && table.has_marks());
    }
}
