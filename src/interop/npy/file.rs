//! An open file whose header has been read.

use std::fmt;
use std::io::Seek;
use std::path::Path;
use std::sync::Arc;

use super::chunks::{ArrayParts, CHUNK};
use super::header::Header;
use super::kind::Class;
use super::positional::{Contents, PlainFile};
use super::{FileOrigin, convert};
use crate::array::{DeviceArray, View};
use crate::element::{DType, Element};
use crate::error::{Error, Result};
use crate::expr::{Slice, slice_map};
use crate::id::{AllocKind, Site};
use crate::layout::{IndexMap, Layout};
use crate::runtime::Device;

/// An open `.npy` file, or member of an `.npz` file, whose type and shape are known and whose
/// elements have not been read.
///
/// ```
/// use ndcuda::{NpyFile, prelude::*};
///
/// let device = &Devices::all()?[0];
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("image.npy");
/// DeviceArray::from_slice(device, [1, 3], &[0_u8, 128, 255])?.write_npy(&path)?;
///
/// let file = NpyFile::open(&path)?;
/// assert_eq!((file.dtype(), file.shape()), ("uint8", &[1, 3][..]));
/// assert_eq!(file.converted().read::<f32>(device)?.to_vec()?, [0.0, 128.0, 255.0]);
/// # Ok::<(), Error>(())
/// ```
pub struct NpyFile<'a> {
    pub(super) contents: Arc<dyn Contents + 'a>,
    pub(super) header: Header,
    /// Where the elements that are to be read lie in the contents: all of them, or a slice.
    pub(super) layout: Layout,
    pub(super) origin: FileOrigin,
    converts: bool,
    /// The error of a `slice`, which the call that reads returns.
    bad_slice: Option<Error>,
}

impl NpyFile<'static> {
    /// Reads a file's header. A file that is cut off, or that holds anything but numbers or
    /// booleans, is refused here.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_for("NpyFile::open", path.as_ref())
    }

    pub(super) fn open_for(op: &'static str, path: &Path) -> Result<Self> {
        let origin = FileOrigin::new(op, path);
        let (mut file, size) = origin.open()?;
        let header = Header::read(&mut file, size, &origin)?;
        let start = file.stream_position().map_err(|error| origin.io(error))?;
        Ok(Self::with_contents(Arc::new(PlainFile(file, start)), header, origin))
    }
}

impl<'a> NpyFile<'a> {
    /// An archive's member, whose `reader` holds `size` bytes.
    #[cfg(feature = "npz")]
    pub(super) fn new(
        mut reader: Box<dyn std::io::Read + Send + 'a>,
        size: u64,
        origin: FileOrigin,
    ) -> Result<Self> {
        let header = Header::read(&mut reader, size, &origin)?;
        let member = super::positional::Member(crate::sync::Mutex::new((reader, 0)));
        Ok(Self::with_contents(Arc::new(member), header, origin))
    }

    fn with_contents(contents: Arc<dyn Contents + 'a>, header: Header, origin: FileOrigin) -> Self {
        let layout = Layout::ordered(&header.shape, file_order(&header, header.shape.len()));
        Self { contents, header, layout, origin, converts: false, bad_slice: None }
    }

