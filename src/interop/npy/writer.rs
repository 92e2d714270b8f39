//! A file that is written a slab at a time.

use std::fmt;
use std::fs::File;
use std::io;
use std::marker::PhantomData;
use std::ops::Range;
use std::path::Path;

use rayon::prelude::*;

use super::chunks::{drain, evaluated};
use super::coverage::Coverage;
use super::header::Header;
#[cfg(target_os = "linux")]
use super::mapped::MappedWrites;
use super::positional::{PIECE, pieces, scatter, write_all_at};
use super::{FileOrigin, Replacement};
use crate::array::Region;
use crate::element::{self, Element};
use crate::error::{Error, Result};
use crate::expr::{Expr, Place, Slice, slice_map};
use crate::graph::Node;
use crate::id::Site;
use crate::layout::{self, IndexMap, Layout};
use crate::streaming::ends::check_region;
use crate::streaming::{BoxError, ChunkSink};
use crate::sync::Mutex;

/// An `.npy` file with elements of type `T`, whose parts are written in any order, from any thread.
///
/// The file appears at its path only on [`finish`](Self::finish). Until then it has a hidden name in
/// the same folder, and an old file stays whole. Dropping the writer deletes what it has written.
///
/// ```
/// use ndcuda::{NpyWriter, prelude::*};
///
/// let device = &Devices::all()?[0];
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("x.npy");
/// let writer = NpyWriter::<i32>::create(&path, [2, 3])?;
/// writer.write(s![.., 1..], &DeviceArray::full(device, [2, 2], 7)?)?;
/// writer.write(s![.., 0], &DeviceArray::from_slice(device, [2], &[1, 2])?)?;
/// writer.finish()?;
/// assert_eq!(DeviceArray::<i32>::read_npy(device, &path)?.to_vec()?, [1, 7, 7, 2, 7, 7]);
/// # Ok::<(), Error>(())
/// ```
#[must_use = "the file appears only on `finish`"]
pub struct NpyWriter<T> {
    /// A second handle to the replacement's file, which threads can share.
    file: File,
    replacement: Replacement,
    #[cfg(target_os = "linux")]
    mapped: Option<MappedWrites>,
    /// Where the elements start in the file, in bytes.
    start: u64,
    layout: Layout,
    origin: FileOrigin,
    record: Mutex<Record>,
    element: PhantomData<T>,
}

#[derive(Default)]
struct Record {
    written: Coverage,
    /// The writes that have begun and not succeeded. One that failed may have spoilt any element of
    /// its part, even if another has written that too.
    unfinished: usize,
}

impl<T: Element> NpyWriter<T> {
    /// Starts a row-major file of this shape. Where the file system can, it reserves the file's
    /// space, so that a full disk is found now rather than at the end of a long job.
    ///
    /// It fails with [`Error::Io`] if the file or its folder cannot be written, or if the file is a
    /// pipe, and with [`Error::TooLarge`] for a shape that no array can have.
    pub fn create(path: impl AsRef<Path>, shape: impl AsRef<[usize]>) -> Result<Self> {
        let (origin, shape) = (FileOrigin::new("NpyWriter::create", path.as_ref()), shape.as_ref());
        layout::check_shape(origin.op, shape, T::DTYPE)?;
        let header = Header::bytes(T::DTYPE, shape);
        let start = header.len() as u64;
        let io = |error| origin.io(error);
        let mut replacement = Replacement::begin(&origin.path).map_err(io)?;
        let file = replacement.file().try_clone().map_err(io)?;
        write_all_at(&file, &header, 0).map_err(io)?;
        let layout = Layout::contiguous(shape);
        Ok(Self {
            #[cfg(target_os = "linux")]
            mapped: MappedWrites::reserve(&file, start + (layout.len() * size_of::<T>()) as u64)
                .map_err(io)?,
            file,
            replacement,
            start,
            layout,
            origin,
            record: Mutex::default(),
            element: PhantomData,
        })
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// Evaluates `value`, and writes it to a range or an index of each axis; see [`s!`](crate::s).
    /// It is broadcast to the shape of that part. Parts may overlap, and the later write wins.
    ///
    /// It fails, and writes nothing, for a part that is not in the file or has a step, and where
    /// [`assign`](crate::Array::assign) would. After a failure of the disk or of a download, the
    /// file can no longer be finished.
    #[track_caller]
    pub fn write<'v, P: Place>(
        &self,
        part: impl AsRef<[Slice]>,
        value: impl Into<Expr<'v, T, P>>,
    ) -> Result<()> {
        let site = Site::here("NpyWriter::write");
        let map = slice_map(site.op, self.shape(), part.as_ref())?;
        if map.steps.iter().zip(&map.shape).any(|(step, &len)| len > 1 && step.by != 1) {
            return Err(Error::invalid(site.op, "a part of a file cannot be written with a step"));
        }
        let value =
            Node::broadcast(site.op, evaluated::<P>(value.into().root()?, site)?, &map.shape)?;
        let layout = self.layout.mapped(&map);
        self.recorded(&map, || {
            drain::<P>(&value, site, &mut |chunk, bytes| {
                self.put(site.op, &layout.mapped(&IndexMap::crop(&map.shape, chunk)), bytes)
            })
        })
    }

