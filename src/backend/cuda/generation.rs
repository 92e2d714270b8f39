//! Which CUDA's libraries this machine can use: 12's or 13's.

use std::ffi::c_int;
use std::fmt;

use once_cell::sync::Lazy;

use super::codegen::Target;
use super::driver::driver;
use crate::backend::Outcome;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Generation {
    Cuda12,
    Cuda13,
}

/// CUDA 13 dropped Maxwell, Pascal and Volta, in its compiler and in its libraries.
const CUDA_13_LEAST_CAPABILITY: u32 = 75;
const CUDA_13_LEAST_DRIVER: c_int = 13000;

impl Generation {
    pub fn serves(self, capability: u32) -> bool {
        self == Self::Cuda12 || capability >= CUDA_13_LEAST_CAPABILITY
    }
}

/// What the driver and the visible GPUs ask of the libraries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Needs {
    /// Also where there is no driver: NVRTC works without one.
    Either,
    /// A GPU of this capability needs CUDA 12. 13 still serves any newer ones beside it.
    OldGpu(u32),
    /// A driver of this version loads nothing that CUDA 13 made.
    OldDriver(c_int),
}

impl Needs {
    pub fn of_this_machine() -> Self {
        static NEEDS: Lazy<Needs> = Lazy::new(|| Needs::ask_driver().unwrap_or(Needs::Either));
        *NEEDS
    }

    fn ask_driver() -> Outcome<Self> {
        let driver = driver()?;
        let version = driver.version()?;
        if version < CUDA_13_LEAST_DRIVER {
            return Ok(Self::OldDriver(version));
        }
        // A GPU that cannot be asked cannot be opened either.
        let target = |ordinal| Target::query(driver, driver.device(ordinal as c_int)?);
        let capabilities = (0..super::device_count()?).flat_map(target).map(|gpu| gpu.architecture);
        let old = capabilities.min().filter(|&oldest| !Generation::Cuda13.serves(oldest));
        Ok(old.map_or(Self::Either, Self::OldGpu))
    }

    /// The generations to look for. Every place is searched for one group before the next.
    pub fn preferences(self) -> &'static [&'static [Generation]] {
        match self {
            Self::Either => &[&[Generation::Cuda13, Generation::Cuda12]],
            Self::OldGpu(_) => &[&[Generation::Cuda12], &[Generation::Cuda13]],
            Self::OldDriver(_) => &[&[Generation::Cuda12]],
        }
    }
}

/// A compute capability, such as 75, printed as 7.5.
pub(super) struct Capability(pub u32);

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "compute capability {}.{}", self.0 / 10, self.0 % 10)
    }
}

/// A driver's version, such as 12020, printed as 12.2.
pub(super) struct DriverVersion(pub c_int);

impl fmt::Display for DriverVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0 / 1000, self.0 % 1000 / 10)
    }
}
