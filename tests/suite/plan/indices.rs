//! Gathers and scatters: when indices are checked, and what a bad one leaves behind.

use fastrand::Rng;
use ndcuda::Result;
use ndcuda::prelude::*;

use super::{assert_steps, device, steps, zeros};
use crate::oracle::{cases, counting, fails, vector};

fn waits<T: Element>(x: &Expr<T>) -> usize {
    steps(x).iter().filter(|step| step.starts_with("wait")).count()
}

#[test]
fn indices_that_are_provably_in_range_are_not_checked() {
    let (table, i) = (zeros::<f32>(&[100]).exp(), zeros::<i64>(&[50]));
    let safe = [&i % 100, &i % 99 + 1, i.clip(0, 99), i.clip(-100, 99), i.indices(0) * 2];
    for index in safe {
        assert_steps(&(table.gather([index]) * 2.0).sum(..), 1);
    }
    assert_eq!(waits(&table.gather([zeros::<f32>(&[50, 100]).argmax(1)])), 0);
    for (len, k, expected) in [(100, 3, 0), (100, 80, 0), (101, 3, 1)] {
        assert_eq!(waits(&table.gather([zeros::<f32>(&[len]).top_k(0, k).1])), expected);
    }
    for (len, expected) in [(99, 0), (100, 1)] {
        let places = zeros::<f32>(&[len]).searchsorted(zeros::<f32>(&[50]));
        assert_eq!(waits(&table.gather([&places])), expected);
        assert_eq!(waits(&table.gather([places - 1])), 0);
    }
    for index in [i.clone(), &i % 101, &i % 100 + 1, i.clip(-101, 0), i.indices(0) * 3] {
        assert_eq!(waits(&table.gather([index])), 1);
    }
}

#[test]
fn a_call_waits_once_however_many_indices_it_checks() {
    let (table, i) = (zeros::<i64>(&[100]), zeros::<i64>(&[50]));
    let chased = (0..5).fold(i.clone(), |at, _| table.gather([at]).cumsum(0));
    assert_eq!(waits(&(chased + table.gather([&i + 1]))), 1);
}

#[test]
fn bins_are_checked_ahead_of_long_work_that_makes_their_weights() -> Result<()> {
    let len = 1 << 22;
    let (mut bins, weights) = (vector(&vec![1_i16; len]), vector(&vec![0.5_f64; 3 * len]));
    let sums = |bins: &DeviceArray<i16>, len: usize| {
        let weights = weights.reshape([3, 1 << 22]).slice(s![.., ..len]).cumsum(0).slice(s![2, ..]);
        let sums = bins.slice(s![..len]).bincount_weighted(2, weights);
        (steps(&sums).pop().unwrap(), sums.to_vec())
    };
    let (last, found) = sums(&bins, len);
    assert!(last.ends_with("scatter"), "{last}");
    assert_eq!(found?, [0.0, 1.5 * len as f64]);
    // After little work, a kernel of its own would cost more than the wait.
    assert!(sums(&bins, 1000).0.starts_with("wait"));

    bins.slice_mut(s![-1..])?.fill(2)?;
    fails(sums(&bins, len).1, &["bincount", "2"]);
    let mut totals = vector(&[7.0, 8.0]);
    let weights = weights.reshape([3, len]).cumsum(0).slice(s![2, ..]);
    fails(totals.update(|old| old + bins.bincount_weighted(2, weights)), &["bincount"]);
    assert_eq!(totals.to_vec()?, [7.0, 8.0]);
    Ok(())
}

