//! Verifying and timing copies from one device to another.

use std::time::Instant;

use ndcuda::Result;
use ndcuda::prelude::*;

const TIMED_COPIES: u32 = 8;

pub struct Copied {
    pub route: &'static str,
    pub bytes_per_second: f64,
    pub right: bool,
}

pub fn route(from: &Device, to: &Device) -> Result<&'static str> {
    Ok(if to.copies_directly_from(from)? { "direct" } else { "via host" })
}

/// Distinct values, of which none is zero.
pub fn values(bytes: usize) -> Vec<u64> {
    (1..=(bytes / 8) as u64).map(|at| at.wrapping_mul(0x9e37_79b9_7f4a_7c15)).collect()
}

pub fn check(from: &Device, to: &Device, values: &[u64]) -> Result<Copied> {
    let ends = || -> Result<_> {
        let shape = [values.len()];
        Ok((DeviceArray::from_slice(from, shape, values)?, DeviceArray::<u64>::new(to, shape)?))
    };
    // Arrays from before a GPU's first peer lie in other memory than later ones, so both are tried.
    let (source, mut target) = ends()?;
    target.copy_from(&source)?;
    let right = target.to_vec()? == values;

    let (source, mut target) = ends()?;
    target.copy_from(&source)?;
    to.synchronize()?;
    let start = Instant::now();
    (0..TIMED_COPIES).try_for_each(|_| target.copy_from(&source))?;
    to.synchronize()?;
    let seconds = (start.elapsed() / TIMED_COPIES).as_secs_f64();
    Ok(Copied {
        route: route(from, to)?,
        bytes_per_second: size_of_val(values) as f64 / seconds,
        right: right && target.to_vec()? == values,
    })
}
