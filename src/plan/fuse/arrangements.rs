//! How the temporaries that passes read and write lie in memory.

use super::choice::Arrangement;
use super::groups::GroupDraft;
use super::transforms::Along;
use super::uses::Use;
use crate::ir::{CACHE_LINE_BYTES, SECTOR_BYTES};
use crate::plan::items::{Id, Items};

/// The layout of a temporary that passes read and write along these axes, listed with the readers
/// first. It can be overwritten `in_place` if its one reader makes a dense value of its shape and type.
pub(super) fn arrangement(items: &Items, id: Id, passes: &[Along], in_place: bool) -> Arrangement {
    let Some(last) = items[id].shape.iter().rposition(|&len| len != 1) else {
        return Arrangement::Dense;
    };
    // A pass along columns takes several side by side. This is how many sectors wide they can be.
    let width = |&(axis, line): &Along| {
        (axis != last).then(|| (items.tuning.lines_held(line, false), axis))
    };
    let reads_part_of_line =
        passes.first().and_then(width).is_some_and(|at| at.0 < CACHE_LINE_BYTES / SECTOR_BYTES);
    match passes.iter().filter_map(width).min() {
        // Columns that are too long to be taken side by side are stored as rows.
        Some((0, axis)) => Arrangement::Aligned { innermost: axis },
        // Storing a part of a cache line is slow, unless the same kernel has just loaded that line.
        // Padding would keep the reader from working in place, and so from having loaded it.
        Some(_) if in_place && reads_part_of_line => Arrangement::Dense,
        Some(_) => Arrangement::Aligned { innermost: last },
        None => Arrangement::Dense,
    }
}

/// The axis to lay innermost in a temporary that passes broadcast, unless its last axis will do. It is the
/// one along which their threads lie, as a pass has no tile through which to load across its threads. Storing
/// the temporary in that order may be slow, but is done far less often than loading it.
pub(super) fn axis_to_read_along(
    items: &Items,
    id: Id,
    uses: &[Use],
    drafts: &[GroupDraft],
) -> Option<usize> {
    let shape = &items[id].shape;
    let along_threads = |used: &Use| {
        let GroupDraft { transforms, atoms, domain, .. } = &drafts[used.group];
        let last = transforms.along.map(|_| domain.len() - 1)?;
        (0..shape.len()).find(|&axis| used.along(atoms, axis) == Some(last))
    };
    let axis = along_threads(uses.first()?)?;
    let loads: f64 = uses.iter().map(|used| used.count).sum();
    let pays = loads * items[id].dtype.size() as f64 >= (items[id].len() * SECTOR_BYTES) as f64;
    let is_last = shape[axis + 1..].iter().all(|&len| len == 1);
    (pays && !is_last && uses.iter().all(|used| along_threads(used) == Some(axis))).then_some(axis)
}
