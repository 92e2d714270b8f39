//! `gather` and `add_at` by global index.
//!
//! Kernels clamp every index. The host looks at the least and the greatest before anything is
//! written, so all devices are busy by the time that it waits for one.
//!
//! When the indexed axis is split, the indices' *reach* is how far any lies outside the shard of
//! the device that has it, going round the ends. Each device then works on a *window*: its shard
//! with that much on both sides, or the whole axis. If windows are too large for the number of
//! indices, the indices or the array go round the devices in turn.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::builder::{Builder, Figure, Value};
use super::choose::Wish;
use super::nodes::{Key, key};
use super::program::ReadingSubject;
use super::rule;
use super::walk::Context;
use crate::array::Spread;
use crate::element::{DType, Scalar};
use crate::error::Result;
use crate::graph::ops::{Knowledge, Known};
use crate::graph::{Args, Node, NodeId, NodeRef};
use crate::ir::{Binary, Fold, Indexing, Unary};
use crate::layout::IndexMap;

/// Some indices of an axis, from `start` on and round its end.
#[derive(Clone, Copy)]
pub(super) struct Window {
    pub start: usize,
    pub len: usize,
}

impl Window {
    pub fn around(range: &Range<usize>, reach: usize, axis_len: usize) -> Self {
        match (range.len() + 2 * reach).max(1) {
            len if len >= axis_len => Self { start: 0, len: axis_len },
            len => Self { start: (range.start + axis_len - reach) % axis_len, len },
        }
    }

    /// Its indices, in order.
    pub fn ranges(self, axis_len: usize) -> impl Iterator<Item = Range<usize>> {
        let end = self.start + self.len;
        let ranges = [self.start..end.min(axis_len), 0..end.saturating_sub(axis_len)];
        ranges.into_iter().filter(|range| !range.is_empty())
    }
}

/// What several gathers and scatters of a call share. Each entry holds the value that its key is of.
#[derive(Default)]
pub(super) struct Findings {
    /// By the first part of an index array, and the length that it is checked against.
    checked: FxHashMap<(Key, usize), Value>,
    /// The node whose probe measures an index array against some shards.
    probed: FxHashMap<(Key, Spread), (Value, NodeId)>,
    /// By a part of the source, its place and the reach.
    pub windows: FxHashMap<(Key, usize, usize), (Value, NodeRef)>,
}

/// Index arrays with one spread, for the leading axes of a value of some shape.
#[derive(Clone)]
pub(super) struct Indices<'a> {
    pub values: Vec<Value>,
    pub shape: &'a [usize],
}

impl Indices<'_> {
    pub fn spread(&self) -> &Spread {
        &self.values[0].spread
    }

    /// About the bytes of one device's share of them, and of what they pick.
    pub fn share(&self, picked: usize, count: usize) -> usize {
        (self.values.len() * self.values[0].len()).saturating_mul(8).saturating_add(picked) / count
    }
}

