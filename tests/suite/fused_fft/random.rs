//! Seeded programs of transforms and the work around them, against the same with every value stored.

use fastrand::Rng;
use ndcuda::prelude::*;
use ndcuda::{Backend, Result};
use rayon::prelude::*;

use super::{C64, Route, noise, relative_error};
use crate::common::device;

const LENGTHS: [usize; 22] =
    [1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 15, 16, 18, 20, 21, 32, 35, 48, 64, 100, 256];

type Value<T> = Expr<'static, Complex<T>>;

struct Program<'a, T: Real> {
    device: &'a Device,
    route: Route,
    rng: Rng,
    values: Vec<Value<T>>,
    /// The axes of the last transform, which the next often has too.
    axes: Vec<usize>,
}

impl<T: Real> Program<'_, T> {
    fn array(&mut self, shape: &[usize]) -> DeviceArray<Complex<T>> {
        let values = noise(self.rng.u64(..), shape.iter().product());
        let values: Vec<_> =
            values.iter().map(|z| Complex::new(T::of(z.re), T::of(z.im))).collect();
        DeviceArray::from_slice(self.device, shape, &values).unwrap()
    }

    fn indices(&mut self, count: usize, len: usize) -> DeviceArray<i32> {
        let indices: Vec<_> = (0..count).map(|_| self.rng.i32(-(len as i32)..len as i32)).collect();
        DeviceArray::from_slice(self.device, [count], &indices).unwrap()
    }

    fn shape(value: &Value<T>) -> Vec<usize> {
        value.shape().unwrap().to_vec()
    }

    /// An earlier value of this shape, or else a new array.
    fn like(&mut self, shape: &[usize]) -> Value<T> {
        let alike: Vec<_> =
            self.values.iter().filter(|value| Self::shape(value) == shape).collect();
        self.rng.choice(alike).cloned().unwrap_or_else(|| self.array(shape).into())
    }

    /// With an axis and the first in each other's places.
    fn swapped(x: Value<T>, axis: usize) -> Value<T> {
        let mut order = Vec::from_iter(0..Self::shape(&x).len());
        order.swap(0, axis);
        x.permuted_axes(&order[..])
    }

    fn narrowed(x: Value<T>, axis: usize, start: usize, len: usize) -> Value<T> {
        let (x, kept) = (Self::swapped(x, axis), start..start + len);
        let x = match Self::shape(&x).len() {
            1 => x.slice(s![kept]),
            2 => x.slice(s![kept, ..]),
            3 => x.slice(s![kept, .., ..]),
            _ => x.slice(s![kept, .., .., ..]),
        };
        Self::swapped(x, axis)
    }

    fn transform(&mut self, x: Value<T>, shape: &[usize]) -> Value<T> {
        if self.axes.is_empty() || self.rng.u8(..4) == 0 {
            self.axes = (0..shape.len()).collect();
            self.axes
                .rotate_left(self.rng.usize(..4 * shape.len()).saturating_sub(3 * shape.len()));
            self.axes.drain(..self.rng.usize(..shape.len()));
        }
        let (options, last) =
            (Fft::over(&self.axes[..]).norm(Norm::Ortho), shape[self.axes[self.axes.len() - 1]]);
        match self.rng.u8(..10) {
            0..3 => x.fft(options),
            3..6 => x.ifft(options),
            6 => x.re().rfft(options),
            7 => x.irfft(options, (2 * last - 2 + self.rng.usize(..2)).max(1)).cast(),
            _ => {
                let spectrum = self.route.pass(x.im().rfft(&options));
                let product = &spectrum * self.like(&Self::shape(&spectrum));
                self.route.pass(product).irfft(options, last).cast()
            }
        }
    }

    fn step(&mut self) {
        let back = if self.rng.u8(..5) == 0 { self.rng.usize(..self.values.len()) } else { 0 };
        let x = self.values[self.values.len() - 1 - back].clone();
        let shape = Self::shape(&x);
        let (axis, is_small) =
            (self.rng.usize(..shape.len()), shape.iter().product::<usize>() < 20_000);
        let len = shape[axis];
        let value = match self.rng.u8(..24) {
            0..10 if is_small => self.transform(x, &shape),
            10 | 11 => {
                let shape: Vec<_> =
                    shape.iter().map(|&len| if self.rng.bool() { len } else { 1 }).collect();
                x * self.array(&shape)
            }
            12 | 13 => x - self.like(&shape).conj(),
            14 => x.roll(axis, self.rng.i32(-9..9)),
            15 => x.fftshift(..),
            16 if is_small => {
                let mut widths = vec![(0, 0); shape.len()];
                widths[axis] = (self.rng.usize(..2) * len, len);
                x.pad(widths, Pad::Constant(Complex::default()))
            }
            17 => Self::swapped(x, axis),
            18 => &x - x.mean(Keep(axis)),
            19 => x.gather([self.indices(shape[0], shape[0])]),
            20 if is_small => {
                let half = Self::narrowed(x, axis, 0, len.div_ceil(2));
                concatenate(axis, [half.flip(axis), half.square()])
            }
            21 => &x + x.indices(axis).cast::<T>().sin(),
            _ => {
                let start = self.rng.usize(..len.div_ceil(3));
                Self::narrowed(
                    x,
                    axis,
                    start,
                    self.rng.usize((len - start).div_ceil(2)..=len - start),
                )
            }
        };
        self.values.push(self.route.pass(value));
    }

    fn finish(&mut self) -> Result<Vec<DeviceArray<Complex<T>>>> {
        let last = self.values[self.values.len() - 1].clone();
        let (other, shape) =
            (self.values[self.rng.usize(..self.values.len())].clone(), Self::shape(&last));
        let axes: Vec<_> = (0..shape.len()).filter(|_| self.rng.u8(..3) > 0).collect();
        Ok(match self.rng.u8(..6) {
            0 => <[_; 2]>::from((last, other).eval()?).into(),
            1 => <[_; 2]>::from((last.norm_sqr().sum(&axes[..]).cast(), &last).eval()?).into(),
            2 => vec![last.re().max(&axes[..]).cast().eval()?],
            3 => {
                let mut target = self.array(&shape);
                target.add_at([self.indices(shape[0], shape[0])], last)?;
                vec![target]
            }
            4 => {
                let (mut target, route) = (self.array(&shape), self.route);
                target.update(|old| {
                    route.pass(route.pass(old.fft(&axes[..])) * last).ifft(&axes[..]) + old
                })?;
                vec![target]
            }
            _ => vec![last.eval()?],
        })
    }
}

