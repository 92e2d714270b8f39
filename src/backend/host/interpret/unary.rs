//! The routines of operations on one value.

use std::f64::consts::{LOG10_E, PI};

use libm::Libm;

use super::block::{BlockRoutine, each};
use super::complex::{self, narrow, widen};
use super::elementary as quick;
use super::real::bessel_i0;
use crate::element::{Class, Complex, DType, with_type};
use crate::ir::Unary;

pub(super) fn routine(op: Unary, dtype: DType) -> Option<BlockRoutine> {
    match dtype.class() {
        Class::Bool => (op == Unary::Not).then_some(each!(|a: u8| a ^ 1)),
        Class::Unsigned | Class::Signed => integer(op, dtype),
        Class::Real => real(op, dtype),
        Class::Complex => complex(op, dtype),
    }
}

fn integer(op: Unary, dtype: DType) -> Option<BlockRoutine> {
    let signed = with_type!(dtype, T in signed => match op {
        Unary::Abs => Some(each!(|a: T| a.wrapping_abs())),
        Unary::Sign => Some(each!(|a: T| a.signum())),
        _ => None,
    });
    signed.or(with_type!(dtype.unsigned(), T in unsigned => match op {
        Unary::Neg => Some(each!(|a: T| a.wrapping_neg())),
        Unary::Not => Some(each!(|a: T| !a)),
        Unary::CountOnes => Some(each!(|a: T| a.count_ones() as T)),
        Unary::Abs => Some(each!(|a: T| a)),
        Unary::Sign => Some(each!(|a: T| T::from(a != 0))),
        _ => None,
    }))
}

#[allow(clippy::unnecessary_cast)]
fn real(op: Unary, dtype: DType) -> Option<BlockRoutine> {
    /// A function of `x`, which is the argument in double precision, with the method that takes the
    /// arguments outside its domain.
    macro_rules! wide {
        (|$x:ident| $quick:expr) => {
            each!(|a: T| { let $x = a as f64; $quick as T })
        };
        (|$x:ident| where $domain:expr => $quick:expr, else $method:ident) => {
            each!(|a: T| where { let $x = a as f64; $domain } => { let $x = a as f64; $quick as T }, else a.$method())
        };
    }
    with_type!(dtype, T in real => Some(match op {
        Unary::Neg => each!(|a: T| -a),
        Unary::Abs => each!(|a: T| a.abs()),
        Unary::Sign => each!(|a: T| if a == 0.0 { 0.0 } else { a.signum() }),
        Unary::Not | Unary::CountOnes => return None,
        Unary::Sqrt => each!(|a: T| a.sqrt()),
        Unary::Rsqrt => each!(|a: T| a.sqrt().recip()),
        Unary::Exp => wide!(|x| quick::exp::<T>(x)),
        Unary::Expm1 => wide!(|x| where quick::is_moderate(x) => quick::expm1::<T>(x), else exp_m1),
        Unary::Log => wide!(|x| where quick::is_positive(x) => quick::ln::<T>(x), else ln),
        Unary::Log1p => wide!(|x| where quick::is_positive(1.0 + x) => quick::ln_1p::<T>(x), else ln_1p),
        Unary::Log2 => wide!(|x| where quick::is_positive(x) => quick::log2::<T>(x), else log2),
        // Only single precision has digits to spare, so that powers of ten give whole numbers.
        Unary::Log10 if dtype == DType::F64 => each!(scalar |a: f64| a.log10()),
        Unary::Log10 => each!(|a: f32| where quick::is_positive(a as _)
            => (quick::ln::<f32>(a as _) * LOG10_E) as f32, else a.log10()),
        Unary::Sin => wide!(|x| where quick::is_angle(x) => quick::sin_cos::<T>(x).0, else sin),
        Unary::Cos => wide!(|x| where quick::is_angle(x) => quick::sin_cos::<T>(x).1, else cos),
        Unary::Tan => wide!(|x| where quick::is_angle(x) => quick::tan::<T>(x), else tan),
        Unary::Asin => wide!(|x| quick::atan2::<T>(x, quick::other_side(x))),
        Unary::Acos => wide!(|x| quick::atan2::<T>(quick::other_side(x), x)),
        Unary::Atan => wide!(|x| where quick::is_point(x, 1.0) => quick::atan2::<T>(x, 1.0), else atan),
        Unary::Sinh => wide!(|x| where quick::is_moderate(x) => quick::sinh::<T>(x), else sinh),
        Unary::Cosh => wide!(|x| where quick::is_moderate(x) => quick::cosh(x), else cosh),
        Unary::Tanh => wide!(|x| quick::tanh::<T>(x)),
        // The standard library's formulas for these three overflow or lose digits.
        Unary::Asinh => each!(scalar |a: T| Libm::<T>::asinh(a)),
        Unary::Acosh => each!(scalar |a: T| if a < 1.0 { T::NAN } else { Libm::<T>::acosh(a) }),
        Unary::Atanh => each!(scalar |a: T| Libm::<T>::atanh(a)),
        Unary::Erf => each!(scalar |a: T| Libm::<T>::erf(a)),
        Unary::Erfc => each!(scalar |a: T| Libm::<T>::erfc(a)),
        Unary::I0 => each!(scalar |a: T| bessel_i0(a as _) as T),
        Unary::Round => each!(|a: T| a.round_ties_even()),
        Unary::Conj | Unary::Re => each!(|a: T| a),
        Unary::Im => each!(|_a: T| T::default()),
        Unary::Arg => wide!(|x| (if x.is_nan() { x } else if x.is_sign_negative() { PI } else { 0.0 })),
        Unary::NormSqr => each!(|a: T| a * a),
        Unary::Floor => each!(|a: T| a.floor()),
        Unary::Ceil => each!(|a: T| a.ceil()),
        Unary::Trunc => each!(|a: T| a.trunc()),
        Unary::Exponent => each!(scalar |a: T| if a.is_finite() { Libm::<T>::frexp(a).1 as T } else { 0.0 }),
        Unary::SignBit => each!(|a: T| u8::from(a.is_sign_negative())),
        Unary::IsNan => each!(|a: T| u8::from(a.is_nan())),
        Unary::IsInf => each!(|a: T| u8::from(a.is_infinite())),
        Unary::IsFinite => each!(|a: T| u8::from(a.is_finite())),
    }))
}

