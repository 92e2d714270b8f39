//! Collects the rows and the failures of a run, and shows each as soon as it is known.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use super::data::Fingerprint;
use super::output::progress;
use super::table::{Kind, Mark, Row};
use super::worker::{Failure, Measurement};
use super::{Result, saved};

#[derive(Default)]
pub struct Report {
    pub rows: Vec<Row>,
    pub problems: Vec<String>,
    section: &'static str,
    against: HashMap<String, f64>,
    save: Option<saved::Writer>,
}

impl Report {
    pub fn new(device: &str, save: Option<&Path>, against: Option<&Path>) -> Result<Self> {
        // This is read first, as both may be the same file.
        let against = against.map(saved::read).transpose()?.unwrap_or_default();
        let against = against.rows.into_iter().map(|row| (row.id, row.ours.median)).collect();
        let save = save.map(|path| saved::Writer::create(path, device)).transpose()?;
        Ok(Self { against, save, ..Self::default() })
    }

    /// Names the section of the rows from now on, unless they have a group of their own.
    pub fn begin(&mut self, section: &'static str) {
        self.section = section;
    }

    pub fn push(&mut self, mut row: Row) {
        if row.group.is_empty() {
            row.group = self.section;
        }
        progress(format!("  {}", self.keep(row).summary()));
        self.write(|file, rows| file.add(&rows[rows.len() - 1]));
    }

    /// Takes a row without showing or saving it.
    pub fn keep(&mut self, mut row: Row) -> &Row {
        row.saved = self.against.get(&row.id).copied();
        self.rows.push(row);
        &self.rows[self.rows.len() - 1]
    }

    /// Adds a peer's time to the rows that it knows by `key`. A result that disagrees is a problem.
    pub fn add_peer(&mut self, kind: Kind, key: &str, found: &Measurement) {
        let Measurement { peer, time, projection } = found;
        for (at, ours) in self.shared_as(kind, key) {
            let row = &mut self.rows[at];
            row.others.push((peer.clone(), *time));
            let (work, apart) =
                (row.work.clone(), (projection - ours.projection).abs() / ours.norm);
            progress(format!("  {work}: {peer} {}, {apart:.0e} apart", row.cell(peer)));
            if !ours.agrees(*projection) {
                row.mark(peer, Mark::Disagrees);
                self.fail(format!("{work}: {peer} gives {projection}, and ndcuda {ours:?}"));
            }
            self.write(|file, rows| file.add_other(&rows[at], peer));
        }
    }

    /// Marks a peer as having no time in those rows.
    pub fn lose_peer(&mut self, kind: Kind, key: &str, peer: &str, why: &Failure) {
        let mark = if let Failure::OutOfTime = why { Mark::OutOfTime } else { Mark::Failed };
        for (at, _) in self.shared_as(kind, key) {
            self.rows[at].mark(peer, mark);
            self.fail(format!("{}, {peer}: {why}", self.rows[at].work));
            self.write(|file, rows| file.add_other(&rows[at], peer));
        }
    }

    /// The positions of the rows that the peers know by `key`, each with our result.
    fn shared_as(&self, kind: Kind, key: &str) -> Vec<(usize, Fingerprint)> {
        let rows = self.rows.iter().enumerate().filter(|(_, row)| row.kind == kind);
        rows.filter_map(|(at, row)| Some((at, row.shared.as_ref().filter(|one| one.0 == key)?.1)))
            .collect()
    }

    /// Writes to the file of `--save`, if there is one. An error ends the saving, not the run.
    fn write(&mut self, write: impl FnOnce(&mut saved::Writer, &[Row]) -> Result<()>) {
        if let Some(Err(error)) = self.save.as_mut().map(|file| write(file, &self.rows)) {
            self.save = None;
            self.fail(error.to_string());
        }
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
