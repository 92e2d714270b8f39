//! A stream, and how far it has got.
//!
//! Each submission gets the next ticket. `submitted` is the last ticket whose work has reached the
//! backend, and `completed` the last one known to have run. Progress is learnt from marks: an
//! event recorded at any time covers every ticket submitted before it, so marks can be sparse, and
//! whoever needs a missing one records it.
//!
//! Lock order: `turn`, then `marks`, then `recent`; never the locks of two streams.

use std::collections::VecDeque;
use std::ptr;
use std::sync::Arc;

use super::{BoundContext, DeviceContext};
use crate::backend::{RawEvent, RawStream};
use crate::error::{Error, Result};
use crate::id::Site;
use crate::runtime::sync::atomic::AtomicU64;
use crate::runtime::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::runtime::sync::{Mutex, MutexGuard, yield_now};

/// Past this many marks the oldest event is recorded again, and its tickets fall to the next one.
const MAX_MARKS: usize = 64;
/// How many operations a fault report lists for each stream.
const RECENT: usize = 4;

/// An event. Whoever holds a clone keeps it from being recorded again or destroyed.
pub(in crate::runtime) type Event = Arc<RawEvent>;

pub(in crate::runtime) struct Stream {
    pub context: Arc<DeviceContext>,
    pub raw: RawStream,
    turn: Mutex<Turn>,
    submitted: AtomicU64,
    /// The last ticket that a mark covers.
    marked: AtomicU64,
    completed: AtomicU64,
    marks: Mutex<Marks>,
    recent: Mutex<VecDeque<Site>>,
}

/// The right to submit work. Threads that share a stream take turns.
#[derive(Default)]
pub(in crate::runtime) struct Turn {
    /// Tickets of other streams that this one has been made to wait for.
    awaited: Vec<Point>,
    /// The first of the stream's `recent`, which a loop need not lock to repeat.
    site: Option<Site>,
}

#[derive(Default)]
struct Marks {
    /// By rising ticket.
    recorded: VecDeque<(u64, Event)>,
    spare: Vec<Event>,
}

/// A moment in a stream's work.
#[derive(Clone)]
pub(in crate::runtime) struct Point {
    pub stream: Arc<Stream>,
    pub ticket: u64,
}

impl Turn {
    pub fn follows(&self, stream: &Arc<Stream>, ticket: u64) -> bool {
        self.awaited.iter().any(|seen| Arc::ptr_eq(&seen.stream, stream) && seen.ticket >= ticket)
    }

    pub fn note(&mut self, point: Point) {
        if !self.follows(&point.stream, point.ticket) {
            let stale = |seen: &Point| {
                Arc::ptr_eq(&seen.stream, &point.stream) || seen.stream.has_run(seen.ticket)
            };
            self.awaited.retain(|seen| !stale(seen));
            self.awaited.push(point);
        }
    }
}

impl Stream {
    pub fn create(context: &Arc<DeviceContext>, op: &'static str) -> Result<Arc<Self>> {
        let stream = Arc::new(Self {
            raw: context.call(op, |backend| backend.create_stream())?,
            context: context.clone(),
            turn: Mutex::default(),
            submitted: AtomicU64::new(0),
            marked: AtomicU64::new(0),
            completed: AtomicU64::new(0),
            marks: Mutex::default(),
            recent: Mutex::default(),
        });
        context.faults.add(&stream);
        Ok(stream)
    }

