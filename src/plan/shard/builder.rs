//! A program under construction: its buffers, its stages, and the lazy graphs of its devices.
//!
//! The leaves of those graphs are placeholders, which stand for constants and for memory. A
//! graph's *level* is the number of exchanges that must come before it can be computed. All that is
//! written at one level shares a stage, so each device gets one graph for it, however many values
//! move. Graphs are built for the devices of every process, as those decide what is sent to whom.

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::fetch::Requests;
use super::nodes::{self, Key, Order, key};
use super::program::{BufferOrigin, ReadingSubject, ShardBuffer, ShardCopy};
use super::{Links, ShardedCall};
use crate::array::{Region, Spread};
use crate::element::DType;
use crate::error::Result;
use crate::graph::ops::{Effort, Map};
use crate::graph::{Node, NodeId, NodeRef, Operation, Signature};
use crate::ir::{BufferId, Elements};
use crate::layout::{self, Dims, Layout};
use crate::runtime::Weights;

/// The planner of one device writes out a reduction of this many terms where it is read.
const SHORT_REDUCTION: usize = 16;

/// A global value, as a lazy graph for the region of each device.
pub(super) struct Parts {
    pub dtype: DType,
    pub shape: Dims,
    pub spread: Spread,
    pub parts: Vec<NodeRef>,
    /// Whether each part is all of a new buffer, which a result can take over.
    pub fresh: bool,
}

pub(super) type Value = Rc<Parts>;

impl Parts {
    pub fn len(&self) -> usize {
        layout::count(&self.shape)
    }

    pub fn bytes(&self) -> usize {
        self.len() * self.dtype.size()
    }
}

#[derive(Clone)]
pub(super) enum Leaf {
    /// One of the call's constants.
    Parameter(usize),
    Memory(Elements),
}

/// What a node of a device's graph takes to compute, if nothing under it is stored.
#[derive(Clone, Copy, Default)]
pub(super) struct Facts {
    pub level: usize,
    /// The most elements in the result of a node, at or under it, that takes a pass of its own.
    pub pass: usize,
    pub gathers: bool,
    /// The bytes that it loads, and its nodes. What is read twice counts twice.
    pub loads: f64,
    pub size: u32,
}

/// A level, and a turn within it.
pub(super) type StageId = (usize, usize);

/// The stages that one send takes. They can be the same.
#[derive(Clone, Copy)]
pub(super) struct Passage {
    pub pack: StageId,
    pub travel: StageId,
    pub unpack: StageId,
    /// The next chunk's travel. This chunk's buffer is held until then, so that the next arrives in
    /// another while this is unpacked.
    pub next: Option<StageId>,
}

impl Passage {
    /// The stages that all sends of a level share.
    pub fn shared(level: usize) -> Self {
        Self { pack: (level, 0), travel: (level, 0), unpack: (level, usize::MAX), next: None }
    }
}

/// A root of the graph of the device at `place`.
pub(super) struct Write {
    pub place: usize,
    pub node: NodeRef,
    pub to: Elements,
}

#[derive(Default)]
pub(super) struct Draft {
    pub writes: Vec<Write>,
    pub copies: Vec<ShardCopy>,
    pub exchanges: bool,
    pub held: Vec<BufferId>,
}

/// A value of one element that the host will look at.
pub(super) struct Figure {
    pub level: usize,
    pub place: usize,
    pub node: NodeRef,
    pub subject: ReadingSubject,
}

