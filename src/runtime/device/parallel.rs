//! Loops with one worker for each device.

mod jobs;

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::{Device, Devices};
use crate::backend::Failure;
use crate::error::{Error, Result};
use crate::runtime::process::shutdown;
use crate::sync::Mutex;

/// The most idle pools that are kept for one set of devices.
const KEPT_POOLS: usize = 4;

/// Idle rayon pools with a thread for each device. A loop takes one for itself, so that all its
/// workers run at once, even when loops nest or the user's own pool is small or busy.
#[derive(Default)]
pub(in crate::runtime) struct Pools(Mutex<Vec<ThreadPool>>);

impl Drop for Pools {
    fn drop(&mut self) {
        if shutdown::is_forked() {
            // Ending a pool wakes its threads, through locks that they may have held at the fork.
            std::mem::forget(std::mem::take(&mut self.0));
        }
    }
}

impl Devices {
    /// Calls `work` for every device at once, each on its own thread, and gives the results in
    /// device order.
    ///
    /// All workers run to their end. Then the first error in device order is returned, or a panic
    /// resumes. A single device's worker is the calling thread; with more, the workers form a
    /// rayon pool of their own, which rayon loops inside them share.
    #[doc = crate::expr::example!(
        "let devices = Devices::open(\"host:2\")?;"
        "let sums = devices.par_map(|device| DeviceArray::full(device, [3], 2_i64)?.sum(..).item())?;"
        "assert_eq!(sums, [6, 6]);"
    )]
    pub fn par_map<R: Send>(&self, work: impl Fn(&Device) -> Result<R> + Sync) -> Result<Vec<R>> {
        self.try_par_map(work)
    }

    /// [`par_map`](Self::par_map) with your own error type.
    #[doc = crate::expr::example!(
        "let devices = Devices::open(\"host:2\")?;"
        "let parsed = devices.try_par_map::<_, Box<dyn std::error::Error + Send + Sync>>(|_| {"
        "    Ok(\"seven\".parse::<u8>()?)"
        "});"
        "assert!(parsed.is_err());"
    )]
    pub fn try_par_map<R: Send, E: Send + From<Error>>(
        &self,
        work: impl Fn(&Device) -> Result<R, E> + Sync,
    ) -> Result<Vec<R>, E> {
        self.broadcast(|place| work(&self[place]))?.into_iter().collect()
    }

    /// Like [`par_map`](Self::par_map), and gives each worker its own item: state that stays with
    /// its device. There must be one item for each device. Otherwise it fails, and runs nothing.
    #[doc = crate::expr::example!(
        "let devices = Devices::open(\"host:2\")?;"
        "let arrays = devices.par_zip([3, 5], |device, len| DeviceArray::<u8>::new(device, [len]))?;"
        "assert_eq!(arrays[1].len(), 5);"
    )]
    pub fn par_zip<I: IntoIterator<Item: Send>, R: Send>(
        &self,
        items: I,
        work: impl Fn(&Device, I::Item) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        self.try_par_zip(items, work)
    }

    /// [`par_zip`](Self::par_zip) with your own error type.
    #[doc = crate::expr::example!(
        "let devices = Devices::open(\"host:2\")?;"
        "let parsed = devices.try_par_zip::<_, _, Box<dyn std::error::Error + Send + Sync>>("
        "    [\"3\", \"5\"],"
        "    |_, text| Ok(text.parse::<u8>()?),"
        ");"
        "assert_eq!(parsed.ok(), Some(vec![3, 5]));"
    )]
    pub fn try_par_zip<I: IntoIterator<Item: Send>, R: Send, E: Send + From<Error>>(
        &self,
        items: I,
        work: impl Fn(&Device, I::Item) -> Result<R, E> + Sync,
    ) -> Result<Vec<R>, E> {
        let items = items.into_iter().take(self.len() + 1);
        let items: Vec<_> = items.map(|item| Mutex::new(Some(item))).collect();
        if items.len() != self.len() {
            let given =
                if items.len() > self.len() { "more".into() } else { items.len().to_string() };
            let reason = format!("{} devices need an item each, but got {given}", self.len());
            return Err(Error::invalid("par_zip", reason).into());
        }
        let results = self.broadcast(|place| {
            let item = items[place].lock().take();
            item.map(|item| work(&self[place], item))
        })?;
        results.into_iter().flatten().collect()
    }

    fn broadcast<R: Send>(&self, work: impl Fn(usize) -> R + Sync) -> Result<Vec<R>> {
        shutdown::check()?;
        if self.len() == 1 {
            return Ok(vec![work(0)]);
        }
        let pool = self.take_pool()?;
        let results = pool.broadcast(|context| work(context.index()));
        let mut idle = self.pools.0.lock();
        if idle.len() < KEPT_POOLS {
            idle.push(pool);
        }
        Ok(results)
    }

    fn take_pool(&self) -> Result<ThreadPool> {
        let idle = self.pools.0.lock().pop();
        let build = || {
            let ids: Vec<_> = self.iter().map(Device::id).collect();
            let builder = ThreadPoolBuilder::new().num_threads(ids.len());
            builder.thread_name(move |place| format!("work {}", ids[place])).build()
        };
        idle.map_or_else(build, Ok).map_err(|error| {
            Failure::call("starting a thread", error.to_string())
                .into_error("par_map", self[0].id())
        })
    }
}
