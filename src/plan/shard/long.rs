//! One transform along the split axis, where no other axis can take the split.
//!
//! A length of `rows * columns` is taken as a matrix. Sample `r * columns + c` is at `[r, c]`.
//! After a transform down the columns, a twiddle and a transform along the rows, bin `i + rows * j`
//! is at `[i, j]`. That takes three all-to-alls. Of a real signal only the first half of the rows
//! is computed, as the others are their mirror images.

use std::f64::consts::TAU;

use smallvec::smallvec;

use super::builder::Builder;
use super::rule;
use super::value::Value;
use crate::array::Sharding;
use crate::element::{DType, Scalar};
use crate::error::Result;
use crate::graph::ops::{Factor, Transform};
use crate::graph::{Node, NodeRef};
use crate::ir::{Binary, Direction, Form, Unary};
use crate::layout::{self, Dims, IndexMap};

/// An axis as a matrix, whose own axes are `axis` and the next.
#[derive(Clone, Copy)]
struct Factors {
    axis: usize,
    rows: usize,
    columns: usize,
}

impl Factors {
    /// A shape with these lengths in place of that of `axis`.
    fn shape(self, shape: &[usize], lengths: &[usize]) -> Dims {
        [&shape[..self.axis], lengths, &shape[self.axis + 1..]].concat().into()
    }

    /// The rows that the half spectrum of a real signal fills, if each has `rows` bins.
    fn filled(self) -> usize {
        (self.rows * self.columns / 2 + 1).div_ceil(self.rows)
    }
}

fn over(form: Form, axis: usize, scale: Factor) -> Transform {
    Transform { form, axes: smallvec![axis], scale }
}

