//! Names for devices, kinds of memory, call sites and sizes.

use std::fmt;
use std::panic::Location;

/// What runs a device's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Backend {
    /// An NVIDIA GPU.
    Cuda,
    /// The CPU, behind the same asynchronous runtime.
    Host,
}

/// The name of a device. Unlike a [`Device`](crate::Device), it keeps nothing alive.
///
/// It prints as `cuda:0` for a GPU's primary context, `cuda:0#1` for a further context on that
/// GPU, and `host#3` for a host device.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DeviceId {
    pub(crate) backend: Backend,
    pub(crate) ordinal: u32,
    /// 0 for a primary context and for host devices.
    pub(crate) context: u32,
}

impl DeviceId {
    /// What runs the device's work.
    pub fn backend(self) -> Backend {
        self.backend
    }

    /// The driver's number for the GPU, or the serial number of a host device.
    pub fn ordinal(self) -> usize {
        self.ordinal as usize
    }
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match (self.backend, self.context) {
            (Backend::Host, _) => format!("host#{}", self.ordinal),
            (Backend::Cuda, 0) => format!("cuda:{}", self.ordinal),
            (Backend::Cuda, context) => format!("cuda:{}#{context}", self.ordinal),
        })
    }
}

impl fmt::Debug for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Where an array's memory lies, and so which call frees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum AllocKind {
    /// Memory of one device, which only that device can use.
    Device,
    /// Managed memory, which moves to whichever device, or the host, uses it.
    Unified,
    /// Page-locked host memory, which every device of the backend can use in place.
    HostPinned,
}

impl AllocKind {
    /// Whether the host, and every device of the owner's backend, can use this memory in place.
    pub fn is_host_visible(self) -> bool {
        self != AllocKind::Device
    }
}

impl fmt::Display for AllocKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            AllocKind::Device => "device",
            AllocKind::Unified => "unified",
            AllocKind::HostPinned => "host-pinned",
        })
    }
}

/// A public operation and the line of the user's program that called it.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    pub(crate) op: &'static str,
    pub(crate) at: &'static Location<'static>,
}

impl Site {
    #[track_caller]
    pub(crate) fn here(op: &'static str) -> Self {
        Self { op, at: Location::caller() }
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}:{}", self.op, self.at.file(), self.at.line())
    }
}

/// A number of bytes, printed in the largest binary unit that suits it.
pub(crate) struct Size(pub usize);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0.max(1).ilog2() / 10) as usize {
            0 => write!(f, "{} B", self.0),
            unit => {
                let name = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][unit - 1];
                write!(f, "{:.1} {name}", self.0 as f64 / (1_u64 << (10 * unit)) as f64)
            }
        }
    }
}
