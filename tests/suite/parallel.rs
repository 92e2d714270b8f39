//! Sets of devices, and loops over them.

use std::collections::HashSet;
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering};

use ndcuda::prelude::*;

use crate::common::{devices, private_devices};

#[derive(Debug, PartialEq)]
enum Mine {
    Job(usize),
    Library(String),
}

impl From<Error> for Mine {
    fn from(error: Error) -> Self {
        Self::Library(error.to_string())
    }
}

#[test]
fn all_gives_the_same_devices_and_open_gives_new_hosts() {
    assert_eq!(devices(), std::thread::spawn(devices).join().unwrap());
    let (first, second) = (Devices::open("host:2").unwrap(), Devices::open("host:2").unwrap());
    let distinct: HashSet<_> = first.iter().chain(&second).map(Device::id).collect();
    assert_eq!(distinct.len(), 4);
    assert!(Devices::new([first[0].clone(), first[0].clone()]).is_err());
    assert!(Devices::new([]).is_err());
    assert!(matches!(Devices::open("gpu:0"), Err(Error::InvalidDeviceList { .. })));
}

#[test]
#[ignore = "needs a GPU"]
fn a_gpus_first_device_is_the_same_everywhere() {
    let pair = Devices::open("cuda:0,0").unwrap();
    assert_eq!(pair[0], Device::cuda(0).unwrap());
    assert_eq!(pair[0], Devices::open("cuda").unwrap()[0]);
    assert_ne!(pair[0], pair[1]);
    let message = Devices::open("cuda:0,999").unwrap_err().to_string();
    assert!(message.contains("there is no GPU 999") && message.contains("`cuda:1,0`"), "{message}");
}

#[test]
fn all_workers_run_at_once_even_nested_in_a_one_thread_pool() {
    let devices = Devices::open("host:3").unwrap();
    let barrier = Barrier::new(9);
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    let pairs = pool.install(|| {
        devices.par_map(|outer| {
            devices.par_map(|inner| {
                barrier.wait();
                Ok((outer.id(), inner.id()))
            })
        })
    });
    let expected: Vec<Vec<_>> = devices
        .iter()
        .map(|outer| devices.iter().map(|inner| (outer.id(), inner.id())).collect())
        .collect();
    assert_eq!(pairs.unwrap(), expected);
}

#[test]
fn the_first_error_in_device_order_wins_after_all_have_run() {
    let devices = Devices::open("host:3").unwrap();
    let ran = AtomicUsize::new(0);
    let result = devices.try_par_zip(0..3, |_, place| {
        if place == 1 {
            while ran.load(Ordering::SeqCst) < 2 {
                std::thread::yield_now();
            }
        }
        ran.fetch_add(1, Ordering::SeqCst);
        if place == 0 { Ok(()) } else { Err(Mine::Job(place)) }
    });
    assert_eq!((result, ran.into_inner()), (Err(Mine::Job(1)), 3));

    let converted = devices
        .try_par_map(|device| Ok::<_, Mine>(DeviceArray::from_slice(device, [2], &[1])?.len()));
    assert!(matches!(converted, Err(Mine::Library(message)) if message.starts_with("from_slice")));
}

#[test]
fn par_zip_needs_one_item_for_each_device() {
    let devices = Devices::open("host:2").unwrap();
    let mut state = [10, 20];
    devices
        .par_zip(&mut state, |_, value| {
            *value += 1;
            Ok(())
        })
        .unwrap();
    assert_eq!(state, [11, 21]);
    for (result, given) in
        [(devices.par_zip(0..1, |_, _| Ok(())), "1"), (devices.par_zip(0.., |_, _| Ok(())), "more")]
    {
        assert_eq!(
            result.unwrap_err().to_string(),
            format!("par_zip: 2 devices need an item each, but got {given}")
        );
    }
}

#[test]
fn jobs_go_to_free_devices_and_come_back_in_order() {
    let devices = Devices::open("host:2").unwrap();
    let done = AtomicUsize::new(0);
    let results = devices.par_map_items(0..20, |device, job| {
        // The first job holds its device until the other device has done all the rest.
        while job == 0 && done.load(Ordering::SeqCst) < 19 {
            std::thread::yield_now();
        }
        done.fetch_add(1, Ordering::SeqCst);
        Ok((job, device.id()))
    });
    let results = results.unwrap();
    assert!(results.iter().map(|result| result.0).eq(0..20));
    assert!(results[1..].iter().all(|result| result.1 != results[0].1));
    assert_eq!(devices.par_map_items(0..0, |_, job| Ok(job)).unwrap(), [0; 0]);
}

#[test]
fn an_error_stops_an_endless_supply_of_jobs() {
    let result = devices()
        .try_par_map_items(0.., |_, job| if job < 5 { Ok(()) } else { Err(Mine::Job(job)) });
    assert_eq!(result, Err(Mine::Job(5)));
}

#[test]
fn threads_and_devices_share_plans_safely() {
    let signal: Vec<_> = (0..64 * 48).map(|i| Complex::new(f64::from(i).sin(), 1.0)).collect();
    let x = DeviceArray::from_slice(&devices()[0], [64, 48], &signal).unwrap();
    let x = x.to_kind(AllocKind::HostPinned).unwrap();
    let expected = x.fft(..).to_vec().unwrap();
    std::thread::scope(|scope| {
        // More threads than a device has streams for.
        for thread in 0..40 {
            let (x, expected) = (&x, &expected);
            scope.spawn(move || {
                let device = &devices()[thread % devices().len()];
                let results: Vec<_> = (0..5).map(|_| x.fft(..).eval_on(device).unwrap()).collect();
                assert!(results.iter().all(|result| result.to_vec().unwrap() == *expected));
            });
        }
    });
}

