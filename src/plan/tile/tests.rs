//! Stencils and filters whose stages share a tiled kernel, against the same work done one small
//! operation at a time. Both use only exactly rounded arithmetic, so they must agree bit for bit.

use std::ops::Range;

use rayon::prelude::*;

use crate::ir::Tuning;
use crate::prelude::*;
use crate::{Backend, Slice, layout};

/// A way to read an array at a distance along an axis.
#[derive(Clone, Copy, Debug)]
enum Border {
    Roll,
    Pad(usize),
    /// The result is shorter, and has no border.
    Crop,
    /// Likewise, with only every other element.
    Halve,
}

/// A sum of neighbours along one axis or two, and then a costly function of that.
#[derive(Clone, Debug)]
struct Stage {
    axes: Vec<usize>,
    border: Border,
    distances: Vec<isize>,
    /// Whether the stage's input is added to its result, and whether the caller wants that result too.
    adds_input: bool,
    is_kept: bool,
}

#[derive(Debug)]
struct Case {
    shape: Vec<usize>,
    stages: Vec<Stage>,
    /// How many of the last axes a maximum is taken over at the end.
    reduced: usize,
}

impl Case {
    /// On a GPU, most cases are large enough to get code for their interiors.
    fn new(seed: u64, backend: Backend) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let is_large = backend != Backend::Host && seed % 4 != 3;
        let least: &[usize] = match (seed % 5, is_large) {
            (0, true) => &[1_200_000],
            (0, false) => &[5000],
            (1 | 2, true) => &[900, 1000],
            (1 | 2, false) => &[50, 70],
            (3, true) => &[70, 90, 150],
            (3, false) => &[12, 14, 20],
            (_, true) => &[600, 500, 3],
            (_, false) => &[40, 44, 3],
        };
        // Half of the cases have rows that are whole packs.
        let grain = if rng.bool() { 4 } else { 1 };
        let longer =
            |&len: &usize| if len > 3 { (len + rng.usize(..len / 4)) / grain * grain } else { len };
        let shape = Vec::from_iter(least.iter().map(longer));
        let long = shape.iter().filter(|&&len| len > 3).count();
        let stage = |number: usize| {
            let border = match rng.usize(..10) {
                mode @ 0..5 => Border::Pad(mode),
                5..8 => Border::Roll,
                8 if number == 1 => Border::Halve,
                _ => Border::Crop,
            };
            let mut axes = Vec::from_iter((0..2).map(|_| rng.usize(..long)));
            axes.dedup();
            let reach = if long == 3 { 1 } else { rng.isize(1..6) };
            let distances =
                vec![rng.isize(-reach..0), rng.isize(-reach..=reach), rng.isize(0..=reach)];
            Stage { axes, border, distances, adds_input: rng.bool(), is_kept: rng.usize(..5) == 0 }
        };
        let stages = Vec::from_iter((0..2 + seed as usize % 3).map(stage));
        Self {
            reduced: if seed % 7 < 2 { shape.len() - seed as usize % 7 % shape.len() } else { 0 },
            shape,
            stages,
        }
    }

    /// Its results. `settle` is given each value on the way.
    fn results<T: Real, P: Place>(
        &self,
        mut x: Expr<'static, T, P>,
        settle: impl Fn(Expr<'static, T, P>) -> Expr<'static, T, P>,
    ) -> Vec<Expr<'static, T, P>> {
        let mut results = Vec::new();
        for stage in &self.stages {
            let terms = stage.distances.iter().zip(2..).map(|(&by, weight)| {
                let moved = stage.axes.iter().fold(x.clone(), |x, &axis| stage.moved(x, axis, by));
                settle(moved) * T::of(1.0 / f64::from(weight))
            });
            let sum = terms.reduce(|sum, term| sum + term).unwrap();
            let bent = (0..3).fold(sum, |x, _| &x / (&x * &x + T::of(0.5)).sqrt());
            let keeps_shape = matches!(stage.border, Border::Roll | Border::Pad(_));
            x = settle(if stage.adds_input && keeps_shape { bent + x } else { bent });
            results.extend(stage.is_kept.then(|| x.clone()));
        }
        let rank = self.shape.len();
        results.push(x.max(&Vec::from_iter(rank - self.reduced..rank)[..]));
        results
    }
}

