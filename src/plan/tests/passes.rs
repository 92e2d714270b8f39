//! The kernels that transforms become on a large GPU. They are planned, and not run.

use std::sync::LazyLock;

use crate::graph::{Bindings, Flattener};
use crate::ir::{Op, Plan, Task, Tuning};
use crate::prelude::*;

type C32 = Complex<f32>;

pub fn array<T: Element>(shape: &[usize]) -> Expr<'static, T> {
    static HOST: LazyLock<Device> = LazyLock::new(|| Device::host().unwrap());
    DeviceArray::<T>::new(&HOST, shape).unwrap().into()
}

pub fn plan_for<T: Element>(roots: &[&Expr<T>], tuning: Tuning) -> Plan {
    let goals = roots.iter().map(|root| (root.node.as_ref().unwrap(), None));
    let mut flattener = Flattener::default();
    flattener.flatten(goals, &mut Bindings::default());
    flattener.graph.tuning = tuning;
    crate::plan::plan(&flattener.graph).unwrap()
}

fn plan<T: Element>(roots: &[&Expr<T>], cache_bytes: u32) -> Plan {
    plan_for(roots, Tuning { cache_bytes, ..Tuning::h100() })
}

/// Each step, with the transforms and the number of lines of each of its passes.
fn describe(plan: &Plan) -> String {
    let step = |task: &Task| match task {
        Task::Kernel(call) if !call.kernel.program.passes.is_empty() => {
            let passes = call.kernel.program.passes.iter().enumerate().map(|(number, pass)| {
                let names =
                    pass.values.clone().filter_map(|value| match call.kernel.program.op(value) {
                        Op::Transform(form, ..) => Some(form.name()),
                        Op::Folded(fold, _) => Some(fold.name()),
                        _ => None,
                    });
                let lines =
                    call.kernel.pass_shape(number).iter().product::<usize>() / pass.line.len;
                format!("{} x{lines}", names.collect::<Vec<_>>().join(" "))
            });
            passes.collect::<Vec<_>>().join(" + ")
        }
        Task::Kernel(_) => "kernel".to_owned(),
        Task::Fft { .. } => "library".to_owned(),
        _ => "other".to_owned(),
    };
    plan.steps.iter().map(|own| step(&own.task)).collect::<Vec<_>>().join(", ")
}

fn steps<T: Element>(roots: &[&Expr<T>]) -> String {
    describe(&plan(roots, 50 << 20))
}

#[test]
fn a_convolution_takes_three_passes_in_two_dimensions_and_five_in_three() {
    let (x, k) = (array::<f32>(&[60, 48]), array::<C32>(&[60, 25]));
    let y = (x.abs().rfft(..) * &k).irfft(.., 48) - &x;
    assert_eq!(steps(&[&y]), "rfft x60, fft ifft x25, irfft x60");
    let x = array::<C32>(&[6, 7, 10]);
    assert_eq!(
        steps(&[&(x.fft(..) * &x).ifft(..)]),
        "fft x42, fft x60, fft ifft x70, ifft x60, ifft x42"
    );
}

#[test]
fn several_fields_go_into_a_product_and_out_of_it() {
    let (w, k) = (array::<C32>(&[32, 17]), array::<f32>(&[17]));
    let [u, v, a, b] = [1.0, 2.0, 3.0, 4.0].map(|by| (&w * (&k + by)).irfft(.., 32));
    let expected = "ifft ifft ifft ifft x17, irfft irfft irfft irfft rfft x32, fft x17";
    assert_eq!(steps(&[&((u * a + v * b).rfft(..) - &w)]), expected);

    let fields = array::<C32>(&[3, 16, 9]).irfft([1, 2], 16);
    let products = [0, 1].map(|i| fields.index_axis(0, i) * fields.index_axis(0, 2));
    assert_eq!(
        steps(&[&stack(0, products).rfft([1, 2])]),
        "ifft x27, irfft irfft rfft irfft rfft x16, fft x18"
    );
}

#[test]
fn passes_share_a_kernel_only_if_it_can_hold_their_lines() {
    let runge_kutta = |len: usize| {
        let (w, k) = (array::<C32>(&[len, 9]), array::<f32>(&[9]));
        let rate = |w: &Expr<'static, C32>| {
            let [u, v] = [1.0, 2.0].map(|by| (w * (&k + by)).irfft(.., 16));
            -(u * v).rfft(..) * &k - &k * w
        };
        let a = rate(&w);
        let tuning = Tuning { composes_transforms: false, ..Tuning::h100() };
        describe(&plan_for(&[&(&w + &a + rate(&(&w + &a * 0.5)))], tuning))
            .replace(" x9", "")
            .replace(&format!(" x{len}"), "")
    };
    let [first, rows] = ["ifft ifft", "irfft irfft rfft"];
    assert_eq!(runge_kutta(1024), format!("{first}, {rows}, fft ifft ifft, {rows}, fft"));
    assert_eq!(runge_kutta(4096), format!("{first}, {rows}, fft, ifft ifft, {rows}, fft"));
}

