//! Where bytes come from, for messages.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::error::Error;

#[derive(Clone)]
pub(super) struct FileOrigin {
    pub op: &'static str,
    pub path: PathBuf,
    /// The array's name, if the file is an archive.
    pub member: Option<String>,
}

impl FileOrigin {
    pub fn new(op: &'static str, path: &Path) -> Self {
        Self { op, path: path.to_owned(), member: None }
    }

    /// The file and its size. A pipe has no size to check a header against.
    pub fn open(&self) -> Result<(File, u64), Error> {
        let metadata = fs::metadata(&self.path).map_err(|error| self.io(error))?;
        if !metadata.is_file() {
            let what = if metadata.is_dir() { "a folder" } else { "a pipe or a device" };
            return Err(self.invalid(format!("it is {what}, not a regular file")));
        }
        // The size is that of the open file, which may have replaced the one above.
        let opened = File::open(&self.path).and_then(|file| Ok((file.metadata()?.len(), file)));
        opened.map(|(size, file)| (file, size)).map_err(|error| self.io(error))
    }

    pub fn invalid(&self, reason: impl Into<String>) -> Error {
        let reason = match &self.member {
            Some(name) => format!("array {name:?}: {}", reason.into()),
            None => reason.into(),
        };
        Error::InvalidFile { op: self.op, path: self.path.clone(), reason }
    }

    pub fn io(&self, error: io::Error) -> Error {
        match error.kind() {
            ErrorKind::UnexpectedEof => self.invalid("it is cut off"),
            ErrorKind::InvalidData | ErrorKind::InvalidInput if self.member.is_some() => {
                self.invalid(format!("it is damaged: {error}"))
            }
            _ => Error::io(self.op, &self.path, error),
        }
    }
}
