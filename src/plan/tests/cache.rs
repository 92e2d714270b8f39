//! Which calls share a plan, and that they still get their own results.

use crate::Result;
use crate::plan::cache::{BOUND_BYTES, Bound, SHARED, SHARED_BYTES};
use crate::plan::call::with_workspace;
use crate::prelude::*;
use crate::runtime::tests::private_device;

fn inspect(read: impl FnOnce(&Bound) -> usize) -> usize {
    with_workspace(|workspace| read(&workspace.bound))
}

/// The result of some work, and how many plans it made.
fn counted<R>(work: impl FnOnce() -> Result<R>) -> (R, usize) {
    let before = inspect(|bound| bound.known.len());
    (work().unwrap(), inspect(|bound| bound.known.len()) - before)
}

fn device() -> Device {
    Devices::all().unwrap()[0].clone()
}

fn counting(device: &Device, first: i32, len: i32) -> DeviceArray<i32> {
    let values: Vec<_> = (first..first + len).collect();
    DeviceArray::from_slice(device, [values.len()], &values).unwrap()
}

#[test]
fn a_plan_takes_other_arrays_and_constants() {
    let [a, b, c] = [0, 10, 20].map(|first| counting(&device(), first, 2));
    let run = |x: &DeviceArray<i32>, y: &DeviceArray<i32>, k: i32| {
        counted(|| ((x * k).cumsum(0).cast::<i32>() - y.flip(0) + (k + 1)).to_vec())
    };
    assert_eq!(run(&a, &b, 2), (vec![-8, -5], 1));
    assert_eq!(run(&c, &a, 3), (vec![63, 127], 0));
    assert_eq!(run(&b, &c, 0), (vec![-20, -19], 0));
}

#[test]
fn a_plan_takes_other_parts_of_an_array_if_they_are_aligned_alike() {
    let x = counting(&device(), 0, 16);
    for at in 0..12 {
        let expected = (at..at + 4).map(|value| 2 * value).collect();
        let part = x.slice(s![at as isize..at as isize + 4]);
        assert_eq!(counted(|| (part * 2).to_vec()), (expected, usize::from(at < 4)), "{at}");
    }
}

#[test]
fn operands_that_share_memory_have_a_plan_for_each_distance() {
    let (x, y) = (counting(&device(), 0, 12), counting(&device(), 100, 12));
    for (other, at, expected) in [(&x, 0, 0), (&y, 0, 100), (&x, 4, 4), (&x, 8, 8)] {
        let difference = other.slice(s![at..at + 2]) - x.slice(s![..2]);
        assert_eq!(counted(|| difference.to_vec()), (vec![expected; 2], 1), "{at}");
    }
}

#[test]
fn a_destination_that_is_read_has_its_own_plan() {
    let len = 100_000;
    let (x, mut y) = (counting(&device(), 0, len), counting(&device(), 0, len));
    assert_eq!(counted(|| y.assign(x.flip(0))).1, 1);
    assert_eq!(counted(|| y.update(|y| y.flip(0))).1, 1);
    assert_eq!(y.to_vec().unwrap(), x.to_vec().unwrap());
}

#[test]
fn a_shared_node_is_not_taken_for_two_alike() {
    let x = counting(&device(), 1, 2);
    let (twice, thrice) = (&x * 2, &x * 3);
    assert_eq!(counted(|| (&twice + &twice).to_vec()), (vec![4, 8], 1));
    assert_eq!(counted(|| (&twice + &thrice).to_vec()), (vec![5, 10], 1));
    let sum = &twice + &thrice;
    assert_eq!(counted(|| (&sum + &twice).to_vec()), (vec![7, 14], 1));
    assert_eq!(counted(|| (&sum + &thrice).to_vec()), (vec![8, 16], 1));
}

#[test]
fn transforms_that_differ_only_in_scale_or_direction_are_told_apart() {
    let x = DeviceArray::from_slice(&device(), [4], &[0.0, 1.0, 0.0, 0.0]).unwrap();
    let bin = |y: Expr<Complex<f64>>| y.to_vec().unwrap()[1].im;
    let ortho = || Fft::over(0).norm(Norm::Ortho);
    assert_eq!([x.fft(0), x.fft(ortho()), x.ifft(ortho())].map(bin), [-1.0, -0.5, 0.5]);
}

#[test]
fn a_known_plan_excuses_no_operand_out_of_reach() {
    let (here, there) = (device(), private_device());
    let [x, y, far] = [&here, &here, &there].map(|device| counting(device, 0, 2));
    assert_eq!(counted(|| (&x + &y).to_vec()), (vec![0, 2], 1));
    assert!(matches!((&x + &far).eval(), Err(Error::WrongDevice { .. })));
    assert_eq!(counted(|| (&far + counting(&there, 5, 2)).to_vec()), (vec![5, 7], 1));
}

