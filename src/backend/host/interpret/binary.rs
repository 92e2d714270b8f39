//! The routines of operations on two values of one type.

use libm::Libm;

use super::block::{BlockRoutine, each, in_registers};
use super::complex::{self, narrow, widen};
use super::elementary as quick;
use super::random;
use super::real::{self, Ranked};
use crate::element::{Class, Complex, DType, Real, with_type};
use crate::ir::Binary;

pub(super) fn routine(op: Binary, dtype: DType) -> Option<BlockRoutine> {
    match (op, dtype) {
        (Binary::Min | Binary::Max | Binary::Lt | Binary::Le, _) => ordered(op, dtype),
        (Binary::Eq | Binary::Ne | Binary::And | Binary::Or | Binary::Xor, DType::Bool) => {
            bits(op, DType::U8)
        }
        (Binary::MulHigh, DType::U64) => {
            Some(each!(scalar |a: u64, b: u64| ((u128::from(a) * u128::from(b)) >> 64) as u64))
        }
        (_, DType::U64) if op.draw().is_some() => random::routine(op),
        _ => match dtype.class() {
            Class::Bool => None,
            Class::Unsigned | Class::Signed => bits(op, dtype).or(integer(op, dtype)),
            Class::Real => float(op, dtype),
            Class::Complex => complex(op, dtype),
        },
    }
}

/// The routine that applies `first` to two inputs, and then `second` to that and a third input, which
/// is on the left if `is_swapped`. It rounds after each, as two routines would.
pub(super) fn pair(
    first: Binary,
    second: Binary,
    is_swapped: bool,
    dtype: DType,
) -> Option<BlockRoutine> {
    macro_rules! then {
        (|$a:ident, $b:ident| $first:expr) => {
            match second {
                Binary::Add => each!(|$a: T, $b: T, c: T| $first + c),
                Binary::Mul => each!(|$a: T, $b: T, c: T| $first * c),
                Binary::Sub if is_swapped => each!(|$a: T, $b: T, c: T| c - $first),
                Binary::Sub => each!(|$a: T, $b: T, c: T| $first - c),
                _ => return None,
            }
        };
    }
    with_type!(dtype, T in real => Some(match first {
        Binary::Add => then!(|a, b| a + b),
        Binary::Sub => then!(|a, b| a - b),
        Binary::Mul => then!(|a, b| a * b),
        Binary::Weigh if second == Binary::Add => each!(|a: T, b: T, c: T| weigh(a, b) + c),
        _ => return None,
    }))
}

/// The product of a complex number and a real one. As in NumPy the real one has an imaginary part of
/// zero, which decides the signs of zeros and spreads NaN.
pub(super) fn scale(dtype: DType) -> Option<BlockRoutine> {
    with_type!(dtype.real(), T in real => Some(each!(|z: Complex<T>, a: T| {
        Complex::new(z.re * a - z.im * 0.0, z.im * a + z.re * 0.0)
    })))
}

/// The exclusive or of the bits of two complex numbers.
pub(super) fn flip_bits(dtype: DType) -> Option<BlockRoutine> {
    match dtype {
        DType::C64 => Some(each!(|a: [u64; 2], b: [u64; 2]| [a[0] ^ b[0], a[1] ^ b[1]])),
        _ => bits(Binary::Xor, DType::U64),
    }
}

#[inline(always)]
fn weigh<T: Real>(value: T, weight: T) -> T {
    if weight == T::zero() { weight } else { value * weight }
}

fn ordered(op: Binary, dtype: DType) -> Option<BlockRoutine> {
    with_type!(in_registers(dtype), T in integer real => Some(match op {
        Binary::Min => each!(|a: T, b: T| a.extreme::<false>(b)),
        Binary::Max => each!(|a: T, b: T| a.extreme::<true>(b)),
        Binary::Lt => each!(|a: T, b: T| u8::from(a < b)),
        Binary::Le => each!(|a: T, b: T| u8::from(a <= b)),
        _ => return None,
    }))
}

/// The integer operations to which a sign makes no difference.
fn bits(op: Binary, dtype: DType) -> Option<BlockRoutine> {
    with_type!(dtype.unsigned(), T in unsigned => Some(match op {
        Binary::Add => each!(|a: T, b: T| a.wrapping_add(b)),
        Binary::Sub => each!(|a: T, b: T| a.wrapping_sub(b)),
        Binary::Mul => each!(|a: T, b: T| a.wrapping_mul(b)),
        Binary::Eq => each!(|a: T, b: T| u8::from(a == b)),
        Binary::Ne => each!(|a: T, b: T| u8::from(a != b)),
        Binary::And => each!(|a: T, b: T| a & b),
        Binary::Or => each!(|a: T, b: T| a | b),
        Binary::Xor => each!(|a: T, b: T| a ^ b),
        Binary::Shl => each!(|a: T, b: T| if b < T::BITS as T { a << b } else { 0 }),
        _ => return None,
    }))
}

