//! The parts of arrays that a call reads and writes, and how two parts lie to each other.

use std::cmp::Reverse;

use smallvec::smallvec;

use super::sequence::{RecordedCall, Sequence};
use crate::element::DType;
use crate::graph::ops::Map;
use crate::graph::{Aim, GlobalArray, Graph, Operation, Source};
use crate::id::AllocKind;
use crate::layout::{AxisStep, ByteRegion, Dims, IndexMap, Layout};
use crate::shared_sort::SharedSort;

/// Some elements of a slot's array.
#[derive(Clone)]
pub(super) struct Part {
    pub slot: usize,
    pub dtype: DType,
    /// It counts from the slot's origin. A sharded array is taken to lie in one row-major block.
    pub layout: Layout,
    region: ByteRegion,
    pub kind: AllocKind,
    /// For a sharded array, the view that gives these elements, unless they are all of it as it is.
    pub view: Option<IndexMap>,
    /// Whether it is written, and is all of an allocation that can swap its block.
    pub is_swappable: bool,
}

impl Part {
    fn new(slot: usize, dtype: DType, layout: Layout) -> Self {
        let (region, kind) = (ByteRegion::of(&layout, dtype.size()), AllocKind::Device);
        Self { slot, dtype, layout, region, kind, view: None, is_swappable: false }
    }

    fn of_sharded(slot: usize, array: &GlobalArray, view: Option<IndexMap>) -> Self {
        let whole = Layout::contiguous(&array.shape);
        let layout = view.as_ref().map_or(whole.clone(), |view| whole.mapped(view));
        Self { view, ..Self::new(slot, array.dtype, layout) }
    }

    /// The part that has this layout, which is that of all the same slot's memory.
    pub fn whole(&self, layout: Layout) -> Self {
        Self { is_swappable: true, ..Self::new(self.slot, self.dtype, layout) }
    }

    pub fn is_empty(&self) -> bool {
        self.layout.len() == 0
    }

    /// Whether the two may share an element. It is never `false` if they do.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.slot == other.slot
            && !(self.is_empty() || other.is_empty())
            && self.region.overlaps(&other.region)
    }

    /// Whether each index names the same element in both.
    pub fn is_same(&self, other: &Self) -> bool {
        (self.slot, self.dtype) == (other.slot, other.dtype) && self.layout.is_same(&other.layout)
    }

    /// If all these elements are known to be in a part that is written, this gives a shape for that
    /// part, and the view of it in that shape which shows them.
    pub fn within(&self, written: &Self) -> Option<(Dims, IndexMap)> {
        if (self.slot, self.dtype) != (written.slot, written.dtype) {
            return None;
        }
        let (inner, outer) = (&self.layout, &written.layout);
        let alike = (inner.len() == outer.len()).then(|| outer.reshaped(&inner.shape)).flatten();
        let mut shapes =
            [Some(outer.clone()), alike, outer.reshaped(&[outer.len()])].into_iter().flatten();
        shapes.find_map(|outer| view_of(&outer, inner).map(|map| (outer.shape, map)))
    }
}

/// The view of `outer` that has the layout `inner`, if one is found. `outer` has some elements, and
/// names none twice. The view is checked to stay inside, so a wrong guess of an axis only gives `None`.
fn view_of(outer: &Layout, inner: &Layout) -> Option<IndexMap> {
    let mut axes: Dims = (0..outer.shape.len()).filter(|&axis| outer.shape[axis] > 1).collect();
    axes.order_by_key(|&axis| Reverse(outer.strides[axis].unsigned_abs()));
    let mut origin: crate::layout::Strides = smallvec![0; outer.shape.len()];
    let mut rest = inner.offset - outer.extent().start;
    for &axis in &axes {
        let (stride, last) = (outer.strides[axis], outer.shape[axis] as isize - 1);
        let steps = rest.checked_div(stride.abs())?;
        rest -= steps * stride.abs();
        origin[axis] = if stride > 0 { steps } else { last - steps };
    }
    let step = |(&len, &stride): (&usize, &isize)| {
        if len == 1 || stride == 0 {
            return Some(AxisStep::STILL);
        }
        let axis = *axes.iter().find(|&&axis| stride % outer.strides[axis] == 0)?;
        Some(AxisStep { axis, by: stride / outer.strides[axis] })
    };
    let steps = inner.shape.iter().zip(&inner.strides).map(step).collect::<Option<_>>()?;
    let map = IndexMap { shape: inner.shape.clone(), steps, origin };
    let is_inside = |axis: usize| {
        let reach = map.reach(axis);
        reach.start >= 0 && reach.end <= outer.shape[axis] as isize
    };
    (rest == 0 && (0..outer.shape.len()).all(is_inside)).then_some(map)
}