#[test]
fn a_second_run_does_the_same_work_in_no_more_memory_and_a_plan_holds_none() -> Result<()> {
    let device = private_device();
    let x = counting(&device, 0, 4096).cast::<f64>().reshape([64, 64]).eval()?;
    let run = || {
        // This unloads the kernels and plans too.
        device.reclaim()?;
        device.reset_peak_memory();
        let before = device.work();
        let chain = (0..4).fold(x.view(), |x, _| (x.rfft(..) * 0.5).irfft(.., 64).cumsum(0));
        let values = chain.to_vec()?;
        let work = device.work();
        let counts = (work.kernels - before.kernels, work.transforms - before.transforms);
        Ok((values, counts, device.memory().peak_bytes))
    };
    let ((first, made), (again, made_again)) = (counted(run), counted(run));
    assert_eq!((made, made_again), (1, 0));
    assert_eq!((first.0, first.1), (again.0, again.1));
    assert!(again.2 <= first.2, "{} > {}", again.2, first.2);
    assert_eq!(device.memory().live_bytes, 8 * 4096);
    Ok(())
}

#[test]
fn a_second_run_that_runs_out_of_memory_leaves_its_destination_whole() -> Result<()> {
    let device = private_device();
    let mut x = counting(&device, 0, 1 << 16);
    x.update(|x| x.flip(0))?;
    device.reclaim()?;
    device.set_memory_limit(Some(5 << 16));
    assert!(matches!(x.update(|x| x.flip(0)), Err(Error::OutOfMemory { .. })));
    device.set_memory_limit(None);
    assert_eq!(counted(|| x.update(|x| x.flip(0))).1, 0);
    assert_eq!(x.to_vec()?, (0..1 << 16).collect::<Vec<_>>());
    Ok(())
}

#[test]
fn plans_take_bounded_memory() -> Result<()> {
    let x = counting(&Device::host()?, 0, 9000);
    for len in 1..9000 {
        (x.slice(s![..len]) + 1).eval()?;
        assert!(inspect(|bound| bound.bytes) <= BOUND_BYTES);
        assert!(SHARED.weight() <= SHARED_BYTES as u64);
    }
    assert!(inspect(|bound| bound.known.len()) < 8000);
    Ok(())
}

#[test]
fn threads_and_devices_share_a_plan() {
    let plan = || {
        let x = counting(&Device::host().unwrap(), 0, 4321);
        (x.cumsum(0) * 2).eval().unwrap();
        with_workspace(|workspace| SHARED.get(&workspace.bound.known[0].planned.graph).unwrap())
    };
    let [first, second] = [(); 2].map(|()| std::thread::spawn(plan).join().unwrap());
    assert!(std::sync::Arc::ptr_eq(&first, &second));
}

#[test]
fn a_plan_does_not_depend_on_who_else_holds_a_node() {
    let x = counting(&device(), 1, 8);
    let part = x.cumsum(0) + 1;
    assert_eq!(counted(|| (&part * 2).to_vec()).1, 1);
    assert_eq!(counted(|| ((x.cumsum(0) + 1) * 2).to_vec()).1, 0);
}

/// Runs a call until it has a pattern and is expected next. Debug builds check every match against
/// flattening.
fn in_a_loop<R>(call: impl Fn() -> Result<R>) {
    (0..3).for_each(|_| drop(call().unwrap()));
}

#[test]
fn a_loop_is_not_flattened() {
    let x = counting(&device(), 0, 6);
    for k in 0..20 {
        let part = x.reshape([2, 3]).cumsum(1).t() * i64::from(k);
        assert_eq!((&part + &part).sum(..).item().unwrap(), i64::from(k) * 52);
        // The successor alternates.
        assert_eq!(if k % 2 == 0 { x.max(..) } else { x.min(..) + 5 }.item().unwrap(), 5);
    }
    let most =
        |bound: &Bound| bound.known.iter().map(|plan| plan.flattened as usize).max().unwrap();
    assert!(inspect(most) <= 3, "{}", inspect(most));
}

#[test]
fn a_pattern_tells_equal_constants_from_unequal_ones() {
    let x = counting(&device(), 1, 2);
    let run = |a: i32, b: i32| ((&x * a).cumsum(0) + (&x * b).cumsum(0)).to_vec();
    in_a_loop(|| run(2, 2));
    assert_eq!(counted(|| run(2, 3)), (vec![5, 15], 1));
    in_a_loop(|| run(2, 3));
    assert_eq!(counted(|| run(4, 4)), (vec![8, 24], 0));
}

