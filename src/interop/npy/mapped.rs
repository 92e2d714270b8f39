//! Writes to one file that really run side by side, on Linux.
//!
//! Local file systems let one `pwrite` at a time into a file's page cache, so more threads write no
//! faster than one. Stores to a mapping take no such lock. But if the disk fails under one, or
//! another program cuts the file short, the process is killed by SIGBUS. So this process never
//! touches the mapping itself. It has the kernel copy into it, with `process_vm_writev`, which
//! returns an error instead.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use memmap2::{Advice, MmapOptions, MmapRaw, UncheckedAdvice};
use rayon::prelude::*;

use super::positional::{PIECE, write_all_at};
use crate::sync::Mutex;

/// How much of the file is mapped at once. A mapping of all of it would need page tables that grow
/// with the file, and one for each write would make the threads wait for each other again.
const WINDOW: u64 = 256 * PIECE as u64;

/// The way to write a file whose blocks have been allocated.
#[derive(Default)]
pub(super) struct MappedWrites {
    /// The latest window, and where it starts.
    window: Mutex<Option<(u64, Arc<MmapRaw>)>>,
    /// Whether a thread is in `pwrite`. That takes less time than a mapping does, so one always may.
    is_in_pwrite: AtomicBool,
}

impl MappedWrites {
    /// Allocates the disk's blocks for a file of `len` bytes, and says whether it gains from mappings.
    /// On a network's file system they would be slower than plain writes.
    ///
    /// Only a lack of space is an error: where blocks cannot be allocated now, the writes do it.
    pub fn reserve(file: &File, len: u64) -> io::Result<Option<Self>> {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        // SAFETY: the descriptor is open, and the call takes no pointer.
        if unsafe { libc::fallocate(file.as_raw_fd(), 0, 0, len as libc::off_t) } != 0 {
            let error = io::Error::last_os_error();
            let is_full = [StorageFull, QuotaExceeded, FileTooLarge].contains(&error.kind());
            return if is_full { Err(error) } else { Ok(None) };
        }
        // SAFETY: zeros are a valid `statfs`, and the call writes only to it.
        let kind = unsafe {
            let mut about: libc::statfs = std::mem::zeroed();
            libc::fstatfs(file.as_raw_fd(), &mut about);
            about.f_type as u32
        };
        // These are ext4, XFS, tmpfs, and the overlays of containers.
        let local = [0xef53, 0x5846_5342, 0x0102_1994, 0x794c_7630];
        Ok(local.contains(&kind).then(Self::default))
    }

    /// Shares a write among the threads of the current rayon pool, a huge page of the file to each.
    pub fn write_in_parallel(&self, file: &File, bytes: &[u8], position: u64) -> io::Result<()> {
        let aligned = position.next_multiple_of(PIECE as u64);
        let (head, rest) = bytes.split_at(bytes.len().min((aligned - position) as usize));
        let rest = rest.par_chunks(PIECE).enumerate();
        let rest = rest.map(|(at, piece)| (piece, aligned + at as u64 * PIECE as u64));
        let pieces = rayon::iter::once((head, position)).chain(rest);
        pieces.try_for_each(|(piece, position)| self.write(file, piece, position))
    }

    /// Writes bytes that cross no multiple of `PIECE` in the file.
    fn write(&self, file: &File, bytes: &[u8], position: u64) -> io::Result<()> {
        // A `pwrite` of less than a piece would keep the rest of it from being one huge page.
        if bytes.len() == PIECE && !self.is_in_pwrite.swap(true, Relaxed) {
            let written = write_all_at(file, bytes, position);
            self.is_in_pwrite.store(false, Relaxed);
            return written;
        }
        // A copy that fails does not say why. The plain write does, if it fails too.
        self.copy(file, bytes, position).or_else(|_| write_all_at(file, bytes, position))
    }

    fn copy(&self, file: &File, bytes: &[u8], position: u64) -> io::Result<()> {
        let (offset, len) = ((position % WINDOW) as usize, bytes.len());
        let window = self.window(file, position - offset as u64)?;
        assert!(offset + len <= window.len());
        let from = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: len };
        let to =
            libc::iovec { iov_base: window.as_mut_ptr().wrapping_add(offset).cast(), iov_len: len };
        // SAFETY: the call reads `bytes`, and writes within the window, to which there is no reference.
        if unsafe { libc::process_vm_writev(libc::getpid(), &from, 1, &to, 1, 0) } != len as isize {
            return Err(io::ErrorKind::WriteZero.into());
        }
        // SAFETY: the mapping is shared, so the bytes stay in the page cache. They only stop counting
        // as this process's memory.
        unsafe { window.unchecked_advise_range(UncheckedAdvice::DontNeed, offset, len) }
    }

    fn window(&self, file: &File, start: u64) -> io::Result<Arc<MmapRaw>> {
        let mut latest = self.window.lock();
        if let Some((_, window)) = latest.as_ref().filter(|latest| latest.0 == start) {
            return Ok(window.clone());
        }
        let window = MmapOptions::new().offset(start).len(WINDOW as usize).map_raw(file)?;
        // Where the kernel has no huge pages, small ones do the same more slowly.
        let _ = window.advise(Advice::HugePage);
        Ok(latest.insert((start, Arc::new(window))).1.clone())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn bytes_arrive_in_each_window_and_a_file_that_is_cut_short_kills_nobody() -> io::Result<()> {
        let (file, writes) = (tempfile::tempfile()?, MappedWrites::default());
        file.set_len(WINDOW + 3)?;
        for (bytes, position) in [(&b"def"[..], WINDOW), (b"bc", WINDOW - 2), (b"a", WINDOW - 3)] {
            writes.write(&file, bytes, position)?;
        }
        let mut read = [0; 7];
        file.read_exact_at(&mut read, WINDOW - 4)?;
        assert_eq!(&read, b"\0abcdef");

        file.set_len(0)?;
        assert!(writes.copy(&file, b"x", 1 << 20).is_err());
        Ok(())
    }
}
