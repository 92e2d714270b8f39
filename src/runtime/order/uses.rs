//! The record of the work that uses one block of memory.
//!
//! Two uses *conflict* if their regions overlap and at least one of them writes. A new use waits for
//! the earlier ones that it conflicts with, and for no others. So eight streams can each write their
//! own rows of one array at once, while a sum of the whole array waits for all eight.
//!
//! A region may hold more bytes than its work touches. That only makes work wait without need.

use std::sync::Arc;

use smallvec::SmallVec;

use super::sources::{Gathered, SourceList, Sources, keep_latest};
use super::{Point, Stream, Turn};
use crate::layout::ByteRegion;

pub(in crate::runtime) type Points = SmallVec<[Point; 2]>;

/// The most regions that a record tells apart for one stream. Past that, the half that were used
/// longest ago become one, as their work is the likeliest to be over.
const MAX_REGIONS: usize = 16;

/// What some work does to a region of a block.
#[derive(Clone, Copy)]
pub(in crate::runtime) struct Use {
    pub region: ByteRegion,
    pub mode: Mode,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::runtime) enum Mode {
    Read,
    /// It may read and write any of the bytes.
    Update,
    /// It writes every byte and reads none, so their earlier values do not matter.
    Overwrite,
}

impl Use {
    pub fn whole(write: bool) -> Self {
        Self { region: ByteRegion::WHOLE, mode: if write { Mode::Update } else { Mode::Read } }
    }

    #[inline]
    pub fn writes(&self) -> bool {
        self.mode != Mode::Read
    }
}

/// What the records of its blocks say about one submission.
#[derive(Default)]
pub(in crate::runtime) struct Findings {
    /// The work that its stream has yet to be made to wait for.
    pub missing: Points,
    /// The [sources](super::sources) of whatever it writes.
    pub sources: Gathered,
    /// Whether it overwrites a block that has sources, which may then be forgotten.
    pub replaces_sources: bool,
}

/// The last use and the last write of each region of a block, for each stream of any device.
#[derive(Default)]
pub(in crate::runtime) struct UseRecord {
    uses: SmallVec<[StreamUse; 2]>,
    sources: Sources,
}

struct StreamUse {
    stream: Arc<Stream>,
    region: ByteRegion,
    /// The ticket of the last read or write.
    last: u64,
    /// The ticket of the last write, or 0 if there was none or a later write covers the region.
    write: u64,
    /// Whether another context's write of the whole block has been ordered after this.
    followed: bool,
}

impl StreamUse {
    fn extend(&mut self, ticket: u64, written: u64) {
        (self.last, self.write, self.followed) = (ticket, written.max(self.write), false);
    }

    /// The work that a new use has to follow, unless that is known to have run. Reads do not wait
    /// for reads, and nothing waits for a dead context's reads. Its writes still count, so that
    /// their loss is an error.
    fn before(&self, usage: &Use) -> Option<u64> {
        let all = usage.writes() && !self.stream.context.is_dead();
        let ticket = if all { self.last } else { self.write };
        (!self.stream.has_run(ticket) && self.region.overlaps(&usage.region)).then_some(ticket)
    }

    fn point(&self, ticket: u64) -> Point {
        Point { stream: self.stream.clone(), ticket }
    }

    /// Whether this is a write that can be lost without an error on `stream`.
    fn is_source_for(&self, stream: &Stream) -> bool {
        !Arc::ptr_eq(&self.stream.context, &stream.context) && !self.stream.has_run(self.write)
    }
}

impl UseRecord {
    /// Whether a new array may have the block, given that its first use will be on `stream`: all
    /// that can still be using the block must come before that use. If so, it forgets other
    /// streams' uses that have ended.
    #[inline]
    pub fn try_reuse(&mut self, stream: Option<&Arc<Stream>>) -> bool {
        let uses = &mut self.uses;
        let own = |used: &StreamUse| stream.is_some_and(|stream| Arc::ptr_eq(&used.stream, stream));
        let ended = |used: &StreamUse| used.stream.has_ended(used.last);
        // Say that another device read the block, and `stream` then wrote it. That write waited for
        // the read, so all that `stream` does from now on follows the read as well.
        let wrote = || uses.iter().any(|used| own(used) && used.write > 0);
        let reusable =
            uses.iter().all(|used| own(used) || ended(used) || (used.followed && wrote()));
        if reusable && !uses.iter().all(own) {
            uses.retain(|used| own(used) || !ended(used));
        }
        reusable
    }

    pub fn forget_ended(&mut self) {
        self.uses.retain(|used| !used.stream.has_ended(used.last));
    }

    /// Says that nobody will read the block's present values.
    #[inline]
    pub fn forget_sources(&mut self) {
        self.sources.clear();
    }

