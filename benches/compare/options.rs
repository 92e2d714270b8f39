//! The command line, and what its names choose.

use std::path::PathBuf;

use clap::Parser;
use ndcuda::Device;

use crate::programs::{self, SETS, Scale};
use crate::table::{COMPILED, CUPY, JAX, NUMPY, PEERS, TORCH};
use crate::{Result, SECTIONS, host};

const PROGRAMS: &str = "programs";
const OPERATIONS: &str = "operations";

/// Prints tables of medians and ratios. It fails if results disagree, not if a target is missed.
#[derive(Parser)]
pub struct Options {
    /// What to run: all programs, a set, a group or one; all operations or a section of them; `host`
    /// or a part of it, which runs unasked only where there is no GPU
    /// [default: everything; the programs with --small-sizes; those and the solvers with --sharded]
    #[arg(value_parser = every_name())]
    names: Vec<String>,
    /// How many timed runs each median is taken from [default: 5 of a program, 7 of an operation]
    // The programs keep evolving, and after more steps their checksums would drift apart.
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..=15))]
    runs: Option<u8>,
    /// Give the programs the small sizes of the tests. Only these run without a GPU
    #[arg(long)]
    small_sizes: bool,
    /// Time each program and solver on the first device and then sharded over all, without peers
    #[arg(long)]
    pub sharded: bool,
    /// Time each program's first two steps with an empty kernel cache, beside JAX's
    #[arg(long, conflicts_with_all = ["runs", "sharded", "precompile", "model", "peers"])]
    pub first_steps: bool,
    /// First compile in many processes at once, which fills every side's cold cache much sooner
    #[arg(long)]
    pub precompile: bool,
    /// Give up on the peers when the run has taken this long, and mark the times that are missing
    #[arg(long, value_name = "SECONDS")]
    pub time_limit: Option<u32>,
    /// Leave out CuPy, PyTorch and JAX
    #[arg(long)]
    no_peers: bool,
    /// The peers to run [default: all but NumPy on a GPU, NumPy without one, and JAX too for `host`]
    #[arg(long, value_delimiter = ',', value_parser = PEERS.to_vec(), ignore_case = true)]
    #[arg(conflicts_with_all = ["no_peers", "sharded"])]
    peers: Vec<String>,
    /// Run the peers only for these of the names
    #[arg(long, value_delimiter = ',', value_parser = every_name(), hide_possible_values = true)]
    #[arg(value_name = "NAMES", conflicts_with_all = ["no_peers", "sharded"])]
    peers_for: Vec<String>,
    /// The Python that has the peers
    #[arg(long, default_value = "python3")]
    pub python: String,
    /// Write each time to a file as soon as it is known
    #[arg(long, value_name = "FILE")]
    pub save: Option<PathBuf>,
    /// Give each of ndcuda's times as a multiple of that in a file from --save
    #[arg(long, value_name = "FILE")]
    pub against: Option<PathBuf>,
    /// Measure nothing, but print the tables of a file from --save
    #[arg(long, value_name = "FILE", conflicts_with_all = ["names", "save", "precompile"])]
    pub load: Option<PathBuf>,
    /// Write a chart of the lead over the fastest peer, as SVG
    #[arg(long, value_name = "FILE", conflicts_with_all = ["no_peers", "sharded"])]
    pub chart: Option<PathBuf>,
    /// Time each step alone, beside the cost model's prediction, and write them all to a file
    #[arg(long, value_name = "FILE", conflicts_with_all = ["save", "against", "load", "chart"])]
    pub model: Option<PathBuf>,
    /// Measure nothing, but write NumPy's checksums of the programs, which the tests expect
    #[arg(long, value_name = "FILE", conflicts_with = "names")]
    pub numpy_checksums: Option<PathBuf>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
    /// Time one first result, as a child process of the `start` section
    #[arg(long, hide = true)]
    pub first_result: bool,
}