fn integer(op: Binary, dtype: DType) -> Option<BlockRoutine> {
    macro_rules! dividing {
        ($part:tt, |$a:ident, $b:ident| $slow:expr) => {
            // A `u64` that is negative as an `i64` is not small.
            each!(|$a: T, $b: T| where size_of::<T>() < 8
                    || real::are_small($a as _, $b as _) & (T::MIN != 0 || ($a | $b) as i64 >= 0)
                => real::small_divide($a as _, $b as _).$part as T, else $slow)
        };
    }
    let unsigned = with_type!(dtype, T in unsigned => Some(match op {
        Binary::Div | Binary::FloorDiv => dividing!(0, |a, b| a.checked_div(b).unwrap_or(0)),
        Binary::Rem => dividing!(1, |a, b| a.checked_rem(b).unwrap_or(0)),
        Binary::Pow => each!(scalar |a: T, b: T| real::unsigned_pow(a as _, b as _) as T),
        Binary::Shr => each!(|a: T, b: T| if b < T::BITS as T { a >> b } else { 0 }),
        _ => return None,
    }));
    unsigned.or(with_type!(dtype, T in signed => Some(match op {
        Binary::Div | Binary::FloorDiv => dividing!(0, |a, b| real::signed_divide(a as _, b as _).0 as T),
        Binary::Rem => dividing!(1, |a, b| real::signed_divide(a as _, b as _).1 as T),
        Binary::Pow => each!(scalar |a: T, b: T| real::signed_pow(a as _, b as _) as T),
        Binary::Shr => each!(|a: T, b: T| a >> (b as u64).min(u64::from(T::BITS - 1))),
        _ => return None,
    })))
}

#[allow(clippy::unnecessary_cast)]
fn float(op: Binary, dtype: DType) -> Option<BlockRoutine> {
    with_type!(dtype, T in real => Some(match op {
        Binary::Add => each!(|a: T, b: T| a + b),
        Binary::Sub => each!(|a: T, b: T| a - b),
        Binary::Mul => each!(|a: T, b: T| a * b),
        Binary::Weigh => each!(|a: T, b: T| weigh(a, b)),
        Binary::Div => each!(|a: T, b: T| a / b),
        // Only single precision has digits to spare for the product in the exponent.
        Binary::Pow if dtype == DType::F64 => each!(scalar |a: f64, b: f64| a.powf(b)),
        Binary::Pow => each!(|a: f32, b: f32| where quick::is_positive(a as _) & b.is_finite()
            => quick::exp::<f32>(quick::ln::<f64>(a as _) * b as f64) as f32, else a.powf(b)),
        Binary::FloorDiv => each!(|a: T, b: T| where real::are_near(a, b)
            => real::near_divide(a, b).0, else real::float_divide(a, b).0),
        Binary::Rem => each!(|a: T, b: T| where real::are_near(a, b)
            => real::near_divide(a, b).1, else real::float_divide(a, b).1),
        Binary::Eq => each!(|a: T, b: T| u8::from(a == b)),
        Binary::Ne => each!(|a: T, b: T| u8::from(a != b)),
        Binary::Atan2 => each!(|a: T, b: T| where quick::is_point(a as _, b as _)
            => quick::atan2::<T>(a as _, b as _) as T, else a.atan2(b)),
        Binary::Hypot => each!(|a: T, b: T| where quick::is_point(a as _, b as _)
            => quick::hypot(a as _, b as _) as T, else a.hypot(b)),
        Binary::CopySign => each!(|a: T, b: T| a.copysign(b)),
        Binary::NextAfter => each!(scalar |a: T, b: T| Libm::<T>::nextafter(a, b)),
        Binary::Ldexp => each!(scalar |a: T, b: T| Libm::<T>::ldexp(a, b as i32)),
        Binary::LogAddExp => each!(scalar |a: T, b: T| real::log_add_exp(a as _, b as _) as T),
        // The compiler vectorises a shift of integers, but not a pair of floats.
        Binary::Complex if dtype == DType::F32 && cfg!(target_endian = "little") => {
            each!(|a: u32, b: u32| u64::from(a) | u64::from(b) << 32)
        }
        Binary::Complex => each!(|a: T, b: T| Complex::new(a, b)),
        _ => return None,
    }))
}

fn complex(op: Binary, dtype: DType) -> Option<BlockRoutine> {
    with_type!(dtype.real(), T in real => {
        type Z = Complex<T>;
        Some(match op {
            Binary::Add => each!(|a: Z, b: Z| a + b),
            Binary::Sub => each!(|a: Z, b: Z| a - b),
            Binary::Mul => each!(|a: Z, b: Z| a * b),
            Binary::Weigh => each!(|a: Z, b: Z| if b == Z::default() { b } else { a * b }),
            Binary::Div => each!(|a: Z, b: Z| where complex::are_ordinary(widen(a), widen(b))
                => narrow::<T>(complex::smith(widen(a), widen(b))),
                else narrow::<T>(complex::divide(widen(a), widen(b)))),
            Binary::Pow => each!(scalar |a: Z, b: Z| narrow::<T>(complex::pow(widen(a), widen(b)))),
            Binary::Eq => each!(|a: Z, b: Z| u8::from(a == b)),
            Binary::Ne => each!(|a: Z, b: Z| u8::from(a != b)),
            _ => return None,
        })
    })
}
