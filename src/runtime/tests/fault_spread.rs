//! A fault on one device is an error for all that other devices compute from its lost work.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use serial_test::serial;

use super::faults::trap;
use super::support::child;
use super::*;
use crate::backend::Failure;

/// Keeps the host from learning that any of a device's later work has run. Calling the result makes
/// the device fault, so that the work counts as lost.
fn doom(device: &Device) -> impl FnOnce() + use<> {
    device.synchronize().unwrap();
    let has_faulted = Arc::new(AtomicBool::new(false));
    let flag = has_faulted.clone();
    spy::watch(device.id(), move |call| match call.name {
        "bind" => Ok(()),
        _ if flag.load(SeqCst) => Err(Failure::Fatal("injected".into())),
        "is_done" | "finish_event" | "finish_stream" => Err(Failure::call(call.name, "not yet")),
        _ => Ok(()),
    });
    move || has_faulted.store(true, SeqCst)
}

#[track_caller]
fn assert_lost<T>(result: Result<T>, culprit: &Device, route: &str) {
    match result.map(drop) {
        Err(Error::Fault { device, .. }) => assert_eq!(device, culprit.id(), "{route}"),
        other => panic!("{route}: {other:?}"),
    }
}

#[test]
fn every_route_to_the_host_reports_a_fault_far_upstream() -> Result<()> {
    // The lengths take the three ways of a download: a readback buffer, a plain copy, and staging.
    for (len, direct) in [(64, true), (64, false), (1 << 17, true), (8 << 20, true)] {
        let [doomed, middle, last] = [(); 3].map(|()| Device::host().unwrap());
        middle.set_direct_copies(direct);
        let fault = doom(&doomed);
        let x = DeviceArray::<u8>::new(&doomed, [len])?;
        let y = x.to_device(&middle)?.to_kind(AllocKind::Unified)?;
        let mut z = y.to_device(&last)?;
        z.slice_mut(s![..8])?.update(|z| z + 1)?;
        let (mut pinned, head) = (z.to_kind(AllocKind::HostPinned)?, z.slice(s![..8]).eval()?);
        drop((x, y));
        fault();

        assert_lost(z.to_vec(), &doomed, "to_vec");
        assert_lost(head.sum(..).item(), &doomed, "item");
        assert_lost((&head * 2).to_vec(), &doomed, "an expression");
        assert_lost(pinned.host_slice(), &doomed, "host_slice");
        assert_lost(pinned.host_slice_mut(), &doomed, "host_slice_mut");
        let folder = tempfile::tempdir().unwrap();
        assert_lost(head.write_npy(folder.path().join("lost.npy")), &doomed, "write_npy");
        last.synchronize()?;
    }
    Ok(())
}

#[test]
fn values_that_do_not_depend_on_lost_work_stay_readable() -> Result<()> {
    let [doomed, healthy] = [(); 2].map(|()| Device::host().unwrap());
    let mut rows = DeviceArray::<i32>::new(&healthy, [2, 128])?;
    let fault = doom(&doomed);
    let lost = DeviceArray::full(&doomed, [128], 1)?.to_device(&healthy)?;
    rows.index_axis_mut(0, 0)?.assign(&lost)?;
    let [mut filled, mut uploaded, dropped] = [(); 3].map(|()| (&lost + 1).eval().unwrap());
    fault();

    assert_lost(rows.to_vec(), &doomed, "all rows");
    assert_eq!(rows.index_axis(0, 1).to_vec()?, [0; 128]);
    filled.fill(5)?;
    uploaded.copy_from_slice(&[6; 128])?;
    assert_eq!((filled.to_vec()?, uploaded.to_vec()?), (vec![5; 128], vec![6; 128]));
    // Neither a reused block nor a reused readback buffer passes the loss on.
    assert_lost(dropped.sum(..).item(), &doomed, "item");
    let address = dropped.data.address();
    drop(dropped);
    let reused = (&filled + 2).eval()?;
    assert_eq!((reused.data.address(), reused.max(..).item()?), (address, 7));
    Ok(())
}

#[test]
fn a_healthy_devices_shard_reports_what_an_exchange_lost() -> Result<()> {
    for direct in [true, false] {
        let devices = Devices::open("host:3")?;
        devices[0].set_direct_copies(direct);
        let x = ShardedArray::<f64>::new(&devices, [48, 48], Split::axis(0))?;
        x.fft(..).eval()?;
        let fault = doom(&devices[0]);
        let (spectrum, local) = (x.fft(..).eval()?, (&x + 1.0).eval()?);
        fault();
        assert_lost(spectrum.shards().last().unwrap().to_vec(), &devices[0], "a shard");
        assert_lost(spectrum.to_vec(), &devices[0], "all shards");
        assert_eq!(local.shards().last().unwrap().to_vec()?, [1.0; 16 * 48]);
    }
    Ok(())
}

/// The fault is real here, so any of the calls can be the first to meet it.
fn a_trap_reaches_the_reader(doomed: &Device, reader: &Device) {
    let x = zeros(doomed, AllocKind::Unified, 1024);
    let read = || (&x + 1).eval_on(reader)?.sum(..).item();
    read().unwrap();
    let result = trap(&x).and_then(|()| read());
    assert!(matches!(result, Err(Error::Fault { .. })), "{result:?}");
}

#[test]
fn a_trap_reaches_a_reader_on_a_host_device() {
    a_trap_reaches_the_reader(&Device::host().unwrap(), &Device::host().unwrap());
}

/// With one GPU, its second context is the reader, which the fault breaks as well.
#[test]
#[serial]
#[ignore = "needs a GPU"]
fn exclusive_a_trap_reaches_a_reader_on_a_gpu() {
    child::alone(|| {
        let devices = Devices::open("cuda:0,1").or_else(|_| Devices::open("cuda:0,0")).unwrap();
        a_trap_reaches_the_reader(&devices[0], &devices[1]);
    });
}
