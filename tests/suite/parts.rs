//! Disjoint parts of one array, and calls that name their device.

use ndcuda::Result;
use ndcuda::prelude::*;
use rayon::prelude::*;

use crate::common::{device, private_devices};
use crate::support::fails_with;

#[test]
fn split_at_cuts_any_axis_anywhere_up_to_its_ends() -> Result<()> {
    let mut x = DeviceArray::<i32>::new(&device(), [2, 3])?;
    for (index, left_len) in [(0, 0), (1, 1), (-1, 2), (3, 3), (-3, 0)] {
        let (mut left, mut right) = x.view_mut().split_at(-1, index)?;
        assert_eq!((left.shape(), right.shape()), (&[2, left_len][..], &[2, 3 - left_len][..]));
        left.fill(1).and(right.fill(2))?;
        let row = [0, 1, 2].map(|at| if at < left_len { 1 } else { 2 });
        assert_eq!(x.to_vec()?, row.repeat(2));
    }
    fails_with(x.view_mut().split_at(1, 4), &["split_at", "length 3", "at 4"]);
    fails_with(x.view_mut().split_at(1, -4), &["split_at", "length 3", "at -4"]);
    fails_with(x.view_mut().split_at(2, 0), &["split_at", "axis 2"]);
    Ok(())
}

#[test]
fn rayon_hands_out_each_part_once_and_in_order() -> Result<()> {
    let mut x = DeviceArray::<i64>::new(&device(), [2, 101])?;
    let mut chunks = x.axis_chunks_iter_mut(1, 4)?;
    chunks.next();
    let chunks = chunks.into_par_iter().with_max_len(1).enumerate();
    assert_eq!(chunks.len(), 25);
    chunks.try_for_each(|(at, mut part)| part.update(|part| part + (at as i64 + 1)))?;
    assert_eq!(x.to_vec()?, Vec::from_iter((0..101).map(|at| at / 4)).repeat(2));
    Ok(())
}

#[test]
fn the_host_takes_only_contiguous_parts_of_memory_that_it_reaches() -> Result<()> {
    let mut x = DeviceArray::<i32>::new_unified(&device(), [3, 2])?;
    x.slice_mut(s![1.., ..])?.host_slice_mut()?.copy_from_slice(&[1, 2, 3, 4]);
    x.update(|x| x * 2)?;
    assert_eq!(x.index_axis_mut(0, 2)?.host_slice()?, [6, 8]);
    assert_eq!(x.slice_mut(s![3.., ..])?.host_slice_mut()?, [0; 0]);
    fails_with(x.index_axis_mut(1, 0)?.host_slice(), &["host_slice", "not contiguous"]);
    let mut own = x.to_kind(AllocKind::Device)?;
    assert!(matches!(own.view_mut().host_slice_mut(), Err(Error::WrongKind { .. })));
    Ok(())
}

/// Threads and devices change random boxes of one array, with the host in between. Each call is made
/// after the last has been queued, so the values are those of the same changes made in turn.
#[test]
fn overlapping_parts_stay_in_order() -> Result<()> {
    const SIDE: usize = 24;
    let (devices, mut rng) = (private_devices(2), fastrand::Rng::with_seed(5));
    let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
    let x = std::sync::Mutex::new(DeviceArray::<u32>::new_pinned(&devices[0], [SIDE; 3])?);
    let mut expected = vec![0_u32; SIDE.pow(3)];
    for turn in 0..200 {
        let [a, b, c] = [(); 3].map(|()| match rng.usize(..4) {
            0 => 0..SIDE,
            _ => [0..8, 8..16, 16..24, 4..12][rng.usize(..4)].clone(),
        });
        let (thread, device) = (rng.usize(..3), &devices[rng.usize(..2)]);
        let change = || {
            let mut x = x.lock().unwrap();
            let mut part = x.slice_mut(s![a.clone(), b.clone(), c.clone()])?;
            part.on(device).update(|part| part * 3 + turn)
        };
        let done = pool.broadcast(|own| if own.index() == thread { change() } else { Ok(()) });
        done.into_iter().collect::<Result<()>>()?;
        for (at, value) in expected.iter_mut().enumerate() {
            if a.contains(&(at / SIDE / SIDE))
                && b.contains(&(at / SIDE % SIDE))
                && c.contains(&(at % SIDE))
            {
                *value = value.wrapping_mul(3).wrapping_add(turn);
            }
        }
        if turn % 16 == 0 {
            let (mut x, plane) = (x.lock().unwrap(), rng.usize(..SIDE));
            let expected = &expected[plane * SIDE * SIDE..][..SIDE * SIDE];
            assert!(x.index_axis_mut(0, plane)?.host_slice()? == expected, "turn {turn}");
        }
    }
    assert!(x.lock().unwrap().host_slice()? == expected);
    Ok(())
}

