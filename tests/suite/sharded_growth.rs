//! Sharded work whose plans, kernels or memory could grow faster than the job does.

use ndcuda::Result;
use ndcuda::prelude::*;

use crate::common;
use crate::plan::numbers::sliceable;
use crate::sharded_costs::{cost, sharded, waves};
use crate::sharded_plans::launches;

/// How many plans `work` makes for the numbers from 2 to 9, once it has run for 1.
fn later_plans(devices: &Devices, mut work: impl FnMut(usize) -> Result<()>) -> Result<u64> {
    let plans = || devices.iter().map(|device| device.work().plans).sum::<u64>();
    work(1)?;
    let before = plans();
    (2..10).try_for_each(work).map(|()| plans() - before)
}

/// Reads two frames of a stack, and writes a third.
fn on_frames<P: Place>(
    frames: &mut Array<f64, P>,
    sum: &mut Array<f64, P>,
    t: usize,
) -> Result<()> {
    sum.update(|sum| sum + frames.index_axis(0, t).roll(0, 1) - frames.index_axis(0, t + 1))?;
    frames.index_axis_mut(0, t - 1)?.assign(sum.flip(0))
}

#[test]
fn an_index_along_the_split_axis_has_a_plan_for_each_shard() -> Result<()> {
    let (devices, device) = (common::private_devices(3), common::device());
    let mut plain =
        (waves(DeviceArray::new(&device, [61, 64])?)?, DeviceArray::new(&device, [64])?);
    let (mut frames, mut sum) = (sharded(&devices, &[61, 64], 0)?, sharded(&devices, &[64], 0)?);
    sum.fill(0.0)?;
    fn step<P: Place>(frames: &mut Array<f64, P>, sum: &mut Array<f64, P>, t: usize) -> Result<()> {
        sum.update(|sum| {
            sum + frames.index_axis(0, t).roll(0, 1) + frames.slice(s![t..t + 1, ..]).sum(0)
        })?;
        frames.index_axis_mut(0, t)?.assign(sum.flip(0))
    }
    let plans = || devices.iter().map(|device| device.work().plans).max().unwrap();
    let before = plans();
    (0..61).try_for_each(|t| step(&mut frames, &mut sum, t))?;
    assert_eq!(plans() - before, 2 * 3);
    (0..61).try_for_each(|t| step(&mut plain.0, &mut plain.1, t))?;
    let expected = plain.0.to_vec()?;
    assert!(frames.to_vec()?.iter().zip(expected).all(|(x, y)| (x - y).abs() < 1e-10));
    Ok(())
}

#[test]
fn offsets_along_whole_axes_are_not_planned_for() -> Result<()> {
    let (devices, device) = (common::private_devices(3), common::device());
    let new = |shape: &[usize]| waves(DeviceArray::new(&device, shape)?);
    let (mut plain_frames, mut plain_sum) = (new(&[11, 8, 64])?, new(&[8, 64])?);
    let mut frames = sharded(&devices, &[11, 8, 64], 1)?;
    let mut sum = sharded(&devices, &[8, 64], 0)?;
    (1..10).try_for_each(|t| on_frames(&mut plain_frames, &mut plain_sum, t))?;
    assert_eq!(later_plans(&devices, |t| on_frames(&mut frames, &mut sum, t))?, 0);
    let expected = plain_frames.to_vec()?;
    assert!(frames.to_vec()?.iter().zip(expected).all(|(x, y)| (x - y).abs() < 1e-12));

    let all = frames.to_device(&device)?;
    let crop = |t| {
        let crop = s![t..t + 2, 1..;2, ..];
        assert_eq!(frames.slice(crop).to_vec()?, all.slice(crop).to_vec()?);
        Ok(())
    };
    assert_eq!(later_plans(&devices, crop)?, 0);
    Ok(())
}

