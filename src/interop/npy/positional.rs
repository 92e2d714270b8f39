//! Elements at given positions in a file. No call moves a shared cursor, so threads can use one
//! file at once.

use std::fs::File;
use std::io;

use super::chunks::chunks;
use crate::layout::{self, Dims, IndexMap, Layout};

/// How much one thread reads or writes at a time, when several share a slab.
pub(super) const PIECE: usize = 2 << 20;
/// Reading past a gap of up to a page costs less than another system call.
const SMALL_GAP: u64 = 4096;

/// The bytes that follow a header.
pub(super) trait Contents: Send + Sync {
    fn read_at(&self, position: u64, out: &mut [u8]) -> io::Result<()>;

    /// Whether each read must start after the end of the one before.
    fn is_sequential(&self) -> bool {
        false
    }

    /// Makes any checks that are due after the last read.
    fn finish(&self) -> io::Result<()> {
        Ok(())
    }
}

/// A file, and where its elements start.
pub(super) struct PlainFile(pub File, pub u64);

impl Contents for PlainFile {
    fn read_at(&self, position: u64, out: &mut [u8]) -> io::Result<()> {
        read_exact_at(&self.0, out, self.1 + position)
    }
}

/// A member of an archive, and how much of it has been read.
#[cfg(feature = "npz")]
pub(super) struct Member<R>(pub crate::sync::Mutex<(R, u64)>);

#[cfg(feature = "npz")]
impl<R: io::Read + Send> Contents for Member<R> {
    fn read_at(&self, position: u64, out: &mut [u8]) -> io::Result<()> {
        let (reader, done) = &mut *self.0.lock();
        let gap = position.checked_sub(*done).ok_or_else(|| {
            io::Error::other(
                "an array in an archive can be read only once, from its start to its end; \
                 open it again, or save it as an .npy file",
            )
        })?;
        // After a failure, nobody knows where the reader stands.
        *done = u64::MAX;
        io::copy(&mut io::Read::take(&mut *reader, gap), &mut io::sink())?;
        reader.read_exact(out)?;
        *done = position + out.len() as u64;
        Ok(())
    }

    fn is_sequential(&self) -> bool {
        true
    }

    /// An archive's checksum is tested when a member's end is reached.
    fn finish(&self) -> io::Result<()> {
        let (reader, done) = &mut *self.0.lock();
        *done = u64::MAX;
        io::copy(reader, &mut io::sink()).map(drop)
    }
}

impl dyn Contents + '_ {
    /// Fills `out` with the elements of `layout`, which have `size` bytes each, and whose positions
    /// rise in row-major order.
    pub fn gather(&self, layout: &Layout, size: usize, mut out: &mut [u8]) -> io::Result<()> {
        let (run, starts) = runs(layout, size);
        let (mut starts, mut close, mut window) = (starts.peekable(), Vec::new(), Vec::new());
        while let Some(first) = starts.next() {
            // Runs that lie close together are read at once, with their gaps.
            close.clear();
            close.push(first);
            let mut end = first + run as u64;
            while let Some(start) = starts.next_if(|&start| {
                start - end <= SMALL_GAP && start + run as u64 - first <= PIECE as u64
            }) {
                close.push(start);
                end = start + run as u64;
            }
            let filled;
            (filled, out) = out.split_at_mut(close.len() * run);
            if close.len() == 1 {
                self.read_at(first, filled)?;
                continue;
            }
            window.resize((end - first) as usize, 0);
            self.read_at(first, &mut window)?;
            for (start, to) in close.iter().zip(filled.chunks_exact_mut(run)) {
                to.copy_from_slice(&window[(start - first) as usize..][..run]);
            }
        }
        Ok(())
    }
}

/// The elements of a layout in row-major order, as runs without gaps: the bytes in each run, and
/// the position of each in bytes.
pub(super) fn runs(layout: &Layout, size: usize) -> (usize, impl Iterator<Item = u64>) {
    let (mut outer, mut run) = (layout.shape.len(), 1);
    while outer > 0 && (layout.shape[outer - 1] == 1 || layout.strides[outer - 1] == run as isize) {
        outer -= 1;
        run *= layout.shape[outer];
    }
    let count = if layout.len() == 0 { 0 } else { layout.len() / run };
    let mut index = Dims::from_elem(0, outer);
    let starts = (0..count).map(move |_| {
        let steps = index.iter().zip(&layout.strides).map(|(&at, stride)| at as isize * stride);
        let start = layout.offset + steps.sum::<isize>();
        layout::advance(&mut index, &layout.shape[..outer]);
        start as u64 * size as u64
    });
    (run * size, starts)
}

/// Cuts a layout into parts of at most `most` elements, which follow each other in row-major order.
pub(super) fn pieces(layout: &Layout, most: usize) -> impl Iterator<Item = Layout> {
    chunks(&layout.shape, most).map(|chunk| layout.mapped(&IndexMap::crop(&layout.shape, &chunk)))
}

/// Writes `bytes`, in row-major order, to the elements of `layout`, which count from `start`.
pub(super) fn scatter(
    file: &File,
    start: u64,
    layout: &Layout,
    size: usize,
    bytes: &[u8],
) -> io::Result<()> {
    let (run, starts) = runs(layout, size);
    let mut runs = starts.zip(bytes.chunks_exact(run.max(1)));
    runs.try_for_each(|(position, bytes)| write_all_at(file, bytes, start + position))
}

#[cfg(unix)]
fn read_exact_at(file: &File, out: &mut [u8], position: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, out, position)
}

#[cfg(unix)]
pub(super) fn write_all_at(file: &File, bytes: &[u8], position: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::write_all_at(file, bytes, position)
}

/// Windows has only the calls that may do less than they are asked.
#[cfg(windows)]
struct Cursor<'a>(&'a File, u64);

#[cfg(windows)]
impl io::Read for Cursor<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        std::os::windows::fs::FileExt::seek_read(self.0, out, self.1)
            .inspect(|&len| self.1 += len as u64)
    }
}

#[cfg(windows)]
impl io::Write for Cursor<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        std::os::windows::fs::FileExt::seek_write(self.0, bytes, self.1)
            .inspect(|&len| self.1 += len as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(windows)]
fn read_exact_at(file: &File, out: &mut [u8], position: u64) -> io::Result<()> {
    io::Read::read_exact(&mut Cursor(file, position), out)
}

#[cfg(windows)]
pub(super) fn write_all_at(file: &File, bytes: &[u8], position: u64) -> io::Result<()> {
    io::Write::write_all(&mut Cursor(file, position), bytes)
}