    /// Records a use by `ticket` of `stream`, if that stream already follows every use that this
    /// one conflicts with. If not, it adds those uses to `found.missing` and records nothing.
    #[inline]
    pub fn try_use(
        &mut self,
        stream: &Arc<Stream>,
        turn: &Turn,
        ticket: u64,
        usage: &Use,
        found: &mut Findings,
    ) {
        let own = |used: &StreamUse| Arc::ptr_eq(&used.stream, stream);
        if let [used] = &mut self.uses[..]
            && own(used)
            && used.region == usage.region
            && self.sources.is_empty()
        {
            return used.extend(ticket, if usage.writes() { ticket } else { 0 });
        }
        let mut has_others = false;
        for used in self.uses.iter().filter(|used| !own(used)) {
            has_others = true;
            if let Some(before) = used.before(usage)
                && !turn.follows(&used.stream, before)
            {
                keep_latest(&mut found.missing, &used.point(before));
            }
        }
        if !found.missing.is_empty() {
            return;
        }
        if usage.mode != Mode::Overwrite && (has_others || !self.sources.is_empty()) {
            self.collect_sources(stream, &usage.region, &mut found.sources);
        }
        self.record(stream, ticket, usage);
        found.replaces_sources |= usage.mode == Mode::Overwrite && !self.sources.is_empty();
    }

    /// Records a use that follows all those that it conflicts with.
    fn record(&mut self, stream: &Arc<Stream>, ticket: u64, usage: &Use) {
        let own = |used: &StreamUse| Arc::ptr_eq(&used.stream, stream);
        let (Self { uses, sources }, region) = (&mut *self, usage.region);
        // A write follows every earlier use within its region, so it can stand for those of its own
        // context. Another context's use stays on record, as it goes on if this one dies before the
        // write runs.
        uses.retain(|used| {
            if own(used) && used.region == region {
                return true;
            }
            let covered = usage.writes() && region.contains(&used.region);
            if covered {
                if used.is_source_for(stream) {
                    sources.add(Arc::new([used.point(used.write)]), used.region);
                }
                used.write = 0;
                used.followed |= region == ByteRegion::WHOLE;
            }
            let replaced = covered && Arc::ptr_eq(&used.stream.context, &stream.context);
            !replaced && !used.stream.has_run(used.last)
        });
        let written = if usage.writes() { ticket } else { 0 };
        if let Some(used) = uses.iter_mut().find(|used| own(used) && used.region == region) {
            return used.extend(ticket, written);
        }
        let new = StreamUse {
            stream: stream.clone(),
            region,
            last: ticket,
            write: written,
            followed: false,
        };
        uses.push(new);
        if uses.len() > MAX_REGIONS {
            self.merge_oldest(stream);
        }
    }

    /// Keeps a stream's regions within [`MAX_REGIONS`]. Merging many at once makes this rare.
    fn merge_oldest(&mut self, stream: &Arc<Stream>) {
        let own = |used: &StreamUse| Arc::ptr_eq(&used.stream, stream);
        let count = self.uses.iter().filter(|used| own(used)).count();
        if count <= MAX_REGIONS {
            return;
        }
        // The stream's uses come first, from the oldest on. They are usually in that order already.
        self.uses.sort_unstable_by_key(|used| (!own(used), used.last));
        let (oldest, rest) = self.uses.split_at_mut(MAX_REGIONS / 2);
        let second = &mut rest[0];
        for first in oldest.iter().rev() {
            second.region = second.region.joined(&first.region);
            second.write = second.write.max(first.write);
            second.followed &= first.followed;
        }
        self.uses.drain(..MAX_REGIONS / 2);
    }

    /// Gathers the sources that work on `stream` takes on by reading a region.
    pub fn collect_sources(&mut self, stream: &Stream, region: &ByteRegion, found: &mut Gathered) {
        self.sources.gather(region, found);
        for used in &self.uses {
            if used.is_source_for(stream) && used.region.overlaps(region) {
                found.add(&used.point(used.write));
            }
        }
    }

    /// Notes the sources of a write. With `replace`, they take the place of all earlier ones within
    /// its region: the write has either taken those on, or left nothing that depends on them.
    pub fn note_sources(&mut self, region: ByteRegion, sources: Option<SourceList>, replace: bool) {
        if replace {
            self.sources.forget(&region);
        }
        sources.into_iter().for_each(|list| self.sources.add(list, region));
    }

    /// The work, not known to have run, that the host has to wait for before a use. That includes
    /// the sources of the values that it may read.
    pub fn unfinished(&self, usage: &Use) -> Points {
        let mut points = Points::new();
        for used in &self.uses {
            if let Some(before) = used.before(usage) {
                keep_latest(&mut points, &used.point(before));
            }
        }
        if usage.mode != Mode::Overwrite {
            self.sources
                .unfinished(&usage.region)
                .for_each(|source| keep_latest(&mut points, source));
        }
        points
    }

    /// Whether every use is known to have ended. It makes no backend call.
    pub fn all_ended(&self) -> bool {
        self.uses.iter().all(|used| used.stream.has_ended(used.last))
    }
}
