//! What a program is given: arrays on one device or on several, inputs, and a clock.

use std::ops::Range;
use std::time::Instant;

use ndcuda::prelude::*;

use super::super::data::{Fingerprint, fingerprint};
use super::super::table::Counts;
use super::super::timing::Time;
use super::Result;
use super::common::grid;

const WARM_UP_STEPS: usize = 2;

/// Where a program's arrays live, and how they are split.
pub trait Home {
    type P: Place;
    fn devices(&self) -> &[Device];
    fn make<T: Element>(&self, shape: &[usize], split: Split) -> ndcuda::Result<Array<T, Self::P>>;
    /// A copy of host values on every device.
    fn table<T: Element>(&self, shape: &[usize], values: &[T])
    -> ndcuda::Result<Array<T, Self::P>>;
    /// The whole array, on the first device.
    fn collect(&self, x: Array<f64, Self::P>) -> ndcuda::Result<DeviceArray<f64>>;
}

impl Home for Device {
    type P = ndcuda::Single;

    fn devices(&self) -> &[Device] {
        std::slice::from_ref(self)
    }

    fn make<T: Element>(&self, shape: &[usize], _: Split) -> ndcuda::Result<DeviceArray<T>> {
        DeviceArray::new(self, shape)
    }

    fn table<T: Element>(&self, shape: &[usize], values: &[T]) -> ndcuda::Result<DeviceArray<T>> {
        DeviceArray::from_slice(self, shape, values)
    }

    fn collect(&self, x: DeviceArray<f64>) -> ndcuda::Result<DeviceArray<f64>> {
        Ok(x)
    }
}

impl Home for Devices {
    type P = ndcuda::Sharded;

    fn devices(&self) -> &[Device] {
        self
    }

    fn make<T: Element>(&self, shape: &[usize], split: Split) -> ndcuda::Result<ShardedArray<T>> {
        ShardedArray::new(self, shape, split)
    }

    fn table<T: Element>(&self, shape: &[usize], values: &[T]) -> ndcuda::Result<ShardedArray<T>> {
        ShardedArray::from_slice(self, shape, Split::replicated(), values)
    }

    fn collect(&self, x: ShardedArray<f64>) -> ndcuda::Result<DeviceArray<f64>> {
        x.to_device(&self[0])
    }
}

/// What one step costs.
pub struct Timed {
    pub time: Time,
    pub counts: Counts,
}

pub struct Outcome {
    pub step: Timed,
    /// Of the result after the last step.
    pub checksum: Fingerprint,
}

/// How a program is written. All ways give the same result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spelling {
    /// From plain operations, with a scope wherever JAX's twin has one: `fuse` for `jit`, and
    /// `iterate` for `fori_loop`.
    ByHand,
    /// The same with no scope, as the programs were first written.
    Unscoped,
    /// With scopes, and with ndcuda's routine for whatever has one.
    Routines,
}

pub struct Bench<'a, H> {
    pub spelling: Spelling,
    pub home: &'a H,
    /// If this is 0, the steps that warm up are timed instead, together.
    pub runs: usize,
    /// The steps in one run.
    pub steps: usize,
    /// How far another's checksum may lie from ours, as a fraction of the result's norm.
    pub tolerance: f64,
}

