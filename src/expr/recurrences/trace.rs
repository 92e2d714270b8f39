//! From the step of a recurrence, as nodes, to the nodes of the whole walk.
//!
//! The step is built once, on *stand-ins* for the states and the slices. The nodes that depend on a
//! stand-in are its *body*. A body that is all elementwise becomes a [`Recurrence`], and any other is
//! built again for each index.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::element::DType;
use crate::error::{Error, Result};
use crate::expr::axes::check_axis;
use crate::graph::ops::{Map, Recurrence};
use crate::graph::{Args, Node, NodeRef, Operation};
use crate::ir::Fold;
use crate::layout::{self, Dims, IndexMap};
use crate::plan::shard::Order;

/// The most nodes that a body is repeated to.
const MAX_REPEATED: usize = 1 << 20;

/// Where a recurrence goes.
#[derive(Clone)]
pub(in crate::expr) struct Walk {
    pub op: &'static str,
    /// The shape of the inputs and the results.
    pub shape: Dims,
    pub axis: usize,
    pub is_reversed: bool,
}

/// What a node under a step's results is to that step.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    State(usize),
    Slice(usize),
    Body,
    /// It is the same in every step.
    Steady,
}

/// A step that has been built on stand-ins.
struct Trace<'a> {
    walk: &'a Walk,
    starts: &'a [NodeRef],
    inputs: &'a [NodeRef],
    /// The stand-ins, and then the other nodes under the next states, each with its role.
    order: Order,
    roles: Vec<Role>,
    /// The position in `order` of each next state.
    next: Vec<usize>,
}

impl Walk {
    /// A walk forwards over some inputs.
    pub fn along(op: &'static str, axis: i128, inputs: &[NodeRef]) -> Result<Self> {
        let first = inputs.first().ok_or_else(|| Error::invalid(op, "there are no inputs"))?;
        let wider = |shape: Dims, x: &NodeRef| layout::broadcast_shapes(op, &shape, &x.shape);
        let shape = inputs.iter().try_fold(first.shape.clone(), wider)?;
        Ok(Self { op, axis: check_axis(op, axis, shape.len())?, shape, is_reversed: false })
    }

    /// The states after each step.
    pub fn run(
        &self,
        starts: &[NodeRef],
        inputs: &[NodeRef],
        step: impl FnOnce(&[NodeRef], &[NodeRef]) -> Result<Vec<NodeRef>>,
    ) -> Result<Vec<NodeRef>> {
        let near = &inputs[0];
        let first = |x: &NodeRef| match self.shape[self.axis] {
            0 => Node::zeros_near(self.op, x.dtype, &self.slice_shape(), near),
            _ => self.slice(x, 0),
        };
        let states = starts.iter().map(|start| self.fitted("a start", start));
        // A sum over no axes has its argument's values, should the step evaluate it. But nothing is
        // concluded from those about the later steps, such as that an index is in range.
        let stand_ins = states.chain(inputs.iter().map(first));
        let stand_ins = stand_ins.map(|x| Ok(Node::reduce(Fold::Sum, x?, &[])));
        let stand_ins: Vec<_> = stand_ins.collect::<Result<_>>()?;
        let (states, slices) = stand_ins.split_at(starts.len());
        let next = step(states, slices)?;
        next.iter().try_for_each(|state| self.fitted("a next state", state).map(drop))?;
        if layout::count(&self.shape) == 0 || starts.is_empty() {
            return starts
                .iter()
                .map(|x| Node::zeros_near(self.op, x.dtype, &self.shape, near))
                .collect();
        }
        let trace = Trace::new(self, starts, inputs, &stand_ins, &next);
        let states = if trace.fits_a_kernel() { trace.recurrence() } else { trace.repeated() }?;
        // A state that depends on no array is still computed where the inputs are.
        let placed = |x: NodeRef| match x.first_array() {
            Some(_) => Ok(x),
            None => {
                let never = Node::zeros_near(self.op, DType::Bool, &[], &inputs[0])?;
                Node::select(self.op, never, x.clone(), x)
            }
        };
        states.into_iter().map(placed).collect()
    }