/// A wrong proof would read outside the table, so every value is worked out here too.
#[test]
fn no_index_out_of_range_is_taken_for_a_safe_one() {
    const LEN: i32 = 12;
    let table = counting(&[LEN as usize]);
    let awkward = [i32::MIN, -13, -12, -1, 0, 5, 11, 12, 255, 256, i32::MAX];
    for seed in cases(4000, 40) {
        let rng = &mut Rng::with_seed(seed);
        let mut values: Vec<i32> = awkward.into();
        let source = vector(&values);
        let mut index = source.view();
        for _ in 0..rng.u8(1..5) {
            let k = rng.choice([-13, -12, -3, -1, 1, 2, 3, 6, 11, 12, 13, 1 << 30]).unwrap();
            let floor = move |x: i32| (f64::from(x) / f64::from(k)).floor() as i64;
            let (next, plain): (_, Box<dyn Fn(i32) -> i32>) = match rng.u8(0..12) {
                0 => (index + k, Box::new(move |x| x.wrapping_add(k))),
                1 => (k - index, Box::new(move |x| k.wrapping_sub(x))),
                2 => (index * k, Box::new(move |x| x.wrapping_mul(k))),
                3 => (index / k, Box::new(move |x| floor(x) as i32)),
                4..7 => {
                    (index % k, Box::new(move |x| (i64::from(x) - floor(x) * i64::from(k)) as i32))
                }
                7 => (index.maximum(k), Box::new(move |x| x.max(k))),
                8 => (index.minimum(k), Box::new(move |x| x.min(k))),
                9 => (index & k, Box::new(move |x| x & k)),
                10 => (index.abs(), Box::new(i32::wrapping_abs)),
                _ => (index.cast::<u8>().cast(), Box::new(|x| (x as u8).into())),
            };
            (index, values) = (next, values.into_iter().map(plain).collect());
        }
        let expected = values.iter().map(|at| (-LEN..LEN).contains(at).then(|| at.rem_euclid(LEN)));
        match (table.gather([index]).to_vec(), expected.collect::<Option<Vec<_>>>()) {
            (Err(Error::IndexOutOfRange { .. }), None) => {}
            (got, expected) => assert_eq!(got.ok(), expected.or(Some(Vec::new())), "seed {seed}"),
        }
    }
}

#[test]
fn a_bad_index_is_an_error_even_where_its_value_is_not_used() {
    let (table, picks) = (counting(&[4]), vector(&[0, 9, 1]));
    let picked = table.gather([&picks]);
    let unused =
        [picked.slice(s![..1]), picked.slice(s![..;2]), picked.slice(s![..0]).sum(Keep(0)).cast()];
    for x in unused {
        fails(x.eval(), &["gather", "index 9"]);
    }
}

#[test]
fn a_bad_index_leaves_every_destination_as_it_was() -> Result<()> {
    let (mut x, mut y, picks) = (counting(&[3]), counting(&[3]), vector(&[0, 1, -4]));
    let updated =
        (&mut x, &mut y).update(|(x, y)| (x + 1, y.cumsum(0).cast::<i32>().gather([&picks])));
    fails(updated, &["index -4"]);
    fails(x.add_at([&picks], 5), &["index -4"]);
    fails(x.add_at([vector(&[0, 1, 2])], y.gather([&picks])), &["gather", "index -4"]);
    assert_eq!([x.to_vec()?, y.to_vec()?], [[0, 1, 2]; 2]);
    Ok(())
}

#[test]
fn sums_at_indices_are_right_for_targets_of_every_size() -> Result<()> {
    let rng = &mut Rng::with_seed(1);
    let terms = cases(20_000, 1_500_000).end as usize;
    for (len, run) in [(1, 1), (10, 1), (3000, 50), (20_000, 1), (terms, 3)] {
        let runs = std::iter::repeat_with(|| vec![rng.i32(0..len as i32); run]);
        let picks: Vec<i32> = runs.flatten().take(terms).collect();
        let mut expected = vec![1.0_f32; len];
        picks.iter().for_each(|&at| expected[at as usize] += (at % 3) as f32 - 1.0);
        let (mut sums, picks) = (vector(&vec![1.0_f32; len]), vector(&picks));
        sums.add_at([&picks], (&picks % 3).cast::<f32>() - 1.0)?;
        assert!(sums.to_vec()? == expected, "{len} sums");
    }
    Ok(())
}

/// A kernel's last threads have no elements of their own. They must not act on indices that other
/// threads have replaced with results by then.
#[test]
fn a_scan_can_overwrite_its_own_indices() -> Result<()> {
    let len = cases(10_001, 4_000_001).end as usize;
    let odd = zeros::<i64>(&[len]).indices(0) % 2;
    let scores = stack(1, (0..20).map(|at| odd.equal(at).cast::<u8>())).eval()?;
    let trusted = vector(&[1.0, 2.0].repeat(10)).gather([scores.argmax(1)]).cumsum(0).to_vec()?;
    assert!(trusted.into_iter().eq((1..=len).map(|count| (count + count / 2) as f64)));

    let table = zeros::<i64>(&[len]) + len as i64;
    let checked = table.eval()?.gather([odd.cumsum(0)]).cumsum(0).to_vec()?;
    assert!(checked.into_iter().eq((1..=len).map(|count| (count * len) as i64)));
    Ok(())
}

