//! How a user asks for a source to be cut.

use std::fmt;

use crate::expr::{Pad, Position};

pub(super) type Progress<'a> = Box<dyn FnMut(usize, usize) + Send + 'a>;

/// How [`map_chunks`](crate::Devices::map_chunks) cuts its source, whose elements have the type `T`.
///
/// ```
/// use ndcuda::{Chunks, prelude::*};
///
/// let devices = Devices::all()?;
/// let x = DeviceArray::from_slice(&devices[0], [5], &[1, 2, 4, 8, 16])?;
/// let mut rises = DeviceArray::new_pinned(&devices[0], [5])?;
/// let chunks = Chunks::axis(0)
///     .size(2)
///     .halo(1, Pad::Edge)
///     .progress(|done, all| println!("{done} of {all}"));
/// devices.map_chunks(&x, &mut rises, chunks, |_| Ok(()), |_, x| x.slice(s![2..]) - x.slice(s![..-2]))?;
/// assert_eq!(rises.host_slice()?, [1, 3, 6, 12, 8]);
/// # Ok::<(), Error>(())
/// ```
#[must_use]
pub struct Chunks<'a, T> {
    pub(super) axis: i128,
    pub(super) sink_axis: i128,
    pub(super) size: Option<usize>,
    pub(super) halo: (usize, Pad<T>),
    pub(super) progress: Option<Progress<'a>>,
}

impl<'a, T> Chunks<'a, T> {
    /// Consecutive ranges of `axis`, each with all of the other axes.
    ///
    /// Their size is chosen for each device: large enough that copies run at full speed, and small
    /// enough that the buffers and the peak of the work's plan fit in its memory.
    pub fn axis(axis: impl Position) -> Self {
        let axis = axis.widened();
        Self { axis, sink_axis: axis, size: None, halo: (0, Pad::Edge), progress: None }
    }

    /// Gives every chunk exactly `size` indices, except that the last can have fewer.
    pub fn size(self, size: usize) -> Self {
        Self { size: Some(size), ..self }
    }

    /// Adds `width` indices on each side of every chunk, for stencils along the axis. Past the ends
    /// of the source they are filled as [`pad`](crate::Views::pad) does.
    ///
    /// The result can leave them out, or keep them to have them cut off.
    pub fn halo(self, width: usize, mode: Pad<T>) -> Self {
        Self { halo: (width, mode), ..self }
    }

    /// Names the axis of the results that the chunks lie along, if the work moves it or removes
    /// others: after a sum over axis 0, the chunks of axis 1 lie along axis 0.
    pub fn sink_axis(self, axis: impl Position) -> Self {
        Self { sink_axis: axis.widened(), ..self }
    }

    /// Calls `report` after each chunk has reached the sink, with the number of indices that are
    /// done and the length of the axis. The calls come from other threads, one at a time.
    pub fn progress(self, report: impl FnMut(usize, usize) + Send + 'a) -> Self {
        Self { progress: Some(Box::new(report)), ..self }
    }
}

impl<T: fmt::Debug> fmt::Debug for Chunks<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chunks")
            .field("axis", &self.axis)
            .field("sink_axis", &self.sink_axis)
            .field("size", &self.size)
            .field("halo", &self.halo)
            .finish_non_exhaustive()
    }
}
