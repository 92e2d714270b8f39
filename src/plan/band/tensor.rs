//! Layers whose products of `f64` the tensor cores can add up, with the rounding of fused multiply-adds.

use super::price::{Price, WARP_BITS};
use super::spread::Search;
use crate::ir::{AxisSpread, Spread, TensorAxes};

/// How many results a thread can take down and across, and how many terms along the depth.
const DOWN: [usize; 4] = [1, 2, 4, 8];
const ACROSS: [usize; 7] = [2, 4, 6, 8, 12, 14, 16];
const DEPTH: [usize; 3] = [4, 8, 16];

impl Search<'_> {
    /// The fastest spread for tensor cores.
    pub fn on_tensor_cores(&self) -> Option<(Spread, Price, TensorAxes)> {
        let (lens, mut all) = (self.layer.lens(self.band), Vec::new());
        let side = |axis: usize, each: usize, pack: usize, mask: u32| {
            let bits = mask.count_ones();
            let is_filled = each << bits < 2 * lens[axis].max(8) && lens[axis] >= 4;
            is_filled.then_some(AxisSpread {
                each,
                pack,
                mask,
                bits,
                rounds: lens[axis].div_ceil(each << bits),
            })
        };
        for &axes in &self.profile.tensors {
            let ([eight, four], one) =
                (TensorAxes::MASKS, AxisSpread { each: 1, pack: 1, mask: 0, bits: 0, rounds: 0 });
            let mut patch: Spread =
                lens.iter().map(|&rounds| AxisSpread { rounds, ..one }).collect();
            for down in DOWN.iter().filter_map(|&each| side(axes.down, each, 1, eight)) {
                for across in ACROSS.iter().filter_map(|&each| side(axes.across, each, 2, four)) {
                    for depth in DEPTH.iter().filter_map(|&each| side(axes.depth, each, each, 0)) {
                        (patch[axes.down], patch[axes.across], patch[axes.depth]) =
                            (down, across, depth);
                        all.extend(self.with_warps(&patch, &lens, axes));
                    }
                }
            }
        }
        all.into_iter().min_by(|one, other| {
            one.1.slots(self.resident).total_cmp(&other.1.slots(self.resident))
        })
    }

    /// A warp's patches, spread over the block. Warps share a result only if that is across the rows.
    fn with_warps(
        &self,
        patch: &Spread,
        lens: &[usize],
        axes: TensorAxes,
    ) -> Option<(Spread, Price, TensorAxes)> {
        let open = if self.layer.is_across() { patch.len() } else { self.layer.outer() };
        let (mut spread, mut shift) = (self.with_threads(patch, lens, None, open)?, WARP_BITS);
        for axis in &mut spread {
            let more = axis.bits - axis.mask.count_ones();
            axis.mask |= ((1 << more) - 1) << shift;
            shift += more;
        }
        let price = self.price(&spread, Some(axes), false)?;
        self.fits(&price).then_some((spread, price, axes))
    }
}