    /// The same for a walk forwards. If its first input is flipped, it goes backwards over the inputs as they
    /// were, and flips its results. The caller's own flip of those then cancels, and leaves no view between
    /// the walk and the work after it.
    pub fn run_unflipped(
        self,
        starts: &[NodeRef],
        inputs: &[NodeRef],
        step: impl FnOnce(&[NodeRef], &[NodeRef]) -> Result<Vec<NodeRef>>,
    ) -> Result<Vec<NodeRef>> {
        let first = &inputs[0];
        let falls = |axis: usize| match (first.operation(), first.elements()) {
            (_, Some(view)) => view.layout.strides[axis] < 0,
            (Some(Operation::View(map)), _) => map.steps[axis].by < 0,
            _ => false,
        };
        if !(self.axis + first.shape.len()).checked_sub(self.shape.len()).is_some_and(falls) {
            return self.run(starts, inputs, step);
        }
        let back = Self { is_reversed: true, ..self };
        let flipped = |x: &NodeRef| {
            let whole = Node::broadcast(back.op, x.clone(), &back.shape)?;
            Node::view(back.op, whole, IndexMap::identity(&back.shape).flip(back.axis))
        };
        let inputs: Vec<_> = inputs.iter().map(flipped).collect::<Result<_>>()?;
        back.run(starts, &inputs, step)?.iter().map(flipped).collect()
    }

    fn slice_shape(&self) -> Dims {
        IndexMap::identity(&self.shape).fix(self.axis, 0).shape
    }

    /// A state, broadcast to the shape of a slice.
    fn fitted(&self, what: &str, state: &NodeRef) -> Result<NodeRef> {
        let shape = self.slice_shape();
        if IndexMap::broadcast(&state.shape, &shape).is_none() {
            let why = format!("{what} must broadcast to a slice of the inputs");
            return Err(Error::misfit(self.op, &state.shape, &shape, &why));
        }
        Node::broadcast(self.op, state.clone(), &shape)
    }

    fn slice(&self, input: &NodeRef, index: usize) -> Result<NodeRef> {
        let whole = Node::broadcast(self.op, input.clone(), &self.shape)?;
        Node::view(self.op, whole, IndexMap::identity(&self.shape).fix(self.axis, index))
    }

    /// A value that broadcasts to a slice, with all the walk's axes, so that it broadcasts to an input.
    fn with_axis(&self, x: &NodeRef) -> Result<NodeRef> {
        let added = x.shape.len() + 1..self.shape.len();
        let map = added.fold(IndexMap::identity(&x.shape), |map, _| map.insert(0));
        Node::view(self.op, x.clone(), map.insert(self.axis))
    }
}

impl<'a> Trace<'a> {
    fn new(
        walk: &'a Walk,
        starts: &'a [NodeRef],
        inputs: &'a [NodeRef],
        stand_ins: &[NodeRef],
        next: &[NodeRef],
    ) -> Self {
        let mut order = Order::default();
        stand_ins.iter().for_each(|x| _ = order.add(x, |_| true));
        let next = next.iter().map(|state| order.add(state, |_| false)).collect();
        let states = (0..starts.len()).map(Role::State);
        let mut roles = Vec::from_iter(states.chain((0..inputs.len()).map(Role::Slice)));
        for node in &order.nodes[roles.len()..] {
            let varies = node.args.iter().any(|arg| roles[order.position(arg)] != Role::Steady);
            roles.push(if varies { Role::Body } else { Role::Steady });
        }
        Self { walk, starts, inputs, order, roles, next }
    }

    fn body(&self) -> impl Iterator<Item = (usize, &NodeRef)> + Clone {
        self.order.nodes.iter().enumerate().filter(|(at, _)| self.roles[*at] == Role::Body)
    }

    fn fits_a_kernel(&self) -> bool {
        let is_elementwise =
            self.body().all(|(_, node)| matches!(node.operation(), Some(Operation::Map(map)) if !matches!(map, Map::Position { .. })));
        let is_small = self.body().count() <= Recurrence::MAX_WORK
            && self.arguments().len() <= Recurrence::MAX_ARGUMENTS;
        is_elementwise && is_small && self.walk.shape[self.walk.axis] > 1
    }

