//! How a device reads any region of a global value.
//!
//! Views, concatenations, rolls and pads have no value of their own: a read goes through them to
//! the values beneath. What a device lacks of such a value is a *request*. Requests are served when
//! all are known, so those that overlap share one buffer. The terms `x[1..]` and `x[2..]` of a
//! stencil, for example, ask for one row and two rows of the next shard, and two rows move.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::builder::{Builder, Leaf, SendStages};
use super::crops;
use super::nodes::{self, Order, clamped, key, lengths, overlap, starting_at, volume};
use super::program::BufferOrigin;
use super::rule;
use super::transpose::TargetLayout;
use super::value::{Parts, Requests, Value};
use crate::array::{Region, Sharding};
use crate::error::Result;
use crate::graph::ops::Extension;
use crate::graph::{Args, Node, NodeRef, Operation};
use crate::layout::IndexMap;
use crate::shared_sort::SharedSort;

/// How many of the latest boxes a request may join, which keeps planning linear.
const NEARBY_BOXES: usize = 32;

/// A device that reads, and how.
#[derive(Clone, Copy)]
pub(super) struct Reader {
    pub place: usize,
    /// What it lacks is not sent before this level.
    pub earliest: usize,
    /// Its own part of a computed value is cut this far from both ends of its shard.
    ///
    /// Suppose that two results share most of their work, and are rolled by 1 and by -1. A device
    /// wants rows `..n - 1` of its shard of one, and rows `1..` of the other, and different ranges
    /// take different kernels. Cut at a margin of 1, both have rows `1..n - 1`, and share that
    /// kernel.
    pub margin: usize,
}

impl Reader {
    pub fn at(place: usize) -> Self {
        Self { place, earliest: 0, margin: 0 }
    }
}

