//! Sharing one piece of work among the machine's cores.
//!
//! A stream's thread cuts large work into *parts* and starts on them itself. *Helpers*, from a pool
//! that belongs to the host devices, take parts too. The cores are divided evenly among the streams
//! that are busy, and are divided anew between any two parts. So with two cores, one busy stream has
//! a helper, and two have none. Nothing ever waits for a helper that has not begun.

use std::cell::{Cell, OnceCell};
use std::iter;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use once_cell::sync::Lazy;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::sync::{Mutex, RwLock};

/// A part takes at least about this long, which is the time to wake a helper.
const PART_NANOS: f64 = 15_000.0;
/// More parts than this for each core would balance the work no better.
const PARTS_FOR_CORE: usize = 16;
/// A spin is long enough for another thread to wake and do a small job.
const SPIN: Duration = Duration::from_micros(50);
const LONGEST_PAUSE: u8 = 31;

/// The cores that the process may use, by its affinity and its control group.
static CORES: Lazy<usize> =
    Lazy::new(|| std::thread::available_parallelism().map_or(1, usize::from));
/// How many threads are in [`share`], apart from helpers.
static BUSY: AtomicUsize = AtomicUsize::new(0);
/// The streams that have used the pool hold it, so its threads end with the last of those.
static POOL: Mutex<Weak<ThreadPool>> = Mutex::new(Weak::new());

thread_local! {
    static HELD_POOL: OnceCell<Option<Arc<ThreadPool>>> = const { OnceCell::new() };
    /// Whether this thread is working on a part. Work within a part is not shared again.
    static IN_PART: Cell<bool> = const { Cell::new(false) };
    static PAUSE: Cell<Pause> = const { Cell::new(Pause { left: 0, whole: 0 }) };
}

/// The ranges of items that one thread is given, in rising order.
pub(super) type Claims<'a> = &'a mut dyn Iterator<Item = Range<usize>>;
type Work<'a> = dyn Fn(Claims) + Sync + 'a;

/// How many parts some work is worth, whatever the number of cores.
pub(super) fn parts_in(nanos: f64) -> usize {
    (nanos / PART_NANOS) as usize
}

/// Waits a little for something that may happen soon, before the caller goes to sleep for it.
///
/// Spinning is in vain if the wait is long, and delays the other thread if both share a core. So after
/// a spin in vain a thread does not spin in its next wait, after two in its next 3, and so on. Yielding
/// would suit a shared core too, but on a busy machine it gives away a whole slice of time.
pub(super) fn spin_until(has_happened: impl Fn() -> bool) {
    if *CORES == 1 || has_happened() {
        return;
    }
    let Pause { left, whole } = PAUSE.get();
    if left > 0 {
        return PAUSE.set(Pause { left: left - 1, whole });
    }
    let start = Instant::now();
    while !has_happened() && start.elapsed() < SPIN {
        std::hint::spin_loop();
    }
    let whole = if has_happened() { 0 } else { LONGEST_PAUSE.min(2 * whole + 1) };
    PAUSE.set(Pause { left: whole, whole });
}

/// The waits in which a thread does not spin: how many are left, and how many there were.
#[derive(Clone, Copy)]
struct Pause {
    left: u8,
    whole: u8,
}

/// How many threads may work on so many items.
pub(super) fn most_threads(items: usize) -> usize {
    items.clamp(1, *CORES)
}

