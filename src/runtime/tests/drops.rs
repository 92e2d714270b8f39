//! Drops, and what the reclaimer makes of them.

use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use super::support::{becomes, eventually};
use super::*;
use crate::id::Site;
use crate::runtime::{Access, Allocation, Work};

/// Foreign memory that nothing will touch.
fn foreign(device: &Device, deleter: impl FnOnce() + Send + 'static) -> Arc<Allocation> {
    let (kind, site) = (AllocKind::Device, Site::here("test"));
    // SAFETY: it has no bytes.
    unsafe { Allocation::foreign(device, kind, 256, 0, false, Box::new(deleter), site) }
}

#[test]
fn a_drop_makes_no_backend_call_and_does_not_wait() {
    let device = private_device();
    let id = device.id();
    let signal = DeviceArray::<f32>::new(&device, [11]).unwrap();
    let spectrum = (signal.fft(0) * 2.0).eval().unwrap();
    let stalled = stall(&device);
    let arrays = KINDS.map(|kind| zeros(&device, kind, 1000));
    let borrowed = foreign(&device, || {});

    let calls = spy::calls_on_this_thread();
    drop((arrays, signal, spectrum, borrowed, device));
    assert_eq!(spy::calls_on_this_thread(), calls);

    drop(stalled);
    becomes((true, spy::Held::default()), || (spy::is_dropped(id), spy::held(id)));
}

#[test]
fn each_kind_gets_its_own_free_once_on_its_owners_reclaimer() {
    let devices = [private_device(), private_device()];
    let freed = Arc::new(Mutex::new(Vec::new()));
    let (mut arrays, mut expected) = (Vec::new(), Vec::new());
    for device in &devices {
        let (id, freed) = (device.id(), freed.clone());
        spy::watch(id, move |call| {
            let name = thread::current().name().unwrap_or_default().to_owned();
            freed.lock().unwrap().extend(call.block.map(|block| (id, block, name)));
            Ok(())
        });
        for kind in KINDS {
            let array = zeros(device, kind, 1000);
            expected.push((id, (kind, array.data.address()), format!("reclaim {id}")));
            arrays.push(array);
        }
    }
    // The last user of the first device's unified array is the second device.
    let (first, second) = arrays.split_at_mut(3);
    second[0].copy_from(&first[1]).unwrap();
    thread::spawn(move || drop(arrays)).join().unwrap();

    for device in devices.iter().chain(&devices) {
        device.reclaim().unwrap();
        let stats = device.reclaimer();
        let counts = (stats.device_frees, stats.unified_frees, stats.pinned_frees, stats.errors);
        assert_eq!(counts, (1, 1, 1, 0), "{stats:?}");
    }
    let mut freed = freed.lock().unwrap().clone();
    freed.sort();
    assert_eq!(freed, expected);
}

#[test]
fn the_reclaimer_is_not_woken_for_each_drop_and_sleeps_when_idle() {
    let (device, start) = (private_device(), Instant::now());
    for _ in 0..2000 {
        drop(zeros(&device, AllocKind::Device, 512));
        // Long enough for a reclaimer that was woken to go back to sleep.
        thread::sleep(Duration::from_micros(50));
    }
    let (wakeups, elapsed) = (device.reclaimer().wakeups, start.elapsed());
    assert!(u128::from(wakeups) <= 5 + elapsed.as_millis() / 10, "{wakeups} in {elapsed:?}");

    device.reclaim().unwrap();
    eventually(|| {
        let before = device.reclaimer().wakeups;
        thread::sleep(Duration::from_millis(300));
        let woken = device.reclaimer().wakeups - before;
        if woken == 0 { Ok(()) } else { Err(format!("it woke {woken} times with nothing to do")) }
    });
}

#[test]
fn one_slow_stream_holds_up_no_other_block() {
    let device = private_device();
    let stalled = stall(&device);
    drop(zeros(&device, AllocKind::Device, 4096));
    // An upload has a stream of its own.
    drop(DeviceArray::from_slice(&device, [1024], &[1_u8; 1024]).unwrap());
    becomes((1024, 4096), || (device.reclaimer().freed_bytes, device.memory().pending_bytes));
    drop(stalled);
    becomes(1024 + 4096, || device.reclaimer().freed_bytes);
}

#[test]
fn memory_freed_under_pressure_leaves_the_pool_in_the_end() {
    let (device, (sender, trims)) = (private_device(), mpsc::channel());
    spy::watch(device.id(), move |call| {
        if call.name == "trim" {
            let _ = sender.send(());
        }
        Ok(())
    });
    drop(zeros(&device, AllocKind::Device, 4096));
    device.set_memory_limit(Some(1024));
    assert_eq!(device.reclaimer().device_frees, 1);
    trims.recv_timeout(Duration::from_secs(30)).expect("the pool was never trimmed");
}

#[test]
fn a_deleter_runs_after_its_work_where_nobody_waits_for_it() {
    let (device, lock) = (private_device(), Arc::new(Mutex::new(())));
    let ((sender, progress), needed) = (mpsc::channel(), lock.clone());
    let memory = foreign(&device, move || {
        sender.send("begun").unwrap();
        drop(needed.lock());
        sender.send("done").unwrap();
    });
    let (held, stalled) = (lock.lock(), stall(&device));
    device.submit(Work::new(Site::here("test"), &[Access::read(&memory)]), |_, _| Ok(())).unwrap();
    drop(memory);
    assert!(progress.recv_timeout(Duration::from_millis(100)).is_err(), "it ran under its work");
    drop(stalled);
    assert_eq!(progress.recv_timeout(Duration::from_secs(30)), Ok("begun"));
    device.reclaim().unwrap();
    drop(held);
    assert_eq!(progress.recv_timeout(Duration::from_secs(30)), Ok("done"));
}

#[test]
fn allocation_waits_once_too_much_is_pending() {
    let device = private_device();
    device.set_memory_limit(Some(1 << 20));
    let stalled = stall(&device);
    drop(zeros(&device, AllocKind::Device, 300 << 10));
    thread::scope(|scope| {
        let waiter = scope.spawn(|| zeros(&device, AllocKind::Device, 512));
        thread::sleep(Duration::from_millis(100));
        let early = waiter.is_finished();
        drop(stalled);
        assert!(!early, "more than a quarter of the limit was pending");
    });
}

#[test]
fn a_stream_reuses_at_once_a_block_that_it_wrote_after_another_device_read_it() {
    let (home, other) = (Device::host().unwrap(), Device::host().unwrap());
    let mut x = zeros(&home, AllocKind::Unified, 512);
    let (address, stalled) = (x.data.address(), stall(&other));
    let copy = (&x + 1).eval_on(&other).unwrap();
    x.fill(7).unwrap();
    drop(x);
    let next = zeros(&home, AllocKind::Unified, 512);
    assert_eq!(next.data.address(), address);
    drop(stalled);
    assert_eq!((copy.to_vec().unwrap(), next.to_vec().unwrap()), (vec![1; 512], vec![0; 512]));
}
