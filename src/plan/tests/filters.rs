//! The kernels that filters become. They are planned, and not run.

use std::sync::LazyLock;

use crate::graph::{Bindings, Flattener};
use crate::ir::{Abilities, Form, Op, Task};
use crate::prelude::*;

type C32 = Complex<f32>;

fn array<T: Element>(shape: &[usize]) -> Expr<'static, T> {
    static HOST: LazyLock<Device> = LazyLock::new(|| Device::host().unwrap());
    DeviceArray::<T>::new(&HOST, shape).unwrap().into()
}

/// The operations of each filter's kernel, on a device that fuses lengths up to 64.
fn kernels<T: Element>(roots: &[&Expr<T>]) -> Vec<String> {
    let goals = roots.iter().map(|root| (root.node.as_ref().unwrap(), None));
    let mut flattener = Flattener::default();
    flattener.flatten(goals, &mut Bindings::default()).unwrap();
    flattener.graph.abilities = Abilities { transform_bytes: 64 * size_of::<C32>() };
    let plan = crate::plan::plan(&flattener.graph).unwrap();
    let filter = |task: &Task| {
        let Task::Kernel(call) = task else { return None };
        let values = || call.kernel.program.values.iter();
        values().find(|instr| matches!(instr.op, Op::Transform(..)))?;
        assert_eq!((call.kernel.inner, call.kernel.shape.last()), (1, Some(&64)));
        let names = values().filter_map(|instr| match instr.op {
            Op::Transform(Form::Full(direction), ..) => Some(format!("{direction:?}")),
            Op::Transform(Form::FromHalf { .. }, ..) => Some("FromHalf".to_owned()),
            Op::Transform(form, ..) => Some(format!("{form:?}")),
            Op::Unary(op, _) => Some(format!("{op:?}")),
            Op::Binary(op, ..) => Some(format!("{op:?}")),
            Op::Load(_) => Some("Load".to_owned()),
            _ => None,
        });
        Some(names.collect::<Vec<_>>().join(" "))
    };
    plan.steps.iter().filter_map(|step| filter(&step.task)).collect()
}

#[test]
fn a_filter_takes_the_work_around_it() {
    let (x, k) = (array::<f32>(&[3, 64]), array::<C32>(&[64]));
    let y = (x.abs().fft(-1) * &k).ifft(-1);
    assert_eq!(kernels(&[&(y.re() + y.im())]), ["Load Abs Forward Load Mul Inverse Re Im Add"]);
    let y = (x.rfft(-1) * k.slice(s![..33])).irfft(-1, 64) - &x;
    assert_eq!(kernels(&[&y]), ["Load ToHalf Load Mul FromHalf Sub"]);
}

#[test]
fn a_filter_ends_where_others_read() {
    let y = array::<C32>(&[3, 64]).fft(-1).ifft(-1).conj();
    for other in [y.clone(), y.sum(Keep(-1)), y.flip(0), y.exp()] {
        assert_eq!(kernels(&[&y.sin(), &other]), ["Load Forward Inverse Conj"]);
    }
}

#[test]
fn only_spectra_that_nothing_else_needs_are_fused() {
    let spectrum = |rows| array::<C32>(&[rows, 64]).fft(-1);
    let (x, y, row) = (spectrum(6), spectrum(6), spectrum(1));
    let product = &x * &y;
    assert_eq!(kernels(&[&product.ifft(-1)]), ["Load Forward Load Forward Mul Inverse"]);
    assert_eq!(kernels(&[&product.ifft(-1), &y]), ["Load Forward Load Mul Inverse"]);
    assert_eq!(kernels(&[&(&x * row).ifft(-1)]), ["Load Forward Load Mul Inverse"]);
    assert!(kernels(&[&product.ifft(-1), &product]).is_empty());
}

#[test]
fn a_kernel_has_one_inverse() {
    let x = array::<C32>(&[3, 64]);
    let (first, second) = (x.fft(-1).ifft(-1), x.conj().fft(-1));
    let expected = ["Load Forward Inverse Sin", "Load Load Conj Forward Inverse Add"];
    assert_eq!(kernels(&[&(first.sin() + second.ifft(-1))]), expected);
    let expected = ["Load Forward Inverse", "Load Conj Forward Load Mul Inverse"];
    assert_eq!(kernels(&[&(second * first).ifft(-1)]), expected);
}

#[test]
fn other_transforms_are_left_to_the_library() {
    let x = array::<f32>(&[64, 64]);
    let others = [
        x.fft(0).ifft(0).re(),
        x.fft(..).ifft(-1).re(),
        x.ifft(-1).fft(-1).re(),
        x.fft(-1).flip(-1).ifft(-1).re(),
        x.fft(-1).irfft(-1, 64),
        x.cast::<f64>().rfft(-1).cast::<C32>().irfft(-1, 64),
        array::<f32>(&[2, 65]).rfft(-1).irfft(-1, 64),
        array::<f32>(&[2, 32]).rfft(-1).irfft(-1, 32),
    ];
    for (number, other) in others.iter().enumerate() {
        assert!(kernels(&[other]).is_empty(), "{number}");
    }
}
