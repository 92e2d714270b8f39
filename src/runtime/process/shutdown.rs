//! Keeps calls away from the driver once the process is exiting, or in a forked child.
//!
//! A call counts itself in and then reads the state; the exit hook sets the state and then reads
//! the counts. Both are sequentially consistent, so either the call sees the new state or the
//! hook sees the call.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicUsize};
use std::time::{Duration, Instant};

use super::lane::{self, LANES};
use crate::error::{Error, Result};
use crate::runtime::sync::Padded;

const OPEN: u8 = 0;
const EXITING: u8 = 1;
const FORKED: u8 = 2;

/// How long exit waits for calls in flight. Loading cuFFT from a cold disk takes seconds, and a
/// call can be waiting for a kernel of any length.
const PATIENCE: Duration = Duration::from_secs(10);

/// How often each milestone registers the exit hook. The C library's list of them only grows.
const REGISTRATIONS: usize = 256;
/// How often the ends of threads register it, which takes 32 bytes each time.
const THREAD_ENDS: usize = 16 << 10;

static STATE: AtomicU8 = AtomicU8::new(OPEN);
static IN_FLIGHT: [Padded<AtomicUsize>; LANES] = [const { Padded(AtomicUsize::new(0)) }; LANES];

/// Proof that exit will wait for this thread.
pub(in crate::runtime) struct CallInFlight(&'static AtomicUsize);

impl Drop for CallInFlight {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

#[inline]
pub(in crate::runtime) fn enter() -> Result<CallInFlight> {
    let count = &IN_FLIGHT[lane::peek()].0;
    count.fetch_add(1, SeqCst);
    let call = CallInFlight(count);
    check().map(|()| call)
}

#[inline]
pub(in crate::runtime) fn check() -> Result<()> {
    match STATE.load(SeqCst) {
        OPEN => Ok(()),
        EXITING => Err(Error::Exiting),
        _ => Err(Error::Forked),
    }
}

/// In a forked child no lock of ours may be taken: its holder may not have been copied.
#[inline]
pub(in crate::runtime) fn is_forked() -> bool {
    STATE.load(Relaxed) == FORKED
}

/// Calls after which a library may have registered exit handlers of its own.
#[derive(Clone, Copy)]
pub(in crate::runtime) enum Milestone {
    Start,
    Driver,
    Compiler,
    Fft,
    Blas,
}

/// Registers the exit hook again. Handlers run in reverse order, so ours then runs before the
/// library's. Libraries register theirs as their parts are first used, so once is not enough.
pub(in crate::runtime) fn reached(milestone: Milestone) {
    static TIMES: [AtomicUsize; 5] = [const { AtomicUsize::new(0) }; 5];
    let times = TIMES[milestone as usize].fetch_add(1, Relaxed);
    if times == 0 && matches!(milestone, Milestone::Start) {
        crate::backend::cuda::after_each_load(register);
        #[cfg(unix)]
        // SAFETY: the handler is a plain function that lives as long as the process.
        unsafe {
            libc::pthread_atfork(None, None, Some(in_child))
        };
    }
    if times < REGISTRATIONS {
        register();
    }
    // The crate may have been loaded by another thread.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    watch_main_thread();
}

/// Called as the thread-locals of a thread that has queued work are destroyed. That thread may be
/// calling `exit`, which destroys them before it runs any handler. So the hook is registered once
/// more, in case a call that is under way has had a library register a handler since the last time.
pub(super) fn thread_is_ending() {
    static TIMES: AtomicUsize = AtomicUsize::new(0);
    if check().is_ok() && has_calls_in_flight() && TIMES.fetch_add(1, Relaxed) < THREAD_ENDS {
        register();
    }
}

fn has_calls_in_flight() -> bool {
    IN_FLIGHT.iter().any(|count| count.0.load(SeqCst) > 0)
}

fn register() {
    // SAFETY: the handler is a plain function that lives as long as the process.
    unsafe { libc::atexit(at_exit) };
}

/// Runs as the program loads, since its main thread may never call the crate.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = watch_main_thread;

/// glibc destroys the main thread's thread-locals only at exit, and before it runs any handler.
/// So this hook is first even if another thread is in the very call that registers a handler.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
extern "C" fn watch_main_thread() {
    struct ExitHook;
    impl Drop for ExitHook {
        fn drop(&mut self) {
            at_exit();
        }
    }
    thread_local!(static HOOK: ExitHook = const { ExitHook });
    // SAFETY: `gettid` has no preconditions.
    if unsafe { libc::syscall(libc::SYS_gettid) } as u32 == std::process::id() {
        // This fails only if the hook has run already.
        let _ = HOOK.try_with(|_| ());
    }
}

extern "C" fn at_exit() {
    if STATE.compare_exchange(OPEN, EXITING, SeqCst, SeqCst).is_err() {
        return;
    }
    let start = Instant::now();
    while has_calls_in_flight() && start.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_micros(200));
    }
}

#[cfg(unix)]
extern "C" fn in_child() {
    STATE.store(FORKED, SeqCst);
}
