//! Compiling CUDA C++ with NVRTC, behind a cache in memory and one on disk.

use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::Arc;

use once_cell::sync::Lazy;
use quick_cache::sync::Cache;

use super::codegen::Target;
use super::disk_cache::{Digest, DiskCache, digest};
use super::generation::Capability;
use super::library::{ToolkitLibrary, for_this_system, symbols};
use crate::backend::{Failure, Outcome};

static LIBRARY: ToolkitLibrary = ToolkitLibrary::new(
    "NVRTC",
    "cuda_nvrtc",
    ["libnvrtc.so.12", "nvrtc64_120_0.dll"],
    ["libnvrtc.so.13", "nvrtc64_130_0.dll"],
);

/// Images are tens of kilobytes each, and one that falls out is usually still on disk.
const IMAGES_IN_MEMORY: usize = 512;

const OUT_OF_MEMORY: u32 = 1;
const COMPILATION_FAILED: u32 = 6;
const BUILTINS_FAILED: u32 = 7;

type RawProgram = *mut c_void;

symbols! {
    struct Api {
        fn nvrtcVersion(*mut c_int, *mut c_int);
        fn nvrtcGetNumSupportedArchs(*mut c_int);
        fn nvrtcGetSupportedArchs(*mut c_int);
        fn nvrtcCreateProgram(
            *mut RawProgram, *const c_char, *const c_char, c_int, *const *const c_char,
            *const *const c_char,
        );
        fn nvrtcCompileProgram(RawProgram, c_int, *const *const c_char);
        fn nvrtcGetProgramLogSize(RawProgram, *mut usize);
        fn nvrtcGetProgramLog(RawProgram, *mut u8);
        fn nvrtcGetCUBINSize(RawProgram, *mut usize);
        fn nvrtcGetCUBIN(RawProgram, *mut u8);
        fn nvrtcGetPTXSize(RawProgram, *mut usize);
        fn nvrtcGetPTX(RawProgram, *mut u8);
        fn nvrtcDestroyProgram(*mut RawProgram);
    }
}

static COMPILER: Lazy<Outcome<Compiler>> = Lazy::new(Compiler::load);
static DISK: Lazy<Option<DiskCache>> = Lazy::new(DiskCache::from_environment);
/// Threads that want the same image wait for the first of them to make it. A failure is not kept.
static MEMORY: Lazy<Cache<Digest, Arc<[u8]>>> = Lazy::new(|| Cache::new(IMAGES_IN_MEMORY));

/// An image for `cuModuleLoadData`: a CUBIN, or PTX if the GPU is newer than the compiler.
///
/// This is for the crate's own source. Its warnings, such as of unused functions, are turned off, as
/// they would bury the cause in the message of a failure.
pub(super) fn compile(source: &str, target: &Target) -> Outcome<Arc<[u8]>> {
    compile_cached(source, Some("--disable-warnings"), target)
}

fn compile_cached(source: &str, option: Option<&str>, target: &Target) -> Outcome<Arc<[u8]>> {
    let compiler = COMPILER.as_ref().map_err(Failure::clone)?;
    let architecture = compiler.architecture(target)?;
    let mut options = vec![architecture.option(), "--std=c++17".to_owned()];
    options.extend(option.map(str::to_owned));
    let key = digest([&compiler.version, &options.join(" "), source].map(str::as_bytes));
    MEMORY.get_or_insert_with(&key, || {
        if let Some(image) = DISK.as_ref().and_then(|disk| disk.read(&key)) {
            return Ok(image.into());
        }
        let span = tracing::info_span!("compile", bytes = source.len(), option = options[0]);
        let image = span.in_scope(|| compiler.compile(source, &options, architecture))?;
        if let Some(disk) = &*DISK {
            disk.write(&key, &image);
        }
        Ok(image.into())
    })
}

/// The same for a user's source, with warnings. The caches cannot see into headers, so they are left
/// out if the source or an option could name one.
pub(super) fn compile_with(
    source: &str,
    options: &[String],
    target: &Target,
) -> Outcome<Arc<[u8]>> {
    if options.is_empty() && !source.contains("include") {
        return compile_cached(source, None, target);
    }
    let compiler = COMPILER.as_ref().map_err(Failure::clone)?;
    let architecture = compiler.architecture(target)?;
    let mut all = vec![architecture.option()];
    if !options.iter().any(|option| option.trim_start_matches('-').starts_with("std")) {
        all.push("--std=c++17".to_owned());
    }
    all.extend_from_slice(options);
    let span = tracing::info_span!("compile", bytes = source.len(), option = all[0]);
    span.in_scope(|| compiler.compile(source, &all, architecture)).map(Arc::from)
}

/// The compute capability that code for `target` is compiled for. It can be below the GPU's.
pub(super) fn capability(target: &Target) -> Outcome<u32> {
    let architecture = COMPILER.as_ref().map_err(Failure::clone)?.architecture(target)?;
    let (Architecture::Real(number) | Architecture::Virtual(number)) = architecture;
    Ok(number)
}

