//! One thread's random operations.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use ndcuda::prelude::*;

pub type Failure = Box<dyn std::error::Error + Send + Sync>;

const KINDS: [AllocKind; 3] = [AllocKind::Device, AllocKind::Unified, AllocKind::HostPinned];
/// From 512 B to 24 KiB.
const LENGTHS: [usize; 8] = [128, 130, 192, 250, 384, 1000, 2048, 6144];
/// The most arrays that a worker keeps.
const KEPT: usize = 8;
const SLOTS: usize = 4;

/// An array, and the values that it must have.
struct Item {
    array: DeviceArray<i32>,
    expected: Vec<i32>,
}

impl Item {
    fn compare(&self, values: &[i32]) -> Result<(), Failure> {
        if values == self.expected {
            return Ok(());
        }
        let pairs = values.iter().zip(&self.expected).enumerate();
        let wrong = pairs.into_iter().find(|(_, (got, expected))| got != expected);
        Err(format!("{:?} is wrong at (index, (value, expected)) {wrong:?}", self.array).into())
    }

    fn check(&self) -> Result<(), Failure> {
        self.compare(&self.array.to_vec()?)
    }

    fn with(&self, array: DeviceArray<i32>) -> Self {
        Self { array, expected: self.expected.clone() }
    }
}

pub struct Shared<'a> {
    devices: &'a Devices,
    /// Arrays on their way from one thread to another.
    handed: [Mutex<Option<Item>>; SLOTS],
    /// Arrays that any number of threads read at once.
    published: [Mutex<Option<Arc<Item>>>; SLOTS],
    target: u64,
    pub done: AtomicU64,
    pub refused: AtomicU64,
    pub stop: AtomicBool,
}

impl<'a> Shared<'a> {
    pub fn new(devices: &'a Devices, target: u64) -> Self {
        let (handed, published, done, refused, stop) = Default::default();
        Self { devices, handed, published, target, done, refused, stop }
    }
}

pub struct Worker<'a> {
    shared: &'a Shared<'a>,
    rng: Rng,
    items: Vec<Item>,
}

impl<'a> Worker<'a> {
    pub fn new(shared: &'a Shared<'a>, rng: Rng) -> Self {
        Self { shared, rng, items: Vec::new() }
    }

    pub fn run(mut self) -> Result<(), Failure> {
        let shared = self.shared;
        while !shared.stop.load(Relaxed) && shared.done.load(Relaxed) < shared.target {
            match self.step() {
                Ok(()) => shared.done.fetch_add(1, Relaxed),
                Err(error) if matches!(error.downcast_ref(), Some(Error::OutOfMemory { .. })) => {
                    // The call must have lost nothing, which later checks of the rest will show.
                    self.items.pop();
                    shared.refused.fetch_add(1, Relaxed)
                }
                Err(error) => return Err(error),
            };
        }
        self.items.iter().try_for_each(Item::check)
    }

    fn step(&mut self) -> Result<(), Failure> {
        let Self { shared, rng, items } = self;
        let device = &shared.devices[rng.usize(..shared.devices.len())];
        let (kind, slot) = (KINDS[rng.usize(..KINDS.len())], rng.usize(..SLOTS));
        let choice = rng.u32(..100);
        if items.is_empty() || choice < 12 {
            let item = create(rng, device, kind)?;
            return self.keep(item);
        }
        let at = rng.usize(..items.len());
        let item = &mut items[at];
        let new = match choice {
            ..20 => Some(item.with(item.array.to_kind(kind)?)),
            20..28 => Some(item.with(item.array.to_device(device)?)),
            28..44 => {
                let added = rng.i32(..);
                item.array.update(|x| x * 3 + added)?;
                item.expected.iter_mut().for_each(|x| *x = x.wrapping_mul(3).wrapping_add(added));
                None
            }
            44..49 => Some(mirror(item, device)?),
            49..52 => fold_sums(item, rng.i32(..)).map(|()| None)?,
            52..55 => Some(transform(item, device)?),
            55..60 if item.array.kind().is_host_visible() => {
                let (index, value) = (rng.usize(..item.expected.len()), rng.i32(..));
                item.array.host_slice_mut()?[index] = value;
                item.expected[index] = value;
                item.compare(item.array.host_slice()?)?;
                None
            }
            55..64 => item.check().map(|()| None)?,
            64..72 => {
                // Dropped with its work still queued.
                items.swap_remove(at);
                None
            }
            72..84 => shared.handed[slot].lock().unwrap().replace(items.swap_remove(at)),
            84..88 => {
                let new = Arc::new(items.swap_remove(at));
                *shared.published[slot].lock().unwrap() = Some(new);
                None
            }
            88..99 => {
                let source = shared.published[slot].lock().unwrap().clone();
                match source {
                    Some(source) if source.array.shape() == item.array.shape() => {
                        item.array.copy_from(&source.array)?;
                        item.expected.clone_from(&source.expected);
                        None
                    }
                    Some(source) => Some(mirror(&source, device)?),
                    None => None,
                }
            }
            _ if rng.u32(..500) == 0 => device.reclaim().map(|()| None)?,
            _ if rng.u32(..10) == 0 => {
                let item = items.swap_remove(at);
                std::thread::spawn(move || item.check())
                    .join()
                    .map_err(|_| "a check panicked")??;
                None
            }
            _ => {
                let sum = item.expected.iter().map(|&x| i64::from(x)).sum::<i64>();
                match item.array.cast::<i64>().sum(..).item()? {
                    got if got == sum => None,
                    got => return Err(format!("{:?} sums to {got}, not {sum}", item.array).into()),
                }
            }
        };
        new.map_or(Ok(()), |item| self.keep(item))
    }