fn every_name() -> Vec<&'static str> {
    let programs = programs::all::<Device>().into_iter().map(|program| program.name);
    let sections = SECTIONS.iter().map(|section| section.0);
    [PROGRAMS]
        .into_iter()
        .chain(SETS.iter().flat_map(|(set, groups)| [set].into_iter().chain(*groups)).copied())
        .chain(programs)
        .chain([OPERATIONS])
        .chain(sections)
        .chain([host::SECTION])
        .chain(host::PARTS)
        .collect()
}

/// The sections and the programs that some names stand for.
fn expand(names: &[impl AsRef<str>]) -> Vec<&'static str> {
    let sections = SECTIONS.iter().map(|&(name, _)| [name, OPERATIONS, OPERATIONS, OPERATIONS]);
    let programs = programs::all::<Device>().into_iter().map(|one| {
        [one.name, one.group, programs::set_of(one.group).unwrap_or(PROGRAMS), PROGRAMS]
    });
    let named = |own: &[&str; 4]| names.iter().any(|name| own.contains(&name.as_ref()));
    sections.chain(programs).filter(named).map(|own| own[0]).collect()
}

impl Options {
    /// The sections and the programs to run.
    pub fn chosen(&self) -> Vec<&'static str> {
        match self.names[..] {
            [] if self.small_sizes || self.first_steps => expand(&[PROGRAMS]),
            [] if self.sharded => expand(&[PROGRAMS, crate::sharded::SECTION]),
            [] => expand(&[PROGRAMS, OPERATIONS]),
            _ => expand(&self.names),
        }
    }

    /// Those of them that the peers run too.
    pub fn chosen_for_peers(&self) -> Result<Vec<&'static str>> {
        let chosen = self.chosen();
        let is_absent = |name: &&String| !expand(&[name]).iter().any(|one| chosen.contains(one));
        if let Some(name) = self.peers_for.iter().find(is_absent) {
            return Err(format!("--peers-for names {name}, which is not among what is run").into());
        }
        Ok(if self.peers_for.is_empty() { chosen } else { expand(&self.peers_for) })
    }

    /// The parts of the host's section to run.
    pub fn host_parts(&self, on_gpu: bool) -> Vec<&'static str> {
        let is_default = self.names.is_empty() && !(on_gpu || self.small_sizes || self.sharded);
        let named =
            |part: &&str| self.names.iter().any(|name| name == part || name == host::SECTION);
        host::PARTS.into_iter().filter(|part| is_default || named(part)).collect()
    }

    /// Whether the host's section has a program. If any programs are named, it has only those.
    pub fn runs_on_host(&self, program: &str) -> bool {
        let named = expand(&self.names);
        named.contains(&program) || !expand(&[PROGRAMS]).iter().any(|one| named.contains(one))
    }

    pub fn peers(&self, on_gpu: bool) -> Vec<&'static str> {
        if self.first_steps {
            return self.peers_among(&[JAX]);
        }
        // The one that is most often the fastest comes first, in case the time runs out.
        self.peers_among(if on_gpu { &[JAX, TORCH, CUPY, COMPILED] } else { &[NUMPY] })
    }

    /// The peers that are named, or else the usual ones.
    pub fn peers_among(&self, usual: &[&'static str]) -> Vec<&'static str> {
        let named = |peer: &&str| self.peers.iter().any(|name| name.eq_ignore_ascii_case(peer));
        match self.peers[..] {
            _ if self.no_peers || self.sharded => Vec::new(),
            [] => usual.to_vec(),
            _ => PEERS.iter().copied().filter(named).collect(),
        }
    }

    pub fn scale(&self) -> Scale {
        if self.small_sizes { Scale::Small } else { Scale::Full }
    }

    /// With no runs, it is the steps that warm a program up that are timed.
    pub fn program_runs(&self) -> usize {
        if self.first_steps { 0 } else { self.runs.unwrap_or(5).into() }
    }

    pub fn operation_runs(&self) -> usize {
        self.runs.unwrap_or(7).into()
    }
}
