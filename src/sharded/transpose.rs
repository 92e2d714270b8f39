//! The all-to-all that moves the split to another axis, with a local transform ahead of it.
//!
//! Each device works through its shard in chunks of the old split axis: it transforms a chunk,
//! packs a piece for each other device, and unpacks the pieces that it gets. One chunk is
//! transformed while the last is in flight, and the buffers take turns, so that all of them
//! together are smaller than a shard. With no transform, the chunks are of the new split axis if
//! that spares the packing.

use std::ops::Range;

use super::Team;
use super::exchange::Message;
use super::local::{self, in_memory};
use super::value::Value;
use crate::array::{Shards, Spread, View};
use crate::element::DType;
use crate::error::Result;
use crate::graph::ops::Transform;
use crate::graph::{Args, Node, NodeRef};
use crate::id::AllocKind;
use crate::layout::{self, Dims, Layout};
use crate::plan;

/// With eight chunks, the five buffers come to five eighths of a shard.
const MOST_CHUNKS: usize = 8;
/// Smaller chunks would take longer to launch than to run.
const LEAST_CHUNK_BYTES: usize = 512 << 10;

/// The number of chunks for a shard of `bytes`, along an axis of which it has `len`.
pub(super) fn chunk_count(bytes: usize, len: usize) -> usize {
    (bytes / LEAST_CHUNK_BYTES).min(len).clamp(1, MOST_CHUNKS)
}

struct Transpose<'a> {
    team: &'a Team<'a>,
    source: &'a Value,
    first: Option<&'a Transform>,
    /// The type and global shape after the first transform.
    dtype: DType,
    shape: Dims,
    from: (usize, &'a [Range<usize>]),
    to: (usize, &'a [Range<usize>]),
    chunks: usize,
    /// Whether the chunks divide the new split axis, and not the old one.
    by_target: bool,
    /// Whether pieces are contiguous in the result, and so need no unpacking.
    lands: bool,
    /// It goes into the packing if pieces land, and else into the unpacking.
    scale: f64,
}

/// What one of this process's devices keeps between chunks.
struct Station {
    place: usize,
    result: NodeRef,
    /// Two for transformed chunks.
    transformed: [Option<View>; 2],
    /// Two for each device that is sent to.
    outboxes: Vec<[Option<View>; 2]>,
    /// One for each device that is received from.
    inboxes: Vec<Option<View>>,
}

/// A chunk that is ready to go: the messages, and the piece that each device keeps.
type Packed = (Vec<Message>, Vec<Option<NodeRef>>);

impl Team<'_> {
    /// `source`, transformed by `first` and scaled, in memory under a spread along another axis.
    /// It is put in `scratch` if that suits.
    pub(super) fn transpose(
        &self,
        source: Value,
        first: Option<&Transform>,
        scale: f64,
        spread: Spread,
        scratch: Option<&Shards>,
    ) -> Result<Value> {
        let source = &self.settle_if_costly(source)?;
        let (Some(from), Some(to)) = (source.spread.along(), spread.along()) else {
            unreachable!("a transpose is between two split axes")
        };
        let mut global = self.zeros(source.dtype, &source.shape)?;
        if let Some(first) = first {
            global = Node::fft(self.site.op, global, first.clone())?;
        }
        let (dtype, shape) = (global.dtype, global.shape.clone());
        let is_outermost = |axis: usize, other| axis < other && layout::count(&shape[..axis]) == 1;
        let lands = is_outermost(from.0, to.0);
        let by_target = first.is_none() && is_outermost(to.0, from.0);
        let divided = if by_target { to.1 } else { from.1 };
        let longest = divided.iter().map(Range::len).max().unwrap_or(0);
        let chunks = chunk_count(global.len() * dtype.size() / self.count(), longest);
        let plan = Transpose {
            team: self,
            source,
            first,
            dtype,
            shape,
            from,
            to,
            chunks,
            by_target,
            lands,
            scale,
        };

        let suits = |x: &&Shards| x.dtype == dtype && x.shape == plan.shape && x.spread == spread;
        let scratch = scratch.filter(suits);
        let mut results = Vec::new();
        for place in self.places() {
            results.push(match scratch {
                Some(array) => array.parts[self.slot(place)].clone(),
                None => plan.allocate(place, &spread.shape(&plan.shape, place))?,
            });
        }
        plan.run(&results)?;
        Ok(Value::stored(&plan.shape, spread.clone(), results, scratch.is_none()))
    }
}

