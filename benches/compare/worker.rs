//! A Python process that runs the code in `python/` on request. `python/main.py` describes the
//! lines that pass between the two.

use std::fmt;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Instant;

use ndcuda::{Backend, Device};

use super::output::progress;
use super::table::Kind;
use super::timing::Time;

macro_rules! sources {
    ($($path:literal),*) => { &[$(($path, include_str!(concat!("python/", $path)))),*] };
}

/// They are built in, so that the binary is all that a GPU machine needs.
pub const SOURCES: &[(&str, &str)] = sources![
    "data.py",
    "host.py",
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
    "operations/streaming.py",
    "programs/__init__.py",
    "programs/blind/__init__.py",
    "programs/blind/astronomy.py",
    "programs/blind/biology.py",
    "programs/blind/continua.py",
    "programs/blind/decisions.py",
    "programs/camera.py",
    "programs/common.py",
    "programs/equations.py",
    "programs/filter_banks.py",
    "programs/fluids.py",
    "programs/imaging.py",
    "programs/inference.py",
    "programs/lessons/__init__.py",
    "programs/lessons/computing.py",
    "programs/lessons/data.py",
    "programs/lessons/earth.py",
    "programs/lessons/fields.py",
    "programs/lessons/inference.py",
    "programs/lessons/matter.py",
    "programs/lessons/populations.py",
    "programs/lessons/quantum.py",
    "programs/lessons/sensing.py",
    "programs/lessons/small.py",
    "programs/lessons/telecom.py",
    "programs/mri.py",
    "programs/particles.py",
    "programs/signals.py",
    "programs/spectral.py",
    "programs/stencils.py",
    "programs/vision.py",
    "programs/waves.py",
    "timing.py"
];

/// Why a peer has no time for some work.
#[derive(Clone, Debug)]
pub enum Failure {
    Error(String),
    OutOfTime,
}

impl Failure {
    pub fn is_time(&self) -> bool {
        matches!(self, Self::OutOfTime)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if let Self::Error(text) = self { text } else { "out of time" })
    }
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub key: &'a str,
    pub runs: usize,
    /// If not, the work is only compiled, as it would be for that many runs.
    pub is_timed: bool,
}

pub struct Measurement {
    pub peer: String,
    pub time: Time,
    pub projection: f64,
}

/// All that a worker says to one request.
#[derive(Default)]
pub struct Answer {
    pub versions: Vec<String>,
    pub measurements: Vec<Measurement>,
    /// The peers that failed, by name.
    pub failures: Vec<(String, Failure)>,
    /// The worker can do no more, as after a fault on the GPU.
    pub is_last: bool,
}

/// An interpreter, and the peers' code in a folder that lasts as long as this does.
pub struct Python {
    program: String,
    device: String,
    folder: tempfile::TempDir,
}

impl Python {
    pub fn new(program: &str, device: &Device) -> std::io::Result<Self> {
        // torch.compile reads the source of what it compiles, so the code has to be in files.
        let folder = tempfile::tempdir()?;
        for (path, text) in SOURCES {
            let path = folder.path().join(path);
            path.parent().map(std::fs::create_dir_all).transpose()?;
            std::fs::write(path, text)?;
        }
        let device = match device.backend() {
            Backend::Cuda => device.id().ordinal().to_string(),
            _ => "cpu".to_owned(),
        };
        Ok(Self { program: program.to_owned(), device, folder })
    }

    /// Starts a worker, and waits until it has loaded its peers. One that `shares_gpu` with others
    /// keeps no memory between requests.
    pub fn start(
        &self,
        kind: Kind,
        peers: &[&str],
        shares_gpu: bool,
        until: Instant,
    ) -> Result<Worker, Failure> {
        let advise = |problem: &dyn fmt::Display| {
            Failure::Error(format!("{}: {problem}; see --python and --no-peers", self.program))
        };
        let kind = match kind {
            Kind::Operation => "operations",
            Kind::Host => "host",
            Kind::Program | Kind::ShardedProgram => "programs",
        };
        let mut command = Command::new(&self.program);
        command.arg(self.folder.path().join("main.py"));
        command.args([kind, &self.device, &peers.join(",")]);
        command.env("JAX_COMPILATION_CACHE_DIR", self.folder.path().join("jax_cache"));
        // JAX's usual allocator is faster, but never gives memory back.
        command.envs(shares_gpu.then_some(("XLA_PYTHON_CLIENT_ALLOCATOR", "platform")));
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = spawned.map_err(|error| advise(&error))?;
        let (requests, output) = child.stdin.take().zip(child.stdout.take()).expect("two pipes");
        // A thread reads the lines, so that the wait for one can have a limit.
        let (sender, lines) = channel();
        let mut output = BufReader::new(output).lines().map_while(Result::ok);
        std::thread::spawn(move || output.try_for_each(|line| sender.send(line)));
        let mut worker = Worker { child, requests, lines, versions: Vec::new() };
        let greeting = worker.read(until).map_err(|failure| match failure {
            Failure::Error(text) => advise(&text),
            late => late,
        })?;
        worker.versions = greeting.versions;
        greeting.failures.first().map_or(Ok(worker), |(_, failure)| Err(advise(failure)))
    }
}

pub struct Worker {
    child: Child,
    requests: ChildStdin,
    lines: Receiver<String>,
    versions: Vec<String>,
}

impl Worker {
    /// Has each peer do what is asked.
    pub fn ask(&mut self, request: Request, until: Instant) -> Result<Answer, Failure> {
        let Request { key, runs, is_timed } = request;
        let verb = if is_timed { "time" } else { "compile" };
        // If Python has ended, the read below says so.
        writeln!(self.requests, "{verb}\t{runs}\t{key}").ok();
        Ok(Answer { versions: self.versions.clone(), ..self.read(until)? })
    }

    fn read(&mut self, until: Instant) -> Result<Answer, Failure> {
        let mut answer = Answer::default();
        loop {
            let left = until.saturating_duration_since(Instant::now());
            let line = self.lines.recv_timeout(left).map_err(|error| match error {
                RecvTimeoutError::Timeout => Failure::OutOfTime,
                RecvTimeoutError::Disconnected => Failure::Error("Python ended early".to_owned()),
            })?;
            let mut fail =
                |peer: &str, text| answer.failures.push((peer.to_owned(), Failure::Error(text)));
            match line.split('\t').collect::<Vec<_>>()[..] {
                ["ready"] => return Ok(answer),
                ["broken"] => return Ok(Answer { is_last: true, ..answer }),
                ["version", text] => answer.versions.push(text.to_owned()),
                ["failed", peer, text] => fail(peer, text.to_owned()),
                ["time", peer, runs, projection] => match (time(runs), projection.parse()) {
                    (Some(time), Ok(projection)) => {
                        let peer = peer.to_owned();
                        answer.measurements.push(Measurement { peer, time, projection });
                    }
                    _ => fail(peer, format!("Python printed {line:?}")),
                },
                _ => progress(&line),
            }
        }
    }
}

impl Drop for Worker {
    /// Python is killed, because with all three libraries loaded it can hang as it exits.
    fn drop(&mut self) {
        // Its process group holds the compilers that it has started.
        #[cfg(unix)]
        // SAFETY: the call takes no memory. The child has not been waited for, so its id, which is
        // also that of its group, cannot have passed to another process.
        unsafe {
            libc::killpg(self.child.id() as libc::pid_t, libc::SIGKILL);
        }
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

fn time(runs: &str) -> Option<Time> {
    runs.split(',').map(|run| run.parse().ok()).collect::<Option<_>>().map(Time::of)
}