    /// Flushes the file to the disk, and puts it at its path in place of any old one, whose
    /// permissions it takes.
    ///
    /// It fails, deletes the new file and leaves an old one whole if some element has not been
    /// written, if a write has failed, or if the disk does.
    pub fn finish(self) -> Result<()> {
        let Self { file, replacement, layout, origin, record, .. } = self;
        let (origin, record) = (FileOrigin { op: "NpyWriter::finish", ..origin }, record.lock());
        if record.unfinished > 0 {
            return Err(origin.invalid("it was not saved, as a write to it has failed"));
        }
        if let Some(index) = record.written.first_gap(&layout.shape) {
            return Err(origin.invalid(format!(
                "it was not saved, as element {index:?} of shape {:?} has not been written",
                layout.shape
            )));
        }
        drop(file);
        replacement.finish().map_err(|error| origin.io(error))
    }

    /// Has `write` write the box that `map` picks, and notes how that ends.
    fn recorded(&self, map: &IndexMap, write: impl FnOnce() -> Result<()>) -> Result<()> {
        self.record.lock().unfinished += 1;
        write()?;
        let reach = (0..self.shape().len()).map(|axis| map.reach(axis));
        let region: Region = reach.map(|reach| reach.start as usize..reach.end as usize).collect();
        let mut record = self.record.lock();
        record.unfinished -= 1;
        record.written.add(region);
        Ok(())
    }

    fn put(&self, op: &'static str, layout: &Layout, bytes: &[u8]) -> Result<()> {
        scatter(&self.file, self.start, layout, size_of::<T>(), bytes)
            .map_err(|error: io::Error| Error::io(op, &self.origin.path, error))
    }
}

/// Several threads write each region.
impl<T: Element> ChunkSink<T> for NpyWriter<T> {
    fn shape(&self) -> &[usize] {
        self.shape()
    }

    fn write_region(&self, region: &[Range<usize>], values: &[T]) -> Result<(), BoxError> {
        let map = check_region("write_region", self.shape(), region, values.len())?;
        let (layout, mut rest) = (self.layout.mapped(&map), values);
        #[cfg(target_os = "linux")]
        if let Some(mapped) = &self.mapped
            && layout.is_contiguous()
            && size_of_val(values) >= PIECE
        {
            let first = self.start + (layout.offset as usize * size_of::<T>()) as u64;
            let write = || mapped.write_in_parallel(&self.file, element::as_bytes(values), first);
            let failed = |error| Error::io("map_chunks", &self.origin.path, error);
            return Ok(self.recorded(&map, || write().map_err(failed))?);
        }
        let with_values = |piece: Layout| Some((rest.split_off(..piece.len())?, piece));
        let pieces: Vec<_> =
            pieces(&layout, PIECE / size_of::<T>()).filter_map(with_values).collect();
        let put = |(values, piece)| self.put("map_chunks", &piece, element::as_bytes::<T>(values));
        Ok(self.recorded(&map, || pieces.into_par_iter().try_for_each(put))?)
    }
}

impl<T: Element> fmt::Debug for NpyWriter<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(&format!("NpyWriter<{}>", T::DTYPE))
            .field("path", &self.origin.path)
            .field("shape", &self.shape())
            .finish_non_exhaustive()
    }
}