#[test]
fn lines_of_padding_and_cropped_lines_are_skipped() {
    let (x, k) = (array::<f32>(&[20, 30]), array::<C32>(&[40, 31]));
    let y = (x.rfft(Fft::over(..).lengths([40, 60])) * k).irfft(.., 60);
    assert_eq!(steps(&[&y.slice(s![5..25, 3..33])]), "rfft x20, fft ifft x31, irfft x20");
}

#[test]
fn a_cropped_transform_reads_whole_lines() {
    let x = array::<C32>(&[24, 500, 2000]);
    let weighted = (&x * x.norm_sqr().sum(0).exp()).fft(2);
    assert_eq!(steps(&[&weighted.slice(s![.., .., ..35])]), "kernel, fft x12000");
}

#[test]
fn a_lone_long_line_is_spread_over_blocks() {
    let x = array::<Complex<f64>>(&[8192]);
    assert_eq!(steps(&[&(x.fft(0) * &x).ifft(0)]), "fft x128, fft ifft x64, ifft x128");
}

#[test]
fn shifts_gathers_reductions_and_slices_join_a_pass() {
    let (x, rows) = (array::<C32>(&[32, 64]), array::<i32>(&[8]));
    assert_eq!(steps(&[&x.ifftshift(..).fft(..).fftshift(..).abs()]), "fft x32, fft x64");
    assert_eq!(
        steps(&[&(x.fft(..).fftshift(..) * &x).ifftshift(..).ifft(..)]),
        "fft x32, fft ifft x64, ifft x32"
    );
    assert_eq!(steps(&[&x.gather([rows]).fft(1)]), "other, fft x8, other");
    assert_eq!(steps(&[&x.fft(1).norm_sqr().max(1)]), "fft x32");
    assert_eq!(steps(&[&x.ifft(..).norm_sqr().argmax(..)]), "ifft x64, ifft x32, kernel");
    assert_eq!(steps(&[&(x.re() - x.re().mean(Keep(1))).rfft(1)]), "sum rfft x32");
    let spectrum = x.fft(0);
    assert_eq!(steps(&[&spectrum.slice(s![..16, ..]), &spectrum.slice(s![16.., ..])]), "fft x64");
}

#[test]
fn no_line_is_transformed_twice() {
    let x = array::<C32>(&[8, 64]);
    let (spectrum, row) = (x.fft(1), array::<C32>(&[1, 256]).fft(1));
    assert_eq!(steps(&[&(&spectrum * spectrum.flip(1))]), "fft x8, kernel");
    assert_eq!(steps(&[&(array::<C32>(&[6, 256]).fft(1) * row).ifft(1)]), "fft x1, fft ifft x6");
    assert_eq!(steps(&[&spectrum.ifft(1), &spectrum]), "fft ifft x8");
    assert_eq!(steps(&[&spectrum.fft(1)]), "fft x8, fft x8");
}

#[test]
fn the_library_gets_only_what_it_does_faster() {
    assert_eq!(steps(&[&array::<C32>(&[16, 22]).fft(..)]), "fft x16, fft x22");
    assert_eq!(steps(&[&array::<C32>(&[64, 100_003]).fft(..)]), "library, fft x100003");
    assert_eq!(steps(&[&array::<f32>(&[100_003, 64]).rfft(..)]), "rfft x100003, library");
    assert_eq!(steps(&[&array::<C32>(&[4, 8]).fft(..)]), "library");
    // A long line is composed if there is work to fuse, and so is a small array of a prime length.
    let long = array::<C32>(&[128, 1 << 16]);
    assert_eq!(steps(&[&array::<C32>(&[1 << 24]).fft(0)]), "library");
    assert!(!steps(&[&(long.fft(1) * &long).ifft(1).abs().max(1)]).contains("library"));
    assert_eq!(steps(&[&array::<C32>(&[16, 131]).fft(1).abs()]), "fft x1, fft ifft x16");
}

#[test]
fn passes_are_chained_if_their_planes_fit_the_cache() {
    let x = array::<C32>(&[24, 128, 128]);
    let y = (x.fft([1, 2]) * &x).ifft([1, 2]);
    assert_eq!(describe(&plan(&[&y], 4 << 20)), "fft x3072 + fft ifft x3072 + ifft x3072");
    for cache in [1 << 18, 1 << 24] {
        assert_eq!(describe(&plan(&[&y], cache)), "fft x3072, fft ifft x3072, ifft x3072");
    }
    assert_eq!(describe(&plan(&[&x.fft(..)], 2 << 20)), "fft x3072 + fft x3072, fft x16384");
    // A plane of the second pass would need another of the first.
    let y = x.fft(2).flip(0).fft(1);
    assert_eq!(describe(&plan(&[&y], 2 << 20)), "fft x3072, fft x3072");
}
