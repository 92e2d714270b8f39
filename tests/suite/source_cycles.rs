//! The files of the planner and of the code generator import from each other in one direction only, so
//! that each folder can be read from the bottom up.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// The folders under `src/` that are held to this, with all the folders in them.
const FOLDERS: [&str; 2] = ["plan", "backend/cuda/codegen"];

/// For each file or folder, the files and folders beside it that it imports from.
type Imports = BTreeMap<PathBuf, BTreeSet<PathBuf>>;

/// The paths that some code names, with `a::{b, c}` given as `a::b` and `a::c`.
fn paths(source: &str) -> Vec<String> {
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    // Comments and the paths in `pub(super)` import nothing.
    let lines = code.lines().map(|line| line.split("//").next().unwrap().trim_start());
    let lines = lines
        .map(|line| line.strip_prefix("pub(").map_or(line, |rest| rest.split_once(')').unwrap().1));
    let (mut all, mut open, mut path) = (Vec::new(), vec![String::new()], String::new());
    for letter in lines.flat_map(|line| line.chars().chain([' '])) {
        if letter.is_alphanumeric() || "_:".contains(letter) {
            path.push(letter);
            continue;
        }
        let (word, outer) = (std::mem::take(&mut path), open.last().unwrap().clone());
        match letter {
            '{' if word.ends_with("::") => open.push(outer + &word),
            _ => all.extend((!word.is_empty()).then(|| outer + &word)),
        }
        if letter == '}' && open.len() > 1 {
            open.pop();
        }
    }
    all
}

/// The module, as a path under `src/`, that a path in `module` leads to or into.
fn resolve(src: &Path, module: &Path, path: &str) -> Option<PathBuf> {
    let mut found = module.to_owned();
    for (at, word) in path.split("::").enumerate() {
        let child = src.join(&found).join(word);
        match word {
            "crate" => found.clear(),
            "super" => _ = found.pop(),
            _ if child.is_dir() || child.with_extension("rs").is_file() => found.push(word),
            _ => return (at > 0).then_some(found),
        }
    }
    Some(found)
}

fn collect(src: &Path, module: &Path, imports: &mut Imports) {
    let (mut file, folder) = (src.join(module).with_extension("rs"), src.join(module));
    if folder.is_dir() {
        file = if file.is_file() { file } else { folder.join("mod.rs") };
        for entry in fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()) {
            let name = entry.file_stem().unwrap();
            let is_rust =
                entry.extension().is_some_and(|end| end == "rs") || entry.join("mod.rs").is_file();
            if is_rust && name != "mod" && name != "tests" {
                imports.entry(module.join("mod")).or_default().insert(module.join(name));
                collect(src, &module.join(name), imports);
            }
        }
    }
    for target in paths(&fs::read_to_string(file).unwrap())
        .iter()
        .filter_map(|path| resolve(src, module, path))
    {
        // An import counts in the innermost folder that has both its ends.
        let shared = module.ancestors().find(|&folder| target.starts_with(folder)).unwrap();
        let [from, to] = [module, &target].map(|end| {
            shared.join(end.strip_prefix(shared).unwrap().iter().next().unwrap_or("mod".as_ref()))
        });
        if from != to && FOLDERS.iter().any(|folder| shared.starts_with(folder)) {
            imports.entry(from).or_default().insert(to);
        }
    }
}

/// What is left once all that imports from nothing else, or that nothing imports from, is taken away.
fn cycles(mut imports: Imports) -> Imports {
    loop {
        let before = imports.clone();
        imports.values_mut().for_each(|targets| targets.retain(|to| before.contains_key(to)));
        imports.retain(|from, to| !to.is_empty() && before.values().any(|to| to.contains(from)));
        if imports == before {
            return imports;
        }
    }
}

#[test]
fn no_folder_has_a_cycle_of_imports() {
    let (src, mut imports) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), Imports::new());
    FOLDERS.iter().for_each(|folder| collect(&src, Path::new(folder), &mut imports));
    assert!(imports[Path::new("plan/fuse")].contains(Path::new("plan/items")));
    let found = cycles(imports.clone());
    assert!(found.is_empty(), "these import from each other: {found:?}");

    imports.entry("plan/items".into()).or_default().insert("plan/fuse".into());
    assert!(cycles(imports).contains_key(Path::new("plan/fuse")), "a cycle was not found");
}