#[test]
fn a_constant_is_not_taken_for_a_node_with_its_bits() {
    let (x, y) = (counting(&device(), 1, 2), counting(&device(), 3, 2));
    let run = |c: i32| ((&y + x.abs()) + &x * &y + (&x * c) * (&x * c)).to_vec();
    in_a_loop(|| run(99));
    for c in 0..4 {
        assert_eq!(counted(|| run(c)), (vec![7 + c * c, 14 + 4 * c * c], 0));
    }
}

#[test]
fn a_pattern_tells_how_operands_lie_in_memory() {
    let arrays: Vec<_> = (0..20).map(|first| counting(&device(), 10 * first, 8)).collect();
    for count in [2, 20] {
        // The last operand starts at `at` in the array `last`.
        let run = |last: usize, at: isize| {
            let others = arrays[..count - 1].iter().map(|x| x.slice(s![..2]));
            others.fold(arrays[last].slice(s![at..at + 2]), |sum, x| sum + x).to_vec()
        };
        let cases = [(count - 1, 0), (0, 0), (0, 4), (0, 1), (count - 1, 1), (count - 1, 4)];
        for (usual, (last, at)) in cases.into_iter().flat_map(|one| cases.map(|other| (one, other)))
        {
            in_a_loop(|| run(usual.0, usual.1));
            let first = (10 * (last + (0..count - 1).sum::<usize>())) as i32 + at as i32;
            assert_eq!(run(last, at).unwrap(), [first, first + count as i32]);
        }
    }
}

#[test]
fn a_pattern_excuses_no_other_device_kind_or_destination() -> Result<()> {
    let (here, there) = (device(), private_device());
    let [x, mut y, far] = [&here, &here, &there].map(|device| counting(device, 1, 2));
    in_a_loop(|| (&x + &y).eval());
    assert!(matches!((&x + &far).eval(), Err(Error::WrongDevice { .. })));
    in_a_loop(|| (&x + 1).eval());
    assert_eq!((&far + 1).eval()?.device(), &there);
    in_a_loop(|| (&x + 1).eval());
    assert_eq!((x.to_kind(AllocKind::Unified)? + 1).to_vec()?, [2, 3]);
    in_a_loop(|| (&x + 1).eval());
    y.assign(&x + 1)?;
    assert_eq!(y.to_vec()?, [2, 3]);
    Ok(())
}

fn sharded(devices: &Devices, first: i32, axis: usize) -> ShardedArray<i32> {
    let values = Vec::from_iter(first..first + 8);
    ShardedArray::from_slice(devices, [4, 2], Split::axis(axis), &values).unwrap()
}

#[test]
fn a_sharded_loop_is_not_flattened() -> Result<()> {
    let devices = Devices::open("host:2")?;
    let (x, mut sum) = (sharded(&devices, 0, 0), sharded(&devices, 0, 0));
    for k in 0..20 {
        sum.update(|sum| sum + x.roll(0, 1) * k + x.indices(1).cast::<i32>())?;
    }
    assert_eq!(inspect(|bound| bound.known.iter().map(|x| x.flattened as usize).sum()), 2);
    assert_eq!(sum.to_vec()?[..4], [6 * 190, 1 + 7 * 190 + 20, 2, 3 + 190 + 20]);
    Ok(())
}

#[test]
fn a_pattern_excuses_no_other_split_devices_view_or_aliasing() -> Result<()> {
    let (devices, others) = (Devices::open("host:2")?, Devices::open("host:2")?);
    let [x, y, columns] = [(0, 0), (10, 0), (20, 1)].map(|(at, axis)| sharded(&devices, at, axis));
    let corner = |a: &ShardedArray<i32>, b: &ShardedArray<i32>| Ok((a * 2 + b).to_vec()?[7]);
    for (a, b, expected) in [(&y, &x, 41), (&x, &x, 21), (&x, &columns, 41)] {
        in_a_loop(|| corner(&x, &y));
        assert_eq!(corner(a, b)?, expected);
    }
    in_a_loop(|| corner(&x, &y));
    assert!(matches!(corner(&x, &sharded(&others, 0, 0)), Err(Error::InvalidArgument { .. })));
    let mut target = sharded(&devices, 0, 0);
    for column in [0, 0, 0, 1] {
        target.index_axis_mut(1, column)?.assign(y.index_axis(1, 0) + column)?;
    }
    assert_eq!(target.to_vec()?, [10, 11, 12, 13, 14, 15, 16, 17]);
    Ok(())
}
