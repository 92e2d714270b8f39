//! Fourier transforms over the split axis.

use std::f64::consts::TAU;

use smallvec::smallvec;

use super::builder::{Builder, Value};
use super::choose::{self, Wish};
use super::rule::{self, Route};
use super::transpose::few_chunks;
use super::walk::Context;
use crate::array::Spread;
use crate::element::{DType, Scalar};
use crate::error::Result;
use crate::graph::ops::{Factor, Transform};
use crate::graph::{Node, NodeRef};
use crate::ir::{Binary, Direction, Elements, Form, Unary};
use crate::layout::{self, Dims, IndexMap, Layout};

/// From shards of this size on, a call that is just one transform keeps its memory low.
const FRUGAL_BYTES: usize = 2 << 20;

/// Says that a transform is the call's only root, so nothing could be fused into its last pass.
pub(super) struct Frugal {
    /// The spread that the result must have, if any.
    pub spread: Option<Spread>,
    /// The parts of an array that it will wholly replace, and that nothing reads; or none.
    pub scratch: Vec<Elements>,
}

impl Builder<'_> {
    pub fn fft(
        &mut self,
        node: &NodeRef,
        transform: &Transform,
        context: Context,
    ) -> Result<Value> {
        let (op, arg, wish) = (self.op, &node.args[0], &context.choice.wish);
        let mut spread = self.spread_of(arg);
        if let Some(from) = context.choice.from.filter(|&from| spread.axis() != Some(from)) {
            let is_local = !transform.axes.contains(&from);
            spread = if is_local { wish } else { &Wish::Any }.along(&arg.shape, from, self.count);
        }
        let split = spread.axis().unwrap_or(0);
        let to = match rule::route(node, transform, split, self.count) {
            Route::Local => return self.each(node, spread),
            Route::Long if choose::is_done_alone(node, split) => {
                let x = self.value_as(arg, &Spread::on_first(&arg.shape, split, self.count))?;
                let spread = Spread::on_first(&node.shape, split, self.count);
                return self.build((node.dtype, &node.shape), spread, |_, place, _| {
                    Node::fft(op, x.parts[place].clone(), transform.clone())
                });
            }
            Route::Long => None,
            Route::Across(to) => {
                let chosen = wish.axis().filter(|&axis| axis != split && node.shape[axis] > 1);
                Some(chosen.unwrap_or(to))
            }
        };
        let x = self.value_as(arg, &spread)?;
        if let Some(to) = to.filter(|&to| !choose::is_widened(transform, split, to)) {
            let spread = wish.along(&node.shape, to, self.count);
            let is_frugal = |frugal: &Frugal| {
                frugal.spread.as_ref().is_none_or(|wanted| *wanted == spread)
                    && x.bytes().max(node.len() * node.dtype.size()) / self.count >= FRUGAL_BYTES
            };
            let frugal = context.frugal.filter(|frugal| self.end_level == 0 && is_frugal(frugal));
            return self.across(x, transform, spread, frugal);
        }

        // Real data must be whole along the halved axis when that is transformed: first of all on
        // the way there, and last on the way back. Where it cannot be, it is taken as complex.
        let halved = transform.axes[transform.axes.len() - 1];
        let complex = |b: &mut Self, direction, x: Value| {
            let transform = Transform { form: Form::Full(direction), ..transform.clone() };
            match to.map(|to| Spread::even(&x.shape, to, b.count)) {
                Some(spread) => b.across(x, &transform, spread, None),
                None => b.long(x, &transform, split),
            }
        };
        match transform.form {
            Form::Full(direction) => complex(self, direction, x),
            Form::ToHalf => {
                let full = complex(self, Direction::Forward, x)?;
                let half = self.expand(full, |b, x| b.narrow(x, halved, 0..node.shape[halved]))?;
                self.respread(&half, &wish.along(&node.shape, to.unwrap_or(split), self.count))
            }
            Form::FromHalf { len } => {
                let alone = transform.axes.iter().all(|&axis| axis == halved || x.shape[axis] == 1);
                let spread = match split == halved {
                    true => Spread::even(&node.shape, split, self.count),
                    false => x.spread.clone(),
                };
                let padded = self.expand(x, |b, x| b.one_sided(x, halved, len, alone))?;
                let padded = self.respread(&padded, &spread)?;
                let full = complex(self, Direction::Inverse, padded)?;
                self.expand(full, |_, full| {
                    Node::cast(op, Node::unary(Unary::Re, full.clone()), node.dtype)
                })
            }
        }
    }

    /// A full spectrum whose inverse has the real part that `irfft` gives: each bin that stands
    /// for a pair is doubled, and the other of the pair is zero.
    fn one_sided(&self, half: &NodeRef, axis: usize, len: usize, alone: bool) -> Result<NodeRef> {
        let (bins, paired) = (half.shape[axis], 1..len.div_ceil(2));
        let unpaired = |range| {
            let bins = self.narrow(half, axis, range)?;
            // Taking the real part later would remove these too, but not their rounding errors.
            if alone {
                Node::cast(self.op, Node::unary(Unary::Re, bins), half.dtype)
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
        Node::concat(self.op, axis, parts.into_iter().filter(|x| x.len() > 0).collect())
    }

    /// Transforms each device's part. The split axis keeps its length.
    fn locally(&mut self, x: &Value, transform: &Transform) -> Result<Value> {
        let whole = Node::fft(self.op, self.zeros(x.dtype, &x.shape)?, transform.clone())?;
        self.build((whole.dtype, &whole.shape), x.spread.clone(), |b, place, _| {
            Node::fft(b.op, x.parts[place].clone(), transform.clone())
        })
    }

    /// Transforms some axes, moves the split as `spread` says, and transforms the rest.
    fn across(
        &mut self,
        x: Value,
        transform: &Transform,
        spread: Spread,
        frugal: Option<Frugal>,
    ) -> Result<Value> {
        let (form, halved) = (transform.form, transform.axes[transform.axes.len() - 1]);
        let [split, to] = [&x.spread, &spread].map(|spread| spread.axis().unwrap_or(0));
        // Axes that could be in either stage join their neighbours in memory. So an inverse starts
        // with the axes that the transform ended with, and the two can share a kernel.
        let is_late = |&axis: &usize| match form {
            Form::ToHalf if halved == split => true,
            Form::ToHalf if axis == halved => false,
            Form::FromHalf { .. } if axis == halved => true,
            _ => axis == split || (axis < split) == (split < to),
        };
        let (late, early): (Dims, Dims) = transform.axes.iter().copied().partition(is_late);
        let (first, second) = match form {
            Form::ToHalf if halved != split => (form, Form::Full(Direction::Forward)),
            Form::FromHalf { .. } => (Form::Full(Direction::Inverse), form),
            _ => (form, form),
        };
        // The scale goes with the stores that send the values, so it takes no pass.
        let x = match early.is_empty() {
            true => self.build((x.dtype, &x.shape), x.spread.clone(), |b, place, _| {
                b.scaled(x.parts[place].clone(), transform.scale.get())
            })?,
            false => self.locally(&x, &Transform { form: first, axes: early, ..*transform })?,
        };
        let Some(Frugal { mut scratch, .. }) = frugal.filter(|_| x.dtype.is_complex()) else {
            let moved = self.transpose(&x, &spread, None)?;
            return self
                .locally(&moved, &Transform { form: second, axes: late, scale: Factor::ONE });
        };
        scratch.retain(|_| matches!(second, Form::Full(_)));
        let moved = self.transpose(&x, &spread, Some(&scratch))?;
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
    fn in_place(&mut self, x: Value, form: Form, axes: &[usize]) -> Result<Value> {
        let (op, front) = (self.op, axes.iter().copied().min().unwrap_or(0));
        let of = |x: NodeRef, axes| Node::fft(op, x, Transform { form, axes, scale: Factor::ONE });
        let level = self.level(&x);
        let chunks = few_chunks(x.bytes() / self.count, usize::MAX);
        let stages = Vec::from_iter((0..chunks).map(|_| self.next_stage(level)));
        let mut results = Vec::new();
        for (place, part) in x.parts.iter().enumerate() {
            let input = self.elements_of(part).expect("a transpose leaves its result in memory");
            let whole = of(part.clone(), axes.into())?;
            let output =
                Elements { dtype: whole.dtype, layout: Layout::contiguous(&whole.shape), ..input };
            let outer = layout::count(&part.shape[..front]);
            for (chunk, &stage) in stages.iter().enumerate().filter(|_| part.len() > 0) {
                let rows = |elements: &Elements| {
                    let all = Layout::contiguous(&[&[outer], &elements.shape()[front..]].concat());
                    let map = IndexMap::identity(&all.shape);
                    let rows = Spread::share(&(0..outer), chunk, chunks);
                    elements.with_layout(all.mapped(&map.narrow(0, rows)))
                };
                let bins = self.memory(rows(&input), level);
                let values = of(bins, axes.iter().map(|axis| axis + 1 - front).collect())?;
                self.write(stage, place, values, rows(&output));
            }
            results.push(output);
        }
        let whole = of(self.zeros(x.dtype, &x.shape)?, axes.into())?;
        Ok(self.stored(&whole.shape, x.spread.clone(), results, level + 1))
    }

    /// One complex transform along the split axis, of length `rows * columns`, as transforms over
    /// the two axes of a matrix with a twiddle between them. It takes three all-to-alls.
    fn long(&mut self, x: Value, transform: &Transform, axis: usize) -> Result<Value> {
        let (op, count, shape, len) = (self.op, self.count, x.shape.clone(), x.shape[axis]);
        let rows = rule::factor(len).expect("a prime length is transformed on one device");
        let mut matrix = shape.clone();
        matrix[axis] = rows;
        matrix.insert(axis + 1, len / rows);
        layout::check_shape(op, &matrix, x.dtype)?;
        let over = |axis, scale| Transform { form: transform.form, axes: smallvec![axis], scale };
        let along = |axis| Spread::even(&matrix, axis, count);

        let x = self.reshaped(x, &matrix)?;
        let x = self.across(x, &over(axis, Factor::ONE), along(axis + 1), None)?;
        let x = self.expand(x, |b, x| {
            let index = |axis: usize| {
                let mut along: Dims = smallvec![1; matrix.len()];
                along[axis] = matrix[axis];
                b.reshape(&Node::iota(op, matrix[axis], None)?, &along)
            };
            let turns = b.binary(Binary::Mul, &index(axis)?, &index(axis + 1)?)?;
            let step = if rule::is_forward(transform) { -TAU } else { TAU } / len as f64;
            let step = Node::scalar(Scalar::new(step));
            let angle = b.binary(Binary::Mul, &Node::cast(op, turns, DType::F64)?, &step)?;
            let [cos, sin] = [Unary::Cos, Unary::Sin].map(|f| Node::unary(f, angle.clone()));
            let twiddle = b.binary(Binary::Complex, &cos, &sin)?;
            b.binary(Binary::Mul, x, &Node::cast(op, twiddle, x.dtype)?)
        })?;
        let x = self.across(x, &over(axis + 1, transform.scale), along(axis), None)?;
        // Bin `i + rows * j` is now at `[i, j]`.
        let mut order: Dims = (0..matrix.len()).collect();
        order.swap(axis, axis + 1);
        let map = IndexMap::permute(&matrix, order.iter().copied());
        let x = self.expand(x, |b, x| b.view(x, map))?;
        let x = self.transpose(&x, &Spread::even(&x.shape, axis, count), None)?;
        self.reshaped(x, &shape)
    }
}
