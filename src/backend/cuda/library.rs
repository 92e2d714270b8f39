//! Loading NVIDIA's libraries at run time.
//!
//! cudarc supplies the driver's types, but the calls go through tables of our own. Its wrappers
//! panic when a library or symbol is missing, and return status codes as Rust enums, for which a
//! code newer than the bindings is undefined behaviour. Here both are ordinary errors.

use std::ffi::c_int;
use std::fmt::Display;
use std::sync::OnceLock;

use libloading::Library;

use super::generation::{Capability, DriverVersion, Generation, Needs};
use super::search::{self, NotLoaded};
use crate::backend::{Failure, Outcome};

/// A library of the CUDA toolkit that the backend can load.
pub(super) struct ToolkitLibrary {
    name: &'static str,
    /// The folder of CUDA 12's wheel, such as `cuda_nvrtc`, from which the wheel's name follows.
    component: &'static str,
    /// By [`Generation`]: the file on Linux, and the one on Windows.
    files: [[&'static str; 2]; 2],
    loaded: OnceLock<Generation>,
}

/// Of a library's file on Linux and its file on Windows, this system's.
pub(super) fn for_this_system<T: Copy>(files: [T; 2]) -> T {
    files[usize::from(cfg!(windows))]
}

impl ToolkitLibrary {
    pub const fn new(
        name: &'static str,
        component: &'static str,
        cuda_12: [&'static str; 2],
        cuda_13: [&'static str; 2],
    ) -> Self {
        Self { name, component, files: [cuda_12, cuda_13], loaded: OnceLock::new() }
    }

    /// The failure for a problem with the library, which ends with what to install.
    pub fn unavailable(&self, problem: impl Display) -> Failure {
        let wheel = format!("nvidia-{}", self.component.replace('_', "-"));
        let what = match Needs::of_this_machine() {
            Needs::Either => format!("the CUDA toolkit (12 or 13) or the {wheel} wheel"),
            _ => format!("the toolkit of CUDA 12 or the {wheel}-cu12 wheel"),
        };
        let reason = format!(
            "{problem}; install {what}, and name the library's folder in {} or the toolkit in \
             CUDA_HOME",
            for_this_system(["LD_LIBRARY_PATH", "PATH"]),
        );
        Failure::Unavailable { library: self.name, reason }
    }

    fn file(&self, generation: Generation) -> &'static str {
        for_this_system(self.files[generation as usize])
    }

    /// Opens the library, of a generation that suits the machine, for the life of the process.
    pub fn open(&self) -> Outcome<&'static Library> {
        let (needs, folders) = (Needs::of_this_machine(), search::folders(self.component));
        let mut problems = Vec::new();
        for generations in needs.preferences() {
            let files: Vec<_> = generations.iter().map(|&wanted| self.file(wanted)).collect();
            match search::open_first(&folders, &files) {
                Ok((library, position)) => {
                    self.loaded.get_or_init(|| generations[position]);
                    return Ok(library);
                }
                Err(NotLoaded { cause, .. }) => {
                    problems.push(format!("{} did not load ({cause})", files.join(" or ")));
                }
            }
        }
        let newer = self.file(Generation::Cuda13);
        if let Needs::OldDriver(version) = needs
            && search::open_first(&folders, &[newer]).is_ok()
        {
            let version = DriverVersion(version);
            problems.push(format!("{newer} is CUDA 13's, but the driver is for CUDA {version}"));
        }
        Err(self.unavailable(problems.join(", and ")))
    }

    /// Opens a library that lies beside this one, if it can be found.
    pub fn open_companion(&self, file: &str) {
        let _ = search::open_first(&search::folders(self.component), &[file]);
    }

    /// Fails if the library that `open` found has no code for a GPU of this capability.
    pub fn check_serves(&self, capability: u32) -> Outcome<()> {
        if self.loaded.get().is_none_or(|generation| generation.serves(capability)) {
            return Ok(());
        }
        let (file, gpu) = (self.file(Generation::Cuda13), Capability(capability));
        Err(self.unavailable(format!("only CUDA 13's {file} was found, which cannot serve {gpu}")))
    }
}

/// The version that a library's `GetProperty` function gives.
pub(super) fn version(property: unsafe extern "C" fn(c_int, *mut c_int) -> u32) -> String {
    let [major, minor, patch] = [0, 1, 2].map(|part| {
        let mut number = 0;
        // SAFETY: `number` is a live local, and these three properties always exist.
        unsafe { property(part, &mut number) };
        number
    });
    format!("{major}.{minor}.{patch}")
}

/// Declares a table of C functions that return a status code, with `load` to fill it.
macro_rules! symbols {
    (
        $(#[$doc:meta])*
        struct $table:ident { $($(#[$only:meta])? fn $name:ident($($arg:ty),* $(,)?);)* }
    ) => {
        $(#[$doc])*
        #[allow(non_snake_case)]
        pub(super) struct $table {
            $($(#[$only])? pub $name: unsafe extern "C" fn($($arg),*) -> u32,)*
        }

        impl $table {
            /// The error says what is missing.
            fn load(library: &'static libloading::Library) -> Result<Self, &'static str> {
                Ok(Self {
                    // SAFETY: the signature is that of NVIDIA's header, and the library is never
                    // unloaded.
                    $($(#[$only])? $name: *unsafe { library.get(concat!(stringify!($name), "\0").as_bytes()) }
                        .map_err(|_| concat!("it is too old to have ", stringify!($name)))?,)*
                })
            }
        }
    };
}

pub(super) use symbols;
