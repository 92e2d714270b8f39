//! The memory of a small plan, which a run gets all at once: a block for each result, and one more.
//!
//! Temporaries and kernels' scratch memory lie at fixed places in those blocks. Two of them share
//! bytes only if the steps of one are over before those of the other start, so sharing never makes
//! a step of a [batch](super::batches) wait.

use std::cmp::Reverse;
use std::ops::Range;

use super::batches::{Batches, Period};
use super::readback::DIRECT_BYTES;
use super::steps::BoundStep;
use crate::ir::{Holder, Plan};

/// The most that the blocks of a small plan take together.
pub(super) const PACKED_BYTES: usize = 32 << 20;
/// The most steps of a small plan. Packing compares each piece of memory with every other.
const PACKED_STEPS: usize = 2048;
/// That of a block, which library calls may count on.
const ALIGNMENT: usize = 256;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct BlockOffset {
    pub block: usize,
    pub offset: usize,
}

pub(super) struct Packing {
    pub batches: Batches,
    /// The bytes of each result's block, and last those of the block for all else, which can be 0.
    pub blocks: Vec<usize>,
    pub temporaries: Vec<BlockOffset>,
    /// By step, if its kernel has scratch memory.
    pub scratch: Vec<Option<BlockOffset>>,
}

/// Memory that some steps need.
#[derive(Clone, Copy)]
struct Piece {
    bytes: usize,
    period: Period,
    last_step: usize,
}

impl Packing {
    /// `None` if the plan is not small. Steps overlap only if there is room for that.
    pub fn new(plan: &Plan, steps: &[BoundStep]) -> Option<Self> {
        if steps.len() > PACKED_STEPS || plan.peak_bytes() > PACKED_BYTES {
            return None;
        }
        [true, false]
            .into_iter()
            .find_map(|overlap| Self::with(plan, steps, Batches::new(plan, steps, overlap)))
    }

    fn with(plan: &Plan, steps: &[BoundStep], batches: Batches) -> Option<Self> {
        let piece = |bytes| Piece { bytes, period: Period::EMPTY, last_step: 0 };
        let mut pieces: Vec<_> = plan.temporaries.iter().map(|one| piece(one.bytes)).collect();
        let mut scratch = Vec::new();
        for (at, step) in steps.iter().enumerate() {
            let bytes = step.kernel_scratch_bytes();
            scratch.push((bytes > 0).then_some(pieces.len()));
            pieces.extend((bytes > 0).then(|| piece(bytes)));
            let temporaries = step.uses.iter().filter_map(|used| match used.holder {
                Holder::Temporary(number) => Some(number),
                Holder::Array(_) => None,
            });
            for number in temporaries.chain(scratch[at]) {
                batches.extend(&mut pieces[number].period, at);
                pieces[number].last_step = at;
            }
        }

        let mut places = vec![None; pieces.len()];
        let mut blocks: Vec<Vec<(Range<usize>, Period)>> = Vec::new();
        let mut sizes = Vec::new();
        for number in super::executable::result_temporaries(plan) {
            let Piece { bytes, period, .. } = pieces[number];
            places[number] = Some(BlockOffset { block: blocks.len(), offset: 0 });
            blocks.push(vec![(0..bytes, period.for_ever())]);
            sizes.push(bytes);
        }
        blocks.push(Vec::new());
        let (rest, mut rest_bytes) = (sizes.len(), 0);
        let room = PACKED_BYTES.checked_sub(sizes.iter().sum())?;

        // From the last to the first, so that a chain of steps takes turns with its result's block.
        let mut order: Vec<_> = (0..pieces.len()).filter(|&at| places[at].is_none()).collect();
        order.sort_by_key(|&at| Reverse(pieces[at].last_step));
        for number in order {
            let Piece { bytes, period, .. } = pieces[number];
            // A result that may be put in host memory is no place to work in.
            let capacity = |block: usize| match sizes.get(block) {
                Some(&size) => (size > DIRECT_BYTES).then_some(size),
                None => Some(room),
            };
            let place = (0..=rest).find_map(|block| {
                let last_offset = capacity(block)?.checked_sub(bytes)?;
                let offset = first_gap(&blocks[block], bytes, &period);
                (offset <= last_offset).then_some(BlockOffset { block, offset })
            })?;
            blocks[place.block].push((place.offset..place.offset + bytes, period));
            if place.block == rest {
                rest_bytes = (place.offset + bytes).max(rest_bytes).max(1);
            }
            places[number] = Some(place);
        }
        sizes.push(rest_bytes);
        let scratch = scratch.into_iter().map(|number| places[number?]).collect();
        let temporaries = places.into_iter().take(plan.temporaries.len()).flatten().collect();
        Some(Self { batches, blocks: sizes, temporaries, scratch })
    }
}

/// The lowest offset at which nothing else is in use during a period.
fn first_gap(placed: &[(Range<usize>, Period)], bytes: usize, period: &Period) -> usize {
    let meets = |other: &Period| !period.precedes(other) && !other.precedes(period);
    let mut taken: Vec<_> = placed.iter().filter(|one| meets(&one.1)).map(|one| &one.0).collect();
    taken.sort_by_key(|range| range.start);
    let mut offset = 0;
    for range in taken {
        if offset + bytes <= range.start {
            break;
        }
        offset = range.end.next_multiple_of(ALIGNMENT).max(offset);
    }
    offset
}