impl Builder<'_> {
    /// The index arrays of a node under one spread. The host checks those not known to be in range.
    pub fn checked<'a>(
        &mut self,
        (source, nodes): (&'a NodeRef, &[NodeRef]),
        spread: &Spread,
        knowledge: Knowledge,
        purpose: Indexing,
    ) -> Result<Indices<'a>> {
        let mut values = Vec::new();
        for (axis, node) in nodes.iter().enumerate() {
            let value = self.value_as(node, spread)?;
            // What is known depends on constants, in which ranks may differ.
            let name = (key(&value.parts[0]), source.shape[axis]);
            if (self.spans_processes() || knowledge.along(axis) == Known::Nothing)
                && self.indexing.checked.insert(name, value.clone()).is_none()
            {
                let unsigned = node.dtype.bounds().is_some_and(|(least, _)| least == 0);
                let subject = ReadingSubject::Index { len: source.shape[axis], unsigned, purpose };
                for fold in [Fold::Min, Fold::Max] {
                    self.figure(&value, fold, subject, |_, _, index| Ok(index))?;
                }
            }
            values.push(value);
        }
        Ok(Indices { values, shape: &source.shape })
    }

    /// Has the host look at a fold of some function of each device's indices.
    fn figure(
        &mut self,
        index: &Value,
        fold: Fold,
        subject: ReadingSubject,
        function: impl Fn(&Self, usize, NodeRef) -> Result<NodeRef>,
    ) -> Result<()> {
        let level = self.level(index);
        self.end_level = self.end_level.max(level + 1);
        let distinct = if index.spread == Spread::Copies { 1 } else { self.count };
        for place in self.call.places.clone().take(distinct) {
            let mut part = index.parts[place].clone();
            if part.len() == 0 {
                continue;
            }
            if let Some(map) = part.as_view() {
                let repeats = (0..map.shape.len()).filter(|&axis| map.steps[axis].by == 0);
                let once = repeats.fold(IndexMap::identity(&map.shape), |x, at| x.narrow(at, 0..1));
                part = self.view(&part, once)?;
            }
            let terms = function(self, place, part)?;
            let axes = Vec::from_iter(0..terms.shape.len());
            let node = Node::cast(self.op, Node::reduce(fold, terms, &axes), DType::I64)?;
            let node = self.reshape(&node, &[1])?;
            self.figures.push(Figure { level, place, node, subject });
        }
        Ok(())
    }

    /// The spread that shares out the work of some index arrays, which have at least one axis.
    pub fn shared_out(&self, nodes: &[NodeRef], split: Option<usize>, wish: &Wish) -> Spread {
        let (shape, spreads) = (&nodes[0].shape, nodes.iter().map(|node| self.spread_of(node)));
        match rule::of_indices(&Vec::from_iter(spreads), split) {
            Spread::Copies if !shape.is_empty() => {
                let wished = wish.axis().filter(|&axis| axis < shape.len());
                let axis = wished.or_else(|| rule::longest(shape, 0..shape.len())).unwrap_or(0);
                wish.along(shape, axis, self.weights)
            }
            spread => spread,
        }
    }

    /// Gives a value for indices without axes an axis in front, so that one device has the work.
    pub fn with_leading_axis(&mut self, value: &Value) -> Result<Value> {
        let shape = [&[1], &value.shape[..]].concat();
        let value = self.relaid(value, &shape, value.spread.moved(|axis| axis + 1))?;
        self.respread(&value, &Spread::on_one(&shape, 0, self.weights))
    }

    /// The reach of the indices for the split axis of `array`, if windows are the way to go.
    ///
    /// It is measured unless the array is too small for that to pay, or the indices are costly.
    pub fn reach(
        &mut self,
        array: &Value,
        indices: &Indices,
        share: usize,
        context: &Context,
    ) -> Result<Option<usize>> {
        let (axis, held) = array.spread.along().expect("the indexed axis is split");
        let (index, len) = (&indices.values[axis], array.shape[axis]);
        let is_cheap = index.parts.iter().all(|part| {
            let facts = self.facts(part);
            facts.level == 0 && facts.pass == 0 && !facts.gathers
        });
        let id = context.id.filter(|_| is_cheap && array.bytes() > index.len() / self.count);
        let name = (key(&index.parts[0]), array.spread.moved(|_| 0));
        let id = id.map(|id| self.indexing.probed.entry(name).or_insert((index.clone(), id)).1);
        let reach = match (id, &self.call.reaches) {
            (None, _) => len,
            (Some(id), Some(known)) => {
                let own = known.iter().find(|x| x.0 == id).map_or(len, |x| x.1.min(len));
                // Gathers with about the same reach share a window.
                let alike = known.iter().map(|x| x.1).filter(|&reach| reach <= 2 * own);
                alike.fold(own, usize::max).min(len)
            }
            (Some(id), None) if self.probes.contains(&id) => 0,
            (Some(id), None) => {
                let subject = ReadingSubject::Reach(self.probes.len());
                self.probes.push(id);
                self.figure(index, Fold::Max, subject, |b, place, index| {
                    let offset = b.offset(&b.position(&index, len)?, held[place].start, len)?;
                    let past = b.with_integer(Binary::Sub, &offset, held[place].len())?;
                    let after = b.with_integer(Binary::Add, &past, 1)?;
                    let before = b.with_integer(Binary::Sub, &offset, len)?;
                    let reach = b.binary(Binary::Min, &after, &Node::unary(Unary::Neg, before))?;
                    Node::cast(b.op, reach, DType::I64)
                })?;
                0
            }
        };
        let margin = array.bytes() / len * (2 * reach).min(len - len / self.count);
        let going_round = share.saturating_mul(self.count).min(2 * array.bytes() / self.count);
        Ok((margin <= going_round.max(share.saturating_mul(2))).then_some(reach))
    }

    /// Whether every device can take a look at all the indices, given the bytes of its share.
    pub fn are_few(&self, array: &Value, share: usize) -> bool {
        share.saturating_mul(self.count) <= array.bytes() / self.count
    }

    /// An operation on positions and a number that their type can hold.
    fn with_integer(&self, op: Binary, positions: &NodeRef, number: usize) -> Result<NodeRef> {
        let is_narrow = positions.dtype == DType::I32;
        let number =
            if is_narrow { Scalar::new(number as i32) } else { Scalar::new(number as i64) };
        self.binary(op, positions, &Node::scalar(number))
    }

    /// From 0 to `len - 1`, for an index that is in range. A GPU has half the work if it is an `i32`.
    fn position(&self, index: &NodeRef, len: usize) -> Result<NodeRef> {
        let most = index.dtype.bounds().map_or(i128::MAX, |bounds| bounds.1);
        let is_narrow = most.max(len as i128) <= i32::MAX.into();
        let index =
            Node::cast(self.op, index.clone(), if is_narrow { DType::I32 } else { DType::I64 })?;
        let is_negative = self.with_integer(Binary::Lt, &index, 0)?;
        Node::select(self.op, is_negative, self.with_integer(Binary::Add, &index, len)?, index)
    }

    /// How far a position is after `start`, going round the end of an axis.
    fn offset(&self, position: &NodeRef, start: usize, len: usize) -> Result<NodeRef> {
        match start {
            0 => Ok(position.clone()),
            _ => self.position(&self.with_integer(Binary::Sub, position, start)?, len),
        }
    }

    /// One device's indices into a local array of this shape, with `change` made to those of one
    /// axis. They are clamped, so the planner of that device has none to check.
    pub fn local_indices(
        &self,
        indices: &Indices,
        place: usize,
        shape: &[usize],
        mut change: impl FnMut(usize, NodeRef) -> Result<NodeRef>,
    ) -> Result<Args> {
        let each = indices.values.iter().enumerate().map(|(axis, value)| {
            let position = change(axis, self.position(&value.parts[place], indices.shape[axis])?)?;
            let position = self.with_integer(Binary::Max, &position, 0)?;
            self.with_integer(Binary::Min, &position, shape[axis] - 1)
        });
        each.collect()
    }

    pub fn in_window(
        &self,
        indices: &Indices,
        place: usize,
        shape: &[usize],
        (split, window): (usize, Window),
    ) -> Result<Args> {
        self.local_indices(indices, place, shape, |axis, position| match axis == split {
            true => self.offset(&position, window.start, indices.shape[axis]),
            false => Ok(position),
        })
    }

    /// The indices for a device that has `range` of the split axis, and a mask with `rank` axes for
    /// those that are its own. The others become harmless ones.
    pub fn in_range(
        &self,
        indices: &Indices,
        place: usize,
        shape: &[usize],
        (split, range): (usize, &Range<usize>),
        rank: usize,
    ) -> Result<(Args, NodeRef)> {
        let mut own = None;
        let local = self.local_indices(indices, place, shape, |axis, position| {
            if axis != split {
                return Ok(position);
            }
            let offset = self.with_integer(Binary::Sub, &position, range.start)?;
            // Wrapped, so that atomic adds of nothing do not crowd onto one element.
            let wrapped = self.with_integer(Binary::Rem, &offset, range.len())?;
            own = Some(self.binary(Binary::Eq, &wrapped, &offset)?);
            Ok(wrapped)
        })?;
        let own = own.expect("the split axis is indexed");
        let map = (own.shape.len()..rank).fold(IndexMap::identity(&own.shape), IndexMap::insert);
        Ok((local, self.view(&own, map)?))
    }

    pub fn pass_on(&mut self, indices: &mut Indices, level: usize) -> Result<()> {
        for value in &mut indices.values {
            *value = self.passed_on(value, level)?;
        }
        Ok(())
    }

    /// What changes no number that it is added to: for floats that is -0, as -0 + 0 is 0.
    pub fn nothing(&self, dtype: DType, shape: &[usize]) -> Result<NodeRef> {
        Ok(Node::unary(Unary::Neg, self.zeros(dtype, shape)?))
    }
}