pub(super) struct Builder<'a> {
    pub op: &'static str,
    pub call: &'a ShardedCall,
    pub links: &'a Links,
    /// The number of devices in all processes.
    pub count: usize,
    pub weights: &'a Weights,
    /// With the place of each.
    pub buffers: Vec<(usize, ShardBuffer)>,
    pub leaves: FxHashMap<Key, Leaf>,
    pub stages: BTreeMap<StageId, Draft>,
    /// The first stage that writes to the caller's arrays.
    pub commit: Option<StageId>,
    /// The level after all that has been queued.
    pub end_level: usize,
    pub figures: Vec<Figure>,
    pub probes: Vec<NodeId>,
    pub requests: Requests,
    /// The value of each global node that has one, and the spread of every global node.
    pub values: FxHashMap<Key, Value>,
    pub spreads: FxHashMap<Key, (NodeRef, Spread)>,
    /// The global nodes that several others read, and the parts of their values, each with its
    /// [join](nodes::joins).
    pub joins: FxHashMap<Key, usize>,
    pub shared: FxHashMap<Key, usize>,
    /// The position of the call's node whose value is being made.
    pub position: usize,
    /// How far the roots roll computed values along the split axis. See `fetch`.
    pub margin: usize,
    pub indexing: super::index::Findings,
    known: Order,
    facts: Vec<Facts>,
    outboxes: FxHashMap<(StageId, usize, Key), Elements>,
    turns: usize,
}

/// Whether computing a node takes a pass of its own.
pub(super) fn is_pass(node: &Node) -> bool {
    match nodes::operation(node) {
        None => false,
        Some(Operation::Reduce(reduce)) => reduce.axes.count(&node.args[0].shape) > SHORT_REDUCTION,
        Some(operation) => {
            let args: SmallVec<[Signature; 3]> =
                node.args.iter().take(3).map(|arg| arg.signature()).collect();
            operation.family().effort(&args) == Effort::Pass
        }
    }
}

impl<'a> Builder<'a> {
    pub fn new(op: &'static str, call: &'a ShardedCall, links: &'a Links) -> Self {
        Self {
            op,
            call,
            links,
            count: call.count,
            weights: &call.weights,
            buffers: Vec::new(),
            leaves: FxHashMap::default(),
            stages: BTreeMap::new(),
            commit: None,
            end_level: 0,
            figures: Vec::new(),
            probes: Vec::new(),
            requests: Requests::default(),
            values: FxHashMap::default(),
            spreads: FxHashMap::default(),
            shared: FxHashMap::default(),
            joins: FxHashMap::default(),
            position: 0,
            margin: 0,
            indexing: Default::default(),
            known: Order::default(),
            facts: Vec::new(),
            outboxes: FxHashMap::default(),
            turns: 0,
        }
    }

    /// Whether the device at `place` is this process's.
    pub fn is_here(&self, place: usize) -> bool {
        self.call.places.contains(&place)
    }

    pub fn spans_processes(&self) -> bool {
        self.call.places.len() < self.count
    }

    /// All of a new buffer.
    pub fn buffer(
        &mut self,
        place: usize,
        origin: BufferOrigin,
        dtype: DType,
        shape: &[usize],
    ) -> Elements {
        let (slot, bytes) =
            (place.wrapping_sub(self.call.places.start), layout::count(shape) * dtype.size());
        self.buffers.push((place, ShardBuffer { slot, bytes, origin }));
        Elements { buffer: self.buffers.len() - 1, dtype, layout: Layout::contiguous(shape) }
    }

    /// A leaf for memory that can be read from `level` on. Where it lies is said later.
    pub fn promise(&mut self, dtype: DType, shape: Dims, level: usize) -> NodeRef {
        let node = Node::placeholder(dtype, shape);
        self.known.add(&node, |_| true);
        self.facts.push(Facts { level, loads: nodes::bytes(&node) as f64, ..Facts::default() });
        self.end_level = self.end_level.max(level);
        node
    }

    pub fn memory(&mut self, elements: Elements, level: usize) -> NodeRef {
        let node = self.promise(elements.dtype, elements.layout.shape.clone(), level);
        self.leaves.insert(key(&node), Leaf::Memory(elements));
        node
    }

    /// Where a node's elements lie, if it is memory or a view of it.
    pub fn elements_of(&self, node: &NodeRef) -> Option<Elements> {
        let leaf = |node: &NodeRef| match self.leaves.get(&key(node))? {
            Leaf::Memory(elements) => Some(elements.clone()),
            Leaf::Parameter(_) => None,
        };
        match nodes::operation(node) {
            Some(Operation::View(map)) => Some(leaf(&node.args[0])?.mapped(map)),
            Some(Operation::Reshape(_)) => {
                let elements = leaf(&node.args[0])?;
                Some(elements.with_layout(elements.layout.reshaped(&node.shape)?))
            }
            _ => leaf(node),
        }
    }

