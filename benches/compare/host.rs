//! A host device beside NumPy with SciPy, and JAX on the CPU. It needs no GPU. The twins are in
//! `python/host.py`, and those of the programs are the same as on a GPU.

use ndcuda::prelude::*;

use crate::data::{self, Fingerprint, fingerprint};
use crate::options::Options;
use crate::output::progress;
use crate::peers::Peers;
use crate::programs::{self, Scale, Spelling};
use crate::report::Report;
use crate::table::{JAX, Kind, NUMPY, Row};
use crate::targets::{HOST_EXAMPLE, HOST_LATER, HOST_OPERATIONS, HOST_PROGRAMS, HOST_SMALL};
use crate::timing::{ours, race, runner};
use crate::worker::Python;
use crate::{Result, timing};

/// The name of all its parts together.
pub const SECTION: &str = "host";
pub const PARTS: [&str; 4] = [HOST_OPERATIONS, HOST_SMALL, HOST_EXAMPLE, HOST_PROGRAMS];

/// Each program's arguments, and the steps in a run. NumPy takes some milliseconds for a step, or less
/// in the programs that are small on a GPU too.
#[rustfmt::skip]
const SIZES: &[(&str, &[usize], usize)] = &[
    ("radar", &[128, 4, 600], 1), ("fbp", &[128, 48], 1), ("median3", &[4, 192], 1),
    ("gauss", &[4, 384], 1), ("histnorm", &[4, 512], 1), ("wave3d", &[96], 2),
    ("wave3d_roll", &[96], 2), ("heat2d", &[1536], 2), ("cg", &[80], 2), ("pm", &[32], 2),
    ("pk", &[64], 2), ("lbm", &[384], 2), ("mc", &[1 << 19], 2),
    ("ptycho", &[256, 64, 64], 1), ("welch", &[1 << 20], 1), ("welch_median", &[1 << 19], 1),
    ("lucy3d", &[30, 90, 90], 1), ("piv", &[128, 64], 1), ("phasecorr", &[2, 512], 1),
    ("wiener1024", &[2, 128], 1), ("gpe2d", &[512], 2), ("gpe3d", &[64], 2), ("vort2d", &[256], 1),
    ("dct", &[512], 2),
    ("wiener256", &[4, 64], 1), ("vort2d_small", &[128], 2), ("ks1d", &[512], 20),
    ("multislice", &[64], 2), ("griffinlim", &[1 << 17], 1), ("channelizer", &[1 << 19], 1),
    ("mvdr", &[1], 1), ("sense", &[80], 1), ("nufft", &[80], 1), ("pic", &[64], 2),
    ("nbody", &[768], 2), ("gmm", &[1 << 13], 1), ("particles", &[1 << 16], 2), ("ising", &[512], 2),
    ("cahn", &[80], 2), ("shallow", &[512], 2), ("tv", &[256], 2), ("warp", &[128], 1),
    ("matching", &[256], 1), ("fdtd", &[64], 2), ("multigrid", &[64], 1), ("euler", &[96], 1),
    ("mixing", &[96], 1), ("nlmeans", &[128], 1), ("flow", &[128], 1),
    ("nls", &[2048], 20), ("burgers2d", &[192], 2), ("neurons", &[10_000], 40), ("dopri", &[128], 10),
    ("homogenisation", &[225], 2), ("staggered_quarks", &[14], 2), ("sinkhorn", &[800], 2),
    ("unmixing", &[4000], 2), ("runoff", &[120, 2000], 2), ("power_grid", &[600], 40),
    ("spherical_harmonics", &[16, 96], 2), ("longwave", &[26, 256, 56], 2),
    ("plane_wave_bands", &[16, 24, 24], 2), ("qaoa", &[20], 2), ("ldpc", &[352, 200], 2),
    ("wavelet_shrinkage", &[640, 960], 2), ("epidemic", &[400, 16], 10),
    ("fx_correlator", &[32, 40, 512], 2), ("goldstein", &[256, 320], 2),
    ("census_stereo", &[60, 200, 32], 2), ("lithography", &[200, 6], 2),
    ("ntt_product", &[4, 3, 2048], 2), ("embedded_atom", &[6], 2), ("felsenstein", &[16, 500], 2),
    ("lindblad", &[60], 10), ("coagulation", &[5000], 10),
    ("pulsar_search", &[4, 360], 1), ("inspiral", &[24, 4000], 1),
    ("phase_locking", &[4, 8, 8, 1500], 1), ("adapter_alignment", &[600, 150], 1),
    ("spot_fit", &[1000, 11], 1), ("docking", &[4, 16, 40], 1), ("water_waves", &[128, 192], 1),
    ("spectral_elements", &[6], 1), ("boosted_trees", &[1000, 100, 8], 1), ("laser_cavity", &[160], 10),
    ("predictive_control", &[64, 60, 150], 40), ("attitude_filter", &[340, 1024], 20),
];

