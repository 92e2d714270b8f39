//! The two ends of a stream: the traits for sources and sinks, and arrays as both.

use std::ops::Range;

use crate::array::{DeviceArray, View, check_len, transfer};
use crate::element::Element;
use crate::error::{Error, Result};
use crate::graph::Node;
use crate::id::{AllocKind, Site};
use crate::layout::IndexMap;
use crate::plan;
use crate::runtime::{Device, Queue};

/// Any error. The `?` operator and `.into()` make one from another error or from a string.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What [`map_chunks`](crate::Devices::map_chunks) reads: implement it for HDF5, Zarr or a detector.
///
/// ```
/// use std::ops::Range;
/// use ndcuda::{BoxError, ChunkSource, Chunks, prelude::*};
///
/// /// Frames of two pixels, each of which shows its frame's number.
/// struct Camera([usize; 2]);
///
/// impl ChunkSource<u16> for Camera {
///     fn shape(&self) -> &[usize] {
///         &self.0
///     }
///
///     fn read_region(&self, region: &[Range<usize>], out: &mut [u16]) -> Result<(), BoxError> {
///         for (number, frame) in region[0].clone().zip(out.chunks_mut(region[1].len())) {
///             frame.fill(number.try_into()?);
///         }
///         Ok(())
///     }
/// }
///
/// let devices = Devices::all()?;
/// let mut peaks = DeviceArray::new_pinned(&devices[0], [3])?;
/// devices.map_chunks(&Camera([3, 2]), &mut peaks, Chunks::axis(0), |_| Ok(()), |_, x| x.max(1))?;
/// assert_eq!(peaks.host_slice()?, [0, 1, 2]);
/// # Ok::<(), Error>(())
/// ```
pub trait ChunkSource<T: Element>: Sync {
    /// The length of each axis.
    fn shape(&self) -> &[usize];

    /// Fills `out` with the elements of `region`, a range for each axis, in row-major order.
    ///
    /// `map_chunks` asks for all of every axis but the chunks'. It asks for each index once, or
    /// again if it lies in a halo. It passes pinned memory, and calls this in a rayon pool that it
    /// keeps for reading, so a parallel loop in here has threads of its own.
    fn read_region(&self, region: &[Range<usize>], out: &mut [T]) -> Result<(), BoxError>;

    /// Whether chunks must be read one at a time, from the first to the last. Otherwise several are
    /// read at once, in any order.
    fn is_sequential(&self) -> bool {
        false
    }

    /// The array that holds the elements, if there is one. Devices then copy straight from it, and
    /// `read_region` is not called.
    fn as_array(&self) -> Option<&DeviceArray<T>> {
        None
    }
}

/// What [`map_chunks`](crate::Devices::map_chunks) writes. It is the mirror image of
/// [`ChunkSource`].
pub trait ChunkSink<T: Element>: Sync {
    /// The length of each axis.
    fn shape(&self) -> &[usize];

    /// Takes the elements of `region`, a range for each axis, in row-major order.
    ///
    /// `map_chunks` gives all of every axis but the chunks', and each index once. It calls this in
    /// a rayon pool that it keeps for writing.
    fn write_region(&self, region: &[Range<usize>], values: &[T]) -> Result<(), BoxError>;

    /// Whether chunks must be written one at a time, from the first to the last. Otherwise several
    /// are written at once, in any order.
    fn is_sequential(&self) -> bool {
        false
    }
}

impl<T: Element, S: ChunkSink<T> + ?Sized> ChunkSink<T> for &S {
    fn shape(&self) -> &[usize] {
        S::shape(self)
    }

    fn write_region(&self, region: &[Range<usize>], values: &[T]) -> Result<(), BoxError> {
        S::write_region(self, region, values)
    }

    fn is_sequential(&self) -> bool {
        S::is_sequential(self)
    }
}

