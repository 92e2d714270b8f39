//! Plans that are run again, and small downloads.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::support::{becomes, child, fails_with};
use super::*;
use crate::backend::Failure;
use crate::runtime::caches::MAX_GRAPHS;

/// The calls that this thread makes on a device.
struct Calls(Arc<Mutex<BTreeMap<&'static str, usize>>>);

impl Calls {
    /// Each call named `refused` fails.
    fn watch(device: &Device, refused: &'static str, failure: Failure) -> Self {
        let (calls, thread) = (Self(Arc::default()), std::thread::current().id());
        let counts = calls.0.clone();
        spy::watch(device.id(), move |call| {
            if std::thread::current().id() == thread {
                *counts.lock().unwrap().entry(call.name).or_default() += 1;
            }
            if call.name == refused { Err(failure.clone()) } else { Ok(()) }
        });
        calls
    }

    fn of(device: &Device) -> Self {
        Self::watch(device, "", Failure::Reset)
    }

    /// The counts since it was last asked.
    fn take<const N: usize>(&self, names: [&str; N]) -> [usize; N] {
        let counts = std::mem::take(&mut *self.0.lock().unwrap());
        names.map(|name| counts.get(name).copied().unwrap_or(0))
    }
}

const LAUNCHES: [&str; 4] = ["launch", "build_graph", "patch_graph", "launch_graph"];

fn counting(device: &Device, len: usize) -> DeviceArray<i64> {
    DeviceArray::from_slice(device, [len], &Vec::from_iter(0..len as i64)).unwrap()
}

fn running_sums(values: impl IntoIterator<Item = i64>) -> Vec<i64> {
    let mut sums = Vec::from_iter(values);
    (1..sums.len()).for_each(|at| sums[at] += sums[at - 1]);
    sums
}

/// Three kernels, of which the first alone reads `x` and the last alone `k`. It checks the values.
fn three_kernels(x: &DeviceArray<i64>, out: &mut DeviceArray<i64>, k: i64) -> Result<()> {
    out.assign(x.cumsum(0).flip(0).cumsum(0).flip(0) * k)?;
    let sums = running_sums(running_sums(x.to_vec()?).into_iter().rev());
    assert_eq!(out.to_vec()?, Vec::from_iter(sums.into_iter().rev().map(|sum| sum * k)));
    Ok(())
}

#[test]
fn sorts_and_selections_join_the_graph_of_their_neighbours() -> Result<()> {
    let device = private_device();
    // On a GPU, rows this long take several launches and scratch memory that must start as zeros.
    let (x, mut out) = (counting(&device, 40_000), counting(&device, 3));
    let (y, calls) = ((&x * 7).eval()?, Calls::of(&device));
    for (run, (input, k)) in [(&x, 1), (&x, 1), (&y, 7), (&x, 1)].into_iter().enumerate() {
        out.assign((-input).sort(0).slice(s![..3]) * 2 + input.top_k(0, 3).0)?;
        let [launches, graphs] = calls.take(["launch", "launch_graph"]);
        assert_eq!((launches > 0, graphs), (run == 0, usize::from(run > 0)));
        assert_eq!(out.to_vec()?, [-39_999 * k, -39_998 * k, -39_997 * k]);
    }
    Ok(())
}

#[test]
#[cfg(feature = "linalg")]
fn a_small_factorisation_in_a_graph_reports_only_its_own_runs_failure() -> Result<()> {
    let device = private_device();
    let (eye, calls) = (DeviceArray::<f64>::eye(&device, 2)?, Calls::of(&device));
    for (run, k) in [2.0, 4.0, 0.0, 8.0].into_iter().enumerate() {
        let inverse = (&eye * k).inv().eval();
        assert_eq!(calls.take(["run_solver", "launch_graph"]), [0, usize::from(run > 0)]);
        match k {
            0.0 => drop(fails_with(inverse, &["singular"])),
            _ => assert_eq!(inverse?.to_vec()?, [1.0 / k, 0.0, 0.0, 1.0 / k]),
        }
    }
    Ok(())
}

#[test]
fn a_second_run_is_one_launch_and_patches_only_what_changed() -> Result<()> {
    let device = private_device();
    let (x, mut out) = (counting(&device, 300), counting(&device, 300));
    let (y, calls) = ((&x * 7).eval()?, Calls::of(&device));
    let runs = [
        (&x, 2, [3, 0, 0, 0]),
        (&x, 2, [0, 1, 3, 1]),
        (&x, 2, [0, 0, 0, 1]),
        (&x, 5, [0, 0, 1, 1]),
        (&y, 5, [0, 0, 1, 1]),
        (&x, 6, [0, 0, 2, 1]),
    ];
    for (input, k, expected) in runs {
        let before = device.work().kernels;
        three_kernels(input, &mut out, k)?;
        assert_eq!((calls.take(LAUNCHES), device.work().kernels - before), (expected, 3));
    }
    Ok(())
}

#[test]
fn queued_launches_keep_their_own_arrays_and_constants() -> Result<()> {
    let device = private_device();
    let (x, calls) = (counting(&device, 5000), Calls::of(&device));
    let results: Result<Vec<_>> = (0..200).map(|k| ((&x + k).cumsum(0) * k).eval()).collect();
    assert_eq!(calls.take(["launch_graph"]), [199]);
    for (result, k) in results?.iter().zip(0..) {
        assert_eq!(result.to_vec()?, running_sums((0..5000).map(|x| (x + k) * k)));
    }
    Ok(())
}

#[test]
fn a_loop_far_ahead_of_the_device_allocates_nothing() -> Result<()> {
    let device = private_device();
    let x = counting(&device, 4096);
    let step = || x.cumsum(0).flip(0).cumsum(0).flip(0).cumsum(0).eval().map(drop);
    step()?;
    let (_stalled, calls, peak) = (stall(&device), Calls::of(&device), device.memory().peak_bytes);
    (0..300).try_for_each(|_| step())?;
    assert_eq!(calls.take(["allocate", "patch_graph", "launch_graph"]), [0, 3, 300]);
    assert_eq!(device.memory().peak_bytes, peak);
    Ok(())
}

#[test]
fn checks_and_library_calls_lie_between_graphs() -> Result<()> {
    let device = private_device();
    let x = DeviceArray::from_slice(&device, [2, 2], &[1.0, 2.0, 3.0, 4.0])?;
    // The library multiplies only large matrices.
    let large = x.pad([(0, 62); 2], Pad::Constant(0.0)).eval()?;
    let mut out = DeviceArray::<f64>::new(&device, [2, 2])?;
    let calls = Calls::of(&device);
    for (run, row) in [0, 1, 2, 1, -3, 0].into_iter().enumerate() {
        let (rows, before) = (DeviceArray::from_slice(&device, [2], &[row, 0])?, out.to_vec()?);
        let picked = (x.gather([&rows]) + 1.0).pad([(0, 62); 2], Pad::Constant(0.0));
        let assigned = out.assign(picked.matmul(&large).slice(s![..2, ..2]).flip(0) * 2.0);
        match row {
            0 => assert_eq!(out.to_vec()?, [22.0, 32.0, 22.0, 32.0]),
            1 => assert_eq!(out.to_vec()?, [22.0, 32.0, 38.0, 56.0]),
            _ => assert_eq!(out.to_vec()?, before),
        }
        assert_eq!(matches!(assigned, Err(Error::IndexOutOfRange { .. })), !(0..2).contains(&row));
        let [plain, zeros, graphs] = calls.take(["launch", "zero", "launch_graph"]);
        assert_eq!((plain + zeros > 0, graphs > 0), (run == 0, run > 0), "run {run}");
    }
    Ok(())
}

/// Host devices run a graph's nodes in the least likely order that their dependencies allow.
#[test]
fn branching_plans_give_the_values_of_their_first_run() -> Result<()> {
    let device = private_device();
    let start = counting(&device, 24 * 24).reshape([24, 24]).eval()?;
    let calls = Calls::of(&device);
    // The last has more steps than one graph takes.
    for (seed, nodes) in (0..30).map(|seed| (seed, 14)).chain([(30, 800)]) {
        let run = || {
            let (mut x, mut y) = (start.view(), start.t()).eval()?;
            (&mut x, &mut y).update(|(x, y)| {
                let (mut rng, mut values) = (fastrand::Rng::with_seed(seed), vec![x, y]);
                for _ in 0..nodes {
                    let [a, b] = [(); 2].map(|()| {
                        values[rng.usize(values.len().saturating_sub(5)..values.len())].clone()
                    });
                    values.push(match rng.u32(..4) {
                        0 => a.cumsum(0),
                        1 => a.cumsum(1),
                        2 => (a.t() + b).cumsum(0),
                        _ => a.sum(Keep(0)) - b,
                    });
                }
                let last = values.split_off(values.len() - 4);
                (&last[0] + &last[3], last[1].t() - &last[2])
            })?;
            Ok::<_, Error>((x.to_vec()?, y.to_vec()?))
        };
        let first = run()?;
        calls.take([]);
        assert!(run()? == first && run()? == first, "seed {seed}");
        let [plain, graphs] = calls.take(["launch", "launch_graph"]);
        assert!(plain == 0 && graphs >= if nodes > 128 { 6 } else { 4 }, "{plain}, {graphs}");
    }
    Ok(())
}

#[test]
fn a_refused_graph_gives_plain_launches_and_is_tried_ever_more_seldom() -> Result<()> {
    for refused in ["build_graph", "patch_graph", "launch_graph"] {
        for failure in [Failure::call("a call", "refused"), Failure::OutOfMemory] {
            let device = private_device();
            let (x, mut out) = (counting(&device, 40), counting(&device, 40));
            let calls = Calls::watch(&device, refused, failure);
            (0..32).try_for_each(|k| three_kernels(&x, &mut out, k))?;
            assert_eq!(calls.take(["launch", refused]), [3 * 32, 5], "{refused}");
            let calls = Calls::of(&device);
            (0..33).try_for_each(|k| three_kernels(&x, &mut out, k))?;
            assert!(calls.take(["launch_graph"]) > [0], "{refused}");
        }
    }
    Ok(())
}

#[test]
fn a_fault_in_a_graph_names_its_line() {
    let device = Device::host().unwrap();
    let x = counting(&device, 8);
    let (step, line) = (|| (x.cumsum(0) + 1).eval(), line!());
    drop((step(), step()));
    Calls::watch(&device, "launch_graph", Failure::Fatal("injected".into()));
    fails_with(step(), &["injected", &format!("launch_graphs.rs:{line}")]);
}

#[test]
fn graphs_are_bounded_in_number_and_destroyed_by_the_reclaimer() -> Result<()> {
    let device = Device::host()?;
    let (x, calls) = (counting(&device, 2 * MAX_GRAPHS), Calls::of(&device));
    for len in 2..2 * MAX_GRAPHS as isize {
        (0..2).try_for_each(|_| (x.slice(s![..len]) + 1).eval().map(drop))?;
    }
    let kernels = device.work().cached_kernels;
    becomes(MAX_GRAPHS + kernels, || spy::held(device.id()).objects as usize);
    device.reclaim()?;
    assert_eq!(spy::held(device.id()).objects, 0);
    assert_eq!(calls.take(["build_graph", "destroy"]), [2 * MAX_GRAPHS - 2, 0]);
    Ok(())
}

/// In a child, since running short evicts the graphs of every context on the GPU.
#[test]
fn overlap_and_graphs_give_way_when_memory_is_short() {
    child::alone(|| run_short_of_memory().unwrap());
}

fn run_short_of_memory() -> Result<()> {
    const BYTES: usize = 64 << 10;
    let device = private_device();
    let x = counting(&device, BYTES / 8);
    // Side by side, the branches need a temporary each.
    let branches = |x: &DeviceArray<i64>| {
        let maxima = (1..=6).map(|k| (x * k).cumsum(0).flip(0).cumsum(0).max(..));
        maxima.reduce(|a, b| a + b).unwrap().item()
    };
    let (expected, calls) = (branches(&x)?, Calls::of(&device));
    assert_eq!((branches(&x)?, calls.take(["launch", "launch_graph"])), (expected, [0, 1]));
    assert!(device.memory().peak_bytes > 6 * BYTES);

    device.set_memory_limit(Some(4 * BYTES));
    assert_eq!((branches(&x)?, calls.take(["launch_graph"])), (expected, [0]));

    // Running out evicts the graph, and later runs build another.
    device.set_memory_limit(None);
    Calls::watch(&device, "allocate", Failure::OutOfMemory);
    assert!(matches!(DeviceArray::<u8>::new(&device, [3 << 20]), Err(Error::OutOfMemory { .. })));
    assert_eq!(spy::held(device.id()).objects, 0);
    let calls = Calls::of(&device);
    (0..70).try_for_each(|_| branches(&x).map(|sum| assert_eq!(sum, expected)))?;
    assert_eq!(calls.take(["build_graph"]), [1]);
    Ok(())
}

#[test]
fn long_kernels_are_launched_plainly() -> Result<()> {
    let device = private_device();
    let mut x = DeviceArray::<f64>::new(&device, [2 << 20])?;
    let calls = Calls::of(&device);
    (0..2).try_for_each(|_| x.update(|x| x + 1.0))?;
    assert_eq!(calls.take(LAUNCHES), [2, 0, 0, 0]);
    Ok(())
}

#[test]
fn a_small_download_waits_once_and_changes_no_statistic() -> Result<()> {
    let device = private_device();
    let (mut x, calls) = (counting(&device, 100), Calls::of(&device));
    device.set_memory_limit(Some(device.memory().live_bytes));
    let before = device.memory();
    for round in 1..4 {
        x.update(|x| x + 1)?;
        assert_eq!(x.to_vec()?, Vec::from_iter(round..100 + round));
        assert_eq!(calls.take(["copy", "finish_event"]), [1, 1]);
        assert_eq!(x.max(..).item()?, 99 + round);
        assert_eq!(calls.take(["copy", "finish_event"]), [0, 1]);
    }
    assert_eq!(device.memory(), before);
    device.reclaim()?;
    assert_eq!((spy::held(device.id()).blocks, device.reclaimer().pinned_frees), (1, 0));
    Ok(())
}

#[test]
fn downloads_are_right_at_the_edges_of_each_route() -> Result<()> {
    let device = private_device();
    for refused in ["", "allocate"] {
        let arrays = [1, 128, 129, 8192, 8193].map(|len| counting(&device, len));
        // Results then come from the cache, but no readback buffer can be made.
        device.reclaim()?;
        arrays.iter().try_for_each(|x| (x + 1).eval().map(drop))?;
        Calls::watch(&device, refused, Failure::OutOfMemory);
        for x in &arrays {
            let len = x.len() as i64;
            assert_eq!(x.to_vec()?, Vec::from_iter(0..len));
            assert_eq!((x + 1).to_vec()?, Vec::from_iter(1..=len));
        }
    }
    Ok(())
}

#[test]
fn a_fixed_table_of_indices_is_waited_for_once() -> Result<()> {
    fn waits<P: Place>(devices: &[Device], mut x: Array<i64, P>) -> Result<()> {
        let table = (x.flip(0) - 64).eval()?;
        let calls = Vec::from_iter(devices.iter().map(Calls::of));
        for turn in 0..5 {
            x.update(|x| x.take(0, &table) + 1)?;
            let copies: usize = calls.iter().map(|calls| calls.take(["copy"])[0]).sum();
            assert_eq!(copies > 0, turn == 0, "turn {turn}");
        }
        assert_eq!(x.to_vec()?, Vec::from_iter((5..69).rev()));
        Ok(())
    }
    let (device, devices) = (private_device(), Devices::open("host:2")?);
    waits(std::slice::from_ref(&device), counting(&device, 64))?;
    let values = Vec::from_iter(0..64);
    waits(&devices, ShardedArray::from_slice(&devices, [64], crate::Split::axis(0), &values)?)
}

#[test]
fn a_small_sharded_call_is_one_graph_for_all_devices() -> Result<()> {
    let (devices, values) = (Devices::open("host:3")?, Vec::from_iter(0..30_i64));
    let mut sharded = ShardedArray::from_slice(&devices, [30], crate::Split::axis(0), &values)?;
    let mut single = counting(&private_device(), 30);
    fn step<P: Place>(x: &mut Array<i64, P>) -> Result<()> {
        x.update(|x| (x.roll(0, 1) * 3 + x.roll(0, -2) + x.sum(..)) % 1009)
    }
    (0..3).try_for_each(|_| step(&mut sharded).and(step(&mut single)))?;
    let calls = Vec::from_iter(devices.iter().map(Calls::of));
    let counts =
        || Vec::from_iter(calls.iter().map(|calls| calls.take(["launch", "launch_graph"])));
    for _ in 0..4 {
        step(&mut sharded).and(step(&mut single))?;
        assert_eq!(counts(), [[0, 1], [0, 0], [0, 0]]);
        assert_eq!(sharded.to_vec()?, single.to_vec()?);
    }
    // If the graph is refused, the steps are launched as before.
    let _refusing = Calls::watch(&devices[0], "launch_graph", Failure::call("test", "refused"));
    step(&mut sharded).and(step(&mut single))?;
    assert_eq!(sharded.to_vec()?, single.to_vec()?);
    Ok(())
}

#[test]
fn a_loop_launches_many_turns_at_once_and_seldom_waits() -> Result<()> {
    const TURNS: usize = 1000;
    fn count<P: Place>(device: &Device, mut x: Array<i64, P>) -> Result<()> {
        let (table, mut trace) = (x.flip(0).eval()?, x.new_zeros::<i64>([TURNS])?);
        let mut turn = |t: crate::Turn| {
            x.update(|x| (x.take(0, &table) * 3 + 1) % 1009)?;
            x.update(|x| x.roll(0, 1) + x)?;
            trace.index_axis_mut(0, t)?.assign(x.sum(..))?;
            x.max(..).greater(-1).eval()
        };
        let (calls, names) = (Calls::of(device), ["launch", "launch_graph", "patch_graph", "copy"]);
        crate::iterate(TURNS, |t| turn(t).map(drop))?;
        let counts = calls.take(names);
        assert!(
            counts[0] + counts[1] < TURNS / 5 && counts[2] < TURNS && counts[3] <= 2,
            "{counts:?}"
        );
        assert_eq!(crate::iterate_while(TURNS, turn)?, TURNS);
        let counts = calls.take(names);
        assert!(counts[0] + counts[1] < TURNS / 3 && counts[3] < TURNS / 3, "{counts:?}");
        Ok(())
    }
    let (device, devices) = (private_device(), Devices::open("host:2")?);
    count(&device, counting(&device, 8))?;
    let values = Vec::from_iter(0..8);
    count(&devices[0], ShardedArray::from_slice(&devices, [8], crate::Split::axis(0), &values)?)
}