/// `main` is the device that the other sections have run on.
pub fn measure(main: &Device, options: &Options, report: &mut Report) -> Result<()> {
    let parts = options.host_parts(main.backend() == ndcuda::Backend::Cuda);
    if parts.is_empty() {
        return Ok(());
    }
    let device = Device::host()?;
    for part in parts {
        progress(format!("measuring {part}"));
        report.begin(part);
        report.attempt(part, |report| match part {
            HOST_OPERATIONS => operations(&device, report),
            HOST_SMALL => small(&device, report),
            HOST_EXAMPLE => example(report),
            _ => whole_programs(&device, options, report),
        });
    }
    let names = options.peers_among(&[NUMPY, JAX]);
    if !names.is_empty() {
        let python = Python::new(&options.python, &device)?;
        let mut peers = Peers::new(&python, None);
        peers.time_on_host(&names, options.program_runs(), report);
        crate::output::print(format!("a host device beside {}", peers.versions.join(", ")))?;
    }
    Ok(())
}

fn row(work: &str, key: &str, time: timing::Time, result: Fingerprint) -> Row {
    let mut row = Row::new(work, time).with_peers(key, result);
    (row.id, row.kind) = (format!("host {key}"), Kind::Host);
    row
}

/// Times an expression, which is built anew for each call as a user's would be.
fn timed<'a, T: ndcuda::Float>(
    device: &Device,
    (key, work): (&str, &str),
    x: impl Fn() -> Expr<'a, T>,
) -> Result<Row> {
    let [time] = race([ours(device, || x().eval())])?;
    Ok(row(work, key, time, fingerprint(&x().eval()?)?))
}

#[rustfmt::skip]
fn operations(device: &Device, report: &mut Report) -> Result<()> {
    let [a, b, c] = [1, 2, 3].map(|seed| data::real::<f32>(device, &[2048; 2], seed));
    let [x, y] = [1, 2].map(|seed| data::real::<f64>(device, &[1024; 2], seed));
    let [p, q] = [1, 2].map(|seed| data::real::<f32>(device, &[1024; 2], seed));
    let (a, b, c, x, y, p, q) = (a?, b?, c?, x?, y?, p?, q?);
    let z = data::complex::<f64>(device, &[1024; 2], 1)?;
    macro_rules! rows {
        ($($key:literal $work:literal $x:expr;)*) => { $(report.push(timed(device, ($key, $work), || $x)?);)* };
    }
    rows! {
        "add" "`a + b`, 2048² f32" &a + &b;
        "fused" "`a*b + c*2 - a`, 2048² f32" &a * &b + &c * 2.0 - &a;
        "select" "`where(a > 0, a, b)`, 2048² f32" a.greater(0.0).select(&a, &b);
        "exp" "`exp`, 2048² f32" a.exp();
        "sin" "`sin`, 2048² f32" a.sin();
        "log" "`log(x + 1)`, 1024² f64" (&x + 1.0).log();
        "sum" "Sum, 2048² f32" a.sum(Keep(..));
        "sum0" "Sums of columns, 2048² f32" a.sum(0);
        "std1" "Deviations of rows, 1024² f64" x.std(1);
        "max" "Maximum, 2048² f32" a.max(Keep(..));
        "cumsum" "Running sums of rows, 1024² f64" x.cumsum(1);
        "transpose" "Transposed copy, 2048² f32" a.t();
        "slices" "Five-point stencil by slices, 2048² f32"
            a.slice(s![2.., 1..-1]) + a.slice(s![..-2, 1..-1]) + a.slice(s![1..-1, 2..]) + a.slice(s![1..-1, ..-2]);
        "rolls" "Laplacian by rolls, 2048² f32" a.roll(0, 1) + a.roll(0, -1) + a.roll(1, 1) + a.roll(1, -1) - 4.0 * &a;
        "fft" "2-D FFT, 1024² complex f64" z.fft(..);
        "rfft" "2-D real FFT, 2048² f32" a.rfft(..);
        "matmul" "Matrix product, 1024² f32" p.matmul(&q);
        "matmul64" "Matrix product, 1024² f64" x.matmul(&y);
        "sort" "Sorting rows, 1024² f32" p.sort(1);
        "gaussian" "Gaussian filter with σ = 2, 1024² f32" p.gaussian_filter(.., 2.0, Pad::Edge);
        "median" "3×3 median filter, 1024² f32" p.median_filter(.., 3, Pad::Edge);
    }
    // Each library has its own generator, so only the spread of the samples can be compared.
    let mut generator = Generator::new(1);
    let [time] = race([ours(device, || generator.normal::<f32>(device, [1024; 2]))])?;
    let spread = generator.normal::<f32>(device, [1024; 2])?.std(..).item()?.into();
    let result = Fingerprint { projection: spread, norm: 1.0, tolerance: 0.01 };
    report.push(row("Normal samples, 1024² f32", "normal", time, result));
    Ok(())
}

