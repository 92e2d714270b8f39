//! What must hold of a tiled kernel, whose layers find each other's values in shared memory.

use std::ops::Range;

use super::runs::Verdict;
use crate::ir::{HeldRead, Kernel, Plan, Task, Tiles, held_region};
use crate::plan::hazards::overlap;
use crate::plan::tile::{index_at, looped_span};

/// The tiles at each end of an axis that are checked. Those between are like the last of these.
const TILES_AT_ENDS: usize = 3;

pub(super) fn check(plan: &Plan) -> Verdict {
    for (at, step) in plan.steps.iter().enumerate() {
        if let Task::Kernel(call) = &step.task
            && let Some(tiles) = &call.kernel.tiles
        {
            broken_rule(&call.kernel, tiles).map_or(Ok(()), |rule| Err((at, rule)))?;
        }
    }
    Ok(())
}

fn broken_rule(kernel: &Kernel, tiles: &Tiles) -> Option<&'static str> {
    let axes = || 0..tiles.tile.len();
    let bytes = |layer: usize, output: usize| -> Option<Range<isize>> {
        let (own, program) = (&tiles.layers[layer], &kernel.program.layers[layer]);
        let indices: usize = held_region(&own.region).iter().map(ExactSizeIterator::len).product();
        let start = own.outputs[output].held?;
        Some(
            start as isize
                ..(start + indices * program.stored(program.outputs[output]).size()) as isize,
        )
    };
    for (number, layer) in tiles.layers.iter().enumerate() {
        let is_covered = |axis: usize| {
            let (own, region) = (tiles.own_len(layer, axis), &layer.region[axis]);
            tiles.counts[axis] * own >= layer.shape[axis]
                && region.start <= 0
                && region.end >= own as isize
        };
        if layer.outputs.iter().any(|output| output.is_stored) && !axes().all(is_covered) {
            return Some("has tiles that leave a part of an output unwritten");
        }
        let reader = kernel.layer(number);
        for read in &layer.reads {
            let Some(held) = bytes(read.layer, read.output).filter(|_| read.layer < number) else {
                return Some("reads a value that is not held");
            };
            let later = (read.layer..=number).flat_map(|own| {
                (0..tiles.layers[own].outputs.len()).map(move |output| (own, output))
            });
            let mut others = later
                .filter(|&own| own != (read.layer, read.output))
                .filter_map(|own| bytes(own.0, own.1));
            if held.end as usize > tiles.shared_bytes || others.any(|other| overlap(&held, &other))
            {
                return Some("holds two values in the same shared memory");
            }
            if !axes().all(|axis| stays_in_region(tiles, number, &reader, read, axis)) {
                return Some("reads past a halo");
            }
        }
    }
    None
}

/// Whether each index that a layer reads along an axis has been computed for the same tile. It goes
/// through the indices themselves, so it does not rest on the reach from which the halo was found.
fn stays_in_region(
    tiles: &Tiles,
    number: usize,
    reader: &Kernel,
    read: &HeldRead,
    axis: usize,
) -> bool {
    let (layer, giver, count) =
        (&tiles.layers[number], &tiles.layers[read.layer], tiles.counts[axis]);
    let [len, given] = [layer, giver].map(|own| own.shape[axis] as isize);
    let span = looped_span(reader, read, axis);
    let ends = (0..count.min(TILES_AT_ENDS)).chain(count.saturating_sub(TILES_AT_ENDS)..count);
    ends.into_iter().all(|tile| {
        let [first, start] = [layer, giver]
            .map(|own| (tile * tiles.own_len(own, axis)) as isize + own.region[axis].start);
        let indices = (first..).take(layer.region[axis].len());
        let indices =
            indices.map(|at| if layer.periodic.has(axis) { at.rem_euclid(len) } else { at });
        let read = indices.filter(|at| (0..len).contains(at)).flat_map(|at| {
            let index = index_at(reader, read, axis, at);
            span.map(|end| index + end)
        });
        read.into_iter().all(|index| {
            let place = if giver.periodic.has(axis) {
                (index - start).rem_euclid(given)
            } else {
                index - start
            };
            (0..given).contains(&index) && (0..giver.region[axis].len() as isize).contains(&place)
        })
    })
}
