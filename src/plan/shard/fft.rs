//! Fourier transforms over the split axis.

use smallvec::smallvec;

use super::builder::Builder;
use super::choose::{self, Choice, PreferredSplit};
use super::nodes;
use super::rule::{self, Route};
use super::transpose::TargetLayout;
use super::value::{Parts, Value};
use crate::array::Sharding;
use crate::error::Result;
use crate::graph::ops::{Factor, Transform};
use crate::graph::{Node, NodeRef};
use crate::ir::{Direction, Elements, Form, Line};
use crate::layout::{self, Dims, IndexMap, Layout};

/// The library can need one chunk for its result and another to work in, so with this many its
/// temporaries are half a shard.
const LIBRARY_CHUNKS: usize = 4;
/// The manual promises that a transform holds at most three shards, if they have 4 MiB or more.
/// This is a limit on their mean, and so leaves room for uneven ones.
const IN_PLACE_BYTES: usize = 2 << 20;

/// Lets a transform finish in the buffer that its all-to-all fills. It is for the call's only root,
/// since any other transform may share its last kernel with what reads it.
pub(super) struct InPlace {
    /// The sharding that the result must have, if any.
    pub sharding: Option<Sharding>,
    /// The parts of a destination that can be that buffer, because the call overwrites it whole and
    /// does not read it. Otherwise this is empty.
    pub scratch: Vec<Elements>,
}

