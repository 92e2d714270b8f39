//! Arrays in other code's memory.

use std::sync::mpsc::channel;
use std::time::Duration;

use cudarc::driver::{CudaContext, DevicePtr, result, sys};
use ndcuda::prelude::*;
use ndcuda::{Backend, Result};

use crate::common::{device, private_device};
use crate::support::driver;

const PATIENCE: Duration = Duration::from_secs(60);

/// Why a wrap of `i32` memory is refused.
fn refusal(device: &Device, pointer: *mut i32, len: usize, kind: AllocKind) -> String {
    // SAFETY: the array, if there were one, would not be used.
    unsafe { DeviceArray::borrow_raw(device, pointer, [len], kind) }.unwrap_err().to_string()
}

#[test]
fn a_deleter_runs_once_after_every_use_on_another_thread() -> Result<()> {
    let (device, (sender, deleted)) = (Device::host()?, channel());
    let mut values = vec![0; 1 << 18];
    let (pointer, len) = (values.as_mut_ptr(), values.len());
    let deleter = move || sender.send((values, std::thread::current().id())).unwrap();
    // SAFETY: the deleter owns the vector.
    let mut x =
        unsafe { DeviceArray::from_raw(&device, pointer, [len], AllocKind::Device, deleter)? };
    (0..50).try_for_each(|_| x.update(|x| x + 1))?;
    drop((x, device));
    let (values, thread) = deleted.recv_timeout(PATIENCE).unwrap();
    assert_eq!(values, vec![50; len]);
    assert_ne!(thread, std::thread::current().id());
    Ok(())
}

#[test]
fn a_loan_ends_only_after_its_array_and_its_work() -> Result<()> {
    let (device, mut values) = (Device::host()?, vec![0; 1 << 18]);
    // SAFETY: the vector is left alone until the loan has ended.
    let (mut x, loan) = unsafe {
        DeviceArray::borrow_raw(&device, values.as_mut_ptr(), [1 << 18], AllocKind::Unified)?
    };
    (0..50).try_for_each(|_| x.update(|x| x + 1))?;
    let owner = Expr::from(x);
    let early = loan.end().unwrap_err();
    assert!(early.to_string().contains("still exists"));
    drop(owner);
    early.value.end()?;
    assert!(values.iter().all(|&value| value == 50));
    Ok(())
}

#[test]
fn kind_owner_range_and_alignment_are_checked() -> Result<()> {
    let (device, other) = (device(), private_device());
    let kinds = [AllocKind::Device, AllocKind::Unified, AllocKind::HostPinned];
    for kind in kinds {
        let mut x = DeviceArray::from_slice(&device, [3], &[1, 2, 3])?.to_kind(kind)?;
        let pointer = device.with_stream(&mut x, |_, pointer| pointer)?;
        device.synchronize()?;
        let stands_in = kind == AllocKind::Unified
            && device.backend() == Backend::Cuda
            && driver::pins_unified_memory();
        let kind = if stands_in { AllocKind::HostPinned } else { kind };
        for claimed in kinds.into_iter().filter(|&claimed| claimed != kind) {
            let text = refusal(&device, pointer, 3, claimed);
            assert!(text.contains(&format!("is {kind} memory, not {claimed}")), "{text}");
        }
        // On a GPU, device memory is from a pool, which belongs to no context.
        if kind != AllocKind::Device || device.backend() == Backend::Host {
            assert!(refusal(&other, pointer, 3, kind).contains("memory of another"));
        }
        assert!(refusal(&device, pointer, 1 << 40, kind).contains("its allocation is"));
        assert!(refusal(&device, pointer.wrapping_byte_add(2), 1, kind).contains("not aligned"));

        // SAFETY: `x` is left alone until the loan has ended.
        let (tail, loan) = unsafe { DeviceArray::borrow_raw(&device, pointer.add(1), [2], kind)? };
        assert_eq!((&tail * 2).to_vec()?, [4, 6]);
        drop(tail);
        loan.end()?;
    }
    assert!(refusal(&device, std::ptr::null_mut(), 1, AllocKind::Device).contains("null"));
    assert!(refusal(&device, (usize::MAX - 3) as _, 9, AllocKind::Device).contains("outside"));
    assert!(refusal(&device, 4 as _, usize::MAX, AllocKind::Device).contains("limit"));
    Ok(())
}

