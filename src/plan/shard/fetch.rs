//! How a device reads any region of a global value.
//!
//! Views, joins, rolls and pads have no parts of their own: a read goes through them to the values
//! beneath. What a device lacks of such a value is a *request*. Requests are served when all are
//! known, so those that overlap share one buffer, and each halo moves once.

use std::cmp::Reverse;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::builder::{Builder, Leaf, Parts, Passage, Value};
use super::nodes::{self, Key, Order, clamped, cropping, key, lengths, overlap, volume};
use super::program::BufferOrigin;
use super::transpose::Landing;
use crate::array::{Region, Spread};
use crate::error::Result;
use crate::graph::ops::Extension;
use crate::graph::{Args, Node, NodeRef, Operation};

/// How many of the latest boxes a request may join, which keeps planning linear.
const NEARBY_BOXES: usize = 32;
/// A crop is followed through at most this many nodes, as that recurses.
const LONGEST_CROPPED: u32 = 256;
/// A halo of this size, of an array in memory, is copied even where kernels could store it. A copy
/// runs beside the work on the interior, but takes the host longer to queue.
const COPIED_HALO: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Requests {
    values: Vec<Wanted>,
    positions: FxHashMap<*const Parts, usize>,
    /// What has been read through a global node, by place and region.
    through: FxHashMap<(Key, usize, Region), NodeRef>,
    /// Regions of the nodes of replicated values.
    cropped: FxHashMap<(Key, Region), NodeRef>,
    /// Rolls and pads as joins of views.
    in_parts: FxHashMap<Key, NodeRef>,
    /// The other spreads that a global node has been given.
    respread: FxHashMap<(Key, Spread), Value>,
}

struct Wanted {
    value: Value,
    level: usize,
    /// Each with its place, and the leaf that stands for it.
    regions: Vec<(usize, Region, NodeRef)>,
}

