//! The file under an archive that is being written.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};

/// A file that never fails as far as its writer can tell, and that can be shut off.
///
/// A `ZipWriter` that is dropped half way tries to complete its archive, and prints to standard
/// error if that fails. Neither must happen: the reader of a pipe would take the completed archive
/// for the whole one. So an outlet keeps the first error for [`check`](Self::check), and after that
/// error or after [`shut`](Self::shut) it discards whatever it is given.
pub(super) struct Outlet<'a> {
    /// It is `None` once the outlet is shut.
    file: Cell<Option<&'a File>>,
    error: Cell<Option<io::Error>>,
    /// The position and the length that the file would have if nothing had been discarded.
    position: Cell<u64>,
    len: Cell<u64>,
}

impl<'a> Outlet<'a> {
    /// The file must be empty. Without one, as on a rank that does not write, all is discarded.
    pub fn new(file: Option<&'a File>) -> Self {
        Self { file: file.into(), error: None.into(), position: 0.into(), len: 0.into() }
    }

    pub fn is_open(&self) -> bool {
        self.file.get().is_some()
    }

    pub fn shut(&self) {
        self.file.set(None);
    }

    /// Gives the error that the file has met since the last check, if any.
    pub fn check(&self) -> io::Result<()> {
        self.error.take().map_or(Ok(()), Err)
    }

    fn attempt(&self, action: impl FnOnce(&File) -> io::Result<()>) {
        if let Some(Err(error)) = self.file.get().map(action) {
            self.error.set(Some(error));
            self.shut();
        }
    }
}

impl Write for &Outlet<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.attempt(|mut file| file.write_all(bytes));
        self.position.set(self.position.get() + bytes.len() as u64);
        self.len.set(self.len.get().max(self.position.get()));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for &Outlet<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::Current(by) => self.position.get().saturating_add_signed(by),
            SeekFrom::End(by) => self.len.get().saturating_add_signed(by),
        };
        self.attempt(|mut file| file.seek(SeekFrom::Start(position)).map(drop));
        self.position.set(position);
        Ok(position)
    }
}
