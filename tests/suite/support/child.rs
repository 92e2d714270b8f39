//! Running a test again in a process of its own, for tests that break process-wide state.

use std::io::{Read, Seek};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

const ROLE: &str = "NDCUDA_TEST_CHILD";
const FINISHED: &str = "the child ran to its end";
const PATIENCE: Duration = Duration::from_secs(300);

/// What this process is to do, if it is a test's child.
pub fn role() -> Option<String> {
    std::env::var(ROLE).ok()
}

/// A command that runs the calling test alone. Call it on the test's own thread, which has its name.
pub fn command(role: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.arg(std::thread::current().name().unwrap());
    command.args(["--exact", "--include-ignored", "--nocapture", "--test-threads=2"]);
    command.env(ROLE, role).env_remove("NDCUDA_SYNC").stdin(Stdio::null());
    command
}

#[derive(Debug)]
pub struct Ended {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

/// Runs a child to its end. One that hangs is killed, and fails the test.
pub fn run(command: &mut Command) -> Ended {
    let files = [(); 2].map(|()| tempfile::tempfile().unwrap());
    command.stdout(files[0].try_clone().unwrap()).stderr(files[1].try_clone().unwrap());
    let (mut child, start) = (command.spawn().unwrap(), Instant::now());
    while child.try_wait().unwrap().is_none() && start.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(2));
    }
    let hung = child.try_wait().unwrap().is_none();
    if hung {
        child.kill().unwrap();
    }
    let status = child.wait().unwrap();
    let [stdout, stderr] = files.map(|mut file| {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    });
    assert!(!hung, "{command:?} hung:\n{stdout}\n{stderr}");
    Ended { status, stdout, stderr }
}

/// Runs `body` in one child for each role, after `prepare` has had its say on the command.
///
/// Any panic aborts the child, as under `panic = "abort"`, so nothing can rely on catching one.
pub fn each(roles: &[&str], mut prepare: impl FnMut(&str, &mut Command), body: impl FnOnce(&str)) {
    if let Some(role) = role() {
        std::panic::set_hook(Box::new(|panic| {
            eprintln!("{panic}");
            std::process::abort();
        }));
        body(&role);
        return println!("{FINISHED}");
    }
    for role in roles {
        let mut command = command(role);
        prepare(role, &mut command);
        let Ended { status, stdout, stderr } = run(&mut command);
        let passed = status.success() && stdout.contains(FINISHED);
        assert!(passed, "the child {role:?} ended with {status}:\n{stdout}\n{stderr}");
    }
}

pub fn alone(body: impl FnOnce()) {
    each(&["alone"], |_, _| {}, |_| body());
}
