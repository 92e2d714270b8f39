//! Small downloads, whose time is all waiting.
//!
//! They go through one of the device's [readback buffers](crate::runtime::memory::Readbacks). The
//! copy to pinned memory is queued behind the work that it follows, so the host waits once, not
//! first for that work and then for the copy. A kernel can also store a tiny result there itself.

use std::mem::MaybeUninit;

use super::{Access, Work};
use crate::error::Result;
use crate::id::Site;
use crate::ir::Address;
use crate::layout::ByteRegion;
use crate::runtime::device::Allocation;
use crate::runtime::memory::READBACK_BYTES;
use crate::runtime::order::Queue;

/// The largest result that its kernel stores in a readback buffer. Scattered stores are slow there.
pub(super) const DIRECT_BYTES: usize = 1 << 10;

impl Allocation {
    /// Copies bytes to the host, after the work that writes them.
    ///
    /// # Safety
    ///
    /// As many bytes as `out` has lie in this allocation from `from` on.
    pub unsafe fn download(
        &self,
        from: Address,
        out: &mut [MaybeUninit<u8>],
        site: Site,
    ) -> Result<()> {
        let (device, bytes, to) = (self.device(), out.len(), out.as_mut_ptr());
        let first = (from - self.address()) as isize;
        let read = Access::read(self).within(ByteRegion::range(first..first + bytes as isize));
        let read = read.touching(0);
        if self.is_readback() {
            read.finish(site.op)?;
            // SAFETY: the caller's promise. The buffer is host memory whose writes are over, and no
            // array has it, so none can start.
            unsafe { to.copy_from_nonoverlapping(from as *const _, bytes) };
            return Ok(());
        }
        let work = Work::new(site, &[]).on(Queue::Download);
        let Some(buffer) =
            (bytes <= READBACK_BYTES).then(|| device.readback_buffer(site)).flatten()
        else {
            // The driver may hold its own locks while it waits, so the waiting is done here.
            read.finish(site.op)?;
            // SAFETY: the caller's promise, and the copy is over when this returns.
            return device.submit_and_wait(work.with(&[read]), |context, stream| unsafe {
                context.copy(to as Address, from, bytes, stream)
            });
        };
        let accesses = [Access::write(&buffer), read];
        // SAFETY: the caller's promise, the buffer is large enough, and both accesses are declared.
        unsafe {
            device.submit(work.with(&accesses), |context, stream| {
                context.copy(buffer.address(), from, bytes, stream)
            })?;
            buffer.download(buffer.address(), out, site)
        }
    }
}