#[test]
fn on_names_the_device_of_every_call_that_runs() -> Result<()> {
    let devices = private_devices(2);
    let (owner, other) = (&devices[0], &devices[1]);
    let shared = |values: &[i32]| {
        DeviceArray::from_slice(owner, [values.len()], values)?.to_kind(AllocKind::Unified)
    };
    let (mut x, mut y, picks) = (shared(&[3, 0, 3])?, shared(&[0; 3])?, shared(&[2, 2])?);
    let mut grid = DeviceArray::<f32>::new_pinned(owner, [2])?;

    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let doubled = (&x * 2).on(other);
    let mut values = [0; 3];
    doubled.copy_to_slice(&mut values)?;
    assert_eq!((doubled.to_vec()?, values), (vec![6, 0, 6], [6, 0, 6]));
    assert_eq!((doubled.eval()?.device(), x.max(..).on(other).item()?), (other, 3));
    assert!(doubled.explain()?.contains(&other.id().to_string()));
    assert_eq!(doubled.unique()?.to_vec()?, [0, 6]);
    assert_eq!(doubled.nonzero()?[0].to_vec()?, [0, 2]);
    assert_eq!(doubled.extract(x.greater(0))?.to_vec()?, [6, 6]);
    assert_eq!(runtime.block_on(doubled.to_vec_async())?, [6, 0, 6]);
    assert_eq!(runtime.block_on(x.sum(..).on(other).item_async())?, 6);
    assert_eq!((&x + 1, &x - 1).on(other).eval()?.1.device(), other);

    y.on(other).fill(1)?;
    y.on(other).add_at([&picks], 10)?;
    x.slice_mut(s![..2])?.on(other).copy_from_slice(&[4, 5])?;
    (&mut x, &mut y).on(other).update(|(x, y)| (&x + y, x))?;
    y.slice_mut(s![..1])?.on(other).assign(7)?;
    grid.on(other).add_interpolated([0.25], 4.0, Pad::Edge)?;
    assert_eq!((x.host_slice()?, y.host_slice()?), (&[5, 6, 24][..], &[7, 5, 3][..]));
    assert_eq!(grid.host_slice()?, [3.0, 1.0]);
    assert_eq!(owner.work().kernels, 0);

    // The name holds for that call alone, and not for those that its closure makes.
    x.on(other).update(|x| {
        assert_eq!((&x + 1).eval().unwrap().device(), owner);
        x
    })?;
    assert_eq!((&x + 1).eval()?.device(), owner);
    let mut own = x.to_kind(AllocKind::Device)?;
    assert!(matches!(own.on(other).fill(0), Err(Error::WrongDevice { .. })));
    Ok(())
}

#[test]
fn sums_into_small_integers_leave_the_next_part_to_the_host() -> Result<()> {
    let mut x = DeviceArray::<u8>::new_pinned(&device(), [8])?;
    let picks = DeviceArray::full(&device(), [1 << 12], 2)?;
    let (mut sums, mut rest) = x.view_mut().split_at(0, 3)?;
    let neighbour = &mut rest.host_slice_mut()?[0];
    for _ in 0..5 {
        sums.add_at([picks.slice(s![1..])], 1)?;
        for _ in 0..1001 {
            // SAFETY: the pointer comes from a reference.
            unsafe { (&raw mut *neighbour).write_volatile(neighbour.wrapping_add(1)) };
        }
    }
    assert!(sums.add_at([&picks + 1], 1).is_err());
    assert_eq!(x.host_slice()?, [0, 0, (5 * 4095 % 256) as u8, (5005 % 256) as u8, 0, 0, 0, 0]);
    Ok(())
}
