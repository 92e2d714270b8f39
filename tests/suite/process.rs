//! Exit, fork, reset, graph capture, and resources that must level off. Each test runs in child
//! processes.

use std::cell::RefCell;
use std::sync::{Mutex, mpsc};
use std::thread;

use ndcuda::prelude::*;
use ndcuda::{Backend, Result};

use crate::common::{device, devices};
use crate::scenarios::footprint::opening_and_dropping_levels_off;
use crate::support::{child, driver, fails_with};

pub fn every_kind(device: &Device) -> Result<[DeviceArray<f32>; 3]> {
    let plain = DeviceArray::from_slice(device, [1024], &[1.0; 1024])?;
    Ok([plain.to_kind(AllocKind::Unified)?, plain.to_kind(AllocKind::HostPinned)?, plain])
}

/// Starts threads that work until the process ends, and waits for each to begin.
fn keep_busy(devices: &Devices) {
    let (sender, begun) = mpsc::channel();
    for place in 0..3 {
        let (device, sender) = (devices[place % devices.len()].clone(), sender.clone());
        thread::spawn(move || {
            for round in 0.. {
                let work = || (&every_kind(&device)?[round % 3] * 2.0).fft(0).eval();
                // The signal comes first, so the end can fall in the middle of loading a library.
                let _ = sender.send(());
                match work().and_then(|spectrum| spectrum.to_vec()) {
                    Ok(spectrum) if (spectrum[0].re - 2048.0).abs() < 0.1 => {}
                    Err(Error::Exiting { .. }) => thread::yield_now(),
                    other => return eprintln!("a thread got {:?}", other.map(|all| all[0])),
                }
            }
        });
    }
    drop(sender);
    begun.iter().take(3).count();
    begun.iter().take(child::role().unwrap().parse().unwrap_or(0) % 10).count();
}

#[test]
fn the_process_ends_quietly_with_arrays_everywhere() {
    static KEPT: Mutex<Vec<DeviceArray<f32>>> = Mutex::new(Vec::new());
    thread_local!(static LOCAL: RefCell<Vec<DeviceArray<f32>>> = const { RefCell::new(Vec::new()) });
    const STATUSES: [i32; 4] = [0, 101, 7, 9];

    if let Some(role) = child::role() {
        // Made before the runtime's own thread-locals, and so destroyed after them.
        LOCAL.with_borrow_mut(Vec::clear);
        let devices = devices();
        KEPT.lock().unwrap().extend(every_kind(&devices[0]).unwrap());
        LOCAL.with_borrow_mut(|local| local.extend(every_kind(&devices[0]).unwrap()));
        keep_busy(&devices);
        let _on_the_stack = every_kind(&devices[0]).unwrap();
        (0..10).for_each(|_| drop(every_kind(&devices[devices.len() - 1]).unwrap()));
        println!("ready to end");
        return match STATUSES[role.parse::<usize>().unwrap() % 4] {
            0 => {}
            101 => std::panic::resume_unwind(Box::new("a quiet panic")),
            7 => std::process::exit(7),
            status => thread::spawn(move || std::process::exit(status)).join().unwrap(),
        };
    }
    // A process takes seconds to open a GPU, so by default only host devices get all the runs.
    let (usual, at_once) = if device().backend() == Backend::Host { (100, 2) } else { (12, 3) };
    let runs = std::env::var("NDCUDA_TEST_EXITS").map_or(usual, |runs| runs.parse().unwrap());
    let at_once = at_once.max(if runs > usual { 10 } else { 0 });
    let commands =
        Mutex::new(Vec::from_iter((0..runs).map(|run| (run, child::command(&run.to_string())))));
    let failures = Mutex::new(Vec::new());
    let next = || commands.lock().unwrap().pop();
    thread::scope(|scope| {
        for _ in 0..at_once {
            scope.spawn(|| {
                while let Some((run, mut command)) = next() {
                    let ended = child::run(&mut command);
                    let noise = ended.stderr.lines().any(|line| !line.is_empty());
                    let normal = ended.status.code() == Some(STATUSES[run % 4]);
                    if noise || !normal || !ended.stdout.contains("ready to end") {
                        failures
                            .lock()
                            .unwrap()
                            .push(format!("run {run}: {}, {ended:?}", ended.status));
                    }
                }
            });
        }
    });
    let failures = failures.into_inner().unwrap();
    assert!(
        failures.is_empty(),
        "{} of {runs} went wrong:\n{}",
        failures.len(),
        failures.join("\n")
    );
}

/// Runs `body` in a fork of this process, and gives the status with which it ended.
pub fn forked(body: impl FnOnce()) -> i32 {
    let mut status = 0;
    // SAFETY: the copy runs only `body`, and an alarm ends it if that hangs.
    unsafe {
        match libc::fork() {
            0 => {
                libc::alarm(20);
                body();
                libc::_exit(0);
            }
            copy => assert_eq!(libc::waitpid(copy, &mut status, 0), copy),
        }
    }
    status
}

