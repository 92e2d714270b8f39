//! Each backend call of a whole workload fails in turn.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};

use serial_test::serial;

use super::support::{becomes, child, eventually};
use super::*;
use crate::backend::Failure;
use crate::backend::spy::Held;

/// A call's name, and how many of that name come before it. Counting all names together would skip
/// some calls, as the reclaimer polls a different number of times in each run.
pub(super) type Nth = (&'static str, usize);
pub(super) const NEVER: Nth = ("", 0);

/// The calls that some devices have made, and the name of the one that was made to fail.
#[derive(Default)]
pub(super) struct Trap {
    counts: Mutex<BTreeMap<&'static str, usize>>,
    sprung: OnceLock<&'static str>,
}

impl Trap {
    pub(super) fn set(devices: &[Device], nth: Nth, failure: &Failure) -> Arc<Self> {
        let trap = Arc::new(Self::default());
        for device in devices {
            let (trap, failure) = (trap.clone(), failure.clone());
            spy::watch(device.id(), move |call| {
                let mut counts = trap.counts.lock().unwrap();
                let count = counts.entry(call.name).or_default();
                *count += 1;
                if (call.name, *count - 1) != nth {
                    return Ok(());
                }
                trap.sprung.get_or_init(|| call.name);
                Err(failure.clone())
            });
        }
        trap
    }

    pub(super) fn calls(&self) -> Vec<Nth> {
        let counts = self.counts.lock().unwrap();
        counts.iter().flat_map(|(&name, &count)| (0..count).map(move |at| (name, at))).collect()
    }

    /// Destroying takes the object with it, so that alone cannot be tried again.
    fn lost_objects(&self) -> isize {
        isize::from(self.sprung.get() == Some(&"destroy"))
    }
}

pub(super) fn injected() -> Failure {
    Failure::call("a call", "injected")
}

/// The workload gives right values or the injected error, and leaves the devices sound and empty.
fn recovers(devices: &[Device; 2], nth: Nth, failure: &Failure) -> Arc<Trap> {
    let errors = || devices.iter().map(|device| device.reclaimer().errors).sum::<u64>();
    let (before, trap) = (errors(), Trap::set(devices, nth, failure));
    let run = || workload(&devices[0], &devices[1], &|_| {});
    if let Err(error) = run() {
        let ours =
            matches!(error, Error::OutOfMemory { .. }) || error.to_string().contains("injected");
        assert!(ours, "call {nth:?}: {error}");
        run().unwrap_or_else(|error| panic!("after call {nth:?}: {error}"));
    }
    for device in devices {
        assert_eq!(spy::held(device.id()).blocks, 0, "call {nth:?}");
        assert_eq!(device.state().memory.accounts.lock().held(), 0, "call {nth:?}");
    }
    // A second free, or a free of the wrong kind, would be another error.
    assert!(errors() <= before + 1, "call {nth:?}: {:?}", devices[0].reclaimer());
    trap
}

fn sweep_host_devices(failure: &Failure) {
    let life = |nth: Nth| {
        let devices = [(); 2].map(|()| Device::host().unwrap());
        (recovers(&devices, nth, failure), devices.map(|device| device.id()))
    };
    let (clean, ids) = life(NEVER);
    becomes([true; 2], || ids.map(spy::is_dropped));
    let calls = clean.calls();
    let lives: Vec<_> = calls.iter().copied().map(life).collect();
    for (nth, (trap, ids)) in calls.iter().zip(&lives) {
        eventually(|| {
            let mut held = ids.map(spy::held);
            held.sort_by_key(|held| held.objects);
            let expected =
                [Held::default(), Held { objects: trap.lost_objects(), ..Held::default() }];
            match ids.map(spy::is_dropped) {
                [true, true] if held == expected => Ok(()),
                closed => Err(format!("call {nth:?}: {held:?}, {closed:?}")),
            }
        });
    }
    let sprung = |name| lives.iter().any(|(trap, _)| trap.sprung.get() == Some(&name));
    let usual = ["bind", "allocate", "free", "record", "copy", "plan_fft", "load", "destroy_event"];
    for name in usual.into_iter().chain(["build_graph", "patch_graph", "launch_graph"]) {
        assert!(sprung(name), "no {name} was made to fail");
    }
}

#[test]
fn any_call_can_fail() {
    sweep_host_devices(&injected());
}

#[test]
fn any_call_can_run_out_of_memory() {
    sweep_host_devices(&Failure::OutOfMemory);
}

#[test]
fn any_call_can_find_the_context_gone() {
    for (failure, words) in
        [(Failure::Fatal("injected".into()), "injected"), (Failure::Reset, "reset")]
    {
        let life = |nth: Nth| {
            let device = [Device::host().unwrap()];
            let (id, trap) = (device[0].id(), Trap::set(&device, nth, &failure));
            let outcome = workload(&device[0], &device[0], &|_| {});
            let calls = trap.calls();
            // A call that the reclaimer makes can fail after the workload's last.
            if outcome.is_ok() && trap.sprung.get().is_some() {
                eventually(|| match device[0].synchronize() {
                    Ok(()) => Err(format!("call {nth:?} went unnoticed")),
                    Err(_) => Ok(()),
                });
            }
            drop(device);
            becomes(true, || spy::is_dropped(id));
            (outcome, calls)
        };
        let mut noticed = 0;
        for nth in life(NEVER).1 {
            if let (Err(error), _) = life(nth) {
                assert!(error.to_string().contains(words), "call {nth:?}: {error}");
                noticed += 1;
            }
        }
        assert!(noticed > 50, "only {noticed} failures were noticed");
    }
}

/// Contexts are slow to open, so one pair serves throughout. It runs in a child, where no other
/// test's reclaimer polls that pair's streams.
#[test]
#[serial]
#[ignore = "needs a GPU"]
fn exclusive_any_call_can_fail_on_a_gpu() {
    child::alone(|| {
        let devices = [(); 2].map(|()| Device::open_gpu(0, false).unwrap());
        recovers(&devices, NEVER, &injected());
        let calls = recovers(&devices, NEVER, &injected()).calls();
        let lost: isize =
            calls.into_iter().map(|nth| recovers(&devices, nth, &injected()).lost_objects()).sum();
        assert_eq!(
            devices.iter().map(|device| spy::held(device.id()).objects).sum::<isize>(),
            lost
        );
    });
}
