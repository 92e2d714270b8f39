//! The state of a device that its users and its reclaimer share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::kernels::KernelCache;
use super::lane::{self, Lane, Queue};
use super::ledger::Ledger;
use super::link::Link;
use super::mailbox::Mailbox;
use super::peer::Peers;
use super::plans::PlanCache;
use super::stats::Counters;
use super::stream::{Point, Stream};
use super::sync::{Mutex, Padded};
use crate::error::Result;

/// Holding a core does not keep the device open; only a [`Device`](super::Device) does.
pub(super) struct Core {
    /// No other core in the process ever has the same.
    pub serial: u64,
    pub link: Arc<Link>,
    pub lanes: Box<[Padded<Lane>]>,
    pub mailbox: Arc<Mailbox>,
    pub ledger: Mutex<Ledger>,
    pub kernels: KernelCache,
    pub plans: PlanCache,
    pub peers: Peers,
    pub counters: Counters,
    creating_stream: Mutex<()>,
}

impl Core {
    pub fn new(link: Link) -> Arc<Self> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self {
            serial: MADE.fetch_add(1, Relaxed),
            link: Arc::new(link),
            lanes: (0..lane::count()).map(|_| Padded::default()).collect(),
            mailbox: Arc::default(),
            ledger: Mutex::default(),
            kernels: KernelCache::default(),
            plans: PlanCache::default(),
            peers: Peers::default(),
            counters: Counters::default(),
            creating_stream: Mutex::default(),
        })
    }

    pub fn lanes(&self) -> impl Iterator<Item = &Lane> {
        self.lanes.iter().map(|lane| &lane.0)
    }

    pub fn streams(&self) -> impl Iterator<Item = &Arc<Stream>> {
        self.lanes().flat_map(|lane| &lane.streams).filter_map(|stream| stream.get())
    }

    /// A lane's stream, which is made on first use.
    #[inline]
    pub fn stream(&self, lane: usize, queue: Queue, op: &'static str) -> Result<&Arc<Stream>> {
        let cell = &self.lanes[lane].0.streams[queue as usize];
        if let Some(stream) = cell.get() {
            return Ok(stream);
        }
        self.link.check()?;
        self.with_memory(op, || {
            let _creating = self.creating_stream.lock();
            if let Some(stream) = cell.get() {
                return Ok(stream);
            }
            let stream = Stream::create(&self.link, op)?;
            Ok(cell.get_or_init(|| stream))
        })
    }

    /// The end of the work that each stream has been given so far.
    pub fn now(&self) -> Vec<Point> {
        self.streams().map(Stream::now).collect()
    }

    /// The bytes of dropped blocks, finished or not.
    pub fn dropped_bytes(&self) -> usize {
        self.lanes().map(|lane| lane.shelf.open().bytes).sum()
    }

    /// Each dropped block that may still be in use, as its size and the work to wait for.
    pub fn pending(&self) -> Vec<(usize, super::block::Points)> {
        let mut pending = Vec::new();
        for lane in self.lanes() {
            let bins = lane.shelf.open();
            let open = bins.iter().filter(|block| !block.is_settled());
            pending.extend(open.map(|block| (block.bytes, block.unfinished(true))));
        }
        pending
    }
}

/// Polls the streams of some points, each once, and gives the first failure.
pub(super) fn try_poll<'a>(points: impl IntoIterator<Item = &'a Point>) -> Result<()> {
    let (mut polled, mut result) = (Vec::<&Arc<Stream>>::new(), Ok(()));
    for point in points {
        if !point.is_over() && !polled.iter().any(|stream| Arc::ptr_eq(stream, &point.stream)) {
            polled.push(&point.stream);
            result = result.and(point.stream.poll("poll"));
        }
    }
    result
}

/// The same, for callers to whom a stream that cannot be polled only seems slower than it is.
/// A fatal failure is remembered by its link.
pub(super) fn poll<'a>(points: impl IntoIterator<Item = &'a Point>) {
    if let Err(error) = try_poll(points) {
        tracing::debug!(%error, "a stream could not be polled");
    }
}
