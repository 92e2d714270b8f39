//! The calls that separate GPUs get from `map_chunks`.
//!
//! The mock aborts on a copy of another GPU's memory, and on a stream or an event of another
//! context. It runs no kernels, so the work here copies its chunk to the host, to show what arrived.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use ndcuda::Chunks;
use ndcuda::prelude::*;

use super::machine::Machine;
use super::{count, mocked, pattern, upload};
use crate::support::{becomes, driver, fails_with};

const ROW: usize = 1 << 10;

fn with_toolkit(_: &str, machine: &mut Machine) {
    machine.install(13, "path");
}

#[test]
fn each_of_two_to_eight_gpus_gets_its_own_chunks_and_no_peer_copy() {
    let roles = [
        "MOCK_GPUS=2",
        "MOCK_GPUS=3 MOCK_POOLS=0,1 MOCK_MIB=64,9,64",
        "MOCK_GPUS=8 MOCK_PEERS=all",
    ];
    mocked(&roles, with_toolkit, |_| {
        let (devices, rows) = (Devices::all().unwrap(), 1 << 12);
        let values = pattern(4 * rows * ROW / 4, 1);
        let mut source = DeviceArray::new_pinned(&devices[0], [rows, ROW / 4]).unwrap();
        source.host_slice_mut().unwrap().copy_from_slice(&values);
        let mut sink = DeviceArray::<u32>::new_pinned(&devices[0], source.shape()).unwrap();
        let (started, seen) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
        let init = |device: &Device| Ok((device.clone(), std::cell::Cell::new(true)));
        let chunks = Chunks::axis(0);
        let result =
            devices.try_map_chunks(&source, &mut sink, chunks, init, |state, x, indices| {
                // No GPU goes on until each has a chunk, so none can take them all.
                if state.1.replace(false) {
                    started.fetch_add(1, SeqCst);
                    becomes(devices.len(), || started.load(SeqCst));
                }
                assert!(x.to_vec()? == values[indices.start * ROW / 4..indices.end * ROW / 4]);
                assert_eq!(x.eval()?.device(), &state.0);
                seen.lock().unwrap().push(indices);
                Ok(x + 1)
            });
        result.unwrap();
        let mut seen = seen.into_inner().unwrap();
        seen.sort_by_key(|indices| indices.start);
        assert!(seen.into_iter().flatten().eq(0..rows));
        drop((source, sink));
        for (gpu, device) in devices.iter().enumerate() {
            assert!(device.work().kernels > 0 && device.work().streams <= 5, "{:?}", device.work());
            for name in [c"bytes received directly", c"bytes staged by the driver", c"peers"] {
                assert_eq!(count(name, gpu), 0, "{name:?}");
            }
            assert_eq!(count(c"waits for the context", gpu), 0);
            device.reclaim().unwrap();
            assert_eq!((device.memory().live_bytes, device.reclaimer().errors), (0, 0));
        }
    });
}

#[test]
fn a_fault_on_one_gpu_ends_the_stream_and_leaves_the_others_working() {
    mocked(&["MOCK_GPUS=4"], with_toolkit, |_| {
        let devices = Devices::all().unwrap();
        let source = DeviceArray::<u32>::new_pinned(&devices[0], [64, ROW]).unwrap();
        let mut sink = DeviceArray::<u32>::new_pinned(&devices[0], [64, ROW]).unwrap();
        let (faulted, chunks) = (AtomicUsize::new(0), Chunks::axis(0).size(1));
        let init = |device: &Device| Ok(device.id().ordinal());
        let result = devices.map_chunks(&source, &mut sink, chunks, init, |&gpu, x| {
            if gpu == 2 {
                // SAFETY: the mock's function takes a GPU and a status.
                unsafe { driver::call("mock_fault", &[2, 700]) };
                faulted.store(1, SeqCst);
            }
            becomes(1, || faulted.load(SeqCst));
            x + 1
        });
        fails_with(result, &["cuda:2 has faulted"]);
        for healthy in [&devices[1], &devices[3]] {
            assert_eq!(healthy.memory().live_bytes, 0);
            assert_eq!(upload(healthy, &[1, 2]).to_vec().unwrap(), [1, 2]);
        }
    });
}
