//! Spellings of one computation get the same plan, and the rewrites behind that keep the values.

use fastrand::Rng;
use ndarray::{ArrayD, Axis, Dimension};
use ndcuda::prelude::*;
use ndcuda::{Result, Slice};

use super::{assert_steps, steps, zeros};
use crate::common::private_device;
use crate::oracle::{array, cases, counting, download, fails, upload, vector};
use crate::property::{Pair, random_map, random_shuffle, random_view};

fn leaf(rng: &mut Rng, shape: &[usize]) -> Pair<'static, i64> {
    let host = ArrayD::from_shape_fn(shape, |_| rng.i64(-9..10));
    Pair(upload(&host).into(), host)
}

/// A stack of values that share some work.
fn random_stack(rng: &mut Rng, shape: &[usize], axis: usize, len: usize) -> Pair<'static, i64> {
    let [x, y] = [(); 2].map(|()| leaf(rng, shape));
    let shared = random_map(rng, x, y);
    let part = |_| {
        let own = leaf(rng, shape);
        random_map(rng, shared.clone(), own)
    };
    let parts = Vec::from_iter((0..len).map(part));
    let views = Vec::from_iter(parts.iter().map(|part| part.1.view()));
    Pair(stack(axis, parts.iter().map(|part| &part.0)), ndarray::stack(Axis(axis), &views).unwrap())
}

#[test]
fn programs_on_short_axes_give_the_right_values() {
    let (seeds, mut split) = (cases(200, 25), 0);
    for seed in seeds.clone() {
        let rng = &mut Rng::with_seed(seed);
        let mut shape = vec![rng.usize(65..200)];
        if rng.bool() {
            shape.insert(rng.usize(..2), rng.usize(2..4));
        }
        let (axis, len) = (rng.usize(..=shape.len()), rng.usize(2..5));
        let [x, y] = [(); 2].map(|()| random_stack(rng, &shape, axis, len));
        let mut pair = random_map(rng, x, y);
        for _ in 0..rng.u8(..4) {
            pair = match rng.u8(..4) {
                0 => random_view(rng, pair),
                _ => random_shuffle(rng, pair),
            };
        }
        split += u64::from(steps(&pair.0).iter().any(|step| step.contains("store ×")));
        assert_eq!(download(pair.0).unwrap(), pair.1, "seed {seed}");
    }
    assert!(3 * split > seeds.end, "only {split} programs were split");
}

#[test]
fn a_shift_by_pads_and_slices_gives_the_right_values() {
    for seed in cases(200, 20) {
        let rng = &mut Rng::with_seed(seed);
        let shape = [rng.usize(4..9), rng.usize(4..40)];
        let [x, y] = [(); 2].map(|()| leaf(rng, &shape));
        let Pair(mut moved, mut expected) = random_map(rng, x, y);
        for (axis, outside) in
            (0..rng.usize(1..4)).map(|_| rng.usize(..2)).zip(70..).collect::<Vec<_>>()
        {
            let (by, len, wraps) = (rng.isize(-2..3), shape[axis] as isize, rng.u8(..3) == 0);
            let on_axis = |kept: std::ops::Range<isize>| {
                [0, 1].map(|own| if own == axis { kept.clone().into() } else { Slice::from(..) })
            };
            let widths = |width| [0, 1].map(|own| if own == axis { width } else { (0, 0) });
            let mode = if wraps { Pad::Wrap } else { Pad::Constant(outside) };
            moved = match wraps || rng.bool() {
                true => moved.pad(widths((2, 2)), mode).slice(on_axis(2 - by..2 - by + len)),
                false => moved
                    .slice(on_axis(0.max(-by)..len.min(len - by)))
                    .pad(widths((by.max(0) as usize, (-by).max(0) as usize)), mode),
            };
            expected = ArrayD::from_shape_fn(&shape[..], |mut at| {
                let from = at[axis] as isize - by;
                at[axis] = from.rem_euclid(len) as usize;
                if wraps || (0..len).contains(&from) { expected[at.slice()] } else { outside }
            });
        }
        assert_eq!(download(moved).unwrap(), expected, "seed {seed}");
    }
}

