//! A file of our times, by which one build is set against another.
//!
//! Each line is the id of a row, a tab, and its median in seconds.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use super::Result;
use super::table::Row;

pub fn read(path: &Path) -> Result<HashMap<String, f64>> {
    let name = path.display();
    let text = std::fs::read_to_string(path).map_err(|error| format!("{name}: {error}"))?;
    if text.is_empty() {
        return Err(format!("{name} has no times").into());
    }
    let entry = |line: &str| {
        let (id, seconds) = line.split_once('\t')?;
        let seconds = seconds.parse().ok().filter(|&s: &f64| s.is_finite() && s > 0.0)?;
        Some((id.to_owned(), seconds))
    };
    let wrong = |at| format!("{name}:{at}: expected a name, a tab and a time, as --save writes");
    text.lines().zip(1..).map(|(line, at)| Ok(entry(line).ok_or_else(|| wrong(at))?)).collect()
}

/// Writes each row at once, so that a run that is cut short leaves a file that can be used.
pub struct Writer {
    file: File,
    path: PathBuf,
}

impl Writer {
    pub fn create(path: &Path) -> Result<Self> {
        let file = File::create(path).map_err(|error| format!("{}: {error}", path.display()))?;
        Ok(Self { file, path: path.to_owned() })
    }

    pub fn add(&mut self, row: &Row) -> Result<()> {
        let written = self.file.write_all(format!("{}\t{}\n", row.id, row.ours.median).as_bytes());
        written.map_err(|error| format!("{}: {error}", self.path.display()).into())
    }
}