impl Stage {
    fn moved<T: Real, P: Place>(
        &self,
        x: Expr<'static, T, P>,
        axis: usize,
        by: isize,
    ) -> Expr<'static, T, P> {
        let (rank, len) = (x.shape().unwrap().len(), x.shape().unwrap()[axis]);
        let reach = self.distances.iter().map(|by| by.unsigned_abs()).max().unwrap();
        let (start, [all]) = (reach.wrapping_add_signed(by), s![..]);
        let along = |x: Expr<'static, T, P>, [part]: [Slice; 1]| {
            x.slice(&Vec::from_iter((0..rank).map(|own| if own == axis { part } else { all }))[..])
        };
        match self.border {
            Border::Roll => x.roll(axis, by),
            Border::Crop => along(x, s![start..start + len - 2 * reach]),
            Border::Halve => along(x, s![start..start + len - 2 * reach;2]),
            Border::Pad(mode) => {
                let modes = [
                    Pad::Constant(T::of(0.25)),
                    Pad::Edge,
                    Pad::Wrap,
                    Pad::Reflect,
                    Pad::Symmetric,
                ];
                let widths = Vec::from_iter(
                    (0..rank).map(|own| if own == axis { (reach, reach) } else { (0, 0) }),
                );
                along(x.pad(&widths[..], modes[mode]), s![start..start + len])
            }
        }
    }
}

fn values<T: Real>(len: usize, seed: u64) -> Vec<T> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| T::of(rng.f64() - 0.5)).collect()
}

/// Makes a launch seem to take so long that all kernels which can be tiled together are.
fn eager(device: Device) -> Device {
    device.tuned(|own| Tuning { launch_nanos: 1 << 30, patch: 4, ..own })
}

fn eager_hosts(count: usize) -> Devices {
    Devices::new((0..count).map(|_| eager(Device::host().unwrap()))).unwrap()
}

/// A second context on the first GPU, which no other test has.
fn eager_gpu() -> Devices {
    Devices::new([eager(Devices::open("cuda:0,0").unwrap()[1].clone())]).unwrap()
}

/// Checks a case, and says whether it took a kernel of several layers.
fn check<T: Real, P: Place>(case: &Case, x: Expr<'static, T, P>) -> bool {
    let whole = case.results(x.clone(), |x| x);
    let expected = case.results(x, |x| x.eval().unwrap().into());
    let plan = crate::explain(|| whole.clone().eval()).unwrap();
    for (found, expected) in whole.eval().unwrap().iter().zip(expected) {
        let wrong = found.not_equal(&expected).cast::<i64>();
        let (count, first) = (wrong.sum(..).item().unwrap(), || wrong.argmax(..).item().unwrap());
        let shape = found.shape();
        assert!(count == 0, "{count} of {shape:?} differ, from {} on\n{case:?}\n{plan}", first());
    }
    plan.contains(" layers over ")
}

fn check_cases(devices: &Devices, seeds: Range<u64>) {
    fn check_in<T: Real>(devices: &Devices, seed: u64) -> bool {
        let case = Case::new(seed, devices[0].backend());
        let (shape, values) = (&case.shape[..], values::<T>(case.shape.iter().product(), seed));
        match devices.len() {
            1 => check(&case, DeviceArray::from_slice(&devices[0], shape, &values).unwrap().into()),
            _ => check(
                &case,
                ShardedArray::from_slice(devices, shape, Split::axis(0), &values).unwrap().into(),
            ),
        }
    }
    let is_tiled = |&seed: &u64| {
        if seed % 3 == 0 { check_in::<f64>(devices, seed) } else { check_in::<f32>(devices, seed) }
    };
    let tiled = seeds.clone().into_par_iter().filter(is_tiled).count();
    assert!(3 * tiled >= seeds.count(), "only {tiled} cases were tiled");
}

#[test]
fn stages_that_share_a_kernel_give_what_they_give_apart() {
    check_cases(&eager_hosts(1), 0..20);
}

#[test]
fn sharded_stages_give_what_they_give_apart() {
    check_cases(&eager_hosts(2), 100..105);
}

