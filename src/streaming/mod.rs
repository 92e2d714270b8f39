//! [`Devices::map_chunks`]: work on data that no device can hold.
//!
//! | Term | Meaning |
//! |---|---|
//! | source, sink | Where the elements come from, and where the results go: [`ends`] |
//! | chunk | A range of indices on one axis, with all of every other axis |
//! | halo | The indices on each side of a chunk that its work reads as well |
//! | slot | The buffers that one chunk passes through. A device has up to three |
//! | staged | An end that is no array of this crate, and so goes through pinned buffers |
//!
//! [`cut`] works out the shapes and sizes, [`ring`] moves the chunks, and [`work`] computes one.

mod chunks;
mod cut;
pub(crate) mod ends;
mod ring;
mod work;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub use chunks::Chunks;
pub use ends::{BoxError, ChunkSink, ChunkSource, IntoChunkSink};

use crate::element::Element;
use crate::error::{Error, Result};
use crate::expr::Expr;
use crate::id::Site;
use crate::runtime::{Device, Devices};

impl Devices {
    /// Streams `source` through all the devices into `sink`, a chunk at a time, in bounded memory.
    ///
    /// Reading, uploading, computing, downloading and writing all overlap, and each chunk goes to
    /// whichever device is free. When the call returns, the sink has every result.
    ///
    /// - `source` is an `NpyFile`, a [`DeviceArray`](crate::DeviceArray), an `ndarray` array, or
    ///   your own [`ChunkSource`].
    /// - `sink` is a `&NpyWriter`, a `&mut` of either kind of array, or a `&` of your own
    ///   [`ChunkSink`]. It is as long as the source along the chunks' axis. Its other axes and its
    ///   element type are those of the results.
    /// - `init` makes each device's state. Any array that `work` reads must come from that state,
    ///   which can be a reference to a unified or pinned array.
    /// - `work` gives the expression for one chunk. It can be called again for a part of the same
    ///   chunk, if the whole would take too much memory.
    ///
    /// ```
    /// use ndcuda::{Chunks, prelude::*};
    ///
    /// let devices = Devices::all()?;
    /// let frames = DeviceArray::full(&devices[0], [100, 8, 8], 6_u16)?.to_kind(AllocKind::HostPinned)?;
    /// let mut totals = DeviceArray::<f32>::new_pinned(&devices[0], [100])?;
    /// devices.map_chunks(
    ///     &frames,
    ///     &mut totals,
    ///     Chunks::axis(0),
    ///     |device| DeviceArray::full(device, [8, 8], 0.5_f32),
    ///     |gain, raw| (raw.cast::<f32>() * gain).sum([1, 2]),
    /// )?;
    /// assert_eq!(totals.host_slice()?, [192.0; 100]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// It fails for an axis that is not there, for a sink or a result of the wrong shape, and if
    /// not even one index fits in a device's memory. An error or a panic in a closure, the source
    /// or the sink ends the stream too: panics and other crates' errors become [`Error::Streaming`].
    /// The sink may then hold some of the results, but an `NpyWriter` keeps its old file.
    #[track_caller]
    pub fn map_chunks<T: Element, U: Element, S>(
        &self,
        source: &dyn ChunkSource<T>,
        sink: impl IntoChunkSink<U>,
        chunks: Chunks<'_, T>,
        init: impl Fn(&Device) -> Result<S> + Sync,
        work: impl for<'a> Fn(&'a S, Expr<'a, T>) -> Expr<'a, U> + Sync,
    ) -> Result<()> {
        let init = |device: &Device| Ok(init(device)?);
        self.try_map_chunks(source, sink, chunks, init, |state, chunk, _| Ok(work(state, chunk)))
    }

    /// [`map_chunks`](Self::map_chunks) for work that takes several calls, can fail in ways of its
    /// own, or depends on where the chunk lies.
    ///
    /// Both closures can use `?` on any error. `work` is also given the chunk's indices, without
    /// its halo. If it runs out of memory, and the chunks have no fixed [size](Chunks::size), it is
    /// called again with fewer.
    ///
    /// ```
    /// use ndcuda::{Chunks, prelude::*};
    ///
    /// let devices = Devices::all()?;
    /// let ones = DeviceArray::full(&devices[0], [5], 1_i64)?;
    /// let mut sums = DeviceArray::new_pinned(&devices[0], [5])?;
    /// let chunks = Chunks::axis(0).size(2);
    /// devices.try_map_chunks(&ones, &mut sums, chunks, |_| Ok(()), |_, x, indices| {
    ///     if x.min(..).item()? < 0 {
    ///         return Err("a count is negative".into());
    ///     }
    ///     Ok(&x + x.indices(0) + i64::try_from(indices.start)?)
    /// })?;
    /// assert_eq!(sums.host_slice()?, [1, 2, 3, 4, 5]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn try_map_chunks<T: Element, U: Element, S>(
        &self,
        source: &dyn ChunkSource<T>,
        sink: impl IntoChunkSink<U>,
        chunks: Chunks<'_, T>,
        init: impl Fn(&Device) -> Result<S, BoxError> + Sync,
        work: impl for<'a> Fn(&'a S, Expr<'a, T>, Range<usize>) -> Result<Expr<'a, U>, BoxError> + Sync,
    ) -> Result<()> {
        let site = Site::here(OP);
        let stream = ring::Pipeline::new(self, source, sink.into_sink(), chunks, site)?;
        let results = self.par_map(|device| {
            let stop = stream.stop_on_drop();
            let state =
                guarded(|| format!("making the state of {}", device.id()), || init(device))?;
            stream.run_on(device, &|chunk, indices| {
                Ok(work(&state, Expr::new(Ok(chunk)), indices)?.node?)
            })?;
            stop.disarm();
            Ok(())
        });
        results.map(drop)
    }
}

const OP: &str = "map_chunks";

/// Calls a user's code. This crate's errors come back as they are, and other errors and panics as
/// an [`Error::Streaming`] that says what was being `done`.
fn guarded<R>(
    done: impl FnOnce() -> String,
    call: impl FnOnce() -> Result<R, BoxError>,
) -> Result<R> {
    // The stream stops after a panic, so nothing that it left half done is used for a result.
    let result = catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
        Err(format!("it panicked: {}", text.unwrap_or("with no message")).into())
    });
    result.map_err(|error| match error.downcast::<Error>() {
        Ok(own) => *own,
        Err(other) => Error::Streaming { op: OP, during: done(), error: other.into() },
    })
}
