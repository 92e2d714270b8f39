//! What `fuse` saves, what runs its calls early, and what `explain` tells.

use ndcuda::prelude::*;
use ndcuda::{Result, explain, fuse};

use crate::common::{device, private_device, private_devices};

const LEN: usize = 1 << 16;

/// The kernels that some work launches on a device.
fn kernels(device: &Device, work: impl FnOnce() -> Result<()>) -> Result<u64> {
    let before = device.work().kernels;
    work().map(|()| device.work().kernels - before)
}

#[test]
fn arrays_that_are_dropped_inside_need_no_memory_or_kernel() -> Result<()> {
    // So few elements that a launch takes longer than their work.
    const LEN: usize = 256;
    let device = private_device();
    let (mut u, mut v) =
        (DeviceArray::full(&device, [LEN], 1.0_f32)?, DeviceArray::full(&device, [LEN], 5.0_f32)?);
    let mut step = || {
        let (doubled, mut sum) = ((&u * 2.0).eval()?, u.zeros_like()?);
        sum.update(|sum| sum + &doubled + &u)?;
        drop(u.fft(..).eval()?);
        u.assign(&sum)?;
        v.update(|v| v - 1.0)
    };
    assert_eq!(kernels(&device, || fuse(&mut step))?, 1);
    let plans = device.work().plans;
    fuse(&mut step)?;
    assert_eq!((device.work().plans, device.memory().peak_bytes), (plans, 2 * 4 * LEN));
    assert_eq!((u.to_vec()?, v.to_vec()?), (vec![9.0; LEN], vec![3.0; LEN]));
    Ok(())
}

#[test]
fn writes_to_slices_join_the_kernel_of_their_array() -> Result<()> {
    let device = private_device();
    let coarse = DeviceArray::from_slice(&device, [3], &[2, 4, 8])?;
    let mut u = DeviceArray::full(&device, [5], 100_i32)?;
    let step = || {
        let mut fine = u.zeros_like()?;
        fine.slice_mut(s![..;2])?.assign(&coarse)?;
        fine.slice_mut(s![1..;2])?.assign((coarse.slice(s![1..]) + coarse.slice(s![..-1])) / 2)?;
        u.update(|u| u + &fine)?;
        u.slice_mut(s![-2..])?.update(|end| -end)
    };
    assert_eq!(kernels(&device, || fuse(step))?, 1);
    assert_eq!(u.to_vec()?, [102, 103, 104, -106, -108]);
    Ok(())
}

#[test]
fn a_write_to_a_divided_array_touches_only_its_own_part() -> Result<()> {
    let mut u = DeviceArray::full(&device(), [8, 8], 1_i32)?;
    let (mut most, mut rest) = u.view_mut().split_at(0, 7)?;
    let mut step = || most.update(|most| most.roll(0, 1) * 2);
    let plan = explain(|| fuse(|| (0..2).try_for_each(|_| step())))?;
    assert!(!plan.contains("[8, 8]") && !plan.contains("[64]"), "{plan}");
    std::thread::scope(|threads| {
        let other = threads.spawn(|| (0..20).try_for_each(|_| rest.update(|rest| rest + 1)));
        ndcuda::iterate(10, |_| step().and_then(|()| step())).and(other.join().unwrap())
    })?;
    assert_eq!(u.slice(s![6.., 0]).to_vec()?, [1 << 20, 21]);
    Ok(())
}

#[test]
fn a_sharded_step_keeps_its_splits_and_drops_its_temporaries() -> Result<()> {
    let devices = private_devices(2);
    let mut u = ShardedArray::<f32>::new(&devices, [8, 8], Split::axis(0))?;
    let mut turned = None;
    let step = || {
        let mut next = u.zeros_like()?;
        next.assign((&u + 1.0).eval()?)?;
        turned = Some((next.t() * 3.0).eval()?);
        u.update(|u| u - &next)
    };
    assert!(kernels(&devices[0], || fuse(step))? <= 2);
    let turned = turned.unwrap();
    assert_eq!((turned.split(), turned.to_vec()?), (Split::axis(1), vec![3.0; 64]));
    assert_eq!(u.to_vec()?, [-1.0; 64]);
    Ok(())
}

#[test]
fn whatever_needs_values_runs_the_calls_before_it() -> Result<()> {
    let device = device();
    let mut unified = DeviceArray::<i32>::new_unified(&device, [2])?;
    fuse(|| {
        let next = |by: i32| (&unified + by).eval();
        assert_eq!(next(1)?.to_vec()?, [1, 1]);
        assert_eq!(next(2)?.to_device(&Device::host()?)?.to_vec()?, [2, 2]);
        assert_eq!(next(3)?.replicate(&Devices::all()?)?.to_device(&device)?.to_vec()?, [3, 3]);
        assert_eq!(next(4)?.to_kind(AllocKind::HostPinned)?.host_slice()?, [4, 4]);
        assert_eq!(next(5)?.to_string(), "[5, 5]");
        let (six, seven) = (next(6)?, next(7)?);
        six.is_ready()?;
        assert!(!device.with_stream((&seven,), |_, (start,)| start.is_null())?);

        let before = device.work().kernels;
        let (_nine, _) = device.time(|| next(9))?;
        assert!(device.work().kernels > before);

        // A write from the host follows the recorded reads and writes.
        let mut old = next(8)?;
        unified.host_slice_mut()?.fill(10);
        unified.update(|x| x + &old)?;
        old.copy_from_slice(&[0, 0])?;
        assert_eq!((unified.host_slice()?, old.to_vec()?), (&[18, 18][..], vec![0, 0]));
        Ok(())
    })
}

