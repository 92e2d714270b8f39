//! The threads that run a per-device loop.
//!
//! Each device's closure gets a rayon pool to itself. A rayon loop inside the closure then has all
//! cores, and any thread that runs one of its tasks belongs to that closure alone, and so knows its
//! device. The closure itself always runs on the pool's first thread, which keeps its streams and
//! its prepared plans from one loop to the next.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use rayon::{ThreadPool, ThreadPoolBuilder, Yield};

use super::super::current::{self, LoopDevice};
use super::Device;
use crate::backend::Failure;
use crate::error::Result;
use crate::sync::RwLock;

/// How often a waiting thread of a rayon pool looks for tasks of that pool.
const LOOK_FOR_TASKS: Duration = Duration::from_millis(1);
/// The longest that it waits before its first look.
const LONGEST_PATIENCE: Duration = Duration::from_millis(256);

thread_local! {
    /// How long this thread's next wait for a loop goes on before its first look for tasks.
    ///
    /// A task that it finds can start another loop, with threads of its own, and wait for that in
    /// turn. In `files.par_iter().for_each(|file| devices.par_map(..))`, one thread would then have
    /// a loop under way for most of the files at once. So each wait within another is four times
    /// as patient, and a loop that ends in that time gets no further one on top of it.
    static PATIENCE: Cell<Duration> = const { Cell::new(LOOK_FOR_TASKS) };
}

type Job<'a> = Box<dyn FnOnce() + Send + 'a>;

/// One device's threads. They end when this is dropped, and do not keep the device open.
pub(super) struct Workers {
    jobs: Sender<Job<'static>>,
    device: LoopDevice,
    _pool: ThreadPool,
}

impl Workers {
    pub fn start(device: &Device) -> Result<Self> {
        let (id, slot) = (device.id(), Arc::new(RwLock::new(None)));
        let shared = slot.clone();
        let pool = ThreadPoolBuilder::new()
            .thread_name(move |_| format!("work {id}"))
            .start_handler(move |_| current::join_loop(shared.clone()))
            .build()
            .map_err(|error| Failure::call("starting a thread", error.to_string()))
            .map_err(|failure| failure.into_error("par_map", id))?;
        let (jobs, queue) = crossbeam_channel::unbounded::<Job>();
        pool.spawn_broadcast(move |thread| {
            if thread.index() == 0 {
                for job in &queue {
                    job();
                    // No other thread could run the tasks that the closure has left behind.
                    while thread.num_threads() == 1 && rayon::yield_now() == Some(Yield::Executed) {
                    }
                }
            }
        });
        Ok(Self { jobs, device: slot, _pool: pool })
    }
}

/// Calls `work` for each place at once, on that place's workers and with its device as the loop's.
/// After all have ended, the first panic resumes.
pub(super) fn run_all<R: Send>(
    workers: &[Workers],
    devices: &[Device],
    work: &(impl Fn(usize) -> R + Sync),
) -> Vec<R> {
    let mut outcomes: Vec<_> = workers.iter().map(|_| None).collect();
    let (running, ended) = crossbeam_channel::bounded::<()>(0);
    let mut wait = WaitForJobs { running: Some(running), ended };
    for (place, (own, outcome)) in workers.iter().zip(&mut outcomes).enumerate() {
        *own.device.write() = Some(devices[place].clone());
        let job: Job = Box::new(move || {
            *outcome = Some(catch_unwind(AssertUnwindSafe(|| work(place))));
        });
        // SAFETY: only the lifetime changes. The job is over or dropped before its clone of
        // `running` is, and `wait` does not let this function end until all those clones are gone.
        let job = unsafe { std::mem::transmute::<Job<'_>, Job<'static>>(job) };
        let pair = (job, wait.running.clone());
        let run = move || {
            let (job, _running) = { pair };
            job();
        };
        own.jobs.send(Box::new(run)).expect("the first thread takes jobs while the pool lives");
    }
    wait.wait();
    workers.iter().for_each(|own| *own.device.write() = None);
    let outcomes = outcomes.into_iter().map(|outcome| outcome.expect("each job has run"));
    outcomes.map(|outcome| outcome.unwrap_or_else(|panic| resume_unwind(panic))).collect()
}

/// Waits, at the latest when it is dropped, until every clone of `running` has been dropped.
struct WaitForJobs {
    running: Option<Sender<()>>,
    ended: Receiver<()>,
}

impl WaitForJobs {
    fn wait(&mut self) {
        self.running = None;
        if rayon::current_thread_index().is_none() {
            // Nothing is ever sent, so this returns when the channel is disconnected.
            let _ = self.ended.recv();
            return;
        }
        // A closure may hand work back to this thread's pool, which can have no other thread.
        let patience = PATIENCE.get();
        let mut pause = patience;
        PATIENCE.set(LONGEST_PATIENCE.min(4 * patience));
        while self.ended.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            // Rayon catches a task's panic, so this returns.
            rayon::yield_now();
            pause = LOOK_FOR_TASKS;
        }
        PATIENCE.set(patience);
    }
}

impl Drop for WaitForJobs {
    fn drop(&mut self) {
        self.wait();
    }
}
