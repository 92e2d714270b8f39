//! No two types that the whole crate can see have one name.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

fn collect(path: &Path, found: &mut BTreeMap<String, Vec<PathBuf>>) {
    if path.is_dir() {
        return fs::read_dir(path)
            .unwrap()
            .for_each(|entry| collect(&entry.unwrap().path(), found));
    }
    for line in fs::read_to_string(path).unwrap().lines() {
        let mut words = line.split([' ', '<', '(', ';', ':']).filter(|word| *word != "crate)");
        if let [Some("pub"), Some("struct" | "enum" | "trait" | "type"), Some(name)] =
            [(); 3].map(|()| words.next())
        {
            found.entry(name.to_owned()).or_default().push(path.to_owned());
        }
    }
}

#[test]
fn each_type_has_a_name_of_its_own() {
    let mut found = BTreeMap::new();
    collect(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &mut found);
    assert!(found.len() > 100, "the types were not found");
    // Within one file, the compiler sees to it.
    found.retain(|_, files| files.iter().any(|file| *file != files[0]));
    assert_eq!(found, BTreeMap::new());
}