#[test]
fn far_shifts_along_whole_axes_and_quantiles_are_not_planned_for() -> Result<()> {
    fn shifted<P: Place>(x: &Array<f64, P>, by: usize) -> Expr<'_, f64, P> {
        (x * 2.0).roll(0, 20 + by as isize).roll(1, 21) + x.t().roll(2, -20 - 2 * by as isize).t()
    }
    let devices = common::private_devices(3);
    let x = sharded(&devices, &[90, 60, 4], 1)?;
    let whole = x.to_device(&common::device())?;
    for axis in 0..2 {
        let mut y = sharded(&devices, &[90, 60, 4], axis)?;
        let roll = |by| {
            y.assign(shifted(&x, by))?;
            assert_eq!(y.to_vec()?, shifted(&whole, by).to_vec()?);
            Ok(())
        };
        assert_eq!(later_plans(&devices, roll)?, 0);
    }
    let quantile = |tenths| {
        let q = tenths as f64 / 10.0;
        assert_eq!(x.quantile(1, q).to_vec()?, whole.quantile(1, q).to_vec()?);
        Ok(())
    };
    assert_eq!(later_plans(&devices, quantile)?, 0);

    // The transform moves the split to the axis that is rolled, and no device gets all of that.
    let (_, moved, _) = cost(&devices, || x.fft([0, 1]).roll(0, 25).eval())?;
    assert!(moved < 2 * 16 * x.len(), "{moved} bytes moved");
    Ok(())
}

#[test]
fn far_slices_of_an_expression_are_not_planned_for() -> Result<()> {
    let devices = common::private_devices(2);
    for axis in 0..2 {
        let x = [sharded(&devices, &[96, 64], axis)?, sharded(&devices, &[96, 64], axis)?];
        // Only the first five programs can do without the other rows, which a split of axis 0 asks for.
        for number in 0..[5, 8][axis] {
            let whole = sliceable(&x)[number].eval()?;
            let (values, split) = (whole.to_vec()?, whole.index_axis(0, 40).eval()?.split());
            let row = |t: usize| {
                let row = sliceable(&x)[number].index_axis(0, 35 + t).eval()?;
                let mut pairs = row.to_vec()?.into_iter().zip(&values[64 * (35 + t)..]);
                assert!(pairs.all(|(x, y)| (x - y).abs() < 1e-9), "program {number}, row {t}");
                assert!(row.split() == split, "program {number}");
                Ok(())
            };
            let plans = later_plans(&devices, row)?;
            assert_eq!(plans, 0, "program {number}, axis {axis}");
        }
    }
    Ok(())
}

#[test]
fn shifts_across_shards_have_a_plan_for_each_bucket() -> Result<()> {
    let devices = common::private_devices(3);
    let x = sharded(&devices, &[768, 4], 0)?;
    let values = x.to_vec()?;
    let roll = |by: isize| -> Result<()> {
        let (rolled, moved, _) = cost(&devices, || (&x * 2.0).roll(0, by).eval())?;
        let mut expected = Vec::from_iter(values.iter().map(|value| value * 2.0));
        expected.rotate_right(4 * by.rem_euclid(768) as usize);
        assert_eq!(rolled.to_vec()?, expected, "shift {by}");
        // Each device fetches rows of 32 bytes: its halo twice over, or at most a shard and a quarter.
        assert!(moved <= 3 * 32 * (2 * by.unsigned_abs()).min(320), "{moved} bytes for {by}");
        Ok(())
    };
    let before = devices[0].work().plans;
    (17..384).step_by(5).try_for_each(|by| roll(by).and(roll(-by)))?;
    // The buckets start at 16, at 32, and then at each quarter of a shard, in both directions.
    assert_eq!(devices[0].work().plans - before, 2 * 7);

    fn nested<P: Place>(x: &Array<f64, P>, by: isize) -> Expr<'_, f64, P> {
        (x.roll(0, by) * x).roll(0, 1).roll(0, -2 * by).slice(s![3..;2])
    }
    let x = sharded(&devices.weighted([1, 0, 3])?, &[201], 0)?;
    let whole = x.to_device(&common::device())?;
    for by in [17, 42, 99, -31] {
        assert_eq!(nested(&x, by).to_vec()?, nested(&whole, by).to_vec()?, "shift {by}");
    }
    Ok(())
}