#[test]
fn indices_that_have_passed_are_checked_again_once_they_change() -> Result<()> {
    fn check<P: Place>(table: Array<i32, P>, mut at: Array<i32, P>) -> Result<()> {
        let picked = |at: &Array<i32, P>, shift: i32| table.take(0, at + shift).to_vec();
        for _ in 0..3 {
            assert_eq!(picked(&at, 0)?, [13, 10, 13, 11]);
        }
        fails(picked(&at, 1), &["4"]);
        // Another part of the same array is another table.
        for _ in 0..3 {
            assert_eq!(table.slice(s![..2]).take(0, at.slice(s![1])).to_vec()?, [10]);
        }
        fails(table.slice(s![..2]).take(0, at.slice(s![0])).to_vec(), &["3"]);
        // This write swaps the block, and the next does not.
        at.update(|at| at.flip(0) * 2)?;
        fails(picked(&at, 0), &["6"]);
        at.fill(2)?;
        for _ in 0..3 {
            assert_eq!(picked(&at, 0)?, [12; 4]);
        }
        at.slice_mut(s![3])?.fill(-5)?;
        fails(picked(&at, 0), &["-5"]);
        fails(picked(&at, 0), &["-5"]);
        Ok(())
    }
    let (values, at, devices) = ([10, 11, 12, 13], [3, 0, -1, 1], crate::common::devices());
    let sharded = |values| ShardedArray::from_slice(&devices, [4], Split::axis(0), values);
    let (table, ends) = (vector(&values), vector(&[-4_i8, 3, -1]));
    for _ in 0..2 {
        assert_eq!(table.take(0, &ends).to_vec()?, [10, 13, 13]);
        assert_eq!(table.take(0, ends.cast::<i64>()).to_vec()?, [10, 13, 13]);
        assert_eq!(table.take(0, (ends.abs() - 1).cast::<u32>()).to_vec()?, [13, 12, 10]);
    }
    check(vector(&values), vector(&at))?;
    check(sharded(&values)?, sharded(&at)?)
}

#[test]
fn a_series_of_scatters_works_in_place() -> Result<()> {
    let cells = vector(&Vec::from_iter((0..5000).map(|at| at * 7 % 1000)));
    let mut grid = cells.new_zeros::<i32>([1000])?;
    let deposit = |grid: &mut DeviceArray<i32>| {
        grid.fill(1)?;
        (0..10).try_for_each(|corner| grid.add_at([(&cells + corner) % 1000], corner))
    };
    let text = ndcuda::explain(|| ndcuda::fuse(|| deposit(&mut grid)))?;
    assert!(text.matches("kernel over").count() == 2 && !text.contains("temporary"), "{text}");
    ndcuda::fuse(|| deposit(&mut grid))?;
    assert_eq!(grid.to_vec()?, [1 + 5 * 45; 1000]);
    Ok(())
}

/// Points in no order, and then in order, add to their four neighbours. On a GPU the large grid has its
/// additions done in pairs, and the others have a large table, a small one, and one with several copies.
#[test]
fn scatters_that_share_a_kernel_add_all_their_terms() {
    let (count, mut rng) = (300_007, fastrand::Rng::with_seed(1));
    for (side, is_sorted) in [(301, false), (301, true), (120, false), (80, false), (5, false)] {
        let mut cells = Vec::from_iter((0..count).map(|_| rng.i32(0..side * side)));
        if is_sorted {
            cells.sort_unstable();
        }
        let mut expected = vec![0.0_f32; (side * side) as usize];
        let mut grid = DeviceArray::<f32>::new(&device(), [side as usize; 2]).unwrap();
        let at = DeviceArray::from_slice(&device(), [count], &cells).unwrap();
        deposit(&mut grid, &at, side).unwrap();
        for (cell, corner) in cells.iter().flat_map(|cell| (0..4).map(move |corner| (cell, corner)))
        {
            let [i, j] = [cell / side + corner / 2, cell + corner % 2].map(|at| at % side);
            expected[(i * side + j) as usize] += (cell % 7 + corner) as f32;
        }
        assert!(grid.to_vec().unwrap() == expected, "side {side}, sorted: {is_sorted}");
    }
}

fn deposit(grid: &mut DeviceArray<f32>, cell: &DeviceArray<i32>, side: i32) -> ndcuda::Result<()> {
    ndcuda::fuse(|| {
        (0..4).try_for_each(|corner| {
            let at = [cell / side + corner / 2, cell + corner % 2].map(|at| at % side);
            grid.add_at(at, (cell % 7 + corner).cast::<f32>())
        })
    })
}