/// What one call reads and writes.
pub(super) struct Effects<'a> {
    pub call: &'a RecordedCall,
    pub graph: &'a Graph,
    /// For each of the graph's nodes, the part that it reads from memory, if it does.
    pub reads: Vec<Option<Part>>,
    /// For each root, the part that it is written to. That of a new array is all of it.
    pub writes: Vec<Part>,
    /// Whether it can refuse its values once they are there.
    pub can_fail: bool,
}

impl<'a> Effects<'a> {
    pub fn of(sequence: &'a Sequence, at: usize) -> Self {
        let call = &sequence.calls[at];
        let graph = &*call.planned.0.graph;
        let (reads, writes) =
            if graph.sharded.is_some() { of_sharded(sequence, call) } else { on_one_device(call) };
        let can_fail = graph.nodes.iter().any(|node| can_fail(&node.source));
        Self { call, graph, reads, writes, can_fail }
    }

    pub fn read_parts(&self) -> impl Iterator<Item = &Part> {
        self.reads.iter().flatten()
    }

    /// Whether the call has to run after an earlier one, or together with it.
    pub fn depends_on(&self, earlier: &Self) -> bool {
        let meets_writes = |part: &Part, of: &Self| of.writes.iter().any(|x| x.overlaps(part));
        let shares_slot = |slot| earlier.call.slots().any(|other| other == slot);
        earlier.can_fail
            || self.call.slots().any(|slot| earlier.call.results.contains(&slot))
            || self.call.slots().any(shares_slot)
                && (self.read_parts().chain(&self.writes).any(|part| meets_writes(part, earlier))
                    || earlier.read_parts().any(|part| meets_writes(part, self)))
    }
}

/// Whether a node can find bad input. What is known of indices does not count, as it can differ
/// between processes, which must all merge alike.
pub(super) fn can_fail(source: &Source) -> bool {
    let Source::Operation(operation) = source else { return false };
    let checks_indices = matches!(
        operation,
        Operation::Gather(_) | Operation::AddAt(_) | Operation::Map(Map::Position { .. })
    );
    checks_indices || operation.is_fallible_routine()
}

fn on_one_device(call: &RecordedCall) -> (Vec<Option<Part>>, Vec<Part>) {
    let (graph, plan) = (&call.planned.0.graph, &call.planned.0.plan);
    let part = |input: usize| {
        let input = &graph.inputs[input];
        let (operand, mut layout) = (&call.operands[input.array], input.layout.clone());
        layout.offset += operand.shift.first().map_or(0, |x| x / input.dtype.size() as isize);
        Part { kind: graph.arrays[input.array], ..Part::new(operand.slot, input.dtype, layout) }
    };
    let reads = graph.nodes.iter().map(|node| match node.source {
        Source::Input(input) => Some(part(input)),
        _ => None,
    });
    let written = graph.roots.iter().filter_map(|root| {
        Some(Part { is_swappable: root.is_swappable, ..part(root.destination?) })
    });
    let new = call.results.clone().zip(&plan.results);
    let new = new.map(|(slot, x)| Part::new(slot, x.dtype, Layout::contiguous(x.shape())));
    (reads.collect(), written.chain(new).collect())
}

fn of_sharded(sequence: &Sequence, call: &RecordedCall) -> (Vec<Option<Part>>, Vec<Part>) {
    let graph = &call.planned.0.graph;
    let in_slot = |slot: usize, view| {
        let facts = sequence.slots[slot].sharded.as_ref().expect("the call is sharded");
        Part::of_sharded(slot, &facts.0, view)
    };
    let part = |array: usize, view: Option<&IndexMap>| {
        let (operand, mut view) = (&call.operands[array], view.cloned());
        let origin = view.iter_mut().flat_map(|view| &mut view.origin);
        origin.zip(&operand.shift).for_each(|(index, by)| *index += by);
        in_slot(operand.slot, view)
    };
    // An array that is read only through views is not read as a whole.
    let mut reads = vec![None; graph.nodes.len()];
    let edges = graph.nodes.iter().enumerate().flat_map(|(at, node)| {
        graph.args_of(node).iter().map(move |&arg| (Some(at), arg as usize))
    });
    for (reader, arg) in edges.chain(graph.roots.iter().map(|root| (None, root.node as usize))) {
        let Source::Input(array) = graph.nodes[arg].source else { continue };
        match reader.map(|at| (at, &graph.nodes[at].source)) {
            Some((at, Source::Operation(Operation::View(map)))) => {
                reads[at] = Some(part(array, Some(map)));
            }
            _ => reads[arg] = Some(part(array, None)),
        }
    }
    let writes = match graph.sharded.as_ref().map(|call| &call.aim) {
        Some(Aim::Assign(all)) => all.iter().map(|(to, view)| part(*to, view.as_ref())).collect(),
        _ => call.results.clone().map(|slot| in_slot(slot, None)).collect(),
    };
    (reads, writes)
}
