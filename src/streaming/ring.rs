//! The threads and buffers that carry chunks from the source, through a device, to the sink.
//!
//! Each device has a worker and up to three slots, and each slot has a thread. A chunk's way is:
//!
//! 1. A free slot's thread draws the next chunk, and reads it into the slot's pinned input
//!    ([`Pipeline::draw`]). A slot is free only when its last chunk has reached the sink. That bounds
//!    the memory, and gives a faster device more chunks.
//! 2. It hands the slot to the worker, which queues the upload, the work and the download, and hands
//!    it back without waiting for them ([`Pipeline::queue`]). One thread queues all of a device's
//!    copies, so that they run first in, first out. Uploads on separate streams would share the
//!    link, end together, and leave it idle in that direction while they all download.
//! 3. The slot's thread waits for the download, and writes the pinned output ([`Pipeline::deliver`]).
//!
//! An array needs no pinned buffer, as step 2 copies straight from or to it.
//!
//! Whoever fails [stops](StopOnDrop) the stream. The others then draw no more chunks, give up any
//! that they hold, and end without an error of their own.

use std::ops::Range;
use std::sync::mpsc::{self, Sender};
use std::thread;

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::chunks::Progress;
use super::cut::{Cut, End, Sizes};
use super::ends::PipelineSink;
use super::work::{ChunkWork, Closure};
use super::{ChunkSource, Chunks, OP, ends, guarded};
use crate::array::{DeviceArray, View};
use crate::backend::Failure;
use crate::element::Element;
use crate::error::{Error, Result};
use crate::graph::{Args, Node};
use crate::id::{AllocKind, Site};
use crate::layout::{IndexMap, Layout};
use crate::runtime::{Device, Devices, Queue};
use crate::sync::{Condvar, Mutex};

/// The threads for each device that read, and that write. One copies about 6 GB/s out of the page
/// cache, so this many fill a PCIe 5 link.
const IO_THREADS: usize = 8;

pub(super) struct Pipeline<'a, T, U> {
    source: &'a dyn ChunkSource<T>,
    sink: PipelineSink<'a, U>,
    cut: Cut,
    devices: usize,
    site: Site,
    /// The pools in which a staged source and a staged sink are called. They are separate, so that
    /// writers who wait for a disk leave the readers their threads.
    readers: Option<ThreadPool>,
    writers: Option<ThreadPool>,
    /// The first index that no slot has drawn.
    next: Mutex<usize>,
    status: Status,
    progress: Mutex<(usize, Option<Progress<'a>>)>,
}

#[derive(Default)]
struct Status {
    /// How many indices have reached the sink, and whether the stream has been stopped.
    state: Mutex<(usize, bool)>,
    changed: Condvar,
}

/// Stops the stream, unless its thread comes to a good end and disarms it.
pub(super) struct StopOnDrop<'a>(&'a Status);

impl StopOnDrop<'_> {
    pub fn disarm(self) {
        std::mem::forget(self);
    }
}

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.state.lock().1 = true;
        self.0.changed.notify_all();
    }
}

/// The buffers for one side of a slot. Each is flat, and has room for the largest chunk.
struct Buffers<T> {
    on_device: View,
    pinned: Option<DeviceArray<T>>,
}

struct RingSlot<T, U> {
    input: Buffers<T>,
    output: Buffers<U>,
}

/// A slot on its way to the worker, with its chunk and its way back.
type Request<T, U> = (RingSlot<T, U>, Range<usize>, Sender<RingSlot<T, U>>);

impl<T: Element> Buffers<T> {
    fn new(device: &Device, side: &End, len: usize, site: Site) -> Result<Self> {
        let shape = [side.count(len)];
        let on_device = View::uninit(device, AllocKind::Device, T::DTYPE, &shape, site)?;
        // A user's source sees the pinned buffer, so it must not show an earlier array's bytes.
        let pinned = || DeviceArray::zeros(device, AllocKind::HostPinned, &shape, site);
        Ok(Self { on_device, pinned: side.is_staged.then(pinned).transpose()? })
    }
}

/// The elements of a flat buffer from `offset` on, as `len` indices of one side.
fn shaped(buffer: &View, offset: usize, side: &End, len: usize) -> View {
    let offset = buffer.layout.offset + offset as isize;
    buffer.with_layout(Layout { offset, ..Layout::contiguous(&side.shape_of(len)) })
}

fn part_of(array: &View, side: &End, indices: Range<usize>) -> View {
    array.mapped(&IndexMap::identity(array.shape()).narrow(side.axis, indices))
}