#[test]
fn two_slices_that_spell_a_roll_become_one() -> Result<()> {
    let x = counting(&[3, 40]);
    for x in [x.view(), &x + 1, x.flip(1), (&x + 1).t()] {
        for (axis, cut) in [(0, 1), (0, 2), (1, 1), (1, 2), (1, x.shape()?[1] - 1)] {
            let joined = concatenate(axis, [x.slice_axis(axis, cut..), x.slice_axis(axis, ..cut)]);
            let rolled = x.roll(axis, -(cut as isize));
            assert_eq!((joined.to_vec()?, steps(&joined)), (rolled.to_vec()?, steps(&rolled)));
        }
    }
    // These follow each other in memory, but not along an axis of the sum.
    let sum = &x + 1;
    let across = concatenate(0, [sum.slice(s![1, ..2]), sum.slice(s![0, 38..])]);
    assert_eq!(across.to_vec()?, [41, 42, 39, 40]);
    Ok(())
}

#[test]
fn a_lattice_between_walls_is_walked_once() {
    let f = zeros::<f32>(&[9, 256, 256]);
    let shared = (f.sum(0) * 0.1).exp();
    let parts = (0..9).map(|q| {
        let padded = (f.index_axis(0, q) * &shared).pad([(1, 1); 2], Pad::Constant(0.0));
        padded.slice(s![q / 3..q / 3 + 256, q % 3..q % 3 + 256])
    });
    let all = steps(&stack(0, parts));
    let all = Vec::from_iter(all.iter().filter(|step| step.contains("[256, 256]")));
    assert!(all.len() == 1 && all[0].contains(" exp, "), "{all:?}");
}

#[test]
fn the_components_of_a_pair_force_are_summed_in_one_kernel() {
    let x = zeros::<f32>(&[2048, 3]);
    let d = x.insert_axis(0) - x.insert_axis(1);
    let pull = (d.square().sum(Keep(2)) + 0.01).pow(-1.5);
    let force = (d * pull).sum(1);
    let text = force.explain().unwrap();
    let is_one_kernel = text.contains("sum ×3") || text.starts_with("1 step ");
    assert!(is_one_kernel && !text.contains("MiB"), "{text}");
}

#[test]
fn a_select_between_stacks_shares_their_work() {
    let [x, y] = [(); 2].map(|()| zeros::<f64>(&[1 << 16]));
    let side = |speed: Expr<'static, f64>| stack(0, [&speed * &x, &speed * &y, speed]);
    let flux = x.greater(&y).select(side(x.sqrt()), side(y.exp()));
    assert_steps(&flux, 1);
    assert!(steps(&flux)[0].contains(" sqrt, ") && steps(&flux)[0].contains(" exp, "));
}

/// The arrays are large enough for a GPU's warps to store their records together.
#[test]
fn stacks_along_the_last_axis_put_each_part_in_its_place() -> Result<()> {
    fn check<T: ndcuda::Number + From<u8> + PartialEq>(
        shape: [usize; 2],
        len: usize,
    ) -> Result<()> {
        let start = |at: usize| (at * 7 % 101) as u8;
        let values = Vec::from_iter((0..shape[0] * shape[1]).map(|at| T::from(start(at))));
        let x = array(&shape, &values);
        let parts = || stack(2, (0..len as u8).map(|part| &x + T::from(part)));
        let expected = (0..x.len() * len).map(|at| T::from(start(at / len) + (at % len) as u8));
        let expected = Vec::from_iter(expected);
        assert!(parts().to_vec()? == expected, "{len} of {shape:?}");
        // The rows of this destination have gaps, so not every warp's records lie end to end.
        let mut wide = x.new_zeros::<T>([shape[0], shape[1] + 1, len])?;
        wide.slice_mut(s![.., 1.., ..])?.assign(parts())?;
        assert!(wide.slice(s![.., 1.., ..]).to_vec()? == expected, "{len} of {shape:?}");
        assert!(wide.slice(s![.., 0, ..]).to_vec()?.iter().all(|gap| *gap == T::from(0)));
        Ok(())
    }
    let shape = [cases(3, 1031).end as usize, 277];
    [2, 3, 4, 9, 32, 33].into_iter().try_for_each(|len| check::<f32>(shape, len))?;
    check::<u8>(shape, 3)?;
    check::<f64>(shape, 6)
}

