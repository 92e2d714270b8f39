//! Which allocations a run makes for a plan's temporaries, and when.
//!
//! A large plan gets each temporary just before its first use, and releases it after its last. A
//! small plan is *packed*, because allocating would take it longer than its kernels do. At its
//! start it gets a block for each result, and one more on each device for everything else.
//!
//! Two temporaries share bytes of a packed block only if the steps of one are over before those of
//! the other start. So sharing never makes a step of a [batch](super::batches) wait.

use std::cmp::Reverse;
use std::ops::Range;

use super::batches::{Batches, Period};
use super::readback::DIRECT_BYTES;
use super::steps::BoundStep;
use crate::ir::{Elements, Holder, Plan, Task};
use crate::shared_sort::SharedSort;

/// The most that the blocks of a packed plan take together on one device.
const PACKED_BYTES: usize = 32 << 20;
/// The most steps that a packed plan has for each device. Packing compares each piece of memory
/// with every other.
const PACKED_STEPS: usize = 2048;
/// The alignment of every allocation, which library calls may count on for each temporary.
const ALIGNMENT: usize = 256;

pub(super) struct MemoryMap {
    pub is_packed: bool,
    pub batches: Batches,
    pub blocks: Vec<PlacedBlock>,
    pub temporaries: Vec<BlockOffset>,
    /// For each step of a packed plan, the scratch memory of its kernel, if that needs any.
    pub scratch: Vec<Option<BlockOffset>>,
    /// The blocks in the order of their allocation, each after the step that it must precede.
    pub births: Vec<(usize, usize)>,
    /// The blocks in the order of their release, each after the last step that needs it.
    pub deaths: Vec<(usize, usize)>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct BlockOffset {
    pub block: usize,
    pub offset: usize,
}

impl BlockOffset {
    /// Where some bytes that count from here lie in the block, whose number stands for a temporary's.
    pub fn holder(self, span: Range<isize>) -> (Holder, Range<isize>) {
        let offset = self.offset as isize;
        (Holder::Temporary(self.block), span.start + offset..span.end + offset)
    }
}

/// One allocation of a run.
pub(super) struct PlacedBlock {
    pub device: usize,
    pub bytes: usize,
    pub role: BlockRole,
    live: Range<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BlockRole {
    /// The run fails if it cannot have this block.
    Needed,
    /// It holds a tiny result that one kernel writes and nothing else touches. If the result is
    /// only downloaded, the kernel can store it straight in host memory.
    Direct,
    /// It holds packed temporaries. If there is no room for it, the plan runs unpacked.
    Shared,
}

/// A temporary or a kernel's scratch memory, with the steps that use it.
#[derive(Clone, Copy)]
struct Piece {
    device: usize,
    bytes: usize,
    period: Period,
    last_step: usize,
    touches: usize,
    /// Whether anything but a kernel's stores touches it.
    is_used: bool,
    /// Whether it is an end of a copy. In a shared block, kernels would wait for that copy.
    is_copied: bool,
}

/// The number of the temporary that holds a result.
pub(super) fn temporary_of(plan: &Plan, result: &Elements) -> usize {
    match plan.buffers[result.buffer].holder {
        Holder::Temporary(number) => number,
        Holder::Array(_) => unreachable!("a result is new"),
    }
}

impl MemoryMap {
    /// A block for each temporary, which lives as long as the plan says.
    pub fn unpacked(plan: &Plan, batches: Batches) -> Self {
        let blocks = plan.temporaries.iter().map(|own| PlacedBlock {
            device: own.device,
            bytes: own.bytes,
            role: BlockRole::Needed,
            live: own.live.clone(),
        });
        let places = (0..plan.temporaries.len()).map(|block| BlockOffset { block, offset: 0 });
        Self::new(false, batches, blocks.collect(), places.collect(), Vec::new())
    }

    /// `None` if the plan is not small. Steps overlap only if there is room for that.
    ///
    /// In a plan that `repeats`, temporaries share no bytes unless they must. Otherwise the first step of a
    /// turn could have to wait for the last of the turn before, only because it reuses that one's memory.
    pub fn packed(plan: &Plan, steps: &[BoundStep], devices: usize, repeats: bool) -> Option<Self> {
        if steps.len() > PACKED_STEPS * devices || plan.peak_bytes() > PACKED_BYTES {
            return None;
        }
        let pack = |overlap, shares| {
            Self::pack(plan, steps, devices, Batches::packed(plan, steps, overlap), shares)
        };
        let apart = repeats.then(|| pack(true, false)).flatten();
        apart.or_else(|| pack(true, true)).or_else(|| pack(false, true))
    }

    fn new(
        is_packed: bool,
        batches: Batches,
        blocks: Vec<PlacedBlock>,
        temporaries: Vec<BlockOffset>,
        scratch: Vec<Option<BlockOffset>>,
    ) -> Self {
        let sorted = |step: fn(&Range<usize>) -> usize| {
            let mut all = Vec::from_iter(blocks.iter().map(|block| step(&block.live)).zip(0..));
            all.sort_unstable();
            all
        };
        let (births, deaths) = (sorted(|live| live.start), sorted(|live| live.end - 1));
        Self { is_packed, batches, blocks, temporaries, scratch, births, deaths }
    }

