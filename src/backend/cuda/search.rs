//! The folders in which NVIDIA's libraries are looked for, and opening a file in them.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use libloading::Library;

/// Stands for the loader's own search: `LD_LIBRARY_PATH` and its cache, or `PATH` on Windows.
pub(super) const LOADER: &str = "";

/// Under a toolkit or one wheel. Windows has CUDA 13's DLLs in the last two.
const TOOLKIT_FOLDERS: [&str; 5] = ["lib64", "lib", "bin", "bin/x64", "bin/x86_64"];

static AFTER_LOAD: OnceLock<fn()> = OnceLock::new();

/// Has `hook` called as soon as any library has loaded, before the first call into it.
pub(crate) fn after_each_load(hook: fn()) {
    AFTER_LOAD.get_or_init(|| hook);
}

/// The folders to try, in order, for a library that CUDA 12's wheels keep under `component`.
pub(super) fn folders(component: &str) -> Vec<PathBuf> {
    // `site-packages/nvidia` has a toolkit for each of CUDA 12's wheels, and one for all of 13's.
    let toolkits = |root: PathBuf| [root.clone(), root.join(component), root.join("cu13")];
    let under = |root: PathBuf| {
        let all = toolkits(root).map(|toolkit| TOOLKIT_FOLDERS.map(|name| toolkit.join(name)));
        all.into_iter().flatten().filter(|folder| folder.is_dir())
    };
    let named = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(folder_in);
    let environments = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(folder_in);
    let usual = ["/usr/local/cuda", "/usr/local/cuda-13", "/usr/local/cuda-12"].map(PathBuf::from);
    let others = environments.flat_map(roots_of_environment).chain(usual);
    named.flat_map(under).chain([LOADER.into()]).chain(others.flat_map(under)).collect()
}

/// A blank variable must not make the working folder a place to load code from.
fn folder_in(variable: &str) -> Option<PathBuf> {
    let value =
        std::env::var_os(variable).filter(|value| !value.to_string_lossy().trim().is_empty());
    std::path::absolute(value?).ok()
}

/// Where conda's packages and pip's wheels go in a Python environment, on Linux and on Windows.
fn roots_of_environment(prefix: PathBuf) -> Vec<PathBuf> {
    let entries = prefix.join("lib").read_dir().into_iter().flatten().flatten();
    let pythons =
        entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("python3"));
    let mut sites: Vec<_> = pythons.map(|entry| entry.path()).collect();
    sites.sort();
    sites.push(prefix.join("Lib"));
    let wheels = sites.into_iter().map(|site| site.join("site-packages/nvidia"));
    [prefix.join("Library"), prefix].into_iter().chain(wheels).collect()
}

/// Why a library did not load.
pub(super) struct NotLoaded {
    /// Whether its file is there, and so is broken rather than missing.
    pub present: bool,
    pub cause: String,
}

/// Opens the first of `files` that loads from the first folder that has one, for the life of the
/// process. It also gives that file's position in the list.
pub(super) fn open_first(
    folders: &[PathBuf],
    files: &[&str],
) -> Result<(&'static Library, usize), NotLoaded> {
    let mut problems = Vec::new();
    for folder in folders {
        for (position, file) in files.iter().enumerate() {
            match open(folder, file) {
                Ok(library) => return Ok((library, position)),
                Err(problem) => problems.push(problem),
            }
        }
    }
    // A broken file says more than a missing one.
    let telling = problems.into_iter().min_by_key(|problem| !problem.present);
    Err(telling.unwrap_or(NotLoaded { present: false, cause: String::new() }))
}

fn open(folder: &Path, file: &str) -> Result<&'static Library, NotLoaded> {
    let path = folder.join(file);
    let error = match load(&path) {
        Ok(library) => {
            AFTER_LOAD.get().inspect(|hook| hook());
            return Ok(Box::leak(Box::new(library)));
        }
        Err(error) => error,
    };
    let cause = std::error::Error::source(&error).unwrap_or(&error).to_string();
    // Given a bare name, Linux's loader names a path or a dependency only if it found the file.
    let found_by_loader =
        cfg!(target_os = "linux") && (cause.contains(&format!("/{file}")) || !cause.contains(file));
    Err(NotLoaded {
        present: if folder.as_os_str() == LOADER { found_by_loader } else { path.exists() },
        cause,
    })
}

fn load(path: &Path) -> Result<Library, libloading::Error> {
    // Only with this flag does a DLL find its neighbours, as cuBLAS must find cuBLASLt. It takes
    // a path with no forward slashes, which joining the components anew gives.
    #[cfg(windows)]
    if path.is_absolute() {
        use libloading::os::windows::{LOAD_WITH_ALTERED_SEARCH_PATH, Library as Dll};
        let path: PathBuf = path.components().collect();
        // SAFETY: NVIDIA's libraries have no initialisers with preconditions.
        return unsafe { Dll::load_with_flags(&path, LOAD_WITH_ALTERED_SEARCH_PATH) }
            .map(Into::into);
    }
    // SAFETY: NVIDIA's libraries have no initialisers with preconditions.
    unsafe { Library::new(path) }
}
