//! The routines that change a value's type.

use super::block::{Routine, each, in_registers};
use crate::element::{Complex, DType, with_type};

/// `None` if the cast has to go through the type of a complex number's parts.
#[allow(clippy::unnecessary_cast)]
pub(super) fn routine(from: DType, to: DType) -> Option<Routine> {
    if from.is_complex() {
        return with_type!(from.real(), T in real => match to {
            DType::Bool => Some(each!(|z: Complex<T>| u8::from(z.re != 0.0 || z.im != 0.0))),
            DType::C32 => Some(each!(|z: Complex<T>| Complex::new(z.re as f32, z.im as f32))),
            DType::C64 => Some(each!(|z: Complex<T>| Complex::new(z.re as f64, z.im as f64))),
            _ if to == from.real() => Some(each!(|z: Complex<T>| z.re)),
            _ => None,
        });
    }
    if to == from.complex() && to.is_complex() {
        return with_type!(from, T in real => {
            Some(each!(|x: T| Complex::<T>::new(x, 0.0)))
        });
    }
    with_type!(in_registers(from), T in integer real => match to {
        DType::Bool => Some(each!(|x: T| u8::from(x != 0 as T))),
        _ => with_type!(to, R in integer real => Some(each!(|x: T| x as R))),
    })
}
