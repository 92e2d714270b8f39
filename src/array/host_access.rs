//! Unified and pinned arrays as seen from the host, and hints about where their pages lie.

use super::{DeviceArray, View};
use crate::backend::Advice;
use crate::element::Element;
use crate::error::{Error, Result};
use crate::id::{AllocKind, Site};
use crate::runtime::{Device, Work};

impl<T: Element> DeviceArray<T> {
    /// The elements of a unified or pinned array, in place. It waits for the work that writes this
    /// array, not for the whole device. It fails with [`Error::WrongKind`] for an array in device
    /// memory.
    #[doc = crate::expr::example!(
        "let mut x = DeviceArray::<i32>::new_unified(device, [2])?;"
        "x.fill(7)?;"
        "assert_eq!(x.host_slice()?, [7, 7]);"
    )]
    pub fn host_slice(&self) -> Result<&[T]> {
        self.host_slice_for("host_slice")
    }

    pub(crate) fn host_slice_for(&self, op: &'static str) -> Result<&[T]> {
        let start = self.data.on_host(false, op)?;
        // SAFETY: the elements are contiguous and initialised, their writes are over, and no new
        // write can start while `self` is borrowed.
        Ok(unsafe { std::slice::from_raw_parts(start.cast(), self.len()) })
    }

    /// The same for writing. It also waits for the work that reads the array. It fails as
    /// [`host_slice`](Self::host_slice) does.
    #[doc = crate::expr::example!(
        "let mut x = DeviceArray::<i32>::new_pinned(device, [2])?;"
        "x.host_slice_mut()?[1] = 7;"
        "assert_eq!(x.to_vec()?, [0, 7]);"
    )]
    pub fn host_slice_mut(&mut self) -> Result<&mut [T]> {
        self.host_slice_mut_for("host_slice_mut")
    }

    pub(crate) fn host_slice_mut_for(&mut self, op: &'static str) -> Result<&mut [T]> {
        let start = self.data.on_host(true, op)?;
        // SAFETY: as above, and no use of any sort can start while `self` is borrowed mutably.
        Ok(unsafe { std::slice::from_raw_parts_mut(start.cast(), self.len()) })
    }

    /// Starts moving a unified array's pages to `device`, ahead of this thread's next work there.
    ///
    /// It fails with [`Error::WrongKind`] unless the array is unified, and with
    /// [`Error::WrongDevice`] for a device of another backend.
    #[doc = crate::expr::example!(
        "let x = DeviceArray::<f32>::new_unified(device, [2])?;"
        "x.prefetch(device)?;"
        "assert_eq!(x.sum(..).item()?, 0.0);"
    )]
    #[track_caller]
    pub fn prefetch(&self, device: &Device) -> Result<()> {
        self.data.advise(device, Advice::PrefetchToDevice, Site::here("prefetch"))
    }

    /// Starts moving a unified array's pages to the host. It fails with [`Error::WrongKind`] unless
    /// the array is unified.
    #[doc = crate::expr::example!(
        "let x = DeviceArray::<f32>::new_unified(device, [2])?;"
        "x.prefetch_to_host()?;"
        "assert_eq!(x.host_slice()?, [0.0; 2]);"
    )]
    #[track_caller]
    pub fn prefetch_to_host(&self) -> Result<()> {
        self.data.advise(self.device(), Advice::PrefetchToHost, Site::here("prefetch_to_host"))
    }

    /// Says that a unified array is seldom written. Each device that reads it then keeps a copy of
    /// its pages, instead of taking them from the others; writes cost more. It fails with
    /// [`Error::WrongKind`] unless the array is unified.
    #[doc = crate::expr::example!(
        "let x = DeviceArray::<f32>::new_unified(device, [2])?;"
        "x.set_read_mostly(true)?;"
        "assert_eq!(x.sum(..).item()?, 0.0);"
    )]
    #[track_caller]
    pub fn set_read_mostly(&self, read_mostly: bool) -> Result<()> {
        let site = Site::here("set_read_mostly");
        self.data.advise(self.device(), Advice::ReadMostly(read_mostly), site)?;
        self.data.memory.note_advice();
        Ok(())
    }
}

impl View {
    /// The host's pointer to the first element, once the host may read or write there.
    fn on_host(&self, write: bool, op: &'static str) -> Result<*mut u8> {
        let kind = self.memory.kind();
        if !kind.is_host_visible() {
            return Err(Error::WrongKind { op, kind, needed: "unified or host-pinned" });
        }
        self.access(write).finish(op)?;
        Ok(self.address() as *mut u8)
    }

    fn advise(&self, device: &Device, advice: Advice, site: Site) -> Result<()> {
        let kind = self.memory.kind();
        if kind != AllocKind::Unified {
            return Err(Error::WrongKind { op: site.op, kind, needed: "unified" });
        }
        device.submit(Work::new(site, &[self.access(false)]), |context, stream| {
            match self.bytes() {
                0 => Ok(()),
                // SAFETY: the range is this contiguous view's, in unified memory.
                bytes => unsafe { context.advise(self.address(), bytes, advice, stream) },
            }
        })
    }
}