#[test]
fn sums_of_bytes_that_the_host_sees_keep_their_copy() -> Result<()> {
    let mut shared = DeviceArray::<u8>::new_unified(&device(), [8])?;
    let at = DeviceArray::from_slice(&device(), [2], &[1, 1])?;
    let mut step = || {
        let mut sums = shared.slice(s![1..4]).eval()?;
        sums.add_at([&at], 3)?;
        shared.slice_mut(s![1..4])?.assign(&sums)
    };
    let plan = explain(|| fuse(&mut step))?;
    assert!(plan.lines().any(|line| line.starts_with("assign at")), "{plan}");
    fuse(step)?;
    assert_eq!(shared.host_slice()?[..4], [0, 0, 6, 0]);
    Ok(())
}

#[test]
fn a_long_scope_runs_in_pieces_and_lets_go_of_dropped_arrays() -> Result<()> {
    let device = private_device();
    device.set_memory_limit(Some(24 * 4 * LEN));
    let (mut sum, ones) = (DeviceArray::<i32>::new(&device, [LEN])?, vec![1; LEN]);
    fuse(|| {
        for _ in 0..40 {
            sum = (&sum + DeviceArray::from_slice(&device, [LEN], &ones)?).eval()?;
        }
        let mut first = sum.slice_mut(s![0])?;
        let early = kernels(&device, || (0..600).try_for_each(|_| first.update(|x| x + 1)))?;
        assert!((2..40).contains(&early), "{early}");
        Ok(())
    })?;
    assert_eq!(sum.slice(s![..2]).to_vec()?, [640, 40]);
    Ok(())
}

#[test]
fn a_loop_whose_slices_keep_moving_is_not_planned_in_every_turn() -> Result<()> {
    let device = private_device();
    let mut x = DeviceArray::<i64>::new(&device, [200, 2])?;
    let mut plans = 0;
    for turn in 1..200 {
        plans = if turn == 100 { device.work().plans } else { plans };
        fuse(|| {
            x.index_axis_mut(0, turn)?.fill(turn as i64)?;
            x.index_axis_mut(0, 0)?.update(|count| count + 1)
        })?;
    }
    assert_eq!(device.work().plans, plans);
    assert_eq!(x.slice(s![..;150, 1]).to_vec()?, [199, 150]);
    Ok(())
}

fn describes<P: Place>(mut u: Array<f64, P>) -> Result<()> {
    let (mut v, mut made) = (u.zeros_like()?, None);
    let mut step = || {
        let doubled = (&u * 2.0).eval()?;
        (&mut u, &mut v).update(|(u, v)| (u + &doubled, v + 1.0))?;
        v.add_at([u.indices(0)], 1.0)?;
        made = Some(v.sum(..).eval()?);
        Ok(())
    };
    let apart = explain(&mut step)?;
    let ops = apart.lines().filter_map(|line| line.split_once(concat!(" at ", file!())));
    assert_eq!(Vec::from_iter(ops.map(|op| op.0)), ["eval", "update", "add_at", "eval"], "{apart}");
    let fused = explain(|| fuse(&mut step))?;
    assert!(fused.lines().next().unwrap().contains("merged with"), "{fused}");

    let lost = made.unwrap().item().unwrap_err().to_string();
    assert!(lost.contains("`explain` only described"), "{lost}");
    let refused = explain(|| u.sum(..).item()).unwrap_err().to_string();
    assert!(refused.starts_with("item: `explain` runs nothing"), "{refused}");
    assert!(explain(|| u.gaussian_filter(0, 1.0, Pad::Edge).eval()).is_ok());
    assert_eq!((u.to_vec()?, v.to_vec()?), (vec![1.0, 2.0], vec![0.0; 2]));
    Ok(())
}

#[test]
fn explain_describes_any_calls_and_runs_none() -> Result<()> {
    let (devices, values) = (Devices::all()?, [1.0, 2.0]);
    let mut x = DeviceArray::from_slice(&devices[0], [2], &values)?;
    assert!(explain(|| x.copy_from_slice(&[0.0; 2])).is_err());
    describes(x)?;
    describes(ShardedArray::from_slice(&devices, [2], Split::axis(0), &values)?)
}

#[test]
fn calls_share_work_that_has_equal_constants_and_no_other() -> Result<()> {
    let x = DeviceArray::from_fn(&device(), [1 << 24], |at| (at[0] % 4) as f32)?;
    let (mut a, mut b) = (x.copy()?, x.copy()?);
    for (other, roots) in [(4.0, 1), (9.0, 2)] {
        let mut step = || {
            a.assign((x.square() * 4.0).sqrt() + 1.0)?;
            b.assign((x.square() * other).sqrt() - 1.0)
        };
        let text = explain(|| fuse(&mut step))?;
        assert_eq!(text.matches("sqrt").count() + text.matches("sqrt ×2").count(), roots, "{text}");
        fuse(step)?;
        let third = |x: &DeviceArray<f32>| x.index_axis(0, 3).item();
        assert_eq!([third(&a)?, third(&b)?], [7.0, 3.0 * f32::sqrt(other) - 1.0]);
    }
    Ok(())
}
