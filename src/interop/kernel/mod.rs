//! Users' own kernels, and other CUDA libraries, on our arrays and streams.

mod arguments;
mod grid;

use std::ffi::{CString, c_void};
use std::fmt;
use std::sync::Arc;

use arguments::CallArguments;
pub use arguments::{Arguments, ByValue, STRIDED_HEADER, Strided};
pub use grid::Grid;

use crate::backend::foreign::Code;
use crate::error::{Error, Result};
use crate::id::Site;
use crate::runtime::{Device, UserModule, Work};

/// Your own CUDA kernels, for any CUDA device. Clones are the same module.
///
/// It is compiled once for each kind of GPU, and loaded once on each device, at first use there.
/// It keeps no device alive, and can be dropped while its kernels run.
///
/// ```
/// use ndcuda::prelude::*;
/// use ndcuda::{Backend, Grid, Module};
///
/// let module = Module::from_source(
///     r#"extern "C" __global__ void axpy(float a, const float* x, float* y, size_t n) {
///         size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
///         if (i < n) y[i] += a * x[i];
///     }"#,
/// );
/// let device = &Devices::all()?[0];
/// let x = DeviceArray::from_slice(device, [2], &[1.0_f32, 2.0])?;
/// let mut y = DeviceArray::<f32>::new(device, [2])?;
/// if device.backend() == Backend::Cuda {
///     let n = x.len();
///     // SAFETY: the arguments have the kernel's types, and it stays within `n` elements.
///     unsafe { module.launch(device, "axpy", Grid::covering(n), (3.0_f32, &x, &mut y, n))? };
///     assert_eq!(y.to_vec()?, [3.0, 6.0]);
/// }
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Module(Arc<UserModule>);

impl Module {
    /// CUDA C++17 for NVRTC, which has no standard headers. Declare kernels `extern "C"`. Mistakes
    /// in it show when it is [loaded](Self::load).
    pub fn from_source(source: &str) -> Self {
        Self::from_source_with(source, &[])
    }

    /// The same with options for NVRTC, such as `-DTILE=16`, `--use_fast_math` or `-Ifolder`.
    /// The architecture is chosen for each GPU.
    pub fn from_source_with(source: &str, options: &[&str]) -> Self {
        // The compiler's log should give the user's own line numbers.
        let text = format!("{STRIDED_HEADER}#line 1\n{source}");
        let options = options.iter().map(|&option| option.to_owned()).collect();
        Self::new(Code::Source { text, options, images: Default::default() })
    }

    /// PTX, which the driver compiles when it is [loaded](Self::load). It fails if the text holds
    /// a zero byte.
    pub fn from_ptx(ptx: &str) -> Result<Self> {
        let text = CString::new(ptx.trim_end_matches('\0')).map_err(|error| {
            let reason = format!("the PTX has a zero at byte {}", error.nul_position());
            Error::invalid("from_ptx", reason)
        })?;
        Ok(Self::new(Code::Ptx(text)))
    }

    /// A CUBIN, which loads only on the kind of GPU that it was compiled for.
    ///
    /// # Safety
    ///
    /// It must be a compiler's output, as the driver trusts the offsets in it. A file of another
    /// sort, or one that is cut off, is refused.
    pub unsafe fn from_cubin(image: &[u8]) -> Result<Self> {
        let reason = match elf_len(image) {
            Some(len) if len <= image.len() as u64 => {
                return Ok(Self::new(Code::Cubin(image.into())));
            }
            Some(len) => format!("the CUBIN is cut off: it has {} of {len} bytes", image.len()),
            None => format!("these {} bytes are not a CUBIN: they have no ELF header", image.len()),
        };
        Err(Error::invalid("from_cubin", reason))
    }

    fn new(code: Code) -> Self {
        Self(Arc::new(UserModule::new(code)))
    }

    /// Compiles and loads the module now, rather than at its first launch on `device`.
    ///
    /// Bad code is [`Error::Compile`], with the compiler's log. A host device is
    /// [`Error::Unsupported`].
    pub fn load(&self, device: &Device) -> Result<()> {
        self.0.load(device, "load")
    }

