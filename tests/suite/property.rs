//! Seeded random programs against ndarray, on wrapping integers so that results are exact.

use fastrand::Rng;
use ndarray::{ArrayD, Axis, Dimension, IxDyn};
use ndcuda::Slice;
use ndcuda::prelude::*;

use crate::oracle::{cases_twice, download, round, upload, vector};

type Host = ArrayD<i64>;

/// An expression, and the value that it should have.
#[derive(Clone)]
pub struct Pair<'a, T>(pub Expr<'a, T>, pub ArrayD<T>);

fn random_shape(rng: &mut Rng) -> Vec<usize> {
    let rank = rng.usize(0..5);
    let len = |_| match rng.u8(0..30) {
        0 => 0,
        1..4 if rank < 3 => rng.usize(30..70),
        _ => rng.usize(1..6),
    };
    (0..rank).map(len).collect()
}

fn leaf(rng: &mut Rng, shape: &[usize]) -> Pair<'static, i64> {
    let host = Host::from_shape_fn(shape, |_| rng.i64(-9..10) + i64::from(round()));
    Pair(upload(&host).into(), host)
}

/// The same elements, with the index along `axis` taken from `source`.
fn remapped<T: Element>(
    host: &ArrayD<T>,
    axis: usize,
    len: usize,
    source: impl Fn(usize) -> Result<usize, T>,
) -> ArrayD<T> {
    let mut shape = host.shape().to_vec();
    shape[axis] = len;
    ArrayD::from_shape_fn(shape, |mut at| match source(at[axis]) {
        Ok(index) => {
            at[axis] = index;
            host[at]
        }
        Err(value) => value,
    })
}

fn random_slices(rng: &mut Rng, shape: &[usize]) -> (Vec<Slice>, Vec<ndarray::Slice>) {
    let slice = |&len: &usize| {
        let (start, end) = (rng.usize(..=len / 3) as isize, (len - rng.usize(..=len / 3)) as isize);
        let step = rng.choice([1, 1, 1, -1, 2, -2, 3]).unwrap();
        (Slice::from(start..end).step_by(step), ndarray::Slice::new(start, Some(end), step))
    };
    shape.iter().map(slice).unzip()
}

pub fn random_view<'a, T: Element>(rng: &mut Rng, Pair(x, mut host): Pair<'a, T>) -> Pair<'a, T> {
    let (mut shape, rank) = (host.shape().to_vec(), host.ndim());
    let axis = rng.usize(..rank.max(1));
    let len = shape.get(axis).copied().unwrap_or(0);
    match rng.u8(0..8) {
        0 => {
            let mut order: Vec<_> = (0..rank).collect();
            rng.shuffle(&mut order);
            Pair(x.permuted_axes(&order), host.permuted_axes(order))
        }
        1 if rank > 0 => {
            host.invert_axis(Axis(axis));
            Pair(x.flip(axis as isize - rank as isize), host)
        }
        2 if len > 0 => {
            let index = rng.usize(..len);
            Pair(x.index_axis(axis, index), host.index_axis_move(Axis(axis), index))
        }
        3 if rank < 5 && host.len() < 2000 => {
            shape.insert(axis, rng.usize(1..4));
            let wide = host.insert_axis(Axis(axis)).broadcast(&shape[..]).unwrap().to_owned();
            Pair(x.insert_axis(axis).broadcast(shape), wide)
        }
        4 => {
            rng.shuffle(&mut shape);
            if rank > 1 && rng.bool() {
                let last = shape.pop().unwrap();
                shape[0] *= last;
            }
            let values = host.iter().copied().collect();
            Pair(x.reshape(&shape), ArrayD::from_shape_vec(shape, values).unwrap())
        }
        5 if len > 0 && rank < 5 && host.len() < 2000 => {
            let (size, step) = (rng.usize(1..=len.min(4)), rng.usize(1..3));
            shape[axis] = (len - size) / step + 1;
            shape.push(size);
            let windows = ArrayD::from_shape_fn(shape, |mut at| {
                at[axis] = at[axis] * step + at[rank];
                host[&at.slice()[..rank]]
            });
            Pair(x.windows(axis, size, step), windows)
        }
        _ => {
            let (ours, theirs) = random_slices(rng, &shape);
            host.slice_each_axis_inplace(|axis| theirs[axis.axis.0]);
            Pair(x.slice(ours), host)
        }
    }
}