    pub fn turn(&self) -> MutexGuard<'_, Turn> {
        self.turn.lock()
    }

    pub fn submitted(&self) -> u64 {
        self.submitted.load(Acquire)
    }

    /// The end of the work submitted so far.
    pub fn now(self: &Arc<Self>) -> Point {
        Point { stream: self.clone(), ticket: self.submitted() }
    }

    /// Says that the work of `ticket` has reached the backend. The caller has the turn.
    pub fn publish(&self, ticket: u64) {
        self.submitted.store(ticket, Release);
    }

    /// How many submitted tickets no mark covers.
    pub fn unmarked(&self) -> u64 {
        self.submitted().saturating_sub(self.marked.load(Relaxed))
    }

    /// Whether `ticket` is known to have run. It makes no backend call.
    #[inline]
    pub fn has_run(&self, ticket: u64) -> bool {
        self.completed.load(Acquire) >= ticket
    }

    /// Whether `ticket` has run or never will.
    pub fn has_ended(&self, ticket: u64) -> bool {
        self.has_run(ticket) || self.context.is_dead()
    }

    #[inline]
    pub fn remember(&self, turn: &mut Turn, site: Site) {
        let is_same = |last: Site| ptr::eq(last.op, site.op) && ptr::eq(last.at, site.at);
        if turn.site.replace(site).is_some_and(is_same) {
            return;
        }
        let mut recent = self.recent.lock();
        recent.truncate(RECENT - 1);
        recent.push_front(site);
    }

    pub fn latest(&self) -> Vec<String> {
        self.recent.lock().iter().map(Site::to_string).collect()
    }

    /// Covers all that has been submitted with a mark. `bound` is this stream's context.
    pub fn mark(&self, bound: &BoundContext) -> Result<()> {
        self.record(&mut self.marks.lock(), bound)
    }

    fn record(&self, marks: &mut Marks, bound: &BoundContext) -> Result<()> {
        let ticket = self.submitted();
        if ticket <= self.marked.load(Relaxed) {
            return Ok(());
        }
        if marks.recorded.len() >= MAX_MARKS {
            marks.spare.extend(marks.recorded.pop_front().map(|mark| mark.1));
        }
        let event = match marks.spare.iter_mut().rposition(|event| Arc::get_mut(event).is_some()) {
            Some(unused) => marks.spare.swap_remove(unused),
            None => Arc::new(bound.check(bound.create_event(false))?),
        };
        // SAFETY: `close` has not destroyed the stream or its events. It first sets `marked` to
        // `u64::MAX`, under the lock that we hold, and then this returns at the test above.
        if let Err(error) = bound.check(unsafe { bound.record(*event, self.raw) }) {
            marks.spare.push(event);
            return Err(error);
        }
        marks.recorded.push_back((ticket, event));
        self.marked.store(ticket, Relaxed);
        Ok(())
    }

    /// The first mark that covers `ticket`, or `None` if that has run. The caller has no turn.
    pub fn mark_for(&self, ticket: u64, op: &'static str) -> Result<Option<(u64, Event)>> {
        if self.submitted() < ticket {
            // A use is recorded just before its work is submitted, within one turn.
            drop(self.turn());
        }
        let mut marks = self.marks.lock();
        if self.has_run(ticket) {
            return Ok(None);
        }
        let bound = self.context.bind(op)?;
        if self.marked.load(Relaxed) < ticket {
            self.record(&mut marks, &bound)?;
        }
        Ok(marks.recorded.iter().find(|mark| mark.0 >= ticket).cloned())
    }

    /// Blocks until `ticket` has run.
    pub fn finish(&self, ticket: u64, op: &'static str) -> Result<()> {
        if self.has_run(ticket) {
            return Ok(());
        }
        if let Some((covered, event)) = self.mark_for(ticket, op)? {
            // SAFETY: our clone keeps the event, and with it the context, from being destroyed.
            self.context.call(op, |backend| unsafe { backend.finish_event(*event) })?;
            self.advance(&mut self.marks.lock(), covered);
        }
        Ok(())
    }

    /// Blocks until `ticket` has run, by waiting for the whole stream. It needs no event, and so
    /// can succeed where `finish` has failed.
    pub fn finish_without_event(&self, ticket: u64, op: &'static str) -> Result<()> {
        drop(self.turn());
        let mut marks = self.marks.lock();
        if !self.has_run(ticket) {
            // SAFETY: `close` has not destroyed the stream. It first makes every ticket count as
            // run, under the lock that we hold.
            self.context.call(op, |backend| unsafe { backend.finish_stream(self.raw) })?;
            self.advance(&mut marks, ticket);
        }
        Ok(())
    }

    /// Brings `completed` up to date without waiting for the device.
    pub fn poll(&self, op: &'static str) -> Result<()> {
        if self.has_run(self.submitted()) {
            return Ok(());
        }
        let mut marks = self.marks.lock();
        if self.has_run(self.submitted()) {
            return Ok(());
        }
        let bound = self.context.bind(op)?;
        self.search(&mut marks, &bound)?;
        // Recording can block on a stream with a full queue, so only a drained one gets a mark.
        if marks.recorded.is_empty() {
            self.record(&mut marks, &bound)?;
            self.search(&mut marks, &bound)?;
        }
        Ok(())
    }

    /// Finds the last mark that is done, by bisection.
    fn search(&self, marks: &mut Marks, bound: &BoundContext) -> Result<()> {
        let mut unknown = marks.recorded.len();
        while unknown > 0 {
            let middle = unknown / 2;
            let (ticket, event) = (marks.recorded[middle].0, *marks.recorded[middle].1);
            // SAFETY: the event is alive while we hold the lock.
            if bound.check(unsafe { bound.is_done(event) })? {
                self.advance(marks, ticket);
                unknown -= middle + 1;
            } else {
                unknown = middle;
            }
        }
        Ok(())
    }

    fn advance(&self, marks: &mut Marks, ticket: u64) {
        self.completed.fetch_max(ticket, Release);
        let done = marks.recorded.partition_point(|mark| mark.0 <= ticket);
        marks.spare.extend(marks.recorded.drain(..done).map(|mark| mark.1));
    }

    /// Waits for the stream and destroys it. Blocks of other devices may go on naming it: to them
    /// every ticket has run, so they never reach the backend.
    ///
    /// # Safety
    ///
    /// Nothing is submitted to the stream again.
    pub unsafe fn close(&self, report: &dyn Fn(&Error)) -> Result<()> {
        // Streams that awaited each other would keep each other alive, even on a dead context.
        self.turn().awaited.clear();
        if self.context.check().is_err() {
            return Ok(());
        }
        // SAFETY: the stream is destroyed only below.
        self.context.retry_once(report, |backend| unsafe { backend.finish_stream(self.raw) })?;
        let mut events = {
            let mut marks = self.marks.lock();
            self.marked.store(u64::MAX, Relaxed);
            self.advance(&mut marks, u64::MAX);
            std::mem::take(&mut marks.spare)
        };
        // A thread that holds one of the events is a call or two from dropping it.
        while events.iter_mut().any(|event| Arc::get_mut(event).is_none()) {
            yield_now();
        }
        for event in events {
            // SAFETY: nobody else holds the event.
            self.context.retry_once(report, |backend| unsafe { backend.destroy_event(*event) })?;
        }
        // SAFETY: the stream is idle for good.
        self.context.retry_once(report, |backend| unsafe { backend.destroy_stream(self.raw) })
    }
}

