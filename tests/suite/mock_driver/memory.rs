//! Contexts, pools and the room for unified memory.

use ndcuda::prelude::*;

use super::{MIB, assert_arrives, with_driver, with_settings};
use crate::process::every_kind;
use crate::support::{becomes, driver, fails_with};

#[test]
fn using_one_gpu_creates_no_context_on_another() {
    with_driver(|| {
        // SAFETY: the mock's function takes a place for the count, and a GPU.
        let contexts = || [0, 1].map(|gpu| unsafe { driver::get("mock_contexts", &[gpu]) });
        let devices = Devices::open("cuda:1,1").unwrap();
        let arrays = devices.par_map(every_kind).unwrap();
        assert_eq!(arrays[1][0].to_device(&devices[0]).unwrap().to_vec().unwrap(), [1.0; 1024]);
        std::thread::spawn(move || drop(arrays)).join().unwrap();
        for device in &devices {
            device.reclaim().unwrap();
            let stats = device.reclaimer();
            assert_eq!((stats.unified_frees, stats.pinned_frees, stats.errors), (1, 1, 0));
        }
        assert_eq!((contexts(), driver::current_context()), ([0, 2], 0));

        let first = devices[0].clone();
        drop(devices);
        becomes(56 << 20, || first.free_memory().unwrap());
        let far = every_kind(&first).unwrap()[2].to_device(&Device::cuda(0).unwrap()).unwrap();
        assert_eq!((far.to_vec().unwrap(), contexts()), (vec![1.0; 1024], [1, 2]));
    });
}

#[test]
fn one_contexts_cache_gives_way_to_another() {
    with_driver(|| {
        let first = Device::cuda(0).unwrap();
        let mut filler =
            Vec::from([(); 7].map(|()| DeviceArray::<u8>::new(&first, [8 << 20]).unwrap()));
        fails_with(Devices::open("cuda:0,0"), &["open", "out of memory", "8.0 MiB of device"]);
        filler.pop();
        let second = Devices::open("cuda:0,0").unwrap()[1].clone();
        assert_eq!(second.id().to_string(), "cuda:0#1");
        filler.pop();
        DeviceArray::<u8>::new(&second, [8 << 20]).unwrap();
    });
}

#[test]
fn unified_memory_cannot_outgrow_the_gpu_unless_asked_to() {
    with_driver(|| {
        let device = Device::cuda(0).unwrap();
        // SAFETY: the arrays are never read.
        let make =
            |mib: usize, kind| unsafe { DeviceArray::<u8>::uninit(&device, [mib << 20], kind) };
        fails_with(
            make(60, AllocKind::Unified),
            &["out of memory", "set_unified_oversubscription"],
        );
        // The driver reports as much free memory as before, since no page has been touched.
        let _held = make(40, AllocKind::Unified).unwrap();
        for kind in [AllocKind::Unified, AllocKind::Device] {
            fails_with(make(32, kind), &["out of memory", "40.0 MiB of unified"]);
        }
        device.set_unified_oversubscription(true);
        let _more = [(60, AllocKind::Unified), (32, AllocKind::Device)]
            .map(|(mib, kind)| make(mib, kind).unwrap());
    });
}

fn reserve(device: &Device, mib: usize, kind: AllocKind) -> ndcuda::Result<DeviceArray<u8>> {
    // SAFETY: the arrays are never read.
    unsafe { DeviceArray::uninit(device, [mib * MIB], kind) }
}

#[test]
fn a_gpu_works_without_a_pool() {
    // It has none; making one fails, as under `ulimit -v`; its first allocation fails.
    with_settings(&["MOCK_POOLS=0", "MOCK_POOLS=2", "MOCK_POOLS=3"], |_| {
        let devices = Devices::open("cuda:0,0,1").unwrap();
        assert_arrives(&devices[0], &devices[1], MIB);
        assert_arrives(&devices[1], &devices[2], MIB);
        // The cache gives way.
        for mib in [40, 44, 40] {
            reserve(&devices[0], mib, AllocKind::Device).unwrap();
        }
        for device in &devices {
            device.reclaim().unwrap();
            assert_eq!(device.reclaimer().errors, 0);
        }
        assert_eq!(devices[0].free_memory().unwrap(), 48 * MIB);
    });
}

#[test]
fn pinned_memory_that_stands_in_for_unified_takes_none_of_the_gpus_room() {
    with_settings(&["MOCK_MIB=32 MOCK_CONCURRENT=0", "MOCK_MIB=32 MOCK_CONCURRENT=1,0"], |_| {
        let devices = Devices::all().unwrap();
        let large = reserve(&devices[0], 48, AllocKind::Unified).unwrap();
        let _fills_the_gpu = reserve(&devices[0], 24, AllocKind::Device).unwrap();
        reserve(&devices[0], 8, AllocKind::Unified).unwrap();
        large.prefetch(&devices[1]).unwrap();
    });
}

#[test]
fn the_page_cache_of_an_integrated_gpu_does_not_count_as_taken() {
    with_settings(&["MOCK_INTEGRATED=1"], |_| {
        let device = Device::cuda(0).unwrap();
        assert_eq!(device.free_memory().unwrap(), MIB);
        let _held = reserve(&device, 40, AllocKind::Unified).unwrap();
        fails_with(reserve(&device, 32, AllocKind::Unified), &["out of memory"]);
    });
}

#[test]
fn a_smaller_gpu_is_not_made_to_hold_a_larger_ones_unified_array() {
    with_settings(&["MOCK_MIB=64,32"], |_| {
        let devices = Devices::all().unwrap();
        let (large, small) = (&devices[0], &devices[1]);
        let words = ["cuda:1 is out of memory", "another GPU's", "set_unified_oversubscription"];
        let too_large = reserve(large, 40, AllocKind::Unified).unwrap();
        fails_with(too_large.prefetch(small), &words);
        // A copy moves no pages.
        reserve(small, 40, AllocKind::HostPinned).unwrap().copy_from(&too_large).unwrap();

        // The small GPU's own arrays count, and its cache gives way.
        let fits = reserve(large, 16, AllocKind::Unified).unwrap();
        let own = reserve(small, 20, AllocKind::Device).unwrap();
        fails_with(fits.prefetch(small), &words);
        drop(own);
        fits.prefetch(small).unwrap();

        for allowing in [small, large] {
            allowing.set_unified_oversubscription(true);
            too_large.prefetch(small).unwrap();
            allowing.set_unified_oversubscription(false);
        }
    });
}