/// Filters that are loops over their windows, against the same windows added up one by one.
fn check_wide_filters(device: &Device, least: usize) {
    let cases: [(&[usize], &[usize], &[usize]); 6] = [
        (&[least + 3, least + 10], &[0, 1], &[13, 9]),
        (&[least, 2 * least], &[0, 1], &[5, 21]),
        (&[least + 1, least], &[0], &[137]),
        (&[3, least * least / 2 + 1], &[1], &[150]),
        (&[least * least], &[0], &[131]),
        (&[least / 4, least / 4 + 1, 36], &[0, 1, 2], &[5, 5, 6]),
    ];
    let modes = [Pad::Edge, Pad::Wrap, Pad::Constant(3.0), Pad::Reflect];
    cases.into_par_iter().enumerate().for_each(|(seed, (shape, axes, widths))| {
        // Small whole numbers add up exactly, in any order.
        let whole = |shape: &[usize]| {
            let values = values::<f32>(shape.iter().product(), seed as u64);
            (DeviceArray::from_slice(device, shape, &values).unwrap() * 9.0).round().eval().unwrap()
        };
        let (x, weights, mode) = (whole(shape), whole(widths), modes[seed % modes.len()]);
        let found = x.correlate(axes, &weights, mode);
        let plan = found.explain().unwrap();
        assert!(plan.contains(" in tiles of ") && plan.contains("sum"), "{plan}");

        let mut pads = vec![(0, 0); shape.len()];
        axes.iter()
            .zip(widths)
            .for_each(|(&axis, &width)| pads[axis] = (width / 2, (width - 1) / 2));
        let (padded, mut expected) =
            (x.pad(&pads[..], mode).eval().unwrap(), x.zeros_like().unwrap());
        let mut index = vec![0; widths.len()];
        for weight in weights.to_vec().unwrap() {
            let mut part = vec![s![..][0]; shape.len()];
            axes.iter()
                .zip(&index)
                .for_each(|(&axis, &at)| part[axis] = s![at..at + shape[axis]][0]);
            expected.update(|sum| sum + padded.slice(&part[..]) * weight).unwrap();
            layout::advance(&mut index, widths);
        }
        assert_eq!(found.not_equal(&expected).cast::<i64>().sum(..).item().unwrap(), 0, "{plan}");
    });
}

#[test]
fn wide_filters_give_the_sums_of_their_windows() {
    check_wide_filters(&eager_hosts(1)[0], 40);
}

#[test]
#[ignore = "needs a GPU"]
fn wide_filters_on_a_gpu_give_the_sums_of_their_windows() {
    check_wide_filters(&Devices::open("cuda:0").unwrap()[0], 600);
}

#[test]
#[ignore = "needs a GPU"]
fn stages_on_a_gpu_give_what_they_give_apart() {
    check_cases(&eager_gpu(), 0..40);
}

/// Held values of every size, gathers, draws, sums, searches, and updates that may or may not work in place.
fn check_other_forms(device: &Device, shape: [usize; 2]) {
    type E<T> = Expr<'static, T>;
    fn settled<T: Element>(x: E<T>, is_apart: bool) -> E<T> {
        if is_apart { x.eval().unwrap().into() } else { x }
    }
    /// Says whether the case took a kernel of several layers.
    fn check<T: Element>(name: &str, build: impl Fn(bool) -> E<T>) -> bool {
        let (found, expected) = (build(false), build(true).eval().unwrap());
        let plan = found.explain().unwrap();
        let wrong = found.eval().unwrap().not_equal(&expected).cast::<i64>().sum(..).item();
        assert_eq!(wrong.unwrap(), 0, "{name}: {plan}");
        plan.contains(" layers over ")
    }
    let values = values::<f32>(shape[0] * shape[1], 1);
    let array = || DeviceArray::from_slice(device, shape, &values).unwrap();
    let x = E::from(array());
    // So many operations are stored, and not done again at each neighbour.
    let costly = |x: E<f32>| (0..66).fold(1.5 - &x * &x, |x, _| -x);
    let bits = || (costly(x.clone()).abs() * 100.0).cast::<i32>();
    macro_rules! cross {
        ($x:expr, $is_apart:expr, $op:tt) => {{
            let x = settled($x, $is_apart);
            x.roll(0, 1) $op x.roll(1, -2) $op x.roll(1, 1) $op x
        }};
    }
    let rows = E::from(DeviceArray::<f32>::arange(device, 0.0, shape[0] as f32, 1.0).unwrap());
    let warped =
        || x.interpolate([rows.insert_axis(1) + &x, x.indices(1).cast::<f32>() - &x], Pad::Edge);
    let cases: [&(dyn Fn() -> bool + Sync); 8] = [
        &|| check("bytes", |apart| cross!(bits().cast::<u8>(), apart, +)),
        &|| check("masks", |apart| cross!(costly(x.clone()).greater(0.0), apart, ^)),
        &|| {
            check(
                "complex",
                |apart| cross!(costly(x.clone()).cast::<f64>() * Complex::new(1.0, 2.0), apart, -),
            )
        },
        &|| check("gather", |apart| cross!(costly(warped()), apart, +) / 3.0),
        &|| {
            let noisy = || costly(Generator::new(3).normal_like::<f32, _>(x.clone()) + &x);
            check("draws", |apart| cross!(noisy(), apart, +))
        },
        &|| check("sum", |apart| settled(cross!(bits(), apart, +) % 4, apart).sum(..)),
        &|| check("search", |apart| settled(cross!(costly(x.clone()), apart, +), apart).argmax(..)),
        &|| {
            // One array is read only at its own indices, and the other at neighbours too.
            let (mut own, mut near) = (array(), array());
            let mut inner = near.slice_mut(s![.., ..-1]).unwrap();
            own.update(|own| own + cross!(costly(x.clone()), false, +)).unwrap();
            inner
                .update(|near| {
                    (0..66).fold(1.5 - &near * &near, |x, _| -x).correlate(
                        0,
                        [1.0_f32; 3],
                        Pad::Edge,
                    )
                })
                .unwrap();
            let part =
                settled(costly(x.slice(s![.., ..-1])), true).correlate(0, [1.0_f32; 3], Pad::Edge);
            assert!(
                own.to_vec().unwrap()
                    == (&x + cross!(costly(x.clone()), true, +)).to_vec().unwrap()
            );
            assert!(near.slice(s![.., ..-1]).to_vec().unwrap() == part.to_vec().unwrap());
            false
        },
    ];
    let tiled = cases.into_par_iter().filter(|case| case()).count();
    assert!(tiled == 7, "only {tiled} cases were tiled");
}

