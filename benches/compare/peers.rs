//! Runs the Python code in `python/` on the same work, and checks its results against ours.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Instant;

use ndcuda::Backend;
use ndcuda::prelude::*;

use super::Result;
use super::output::progress;
use super::table::{Kind, Row};
use super::timing::Time;

macro_rules! sources {
    ($($path:literal),*) => { &[$(($path, include_str!(concat!("python/", $path)))),*] };
}

/// They are built in, so that the binary is all that a GPU machine needs.
const SOURCES: &[(&str, &str)] = sources![
    "data.py",
    "libraries/__init__.py",
    "libraries/base.py",
    "libraries/with_cupy.py",
    "libraries/with_jax.py",
    "libraries/with_torch.py",
    "main.py",
    "operations/__init__.py",
    "operations/calls.py",
    "operations/common.py",
    "operations/images.py",
    "operations/linalg.py",
    "operations/solvers.py",
    "operations/sorting.py",
    "programs/__init__.py",
    "programs/camera.py",
    "programs/common.py",
    "programs/imaging.py",
    "programs/particles.py",
    "programs/signals.py",
    "programs/spectral.py",
    "programs/stencils.py"
];

/// One Python process.
pub struct Peers<'a> {
    pub python: &'a str,
    pub device: &'a Device,
    pub kind: Kind,
    pub names: &'a [&'a str],
    pub runs: usize,
}

pub struct Measurement<'a> {
    pub key: &'a str,
    pub peer: &'a str,
    pub time: Time,
    pub projection: f64,
}

/// What Python has to say besides its measurements.
#[derive(Debug, Default)]
pub struct Remarks {
    pub versions: Vec<String>,
    pub problems: Vec<String>,
}

impl Peers<'_> {
    /// Adds the peers' times to the rows of this kind. A result that disagrees is a problem.
    pub fn compare(&self, rows: &mut [Row]) -> Result<Remarks> {
        let key =
            |row: &Row| Some(row.shared.as_ref()?.0.clone()).filter(|_| row.kind == self.kind);
        let (keys, mut disagreements) = (Vec::from_iter(rows.iter().filter_map(key)), Vec::new());
        let mut remarks = self.measure(&keys, |Measurement { key, peer, time, projection }| {
            for row in rows.iter_mut() {
                let Some((_, ours)) = row.shared.as_ref().filter(|shared| shared.0 == key) else {
                    continue;
                };
                if !ours.agrees(projection) {
                    let work = &row.work;
                    disagreements
                        .push(format!("{work}: {peer} gives {projection}, and ndcuda {ours:?}"));
                    row.disagreeing.push(peer.to_owned());
                }
                row.others.push((peer.to_owned(), time));
                progress(format!("  {}", row.summary()));
            }
        })?;
        remarks.problems.extend(disagreements);
        Ok(remarks)
    }

    /// Passes on each measurement as it arrives. `python/main.py` describes the lines.
    pub fn measure(&self, keys: &[String], mut found: impl FnMut(Measurement)) -> Result<Remarks> {
        let mut remarks = Remarks::default();
        if keys.is_empty() || self.names.is_empty() {
            return Ok(remarks);
        }
        let (names, start) = (self.names.join(","), Instant::now());
        progress(format!("measuring {names}"));
        // torch.compile reads the source of what it compiles, so the code has to be in files.
        let folder = tempfile::tempdir()?;
        for (path, text) in SOURCES {
            let path = folder.path().join(path);
            path.parent().map(std::fs::create_dir_all).transpose()?;
            std::fs::write(path, text)?;
        }
        let kind = if self.kind == Kind::Operation { "operations" } else { "programs" };
        let device = match self.device.backend() {
            Backend::Cuda => self.device.id().ordinal().to_string(),
            _ => "cpu".to_owned(),
        };
        let mut command = Command::new(self.python);
        command.arg(folder.path().join("main.py"));
        command.args([kind, &device, &self.runs.to_string(), &names]).args(keys);
        let mut child = command
            .stdout(Stdio::piped())
            .spawn()
            .map_err(|error| format!("{}: {error}; see --python and --no-peers", self.python))?;

        let lines = BufReader::new(child.stdout.take().ok_or("no output from Python")?).lines();
        let mut ended = false;
        for line in lines.map_while(std::io::Result::ok) {
            match line.split('\t').collect::<Vec<_>>()[..] {
                ["end"] => {
                    ended = true;
                    break;
                }
                ["version", text] => remarks.versions.push(text.to_owned()),
                ["failed", text] => {
                    progress(format!("  failed: {text}"));
                    remarks.problems.push(text.to_owned());
                }
                [key, peer, runs, projection] => match (time(runs), projection.parse()) {
                    (Some(time), Ok(projection)) => {
                        found(Measurement { key, peer, time, projection })
                    }
                    _ => remarks.problems.push(format!("Python printed {line:?}")),
                },
                _ => progress(&line),
            }
        }
        // With all three libraries loaded, Python can hang as it exits.
        child.kill()?;
        child.wait()?;
        progress(format!("measured {names} in {:.1?}", start.elapsed()));
        if !ended {
            remarks
                .problems
                .push(format!("{names}: Python ended early; see --python and --no-peers"));
        }
        Ok(remarks)
    }
}

fn time(runs: &str) -> Option<Time> {
    runs.split(',').map(|run| run.parse().ok()).collect::<Option<_>>().map(Time::of)
}
