//! The all-to-all that moves the split to another axis.
//!
//! Where kernels store into their peers' memory it is one stage, and no pass of its own. Otherwise
//! each device works through its shard in chunks: one is computed and packed while the last is in
//! flight, so the buffers of all of them together are smaller than a shard.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::builder::{Builder, Parts, Passage, Value};
use super::fetch::starting_at;
use super::nodes::{self, Key, key, overlap};
use super::program::BufferOrigin;
use crate::array::Spread;
use crate::error::Result;
use crate::graph::{Args, Node, NodeRef, Operation, Signature};
use crate::ir::Elements;
use crate::layout::{self, IndexMap};
use crate::plan::lower::aligned_pitch;

/// With eight chunks, the buffers of an exchange by copies come to about half a shard.
const MOST_CHUNKS: usize = 8;
/// Smaller chunks would take longer to launch than to run.
const LEAST_CHUNK_BYTES: usize = 512 << 10;
/// Likewise for the copy that a chunk takes to each device, unless chunks are needed to save memory.
const LEAST_COPY_BYTES: usize = 256 << 10;
/// A chunk is followed through at most this many nodes.
const DEEPEST: usize = 32;

/// The ranges of nodes' axes that have been made for one chunk.
type Chunks = FxHashMap<(Key, usize, Range<usize>), NodeRef>;

/// The number of chunks for a shard of `bytes`.
pub(super) fn chunk_count(bytes: usize, most: usize) -> usize {
    (bytes / LEAST_CHUNK_BYTES).min(most).max(1)
}

/// How the result of a transpose lies in memory.
#[derive(Clone, Copy)]
pub(super) enum Landing<'a> {
    Dense,
    /// Rows may be padded to keep them aligned, as only generated passes read them.
    Aligned,
    /// Dense, and in these parts unless there are none. Temporaries are kept small on any route,
    /// which takes at most this many chunks where kernels store directly.
    Frugal(&'a [Elements], usize),
}