fn random_join<'a>(rng: &mut Rng, Pair(x, host): Pair<'a, i64>) -> Pair<'a, i64> {
    let mut shape = host.shape().to_vec();
    if shape.is_empty() || (shape.len() < 4 && rng.u8(0..5) == 0) {
        let (axis, Pair(y, other)) = (rng.usize(..=shape.len()), leaf(rng, &shape));
        let stacked = ndarray::stack(Axis(axis), &[other.view(), host.view()]).unwrap();
        return Pair(stack(axis, [y, x]), stacked);
    }
    let axis = rng.usize(..shape.len());
    let len = shape[axis] as isize;
    if len == 0 || rng.bool() {
        shape[axis] = rng.usize(0..4);
        let Pair(y, other) = leaf(rng, &shape);
        let joined = ndarray::concatenate(Axis(axis), &[host.view(), other.view(), host.view()]);
        return Pair(concatenate(axis, [x.clone(), y, x]), joined.unwrap());
    }
    let mut widths = vec![(0, 0); shape.len()];
    widths[axis] = (rng.usize(0..6), rng.usize(0..6));
    let mode = rng
        .choice([Pad::Constant(42), Pad::Edge, Pad::Wrap, Pad::Reflect, Pad::Symmetric])
        .unwrap();
    let (before, after) = widths[axis];
    let padded = remapped(&host, axis, before + shape[axis] + after, |at| {
        let (at, period) = (at as isize - before as isize, (2 * len - 2).max(1));
        Ok(match mode {
            Pad::Constant(value) if !(0..len).contains(&at) => return Err(value),
            Pad::Wrap => at.rem_euclid(len),
            Pad::Reflect => at.rem_euclid(period).min(period - at.rem_euclid(period)),
            Pad::Symmetric => at.rem_euclid(2 * len).min((-1 - at).rem_euclid(2 * len)),
            _ => at.clamp(0, len - 1),
        } as usize)
    });
    Pair(x.pad(widths, mode), padded)
}

fn zipped(x: &Host, y: &Host, op: fn(i64, i64) -> i64) -> Host {
    let mut result = x.clone();
    result.zip_mut_with(y, |x, &y| *x = op(*x, y));
    result
}

/// Elementwise work with a second operand that broadcasts to the first.
pub fn random_map<'a>(
    rng: &mut Rng,
    Pair(x, a): Pair<'a, i64>,
    Pair(y, b): Pair<'a, i64>,
) -> Pair<'a, i64> {
    match rng.u8(0..5) {
        0 => Pair(x + y, zipped(&a, &b, i64::wrapping_add)),
        1 => Pair(y - x, zipped(&a, &b, |x, y| y.wrapping_sub(x))),
        2 => {
            let shift = 3 + i64::from(round());
            Pair(x * y + shift, zipped(&a, &b, i64::wrapping_mul).mapv(|z| z.wrapping_add(shift)))
        }
        3 => Pair(x.maximum(y), zipped(&a, &b, Ord::max)),
        _ => Pair(x.less(&y).select(!x, y), zipped(&a, &b, |x, y| if x < y { !x } else { y })),
    }
}