#[test]
fn steps_of_a_sliced_stencil_take_a_linear_number_of_kernels() -> Result<()> {
    fn steps<P: Place>(x: &Array<f64, P>, count: usize) -> Expr<'_, f64, P> {
        (0..count).fold(x.view(), |u, _| {
            (u.clone().slice(s![2..]) + u.clone().slice(s![..-2]) + u.slice(s![1..-1])) * 0.3
        })
    }
    let devices = Devices::open("host:4")?;
    let x = sharded(&devices, &[1024], 0)?;
    for device in &devices {
        let few = launches(device, || steps(&x, 8).eval().map(drop))?;
        let many = launches(device, || steps(&x, 80).eval().map(drop))?;
        assert!(many <= 15 * few, "{few} kernels for 8 steps, and {many} for 80");
    }
    assert_close(steps(&x, 80).to_vec()?, steps(&x.to_device(&devices[0])?, 80).to_vec()?);
    Ok(())
}

#[track_caller]
fn assert_close(found: Vec<f64>, expected: Vec<f64>) {
    assert_eq!(found.len(), expected.len());
    assert!(found.iter().zip(expected).all(|(x, y)| (x - y).abs() <= 1e-11 * y.abs()));
}

/// Checks that an expression of `x` has the values that it has on one device, and that no device
/// holds more than so many of the shards of `x` meanwhile. It gives the result's split.
macro_rules! within_shards {
    ($shards:expr, $x:ident => $work:expr) => {{
        let (result, _, peak) = cost($x.devices(), || $work.eval())?;
        let shards = (peak * $x.devices().len()) as f64 / (8 * $x.len()) as f64;
        assert!(shards <= $shards, "a peak of {shards:.2} shards");
        let $x = $x.to_device(&common::device())?;
        assert_close(result.to_vec()?, $work.to_vec()?);
        result.split()
    }};
}

#[test]
fn a_gather_at_coordinates_made_from_indices_is_split() -> Result<()> {
    fn shifted<P: Place>(x: &Array<f64, P>) -> Expr<'_, f64, P> {
        x.interpolate([0, 1].map(|axis| x.indices(axis).cast::<f64>() + 0.5), Pad::Edge)
    }
    for axis in 0..2 {
        let x = sharded(&Devices::open("host:6")?, &[192, 192], axis)?;
        assert_eq!(within_shards!(3.5, x => shifted(&x)), Split::axis(axis));
    }
    Ok(())
}

#[test]
fn long_windows_are_reduced_in_turns() -> Result<()> {
    let x = sharded(&Devices::open("host:12")?, &[12 << 11], 0)?;
    let half = x.len() / 2;
    within_shards!(3.5, x => x.windows(0, half + 16, half - 16).sum(1));
    // Either axis of the windows can be the split one, and the windows can overlap.
    within_shards!(4.5, x => x.windows(0, half + 900, 600).max(1));
    within_shards!(4.5, x => (x.windows(0, half - 900, 600) * x.slice(s![0])).sin().sum(1));
    // A window's worth of sums is replicated here, which alone is six shards.
    within_shards!(24.0, x => (x.windows(0, half - 900, 600) + 1.0).sum(0));
    within_shards!(4.5, x => x.windows(0, half + 16, half - 16) * 2.0);
    Ok(())
}

#[test]
fn a_selection_holds_a_few_shards() -> Result<()> {
    let devices = Devices::open("host:8")?;
    let x = sharded(&devices, &[1 << 18], 0)?;
    within_shards!(1.5, x => x.top_k(0, 5).0);
    // The shard, its sorted copy, and two more that the host sorts in. The whole row would be 8.
    within_shards!(5.0, x => x.median(0));
    drop(x);
    let x = sharded(&devices, &[2, 256, 512], 1)?;
    within_shards!(5.0, x => x.quantile([1, 2], 0.9));
    Ok(())
}

