//! Many copies between devices without peer access, through one pinned buffer.
//!
//! Copied pair by pair, an all-to-all takes calls in proportion to the square of the devices. Here
//! each device copies down all that it sends, and then fetches all that it receives. Pieces that lie
//! at equal distances go in one call. With three devices the buffer holds these pieces, where `01` is
//! from device 0 to device 1:
//!
//! ```text
//! 01 02 | 10 12 | 20 21      device 1 writes 10 and 12, and reads 01 and 21
//! ```
//!
//! The buffer's record of uses would make every device wait for every other. So, as with
//! [stores into a peer](super::peer_stores), the copies are kept off it, and are ordered through the
//! upload stream of the buffer's owner, the *hub*:
//!
//! 1. The sources wait for the buffer's earlier uses, and copy down.
//! 2. The hub follows them, and claims the buffer.
//! 3. The targets follow the hub, and fetch.
//! 4. The hub follows them, and claims the buffer again.
//!
//! Buffers are used in turn, so one round is copied down while the last is fetched.

use std::sync::Arc;

use smallvec::SmallVec;

use super::copies::{Bytes, PINNED_CHUNK, Staging, StagingNeed};
use super::peer_stores::QueuedWork;
use super::{Access, Work};
use crate::backend::Rows;
use crate::error::Result;
use crate::id::Site;
use crate::ir::{ALIGNMENT, Address, Queue};
use crate::layout::{ByteRegion, Layout};
use crate::runtime::device::{Allocation, Device};
use crate::shared_sort::SharedSort;

/// The most that one device sends in a round. A link takes about a millisecond for it, which is far
/// longer than the host takes to queue a round.
const MOST_BYTES: usize = 32 << 20;

/// Copies between devices of one backend, each from its first end to its second.
pub(super) struct Relay<'a> {
    hub: &'a Device,
    /// Those with the same source, or on the same device, are next to each other.
    copies: Vec<[Bytes<'a>; 2]>,
    /// The bytes of each copy that a round carries.
    stretch: usize,
}

/// Some bytes of a device's memory, and their offset in the buffer.
#[derive(Clone, Copy)]
struct Staged<'a> {
    bytes: Bytes<'a>,
    offset: usize,
}

/// Pieces of one length that lie at equal distances, both in one allocation and in the buffer.
struct Run<'a> {
    first: Staged<'a>,
    count: usize,
    /// The distance in the allocation, and that in the buffer.
    pitches: [usize; 2],
}