/// A reduction over random axes, which are kept.
fn random_reduction<'a>(rng: &mut Rng, Pair(x, host): Pair<'a, i64>) -> Pair<'a, i64> {
    let axes: Vec<_> = (0..host.ndim()).filter(|_| rng.bool()).collect();
    let empty = axes.iter().any(|&axis| host.shape()[axis] == 0);
    type Plain = fn(&[i64]) -> i64;
    let (expr, plain): (_, Plain) = match rng.u8(0..if empty { 2 } else { 5 }) {
        0 => (x.sum(Keep(&axes)), |all| all.iter().fold(0, |sum, &x| x.wrapping_add(sum))),
        1 => (x.prod(Keep(&axes)), |all| all.iter().fold(1, |prod, &x| x.wrapping_mul(prod))),
        2 => (x.min(Keep(&axes)), |all| *all.iter().min().unwrap()),
        3 => (x.any(Keep(&axes)).cast(), |all| all.iter().any(|&x| x != 0).into()),
        _ => (x.argmax(Keep(&axes)), |all| {
            all.iter().position(|x| Some(x) == all.iter().max()).unwrap() as i64
        }),
    };
    let mut shape = host.shape().to_vec();
    axes.iter().for_each(|&axis| shape[axis] = 1);
    let reduced = Host::from_shape_fn(shape, |at: IxDyn| {
        let group = host.slice_each_axis(|axis| match axis.axis.0 {
            axis if axes.contains(&axis) => (..).into(),
            axis => (at[axis]..=at[axis]).into(),
        });
        plain(&group.iter().copied().collect::<Vec<_>>())
    });
    Pair(expr, reduced)
}

/// Something of the same shape, which mostly reads other indices.
pub fn random_shuffle<'a>(rng: &mut Rng, pair: Pair<'a, i64>) -> Pair<'a, i64> {
    let Pair(x, mut host) = pair.clone();
    if host.ndim() == 0 {
        return pair;
    }
    let axis = rng.usize(..host.ndim());
    let len = host.shape()[axis];
    match rng.u8(0..7) {
        0 => Pair(x.flip(axis), remapped(&host, axis, len, |at| Ok(len - 1 - at))),
        1 => {
            let shift = rng.isize(-7..8);
            let source = |at| Ok((at as isize - shift).rem_euclid(len as isize) as usize);
            Pair(x.roll(axis, shift), remapped(&host, axis, len, source))
        }
        2 => {
            host.accumulate_axis_inplace(Axis(axis), |&sum, x| *x = x.wrapping_add(sum));
            Pair(x.cumsum(axis), host)
        }
        3 => {
            let len = host.shape()[0];
            let picks: Vec<_> = (0..len).map(|_| rng.u64(..len as u64)).collect();
            Pair(x.gather([vector(&picks)]), remapped(&host, 0, len, |at| Ok(picks[at] as usize)))
        }
        4 => {
            let values = host.t().iter().copied().collect();
            Pair(x.t().reshape(host.shape()), Host::from_shape_vec(host.shape(), values).unwrap())
        }
        5 => {
            let reduced = random_reduction(rng, pair.clone());
            random_map(rng, pair, reduced)
        }
        _ => {
            let other = random_shuffle(rng, pair.clone());
            random_map(rng, pair, other)
        }
    }
}

fn random_step<'a>(rng: &mut Rng, pair: Pair<'a, i64>) -> Pair<'a, i64> {
    match rng.u8(0..10) {
        0..2 if pair.1.len() < 2000 => random_join(rng, pair),
        2..4 => random_shuffle(rng, pair),
        4..6 => {
            let tail = &pair.1.shape()[rng.usize(..=pair.1.ndim())..];
            let shape: Vec<_> = tail.iter().map(|&len| if rng.bool() { len } else { 1 }).collect();
            let other = leaf(rng, &shape);
            random_map(rng, pair, other)
        }
        6 => random_reduction(rng, pair),
        _ => random_view(rng, pair),
    }
}

type Step = for<'a> fn(&mut Rng, Pair<'a, i64>) -> Pair<'a, i64>;

fn random_program(rng: &mut Rng, steps: &[Step]) -> Pair<'static, i64> {
    let shape = random_shape(rng);
    let start = leaf(rng, &shape);
    steps.iter().fold(start, |pair, step| step(rng, pair))
}

fn check_programs(seeds: impl Iterator<Item = u64>, steps: &[Step]) {
    for seed in seeds {
        let Pair(x, expected) = random_program(&mut Rng::with_seed(seed), steps);
        let got = download(x).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        assert_eq!(got, expected, "seed {seed}");
    }
}

