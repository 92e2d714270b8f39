//! Sharded work whose plans, kernels or memory could grow faster than the job does.

use ndcuda::Result;
use ndcuda::prelude::*;

use crate::common;
use crate::sharded_costs::{sharded, waves};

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
