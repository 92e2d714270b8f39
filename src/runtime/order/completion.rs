//! Waiting for work without holding up a thread.
//!
//! A [`Completion`] that is not ready leaves its waker with the *watcher*: one thread for the whole
//! process, which polls the streams that futures are waiting for. The driver's host callbacks would
//! spare the polling, but they do not run after a fault, and a waker is a user's code, which must not
//! run on a thread of the driver.
//!
//! The watcher looks at the state of the work, not at changes of it, so it cannot miss one that comes
//! between a future's own look and its request. It holds each request weakly, so dropping a future
//! takes no lock and makes no call.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use super::{Point, Points, try_poll};
use crate::backend::Failure;
use crate::error::Result;
use crate::sync::{Condvar, Mutex};

/// The watcher pauses for an eighth of the time since the latest request, within these bounds. So it
/// is prompt for short work, and nearly idle during long work.
const PAUSES: (Duration, Duration) = (Duration::from_micros(10), Duration::from_millis(1));
/// With no request for this long, its thread ends. The next request starts another.
const LINGER: Duration = Duration::from_secs(1);

static WATCHER: Mutex<Watcher> = Mutex::new(Watcher { requests: Vec::new(), latest: None });
static DOORBELL: Condvar = Condvar::new();

struct Watcher {
    requests: Vec<Weak<Request>>,
    /// When the latest request came, or `None` if there is no thread.
    latest: Option<Instant>,
}

struct Request {
    points: Points,
    waker: Waker,
}

/// A future that is ready when some work has run, or fails when it never will.
pub(in crate::runtime) struct Completion {
    points: Points,
    op: &'static str,
    request: Option<Arc<Request>>,
}

impl Completion {
    pub fn new(points: Points, op: &'static str) -> Self {
        Self { points, op, request: None }
    }

    /// Whether the work has run. It does not wait for the device.
    pub fn is_done(&self) -> Result<bool> {
        for Point { stream, .. } in unfinished(&self.points) {
            stream.context.check()?;
            stream.poll(self.op)?;
        }
        Ok(unfinished(&self.points).next().is_none())
    }
}

impl Future for Completion {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.request = None;
        if self.is_done()? {
            return Poll::Ready(Ok(()));
        }
        let request = Request { points: self.points.clone(), waker: context.waker().clone() };
        let request = Arc::downgrade(self.request.insert(Arc::new(request)));
        let mut watcher = WATCHER.lock();
        if watcher.latest.is_none() {
            std::thread::Builder::new().name("ndcuda futures".into()).spawn(watch).map_err(
                |error| {
                    Failure::call("starting a thread", error.to_string())
                        .into_error(self.op, self.points[0].stream.context.id)
                },
            )?;
        }
        watcher.requests.push(request);
        watcher.latest = Some(Instant::now());
        DOORBELL.notify_all();
        Poll::Pending
    }
}

fn unfinished(points: &Points) -> impl Iterator<Item = &Point> {
    points.iter().filter(|point| !point.stream.has_run(point.ticket))
}

/// The watcher's thread.
fn watch() {
    let mut watcher = WATCHER.lock();
    loop {
        let quiet = watcher.latest.map_or(LINGER, |latest| latest.elapsed());
        let pause = match watcher.requests.is_empty() {
            true if quiet >= LINGER => return watcher.latest = None,
            true => LINGER - quiet,
            false => (quiet / 8).clamp(PAUSES.0, PAUSES.1),
        };
        watcher = DOORBELL.wait(watcher, Some(pause));
        let requests = std::mem::take(&mut watcher.requests);
        drop(watcher);
        // Wakers run and are dropped here, with no lock held. One that panics must not strand the
        // others, so each is on its own.
        let waiting = wake_settled(requests.iter().filter_map(Weak::upgrade).collect());
        watcher = WATCHER.lock();
        watcher.requests.extend(waiting);
    }
}

/// Wakes the futures that would now be ready, and gives the other requests.
fn wake_settled(requests: Vec<Arc<Request>>) -> Vec<Weak<Request>> {
    // After a failure all are woken. Each then polls for itself, and finds its error or asks again.
    let has_failed = try_poll(requests.iter().flat_map(|request| &request.points)).is_err();
    let still_waits = |request: Arc<Request>| {
        let is_lost = unfinished(&request.points).any(|point| point.stream.context.is_dead());
        let waits = !has_failed && !is_lost && unfinished(&request.points).next().is_some();
        let weak = Arc::downgrade(&request);
        drop(catch_unwind(AssertUnwindSafe(move || {
            if !waits {
                request.waker.wake_by_ref();
            }
        })));
        waits.then_some(weak)
    };
    requests.into_iter().filter_map(still_waits).collect()
}
