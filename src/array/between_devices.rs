//! Copies of contiguous views where neither device can use the other's memory in place.

use std::ops::Range;
use std::sync::Arc;

use super::transfer::{self, copy_on};
use super::{View, staging};
use crate::element::DType;
use crate::error::Result;
use crate::id::{AllocKind, Site};
use crate::layout::Layout;
use crate::runtime::{Allocation, Queue, Reserve, Route};

/// How much passes through a mapped buffer at once: enough that the link sets the pace.
const MAPPED_CHUNK: usize = 16 << 20;

pub(super) fn copy(to: &View, from: &View, reserve: Option<&Reserve>, site: Site) -> Result<()> {
    let queues = !reserve.is_some_and(Reserve::is_rehearsing);
    if to.device().backend() != from.device().backend() {
        // Neither backend can wait for the other, nor use its pinned memory.
        return chunks(from, staging::CHUNK).filter(|_| queues).try_for_each(|range| {
            let values = transfer::download_vec::<u8>(&from.byte_range(range.clone()), site)?;
            transfer::upload(&to.byte_range(range), &values, site)
        });
    }
    let is_mapped = to.memory.is_mapped_to_peers() && from.memory.is_mapped_to_peers();
    match to.device().route_to(from.device(), site)? {
        Route::ViaHost => via_host(to, from, reserve, site),
        // There may be no room for mapped buffers later, and a reserve has no use for a fallback.
        Route::PeerAccess if reserve.is_some() && !is_mapped => via_host(to, from, reserve, site),
        _ if !queues => Ok(()),
        // SAFETY: that is the route.
        Route::SameHardware => unsafe { direct(to, from, site) },
        // SAFETY: the route is that of peer access, and both ends are mapped.
        Route::PeerAccess if is_mapped => unsafe { direct(to, from, site) },
        Route::PeerAccess => through_mapped_buffers(to, from, site),
    }
}

fn chunks(view: &View, size: usize) -> impl ExactSizeIterator<Item = Range<usize>> + use<> {
    let bytes = view.bytes();
    (0..bytes).step_by(size).map(move |start| start..bytes.min(start + size))
}

/// The first `len` bytes of a buffer.
fn front(buffer: &Arc<Allocation>, len: usize) -> View {
    View { memory: buffer.clone(), dtype: DType::U8, layout: Layout::contiguous(&[len]) }
}

/// # Safety
///
/// The devices are on the same hardware, or have peer access and both views' memory is mapped.
unsafe fn direct(to: &View, from: &View, site: Site) -> Result<()> {
    let ends = [to, from].map(|view| (&*view.memory, view.address()));
    // SAFETY: the caller's promise, and both ranges are the views'.
    unsafe { to.device().copy_from_peer(ends[0], ends[1], from.bytes(), site) }
}

/// Memory from before its GPU had a peer, or from other code, is not mapped. At such an end the
/// data passes through a mapped buffer on the same GPU, which is several times faster than a link.
fn through_mapped_buffers(to: &View, from: &View, site: Site) -> Result<()> {
    let buffers = |end: &View, most: usize| -> Option<Vec<_>> {
        let count = if end.memory.is_mapped_to_peers() { 0 } else { most };
        let buffer = |_| {
            let bytes = end.bytes().min(MAPPED_CHUNK);
            let buffer = end.device().allocate_buffer(AllocKind::Device, bytes, site);
            buffer.filter(|buffer| buffer.is_mapped_to_peers())
        };
        chunks(end, MAPPED_CHUNK).take(count).map(buffer).collect()
    };
    // The source fills one buffer while the other crosses. The target's steps share a stream.
    let (Some(outgoing), Some(incoming)) = (buffers(from, 2), buffers(to, 1)) else {
        return via_host(to, from, None, site);
    };
    for (at, range) in chunks(from, MAPPED_CHUNK).enumerate() {
        let (source, target) = (from.byte_range(range.clone()), to.byte_range(range.clone()));
        let [leaving, arriving] = [outgoing.get(at % 2), incoming.first()]
            .map(|buffer| Some(front(buffer?, range.len())));
        if let Some(leaving) = &leaving {
            copy_on(from.device(), Queue::Download, leaving, &source, site)?;
        }
        // SAFETY: the route is that of peer access, and each end is mapped or is a mapped buffer.
        unsafe {
            direct(arriving.as_ref().unwrap_or(&target), leaving.as_ref().unwrap_or(&source), site)?
        };
        if let Some(arriving) = &arriving {
            copy_on(to.device(), Queue::Upload, &target, arriving, site)?;
        }
    }
    Ok(())
}

/// Through pinned buffers: the source fills one while the target drains another.
fn via_host(to: &View, from: &View, reserve: Option<&Reserve>, site: Site) -> Result<()> {
    let (owner, kind, bytes) =
        (to.device(), AllocKind::HostPinned, from.bytes().min(staging::CHUNK));
    let buffer = |_| {
        let cached = reserve.is_none().then(|| owner.allocate_buffer(kind, bytes, site)).flatten();
        cached.map_or_else(
            || Reserve::allocate(reserve, owner, (kind, bytes), Queue::Upload, site),
            Ok,
        )
    };
    let buffers = chunks(from, staging::CHUNK).take(2).map(buffer).collect::<Result<Vec<_>>>()?;
    if reserve.is_some_and(Reserve::is_rehearsing) {
        return Ok(());
    }
    for (buffer, range) in buffers.iter().cycle().zip(chunks(from, staging::CHUNK)) {
        let buffer = front(buffer, range.len());
        copy_on(from.device(), Queue::Download, &buffer, &from.byte_range(range.clone()), site)?;
        copy_on(to.device(), Queue::Upload, &to.byte_range(range), &buffer, site)?;
    }
    Ok(())
}
