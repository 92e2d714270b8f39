//! The types that arrays can hold, and the families that operations are defined on.

mod dtype;
mod table;

use std::fmt::{Debug, Display};

pub(crate) use dtype::{Class, DType, Scalar};
pub use half::f16;
pub use num_complex::Complex;
pub(crate) use table::{element_types, with_type};

pub(crate) mod sealed {
    /// Implemented only for types without padding, for which all-zero bytes are a value.
    pub trait Typed {
        const DTYPE: super::DType;
    }
}

/// A type that arrays can hold: `bool`, an integer of 8 to 64 bits, [`f16`](struct@f16), `f32`,
/// `f64`, `Complex<f32>` or `Complex<f64>`.
///
/// `f16` has no arithmetic: [`cast`](crate::Maths::cast) it to compute.
pub trait Element:
    sealed::Typed + Copy + Default + PartialEq + Debug + Display + Send + Sync + 'static
{
    /// The type of sums and products, as in NumPy: `i64` for `bool` and signed integers, `u64`
    /// for unsigned ones, and the type itself for floats. For `f16` it is `f32`.
    type Sum: Number;

    /// The type of means, as in NumPy: `f64` for `bool` and integers, else that of sums.
    type Mean: Float;
}

/// An element type with arithmetic: all but `bool` and `f16`.
pub trait Number: Element {
    /// The type of an absolute value: the parts' type for complex numbers, else the type itself.
    type Abs: Number + Ordered;
}

/// An element type with an order: all but `f16` and the complex ones.
pub trait Ordered: Element + PartialOrd {}

/// An element type with `&`, `|`, `^` and `!`: `bool` and the integers.
pub trait Bits: Ordered {}

/// An integer element type.
pub trait Integer: Number<Abs = Self> + Bits {}

/// A real or complex floating-point element type.
pub trait Float: Number<Sum = Self, Mean = Self, Abs = <Self as Float>::Real> {
    /// The real type of the same precision.
    type Real: Real;
}

/// `f32` or `f64`.
pub trait Real:
    Float<Real = Self> + Ordered + num_traits::Float + num_traits::FloatConst + num_traits::NumAssign
{
    /// The nearest value to `value`, for constants in code that is generic over precision.
    fn of(value: f64) -> Self;
}

macro_rules! ordered {
    (; $($dtype:ident: $type:ty,)*) => {$(
        impl sealed::Typed for $type {
            const DTYPE: DType = DType::$dtype;
        }
        impl Ordered for $type {}
    )*};
}

element_types!(ordered => ordered!{});

macro_rules! elements {
    ($sum:ty, $mean:ty; $($dtype:ident: $type:ty,)*) => {$(
        impl Element for $type {
            type Sum = $sum;
            type Mean = $mean;
        }
    )*};
}

element_types!(boolean signed => elements!{ i64, f64 });
element_types!(unsigned => elements!{ u64, f64 });
element_types!(real => elements!{ Self, Self });
element_types!(stored => elements!{ f32, f32 });

impl sealed::Typed for f16 {
    const DTYPE: DType = DType::F16;
}

impl Bits for bool {}

macro_rules! integers {
    (; $($dtype:ident: $type:ty,)*) => {$(
        impl Number for $type {
            type Abs = Self;
        }
        impl Bits for $type {}
        impl Integer for $type {}
    )*};
}

element_types!(integer => integers!{});

macro_rules! reals {
    (; $($dtype:ident: $type:ty,)*) => {$(
        impl Number for $type {
            type Abs = Self;
        }
        impl Float for $type {
            type Real = Self;
        }
        impl Real for $type {
            fn of(value: f64) -> Self {
                value as $type
            }
        }
    )*};
}

element_types!(real => reals!{});

impl<T: Real> sealed::Typed for Complex<T> {
    const DTYPE: DType = T::DTYPE.complex();
}

impl<T: Real> Element for Complex<T> {
    type Sum = Self;
    type Mean = Self;
}

impl<T: Real> Number for Complex<T> {
    type Abs = T;
}

impl<T: Real> Float for Complex<T> {
    type Real = T;
}

/// The `f16` that is nearest to `value`. `f16::from_f64` rounds twice, and can miss it.
pub(crate) fn nearest_f16(value: f64) -> f16 {
    // An inexact `f32` with an odd last bit is never halfway between two `f16`.
    let single = value as f32;
    let odd = match f64::from(single) {
        _ if single.to_bits() & 1 == 1 => single,
        near if near < value => single.next_up(),
        near if near > value => single.next_down(),
        _ => single,
    };
    f16::from_f32(odd)
}

pub(crate) fn as_bytes<T: Element>(values: &[T]) -> &[u8] {
    // SAFETY: element types have no padding, so every byte of the slice is initialised.
    unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) }
}