/// A `&` of a [`ChunkSink`], or a `&mut` of a [`DeviceArray`] or of an `ndarray` array.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is no sink for elements of type `{T}`",
    note = "pass `&writer` for an `NpyWriter` or another `ChunkSink`, and `&mut array` for an array"
)]
pub trait IntoChunkSink<T: Element>: sealed::IntoChunkSink<T> {}

impl<T: Element, S: sealed::IntoChunkSink<T>> IntoChunkSink<T> for S {}

pub(crate) mod sealed {
    pub trait IntoChunkSink<T> {
        fn into_sink<'a>(self) -> super::PipelineSink<'a, T>
        where
            Self: 'a;
    }
}

/// It cannot be named outside the crate.
pub enum PipelineSink<'a, T> {
    /// An array that the stream has borrowed for writing.
    Array(&'a View),
    Staged(Box<dyn ChunkSink<T> + 'a>),
}

impl<T: Element> PipelineSink<'_, T> {
    pub(super) fn shape(&self) -> &[usize] {
        match self {
            Self::Array(view) => view.shape(),
            Self::Staged(sink) => sink.shape(),
        }
    }
}

impl<T: Element, S: ChunkSink<T> + ?Sized> sealed::IntoChunkSink<T> for &S {
    fn into_sink<'a>(self) -> PipelineSink<'a, T>
    where
        Self: 'a,
    {
        PipelineSink::Staged(Box::new(self))
    }
}

impl<T: Element> sealed::IntoChunkSink<T> for &mut DeviceArray<T> {
    fn into_sink<'a>(self) -> PipelineSink<'a, T>
    where
        Self: 'a,
    {
        PipelineSink::Array(&self.data)
    }
}

impl<T: Element> ChunkSource<T> for DeviceArray<T> {
    fn shape(&self) -> &[usize] {
        self.data.shape()
    }

    fn read_region(&self, region: &[Range<usize>], out: &mut [T]) -> Result<(), BoxError> {
        let site = Site::here("read_region");
        let part = self.data.mapped(&check_region(site.op, self.shape(), region, out.len())?);
        Ok(transfer::download_into(&plan::for_download(&Node::array(part), site)?, out, site)?)
    }

    fn as_array(&self) -> Option<&DeviceArray<T>> {
        Some(self)
    }
}

/// The map from a region to the whole, if the region lies within `shape` and has `len` elements.
pub(crate) fn check_region(
    op: &'static str,
    shape: &[usize],
    region: &[Range<usize>],
    len: usize,
) -> Result<IndexMap> {
    let fits = |(range, &len): (&Range<usize>, _)| range.start <= range.end && range.end <= len;
    if region.len() != shape.len() || !region.iter().zip(shape).all(fits) {
        return Err(Error::invalid(op, format!("region {region:?} is not within shape {shape:?}")));
    }
    let map = IndexMap::crop(shape, region);
    check_len(op, &map.shape, len).map(|()| map)
}

/// Copies between a slot's contiguous buffer on `device` and a part of any array, which may have
/// gaps. A plain copy goes on `queue`, and so overlaps the device's kernels.
pub(super) fn copy(device: &Device, queue: Queue, to: View, from: View, site: Site) -> Result<()> {
    let is_near = device.reaches(&to.memory) && device.reaches(&from.memory);
    if to.bytes() == 0 {
        return Ok(());
    }
    if to.layout.is_contiguous() && from.layout.is_contiguous() {
        return match is_near {
            true => transfer::copy_on(device, queue, &to, &from, site),
            false => transfer::copy(&to, &from, site),
        };
    }
    if is_near {
        return plan::assign(&[Node::array(to)], &[Node::array(from)], site);
    }
    // Only contiguous elements can cross, so the array's own device closes or opens the gaps.
    let owner = from.device().clone();
    let packed = plan::contiguous(&Node::array(from), Some(&owner), site)?;
    if to.layout.is_contiguous() {
        return transfer::copy(&to, &packed, site);
    }
    let landed = packed.copied(to.device(), AllocKind::Device, site)?;
    plan::assign(&[Node::array(to)], &[Node::array(landed)], site)
}
