//! The record of the work that uses one block of memory.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Point, Stream, Turn};

pub(in crate::runtime) type Points = SmallVec<[Point; 2]>;

/// The last use and the last write of a block, for each stream of any device.
#[derive(Default)]
pub(in crate::runtime) struct UseRecord(SmallVec<[StreamUse; 2]>);

struct StreamUse {
    stream: Arc<Stream>,
    /// The ticket of the last read or write.
    last: u64,
    /// The ticket of the block's last write, if this stream made it; else 0.
    write: u64,
    /// Whether another context's write has been ordered after this.
    followed: bool,
}

impl StreamUse {
    fn extend(&mut self, ticket: u64, written: u64) {
        (self.last, self.write, self.followed) = (ticket, written.max(self.write), false);
    }

    /// The ticket that a new access has to follow. Reads do not wait for reads, and nothing waits
    /// for a dead context's reads. Its writes still count, so that their loss is an error.
    fn before(&self, write: bool) -> u64 {
        if write && !self.stream.context.is_dead() { self.last } else { self.write }
    }
}

impl UseRecord {
    /// Whether a new array may have the block, given that its first use will be on `stream`: all
    /// that can still be using the block must come before that use. If so, it forgets other
    /// streams' uses that have ended.
    #[inline]
    pub fn try_reuse(&mut self, stream: Option<&Arc<Stream>>) -> bool {
        let uses = &mut self.0;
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
        self.0.retain(|used| !used.stream.has_ended(used.last));
    }

    /// Records a use by `ticket` of `stream`, if that stream already follows every use that this
    /// one conflicts with. If not, it adds those uses to `missing` and records nothing.
    #[inline]
    pub fn try_use(
        &mut self,
        stream: &Arc<Stream>,
        turn: &Turn,
        ticket: u64,
        write: bool,
        missing: &mut Points,
    ) {
        let own = |used: &StreamUse| Arc::ptr_eq(&used.stream, stream);
        let uses = &mut self.0;
        let written = if write { ticket } else { 0 };
        if let [used] = &mut uses[..]
            && own(used)
        {
            return used.extend(ticket, written);
        }
        for used in uses.iter().filter(|used| !own(used)) {
            let before = used.before(write);
            if !used.stream.has_run(before) && !turn.follows(&used.stream, before) {
                missing.push(Point { stream: used.stream.clone(), ticket: before });
            }
        }
        if !missing.is_empty() {
            return;
        }
        // A write follows every earlier use, so it can stand for those of its own context. Another
        // context's use stays on record, as it goes on if this one dies before the write runs.
        uses.retain(|used| {
            if own(used) {
                return true;
            }
            if write {
                (used.write, used.followed) = (0, true);
            }
            let covered = write && Arc::ptr_eq(&used.stream.context, &stream.context);
            !covered && !used.stream.has_run(used.last)
        });
        match uses.iter_mut().find(|used| own(used)) {
            Some(used) => used.extend(ticket, written),
            None => uses.push(StreamUse {
                stream: stream.clone(),
                last: ticket,
                write: written,
                followed: false,
            }),
        }
    }

    /// The work, not known to have run, that a read or a write has to follow.
    pub fn unfinished(&self, write: bool) -> Points {
        let open = self.0.iter().filter(|used| !used.stream.has_run(used.before(write)));
        open.map(|used| Point { stream: used.stream.clone(), ticket: used.before(write) }).collect()
    }

    /// Whether every use is known to have ended. It makes no backend call.
    pub fn all_ended(&self) -> bool {
        self.0.iter().all(|used| used.stream.has_ended(used.last))
    }
}
