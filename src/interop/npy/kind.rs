//! NumPy's names for the element types.

use std::fmt;

pub(super) use crate::element::Class;
use crate::element::DType;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct NpyType {
    /// NumPy's type string, without the byte order.
    pub code: &'static str,
    /// NumPy's name.
    pub name: &'static str,
    pub class: Class,
    pub size: usize,
    /// The element type with the same representation.
    pub dtype: DType,
}

const fn kind(code: &'static str, name: &'static str, class: Class, size: usize) -> NpyType {
    NpyType { code, name, class, size, dtype: DType::of(class, size).expect("arrays hold it") }
}

const KINDS: [NpyType; 14] = [
    kind("b1", "bool", Class::Bool, 1),
    kind("i1", "int8", Class::Signed, 1),
    kind("i2", "int16", Class::Signed, 2),
    kind("i4", "int32", Class::Signed, 4),
    kind("i8", "int64", Class::Signed, 8),
    kind("u1", "uint8", Class::Unsigned, 1),
    kind("u2", "uint16", Class::Unsigned, 2),
    kind("u4", "uint32", Class::Unsigned, 4),
    kind("u8", "uint64", Class::Unsigned, 8),
    kind("f2", "float16", Class::Real, 2),
    kind("f4", "float32", Class::Real, 4),
    kind("f8", "float64", Class::Real, 8),
    kind("c8", "complex64", Class::Complex, 8),
    kind("c16", "complex128", Class::Complex, 16),
];

impl NpyType {
    pub fn of(dtype: DType) -> Self {
        let found = KINDS.into_iter().find(|kind| kind.dtype == dtype);
        found.expect("NumPy has every element type")
    }

    /// The kind that a type string names, and whether its bytes are in the other order than this
    /// machine's.
    pub fn parse(descr: &str) -> Result<(Self, bool), String> {
        let code = descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(descr);
        let swapped = descr.starts_with(if cfg!(target_endian = "little") { '>' } else { '<' });
        // NumPy never writes these, but reads them, so other programs do write them.
        let code = match code {
            "?" => "b1",
            "B" => "u1",
            "f" => "f4",
            "d" => "f8",
            code => code,
        };
        if let Some(kind) = KINDS.into_iter().find(|kind| [kind.code, kind.name].contains(&code)) {
            return Ok((kind, swapped));
        }
        let what = match code.as_bytes() {
            [b'O', ..] => "pickled Python objects",
            [b'U', ..] => "Unicode strings",
            [b'S', ..] => "byte strings",
            [b'V', ..] => "raw bytes",
            [b'M', ..] => "dates (datetime64)",
            [b'm', ..] => "durations (timedelta64)",
            b"f12" | b"f16" | b"c24" | b"c32" => "long doubles",
            _ => "an unknown type",
        };
        Err(format!("it holds {what} ({descr:?}), which arrays cannot hold"))
    }

    /// The bytes of one number, of which a complex element has two.
    pub fn part_size(self) -> usize {
        if self.class == Class::Complex { self.size / 2 } else { self.size }
    }
}

/// Both names, as `complex64` and `Complex<f64>` are easily taken for one type.
impl fmt::Display for NpyType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.dtype {
            DType::Bool => f.write_str(self.name),
            dtype => write!(f, "{} ({dtype})", self.name),
        }
    }
}
