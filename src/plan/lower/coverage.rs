//! Which of a call's indices have been checked by the kernels so far.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::layout::{AxisSet, Strides};
use crate::plan::items::{Id, Items};
use crate::plan::terms::{Atoms, Term};

/// Which elements of the checked positions have been computed before any destination is written.
#[derive(Default)]
pub(super) struct CheckedIndices {
    /// For an item of positions and a set of its axes, the indices on those axes whose whole slices have
    /// been computed. For example, kernels that read columns 0 and 1 of an `[n, 2]` item cover all of it.
    slices: FxHashMap<(Id, AxisSet), FxHashSet<Strides>>,
    /// The items of which every element has been computed.
    pub whole: FxHashSet<Id>,
}

impl CheckedIndices {
    /// Notes that a kernel computes an item of positions at a point, whose terms use these atoms.
    pub fn note(&mut self, items: &Items, id: Id, point: &[Term], atoms: &Atoms) {
        let (own, mut used) = (&items[id].shape, FxHashSet::default());
        let fixed = AxisSet::of(own.len(), |axis| point[axis].parts.is_empty());
        let is_whole = (0..own.len()).filter(|&axis| !fixed.has(axis)).all(|axis| {
            atoms
                .walked(&point[axis])
                .is_some_and(|(atom, count)| used.insert(atom) && count == own[axis])
        });
        if is_whole {
            let slices = self.slices.entry((id, fixed)).or_default();
            slices.insert(fixed.iter().map(|axis| point[axis].constant).collect());
            if slices.len() == fixed.count(own) {
                self.whole.insert(id);
            }
        }
    }
}