impl Transpose<'_> {
    fn run(&self, results: &[View]) -> Result<()> {
        let count = self.team.count();
        let stations = self.team.places().zip(results).map(|(place, result)| Station {
            place,
            result: Node::array(result.clone()),
            transformed: [None, None],
            outboxes: vec![[None, None]; count],
            inboxes: vec![None; count],
        });
        let stations = &mut stations.collect::<Vec<_>>();
        let mut packed = self.pack(stations, 0)?;
        for chunk in 1..self.chunks {
            let next = self.pack(stations, chunk)?;
            self.deliver(stations, chunk - 1, std::mem::replace(&mut packed, next))?;
        }
        self.deliver(stations, self.chunks - 1, packed)
    }

    /// The indices of the old split axis in one of a device's chunks.
    fn rows(&self, place: usize, chunk: usize) -> Range<usize> {
        let all = &self.from.1[place];
        if self.by_target { all.clone() } else { Spread::share(all, chunk, self.chunks) }
    }

    /// The indices of the new split axis that a device gets with one chunk.
    fn columns(&self, place: usize, chunk: usize) -> Range<usize> {
        let all = &self.to.1[place];
        if self.by_target { Spread::share(all, chunk, self.chunks) } else { all.clone() }
    }

    fn allocate(&self, place: usize, shape: &[usize]) -> Result<View> {
        View::uninit(self.team.device(place), AllocKind::Device, self.dtype, shape, self.team.site)
    }

    /// A buffer under this shape. The first chunk is the longest, so what it allocates serves all.
    fn reuse(
        buffer: &mut Option<View>,
        shape: &[usize],
        allocate: impl FnOnce() -> Result<View>,
    ) -> Result<View> {
        match buffer.as_ref().filter(|buffer| buffer.layout.len() >= layout::count(shape)) {
            Some(buffer) => Ok(buffer.with_layout(Layout::contiguous(shape))),
            None => Ok(buffer.insert(allocate()?).clone()),
        }
    }

    fn pack(&self, stations: &mut [Station], chunk: usize) -> Result<Packed> {
        let (team, mut sent, mut kept) = (self.team, Vec::new(), Vec::new());
        for (station, part) in stations.iter_mut().zip(&self.source.parts) {
            let (place, mut own) = (station.place, None);
            let rows = local::overlap(&self.rows(place, chunk), &self.from.1[place]);
            if rows.is_empty() {
                kept.push(own);
                continue;
            }
            let mut rows = team.narrow(part, self.from.0, rows)?;
            if let Some(first) = self.first {
                let fft = Node::fft(team.site.op, rows, first.clone())?;
                let buffer = &mut station.transformed[chunk % 2];
                rows = Node::array(Self::reuse(buffer, &fft.shape, || {
                    self.allocate(place, &fft.shape)
                })?);
                plan::assign(std::slice::from_ref(&rows), &[fft], team.site)?;
            }
            let (mut outboxes, mut pieces) = (Args::new(), Args::new());
            let columns = (0..team.count()).map(|to| (to, self.columns(to, chunk)));
            for (to, range) in columns.filter(|(_, range)| !range.is_empty()) {
                let piece = team.narrow(&rows, self.to.0, range)?;
                let piece = team.scaled(piece, if self.lands { self.scale } else { 1.0 })?;
                if to == place {
                    own = Some(piece);
                } else if let Some(view) = in_memory(&piece) {
                    sent.push(Message { from: place, to, view: view.clone() });
                } else {
                    let buffer = &mut station.outboxes[to][chunk % 2];
                    let view =
                        Self::reuse(buffer, &piece.shape, || self.allocate(place, &piece.shape))?;
                    outboxes.push(Node::array(view.clone()));
                    pieces.push(piece);
                    sent.push(Message { from: place, to, view });
                }
            }
            if !pieces.is_empty() {
                plan::assign(&outboxes, &pieces, team.site)?;
            }
            kept.push(own);
        }
        Ok((sent, kept))
    }

    fn deliver(&self, stations: &mut [Station], chunk: usize, (sent, kept): Packed) -> Result<()> {
        let (team, mut received, mut unpacking) = (self.team, Vec::new(), Vec::new());
        for (station, mut own) in stations.iter_mut().zip(kept) {
            let (place, mut targets, mut pieces) = (station.place, Args::new(), Args::new());
            let columns = local::overlap(&self.columns(place, chunk), &self.to.1[place]);
            let columns = team.narrow(&station.result, self.to.0, columns)?;
            for from in 0..team.count() {
                let target = team.narrow(&columns, self.from.0, self.rows(from, chunk))?;
                if target.len() == 0 {
                    continue;
                }
                let piece = if let Some(own) = own.take_if(|_| from == place) {
                    own
                } else if let Some(view) = in_memory(&target).filter(|_| self.lands) {
                    received.push(Message { from, to: place, view: view.clone() });
                    continue;
                } else {
                    let allocate = || team.inbox(place, self.dtype, &target.shape);
                    let view = Self::reuse(&mut station.inboxes[from], &target.shape, allocate)?;
                    received.push(Message { from, to: place, view: view.clone() });
                    Node::array(view)
                };
                targets.push(target);
                pieces.push(team.scaled(piece, if self.lands { 1.0 } else { self.scale })?);
            }
            unpacking.push((targets, pieces));
        }
        team.exchange(sent, received)?;
        let mut unpacking = unpacking.into_iter().filter(|(targets, _)| !targets.is_empty());
        unpacking.try_for_each(|(targets, pieces)| plan::assign(&targets, &pieces, team.site))
    }
}
