//! Takes offsets out of a call's graph, so that a loop over the frames of a stack has one plan.
//!
//! All the views of an array are moved towards its first element, as far as the nearest of them
//! allows, along every axis that is not split. A run makes up for that by moving the address of
//! each shard the other way. So `x[7] - x[8]` is planned as `x[0] - x[1]`, with an offset of 7
//! frames. The views stay where they were relative to each other, so halos and overlaps are the
//! same.

use std::sync::Arc;

use smallvec::smallvec;

use crate::graph::{Aim, Graph, NodeId, Operation, ShardedCall, Source};
use crate::layout::{IndexMap, Strides};

/// Moves the views, and gives for each array the index that now stands for its first element.
pub(crate) fn take_offsets(graph: &mut Graph, call: &mut ShardedCall) -> Vec<Strides> {
    let mut offsets = vec![None::<Strides>; call.arrays.len()];
    let mut note = |array: usize, view: Option<&IndexMap>| {
        let (rank, split) = (call.arrays[array].shape.len(), call.arrays[array].sharding.axis());
        let offset = offsets[array].get_or_insert_with(|| smallvec![isize::MAX; rank]);
        let view = view.filter(|view| !view.shape.contains(&0));
        for (axis, offset) in offset.iter_mut().enumerate() {
            let lowest = view.filter(|_| split != Some(axis)).map(|x| x.reach(axis).start);
            *offset = lowest.unwrap_or(0).min(*offset);
        }
    };
    let array_of = |id: NodeId| match graph.nodes[id as usize].source {
        Source::Input(array) => Some(array),
        _ => None,
    };
    let mut views = Vec::new();
    for (at, node) in graph.nodes.iter().enumerate() {
        for array in graph.args_of(node).iter().filter_map(|&arg| array_of(arg)) {
            let Source::Operation(Operation::View(map)) = &node.source else {
                note(array, None);
                continue;
            };
            note(array, Some(map));
            views.push((at, array));
        }
    }
    graph.roots.iter().filter_map(|root| array_of(root.node)).for_each(|array| note(array, None));
    let destinations = match &mut call.aim {
        Aim::Assign(destinations) => &mut destinations[..],
        _ => &mut [],
    };
    destinations.iter().for_each(|(array, view)| note(*array, view.as_ref()));

    let offsets = Vec::from_iter(offsets.into_iter().map(Option::unwrap_or_default));
    let shift = |map: &mut IndexMap, array: usize| {
        map.origin.iter_mut().zip(&offsets[array]).for_each(|(index, by)| *index -= by);
    };
    views.retain(|&(_, array)| offsets[array].iter().any(|&by| by != 0));
    for (at, array) in views {
        if let Source::Operation(Operation::View(map)) = &mut graph.nodes[at].source {
            shift(Arc::make_mut(map), array);
        }
    }
    for (array, view) in destinations {
        view.iter_mut().for_each(|map| shift(map, *array));
    }
    offsets
}