#[test]
fn a_refusal_gives_the_deleter_back_uncalled() {
    let (sender, deleted) = channel();
    let deleter = move || sender.send(()).unwrap();
    // SAFETY: a null pointer is refused.
    let refused = unsafe {
        DeviceArray::<f32>::from_raw(
            &device(),
            std::ptr::null_mut(),
            [1],
            AllocKind::Device,
            deleter,
        )
    };
    assert!(deleted.try_recv().is_err());
    (refused.unwrap_err().value)();
    assert!(deleted.try_recv().is_ok());
}

#[test]
fn an_empty_array_needs_no_memory() -> Result<()> {
    let (null, kind) = (std::ptr::null_mut::<f64>(), AllocKind::HostPinned);
    // SAFETY: there are no elements.
    let (x, _loan) = unsafe { DeviceArray::borrow_raw(&device(), null, [0, 3], kind)? };
    assert!(x.host_slice()?.is_empty());
    assert_eq!(x.sum(0).to_vec()?, [0.0; 3]);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn the_drivers_memory_is_freed_under_its_own_context() -> Result<()> {
    let (own, (sender, deleted)) = (private_device(), channel());
    let current = || result::ctx::get_current().unwrap().map(|context| context as usize);
    // SAFETY: the context is current, and the memory is new.
    let (context, address) =
        own.with_stream((), |_, ()| (current(), unsafe { result::malloc_sync(4096) }.unwrap()))?;
    let pointer = address as *mut i32;
    assert!(refusal(&device(), pointer, 1024, AllocKind::Device).contains("another context"));
    assert!(refusal(&own, pointer, 1025, AllocKind::Device).contains("its allocation is"));
    assert!(refusal(&own, [0].as_mut_ptr(), 1, AllocKind::HostPinned).contains("from_slice"));

    // SAFETY: only the deleter frees the memory.
    let deleter = move || sender.send((current(), unsafe { result::free_sync(address) })).unwrap();
    // SAFETY: as above.
    let mut x =
        unsafe { DeviceArray::from_raw(&own, pointer, [1024], AllocKind::Device, deleter)? };
    x.fill(3)?;
    assert_eq!(x.sum(..).item()?, 3072);
    drop(x);
    assert_eq!(deleted.recv_timeout(PATIENCE).unwrap(), (context, Ok(())));
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_cuda_slice_is_adopted_in_mid_write() -> Result<(), Box<dyn std::error::Error>> {
    unsafe extern "C" fn dawdle(_: *mut std::ffi::c_void) {
        std::thread::sleep(Duration::from_millis(200));
    }
    let (device, other) = (device(), private_device());
    let context = CudaContext::new(device.id().ordinal())?;
    let (own, writer) = (context.new_stream()?, context.new_stream()?);
    let (source, mut slice) = (own.clone_htod(&[5; 1000])?, own.alloc_zeros::<i32>(1000)?);
    let address = slice.device_ptr(&own).0;
    slice = DeviceArray::from_cuda_slice(&device, [999], slice).unwrap_err().value;
    let refused = DeviceArray::from_cuda_slice(&other, [1000], slice).unwrap_err();
    assert!(refused.to_string().contains("context"));
    slice = refused.value;

    // SAFETY: the stream is alive, and the function ignores its argument.
    unsafe {
        sys::cuLaunchHostFunc(writer.cu_stream(), Some(dawdle), std::ptr::null_mut()).result()?
    };
    writer.memcpy_dtod(&source, &mut slice)?;
    let x = DeviceArray::from_cuda_slice(&device, [10, 100], slice)?;
    assert_eq!(x.to_vec()?, [5; 1000]);
    assert_eq!(device.with_stream(&x, |_, pointer| pointer as u64)?, address);
    drop(x);
    device.reclaim()?;
    Ok(context.check_err()?)
}
