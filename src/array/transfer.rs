//! Copies of contiguous views: to and from host slices, and between any two devices.

use std::mem::MaybeUninit;

use super::{View, between_devices, staging};
use crate::element::Element;
use crate::error::{Error, Result};
use crate::id::{AllocKind, Site};
use crate::ir::Address;
use crate::runtime::{Device, Queue, Reserve, Work};

pub(crate) fn zero(to: &View, site: Site) -> Result<()> {
    to.device().submit(Work::new(site, &[to.overwrite()]), |context, stream| {
        match to.bytes() {
            0 => Ok(()),
            // SAFETY: the range is the view's, and the write is declared.
            bytes => unsafe { context.zero(to.address(), bytes, stream) },
        }
    })
}

/// Fills a contiguous view from as many bytes.
pub(crate) fn upload(to: &View, bytes: &[u8], site: Site) -> Result<()> {
    assert!(to.layout.is_contiguous() && to.bytes() == bytes.len());
    let _call = site.enter();
    if bytes.is_empty() || staging::upload(to, bytes, site)? {
        return Ok(());
    }
    // The driver may hold its own locks while it waits, so the waiting is done here.
    let access = [to.overwrite().touching(0)];
    access[0].finish(site.op)?;
    // SAFETY: both ranges have `bytes.len()` bytes, and the copy is over when this returns.
    to.device().submit_and_wait(
        Work::new(site, &access).on(Queue::Upload),
        |context, stream| unsafe {
            context.copy(to.address(), bytes.as_ptr() as Address, bytes.len(), stream)
        },
    )
}

/// Copies a contiguous view into as many bytes.
pub(crate) fn download(from: &View, out: &mut [MaybeUninit<u8>], site: Site) -> Result<()> {
    assert!(from.layout.is_contiguous() && from.bytes() == out.len());
    let _call = site.enter();
    if out.is_empty() {
        return from.memory.finish(false, site.op);
    }
    if staging::download(from, out, site)? {
        return Ok(());
    }
    // SAFETY: the range is the view's.
    unsafe { from.memory.download(from.address(), out, site) }
}

pub(crate) fn download_into<T: Element>(from: &View, values: &mut [T], site: Site) -> Result<()> {
    assert_eq!(from.dtype, T::DTYPE);
    // SAFETY: the bytes are the slice's, and a download writes only values of its type to them.
    let out =
        unsafe { std::slice::from_raw_parts_mut(values.as_mut_ptr().cast(), size_of_val(values)) };
    download(from, out, site)
}

pub(crate) fn download_vec<T: Element>(from: &View, site: Site) -> Result<Vec<T>> {
    assert_eq!(from.dtype, T::DTYPE);
    // SAFETY: a download that succeeds writes every byte, with values of the view's type.
    unsafe { filled_vec(from.layout.len(), site.op, |out| download(from, out, site)) }
}

/// A vector whose bytes `fill` writes. A length that the machine cannot hold is an error.
///
/// # Safety
///
/// If `fill` succeeds, it has written `len` valid values.
pub(crate) unsafe fn filled_vec<T: Element>(
    len: usize,
    op: &'static str,
    fill: impl FnOnce(&mut [MaybeUninit<u8>]) -> Result<()>,
) -> Result<Vec<T>> {
    let mut values = reserved_vec::<T>(len, op)?;
    // SAFETY: the capacity is at least `len` values, and any byte may be uninitialised.
    let out =
        unsafe { std::slice::from_raw_parts_mut(values.as_mut_ptr().cast(), len * size_of::<T>()) };
    #[cfg(target_os = "linux")]
    staging::prefer_huge_pages(out);
    fill(out)?;
    // SAFETY: the caller's promise.
    unsafe { values.set_len(len) };
    Ok(values)
}

/// An empty vector with room for `len` values, or an error if the machine cannot hold them.
pub(crate) fn reserved_vec<T>(len: usize, op: &'static str) -> Result<Vec<T>> {
    let (mut values, bytes) = (Vec::new(), len.saturating_mul(size_of::<T>()));
    if bytes > crate::backend::host::physical_memory() || values.try_reserve_exact(len).is_err() {
        let reason = format!("{len} values, {bytes} bytes, do not fit in this machine's memory");
        return Err(Error::too_large(op, reason));
    }
    Ok(values)
}

/// The stream on which a copy between these kinds of memory runs.
pub(super) fn queue_between(to: AllocKind, from: AllocKind, same_device: bool) -> Queue {
    match (to, from) {
        (AllocKind::HostPinned, _) => Queue::Download,
        (_, AllocKind::HostPinned) => Queue::Upload,
        (AllocKind::Device, AllocKind::Device) if !same_device => Queue::Upload,
        _ => Queue::Compute,
    }
}

/// Copies between contiguous views of one size that do not overlap, wherever they lie.
/// Within one backend it does not wait.
pub(crate) fn copy(to: &View, from: &View, site: Site) -> Result<()> {
    let _call = site.enter();
    copy_with(to, from, None, site)
}

/// The same, where any buffers on the way come from a reserve.
pub(crate) fn copy_with(
    to: &View,
    from: &View,
    reserve: Option<&Reserve>,
    site: Site,
) -> Result<()> {
    let bytes = from.bytes();
    assert!(to.layout.is_contiguous() && from.layout.is_contiguous() && to.bytes() == bytes);
    if bytes == 0 {
        return Ok(());
    }
    let (target, source) = (to.device(), from.device());
    let queues = !reserve.is_some_and(Reserve::is_rehearsing);
    let reaches_both =
        |device: &&Device| device.reaches(&to.memory) && device.reaches(&from.memory);
    match [target, source].into_iter().find(reaches_both) {
        Some(device) if queues => {
            let queue = queue_between(to.memory.kind(), from.memory.kind(), true);
            copy_on(device, queue, to, from, site)?;
        }
        Some(_) => {}
        None => between_devices::copy(to, from, reserve, site)?,
    }
    if queues && target != source {
        target.count_received(bytes);
    }
    Ok(())
}

/// The same on one of this thread's streams of a device that reaches both views.
pub(crate) fn copy_on(
    device: &Device,
    queue: Queue,
    to: &View,
    from: &View,
    site: Site,
) -> Result<()> {
    assert_eq!(to.bytes(), from.bytes());
    let accesses = [to.overwrite(), from.access(false)];
    let accesses = accesses.map(|access| access.touching(0));
    // SAFETY: both ranges are the views', and both accesses are declared.
    device.submit(Work::new(site, &accesses).on(queue), |context, stream| unsafe {
        context.copy(to.address(), from.address(), from.bytes(), stream)
    })
}