/// Rows with many equal elements, in shards of very different lengths. They are long enough for
/// candidates to be the quicker way.
#[test]
fn selections_from_split_rows_match_one_device() -> Result<()> {
    let on_host = common::device().backend() == ndcuda::Backend::Host;
    let (count, len) = if on_host { (6, 100_000) } else { (4, 2_000_000) };
    let devices = common::private_devices(count);
    let devices = devices.weighted([3, 0, 2, 3, 2, 2].into_iter().take(count))?;
    let x = sharded(&devices, &[1, len], 1)?;
    let x = concatenate(0, [&x * 40.0, &x * &x, x.greater(0.9).select(f64::NAN, &x)]);
    let x = x.cast::<f32>().eval()?;
    let whole = x.to_device(&devices[0])?;
    let bits = |x: Vec<f32>| Vec::from_iter(x.iter().map(|x| x.max(-1.0).to_bits()));
    for row in 0..3 {
        let (x, whole) = (x.index_axis(0, row).flip(0), whole.index_axis(0, row).flip(0));
        for q in [0.0, 0.37, 1.0] {
            let (found, moved, _) = cost(&devices, || x.quantile(0, q).to_vec())?;
            assert_eq!(bits(found), bits(whole.quantile(0, q).to_vec()?), "row {row}, q {q}");
            assert!(moved < 4 * len, "{moved} bytes moved");
        }
        assert_eq!(x.nanmedian(0).to_vec()?, whole.nanmedian(0).to_vec()?);
        for k in [3, len / 50] {
            let (found, expected) = (x.top_k(0, k).eval()?, whole.top_k(0, k).eval()?);
            assert_eq!(bits(found.0.to_vec()?), bits(expected.0.to_vec()?), "row {row}, k {k}");
            assert_eq!(found.1.to_vec()?, expected.1.to_vec()?, "row {row}, k {k}");
        }
    }
    let (x, whole) = ((&x * 6.0).cast::<u8>(), (&whole * 6.0).cast::<u8>());
    assert_eq!(x.quantile(.., 0.999).to_vec()?, whole.quantile(.., 0.999).to_vec()?);
    assert_eq!(x.top_k(1, 7).1.to_vec()?, whole.top_k(1, 7).1.to_vec()?);
    Ok(())
}

/// The number of stages in the plan of an expression.
fn stages<T: Element>(x: &Expr<T, ndcuda::Sharded>) -> Result<usize> {
    Ok(x.explain()?.lines().filter(|line| line.starts_with("Stage")).count())
}

#[test]
fn the_terms_of_a_flux_meet_after_one_exchange() -> Result<()> {
    fn rate<P: Place>(x: &Array<f64, P>) -> Expr<'_, f64, P> {
        let padded = x.pad([(2, 2), (0, 0)], Pad::Wrap);
        let [a, b, c, d] = [0, 1, 2, 3].map(|at| padded.slice(s![at..at + 65, ..]));
        let (left, right) = ((&a * 2.0 + &b * 3.0).exp(), (&d * 2.0 + &c * 3.0).exp());
        ((&left * &c).maximum(&right * &b) + (right * 9.0 - left).square()).diff(0)
    }
    let x = sharded(&Devices::open("host:4")?, &[64, 8], 0)?;
    // One exchange brings the halo of `x`, and one the row of the flux that the difference needs.
    assert_eq!(stages(&rate(&x))?, 3);
    assert_close(rate(&x).to_vec()?, rate(&x.to_device(&common::device())?).to_vec()?);
    Ok(())
}

#[test]
fn a_batch_of_products_is_split_by_its_matrices() -> Result<()> {
    fn gram<P: Place>(x: &Array<f64, P>) -> Expr<'_, f64, P> {
        let scaled = x * 2.0;
        scaled.matmul(scaled.matrix_transpose())
    }
    let devices = Devices::open("host:4")?;
    let x = sharded(&devices, &[16, 8, 2048], 1)?;
    let (found, moved, _) = cost(&devices, || gram(&x).eval())?;
    // One all-to-all moves three quarters of `x`. Passing it round the devices would move it three times.
    assert!(moved < 8 * x.len(), "{moved} bytes moved");
    assert_eq!(found.split(), Split::axis(1));
    assert_close(found.to_vec()?, gram(&x.to_device(&common::device())?).to_vec()?);
    Ok(())
}