const VIEW: Step = |rng, pair| random_view(rng, pair);

#[test]
fn chains_of_views() {
    check_programs(cases_twice(1000, 60), &[VIEW; 4]);
}

#[test]
fn joins_under_views() {
    check_programs(cases_twice(1000, 30), &[VIEW, random_join, VIEW, random_join, VIEW]);
}

#[test]
fn reductions_of_views() {
    check_programs(cases_twice(1000, 40), &[random_step, VIEW, random_reduction]);
}

#[test]
fn whole_programs() {
    check_programs(cases_twice(2000, 25), &[random_step as Step; 8]);
}

/// These overflow one kernel's operands and values, so the planner has to cut them.
#[test]
fn updates_too_large_for_one_kernel() {
    for seed in cases_twice(100, 1) {
        let rng = &mut Rng::with_seed(seed);
        let shape = random_shape(rng);
        let mut host = leaf(rng, &shape).1;
        let mut x = upload(&host);
        let updated = x.update(|old| {
            let mut pool = vec![Pair(old, host.clone())];
            for _ in 0..150 {
                let (last, earlier) = (pool[pool.len() - 1].clone(), rng.choice(&pool).unwrap());
                let other = match rng.u8(0..20) {
                    0 => random_shuffle(rng, earlier.clone()),
                    1..8 => earlier.clone(),
                    _ => leaf(rng, &shape),
                };
                pool.push(random_map(rng, last, other));
            }
            let new = pool.pop().unwrap();
            host = new.1;
            new.0
        });
        updated.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        assert_eq!(download(&x).unwrap(), host, "seed {seed}");
    }
}

#[test]
fn tuples_that_share_work() {
    for seed in cases_twice(1000, 20) {
        let rng = &mut Rng::with_seed(seed);
        let shared = random_program(rng, &[random_step as Step; 3]);
        let [a, b] = [(); 2].map(|()| random_step(rng, shared.clone()));
        let (x, y, z) = (a.0, shared.0, b.0).eval().unwrap();
        let got = [x, y, z].map(|array| download(array).unwrap());
        assert_eq!(got, [a.1, shared.1, b.1], "seed {seed}");
    }
}

#[test]
fn updates_that_read_their_destination() {
    for seed in cases_twice(2000, 40) {
        let rng = &mut Rng::with_seed(seed);
        let shape = random_shape(rng);
        let mut host = leaf(rng, &shape).1;
        let mut x = upload(&host);
        let (ours, theirs) = random_slices(rng, &shape);
        let mut part = host.slice_each_axis_mut(|axis| theirs[axis.axis.0]);
        let updated = x.slice_mut(ours).unwrap().update(|old| {
            let start = Pair(old, part.to_owned());
            let new = (0..rng.u8(1..4)).fold(start, |pair, _| random_shuffle(rng, pair));
            part.assign(&new.1);
            new.0
        });
        updated.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        assert_eq!(download(&x).unwrap(), host, "seed {seed}");
    }
}

#[test]
fn updates_of_two_interleaved_destinations() {
    for seed in cases_twice(1000, 20) {
        let rng = &mut Rng::with_seed(seed);
        let shape = [random_shape(rng), vec![2]].concat();
        let (last, mut host) = (Axis(shape.len() - 1), leaf(rng, &shape).1);
        let mut x = upload(&host);
        let mut halves = x.axis_iter_mut(-1).unwrap();
        let updated = (halves.next().unwrap(), halves.next().unwrap()).update(|(a, b)| {
            let old = [(a, 0), (b, 1)].map(|(x, at)| Pair(x, host.index_axis(last, at).to_owned()));
            let [a, b] = [0, 1].map(|at| {
                let mut new = old[rng.usize(..2)].clone();
                if rng.bool() {
                    new = random_shuffle(rng, new);
                }
                if rng.bool() {
                    new = random_map(rng, new, old[at].clone());
                }
                host.index_axis_mut(last, at).assign(&new.1);
                new.0
            });
            (a, b)
        });
        updated.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        assert_eq!(download(&x).unwrap(), host, "seed {seed}");
    }
}