#[test]
fn layers_hold_any_type_and_end_in_any_way() {
    check_other_forms(&eager_hosts(1)[0], [45, 67]);
}

#[test]
#[ignore = "needs a GPU"]
fn layers_on_a_gpu_hold_any_type_and_end_in_any_way() {
    let device = &eager_gpu()[0];
    [[45, 67], [512, 532], [521, 523]]
        .into_iter()
        .for_each(|shape| check_other_forms(device, shape));
}

#[test]
fn writes_across_an_array_join_the_calls_that_read_them_at_neighbours() -> crate::Result<()> {
    type Step = fn(&mut DeviceArray<i32>, &mut DeviceArray<i32>) -> crate::Result<()>;
    fn around<'a>(u: &'a DeviceArray<i32>, [i, j]: [isize; 2], by: isize) -> Expr<'a, i32> {
        let at = |di, dj| u.slice(s![i + di..7 + di;by, j + dj..9 + dj;by]);
        at(-1, 0) + at(1, 0) * 2 - at(0, -1) + at(0, 1) * 3
    }
    let jacobi: Step = |u, f| {
        let new = (around(u, [1, 1], 1) + f.slice(s![1..-1, 1..-1])).eval()?;
        u.slice_mut(s![1..-1, 1..-1])?.assign(&new)
    };
    let leapfrog: Step = |u, v| {
        u.slice_mut(s![1.., ..])?.update(|u| u + v.diff(0))?;
        v.slice_mut(s![..-1, ..])?.update(|v| v - u.diff(0))
    };
    let checkerboard: Step = |u, _| {
        [1, 2].into_iter().try_for_each(|first| {
            let new = around(u, [first; 2], 2).eval()?;
            u.slice_mut(s![first..7;2, first..9;2])?.update(|u| u - &new)
        })
    };
    let (device, values) = (eager_hosts(1)[0].clone(), Vec::from_iter((0..80).map(|x| x * x % 17)));
    let array = || DeviceArray::from_slice(&device, [8, 10], &values);
    for step in [jacobi, leapfrog, checkerboard] {
        let ([mut u, mut v], [mut x, mut y]) = ([array()?, array()?], [array()?, array()?]);
        step(&mut x, &mut y)?;
        let before = device.work().kernels;
        crate::fuse(|| step(&mut u, &mut v))?;
        assert_eq!(device.work().kernels - before, 1);
        assert_eq!((u.to_vec()?, v.to_vec()?), (x.to_vec()?, y.to_vec()?));
    }
    Ok(())
}
