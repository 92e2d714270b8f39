//! Your own CUDA kernel among built-in work: steps of the heat equation, on every GPU.
//!
//!     cargo run --release --example custom_kernel

use std::process::ExitCode;

use ndcuda::prelude::*;
use ndcuda::{Backend, Grid, Module, Result};

const SIDE: usize = 2048;
const STEPS: u32 = 100;
const RATE: f32 = 0.2;

/// `old` has a border of one cell around the cells of `next`.
const SOURCE: &str = r#"
extern "C" __global__ void diffuse(
    ndcuda::Strided<const float> old, ndcuda::Strided<float> next, float rate
) {
    int row = blockIdx.y * blockDim.y + threadIdx.y;
    int column = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= next.shape[0] || column >= next.shape[1]) return;
    float here = old(row + 1, column + 1);
    float around = old(row, column + 1) + old(row + 2, column + 1)
        + old(row + 1, column) + old(row + 1, column + 2);
    next(row, column) = here + rate * (around - 4 * here);
}
"#;

type Plate = DeviceArray<f32>;

fn with_kernel(module: &Module, old: &Plate, next: &mut Plate) -> Result<()> {
    let grid = Grid::new([SIDE.div_ceil(32), SIDE.div_ceil(8), 1], [32, 8, 1]);
    // The first view is read and the second written, which is all that ordering needs to know.
    let arguments = (old.view(), next.slice_mut(s![1..-1, 1..-1])?, RATE);
    // SAFETY: the arguments have the kernel's types, and `old` has the border that it reads.
    unsafe { module.launch(old.device(), "diffuse", grid, arguments) }
}

fn with_expression(old: &Plate, next: &mut Plate) -> Result<()> {
    let at = |row, column| old.slice(s![row..row + SIDE, column..column + SIDE]);
    let (here, around) = (at(1, 1), at(0, 1) + at(2, 1) + at(1, 0) + at(1, 2));
    next.slice_mut(s![1..-1, 1..-1])?.assign(&here + RATE * (around - 4.0 * &here))
}

/// Heats one edge of a cold plate, and prints how long a step takes.
fn simulate(
    device: &Device,
    label: &str,
    step: impl Fn(&Plate, &mut Plate) -> Result<()>,
) -> Result<Plate> {
    let mut old = Plate::new(device, [SIDE + 2, SIDE + 2])?;
    old.index_axis_mut(0, 0)?.fill(1.0)?;
    let mut next = old.to_device(device)?;
    // The first step compiles, so it is kept out of the time.
    step(&old, &mut next)?;
    let ((), time) = device.time(|| {
        (0..STEPS).try_for_each(|_| {
            std::mem::swap(&mut old, &mut next);
            step(&old, &mut next)
        })
    })?;
    println!("{device}: {label} takes {:.1?} a step", time / STEPS);
    Ok(next)
}

fn run() -> Result<bool> {
    let module = Module::from_source(SOURCE);
    let mut agree = true;
    for device in &Devices::all()? {
        if device.backend() != Backend::Cuda {
            eprintln!("{device} cannot run CUDA code. The `devices` example says what is missing.");
            return Ok(false);
        }
        let custom = simulate(device, "the kernel", |old, next| with_kernel(&module, old, next))?;
        let built_in = simulate(device, "the expression", with_expression)?;
        let difference = (&custom - &built_in).abs().max(..).item()?;
        println!("{device}: they differ by at most {difference:e}");
        agree &= difference < 1e-5;
    }
    Ok(agree)
}

fn main() -> ExitCode {
    // End quietly if the output is a pipe that has been closed.
    sigpipe::reset();
    match run().inspect_err(|error| eprintln!("error: {error}")) {
        Ok(true) => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    }
}