impl Builder<'_> {
    /// Transforms the split axis, whose length is not prime.
    pub fn long(&mut self, x: Value, transform: &Transform, axis: usize) -> Result<Value> {
        // A real transform can also halve another axis, of length 1.
        let is_halved = transform.axes.last() == Some(&axis);
        let form = if is_halved { transform.form } else { Form::Full(transform.form.direction()) };
        let len = if let Form::FromHalf { len } = form { len } else { x.shape[axis] };
        let rows = rule::factor(len).expect("a prime length is transformed on one device");
        let factors = Factors { axis, rows, columns: len / rows };
        let matrix = factors.shape(&x.shape, &[rows, factors.columns]);
        layout::check_shape(self.op, &matrix, x.dtype.complex())?;
        match (form, transform.form) {
            (Form::FromHalf { .. }, _) => self.long_from_half(x, factors, transform.scale),
            (_, Form::FromHalf { .. }) => {
                let full = self.factored(x, factors, form, transform.scale)?;
                self.expand(full, |_, full| Ok(Node::unary(Unary::Re, full.clone())))
            }
            _ => self.factored(x, factors, form, transform.scale),
        }
    }

    /// The factored form of a complex transform, or of a real one to half a spectrum.
    fn factored(&mut self, x: Value, factors: Factors, form: Form, scale: Factor) -> Result<Value> {
        let (Factors { axis, rows, columns }, shape) = (factors, x.shape.clone());
        let direction = form.direction();
        let x = self.reshaped(x, &factors.shape(&shape, &[rows, columns]))?;
        let by_columns = Sharding::balanced(&x.shape, axis + 1, self.weights);
        let x = self.across(x, &over(form, axis, Factor::ONE), by_columns, None)?;
        let x = self.twiddled(x, factors, direction)?;
        let by_rows = Sharding::balanced(&x.shape, axis, self.weights);
        let x = self.across(x, &over(Form::Full(direction), axis + 1, scale), by_rows, None)?;
        if form != Form::ToHalf {
            return self.flattened(x, axis, &shape);
        }
        let filled = factors.filled();
        let bins = self.applied(x, |b, x| {
            let mirrored =
                b.reversed(&Node::unary(Unary::Conj, x.clone()), axis, 1..rows.div_ceil(2))?;
            let rest = b.reversed(&mirrored, axis + 1, columns - filled..columns)?;
            b.swapped(&b.joined(axis, [b.narrow(x, axis + 1, 0..filled)?, rest])?, axis)
        })?;
        let bins = self.value_as(&bins, &Sharding::balanced(&bins.shape, axis, self.weights))?;
        let bins = self.reshaped(bins, &factors.shape(&shape, &[filled * rows]))?;
        let bins = self.applied(bins, |b, x| b.narrow(x, axis, 0..rows * columns / 2 + 1))?;
        self.value_as(&bins, &Sharding::balanced(&bins.shape, axis, self.weights))
    }

    /// The steps of a transform to half a spectrum, backwards. The matrix is transposed throughout.
    fn long_from_half(&mut self, x: Value, factors: Factors, scale: Factor) -> Result<Value> {
        let (Factors { axis, rows, columns }, shape) = (factors, x.shape.clone());
        let (op, len, filled) = (self.op, rows * columns, factors.filled());
        let half = self.applied(x, |b, x| {
            // The last transform would ignore these imaginary parts too, but not their rounding.
            let real =
                |range| Node::cast(op, Node::unary(Unary::Re, b.narrow(x, axis, range)?), x.dtype);
            let (paired, bins) = (1..len.div_ceil(2), x.shape[axis]);
            let padding = b.zeros(x.dtype, &factors.shape(&shape, &[filled * rows - bins]))?;
            let parts =
                [real(0..1)?, b.narrow(x, axis, paired.clone())?, real(paired.end..bins)?, padding];
            let x = b.reshape(&b.joined(axis, parts)?, &factors.shape(&shape, &[filled, rows]))?;

            let (own, mirrored) =
                (b.narrow(&x, axis, 0..columns.div_ceil(2))?, Node::unary(Unary::Conj, x));
            let first =
                b.narrow(&b.reversed(&mirrored, axis, 1..columns / 2 + 1)?, axis + 1, 0..1)?;
            let others = b.reversed(
                &b.reversed(&mirrored, axis, 0..columns / 2)?,
                axis + 1,
                rows - rows / 2..rows,
            )?;
            let rest = b.joined(axis + 1, [first, others])?;
            b.joined(axis, [b.narrow(&own, axis + 1, 0..rows / 2 + 1)?, rest])
        })?;
        let x = self.value_as(&half, &Sharding::balanced(&half.shape, axis + 1, self.weights))?;
        let x = self.locally(&x, &over(Form::Full(Direction::Inverse), axis, scale))?;
        let x = self.twiddled(x, factors, Direction::Inverse)?;
        let by_columns = Sharding::balanced(&x.shape, axis, self.weights);
        let x = self.across(
            x,
            &over(Form::FromHalf { len: rows }, axis + 1, Factor::ONE),
            by_columns,
            None,
        )?;
        self.flattened(x, axis, &factors.shape(&shape, &[len]))
    }

    /// Multiplies each element of the matrix by the root of unity for the product of its indices.
    fn twiddled(&mut self, x: Value, factors: Factors, direction: Direction) -> Result<Value> {
        self.expand(x, |b, x| {
            let index = |axis: usize| {
                let mut along: Dims = smallvec![1; x.shape.len()];
                along[axis] = x.shape[axis];
                b.reshape(&Node::iota(b.op, x.shape[axis], None)?, &along)
            };
            let turns = b.binary(Binary::Mul, &index(factors.axis)?, &index(factors.axis + 1)?)?;
            let turn = if direction == Direction::Forward { -TAU } else { TAU };
            let step = Node::scalar(Scalar::new(turn / (factors.rows * factors.columns) as f64));
            let angle = b.binary(Binary::Mul, &Node::cast(b.op, turns, DType::F64)?, &step)?;
            let [cos, sin] = [Unary::Cos, Unary::Sin].map(|f| Node::unary(f, angle.clone()));
            let twiddle = b.binary(Binary::Complex, &cos, &sin)?;
            b.binary(Binary::Mul, x, &Node::cast(b.op, twiddle, x.dtype)?)
        })
    }

    fn swapped(&self, x: &NodeRef, axis: usize) -> Result<NodeRef> {
        let mut order: Dims = (0..x.shape.len()).collect();
        order.swap(axis, axis + 1);
        self.view(x, IndexMap::permute(&x.shape, order.iter().copied()))
    }

    /// Transposes the matrix, which puts its elements in order, and makes it one axis again.
    fn flattened(&mut self, x: Value, axis: usize, shape: &[usize]) -> Result<Value> {
        let x = self.expand(x, |b, x| b.swapped(x, axis))?;
        let x = self.reshard(&x, &Sharding::balanced(&x.shape, axis, self.weights))?;
        self.reshaped(x, shape)
    }
}
