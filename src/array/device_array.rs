//! Making, copying and describing arrays on one device.

use std::fmt;

use super::{DeviceArray, View, transfer};
use crate::element::{self, DType, Element};
use crate::error::{Error, Result};
use crate::id::{AllocKind, Site};
use crate::layout;
use crate::runtime::{Device, Queue};

impl<T: Element> DeviceArray<T> {
    /// Zeros in the memory of `device`.
    ///
    /// A shape has at most [`MAX_RANK`](crate::MAX_RANK) axes. With none, `[]`, it holds one value.
    ///
    /// It fails with [`Error::TooLarge`] for more, or for more than 2⁶⁰ bytes, and with
    /// [`Error::OutOfMemory`] if the array does not fit.
    #[doc = crate::expr::example!(
        "assert_eq!(DeviceArray::<f32>::new(device, [2, 2])?.to_vec()?, [0.0; 4]);"
    )]
    #[track_caller]
    pub fn new(device: &Device, shape: impl AsRef<[usize]>) -> Result<Self> {
        Self::zeros(device, AllocKind::Device, shape.as_ref(), Site::here("new"))
    }

    /// Zeros in unified memory, which the host and every device of the backend can use in place.
    ///
    /// It fails as [`new`](Self::new) does, and [if unified arrays would exceed the GPU's
    /// memory](Device::set_unified_oversubscription).
    #[doc = crate::expr::example!(
        "assert_eq!(DeviceArray::<u8>::new_unified(device, [2])?.host_slice()?, [0, 0]);"
    )]
    #[track_caller]
    pub fn new_unified(device: &Device, shape: impl AsRef<[usize]>) -> Result<Self> {
        Self::zeros(device, AllocKind::Unified, shape.as_ref(), Site::here("new_unified"))
    }

    /// Zeros in pinned host memory, to and from which copies are fast and asynchronous. It fails as
    /// [`new`](Self::new) does.
    #[doc = crate::expr::example!(
        "assert_eq!(DeviceArray::<u8>::new_pinned(device, [2])?.host_slice()?, [0, 0]);"
    )]
    #[track_caller]
    pub fn new_pinned(device: &Device, shape: impl AsRef<[usize]>) -> Result<Self> {
        Self::zeros(device, AllocKind::HostPinned, shape.as_ref(), Site::here("new_pinned"))
    }

    pub(crate) fn zeros(
        device: &Device,
        kind: AllocKind,
        shape: &[usize],
        site: Site,
    ) -> Result<Self> {
        let view = View::uninit(device, kind, T::DTYPE, shape, site)?;
        transfer::zero(&view, site).map(|()| Self::from_data(view))
    }

    /// An array of any kind that is not zeroed. It fails as [`new`](Self::new) does.
    #[doc = crate::expr::example!(
        "// SAFETY: it is filled before it is read."
        "let mut x = unsafe { DeviceArray::<u8>::uninit(device, [2], AllocKind::Device)? };"
        "x.fill(7)?;"
        "assert_eq!(x.to_vec()?, [7, 7]);"
    )]
    ///
    /// # Safety
    ///
    /// Every element must be written before it is read. Until then it holds what an earlier array
    /// left, which need not be a valid `bool`.
    #[track_caller]
    pub unsafe fn uninit(
        device: &Device,
        shape: impl AsRef<[usize]>,
        kind: AllocKind,
    ) -> Result<Self> {
        View::uninit(device, kind, T::DTYPE, shape.as_ref(), Site::here("uninit"))
            .map(Self::from_data)
    }

    /// A copy of `values`, which are in row-major order, in the memory of `device`.
    ///
    /// It fails as [`new`](Self::new) does, and with [`Error::ShapeMismatch`] for another number of
    /// values than the shape has.
    #[doc = crate::expr::example!(
        "assert_eq!(DeviceArray::from_slice(device, [2, 1], &[1, 2])?.to_vec()?, [1, 2]);"
    )]
    #[track_caller]
    pub fn from_slice(device: &Device, shape: impl AsRef<[usize]>, values: &[T]) -> Result<Self> {
        let (bytes, site) = (element::as_bytes(values), Site::here("from_slice"));
        View::from_bytes(device, T::DTYPE, shape.as_ref(), bytes, site).map(Self::from_data)
    }

    /// The array's owner.
    pub fn device(&self) -> &Device {
        self.data.device()
    }

    /// The kind of memory that the array lies in.
    pub fn kind(&self) -> AllocKind {
        self.data.memory.kind()
    }

    /// Overwrites the array with as many values. It is done with them when it returns. It fails
    /// with [`Error::ShapeMismatch`] for another number of values.
    #[doc = crate::expr::example!(
        "let mut x = DeviceArray::from_slice(device, [2], &[1, 2])?;"
        "x.copy_from_slice(&[3, 4])?;"
        "assert_eq!(x.to_vec()?, [3, 4]);"
    )]
    #[track_caller]
    pub fn copy_from_slice(&mut self, values: &[T]) -> Result<()> {
        let site = Site::here("copy_from_slice");
        check_len(site.op, self.shape(), values.len())?;
        transfer::upload(&self.data, element::as_bytes(values), site)
    }

    /// Copies the array, in row-major order, into a slice of its length.
    ///
    /// It waits for the work that writes the array, and fails with [`Error::ShapeMismatch`] for
    /// another length.
    #[doc = crate::expr::example!(
        "let mut values = [0; 2];"
        "DeviceArray::full(device, [2], 7)?.copy_to_slice(&mut values)?;"
        "assert_eq!(values, [7, 7]);"
    )]
    #[track_caller]
    pub fn copy_to_slice(&self, values: &mut [T]) -> Result<()> {
        let site = Site::here("copy_to_slice");
        check_len(site.op, self.shape(), values.len())?;
        transfer::download_into(&self.data, values, site)
    }

    /// Overwrites the array with another of its shape, of any kind and on any device.
    ///
    /// It does not wait for the copy, unless both arrays are pinned. Between pinned and device
    /// memory the copy overlaps this thread's kernels.
    ///
    /// It fails with [`Error::ShapeMismatch`] for another shape.
    #[doc = crate::expr::example!(
        "let mut x = DeviceArray::from_slice(device, [2], &[1, 2])?;"
        "x.copy_from(&DeviceArray::new_pinned(device, [2])?)?;"
        "assert_eq!(x.to_vec()?, [0, 0]);"
    )]
    #[track_caller]
    pub fn copy_from(&mut self, source: &Self) -> Result<()> {
        let site = Site::here("copy_from");
        if self.shape() != source.shape() {
            return Err(Error::shapes(site.op, self.shape(), source.shape()));
        }
        transfer::copy(&self.data, &source.data, site)
    }

    /// A copy in the memory of any device, this array's own included. It fails if the copy does not
    /// fit.
    #[doc = crate::expr::example!(
        "let x = DeviceArray::from_slice(device, [2], &[1, 2])?;"
        "assert_eq!(x.to_device(&Device::host()?)?.to_vec()?, [1, 2]);"
    )]
    #[track_caller]
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        self.data.copied(device, AllocKind::Device, Site::here("to_device")).map(Self::from_data)
    }

    /// A copy with the same owner, in any kind of memory. It fails if the copy does not fit.
    #[doc = crate::expr::example!(
        "let x = DeviceArray::from_slice(device, [2], &[1, 2])?;"
        "assert_eq!(x.to_kind(AllocKind::HostPinned)?.host_slice()?, [1, 2]);"
    )]
    #[track_caller]
    pub fn to_kind(&self, kind: AllocKind) -> Result<Self> {
        self.data.copied(self.device(), kind, Site::here("to_kind")).map(Self::from_data)
    }
}