#[test]
fn a_total_that_is_also_wanted_later_is_folded_in_its_first_reader() -> Result<()> {
    let values = Vec::from_iter((0..300 * 400).map(|at| f64::from(at % 400 % 2 + at / 400)));
    let x = array(&[300, 400], &values);
    let ratio = x.mean(1) / x.std(1);
    let all = steps(&ratio);
    assert_eq!(all.iter().filter(|step| step.contains("[300, 400]")).count(), 1, "{all:?}");
    assert_eq!(ratio.to_vec()?, Vec::from_iter((0..300).map(|row| f64::from(2 * row + 1))));
    let total = x.sum(Keep(1));
    let (total, shares) = (total.clone(), &x / total).eval()?;
    assert_eq!((total.to_vec()?[1], shares.to_vec()?[401]), (600.0, 2.0 / 600.0));
    Ok(())
}

#[test]
fn an_iteration_too_long_for_one_kernel_is_cut_between_two_steps() {
    let start = [0, 1].map(|at| zeros::<f32>(&[2, 1 << 16]).index_axis(0, at));
    let step = |[x, y]: [Expr<'static, f32>; 2], _| [&x * &x - &y * &y + 0.1, 2.0 * x * y + 0.2];
    let all = steps(&stack(0, (0..200).fold(start, step)));
    assert!(all.len() <= 5 && all.iter().all(|step| step.ends_with("store ×2")), "{all:?}");
}

#[test]
fn the_terms_of_a_sum_that_is_too_long_to_write_out_are_not_stored() {
    let x = zeros::<f32>(&[64, 16, 128]).exp();
    let sums = (x.insert_axis(1) - x.insert_axis(2)).sum(-1).sqrt();
    assert!(!sums.explain().unwrap().contains("MiB of"), "{}", sums.explain().unwrap());
}

#[test]
fn a_bad_index_in_a_component_that_nothing_reads_is_an_error() {
    let (table, indices) = (vector(&[1.0_f64, 2.0]), vector(&[[0, 1, 5]; 4096].concat()));
    let picked = table.gather([indices.reshape([4096, 3])]).exp();
    let sum = picked.index_axis(1, 0) + picked.index_axis(1, 1);
    fails(sum.to_vec(), &["5"]);
}

/// The first spelling takes no more kernels than the second, and at most a quarter more memory.
#[track_caller]
fn assert_as_good<T: Element>(device: &Device, spellings: [Expr<T>; 2]) -> Result<()> {
    let mut costs = Vec::new();
    for spelling in spellings {
        device.reclaim()?;
        device.reset_peak_memory();
        let before = device.work().kernels;
        spelling.eval()?;
        costs.push((device.work().kernels - before, device.memory().peak_bytes));
    }
    assert!(costs[0].0 <= costs[1].0 && 4 * costs[0].1 <= 5 * costs[1].1, "{costs:?}");
    Ok(())
}

#[test]
fn small_changes_of_spelling_cost_no_kernel_and_no_memory() -> Result<()> {
    let device = &private_device();
    let new = |shape: &[usize]| DeviceArray::<f32>::new(device, shape);

    let (a, v) = (new(&[65536, 3, 3])?, new(&[65536, 3, 1])?);
    let by_hand = (&a * 2.0 * v.matrix_transpose()).sum(Keep(-1));
    assert_as_good(device, [(&a * 2.0).matmul(&v), by_hand].map(|product| product + 1.0))?;
    drop((a, v));

    let f = new(&[19, 256, 256])?;
    let by_hand = (1..19).fold(f.index_axis(0, 0), |sum, q| sum + f.index_axis(0, q));
    let shares =
        [f.sum(0), by_hand].map(|sum| stack(0, (0..19).map(|q| f.index_axis(0, q) / &sum)));
    assert_as_good(device, shares)?;
    drop(f);

    let x = new(&[128, 8192])?;
    let softmax = [127, 128].map(|rows| {
        let rows = x.slice(s![..rows, ..]);
        let weights = (&rows - rows.max(Keep(1))).exp();
        &weights / weights.sum(Keep(1))
    });
    assert_as_good(device, softmax)?;
    drop(x);

    let sorted = DeviceArray::<f64>::new(device, [1 << 18])?;
    let ramp = (sorted.indices(0).cast::<f64>() + 0.37) / 3e5;
    let stored = ramp.eval()?;
    assert_as_good(device, [sorted.searchsorted(ramp), sorted.searchsorted(&stored)])
}