impl<H: Home> Bench<'_, H> {
    pub fn zeros<T: Element>(&self, shape: &[usize]) -> ndcuda::Result<Array<T, H::P>> {
        self.home.make(shape, Split::axis(0))
    }

    pub fn zeros_split<T: Element>(
        &self,
        shape: &[usize],
        split: Split,
    ) -> ndcuda::Result<Array<T, H::P>> {
        self.home.make(shape, split)
    }

    pub fn table<T: Element>(
        &self,
        shape: &[usize],
        values: &[T],
    ) -> ndcuda::Result<Array<T, H::P>> {
        self.home.table(shape, values)
    }

    /// An array from a formula of its indices, split along its first axis.
    pub fn array<T: Element, const D: usize>(
        &self,
        shape: [usize; D],
        formula: impl for<'a> Fn([Expr<'a, f64, H::P>; D]) -> Expr<'a, T, H::P>,
    ) -> ndcuda::Result<Array<T, H::P>> {
        self.array_split(Split::axis(0), shape, formula)
    }

    /// The same, with a copy on every device.
    pub fn replicated<T: Element, const D: usize>(
        &self,
        shape: [usize; D],
        formula: impl for<'a> Fn([Expr<'a, f64, H::P>; D]) -> Expr<'a, T, H::P>,
    ) -> ndcuda::Result<Array<T, H::P>> {
        self.array_split(Split::replicated(), shape, formula)
    }

    pub fn array_split<T: Element, const D: usize>(
        &self,
        split: Split,
        shape: [usize; D],
        formula: impl for<'a> Fn([Expr<'a, f64, H::P>; D]) -> Expr<'a, T, H::P>,
    ) -> ndcuda::Result<Array<T, H::P>> {
        let mut x = self.home.make::<T>(&shape, split)?;
        x.update(|x| formula(grid(&x)))?;
        Ok(x)
    }

    pub fn arange(&self, n: usize) -> ndcuda::Result<Array<i32, H::P>> {
        let mut x = self.home.make::<i32>(&[n], Split::replicated())?;
        x.update(|x| x.indices(0).cast::<i32>())?;
        Ok(x)
    }

    /// A hash of the flat index, in 0..46337, exact in 32-bit integers.
    pub fn hash(&self, shape: &[usize], salt: i32) -> ndcuda::Result<Array<i32, H::P>> {
        const P: i32 = 46337;
        let i = self.arange(shape.iter().product())?;
        let (a, b) = (i.reshape(shape) % P, i.reshape(shape) / P);
        let h = ((&a * &a + salt * 1009) % P + &b * 7919 + &a) % P;
        let h = (&h * &h + &a) % P;
        let mut x = self.zeros(shape)?;
        x.assign(((&h * &h + &b) % P * 31 + &h) % P)?;
        Ok(x)
    }

    /// The same, in -0.5..0.5.
    pub fn noise(&self, shape: &[usize], salt: i32) -> ndcuda::Result<Array<f32, H::P>> {
        (self.hash(shape, salt)?.cast::<f32>() * (1.0 / 46337.0) - 0.5).eval()
    }

    pub fn is_scoped(&self) -> bool {
        self.spelling != Spelling::Unscoped
    }

    /// Takes two steps to warm up, and then times the runs. The twins take the same steps, and each of
    /// JAX's has its whole step under `jit`.
    pub fn time(&self, mut step: impl FnMut() -> ndcuda::Result<()>) -> ndcuda::Result<Timed> {
        let mut step = || if self.is_scoped() { ndcuda::fuse(&mut step) } else { step() };
        time(self.home.devices(), self.runs, self.steps, &mut |mut run| {
            run.try_for_each(|_| step())
        })
    }

    /// The same for a program whose twin in JAX has each run under `fori_loop`. With no scope, it is a
    /// plain loop.
    pub fn time_looped(
        &self,
        mut step: impl FnMut() -> ndcuda::Result<()>,
    ) -> ndcuda::Result<Timed> {
        if self.is_scoped() { self.time_iterated(|_| step()) } else { self.time(step) }
    }

    /// Each run is one `iterate`, whose counter goes on from 0 up to [`Self::total_steps`].
    pub fn time_iterated(
        &self,
        mut step: impl FnMut(ndcuda::Turn) -> ndcuda::Result<()>,
    ) -> ndcuda::Result<Timed> {
        time(self.home.devices(), self.runs, self.steps, &mut |run| ndcuda::iterate(run, &mut step))
    }

    /// The same for a step that is told its number, from 0 up to [`Self::total_steps`].
    pub fn time_numbered(
        &self,
        mut step: impl FnMut(usize) -> ndcuda::Result<()>,
    ) -> ndcuda::Result<Timed> {
        let mut taken = 0;
        self.time(|| step(taken).map(|()| taken += 1))
    }

    /// How many steps a program takes, with those that warm it up.
    pub fn total_steps(&self) -> usize {
        WARM_UP_STEPS + self.runs * self.steps
    }

    /// This bench with another tolerance.
    pub fn within(&self, tolerance: f64) -> Self {
        Self { tolerance, ..*self }
    }

    /// Ends a program, with the field by which it is compared to its twins.
    pub fn report(&self, step: Timed, field: Expr<'_, f64, H::P>) -> Result<Outcome> {
        let checksum = fingerprint(&self.home.collect(field.eval()?)?)?;
        Ok(Outcome { step, checksum: Fingerprint { tolerance: self.tolerance, ..checksum } })
    }

    /// The same for random samples, of which only the mean can be compared. The tolerance is then
    /// that of one sample, and shrinks with the root of their number.
    pub fn report_mean(&self, step: Timed, samples: Expr<'_, f64, H::P>) -> Result<Outcome> {
        let count = samples.shape()?.iter().product::<usize>() as f64;
        let (mean, tolerance) = (samples.mean(..).item()?, self.tolerance / count.sqrt());
        Ok(Outcome {
            step,
            checksum: Fingerprint { projection: mean, norm: mean.abs(), tolerance },
        })
    }
}

/// Not generic, so that it is compiled once. `run` takes some steps, by their numbers.
fn time(
    devices: &[Device],
    runs: usize,
    steps: usize,
    run: &mut dyn FnMut(Range<usize>) -> ndcuda::Result<()>,
) -> ndcuda::Result<Timed> {
    let wait = || devices.iter().try_for_each(Device::synchronize);
    wait()?;
    let (cold, start) = (Counts::so_far(devices), Instant::now());
    run(0..WARM_UP_STEPS)?;
    wait()?;
    if runs == 0 {
        let time = Time::of(vec![start.elapsed().as_secs_f64()]);
        return Ok(Timed {
            time,
            counts: Counts::so_far(devices).for_each_step(cold, WARM_UP_STEPS),
        });
    }
    let (before, mut samples) = (Counts::so_far(devices), Vec::new());
    for first in (0..runs).map(|number| WARM_UP_STEPS + number * steps) {
        let start = Instant::now();
        run(first..first + steps)?;
        wait()?;
        samples.push(start.elapsed().as_secs_f64() / steps as f64);
    }
    let counts = Counts::so_far(devices).for_each_step(before, runs * steps);
    Ok(Timed { time: Time::of(samples), counts })
}