impl Builder<'_> {
    /// A split value in memory, under a spread along another axis.
    pub fn transpose(&mut self, value: &Parts, spread: &Spread, landing: Landing) -> Result<Value> {
        let (Some(from), Some(to)) = (value.spread.along(), spread.along()) else {
            unreachable!("a transpose is between two split axes")
        };
        let (level, places, are_linked) = (self.level(value), 0..self.count, self.are_all_linked());
        let results: Vec<Elements> = match landing {
            Landing::Frugal(parts @ [_, ..], _) => parts.to_vec(),
            _ => Vec::from_iter(places.clone().map(|place| {
                let shape = spread.shape(&value.shape, place);
                let (mut padded, last) = (shape.clone(), shape.len() - 1);
                if are_linked && matches!(landing, Landing::Aligned) {
                    padded[last] = aligned_pitch(shape[last], value.dtype);
                }
                let all = self.buffer(place, BufferOrigin::Allocated, value.dtype, &padded);
                all.mapped(&nodes::cropping(&padded, &nodes::whole(&shape)))
            })),
        };
        let is_direct = are_linked
            && places.clone().all(|from| results.iter().all(|to| self.can_store(from, to.buffer)));
        // Chunks of the new axis need no packing, if that is the outermost of an array in memory.
        let by_target = to.0 < from.0
            && layout::count(&value.shape[..to.0]) == 1
            && value.parts.iter().all(|part| part.args.is_empty() || part.len() == 0);
        let longest = if by_target { to.1 } else { from.1 }.iter().map(Range::len).max();
        let chunks = match (is_direct, landing) {
            (true, Landing::Dense | Landing::Aligned) => 1,
            (true, Landing::Frugal(_, most)) => most,
            (false, Landing::Frugal(..)) => MOST_CHUNKS,
            (false, _) => MOST_CHUNKS.min(value.bytes() / self.count.pow(2) / LEAST_COPY_BYTES),
        };
        let chunks = chunk_count(value.bytes() / self.count, chunks.min(longest.unwrap_or(0)));

        let passages = self.passages(level, chunks);
        if matches!(landing, Landing::Frugal([_, ..], _)) {
            self.commit = Some(passages[0].pack);
        }
        for (chunk, &passage) in passages.iter().enumerate() {
            self.announce(passage);
            let share = |all: &Range<usize>, is_divided| match is_divided {
                true => Spread::share(all, chunk, chunks),
                false => all.clone(),
            };
            for (source, part) in value.parts.iter().enumerate() {
                let rows = share(&from.1[source], !by_target);
                if rows.is_empty() {
                    continue;
                }
                let own = (from.0, overlap(&rows, &from.1[source]));
                let has_pass = self.facts(part).pass > 0;
                let depth = if has_pass { DEEPEST } else { 0 };
                let own = self.chunk(part, own, depth, &mut Chunks::default())?;
                // A pass has the same code on every device if its stores are in one order. Other
                // work can take several kernels, and then each device starts on another partner.
                let first = if has_pass { 0 } else { source };
                for target in starting_at(first, self.count) {
                    let columns = share(&to.1[target], by_target);
                    if columns.is_empty() || !(self.is_here(source) || self.is_here(target)) {
                        continue;
                    }
                    let map = IndexMap::identity(results[target].shape())
                        .narrow(from.0, rows.clone())
                        .narrow(to.0, overlap(&columns, &to.1[target]));
                    let piece = self.narrow(&own, to.0, columns)?;
                    let to = results[target].mapped(&map);
                    // Chunks that land in the result hold up any kernel that writes it. So the piece
                    // that stays is written after them, or if a pass makes it, copied like them.
                    let is_late = by_target || (chunks > 1 && to.layout.is_contiguous());
                    match source == target && !is_direct && is_late {
                        true if has_pass => self.send_by_copy(passage, source, piece, to),
                        true => self.write(passage.unpack, source, piece, to),
                        false => self.send(passage, source, piece, to),
                    }
                }
            }
        }
        Ok(self.stored(&value.shape, spread.clone(), results, level + 1))
    }

    /// The stages of each chunk. The next chunk is queued before one travels, since between
    /// processes the host waits for that.
    fn passages(&mut self, level: usize, chunks: usize) -> Vec<Passage> {
        if chunks == 1 {
            return vec![Passage::shared(level)];
        }
        let mut pack = self.next_stage(level);
        let stages = Vec::from_iter((0..chunks).map(|_| [(); 2].map(|()| self.next_stage(level))));
        let passages = stages.iter().enumerate().map(|(chunk, &[travel, unpack])| {
            let next = stages.get(chunk + 1).map(|next| next[0]);
            Passage { pack: std::mem::replace(&mut pack, travel), travel, unpack, next }
        });
        passages.collect()
    }

    /// A range of one axis of a device's graph. The work beneath it is done on that range alone,
    /// as far as nothing outside that graph reads it too.
    fn chunk(
        &mut self,
        node: &NodeRef,
        (axis, range): (usize, Range<usize>),
        depth: usize,
        known: &mut Chunks,
    ) -> Result<NodeRef> {
        let name = (key(node), axis, range.clone());
        if let Some(chunk) = known.get(&name) {
            return Ok(chunk.clone());
        }
        let goes_on = range.len() < node.shape[axis]
            && depth > 0
            && self.shared.get(&key(node)).is_none_or(|&join| join < self.position);
        let args: Vec<Signature> = node.args.iter().map(|arg| arg.signature()).collect();
        let chunk = match nodes::operation(node).filter(|_| goes_on) {
            Some(Operation::View(map)) if map.steps[axis].by != 0 => {
                let mut region = nodes::whole(&node.shape);
                region[axis] = range;
                let (map, mut source) = nodes::localise(map, &region);
                let along = map.steps[axis].axis;
                let part = (along, source[along].clone());
                let inner = self.chunk(&node.args[0], part, depth - 1, known)?;
                source[along] = 0..inner.shape[along];
                self.view(&self.crop(&inner, &source)?, map)?
            }
            Some(operation) if operation.family().batch_axes(&args).has(axis) => {
                let mut parts = Args::new();
                for arg in &node.args {
                    let own = (axis + arg.shape.len()).checked_sub(node.shape.len());
                    parts.push(match own.filter(|&own| arg.shape[own] == node.shape[axis]) {
                        Some(own) => self.chunk(arg, (own, range.clone()), depth - 1, known)?,
                        None => arg.clone(),
                    });
                }
                Node::apply(operation.clone(), parts)
            }
            _ => self.narrow(node, axis, range)?,
        };
        known.insert(name, chunk.clone());
        Ok(chunk)
    }
}