impl Builder<'_> {
    pub fn spread_of(&self, node: &NodeRef) -> Spread {
        self.spreads[&key(node)].1.clone()
    }

    /// A global node's value, wherever it lies best.
    pub fn value_of(&mut self, node: &NodeRef) -> Result<Value> {
        self.value_as(node, &self.spread_of(node))
    }

    pub fn value_as(&mut self, node: &NodeRef, spread: &Spread) -> Result<Value> {
        let own = self.values.get(&key(node)).cloned();
        if let Some(value) = own.as_ref().filter(|value| value.spread == *spread) {
            return Ok(value.clone());
        }
        let name = (key(node), spread.clone());
        if let Some(value) = self.requests.respread.get(&name).cloned() {
            self.note_shared(&value, self.joins.get(&key(node)).copied().unwrap_or(usize::MAX));
            return Ok(value);
        }
        let value = match own {
            Some(value) => self.respread(&value, spread)?,
            None => self.build((node.dtype, &node.shape), spread.clone(), |b, place, region| {
                b.read(node, place, &region)
            })?,
        };
        self.requests.respread.insert(name, value.clone());
        Ok(value)
    }

    /// The same elements under another spread.
    pub fn respread(&mut self, value: &Value, spread: &Spread) -> Result<Value> {
        match (value.spread.axis(), spread.axis()) {
            _ if value.spread == *spread => Ok(value.clone()),
            (Some(from), Some(to)) if from != to && self.count > 1 && value.len() > 0 => {
                self.transpose(value, spread, Landing::Dense)
            }
            _ => self.build((value.dtype, &value.shape), spread.clone(), |b, place, region| {
                b.fetch(value, place, &region)
            }),
        }
    }

    /// A region of a global node, as a graph for the device at `place`.
    pub fn read(&mut self, node: &NodeRef, place: usize, region: &Region) -> Result<NodeRef> {
        if volume(region) == 0 {
            return self.zeros(node.dtype, &lengths(region));
        }
        if let Some(value) = self.values.get(&key(node)).cloned() {
            return self.fetch(&value, place, region);
        }
        let name = (key(node), place, region.clone());
        if let Some(known) = self.requests.through.get(&name) {
            return Ok(known.clone());
        }
        let part = self.read_through(node, place, region)?;
        self.requests.through.insert(name, part.clone());
        Ok(part)
    }

    /// The same for a node that only moves elements about.
    pub fn read_through(
        &mut self,
        node: &NodeRef,
        place: usize,
        region: &Region,
    ) -> Result<NodeRef> {
        let mut inner = region.clone();
        match node.operation() {
            Some(Operation::View(map)) => {
                let (map, source) = nodes::localise(map, region);
                // A few columns of a row that is seen as a matrix lie all along that row. They are
                // picked out where they are.
                let own = self.spreads.get(&key(node)).map(|known| known.1.clone());
                let is_sparse = |own: &Spread| {
                    let steps =
                        node.as_view().zip(own.axis()).map(|(map, axis)| (map, map.steps[axis]));
                    steps.is_some_and(|(map, step)| map.moving(step.axis).count() > 1)
                        && volume(&source) > volume(region) + volume(region) / 2
                        && own.region(&node.shape, place) != *region
                };
                if let Some(own) = own.filter(is_sparse) {
                    let value = self.value_as(node, &own)?;
                    return self.fetch(&value, place, region);
                }
                let source = self.read(&node.args[0], place, &source)?;
                self.view(&source, map)
            }
            Some(Operation::Concat(concat)) => {
                let (mut parts, mut start) = (Args::new(), 0);
                for arg in &node.args {
                    let within = start..start + arg.shape[concat.axis];
                    start = within.end;
                    inner[concat.axis] = overlap(&region[concat.axis], &within);
                    if !inner[concat.axis].is_empty() {
                        parts.push(self.read(arg, place, &inner)?);
                    }
                }
                Node::concat(self.op, concat.axis, parts)
            }
            Some(Operation::Extend(extension)) => {
                let (axis, source) = (extension.axis, &node.args[0]);
                // A kernel finds the elements by arithmetic, if the device has the whole axis.
                let is_whole = match self.spread_of(source).axis() {
                    Some(split) => split != axis && 2 * region[axis].len() >= extension.len,
                    None => true,
                };
                if !is_whole {
                    if !self.requests.in_parts.contains_key(&key(node)) {
                        let parts = extension.as_parts(self.op, &node.args)?;
                        self.requests.in_parts.insert(key(node), parts);
                    }
                    return self.read(&self.requests.in_parts[&key(node)].clone(), place, region);
                }
                inner[axis] = 0..source.shape[axis];
                let mut args = Args::from_elem(self.read(source, place, &inner)?, 1);
                for outside in &node.args[1..] {
                    args.push(self.read(outside, place, &Region::new())?);
                }
                let extended = self.extended(extension, args)?;
                self.narrow(&extended, axis, region[axis].clone())
            }
            _ => unreachable!("every other node has a value"),
        }
    }

    /// A roll or a pad. Under a margin it is done piece by piece, so that stores can do the rolls.
    fn extended(&self, extension: &Arc<Extension>, args: Args) -> Result<NodeRef> {
        match nodes::operation(&args[0]) {
            Some(Operation::Concat(join)) if self.margin > 0 && join.axis != extension.axis => {
                let pieces = args[0].args.iter().map(|piece| {
                    self.extended(
                        extension,
                        [piece].into_iter().chain(&args[1..]).cloned().collect(),
                    )
                });
                Node::concat(self.op, join.axis, pieces.collect::<Result<_>>()?)
            }
            _ => Ok(Node::apply(Operation::Extend(extension.clone()), args)),
        }
    }

    /// The furthest that the roots roll a value along its split axis, with nothing computed after.
    pub fn furthest_roll(&self, roots: &[NodeRef]) -> usize {
        let mut moves = Order::default();
        let has_value = |node: &NodeRef| self.values.contains_key(&key(node));
        roots.iter().for_each(|root| _ = moves.add(root, has_value));
        let distance = |node: &NodeRef| match nodes::operation(node)? {
            Operation::Extend(roll) if !has_value(node) && node.shape == node.args[0].shape => {
                let is_split = self.spread_of(node).axis() == Some(roll.axis);
                is_split.then(|| roll.before.min(roll.len - roll.before))
            }
            _ => None,
        };
        moves.nodes.iter().filter_map(distance).max().unwrap_or(0)
    }

    /// A region of a value. If the device has most of it, that part stays lazy.
    ///
    /// Values that are rolled by different distances, as in the streaming of a lattice, often share
    /// their work. So they are all cut at the margin, and one kernel can make what lies within it.
    pub fn fetch(&mut self, value: &Value, place: usize, region: &Region) -> Result<NodeRef> {
        let part = &value.parts[place];
        if volume(region) == 0 {
            return self.zeros(value.dtype, &lengths(region));
        }
        let Some((axis, held)) = value.spread.along() else {
            return self.cropped_early(part, region);
        };
        let (all, own) = (region[axis].clone(), clamped(&region[axis], &held[place]));
        if 2 * own.len() < all.len() {
            return Ok(self.request(value, place, region.clone()));
        }
        let mut pieces = Args::new();
        for range in [all.start..own.start, own.clone(), own.end..all.end] {
            let mut piece = region.clone();
            if range == own {
                let (own, len) = (overlap(&own, &held[place]), held[place].len());
                let is_cut = len / 8 >= self.margin
                    && self.elements_of(part).is_none()
                    && self.facts(part).pass == 0;
                let margin = if is_cut { self.margin } else { 0 };
                for band in [0..margin, margin..len - margin, len - margin..len] {
                    piece[axis] = clamped(&own, &band);
                    if !piece[axis].is_empty() {
                        pieces.push(self.crop(part, &piece)?);
                    }
                }
            } else if !range.is_empty() {
                piece[axis] = range;
                pieces.push(self.request(value, place, piece));
            }
        }
        Node::concat(self.op, axis, pieces)
    }

    /// A region of a replicated value's part. Elementwise work is done on that region of its
    /// arguments, so that the planner of one device sees which of them are broadcast.
    fn cropped_early(&mut self, node: &NodeRef, region: &Region) -> Result<NodeRef> {
        let is_map = matches!(nodes::operation(node), Some(Operation::Map(_)));
        if !is_map || volume(region) == node.len() || self.facts(node).size > LONGEST_CROPPED {
            return self.crop(node, region);
        }
        let name = (key(node), region.clone());
        if let Some(known) = self.requests.cropped.get(&name) {
            return Ok(known.clone());
        }
        let args = node.args.iter().map(|arg| {
            let own = region[region.len() - arg.shape.len()..].iter().zip(&arg.shape);
            let own = own.map(|(range, &len)| if len == 1 { 0..1 } else { range.clone() });
            self.cropped_early(arg, &own.collect())
        });
        let args = args.collect::<Result<_>>()?;
        let cropped = self.rebuild(node, &lengths(region), args)?;
        self.requests.cropped.insert(name, cropped.clone());
        Ok(cropped)
    }

    /// All of a split value that has elements, in one buffer on each device.
    pub fn copied_everywhere(&mut self, value: &Value) -> Value {
        let (dtype, shape) = (value.dtype, value.shape.clone());
        let parts = (0..self.count).map(|place| self.request(value, place, nodes::whole(&shape)));
        let parts = parts.collect();
        Rc::new(Parts { dtype, shape, spread: Spread::Copies, parts, fresh: false })
    }

    /// The same elements, with each range passed on to the device before, at `level`. After as many
    /// turns as there are devices, each has seen the whole of a split value without holding it.
    pub fn passed_on(&mut self, value: &Value, level: usize) -> Result<Value> {
        let passage = Passage::shared(level);
        self.announce(passage);
        self.build((value.dtype, &value.shape), value.spread.rotated(), |b, place, region| {
            let from = (place + 1) % b.count;
            let inbox = b.buffer(place, BufferOrigin::Allocated, value.dtype, &lengths(&region));
            if b.is_here(from) || b.is_here(place) {
                b.send(passage, from, value.parts[from].clone(), inbox.clone());
            }
            Ok(b.memory(inbox, level + 1))
        })
    }

    /// A leaf for a region of a split value, which its holders will put into one buffer.
    fn request(&mut self, value: &Value, place: usize, region: Region) -> NodeRef {
        let next = self.requests.values.len();
        let at = *self.requests.positions.entry(Rc::as_ptr(value)).or_insert(next);
        if at == next {
            let level = self.level(value);
            self.requests.values.push(Wanted { value: value.clone(), level, regions: Vec::new() });
        }
        let leaf = self.promise(value.dtype, lengths(&region), self.requests.values[at].level + 1);
        self.requests.values[at].regions.push((place, region, leaf.clone()));
        leaf
    }

    pub fn serve_requests(&mut self) -> Result<()> {
        for Wanted { value, level, mut regions } in std::mem::take(&mut self.requests.values) {
            let (axis, held) = value.spread.along().expect("copies are never requested");
            let passage = Passage::shared(level);
            self.announce(passage);
            regions.sort_by_key(|(place, region, _)| (*place, Reverse(volume(region))));
            let mut pieces = FxHashMap::<(usize, Region), NodeRef>::default();
            for regions in regions.chunk_by(|one, next| one.0 == next.0) {
                let place = regions[0].0;
                for (bounds, members) in boxes(regions.iter().map(|request| &request.1)) {
                    let shape = lengths(&bounds);
                    let inbox = self.buffer(place, BufferOrigin::Allocated, value.dtype, &shape);
                    let part_of = |region: &[Range<usize>]| {
                        let within = region.iter().zip(&bounds).map(|(x, y)| overlap(x, y));
                        inbox.mapped(&cropping(&shape, &within.collect::<Region>()))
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
                        match from != place && is_halo && to.bytes() >= COPIED_HALO {
                            true => self.send_by_copy(passage, from, piece, to),
                            false => self.send(passage, from, piece, to),
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

/// Every place once, going round from `first`.
pub(super) fn starting_at(first: usize, count: usize) -> impl Iterator<Item = usize> {
    (first..count).chain(0..first)
}

/// Boxes that cover some regions, each with the numbers of its own. Two share a box if that is no
/// larger than they are together.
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
