//! Roots that are the parts of one transform's result, such as those that go to different devices.
//!
//! As separate items, each would need the transformed lines for itself, so those would be stored and
//! then copied. As parts of one item, they are all stored by the transform's own kernel.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::builder::Builder;
use crate::graph::{Graph, NodeId, Operation, Source};
use crate::id::AllocKind;
use crate::layout::{self, IndexMap};
use crate::plan::items::Id;
use crate::shared_sort::SharedSort;

/// With more parts than this, a kernel would have too many operands.
const MAX_PARTS: usize = 32;

/// The item that a root is a box of, and that box.
type Part = (Id, Arc<IndexMap>);

impl Builder {
    /// For each root, the item that it is a box of, with that box. A root has `None` unless it and some
    /// others, all with destinations, together cover a pass or an item that follows one.
    pub(super) fn parts_of_passes(
        &mut self,
        graph: &Graph,
        ids: &[Id],
        indirect: &[bool],
    ) -> Vec<Option<Part>> {
        let mut boxes = FxHashMap::<NodeId, Vec<(usize, &Arc<IndexMap>)>>::default();
        for (number, root) in graph.roots.iter().enumerate().filter(|root| !indirect[root.0]) {
            let node = &graph.nodes[root.node as usize];
            let (Source::Operation(Operation::View(map)), Some(to)) =
                (&node.source, root.destination)
            else {
                continue;
            };
            let whole = graph.args_of(node)[0];
            if self.pass_axes.contains_key(&ids[whole as usize])
                && map.only_crops()
                && layout::count(&map.shape) > 0
                && graph.arrays[graph.inputs[to].array] != AllocKind::HostPinned
            {
                boxes.entry(whole).or_default().push((number, map));
            }
        }
        let mut boxes = Vec::from_iter(boxes);
        boxes.order_by_key(|entry| entry.0);
        let mut parts = vec![None; graph.roots.len()];
        for (whole, boxes) in boxes.into_iter().map(|(node, boxes)| (ids[node as usize], boxes)) {
            let covered: usize = boxes.iter().map(|(_, map)| layout::count(&map.shape)).sum();
            if (2..=MAX_PARTS).contains(&boxes.len()) && covered == self.items[whole].len() {
                let copy = self.copy(whole);
                boxes.into_iter().for_each(|(root, map)| parts[root] = Some((copy, map.clone())));
            }
        }
        parts
    }
}
