//! Making a half spectrum one that a real signal could have.
//!
//! NumPy's `irfft` transforms the other axes first and then ignores the imaginary parts of the
//! zero and Nyquist bins. cuFFT assumes that they are zero, and at some lengths lets them through.
//! Ignoring them afterwards is the same as averaging each of those two planes, beforehand, with
//! the conjugate of its mirror image.

use super::super::state::{Lowered, Lowering, StoredValue};
use crate::ir::{Binary, Edge, Elements, Output, Unary};
use crate::layout::{AxisSet, IndexMap};
use crate::plan::terms::Term;

impl Lowering<'_> {
    /// Mends a spectrum in place for a transform over `others` and `halved`, to `len` real values.
    pub(super) fn symmetrise(
        &mut self,
        spectrum: &Elements,
        others: &[usize],
        halved: usize,
        len: usize,
    ) -> Lowered {
        let count = if len.is_multiple_of(2) { 2 } else { 1 };
        let map = IndexMap::identity(spectrum.shape()).stride(halved, 0, count, len as isize / 2);
        let planes = StoredValue::from(spectrum.mapped(&map));

        self.run_kernel(&map.shape, AxisSet::NONE, |builder, own| {
            let mut mirror = own.clone();
            for &axis in others {
                mirror[axis] =
                    builder.atoms.bounded(Edge::Wrap, own[axis].clone() * -1, map.shape[axis]);
            }
            let [first, second] = [&own, &mirror]
                .map(|point| builder.index(&Term::offset(point, &planes.elements.layout.strides)));
            let (first, second) = (first?, second?);

            let (here, there) = (builder.load(&planes, &own)?, builder.load(&planes, &mirror)?);
            let there = builder.unary(Unary::Conj, there)?;
            let sum = builder.binary(Binary::Add, here, there)?;
            let mean = builder.scaled(sum, 0.5)?;
            // An element that is its own mirror image loses even an infinite imaginary part.
            let real = builder.unary(Unary::Re, here)?;
            let real = builder.cast(real, spectrum.dtype)?;
            let alone = builder.binary(Binary::Eq, first, second)?;
            let value = builder.select(alone, real, mean)?;
            let conjugate = builder.unary(Unary::Conj, value)?;
            // One index of each pair writes both elements, so none that counts reads a new value.
            for (value, order, point) in
                [(value, Binary::Le, &own), (conjugate, Binary::Lt, &mirror)]
            {
                let when = builder.binary(order, first, second)?;
                builder.output(&planes.elements, point, |to| Output::Scatter {
                    value,
                    when,
                    add: false,
                    to,
                })?;
            }
            Ok(())
        })
    }
}
