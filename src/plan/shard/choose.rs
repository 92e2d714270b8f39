//! Choosing the splits of the values inside an expression, by the time that exchanges take.
//!
//! A first sweep goes up from the leaves. For each node and axis it finds how much longer it takes
//! to have the node split along that axis than along its best one. A second sweep goes down from
//! the roots, and has each node made as its reader prefers, unless moving it afterwards is quicker.
//! So in `x + a * b`, with `x` split by rows and the others by columns, the product moves and its
//! factors do not. A value with several readers charges each a share of its time.
//!
//! These are only choices: the program is right whatever they are.

use smallvec::SmallVec;

use super::costs::Costs;
use super::nodes::{self, Order, aligned};
use super::rule::{self, Route};
use crate::array::Sharding;
use crate::graph::ops::Transform;
use crate::graph::{NodeRef, Operation};
use crate::ir::Form;
use crate::runtime::Weights;

/// The split that a node's readers would like it to have.
#[derive(Clone, Default)]
pub(super) enum PreferredSplit {
    #[default]
    Any,
    Axis(usize),
    /// Any ranges of this axis would do, but other elementwise work on the same indices has these. The
    /// terms of a flux, for example, then meet with no exchange, whichever slices they start from.
    Alike(Sharding),
    Exactly(Sharding),
}

impl PreferredSplit {
    pub fn axis(&self) -> Option<usize> {
        match self {
            Self::Any => None,
            Self::Axis(axis) => Some(*axis),
            Self::Alike(sharding) | Self::Exactly(sharding) => sharding.axis(),
        }
    }

    /// How particular it is.
    fn strength(&self) -> u8 {
        match self {
            Self::Any => 0,
            Self::Axis(_) => 1,
            Self::Alike(_) => 2,
            Self::Exactly(_) => 3,
        }
    }

    /// The preference for the same ranges of another axis.
    fn moved(&self, axis: usize) -> Self {
        match self {
            Self::Exactly(sharding) => Self::Exactly(sharding.moved(|_| axis)),
            Self::Alike(sharding) => Self::Alike(sharding.moved(|_| axis)),
            Self::Any | Self::Axis(_) => Self::Axis(axis),
        }
    }

