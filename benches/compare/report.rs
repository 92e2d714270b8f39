//! Collects the rows and the failures of a run, and shows each as soon as it is known.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use super::output::progress;
use super::table::Row;
use super::{Result, saved};

#[derive(Default)]
pub struct Report {
    pub rows: Vec<Row>,
    pub problems: Vec<String>,
    against: HashMap<String, f64>,
    save: Option<saved::Writer>,
}

impl Report {
    pub fn new(save: Option<&Path>, against: Option<&Path>) -> Result<Self> {
        // This is read first, as both may be the same file.
        let against = against.map(saved::read).transpose()?.unwrap_or_default();
        Ok(Self { against, save: save.map(saved::Writer::create).transpose()?, ..Self::default() })
    }

    pub fn push(&mut self, mut row: Row) {
        row.saved = self.against.get(&row.id).copied();
        progress(format!("  {}", row.summary()));
        if let Some(Err(error)) = self.save.as_mut().map(|file| file.add(&row)) {
            self.save = None;
            self.fail(error.to_string());
        }
        self.rows.push(row);
    }

    pub fn fail(&mut self, problem: String) {
        progress(format!("  failed: {problem}"));
        self.problems.push(problem);
    }

    /// Runs one part of the benchmark, whose error or panic must not cost the others' figures.
    pub fn attempt<T>(
        &mut self,
        name: &str,
        part: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Option<T> {
        let result = catch_unwind(AssertUnwindSafe(|| part(self)));
        let result = result.unwrap_or_else(|_| Err("it panicked".into()));
        result.map_err(|error| self.fail(format!("{name}: {error}"))).ok()
    }
}
