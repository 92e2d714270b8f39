//! Large copies in chunks, through pinned buffers.
//!
//! The driver copies ordinary memory through one buffer on one thread, at a fraction of the bus's
//! speed. Here several threads each fill one buffer while the device drains another.

use std::mem::MaybeUninit;
use std::sync::Arc;

use once_cell::sync::Lazy;

use super::View;
use crate::backend::Heap;
use crate::error::Result;
use crate::id::{AllocKind, Site};
use crate::runtime::{Access, Allocation, PINNED_CHUNK as CHUNK, Queue, Work};
use crate::sync::Mutex;

/// A thread and its two buffers pay off only for this many bytes.
const PER_THREAD: usize = 4 * CHUNK;

static THREADS: Lazy<usize> =
    Lazy::new(|| std::thread::available_parallelism().map_or(1, |cores| cores.get().min(8)));

type Buffers = [Arc<Allocation>; 2];

/// Uploads through buffers, or returns `false` if the copy is small or they cannot be had.
pub(super) fn upload(to: &View, bytes: &[u8], site: Site) -> Result<bool> {
    let work = Work::new(site, &[]).on(Queue::Upload);
    share(to, site, bytes.chunks(CHUNK), |buffers, next| {
        for (buffer, (at, chunk)) in buffers.iter().cycle().zip(next) {
            buffer.finish(true, site.op)?;
            // SAFETY: the buffer has `CHUNK` bytes, is this thread's alone, and is idle.
            unsafe {
                std::ptr::copy_nonoverlapping(
                    chunk.as_ptr(),
                    buffer.address() as *mut u8,
                    chunk.len(),
                )
            };
            let accesses = [to.overwrite().touching(0), Access::read(buffer)];
            // SAFETY: the chunk lies inside the view, and both accesses are declared.
            to.device().submit(work.with(&accesses), |context, stream| unsafe {
                context.copy(to.address() + at, buffer.address(), chunk.len(), stream)
            })?;
        }
        // The next transfer can then reuse the buffers; new ones cost a millisecond a MiB.
        buffers.iter().try_for_each(|buffer| buffer.finish(true, site.op))
    })
}

/// Downloads through buffers, or returns `false` if the copy is small or they cannot be had.
pub(super) fn download(from: &View, out: &mut [MaybeUninit<u8>], site: Site) -> Result<bool> {
    if out.len() < PER_THREAD {
        return Ok(false);
    }
    from.access(false).finish(site.op)?;
    let work = Work::new(site, &[]).on(Queue::Download);
    let drain = |(buffer, chunk): (&Arc<Allocation>, &mut [MaybeUninit<u8>])| {
        buffer.finish(false, site.op)?;
        // SAFETY: the buffer has `CHUNK` bytes, is this thread's alone, and has been filled.
        unsafe {
            std::ptr::copy_nonoverlapping(
                buffer.address() as *const _,
                chunk.as_mut_ptr(),
                chunk.len(),
            )
        };
        Ok(())
    };
    share(from, site, out.chunks_mut(CHUNK), |buffers, next| {
        let mut filling = None;
        for (buffer, (at, chunk)) in buffers.iter().cycle().zip(next) {
            let accesses = [Access::write(buffer), from.access(false).touching(0)];
            // SAFETY: the chunk lies inside the view, and both accesses are declared.
            from.device().submit(work.with(&accesses), |context, stream| unsafe {
                context.copy(buffer.address(), from.address() + at, chunk.len(), stream)
            })?;
            filling.replace((buffer, chunk)).map_or(Ok(()), drain)?;
        }
        filling.map_or(Ok(()), drain)
    })
}

/// Runs `worker` on several threads, which draw chunks, each with its offset, until none is left.
fn share<C: Send>(
    view: &View,
    site: Site,
    chunks: impl Iterator<Item = C> + Send,
    worker: impl Fn(&Buffers, &mut dyn Iterator<Item = (u64, C)>) -> Result<()> + Sync,
) -> Result<bool> {
    if view.memory.kind() == AllocKind::HostPinned {
        return Ok(false);
    }
    let spare = || view.device().allocate_spare(Heap::Pinned, CHUNK, site);
    let pairs = std::iter::from_fn(|| Some([spare()?, spare()?]));
    let pairs: Vec<Buffers> = pairs.take((view.bytes() / PER_THREAD).min(*THREADS)).collect();
    let Some((own, others)) = pairs.split_first() else { return Ok(false) };

    let chunks = Mutex::new((0..).step_by(CHUNK).zip(chunks));
    let next = || chunks.lock().next();
    let run = |buffers: &Buffers| worker(buffers, &mut std::iter::from_fn(&next));
    std::thread::scope(|scope| {
        // A thread that cannot start leaves its chunks to the others.
        let start =
            |buffers| std::thread::Builder::new().spawn_scoped(scope, move || run(buffers)).ok();
        let threads: Vec<_> = others.iter().filter_map(start).collect();
        let mut result = run(own);
        for thread in threads {
            result =
                result.and(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        result.map(|()| true)
    })
}

/// Asks for huge pages for new memory. Faulting in small ones takes longer than the copy.
#[cfg(target_os = "linux")]
pub(super) fn prefer_huge_pages(memory: &mut [MaybeUninit<u8>]) {
    if memory.len() >= PER_THREAD {
        const HUGE_PAGE: usize = 2 << 20;
        let skipped = memory.as_ptr().addr().next_multiple_of(HUGE_PAGE) - memory.as_ptr().addr();
        let pages = &mut memory[skipped..];
        // SAFETY: the range lies inside `memory`. The advice changes no contents, and may fail.
        unsafe {
            libc::madvise(
                pages.as_mut_ptr().cast(),
                pages.len() / HUGE_PAGE * HUGE_PAGE,
                libc::MADV_HUGEPAGE,
            )
        };
    }
}