pub(super) fn version() -> Outcome<String> {
    Ok(COMPILER.as_ref().map_err(Failure::clone)?.version.clone())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Architecture {
    Real(u32),
    /// PTX, which the driver compiles for any later GPU.
    Virtual(u32),
}

impl Architecture {
    fn choose(known: &[u32], wanted: u32) -> Option<Self> {
        let best = known.iter().copied().filter(|&known| known <= wanted).max()?;
        Some(if best == wanted { Self::Real(best) } else { Self::Virtual(best) })
    }

    fn option(self) -> String {
        match self {
            Self::Real(number) => format!("--gpu-architecture=sm_{number}"),
            Self::Virtual(number) => format!("--gpu-architecture=compute_{number}"),
        }
    }
}

struct Compiler {
    api: Api,
    version: String,
    architectures: Vec<u32>,
}

impl Compiler {
    fn load() -> Outcome<Self> {
        let api = Api::load(LIBRARY.open()?).map_err(|problem| LIBRARY.unavailable(problem))?;
        let (mut major, mut minor, mut count) = (0, 0, 0);
        // SAFETY: each pointer is a valid place, and the list has the length that NVRTC gave.
        let architectures = unsafe {
            check("nvrtcVersion", (api.nvrtcVersion)(&mut major, &mut minor))?;
            check("nvrtcGetNumSupportedArchs", (api.nvrtcGetNumSupportedArchs)(&mut count))?;
            let mut list = vec![0; count.max(0) as usize];
            check("nvrtcGetSupportedArchs", (api.nvrtcGetSupportedArchs)(list.as_mut_ptr()))?;
            list.into_iter().map(|number| number as u32).collect()
        };
        if major < 12 {
            return Err(LIBRARY.unavailable(format!("version {major}.{minor} is too old")));
        }
        open_builtins(major, minor);
        Ok(Self { api, version: format!("{major}.{minor}"), architectures })
    }

    fn architecture(&self, target: &Target) -> Outcome<Architecture> {
        Architecture::choose(&self.architectures, target.architecture).ok_or_else(|| {
            let (version, gpu) = (&self.version, Capability(target.architecture));
            LIBRARY
                .unavailable(format!("only version {version} was found, which cannot serve {gpu}"))
        })
    }

    fn compile(&self, source: &str, options: &[String], kind: Architecture) -> Outcome<Vec<u8>> {
        let text = |text: &str| {
            CString::new(text).map_err(|error| {
                Failure::Compile(format!("the source has a zero at byte {}", error.nul_position()))
            })
        };
        let source = text(source)?;
        let options = options.iter().map(|option| text(option)).collect::<Outcome<Vec<_>>>()?;
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();

        let api = &self.api;
        let mut program = NvrtcProgram { api, handle: null_mut() };
        let (source, name) = (source.as_ptr(), c"kernel.cu".as_ptr());
        // SAFETY: the strings end in zeros and outlive the calls, and there are no headers.
        let status = unsafe {
            let made =
                (api.nvrtcCreateProgram)(&mut program.handle, source, name, 0, null(), null());
            check("nvrtcCreateProgram", made)?;
            (api.nvrtcCompileProgram)(program.handle, options.len() as c_int, options.as_ptr())
        };
        if status != 0 {
            let log = program.read(
                "nvrtcGetProgramLog",
                api.nvrtcGetProgramLogSize,
                api.nvrtcGetProgramLog,
            )?;
            let log = String::from_utf8_lossy(&log).trim_end_matches(['\0', '\n']).to_owned();
            return Err(match status {
                COMPILATION_FAILED => Failure::Compile(log),
                BUILTINS_FAILED => LIBRARY.unavailable(log),
                _ => Failure::call("nvrtcCompileProgram", format!("{}: {log}", describe(status))),
            });
        }
        match kind {
            Architecture::Real(_) => {
                program.read("nvrtcGetCUBIN", api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN)
            }
            Architecture::Virtual(_) => {
                program.read("nvrtcGetPTX", api.nvrtcGetPTXSize, api.nvrtcGetPTX)
            }
        }
    }
}

/// NVRTC opens this library by its bare name, which outside the loader's path works only if it is
/// already loaded. If it cannot be found, the first compile says so.
fn open_builtins(major: c_int, minor: c_int) {
    let linux = format!("libnvrtc-builtins.so.{major}.{minor}");
    let windows = format!("nvrtc-builtins64_{major}{minor}.dll");
    LIBRARY.open_companion(for_this_system([&linux, &windows]).as_str());
}

struct NvrtcProgram<'a> {
    api: &'a Api,
    handle: RawProgram,
}

impl NvrtcProgram<'_> {
    /// One of the program's outputs, through its pair of functions.
    fn read(
        &self,
        call: &'static str,
        size: unsafe extern "C" fn(RawProgram, *mut usize) -> u32,
        fill: unsafe extern "C" fn(RawProgram, *mut u8) -> u32,
    ) -> Outcome<Vec<u8>> {
        let mut len = 0;
        // SAFETY: the program is alive, and the buffer has the size that NVRTC asked for.
        unsafe {
            check(call, size(self.handle, &mut len))?;
            let mut bytes = vec![0; len.max(1)];
            check(call, fill(self.handle, bytes.as_mut_ptr()))?;
            Ok(bytes)
        }
    }
}

impl Drop for NvrtcProgram<'_> {
    fn drop(&mut self) {
        if !self.handle.is_null() {
            // SAFETY: the handle came from `nvrtcCreateProgram` and is not used again.
            unsafe { (self.api.nvrtcDestroyProgram)(&mut self.handle) };
        }
    }
}

fn check(call: &'static str, status: u32) -> Outcome<()> {
    if status == 0 { Ok(()) } else { Err(Failure::call(call, describe(status))) }
}

fn describe(status: u32) -> String {
    match status {
        OUT_OF_MEMORY => "NVRTC ran out of host memory".to_owned(),
        _ => format!("NVRTC error {status}"),
    }
}

#[cfg(test)]
mod tests;
