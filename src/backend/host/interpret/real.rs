//! Operations on integers and real floats that Rust lacks, or defines otherwise than NumPy.

use std::f64::consts::TAU;

use super::elementary::{exactly, nearest};
use crate::element::{Real, element_types};

/// A type with an order, in which NaN beats everything.
pub(super) trait Ranked: Copy + PartialOrd {
    const LOWEST: Self;
    const HIGHEST: Self;
    /// NaN, if the type has one.
    const UNORDERED: Self;

    #[inline(always)]
    fn is_unordered(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    /// The greater of the two if `MAX`, or else the lesser.
    #[inline(always)]
    fn extreme<const MAX: bool>(self, other: Self) -> Self {
        let beats = if MAX { self > other } else { self < other };
        if beats | self.is_unordered() { self } else { other }
    }
}

macro_rules! ranked {
    ($lowest:ident, $highest:ident, $unordered:ident; $($dtype:ident: $type:ty,)*) => {$(
        impl Ranked for $type {
            const LOWEST: Self = Self::$lowest;
            const HIGHEST: Self = Self::$highest;
            const UNORDERED: Self = Self::$unordered;
        }
    )*};
}

element_types!(integer => ranked!{ MIN, MAX, MAX });
element_types!(real => ranked!{ NEG_INFINITY, INFINITY, NAN });

/// The quotient rounded down, and the remainder that goes with it.
#[inline]
pub(super) fn signed_divide(a: i64, b: i64) -> (i64, i64) {
    if b == 0 {
        return (0, 0);
    }
    let (quotient, rest) = (a.wrapping_div(b), a.wrapping_rem(b));
    if rest != 0 && (rest < 0) != (b < 0) { (quotient - 1, rest + b) } else { (quotient, rest) }
}

/// Likewise. The quotient comes from the exact remainder, since `a / b` can round up to a whole.
pub(super) fn float_divide<T: Real>(a: T, b: T) -> (T, T) {
    let zero = T::zero();
    let mut rest = a % b;
    if b == zero {
        return (a / b, rest);
    }
    let mut quotient = (a - rest) / b;
    if rest == zero {
        rest = zero.copysign(b);
    } else if (rest < zero) != (b < zero) {
        rest += b;
        quotient -= T::one();
    }
    if quotient == zero {
        return (zero.copysign(a / b), rest);
    }
    let floor = quotient.floor();
    (if quotient - floor > T::of(0.5) { floor + T::one() } else { floor }, rest)
}

/// The power modulo 2⁶⁴, whose low bits are the wrapped power in any narrower type.
pub(super) fn unsigned_pow(mut base: u64, mut exponent: u64) -> u64 {
    let mut power: u64 = 1;
    while exponent != 0 {
        if exponent & 1 == 1 {
            power = power.wrapping_mul(base);
        }
        base = base.wrapping_mul(base);
        exponent >>= 1;
    }
    power
}

pub(super) fn signed_pow(base: i64, exponent: i64) -> i64 {
    if exponent < 0 && base.unsigned_abs() != 1 {
        return 0;
    }
    unsigned_pow(base as u64, exponent.unsigned_abs()) as i64
}

pub(super) fn log_add_exp(a: f64, b: f64) -> f64 {
    // Equal infinities have no difference.
    if a == b { a + std::f64::consts::LN_2 } else { a.max(b) + (-(a - b).abs()).exp().ln_1p() }
}

/// The power series for small `x`, and else the asymptotic one. Both have only positive terms.
pub(super) fn bessel_i0(x: f64) -> f64 {
    let (x, mut term, mut sum, mut k) = (x.abs(), 1.0, 1.0, 0.0_f64);
    let is_small = x < 20.0;
    while term > sum * f64::EPSILON / 4.0 {
        k += 1.0;
        term *= if is_small { (x / (2.0 * k)).powi(2) } else { (k - 0.5).powi(2) / (2.0 * k * x) };
        sum += term;
    }
    match x {
        _ if is_small => sum,
        f64::INFINITY => x,
        // The whole exponential would overflow before the result does.
        _ => (x / 2.0).exp() * (sum / (TAU.sqrt() * x.sqrt())) * (x / 2.0).exp(),
    }
}

/// Whether [`small_divide`] takes these.
#[inline(always)]
pub(super) fn are_small(a: i64, b: i64) -> bool {
    (a.unsigned_abs() | b.unsigned_abs()) < 1 << 50
}

/// What [`signed_divide`] gives, by a division of floats, which is vectorised. A quotient of such
/// numbers is too far from the next whole number to be rounded up to it.
#[inline(always)]
pub(super) fn small_divide(a: i64, b: i64) -> (i64, i64) {
    let quotient = nearest((exactly(a) / exactly(b)).floor()).1;
    if b == 0 { (0, 0) } else { (quotient, a.wrapping_sub(quotient.wrapping_mul(b))) }
}

/// Whether [`near_divide`] takes these: the quotient's whole part is exact, and the divisor finite.
#[inline(always)]
pub(super) fn are_near<T: Real>(a: T, b: T) -> bool {
    ((a / b).abs() < T::of(0.25) / T::epsilon()) & b.is_finite()
}

/// What [`float_divide`] gives, without a call. The fused multiply-add makes the remainder exact.
#[inline(always)]
pub(super) fn near_divide<T: Real>(a: T, b: T) -> (T, T) {
    let (zero, whole) = (T::zero(), (a / b).floor());
    let rest = num_traits::Float::mul_add(-whole, b, a);
    let is_over = (rest != zero) & ((rest < zero) != (b < zero));
    if is_over { (whole - T::one(), rest + b) } else { (whole, rest.copysign(b)) }
}
