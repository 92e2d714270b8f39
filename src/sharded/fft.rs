//! Fourier transforms over the split axis.

use std::f64::consts::TAU;

use smallvec::smallvec;

use super::Team;
use super::local::in_memory;
use super::rule::{self, Route};
use super::transpose::chunk_count;
use super::value::Value;
use crate::array::{Shards, Spread, View};
use crate::element::{DType, Scalar};
use crate::error::{Error, Result};
use crate::graph::ops::{Factor, Transform};
use crate::graph::{Node, NodeRef};
use crate::ir::{Binary, Direction, Form, Unary};
use crate::layout::{self, Dims, IndexMap, Layout};
use crate::plan;

impl Team<'_> {
    /// `scratch` is an array that the result will replace, and can be worked in.
    pub(super) fn fft(
        &self,
        node: &Node,
        transform: &Transform,
        x: Value,
        scratch: Option<&Shards>,
    ) -> Result<Value> {
        let (op, split) = (self.site.op, x.spread.axis().unwrap_or(0));
        let route = rule::route(node, transform, split, self.count());
        let halved = transform.axes[transform.axes.len() - 1];
        let complex = |direction, x: Value| {
            let transform = Transform { form: Form::Full(direction), ..transform.clone() };
            match route {
                Route::Across(to) => self.across(x, &transform, to, scratch),
                _ => self.long(x, &transform, split),
            }
        };
        // Real data must be whole along the halved axis when that is transformed: first of all on
        // the way there, and last on the way back. Where it cannot be, it is taken as complex.
        let result = match (route, transform.form) {
            (Route::Local, _) => {
                return self.each(node, std::slice::from_ref(&x), x.spread.clone());
            }
            (Route::Across(to), Form::ToHalf)
                if halved != split || !transform.axes.contains(&to) =>
            {
                self.across(x, transform, to, scratch)?
            }
            (Route::Across(to), Form::FromHalf { .. }) if halved != to => {
                self.across(x, transform, to, scratch)?
            }
            (_, Form::Full(direction)) => complex(direction, x)?,
            (_, Form::ToHalf) => {
                let full = complex(Direction::Forward, x)?;
                self.expand(full, |full| self.narrow(full, halved, 0..node.shape[halved]))?
            }
            (_, Form::FromHalf { len }) => {
                let alone = transform.axes.iter().all(|&axis| axis == halved || x.shape[axis] == 1);
                let spread = match split == halved {
                    true => Spread::even(&node.shape, split, self.count()),
                    false => x.spread.clone(),
                };
                let padded = self.expand(x, |x| self.one_sided(x, halved, len, alone))?;
                let full = complex(Direction::Inverse, self.respread(&padded, &spread)?)?;
                self.expand(full, |full| {
                    Node::cast(op, Node::unary(Unary::Re, full.clone()), node.dtype)
                })?
            }
        };
        let axis = if let Route::Across(to) = route { to } else { split };
        self.respread(&result, &Spread::even(&node.shape, axis, self.count()))
    }

    /// A full spectrum whose inverse has the real part that `irfft` gives: each bin that stands
    /// for a pair is doubled, and the other of the pair is zero.
    fn one_sided(&self, half: &NodeRef, axis: usize, len: usize, alone: bool) -> Result<NodeRef> {
        let (bins, paired) = (half.shape[axis], 1..len.div_ceil(2));
        let unpaired = |range| {
            let bins = self.narrow(half, axis, range)?;
            // Taking the real part later would remove these too, but not their rounding errors.
            if alone {
                Node::cast(self.site.op, Node::unary(Unary::Re, bins), half.dtype)
            } else {
                Ok(bins)
            }
        };
        let mut padding = half.shape.clone();
        padding[axis] = len - bins;
        let parts = [
            unpaired(0..1)?,
            self.scaled(self.narrow(half, axis, paired.clone())?, 2.0)?,
            unpaired(paired.end..bins)?,
            self.zeros(half.dtype, &padding)?,
        ];
        Node::concat(self.site.op, axis, parts.into_iter().filter(|x| x.len() > 0).collect())
    }

    /// Transforms some axes, moves the split to axis `to`, and transforms the rest.
    fn across(
        &self,
        x: Value,
        transform: &Transform,
        to: usize,
        scratch: Option<&Shards>,
    ) -> Result<Value> {
        let (form, split) = (transform.form, x.spread.axis().unwrap_or(0));
        let halved = transform.axes[transform.axes.len() - 1];
        // Axes that could be in either stage join their neighbours in memory, as the library
        // takes a run of those in one call.
        let is_late = |&axis: &usize| match form {
            Form::ToHalf if halved == split => true,
            Form::ToHalf if axis == halved => false,
            Form::FromHalf { .. } if axis == halved => true,
            _ => axis == split || (axis < split) == (split < to),
        };
        let (late, early): (Dims, Dims) = transform.axes.iter().copied().partition(is_late);
        let mut shape = x.shape.clone();
        let (first, second) = match form {
            Form::ToHalf if halved != split => {
                shape[halved] = shape[halved] / 2 + 1;
                (form, Form::Full(Direction::Forward))
            }
            Form::FromHalf { .. } => (Form::Full(Direction::Inverse), form),
            _ => (form, form),
        };
        let first = (!early.is_empty()).then_some(Transform {
            form: first,
            axes: early,
            scale: Factor::ONE,
        });
        let spread = Spread::even(&shape, to, self.count());
        let moved = self.transpose(x, first.as_ref(), transform.scale.get(), spread, scratch)?;
        if !moved.dtype.is_complex() {
            let second = Transform { form: second, axes: late, scale: Factor::ONE };
            return self.expand(moved, |x| Node::fft(self.site.op, x.clone(), second));
        }
        match (second, &late[..]) {
            // Chunks of a real result need an axis in front of all those that are transformed.
            (Form::FromHalf { .. }, [others @ .., _]) if others.iter().any(|&axis| axis < to) => {
                let moved = self.in_place(moved, Form::Full(Direction::Inverse), others)?;
                self.in_place(moved, second, &[halved])
            }
            _ => self.in_place(moved, second, &late),
        }
    }

    /// Transforms whole axes of a transpose's complex result, into its own memory. It goes in
    /// chunks of the axes in front, which keeps copies and work areas small. Real values are the
    /// shorter, so those of a chunk overwrite only bins that have been read.
    fn in_place(&self, x: Value, form: Form, axes: &[usize]) -> Result<Value> {
        let front = axes.iter().copied().min().unwrap_or(0);
        let of = |x: NodeRef, axes| {
            Node::fft(self.site.op, x, Transform { form, axes, scale: Factor::ONE })
        };
        let mut results = Vec::new();
        for part in &x.parts {
            let input = in_memory(part).expect("a transpose leaves its result in memory");
            let whole = of(part.clone(), axes.into())?;
            let layout = Layout::contiguous(&whole.shape);
            let layout = if whole.dtype == x.dtype { input.layout.clone() } else { layout };
            let output = View { memory: input.memory.clone(), dtype: whole.dtype, layout };
            let outer = layout::count(&part.shape[..front]);
            let chunks = chunk_count(input.bytes(), outer);
            for chunk in (0..chunks).filter(|_| part.len() > 0) {
                let rows = |node: &NodeRef| {
                    let node = self.reshape(node, &[&[outer], &node.shape[front..]].concat())?;
                    self.narrow(&node, 0, Spread::share(&(0..outer), chunk, chunks))
                };
                let values = of(rows(part)?, axes.iter().map(|axis| axis + 1 - front).collect())?;
                plan::assign(&[rows(&Node::array(output.clone()))?], &[values], self.site)?;
            }
            results.push(output);
        }
        let whole = of(self.zeros(x.dtype, &x.shape)?, axes.into())?;
        Ok(Value::stored(&whole.shape, x.spread, results, x.fresh))
    }

    /// One complex transform along the split axis, of length `rows * columns`, as transforms over
    /// the two axes of a matrix with a twiddle between them. It takes three all-to-alls.
    fn long(&self, x: Value, transform: &Transform, axis: usize) -> Result<Value> {
        let (op, shape, len) = (self.site.op, x.shape.clone(), x.shape[axis]);
        let Some(rows) = rule::factor(len) else {
            let reason = format!(
                "a lone transform along the split axis needs a composite length, and {len} is \
                 prime; pad it with `Fft::lengths`, or replicate the array"
            );
            return Err(Error::unsupported(op, reason));
        };
        let mut matrix = shape.clone();
        matrix[axis] = rows;
        matrix.insert(axis + 1, len / rows);
        layout::check_shape(op, &matrix, x.dtype)?;
        let over = |axis, scale| Transform { form: transform.form, axes: smallvec![axis], scale };

        let x =
            self.across(self.reshaped(x, &matrix)?, &over(axis, Factor::ONE), axis + 1, None)?;
        let x = self.expand(x, |x| {
            let index = |axis: usize| {
                let mut along: Dims = smallvec![1; matrix.len()];
                along[axis] = matrix[axis];
                self.reshape(&Node::iota(op, matrix[axis], None)?, &along)
            };
            let turns = self.binary(Binary::Mul, &index(axis)?, &index(axis + 1)?)?;
            let step = if rule::is_forward(transform) { -TAU } else { TAU } / len as f64;
            let step = Node::scalar(Scalar::new(step));
            let angle = self.binary(Binary::Mul, &Node::cast(op, turns, DType::F64)?, &step)?;
            let [cos, sin] = [Unary::Cos, Unary::Sin].map(|f| Node::unary(f, angle.clone()));
            let twiddle = self.binary(Binary::Complex, &cos, &sin)?;
            self.binary(Binary::Mul, x, &Node::cast(op, twiddle, x.dtype)?)
        })?;
        let x = self.across(x, &over(axis + 1, transform.scale), axis, None)?;
        // Bin `i + rows * j` is now at `[i, j]`.
        let mut order: Dims = (0..matrix.len()).collect();
        order.swap(axis, axis + 1);
        let map = IndexMap::permute(&matrix, order.iter().copied());
        let x = self.expand(x, |x| self.view(x, map))?;
        let spread = Spread::even(&x.shape, axis, self.count());
        self.reshaped(self.transpose(x, None, 1.0, spread, None)?, &shape)
    }
}