impl<'a> Relay<'a> {
    pub fn new(hub: &'a Device, copies: Vec<[Bytes<'a>; 2]>) -> Self {
        let senders = copies.chunk_by(|one, next| one[0].device() == next[0].device()).count();
        // The buffers count against the hub's limit, and a few can be in use at once.
        let limit = hub.state().memory.accounts.lock().limit.unwrap_or(usize::MAX);
        let room = (senders * MOST_BYTES).min((limit / 32).max(PINNED_CHUNK));
        let lengths = || copies.chunk_by(has_same_source).map(|same| same[0][0].len);
        let stretch = match lengths().sum::<usize>() <= room {
            true => lengths().max().unwrap_or(0),
            false => room / lengths().count() / ALIGNMENT * ALIGNMENT,
        };
        Self { hub, copies, stretch: stretch.max(ALIGNMENT) }
    }

    /// The first round is the largest.
    pub fn staging_need(&self) -> StagingNeed {
        let lengths = self.copies.chunk_by(has_same_source).map(|same| same[0][0].len);
        let bytes = lengths.map(|len| len.min(self.stretch).next_multiple_of(ALIGNMENT)).sum();
        StagingNeed { count: 2, bytes }
    }

    pub fn queue(&self, staging: &Staging, site: Site) -> Result<()> {
        let longest = self.copies.iter().map(|[from, _]| from.len).max().unwrap_or(0);
        for start in (0..longest).step_by(self.stretch) {
            let buffer = staging.next_buffer(self.hub, self.staging_need().bytes, site)?;
            self.round(start, &buffer, site).inspect_err(|_| self.abandon(&buffer, site))?;
        }
        self.copies.iter().for_each(|[_, to]| to.device().count_received(to.len));
        Ok(())
    }

    /// Carries each copy's bytes from `start` on.
    fn round(&self, start: usize, buffer: &Allocation, site: Site) -> Result<()> {
        let (mut down, mut up, mut offset) = (Vec::new(), Vec::new(), 0);
        for same in self.copies.chunk_by(has_same_source).filter(|same| start < same[0][0].len) {
            let range = start..same[0][0].len.min(start + self.stretch);
            let staged = |whole: Bytes<'a>| Staged { bytes: whole.range(range.clone()), offset };
            down.push(staged(same[0][0]));
            up.extend(same.iter().map(|copy| staged(copy[1])));
            offset += range.len().next_multiple_of(ALIGNMENT);
        }
        assert!(offset <= buffer.bytes);
        up.order_by_key(|piece| piece.bytes.device().serial());

        let earlier = buffer.block().unfinished(true).into_iter().filter(|x| !x.has_ended());
        let earlier = earlier.map(|point| QueuedWork::until(point, site));
        let earlier = earlier.collect::<Result<Vec<_>>>()?;
        self.copy_all(&down, Queue::Download, &earlier, Access::write(buffer), site)?;
        let filled = [self.hub.queued_on(Queue::Upload, site)?];
        self.copy_all(&up, Queue::Upload, &filled, Access::write(buffer).overwriting(), site)
    }

    /// Has each device follow some work and copy its pieces, and then has the hub follow them all
    /// and make its claim.
    fn copy_all(
        &self,
        pieces: &[Staged],
        queue: Queue,
        after: &[QueuedWork],
        claim: Access,
        site: Site,
    ) -> Result<()> {
        let (buffer, is_down, mut ends) = (claim.memory, queue == Queue::Download, Vec::new());
        for own in pieces.chunk_by(|one, next| one.bytes.device() == next.bytes.device()) {
            let (device, runs) = (own[0].bytes.device(), runs(own));
            let mut accesses = SmallVec::<[Access; 4]>::new();
            accesses.extend(runs.iter().map(|run| run.access(!is_down)));
            accesses.push(Access::new(buffer, is_down).unordered());
            device.follow_on(queue, after.iter(), site)?;
            // SAFETY: each row is a piece, which lies in a declared part of the device's own memory
            // and in the buffer. The steps at the top of this file order the uses of the buffer.
            device.submit(Work::new(site, &accesses).on(queue), |context, stream| unsafe {
                runs.iter().try_for_each(|run| context.copy_rows(run.rows(buffer, is_down), stream))
            })?;
            ends.push(device.queued_on(queue, site)?);
        }
        self.hub.follow_on(Queue::Upload, ends.iter(), site)?;
        self.hub.submit(Work::new(site, &[claim]).on(Queue::Upload), |_, _| Ok(()))
    }

    /// After a failure, copies may be under way that the buffer's record lacks. The host waits for
    /// them before the buffer can be reused.
    #[cold]
    fn abandon(&self, buffer: &Arc<Allocation>, site: Site) {
        let ends =
            self.copies.iter().flat_map(|ends| ends.iter().zip([Queue::Download, Queue::Upload]));
        let waits = ends.map(|(end, queue)| end.device().finish_queued_work(queue, site));
        if let Err(error) = waits.fold(Ok(()), Result::and) {
            tracing::warn!(%error, "a pinned buffer is leaked, as copies may still be using it");
            std::mem::forget(buffer.clone());
        }
    }
}

/// Bytes that go to several devices are copied down once.
fn has_same_source([one, _]: &[Bytes; 2], [next, _]: &[Bytes; 2]) -> bool {
    std::ptr::eq(one.memory, next.memory) && (one.address, one.len) == (next.address, next.len)
}

fn runs<'a>(pieces: &[Staged<'a>]) -> SmallVec<[Run<'a>; 2]> {
    let mut runs = SmallVec::<[Run; 2]>::new();
    for &piece in pieces {
        if runs.last_mut().and_then(|run| run.extend(piece)).is_none() {
            runs.push(Run { first: piece, count: 1, pitches: [piece.bytes.len; 2] });
        }
    }
    runs
}

impl<'a> Run<'a> {
    /// Adds a piece, or gives `None` if that is not the next row.
    fn extend(&mut self, Staged { bytes, offset }: Staged) -> Option<()> {
        let (first, len) = (self.first.bytes, self.first.bytes.len);
        let distances = [
            bytes.address.checked_sub(first.address)? as usize,
            offset.checked_sub(self.first.offset)?,
        ];
        let pitches = if self.count == 1 { distances } else { self.pitches };
        let is_next = std::ptr::eq(bytes.memory, first.memory)
            && bytes.len == len
            && pitches.iter().all(|&pitch| pitch >= len)
            && pitches.map(|pitch| pitch * self.count) == distances;
        is_next.then(|| (self.count, self.pitches) = (self.count + 1, pitches))
    }

    fn access(&self, write: bool) -> Access<'a> {
        let Bytes { memory, address, len } = self.first.bytes;
        let mut rows = Layout::contiguous(&[self.count, len]);
        (rows.offset, rows.strides[0]) =
            (address.wrapping_sub(memory.address()) as isize, self.pitches[0] as isize);
        // A region with one axis of repeats is exact, so a write overwrites all of it.
        let access = Access::new(memory, write).within(ByteRegion::of(&rows, 1)).touching(0);
        if write { access.overwriting() } else { access }
    }

    fn rows(&self, buffer: &Allocation, is_down: bool) -> Rows {
        let Self { first: Staged { bytes, offset }, count, pitches } = *self;
        let own = (bytes.address, pitches[0]);
        let staged = (buffer.address() + offset as Address, pitches[1]);
        let (to, from) = if is_down { (staged, own) } else { (own, staged) };
        Rows { to, from, len: bytes.len, count }
    }
}
