//! Dense linear algebra. The twins are in `python/operations/linalg.py`.

use ndcuda::prelude::*;

use crate::Result;
use crate::data::{self, fingerprint};
use crate::report::Report;
use crate::table::{PEERS, Row};
use crate::timing::{ours, race};

/// The least lead over the fastest peer.
const LEAD: f64 = 0.9;

pub fn rows(device: &Device, report: &mut Report) -> Result<()> {
    for (name, large) in [("solve", 4096), ("inv", 4096), ("cholesky", 4096), ("qr", 2048)] {
        report.push(row::<f64>(device, name, 1, large)?);
        report.push(row::<f32>(device, name, if name == "qr" { 1024 } else { 50_000 }, 16)?);
    }
    for (name, large) in [("eigh", 2048), ("svd", 1024)] {
        report.push(row::<f64>(device, name, 1, large)?);
        report.push(row::<f32>(device, name, 4096, 16)?);
    }
    for (name, count) in [("det", 500_000), ("solve", 500_000), ("eigh", 10_000), ("svd", 10_000)] {
        report.push(row::<f32>(device, name, count, 3)?);
    }
    Ok(())
}

/// On symmetric matrices that are positive definite. Of several results, the one that has no free
/// sign is compared.
fn row<T: Real>(device: &Device, name: &str, count: usize, n: usize) -> Result<Row> {
    let shape = &[count, n, n][usize::from(count == 1)..];
    let noise = data::real::<T>(device, shape, 1)?;
    let diagonal = DeviceArray::<T>::eye(device, n)? * T::of(2.0 * (n as f64).sqrt());
    let a = (&noise + noise.matrix_transpose() + diagonal).eval()?;
    let b = noise.index_axis(-1, 0).insert_axis(-1).eval()?;
    let call = || match name {
        "solve" => a.solve(&b).eval(),
        "inv" => a.inv().eval(),
        "det" => a.det().eval(),
        "cholesky" => a.cholesky().eval(),
        "qr" => a.qr().eval().map(|both| both.1),
        "eigh" => a.eigh().eval().map(|both| both.0),
        _ => a.svd().eval().map(|all| all.1),
    };
    let ([time], bits) = (race([ours(device, call)])?, 8 * size_of::<T>());
    let work = match count {
        1 => format!("`{name}` of {n}×{n} f{bits}"),
        _ => format!("`{name}` of {count} matrices of {n}×{n} f{bits}"),
    };
    let key = format!("linalg:{name}:{count}:{n}:{bits}");
    Ok(Row::new(work, time).speed(LEAD, PEERS).with_peers(key, fingerprint(&call()?)?))
}