#[test]
fn a_forked_child_gets_errors_that_name_the_fork() {
    child::alone(|| {
        let devices = devices();
        devices.par_map(|device| (&every_kind(device)?[0] * 2.0).fft(0).to_vec()).unwrap();
        // Other threads hold the runtime's locks at the moment of some of the forks.
        keep_busy(&devices);
        for _ in 0..20 {
            let pair = Devices::open("host:2").unwrap();
            let mut inherited = Some((pair.par_map(every_kind).unwrap(), pair));
            let mut arrays = Some(every_kind(&devices[0]).unwrap());
            let status = forked(|| {
                let (device, named) = (&devices[0], &["was forked"]);
                for mut array in arrays.take().unwrap() {
                    fails_with(array.to_vec(), named);
                    fails_with(array.copy_from_slice(&[0.0; 1024]), named);
                    fails_with(array.update(|x| x + 1.0), named);
                    fails_with(array.fft(0).eval(), named);
                    if array.kind().is_host_visible() {
                        fails_with(array.host_slice(), named);
                    }
                }
                fails_with(DeviceArray::<f32>::new(device, [1024]), named);
                fails_with(device.synchronize(), named);
                fails_with(device.reclaim(), named);
                fails_with(devices.par_map(|_| Ok(())), named);
                fails_with(Devices::all(), named);
                fails_with(Device::host(), named);
                fails_with(Device::cuda(0), named);
                assert_eq!(device.memory().live_bytes, 0);
                drop(inherited.take());
            });
            assert_eq!(status, 0, "the fork's wait status; 14 is a hang");
            assert_eq!(arrays.unwrap()[0].to_vec().unwrap(), [1.0; 1024]);
        }
    });
}

/// Resets the first GPU's primary context under some arrays. `reused` hears whether the new
/// allocations got any of their addresses.
pub fn survives_a_reset(reused: impl FnOnce(bool)) -> Device {
    const BYTES: usize = 4096;
    let device = Device::cuda(0).unwrap();
    let mut old = every_kind(&device).unwrap();
    let addresses = [0, 1].map(|at| old[at].host_slice().unwrap().as_ptr() as usize);
    // A dropped block in the cache is just as stale.
    drop(every_kind(&device).unwrap());
    device.synchronize().unwrap();

    // SAFETY: the calls follow the driver's manual, and no call of the crate's is under way.
    let theirs = unsafe {
        driver::call("cuDevicePrimaryCtxReset_v2", &[0]);
        driver::call("cuCtxPushCurrent_v2", &[driver::get("cuDevicePrimaryCtxRetain", &[0])]);
        let mut theirs = Vec::new();
        for _ in 0..4 {
            theirs.push(driver::get("cuMemAllocManaged", &[BYTES, 1]));
            theirs.push(driver::get("cuMemHostAlloc", &[BYTES, 3]));
        }
        theirs.iter().for_each(|&address| (address as *mut u8).write_bytes(0x5a, BYTES));
        theirs
    };
    reused(addresses.iter().any(|address| theirs.contains(address)));

    let named = &["cuda:0 was reset", "open the device again"];
    for array in &mut old {
        fails_with(array.to_vec(), named);
        fails_with(array.copy_from_slice(&[0.0; 1024]), named);
    }
    fails_with(old[0].host_slice(), named);
    fails_with(DeviceArray::<f32>::new(&device, [1024]), named);
    let again = Device::cuda(0).expect("opening the device again");
    assert_ne!(again, device);
    fails_with(old[0].to_device(&again), named);
    drop(old);
    fails_with(device.reclaim(), named);
    assert_eq!(device.reclaimer().freed_bytes, 0);

    for array in every_kind(&again).expect("allocating after the reset") {
        assert_eq!(array.to_vec().unwrap(), [1.0; 1024]);
    }
    again.reclaim().unwrap();
    for (&address, free) in theirs.iter().zip(["cuMemFree_v2", "cuMemFreeHost"].iter().cycle()) {
        // SAFETY: the memory is this test's, and the host can read it.
        unsafe {
            assert!(*(address as *const [u8; BYTES]) == [0x5a; BYTES], "foreign memory changed");
            driver::call(free, &[address]);
        }
    }
    again
}

#[test]
#[ignore = "needs a GPU"]
fn a_reset_of_the_primary_context_is_survived() {
    child::alone(|| {
        let transform = |device: &Device| {
            let signal = DeviceArray::<f32>::full(device, [8], 1.0)?;
            signal.fft(0).re().max(..).item()
        };
        assert_eq!(transform(&Device::cuda(0).unwrap()).unwrap(), 8.0);
        let again = survives_a_reset(|reused| println!("addresses came again: {reused}"));
        assert_eq!(transform(&again).expect("kernels and cuFFT after the reset"), 8.0);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn another_threads_global_graph_capture_is_left_intact() {
    child::alone(|| {
        let device = Device::cuda(0).unwrap();
        let work = |len: usize| {
            let x = DeviceArray::from_slice(&device, [len], &vec![1.0_f32; len])?;
            let pinned = x.to_kind(AllocKind::Unified)?.to_kind(AllocKind::HostPinned)?;
            device.memory();
            (&pinned + &x).to_vec()
        };
        work(1 << 10).unwrap();
        // SAFETY: the calls follow the driver's manual: a non-blocking stream, in the global mode.
        let stream = unsafe {
            driver::call("cuCtxPushCurrent_v2", &[driver::get("cuDevicePrimaryCtxRetain", &[0])]);
            let stream = driver::get("cuStreamCreate", &[1]);
            driver::call("cuStreamBeginCapture_v2", &[stream, 0]);
            stream
        };
        // Another size, so that memory of each kind is really allocated.
        let sums = thread::scope(|scope| scope.spawn(|| work(1 << 11)).join().unwrap());
        assert_eq!(sums.unwrap(), [2.0; 1 << 11]);
        let mut graph = 0_usize;
        // SAFETY: `graph` is a live local. The call fails if the capture has been spoilt.
        unsafe { driver::call("cuStreamEndCapture", &[stream, &raw mut graph as usize]) };
        assert_ne!(graph, 0);
    });
}

#[test]
fn host_devices_and_their_arrays_drop_in_either_order() {
    child::alone(|| opening_and_dropping_levels_off(|_| Device::host().unwrap(), || {}));
}
