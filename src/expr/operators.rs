//! Rust's operators on arrays, expressions and scalars.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Rem, Shl, Shr, Sub};

use super::maths::{binary, unary};
use super::operand::node;
use super::{Expr, Operand, Place, Promote, ViewMut};
use crate::array::Array;
use crate::element::{Bits, Complex, Element, Integer, Number, Ordered, Real, element_types};
use crate::ir::{Binary, Unary};

/// One operator between one pair of operand types.
macro_rules! between {
    (
        ($trait:ident, $method:ident, $name:literal, $op:ident) [$($generics:tt)*]
        $left:ty, $right:ty => $life:lifetime, $out:ty
    ) => {
        impl<$($generics)*, P: Place> $trait<$right> for $left {
            type Output = Expr<$life, $out, P>;

            #[track_caller]
            fn $method(self, right: $right) -> Self::Output {
                let (x, y) = (node::<P>(self), node::<P>(right));
                Expr::new(binary($name, Binary::$op, x, y))
            }
        }
    };
}

/// A left side that borrows nothing, so that the result has the right side's lifetime.
macro_rules! owned_left {
    ($op:tt [$($g:tt)*] $left:ty, $U:ty => $out:ty) => {
        between!($op [$($g)*] $left, Array<$U, P> => 'static, $out);
        between!($op ['a, $($g)*] $left, &'a Array<$U, P> => 'a, $out);
        between!($op ['a, $($g)*] $left, Expr<'a, $U, P> => 'a, $out);
        between!($op ['a, $($g)*] $left, &Expr<'a, $U, P> => 'a, $out);
        between!($op ['a, $($g)*] $left, &'a ViewMut<'_, $U, P> => 'a, $out);
    };
}

/// Every left side but scalars.
macro_rules! array_left {
    ($op:tt [$($g:tt)*] $U:ty => $out:ty) => {
        array_left!(@ $op ['a, $($g)*, R: Operand<'a, P, Elem = $U>] $out:
            &'a Array<T, P>, Expr<'a, T, P>, &Expr<'a, T, P>, &'a ViewMut<'_, T, P>);
        owned_left!($op [$($g)*] Array<T, P>, $U => $out);
        between!($op [$($g)*] Array<T, P>, $U => 'static, $out);
    };
    (@ $op:tt $generics:tt $out:ty: $($left:ty),*) => {
        $(between!($op $generics $left, R => 'a, $out);)*
    };
}

/// Rust allows a scalar on the left only type by type.
macro_rules! scalar_left {
    ($op:tt; $($dtype:ident: $scalar:ty,)*) => {$(
        owned_left!($op [U: Promote<$scalar>] $scalar, U => U::Output);
    )*};
}

macro_rules! arithmetic {
    ($($op:tt)*) => {$(
        array_left!($op [T: Promote<U>, U: Element] U => T::Output);
        element_types!(integer real => scalar_left!{ $op });
        owned_left!($op [T: Real, U: Promote<Complex<T>>] Complex<T>, U => U::Output);
    )*};
}

arithmetic! {
    (Add, add, "add", Add)
    (Sub, sub, "subtract", Sub)
    (Mul, mul, "multiply", Mul)
    (Div, div, "divide", Div)
}

/// An operator whose sides have one element type.
macro_rules! unmixed {
    ($op:tt [$($bound:tt)*]; $($dtype:ident: $scalar:ty,)*) => {
        array_left!($op [T: $($bound)*] T => T);
        $(unmixed!(@ $op $scalar);)*
    };
    (@ $op:tt $T:ty) => {
        unmixed!(@ $op $T: 'static, Array<$T, P>);
        unmixed!(@ $op $T: 'a, &'a Array<$T, P>);
        unmixed!(@ $op $T: 'a, Expr<'a, $T, P>);
        unmixed!(@ $op $T: 'a, &Expr<'a, $T, P>);
        unmixed!(@ $op $T: 'a, &'a ViewMut<'_, $T, P>);
    };
    (@ $op:tt $T:ty: $life:lifetime, $right:ty) => {
        between!($op ['a] $T, $right => $life, $T);
    };
}

element_types!(integer real => unmixed!{ (Rem, rem, "remainder", Rem) [Number + Ordered] });
element_types!(boolean integer => unmixed!{ (BitAnd, bitand, "and", And) [Bits] });
element_types!(boolean integer => unmixed!{ (BitOr, bitor, "or", Or) [Bits] });
element_types!(boolean integer => unmixed!{ (BitXor, bitxor, "xor", Xor) [Bits] });
element_types!(integer => unmixed!{ (Shl, shl, "shift left", Shl) [Integer] });
element_types!(integer => unmixed!{ (Shr, shr, "shift right", Shr) [Integer] });

macro_rules! prefix {
    ($($life:lifetime, $type:ty;)*) => {$(
        prefix!(@ Neg, neg, Number, $life, $type);
        prefix!(@ Not, not, Bits, $life, $type);
    )*};
    (@ $trait:ident, $method:ident, $bound:ident, $life:lifetime, $type:ty) => {
        impl<'a, T: $bound, P: Place> $trait for $type {
            type Output = Expr<$life, T, P>;

            fn $method(self) -> Self::Output {
                Expr::new(unary(Unary::$trait, Expr::<T, P>::from(self).node))
            }
        }
    };
}

prefix! {
    'static, Array<T, P>;
    'a, &'a Array<T, P>;
    'a, Expr<'a, T, P>;
    'a, &Expr<'a, T, P>;
    'a, &'a ViewMut<'_, T, P>;
}
