//! The types that arrays can hold, and the families that operations are defined on.

mod dtype;
mod table;

use std::fmt::{Debug, Display};

pub(crate) use dtype::{Class, DType, Scalar};
pub use num_complex::Complex;
pub(crate) use table::{element_types, with_type};

pub(crate) mod sealed {
    /// Implemented only for types without padding, for which all-zero bytes are a value.
    pub trait Typed {
        const DTYPE: super::DType;
    }
}

/// A type that arrays can hold: `bool`, `u8`, `i32`, `u32`, `i64`, `u64`, `f32`, `f64`,
/// `Complex<f32>` or `Complex<f64>`.
pub trait Element:
    sealed::Typed + Copy + Default + PartialEq + Debug + Display + Send + Sync + 'static
{
    /// The type of sums and products, as in NumPy: `i64` for `bool` and signed integers, `u64`
    /// for unsigned ones, and the type itself for floats.
    type Sum: Number;

    /// The type of means, as in NumPy: `f64` for `bool` and integers, else the type itself.
    type Mean: Float;
}

/// An element type with arithmetic: all but `bool`.
pub trait Number: Element {
    /// The type of an absolute value: the parts' type for complex numbers, else the type itself.
    type Abs: Number + Ordered;
}

/// An element type with an order: all but the complex ones.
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

pub(crate) fn as_bytes<T: Element>(values: &[T]) -> &[u8] {
    // SAFETY: element types have no padding, so every byte of the slice is initialised.
    unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) }
}