impl Builder<'_> {
    pub fn fft(
        &mut self,
        node: &NodeRef,
        transform: &Transform,
        choice: &Choice,
        in_place: Option<InPlace>,
    ) -> Result<Value> {
        let (op, arg, preferred) = (self.op, &node.args[0], &choice.preferred);
        let mut sharding = self.sharding_of(arg);
        if let Some(from) = choice.from.filter(|&from| sharding.axis() != Some(from)) {
            let is_local = !transform.axes.contains(&from);
            sharding = if is_local { preferred } else { &PreferredSplit::Any }.along(
                &arg.shape,
                from,
                self.weights,
            );
        }
        let split = sharding.axis().unwrap_or(0);
        let to = match rule::route(node, transform, split, self.count) {
            Route::Local => return self.each(node, sharding),
            Route::Long if choose::is_done_alone(node, split, &self.costs) => {
                let x = self.value_as(arg, &Sharding::on_one(&arg.shape, split, self.weights))?;
                let sharding = Sharding::on_one(&node.shape, split, self.weights);
                return self.build((node.dtype, &node.shape), sharding, |_, place, _| {
                    Node::fft(op, x.parts[place].clone(), transform.clone())
                });
            }
            Route::Long => None,
            Route::Across(to) => {
                let chosen = preferred.axis().filter(|&axis| axis != split && node.shape[axis] > 1);
                Some(chosen.unwrap_or(to))
            }
        };
        let x = self.value_as(arg, &sharding)?;
        let Some(to) = to else { return self.long(x, transform, split) };
        let sharding = preferred.along(&node.shape, to, self.weights);
        if choose::is_mirrored(transform, split, to) {
            return self.halving_another_axis(x, transform, sharding);
        }
        // A destination can be written from the start only if no exchange or check comes before.
        let in_place = in_place.filter(|in_place| {
            in_place.sharding.as_ref().is_none_or(|wanted| *wanted == sharding)
                && x.bytes().max(nodes::bytes(node)) / self.count >= IN_PLACE_BYTES
                && self.end_level == 0
        });
        self.across(x, transform, sharding, in_place)
    }

    /// Whether kernels, and not the library, do all of a transform of this value.
    fn is_generated(&self, x: &Parts, form: Form, axes: &[usize]) -> bool {
        axes.iter().enumerate().all(|(at, &axis)| {
            let form = if at + 1 == axes.len() { form } else { Form::Full(form.direction()) };
            let line = Line::of(form, x.dtype.complex(), x.shape[axis]);
            self.links.tunings.iter().all(|tuning| tuning.transforms(line))
        })
    }

    /// How many chunks keep the temporaries of a transform to half a shard. A generated transform
    /// of one axis has no temporaries.
    fn chunks_in_place(&self, x: &Parts, form: Form, axes: &[usize]) -> usize {
        if self.is_generated(x, form, axes) { axes.len().clamp(1, 2) } else { LIBRARY_CHUNKS }
    }

    /// Transforms each device's part. The split axis keeps its length.
    pub fn locally(&mut self, x: &Value, transform: &Transform) -> Result<Value> {
        let whole = Node::fft(self.op, self.zeros(x.dtype, &x.shape)?, transform.clone())?;
        self.build((whole.dtype, &whole.shape), x.sharding.clone(), |b, place, _| {
            Node::fft(b.op, x.parts[place].clone(), transform.clone())
        })
    }

    /// Transforms some axes, moves the split as `sharding` says, and transforms the rest.
    pub fn across(
        &mut self,
        x: Value,
        transform: &Transform,
        sharding: Sharding,
        in_place: Option<InPlace>,
    ) -> Result<Value> {
        let (form, halved) = (transform.form, transform.axes[transform.axes.len() - 1]);
        let [split, to] = [&x.sharding, &sharding].map(|sharding| sharding.axis().unwrap_or(0));
        // An axis that is whole both before and after the exchange could be transformed on either
        // side. It goes with the split axis if it lies on the side of that one that faces away from
        // the new split axis, and otherwise before the exchange. So an inverse starts with the axes
        // that the forward transform ended with, and the two can share a kernel.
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
        let chunks = self.chunks_in_place(&x, first, &early);
        // The scale goes with the stores that send the values, so it takes no kernel.
        let x = match early.is_empty() {
            true => self.build((x.dtype, &x.shape), x.sharding.clone(), |b, place, _| {
                b.scaled(x.parts[place].clone(), transform.scale.get())
            })?,
            false => self.locally(&x, &Transform { form: first, axes: early, ..*transform })?,
        };
        let is_generated = self.is_generated(&x, second, &late);
        let rest = |axes: Dims| Transform { form: second, axes, scale: Factor::ONE };
        let Some(InPlace { mut scratch, .. }) = in_place.filter(|_| x.dtype.is_complex()) else {
            let target_layout =
                if is_generated { TargetLayout::Aligned } else { TargetLayout::Dense };
            let moved = self.transpose(&x, &sharding, target_layout)?;
            return self.locally(&moved, &rest(late));
        };
        scratch.retain(|_| matches!(second, Form::Full(_)));
        let mut moved =
            self.transpose(&x, &sharding, TargetLayout::InPlace { into: &scratch, chunks })?;
        let (Form::FromHalf { .. }, [others @ .., _]) = (second, &late[..]) else {
            return self.in_place(moved, second, &late);
        };
        // A third shard for the real result saves a kernel, if no buffers of copies are beside it.
        // Chunks of that result need an axis in front of all those that are transformed.
        let has_room = is_generated && self.are_all_linked();
        if !has_room && others.iter().all(|&axis| axis > to) {
            return self.in_place(moved, second, &late);
        }
        if !others.is_empty() {
            moved = self.in_place(moved, Form::Full(Direction::Inverse), others)?;
        }
        match has_room {
            true => self.locally(&moved, &rest(smallvec![halved])),
            false => self.in_place(moved, second, &[halved]),
        }
    }

    /// Transforms whole axes of a transpose's complex result, into its own memory. It goes in
    /// chunks of the axes in front, which keeps copies and work areas small. Real values are the
    /// shorter, so those of a chunk overwrite only bins that have been read.
    fn in_place(&mut self, x: Value, form: Form, axes: &[usize]) -> Result<Value> {
        let (op, front) = (self.op, axes.iter().copied().min().unwrap_or(0));
        let of = |x: NodeRef, axes| Node::fft(op, x, Transform { form, axes, scale: Factor::ONE });
        let level = self.level(&x);
        // Buffers of copies may still be held, which leaves less room.
        let is_one_kernel = axes.len() == 1 && matches!(form, Form::Full(_));
        let chunks = match self.are_all_linked() || is_one_kernel {
            true => self.chunks_in_place(&x, form, axes),
            false => LIBRARY_CHUNKS,
        };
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
                    let rows = Sharding::share(&(0..outer), chunk, chunks);
                    elements.with_layout(all.mapped(&map.narrow(0, rows)))
                };
                let bins = self.memory(rows(&input), level);
                let values = of(bins, axes.iter().map(|axis| axis + 1 - front).collect())?;
                self.write(stage, place, values, rows(&output));
            }
            results.push(output);
        }
        let whole = of(self.zeros(x.dtype, &x.shape)?, axes.into())?;
        Ok(self.stored(&whole.shape, x.sharding.clone(), results, level + 1))
    }
}