#[test]
fn a_binary_search_fetches_its_table_once() -> Result<()> {
    let devices = Devices::open("host:8")?;
    let x = sharded(&devices, &[1 << 12], 0)?;
    let table = (&x + 0.5).cumsum(0).eval()?;
    let (found, moved, _) = cost(&devices, || table.searchsorted(&x * 4000.0).to_vec())?;
    assert!(moved <= 8 * 8 * table.len(), "{moved} bytes moved");
    let (table, x) = (table.to_device(&devices[0])?, x.to_device(&devices[0])?);
    assert_eq!(found, table.searchsorted(&x * 4000.0).to_vec()?);
    Ok(())
}

#[test]
fn a_short_sum_over_the_split_axis_leaves_a_large_product_split() -> Result<()> {
    let devices = Devices::open("host:8")?;
    let (x, mut y) = (sharded(&devices, &[8, 1 << 14], 0)?, sharded(&devices, &[8, 1 << 14], 0)?);
    let gate = waves(DeviceArray::new(&devices[0], [8, 8])?)?;
    let copies = gate.replicate(&devices)?;
    let (_, moved, _) = cost(&devices, || y.assign(copies.matmul(&x).sqrt()))?;
    // The split moves to the columns and back. Adding up the devices' terms would move 14 arrays.
    assert!(moved < 2 * 8 * x.len(), "{moved} bytes moved");
    assert_close(y.to_vec()?, gate.matmul(&x.to_device(&devices[0])?).sqrt().to_vec()?);
    Ok(())
}

#[test]
fn indices_into_a_table_move_in_place_of_the_rows_that_they_pick() -> Result<()> {
    fn walked<'a, P: Place>(table: &'a Array<f64, P>, x: &'a Array<f64, P>) -> Expr<'a, f64, P> {
        let rows = table.take(0, (x * 9.0).cast::<i32>().clip(0, 8));
        let [flux] = scan(0, [0.0], [rows], |[flux], [row]| [flux * 0.5 + row]);
        flux.sum(2)
    }
    let devices = Devices::open("host:4")?;
    let (x, table) =
        (sharded(&devices, &[16, 256], 0)?, waves(DeviceArray::new(&devices[0], [9, 64])?)?);
    let copies = table.replicate(&devices)?;
    let (found, moved, _) = cost(&devices, || walked(&copies, &x).eval())?;
    assert!(moved < 2 * 8 * x.len(), "{moved} bytes moved");
    assert_close(found.to_vec()?, walked(&table, &x.to_device(&devices[0])?).to_vec()?);
    Ok(())
}

#[test]
fn a_residual_is_found_where_the_new_values_lie() -> Result<()> {
    let devices = Devices::open("host:4")?;
    let (u, mut new) = (sharded(&devices, &[64, 8], 0)?, sharded(&devices, &[64, 8], 0)?);
    let mut residual = ShardedArray::<f64>::new(&devices, [0_usize; 0], Split::replicated())?;
    let (_, moved, _) = cost(&devices, || {
        let mean = u.slice(s![..-2, ..]) + u.slice(s![2.., ..]);
        let change = (&mean - u.slice(s![1..-1, ..]) * 2.0).abs().max(..);
        (&mut new.slice_mut(s![1..-1, ..])?, &mut residual).assign((mean, change))
    })?;
    // At each of three boundaries, one row of `u` moves each way and one number does.
    assert_eq!(moved, 3 * 2 * (8 + 1) * 8);
    let rows = u.to_vec()?;
    let change = |at: usize| (rows[at] + rows[at + 16] - rows[at + 8] * 2.0).abs();
    assert!((residual.item()? - (0..62 * 8).map(change).fold(0.0, f64::max)).abs() < 1e-12);
    Ok(())
}