fn small(device: &Device, report: &mut Report) -> Result<()> {
    let [a, b] = [1, 2].map(|seed| data::real::<f32>(device, &[32; 2], seed));
    let (a, b, x) = (a?, b?, data::real::<f64>(device, &[128; 2], 1)?);
    report.push(timed(device, ("small_add", "`a + b`, 32² f32"), || &a + &b)?);
    let fused = || (&x * &x + 1.0).sqrt() * x.sin();
    report.push(timed(device, ("small_fused", "`sqrt(x*x + 1) * sin(x)`, 128² f64"), fused)?);
    report.push(timed(device, ("small_fft", "2-D real FFT, 128² f64"), || x.rfft(..))?);
    let [time] = race([ours(device, || a.sum(..).item())])?;
    let result = Fingerprint { projection: a.sum(..).item()?.into(), norm: 1.0, tolerance: 1e-4 };
    report.push(row("A sum of 32² f32, read on the host", "small_item", time, result));
    Ok(())
}

/// The loop of `examples/multi_gpu_fft.rs`, on two host devices. The time is for each transform.
fn example(report: &mut Report) -> Result<()> {
    const CALLS: usize = 20;
    let devices = Devices::open("host:2")?;
    let x = data::real::<f64>(&devices[0], &[256; 2], 1)?.to_kind(AllocKind::Unified)?;
    let each = |device: &Device| {
        (0..CALLS).try_for_each(|_| x.fft(..).eval_on(device).map(drop))?;
        device.synchronize()
    };
    let [time] = race([runner(|| Ok(devices.par_map(each).map(drop)?), || Ok(()))])?;
    let time = time.scaled(1.0 / (CALLS * devices.len()) as f64);
    let work = "The main example: 2-D FFTs of 256² f64, from two threads";
    report.push(row(work, "example", time, fingerprint(&x.fft(..).eval()?)?));
    Ok(())
}

/// The later sets are a group of their own, as the target is for the first two.
fn whole_programs(device: &Device, options: &Options, report: &mut Report) -> Result<()> {
    for program in programs::all().into_iter().filter(|own| options.runs_on_host(own.name)) {
        let Some(&(name, arguments, steps)) = SIZES.iter().find(|size| size.0 == program.name)
        else {
            progress(format!("  {} is left out, as it has no size for a host", program.name));
            continue;
        };
        let is_first = [programs::GUIDING, programs::NEW].concat().contains(&program.group);
        report.begin(if is_first { HOST_PROGRAMS } else { HOST_LATER });
        let program = program.with_full_size((arguments, steps));
        let run = |_: &mut Report| {
            program.run(Spelling::ByHand, device, Scale::Full, options.program_runs())
        };
        if let Some(outcome) = report.attempt(name, run) {
            report.push(row(name, &program.key(Scale::Full), outcome.step.time, outcome.checksum));
        }
        device.reclaim()?;
    }
    Ok(())
}
