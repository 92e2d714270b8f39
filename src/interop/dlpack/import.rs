//! Taking over a DLPack producer's memory.

use std::ffi::c_void;

use super::{DlpackTensor, abi, check_primary};
use crate::array::{DeviceArray, View};
use crate::element::{DType, Element};
use crate::error::{Error, Result};
use crate::expr::Expr;
use crate::graph::Node;
use crate::id::{AllocKind, Backend, Site};
use crate::interop::Refused;
use crate::interop::foreign::{Claim, raw_stream};
use crate::ir::Address;
use crate::layout::{self, Dims, Layout, MAX_RANK};
use crate::runtime::Device;

impl<T: Element> Expr<'static, T> {
    /// Takes over a tensor for reading, with any strides and without a copy.
    ///
    /// `stream` is the `CUstream` on which the tensor is ready, which in Python is the one given to
    /// `__dlpack__`; null and 1 are the legacy default stream. Work on the result follows that
    /// stream, and this call does not wait. `None`, or -1, says that the tensor is ready now.
    ///
    /// The tensor's deleter runs on a background thread, once the result is dropped and its work
    /// is over. The checks are those of [`DeviceArray::from_raw`], but the kind is taken from the
    /// driver. A refused tensor is given back in the error.
    ///
    /// # Safety
    ///
    /// The tensor describes valid elements, which nothing else writes while work here reads them.
    /// `stream` is a live stream of the device's context.
    #[track_caller]
    pub unsafe fn from_dlpack(
        device: &Device,
        tensor: DlpackTensor,
        stream: Option<*mut c_void>,
    ) -> Result<Self, Refused<DlpackTensor>> {
        // SAFETY: the caller's promise.
        let view = unsafe { import(device, tensor, T::DTYPE, false, stream) }?;
        Ok(Self::new(Ok(Node::array(view))))
    }
}

impl<T: Element> DeviceArray<T> {
    /// [`Expr::from_dlpack`] for reading and writing. It refuses a tensor that is read-only, or
    /// not row-major and contiguous.
    ///
    /// # Safety
    ///
    /// That of [`Expr::from_dlpack`], and nothing else reads the elements while work here writes.
    #[track_caller]
    pub unsafe fn from_dlpack(
        device: &Device,
        tensor: DlpackTensor,
        stream: Option<*mut c_void>,
    ) -> Result<Self, Refused<DlpackTensor>> {
        // SAFETY: the caller's promise.
        unsafe { import(device, tensor, T::DTYPE, true, stream) }.map(Self::from_data)
    }
}

const OP: &str = "from_dlpack";

/// # Safety
///
/// That of the public functions.
#[track_caller]
unsafe fn import(
    device: &Device,
    tensor: DlpackTensor,
    dtype: DType,
    as_array: bool,
    stream: Option<*mut c_void>,
) -> Result<View, Refused<DlpackTensor>> {
    match claim(device, &tensor, dtype, as_array, Site::here(OP)) {
        // SAFETY: the caller's promise.
        Ok(claim) => unsafe { claim.adopt(tensor, stream.map(raw_stream)) },
        Err(error) => Err(Refused::new(error, tensor)),
    }
}

fn claim<'a>(
    device: &'a Device,
    managed: &DlpackTensor,
    dtype: DType,
    as_array: bool,
    site: Site,
) -> Result<Claim<'a>> {
    let (tensor, read_only) = managed.description(OP)?;
    if tensor.dtype != abi::DataType::of(dtype) {
        let reason = format!("the tensor holds {}, not {dtype}", tensor.dtype.name());
        return Err(Error::invalid(OP, reason));
    }
    let kind = declared_kind(device, &tensor)?;
    // SAFETY: a live tensor has `ndim` lengths, and as many strides if it has any.
    let mut layout = unsafe { read_layout(&tensor, dtype) }?;
    if as_array {
        if read_only || !layout.is_contiguous() {
            let (shape, strides) = (&layout.shape[..], &layout.strides[..]);
            let problem = match read_only {
                true => "is read-only".to_owned(),
                false => format!("of shape {shape:?} and strides {strides:?} is not row-major"),
            };
            return Err(Error::invalid(
                OP,
                format!("the tensor {problem}; use `Expr::from_dlpack`"),
            ));
        }
        layout = Layout::contiguous(&layout.shape);
    }
    // Null stays null, and so does an address that overflows; an empty tensor needs none.
    let data = tensor.data as Address;
    let address = data.checked_add(tensor.byte_offset).filter(|_| data != 0).unwrap_or(0);
    let mut claim = Claim::new(device, address, dtype, layout, kind, site)?;
    if device.backend() == Backend::Cuda && kind.is_host_visible() && !claim.kind.is_host_visible()
    {
        let reason = format!("the tensor claims {kind} memory, but {address:#x} is device memory");
        return Err(Error::invalid(OP, reason));
    }
    claim.read_only = read_only;
    Ok(claim)
}