    fn pack(
        plan: &Plan,
        steps: &[BoundStep],
        devices: usize,
        batches: Batches,
        shares: bool,
    ) -> Option<Self> {
        let (mut pieces, scratch) = pieces(plan, steps, &batches);
        pieces.iter_mut().filter(|_| !shares).for_each(|piece| piece.period = Period::ALWAYS);
        let mut places = vec![None; pieces.len()];
        let (mut blocks, always) = (Vec::new(), 0..steps.len() + 1);
        // For each device, the blocks that other pieces can share, each with what lies in it.
        let mut shared = vec![Vec::new(); devices];
        let mut room = vec![PACKED_BYTES; devices];
        for number in plan.results.iter().map(|result| temporary_of(plan, result)) {
            let Piece { device, bytes, period, touches, is_used, is_copied, .. } = pieces[number];
            places[number] = Some(BlockOffset { block: blocks.len(), offset: 0 });
            // A result that may be put in host memory is no place to work in.
            if bytes > DIRECT_BYTES && !is_copied {
                shared[device].push((blocks.len(), vec![(0..bytes, period.for_ever())]));
            }
            let is_direct = bytes <= DIRECT_BYTES && touches == 1 && !is_used;
            let role = if is_direct { BlockRole::Direct } else { BlockRole::Needed };
            blocks.push(PlacedBlock { device, bytes, role, live: always.clone() });
            room[device] = room[device].checked_sub(bytes)?;
        }

        // From the last to the first, so that a chain of steps takes turns with its result's block.
        let mut order: Vec<_> = (0..pieces.len()).filter(|&at| places[at].is_none()).collect();
        order.order_by_key(|&at| Reverse(pieces[at].last_step));
        for number in order {
            let Piece { device, bytes, period, is_copied, .. } = pieces[number];
            if is_copied {
                let live = plan.temporaries[number].live.clone();
                places[number] = Some(BlockOffset { block: blocks.len(), offset: 0 });
                blocks.push(PlacedBlock { device, bytes, role: BlockRole::Needed, live });
                continue;
            }
            let has_room = |block: &PlacedBlock, end: usize| match block.role {
                BlockRole::Shared => end <= room[device],
                BlockRole::Needed | BlockRole::Direct => end <= block.bytes,
            };
            let found = shared[device].iter().enumerate().find_map(|(at, (block, taken))| {
                let offset = first_gap(taken, bytes, &period);
                has_room(&blocks[*block], offset + bytes).then_some((at, offset))
            });
            let (at, offset) = found.or_else(|| {
                let is_shared = |(block, _): &(usize, _)| blocks[*block].role == BlockRole::Shared;
                if bytes > room[device] || shared[device].last().is_some_and(is_shared) {
                    return None;
                }
                shared[device].push((blocks.len(), Vec::new()));
                let (role, live) = (BlockRole::Shared, always.clone());
                blocks.push(PlacedBlock { device, bytes: 1, role, live });
                Some((shared[device].len() - 1, 0))
            })?;
            let (block, taken) = &mut shared[device][at];
            taken.push((offset..offset + bytes, period));
            blocks[*block].bytes = blocks[*block].bytes.max(offset + bytes);
            places[number] = Some(BlockOffset { block: *block, offset });
        }
        let scratch = scratch.into_iter().map(|number| places[number?]).collect();
        let temporaries = places.into_iter().take(plan.temporaries.len()).flatten().collect();
        Some(Self::new(true, batches, blocks, temporaries, scratch))
    }

    /// Each array that the plan [swaps](Plan::swaps), with the block that it swaps with.
    pub fn swaps(&self, plan: &Plan) -> impl Iterator<Item = (usize, usize)> {
        let results = plan.new_and_swapped().1.iter();
        let blocks = results.map(|result| self.temporaries[temporary_of(plan, result)].block);
        plan.swaps.iter().copied().zip(blocks)
    }

    /// The place of a step's scratch memory, if it is packed.
    #[inline]
    pub fn scratch(&self, step: usize) -> Option<BlockOffset> {
        *self.scratch.get(step)?
    }
}

/// A piece for each temporary, followed by those of scratch memory; and for each step, the number
/// of its piece of scratch memory.
fn pieces(plan: &Plan, steps: &[BoundStep], batches: &Batches) -> (Vec<Piece>, Vec<Option<usize>>) {
    let piece = |device, bytes| Piece {
        device,
        bytes,
        period: Period::EMPTY,
        last_step: 0,
        touches: 0,
        is_used: false,
        is_copied: false,
    };
    let mut pieces =
        Vec::from_iter(plan.temporaries.iter().map(|own| piece(own.device, own.bytes)));
    let mut scratch = Vec::new();
    for (at, (step, bound)) in plan.steps.iter().zip(steps).enumerate() {
        let bytes = bound.kernel_scratch_bytes();
        scratch.push((bytes > 0).then_some(pieces.len()));
        pieces.extend((bytes > 0).then(|| piece(step.device, bytes)));
        let touched =
            step.touches.iter().filter_map(|touch| match plan.locate(&touch.elements).0 {
                Holder::Temporary(number) => Some((number, touch.reads)),
                Holder::Array(_) => None,
            });
        for (number, reads) in touched.chain(scratch[at].map(|number| (number, true))) {
            let piece = &mut pieces[number];
            batches.extend(&mut piece.period, at);
            (piece.last_step, piece.touches) = (at, piece.touches + 1);
            piece.is_used |= reads || !matches!(step.task, Task::Kernel(_));
            piece.is_copied |= matches!(step.task, Task::Copy | Task::Exchange(_));
        }
    }
    (pieces, scratch)
}

/// The lowest offset at which nothing else is in use during a period.
fn first_gap(placed: &[(Range<usize>, Period)], bytes: usize, period: &Period) -> usize {
    let meets = |other: &Period| !period.precedes(other) && !other.precedes(period);
    let mut taken: Vec<_> = placed.iter().filter(|one| meets(&one.1)).map(|one| &one.0).collect();
    taken.order_by_key(|range| range.start);
    let mut offset = 0;
    for range in taken {
        if offset + bytes <= range.start {
            break;
        }
        offset = range.end.next_multiple_of(ALIGNMENT).max(offset);
    }
    offset
}