    /// The sharding that it asks for along `axis`, or else a balanced one.
    pub fn along(&self, shape: &[usize], axis: usize, weights: &Weights) -> Sharding {
        match self {
            Self::Exactly(sharding) if sharding.axis() == Some(axis) => sharding.clone(),
            _ => Sharding::balanced(shape, axis, weights),
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Choice {
    /// How the node is to be made.
    pub preferred: PreferredSplit,
    /// For a transform, the axis that its argument is to be split along.
    pub from: Option<usize>,
}

/// A time for each axis.
type Times = SmallVec<[f64; 4]>;

struct Chooser<'a> {
    order: &'a Order,
    readers: &'a [usize],
    weights: &'a Weights,
    costs: &'a Costs,
    /// The sharding that the rule gives each node.
    by_rule: &'a [Sharding],
    /// For each node, the extra time of making it split along each axis.
    making: Vec<Times>,
}

/// Whether one device does the whole of a transform along the split axis, where no other axis can
/// take the split. It must if the length is prime. Otherwise it does if that is quicker than the
/// three all-to-alls of a factored transform.
pub(super) fn is_done_alone(node: &NodeRef, split: usize, costs: &Costs) -> bool {
    let (len, bytes) = (node.shape[split].max(node.args[0].shape[split]), nodes::bytes(node));
    let alone = 2.0 * (costs.message(bytes) + costs.kernel(bytes.saturating_mul(2)));
    alone <= 3.0 * costs.all_to_all(bytes) || rule::factor(len).is_none()
}

/// Whether a real transform that moves the split between these axes has to halve another axis than
/// its last. Real data must be whole along the axis that is halved, which is the first to be
/// transformed, and in an inverse the last. So `rfft` of a matrix that is split by columns, and
/// `irfft` to such a matrix, cannot halve the rows as usual. See `halved`.
pub(super) fn is_mirrored(transform: &Transform, from: usize, to: usize) -> bool {
    let halved = transform.axes[transform.axes.len() - 1];
    match transform.form {
        Form::Full(_) => false,
        Form::ToHalf => halved == from && transform.axes.contains(&to),
        Form::FromHalf { .. } => halved == to,
    }
}

/// A choice for each node. `preferences` has the splits that the roots must have in the end.
pub(super) fn choose(
    order: &Order,
    readers: &[usize],
    by_rule: &[Sharding],
    preferences: Vec<PreferredSplit>,
    (weights, costs): (&Weights, &Costs),
) -> Vec<Choice> {
    let mut chooser = Chooser { order, readers, weights, costs, by_rule, making: Vec::new() };
    for node in &order.nodes {
        let mut times: Times = (0..node.shape.len()).map(|axis| chooser.cost(node, axis)).collect();
        let least = times.iter().copied().fold(f64::INFINITY, f64::min);
        times.iter_mut().filter(|_| least.is_finite()).for_each(|time| *time -= least);
        chooser.making.push(times);
    }
    // Elementwise work that reads a value with fixed ranges, as a residual reads the new iterate, is to
    // have those. They are known only after one sweep down.
    let (first, mut fixed) =
        (chooser.sweep(preferences.clone(), &[]), Vec::<Option<Sharding>>::new());
    for (node, choice) in order.nodes.iter().zip(first) {
        let mut alike = node.args.iter().filter(|arg| arg.shape == node.shape);
        fixed.push(match (nodes::operation(node), choice.preferred) {
            (Some(Operation::Map(_)), PreferredSplit::Exactly(sharding)) => Some(sharding),
            (Some(Operation::Map(_)), _) => {
                alike.find_map(|arg| fixed[order.position(arg)].clone())
            }
            _ => None,
        });
    }
    chooser.sweep(preferences, &fixed)
}

/// Whether a node has a step of its own that each device can do for a range of this axis. Transforms and
/// reductions have further ways, and are not among these.
pub(super) fn is_divisible(node: &NodeRef, axis: usize) -> bool {
    node.shape[axis] > 1
        && match nodes::operation(node) {
            Some(Operation::Contraction(_)) => true,
            Some(Operation::Recurrence(walk)) => axis != walk.axis,
            Some(Operation::Routine(routine)) => axis + routine.core_axes() < node.shape.len(),
            _ => false,
        }
}

/// Whether splitting an axis among `count` devices gives none over a quarter more than its share.
pub(super) fn is_even(len: usize, count: usize) -> bool {
    len.is_multiple_of(count) || len >= 4 * count
}

/// The option that takes the least time. Among those that differ only by rounding, it is the first.
fn cheapest(options: impl Iterator<Item = (usize, f64)>) -> Option<(usize, f64)> {
    options.reduce(|best, next| if next.1 < best.1 * (1.0 - 1e-9) - 1e-9 { next } else { best })
}

impl Chooser<'_> {
    /// Goes down from the roots. `fixed` has the ranges that some elementwise nodes should share.
    fn sweep(
        &self,
        mut preferences: Vec<PreferredSplit>,
        fixed: &[Option<Sharding>],
    ) -> Vec<Choice> {
        let mut choices = vec![Choice::default(); preferences.len()];
        for (at, node) in self.order.nodes.iter().enumerate().rev() {
            choices[at] = self.decide(node, std::mem::take(&mut preferences[at]));
            if let (PreferredSplit::Alike(own), Some(Some(fixed))) =
                (&mut choices[at].preferred, fixed.get(at))
                && own.axis() == fixed.axis()
            {
                *own = fixed.clone();
            }
            for (number, arg) in node.args.iter().enumerate() {
                // The earliest reader has its way, unless a later one is more particular.
                let old = &mut preferences[self.order.position(arg)];
                let new = self.preferred_for(node, &choices[at], number);
                if new.strength() >= old.strength() {
                    *old = new;
                }
            }
        }
        choices
    }

    fn by_rule(&self, node: &NodeRef) -> &Sharding {
        &self.by_rule[self.order.position(node)]
    }

    /// The time that one reader is charged for having a node split along an axis, which is that of
    /// making it so or of moving it there. With `None`, every device has all of it.
    fn having(&self, node: &NodeRef, axis: Option<usize>) -> f64 {
        let (at, bytes) = (self.order.position(node), nodes::bytes(node));
        let time = match axis {
            _ if self.by_rule[at] == Sharding::Replicated => 0.0,
            Some(axis) => self.making[at][axis].min(self.costs.all_to_all(bytes)),
            None => self.costs.exchange(bytes),
        };
        time / self.readers[at] as f64
    }

    /// Whether a node may be split along an axis. That must be its axis by the rule, or one that
    /// [is even](is_even), so that a choice never costs much memory.
    fn suits(&self, node: &NodeRef, axis: usize) -> bool {
        is_even(node.shape[axis], self.weights.count()) || self.by_rule(node).axis() == Some(axis)
    }

    /// The time of the exchanges that make a node split along an axis, from its arguments.
    fn cost(&self, node: &NodeRef, axis: usize) -> f64 {
        let Some(own) = self.by_rule(node).axis() else { return 0.0 };
        match nodes::operation(node) {
            _ if !self.suits(node, axis) => f64::INFINITY,
            Some(Operation::Extend(roll))
                if roll.axis == axis && roll.needs_whole_axis(self.weights.count()) =>
            {
                f64::INFINITY
            }
            Some(Operation::Map(_) | Operation::Concat(_) | Operation::Extend(_)) => {
                let joined = match node.operation() {
                    Some(Operation::Concat(concat)) => concat.axis == axis && axis != own,
                    _ => false,
                };
                let each = |arg: &NodeRef| match joined {
                    true if *self.by_rule(arg) == Sharding::Replicated => 0.0,
                    true => {
                        self.costs.all_to_all(nodes::bytes(arg))
                            / self.readers[self.order.position(arg)] as f64
                    }
                    false => self.having(arg, aligned(node, arg, axis)),
                };
                node.args.iter().map(each).sum()
            }
            Some(Operation::Reduce(_)) if node.shape[axis] > 1 => {
                self.having(&node.args[0], Some(axis))
            }
            Some(Operation::View(map)) => {
                // Of several axes that run along one of the source, only the widest follows its
                // split.
                match map.steps[axis] {
                    step if step.by == 0 => self.having(&node.args[0], None),
                    step if map
                        .moving(step.axis)
                        .any(|at| rule::span(map, at) > rule::span(map, axis)) =>
                    {
                        f64::INFINITY
                    }
                    step => self.having(&node.args[0], Some(step.axis)),
                }
            }
            Some(Operation::Fft(transform)) if self.has_choice(node, transform) => {
                self.source_axis(node, transform, axis).1
            }
            Some(Operation::Gather(_)) if self.follows_indices(node, axis) => {
                node.args[1..].iter().map(|index| self.having(index, Some(axis))).sum()
            }
            // Each device can take any of the indices that all of them have. Those along the
            // source's own ranges are likely to be local, and any others need the whole source.
            Some(Operation::Gather(_)) if self.has_free_indices(node, axis) => {
                let (source, is_own) =
                    (&node.args[0], self.by_rule(&node.args[0]) == self.by_rule(node));
                if is_own && axis == own { 0.0 } else { self.having(source, None) }
            }
            Some(_) if is_divisible(node, axis) => {
                let each = |arg: &NodeRef| self.having(arg, (arg.shape[axis] > 1).then_some(axis));
                node.args.iter().map(each).sum()
            }
            Some(Operation::LaterResult(_)) if axis < node.args[0].shape.len() => {
                self.making[self.order.position(&node.args[0])][axis]
            }
            _ if axis == own => 0.0,
            _ => f64::INFINITY,
        }
    }

    /// Whether a gather from a table that every device has is split along `axis` if its indices are.
    fn follows_indices(&self, gather: &NodeRef, axis: usize) -> bool {
        axis < gather.args[1].shape.len() && *self.by_rule(&gather.args[0]) == Sharding::Replicated
    }

    /// Whether `axis` is one of the index arrays' axes, which are replicated and index a split
    /// axis.
    fn has_free_indices(&self, gather: &NodeRef, axis: usize) -> bool {
        let (source, indices) = (&gather.args[0], &gather.args[1..]);
        axis < indices[0].shape.len()
            && self.by_rule(source).axis().is_some_and(|split| split < indices.len())
            && indices.iter().all(|index| *self.by_rule(index) == Sharding::Replicated)
    }

    /// Whether a transform can start from more than one split.
    fn has_choice(&self, node: &NodeRef, transform: &Transform) -> bool {
        let route = |split| rule::route(node, transform, split, self.weights.count());
        self.by_rule(&node.args[0]).axis().is_some_and(|axis| !matches!(route(axis), Route::Long))
    }

    /// The best split of a transform's argument for a result along `to`, and what that takes.
    fn source_axis(&self, node: &NodeRef, transform: &Transform, to: usize) -> (usize, f64) {
        let arg = &node.args[0];
        let axes = self.by_rule(arg).axis().into_iter().chain(0..arg.shape.len());
        let options = axes.filter(|&from| self.suits(arg, from)).map(|from| {
            let all_to_alls = match rule::route(node, transform, from, self.weights.count()) {
                Route::Local if from == to => 0.0,
                Route::Across(_) if from != to && is_mirrored(transform, from, to) => 1.5,
                Route::Across(_) if from != to => 1.0,
                Route::Local | Route::Across(_) | Route::Long => f64::INFINITY,
            };
            (
                from,
                self.having(arg, Some(from))
                    + all_to_alls * self.costs.all_to_all(nodes::bytes(node)),
            )
        });
        cheapest(options).unwrap_or((to, f64::INFINITY))
    }

    /// The best way to make a node whose readers prefer some split.
    fn decide(&self, node: &NodeRef, preferred: PreferredSplit) -> Choice {
        let Some(own) = self.by_rule(node).axis() else { return Choice { preferred, from: None } };
        let making = &self.making[self.order.position(node)];
        let moving = self.costs.all_to_all(nodes::bytes(node));
        let axes = preferred.axis().into_iter().chain([own]).chain(0..making.len());
        let is_moved = |axis| preferred.axis().is_some_and(|own| own != axis);
        let total = |axis: usize| making[axis] + if is_moved(axis) { moving } else { 0.0 };
        let best = cheapest(axes.map(|axis| (axis, total(axis))));
        let axis = best.filter(|best| best.1.is_finite()).map_or(own, |best| best.0);
        let from = match nodes::operation(node) {
            Some(Operation::Fft(transform)) if self.has_choice(node, transform) => {
                Some(self.source_axis(node, transform, axis).0)
            }
            _ => None,
        };
        let is_map = matches!(nodes::operation(node), Some(Operation::Map(_)));
        let preferred = match preferred {
            PreferredSplit::Alike(_) | PreferredSplit::Exactly(_)
                if preferred.axis() == Some(axis) =>
            {
                preferred
            }
            _ if is_map && axis == own => PreferredSplit::Alike(self.by_rule(node).clone()),
            _ => PreferredSplit::Axis(axis),
        };
        Choice { preferred, from }
    }

    /// The best split for the terms of a reduction whose result is replicated. Along an axis that
    /// is kept, the devices only have to gather the result, and need not fold it first.
    fn before_all_reduce(&self, node: &NodeRef) -> PreferredSplit {
        let (arg, exchange) = (&node.args[0], self.costs.exchange(nodes::bytes(node)));
        let Some(own) = self.by_rule(arg).axis() else { return PreferredSplit::Any };
        let making = &self.making[self.order.position(arg)];
        let time = |axis: usize| making[axis] + if node.shape[axis] == 1 { exchange } else { 0.0 };
        let kept = (0..making.len()).filter(|&axis| node.shape[axis] > 1);
        match cheapest([own].into_iter().chain(kept).map(|axis| (axis, time(axis)))) {
            Some((axis, _)) if axis != own => PreferredSplit::Axis(axis),
            _ => PreferredSplit::Any,
        }
    }

    /// The split that a node, made as chosen, prefers for one of its arguments.
    fn preferred_for(&self, node: &NodeRef, choice: &Choice, number: usize) -> PreferredSplit {
        let (arg, preferred) = (&node.args[number], &choice.preferred);
        let onto = |axis: usize, own: usize| match arg.shape[own] == node.shape[axis] {
            true => preferred.moved(own),
            false => PreferredSplit::Axis(own),
        };
        let axis = preferred.axis().filter(|_| *self.by_rule(node) != Sharding::Replicated);
        match (nodes::operation(node), axis) {
            (Some(Operation::Extend(extension)), Some(axis))
                if number == 0 && extension.axis == axis =>
            {
                PreferredSplit::Axis(axis)
            }
            (Some(Operation::Map(_) | Operation::Concat(_) | Operation::Extend(_)), Some(axis)) => {
                aligned(node, arg, axis).map_or(PreferredSplit::Any, |own| onto(axis, own))
            }
            (Some(_), Some(axis)) if is_divisible(node, axis) && arg.shape[axis] > 1 => {
                onto(axis, axis)
            }
            (Some(Operation::LaterResult(_)), Some(axis)) if axis < arg.shape.len() => {
                onto(axis, axis)
            }
            (Some(Operation::Reduce(_)), Some(axis)) => onto(axis, axis),
            (Some(Operation::Reduce(_)), None) => self.before_all_reduce(node),
            (Some(Operation::View(map)), Some(axis)) => match map.steps[axis] {
                step if step.by == 0 => PreferredSplit::Any,
                step if step.by == 1 => onto(axis, step.axis),
                step => PreferredSplit::Axis(step.axis),
            },
            (Some(Operation::Fft(_)), Some(axis)) => match choice.from {
                Some(from) if from == axis => onto(axis, axis),
                Some(from) => PreferredSplit::Axis(from),
                None if is_done_alone(node, axis, self.costs) => {
                    PreferredSplit::Exactly(Sharding::on_one(&arg.shape, axis, self.weights))
                }
                None => PreferredSplit::Any,
            },
            (Some(Operation::Gather(_)), Some(axis))
                if number > 0 && self.follows_indices(node, axis) =>
            {
                onto(axis, axis)
            }
            (Some(operation @ (Operation::Gather(_) | Operation::AddAt(_))), _) if number > 0 => {
                let end = node.args.len() - usize::from(matches!(operation, Operation::AddAt(_)));
                let indices =
                    Vec::from_iter(node.args[1..end].iter().map(|x| self.by_rule(x)).cloned());
                match self.by_rule(&node.args[0]).axis() {
                    Some(split) if split >= indices.len() => PreferredSplit::Any,
                    split => rule::of_indices(&indices, split)
                        .axis()
                        .map_or(PreferredSplit::Any, PreferredSplit::Axis),
                }
            }
            _ => PreferredSplit::Any,
        }
    }
}