/// Checks that a slice has as many values as a valid shape.
pub(crate) fn check_len(op: &'static str, shape: &[usize], len: usize) -> Result<()> {
    match layout::count(shape) {
        needed if needed == len => Ok(()),
        needed => {
            let reason = format!("the array has {needed} elements, but the slice has {len}");
            Err(Error::misfit(op, shape, &[len], &reason))
        }
    }
}

impl View {
    /// Host values, uploaded to new device memory.
    pub(crate) fn from_bytes(
        device: &Device,
        dtype: DType,
        shape: &[usize],
        bytes: &[u8],
        site: Site,
    ) -> Result<Self> {
        layout::check_shape(site.op, shape, dtype)?;
        check_len(site.op, shape, bytes.len() / dtype.size())?;
        let view = Self::uninit_for(device, Queue::Upload, AllocKind::Device, dtype, shape, site)?;
        transfer::upload(&view, bytes, site).map(|()| view)
    }

    /// A copy of a contiguous view in new memory.
    pub(crate) fn copied(&self, device: &Device, kind: AllocKind, site: Site) -> Result<Self> {
        let queue = transfer::queue_between(kind, self.memory.kind(), device == self.device());
        let copy = Self::uninit_for(device, queue, kind, self.dtype, self.shape(), site)?;
        transfer::copy(&copy, self, site).map(|()| copy)
    }
}

/// Shows the type, shape, kind and owner, and reads no element.
impl<T: Element> fmt::Debug for DeviceArray<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(&format!("DeviceArray<{}>", T::DTYPE))
            .field("shape", &self.shape())
            .field("kind", &self.kind())
            .field("device", self.device())
            .finish()
    }
}