fn run<T: Real>(device: &Device, route: Route, seed: u64) -> Vec<C64> {
    let mut program = Program::<T> {
        device,
        route,
        rng: Rng::with_seed(seed),
        values: Vec::new(),
        axes: Vec::new(),
    };
    let shape = loop {
        let rank = program.rng.usize(1..=4);
        let shape: Vec<_> =
            (0..rank).map(|_| LENGTHS[program.rng.usize(..LENGTHS.len())]).collect();
        if (256..10_000).contains(&shape.iter().product::<usize>()) {
            break shape;
        }
    };
    let first = program.array(&shape);
    program.values.push(first.into());
    (0..program.rng.usize(2..9)).for_each(|_| program.step());
    let results = program.finish().unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    results.iter().flat_map(|result| result.cast::<C64>().to_vec().unwrap()).collect()
}

#[test]
fn programs_agree_with_their_steps() {
    let (device, host) = (device(), Device::host().unwrap());
    // On a GPU, each program has kernels to compile.
    let count = if device.backend() == Backend::Cuda { 60 } else { 300 };
    (0..count).into_par_iter().for_each(|seed: u64| {
        let (run, tolerance): (fn(&Device, Route, u64) -> _, _) =
            if seed.is_multiple_of(2) { (run::<f32>, 1e-4) } else { (run::<f64>, 1e-12) };
        let (got, expected) = (run(&device, Route::Whole, seed), run(&host, Route::Stepwise, seed));
        assert_eq!(got.len(), expected.len(), "seed {seed}");
        // Some results cancel to nothing, so a unit value joins them.
        let scale = [&expected[..], &[C64::ONE]].concat();
        let error = relative_error(got.iter().zip(&expected).map(|(a, b)| a - b), &scale);
        assert!(error < tolerance, "seed {seed}: {error:e}");
    });
}
