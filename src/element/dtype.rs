//! Element types and values at run time.

use std::fmt;

use bytemuck::pod_read_unaligned;

use super::{Element, element_types, with_type};

/// Which sort of number an element type is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Bool,
    Unsigned,
    Signed,
    Real,
    Complex,
}

macro_rules! declare {
    (; $($variant:ident: $type:ty,)+) => {
        /// An element type. Everything below the public API is written once, against this.
        ///
        /// `Bool` is one byte: kernels read any non-zero byte as true, and write only 0 and 1.
        /// `C32` is two `f32`, and `C64` two `f64`. `F16` is only moved, selected and cast.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum DType {
            $($variant,)+
        }

        impl DType {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant,)+];

            pub(crate) const fn size(self) -> usize {
                match self {
                    $(Self::$variant => size_of::<$type>(),)+
                }
            }
        }
    };
}

element_types!(all => declare!{});

/// The pattern that matches the listed types.
macro_rules! any_of {
    (; $($variant:ident: $type:ty,)+) => {
        $(DType::$variant)|+
    };
}

impl DType {
    pub(crate) const fn class(self) -> Class {
        match self {
            element_types!(boolean => any_of!{}) => Class::Bool,
            element_types!(unsigned => any_of!{}) => Class::Unsigned,
            element_types!(signed => any_of!{}) => Class::Signed,
            element_types!(real stored => any_of!{}) => Class::Real,
            element_types!(complex => any_of!{}) => Class::Complex,
        }
    }

    /// The type of this class and size, if there is one.
    pub(crate) const fn of(class: Class, size: usize) -> Option<Self> {
        let mut at = 0;
        while at < Self::ALL.len() {
            let dtype = Self::ALL[at];
            if dtype.class() as u8 == class as u8 && dtype.size() == size {
                return Some(dtype);
            }
            at += 1;
        }
        None
    }

    pub(crate) const fn is_complex(self) -> bool {
        matches!(self.class(), Class::Complex)
    }

    /// Real or complex floating point.
    pub(crate) const fn is_float(self) -> bool {
        matches!(self.class(), Class::Real | Class::Complex)
    }

    /// The type of a complex number's parts; any other type is its own.
    pub(crate) const fn real(self) -> Self {
        match self {
            Self::C32 => Self::F32,
            Self::C64 => Self::F64,
            other => other,
        }
    }

    /// The complex type of a real one's precision; any other type is its own.
    pub(crate) const fn complex(self) -> Self {
        match self {
            Self::F32 => Self::C32,
            Self::F64 => Self::C64,
            other => other,
        }
    }

    /// The unsigned type with the bits of `bool` or of an integer; a float is its own.
    pub(crate) fn unsigned(self) -> Self {
        Self::of(Class::Unsigned, self.size()).filter(|_| !self.is_float()).unwrap_or(self)
    }

    /// The least and the greatest value of `bool` or of an integer type.
    pub(crate) fn bounds(self) -> Option<(i128, i128)> {
        let integer = with_type!(self, T in integer => Some((T::MIN.into(), T::MAX.into())));
        integer.or((self == Self::Bool).then_some((0, 1)))
    }
}

/// The type's name in Rust.
impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bits = 8 * self.size();
        f.pad(&match self.class() {
            Class::Bool => "bool".to_owned(),
            Class::Unsigned => format!("u{bits}"),
            Class::Signed => format!("i{bits}"),
            Class::Real => format!("f{bits}"),
            Class::Complex => format!("Complex<{}>", self.real()),
        })
    }
}

/// One value of any element type, in its memory representation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Scalar {
    pub dtype: DType,
    bytes: [u8; 16],
}

impl Scalar {
    pub fn new<T: Element>(value: T) -> Self {
        let mut bytes = [0; 16];
        bytes[..size_of::<T>()].copy_from_slice(super::as_bytes(&[value]));
        Self { dtype: T::DTYPE, bytes }
    }

    pub fn zero(dtype: DType) -> Self {
        Self { dtype, bytes: [0; 16] }
    }

    /// The 1 of a type that has arithmetic.
    pub fn one(dtype: DType) -> Self {
        let one = with_type!(dtype.real(), T in integer real => Some(Self::new(1 as T)));
        Self { dtype, ..one.expect("the type has arithmetic") }
    }

    /// `value` in the real type of the precision of `dtype`, which is a float type.
    pub fn real(dtype: DType, value: f64) -> Self {
        #[allow(clippy::unnecessary_cast)]
        let scalar = with_type!(dtype.real(), T in real => Some(Self::new(value as T)));
        scalar.expect("only a float type has a precision")
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.dtype.size()]
    }

    /// The bytes, followed by zeros.
    pub fn padded(&self) -> &[u8; 16] {
        &self.bytes
    }

    /// The value of an integer, or of a `bool` as 0 or 1.
    pub fn to_integer(self) -> Option<i128> {
        let dtype = if self.dtype == DType::Bool { DType::U8 } else { self.dtype };
        with_type!(dtype, T in integer => Some(pod_read_unaligned::<T>(self.bytes()).into()))
    }

    /// The value of a real float.
    #[allow(clippy::useless_conversion)]
    pub fn to_real(self) -> Option<f64> {
        with_type!(self.dtype, T in real => Some(pod_read_unaligned::<T>(self.bytes()).into()))
    }
}
