//! `gather` and `add_at` by global index.
//!
//! Kernels clamp every index. The host looks at the least and the greatest before anything is
//! written, so all devices are busy by the time that it waits for one.
//!
//! When the indexed axis is split, the indices' *reach* is how far any lies outside the shard of
//! the device that has it, going round the ends. Each device then works on a *padded shard*: its
//! own, with a halo of that width on both sides, or the whole axis. If the halos would be too
//! large, the indices go to every device, or they or the array go round the devices in turn.

use std::ops::Range;

use super::builder::{Builder, Readback};
use super::choose::PreferredSplit;
use super::nodes::key;
use super::program::ReadbackKind;
use super::rule;
use super::value::Value;
use crate::array::Sharding;
use crate::element::{DType, Scalar};
use crate::error::Result;
use crate::graph::ops::{Knowledge, Known};
use crate::graph::{Args, Node, NodeId, NodeRef};
use crate::ir::{Binary, Fold, Indexing, Unary};
use crate::layout::IndexMap;

/// The indices of a padded shard: `len` of them from `start` on, going round the end of the axis.
#[derive(Clone, Copy)]
pub(super) struct PaddedRange {
    pub start: usize,
    pub len: usize,
}

impl PaddedRange {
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

/// Index arrays with one sharding, for the leading axes of a value of some shape.
#[derive(Clone)]
pub(super) struct Indices<'a> {
    pub values: Vec<Value>,
    pub shape: &'a [usize],
    /// How many gathers read that value, as the steps of a binary search do, or else 1. Halos are
    /// fetched once for them all, where in any other way each has its own exchanges.
    pub readers: usize,
}

impl Indices<'_> {
    pub fn sharding(&self) -> &Sharding {
        &self.values[0].sharding
    }

    /// About the bytes of one device's share of them, and of what they pick.
    pub fn share(&self, picked: usize, count: usize) -> usize {
        (self.values.len() * self.values[0].len()).saturating_mul(8).saturating_add(picked) / count
    }
}

