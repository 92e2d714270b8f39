//! A program as text.

use std::fmt::Write;

use super::program::ShardCopy;
use super::{ShardStage, ShardedProgram};
use crate::error::Result;
use crate::id::{Site, Size};
use crate::plan::cache;
use crate::plan::explain::Explained;
use crate::runtime::Devices;

/// Each stage with what it moves between devices, and the steps of the first device that has work.
pub(crate) fn explain(program: &ShardedProgram, devices: &Devices, site: Site) -> Result<String> {
    let is_idle = |stage: &&ShardStage| stage.jobs.is_empty() && stage.copies.is_empty();
    let stages = Vec::from_iter(program.stages.iter().filter(|stage| !is_idle(stage)));
    let total: usize = stages.iter().map(|stage| stored(stage) + copied(stage)).sum();
    let mut text = format!(
        "{} on {}, moving {} between them\n",
        counted(stages.len(), "stage"),
        counted(devices.global_len(), "device"),
        Size(total)
    );
    for (number, stage) in (1..).zip(stages) {
        let _ = write!(text, "Stage {number}: work on {}", counted(stage.jobs.len(), "device"));
        if stored(stage) > 0 {
            let _ = write!(text, ", which store {} in their peers", Size(stored(stage)));
        }
        if copied(stage) > 0 {
            let pieces = counted(far_copies(stage).count(), "piece");
            let _ = write!(text, "; then {} are copied, in {pieces}", Size(copied(stage)));
        }
        text.push('\n');
        if let Some(job) = stage.jobs.first() {
            let (_, plan) = cache::shared(&job.graph).map_err(|error| error.into_error(site))?;
            let local = Explained { plan: &plan, device: devices[job.slot].id() }.to_string();
            local.lines().for_each(|line| _ = writeln!(text, "  {line}"));
        }
    }
    Ok(text)
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn stored(stage: &ShardStage) -> usize {
    stage.received.iter().map(|received| received.1).sum()
}

fn far_copies(stage: &ShardStage) -> impl Iterator<Item = &ShardCopy> {
    stage.copies.iter().filter(|copy| copy.from != copy.to)
}

fn copied(stage: &ShardStage) -> usize {
    let ends = far_copies(stage).filter_map(|copy| copy.source.as_ref().or(copy.target.as_ref()));
    ends.map(|end| end.1.len()).sum()
}