fn kernels(devices: &Devices) -> Vec<u64> {
    devices.iter().map(|device| device.work().kernels).collect()
}

#[test]
fn work_on_shared_memory_runs_on_the_loops_device() -> ndcuda::Result<()> {
    let devices = private_devices(3);
    let own = DeviceArray::full(&devices[0], [], 1)?;
    for kind in [AllocKind::Unified, AllocKind::HostPinned] {
        let mut x = DeviceArray::<i32>::new(&devices[0], [3, 8])?.to_kind(kind)?;
        let before = kernels(&devices);
        devices.par_zip(x.axis_iter_mut(0)?, |_, mut row| row.update(|row| row + 1))?;
        assert!(kernels(&devices).iter().zip(before).all(|(&now, before)| now == before + 1));
        assert_eq!(x.host_slice()?, [1; 24]);

        // An operand in device memory decides, and so does a name. Nothing is left over afterwards.
        devices.par_map(|device| {
            assert_eq!((&x + 1).eval()?.device(), device);
            assert_eq!((&x + &own).eval()?.device(), &devices[0]);
            assert_eq!((&x + 1).eval_on(&devices[1])?.device(), &devices[1]);
            Ok(())
        })?;
        let alone = Devices::new([devices[2].clone()])?;
        assert_eq!(alone.par_map(|_| (&x + 1).eval())?[0].device(), &devices[2]);
        assert_eq!((&x + 1).eval()?.device(), &devices[0]);
    }
    Ok(())
}

/// A loop over the only GPU could not run it, so no other loop does.
#[test]
fn a_loop_gives_no_device_to_an_expression_without_arrays() {
    let devices = Devices::open("host:2").unwrap();
    let error = devices.par_map(|_| Expr::<f64>::from(1.0).eval()).unwrap_err();
    assert!(error.to_string().contains("use `eval_on`"), "{error}");
}

#[test]
fn rayon_loops_in_a_closure_get_all_cores_and_keep_its_device() -> ndcuda::Result<()> {
    let devices = Devices::open("host:3")?;
    let x = DeviceArray::<i32>::new_unified(&devices[0], [8])?;
    let cores = rayon::ThreadPoolBuilder::new().build().unwrap().current_num_threads();
    devices.par_map(|device| {
        let is_here = || (&x + 1).eval().unwrap().device() == device;
        // A broadcast runs on every thread that rayon could pick.
        assert_eq!(rayon::broadcast(|_| is_here()), vec![true; cores]);
        let inner = devices.par_map(|_| Ok((&x + 1).eval()?.device().clone()))?;
        assert!(inner == devices[..] && is_here());
        Ok(())
    })?;
    Ok(())
}

#[test]
fn a_closure_keeps_its_thread_and_can_hand_work_back_to_the_callers_pool() {
    let devices = Devices::open("host:2").unwrap();
    let threads = || devices.par_map(|_| Ok(std::thread::current().id())).unwrap();
    assert_eq!(threads(), threads());
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    assert_eq!(pool.install(|| devices.par_map(|_| Ok(pool.install(|| 7)))).unwrap(), [7, 7]);
}

/// A rayon thread that waits for a loop runs other tasks, and each of those starts a loop too.
#[test]
fn loops_in_the_tasks_of_a_pool_do_not_pile_up() {
    use rayon::prelude::*;

    let devices = Devices::open("host:2").unwrap();
    let (running, most) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let end = std::time::Instant::now() + std::time::Duration::from_millis(400);
    let task = |_| {
        most.fetch_max(running.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
        let left = || end.saturating_duration_since(std::time::Instant::now());
        let sleep = |_: &Device| {
            std::thread::sleep(left());
            Ok(())
        };
        devices.par_map(sleep).unwrap();
        running.fetch_sub(1, Ordering::SeqCst);
    };
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    pool.install(|| (0..64).into_par_iter().with_max_len(1).for_each(task));
    let most = most.into_inner();
    assert!(most <= 12, "{most} loops had their threads at once");
}

#[test]
fn a_panic_resumes_after_all_closures_have_ended() {
    let (devices, ended) = (Devices::open("host:3").unwrap(), AtomicUsize::new(0));
    let run = std::panic::AssertUnwindSafe(|| {
        devices.par_zip(0..3, |_, place| {
            assert!(place != 0, "on purpose");
            std::thread::sleep(std::time::Duration::from_millis(20));
            Ok(ended.fetch_add(1, Ordering::SeqCst))
        })
    });
    assert!(std::panic::catch_unwind(run).is_err());
    assert_eq!(ended.into_inner(), 2);
    assert_eq!(devices.par_map(|_| Ok(1)).unwrap(), [1; 3]);
}

#[test]
fn a_copy_between_shared_arrays_runs_on_the_loops_device() -> ndcuda::Result<()> {
    let devices = Devices::open("host:2")?;
    let source = DeviceArray::full(&devices[0], [4], 7)?.to_kind(AllocKind::HostPinned)?;
    let target = || DeviceArray::<i32>::new_unified(&devices[0], [4]);
    let mut targets = [target()?, target()?];
    assert_eq!(devices[1].work().streams, 0);
    devices.par_zip(&mut targets, |_, target| target.copy_from(&source))?;
    assert_eq!((targets[1].host_slice()?, devices[1].work().streams), (&[7; 4][..], 1));
    Ok(())
}
