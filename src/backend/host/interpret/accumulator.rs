//! What each reduction keeps while it runs.

use std::marker::PhantomData;

use super::elementary::exp;
use super::real::Ranked;
use crate::element::{Complex, Real, element_types};

pub(super) trait Accumulator: Copy {
    type Value: Copy;
    const EMPTY: Self;

    fn add(self, value: Self::Value) -> Self;
    fn result(self) -> Self::Value;

    /// Takes in all that `other` has.
    #[inline(always)]
    fn merge(self, other: Self) -> Self {
        self.add(other.result())
    }
}

#[derive(Clone, Copy)]
pub(super) struct WrappingSum<T>(T);

#[derive(Clone, Copy)]
pub(super) struct Product<T>(T);

/// Implements [`Accumulator`] for a wrapper of one value.
macro_rules! plain {
    ($name:ident, $empty:expr, |$total:ident, $value:ident| $next:expr; $($dtype:ident: $type:ty,)*) => {$(
        impl Accumulator for $name<$type> {
            type Value = $type;
            const EMPTY: Self = Self($empty);

            #[inline(always)]
            fn add(self, $value: $type) -> Self {
                let $total = self.0;
                Self($next)
            }

            #[inline(always)]
            fn result(self) -> $type {
                self.0
            }
        }
    )*};
}

element_types!(unsigned => plain!{ WrappingSum, 0, |total, value| total.wrapping_add(value) });
element_types!(unsigned => plain!{ Product, 1, |total, value| total.wrapping_mul(value) });
element_types!(real => plain!{ Product, 1.0, |total, value| total * value });
element_types!(complex => plain!{ Product, Complex::new(1.0, 0.0), |total, value| total * value });

/// A type with the accumulator that sums it.
pub(super) trait Summed {
    type Sum: Accumulator;
}

macro_rules! wrapping {
    (; $($dtype:ident: $type:ty,)*) => {$(
        impl Summed for $type {
            type Sum = WrappingSum<Self>;
        }
    )*};
}

element_types!(unsigned => wrapping!{});

impl Summed for f32 {
    type Sum = WideSum;
}

impl Summed for f64 {
    type Sum = CompensatedSum;
}

impl<T: Summed> Summed for Complex<T> {
    type Sum = Parts<T::Sum>;
}

/// The greatest value so far if `MAX`, or else the least.
#[derive(Clone, Copy)]
pub(super) struct Best<T, const MAX: bool>(pub T);

impl<T: Ranked, const MAX: bool> Accumulator for Best<T, MAX> {
    type Value = T;
    const EMPTY: Self = Self(if MAX { T::LOWEST } else { T::HIGHEST });

    #[inline(always)]
    fn add(self, value: T) -> Self {
        // Nothing beats a NaN that is kept. If the second choice were `value` too, the compiler would
        // join both, and could not use the one instruction that makes the first.
        let beats = if MAX { value > self.0 } else { value < self.0 };
        let best = if beats { value } else { self.0 };
        Self(if value.is_unordered() { T::UNORDERED } else { best })
    }

    #[inline(always)]
    fn result(self) -> T {
        self.0
    }
}

/// A sum of `f32`, kept with 29 bits to spare.
#[derive(Clone, Copy)]
pub(super) struct WideSum(f64);

impl Accumulator for WideSum {
    type Value = f32;
    const EMPTY: Self = Self(0.0);

    #[inline(always)]
    fn add(self, value: f32) -> Self {
        Self(self.0 + f64::from(value))
    }

    #[inline(always)]
    fn result(self) -> f32 {
        self.0 as f32
    }

    #[inline(always)]
    fn merge(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

/// The rounded sum, and exactly what rounding took from it (Knuth).
#[inline(always)]
pub(super) fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let from_b = sum - a;
    (sum, (a - (sum - from_b)) + (b - from_b))
}

/// A sum of `f64`, with what rounding has lost kept beside it.
#[derive(Clone, Copy)]
pub(super) struct CompensatedSum {
    sum: f64,
    lost: f64,
}

impl Accumulator for CompensatedSum {
    type Value = f64;
    const EMPTY: Self = Self { sum: 0.0, lost: 0.0 };

    #[inline(always)]
    fn add(self, value: f64) -> Self {
        let (sum, lost) = two_sum(self.sum, value);
        Self { sum, lost: self.lost + lost }
    }

    #[inline(always)]
    fn result(self) -> f64 {
        // An infinite sum makes the loss NaN, and is right without it.
        if self.lost.is_finite() { self.sum + self.lost } else { self.sum }
    }

    #[inline(always)]
    fn merge(self, other: Self) -> Self {
        Self { sum: self.sum, lost: self.lost + other.lost }.add(other.sum)
    }
}

/// A sum of complex numbers, part by part.
#[derive(Clone, Copy)]
pub(super) struct Parts<A>(A, A);

impl<A: Accumulator> Accumulator for Parts<A> {
    type Value = Complex<A::Value>;
    const EMPTY: Self = Self(A::EMPTY, A::EMPTY);

    #[inline(always)]
    fn add(self, value: Self::Value) -> Self {
        Self(self.0.add(value.re), self.1.add(value.im))
    }

    #[inline(always)]
    fn result(self) -> Self::Value {
        Complex::new(self.0.result(), self.1.result())
    }

    #[inline(always)]
    fn merge(self, other: Self) -> Self {
        Self(self.0.merge(other.0), self.1.merge(other.1))
    }
}

/// A sum of exponentials, as a multiple of `exp(top)`. See [`Fold::SumExp`](crate::ir::Fold::SumExp).
#[derive(Clone, Copy)]
pub(super) struct Exponentials<T> {
    top: f64,
    sum: CompensatedSum,
    part: PhantomData<T>,
}

impl<T: Real + Into<f64>> Accumulator for Exponentials<T> {
    type Value = Complex<T>;
    const EMPTY: Self =
        Self { top: f64::NEG_INFINITY, sum: CompensatedSum::EMPTY, part: PhantomData };

    #[inline(always)]
    fn add(self, value: Complex<T>) -> Self {
        let sum = CompensatedSum::EMPTY.add(value.im.into());
        self.merge(Self { top: value.re.into(), sum, ..self })
    }

    fn result(self) -> Complex<T> {
        Complex::new(T::of(self.top), T::of(self.sum.result()))
    }

    #[inline(always)]
    fn merge(self, other: Self) -> Self {
        // Each number is chosen by itself, as the compiler does not vectorise a choice of structures.
        let rises = other.top > self.top + 1.0;
        let [top, lower] = ordered(rises, self.top, other.top);
        let [sum, scaled_sum] = ordered(rises, self.sum.sum, other.sum.sum);
        let [lost, scaled_lost] = ordered(rises, self.sum.lost, other.sum.lost);
        let factor = exp::<T>(if lower == top { 0.0 } else { lower - top });
        let scaled = CompensatedSum { sum: scaled_sum, lost: scaled_lost }.result() * factor;
        Self { top, sum: CompensatedSum { sum, lost }.add(scaled), ..self }
    }
}

#[inline(always)]
fn ordered(is_swapped: bool, a: f64, b: f64) -> [f64; 2] {
    [if is_swapped { b } else { a }, if is_swapped { a } else { b }]
}