impl Builder<'_> {
    pub fn sharding_of(&self, node: &NodeRef) -> Sharding {
        self.shardings[&key(node)].1.clone()
    }

    /// A global node's value, under its own sharding.
    pub fn value_of(&mut self, node: &NodeRef) -> Result<Value> {
        self.value_as(node, &self.sharding_of(node))
    }

    /// A global node's value, under any sharding.
    pub fn value_as(&mut self, node: &NodeRef, sharding: &Sharding) -> Result<Value> {
        self.value_with_margin(node, sharding, 0)
    }

    /// Like [`value_as`](Self::value_as), for readers with a [margin](Reader::margin).
    pub fn value_with_margin(
        &mut self,
        node: &NodeRef,
        sharding: &Sharding,
        margin: usize,
    ) -> Result<Value> {
        let own = self.values.get(&key(node)).cloned();
        if let Some(value) = own.as_ref().filter(|value| value.sharding == *sharding) {
            return Ok(value.clone());
        }
        let name = (key(node), sharding.clone());
        if let Some(value) = self.fetched.resharded.get(&name).cloned() {
            self.reuse.note(&value, node);
            return Ok(value);
        }
        let value = match own {
            Some(value) => self.reshard(&value, sharding)?,
            None => {
                self.build((node.dtype, &node.shape), sharding.clone(), |b, place, region| {
                    b.read(node, Reader { margin, ..Reader::at(place) }, &region)
                })?
            }
        };
        self.fetched.resharded.insert(name, value.clone());
        Ok(value)
    }

    /// A value with the same elements under another sharding.
    pub fn reshard(&mut self, value: &Value, sharding: &Sharding) -> Result<Value> {
        match (value.sharding.axis(), sharding.axis()) {
            _ if value.sharding == *sharding => Ok(value.clone()),
            (Some(from), Some(to)) if from != to && self.count > 1 && value.len() > 0 => {
                self.transpose(value, sharding, TargetLayout::Dense)
            }
            _ => self.build((value.dtype, &value.shape), sharding.clone(), |b, place, region| {
                b.fetch(value, Reader::at(place), &region)
            }),
        }
    }

    /// A region of a global node, as a graph for the reader's device.
    pub fn read(&mut self, node: &NodeRef, reader: Reader, region: &Region) -> Result<NodeRef> {
        if volume(region) == 0 {
            return self.zeros(node.dtype, &lengths(region));
        }
        if let Some(value) = self.values.get(&key(node)).cloned() {
            return self.fetch(&value, reader, region);
        }
        let name = (key(node), [reader.place, reader.earliest], region.clone());
        if let Some(known) = self.fetched.regions.get(&name) {
            return Ok(known.clone());
        }
        let part = self.read_through(node, reader, region)?;
        self.fetched.regions.insert(name, part.clone());
        Ok(part)
    }

    /// A region of a node that has no value, from regions of its arguments.
    pub fn read_through(
        &mut self,
        node: &NodeRef,
        reader: Reader,
        region: &Region,
    ) -> Result<NodeRef> {
        let mut inner = region.clone();
        match node.operation() {
            Some(Operation::View(map)) => self.read_view(node, map, reader, region),
            Some(Operation::Map(_)) => {
                let args = node.args.iter();
                let args = args.map(|x| self.read(x, reader, &nodes::wanted(node, region, x)));
                let args = args.collect::<Result<_>>()?;
                self.rebuild(node, &lengths(region), args)
            }
            Some(Operation::Concat(concat)) => {
                let (mut parts, mut start) = (Args::new(), 0);
                for arg in &node.args {
                    let within = start..start + arg.shape[concat.axis];
                    start = within.end;
                    inner[concat.axis] = overlap(&region[concat.axis], &within);
                    if !inner[concat.axis].is_empty() {
                        parts.push(self.read(arg, reader, &inner)?);
                    }
                }
                Node::concat(self.op, concat.axis, parts)
            }
            Some(Operation::Extend(extension)) => {
                let (axis, source) = (extension.axis, &node.args[0]);
                // A kernel finds the elements by arithmetic, if the device has the whole axis.
                let is_whole = match self.sharding_of(source).axis() {
                    Some(split) => split != axis && 2 * region[axis].len() >= extension.len,
                    None => true,
                };
                if !is_whole && extension.step != 0 {
                    return self.read_far_roll(node, extension, reader, region);
                }
                if !is_whole {
                    let parts = match self.fetched.concatenations.entry(key(node)) {
                        Entry::Occupied(known) => known.get().clone(),
                        Entry::Vacant(new) => {
                            new.insert(extension.as_parts(self.op, &node.args)?).clone()
                        }
                    };
                    return self.read(&parts, reader, region);
                }
                inner[axis] = 0..source.shape[axis];
                let mut args = Args::from_elem(self.read(source, reader, &inner)?, 1);
                for outside in &node.args[1..] {
                    args.push(self.read(outside, reader, &Region::new())?);
                }
                let extended = self.extended(extension, args, reader.margin > 0)?;
                self.narrow(&extended, axis, region[axis].clone())
            }
            _ => unreachable!("every other node has a value"),
        }
    }

    /// A region of a far roll. The device fetches all that any shift of the bucket would read, and rolls
    /// that. For shifts of 32 to 63, the region `100..200` fetches `37..168`, and keeps the last 100.
    fn read_far_roll(
        &mut self,
        node: &NodeRef,
        roll: &Extension,
        reader: Reader,
        region: &Region,
    ) -> Result<NodeRef> {
        let (axis, spread, mut inner) = (roll.axis, roll.spread(), region.clone());
        let (len, mut pieces) = (region[axis].len() + spread, Args::new());
        let mut start = (region[axis].start + roll.len - roll.before - spread) % roll.len;
        let mut left = len;
        while left > 0 {
            inner[axis] = start..roll.len.min(start + left);
            pieces.push(self.read(&node.args[0], reader, &inner)?);
            (start, left) = (0, left - inner[axis].len());
        }
        let mut all = Node::concat(self.op, axis, pieces)?;
        if spread > 0 {
            let args = smallvec![all, self.read(&node.args[1], reader, &Region::new())?];
            all = self.extended(&Arc::new(Extension { before: 0, len, ..*roll }), args, false)?;
        }
        self.narrow(&all, axis, spread..len)
    }

    /// A region of a view usually comes from the smallest box of the source that holds it. If two
    /// of the view's axes run along the split axis, most of that box can be gaps, which must not
    /// move.
    fn read_view(
        &mut self,
        node: &NodeRef,
        map: &IndexMap,
        reader: Reader,
        region: &Region,
    ) -> Result<NodeRef> {
        let (local, source) = nodes::localise(map, region);
        let own = self.shardings.get(&key(node)).map(|known| known.1.clone());
        let split = own.as_ref().and_then(Sharding::axis).map(|axis| map.steps[axis].axis);
        let along = split.map(|axis| rule::by_span(map, axis)).unwrap_or_default();
        let has_gaps = along.len() > 1 && volume(&source) > volume(region) + volume(region) / 2;
        match own.filter(|_| has_gaps) {
            // A few columns of a vector that is seen as a matrix lie all along that vector. They
            // are picked out by the devices that have those rows.
            Some(own)
                if own.region(&node.shape, reader.place) != *region && reader.earliest == 0 =>
            {
                let value = self.value_as(node, &own)?;
                return self.fetch(&value, reader, region);
            }
            // Parts of a few long windows lie far apart. Each is read by itself.
            Some(_)
                if (2..=self.count).contains(&region[along[1]].len())
                    && self.turns_for(node).is_some() =>
            {
                let (axis, mut one) = (along[1], region.clone());
                let windows = region[axis].clone().map(|at| {
                    one[axis] = at..at + 1;
                    self.read_view(node, map, reader, &one)
                });
                let windows = windows.collect::<Result<_>>()?;
                return Node::concat(self.op, axis, windows);
            }
            _ => {}
        }
        let source = self.read(&node.args[0], reader, &source)?;
        self.view(&source, local)
    }

    /// A roll or a pad of a device's graph. `by_pieces` applies it to each piece of a concatenation
    /// along another axis, so that the kernel that computes a piece can roll it as it stores it.
    fn extended(&self, extension: &Arc<Extension>, args: Args, by_pieces: bool) -> Result<NodeRef> {
        match nodes::operation(&args[0]) {
            Some(Operation::Concat(concat)) if by_pieces && concat.axis != extension.axis => {
                let pieces = args[0].args.iter().map(|piece| {
                    let args = [piece].into_iter().chain(&args[1..]).cloned().collect();
                    self.extended(extension, args, true)
                });
                Node::concat(self.op, concat.axis, pieces.collect::<Result<_>>()?)
            }
            _ => Ok(Node::apply(Operation::Extend(extension.clone()), args)),
        }
    }

    /// The [margin](Reader::margin) for reading the roots: the furthest that they roll any value
    /// along its split axis, after all that is computed.
    pub fn furthest_roll(&self, roots: &[NodeRef]) -> usize {
        let mut moves = Order::default();
        let has_value = |node: &NodeRef| self.values.contains_key(&key(node));
        roots.iter().for_each(|root| _ = moves.add(root, has_value));
        let distance = |node: &NodeRef| match nodes::operation(node)? {
            Operation::Extend(roll) if !has_value(node) && node.shape == node.args[0].shape => {
                let is_split = self.sharding_of(node).axis() == Some(roll.axis) && roll.step == 0;
                is_split.then(|| roll.before.min(roll.len - roll.before))
            }
            _ => None,
        };
        moves.nodes.iter().filter_map(distance).max().unwrap_or(0)
    }

    /// A region of a value. If the device holds most of it, that part stays lazy, and only the rest
    /// is requested. Otherwise all of it is, so that it arrives in one buffer.
    pub fn fetch(&mut self, value: &Value, reader: Reader, region: &Region) -> Result<NodeRef> {
        let (place, part) = (reader.place, &value.parts[reader.place]);
        if volume(region) == 0 {
            return self.zeros(value.dtype, &lengths(region));
        }
        let Some((axis, held)) = value.sharding.along() else {
            // Elementwise work is done on the region of its arguments, so that the planner of one
            // device sees which of them are broadcast.
            let is_short = self.facts(part).size as usize <= crops::DEEPEST;
            let is_map = |x: &NodeRef| is_short && matches!(x.operation(), Some(Operation::Map(_)));
            let mut known = std::mem::take(&mut self.fetched.cropped);
            let cropped = self.cropped((part, region), &is_map, 0, &mut known);
            self.fetched.cropped = known;
            return cropped;
        };
        let (all, own) = (region[axis].clone(), clamped(&region[axis], &held[place]));
        if 2 * own.len() < all.len() {
            return Ok(self.request(value, reader, region.clone()));
        }
        let mut pieces = Args::new();
        for range in [all.start..own.start, own.clone(), own.end..all.end] {
            let mut piece = region.clone();
            if range == own {
                let (own, len) = (overlap(&own, &held[place]), held[place].len());
                let is_cut = len / 8 >= reader.margin
                    && self.elements_of(part).is_none()
                    && self.facts(part).stored == 0;
                let margin = if is_cut { reader.margin } else { 0 };
                for band in [0..margin, margin..len - margin, len - margin..len] {
                    piece[axis] = clamped(&own, &band);
                    if !piece[axis].is_empty() {
                        pieces.push(self.crop(part, &piece)?);
                    }
                }
            } else if !range.is_empty() {
                piece[axis] = range;
                pieces.push(self.request(value, reader, piece));
            }
        }
        Node::concat(self.op, axis, pieces)
    }

    /// An all-gather: a split value, which must have elements, in one buffer on each device.
    pub fn copied_everywhere(&mut self, value: &Value) -> Value {
        let (dtype, shape) = (value.dtype, value.shape.clone());
        let parts = (0..self.count)
            .map(|place| self.request(value, Reader::at(place), nodes::whole(&shape)));
        let parts = parts.collect();
        Rc::new(Parts { dtype, shape, sharding: Sharding::Replicated, parts, fresh: false })
    }

    /// One turn of a ring: at `level`, each device passes its part on to the device before it.
    /// After as many turns as there are devices, each has seen the whole value without holding it.
    pub fn passed_on(&mut self, value: &Value, level: usize) -> Result<Value> {
        let stages = SendStages::shared(level);
        self.announce(stages);
        self.build((value.dtype, &value.shape), value.sharding.rotated(), |b, place, region| {
            let from = (place + 1) % b.count;
            let inbox = b.buffer(place, BufferOrigin::Allocated, value.dtype, &lengths(&region));
            if b.is_here(from) || b.is_here(place) {
                b.send(stages, from, value.parts[from].clone(), inbox.clone());
            }
            Ok(b.memory(inbox, level + 1))
        })
    }

    /// A leaf for a region of a split value, which its holders will put into one buffer.
    fn request(&mut self, value: &Value, reader: Reader, region: Region) -> NodeRef {
        let next = self.fetched.requests.len();
        let at =
            *self.fetched.positions.entry((Rc::as_ptr(value), reader.earliest)).or_insert(next);
        if at == next {
            let (level, value) = (self.level(value).max(reader.earliest), value.clone());
            self.fetched.requests.push(Requests { value, level, regions: Vec::new() });
        }
        let leaf =
            self.placeholder(value.dtype, lengths(&region), self.fetched.requests[at].level + 1);
        self.fetched.requests[at].regions.push((reader.place, region, leaf.clone()));
        leaf
    }

    /// Gives every request its buffer, and queues the sends that fill those.
    pub fn serve_requests(&mut self) -> Result<()> {
        for Requests { value, level, mut regions } in std::mem::take(&mut self.fetched.requests) {
            let (axis, held) = value.sharding.along().expect("copies are never requested");
            let stages = SendStages::shared(level);
            self.announce(stages);
            regions.order_by_key(|(place, region, _)| (*place, Reverse(volume(region))));
            let mut pieces = FxHashMap::<(usize, Region), NodeRef>::default();
            for regions in regions.chunk_by(|one, next| one.0 == next.0) {
                let place = regions[0].0;
                for (bounds, members) in boxes(regions.iter().map(|request| &request.1)) {
                    let shape = lengths(&bounds);
                    let inbox = self.buffer(place, BufferOrigin::Allocated, value.dtype, &shape);
                    let part_of = |region: &[Range<usize>]| {
                        let within = region.iter().zip(&bounds).map(|(x, y)| overlap(x, y));
                        inbox.mapped(&IndexMap::crop(&shape, &within.collect::<Region>()))
                    };
                    for (_, region, leaf) in members.into_iter().map(|at| &regions[at]) {
                        self.leaves.insert(key(leaf), Leaf::Memory(part_of(region)));
                    }
                    for from in starting_at(place, self.count) {
                        let mut region = bounds.clone();
                        region[axis] = clamped(&bounds[axis], &held[from]);
                        if region[axis].is_empty() || !(self.is_here(from) || self.is_here(place)) {
                            continue;
                        }
                        let to = part_of(&region);
                        region[axis] = overlap(&region[axis], &held[from]);
                        let piece = self.crop(&value.parts[from], &region)?;
                        let piece = pieces.entry((from, region)).or_insert(piece).clone();
                        let is_halo = piece.len() <= value.parts[from].len() / 4
                            && volume(&bounds) == piece.len()
                            && self.elements_of(&piece).is_some();
                        // A copy runs beside the work on the interior, but takes one more launch.
                        let is_slow = self.costs.on_link(to.bytes()) > self.costs.kernel(0);
                        match from != place && is_halo && is_slow {
                            true => self.send_by_copy(stages, from, piece, to),
                            false => self.send(stages, from, piece, to),
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

/// Boxes that cover some regions, each with the numbers of the regions in it. A region joins a box
/// if the box that holds both is no larger than the two are apart.
fn boxes<'a>(regions: impl Iterator<Item = &'a Region>) -> Vec<(Region, Vec<usize>)> {
    let mut boxes = Vec::<(Region, Vec<usize>)>::new();
    for (number, region) in regions.enumerate() {
        let joined = boxes.iter_mut().rev().take(NEARBY_BOXES).find_map(|known| {
            let ranges = known.0.iter().zip(region);
            let both: Region =
                ranges.map(|(x, y)| x.start.min(y.start)..x.end.max(y.end)).collect();
            (volume(&both) <= volume(&known.0) + volume(region)).then_some((known, both))
        });
        match joined {
            Some((known, both)) => {
                known.0 = both;
                known.1.push(number);
            }
            None => boxes.push((region.clone(), vec![number])),
        }
    }
    boxes
}
