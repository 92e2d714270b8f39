//! `.npz` files: zip archives of `.npy` files.

use std::fmt;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use zip::result::ZipError;
use zip::{CompressionMethod, ZipArchive};

use super::{FileOrigin, NpyFile};
use crate::error::{Error, Result};

/// Deflate cannot shrink data by more than this.
const MAX_RATIO: u64 = 1032;
/// The most names that a message lists.
const LISTED: usize = 20;

/// An open `.npz` file, from `numpy.savez` or `numpy.savez_compressed`.
///
/// ```
/// use ndcuda::{NpzFile, NpzWriter, prelude::*};
///
/// let device = &Devices::all()?[0];
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("model.npz");
/// NpzWriter::new().array("weights", &DeviceArray::full(device, [2], 0.5_f64)?).write(&path)?;
///
/// let mut archive = NpzFile::open(&path)?;
/// assert!(archive.names().eq(["weights"]));
/// assert_eq!(archive.array("weights")?.converted().read::<f32>(device)?.to_vec()?, [0.5; 2]);
/// # Ok::<(), Error>(())
/// ```
pub struct NpzFile {
    archive: ZipArchive<BufReader<File>>,
    size: u64,
    origin: FileOrigin,
}

impl NpzFile {
    /// Reads the archive's list of arrays. It fails if the file cannot be read, or is no zip
    /// archive.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let origin = FileOrigin::new("NpzFile::open", path.as_ref());
        let (file, size) = origin.open()?;
        let archive = ZipArchive::new(BufReader::new(file)).map_err(|e| explained(&origin, e))?;
        Ok(Self { archive, size, origin })
    }

    /// The names of the arrays, in the archive's order and without `.npy`.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.archive.file_names().map(|name| name.strip_suffix(".npy").unwrap_or(name))
    }

    /// Opens one array. Reading it also tests its checksum.
    ///
    /// It fails for a name that the archive lacks, and as [`NpyFile::open`] does.
    pub fn array(&mut self, name: &str) -> Result<NpyFile<'_>> {
        let mut origin = FileOrigin::new("NpzFile::array", &self.origin.path);
        let index = |name: &str| self.archive.index_for_name(name);
        let Some(index) = index(&format!("{name}.npy")).or_else(|| index(name)) else {
            let names: Vec<_> = self.names().take(LISTED).collect();
            let more = if self.archive.len() > LISTED { " and more" } else { "" };
            return Err(origin.invalid(format!("it has no array {name:?}, but {names:?}{more}")));
        };
        origin.member = Some(name.to_owned());
        let member = self.archive.by_index(index).map_err(|error| explained(&origin, error))?;
        let (packed, size) = (member.compressed_size(), member.size());
        let ratio = if member.compression() == CompressionMethod::Stored { 1 } else { MAX_RATIO };
        if packed > self.size || size > packed.saturating_mul(ratio) {
            return Err(origin.invalid(format!(
                "it is damaged: it claims {size} bytes, packed into {packed} of an archive of {}",
                self.size
            )));
        }
        NpyFile::new(Box::new(member), size, origin)
    }
}

fn explained(origin: &FileOrigin, error: ZipError) -> Error {
    match error {
        ZipError::Io(error) => origin.io(error),
        ZipError::InvalidArchive(_) => {
            origin.invalid(format!("it is cut off, damaged or not an .npz file ({error})"))
        }
        _ => origin.invalid(error.to_string()),
    }
}

impl fmt::Debug for NpzFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NpzFile")
            .field("path", &self.origin.path)
            .field("names", &self.names().collect::<Vec<_>>())
            .finish_non_exhaustive()
    }
}
