//! The prefetches and the advice that separate GPUs get for unified memory.

use std::ffi::CStr;

use ndcuda::Result;
use ndcuda::prelude::*;

use super::{MIB, count, mocked};
use crate::support::driver;

fn with_gpus(roles: &[&str], body: impl FnOnce(&Devices) -> Result<()>) {
    let run = |_: &str| body(&Devices::all().unwrap()).unwrap();
    mocked(roles, |_, machine| machine.install(13, "path"), run);
}

/// The bytes that the driver was asked about during some work.
#[derive(Debug, Default, PartialEq)]
struct Asked {
    /// Prefetched, for each GPU.
    to_gpus: Vec<usize>,
    to_host: usize,
    marked: usize,
    unmarked: usize,
}

fn asked(devices: &Devices, work: impl FnOnce() -> Result<()>) -> Result<Asked> {
    let names = [c"bytes to the GPU", c"bytes to the host", c"bytes marked", c"bytes unmarked"];
    let each = |name: &CStr| Vec::from_iter((0..devices.len()).map(|gpu| count(name, gpu)));
    let before = names.map(each);
    work()?;
    let added =
        |at: usize| each(names[at]).into_iter().zip(&before[at]).map(|(now, was)| now - was);
    let total = |at: usize| added(at).sum();
    Ok(Asked {
        to_gpus: added(0).collect(),
        to_host: total(1),
        marked: total(2),
        unmarked: total(3),
    })
}

fn only_to_gpus(to_gpus: Vec<usize>) -> Asked {
    Asked { to_gpus, ..Asked::default() }
}

#[test]
fn gpus_that_read_one_array_each_get_one_copy_until_it_is_written() {
    with_gpus(&["MOCK_GPUS=2", "MOCK_GPUS=3", "MOCK_GPUS=8"], |devices| {
        let (mut x, count) = (DeviceArray::<u8>::new_unified(&devices[0], [MIB])?, devices.len());
        let read = |x: &DeviceArray<u8>| devices.par_map(|_| (x + 1).eval()).map(drop);
        for turn in 0..3 {
            let unmarked = if turn == 0 { 0 } else { MIB };
            let written = asked(devices, || x.host_slice_mut().map(|x| x.fill(turn)))?;
            assert_eq!(written, Asked { to_host: MIB, unmarked, ..only_to_gpus(vec![0; count]) });
            // The first reader takes the pages, the second marks them, and the others copy them.
            let first = asked(devices, || read(&x))?;
            assert_eq!(first, Asked { marked: MIB, ..only_to_gpus(vec![MIB; count]) });
            let again = asked(devices, || (0..5).try_for_each(|_| read(&x)))?;
            assert_eq!(again, only_to_gpus(vec![0; count]));
        }
        // The mark does not pass to the next array that has the block.
        drop(x);
        let reused =
            asked(devices, || DeviceArray::<u8>::new_unified(&devices[0], [MIB]).map(drop));
        assert_eq!(reused?.unmarked, MIB);
        Ok(())
    });
}

#[test]
fn each_gpu_gets_its_own_rows_once_and_the_host_only_the_part_that_it_takes() {
    with_gpus(&["MOCK_GPUS=2", "MOCK_GPUS=5", "MOCK_GPUS=8"], |devices| {
        let count = devices.len();
        let mut x = DeviceArray::<u8>::new_unified(&devices[0], [count, MIB])?;
        let step = |x: &mut DeviceArray<u8>| {
            devices.par_zip(x.axis_iter_mut(0)?, |_, mut row| row.update(|row| row + 1)).map(drop)
        };
        let all_but_first = (0..count).map(|gpu| if gpu == 0 { 0 } else { MIB }).collect();
        assert_eq!(asked(devices, || step(&mut x))?, only_to_gpus(all_but_first));
        assert_eq!(asked(devices, || step(&mut x))?, only_to_gpus(vec![0; count]));
        let taken = asked(devices, || x.index_axis_mut(0, -1)?.host_slice_mut().map(drop))?;
        assert_eq!(taken, Asked { to_host: MIB, ..only_to_gpus(vec![0; count]) });
        let only_last = (1..=count).map(|gpu| if gpu == count { MIB } else { 0 }).collect();
        assert_eq!(asked(devices, || step(&mut x))?, only_to_gpus(only_last));
        Ok(())
    });
}

#[test]
fn gpus_that_write_columns_of_the_same_pages_do_not_take_them_from_each_other() {
    with_gpus(&["MOCK_GPUS=4"], |devices| {
        let mut x = DeviceArray::<u8>::new_unified(&devices[0], [1024, 1024])?;
        let steps = asked(devices, || {
            (0..3).try_for_each(|_| {
                let columns = x.axis_chunks_iter_mut(1, 256)?;
                devices.par_zip(columns, |_, mut part| part.update(|part| part + 1)).map(drop)
            })
        });
        assert_eq!(steps?, only_to_gpus(vec![0; 4]));
        Ok(())
    });
}

#[test]
fn the_mark_stays_while_another_gpu_still_reads_and_a_users_choice_stands() {
    with_gpus(&["MOCK_GPUS=2"], |devices| {
        let new = || DeviceArray::<u8>::new_unified(&devices[0], [MIB]);
        let read = |x: &DeviceArray<u8>| devices.par_map(|_| (x + 1).eval()).map(drop);
        for choice in [true, false] {
            let mut x = new()?;
            x.set_read_mostly(choice)?;
            let used = asked(devices, || read(&x).and_then(|()| x.fill(1)))?;
            assert_eq!((used.marked, used.unmarked), (0, 0));
        }
        let mut x = new()?;
        // A prefetch by hand is not repeated.
        let by_hand = || x.prefetch(&devices[1]).and_then(|()| (&x + 1).eval_on(&devices[1]));
        assert_eq!(asked(devices, || by_hand().map(drop))?, only_to_gpus(vec![0, MIB]));
        // SAFETY: the mock's function takes nothing.
        unsafe { driver::call("mock_lag", &[]) };
        read(&x)?;
        assert_eq!(asked(devices, || x.fill(1))?.unmarked, 0);
        devices.synchronize()?;
        assert_eq!(asked(devices, || x.fill(2))?.unmarked, MIB);
        Ok(())
    });
}

#[test]
fn copies_contexts_of_one_gpu_and_pinned_stand_ins_ask_for_nothing() {
    with_gpus(&["MOCK_GPUS=2", "MOCK_CONCURRENT=0", "MOCK_INTEGRATED=1"], |devices| {
        let contexts = Devices::open("cuda:0,0")?;
        let mut x = DeviceArray::<u8>::new_unified(&devices[0], [MIB])?;
        let used = asked(devices, || {
            contexts.par_map(|_| (&x + 1).eval())?;
            x.to_device(&devices[1])?;
            let values = x.to_vec()?;
            x.copy_from_slice(&values)
        });
        assert_eq!(used?, only_to_gpus(vec![0; 2]));
        Ok(())
    });
}
