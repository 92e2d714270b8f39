//! Choosing the splits of intermediate values, by the bytes that move.
//!
//! A first sweep finds, for each node and axis, the bytes that having it split along that axis
//! takes over its cheapest split. A second goes down from the roots, and has each node made as its
//! reader wishes unless moving it afterwards is cheaper. A value with several readers charges each
//! a share. These are only choices: the program is right whatever they are.

use smallvec::SmallVec;

use super::nodes::{self, Order};
use super::rule::{self, Route};
use crate::array::Spread;
use crate::graph::ops::Transform;
use crate::graph::{NodeRef, Operation};
use crate::ir::Form;
use crate::runtime::Weights;

/// A lone transform of at most this many bytes is done on one device, in less time than its three
/// all-to-alls would take to launch.
const SMALL_TRANSFORM: usize = 1 << 20;

#[derive(Clone, Default)]
pub(super) enum Wish {
    #[default]
    Any,
    Axis(usize),
    Exactly(Spread),
}

impl Wish {
    pub fn axis(&self) -> Option<usize> {
        match self {
            Self::Any => None,
            Self::Axis(axis) => Some(*axis),
            Self::Exactly(spread) => spread.axis(),
        }
    }

    /// The same ranges of another axis.
    fn moved(&self, axis: usize) -> Self {
        match self {
            Self::Exactly(spread) => Self::Exactly(spread.moved(|_| axis)),
            Self::Any | Self::Axis(_) => Self::Axis(axis),
        }
    }

