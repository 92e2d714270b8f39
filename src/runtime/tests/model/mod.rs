//! The real drop, reuse, reclaimer and shutdown code, under shuttle's schedulers.
//!
//! Shuttle itself reports a deadlock. `NDCUDA_MODEL_SEEDS` makes the search longer.
//! `scripts/planted_bugs.sh` checks that these tests fail when the runtime is wrong.

mod gpu;

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use gpu::{ModelGpu, ModelState};
use shuttle::rand::{Rng, thread_rng};
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, Runner, thread};

use super::*;
use crate::array::{View, transfer};
use crate::backend::{Info, UnifiedBacking};
use crate::graph::Node;
use crate::id::{DeviceId, Site};
use crate::layout::IndexMap;
use crate::runtime::sync;

/// For each seed, each of the two schedulers runs this many executions.
const EXECUTIONS: usize = 50;
const SEEDS: u64 = 20;
const BYTES: usize = 512;

#[derive(Clone, Default)]
struct Model(Arc<Mutex<ModelState>>);

impl Model {
    fn open(&self) -> Device {
        let mut world = self.0.lock().unwrap();
        let id = world.open;
        world.open += 1;
        drop(world);
        let info = Info {
            name: "model".to_owned(),
            total_memory: 1 << 20,
            has_pool: true,
            unified: UnifiedBacking::Migrating,
        };
        let name = DeviceId { backend: Backend::Host, ordinal: u32::MAX - id as u32, context: 0 };
        Device::alone(name, Box::new(ModelGpu { id, info, world: self.0.clone() })).unwrap()
    }

    /// Gives the other threads far more turns than they need to bring something about.
    fn expect(&self, violation: &'static str, holds: impl Fn(&ModelState) -> bool) {
        let held = (0..20_000).any(|_| {
            thread::yield_now();
            holds(&self.0.lock().unwrap())
        });
        self.0.lock().unwrap().require(held, violation);
    }
}

/// The first violation in any execution of `scenario`, with the seed that led to it.
fn explore(scenario: fn(&Model)) -> Option<(&'static str, u64)> {
    explore_with(SEEDS, scenario)
}

fn explore_with(seeds: u64, scenario: fn(&Model)) -> Option<(&'static str, u64)> {
    let seeds = std::env::var("NDCUDA_MODEL_SEEDS").map_or(seeds, |seeds| seeds.parse().unwrap());
    let found = Arc::new(Mutex::new(None));
    let shared = found.clone();
    let execution = move || {
        let model = Model::default();
        scenario(&model);
        model.expect("a device never closed", |world| world.open == 0);
        let mut found = shared.lock().unwrap();
        *found = found.or(model.0.lock().unwrap().violation);
    };
    let mut config = Config::new();
    (config.stack_size, config.silence_warnings) = (256 << 10, true);
    config.failure_persistence = shuttle::FailurePersistence::None;
    sync::modelling(|| {
        (0..seeds).find_map(|seed| {
            let random = RandomScheduler::new_from_seed(seed, EXECUTIONS);
            Runner::new(random, config.clone()).run(execution.clone());
            let priorities = PctScheduler::new_from_seed(seed, 4, EXECUTIONS);
            Runner::new(priorities, config.clone()).run(execution.clone());
            found.lock().unwrap().map(|violation| (violation, seed))
        })
    })
}

/// Readers on two devices race with the drop, the block's reuse, a reclaim and both closes.
fn readers(model: &Model) {
    let (home, other) = (model.open(), model.open());
    let shared = Arc::new(zeros(&home, AllocKind::Unified, BYTES));
    for device in [home.clone(), other] {
        let shared = shared.clone();
        thread::spawn(move || drop(shared.to_device(&device).unwrap()));
    }
    drop(shared);
    let reclaiming = home.clone();
    thread::spawn(move || reclaiming.reclaim().unwrap());
    reuse(model, &home);
}

/// Asks for blocks of the size that the other threads are dropping, and writes them at once.
fn reuse(model: &Model, home: &Device) {
    for _ in 0..2 {
        // SAFETY: nothing reads the array.
        let next = unsafe { DeviceArray::<u8>::uninit(home, [BYTES], AllocKind::Unified) }.unwrap();
        next.data.memory.finish(true, "test").unwrap();
        model.0.lock().unwrap().host_write(next.data.address(), BYTES);
        drop(zeros(home, AllocKind::Unified, BYTES));
    }
}