    /// Another handle to the same open file.
    fn share(&self) -> Self {
        Self {
            contents: self.contents.clone(),
            header: self.header.clone(),
            layout: self.layout.clone(),
            origin: self.origin.clone(),
            converts: self.converts,
            bad_slice: self.bad_slice.clone(),
        }
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// A range or an index of each axis; see [`s!`](crate::s). Reading it reads only that part of
    /// the file, so threads can each take slices of a file that is too large for any device.
    ///
    /// For a part that is not in the file, the shape stays as it was, and reading fails. An array
    /// in an archive is unpacked from its start, and can be read only once each time it is opened.
    #[doc = crate::expr::example!(
        "# let folder = tempfile::tempdir().unwrap();"
        "# let path = folder.path().join(\"x.npy\");"
        "DeviceArray::arange(device, 0, 12, 1)?.reshape([3, 4]).write_npy(&path)?;"
        "let file = ndcuda::NpyFile::open(&path)?;"
        "assert_eq!(file.slice(s![1.., -1]).read::<i32>(device)?.to_vec()?, [7, 11]);"
    )]
    #[must_use]
    #[track_caller]
    pub fn slice(&self, slices: impl AsRef<[Slice]>) -> Self {
        let (mut part, line) = (self.share(), std::panic::Location::caller());
        match slice_map("NpyFile::slice", self.shape(), slices.as_ref()) {
            Ok(map) => part.layout = self.layout.mapped(&map),
            Err(error) => _ = part.bad_slice.get_or_insert(error.built_at(line)),
        }
        part
    }

    /// NumPy's name for the type of the elements, such as `"uint16"` or `"complex128"`.
    pub fn dtype(&self) -> &str {
        self.header.kind.name
    }

    /// Lets the file be read as another type than its own, by the rules of
    /// [`read_npy_converted`](DeviceArray::read_npy_converted).
    #[must_use]
    pub fn converted(self) -> Self {
        Self { converts: true, ..self }
    }

    /// Reads the elements into the memory of `device`. It fails as
    /// [`read_npy`](DeviceArray::read_npy) does.
    #[doc = crate::expr::example!(
        "# let folder = tempfile::tempdir().unwrap();"
        "# let path = folder.path().join(\"x.npy\");"
        "DeviceArray::full(device, [2], 7_u8)?.write_npy(&path)?;"
        "assert_eq!(ndcuda::NpyFile::open(&path)?.read::<u8>(device)?.to_vec()?, [7, 7]);"
    )]
    #[track_caller]
    pub fn read<T: Element>(self, device: &Device) -> Result<DeviceArray<T>> {
        self.read_view(device, T::DTYPE, Site::here("NpyFile::read")).map(DeviceArray::from_data)
    }

    pub(super) fn read_view(self, device: &Device, dtype: DType, site: Site) -> Result<View> {
        let file = self.checked(dtype, site.op)?;
        let view = View::uninit(device, AllocKind::Device, dtype, file.shape(), site)?;
        file.fill(ArrayParts::whole(view.clone()), site).map(|()| view)
    }

    /// Checks that the elements can be read as `dtype`, before anything is allocated for them. It
    /// gives a handle whose errors name `op`.
    pub(super) fn checked(&self, dtype: DType, op: &'static str) -> Result<Self> {
        let (mut file, kind) = (self.share(), self.header.kind);
        file.origin.op = op;
        if let Some(error) = file.bad_slice {
            return Err(error);
        }
        let remedy = if kind.class == Class::Complex && !dtype.is_complex() {
            "read it as a complex type, then take `re` or `abs`"
        } else if kind.dtype != dtype && !self.converts {
            "`read_npy_converted` and `NpyFile::converted` convert it"
        } else {
            return Ok(file);
        };
        Err(file.origin.invalid(format!("it holds {kind}, not {dtype}; {remedy}")))
    }

    /// Reads the elements into parts of the file's shape, whose type has been `checked`.
    pub(super) fn fill(self, parts: ArrayParts, site: Site) -> Result<()> {
        // The file is read forwards, and the devices put the elements in their places.
        let parts = self.backward_axes().fold(parts, ArrayParts::flipped);
        let parts = if self.header.fortran { parts.transposed() } else { parts };
        let (stored, to) = (self.in_file_order(&self.layout), parts.dtype);
        parts.fill(CHUNK / self.header.kind.size.max(to.size()), site, &mut |chunk, out| {
            self.read_elements(&stored.mapped(&IndexMap::crop(&stored.shape, chunk)), to, out)
        })?;
        self.finish()
    }

    /// The axes that a slice walks from their ends.
    pub(super) fn backward_axes(&self) -> impl Iterator<Item = usize> {
        (0..self.shape().len()).filter(|&axis| self.layout.strides[axis] < 0)
    }

    /// The same elements as `part`, a box of this layout, but so that row-major order is the order
    /// in which the file has them.
    pub(super) fn in_file_order(&self, part: &Layout) -> Layout {
        let order = file_order(&self.header, part.shape.len());
        let forwards = self.backward_axes().fold(IndexMap::identity(&part.shape), IndexMap::flip);
        part.mapped(&forwards).mapped(&IndexMap::permute(&part.shape, order))
    }

    /// Fills `out` with the elements of a layout that is in the file's order, as values of `to`.
    pub(super) fn read_elements(&self, layout: &Layout, to: DType, out: &mut [u8]) -> Result<()> {
        let (Self { contents, header, origin, .. }, from) = (self, self.header.kind);
        let read = |bytes: &mut [u8]| {
            contents.gather(layout, from.size, bytes).map_err(|error| origin.io(error))?;
            convert::normalise(header, bytes);
            Ok(())
        };
        if from.dtype == to {
            return read(out);
        }
        let mut raw = vec![0; layout.len() * from.size];
        read(&mut raw)?;
        convert::convert(from, &raw, to, out).map_err(|value| {
            origin.invalid(format!("its {} value {value} does not fit in {to}", from.name))
        })
    }

    pub(super) fn finish(&self) -> Result<()> {
        self.contents.finish().map_err(|error| self.origin.io(error))
    }
}

/// The axes of an array or a slice with `rank` axes, from the file's outermost to its innermost.
pub(super) fn file_order(
    header: &Header,
    rank: usize,
) -> impl DoubleEndedIterator<Item = usize> + Clone + use<> {
    let is_reversed = header.fortran;
    (0..rank).map(move |axis| if is_reversed { rank - 1 - axis } else { axis })
}

impl fmt::Debug for NpyFile<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NpyFile")
            .field("path", &self.origin.path)
            .field("dtype", &self.dtype())
            .field("shape", &self.shape())
            .finish_non_exhaustive()
    }
}
