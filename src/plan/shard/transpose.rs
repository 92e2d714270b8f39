//! The all-to-all that moves the split to another axis.
//!
//! Where kernels store into their peers' memory it is one stage, and no kernel of its own.
//! Otherwise each device works through its shard in chunks: one is computed and packed while the
//! last is in flight, so the buffers of all of them together are smaller than a shard.

use std::ops::Range;

use super::builder::{Builder, SendStages};
use super::nodes::{self, Crops, overlap, starting_at};
use super::program::BufferOrigin;
use super::value::{Parts, Value};
use crate::array::Sharding;
use crate::error::Result;
use crate::graph::NodeRef;
use crate::ir::Elements;
use crate::layout::{self, IndexMap};
use crate::plan::lower::aligned_pitch;

/// With eight chunks, the buffers of an exchange by copies come to about half a shard. More would
/// save little memory beside the shards on both sides.
const MOST_CHUNKS: usize = 8;

/// How the result of an all-to-all lies in memory.
#[derive(Clone, Copy)]
pub(super) enum TargetLayout<'a> {
    Dense,
    /// Rows may be padded to keep them aligned, as only generated kernels read them.
    Aligned,
    /// Dense, for a transform that works in place. The result goes `into` this memory, unless that
    /// is empty. Even between peers it is sent in `chunks`, so that temporaries stay small.
    InPlace {
        into: &'a [Elements],
        chunks: usize,
    },
}

impl Builder<'_> {
    /// Moves a split value into memory, under a sharding along another axis.
    pub fn transpose(
        &mut self,
        value: &Parts,
        sharding: &Sharding,
        target_layout: TargetLayout,
    ) -> Result<Value> {
        let (Some(from), Some(to)) = (value.sharding.along(), sharding.along()) else {
            unreachable!("a transpose is between two split axes")
        };
        let (level, places, are_linked) = (self.level(value), 0..self.count, self.are_all_linked());
        let results: Vec<Elements> = match target_layout {
            TargetLayout::InPlace { into: parts @ [_, ..], .. } => parts.to_vec(),
            _ => Vec::from_iter(places.clone().map(|place| {
                let shape = sharding.shape(&value.shape, place);
                let (mut padded, last) = (shape.clone(), shape.len() - 1);
                if are_linked && matches!(target_layout, TargetLayout::Aligned) {
                    padded[last] = aligned_pitch(shape[last], value.dtype);
                }
                let all = self.buffer(place, BufferOrigin::Allocated, value.dtype, &padded);
                all.mapped(&IndexMap::crop(&padded, &nodes::whole(&shape)))
            })),
        };
        // This is decided for all the chunks together, as each alone could be brief.
        let fills_link = self.is_brief_on_link(value.bytes() / self.count.pow(2))
            || value.parts.iter().all(|part| self.passes_store_cache_lines(part));
        let is_direct = are_linked
            && fills_link
            && places.clone().all(|from| results.iter().all(|to| self.can_store(from, to.buffer)));
        // Chunks of the new axis need no packing, if that is the outermost of an array in memory.
        let by_target = to.0 < from.0
            && layout::count(&value.shape[..to.0]) == 1
            && value.parts.iter().all(|part| part.args.is_empty() || part.len() == 0);
        let longest = if by_target { to.1 } else { from.1 }.iter().map(Range::len).max();
        let chunks = match (is_direct, target_layout) {
            (true, TargetLayout::Dense | TargetLayout::Aligned) => 1,
            (true, TargetLayout::InPlace { chunks, .. }) => chunks,
            (false, TargetLayout::InPlace { .. }) => MOST_CHUNKS,
            // Each copy keeps the link busy for at least as long as it takes to start and to wait
            // for.
            (false, _) => {
                let copy = self.costs.on_link(value.bytes() / self.count.pow(2));
                MOST_CHUNKS.min((copy / self.costs.message(0)) as usize)
            }
        };
        let chunks = chunks.min(longest.unwrap_or(0)).max(1);

        let all_stages = self.stages_of_chunks(level, chunks);
        for (chunk, &stages) in all_stages.iter().enumerate() {
            self.announce(stages);
            let share = |all: &Range<usize>, is_divided| match is_divided {
                true => Sharding::share(all, chunk, chunks),
                false => all.clone(),
            };
            for (source, part) in value.parts.iter().enumerate() {
                let rows = share(&from.1[source], !by_target);
                if rows.is_empty() {
                    continue;
                }
                let mut region = nodes::whole(&part.shape);
                region[from.0] = overlap(&rows, &from.1[source]);
                // A step is done for the chunk alone, as far down as nothing else reads that work.
                let has_step = self.facts(part).stored > 0;
                let passes = |node: &NodeRef| has_step && !self.reuse.is_read_elsewhere(node);
                let own = self.cropped((part, &region), &passes, 0, &mut Crops::default())?;
                // The kernel of a transform has the same code on every device, and is compiled
                // once, if its stores are in the same order. Other work can take a kernel for each
                // partner, and then each device starts with another one, so that no link has all
                // the traffic.
                let first = if has_step { 0 } else { source };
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
                    // A copy straight into the result holds up any kernel that writes that buffer.
                    // So the piece that stays on its device is written after the copies. If a step
                    // of its own makes that piece together with the others, it is copied as they
                    // are.
                    let is_late = by_target || (chunks > 1 && to.layout.is_contiguous());
                    match source == target && !is_direct && is_late {
                        true if has_step => self.send_by_copy(stages, source, piece, to),
                        true => self.write(stages.unpack, source, piece, to),
                        false if source != target && !fills_link => {
                            self.send_by_copy(stages, source, piece, to)
                        }
                        false => self.send(stages, source, piece, to),
                    }
                }
            }
        }
        Ok(self.stored(&value.shape, sharding.clone(), results, level + 1))
    }

    /// The stages of each chunk. The next chunk is queued before one travels, since between
    /// processes the host waits for that.
    fn stages_of_chunks(&mut self, level: usize, chunks: usize) -> Vec<SendStages> {
        if chunks == 1 {
            return vec![SendStages::shared(level)];
        }
        let mut pack = self.next_stage(level);
        let stages = Vec::from_iter((0..chunks).map(|_| [(); 2].map(|()| self.next_stage(level))));
        let all_stages = stages.iter().enumerate().map(|(chunk, &[travel, unpack])| {
            let next = stages.get(chunk + 1).map(|next| next[0]);
            SendStages { pack: std::mem::replace(&mut pack, travel), travel, unpack, next }
        });
        all_stages.collect()
    }
}
