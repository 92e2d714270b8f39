//! What an exported tensor says of itself, and which GPUs' work it is ordered against.

use std::ffi::c_void;
use std::ptr::null_mut;

use ndcuda::DlpackTensor;
use ndcuda::prelude::*;

use super::{count, upload, with_driver, with_settings};
use crate::dlpack::inspect;
use crate::support::driver;

fn export(array: DeviceArray<u32>, stream: *mut c_void) -> DlpackTensor {
    // SAFETY: the tests name only the default stream, or none.
    unsafe { array.into_dlpack(Some(stream)) }.unwrap()
}

#[test]
fn unified_and_pinned_tensors_are_ordered_for_a_consumer_on_any_gpu() {
    with_settings(&["MOCK_GPUS=3"], |_| {
        let owner = Device::cuda(1).unwrap();
        for (kind, code, deleted) in [(AllocKind::Unified, 13, 1), (AllocKind::HostPinned, 3, 2)] {
            let array = upload(&owner, &[1, 2]).to_kind(kind).unwrap();
            // SAFETY: the mock's function takes nothing.
            unsafe { driver::call("mock_lag", &[]) };
            let mut later = upload(&owner, &[3, 4]).to_kind(kind).unwrap();
            later.copy_from(&array).unwrap();
            let waits = count(c"waits of the host", 1);
            let tensor = export(later, null_mut());
            assert_eq!(count(c"waits of the host", 1), waits + 1, "the work was not waited for");

            // The consumer believes the tensor's label, and opens GPU 0 itself.
            // SAFETY: the call follows the driver's manual.
            unsafe { driver::get("cuDevicePrimaryCtxRetain", &[0]) };
            assert_eq!(inspect(tensor, |tensor| tensor.device), [code, 0]);
            let followed = [0, 1, 2].map(|gpu| count(c"events on the legacy stream", gpu));
            assert_eq!(followed, [deleted, deleted, 0]);
        }
        // SAFETY: the mock's function takes a place for the count, and a GPU.
        assert_eq!(unsafe { driver::get("mock_contexts", &[2]) }, 0, "an unused GPU was opened");
    });
}

#[test]
fn device_tensors_and_those_of_a_lone_gpu_are_ordered_on_the_stream() {
    with_settings(&["MOCK_GPUS=1", "MOCK_GPUS=2"], |role| {
        let (gpu, kind, label) = match role {
            "MOCK_GPUS=1" => (0, AllocKind::Unified, [13, 0]),
            _ => (1, AllocKind::Device, [2, 1]),
        };
        let array = upload(&Device::cuda(gpu).unwrap(), &[1, 2]).to_kind(kind).unwrap();
        assert_eq!(inspect(export(array, null_mut()), |tensor| tensor.device), label);
        assert_eq!(count(c"waits of the legacy stream", gpu), 1);
    });
}

#[test]
fn pinned_memory_that_stands_in_for_unified_is_labelled_pinned() {
    with_settings(&["MOCK_CONCURRENT=0"], |_| {
        let array = DeviceArray::new_unified(&Device::cuda(0).unwrap(), [2]).unwrap();
        assert_eq!(inspect(export(array, null_mut()), |tensor| tensor.device), [3, 0]);
    });
}

#[test]
fn stream_minus_one_orders_nothing_and_never_reaches_the_driver() {
    with_driver(|| {
        let (device, unordered) = (Device::cuda(0).unwrap(), usize::MAX as *mut c_void);
        let array = upload(&device, &[1, 2]).to_device(&device).unwrap();
        let waits = count(c"waits of the host", 0);
        let tensor = export(array, unordered);
        assert_eq!(
            (count(c"waits of the host", 0), count(c"waits of the legacy stream", 0)),
            (waits, 0)
        );
        // SAFETY: the mock has done all work at once.
        let back = unsafe { DeviceArray::<u32>::from_dlpack(&device, tensor, Some(unordered)) };
        assert_eq!(back.unwrap().to_vec().unwrap(), [1, 2]);
    });
}