/// The kind of memory that the tensor says it is in, if that suits the device.
fn declared_kind(device: &Device, tensor: &abi::Tensor) -> Result<AllocKind> {
    check_primary(device, OP)?;
    let id = device.id();
    let place = match (tensor.device_type, id.backend) {
        (abi::CUDA, Backend::Cuda) if tensor.device_id == id.ordinal as i32 => {
            return Ok(AllocKind::Device);
        }
        (abi::CPU, Backend::Host) | (abi::CUDA_MANAGED, Backend::Cuda) => {
            return Ok(AllocKind::Unified);
        }
        // Some producers call pinned memory the CPU's. The driver will know.
        (abi::CPU | abi::CUDA_HOST, _) => return Ok(AllocKind::HostPinned),
        (abi::CUDA, _) => format!("on GPU {}", tensor.device_id),
        (abi::CUDA_MANAGED, _) => "in managed memory".to_owned(),
        (other, _) => format!("on DLPack device type {other}"),
    };
    Err(Error::invalid(OP, format!("the tensor lies {place}, which {id} cannot use")))
}

/// The tensor's layout, whose extent is within the limit on shapes.
///
/// # Safety
///
/// Its `shape` and `strides` are each null, or point to `ndim` numbers.
unsafe fn read_layout(tensor: &abi::Tensor, dtype: DType) -> Result<Layout> {
    let ndim = match usize::try_from(tensor.ndim) {
        Ok(0) => return Ok(Layout::contiguous(&[])),
        Ok(ndim) if ndim > MAX_RANK => {
            let reason = format!("{ndim} axes are more than the limit of {MAX_RANK}");
            return Err(Error::too_large(OP, reason));
        }
        Ok(ndim) if !tensor.shape.is_null() => ndim,
        _ => {
            let reason = format!("the tensor has {} axes, and no shape for them", tensor.ndim);
            return Err(Error::invalid(OP, reason));
        }
    };
    // SAFETY: the caller's promise.
    let lengths = unsafe { std::slice::from_raw_parts(tensor.shape, ndim) };
    let Ok(shape) = lengths.iter().map(|&len| usize::try_from(len)).collect::<Result<Dims, _>>()
    else {
        return Err(Error::invalid(OP, format!("shape {lengths:?} has a negative length")));
    };
    layout::check_shape(OP, &shape, dtype)?;
    let mut layout = Layout::contiguous(&shape);
    if tensor.strides.is_null() || layout.len() == 0 {
        return Ok(layout);
    }

    // SAFETY: the caller's promise.
    let strides = unsafe { std::slice::from_raw_parts(tensor.strides, ndim) };
    let mut span = 1_usize;
    // The stride of an axis of length 1 means nothing, and producers leave anything there.
    for axis in (0..ndim).filter(|&axis| shape[axis] > 1) {
        let stride = signed(strides[axis], dtype.size());
        span = span.saturating_add(stride.unsigned_abs().saturating_mul(shape[axis] - 1));
        layout.strides[axis] = stride;
    }
    layout::check_shape(OP, &[span], dtype).map(|()| layout).map_err(|_| {
        let reason = format!("shape {lengths:?} and strides {strides:?} span over 2^60 bytes");
        Error::too_large(OP, reason)
    })
}

/// Some releases of CuPy divide a negative stride by the element size as if unsigned. The result
/// is far past the limit on real strides, so it can be told apart and undone.
fn signed(stride: i64, size: usize) -> isize {
    match u64::try_from(stride).ok().and_then(|stride| stride.checked_mul(size as u64)) {
        Some(bytes) => bytes as isize / size as isize,
        None => stride as isize,
    }
}
