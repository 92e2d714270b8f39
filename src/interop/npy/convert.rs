//! From a file's bytes to an array's.

use std::fmt::Debug;

use bytemuck::Pod;
use num_traits::{AsPrimitive, NumCast, ToPrimitive};

use super::header::Header;
use super::kind::{Class, NpyType};
use crate::element::{DType, element_types, f16, nearest_f16};

/// Elements converted at a time, so that their widened copy stays in the cache.
const BLOCK: usize = 4096;

/// A number that the array's type cannot hold, as text.
pub(super) type Misfit = String;

/// Puts elements into this machine's byte order, and makes every `bool` 0 or 1.
pub(super) fn normalise(header: &Header, bytes: &mut [u8]) {
    fn reverse<const N: usize>(bytes: &mut [u8]) {
        bytes.as_chunks_mut::<N>().0.iter_mut().for_each(|number| number.reverse());
    }
    if header.kind.class == Class::Bool {
        bytes.iter_mut().for_each(|byte| *byte = (*byte).min(1));
    }
    match header.kind.part_size() {
        2 if header.swapped => reverse::<2>(bytes),
        4 if header.swapped => reverse::<4>(bytes),
        8 if header.swapped => reverse::<8>(bytes),
        _ => {}
    }
}

/// Converts normalised elements into as many of type `to`, which is complex if they are.
pub(super) fn convert(
    from: NpyType,
    bytes: &[u8],
    to: DType,
    out: &mut [u8],
) -> Result<(), Misfit> {
    // Real numbers going to complex ones skip the imaginary parts, which stay zero.
    let step = if from.class == Class::Complex { to.real().size() } else { to.size() };
    if step != to.real().size() {
        out.fill(0);
    }
    for (bytes, out) in bytes.chunks(BLOCK * from.size).zip(out.chunks_mut(BLOCK * to.size())) {
        let out = Slots { bytes: out, step, dtype: to.real() };
        match (from.class, from.part_size()) {
            (Class::Signed, 1) => out.fill(&widened::<i8, i64>(bytes)),
            (Class::Signed, 2) => out.fill(&widened::<i16, i64>(bytes)),
            (Class::Signed, 4) => out.fill(&widened::<i32, i64>(bytes)),
            (Class::Signed, _) => out.fill(&widened::<i64, i64>(bytes)),
            (Class::Bool | Class::Unsigned, 1) => out.fill(&widened::<u8, i64>(bytes)),
            (Class::Unsigned, 2) => out.fill(&widened::<u16, i64>(bytes)),
            (Class::Unsigned, 4) => out.fill(&widened::<u32, i64>(bytes)),
            (Class::Unsigned, _) => out.fill(&widened::<u64, u64>(bytes)),
            (_, 2) => out.fill(&Vec::from_iter(numbers(bytes).map(|x| f16::from_bits(x).to_f64()))),
            (_, 4) => out.fill(&widened::<f32, f64>(bytes)),
            _ => out.fill(&widened::<f64, f64>(bytes)),
        }?;
    }
    Ok(())
}

fn numbers<N: Pod>(bytes: &[u8]) -> impl Iterator<Item = N> {
    bytes.chunks_exact(size_of::<N>()).map(bytemuck::pod_read_unaligned)
}

fn widened<N: Pod + Into<W>, W>(bytes: &[u8]) -> Vec<W> {
    numbers(bytes).map(N::into).collect()
}

/// `i64`, `u64` and `f64`, one of which holds any number in a file exactly.
trait Wide: Debug + ToPrimitive + AsPrimitive<f32> + AsPrimitive<f64> {
    fn real(self) -> f64 {
        self.as_()
    }

    fn whole<N: NumCast>(self) -> Option<N> {
        N::from(self).filter(|_| self.real().fract() == 0.0)
    }
}

impl<W: Debug + ToPrimitive + AsPrimitive<f32> + AsPrimitive<f64>> Wide for W {}

/// Room for real numbers of one type, `step` bytes apart.
struct Slots<'a> {
    bytes: &'a mut [u8],
    step: usize,
    dtype: DType,
}

impl Slots<'_> {
    fn fill<W: Wide>(self, values: &[W]) -> Result<(), Misfit> {
        macro_rules! by_type {
            (; $($integer:ident: $type:ty,)*) => {
                match self.dtype {
                    DType::Bool => self.each(values, |value| value.whole::<u8>().filter(|&bit| bit <= 1)),
                    $(DType::$integer => self.each(values, W::whole::<$type>),)*
                    DType::F16 => self.each(values, |value| {
                        let rounded = nearest_f16(value.real());
                        (rounded.is_finite() == value.real().is_finite()).then_some(rounded.to_bits())
                    }),
                    DType::F32 | DType::C32 => self.each(values, |value| {
                        let rounded: f32 = value.as_();
                        (rounded.is_finite() == value.real().is_finite()).then_some(rounded)
                    }),
                    DType::F64 | DType::C64 => self.each(values, |value| Some(value.real())),
                }
            };
        }
        element_types!(integer => by_type!{})
    }

    fn each<W: Wide, N: Pod>(
        self,
        values: &[W],
        narrow: impl Fn(W) -> Option<N>,
    ) -> Result<(), Misfit> {
        for (slot, &value) in self.bytes.chunks_exact_mut(self.step).zip(values) {
            let number = narrow(value).ok_or_else(|| format!("{value:?}"))?;
            slot[..size_of::<N>()].copy_from_slice(bytemuck::bytes_of(&number));
        }
        Ok(())
    }
}
