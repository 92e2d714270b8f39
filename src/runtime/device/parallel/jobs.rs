//! A queue of jobs, from which each device draws as it finishes its work.
//!
//! A job's closure returns as soon as it has queued its kernels, however slow the device is. If a
//! worker drew its next job then, every device would get an equal share. So a worker first waits
//! until its device has caught up with all but the latest job.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::{Device, Devices};
use crate::error::{Error, Result};
use crate::runtime::order::Point;
use crate::shared_sort::SharedSort;
use crate::sync::Mutex;

const OP: &str = "par_map_items";

/// The most jobs that a device has unfinished work of: one that runs, and one that is being queued
/// behind it, so that the device is not idle between the two.
const JOBS_IN_FLIGHT: usize = 2;

impl Devices {
    /// Gives each job to whichever device is free, and the results in job order.
    ///
    /// A device has at most two jobs in flight: it gets another only when the work that an earlier
    /// one queued on it has run. So a faster device does more of them. The work of the last jobs
    /// may still be running when the call returns.
    ///
    /// Jobs are drawn from the iterator as they are needed. After an error or a panic no more are
    /// started, and the error of the earliest job is returned.
    #[doc = crate::expr::example!(
        "let devices = Devices::open(\"host:2\")?;"
        "let squares = devices.par_map_items(1..4, |device, n| {"
        "    DeviceArray::full(device, [], n)?.square().item()"
        "})?;"
        "assert_eq!(squares, [1, 4, 9]);"
    )]
    pub fn par_map_items<I: IntoIterator<IntoIter: Send>, R: Send>(
        &self,
        jobs: I,
        work: impl Fn(&Device, I::Item) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        self.try_par_map_items(jobs, work)
    }

    /// [`par_map_items`](Self::par_map_items) with your own error type.
    #[doc = crate::expr::example!(
        "let devices = Devices::open(\"host:2\")?;"
        "let parsed = devices.try_par_map_items::<_, _, Box<dyn std::error::Error + Send + Sync>>("
        "    [\"1\", \"two\", \"3\"],"
        "    |_, text| Ok(text.parse::<u8>()?),"
        ");"
        "assert!(parsed.is_err());"
    )]
    pub fn try_par_map_items<I: IntoIterator<IntoIter: Send>, R: Send, E: Send + From<Error>>(
        &self,
        jobs: I,
        work: impl Fn(&Device, I::Item) -> Result<R, E> + Sync,
    ) -> Result<Vec<R>, E> {
        self.try_par_map_items_with(jobs, |_| Ok(()), |device, (), job| work(device, job))
    }

    /// [`par_map_items`](Self::par_map_items) with a state for each device, such as a table or a
    /// buffer in its memory.
    ///
    /// Each device's worker calls `init` once, before its first job, and lends the state to each of
    /// its jobs. An error from `init` ends the loop, and is returned in place of any job's.
    #[doc = crate::expr::example!(
        "let devices = Devices::open(\"host:2\")?;"
        "let sums = devices.par_map_items_with("
        "    1..4,"
        "    |device| DeviceArray::from_slice(device, [2], &[10, 20]),"
        "    |_, table, n: i64| (&*table * n).sum(..).item(),"
        ")?;"
        "assert_eq!(sums, [30, 60, 90]);"
    )]
    pub fn par_map_items_with<I: IntoIterator<IntoIter: Send>, S, R: Send>(
        &self,
        jobs: I,
        init: impl Fn(&Device) -> Result<S> + Sync,
        work: impl Fn(&Device, &mut S, I::Item) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        self.try_par_map_items_with(jobs, init, work)
    }

    /// [`par_map_items_with`](Self::par_map_items_with) with your own error type.
    #[doc = crate::expr::example!(
        "let devices = Devices::open(\"host:2\")?;"
        "let parsed: Result<_, Box<dyn std::error::Error + Send + Sync>> = devices"
        "    .try_par_map_items_with([\"1\", \"2\"], |_| Ok(10), |_, ten, text| {"
        "        Ok(*ten * text.parse::<u8>()?)"
        "    });"
        "assert_eq!(parsed.ok(), Some(vec![10, 20]));"
    )]
    pub fn try_par_map_items_with<I, S, R: Send, E: Send + From<Error>>(
        &self,
        jobs: I,
        init: impl Fn(&Device) -> Result<S, E> + Sync,
        work: impl Fn(&Device, &mut S, I::Item) -> Result<R, E> + Sync,
    ) -> Result<Vec<R>, E>
    where
        I: IntoIterator<IntoIter: Send>,
    {
        /// A worker ends only when the jobs run out or one fails; either way the others can stop.
        struct StopOthers<'a>(&'a AtomicBool);
        impl Drop for StopOthers<'_> {
            fn drop(&mut self) {
                self.0.store(true, Relaxed);
            }
        }

        let jobs = Mutex::new(jobs.into_iter().fuse().enumerate());
        let stop = AtomicBool::new(false);
        let next = || if stop.load(Relaxed) { None } else { jobs.lock().next() };
        let done = self.try_par_map(|device| {
            let _stop = StopOthers(&stop);
            let (mut state, mut backlog) = (init(device)?, Backlog::new(device));
            let mut done: Vec<(usize, Result<R, E>)> = Vec::new();
            while done.last().is_none_or(|(_, result)| result.is_ok())
                && let Some((number, job)) = next()
            {
                let result = work(device, &mut state, job);
                done.push((
                    number,
                    result.and_then(|value| Ok(backlog.catch_up().map(|()| value)?)),
                ));
            }
            Ok::<_, E>(done)
        })?;
        let mut done: Vec<_> = done.into_iter().flatten().collect();
        done.order_by_key(|(number, _)| *number);
        done.into_iter().map(|(_, result)| result).collect()
    }
}

