//! Giving views that lie far apart in one allocation anchors of their own.
//!
//! Views with one anchor have their distance in the graph. The planner needs that distance to share
//! the loads of a stencil, and to see whether a write spoils a read. But a loop over the lag `k` in
//! `x.slice(s![k..k + n]) * x.slice(s![..n])` would then make a plan for each `k`. So a far view of an
//! allocation that the call only reads is treated as an array of its own, whose address is bound at
//! each run. Such arrays come last in [`Graph::arrays`].

use std::cmp::Reverse;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::{Graph, Input};
use crate::ir::{ALIGNMENT, Address, NEAR};
use crate::layout::{self, Strides};
use crate::runtime::Allocation;

/// An allocation, and the address that the offsets of some views count from.
pub(super) type Anchor<'g> = (&'g Arc<Allocation>, Address);

/// Views stay together if they are at most this many times their own size apart, as the components
/// of a vector field are. A kernel that reads the whole field and one component then loads it once.
const COMPONENTS: usize = 32;
/// The most anchors that a call gets beyond one for each allocation. Each adds to the time of a launch.
const MOST_ADDED: usize = 8;

/// Moves the far views of a graph that has one anchor for each allocation to anchors of their own.
#[inline]
pub(super) fn separate_far_views(graph: &mut Graph, anchors: &mut SmallVec<[Anchor; 8]>) {
    if graph.inputs.len() == anchors.len() {
        return;
    }
    let numbers = choose_anchors(graph, anchors, anchors.len(), |input| input.array);
    for (input, number) in graph.inputs.iter_mut().zip(numbers) {
        let address = address(input, anchors);
        if number == anchors.len() {
            anchors.push((anchors[input.array].0, address - address % ALIGNMENT as Address));
            graph.arrays.push(graph.arrays[input.array]);
        }
        let distance = address.wrapping_sub(anchors[number].1) as isize;
        (input.array, input.layout.offset) = (number, distance / input.dtype.size() as isize);
    }
}

/// Whether [`separate_far_views`] would give this graph for views at these anchors. The first
/// `allocations` of the anchors are known to lie in different allocations.
pub(super) fn are_separated_alike(graph: &Graph, anchors: &[Anchor], allocations: usize) -> bool {
    let (firsts, added) = anchors.split_at(allocations);
    let origin = |own: &Anchor| firsts.iter().position(|first| Arc::ptr_eq(first.0, own.0));
    let origins: Option<SmallVec<[usize; MOST_ADDED]>> = added.iter().map(origin).collect();
    origins.is_some_and(|origins| {
        let allocation = |input: &Input| {
            input.array.checked_sub(allocations).map_or(input.array, |at| origins[at])
        };
        let numbers = choose_anchors(graph, anchors, allocations, allocation);
        numbers.into_iter().eq(graph.inputs.iter().map(|input| input.array))
    })
}

/// The number of the anchor that each input should have. An input takes the earliest anchor in its
/// allocation whose first view is near it, or else a new one.
fn choose_anchors(
    graph: &Graph,
    anchors: &[Anchor],
    allocations: usize,
    allocation: impl Fn(&Input) -> usize,
) -> SmallVec<[usize; 16]> {
    let mut is_written: SmallVec<[bool; 16]> = smallvec![false; allocations];
    for destination in graph.roots.iter().filter_map(|root| root.destination) {
        is_written[allocation(&graph.inputs[destination])] = true;
    }
    let mut first_views: SmallVec<[Option<&Input>; 16]> = smallvec![None; allocations];
    let mut added = SmallVec::<[&Input; MOST_ADDED]>::new();
    let mut numbers = SmallVec::new();
    for input in &graph.inputs {
        let own = allocation(input);
        let is_near = |first: &Input| {
            let distance = address(input, anchors).wrapping_sub(address(first, anchors));
            allocation(first) == own && are_near(first, input, distance as isize)
        };
        numbers.push(if is_written[own] || is_near(first_views[own].get_or_insert(input)) {
            own
        } else if let Some(at) = added.iter().position(|first| is_near(first)) {
            allocations + at
        } else if added.len() < MOST_ADDED {
            added.push(input);
            allocations + added.len() - 1
        } else {
            own
        });
    }
    numbers
}

fn address(input: &Input, anchors: &[Anchor]) -> Address {
    let bytes = input.layout.offset.wrapping_mul(input.dtype.size() as isize);
    anchors[input.array].1.wrapping_add_signed(bytes as i64)
}

/// Whether two views that start `distance` bytes apart could share loads in a kernel.
fn are_near(one: &Input, other: &Input, distance: isize) -> bool {
    if distance.unsigned_abs() <= NEAR * one.dtype.size() {
        return true;
    }
    let span = |view: &Input| view.layout.extent().len() * view.dtype.size();
    let smaller = span(one).min(span(other));
    let is_alike =
        one.dtype == other.dtype && layout::equal(&one.layout.strides, &other.layout.strides);
    if !is_alike || distance.unsigned_abs() >= smaller {
        return smaller == 0 || distance.unsigned_abs() <= smaller.saturating_mul(COMPONENTS);
    }
    // The views overlap. They are neighbours if a few steps along each axis lead from one to the other.
    let mut strides: Strides = layout::listed(one.layout.strides.iter().map(|stride| stride.abs()));
    strides.sort_unstable_by_key(|&stride| Reverse(stride));
    let mut rest = distance / one.dtype.size() as isize;
    for stride in strides.into_iter().filter(|&stride| stride != 0) {
        let steps = (rest + stride / 2).div_euclid(stride);
        if steps.unsigned_abs() > NEAR {
            return false;
        }
        rest -= steps * stride;
    }
    rest.unsigned_abs() <= NEAR
}