fn complex(op: Unary, dtype: DType) -> Option<BlockRoutine> {
    macro_rules! wide {
        ($function:ident) => {
            each!(scalar |z: Complex<T>| narrow::<T>(complex::$function(widen(z))))
        };
    }
    with_type!(dtype.real(), T in real => Some(match op {
        Unary::Neg => each!(|z: Complex<T>| Complex::new(-z.re, -z.im)),
        Unary::Abs => each!(|z: Complex<T>| where quick::is_point(z.im as _, z.re as _)
            => quick::hypot(z.im as _, z.re as _) as T, else z.re.hypot(z.im)),
        Unary::Sign => wide!(sign),
        Unary::Sqrt => wide!(sqrt),
        Unary::Exp => each!(|z: Complex<T>| where quick::is_moderate(z.re as _) & quick::is_angle(z.im as _) => {
            let (sin, cos) = quick::sin_cos::<T>(z.im as _);
            narrow::<T>(Complex::new(cos, sin) * quick::exp::<T>(z.re as _))
        }, else narrow::<T>(complex::exp(widen(z)))),
        Unary::Expm1 => wide!(expm1),
        Unary::Log => wide!(log),
        Unary::Log1p => wide!(log1p),
        Unary::Log2 => wide!(log2),
        Unary::Log10 => wide!(log10),
        Unary::Sin => wide!(sin),
        Unary::Cos => wide!(cos),
        Unary::Tan => wide!(tan),
        Unary::Asin => wide!(asin),
        Unary::Acos => wide!(acos),
        Unary::Atan => wide!(atan),
        Unary::Sinh => wide!(sinh),
        Unary::Cosh => wide!(cosh),
        Unary::Tanh => wide!(tanh),
        Unary::Asinh => wide!(asinh),
        Unary::Acosh => wide!(acosh),
        Unary::Atanh => wide!(atanh),
        Unary::Round => {
            each!(|z: Complex<T>| Complex::new(z.re.round_ties_even(), z.im.round_ties_even()))
        }
        // Lowering has a way of its own.
        Unary::Conj => return None,
        Unary::Re => each!(|z: Complex<T>| z.re),
        Unary::Im => each!(|z: Complex<T>| z.im),
        Unary::Arg => each!(|z: Complex<T>| where quick::is_point(z.im as _, z.re as _)
            => quick::atan2::<T>(z.im as _, z.re as _) as T, else z.im.atan2(z.re)),
        Unary::NormSqr => each!(|z: Complex<T>| z.re * z.re + z.im * z.im),
        Unary::IsNan => each!(|z: Complex<T>| u8::from(z.re.is_nan() || z.im.is_nan())),
        Unary::IsInf => each!(|z: Complex<T>| u8::from(z.re.is_infinite() || z.im.is_infinite())),
        Unary::IsFinite => each!(|z: Complex<T>| u8::from(z.re.is_finite() && z.im.is_finite())),
        Unary::Not | Unary::Floor | Unary::Ceil | Unary::Trunc | Unary::Exponent | Unary::SignBit => return None,
        Unary::CountOnes | Unary::Rsqrt | Unary::Erf | Unary::Erfc | Unary::I0 => return None,
    }))
}
