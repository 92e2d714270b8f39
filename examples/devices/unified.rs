//! Verifying and timing unified memory that one device writes and another reads.
//!
//! The driver moves such pages by itself, so the routes and the trials for copies have no say.

use std::time::{Duration, Instant};

use ndcuda::Result;
use ndcuda::prelude::*;

const TIMED_TURNS: u32 = 8;

pub struct Shared {
    /// For a write by the first device, and then a read by the second.
    pub handover: Duration,
    /// For a read by both at once, with no write between.
    pub both_read: Duration,
    pub right: bool,
}

pub fn check(from: &Device, to: &Device, values: &[u64]) -> Result<Shared> {
    let shape = [values.len()];
    let (written, expected) = (
        DeviceArray::from_slice(from, shape, values)?,
        DeviceArray::from_slice(to, shape, values)?,
    );
    let mut x = DeviceArray::<u64>::new_unified(from, shape)?;
    let mut right = true;
    // Each turn has other values, so that a stale copy of a page shows.
    let mut turn = 0;
    let holds = |x: &DeviceArray<u64>, values: &DeviceArray<u64>, turn: u64| {
        x.equal(values + turn).all(..).item()
    };
    let mut hand_over = |x: &mut DeviceArray<u64>| {
        turn += 1;
        x.assign(&written + turn)?;
        holds(x, &expected, turn).map(|holds| right &= holds)
    };
    let handover = time(|| hand_over(&mut x))?;

    let pair = Devices::new([from.clone(), to.clone()])?;
    let both_read = time(|| {
        let verdicts = pair.par_zip([&written, &expected], |_, own| holds(&x, own, turn))?;
        right &= verdicts == [true; 2];
        Ok(())
    })?;
    // A write must also replace the copies that both devices now have, and reach the host.
    x.assign(&written)?;
    right &= holds(&x, &expected, 0)? && x.host_slice()? == values;
    Ok(Shared { handover, both_read, right })
}

/// The time of one turn, after two that compile its kernels and move its pages for the first time.
fn time(mut turn: impl FnMut() -> Result<()>) -> Result<Duration> {
    (0..2).try_for_each(|_| turn())?;
    let start = Instant::now();
    (0..TIMED_TURNS).try_for_each(|_| turn())?;
    Ok(start.elapsed() / TIMED_TURNS)
}
