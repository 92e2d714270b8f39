//! Cosine and sine transforms.
//!
//! Each axis takes one Fourier transform, with only pads, views and elementwise work around it. If
//! nothing reads the transform's result out of order, all that is one pass. Types 2 and 3 have a second
//! way, with a transform of half the size, which the planner takes for long lines. Types 2 to 4 follow Makhoul (1980).

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_PI_2, PI, SQRT_2};

use smallvec::smallvec;

use super::fft::{Fft, Norm, resized};
use super::formula::{Formula, apply, constant, real, zeros_outside};
use crate::element::DType;
use crate::error::{Error, Result};
use crate::graph::ops::{Border, Factor, Transform};
use crate::graph::{Args, Node, NodeRef};
use crate::ir::{Direction, Edge, Form, Unary};
use crate::layout::IndexMap;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wave {
    Cosine,
    Sine,
}

pub(super) fn transform(
    op: &'static str,
    (wave, direction): (Wave, Direction),
    kind: usize,
    x: NodeRef,
    options: Fft,
) -> Result<NodeRef> {
    if !(1..=4).contains(&kind) {
        return Err(Error::invalid(op, format!("the type is {kind}, and must be from 1 to 4")));
    }
    let (f, norm) = (Formula(op), options.norm);
    let (axes, lengths) = options.resolve(op, Form::ToHalf, &x.shape)?;
    if (wave, kind) == (Wave::Cosine, 1) && lengths.contains(&1) {
        let reason = format!("type 1 needs lengths of 2 or more, not {lengths:?}");
        return Err(Error::invalid(op, reason));
    }
    // Types 2 and 3 are each other's inverse, and the others their own.
    let kind =
        if direction == Direction::Inverse && (2..=3).contains(&kind) { 5 - kind } else { kind };
    let all_axes = |x: NodeRef| {
        axes.iter().zip(&lengths).try_fold(x, |x, (&axis, &len)| {
            let period = match (kind, wave) {
                (1, Wave::Cosine) => 2 * (len - 1),
                (1, Wave::Sine) => 2 * (len + 1),
                _ => 2 * len,
            };
            let (scale, is_ortho) = (norm.scale(direction, period as f64), norm == Norm::Ortho);
            let line = CosineLine { f, wave, axis, len, scale, is_ortho };
            let mut ways: Args = smallvec![match kind {
                1 => line.first(&x)?,
                3 => line.third(&x)?,
                _ => line.second_or_fourth(&x, kind == 4)?,
            }];
            if (2..=3).contains(&kind) && len.is_multiple_of(2) && x.len() > 0 {
                ways.push(line.halved(&x, kind)?);
            }
            Ok(Node::either(ways))
        })
    };
    let x = resized(op, x, &axes, &lengths)?;
    match x.dtype.is_complex() {
        true => f.complex(&all_axes(apply(Unary::Re, &x))?, &all_axes(apply(Unary::Im, &x))?),
        false => all_axes(x),
    }
}

/// A transform of real values along one axis.
#[derive(Clone, Copy)]
struct CosineLine {
    f: Formula,
    wave: Wave,
    axis: usize,
    len: usize,
    scale: f64,
    is_ortho: bool,
}

impl CosineLine {
    /// The Fourier transform of the signal's even or odd extension.
    fn first(&self, x: &NodeRef) -> Result<NodeRef> {
        let Self { f, axis, len, scale, .. } = *self;
        if self.wave == Wave::Sine {
            let spectrum =
                self.fourier(Form::ToHalf, f.pad(x, axis, (1, len + 1), zeros_outside(x))?)?;
            let bins = f.narrow(&spectrum, axis, 1..len + 1)?;
            return f.mul(&apply(Unary::Im, &bins), &real(x.dtype, -2.0 * scale));
        }
        let ends = [0, len - 1];
        let x = f.mul(x, &self.sizes(x, 1.0, &ends, SQRT_2)?)?;
        let extended = f.pad(&x, axis, (0, len - 2), Border::Edge(Edge::Reflect))?;
        let bins = apply(Unary::Re, &self.fourier(Form::ToHalf, extended)?);
        f.mul(&bins, &self.sizes(&x, scale, &ends, FRAC_1_SQRT_2)?)
    }

