//! Plans that are run again, as the driver sees them.

use ndcuda::prelude::*;

use super::machine::Machine;
use super::{count, mocked};
use crate::support::{driver, fails_with};

fn with_toolkit(roles: &[&str], body: impl FnOnce(&str)) {
    mocked(roles, |_, machine: &mut Machine| machine.install(13, "path"), body);
}

/// Two scans that do not depend on each other, and a kernel that reads both.
fn step(x: &DeviceArray<f32>) -> ndcuda::Result<()> {
    (x.cumsum(0) + x.cumsum(1)).eval().map(drop)
}

fn launches() -> [usize; 2] {
    [c"plain launches", c"kernels in graphs"].map(|name| count(name, 0))
}

#[test]
fn independent_steps_have_no_edge_and_edges_suit_the_gpu() {
    with_toolkit(&["MOCK_SM=90", "MOCK_SM=80"], |role| {
        // SAFETY: the mock's function takes nothing. From now on it aborts on a forbidden call.
        unsafe { driver::call("mock_begin_capture", &[]) };
        let device = Device::cuda(0).unwrap();
        let x = DeviceArray::new(&device, [32, 32]).unwrap();
        (0..5).for_each(|_| step(&x).unwrap());
        assert_eq!(launches(), [3, 4 * 3]);
        let edges = [c"programmatic edges", c"plain edges"].map(|name| count(name, 0));
        assert_eq!(edges, if role == "MOCK_SM=90" { [2, 0] } else { [0, 2] });
        device.reclaim().unwrap();
        assert_eq!(count(c"graph handles", 0), 0);
    });
}

#[test]
fn a_driver_that_refuses_graphs_gets_plain_launches() {
    let roles = ["MOCK_NO_GRAPHS=1", "MOCK_NO_GRAPHS=2", "MOCK_NO_GRAPHS=3", "MOCK_NO_GRAPHS=4"];
    with_toolkit(&roles, |_| {
        let device = Device::cuda(0).unwrap();
        let x = DeviceArray::new(&device, [32, 32]).unwrap();
        (0..10).for_each(|_| step(&x).unwrap());
        assert_eq!((launches(), device.work().kernels), ([30, 0], 30));
        device.reclaim().unwrap();
        assert_eq!((count(c"graph handles", 0), device.reclaimer().errors), (0, 0));
    });
}

/// The mock toolkit has no cuSOLVER.
#[test]
#[cfg(feature = "linalg")]
fn routines_join_graphs_share_modules_among_threads_and_need_no_library() {
    with_toolkit(&["mock"], |_| {
        let device = Device::cuda(0).unwrap();
        let x = DeviceArray::<f32>::new(&device, [32, 32]).unwrap();
        let work = || (x.det(), x.sort(1), x.top_k(1, 3).0).eval().map(drop).unwrap();
        work();
        let modules = device.work().compiles;
        std::thread::scope(|scope| drop(scope.spawn(work)));
        assert_eq!(device.work().compiles, modules);
        let before = launches();
        work();
        assert_eq!(launches(), [before[0], before[1] + before[0] / 2]);
    });
}

/// The mock aborts if a graph of the old context is launched or destroyed.
#[test]
fn no_graph_outlives_a_reset() {
    with_toolkit(&["mock"], |_| {
        let old = DeviceArray::new(&Device::cuda(0).unwrap(), [32, 32]).unwrap();
        (0..3).for_each(|_| step(&old).unwrap());
        // SAFETY: the function takes a GPU, and no call is under way.
        unsafe { driver::call("cuDevicePrimaryCtxReset_v2", &[0]) };
        fails_with(step(&old), &["reset"]);
        let new = DeviceArray::new(&Device::cuda(0).unwrap(), [32, 32]).unwrap();
        (0..3).for_each(|_| step(&new).unwrap());
        assert_eq!(launches(), [2 * 3, 4 * 3]);
        fails_with(old.device().reclaim(), &["reset"]);
        new.device().reclaim().unwrap();
    });
}
