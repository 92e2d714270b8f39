//! One step of each spectral example, with the example's own solver.

#[path = "../../examples/nas_ft/solver.rs"]
pub mod nas_ft;
#[path = "../../examples/taylor_green/solver.rs"]
#[expect(dead_code, reason = "only the example measures energy")]
pub mod taylor_green;

use ndcuda::prelude::*;

use crate::Result;
use crate::data::{Fingerprint, fingerprint};
use crate::report::Report;
use crate::table::{COMPILED, CUPY, JAX, PEERS, Row, TORCH};
use crate::timing::{ours, race};

pub const DT: f64 = 0.01;

pub fn rows(device: &Device, report: &mut Report) -> Result<()> {
    // The examples shard their arrays, also when there is only one device.
    let devices = Devices::new([device.clone()])?;
    report.push(vortex(&devices, 256)?.speed(3.0, &[JAX]).speed(2.2, &[CUPY, TORCH, COMPILED]));
    report.push(vortex(&devices, 32)?.speed(4.0, PEERS));
    report.push(diffusion(&devices)?.speed(1.8, PEERS));
    Ok(())
}

fn vortex(devices: &Devices, n: usize) -> Result<Row> {
    let velocity = ShardedArray::new(devices, [3, n, n, n], Split::axis(1))?;
    let mut solver = taylor_green::Solver::new(velocity)?;
    solver.step(DT)?;
    let result = fingerprint(&solver.fields().eval()?.to_device(&devices[0])?)?;
    let [time] = race([ours(&devices[0], || solver.step(DT))])?;
    Ok(Row::new(format!("Taylor-Green step, {n}³"), time).with_peers(format!("vortex:{n}"), result))
}

fn diffusion(devices: &Devices) -> Result<Row> {
    let mut solver = nas_ft::Solver::new(ShardedArray::new(devices, [512; 3], Split::axis(0))?)?;
    let result = of_checksum(solver.step()?);
    let [time] = race([ours(&devices[0], || solver.step())])?;
    Ok(Row::new("NAS FT step, 512³", time).with_peers("nas_ft", result))
}

pub fn of_checksum(sum: Complex<f64>) -> Fingerprint {
    Fingerprint { projection: sum.re + 0.5 * sum.im, norm: sum.norm(), tolerance: 1e-11 }
}
