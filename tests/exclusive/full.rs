//! A GPU that is filled, with plain allocations, and must be empty again afterwards.

use ndcuda::prelude::*;
use serial_test::serial;

use crate::scenarios::pressure::{caches_and_plans_give_way, pending_frees_give_way};

const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;

fn empty_gpu() -> (Device, usize) {
    let device = Device::cuda(0).unwrap();
    device.reclaim().unwrap();
    let free = device.free_memory().unwrap();
    (device, free)
}

/// Arrays that leave less than `left` bytes free.
fn fill(device: &Device, left: usize) -> Vec<DeviceArray<u8>> {
    let more = || {
        let excess = device.free_memory().unwrap().checked_sub(left)?;
        let bytes = (excess / 2).clamp(32 * MIB, 4 * GIB);
        Some(DeviceArray::new(device, [bytes]).expect("filling the GPU"))
    };
    std::iter::from_fn(more).collect()
}

#[test]
#[serial]
#[ignore = "needs a GPU"]
fn a_huge_plan_succeeds_as_soon_as_memory_is_dropped() {
    const LEN: usize = 100_000_007;
    let (device, _) = empty_gpu();
    let signal = DeviceArray::<f64>::full(&device, [LEN], 1.0).unwrap();
    // cuFFT is loaded while there is room, and there is always room for the result.
    signal.slice(s![..8]).rfft(0).to_vec().unwrap();
    let filler = fill(&device, 2 * GIB);
    let refused = signal.rfft(0).eval();
    assert!(matches!(refused, Err(Error::OutOfMemory { .. })), "on a full GPU: {refused:?}");
    drop(filler);
    let spectrum = signal.rfft(0).eval().expect("after the drop");
    let bins = spectrum.slice(s![..2]).to_vec().unwrap();
    assert!((bins[0].re - LEN as f64).abs() < 1e-3 && bins[1].norm() < 1e-3, "{bins:?}");
    drop((signal, spectrum));
    device.reclaim().unwrap();
}

#[test]
#[serial]
#[ignore = "needs a GPU"]
fn on_a_full_gpu_all_that_can_gives_way() {
    let (device, free) = empty_gpu();
    pending_frees_give_way(&device, free);
    // What is left over is for the code that cuFFT loads, and does not unload.
    caches_and_plans_give_way(&device, |number| [32, 10_007 * number], free - GIB);
    let (_, after) = empty_gpu();
    assert!(after + GIB > free, "{free} bytes were free before, and {after} after `reclaim`");
}

#[test]
#[serial]
#[ignore = "needs a GPU"]
fn one_contexts_cache_gives_way_to_another() {
    let (device, _) = empty_gpu();
    let mut filler = fill(&device, 200 * MIB);
    filler.swap_remove(0);
    let second = Devices::open("cuda:0,0").expect("opening a context")[1].clone();
    filler.swap_remove(1);
    let array = DeviceArray::<u8>::new(&second, [4 * GIB]).expect("allocating beside a cache");
    drop((array, filler));
    second.reclaim().unwrap();
    device.reclaim().unwrap();
}

#[test]
#[cfg(target_os = "linux")]
#[serial]
#[ignore = "needs a GPU"]
fn gpus_and_their_arrays_drop_in_either_order() {
    use crate::common::{device, private_device};
    use crate::scenarios::footprint::opening_and_dropping_levels_off;
    use crate::support::{child, eventually};

    child::alone(|| {
        assert_eq!(device().backend(), ndcuda::Backend::Cuda, "NDCUDA_DEVICES must name a GPU");
        let free = device().free_memory().unwrap();
        // A context of its own takes a third of a second to make, so only some rounds have one.
        let open = |round: usize| if round.is_multiple_of(9) { private_device() } else { device() };
        opening_and_dropping_levels_off(open, || {
            device().reclaim().unwrap();
            eventually(|| match device().free_memory().unwrap() {
                now if now + (128 << 20) >= free => Ok(()),
                now => Err(format!("the GPU had {free} bytes free, and now has {now}")),
            });
        });
    });
}