    /// The positions, in rising order, of the states and of all else that the body reads or that is a
    /// next state.
    fn arguments(&self) -> Vec<usize> {
        let read = self.body().flat_map(|(_, node)| &node.args).map(|arg| self.order.position(arg));
        let all = (0..self.starts.len()).chain(read).chain(self.next.iter().copied());
        BTreeSet::from_iter(all.filter(|&at| self.roles[at] != Role::Body)).into_iter().collect()
    }

    /// The states as the results of a recurrence.
    fn recurrence(&self) -> Result<Vec<NodeRef>> {
        let Walk { op, axis, is_reversed, ref shape } = *self.walk;
        let (arguments, work) = (self.arguments(), self.body().map(|(at, _)| at));
        let numbers: FxHashMap<_, _> = arguments.iter().copied().chain(work).zip(0..).collect();
        let work = self.body().map(|(_, node)| {
            let Some(&Operation::Map(map)) = node.operation() else {
                unreachable!("it is elementwise")
            };
            (map, node.args.iter().map(|arg| numbers[&self.order.position(arg)]).collect())
        });
        let next = self.next.iter().map(|at| numbers[at]).collect();
        let (len, work) = (shape[axis], work.collect());
        let walk = Recurrence { axis, len, is_reversed, work, next, finals: Vec::new() };
        let args = arguments.iter().map(|&at| match self.roles[at] {
            Role::State(number) => {
                self.walk.with_axis(&self.walk.fitted("a start", &self.starts[number])?)
            }
            Role::Slice(number) => Node::broadcast(op, self.inputs[number].clone(), shape),
            Role::Body | Role::Steady => {
                Node::broadcast(op, self.walk.with_axis(&self.order.nodes[at])?, shape)
            }
        });
        let args: Args = args.collect::<Result<_>>()?;
        args.iter().try_for_each(|arg| layout::check_shape(op, shape, arg.dtype))?;
        let walk = Node::apply(Operation::Recurrence(Arc::new(walk)), args);
        Ok((1..=self.starts.len()).map(|number| Node::later_result(walk.clone(), number)).collect())
    }

    /// The states as stacks of their slices, with the body built again for each index.
    fn repeated(&self) -> Result<Vec<NodeRef>> {
        let (walk @ &Walk { op, axis, .. }, count) = (self.walk, self.starts.len());
        let (len, size) = (walk.shape[axis], self.body().count() + count);
        if len.saturating_mul(size) > MAX_REPEATED {
            let reason = format!(
                "a step that is not elementwise, or has over {} operations, is repeated for \
                 each index, and {len} times {size} operations are more than the limit of 2^20",
                Recurrence::MAX_WORK
            );
            return Err(Error::too_large(op, reason));
        }
        let (mut values, mut slices) = (self.order.nodes.clone(), vec![Args::new(); count]);
        let mut states = self.starts.to_vec();
        for step in 0..len {
            let index = if walk.is_reversed { len - 1 - step } else { step };
            let given = states.iter().map(|state| walk.fitted("a state", state));
            let given = given.chain(self.inputs.iter().map(|input| walk.slice(input, index)));
            for (at, value) in given.enumerate() {
                values[at] = value?;
            }
            for (at, node) in self.body() {
                let mut args = node.args.iter().map(|arg| values[self.order.position(arg)].clone());
                values[at] = match node.operation().expect("a node with arguments has an operation")
                {
                    Operation::View(map) => {
                        Node::view(op, args.next().expect("a view has a source"), (**map).clone())?
                    }
                    operation => Node::apply(operation.clone(), args.collect()),
                };
            }
            states = self.next.iter().map(|&at| values[at].clone()).collect();
            for (slices, state) in slices.iter_mut().zip(&states) {
                slices.push(walk.with_axis(&walk.fitted("a state", state)?)?);
            }
        }
        slices.iter_mut().filter(|_| walk.is_reversed).for_each(|slices| slices.reverse());
        slices.into_iter().map(|slices| Node::concat(op, axis, slices)).collect()
    }
}
