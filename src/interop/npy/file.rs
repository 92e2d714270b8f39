//! An open file whose header has been read.

use std::fmt;
use std::io::Read;
use std::path::Path;

use super::chunks::{ArrayParts, CHUNK};
use super::header::Header;
use super::kind::Class;
use super::{FileOrigin, convert};
use crate::array::{DeviceArray, View};
use crate::element::{DType, Element};
use crate::error::Result;
use crate::id::{AllocKind, Site};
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
    reader: Box<dyn Read + Send + 'a>,
    header: Header,
    pub(super) origin: FileOrigin,
    converts: bool,
}

impl NpyFile<'static> {
    /// Reads a file's header. A file that is cut off, or that holds anything but numbers or
    /// booleans, is refused here.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_for("NpyFile::open", path.as_ref())
    }

    pub(super) fn open_for(op: &'static str, path: &Path) -> Result<Self> {
        let origin = FileOrigin::new(op, path);
        let (file, size) = origin.open()?;
        Self::new(Box::new(file), size, origin)
    }
}

impl<'a> NpyFile<'a> {
    /// `reader` holds `size` bytes.
    pub(super) fn new(
        mut reader: Box<dyn Read + Send + 'a>,
        size: u64,
        origin: FileOrigin,
    ) -> Result<Self> {
        let header = Header::read(&mut reader, size, &origin)?;
        Ok(Self { reader, header, origin, converts: false })
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.header.shape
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

    pub(super) fn read_view(mut self, device: &Device, dtype: DType, site: Site) -> Result<View> {
        self.check_type(dtype, site)?;
        let view = View::uninit(device, AllocKind::Device, dtype, self.shape(), site)?;
        self.fill(ArrayParts::whole(view.clone()), site).map(|()| view)
    }

    /// Checks that the elements can be read as `dtype`, before anything is allocated for them.
    pub(super) fn check_type(&mut self, dtype: DType, site: Site) -> Result<()> {
        self.origin.op = site.op;
        let kind = self.header.kind;
        let remedy = if kind.class == Class::Complex && !dtype.is_complex() {
            "read it as a complex type, then take `re` or `abs`"
        } else if kind.dtype != dtype && !self.converts {
            "`read_npy_converted` and `NpyFile::converted` convert it"
        } else {
            return Ok(());
        };
        Err(self.origin.invalid(format!("it holds {kind}, not {dtype}; {remedy}")))
    }

    /// Reads the elements into parts of the file's shape, whose type has passed `check_type`.
    pub(super) fn fill(self, parts: ArrayParts, site: Site) -> Result<()> {
        let Self { mut reader, header, origin, .. } = self;
        let parts = if header.fortran { parts.transposed() } else { parts };
        let (from, to) = (header.kind, parts.dtype);
        let mut read = |bytes: &mut [u8]| {
            reader.read_exact(bytes).map_err(|error| origin.io(error))?;
            convert::normalise(&header, bytes);
            Ok(())
        };
        let mut raw = Vec::new();
        parts.fill(CHUNK / from.size.max(to.size()), site, &mut |out| {
            if from.dtype == to {
                return read(out);
            }
            raw.resize(out.len() / to.size() * from.size, 0);
            read(&mut raw)?;
            convert::convert(from, &raw, to, out).map_err(|value| {
                origin.invalid(format!("its {} value {value} does not fit in {to}", from.name))
            })
        })?;
        if origin.member.is_some() {
            // An archive's checksum is tested when a member's end is reached.
            std::io::copy(&mut reader, &mut std::io::sink()).map_err(|error| origin.io(error))?;
        }
        Ok(())
    }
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