    /// Every other element of the mirrored signal is each element once, at an angle that is
    /// proportional to `4m + 1`.
    fn reordered(&self, x: &NodeRef) -> Result<NodeRef> {
        let Self { f, axis, len, .. } = *self;
        let mirrored = f.pad(x, axis, (0, len - 1), Border::Edge(Edge::Symmetric))?;
        let every_other = IndexMap::identity(&mirrored.shape).stride(axis, 0, len, 2);
        Node::view(f.0, mirrored, every_other)
    }

    /// Bin `k` has the frequency `k + shift`.
    fn second_or_fourth(&self, x: &NodeRef, is_fourth: bool) -> Result<NodeRef> {
        let Self { f, len, .. } = *self;
        let (is_sine, n) = (self.wave == Wave::Sine, len as f64);
        let mut signal = self.reordered(x)?;
        let shift = if is_fourth { 0.5 } else { f64::from(is_sine) };
        if shift != 0.0 {
            let mut turns = self.turns(x, 0.0, -2.0 * PI * shift / n)?;
            // These two are odd about the far end.
            if is_sine != is_fourth {
                let is_first = f.less(&self.indices(x)?, &constant(len.div_ceil(2) as i64))?;
                turns = f.select(&is_first, &turns, &apply(Unary::Neg, &turns))?;
            }
            signal = f.mul(&signal, &turns)?;
        }
        let spectrum = self.fourier(Form::Full(Direction::Forward), signal)?;
        let step = -FRAC_PI_2 / n;
        let turns = self.turns(x, shift * step + if is_sine { FRAC_PI_2 } else { 0.0 }, step)?;
        let ends = [self.unpaired()];
        let ends = if is_fourth { &[][..] } else { &ends };
        let turns = f.mul(&turns, &self.sizes(x, 2.0 * self.scale, ends, FRAC_1_SQRT_2)?)?;
        Ok(apply(Unary::Re, &f.mul(&spectrum, &turns)?))
    }

    /// The first half of a real signal whose bins are the elements, moved by half a sample.
    fn third(&self, x: &NodeRef) -> Result<NodeRef> {
        let Self { f, axis, len, .. } = *self;
        let step = FRAC_PI_2 / len as f64;
        let (start, widths) = match self.wave {
            Wave::Cosine => (0.0, (0, 1)),
            Wave::Sine => (step - FRAC_PI_2, (1, 0)),
        };
        let sizes = self.sizes(x, self.scale, &[self.unpaired()], SQRT_2)?;
        let bins = f.mul(x, &f.mul(&self.turns(x, start, step)?, &sizes)?)?;
        let bins = f.pad(&bins, axis, widths, zeros_outside(&bins))?;
        f.narrow(&self.fourier(Form::FromHalf { len: 2 * len }, bins)?, axis, 0..len)
    }

    /// Type 2 or 3 of an even length, by a real transform. A sine transform is the cosine transform with its bins
    /// reversed, and every other sample negated.
    fn halved(&self, x: &NodeRef, kind: usize) -> Result<NodeRef> {
        let (f, cosine) = (self.f, Self { wave: Wave::Cosine, ..*self });
        let alternated = |x: &NodeRef| {
            let is_odd = f.cast(&f.rem(&self.indices(x)?, &constant(2_i64))?, DType::Bool)?;
            f.select(&is_odd, &apply(Unary::Neg, x), x)
        };
        match (self.wave, kind) {
            (Wave::Cosine, 2) => cosine.halved_second(x),
            (Wave::Cosine, _) => cosine.halved_third(x),
            (Wave::Sine, 2) => self.reversed(cosine.halved_second(&alternated(x)?)?),
            (Wave::Sine, _) => alternated(&cosine.halved_third(&self.reversed(x.clone())?)?),
        }
    }

