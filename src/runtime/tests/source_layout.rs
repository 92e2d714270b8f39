//! The runtime's folders import from each other in one direction only.

use std::fs;
use std::path::Path;

/// From the lowest to the highest, as in the table of `runtime/mod.rs`.
const FOLDERS: [&str; 7] = ["sync", "process", "order", "memory", "caches", "device", "execute"];

/// What follows each path to the runtime's root in a file that lies `depth` modules below it.
fn imports(source: &str, depth: usize) -> Vec<String> {
    let code = source.split("#[cfg(test)]\nmod tests").next().unwrap();
    let lines = code.lines().filter(|line| !line.trim_start().starts_with("//"));
    let roots = ["crate::runtime::".to_owned(), "super::".repeat(depth)];
    let after_root = |line: &str| -> Vec<String> {
        let paths = roots.iter().flat_map(|root| line.split(root.as_str()).skip(1));
        paths.map(|path| path.chars().take_while(char::is_ascii_lowercase).collect()).collect()
    };
    lines.flat_map(after_root).collect()
}

/// Checks every file under `folder`, a module at `depth`, and counts their imports.
fn check(folder: &Path, depth: usize, allowed: &[&str]) -> usize {
    let count = |path: &Path| {
        if path.is_dir() {
            return check(path, depth + 1, allowed);
        }
        let depth = if path.ends_with("mod.rs") { depth } else { depth + 1 };
        let found = imports(&fs::read_to_string(path).unwrap(), depth);
        for name in &found {
            // A name that the root re-exports hides its folder, so it is refused too.
            assert!(allowed.contains(&&**name), "{path:?} may import only from {allowed:?}");
        }
        found.len()
    };
    fs::read_dir(folder).unwrap().map(|entry| count(&entry.unwrap().path())).sum()
}

#[test]
fn no_folder_imports_from_a_higher_one() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/runtime");
    for entry in fs::read_dir(&root).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        assert!(FOLDERS.contains(&&*name) || ["mod.rs", "tests"].contains(&&*name), "{name}");
    }
    let checked = (0..FOLDERS.len()).map(|at| check(&root.join(FOLDERS[at]), 1, &FOLDERS[..=at]));
    assert!(checked.sum::<usize>() > 50, "the imports were not found");
}
