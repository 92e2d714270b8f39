//! Streams of host devices: each is a thread that runs its jobs in order.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock};

use crossbeam_channel::Sender;

use super::threads::spin_until;
use crate::backend::{Failure, Outcome};
use crate::sync::{Condvar, Mutex};

/// Like the driver's, the queue is bounded, so a caller cannot run ahead without end.
const DEPTH: usize = 1024;

/// A job's error is a fault.
type HostJob = Box<dyn FnOnce() -> Result<(), String> + Send>;
/// The cause of a device's fault, after which its jobs are skipped.
pub(super) type Fault = Arc<OnceLock<String>>;

pub(super) struct HostStream {
    /// With the number of jobs sent.
    jobs: Mutex<(Sender<HostJob>, u64)>,
    progress: Arc<Progress>,
}

#[derive(Default)]
struct Progress {
    /// The number of jobs done. It changes only under the lock of `sleepers`.
    done: AtomicU64,
    /// The number of threads that wait for `advanced`.
    sleepers: Mutex<usize>,
    advanced: Condvar,
}

impl Progress {
    fn advance(&self) {
        let sleepers = self.sleepers.lock();
        self.done.fetch_add(1, Release);
        if *sleepers > 0 {
            self.advanced.notify_all();
        }
    }
}

/// The moment when a stream has done some number of jobs.
#[derive(Clone)]
pub(super) struct Moment(Arc<Progress>, u64);

impl HostStream {
    /// The thread ends when the stream is dropped and its jobs are done.
    pub fn start(fault: Fault) -> Outcome<Self> {
        let (sender, receiver) = crossbeam_channel::bounded::<HostJob>(DEPTH);
        let progress = Arc::new(Progress::default());
        let shared = progress.clone();
        let thread = std::thread::Builder::new().name("host stream".to_owned()).spawn(move || {
            for job in &receiver {
                let run = AssertUnwindSafe(|| if fault.get().is_none() { job() } else { Ok(()) });
                if let Err(cause) =
                    catch_unwind(run).unwrap_or_else(|_| Err("a job panicked".into()))
                {
                    fault.get_or_init(|| cause);
                }
                shared.advance();
                spin_until(|| !receiver.is_empty());
            }
        });
        thread.map_err(|error| Failure::call("create_stream", error.to_string()))?;
        Ok(Self { jobs: Mutex::new((sender, 0)), progress })
    }

    pub fn push(&self, job: impl FnOnce() -> Result<(), String> + Send + 'static) -> Outcome<()> {
        let mut jobs = self.jobs.lock();
        jobs.0.send(Box::new(job)).map_err(|_| Failure::Fatal("a stream's thread ended".into()))?;
        jobs.1 += 1;
        Ok(())
    }

    /// When the jobs sent so far will be done.
    pub fn end(&self) -> Moment {
        Moment(self.progress.clone(), self.jobs.lock().1)
    }
}

impl Moment {
    pub fn has_come(&self) -> bool {
        self.0.done.load(Acquire) >= self.1
    }

    pub fn wait(&self) {
        spin_until(|| self.has_come());
        let mut sleepers = self.0.sleepers.lock();
        *sleepers += 1;
        while !self.has_come() {
            sleepers = self.0.advanced.wait(sleepers, None);
        }
        *sleepers -= 1;
    }
}