/// Threads on two devices write rows and columns of one array, of which some overlap, while the
/// host writes the last row. They race with the drop, the block's reuse and both closes.
fn parts(model: &Model) {
    let (home, other) = (model.open(), model.open());
    let whole = DeviceArray::<u64>::new_unified(&home, [8, 8]).unwrap();
    let part = |rows: Range<usize>, columns: Range<usize>| {
        let map = IndexMap::identity(&[8, 8]).narrow(0, rows).narrow(1, columns);
        whole.data.mapped(&map)
    };
    let assign = |part: View, value: &DeviceArray<u64>| {
        ViewMut::<u64>::new(Node::array(part)).assign(value).unwrap();
    };
    // This loads the kernel, as shuttle cannot see one thread wait for another to do that.
    let values = [&home, &other].map(|device| DeviceArray::<u64>::new(device, []).unwrap());
    values.iter().for_each(|value| assign(part(0..2, 0..2), value));
    home.synchronize().and_then(|()| other.synchronize()).unwrap();
    // More regions than the record keeps for one stream. Only the first is in the right half.
    let cells = (0..20).map(|at| (at / 4, at % 4));
    for (row, column) in [(0, 7)].into_iter().chain(cells) {
        transfer::zero(&part(row..row + 1, column..column + 1), Site::here("test")).unwrap();
    }
    for (value, columns) in values.into_iter().zip([0..4, 4..8]) {
        let (columns, rows) = (part(0..7, columns), part(5..7, 0..8));
        thread::spawn(move || assign(columns, &value));
        thread::spawn(move || transfer::zero(&rows, Site::here("test")).unwrap());
    }
    let (last, host) = (part(7..8, 0..8), model.clone());
    thread::spawn(move || {
        transfer::zero(&last, Site::here("test")).unwrap();
        last.access(true).finish("test").unwrap();
        host.0.lock().unwrap().host_write(last.address(), last.bytes());
    });
    drop((whole, other));
    reuse(model, &home);
}

/// Threads, two of which share a lane, reuse each other's blocks under a limit that just fits.
fn pressure(model: &Model) {
    let device = model.open();
    device.set_memory_limit(Some(4 * 2 * BYTES));
    for first in 0..4 {
        let (device, model) = (device.clone(), model.clone());
        thread::spawn(move || {
            for round in first..first + 2 {
                let made = DeviceArray::<u8>::new(&device, [BYTES])
                    .and_then(|array| array.to_kind(KINDS[round % 3]));
                model.0.lock().unwrap().require(made.is_ok(), "memory ran out although it fits");
            }
        });
    }
}

/// A copy through host memory is still under way when both its devices close.
fn relay(model: &Model) {
    let (from, to) = (model.open(), model.open());
    to.set_direct_copies(false);
    let source = zeros(&from, AllocKind::Device, BYTES);
    drop(from);
    let copy = source.to_device(&to).unwrap();
    thread::spawn(move || drop(source));
    thread::spawn(move || drop(copy.to_kind(AllocKind::HostPinned).unwrap()));
}

/// Over all executions. Model threads share their thread-locals, so in some no plan is run again.
static GRAPH_LAUNCHES: AtomicUsize = AtomicUsize::new(0);

/// Threads, two of which share a lane, launch graphs on one array while those are evicted.
fn graphs(model: &Model) {
    type Step = fn(&DeviceArray<u8>) -> Result<DeviceArray<u8>>;
    let device = model.open();
    let shared = Arc::new(zeros(&device, AllocKind::Device, BYTES));
    // No two threads load one kernel, as shuttle cannot see the second wait for the first.
    let steps: [Step; 4] = [
        |x| (x + 1).eval(),
        |x| (x * 3).eval(),
        |x| x.view().eval().and_then(|mut y| y.update(|y| y - 1).map(|()| y)),
        |x| (x ^ 5).eval(),
    ];
    let threads = steps.map(|step| {
        let (device, shared) = (device.clone(), shared.clone());
        thread::spawn(move || {
            for _ in 0..3 {
                step(&shared).unwrap().to_kind(AllocKind::HostPinned).unwrap();
            }
            device.reclaim().unwrap();
        })
    });
    drop((device, shared));
    threads.into_iter().for_each(|thread| thread.join().unwrap());
    GRAPH_LAUNCHES.fetch_add(model.0.lock().unwrap().graph_launches, SeqCst);
}

/// Drops race with the reclaimer going to sleep, and with a thread that drains the channel.
fn wakeups(model: &Model) {
    let device = model.open();
    // SAFETY: nothing reads the arrays.
    let array = |_| unsafe { DeviceArray::<u8>::uninit(&device, [BYTES], AllocKind::Unified) };
    for (array, frees) in [(); 4].map(array).into_iter().flatten().zip(1..) {
        // Such a block is freed as soon as the reclaimer sees it, with no timer.
        array.data.memory.note_advice();
        (0..thread_rng().gen_range(0..40)).for_each(|_| sync::switch());
        drop(array);
        device.state().memory.dropped_bytes();
        model.expect("the reclaimer slept through a drop", |world| world.frees == frees);
    }
}

#[test]
fn drops_and_reuse_wait_for_every_reader() {
    assert_eq!(explore(readers), None);
}

#[test]
fn parts_wait_for_all_that_they_overlap() {
    assert_eq!(explore_with(SEEDS / 5, parts), None);
}

#[test]
fn memory_that_fits_is_found() {
    assert_eq!(explore(pressure), None);
}

#[test]
fn devices_close_under_each_others_work() {
    assert_eq!(explore(relay), None);
}

#[test]
fn graphs_are_ordered_and_outlive_their_launches() {
    assert_eq!(explore_with(SEEDS / 5, graphs), None);
    assert!(GRAPH_LAUNCHES.load(SeqCst) > EXECUTIONS);
}

#[test]
fn no_drop_is_slept_through() {
    assert_eq!(explore(wakeups), None);
}