/// Has `work` done on the items `0..items`, which take one core about `nanos` in all.
///
/// Each thread that joins in calls `work` once, so it can set up its scratch memory first. How the
/// items are divided depends on the machine and on chance, so no result may depend on it.
pub(super) fn share(items: usize, nanos: f64, work: &Work) {
    let parts = parts_in(nanos).min(items).min(PARTS_FOR_CORE * *CORES);
    if parts < 2 || is_in_part() {
        return work(&mut iter::once(0..items));
    }
    // SAFETY: helpers use the reference only while they hold its lock for reading. `Owner` takes
    // it away before this function returns or unwinds.
    let lasting = unsafe { std::mem::transmute::<&Work<'_>, &'static Work<'static>>(work) };
    let job = Arc::new(Job {
        work: RwLock::new(Some(lasting)),
        items,
        parts,
        next: AtomicUsize::new(0),
        helpers: AtomicUsize::new(0),
        working: AtomicUsize::new(0),
        has_panicked: AtomicBool::new(false),
    });
    let owner = Owner::new(&job);
    work(&mut iter::from_fn(|| job.claim().inspect(|_| job.recruit())));
    drop(owner);
    assert!(!job.has_panicked.load(Relaxed), "a helper panicked");
}

/// Whether this thread is working on a part, so that anything it shares stays with it.
pub(super) fn is_in_part() -> bool {
    IN_PART.get()
}

/// Runs a closure whose work stays on this thread.
#[cfg(test)]
pub(super) fn alone<R>(work: impl FnOnce() -> R) -> R {
    IN_PART.set(true);
    let result = work();
    IN_PART.set(false);
    result
}

/// How many helpers each busy stream may have.
fn fair_helpers() -> usize {
    (*CORES / BUSY.load(Relaxed).max(1)).saturating_sub(1)
}

/// There is none if the system refuses more threads, and streams then work alone.
fn pool() -> Option<Arc<ThreadPool>> {
    let mut shared = POOL.lock();
    shared.upgrade().or_else(|| {
        let builder = ThreadPoolBuilder::new().num_threads(*CORES - 1);
        let pool = Arc::new(builder.thread_name(|_| "host helper".to_owned()).build().ok()?);
        *shared = Arc::downgrade(&pool);
        Some(pool)
    })
}

struct Job {
    /// Helpers hold it for reading while they work. It is `None` once the job is over.
    work: RwLock<Option<&'static Work<'static>>>,
    items: usize,
    parts: usize,
    /// The first part that nobody has claimed.
    next: AtomicUsize,
    /// How many helpers have been called and have not left.
    helpers: AtomicUsize,
    /// How many of those have begun. It only tells the owner whether to spin, and the lock does the rest.
    working: AtomicUsize,
    has_panicked: AtomicBool,
}

impl Job {
    fn claim(&self) -> Option<Range<usize>> {
        let part = self.next.fetch_add(1, Relaxed);
        (part < self.parts).then(|| even_part(self.items, self.parts, part))
    }

    /// Calls as many helpers as the job's share of the cores, and its remaining parts, allow.
    fn recruit(self: &Arc<Self>) {
        let wanted = fair_helpers().min(self.parts.saturating_sub(self.next.load(Relaxed)));
        for _ in self.helpers.load(Relaxed)..wanted {
            self.helpers.fetch_add(1, Relaxed);
            let job = self.clone();
            HELD_POOL.with(|held| {
                held.get_or_init(pool).as_ref().inspect(|pool| pool.spawn(move || job.help()));
            });
        }
    }

    fn help(&self) {
        let work = self.work.read();
        let Some(work) = work.filter(|_| self.next.load(Relaxed) < self.parts) else { return };
        let leave = |helpers: usize| (helpers > fair_helpers()).then(|| helpers - 1);
        let claim =
            || self.helpers.fetch_update(Relaxed, Relaxed, leave).err().and_then(|_| self.claim());
        IN_PART.set(true);
        self.working.fetch_add(1, Relaxed);
        if catch_unwind(AssertUnwindSafe(|| work(&mut iter::from_fn(claim).fuse()))).is_err() {
            self.has_panicked.store(true, Relaxed);
        }
        self.working.fetch_sub(1, Relaxed);
    }
}

/// One of `parts` ranges that cover `0..items`, and whose lengths differ by at most 1.
pub(super) fn even_part(items: usize, parts: usize, part: usize) -> Range<usize> {
    let start = |part: usize| items / parts * part + part.min(items % parts);
    start(part)..start(part + 1)
}

/// The thread whose job it is. Dropping this waits for the helpers that are at work.
struct Owner<'a>(&'a Job);

impl<'a> Owner<'a> {
    fn new(job: &'a Job) -> Self {
        BUSY.fetch_add(1, Relaxed);
        IN_PART.set(true);
        Self(job)
    }
}

impl Drop for Owner<'_> {
    fn drop(&mut self) {
        self.0.next.store(self.0.parts, Relaxed);
        spin_until(|| self.0.working.load(Relaxed) == 0);
        *self.0.work.write() = None;
        IN_PART.set(false);
        BUSY.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_item_is_given_out_once_and_never_to_the_users_pool() {
        let counts = Vec::from_iter((0..1000).map(|_| AtomicUsize::new(0)));
        let owner = std::thread::current().id();
        share(counts.len(), 1e9, &|claims| {
            let thread = std::thread::current();
            assert!(thread.id() == owner || thread.name() == Some("host helper"));
            claims.flatten().for_each(|item| _ = counts[item].fetch_add(1, Relaxed));
        });
        assert!(counts.iter().all(|count| count.load(Relaxed) == 1));
    }

    #[test]
    fn small_work_is_one_part_on_the_calling_thread() {
        let owner = std::thread::current().id();
        share(1000, PART_NANOS, &|claims| {
            assert_eq!(std::thread::current().id(), owner);
            assert_eq!((claims.next(), claims.next()), (Some(0..1000), None));
        });
    }
}
