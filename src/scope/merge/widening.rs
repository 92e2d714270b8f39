//! Writing all of an array in place of most of it.
//!
//! A stencil's program often writes `u[1..-1, 1..-1]`, and then reads that at neighbours. Some of those
//! lie outside the slice, so the two calls cannot share a graph. If the write is *widened* to a
//! [patch](super::patch) of all of `u`, which keeps the old values on the rim, they can. Successive
//! sweeps can then share a tiled kernel, and `u` can swap its block where a slice would need a copy.

use super::Merger;
use super::parts::Part;
use super::sequence::Piece;
use crate::layout::{Dims, Layout};

impl Merger<'_> {
    /// The whole arrays that some calls write slices across, and which none of those calls makes.
    pub(super) fn wholes(&self, calls: &[usize]) -> Vec<Part> {
        let is_made =
            |slot: usize| calls.iter().any(|&at| self.sequence.calls[at].results.contains(&slot));
        let mut wholes = Vec::<Part>::new();
        for part in calls.iter().flat_map(|&at| &self.effects[at].writes) {
            if wholes.iter().all(|whole| whole.slot != part.slot) {
                wholes.extend(self.whole_around(part).filter(|_| !is_made(part.slot)));
            }
        }
        wholes
    }

    /// All of a slot's memory as a row-major array, if a part is a slice that spans most of each of its
    /// axes. A part with strides `[10, 1]` in 80 elements is taken to lie in `[8, 10]`, and so is one
    /// with `[20, 2]`. A wrong guess does no harm, as the array has the same elements in any shape.
    fn whole_around(&self, part: &Part) -> Option<Part> {
        let (bytes, size) = (self.sequence.slots[part.slot].bytes.clone()?, part.dtype.size());
        let (all, step) = (bytes.len() / size, usize::try_from(*part.layout.strides.last()?).ok()?);
        let (mut shape, mut rest) = (Dims::new(), all);
        for (&len, &stride) in part.layout.shape.iter().zip(&part.layout.strides) {
            let pitch = usize::try_from(stride).ok()?.checked_div(step)?;
            let whole =
                rest.checked_div(pitch).filter(|&x| x * pitch == rest && 2 * len * step > x)?;
            shape.push(whole);
            rest = pitch;
        }
        let is_even = bytes.len() % size == 0 && bytes.start % size as isize == 0;
        let layout = Layout { offset: bytes.start / size as isize, ..Layout::contiguous(&shape) };
        (is_even && part.layout.len() < all).then(|| part.whole(layout))
    }

    /// The pieces of a group, joined again wherever that is faster with widened writes. The slots in
    /// `needed` are read after them.
    pub(super) fn widened(&self, pieces: Vec<Piece>, needed: &[bool]) -> Vec<Piece> {
        let calls = Vec::from_iter(pieces.iter().flat_map(|piece| &piece.calls).copied());
        if self.wholes(&calls).is_empty() {
            return pieces;
        }
        let (merger, ends) = (Merger { widens: true, ..*self }, self.ends(&calls, needed));
        let (mut each, mut end) = (Vec::new(), 0);
        for piece in pieces {
            end += piece.calls.len();
            // A piece of one step has no copy to spare.
            let wide = (piece.planned.plan.steps.len() > 1)
                .then(|| Some(vec![merger.merged(&piece.calls, |slot| ends[slot] > end)?]));
            each.extend(super::faster(vec![piece], wide.flatten()));
        }
        merger.joined_or_whole(each, end, &ends)
    }
}