    pub fn facts(&mut self, root: &NodeRef) -> Facts {
        let position = self.known.add(root, |_| false);
        for node in &self.known.nodes[self.facts.len()..] {
            let mut own = Facts { size: 1, ..Facts::default() };
            for arg in node.args.iter().map(|arg| self.facts[self.known.position(arg)]) {
                own.level = own.level.max(arg.level);
                own.pass = own.pass.max(arg.pass);
                own.gathers |= arg.gathers;
                own.loads += arg.loads;
                own.size = own.size.saturating_add(arg.size);
            }
            own.gathers |= matches!(node.operation(), Some(Operation::Gather(_)));
            if is_pass(node) {
                (own.pass, own.loads) = (own.pass.max(node.len()), nodes::bytes(node) as f64);
            } else if node.as_view().is_some() {
                own.loads *= (node.len() as f64 / node.args[0].len().max(1) as f64).min(1.0);
            }
            self.facts.push(own);
        }
        self.facts[position]
    }

    /// The level at which every part of a value can be computed.
    pub fn level(&mut self, value: &Parts) -> usize {
        value.parts.iter().map(|part| self.facts(part).level).max().unwrap_or(0)
    }

    /// A value from a graph for each device, given its place and its region. Devices that have no
    /// elements are not asked.
    pub fn build(
        &mut self,
        (dtype, shape): (DType, &[usize]),
        spread: Spread,
        mut part: impl FnMut(&mut Self, usize, Region) -> Result<NodeRef>,
    ) -> Result<Value> {
        let parts = (0..self.count).map(|place| match spread.region(shape, place) {
            region if nodes::volume(&region) == 0 => self.zeros(dtype, &nodes::lengths(&region)),
            region => part(self, place, region),
        });
        let parts = parts.collect::<Result<_>>()?;
        Ok(Rc::new(Parts { dtype, shape: Dims::from_slice(shape), spread, parts, fresh: false }))
    }

    /// The value whose parts lie in some new buffers from `level` on.
    pub fn stored(
        &mut self,
        shape: &[usize],
        spread: Spread,
        parts: Vec<Elements>,
        level: usize,
    ) -> Value {
        let dtype = parts[0].dtype;
        let parts = parts.into_iter().map(|part| self.memory(part, level)).collect();
        Rc::new(Parts { dtype, shape: Dims::from_slice(shape), spread, parts, fresh: true })
    }

    /// Notes that several nodes read a value, and that all of them lead to the one at `join`.
    pub fn note_shared(&mut self, value: &Parts, join: usize) {
        for part in &value.parts {
            let known = self.shared.entry(key(part)).or_default();
            *known = join.max(*known);
        }
    }

    /// A stage of its own, after those of this level so far.
    pub fn next_stage(&mut self, level: usize) -> StageId {
        self.turns += 1;
        (level, self.turns)
    }

    pub fn write(&mut self, stage: StageId, place: usize, node: NodeRef, to: Elements) {
        let is_made = self.buffers[to.buffer].1.origin == BufferOrigin::Made;
        if self.is_here(place) && (node.len() > 0 || is_made) {
            self.stages.entry(stage).or_default().writes.push(Write { place, node, to });
        }
    }

    /// Computes a node into a new buffer on its own device.
    pub fn make(&mut self, level: usize, place: usize, node: NodeRef) -> Elements {
        let to = self.buffer(place, BufferOrigin::Made, node.dtype, &node.shape);
        self.write((level, 0), place, node, to.clone());
        to
    }

    /// Computes a value as soon as it can be, from level `earliest` on, and keeps it in memory.
    pub fn keep(&mut self, value: &Parts, earliest: usize) -> Value {
        let level = self.level(value).max(earliest);
        let parts = value.parts.iter().enumerate();
        let parts = parts.map(|(place, part)| self.make(level, place, part.clone())).collect();
        self.stored(&value.shape, value.spread.clone(), parts, level + 1)
    }

