//! Fills ndcuda's kernel cache from several processes at once, before anything is timed.

use std::process::Command;
use std::time::Instant;

use rayon::prelude::*;

use crate::Result;
use crate::options::Options;
use crate::output::progress;
use crate::programs::Scale;

/// Few enough that their arrays usually fit on the GPU together.
const MOST_PROCESSES: usize = 12;
/// The sections that compile next to nothing, or that need the machine to themselves.
const LEFT_OUT: [&str; 5] = ["memory", "transfers", "streaming", "start", "host"];

/// Runs each section and program once in a child process, for the kernels that it leaves in the
/// disk cache. One that fails there is only compiled later, or fails again where it is measured.
pub fn run(options: &Options) -> Result<()> {
    let (start, this) = (Instant::now(), std::env::current_exe()?);
    let mut names = options.chosen();
    names.retain(|name| !LEFT_OUT.contains(name));
    let run = |name: &&str| {
        let (mut child, begun) = (Command::new(&this), Instant::now());
        child.args([name, "--no-peers", "--runs=1"]);
        child.args((options.scale() == Scale::Small).then_some("--small-sizes"));
        child.args(options.sharded.then_some("--sharded"));
        let worked = child.output().is_ok_and(|output| output.status.success());
        let verdict = if worked { "" } else { ", failed" };
        progress(format!("  {name}: {:.1?}{verdict}", begun.elapsed()));
        worked
    };
    let processes = crate::peers::processes().min(MOST_PROCESSES);
    let pool = rayon::ThreadPoolBuilder::new().num_threads(processes).build()?;
    // The bridge keeps the order, so the sections, which take longest, start first.
    let done = pool.install(|| names.iter().par_bridge().filter(|name| run(name)).count());
    progress(format!("precompiled {done} of {} in {:.1?}", names.len(), start.elapsed()));
    Ok(())
}