    /// Adds an array, and checks the one that has to make room.
    fn keep(&mut self, item: Item) -> Result<(), Failure> {
        self.items.push(item);
        if self.items.len() > KEPT {
            self.items.swap_remove(self.rng.usize(..KEPT)).check()?;
        }
        Ok(())
    }
}

fn create(rng: &mut Rng, device: &Device, kind: AllocKind) -> Result<Item, Error> {
    // The lesser of two draws, so that most arrays are small.
    let len = LENGTHS[rng.usize(..LENGTHS.len()).min(rng.usize(..LENGTHS.len()))];
    let mut array = match kind {
        AllocKind::Unified => DeviceArray::new_unified(device, [len])?,
        AllocKind::HostPinned => DeviceArray::new_pinned(device, [len])?,
        _ => DeviceArray::new(device, [len])?,
    };
    let mut expected = vec![0; len];
    if rng.u32(..4) > 0 {
        let salt = rng.i32(..) | 1;
        expected.iter_mut().zip(1..).for_each(|(x, index)| *x = salt.wrapping_mul(index));
        array.copy_from_slice(&expected)?;
    }
    Ok(Item { array, expected })
}

/// `wanted`, if it can use the array in place.
fn place<'a>(item: &'a Item, wanted: &'a Device) -> &'a Device {
    if item.array.kind().is_host_visible() { wanted } else { item.array.device() }
}

/// Each element less twice the one that mirrors it.
fn mirror(item: &Item, device: &Device) -> Result<Item, Error> {
    let array = (&item.array - item.array.slice(s![..;-1]) * 2).eval_on(place(item, device))?;
    let pairs = item.expected.iter().zip(item.expected.iter().rev());
    Ok(Item { array, expected: pairs.map(|(a, b)| a.wrapping_sub(b.wrapping_mul(2))).collect() })
}

/// Running sums from both ends, some times over. A plan of several steps that is run again is
/// launched as a graph, in which the two sums overlap.
fn fold_sums(item: &mut Item, factor: i32) -> Result<(), Error> {
    for round in 0..3 {
        let factor = factor.wrapping_add(round);
        let wide = i64::from(factor);
        item.array.update(|x| (x.cumsum(0) * wide - x.flip(0).cumsum(0)).cast::<i32>())?;
        let (mut up, mut down) = (0_i32, 0_i32);
        let pairs = item.expected.iter().zip(item.expected.iter().rev());
        let sums = pairs.map(|(&a, &b)| {
            (up, down) = (up.wrapping_add(a), down.wrapping_add(b));
            up.wrapping_mul(factor).wrapping_sub(down)
        });
        item.expected = sums.collect();
    }
    Ok(())
}

/// Two forward transforms reverse a signal, but for its first element, and scale it by its length.
fn transform(item: &Item, device: &Device) -> Result<Item, Error> {
    let spectrum = item.array.cast::<f64>().fft(0).eval_on(place(item, device))?;
    let len = item.expected.len() as f64;
    let array = (spectrum.fft(0).re() / len).round().cast::<i32>().eval()?;
    let mut expected = item.expected.clone();
    expected[1..].reverse();
    Ok(Item { array, expected })
}