impl Builder<'_> {
    /// The index arrays of a node under one sharding. The host checks those not known to be in
    /// range.
    pub fn checked<'a>(
        &mut self,
        (source, nodes): (&'a NodeRef, &[NodeRef]),
        sharding: &Sharding,
        knowledge: Knowledge,
        purpose: Indexing,
    ) -> Result<Indices<'a>> {
        let mut values = Vec::new();
        for (axis, node) in nodes.iter().enumerate() {
            let value = self.value_as(node, sharding)?;
            // What is known depends on constants, in which ranks may differ.
            let name = (key(&value.parts[0]), source.shape[axis]);
            if (self.spans_processes() || knowledge.along(axis) == Known::Nothing)
                && !knowledge.have_passed()
                && self.indexed.checked.insert(name, value.clone()).is_none()
            {
                let unsigned = node.dtype.bounds().is_some_and(|(least, _)| least == 0);
                let kind = ReadbackKind::Index { len: source.shape[axis], unsigned, purpose };
                for fold in [Fold::Min, Fold::Max] {
                    self.read_back(&value, fold, kind, |_, _, index| Ok(index))?;
                }
            }
            values.push(value);
        }
        let gathers =
            self.indexed.gathers.get(&key(source)).filter(|_| purpose == Indexing::Gather);
        Ok(Indices { values, shape: &source.shape, readers: gathers.map_or(1, |&count| count) })
    }

    /// Adds a readback for each device: the least or the greatest of some function of its indices.
    fn read_back(
        &mut self,
        index: &Value,
        fold: Fold,
        kind: ReadbackKind,
        function: impl Fn(&Self, usize, NodeRef) -> Result<NodeRef>,
    ) -> Result<()> {
        let level = self.level(index);
        self.end_level = self.end_level.max(level + 1);
        let distinct = if index.sharding == Sharding::Replicated { 1 } else { self.count };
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
            self.readbacks.push(Readback { level, place, node, kind });
        }
        Ok(())
    }

    /// The sharding to bring some index arrays to. Replicated ones are split too, unless they have
    /// no axis, so that the devices share the work.
    pub fn shared_out(
        &self,
        nodes: &[NodeRef],
        split: Option<usize>,
        preferred: &PreferredSplit,
    ) -> Sharding {
        let (shape, shardings) = (&nodes[0].shape, nodes.iter().map(|node| self.sharding_of(node)));
        match rule::of_indices(&Vec::from_iter(shardings), split) {
            Sharding::Replicated if !shape.is_empty() => {
                let wished = preferred.axis().filter(|&axis| axis < shape.len());
                let axis = wished.or_else(|| rule::longest(shape, 0..shape.len())).unwrap_or(0);
                preferred.along(shape, axis, self.weights)
            }
            sharding => sharding,
        }
    }

    /// Puts an axis of length 1 in front of a value, and splits along it. This is for an index that
    /// is a single number, so that one device has it, and the usual ways apply.
    pub fn with_leading_axis(&mut self, value: &Value) -> Result<Value> {
        let shape = [&[1], &value.shape[..]].concat();
        let value = self.reshaped_locally(value, &shape, value.sharding.moved(|axis| axis + 1))?;
        self.reshard(&value, &Sharding::on_one(&shape, 0, self.weights))
    }

    /// The reach of the indices for the split axis of `array`, if padded shards are the best way.
    /// `share` is from [`Indices::share`], and `id` is the number of the gather or scatter.
    ///
    /// The first time that a call is planned this asks for a probe, and the call is planned again
    /// with the answer. Nothing is measured if the indices take more than one kernel to compute, if
    /// there is only one, or if the array is so small that moving all of it is quicker. The reach is
    /// then the whole axis.
    pub fn reach(
        &mut self,
        array: &Value,
        indices: &Indices,
        share: usize,
        id: Option<NodeId>,
    ) -> Result<Option<usize>> {
        let (axis, held) = array.sharding.along().expect("the indexed axis is split");
        let (index, len) = (&indices.values[axis], array.shape[axis]);
        let is_cheap = index.parts.iter().all(|part| {
            let facts = self.facts(part);
            facts.level == 0 && facts.stored == 0 && !facts.gathers
        });
        let id =
            id.filter(|_| is_cheap && index.len() > 1 && array.bytes() > index.len() / self.count);
        let name = (key(&index.parts[0]), array.sharding.moved(|_| 0));
        let id = id.map(|id| self.indexed.probed.entry(name).or_insert((index.clone(), id)).1);
        let reach = match (id, &self.call.reaches) {
            (None, _) => len,
            (Some(id), Some(known)) => {
                let own = known.iter().find(|x| x.0 == id).map_or(len, |x| x.1.min(len));
                // Gathers with about the same reach share their halos.
                let alike = known.iter().map(|x| x.1).filter(|&reach| reach <= 2 * own);
                alike.fold(own, usize::max).min(len)
            }
            (Some(id), None) if self.probes.contains(&id) => 0,
            (Some(id), None) => {
                let kind = ReadbackKind::Reach(self.probes.len());
                self.probes.push(id);
                self.read_back(index, Fold::Max, kind, |b, place, index| {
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
        // Halos may take twice the memory of the shard or of the indices. The other ways need no
        // more.
        let halos = array.bytes() / len * (2 * reach).min(len - len / self.count);
        let fits =
            halos / 2 <= share.saturating_mul(indices.readers).max(array.bytes() / self.count);
        let otherwise = match self.are_few(array, share) {
            true => self.costs.exchange(share * self.count),
            false => self.count as f64 * self.costs.message(share),
        };
        Ok((fits && self.costs.exchange(halos) <= otherwise * indices.readers as f64)
            .then_some(reach))
    }

    /// Whether all the indices, with what they pick, take no more memory than one shard of the
    /// array.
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

    /// Turns an index that may be negative into one from 0 to `len - 1`, if it is in range. The
    /// result is an `i32` where that is enough, as a GPU then has half the work.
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

    /// One device's indices into its padded shard, which has this shape.
    pub fn in_padded_shard(
        &self,
        indices: &Indices,
        place: usize,
        shape: &[usize],
        (split, padded): (usize, PaddedRange),
    ) -> Result<Args> {
        self.local_indices(indices, place, shape, |axis, position| match axis == split {
            true => self.offset(&position, padded.start, indices.shape[axis]),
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

    /// Passes all the index arrays on by one turn of a ring.
    pub fn pass_on(&mut self, indices: &mut Indices, level: usize) -> Result<()> {
        for value in &mut indices.values {
            *value = self.passed_on(value, level)?;
        }
        Ok(())
    }

    /// Zeros that change no number that they are added to. For floats that is -0, since adding 0
    /// would turn a -0 into 0.
    pub fn nothing(&self, dtype: DType, shape: &[usize]) -> Result<NodeRef> {
        Ok(Node::unary(Unary::Neg, self.zeros(dtype, shape)?))
    }
}