/// The work that one worker's latest jobs have queued on its device.
///
/// A job can queue work from other threads, as in a rayon loop. So its work is taken to be all that
/// the device was given while it ran. What the device had before the loop is never waited for.
struct Backlog<'a> {
    device: &'a Device,
    /// The end of each of the device's streams after the last job.
    ends: Vec<Point>,
    /// For each job in flight, oldest first, the ends of the streams that it added to.
    jobs: VecDeque<Vec<Point>>,
}

impl<'a> Backlog<'a> {
    fn new(device: &'a Device) -> Self {
        Self { device, ends: device.state().memory.streams.now(), jobs: VecDeque::new() }
    }

    /// Adds the job that has just returned, and waits until there is room for another.
    fn catch_up(&mut self) -> Result<()> {
        let before = std::mem::replace(&mut self.ends, self.device.state().memory.streams.now());
        let is_old = |end: &Point| {
            before
                .iter()
                .any(|old| Arc::ptr_eq(&old.stream, &end.stream) && old.ticket == end.ticket)
        };
        let added: Vec<Point> = self.ends.iter().filter(|end| !is_old(end)).cloned().collect();
        // A mark that was recorded only when it is waited for would cover the next job as well.
        added.iter().try_for_each(|end| end.stream.mark_for(end.ticket, OP).map(drop))?;
        self.jobs.push_back(added);
        let oldest = if self.jobs.len() < JOBS_IN_FLIGHT { None } else { self.jobs.pop_front() };
        oldest.iter().flatten().try_for_each(|end| end.finish(OP))
    }
}

#[cfg(test)]
mod tests {
    use crate::prelude::*;
    use crate::runtime::tests::{private_device, stall};
    use crate::sync::Mutex;

    #[test]
    fn a_device_that_stands_still_gets_two_jobs_at_most() {
        let devices = Devices::new([private_device(), private_device()]).unwrap();
        let (stalled, started) = (Mutex::new(None), std::sync::Barrier::new(2));
        let init = |device: &Device| {
            if *device == devices[0] {
                *stalled.lock() = Some(stall(device));
            }
            started.wait();
            Ok(0)
        };
        let takers = devices.par_map_items_with(0..40, init, |device, taken, job| {
            DeviceArray::full(device, [4], job)?;
            *taken += 1;
            if job == 39 {
                *stalled.lock() = None;
            }
            Ok((*device == devices[0], *taken))
        });
        let (slow, fast): (Vec<_>, Vec<_>) = takers.unwrap().into_iter().partition(|job| job.0);
        assert!(slow.len() <= 2, "{slow:?}");
        assert!(fast.iter().map(|job| job.1).eq(1..=40 - slow.len()), "{fast:?}");
    }

    #[test]
    fn a_state_that_cannot_be_made_ends_an_endless_loop() {
        let devices = Devices::open("host:2").unwrap();
        let init = |device: &Device| {
            DeviceArray::from_slice(device, [1 + usize::from(*device == devices[1])], &[7])
        };
        let result = devices.par_map_items_with(0_u64.., init, |_, _, _| Ok(()));
        assert!(matches!(result, Err(Error::ShapeMismatch { op: "from_slice", .. })), "{result:?}");
    }
}
