//! How a device reads any region of a global value.
//!
//! Views, joins, rolls and pads have no parts of their own: a read goes through them to the values
//! beneath. What a device lacks of such a value is a *request*. Requests are served when all are
//! known, so those that overlap share one buffer, and each halo moves once.

use std::cmp::Reverse;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::builder::{Builder, Leaf, Parts, Passage, Value};
use super::nodes::{self, Key, clamped, cropping, key, lengths, overlap, volume};
use super::program::BufferOrigin;
use crate::array::{Region, Spread};
use crate::error::Result;
use crate::graph::{Args, Node, NodeRef, Operation};

/// How many of the latest boxes a request may join, which keeps planning linear.
const NEARBY_BOXES: usize = 32;

#[derive(Default)]
pub(super) struct Requests {
    values: Vec<Wanted>,
    positions: FxHashMap<*const Parts, usize>,
    /// What has been read through a global node, by place and region.
    through: FxHashMap<(Key, usize, Region), NodeRef>,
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
            self.shared.extend(value.parts.iter().map(key));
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
                self.transpose(value, spread, None)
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
                let extended = Node::apply(Operation::Extend(extension.clone()), args);
                self.narrow(&extended, axis, region[axis].clone())
            }
            _ => unreachable!("every other node has a value"),
        }
    }

    /// A region of a value. If the device has most of it, that part stays lazy.
    pub fn fetch(&mut self, value: &Value, place: usize, region: &Region) -> Result<NodeRef> {
        let part = &value.parts[place];
        if volume(region) == 0 {
            return self.zeros(value.dtype, &lengths(region));
        }
        let Some((axis, held)) = value.spread.along() else { return self.crop(part, region) };
        let (all, own) = (region[axis].clone(), clamped(&region[axis], &held[place]));
        if 2 * own.len() < all.len() {
            return Ok(self.request(value, place, region.clone()));
        }
        let mut pieces = Args::new();
        for range in [all.start..own.start, own.clone(), own.end..all.end] {
            let mut piece = region.clone();
            if range == own {
                piece[axis] = overlap(&own, &held[place]);
                pieces.push(self.crop(part, &piece)?);
            } else if !range.is_empty() {
                piece[axis] = range;
                pieces.push(self.request(value, place, piece));
            }
        }
        Node::concat(self.op, axis, pieces)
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
                        self.send(passage, from, piece, to);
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
