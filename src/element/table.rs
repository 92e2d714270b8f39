//! The one list of element types. Code for each type is made from it, a family at a time.

/// Calls `$then! { $args; Variant: type, … }` with the element types of some families.
///
/// The families are `boolean`, `unsigned`, `signed`, `real`, `complex` and `stored`, which has no
/// arithmetic, and the unions `integer`, `float`, `ordered` and `all`. For example,
/// `element_types!(real => show!{x})` is `show! { x; F32: f32, F64: f64, }`.
macro_rules! element_types {
    ($($family:ident)+ => $($then:ident)::+ ! $args:tt) => {
        $crate::element::element_types! { @ [$($family)+] [] [$($then)::+] $args }
    };
    (@ [] [$($found:tt)*] [$($then:tt)+] { $($args:tt)* }) => {
        $($then)+! { $($args)*; $($found)* }
    };

    (@ [boolean $($rest:ident)*] [$($found:tt)*] $($call:tt)+) => {
        $crate::element::element_types! { @ [$($rest)*] [$($found)* Bool: bool,] $($call)+ }
    };
    (@ [unsigned $($rest:ident)*] [$($found:tt)*] $($call:tt)+) => {
        $crate::element::element_types! {
            @ [$($rest)*] [$($found)* U8: u8, U16: u16, U32: u32, U64: u64,] $($call)+
        }
    };
    (@ [signed $($rest:ident)*] [$($found:tt)*] $($call:tt)+) => {
        $crate::element::element_types! {
            @ [$($rest)*] [$($found)* I8: i8, I16: i16, I32: i32, I64: i64,] $($call)+
        }
    };
    (@ [real $($rest:ident)*] [$($found:tt)*] $($call:tt)+) => {
        $crate::element::element_types! { @ [$($rest)*] [$($found)* F32: f32, F64: f64,] $($call)+ }
    };
    (@ [complex $($rest:ident)*] [$($found:tt)*] $($call:tt)+) => {
        $crate::element::element_types! {
            @ [$($rest)*] [$($found)* C32: $crate::Complex<f32>, C64: $crate::Complex<f64>,] $($call)+
        }
    };
    (@ [stored $($rest:ident)*] [$($found:tt)*] $($call:tt)+) => {
        $crate::element::element_types! { @ [$($rest)*] [$($found)* F16: $crate::f16,] $($call)+ }
    };

    (@ [integer $($rest:ident)*] $($call:tt)+) => {
        $crate::element::element_types! { @ [unsigned signed $($rest)*] $($call)+ }
    };
    (@ [float $($rest:ident)*] $($call:tt)+) => {
        $crate::element::element_types! { @ [real complex $($rest)*] $($call)+ }
    };
    (@ [ordered $($rest:ident)*] $($call:tt)+) => {
        $crate::element::element_types! { @ [boolean integer real $($rest)*] $($call)+ }
    };
    (@ [all $($rest:ident)*] $($call:tt)+) => {
        $crate::element::element_types! { @ [ordered complex stored $($rest)*] $($call)+ }
    };
}

/// Evaluates an `Option` with `$name` standing for the Rust type of a [`DType`](super::DType) in
/// some families, and gives `None` for the other types.
///
/// `with_type!(dtype, T in signed real => Some(size_of::<T>()))`
macro_rules! with_type {
    ($dtype:expr, $name:ident in $($family:ident)+ => $body:expr) => {
        $crate::element::element_types!(
            $($family)+ => crate::element::with_type! { @ $dtype, $name, $body }
        )
    };
    (@ $dtype:expr, $name:ident, $body:expr; $($variant:ident: $type:ty,)+) => {
        match $dtype {
            $($crate::element::DType::$variant => {
                #[allow(dead_code)]
                type $name = $type;
                $body
            })+
            #[allow(unreachable_patterns)]
            _ => None,
        }
    };
}

pub(crate) use {element_types, with_type};