impl Point {
    pub fn finish(&self, op: &'static str) -> Result<()> {
        self.stream.finish(self.ticket, op)
    }

    /// Like `finish`, but work that will never run counts as finished.
    pub fn wait_or_dead(&self, op: &'static str) -> Result<()> {
        self.finish(op).or_else(|error| if self.has_ended() { Ok(()) } else { Err(error) })
    }

    pub fn has_ended(&self) -> bool {
        self.stream.has_ended(self.ticket)
    }
}

/// Polls the streams of some points, each once, and gives the first failure.
pub(in crate::runtime) fn try_poll<'a>(points: impl IntoIterator<Item = &'a Point>) -> Result<()> {
    let (mut polled, mut result) = (Vec::<&Arc<Stream>>::new(), Ok(()));
    for point in points {
        if !point.has_ended() && !polled.iter().any(|stream| Arc::ptr_eq(stream, &point.stream)) {
            polled.push(&point.stream);
            result = result.and(point.stream.poll("poll"));
        }
    }
    result
}

/// The same, for callers to whom a stream that cannot be polled only seems slower than it is.
/// A fatal failure is remembered by its context.
pub(in crate::runtime) fn poll<'a>(points: impl IntoIterator<Item = &'a Point>) {
    if let Err(error) = try_poll(points) {
        tracing::debug!(%error, "a stream could not be polled");
    }
}