    /// Whether kernels at `from` can write a buffer.
    pub fn can_store(&self, from: usize, buffer: BufferId) -> bool {
        let (to, ShardBuffer { slot, origin, .. }) = self.buffers[buffer];
        let is_mapped = || match origin {
            BufferOrigin::Array(array) => {
                self.call.parts[array * self.call.places.len() + slot].takes_stores
            }
            BufferOrigin::Allocated | BufferOrigin::Made => true,
        };
        from == to || (self.are_linked(from, to) && is_mapped())
    }

    /// Whether kernels at `from` can write the new buffers at `to`.
    fn are_linked(&self, from: usize, to: usize) -> bool {
        let here = &self.call.places;
        here.contains(&from)
            && here.contains(&to)
            && self.links.stores[(from - here.start) * here.len() + to - here.start]
    }

    pub fn are_all_linked(&self) -> bool {
        !self.spans_processes() && self.links.stores.iter().all(|&stores| stores)
    }

    /// Puts a node of the device at `from` into memory on any device.
    pub fn send(&mut self, passage: Passage, from: usize, node: NodeRef, to: Elements) {
        let place = self.buffers[to.buffer].0;
        if from == place {
            return self.write(passage.pack, from, node, to);
        }
        if self.can_store(from, to.buffer) {
            return self.write(passage.pack, from, written_once(node), to);
        }
        self.send_by_copy(passage, from, node, to);
    }

    /// The same by a copy, which runs beside the kernels of both devices.
    pub fn send_by_copy(&mut self, passage: Passage, from: usize, node: NodeRef, to: Elements) {
        let place = self.buffers[to.buffer].0;
        let span = |elements: &Elements| {
            let start = elements.start() as usize;
            (elements.buffer, start..start + elements.bytes())
        };
        let source = self.is_here(from).then(|| span(&self.outbox(passage.pack, from, node)));
        let target = self.is_here(place).then(|| {
            if to.layout.is_contiguous() {
                return span(&to);
            }
            let inbox = self.buffer(place, BufferOrigin::Allocated, to.dtype, to.shape());
            let arrived = self.memory(inbox.clone(), 0);
            self.write(passage.unpack, place, arrived, to);
            if let Some(next) = passage.next {
                self.stages.entry(next).or_default().held.push(inbox.buffer);
            }
            span(&inbox)
        });
        let copies = &mut self.stages.entry(passage.travel).or_default().copies;
        copies.push(ShardCopy { from, to: place, source, target });
    }

    /// Says that some device sends in this stage, whichever process it is in.
    pub fn announce(&mut self, passage: Passage) {
        self.stages.entry(passage.travel).or_default().exchanges = true;
    }

    /// A node's elements without gaps. One that goes to several devices is packed once.
    fn outbox(&mut self, stage: StageId, place: usize, node: NodeRef) -> Elements {
        let known = self.outboxes.get(&(stage, place, key(&node))).cloned();
        let dense = || self.elements_of(&node).filter(|elements| elements.layout.is_contiguous());
        known.or_else(dense).unwrap_or_else(|| {
            let outbox = self.buffer(place, BufferOrigin::Allocated, node.dtype, &node.shape);
            self.outboxes.insert((stage, place, key(&node)), outbox.clone());
            self.write(stage, place, node, outbox.clone());
            outbox
        })
    }
}

/// The same value, from a kernel that only stores it. Libraries and scatters may work in their
/// results, with atomic operations that a link need not carry.
fn written_once(node: NodeRef) -> NodeRef {
    let mut core = &node;
    while let Some(Operation::View(_) | Operation::Reshape(_)) = nodes::operation(core) {
        core = &core.args[0];
    }
    if !is_pass(core) || matches!(core.operation(), Some(Operation::Fft(_) | Operation::Reduce(_)))
    {
        return node;
    }
    Node::apply(Operation::Map(Map::Cast(node.dtype)), [node].into_iter().collect())
}
