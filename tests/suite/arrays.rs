//! Making arrays of every type and kind, and copying them about.

use ndcuda::prelude::*;

use crate::common::{device, devices, private_device, private_devices};

const KINDS: [AllocKind; 3] = [AllocKind::Device, AllocKind::Unified, AllocKind::HostPinned];

fn zeros<T: Element>(device: &Device, kind: AllocKind, shape: &[usize]) -> DeviceArray<T> {
    match kind {
        AllocKind::Unified => DeviceArray::new_unified(device, shape),
        AllocKind::HostPinned => DeviceArray::new_pinned(device, shape),
        _ => DeviceArray::new(device, shape),
    }
    .unwrap()
}

fn round_trip<T: Element>(value: impl Fn(usize) -> T) {
    let device = device();
    for shape in [&[][..], &[0], &[3, 0, 2], &[7], &[2, 3, 1, 5], &[1; ndcuda::MAX_RANK]] {
        let values: Vec<T> = (0..shape.iter().product()).map(&value).collect();
        for kind in KINDS {
            let mut array = zeros::<T>(&device, kind, shape);
            assert_eq!((array.shape(), array.kind(), array.len()), (shape, kind, values.len()));
            assert_eq!(array.to_vec().unwrap(), vec![T::default(); values.len()]);
            array.copy_from_slice(&values).unwrap();
            for other in KINDS {
                let copy = array.to_kind(other).unwrap();
                assert_eq!((copy.kind(), copy.to_vec().unwrap()), (other, values.clone()));
                assert_eq!(copy.host_slice().ok(), other.is_host_visible().then_some(&values[..]));
            }
        }
    }
}

#[test]
fn every_type_shape_and_kind_round_trips() {
    round_trip(|i| i % 3 != 1);
    round_trip(|i| 200 + i as u8);
    round_trip(|i| -1 - i as i32);
    round_trip(|i| u32::MAX - i as u32);
    round_trip(|i| i64::MIN + i as i64);
    round_trip(|i| u64::MAX - i as u64);
    round_trip(|i| i as f32 + 0.5);
    round_trip(|i| i as f64 - 0.25);
    round_trip(|i| Complex::new(i as f32, -1.0));
    round_trip(|i| Complex::new(-1.0, i as f64));
}

#[test]
fn arrays_are_send_and_sync() {
    fn shareable<T: Send + Sync>() -> usize {
        size_of::<T>()
    }
    assert!(shareable::<(DeviceArray<Complex<f64>>, Device, Devices, Error)>() > 0);
}

#[test]
fn a_reused_block_is_zeroed() {
    let device = private_device();
    for kind in KINDS {
        let mut old = zeros::<u32>(&device, kind, &[1000]);
        old.copy_from_slice(&[7; 1000]).unwrap();
        drop(old);
        let reuses = device.memory().reuses;
        assert_eq!(zeros::<u32>(&device, kind, &[1000]).to_vec().unwrap(), [0; 1000]);
        assert_eq!(device.memory().reuses, reuses + 1);
    }
}

#[test]
fn an_unzeroed_array_holds_what_is_written() {
    for kind in KINDS {
        // SAFETY: every element is written before it is read.
        let mut array = unsafe { DeviceArray::<i32>::uninit(&device(), [2, 2], kind) }.unwrap();
        array.copy_from_slice(&[1, 2, 3, 4]).unwrap();
        let mut out = [0; 4];
        array.copy_to_slice(&mut out).unwrap();
        assert_eq!((array.kind(), out), (kind, [1, 2, 3, 4]));
    }
}

#[test]
fn large_transfers_go_through_in_chunks() {
    let device = private_device();
    for len in [(2 << 20) + 1, (5 << 20) + 12_345] {
        let values: Vec<u32> = (0..len).collect();
        let array = DeviceArray::from_slice(&device, [values.len()], &values).unwrap();
        assert!(array.to_vec().unwrap() == values);
        assert!(array.to_kind(AllocKind::HostPinned).unwrap().host_slice().unwrap() == values);
    }
    // With no room for buffers the copy still works.
    device.reclaim().unwrap();
    device.set_memory_limit(Some(16 << 20));
    let values: Vec<u32> = (0..4 << 20).rev().collect();
    assert!(
        DeviceArray::from_slice(&device, [4 << 20], &values).unwrap().to_vec().unwrap() == values
    );
}

#[test]
fn copies_reach_every_device_by_both_routes() {
    let pair = private_devices(2);
    let places = [pair[0].clone(), pair[1].clone(), Device::host().unwrap()];
    let values: Vec<u64> = (0..700_001).map(|i| i * 31).collect();
    for direct in [true, false] {
        pair[1].set_direct_copies(direct);
        assert_eq!(pair[1].copies_directly_from(&pair[0]).unwrap(), direct);
        for kind in KINDS {
            let mut array = zeros(&places[0], kind, &[values.len()]);
            array.copy_from_slice(&values).unwrap();
            for place in [1, 2, 1, 0, 0] {
                array = array.to_device(&places[place]).unwrap();
                assert_eq!((array.device(), array.kind()), (&places[place], AllocKind::Device));
            }
            let mut back = zeros(&places[1], kind, &[values.len()]);
            back.copy_from(&array).unwrap();
            assert!(back.to_vec().unwrap() == values);
        }
    }
}