    /// Bin `k` of the half spectrum holds result `k` and, negated, result `len - k`.
    fn halved_second(&self, x: &NodeRef) -> Result<NodeRef> {
        let (Self { f, axis, len, .. }, half) = (*self, self.len / 2);
        let sizes = self.sizes(x, 2.0 * self.scale, &[0], FRAC_1_SQRT_2)?;
        let turns = f.mul(&self.turns(x, 0.0, -FRAC_PI_2 / len as f64)?, &sizes)?;
        let spectrum = self.fourier(Form::ToHalf, self.reordered(x)?)?;
        let bins = f.mul(&spectrum, &f.narrow(&turns, axis, 0..half + 1)?)?;
        let high = self.reversed(apply(Unary::Im, &f.narrow(&bins, axis, 1..half)?))?;
        Node::concat(f.0, axis, smallvec![apply(Unary::Re, &bins), apply(Unary::Neg, &high)])
    }

    /// The steps of `halved_second`, undone.
    fn halved_third(&self, x: &NodeRef) -> Result<NodeRef> {
        let (Self { f, axis, len, .. }, half) = (*self, self.len / 2);
        let sizes = self.sizes(x, self.scale, &[0], SQRT_2)?;
        let turns = f.mul(&self.turns(x, 0.0, FRAC_PI_2 / len as f64)?, &sizes)?;
        let high = self.reversed(f.narrow(x, axis, half..len)?)?;
        let high = f.pad(&apply(Unary::Neg, &high), axis, (1, 0), zeros_outside(x))?;
        let bins = f.complex(&f.narrow(x, axis, 0..half + 1)?, &high)?;
        let bins = f.mul(&bins, &f.narrow(&turns, axis, 0..half + 1)?)?;
        let signal = self.fourier(Form::FromHalf { len }, bins)?;
        let even = f.insert_axes(&f.narrow(&signal, axis, 0..half)?, axis + 1, 1)?;
        let odd =
            f.insert_axes(&self.reversed(f.narrow(&signal, axis, half..len)?)?, axis + 1, 1)?;
        f.reshape(&Node::concat(f.0, axis + 1, smallvec![even, odd])?, &x.shape)
    }

    fn reversed(&self, x: NodeRef) -> Result<NodeRef> {
        Node::flip(self.f.0, x, &[self.axis])
    }

    /// The bin of types 2 and 3 whose wave has twice the others' mean square.
    fn unpaired(&self) -> usize {
        if self.wave == Wave::Cosine { 0 } else { self.len - 1 }
    }

    fn fourier(&self, form: Form, x: NodeRef) -> Result<NodeRef> {
        Node::fft(self.f.0, x, Transform { form, axes: [self.axis][..].into(), scale: Factor::ONE })
    }

    fn indices(&self, x: &NodeRef) -> Result<NodeRef> {
        self.f.indices(x, self.axis, self.len)
    }

    /// `exp(i (start + step k))` for each index `k`, in the precision of `x`.
    fn turns(&self, x: &NodeRef, start: f64, step: f64) -> Result<NodeRef> {
        let f = self.f;
        let angle = f.mul(&f.cast(&self.indices(x)?, DType::F64)?, &constant(step))?;
        let angle = f.cast(&f.add(&angle, &constant(start))?, x.dtype)?;
        f.complex(&apply(Unary::Cos, &angle), &apply(Unary::Sin, &angle))
    }

    /// `size` for each index, times `factor` at `ends` if the transform is to be orthogonal.
    fn sizes(&self, x: &NodeRef, size: f64, ends: &[usize], factor: f64) -> Result<NodeRef> {
        let mut ends = ends.iter().filter(|_| self.is_ortho);
        ends.try_fold(real(x.dtype, size), |sizes, &end| {
            let is_end = self.f.equal(&self.indices(x)?, &constant(end as i64))?;
            self.f.select(&is_end, &real(x.dtype, size * factor), &sizes)
        })
    }
}
