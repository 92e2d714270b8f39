//! What comes before a file's elements: a magic string, a version, and a Python dictionary.

use std::io::Read;

use py_literal::Value;

use super::FileOrigin;
use super::kind::NpyType;
use crate::element::DType;
use crate::error::Result;
use crate::layout::{self, Dims, MAX_RANK};

const MAGIC: &[u8] = b"\x93NUMPY";
/// The most that a version 1 header can have.
const MAX_LEN: usize = u16::MAX as usize;
/// The most that the parser is given, blanks apart. A header for `MAX_RANK` axes needs under 1000.
const MAX_PRINTED: usize = 2048;
/// The parser recurses, and backtracks at each level. A numeric array's header has two.
const MAX_DEPTH: usize = 4;

#[derive(Clone, Debug)]
pub(super) struct Header {
    pub kind: NpyType,
    /// Whether the bytes are in the other order than this machine's.
    pub swapped: bool,
    pub fortran: bool,
    pub shape: Dims,
}

impl Header {
    /// Reads the header of a file of `size` bytes, and checks that the elements are all there.
    pub fn read(reader: &mut dyn Read, size: u64, origin: &FileOrigin) -> Result<Self> {
        let mut start = Vec::new();
        reader.take(8).read_to_end(&mut start).map_err(|error| origin.io(error))?;
        let width = match start.strip_prefix(MAGIC) {
            Some([1, 0]) => 2,
            Some([2 | 3, 0]) => 4,
            Some([major, minor]) => {
                let reason = format!("format version {major}.{minor} is not 1.0, 2.0 or 3.0");
                return Err(origin.invalid(reason));
            }
            _ => return Err(origin.invalid(not_npy(&start))),
        };
        let mut len = [0; 4];
        reader.read_exact(&mut len[..width]).map_err(|error| origin.io(error))?;
        let len = u32::from_le_bytes(len) as usize;
        if len > MAX_LEN {
            let reason = format!("its header of {len} bytes is over the limit of {MAX_LEN}");
            return Err(origin.invalid(reason));
        }
        let mut text = vec![0; len];
        reader.read_exact(&mut text).map_err(|error| origin.io(error))?;
        let header = Self::parse(&text).map_err(|reason| origin.invalid(reason))?;

        let (Self { kind, shape, .. }, held) =
            (&header, size.saturating_sub((start.len() + width + len) as u64));
        layout::check_shape(origin.op, shape, DType::U8).map_err(|_| {
            origin.invalid(format!("shape {shape:?} is over the limit of 2^60 elements"))
        })?;
        let needed = layout::count(shape) as u128 * kind.size as u128;
        if needed > held.into() {
            return Err(origin.invalid(format!(
                "it is cut off: shape {shape:?} of {kind} needs {needed} bytes, but only {held} \
                 follow the header"
            )));
        }
        Ok(header)
    }

    fn parse(text: &[u8]) -> Result<Self, String> {
        let text = simplified(text)?;
        let Ok(Value::Dict(entries)) = text.parse() else {
            return Err(format!("its header is not a Python dictionary: {:?}", excerpt(&text)));
        };
        let entry = |name: &str| {
            let named = |key: &Value| key.as_string().is_some_and(|key| key == name);
            let found = entries.iter().rfind(|(key, _)| named(key)).map(|(_, value)| value);
            found.ok_or_else(|| format!("its header has no '{name}'"))
        };
        let wrong =
            |name: &str| format!("'{name}' is not valid in its header {:?}", excerpt(&text));
        let (kind, swapped) = match entry("descr")? {
            Value::String(descr) => NpyType::parse(&excerpt(descr))?,
            Value::List(_) => return Err(structured(&text)),
            _ => return Err(wrong("descr")),
        };
        let fortran = entry("fortran_order")?.as_boolean().ok_or_else(|| wrong("fortran_order"))?;
        let lengths = entry("shape")?.as_tuple().ok_or_else(|| wrong("shape"))?;
        if lengths.len() > MAX_RANK {
            return Err(format!("{} axes are more than the limit of {MAX_RANK}", lengths.len()));
        }
        let shape = lengths.iter().map(|len| usize::try_from(len.as_integer()?).ok());
        let shape = shape.collect::<Option<_>>().ok_or_else(|| wrong("shape"))?;
        Ok(Self { kind, swapped, fortran, shape })
    }

    /// The version 1 header of a row-major array in this machine's byte order.
    pub fn bytes(dtype: DType, shape: &[usize]) -> Vec<u8> {
        let order = match dtype.size() {
            1 => '|',
            _ if cfg!(target_endian = "little") => '<',
            _ => '>',
        };
        let lengths = shape.iter().map(usize::to_string).collect::<Vec<_>>().join(", ");
        let comma = if shape.len() == 1 { "," } else { "" };
        let text = format!(
            "{{'descr': '{order}{}', 'fortran_order': False, 'shape': ({lengths}{comma}), }}",
            NpyType::of(dtype).code
        );
        // The elements start at a multiple of 64 bytes, so that the file can be mapped.
        let before = MAGIC.len() + 4;
        let len = (before + text.len() + 1).next_multiple_of(64) - before;
        let padded = format!("{text:width$}\n", width = len - 1);
        [MAGIC, &[1, 0], &(len as u16).to_le_bytes(), padded.as_bytes()].concat()
    }
}

fn not_npy(start: &[u8]) -> &'static str {
    match start {
        [] => "it is empty",
        [b'P', b'K', ..] => "it is a zip archive; open .npz files with `NpzFile` (feature `npz`)",
        [0x1f, 0x8b, ..] => "it is compressed with gzip; unpack it first",
        _ if start.starts_with(MAGIC) || MAGIC.starts_with(start) => "it is cut off",
        _ => "it is not an .npy file, which starts with \"\\x93NUMPY\"",
    }
}

/// The header as the parser takes it: on one line, not too long or deep, and without the `L` of
/// Python 2's long integers.
fn simplified(header: &[u8]) -> Result<String, String> {
    let header = String::from_utf8_lossy(header);
    let mut text = String::with_capacity(header.len());
    let (mut depth, mut quote, mut printed) = (0_usize, None, 0);
    let refuse =
        |reason: String| Err(if header.contains("[(") { structured(&header) } else { reason });
    for c in header.chars() {
        match (quote, c) {
            // An escape could hide where a string ends, and with it the depth.
            (_, '\\') => return refuse("its header has a backslash".to_owned()),
            (Some(open), _) if c == open => quote = None,
            (Some(_), _) => {}
            (None, '\'' | '"') => quote = Some(c),
            (None, '(' | '[' | '{') => depth += 1,
            (None, ')' | ']' | '}') => depth = depth.saturating_sub(1),
            (None, 'L') if text.ends_with(|last: char| last.is_ascii_digit()) => continue,
            _ => {}
        }
        if depth > MAX_DEPTH {
            return refuse(format!("its header is nested more than {MAX_DEPTH} deep"));
        }
        printed += usize::from(!c.is_ascii_whitespace());
        if printed > MAX_PRINTED {
            return refuse(format!("its header has over {MAX_PRINTED} characters beside padding"));
        }
        if !c.is_ascii_whitespace() {
            text.push(c);
        } else if !text.ends_with(' ') {
            text.push(' ');
        }
    }
    Ok(text.trim().to_owned())
}

fn structured(header: &str) -> String {
    format!(
        "it holds a structured type, which arrays cannot hold; save each field on its own. \
         Its header is {:?}",
        excerpt(header)
    )
}

/// As much of a file's text as suits a message.
fn excerpt(text: &str) -> String {
    match text.char_indices().nth(160) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
