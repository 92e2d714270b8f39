//! The routines that change a value's type.

use super::block::{BlockRoutine, each, in_registers};
use crate::element::{Complex, DType, f16, nearest_f16, with_type};

/// The type that a cast with no routine of its own goes through.
pub(super) fn halfway(from: DType, to: DType) -> DType {
    match (from, to) {
        _ if from.is_complex() => from.real(),
        // It holds every `f16`, and every integer that is not too large for one.
        _ => DType::F32,
    }
}

/// `None` if the cast has to go through [`halfway`]. None makes a real number complex.
#[allow(clippy::unnecessary_cast)]
pub(super) fn routine(from: DType, to: DType) -> Option<BlockRoutine> {
    if from.is_complex() {
        return with_type!(from.real(), T in real => match to {
            DType::Bool => Some(each!(|z: Complex<T>| u8::from(z.re != 0.0 || z.im != 0.0))),
            DType::C32 => Some(each!(|z: Complex<T>| Complex::new(z.re as f32, z.im as f32))),
            DType::C64 => Some(each!(|z: Complex<T>| Complex::new(z.re as f64, z.im as f64))),
            _ if to == from.real() => Some(each!(|z: Complex<T>| z.re)),
            _ => None,
        });
    }
    match (from, to) {
        (DType::F16, DType::F32) => return Some(each!(scalar |x: f16| x.to_f32())),
        (DType::F16, DType::F64) => return Some(each!(scalar |x: f16| x.to_f64())),
        (DType::F32, DType::F16) => return Some(each!(scalar |x: f32| f16::from_f32(x))),
        (DType::F64, DType::F16) => return Some(each!(scalar |x: f64| nearest_f16(x))),
        _ => {}
    }
    let real = with_type!(from, T in real => {
        with_type!(to, R in integer => Some(each!(|x: T| {
            // This is `x as R`, which the compiler does not vectorise.
            let (is_low, is_high) = (x <= R::MIN as T, x >= R::MAX as T);
            // SAFETY: the number is finite, and lies within the range of `R`.
            let cut: R = unsafe { if is_low | is_high | x.is_nan() { 0.0 } else { x }.to_int_unchecked() };
            if is_low { R::MIN } else if is_high { R::MAX } else { cut }
        })))
    });
    // Between integers, the sign of the result's type makes no difference to its bits.
    let integer = with_type!(in_registers(from), T in integer => {
        with_type!(to.unsigned(), R in unsigned => Some(each!(|x: T| x as R)))
    });
    with_type!(in_registers(from), T in integer real => match to {
        DType::Bool => Some(each!(|x: T| u8::from(x != 0 as T))),
        _ => with_type!(to, R in real => Some(each!(|x: T| x as R))).or(real).or(integer),
    })
}