    /// The spread that it asks for along `axis`, or else an even one.
    pub fn along(&self, shape: &[usize], axis: usize, weights: &Weights) -> Spread {
        match self {
            Self::Exactly(spread) if spread.axis() == Some(axis) => spread.clone(),
            _ => Spread::balanced(shape, axis, weights),
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Choice {
    /// How the node is to be made.
    pub wish: Wish,
    /// For a transform, the axis that its argument is to be split along.
    pub from: Option<usize>,
}

/// Bytes for each axis.
type Costs = SmallVec<[f64; 4]>;

struct Chooser<'a> {
    order: &'a Order,
    readers: &'a [usize],
    count: usize,
    weights: &'a Weights,
    /// The spread that each node has if nothing is chosen.
    natural: &'a [Spread],
    /// What making it along each axis takes.
    making: Vec<Costs>,
}

/// Whether a transform along the split axis is done whole on the first device.
pub(super) fn is_done_alone(node: &NodeRef, split: usize) -> bool {
    let len = node.shape[split].max(node.args[0].shape[split]);
    nodes::bytes(node) <= SMALL_TRANSFORM || rule::factor(len).is_none()
}

/// Whether a real transform cannot be whole along its halved axis when it comes to that, if it is
/// to move the split between these axes.
pub(super) fn is_mirrored(transform: &Transform, from: usize, to: usize) -> bool {
    let halved = transform.axes[transform.axes.len() - 1];
    match transform.form {
        Form::Full(_) => false,
        Form::ToHalf => halved == from && transform.axes.contains(&to),
        Form::FromHalf { .. } => halved == to,
    }
}

/// A choice for each node. `wishes` has those of the roots, and `natural` has what the rule gives.
pub(super) fn choose(
    order: &Order,
    readers: &[usize],
    natural: &[Spread],
    mut wishes: Vec<Wish>,
    weights: &Weights,
) -> Vec<Choice> {
    let count = weights.count();
    let mut chooser =
        Chooser { order, readers, count, weights, natural, making: Vec::new() };
    for node in &order.nodes {
        let mut costs: Costs = (0..node.shape.len()).map(|axis| chooser.cost(node, axis)).collect();
        let least = costs.iter().copied().fold(f64::INFINITY, f64::min);
        costs.iter_mut().filter(|_| least.is_finite()).for_each(|cost| *cost -= least);
        chooser.making.push(costs);
    }
    let mut choices = vec![Choice::default(); wishes.len()];
    for (at, node) in order.nodes.iter().enumerate().rev() {
        choices[at] = chooser.decide(node, std::mem::take(&mut wishes[at]));
        for (number, arg) in node.args.iter().enumerate() {
            // The earliest reader has its way, unless it minds less than a later one.
            let old = &mut wishes[order.position(arg)];
            match (chooser.wish_for(node, &choices[at], number), &*old) {
                (Wish::Any, _) | (Wish::Axis(_), Wish::Exactly(_)) => {}
                (new, _) => *old = new,
            }
        }
    }
    choices
}

/// The first of the cheapest.
fn cheapest(options: impl Iterator<Item = (usize, f64)>) -> Option<(usize, f64)> {
    options.reduce(|best, next| if next.1 < best.1 * (1.0 - 1e-9) - 1e-3 { next } else { best })
}

/// The axis of an argument that runs along an axis of an elementwise result.
fn aligned(node: &NodeRef, arg: &NodeRef, axis: usize) -> Option<usize> {
    let own = (axis + arg.shape.len()).checked_sub(node.shape.len())?;
    (arg.shape[own] > 1 || node.shape[axis] == 1).then_some(own)
}

impl Chooser<'_> {
    fn natural(&self, node: &NodeRef) -> &Spread {
        &self.natural[self.order.position(node)]
    }

    /// What one reader is charged for a node along an axis, or with `None`, for all of it everywhere.
    fn having(&self, node: &NodeRef, axis: Option<usize>) -> f64 {
        let (at, bytes) = (self.order.position(node), nodes::bytes(node) as f64);
        let cost = match axis {
            _ if self.natural[at] == Spread::Copies => 0.0,
            Some(axis) => self.making[at][axis].min(bytes),
            None => bytes * self.count as f64,
        };
        cost / self.readers[at] as f64
    }

    /// Whether an axis keeps the devices about equally busy, or is split anyway.
    fn suits(&self, node: &NodeRef, axis: usize) -> bool {
        let len = node.shape[axis];
        len.is_multiple_of(self.count)
            || len >= 4 * self.count
            || self.natural(node).axis() == Some(axis)
    }

    fn cost(&self, node: &NodeRef, axis: usize) -> f64 {
        let Some(own) = self.natural(node).axis() else { return 0.0 };
        match nodes::operation(node) {
            _ if !self.suits(node, axis) => f64::INFINITY,
            Some(Operation::Map(_) | Operation::Concat(_) | Operation::Extend(_)) => {
                let joined = match node.operation() {
                    Some(Operation::Concat(concat)) => concat.axis == axis && axis != own,
                    _ => false,
                };
                let each = |arg: &NodeRef| match joined {
                    true => self.having(arg, None) / self.count as f64,
                    false => self.having(arg, aligned(node, arg, axis)),
                };
                node.args.iter().map(each).sum()
            }
            Some(Operation::Reduce(_)) if node.shape[axis] > 1 => {
                self.having(&node.args[0], Some(axis))
            }
            Some(Operation::View(map)) => {
                // Of several axes that run along one of the source, only the widest follows its split.
                match map.steps[axis] {
                    step if step.by == 0 => self.having(&node.args[0], None),
                    step if map.moving(step.axis).any(|at| rule::span(map, at) > rule::span(map, axis)) => {
                        f64::INFINITY
                    }
                    step => self.having(&node.args[0], Some(step.axis)),
                }
            }
            Some(Operation::Fft(transform)) if self.has_choice(node, transform) => {
                self.source_axis(node, transform, axis).1
            }
            // Each device can take any of the indices that all of them have.
            Some(Operation::Gather(_)) if self.has_free_indices(node, axis) => 0.0,
            _ if axis == own => 0.0,
            _ => f64::INFINITY,
        }
    }

    /// Whether `axis` is one of the index arrays' axes, which are replicated and index a split axis.
    fn has_free_indices(&self, gather: &NodeRef, axis: usize) -> bool {
        let (source, indices) = (&gather.args[0], &gather.args[1..]);
        axis < indices[0].shape.len()
            && self.natural(source).axis().is_some_and(|split| split < indices.len())
            && indices.iter().all(|index| *self.natural(index) == Spread::Copies)
    }

    fn has_choice(&self, node: &NodeRef, transform: &Transform) -> bool {
        let route = |split| rule::route(node, transform, split, self.count);
        self.natural(&node.args[0]).axis().is_some_and(|axis| !matches!(route(axis), Route::Long))
    }

    /// The best split of a transform's argument for a result along `to`, and what that takes.
    fn source_axis(&self, node: &NodeRef, transform: &Transform, to: usize) -> (usize, f64) {
        let arg = &node.args[0];
        let axes = self.natural(arg).axis().into_iter().chain(0..arg.shape.len());
        let options = axes.filter(|&from| self.suits(arg, from)).map(|from| {
            let moved = match rule::route(node, transform, from, self.count) {
                Route::Local if from == to => 0.0,
                Route::Across(_) if from != to && is_mirrored(transform, from, to) => 1.5,
                Route::Across(_) if from != to => 1.0,
                Route::Local | Route::Across(_) | Route::Long => f64::INFINITY,
            };
            (from, self.having(arg, Some(from)) + moved * nodes::bytes(node) as f64)
        });
        cheapest(options).unwrap_or((to, f64::INFINITY))
    }

    fn decide(&self, node: &NodeRef, wish: Wish) -> Choice {
        let Some(own) = self.natural(node).axis() else { return Choice { wish, from: None } };
        let (making, bytes) = (&self.making[self.order.position(node)], nodes::bytes(node) as f64);
        let axes = wish.axis().into_iter().chain([own]).chain(0..making.len());
        let is_moved = |axis| wish.axis().is_some_and(|wished| wished != axis);
        let total = |axis: usize| making[axis] + if is_moved(axis) { bytes } else { 0.0 };
        let best = cheapest(axes.map(|axis| (axis, total(axis))));
        let axis = best.filter(|best| best.1.is_finite()).map_or(own, |best| best.0);
        let from = match nodes::operation(node) {
            Some(Operation::Fft(transform)) if self.has_choice(node, transform) => {
                Some(self.source_axis(node, transform, axis).0)
            }
            _ => None,
        };
        Choice { wish: if wish.axis() == Some(axis) { wish } else { Wish::Axis(axis) }, from }
    }

    fn wish_for(&self, node: &NodeRef, choice: &Choice, number: usize) -> Wish {
        let (arg, wish) = (&node.args[number], &choice.wish);
        let onto = |axis: usize, own: usize| match arg.shape[own] == node.shape[axis] {
            true => wish.moved(own),
            false => Wish::Axis(own),
        };
        let axis = wish.axis().filter(|_| *self.natural(node) != Spread::Copies);
        match (nodes::operation(node), axis) {
            (Some(Operation::Extend(extension)), Some(axis))
                if number == 0 && extension.axis == axis =>
            {
                Wish::Axis(axis)
            }
            (Some(Operation::Map(_) | Operation::Concat(_) | Operation::Extend(_)), Some(axis)) => {
                aligned(node, arg, axis).map_or(Wish::Any, |own| onto(axis, own))
            }
            (Some(Operation::Reduce(_)), Some(axis)) => onto(axis, axis),
            (Some(Operation::View(map)), Some(axis)) => match map.steps[axis] {
                step if step.by == 0 => Wish::Any,
                step if step.by == 1 => onto(axis, step.axis),
                step => Wish::Axis(step.axis),
            },
            (Some(Operation::Fft(_)), Some(axis)) => match choice.from {
                Some(from) if from == axis => onto(axis, axis),
                Some(from) => Wish::Axis(from),
                None if nodes::bytes(node) <= SMALL_TRANSFORM => {
                    Wish::Exactly(Spread::on_one(&arg.shape, axis, self.weights))
                }
                None => Wish::Any,
            },
            (Some(operation @ (Operation::Gather(_) | Operation::AddAt(_))), _) if number > 0 => {
                let end = node.args.len() - usize::from(matches!(operation, Operation::AddAt(_)));
                let indices =
                    Vec::from_iter(node.args[1..end].iter().map(|x| self.natural(x)).cloned());
                match self.natural(&node.args[0]).axis() {
                    Some(split) if split >= indices.len() => Wish::Any,
                    split => rule::of_indices(&indices, split).axis().map_or(Wish::Any, Wish::Axis),
                }
            }
            _ => Wish::Any,
        }
    }
}