    /// Queues the kernel `name` on this thread's stream, after all work that conflicts with its
    /// [`Arguments`]. It does not wait, and the arrays can be used or dropped at once.
    ///
    /// With a driver for CUDA 12.4 or newer, the number and sizes of the arguments are checked.
    ///
    /// It fails as [`load`](Self::load) does; for a name that the module lacks, a grid past the
    /// limits or arguments that do not suit the kernel; and for an array that the device cannot
    /// reach. [`Module`] has an example.
    ///
    /// # Safety
    ///
    /// The arguments have the types of the kernel's parameters. The kernel stays within their
    /// elements, writes only those passed as mutable, stores only 0 or 1 in a `bool`, and keeps no
    /// pointer for later.
    #[track_caller]
    pub unsafe fn launch(
        &self,
        device: &Device,
        name: &str,
        grid: Grid,
        arguments: impl Arguments,
    ) -> Result<()> {
        let site = Site::here("launch");
        let size = grid.checked(site.op)?;
        let mut call = CallArguments::new(device, site);
        arguments.pass(&mut call)?;
        let accesses = call.accesses();
        // SAFETY: the caller's promise.
        unsafe { self.0.launch(device, name, size, &call.parameters, Work::new(site, &accesses)) }
    }
}

/// Where the tables of a 64-bit ELF file end. In a CUBIN they come last.
fn elf_len(image: &[u8]) -> Option<u64> {
    let header = image.get(..64).filter(|header| header.starts_with(b"\x7fELF\x02\x01"))?;
    let field = |at: usize, bytes: usize| {
        header[at..at + bytes].iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
    };
    let programs = field(32, 8).saturating_add(field(54, 2) * field(56, 2));
    let sections = field(40, 8).saturating_add(field(58, 2) * field(60, 2));
    Some(programs.max(sections))
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Module").finish_non_exhaustive()
    }
}

impl Device {
    /// Lends this thread's `CUstream`, and the pointers of some [`Arguments`], to another library.
    ///
    /// `queue` runs with the device's context current. What it puts on the stream is ordered like
    /// built-in work, even if it panics, so nothing needs to wait and the arrays can be used or
    /// dropped as soon as this returns. It may call this crate.
    ///
    /// The pointers are valid only for work that `queue` puts on this stream. The stream lives as
    /// long as the device; do not destroy it, or capture a graph on it. An expression that an
    /// [`update`](crate::Array::update) lent out must not be in use here while that update writes.
    ///
    /// A host device has no CUDA stream. It waits for the arrays, and gives a null stream and
    /// pointers that the CPU can use until `queue` returns.
    ///
    /// ```
    /// use cudarc::driver::result::memset_d8_async;
    /// use ndcuda::prelude::*;
    ///
    /// let device = &Devices::all()?[0];
    /// let mut x = DeviceArray::<u8>::new(device, [3])?;
    /// // SAFETY: the array has three bytes.
    /// device.with_stream(&mut x, |stream, x| unsafe {
    ///     match stream.is_null() {
    ///         true => x.write_bytes(7, 3),
    ///         false => memset_d8_async(x as u64, 7, 3, stream.cast()).unwrap(),
    ///     }
    /// })?;
    /// assert_eq!(x.to_vec()?, [7, 7, 7]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn with_stream<A: Arguments, R>(
        &self,
        arguments: A,
        queue: impl FnOnce(*mut c_void, A::Raw) -> R,
    ) -> Result<R> {
        let site = Site::here("with_stream");
        let mut call = CallArguments::new(self, site);
        let (mut once, mut result) = (Some((queue, arguments.pass(&mut call)?)), None);
        self.lend_stream(Work::new(site, &call.accesses()), &mut |stream| {
            result = once.take().map(|(queue, raw)| queue(stream, raw));
        })?;
        Ok(result.expect("a stream that was lent ran the closure"))
    }
}
