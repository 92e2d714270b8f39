//! Making a half spectrum one that a real signal could have.
//!
//! NumPy's `irfft` transforms the other axes first and then ignores the imaginary parts of the
//! zero and Nyquist bins. cuFFT assumes that they are zero, and at some lengths lets them through.
//! Ignoring them afterwards is the same as averaging each of those two planes, beforehand, with
//! the conjugate of its mirror image.

use super::super::Planner;
use super::super::lower::{Lowering, Stall};
use crate::array::View;
use crate::element::{DType, Scalar};
use crate::error::Result;
use crate::ir::{Binary, Op, Output, Unary, Value};
use crate::layout::IndexMap;

impl Planner<'_> {
    /// Mends `view` in place for a transform over `others` and `halved`, to `len` real values.
    pub(super) fn symmetrise(
        &mut self,
        view: &View,
        others: &[usize],
        halved: usize,
        len: usize,
    ) -> Result<()> {
        let count = if len.is_multiple_of(2) { 2 } else { 1 };
        let planes = view.mapped(&IndexMap::identity(view.shape()).stride(
            halved,
            0,
            count,
            len as isize / 2,
        ));
        let mut start = planes.clone();
        others.iter().for_each(|&axis| start.layout.strides[axis] = 0);
        let dtype = view.dtype;

        let mut launch = self.compile(planes.shape(), |lowering| {
            let (own, mirror) = offsets(lowering, &planes, others)?;
            let from = lowering.fetched(&start)?;
            let here = lowering.push(Op::Fetch(from, own), dtype)?;
            let there = lowering.push(Op::Fetch(from, mirror), dtype)?;
            let there = lowering.unary(Unary::Conj, there)?;
            let sum = lowering.binary(Binary::Add, here, there)?;
            let mean = lowering.scaled(sum, 0.5)?;
            // An element that is its own mirror image loses even an infinite imaginary part.
            let real = lowering.unary(Unary::Re, here)?;
            let real = lowering.push(Op::Cast(real), dtype)?;
            let alone = lowering.binary(Binary::Eq, own, mirror)?;
            let value = lowering.push(Op::Select(alone, real, mean), dtype)?;
            let conjugate = lowering.unary(Unary::Conj, value)?;
            // One index of each pair writes both elements, so none that counts reads a new value.
            let when = lowering.binary(Binary::Le, own, mirror)?;
            let apart = lowering.binary(Binary::Lt, own, mirror)?;
            let to = lowering.target(&start)?;
            lowering.output(Output::Scatter { value, offset: own, when, add: false, to });
            lowering.output(Output::Scatter {
                value: conjugate,
                offset: mirror,
                when: apart,
                add: false,
                to,
            });
            Ok(())
        })?;
        self.launch(&mut launch)
    }
}

/// The offsets along `axes` of an element, and of the one at the opposite frequencies.
fn offsets(lowering: &mut Lowering, view: &View, axes: &[usize]) -> Result<(Value, Value), Stall> {
    let zero = lowering.scalar(Scalar::zero(DType::I64))?;
    let (mut own, mut mirror) = (zero, zero);
    for &axis in axes {
        let index = lowering.index_along(axis, Lowering::IDENTITY)?;
        let len = lowering.scalar(Scalar::new(view.shape()[axis] as i64))?;
        let stride = lowering.scalar(Scalar::new(view.layout.strides[axis] as i64))?;
        let opposite = lowering.binary(Binary::Sub, len, index)?;
        let is_zero = lowering.binary(Binary::Eq, index, zero)?;
        let opposite = lowering.push(Op::Select(is_zero, zero, opposite), DType::I64)?;
        for (offset, index) in [(&mut own, index), (&mut mirror, opposite)] {
            let step = lowering.binary(Binary::Mul, index, stride)?;
            *offset = lowering.binary(Binary::Add, *offset, step)?;
        }
    }
    Ok((own, mirror))
}
