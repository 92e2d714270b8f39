//! The kernels of sample transforms fit each generation of GPU, and compile for it.

use rayon::prelude::*;

use super::super::variant::{Chaining, KernelKind};
use super::super::{Launches, Target, schedule, source};
use super::HOPPER;
use crate::backend::cuda::nvrtc::compile;
use crate::backend::cuda::tuning::{Speeds, tuning};
use crate::ir::{Kernel, Task};
use crate::plan::tests::passes::{array, plan_for};
use crate::prelude::*;

type C32 = Complex<f32>;
type C64 = Complex<f64>;

/// Each compute capability, with the KiB of shared memory that NVIDIA's guide gives for a block.
const GPUS: [(u32, usize); 7] =
    [(70, 96), (75, 64), (80, 163), (86, 99), (90, 227), (100, 227), (120, 99)];

fn gpus() -> impl DoubleEndedIterator<Item = Target> + ExactSizeIterator {
    GPUS.into_iter().map(|(architecture, kib)| Target {
        architecture,
        shared_bytes: kib << 10,
        cache_bytes: 4 << 20,
        ..HOPPER
    })
}

fn kernels<T: Element>(root: Expr<T>, target: &Target) -> Vec<(Kernel, Launches)> {
    let steps = plan_for(&[&root], tuning(target, Speeds::HOPPER)).steps.into_iter();
    let kernels =
        steps.filter_map(
            |step| if let Task::Kernel(call) = step.task { Some(call.kernel) } else { None },
        );
    let kernels = kernels.filter(|kernel| !kernel.program.passes.is_empty());
    kernels.map(|kernel| (kernel.clone(), schedule(&kernel, target))).collect()
}

fn filters(len: usize, target: &Target) -> Vec<(Kernel, Launches)> {
    let (rows, columns) = (array::<f32>(&[9, 2 * len]), array::<C64>(&[len, 9]));
    let rows = kernels((rows.rfft(1) * 2.0).irfft(1, 2 * len), target);
    rows.into_iter().chain(kernels(columns.fft(0).conj().ifft(0), target)).collect()
}

/// Between them, these have every kind of stage, output and chaining.
fn forms(target: &Target) -> Vec<(Kernel, Launches)> {
    let (frames, rows) = (array::<f32>(&[7, 105]), array::<i32>(&[7]));
    let (planes, images) = (array::<f64>(&[300, 48, 48]), array::<C32>(&[16, 150, 200]));
    let spectrum = (&frames - frames.mean(Keep(1))).gather([rows]).fft(1);
    let all = [
        kernels((&frames - frames.mean(Keep(1))).rfft(1).abs().argmax(1), target),
        kernels(spectrum.fftshift(1).pow(&frames.cast::<C32>()).sum(1), target),
        kernels(
            planes.rfft([1, 2]).irfft([1, 2], 48).slice(s![.., 1.., 2..40]).greater(0.0),
            target,
        ),
        kernels(images.fft([1, 2]), target),
        kernels(
            array::<C32>(&[1, 64])
                .broadcast([1 << 26, 64])
                .indices(0)
                .cast::<f32>()
                .broadcast([1 << 26, 64])
                .pad([(0, 0), (0, 6)], Pad::Constant(1.0))
                .fft(1),
            target,
        ),
    ];
    all.concat()
}

#[test]
fn every_length_fits_every_gpu() {
    let is_smooth = |len: &usize| 210_u128.pow(15).is_multiple_of(*len as u128);
    for target in gpus().take(2).chain([HOPPER]) {
        for len in (30..=16384).filter(is_smooth).step_by(3) {
            for (_, launches) in filters(len, &target) {
                let launch = launches.list().unwrap()[0];
                assert!(
                    launch.shared_bytes <= target.shared_bytes && launch.block[0] <= 1024,
                    "{len}: {launch:?}"
                );
            }
        }
    }
}

#[test]
fn the_samples_have_every_link() {
    let chaining = |(_, launches): (Kernel, Launches)| match launches.variant.kind {
        KernelKind::Fft { chaining, .. } => chaining,
        kind => panic!("{kind:?}"),
    };
    let links: Vec<_> = forms(&gpus().next().unwrap()).into_iter().map(chaining).collect();
    assert!(
        [Chaining::Alone, Chaining::OneBlock, Chaining::Tickets]
            .iter()
            .all(|chaining| links.contains(chaining)),
        "{links:?}"
    );
}

/// The longest filters of each GPU, and every form on the first.
fn compile_for(targets: impl Iterator<Item = Target>) {
    let cases = targets.enumerate().flat_map(|(number, target)| {
        let longest =
            1 << (tuning(&target, Speeds::HOPPER).tile_bytes as usize / size_of::<C64>()).ilog2();
        let mut own = filters(longest, &target);
        own.extend(if number == 0 { forms(&target) } else { Vec::new() });
        own.into_iter().map(move |(kernel, launches)| (source(&kernel.program, &launches), target))
    });
    let cases: Vec<_> = cases.collect();
    assert!(cases.len() >= 7);
    cases.par_iter().for_each(|(source, target)| {
        if let Err(failure) = compile(source, target) {
            panic!("{target:?}: {failure:?}");
        }
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_passes_for_turing_and_later() {
    compile_for(gpus().skip(1).rev());
}

#[test]
#[ignore = "needs the NVRTC of CUDA 12"]
fn passes_for_volta_compile() {
    compile_for(gpus().take(1));
}