fn no_thread(device: &Device, error: impl ToString) -> Error {
    Failure::call("starting a thread", error.to_string()).into_error(OP, device.id())
}

impl<'a, T: Element, U: Element> Pipeline<'a, T, U> {
    pub fn new(
        devices: &Devices,
        source: &'a dyn ChunkSource<T>,
        sink: PipelineSink<'a, U>,
        chunks: Chunks<'a, T>,
        site: Site,
    ) -> Result<Self> {
        let array = source.as_array();
        let shape = array.map_or_else(|| source.shape(), DeviceArray::shape);
        let from = End::new(T::DTYPE, shape, chunks.axis, array.is_none())?;
        let is_staged = matches!(sink, PipelineSink::Staged(_));
        let to = End::new(U::DTYPE, sink.shape(), chunks.sink_axis, is_staged)?;
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let pool = |side: &End, name: &'static str| {
            let threads = cores.clamp(3 * devices.len(), IO_THREADS * devices.len());
            let pool = ThreadPoolBuilder::new().num_threads(threads).thread_name(|_| name.into());
            let pool = side.is_staged.then(|| pool.build()).transpose();
            pool.map_err(|error| no_thread(&devices[0], error))
        };
        Ok(Self {
            readers: pool(&from, "chunk reader")?,
            writers: pool(&to, "chunk writer")?,
            cut: Cut::new(from, to, &chunks)?,
            source,
            sink,
            devices: devices.len(),
            site,
            next: Mutex::new(0),
            status: Status::default(),
            progress: Mutex::new((0, chunks.progress)),
        })
    }

    pub fn stop_on_drop(&self) -> StopOnDrop<'_> {
        StopOnDrop(&self.status)
    }

    fn is_stopped(&self) -> bool {
        self.status.state.lock().1
    }

    /// The worker of one device. It returns when there are no more chunks, and its own are done.
    pub fn run_on(&self, device: &Device, closure: Closure) -> Result<()> {
        let (cut, site) = (&self.cut, self.site);
        if cut.len == 0 {
            return Ok(());
        }
        let Sizes { chunk: size, slots, spare } = cut.sizes(self.devices, room(device)?);
        let slot = |_| {
            let input = Buffers::new(device, &cut.source, cut.fetched(size), site)?;
            Ok(RingSlot { input, output: Buffers::new(device, &cut.sink, size, site)? })
        };
        let slots = (0..slots).map(slot).collect::<Result<Vec<_>>>()?;
        let mut work = ChunkWork { cut, closure, most: size, spare, site };
        thread::scope(|scope| {
            // Dropping `requests`, on any path, frees the threads that are waiting for their slots.
            let (stop, (worker, requests)) = (self.stop_on_drop(), mpsc::channel());
            let start = |slot| {
                let (builder, worker) = (thread::Builder::new(), worker.clone());
                let builder = builder.name(format!("chunks {}", device.id()));
                builder.spawn_scoped(scope, move || self.carry(slot, size, worker))
            };
            let threads = slots.into_iter().map(start).collect::<Result<Vec<_>, _>>();
            let threads = threads.map_err(|error| no_thread(device, error))?;
            drop(worker);
            for (slot, chunk, back) in requests {
                if !self.is_stopped() {
                    self.queue(device, &slot, &chunk, &mut work)?;
                    // This cannot fail, as the slot's thread is waiting.
                    drop(back.send(slot));
                }
            }
            stop.disarm();
            threads.into_iter().try_for_each(|thread| {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
        })
    }

    /// The thread of one slot.
    fn carry(
        &self,
        mut slot: RingSlot<T, U>,
        size: usize,
        worker: Sender<Request<T, U>>,
    ) -> Result<()> {
        let stop = self.stop_on_drop();
        while let Some(chunk) = self.draw(size, slot.input.pinned.as_mut())? {
            let (back, returned) = mpsc::channel();
            drop(worker.send((slot, chunk.clone(), back)));
            let Ok(queued) = returned.recv() else { break };
            slot = queued;
            self.deliver(&slot.output, &chunk)?;
        }
        stop.disarm();
        Ok(())
    }

    /// Takes the next chunk, if there is one, and reads it from a staged source.
    fn draw(
        &self,
        size: usize,
        pinned: Option<&mut DeviceArray<T>>,
    ) -> Result<Option<Range<usize>>> {
        let out = pinned.map(|pinned| pinned.host_slice_mut_for(OP)).transpose()?;
        let mut next = self.next.lock();
        if *next == self.cut.len || self.is_stopped() {
            return Ok(None);
        }
        let chunk = *next..self.cut.len.min(*next + size);
        *next = chunk.end;
        let (Some(mut out), Some(readers)) = (out, &self.readers) else { return Ok(Some(chunk)) };
        // A sequential source is read under the lock, and a failure stops the stream before the
        // next thread gets it: `stop` is dropped before `_turn`.
        let _turn = self.source.is_sequential().then_some(next);
        let stop = self.stop_on_drop();
        for indices in self.cut.fetch(&chunk).ranges {
            let (part, rest) = out.split_at_mut(self.cut.source.count(indices.len()));
            out = rest;
            let region = self.cut.source.region(indices.clone());
            let read = || readers.install(|| self.source.read_region(&region, part));
            guarded(|| format!("reading indices {indices:?}"), read)?;
        }
        stop.disarm();
        Ok(Some(chunk))
    }

    /// Queues a chunk's upload, its work and its download.
    fn queue(
        &self,
        device: &Device,
        RingSlot { input, output }: &RingSlot<T, U>,
        chunk: &Range<usize>,
        work: &mut ChunkWork,
    ) -> Result<()> {
        let (Cut { source, sink, border, .. }, site) = (&self.cut, self.site);
        let (fetch, mut parts, mut offset) = (self.cut.fetch(chunk), Args::new(), 0);
        for indices in fetch.ranges {
            let (len, to) =
                (indices.len(), shaped(&input.on_device, offset, source, indices.len()));
            let from = match (&input.pinned, self.source.as_array()) {
                (Some(pinned), _) => shaped(&pinned.data, offset, source, len),
                (None, Some(array)) if array.shape() == &source.shape[..] => {
                    part_of(&array.data, source, indices)
                }
                _ => return Err(Error::invalid(OP, "the source's `as_array` has changed")),
            };
            ends::copy(device, Queue::Upload, to.clone(), from, site)?;
            parts.push(Node::array(to));
            offset += source.count(len);
        }
        let joined = Node::concat(OP, source.axis, parts)?;
        let padded = Node::pad(OP, joined, source.axis, fetch.padding, *border)?;

        let result = shaped(&output.on_device, 0, sink, chunk.len());
        work.run(&padded, &result, chunk)?;

        let to = match (&output.pinned, &self.sink) {
            (Some(pinned), _) => shaped(&pinned.data, 0, sink, chunk.len()),
            (None, PipelineSink::Array(array)) => part_of(array, sink, chunk.clone()),
            (None, PipelineSink::Staged(_)) => unreachable!("a staged sink has pinned buffers"),
        };
        ends::copy(device, Queue::Download, to, result, site)
    }

    /// Waits for a chunk's download, writes it to a staged sink, and reports the progress.
    fn deliver(&self, output: &Buffers<U>, chunk: &Range<usize>) -> Result<()> {
        // The download reads this buffer, so it is over when the host could write there.
        output.on_device.memory.finish(true, OP)?;
        if let (Some(pinned), PipelineSink::Staged(sink), Some(writers)) =
            (&output.pinned, &self.sink, &self.writers)
        {
            let values = &pinned.host_slice_for(OP)?[..self.cut.sink.count(chunk.len())];
            if !self.wait_for_turn(sink.is_sequential().then_some(chunk.start)) {
                return Ok(());
            }
            let region = self.cut.sink.region(chunk.clone());
            let write = || writers.install(|| sink.write_region(&region, values));
            guarded(|| format!("writing indices {chunk:?}"), write)?;
            self.status.state.lock().0 += chunk.len();
            self.status.changed.notify_all();
        }
        let (done, report) = &mut *self.progress.lock();
        *done += chunk.len();
        let Some(report) = report else { return Ok(()) };
        guarded(
            || "reporting progress".to_owned(),
            || {
                report(*done, self.cut.len);
                Ok(())
            },
        )
    }

    /// Waits until the sink has all the indices before `start`, if that is given. It returns
    /// `false` if the stream has been stopped. The earliest chunk never waits, so all get a turn.
    fn wait_for_turn(&self, start: Option<usize>) -> bool {
        let mut state = self.status.state.lock();
        while !state.1 && start.is_some_and(|start| state.0 < start) {
            state = self.status.changed.wait(state, None);
        }
        !state.1
    }
}

/// The bytes that a device can still give to new arrays.
fn room(device: &Device) -> Result<usize> {
    let memory = device.memory();
    let free = device.free_memory()? + memory.cached_bytes + memory.pending_bytes;
    Ok(memory.limit_bytes.map_or(free, |limit| free.min(limit.saturating_sub(memory.live_bytes))))
}