#[test]
fn the_host_sees_device_work_and_the_device_sees_the_hosts() {
    for kind in [AllocKind::Unified, AllocKind::HostPinned] {
        let mut array = zeros::<f64>(&device(), kind, &[4096]);
        array.host_slice_mut().unwrap().fill(2.0);
        for device in &devices() {
            let doubled = (&array * 2.0).eval_on(device).unwrap();
            array.copy_from(&doubled).unwrap();
        }
        let expected = 2.0 * 2_f64.powi(devices().len() as i32);
        assert_eq!(array.host_slice().unwrap(), [expected; 4096]);
    }
}

#[test]
fn advice_keeps_values_and_needs_unified_memory() {
    let device = private_device();
    let mut array = zeros::<f32>(&device, AllocKind::Unified, &[5000]);
    array.host_slice_mut().unwrap().fill(3.0);
    array.set_read_mostly(true).unwrap();
    array.prefetch(&device).unwrap();
    assert_eq!(array.sum(..).item().unwrap(), 15_000.0);
    array.prefetch_to_host().unwrap();
    assert_eq!(array.host_slice().unwrap(), [3.0; 5000]);
    zeros::<f32>(&device, AllocKind::Unified, &[0]).prefetch(&device).unwrap();

    // The advice does not pass to the next array of that size.
    drop(array);
    let allocations = device.memory().allocations;
    drop(zeros::<f32>(&device, AllocKind::Unified, &[5000]));
    assert_eq!(device.memory().allocations, allocations + 1);

    let plain = zeros::<f32>(&device, AllocKind::Device, &[4]);
    assert!(matches!(plain.prefetch(&device), Err(Error::WrongKind { .. })));
    assert!(matches!(plain.set_read_mostly(true), Err(Error::WrongKind { .. })));
}

#[test]
fn wrong_lengths_name_both_and_change_nothing() {
    let mut array = DeviceArray::from_slice(&device(), [2, 2], &[1, 2, 3, 4]).unwrap();
    let other = DeviceArray::<i32>::new(&device(), [4]).unwrap();
    let messages = [
        (array.copy_from_slice(&[0; 3]), "copy_from_slice: shapes [2, 2] and [3] do not match"),
        (array.copy_to_slice(&mut [0; 5]), "copy_to_slice: shapes [2, 2] and [5] do not match"),
        (array.copy_from(&other), "copy_from: shapes [2, 2] and [4] do not match"),
    ];
    for (result, message) in messages {
        assert!(result.unwrap_err().to_string().starts_with(message));
    }
    assert!(matches!(
        DeviceArray::from_slice(&device(), [3], &[1, 2]),
        Err(Error::ShapeMismatch { .. })
    ));
    assert_eq!(array.to_vec().unwrap(), [1, 2, 3, 4]);
}

#[test]
fn debug_shows_shape_kind_and_owner() {
    let array = zeros::<Complex<f32>>(&device(), AllocKind::Unified, &[2, 3]);
    let expected = format!(
        "DeviceArray<Complex<f32>> {{ shape: [2, 3], kind: Unified, device: {} }}",
        device().id()
    );
    assert_eq!(format!("{array:?}"), expected);
}

#[test]
fn statistics_follow_an_array_through_its_life() {
    let device = private_device();
    let arrays = KINDS.map(|kind| zeros::<u8>(&device, kind, &[1 << 20]));
    assert_eq!(device.memory().live_bytes, 3 << 20);
    device.synchronize().unwrap();
    drop(arrays);
    let memory = device.memory();
    assert_eq!((memory.live_bytes, memory.pending_bytes, memory.peak_bytes), (0, 0, 3 << 20));
    device.reclaim().unwrap();
    let done = device.reclaimer();
    assert_eq!(
        [done.device_frees, done.unified_frees, done.pinned_frees, done.errors],
        [1, 1, 1, 0]
    );
    assert_eq!(device.memory().cached_bytes, 0);
    device.reset_peak_memory();
    assert_eq!(device.memory().peak_bytes, 0);
}

#[test]
fn the_limit_counts_all_kinds_and_wastes_at_most_an_eighth() {
    let device = private_device();
    device.set_memory_limit(Some(3_000_000));
    let held = KINDS.map(|kind| zeros::<u8>(&device, kind, &[900_000]));
    assert!(device.memory().live_bytes <= 3 * 900_000 * 9 / 8);
    let error = DeviceArray::<u8>::new(&device, [900_000]).unwrap_err();
    assert!(matches!(error, Error::OutOfMemory { requested: Some(900_000), .. }), "{error}");
    drop(held);
    // All of the limit can be had, although its size class is larger.
    assert_eq!(zeros::<u8>(&device, AllocKind::Device, &[3_000_000]).len(), 3_000_000);
}

#[test]
fn the_plan_cache_is_bounded() {
    let device = Device::host().unwrap();
    // The library transforms any multiple of 11.
    for len in (1..300).map(|len| 11 * len) {
        let ones =
            DeviceArray::from_slice(&device, [len], &vec![Complex::<f32>::ONE; len]).unwrap();
        assert!((ones.fft(..).to_vec().unwrap()[0].re - len as f32).abs() < 0.1);
    }
    assert_eq!(device.work().cached_plans, 256);
}
