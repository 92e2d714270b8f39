//! Real transforms whose halved axis is split where they would come to it.
//!
//! Real data must be whole along the halved axis when that is transformed: first of all on the way
//! there, and last on the way back. Where it cannot be, another axis is halved instead. Either half
//! of the spectrum follows from the other, as bin `-k` is the conjugate of bin `k`.

use std::ops::Range;

use super::builder::Builder;
use super::value::Value;
use crate::array::Sharding;
use crate::error::Result;
use crate::graph::ops::Transform;
use crate::graph::{Node, NodeRef};
use crate::ir::{Binary, Form, Unary};
use crate::runtime::Weights;
use crate::shared_sort::SharedSort;

/// Balanced ranges of the first `len` bins of an axis, given out in the order first device, last,
/// second, last but one, and so on. A device then gets bins that it has, or whose mirror images it
/// has, when the whole axis is split in device order. So half of what is mirrored need not move.
fn folded(axis: usize, len: usize, weights: &Weights) -> Sharding {
    let count = weights.count();
    let turns = (0..count).map(|place| (2 * place).min(2 * (count - place) - 1));
    Sharding::Along { axis, ranges: turns.map(|turn| turn..turn + 1).collect() }
        .resized(&weights.lengths(len))
}

impl Builder<'_> {
    /// A real transform that moves the split from its halved axis, or an inverse that moves it
    /// there.
    pub fn halving_another_axis(
        &mut self,
        x: Value,
        transform: &Transform,
        sharding: Sharding,
    ) -> Result<Value> {
        let halved = transform.axes[transform.axes.len() - 1];
        let is_forward = transform.form == Form::ToHalf;
        let other =
            if is_forward { &sharding } else { &x.sharding }.axis().expect("both are split");
        let mut axes = transform.axes.clone();
        axes.order_by_key(|&axis| axis == other);
        let (len, bins) = (x.shape[other], x.shape[other] / 2 + 1);
        // The conjugate, with each bin `k` of the remaining transformed axes replaced by bin `-k`.
        let mirror = |b: &Self, x: &NodeRef| {
            let mut further = axes.iter().filter(|&&axis| axis != halved && axis != other);
            let x = Node::unary(Unary::Conj, x.clone());
            further.try_fold(x, |x, &axis| b.negated(&x, axis, x.shape[axis]))
        };
        let halves = folded(other, bins, self.weights);

        if let Form::FromHalf { len: halved_len } = transform.form {
            let half = self.applied(x, |b, x| {
                let own = b.narrow(x, other, 0..bins)?;
                let mirrored = b.negated(&mirror(b, x)?, other, bins)?;
                // Only the Hermitian part of the zero and the Nyquist bins counts.
                let mean = |range: Range<usize>| {
                    let [x, y] = [&own, &mirrored].map(|x| b.narrow(x, halved, range.clone()));
                    b.binary(Binary::Add, &b.scaled(x?, 0.5)?, &b.scaled(y?, 0.5)?)
                };
                let paired = 1..halved_len.div_ceil(2);
                let parts = [
                    mean(0..1)?,
                    b.narrow(&own, halved, paired.clone())?,
                    mean(paired.end..x.shape[halved])?,
                    b.reversed(&mirrored, halved, paired)?,
                ];
                b.joined(halved, parts)
            })?;
            let half = self.value_as(&half, &halves)?;
            let inverse = Transform { form: Form::FromHalf { len }, axes, ..*transform };
            return self.across(half, &inverse, sharding, None);
        }

        let kept = x.shape[halved] / 2 + 1;
        let half = self.across(x, &Transform { axes: axes.clone(), ..*transform }, halves, None)?;
        let wanted = self.applied(half, |b, half| {
            let mirrored = b.negated(&mirror(b, half)?, halved, kept)?;
            let rest = b.reversed(&mirrored, other, 1..len.div_ceil(2))?;
            b.joined(other, [b.narrow(half, halved, 0..kept)?, rest])
        })?;
        self.value_as(&wanted, &sharding)
    }

    /// Elements `0, -1, -2, …` of an axis, `count` in all.
    fn negated(&self, x: &NodeRef, axis: usize, count: usize) -> Result<NodeRef> {
        let len = x.shape[axis];
        let rest = self.reversed(x, axis, len + 1 - count..len)?;
        self.joined(axis, [self.narrow(x, axis, 0..1)?, rest])
    }
}
