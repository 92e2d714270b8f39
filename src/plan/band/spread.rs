//! Choosing a layer's patch, and which bits of a thread's number go to each axis.

use smallvec::SmallVec;

use super::price::{Price, Profile, WARP_BITS};
use crate::ir::{AxisSpread, BandLayer, BandStream, Spread, TensorAxes, packs};
use crate::layout::{self, Dims};
use crate::shared_sort::SharedSort;

/// The lengths of a patch's sides that are tried, besides that of a whole short axis.
const SIDES: [usize; 8] = [1, 2, 3, 4, 6, 8, 12, 16];
/// The most indices in a patch.
const MOST_POINTS: usize = 256;
/// Threads are laid out for at most this many patches, which bounds the time to plan.
const MOST_TRIED: usize = 12;

pub(super) struct Search<'a> {
    pub layer: &'a BandLayer,
    pub profile: &'a Profile,
    pub streams: &'a [BandStream],
    /// The size of a band, the threads in a block, and the blocks on a multiprocessor.
    pub band: &'a [usize],
    pub threads: usize,
    pub resident: usize,
    /// The most registers for a thread's values, and for the totals among those that outlast a band.
    pub registers: [usize; 2],
    /// Its share of the instruction cache.
    pub code: f64,
}

impl Search<'_> {
    /// The fastest spread. Patches are tried in the order of the time that they would take at best.
    pub fn best(&self) -> Option<(Spread, Price)> {
        let lens = self.layer.lens(self.band);
        let sides = Vec::from_iter((0..lens.len()).map(|axis| self.sides(axis, lens[axis])));
        let counts: Dims = sides.iter().map(Vec::len).collect();
        let (mut index, mut patches) = (Dims::from_elem(0, lens.len()), Vec::new());
        for _ in 0..layout::count(&counts) {
            let patch: Spread = index.iter().zip(&sides).map(|(&at, sides)| sides[at]).collect();
            layout::advance(&mut index, &counts);
            patches.extend(self.at_best(&patch, &lens).map(|slots| (slots, patch)));
        }
        patches.order_by(|one, other| one.0.total_cmp(&other.0));
        let (mut best, mut least) = (None, f64::INFINITY);
        for (bound, patch) in patches.into_iter().take(MOST_TRIED) {
            if bound >= least {
                break;
            }
            for spread in self.layouts(&patch, &lens) {
                if let Some(price) = self.price(&spread, None, false)
                    && price.slots(self.resident) < least
                {
                    (least, best) = (price.slots(self.resident), Some((spread, price)));
                }
            }
        }
        best
    }

    /// The sides that a patch can have along an axis, each with one thread.
    fn sides(&self, axis: usize, len: usize) -> Vec<AxisSpread> {
        let dense = self.streams.iter().filter(|stream| stream.strides[axis] == 1);
        // Only the last band is cut short, and no pack may be cut with it.
        let whole = self.layer.shape[axis];
        let divides = |&pack: &usize| len.is_multiple_of(pack) && whole.is_multiple_of(pack);
        let pack = dense.filter_map(|stream| packs(stream.dtype).find(divides)).max().unwrap_or(1);
        let mut sides = Vec::from(SIDES);
        if axis >= self.layer.outer() && !self.profile.holds_patch() {
            sides = vec![1, pack];
        } else if len <= SIDES[SIDES.len() - 1] {
            sides.push(len);
        } else if self.layer.is_across() && axis < self.layer.outer() {
            sides.push(len.div_ceil(self.threads).next_multiple_of(pack));
        }
        let is_across = self.layer.is_across() && axis < self.layer.outer();
        sides.retain(|&each| {
            each <= len && (is_across || each.is_power_of_two() || len.is_multiple_of(each))
        });
        sides.sort_unstable();
        sides.dedup();
        let side = |each: usize| {
            let pack = pack.min(1 << each.trailing_zeros());
            AxisSpread { each, pack, mask: 0, bits: 0, rounds: len.div_ceil(each) }
        };
        sides.into_iter().map(side).collect()
    }

    /// The slots that a patch would take with the best use of threads, if it fits in the registers.
    fn at_best(&self, patch: &Spread, lens: &[usize]) -> Option<f64> {
        let points = patch.iter().map(|axis| axis.each).product();
        if points > MOST_POINTS || self.profile.is_too_large(points) {
            return None;
        }
        let spread = self.layout(patch, lens, None)?;
        let price = self.price(&spread, None, true)?;
        self.fits(&price).then(|| price.slots(self.resident))
    }

    pub fn price(
        &self,
        spread: &Spread,
        tensor: Option<TensorAxes>,
        is_ideal: bool,
    ) -> Option<Price> {
        Some(self.profile.price(self.streams, spread, tensor, is_ideal)?.within(self.code))
    }

    pub fn fits(&self, price: &Price) -> bool {
        price.registers <= self.registers[0] && price.kept <= self.registers[1]
    }

    /// The ways to lay threads out for a patch. They differ in where neighbours in a warp lie.
    fn layouts(&self, patch: &Spread, lens: &[usize]) -> Vec<Spread> {
        let mut all = Vec::new();
        for axis in 0..patch.len() {
            let most = patch[axis].rounds.next_power_of_two().ilog2().min(WARP_BITS);
            let mut apart = patch.clone();
            apart[axis].pack = 1;
            for patch in [patch, &apart] {
                let spreads =
                    (1..=most).filter_map(|bits| self.layout(patch, lens, Some((axis, bits))));
                for spread in spreads {
                    all.extend((!all.contains(&spread)).then_some(spread));
                }
            }
        }
        all.extend(self.layout(patch, lens, None));
        all
    }

    /// Gives a patch the bits of a thread's number that it lacks: some to the `lead` axis, and the others
    /// to those of the first `open` axes where fewest threads idle.
    pub fn with_threads(
        &self,
        patch: &Spread,
        lens: &[usize],
        lead: Option<(usize, u32)>,
        open: usize,
    ) -> Option<Spread> {
        let (mut spread, outer, is_across) =
            (patch.clone(), self.layer.outer(), self.layer.is_across());
        let mut left = self.threads.ilog2() - patch.iter().map(|axis| axis.bits).sum::<u32>();
        let mut give = |spread: &mut Spread, axis: usize| {
            left = left.checked_sub(1)?;
            spread[axis].bits += 1;
            spread[axis].rounds = lens[axis].div_ceil(spread[axis].span());
            Some(())
        };
        if let Some((axis, bits)) = lead {
            (0..bits).try_for_each(|_| give(&mut spread, axis))?;
        }
        // Totals across the rows stay in registers, so one round has to cover all the results.
        while let Some(axis) = (0..outer).find(|&axis| is_across && spread[axis].rounds > 1) {
            give(&mut spread, axis)?;
        }
        loop {
            // Threads along an inner axis have to merge their totals, so the outer axes come first.
            let worth = |&axis: &usize| {
                let rounds = spread[axis].rounds;
                let is_lead = lead.is_some_and(|lead| lead.0 == axis);
                (axis < outer && rounds != 3, rounds.is_multiple_of(2), !is_lead, rounds)
            };
            let axis = (0..open).filter(|&axis| spread[axis].rounds > 1).max_by_key(worth);
            if axis.and_then(|axis| give(&mut spread, axis)).is_none() {
                break;
            }
        }
        Some(spread)
    }

    /// A spread whose lowest bits go to the `lead` axis.
    fn layout(&self, patch: &Spread, lens: &[usize], lead: Option<(usize, u32)>) -> Option<Spread> {
        let (outer, is_across) = (self.layer.outer(), self.layer.is_across());
        let mut spread = self.with_threads(patch, lens, lead, patch.len())?;
        // Threads that merge their totals for each row should be in one warp. If they are more than
        // that, they must be neighbours, and all the block must come to their barrier.
        let merging: u32 =
            spread[outer..].iter().map(|axis| if is_across { 0 } else { axis.bits }).sum();
        let lead = lead.map(|own| own.0).filter(|&axis| {
            axis >= outer || merging == 0 || merging + spread[axis].bits <= WARP_BITS
        });
        let mut order: SmallVec<[usize; 8]> = (0..spread.len()).rev().collect();
        order.order_by_key(|&axis| (Some(axis) != lead, (axis >= outer) == is_across));
        let mut shift = 0;
        for axis in order {
            spread[axis].mask = ((1 << spread[axis].bits) - 1) << shift;
            shift += spread[axis].bits;
        }
        (merging <= WARP_BITS || shift == self.threads.ilog2()).then_some(spread)
    }
}
