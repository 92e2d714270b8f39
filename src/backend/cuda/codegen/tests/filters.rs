//! Sample filters, and how they reach their operands.

use super::super::variant::Width;
use super::super::{abilities, schedule};
use super::HOPPER;
use super::case::Case;
use crate::element::{DType, Scalar};
use crate::ir::{Binary, Direction, Form, Op, Output};

/// `inverse(forward(x) * k)`, or another operation, on three rows whose samples are `step` apart.
/// The case has no memory.
pub fn filter(signal: DType, len: usize, step: isize, op: Option<Binary>) -> Case {
    let mut case = Case::new(format!("{len} of {signal:?}, {step} apart, {op:?}"), &[3, len], 1);
    let [forward, inverse] = match signal.is_complex() {
        true => [Direction::Forward, Direction::Inverse].map(Form::Full),
        false => [Form::ToHalf, Form::FromHalf { len }],
    };
    let (complex, row) = (signal.complex(), len as isize);
    let [x, k, to] =
        [[row * step, step], [row / 2 + 1, 1], [row, 1]].map(|by| case.operand(0, &by));
    let (x, k) = (case.push(Op::Load(x), signal), case.push(Op::Load(k), complex));
    let spectrum = case.push(Op::Transform(forward, x, None), complex);
    let filtered = case.push(Op::Binary(op.unwrap_or(Binary::Mul), spectrum, k), complex);
    let scale = case.scalar(Scalar::real(signal, 0.5));
    let value = case.push(Op::Transform(inverse, filtered, Some(scale)), signal);
    case.output(Output::Store { value, to });
    case
}

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for signal in [DType::F32, DType::F64, DType::C32, DType::C64] {
        let lengths = (0..20)
            .map(|bits| 1 << bits)
            .filter(|&len| abilities(&HOPPER).fuses_transforms(signal, len));
        cases.extend(lengths.map(|len| filter(signal, len, 1, None)));
        // Offsets that need 64 bits, and a stage too heavy to be inlined.
        cases.push(filter(signal, 256, -(1 << 30), Some(Binary::Pow)));
    }
    cases
}

#[test]
fn only_samples_have_to_be_aligned_in_pairs() {
    let packed = |base, step| {
        let mut kernel = filter(DType::F32, 64, step, None).kernel;
        kernel.operands[0].base = base;
        let variant = schedule(&kernel, &HOPPER).variant;
        [0, 2].map(|slot| variant.reach(slot).width != Width::Single)
    };
    assert_eq!(packed(8, 1), [true, true]);
    assert_eq!(packed(4, 1), [false, true]);
    assert_eq!(packed(8, 2), [false, true]);
}
